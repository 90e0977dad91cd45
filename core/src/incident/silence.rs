//! Times at which trouble is expected: silences that people set, and maintenance windows in the settings.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::civil::Weekday;

use serde::{Deserialize, Serialize};

use super::Board;
use crate::domain::{Draft, EventData, Globs, Problems, Silence};
use crate::signal::{ServiceId, Time, Zone, words};

const MAX_SILENCES: usize = 1000;
const DAY: Duration = Duration::from_secs(86_400);

words!(Day { #[default] Mon = "mon", Tue = "tue", Wed = "wed", Thu = "thu", Fri = "fri", Sat = "sat", Sun = "sun" });

/// A maintenance window or a change freeze. Either once, `from` and `until`; or again and again, `at` a time of day `for` so long.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Window {
    services: Globs,
    environments: Globs,
    clusters: Globs,
    namespaces: Globs,
    rules: Globs,
    from: Option<Time>,
    until: Option<Time>,
    at: Option<jiff::civil::Time>,
    #[serde(rename = "for", with = "humantime_serde")]
    length: Option<Duration>,
    /// By default, all.
    days: Vec<Day>,
    timezone: Zone,
}

impl Window {
    pub fn covers(&self, service: &ServiceId, rule: &str, now: Time) -> bool {
        self.services.admits(&service.name)
            && self.environments.admits(&service.place.environment)
            && self.clusters.admits(&service.place.cluster)
            && self.namespaces.admits(&service.place.namespace)
            && self.rules.admits(rule)
            && self.is_open(now)
    }

    /// Whether it would cover the service in some place that the parts left unstated allow.
    pub fn may_cover(&self, service: &ServiceId, rule: &str, now: Time) -> bool {
        let mut parts = [&self.environments, &self.clusters, &self.namespaces].into_iter().zip(service.place.values());
        self.services.admits(&service.name)
            && parts.all(|(wanted, value)| value.is_empty() || wanted.admits(value))
            && self.rules.admits(rule)
            && self.is_open(now)
    }

    pub fn check(&self, key: String, problems: &mut Problems) {
        let is_whole = match (self.from.zip(self.until), self.at.zip(self.length)) {
            (Some((from, until)), None) => from < until,
            (None, Some((_, length))) => !length.is_zero() && length <= DAY * 7,
            _ => false,
        };
        problems.require(is_whole, &key, "needs either `from` and a later `until`, or `at` and a `for` of up to 7d");
    }

    fn is_open(&self, now: Time) -> bool {
        let Zone(zone) = &self.timezone;
        let Some((at, length)) = self.at.zip(self.length) else {
            return self.from.zip(self.until).is_some_and(|(from, until)| (from..until).contains(&now));
        };
        let is_its_day = |day: Weekday| {
            self.days.is_empty() || self.days.iter().any(|wanted| *wanted as i8 == day.to_monday_zero_offset())
        };
        let dates =
            std::iter::successors(Some(zone.to_datetime(now.timestamp()).date()), |date| date.yesterday().ok()).take(8);
        let mut starts = dates
            .filter(|date| is_its_day(date.weekday()))
            .filter_map(|date| zone.to_timestamp(date.to_datetime(at)).ok());
        starts.any(|start| (start.into()..Time::from(start) + length).contains(&now))
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Silences {
    last_id: u64,
    pub all: BTreeMap<u64, Silence>,
}

impl Board {
    pub(super) fn is_silenced(&self, service: &ServiceId, rule: &str, now: Time) -> bool {
        self.silences.all.values().any(|silence| silence.covers(service, rule, now))
            || self.maintenance.iter().any(|window| window.covers(service, rule, now))
    }

    /// `None` if there are too many.
    pub fn add_silence(&mut self, silence: &Silence, now: Time) -> Option<Silence> {
        self.silences.all.retain(|_, old| old.until > now);
        if self.silences.all.len() >= MAX_SILENCES {
            return None;
        }
        self.silences.last_id += 1;
        let silence = Silence { id: self.silences.last_id, ..silence.clone() };
        self.silences.all.insert(silence.id, silence.clone());
        self.changes.silences = Some(self.silences.clone());
        self.tell(Draft::general(EventData::SilenceAdded(silence.clone())));
        Some(silence)
    }

    pub fn remove_silence(&mut self, id: u64, by: &str, note: &str) -> Option<Silence> {
        let silence = self.silences.all.remove(&id)?;
        self.changes.silences = Some(self.silences.clone());
        self.tell(Draft::general(EventData::SilenceRemoved { id, by: by.into(), note: note.into() }));
        Some(silence)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_weekly_window_follows_its_zone_past_midnight() {
        let window = serde_json::json!({"days": ["Sat"], "at": "23:00", "for": "3h", "timezone": "Europe/Berlin"});
        let window: Window = serde_json::from_value(window).unwrap();
        let times = [
            "2026-01-03T21:59:59Z",
            "2026-01-03T22:00:00Z",
            "2026-01-04T00:59:00Z",
            "2026-01-04T22:30:00Z",
            "2026-07-04T21:00:00Z",
        ];
        assert_eq!(times.map(|time| window.is_open(time.parse().unwrap())), [false, true, true, false, true]);
    }
}
