//! What the detector does as time passes.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::{Clock, Detector, Memory, Reporter, ServiceMemory};
use crate::domain::{ConcernKind, Finding, Graph, Origin};
use crate::signal::{ServiceId, Time};

const JUDGE_EVERY: Duration = Duration::from_secs(1);
const PRUNE_EVERY: Duration = Duration::from_secs(30);
const GATHER_FOR: Duration = Duration::from_secs(5);
const FORGET_SERVICE_AFTER: Duration = Duration::from_secs(2 * 86_400);
/// Looking at so many series takes a few milliseconds. The rest wait for the next ticks.
const SERIES_PRUNED_A_TICK: usize = 20_000;
const MAX_RELATED: usize = 100;
const MAX_DEPENDENCIES: usize = 32;

/// The services whose series have not yet been looked at in this round.
#[derive(Default)]
pub(super) struct Pruning {
    services: Vec<ServiceId>,
    is_short_of_room: bool,
}

impl Clock {
    /// A longer jump in time is a gap in our own ingest.
    fn longest_step(self) -> Duration {
        Duration::from_secs(if matches!(self, Clock::Live) { 10 } else { 600 })
    }
}

impl Detector {
    /// Everything received before `now` has been observed.
    #[inline]
    pub fn tick(&mut self, now: Time, out: &mut Vec<Finding>) {
        if matches!(self.clock, Clock::Live) {
            self.notice_setback(now);
        }
        if now.since(self.memory.now) > self.clock.longest_step() {
            self.memory.listening_since = now;
        }
        let now = now.max(self.memory.now);
        self.memory.now = now;
        self.memory.traces.settle(now);
        if now.since(self.judged_at) >= JUDGE_EVERY {
            self.judge();
            // A cluster is judged as a whole, so its faults have no others to wait for.
            let is_of_a_cluster = |finding: &Finding| ConcernKind::of(&finding.condition) == Some(ConcernKind::Cluster);
            if self.memory.gathering.iter().any(|finding| finding.is_new && is_of_a_cluster(finding)) {
                self.release(out);
            }
        }
        if now.since(self.pruned_at) >= PRUNE_EVERY && !self.saving.is_under_way() {
            self.prune();
        } else if !self.pruning.services.is_empty() && !self.saving.is_under_way() {
            self.prune_series();
        }
        if self.memory.gathering.first().is_some_and(|first| now.since(first.time) >= GATHER_FOR) {
            self.release(out);
        }
    }

    /// At the end of the input: nothing waits any longer.
    pub fn finish(&mut self, out: &mut Vec<Finding>) {
        self.memory.traces.settle(self.memory.now + FORGET_SERVICE_AFTER);
        self.memory.judge_clusters(&self.catalog, &self.settings, true);
        self.judge();
        for (service, memory) in &mut self.memory.services {
            memory.deploys.give_up("the input ends", self.memory.now);
            self.verdicts.extend(memory.deploys.take_verdicts(service));
        }
        self.release(out);
    }

    fn judge(&mut self) {
        self.memory.judge_clusters(&self.catalog, &self.settings, false);
        let Memory { now, listening_since, anyone_heard, services, clusters, gathering, .. } = &mut self.memory;
        self.judged_at = *now;
        for (service, ServiceMemory { heard, model, alarms, concerns, deploys, ledgers, .. }) in services {
            if self.saving.awaits(service) {
                continue;
            }
            let mut reporter = Reporter { service, now: *now, settings: &self.settings, out: gathering };
            model.advance(heard, *listening_since, *anyone_heard, *now);
            alarms.update(model, heard, self.room.series.used(), &mut reporter);
            concerns.judge(heard, &mut reporter);
            let obstacle =
                |began| clusters.values().find_map(|cluster| cluster.obstacle(service, began)).map(String::from);
            deploys.judge(&mut model.requests, obstacle, *listening_since, &mut reporter);
            self.verdicts.extend(deploys.take_verdicts(service));
            ledgers.judge(&self.objectives, &mut model.requests, &mut reporter);
        }
        self.memory.judge_pipelines(&self.settings);
    }

