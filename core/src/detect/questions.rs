//! What the detector can be asked.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::concerns::Question;
use super::detectors::Subject;
use super::{Detector, ServiceMemory};
use crate::domain::{
    Call, Check, CheckReply, ConcernKind, Condition, Evidence, Graph, Means, Measured, Origin, Reading, SpanEvidence,
    SpanSums, Standing,
};
use crate::signal::{Place, ServiceId, Time};

/// Past this, each service gives only its share of its series: those furthest from their normal.
const MAX_SERIES: usize = 5000;

impl Detector {
    pub fn check(&self, check: &Check) -> CheckReply {
        let service = self.memory.find(&check.service).unwrap_or(&check.service);
        let unheard = ServiceMemory::default();
        let own = self.memory.services.get(service).unwrap_or(&unheard);
        let mut asked = check.conditions.clone();
        if asked.is_empty() {
            let found = own.watches.conditions_of(&self.rules, check);
            let found = if found.is_empty() { self.signs_of_a_report(service, check) } else { found };
            asked.extend(found.into_iter().map(|condition| (condition, None)));
        } else {
            asked.extend(self.unlisted(&asked).map(|condition| (condition, None)));
        }
        let doubt =
            asked.iter().filter(|(condition, _)| condition.origin != Origin::Alert).find_map(|(condition, _)| {
                let memory = self.memory.services.get(self.memory.find(&condition.service)?)?;
                let rule = self.rules.named(&condition.rule);
                memory
                    .skew
                    .doubt(check.fault_at - self.settings.max_age, |kind| rule.is_none_or(|it| it.admits_kind(kind)))
            });
        CheckReply {
            seen_until: self.memory.now,
            readings: asked.iter().map(|asked| self.read(asked, check)).collect(),
            calls: self.learned_calls(&service.place),
            is_partial: false,
            place: (*service != check.service).then(|| service.place.clone()),
            namesakes: self.memory.namesakes(service),
            doubt: doubt.map(|doubt| doubt.text()),
        }
    }

    /// What bears out a report that names no rule: harm to the service's users, and the measures that diagnosis found.
    fn signs_of_a_report(&self, service: &ServiceId, check: &Check) -> BTreeSet<Condition> {
        let condition = |service: &ServiceId, rule: &str, series: &str| Condition {
            origin: Origin::Anomaly,
            rule: rule.into(),
            service: service.clone(),
            group: String::new(),
            series: series.into(),
        };
        let mut signs = BTreeSet::new();
        if let Some(own) = self.memory.services.get(service) {
            for harm in own.model.requests.harms(&service.name) {
                signs.extend(
                    own.alarms.rule_of(&harm.subject).map(|rule| condition(service, rule.as_str(), &harm.subject)),
                );
            }
        }
        for Measured { service, name, .. } in &check.measures {
            let Some((service, memory)) =
                self.memory.find(service).and_then(|it| self.memory.services.get_key_value(it))
            else {
                continue;
            };
            if let Some(rule) = memory.alarms.rule_of(name) {
                signs.insert(condition(service, rule.as_str(), name));
            } else if memory.model.metrics.named(name).is_some() {
                signs.insert(condition(service, Measured::RULE, name));
            }
        }
        signs
    }

    /// One that fires beside those asked about, if they leave out any. An incident lists only so many.
    fn unlisted(&self, asked: &[(Condition, Option<f64>)]) -> Option<Condition> {
        let (first, _) = asked.first()?;
        let watches = &self.memory.services.get(&first.service)?.watches;
        watches.firing_beside(first).find(|other| asked.iter().all(|(listed, _)| listed != *other)).cloned()
    }

