//! An alert from another system. Its own `resolved` is what verifies a fix.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::domain::{Check, Condition, Ending, Finding, Origin, Reading, Severity, Standing};
use crate::signal::{Level, Record, ServiceId, Time, clip};

/// Alertmanager tells of a resolution at its next `group_interval`, five minutes by default.
const RESOLUTION_DELAY: Duration = Duration::from_secs(10 * 60);
/// A retry, or the other of two Alertmanagers, can bring old news this long after the news that replaced it.
const LATE_RETRY: Duration = Duration::from_secs(60);

/// An alert that always fires to show that alerting works, or that only serves to inhibit others.
pub fn is_a_heartbeat(alert: &Record) -> bool {
    ["Watchdog", "DeadMansSwitch", "InfoInhibitor"].iter().any(|name| name.eq_ignore_ascii_case(alert.name))
        || alert.attributes.text("severity").is_some_and(|severity| severity.eq_ignore_ascii_case("none"))
}

#[derive(Debug, Serialize, Deserialize)]
pub struct AlertWatch {
    pub condition: Condition,
    pub firing: bool,
    pub heard: Time,
    starts_at: Time,
    /// Its sender ended it for another reason than health, as when its series vanished or its rule was paused.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_withdrawn: bool,
}

impl AlertWatch {
    /// Its name and fingerprint.
    pub fn key(record: &Record) -> (String, String) {
        let fingerprint = record.attributes.text("alert.fingerprint").unwrap_or_default();
        (if record.name.is_empty() { "alert" } else { record.name }.into(), clip(&fingerprint, 64).into())
    }

    pub fn new(service: &ServiceId, (rule, series): (String, String)) -> AlertWatch {
        let condition =
            Condition { origin: Origin::Alert, rule, service: service.clone(), group: String::new(), series };
        AlertWatch { condition, firing: false, heard: Time::UNSET, starts_at: Time::UNSET, is_withdrawn: false }
    }

    /// Whether what is told of the firing that began at `starts_at` has been overtaken.
    fn is_overtaken(&self, firing: bool, starts_at: Time, record: &Record, received: Time) -> bool {
        let is_recent = received.since(self.heard) < LATE_RETRY;
        if firing {
            is_recent && (starts_at < self.starts_at || (starts_at == self.starts_at && !self.firing))
        } else {
            // Its time is when it ended.
            starts_at < self.starts_at && (is_recent || record.time <= self.starts_at)
        }
    }

    pub fn observe(&mut self, record: &Record, received: Time, cooldown: Duration, out: &mut Vec<Finding>) {
        let firing = record.attributes.text("alert.status").is_none_or(|status| status != "resolved");
        if let Some(starts_at) = record.attributes.text("alert.starts_at").and_then(|text| text.parse::<Time>().ok()) {
            if self.is_overtaken(firing, starts_at, record, received) {
                return;
            }
            // The last firing ended untold, as under a silence of its sender's.
            let begins_anew = starts_at > self.starts_at && starts_at.min(received).since(self.heard) > cooldown;
            if firing && self.firing && begins_anew {
                let ended = Finding::new(self.condition.clone(), false, received, cooldown);
                out.push(Finding { ending: Ending::Unreported, ..ended });
            }
            self.starts_at = starts_at;
        }
        self.heard = received;
        self.is_withdrawn = !firing && record.attributes.get("alert.state_reason").is_some();
        if self.is_withdrawn {
            return;
        }
        self.firing = firing;
        let severity = match record.level {
            Level::Critical => Severity::Critical,
            Level::Error => Severity::High,
            Level::Warn => Severity::Medium,
            Level::Info | Level::Debug => Severity::Low,
        };
        let summary = clip(record.body.lines().next().unwrap_or(&self.condition.rule), 500).into();
        out.push(Finding { severity, summary, ..Finding::new(self.condition.clone(), firing, received, cooldown) });
    }

    pub fn read(watch: Option<&AlertWatch>, condition: &Condition, check: &Check, now: Time) -> Reading {
        let blank = Reading::blank(condition, Duration::ZERO);
        let mut reading = Reading { verify_within: RESOLUTION_DELAY, hold: Duration::ZERO, ..blank };
        let since = check.since;
        let Some(watch) = watch.filter(|watch| watch.firing || watch.heard > check.fault_at) else { return reading };
        if watch.is_withdrawn {
            return Reading { silent: true, last_sample: Some(watch.heard), verify_within: Duration::ZERO, ..reading };
        }
        reading.standing = if watch.firing { Standing::Firing } else { Standing::Clear };
        // An alert is a state: it stands as it is until its sender says otherwise.
        reading.last_sample = Some(now);
        reading.healthy_since = if watch.firing { None } else { Some(watch.heard.max(since)) };
        reading
    }
}