    /// Gives out the gathered anomalies, the most troubled service first, each with the services on its call paths.
    pub(super) fn release(&mut self, out: &mut Vec<Finding>) {
        let (mut findings, mut weights) =
            (std::mem::take(&mut self.memory.gathering), BTreeMap::<ServiceId, f64>::new());
        self.place_findings(&mut findings);
        findings
            .iter()
            .for_each(|finding| *weights.entry(finding.condition.service.clone()).or_default() += finding.score);
        findings.sort_by_cached_key(|it| {
            let service = it.condition.service.clone();
            (
                (service.place.environment.clone(), service.place.cluster.clone()),
                // An advisory must be open before the probes that it takes in.
                it.condition.origin != Origin::Review,
                -(weights[&service] * 1e3) as i64,
                service.name,
                it.time,
                -(it.score * 1e3) as i64,
                it.condition.clone(),
            )
        });
        let mut calls = BTreeMap::new();
        for finding in &findings {
            calls.entry(finding.condition.service.place.clone()).or_insert_with_key(|place| self.calls(place));
        }
        let graphs: BTreeMap<_, _> = calls.iter().map(|(place, calls)| (place, Graph::new(calls))).collect();
        for of_service in findings.chunk_by_mut(|a, b| a.condition.service == b.condition.service) {
            let ServiceId { name, place } = of_service[0].condition.service.clone();
            let mut reached = [graphs[&place].dependants(&name), graphs[&place].dependencies(&name)].concat();
            reached.sort_by_key(|(_, distance)| *distance);
            let related: BTreeSet<_> =
                reached.into_iter().skip(2).take(MAX_RELATED).map(|(other, _)| other.to_string()).collect();
            of_service.iter_mut().filter(|it| it.firing).for_each(|it| it.related = related.iter().cloned().collect());
        }
        out.append(&mut findings);
    }

    /// Gives Findings their service as it is known now, and what triage must know of its surroundings.
    pub(super) fn place_findings(&mut self, findings: &mut [Finding]) {
        for finding in findings {
            if let Some(service) = self.memory.find(&finding.condition.service) {
                finding.aliases = self.memory.aliases(service);
                finding.condition.service.clone_from(service);
            }
            if finding.firing && matches!(finding.condition.origin, Origin::Rule | Origin::Alert) {
                finding.dependencies = self.dependencies(&finding.condition.service);
            }
        }
    }

    /// The nearest first.
    fn dependencies(&mut self, service: &ServiceId) -> Vec<ServiceId> {
        if !self.callees.contains_key(&service.place) {
            let mut callees = BTreeMap::<String, Vec<String>>::new();
            for call in self.calls(&service.place) {
                callees.entry(call.caller).or_default().push(call.callee);
            }
            self.callees.insert(service.place.clone(), callees);
        }
        let (callees, mut reached, mut next) = (&self.callees[&service.place], vec![&service.name], 0);
        while let Some(caller) = reached.get(next) {
            for callee in callees.get(*caller).into_iter().flatten() {
                if reached.len() <= MAX_DEPENDENCIES && !reached.contains(&callee) {
                    reached.push(callee);
                }
            }
            next += 1;
        }
        let placed =
            |name: &String| self.memory.nearest(name, &service.place).cloned().unwrap_or(service.sibling(name));
        reached.into_iter().skip(1).map(placed).collect()
    }

    fn prune(&mut self) {
        self.callees.clear();
        self.memory.has_learned_history |= self.memory.history.expire(self.memory.now);
        let Memory { now, services, gathering, .. } = &mut self.memory;
        let (now, room) = (*now, &mut self.room);
        // Before the first count, no budget is known to be short.
        let (short_of_series, short_of_templates) = (room.series.is_short(), room.templates.is_short());
        let has_counted = !std::mem::replace(&mut self.pruned_at, now).is_unset();
        services.retain(|service, memory| {
            memory.watches.prune(&self.rules, memory.heard.last, now, gathering);
            let mut reporter = Reporter { service, now, settings: &self.settings, out: gathering };
            memory.model.prune(&memory.heard, now);
            self.skipped.templates_shed += memory.model.templates.prune(now, has_counted && short_of_templates);
            memory.model.histograms.prune(has_counted && room.histograms.is_short(), now);
            memory.concerns.prune(&mut reporter);
            memory.skew.prune(now);
            memory.watches.len() + memory.watches.alert_count() > 0
                || memory.ledgers.has_counts()
                || now.since(memory.mentioned) < FORGET_SERVICE_AFTER
        });
        let mut traces = std::mem::take(&mut self.memory.traces);
        traces.prune(now, |service| self.memory.find(service).is_some());
        self.memory.traces = traces;
        let services = self.memory.services.keys().cloned().collect();
        self.pruning = Pruning { services, is_short_of_room: has_counted && short_of_series };
        self.prune_series();
        self.count_room();
    }

    fn prune_series(&mut self) {
        let (mut looked_at, mut has_forgotten) = (0, false);
        while looked_at < SERIES_PRUNED_A_TICK
            && let Some(service) = self.pruning.services.pop()
        {
            let Some(memory) = self.memory.services.get_mut(&service) else { continue };
            let before = memory.model.metrics.count();
            self.skipped.series_shed += memory.model.metrics.prune(self.pruning.is_short_of_room, self.memory.now);
            looked_at += before;
            has_forgotten |= memory.model.metrics.count() < before;
        }
        if has_forgotten {
            self.count_room();
        }
        if self.pruning.services.is_empty() {
            self.memory.keys.prune();
        }
    }
}