    fn read(&self, (asked, before): &(Condition, Option<f64>), check: &Check) -> Reading {
        let now = self.memory.now;
        let unheard = ServiceMemory::default();
        let service = self.memory.find(&asked.service).unwrap_or(&asked.service);
        let memory = self.memory.services.get(service).unwrap_or(&unheard);
        let known = (Condition { service: service.clone(), ..asked.clone() }, *before);
        let condition = &known.0;
        let heard = &memory.heard;
        let question = Question { condition, check, heard, now };
        let blank = || Reading::blank(condition, Duration::ZERO);
        let reading = match (ConcernKind::of(condition), condition.origin) {
            (Some(ConcernKind::Cluster), _) => self.memory.read_cluster(condition, check),
            (Some(ConcernKind::Deploy), _) => memory.deploys.read(&question).unwrap_or_else(blank),
            (Some(kind), _) => memory.concerns.read(kind, &question, &self.memory.reviews),
            _ if condition.is_a_burn() => memory.ledgers.read(&question).unwrap_or_else(blank),
            (None, Origin::Anomaly) if condition.rule == Measured::RULE => read_measured(memory, condition, check, now),
            (None, Origin::Anomaly) => {
                Subject { model: &memory.model, heard, alarms: &memory.alarms, all_series: 0, now }.read(&known, check)
            }
            (None, _) => memory.watches.read(&self.rules, &known, check, heard, now),
        };
        Reading { condition: asked.clone(), ..reading }
    }

    pub(super) fn learned_calls(&self, place: &Place) -> Vec<Call> {
        self.memory.traces.calls(|service| self.memory.is_in_view(service, place))
    }

    /// Declared and learned.
    pub(super) fn calls(&self, place: &Place) -> Vec<Call> {
        [self.learned_calls(place), self.declared_calls.clone()].concat()
    }

    /// Of all that is near a place, or only `around` one service on its call paths. In an order that depends on
    /// nothing but the Signals.
    pub fn evidence(&self, place: &Place, around: Option<&str>) -> Evidence {
        let calls = self.calls(place);
        let graph = Graph::new(&calls);
        let connected: Option<BTreeSet<_>> = around.map(|name| {
            [graph.dependants(name), graph.dependencies(name)].into_iter().flatten().map(|(name, _)| name).collect()
        });
        let is_wanted = |name: &str| connected.as_ref().is_none_or(|connected| connected.contains(name));
        let is_in_view = |service: &ServiceId| self.memory.is_in_view(service, place);
        let spans = self.memory.traces.evidence(|service| is_wanted(&service.name) && is_in_view(service));
        let cluster = self.memory.cluster_evidence(place, is_wanted);
        let mut evidence = Evidence { spans, calls: calls.clone(), cluster, ..Evidence::default() };
        let is_nearest = |service: &ServiceId| self.memory.nearest(&service.name, place) == Some(service);
        let in_view: Vec<_> = self.memory.services.iter().filter(|(service, _)| is_nearest(service)).collect();
        let wanted = || in_view.iter().filter(|(service, _)| is_wanted(&service.name));
        let all_series: usize = wanted().map(|(_, memory)| memory.model.metrics.count()).sum();
        let share = (MAX_SERIES as f64 / all_series.max(1) as f64).min(1.0);
        for (ServiceId { name, .. }, ServiceMemory { model, .. }) in wanted() {
            evidence.harms.extend(model.requests.harms(name));
            evidence.only.extend(model.requests.only().map(|only| (name.clone(), only)));
            if let Some((_, source)) = model.requests.leading()
                && model.requests.show_harm()
            {
                evidence.request_rates.insert(name.clone(), source.whole.rate());
            }
            evidence.versions.extend(model.requests.versions(name, self.memory.now));
            evidence.instances.extend(model.instances.evidence(name));
            evidence.series.extend(model.metrics.evidence(name, share));
            evidence.logs.extend(model.templates.evidence(name));
        }
        evidence.places = in_view.iter().map(|(service, _)| (service.name.clone(), service.place.clone())).collect();
        // Changes and chat often leave out their place, and then count wherever they fit.
        for (service, memory) in self.memory.services.iter().filter(|(service, _)| is_wanted(&service.name)) {
            let nearest = evidence.places.get(&service.name);
            if nearest.map_or(service.place.is_near(place), |nearest| {
                service.place.fits(&nearest.or(place)) || service.place == *nearest
            }) {
                evidence.notes.extend(memory.model.notes().cloned());
            }
        }
        let suppliers = around.map(|name| graph.dependencies(name)).unwrap_or_default();
        for (service, memory) in in_view {
            if is_wanted(&service.name) {
                memory.concerns.add_evidence(&service.name, self.memory.now, &mut evidence);
                evidence.concerns.extend(memory.deploys.concerns(&service.name));
            } else if suppliers.iter().any(|(name, _)| graph.callers(name).contains(&service.name.as_str())) {
                // Another client may be hoarding the connections of what this one calls.
                let connections =
                    memory.model.metrics.all().filter(|series| series.measure.means == Means::Connections);
                evidence.series.extend(connections.map(|series| series.evidence(&service.name)));
            }
        }
        let reviews = self.memory.reviews.concerns();
        let reviews = reviews.filter(|(service, _)| is_wanted(&service.name) && is_in_view(service));
        evidence.concerns.extend(reviews.map(|(_, concern)| concern));
        evidence.series.sort_by(|a, b| (&a.service, &a.key).cmp(&(&b.service, &b.key)));
        evidence.spans.sort_by(|a, b| {
            (&a.service, &a.operation, a.role, &a.callee).cmp(&(&b.service, &b.operation, b.role, &b.callee))
        });
        evidence.spans.dedup_by(join_tables);
        evidence.logs.sort_by(|a, b| (&a.service, &a.template, a.is_error).cmp(&(&b.service, &b.template, b.is_error)));
        evidence
    }

