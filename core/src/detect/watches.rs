//! Applies the rules and alerts to one service's Signals.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use foldhash::HashMap;
use regex::RegexSet;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::alert_watch::AlertWatch;
use super::count_watch::CountWatch;
use super::level_watch::LevelWatch;
use super::rule::{Rule, RuleSettings};
use super::{Budget, Pass};
use crate::domain::{Check, Condition, Ending, Finding, Origin, Reading, RuleValue};
use crate::signal::{Batch, Kind, Record, ServiceId, Time};
use crate::system::Cadence;
use crate::system::{series_id, series_label};

const KEEP_IDLE: Duration = Duration::from_secs(3600);
/// A batch may hold one record, so a service with many groups does not look through them for each.
const MANY_GROUPS: usize = 100;
const SETTLE_EVERY: Duration = Duration::from_secs(1);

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
        let mut by_metric = HashMap::<_, Vec<_>>::default();
        let mut with_pattern = Vec::new();
        let mut without_pattern = Vec::new();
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
        let patterns = if with_pattern.is_empty() { None } else { Some(RegexSet::new(texts)?) };
        Ok(Rules { all, by_metric, patterns, with_pattern, without_pattern, default_cooldown })
    }

    /// For each rule, whether the batch can concern it.
    pub fn admitted(&self, batch: &Batch) -> Vec<bool> {
        self.all.iter().map(|rule| rule.admits_batch(batch)).collect()
    }

    pub fn all(&self) -> &[Rule] {
        &self.all
    }

    pub fn named(&self, name: &str) -> Option<&Rule> {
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
    /// By rule, how many levels or counts it has.
    #[serde(skip)]
    sizes: BTreeMap<u64, usize>,
    /// The conditions of levels and alerts that fire, each with the number of instances on which it does.
    #[serde(skip)]
    firing: BTreeMap<Condition, usize>,
    #[serde(skip)]
    settled_at: Time,
}

/// The entry of a rule, if it has one or there is room for it.
fn entry<'m, K: Ord, V>(
    map: &'m mut BTreeMap<(u64, K), V>,
    key: (u64, K),
    (sizes, room): (&mut BTreeMap<u64, usize>, &mut Budget),
    new: impl FnOnce() -> V,
) -> Option<&'m mut V> {
    match map.entry(key) {
        Entry::Occupied(known) => Some(known.into_mut()),
        Entry::Vacant(vacant) => {
            let held = sizes.entry(vacant.key().0).or_default();
            room.take(*held).then(|| {
                *held += 1;
                vacant.insert(new())
            })
        }
    }
}

/// Leaves no more than `level` of the entries that `rank` ranks, the lowest going first. Returns how many went.
fn shed<K: Ord + Clone, V, R: Ord>(map: &mut BTreeMap<K, V>, level: usize, rank: impl Fn(&K, &V) -> Option<R>) -> u64 {
    let mut ranked: Vec<_> = map.iter().filter_map(|(key, value)| Some((rank(key, value)?, key.clone()))).collect();
    ranked.sort_unstable();
    ranked.truncate(ranked.len().saturating_sub(level));
    ranked.iter().filter(|(_, key)| map.remove(key).is_some()).count() as u64
}

impl Watches {
    /// Of rules.
    pub fn len(&self) -> usize {
        self.levels.len() + self.counts.len()
    }

    pub fn alert_count(&self) -> usize {
        self.alerts.len()
    }

    pub fn sizes(&self) -> impl Iterator<Item = usize> + Clone {
        self.sizes.values().copied()
    }

    pub fn is_firing(&self) -> bool {
        !self.firing.is_empty() || self.counts.values().any(|watch| watch.firing.is_some())
    }

