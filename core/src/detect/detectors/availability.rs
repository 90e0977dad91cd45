//! What says outright that it is down: an `up` at zero, or a workload with no replica that is ready.

use std::time::Duration;

use super::{Alarm, BuiltIn, Detect, Health, SCORE_OF_HARM, Subject};
use crate::domain::{Form, Severity};
use crate::system::Series;

/// One replica of several may be on its way out, and what was never up may be on its way in.
const PATIENCE: Duration = Duration::from_secs(300);

pub struct Availability;

impl Detect for Availability {
    fn look(&self, service: &Subject, out: &mut Vec<Alarm>) {
        let states = service.model.metrics.notable().filter(|series| series.is_a_state());
        let current = states.clone().filter(|series| !series.heard.is_silent(service.now));
        for series in states.filter(|series| series.is_a_flag()) {
            let Some(down) = series.latest_run(|value| value == 0.0) else { continue };
            let about = series.key.to_string();
            let was_up = down.is_a_change;
            let is_scaled_to_zero = |other: &Series| {
                other.measure.form == Form::Limit
                    && other.key.attributes == series.key.attributes
                    && other.value() == Some(0.0)
            };
            let has_a_peer_up =
                current.clone().any(|other| other.key.metric == series.key.metric && other.value() > Some(0.0));
            // A flag that has always been off may be meant to be.
            let is_news = was_up || !series.measure.is_guess;
            let has_lasted = if was_up && !has_a_peer_up {
                // One missed scrape is no outage, and nor are two in quick succession.
                down.has_three_reports() || down.has_lasted_a_minute()
            } else {
                is_news && down.lasted >= PATIENCE
            };
            let is_firing = service.alarms.is_firing(BuiltIn::Metric, &about);
            if (is_firing || (has_lasted && !series.is_ruled))
                && !current.clone().any(is_scaled_to_zero)
                && !service.has_outlived(series)
            {
                out.push(Alarm {
                    rule: BuiltIn::Metric,
                    summary: format!("{about} is 0"),
                    brief: format!("{} is 0", series.key.metric),
                    about,
                    severity: if has_a_peer_up { Severity::Medium } else { Severity::High },
                    score: SCORE_OF_HARM,
                    is_harm: !has_a_peer_up,
                    onset: Some(down.since),
                    seen_at: series.sampled_at(),
                });
            }
        }
    }

    fn health(&self, service: &Subject, _: BuiltIn, about: &str) -> Option<Health> {
        service.health_of_series(about)
    }
}