    /// Those of the services that have telemetry of their own, and of the objects of clusters.
    pub fn places(&self) -> BTreeSet<Place> {
        let of_services = self.heard_services().into_iter().map(|service| service.place.clone());
        of_services.chain(self.memory.cluster_places()).collect()
    }

    /// Those that have telemetry of their own, by name.
    pub fn heard_services(&self) -> Vec<&ServiceId> {
        let heard = self.memory.services.iter().filter(|(_, memory)| !memory.heard.last.is_unset());
        heard.map(|(service, _)| service).collect()
    }
}

fn read_measured(memory: &ServiceMemory, condition: &Condition, check: &Check, now: Time) -> Reading {
    let measured = check.measures.iter().find(|measured| measured.name == condition.series);
    let Some((measured, series)) = measured.zip(memory.model.metrics.named(&condition.series)) else {
        return Reading::blank(condition, Duration::ZERO);
    };
    let series = Subject { model: &memory.model, heard: &memory.heard, alarms: &memory.alarms, all_series: 0, now }
        .reporter(series);
    let well_since = series.latest_run(|value| measured.is_well(value)).map(|run| run.received_since);
    Reading {
        standing: match well_since {
            _ if series.heard.is_stale(now) => Standing::Unknown,
            Some(_) => Standing::Clear,
            None => Standing::Firing,
        },
        value: series.value(),
        last_sample: Some(series.heard.last).filter(|last| *last > check.since),
        healthy_since: well_since.map(|since| since.max(check.since)),
        silent: series.heard.is_silent(now),
        ..Reading::blank(condition, series.heard.gap_or_assumed())
    }
}

/// One service's spans are summed apart for each way in which they state its place. Returns whether the two were one.
fn join_tables(later: &mut SpanEvidence, first: &mut SpanEvidence) -> bool {
    if (&later.service, &later.operation, later.role, &later.callee)
        != (&first.service, &first.operation, first.role, &first.callee)
    {
        return false;
    }
    let mut buckets = BTreeMap::<_, SpanSums>::new();
    for (bucket, sums) in first.buckets.drain(..).chain(later.buckets.drain(..)) {
        *buckets.entry(bucket).or_default() += sums;
    }
    first.buckets.extend(buckets);
    first.trace_id = std::mem::take(&mut first.trace_id).max(std::mem::take(&mut later.trace_id));
    true
}
