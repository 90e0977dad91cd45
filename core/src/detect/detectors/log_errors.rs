//! An error in the log that is new, or that comes far more often than it usually does.

use super::{Alarm, BuiltIn, Detect, Health, Subject};
use crate::domain::Severity;
use crate::signal::Time;

pub struct LogErrors;

impl Detect for LogErrors {
    fn look(&self, service: &Subject, out: &mut Vec<Alarm>) {
        for (template, is_new) in service.model.templates.surging() {
            // Where the requests would show harm, a moment's complaints, as at a restart, are none.
            let is_firing = service.alarms.is_firing(BuiltIn::Log, &template.text);
            if !is_firing && !template.has_lasted() && service.model.requests.show_harm() {
                continue;
            }
            let what = if is_new { "a new error" } else { "a burst of errors" };
            let (first, last) = template.last_minute();
            let count = template.in_minute_before(template.received);
            out.push(Alarm {
                rule: BuiltIn::Log,
                about: template.text.to_string(),
                summary: format!("{what}, {count} in a minute: {}", template.headline()),
                brief: format!("{count} errors a minute: {}", template.headline()),
                severity: Severity::Medium,
                score: (1.0 + template.times_bar(template.received).min(100.0)).log2(),
                is_harm: false,
                onset: Some(first),
                seen_at: last.min(template.received),
            });
        }
    }

    fn health(&self, service: &Subject, rule: BuiltIn, about: &str) -> Option<Health> {
        if rule != BuiltIn::Log {
            return None;
        }
        let template = service.model.templates.error(about)?;
        let is_quiet = template.times_bar(service.heard.last) < 0.5;
        let since = if is_quiet { Time::UNSET } else { template.received };
        Some(Health {
            value: Some(template.in_minute_before(service.now).into()),
            well_since: (service.heard.last > since).then_some(since),
            ..Health::of_service(service)
        })
    }
}
