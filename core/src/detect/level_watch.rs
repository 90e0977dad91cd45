//! A metric rule on one series: above or below a level, with `for` and `clear`.

use serde::{Deserialize, Serialize};

use super::rule::Rule;
use crate::domain::{Check, Condition, Finding, Reading, RuleState, RuleValue, Standing, number_text};
use crate::signal::{Record, Time};
use crate::system::{Cadence, Firing};
use crate::system::{Sampler, View};

/// Worse means this much further past the level than it was, and by a visible share of the level.
const WORSE_FACTOR: f64 = 1.25;
const WORSE_SHARE_OF_LEVEL: f64 = 0.02;
/// An instance that stays silent this long, while another reports, was removed.
const SCALED_AWAY_AFTER: std::time::Duration = std::time::Duration::from_secs(1800);

#[derive(Debug, Serialize, Deserialize)]
pub struct LevelWatch {
    pub condition: Condition,
    pub heard: Cadence,
    pub firing: Option<Firing>,
    sampler: Sampler,
    value: Option<f64>,
    /// In the samples' own time, so that a batch of several points counts for what it spans.
    breached_from: Option<Time>,
    /// In time of receipt, which is what verification trusts.
    healthy_from: Option<Time>,
}

impl LevelWatch {
    pub fn new(condition: Condition) -> LevelWatch {
        LevelWatch {
            condition,
            heard: Cadence::default(),
            sampler: Sampler::default(),
            firing: None,
            value: None,
            breached_from: None,
            healthy_from: None,
        }
    }

    pub fn observe(&mut self, rule: &Rule, record: &Record, received: Time) -> Option<Finding> {
        let settings = &rule.settings;
        let time = record.time.min(received);
        let value = self.sampler.take(record, time, View { rate: settings.rate, quantile: settings.quantile })?;
        let sustained = settings.sustained.unwrap_or_default();
        // Two bad samples with an outage between them do not show a lasting fault.
        if self.heard.is_silent(received)
            && received.since(self.heard.last) > sustained.max(self.heard.gap_or_assumed())
        {
            self.breached_from = None;
        }
        self.heard.hear(received);
        self.value = Some(value);
        let finding = |firing, condition: &Condition, since| {
            let side = match (firing, settings.above.is_some()) {
                (false, _) => "back within",
                (true, true) => "above",
                (true, false) => "below",
            };
            let (value, level) = (number_text(value), number_text(settings.threshold()));
            let unit = if settings.rate { " a second" } else { "" };
            let group = if condition.series.contains(&condition.group) {
                String::new()
            } else {
                format!(" ({})", condition.group)
            };
            rule.finding(
                condition,
                firing,
                received,
                since,
                format!("{}{group} is {value}{unit}, {side} {level}", condition.series),
            )
        };
        if settings.is_healthy(value) {
            self.breached_from = None;
            self.healthy_from.get_or_insert(received);
            return self.firing.take().map(|_| finding(false, &self.condition, received));
        }
        self.healthy_from = None;
        if settings.excess(value) <= 0.0 {
            self.breached_from = None;
            return None;
        }
        let lasted = time.since(*self.breached_from.get_or_insert(time));
        let since = if self.firing.is_none() { received - lasted } else { received };
        ((lasted >= sustained || self.firing.is_some()) && Firing::raise(&mut self.firing, received))
            .then(|| finding(true, &self.condition, since))
    }

    /// `None` until it has a value.
    pub fn status(&self, rule: &Rule, now: Time) -> Option<RuleValue> {
        let value = self.value?;
        let excess = rule.settings.excess(value);
        let state = match self.firing {
            _ if self.heard.is_stale(now) => RuleState::Silent,
            Some(_) => RuleState::Firing,
            None if excess > 0.0 => RuleState::Pending,
            None => RuleState::Healthy,
        };
        Some(RuleValue {
            service: self.condition.service.clone(),
            series: self.condition.series.clone(),
            state,
            value,
            excess,
            heard: self.heard.last,
        })
    }

    /// Whether it fired, and its service has long gone on without it.
    pub fn is_gone(&self, service_heard: Time) -> bool {
        let absence = service_heard.since(self.heard.last.max(self.sampled_at()));
        self.firing.is_some() && absence > SCALED_AWAY_AFTER.max(self.heard.gap_or_assumed() * 10)
    }

