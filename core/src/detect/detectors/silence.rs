//! A service that reported steadily, and has stopped.

use super::{Alarm, BuiltIn, Detect, Health, SCORE_OF_HARM, Subject};
use crate::domain::{Severity, duration_text};

pub struct SilentService;

impl Detect for SilentService {
    fn look(&self, service: &Subject, out: &mut Vec<Alarm>) {
        if service.model.presence.is_silent {
            let silent = service.now.since(service.heard.last);
            let usual = service.heard.gap_or_assumed();
            out.push(Alarm {
                rule: BuiltIn::Silence,
                about: String::new(),
                brief: "no telemetry".into(),
                summary: format!("silent for {}; it reported every {}", duration_text(silent), duration_text(usual)),
                severity: Severity::High,
                score: SCORE_OF_HARM + 1.0,
                is_harm: true,
                onset: Some(service.heard.last),
                seen_at: service.now,
            });
        }
    }

    /// Here alone, silence is a measurement.
    fn health(&self, service: &Subject, rule: BuiltIn, _: &str) -> Option<Health> {
        let presence = &service.model.presence;
        let heard = service.heard;
        let is_back = !presence.is_silent && !heard.is_silent(service.now);
        (rule == BuiltIn::Silence).then(|| Health {
            last_sample: if is_back { heard.last } else { service.now },
            well_since: is_back.then_some(presence.back_at),
            interval: heard.gap_or_assumed(),
            ..Health::default()
        })
    }
}
