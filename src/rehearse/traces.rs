//! Traces through the scenario's services. Slowness and failure reach the callers, which time out and retry.

use std::collections::BTreeMap;
use std::time::Duration;

use super::STEP;
use super::cluster::Kubernetes;
use super::faults::{Active, Strengths, towards};
use super::pods::Pod;
use super::randomness::Randomness;
use super::scenario::{Scenario, Service};
use crate::signal::{Attribute, Batcher, Kind, Level, Record, SpanKind, Time, Value};

/// Past this a trace makes no more calls, since retries multiply at every level.
const MAX_SPANS_A_TRACE: usize = 500;
const LONGEST_SPAN: Duration = Duration::from_secs(3600);
const LATENCY_NOISE: f64 = 0.25;
/// Seconds on the wire, each way.
const HOP: f64 = 0.0004;
const SIZE_SPREAD: f64 = 0.2;

/// Each meshed service's weights now, by subset.
pub type Routes = BTreeMap<String, Vec<(String, u32)>>;

struct Span<'a> {
    service: &'a str,
    subset: Option<&'a str>,
    /// If its service names its pods.
    pod: Option<&'a Pod>,
    /// For a call to a database: its name and its system.
    database: Option<(&'a str, &'a str)>,
    name: &'a str,
    kind: SpanKind,
    trace: u128,
    id: u64,
    parent: u64,
    /// Seconds from the start of its trace, and later from the start of the step.
    start: f64,
    seconds: f64,
    failed: bool,
}

pub struct TraceGenerator<'s> {
    scenario: &'s Scenario,
    /// How the seed scales each service's traffic and latency.
    sizes: BTreeMap<&'s str, f64>,
}

impl<'s> TraceGenerator<'s> {
    pub fn new(scenario: &'s Scenario, randomness: &mut Randomness) -> TraceGenerator<'s> {
        let sizes = scenario.service.keys().map(|name| (name.as_str(), randomness.size(SIZE_SPREAD))).collect();
        TraceGenerator { scenario, sizes }
    }

    fn size(&self, service: &str) -> f64 {
        self.sizes.get(service).copied().unwrap_or(1.0)
    }

    /// Writes the traces that ended in the step before `now`.
    pub fn write(
        &self,
        faults: &Strengths,
        kubernetes: &Kubernetes,
        now: Time,
        randomness: &mut Randomness,
        out: &mut Batcher,
    ) {
        let mut tracer = Tracer { traffic: self, faults, kubernetes, randomness, spans: Vec::new(), trace: 0, room: 0 };
        for (name, service) in &self.scenario.service {
            tracer.begin_traces(name, service);
        }
        let mut spans = tracer.spans;
        spans.sort_by_key(Span::sender);
        for sent_together in spans.chunk_by(|a, b| a.sender() == b.sender()) {
            let Some(first) = sent_together.first() else { continue };
            let resource = attributes([
                ("service.version", first.subset.or(first.pod.map(|pod| pod.version.as_str()))),
                ("k8s.pod.name", first.pod.map(|pod| pod.name.as_str())),
                ("k8s.node.name", first.pod.map(|pod| pod.node.as_str())),
            ]);
            out.begin(Kind::Span, "otlp", first.service, &self.scenario.place(), &resource);
            for span in sent_together {
                span.write(now - STEP, out);
            }
        }
    }
}

fn attributes<'a, const COUNT: usize>(pairs: [(&'a str, Option<&'a str>); COUNT]) -> Vec<Attribute<'a>> {
    pairs.into_iter().filter_map(|(key, value)| Some((key.into(), Value::Text(value?.into())))).collect()
}

impl<'a> Span<'a> {
    fn sender(&self) -> (&'a str, Option<&'a str>, Option<&'a str>) {
        (self.service, self.subset, self.pod.map(|pod| pod.name.as_str()))
    }

    fn write(&self, step_began: Time, out: &mut Batcher) {
        let trace_id = self.trace.to_le_bytes();
        let span_id = self.id.to_le_bytes();
        let parent = self.parent.to_le_bytes();
        let record = Record {
            time: Time::from_nanos(step_began.nanos().saturating_add((self.start * 1e9) as i64)),
            level: if self.failed { Level::Error } else { Level::Info },
            name: self.name,
            value: Some(self.seconds * 1e3),
            unit: "ms",
            trace_id: &trace_id,
            span_id: &span_id,
            parent_span_id: &parent,
            span_kind: self.kind,
            ..Record::default()
        };
        let (host, system) = self.database.unzip();
        out.push(&record, &attributes([("server.address", host), ("db.system.name", system)]));
    }
}

struct Tracer<'a> {
    traffic: &'a TraceGenerator<'a>,
    faults: &'a Strengths<'a>,
    kubernetes: &'a Kubernetes<'a>,
    randomness: &'a mut Randomness,
    spans: Vec<Span<'a>>,
    trace: u128,
    /// The calls that this trace may still make.
    room: usize,
}