    /// After a snapshot is opened, or entries are taken out.
    pub fn index(&mut self) {
        self.sizes.clear();
        for rule in self.levels.keys().map(|key| key.0).chain(self.counts.keys().map(|key| key.0)) {
            *self.sizes.entry(rule).or_default() += 1;
        }
        self.firing.clear();
        let levels = self.levels.values().filter(|watch| watch.firing.is_some()).map(|watch| &watch.condition);
        for condition in levels.chain(self.alerts.values().filter(|watch| watch.firing).map(|watch| &watch.condition)) {
            *self.firing.entry(condition.clone()).or_default() += 1;
        }
    }

    pub fn rename(&mut self, service: &ServiceId) {
        let levels = self.levels.values_mut().map(|watch| &mut watch.condition);
        let counts = self.counts.values_mut().map(|watch| &mut watch.condition);
        for condition in levels.chain(counts).chain(self.alerts.values_mut().map(|watch| &mut watch.condition)) {
            condition.service.clone_from(service);
        }
        self.index();
    }

    /// Leaves each rule `level` series. What fires stays longest, and then what was heard last.
    pub fn shed_series(&mut self, level: usize) -> u64 {
        let crowded: Vec<u64> = self.sizes.iter().filter(|(_, size)| **size > level).map(|(rule, _)| *rule).collect();
        let mut count = 0;
        for rule in crowded {
            count += shed(&mut self.levels, level, |key, it| {
                (key.0 == rule).then_some((it.firing.is_some(), it.heard.last))
            });
            count += shed(&mut self.counts, level, |key, it| {
                (key.0 == rule).then_some((it.firing.is_some(), it.matched.last))
            });
        }
        if count > 0 {
            self.index();
        }
        count
    }

