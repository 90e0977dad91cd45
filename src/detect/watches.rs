//! Applies the rules and alerts to one service's Signals.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use foldhash::HashMap;
use regex::RegexSet;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::alert_watch::AlertWatch;
use super::count_watch::CountWatch;
use super::level_watch::LevelWatch;
use super::pace::Cadence;
use super::rule::{Rule, RuleSettings};
use super::sampler::{series_id, series_label};
use super::{Budget, Pass};
use crate::domain::{Check, Condition, Finding, Origin, Reading, RuleValue};
use crate::signal::{Batch, Kind, Record, Time};

const KEEP_IDLE: Duration = Duration::from_secs(3600);
const KEEP_FIRING: Duration = Duration::from_secs(7 * 86_400);

/// The rules, indexed by what a record must have to concern them.
#[derive(Debug)]
pub struct Rules {
    all: Vec<Rule>,
    by_metric: HashMap<String, Vec<usize>>,
    /// `None` with no rule on logs, since even an empty set brings the regex compiler into memory.
    patterns: Option<RegexSet>,
    /// For each of `patterns`, its rule.
    with_pattern: Vec<usize>,
    without_pattern: Vec<usize>,
    default_cooldown: Duration,
}

impl Rules {
    pub fn new(settings: &BTreeMap<String, RuleSettings>, default_cooldown: Duration) -> Result<Rules, regex::Error> {
        let (mut by_metric, mut with_pattern, mut without_pattern) = (HashMap::<_, Vec<_>>::default(), vec![], vec![]);
        let mut all = Vec::new();
        for (index, (name, rule)) in settings.iter().enumerate() {
            match (&rule.metric, &rule.log) {
                (Some(metric), _) => by_metric.entry(metric.clone()).or_default().push(index),
                (None, Some(_)) => with_pattern.push(index),
                (None, None) => without_pattern.push(index),
            }
            let cooldown = rule.cooldown.unwrap_or(default_cooldown);
            all.push(Rule { name: name.clone(), id: xxh3_64(name.as_bytes()), settings: rule.clone(), cooldown });
        }
        let texts = with_pattern.iter().filter_map(|index| all[*index].settings.log.as_ref());
        let patterns = (!with_pattern.is_empty()).then(|| RegexSet::new(texts)).transpose()?;
        Ok(Rules { all, by_metric, patterns, with_pattern, without_pattern, default_cooldown })
    }

    /// For each rule, whether the batch can concern it.
    pub fn admitted(&self, batch: &Batch) -> Vec<bool> {
        self.all.iter().map(|rule| rule.admits_batch(batch)).collect()
    }

    pub fn all(&self) -> &[Rule] {
        &self.all
    }