/// How long something took, in seconds, and whether it failed.
type Served = (f64, bool);

impl<'a> Tracer<'a> {
    fn begin_traces(&mut self, name: &'a str, service: &'a Service) {
        let mut per_minute = service.per_minute;
        for Active { fault, strength, .. } in self.faults {
            for to in fault.trace.iter().filter(|it| it.service.matches(name)).filter_map(|it| it.per_minute) {
                per_minute = towards(per_minute, to, *strength);
            }
        }
        let kept = per_minute * self.traffic.size(name) * self.traffic.scenario.sampling;
        for _ in 0..self.randomness.arrivals(kept * STEP.as_secs_f64() / 60.0) {
            let first = self.spans.len();
            self.trace = self.randomness.rng.u128(1..);
            self.room = MAX_SPANS_A_TRACE / 2;
            let (seconds, _) = self.serve(name, service, 0, 0.0);
            let began = STEP.as_secs_f64() * self.randomness.rng.f64() - seconds;
            for span in self.spans.iter_mut().skip(first) {
                span.start += began;
            }
        }
    }

    fn serve(&mut self, name: &'a str, service: &'a Service, parent: u64, start: f64) -> Served {
        let id = self.randomness.rng.u64(1..);
        let subset = self.route(name);
        let trace = self.trace;
        // The id is random, so it spreads the requests over the pods.
        let running = self.kubernetes.pods.get(name).map_or(&[][..], |pods| &pods.running);
        let pod = running.get(id as usize % running.len().max(1));
        let (mut seconds, mut failed) = self.work(name, service, subset, pod.map_or("", |pod| &pod.name));
        if service.database.is_some() {
            return (seconds, failed);
        }
        let names_its_pods = service.deployment.as_ref().is_some_and(|it| it.version.is_some());
        let pod = if names_its_pods { pod } else { None };
        let services = &self.traffic.scenario.service;
        for (callee_name, callee) in service.calls.iter().filter_map(|callee| services.get_key_value(callee)) {
            if failed {
                break;
            }
            for _ in 0..=service.retries {
                let Some(room) = self.room.checked_sub(1) else { break };
                self.room = room;
                let call = self.randomness.rng.u64(1..);
                let called_at = start + seconds;
                let (served, refused) = self.serve(callee_name, callee, call, called_at + HOP);
                let needed = served + 2.0 * HOP * self.randomness.noise(LATENCY_NOISE);
                let waited = service.timeout.map_or(needed, |timeout| needed.min(timeout.as_secs_f64()));
                failed = refused || waited < needed;
                seconds += waited;
                self.spans.push(Span {
                    service: name,
                    subset,
                    pod,
                    database: callee.database.as_deref().map(|system| (callee_name.as_str(), system)),
                    name: callee.operation.as_deref().unwrap_or(callee_name),
                    kind: SpanKind::Client,
                    trace,
                    id: call,
                    parent: id,
                    start: called_at,
                    seconds: waited,
                    failed,
                });
                if !failed {
                    break;
                }
            }
        }

        self.spans.push(Span {
            service: name,
            subset,
            pod,
            database: None,
            name: service.operation.as_deref().unwrap_or(name),
            kind: SpanKind::Server,
            trace,
            id,
            parent,
            start,
            seconds,
            failed,
        });
        (seconds, failed)
    }

    fn route(&mut self, service: &str) -> Option<&'a str> {
        let routes = &self.kubernetes.routes;
        let weights = routes.get(service)?;
        let mut left = self.randomness.rng.f64() * weights.iter().map(|(_, weight)| f64::from(*weight)).sum::<f64>();
        let chosen = weights.iter().find(|(_, weight)| {
            left -= f64::from(*weight);
            left < 0.0
        });
        chosen.map(|(subset, _)| subset.as_str())
    }

    /// The service's own part of one request.
    fn work(&mut self, name: &str, service: &Service, subset: Option<&str>, pod: &str) -> Served {
        let mut latency = service.latency.as_secs_f64();
        let mut errors = service.errors;
        for active in self.faults {
            let fault = active.fault;
            let strength = &active.strength_in(name, pod);
            let in_subset = |wanted: &Option<String>| wanted.is_none() || wanted.as_deref() == subset;
            for moved in fault.trace.iter().filter(|moved| moved.service.matches(name) && in_subset(&moved.subset)) {
                latency = towards(latency, moved.latency.map_or(latency, |to| to.as_secs_f64()), *strength);
                errors = towards(errors, moved.errors.unwrap_or(errors), *strength);
            }
        }
        let seconds = latency * self.traffic.size(name) * self.randomness.noise(LATENCY_NOISE);
        (seconds.min(LONGEST_SPAN.as_secs_f64()), self.randomness.rng.f64() < errors)
    }
}