    pub fn shed_alerts(&mut self, level: usize) {
        if self.alerts.len() > level {
            shed(&mut self.alerts, level, |_, watch| Some((watch.firing, watch.heard)));
            self.index();
        }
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
        let batch = pass.batch;
        let is_ruled = std::cell::Cell::new(false);
        let concerned = |index: &usize| {
            Some(&rules.all[*index])
                .filter(|rule| pass.admitted[*index] && rule.admits_record(batch, record))
                .inspect(|_| is_ruled.set(true))
        };
        if batch.kind == Kind::Metric {
            for rule in rules.by_metric.get(record.name).into_iter().flatten().filter_map(concerned) {
                let new =
                    || LevelWatch::new(rule.condition(pass.service, rule.group(batch, record), series_label(record)));
                let key = (rule.id, series_id(pass.resource_hash, record));
                let Some(watch) = entry(&mut self.levels, key, (&mut self.sizes, room), new) else { continue };
                let was_firing = watch.firing.is_some();
                let finding = watch.observe(rule, record, batch.received);
                out.extend(finding.and_then(|finding| self.track(finding, was_firing)));
            }
        }
        let mut count = |rule: &Rule| {
            let group = rule.group(batch, record);
            let new = || CountWatch::new(rule.condition(pass.service, group.clone(), String::new()));
            let example = if record.body.is_empty() { record.name } else { record.body };
            let watch = entry(&mut self.counts, (rule.id, group.clone()), (&mut self.sizes, room), new);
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

    pub fn has_firing_alert(&self, record: &Record) -> bool {
        self.alerts.get(&AlertWatch::key(record)).is_some_and(|watch| watch.firing)
    }

    /// An alert for which there is no room is told all the same. Only its verification needs the watch.
    pub fn observe_alert(
        &mut self,
        rules: &Rules,
        (service, received): (&ServiceId, Time),
        record: &Record,
        room: &mut Budget,
        out: &mut Vec<Finding>,
    ) {
        let key = AlertWatch::key(record);
        let mut findings = Vec::new();
        let known = self.alerts.remove(&key);
        let is_kept = known.is_some() || room.take(self.alerts.len());
        let mut watch = known.unwrap_or_else(|| AlertWatch::new(service, key.clone()));
        let mut was_firing = watch.firing;
        watch.observe(record, received, rules.default_cooldown, &mut findings);
        if !is_kept {
            return out.append(&mut findings);
        }
        self.alerts.insert(key, watch);
        for finding in findings {
            let was_firing = std::mem::replace(&mut was_firing, finding.firing);
            out.extend(self.track(finding, was_firing));
        }
    }

    /// Notes what a watch has found. `None` if it is no news: one healthy replica does not clear a condition that
    /// another still has.
    fn track(&mut self, mut finding: Finding, was_firing: bool) -> Option<Finding> {
        let condition = &finding.condition;
        if finding.firing {
            if !was_firing {
                *self.firing.entry(condition.clone()).or_default() += 1;
            }
            return Some(finding);
        }
        if let Some(instances @ 2..) = self.firing.get_mut(condition) {
            *instances -= usize::from(was_firing);
            return None;
        }
        self.firing.remove(condition);
        let other = self.firing_beside(condition).next().map(|other| other.series.clone());
        finding.still_firing = other;
        Some(finding)
    }

    /// The conditions that fire in the same group as this one.
    pub fn firing_beside<'w>(&'w self, condition: &'w Condition) -> impl Iterator<Item = &'w Condition> {
        let from = Condition { series: String::new(), ..condition.clone() };
        self.firing.range(from..).map(|(other, _)| other).take_while(|other| other.is_grouped_with(condition))
    }

    /// Clears the windows that have been quiet, now that the service is known to be alive.
    pub fn settle(&mut self, rules: &Rules, heard: Time, out: &mut Vec<Finding>) {
        if self.counts.len() > MANY_GROUPS && heard.since(self.settled_at) < SETTLE_EVERY {
            return;
        }
        self.settled_at = heard;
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
        let mut instances = HashMap::<&Condition, Vec<&LevelWatch>>::default();
        for watch in self.levels.values().filter(|watch| gone.contains_key(&watch.condition)) {
            instances.entry(&watch.condition).or_default().push(watch);
        }
        let mut succeeded = BTreeSet::new();
        for (condition, instances) in instances {
            for other in LevelWatch::successors(&instances, now) {
                let replaced = gone[condition].iter().filter(|(_, watch)| watch.is_succeeded_by(other, now));
                succeeded.extend(replaced.map(|(key, _)| **key));
            }
        }
        succeeded
    }

    /// Ends what fired on series that a service which goes on no longer reports, as those of a deleted pod.
    fn end_the_gone(&mut self, rules: &Rules, service_heard: Time, now: Time, out: &mut Vec<Finding>) {
        let gone: Vec<_> = self.levels.extract_if(.., |_, watch| watch.is_gone(service_heard)).collect();
        for (_, watch) in gone {
            let cooldown = rules.named(&watch.condition.rule).map_or(rules.default_cooldown, |rule| rule.cooldown);
            let ended = Finding { ending: Ending::Unreported, ..Finding::new(watch.condition, false, now, cooldown) };
            out.extend(self.track(ended, true));
        }
    }

    /// Forgets what has been idle, what has a successor, and what no rule reads any more.
    pub fn prune(&mut self, rules: &Rules, service_heard: Time, now: Time, out: &mut Vec<Finding>) {
        self.end_the_gone(rules, service_heard, now, out);
        let keep_for = |origin: Origin, firing: bool| if firing { origin.unreported_after() } else { KEEP_IDLE };
        let keep = |firing: bool, last: Time| now.since(last) < keep_for(Origin::Rule, firing);
        let retired = self.succeeded(now);
        self.levels.retain(|key, watch| {
            let known = rules.named(&watch.condition.rule).is_some_and(|rule| rule.reads(&watch.condition.series));
            known && !retired.contains(key) && keep(watch.firing.is_some(), watch.heard.last.max(watch.sampled_at()))
        });
        self.counts.retain(|_, watch| {
            let rule = rules.named(&watch.condition.rule);
            rule.is_some_and(|rule| keep(watch.firing.is_some(), watch.matched.last + rule.settings.window()))
        });
        self.alerts.retain(|_, watch| now.since(watch.heard) < keep_for(Origin::Alert, watch.firing));
        self.index();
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
