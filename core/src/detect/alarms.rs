//! The one place that turns what detectors see into Findings, and that judges whether it is over.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::DetectSettings;
use super::detectors::{Alarm, BuiltIn, DETECTORS, Health, Subject};
use crate::domain::{Check, Condition, Ending, Finding, Origin, Reading, Standing};
use crate::signal::{ServiceId, Time};
use crate::system::{Cadence, Firing, ServiceModel};

/// It holds back only oddities. Harm that comes back is heard at once.
const COOLDOWN: Duration = Duration::from_secs(300);
/// Past this, a last sample no longer shows that a fault is still there.
const STALE_AFTER: Duration = Duration::from_secs(60);

/// Where the Findings about one service go.
pub struct Reporter<'a> {
    pub service: &'a ServiceId,
    pub now: Time,
    pub settings: &'a DetectSettings,
    pub out: &'a mut Vec<Finding>,
}

/// Those of one service that fire: by rule, and by what each is about.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Alarms(BTreeMap<BuiltIn, BTreeMap<String, Firing>>);

fn health(service: &Subject, rule: BuiltIn, about: &str) -> Option<Health> {
    DETECTORS.iter().find_map(|detector| detector.health(service, rule, about))
}

impl Reporter<'_> {
    fn finding(&self, rule: BuiltIn, about: &str, is_firing: bool) -> Finding {
        let condition = Condition {
            origin: Origin::Anomaly,
            rule: rule.to_string(),
            service: self.service.clone(),
            group: String::new(),
            series: about.into(),
        };
        Finding::new(condition, is_firing, self.now, COOLDOWN)
    }
}

impl Alarms {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn is_firing(&self, rule: BuiltIn, about: &str) -> bool {
        self.0.get(&rule).is_some_and(|firing| firing.contains_key(about))
    }

    /// The detector under whose name something fires, if it does.
    pub fn rule_of(&self, about: &str) -> Option<BuiltIn> {
        self.0.iter().find(|(_, firing)| firing.contains_key(about)).map(|(rule, _)| *rule)
    }

    /// For one that was told of before these were kept.
    pub fn adopt(&mut self, rule: BuiltIn, about: String, now: Time) {
        self.0.entry(rule).or_default().insert(about, Firing::since(now));
    }

    /// Has every detector look, and tells what has begun, what lasts and what has ended.
    pub fn update(&mut self, model: &ServiceModel, heard: &Cadence, all_series: usize, reporter: &mut Reporter) {
        let service = Subject { model, heard, alarms: self, all_series, now: reporter.now };
        let mut seen = Vec::new();
        for detector in DETECTORS {
            detector.look(&service, &mut seen);
        }
        seen.retain(|alarm| reporter.settings.anomalies.is_on(alarm.rule, reporter.service));
        let mut still = Alarms::default();
        for alarm in seen {
            if !still.is_firing(alarm.rule, &alarm.about) {
                let known = self.0.get(&alarm.rule).and_then(|firing| firing.get(&alarm.about)).copied();
                still.raise(alarm, known, reporter);
            }
        }
        for (rule, about) in self.0.iter().flat_map(|(rule, firing)| firing.keys().map(|about| (*rule, about))) {
            if !still.is_firing(rule, about) {
                let is_well = health(&service, rule, about).is_some_and(|health| health.well_since.is_some());
                let ending = if is_well { Ending::Recovered } else { Ending::Unreported };
                reporter.out.push(Finding { ending, ..reporter.finding(rule, about, false) });
            }
        }
        *self = still;
    }

    fn raise(&mut self, alarm: Alarm, mut firing: Option<Firing>, reporter: &mut Reporter) {
        let now = reporter.now;
        let is_new = firing.is_none();
        // A reminder rests on newer Signals.
        let is_due = match firing {
            None => now.since(alarm.seen_at) <= reporter.settings.max_age,
            Some(firing) => alarm.seen_at > firing.told,
        };
        if is_due && Firing::raise(&mut firing, now) {
            let Alarm { summary, brief, severity, score, is_harm, .. } = alarm;
            let since = if is_new { alarm.onset.unwrap_or(now) } else { alarm.seen_at }.min(now);
            let finding = reporter.finding(alarm.rule, &alarm.about, true);
            reporter.out.push(Finding { since, summary, brief, severity, score, is_harm, is_new, ..finding });
        }
        if let Some(firing) = firing {
            self.0.entry(alarm.rule).or_default().insert(alarm.about, firing);
        }
    }
}

impl Subject<'_> {
    /// `before` is its value before the action, if there was one.
    pub fn read(&self, (condition, before): &(Condition, Option<f64>), check: &Check) -> Reading {
        let rule = condition.rule.parse().unwrap_or_default();
        let Some(health) = health(self, rule, &condition.series) else {
            return Reading::blank(condition, Duration::ZERO);
        };
        let is_stale = health.is_silent && self.now.since(health.last_sample) >= STALE_AFTER;
        let standing = match (self.alarms.is_firing(rule, &condition.series), health.well_since) {
            (true, _) if !is_stale => Standing::Firing,
            (false, Some(_)) if health.last_sample > check.fault_at => Standing::Clear,
            _ => Standing::Unknown,
        };
        let blank = Reading::blank(condition, health.interval);
        Reading {
            standing,
            value: health.value,
            last_sample: Some(health.last_sample).filter(|last| *last > check.since),
            healthy_since: health.well_since.map(|since| since.max(check.since)),
            silent: health.is_silent,
            worse: before.zip(health.is_worse_than).is_some_and(|(before, better)| better.contains(&before)),
            hold: health.hold.unwrap_or(blank.hold),
            ..blank
        }
    }
}