    /// When the last point came, even one that gave no value.
    pub fn sampled_at(&self) -> Time {
        self.sampler.time
    }

    /// Whether this instance of the service has gone and `other` stands in its place, as after a restart.
    pub fn is_succeeded_by(&self, other: &LevelWatch, now: Time) -> bool {
        let came_after =
            self.firing.is_some_and(|firing| other.heard.first > firing.began) && other.heard.last > self.heard.last;
        let carried_on = other.heard.last.since(self.heard.last) > SCALED_AWAY_AFTER;
        self.heard.is_silent(now) && (came_after || carried_on)
    }

    /// Of the instances that report one series, the two likeliest to stand in another's place: the one that was
    /// heard last, and the newest of those that are still heard. To try each against each would take their square.
    pub fn successors<'w>(instances: &[&'w LevelWatch], now: Time) -> Vec<&'w LevelWatch> {
        let all = || instances.iter().copied();
        let newest = all().max_by_key(|watch| (!watch.heard.is_silent(now), watch.heard.first));
        all().max_by_key(|watch| watch.heard.last).into_iter().chain(newest).collect()
    }

    /// One reading for a condition, from every instance of the service that reports its series.
    pub fn read(
        instances: &[&LevelWatch],
        rule: &Rule,
        (condition, before): &(Condition, Option<f64>),
        check: &Check,
        now: Time,
    ) -> Reading {
        let since = check.since;
        let is_new = |watch: &LevelWatch| watch.heard.first > check.fault_at;
        // In a rolling restart, the old instances still report for a while after the action.
        let new_one_heard = instances.iter().filter(|watch| is_new(watch)).map(|watch| watch.heard.last).max();
        let is_replaced = |watch: &LevelWatch| !is_new(watch) && new_one_heard > Some(watch.heard.last);
        let successors = LevelWatch::successors(instances, now);
        // An instance that left in good health is of no interest; one that left firing needs a successor.
        let matters = |watch: &&&LevelWatch| match watch.firing {
            Some(_) => !successors.iter().any(|other| watch.is_succeeded_by(other, now)),
            None => !watch.heard.is_silent(now) || (watch.heard.last > since && !is_replaced(watch)),
        };
        let instances: Vec<&LevelWatch> = instances.iter().filter(matters).copied().collect();
        let cadence = instances.iter().map(|watch| watch.heard.gap_or_assumed()).max().unwrap_or_default();
        let mut reading = Reading::blank(condition, cadence);
        let excess = |value: &f64| rule.settings.excess(*value);
        let worst = instances.iter().filter_map(|watch| watch.value).max_by(|a, b| excess(a).total_cmp(&excess(b)));
        let Some(value) = worst else { return reading };
        reading.value = Some(value);
        reading.silent = instances.iter().any(|watch| watch.heard.is_silent(now));
        reading.last_sample = instances.iter().map(|watch| watch.heard.last).min().filter(|last| *last > since);
        // Once an instance has recovered, one that is added in good health does not start the health over.
        let has_recovered = instances
            .iter()
            .any(|watch| !is_new(watch) && watch.healthy_from.is_some_and(|from| from > check.fault_at));
        let is_added =
            |watch: &LevelWatch| has_recovered && is_new(watch) && watch.healthy_from == Some(watch.heard.first);
        let healthy_from: Option<Vec<Time>> =
            instances.iter().filter(|watch| !is_added(watch)).map(|watch| watch.healthy_from).collect();
        if instances.iter().any(|watch| watch.firing.is_some() && !watch.heard.is_stale(now)) {
            reading.standing = Standing::Firing;
        } else if let Some(healthy_from) = healthy_from
            && instances.iter().any(|watch| watch.heard.last > check.fault_at)
        {
            reading.standing = Standing::Clear;
            reading.healthy_since = reading.last_sample.map(|_| healthy_from.into_iter().fold(since, Time::max));
        }
        let margin = rule.settings.threshold().abs() * WORSE_SHARE_OF_LEVEL;
        reading.worse = before.is_some_and(|before| {
            excess(&value) > (excess(&before) * WORSE_FACTOR).max(excess(&before) + margin).max(0.0)
        });
        reading
    }
}

#[cfg(test)]
mod tests;
