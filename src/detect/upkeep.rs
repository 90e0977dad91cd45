//! What the detector does as time passes.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::anomaly::{FlowWatch, Teller};
use super::{Budget, Clock, Detector, Memory, ServiceMemory};
use crate::domain::{Bucket, Finding, Graph, Origin};
use crate::signal::{ServiceId, Time};

const JUDGE_EVERY: Duration = Duration::from_secs(1);
const PRUNE_EVERY: Duration = Duration::from_secs(30);
const GATHER_FOR: Duration = Duration::from_secs(5);
const FORGET_SERVICE_AFTER: Duration = Duration::from_secs(2 * 86_400);
const MAX_RELATED: usize = 100;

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
            self.mind_setback(now);
        }
        if now.since(self.memory.now) > self.clock.longest_step() {
            self.memory.listening_since = now;
        }
        let now = now.max(self.memory.now);
        self.memory.now = now;
        self.memory.traces.settle(now);
        if now.since(self.judged_at) >= JUDGE_EVERY {
            self.judge(self.memory.traces.settled_before(now));
        }
        if now.since(self.pruned_at) >= PRUNE_EVERY {
            self.prune();
        }
        if self.memory.gathering.first().is_some_and(|first| now.since(first.time) >= GATHER_FOR) {
            self.release(out);
        }
    }

    /// At the end of the input: nothing waits any longer.
    pub fn finish(&mut self, out: &mut Vec<Finding>) {
        self.memory.traces.settle(self.memory.now + FORGET_SERVICE_AFTER);
        self.judge(crate::domain::bucket_of(self.memory.now));
        self.release(out);
    }

    fn judge(&mut self, settled_before: Bucket) {
        let Memory { now, listening_since, services, traces, gathering, .. } = &mut self.memory;
        self.judged_at = *now;
        // A flow is three series. They have room of their own, so that metrics cannot crowd them out.
        let mut room = Budget::default();
        room.set(self.settings.max_series / 3, services.values().map(|memory| memory.learned.flows.len()).sum());
        for (service, callee, buckets) in traces.take_flows(settled_before) {
            let Some(memory) = services.get_mut(&service) else { continue };
            let mut teller = Teller { service: &service, now: *now, settings: &self.settings, out: gathering };
            let new = || FlowWatch::new(&callee);
            let Some(watch) = room.entry(&mut memory.learned.flows, callee.clone(), new) else { continue };
            buckets.into_iter().for_each(|(bucket, sums)| watch.take(bucket, sums, &mut teller));
        }
        self.room.series.refused += room.refused;
        for (service, ServiceMemory { heard, learned, concerns, .. }) in services {
            let mut teller = Teller { service, now: *now, settings: &self.settings, out: gathering };
            learned.templates.judge(heard.last, &mut teller);
            learned.silence.judge(heard, *listening_since, &mut teller);
            concerns.judge(heard, &mut teller);
        }
        self.memory.judge_pipelines(&self.settings);
    }

    /// Gives out the gathered anomalies, the most troubled service first, each with the services on its call paths.
    pub(super) fn release(&mut self, out: &mut Vec<Finding>) {
        let (mut findings, mut weights) =
            (std::mem::take(&mut self.memory.gathering), BTreeMap::<ServiceId, f64>::new());
        findings
            .iter()
            .for_each(|finding| *weights.entry(finding.condition.service.clone()).or_default() += finding.score);
        findings.sort_by_cached_key(|it| {
            let service = it.condition.service.clone();
            (
                service.environment.clone(),
                // An advisory must be open before the probes that it takes in.
                it.condition.origin != Origin::Review,
                -(weights[&service] * 1e3) as i64,
                service.name,
                it.time,
                -(it.score * 1e3) as i64,
                it.condition.clone(),
            )
        });
        for of_environment in
            findings.chunk_by_mut(|a, b| a.condition.service.environment == b.condition.service.environment)
        {
            let calls = self.calls(&of_environment[0].condition.service.environment);
            let graph = Graph::new(&calls);
            for of_service in of_environment.chunk_by_mut(|a, b| a.condition.service == b.condition.service) {
                let name = of_service[0].condition.service.name.clone();
                let mut reached = [graph.dependants(&name), graph.dependencies(&name)].concat();
                reached.sort_by_key(|(_, distance)| *distance);
                let related: BTreeSet<_> =
                    reached.into_iter().skip(2).take(MAX_RELATED).map(|(other, _)| other.to_string()).collect();
                of_service
                    .iter_mut()
                    .filter(|it| it.firing)
                    .for_each(|it| it.related = related.iter().cloned().collect());
            }
        }
        out.append(&mut findings);
    }

    fn prune(&mut self) {
        let Memory { now, services, traces, gathering, .. } = &mut self.memory;
        let (now, room) = (*now, &mut self.room);
        // Before the first count, no budget is known to be short.
        let (short_of_series, short_of_templates) = (room.series.is_short(), room.templates.is_short());
        let has_counted = !std::mem::replace(&mut self.pruned_at, now).is_unset();
        let (mut watches, mut series, mut templates) = (0, 0, 0);
        services.retain(|service, memory| {
            memory.watches.prune(&self.rules, now);
            let mut teller = Teller { service, now, settings: &self.settings, out: gathering };
            // New settings come with a new detector, so once is enough.
            if !has_counted {
                memory.learned.forget_ignored(&mut teller);
            }
            self.skipped.series_shed +=
                memory.learned.prune(&memory.heard, has_counted && short_of_series, &mut teller);
            self.skipped.templates_shed += memory.learned.templates.prune(now, has_counted && short_of_templates);
            memory.concerns.prune(&mut teller);
            watches += memory.watches.len();
            (series, templates) = (series + memory.learned.series_count(), templates + memory.learned.templates.len());
            memory.watches.len() > 0 || now.since(memory.mentioned) < FORGET_SERVICE_AFTER
        });
        traces.prune(now, |service| services.contains_key(service));
        room.concerns.count(services.values().map(|memory| &memory.concerns));
        room.services.set(self.settings.max_services, services.len());
        room.watches.set(self.settings.max_series, watches);
        room.series.set(self.settings.max_series, series);
        room.templates.set(self.settings.max_templates, templates);
    }
}
