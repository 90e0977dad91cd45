//! Detection that needs no rules. Each detector looks at the model of one service, and says what it sees there now.
//!
//! A new one is a file that implements [`Detect`], its `mod` line, and a line in [`DETECTORS`]. Its alarms go under
//! one of the rule names in [`BuiltIn`], which gives them a switch in the settings and a name for runbooks and
//! silences. Only a new rule name needs more: a variant there, and a switch in `detect/settings.rs`.

mod availability;
mod crash_loop;
mod exhaustion;
mod harm;
mod log_errors;
mod oddity;
mod replicas;
mod silence;
mod traffic;

use std::time::Duration;

use super::alarms::Alarms;
use crate::domain::Severity;
use crate::signal::{Time, words};
use crate::system::{Cadence, Channel, Series, ServiceModel};

/// Where two raise the same alarm, or know the health of the same thing, the earlier one counts.
pub const DETECTORS: &[&dyn Detect] = &[
    &harm::RequestHarm,
    &traffic::TrafficStop,
    &availability::Availability,
    &replicas::Replicas,
    &crash_loop::CrashLoop,
    &exhaustion::Exhaustion,
    &oddity::Oddity,
    &log_errors::LogErrors,
    &silence::SilentService,
];

/// What users suffer outweighs any oddity, when an incident is named.
const SCORE_OF_HARM: f64 = 15.0;
/// A series that is not reported for this long, by a service that goes on, has gone.
const GONE_AFTER: Duration = Duration::from_secs(1800);

words!(
    /// It stands where a rule's name would, and has a switch in the settings.
    #[derive(PartialOrd, Ord)]
    BuiltIn {
        #[default]
        Metric = "metric-anomaly",
        Climb = "steady-climb",
        Span = "span-anomaly",
        Log = "log-anomaly",
        Silence = "silence",
        CrashLoop = "crash-loop",
    }
);

impl BuiltIn {
    fn of(channel: &Channel) -> BuiltIn {
        match channel {
            Channel::Spans | Channel::Jobs => BuiltIn::Span,
            Channel::Histogram(_) | Channel::Counter(_) => BuiltIn::Metric,
            Channel::AccessLog => BuiltIn::Log,
        }
    }
}

pub trait Detect: Sync {
    fn look(&self, service: &Subject, out: &mut Vec<Alarm>);

    /// How it stands with what an alarm of this detector was about. `None` if it knows no such thing.
    fn health(&self, service: &Subject, rule: BuiltIn, about: &str) -> Option<Health>;
}

/// One service, as of `now`.
pub struct Subject<'a> {
    pub model: &'a ServiceModel,
    /// Its own telemetry.
    pub heard: &'a Cadence,
    pub alarms: &'a Alarms,
    /// How many series all services have together.
    pub all_series: usize,
    pub now: Time,
}

pub struct Alarm {
    pub rule: BuiltIn,
    /// With the rule, it tells this alarm from the service's others.
    pub about: String,
    pub summary: String,
    /// The same in a few words, for a title. Empty if the summary is short.
    pub brief: String,
    pub severity: Severity,
    /// How far from well it is.
    pub score: f64,
    pub is_harm: bool,
    /// When it began, if that is known.
    pub onset: Option<Time>,
    /// Of the newest Signal that shows it.
    pub seen_at: Time,
}

/// What both the end of an alarm and the verification of a fix are judged by. Times are of receipt.
#[derive(Debug, Clone, Default)]
pub struct Health {
    pub value: Option<f64>,
    /// The values that it is now clearly worse than.
    pub is_worse_than: Option<std::ops::Range<f64>>,
    pub last_sample: Time,
    pub is_silent: bool,
    pub well_since: Option<Time>,
    /// How long it takes to show a change, and how long health must then last.
    pub interval: Duration,
    pub hold: Option<Duration>,
}

impl Health {
    /// Of what is seen in the service's telemetry as a whole, which may pause for a moment.
    fn of_service(service: &Subject) -> Health {
        let interval = service.heard.gap().unwrap_or_default().max(Duration::from_secs(15));
        let is_silent = service.heard.is_silent(service.now) && service.now.since(service.heard.last) > interval;
        Health { last_sample: service.heard.last, is_silent, interval, ..Health::default() }
    }
}

impl<'a> Subject<'a> {
    /// The series itself, or its successor if it has one.
    pub fn reporter(&self, series: &'a Series) -> &'a Series {
        self.successor(series).unwrap_or(series)
    }

    /// The same series from the instance that came in its place, if it has gone.
    fn successor(&self, series: &Series) -> Option<&'a Series> {
        if !series.heard.is_silent(self.now) {
            return None;
        }
        self.model.metrics.all().filter(|other| other.succeeds(series, self.now)).max_by_key(|other| other.heard.last)
    }

    /// Whether it is no longer reported, or its successor has been well for three reports.
    fn has_outlived(&self, series: &Series) -> bool {
        let is_gone = self.heard.last.since(series.heard.last) > GONE_AFTER.max(series.heard.gap_or_assumed() * 10);
        let is_well = |other: &Series| {
            other
                .well_in_place_of(series)
                .is_some_and(|since| other.heard.last.since(since) >= other.heard.gap_or_assumed() * 2)
        };
        is_gone || self.successor(series).is_some_and(is_well)
    }

    /// A series is judged by its own baseline, even in its successor.
    fn health_of_series(&self, about: &str) -> Option<Health> {
        let series = self.model.metrics.named(about)?;
        let successor = self.successor(series);
        let reporter = successor.unwrap_or(series);
        let value = reporter.value()?;
        // Half as far from being well as it is now.
        let half_way = series.excess(value) / 2.0;
        let is_rising = series.excess(value + half_way) > series.excess(value);
        let better = if is_rising { f64::MIN..value - half_way } else { value + half_way..f64::MAX };
        Some(Health {
            value: Some(value),
            is_worse_than: (half_way > 0.0).then_some(better),
            last_sample: reporter.heard.last,
            is_silent: reporter.heard.is_silent(self.now),
            well_since: successor.map_or(series.well_since, |successor| successor.well_in_place_of(series)),
            interval: reporter.heard.gap_or_assumed(),
            hold: None,
        })
    }
}

#[cfg(test)]
mod tests;