    fn named(&self, name: &str) -> Option<&Rule> {
        self.all.binary_search_by(|rule| rule.name.as_str().cmp(name)).ok().map(|index| &self.all[index])
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Watches {
    /// By rule and series.
    levels: BTreeMap<(u64, u64), LevelWatch>,
    /// By rule and group.
    counts: BTreeMap<(u64, String), CountWatch>,
    /// By name and fingerprint.
    alerts: BTreeMap<(String, String), AlertWatch>,
}

impl Watches {
    pub fn len(&self) -> usize {
        self.levels.len() + self.counts.len() + self.alerts.len()
    }

    pub fn is_firing(&self) -> bool {
        self.levels.values().any(|watch| watch.firing.is_some())
            || self.counts.values().any(|watch| watch.firing.is_some())
            || self.alerts.values().any(|watch| watch.firing)
    }

    /// Returns whether any rule was concerned.
    #[inline]
    pub fn observe(
        &mut self,
        rules: &Rules,
        pass: &Pass,
        record: &Record,
        room: &mut Budget,
        out: &mut Vec<Finding>,
    ) -> bool {
        let (batch, is_ruled) = (pass.batch, std::cell::Cell::new(false));
        let concerned = |index: &usize| {
            Some(&rules.all[*index])
                .filter(|rule| pass.admitted[*index] && rule.admits_record(batch, record))
                .inspect(|_| is_ruled.set(true))
        };
        if batch.kind == Kind::Metric {
            for rule in rules.by_metric.get(record.name).into_iter().flatten().filter_map(concerned) {
                let new = || LevelWatch::new(rule.condition(batch, rule.group(batch, record), series_label(record)));
                let watch = room.entry(&mut self.levels, (rule.id, series_id(pass.resource_hash, record)), new);
                let finding = watch.and_then(|watch| watch.observe(rule, record, batch.received));
                out.extend(finding.filter(|finding| finding.firing || !self.fires_elsewhere(&finding.condition)));
            }
        }
        let mut count = |rule: &Rule| {
            let group = rule.group(batch, record);
            let new = || CountWatch::new(rule.condition(batch, group.clone(), String::new()));
            let example = if record.body.is_empty() { record.name } else { record.body };
            let watch = room.entry(&mut self.counts, (rule.id, group.clone()), new);
            out.extend(watch.and_then(|watch| watch.observe(rule, example, batch.received)));
        };
        rules.without_pattern.iter().filter_map(concerned).for_each(&mut count);
        if let Some(patterns) = &rules.patterns
            && rules.with_pattern.iter().any(|index| pass.admitted[*index])
            && patterns.is_match(record.body)
        {
            let matched = patterns.matches(record.body);
            matched.iter().filter_map(|pattern| concerned(&rules.with_pattern[pattern])).for_each(&mut count);
        }
        is_ruled.get()
    }

    pub fn observe_alert(
        &mut self,
        rules: &Rules,
        batch: &Batch,
        record: &Record,
        room: &mut Budget,
    ) -> Option<Finding> {
        let condition = AlertWatch::condition(batch, record);
        let key = (condition.rule.clone(), condition.series.clone());
        let watch = room.entry(&mut self.alerts, key, || AlertWatch::new(condition))?;
        watch.observe(record, batch.received, rules.default_cooldown)
    }

    /// One healthy replica does not clear a condition that another still has.
    fn fires_elsewhere(&self, condition: &Condition) -> bool {
        self.levels.values().any(|watch| watch.firing.is_some() && watch.condition == *condition)
    }

    /// Clears the windows that have been quiet, now that the service is known to be alive.
    pub fn settle(&mut self, rules: &Rules, heard: Time, out: &mut Vec<Finding>) {
        for watch in self.counts.values_mut().filter(|watch| watch.firing.is_some()) {
            out.extend(rules.named(&watch.condition.rule).and_then(|rule| watch.settle(rule, heard)));
        }
    }

    /// The instances that left while firing, and have a successor.
    fn succeeded(&self, now: Time) -> BTreeSet<(u64, u64)> {
        let mut gone = HashMap::<&Condition, Vec<_>>::default();
        for (key, watch) in self.levels.iter().filter(|(_, it)| it.firing.is_some() && it.heard.is_silent(now)) {
            gone.entry(&watch.condition).or_default().push((key, watch));
        }
        let mut succeeded = BTreeSet::new();
        for other in self.levels.values() {
            let Some(alike) = gone.get(&other.condition) else { continue };
            succeeded.extend(alike.iter().filter(|(_, watch)| watch.is_succeeded_by(other, now)).map(|(key, _)| **key));
        }
        succeeded
    }

    /// Forgets what has been idle, what has a successor, and what no rule reads any more.
    pub fn prune(&mut self, rules: &Rules, now: Time) {
        let keep = |firing: bool, last: Time| now.since(last) < if firing { KEEP_FIRING } else { KEEP_IDLE };
        let retired = self.succeeded(now);
        self.levels.retain(|key, watch| {
            let known = rules.named(&watch.condition.rule).is_some_and(|rule| rule.reads(&watch.condition.series));
            known && !retired.contains(key) && keep(watch.firing.is_some(), watch.heard.last.max(watch.sampled_at()))
        });
        self.counts.retain(|_, watch| {
            let rule = rules.named(&watch.condition.rule);
            rule.is_some_and(|rule| keep(watch.firing.is_some(), watch.matched.last + rule.settings.window()))
        });
        self.alerts.retain(|_, watch| keep(watch.firing, watch.heard));
    }

    fn levels_of(&self, rule: &Rule) -> impl Iterator<Item = &LevelWatch> + use<'_> {
        self.levels.range((rule.id, 0)..=(rule.id, u64::MAX)).map(|(_, watch)| watch)
    }

    pub fn has_series_of(&self, rule: &Rule) -> bool {
        self.levels_of(rule).next().is_some()
    }

    /// Where the rule stands on each of its series or groups.
    pub fn values(&self, rule: &Rule, now: Time) -> Vec<RuleValue> {
        let counts = self.counts.range((rule.id, String::new())..).take_while(|(key, _)| key.0 == rule.id);
        let levels = self.levels_of(rule).filter_map(|watch| watch.status(rule, now));
        levels.chain(counts.map(|(_, watch)| watch.status(rule, now))).collect()
    }

    /// Every condition that the check's rule or alert has on this service.
    pub fn conditions_of(&self, rules: &Rules, check: &Check) -> BTreeSet<Condition> {
        let levels = self.levels.values().map(|watch| &watch.condition);
        let counts = self.counts.values().map(|watch| &watch.condition);
        let all = levels.chain(counts).chain(self.alerts.values().map(|watch| &watch.condition));
        let mut found: BTreeSet<_> = all.filter(|condition| condition.rule == check.rule).cloned().collect();
        if found.is_empty() && rules.named(&check.rule).is_some_and(|rule| rule.settings.metric.is_none()) {
            let (rule, service) = (check.rule.clone(), check.service.clone());
            found.insert(Condition {
                origin: Origin::Rule,
                rule,
                service,
                group: String::new(),
                series: String::new(),
            });
        }
        found
    }

    pub fn read(
        &self,
        rules: &Rules,
        asked: &(Condition, Option<f64>),
        check: &Check,
        heard: &Cadence,
        now: Time,
    ) -> Reading {
        let condition = &asked.0;
        if condition.origin == Origin::Alert {
            let watch = self.alerts.get(&(condition.rule.clone(), condition.series.clone()));
            return AlertWatch::read(watch, condition, check, now);
        }
        match rules.named(&condition.rule) {
            None => Reading::blank(condition, Duration::ZERO),
            Some(rule) if rule.settings.metric.is_some() => {
                let instances: Vec<_> = self.levels_of(rule).filter(|watch| watch.condition == *condition).collect();
                LevelWatch::read(&instances, rule, asked, check, now)
            }
            Some(rule) => {
                let watch = self.counts.get(&(rule.id, condition.group.clone()));
                CountWatch::read(watch, rule, asked, heard, check, now)
            }
        }
    }
}
