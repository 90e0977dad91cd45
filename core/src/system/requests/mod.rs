//! The requests that a service serves, and the calls that it makes.
//!
//! Spans, histograms, counters and access logs often show the same requests. Each is kept as a source of its own and
//! none is added to another, so nothing counts twice. A source is not judged while a better one shows its requests.

mod contrast;
mod harm;
mod meter;
mod source;
mod tally;
#[cfg(test)]
mod tests;
mod track;
mod trial;

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::outline::has_failed;
use super::parts::write_without_ids;
use super::sampler::Growth;
use super::{Arrival, Budget, Parts};
use crate::domain::{Bucket, HarmEvidence, Measure, Only, Scope, Symptom, Version, bucket_of, bucket_start};
use crate::signal::{MetricType, Record, SpanKind, Time};
pub use harm::Harm;
pub use meter::Meter;
pub use source::Source;
use source::{Alone, Tracks, Whose, add_to};
pub use tally::Tally;
pub use track::Track;
pub use trial::{Cohort, Trial};

const MAX_SOURCES: usize = 16;
/// A better source stands for a lesser one while it shows this share of its requests. Sampled spans may not.
const COVERS: f64 = 0.5;
/// It no longer does once the lesser one has gone on without it for this long.
const LAGS: Duration = Duration::from_secs(120);
const KEEP_IDLE: Duration = Duration::from_secs(86_400);
const CALLS_GONE_AFTER: Duration = Duration::from_secs(1800);
/// Versions are compared over a minute, or over five if one of them has fewer requests than this.
const ENOUGH_TO_COMPARE: f64 = 10.0;

/// Where requests are seen, the best first.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Channel {
    /// Of servers and consumers.
    Spans,
    Histogram(String),
    Counter(String),
    AccessLog,
    /// The roots of traces that no request began, such as jobs.
    Jobs,
}

impl std::fmt::Display for Channel {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Channel::Spans => "spans",
            Channel::Histogram(name) | Channel::Counter(name) => name,
            Channel::AccessLog => "the access log",
            Channel::Jobs => "jobs",
        })
    }
}

impl Channel {
    fn is_better_than(&self, other: &Channel) -> bool {
        self < other && std::mem::discriminant(self) != std::mem::discriminant(other)
    }

    pub fn metric(&self) -> Option<&str> {
        match self {
            Channel::Histogram(name) | Channel::Counter(name) => Some(name),
            _ => None,
        }
    }

    /// The name of a condition on its requests.
    pub fn subject(&self, symptom: Symptom, scope: &Scope) -> String {
        let what = match symptom {
            Symptom::Failures => "the failed share",
            Symptom::Slowness => "the slow share",
            Symptom::Stop => "the rate",
        };
        match self {
            Channel::Spans => format!("{what} of {scope}"),
            _ => format!("{what} of {scope} in {self}"),
        }
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Requests {
    /// In order of their channels.
    pub(super) sources: Vec<(Channel, Source)>,
    /// By whom they go to.
    pub calls: Tracks,
    #[serde(skip)]
    latest: Tally,
    #[serde(skip)]
    operation: String,
}

/// Whether it is a path that machines ask for, and no user does.
fn is_a_probe(operation: &str) -> bool {
    let mut parts = operation.as_bytes().rsplit(|byte| *byte == b'/');
    match parts.next().unwrap_or_default() {
        b"health" | b"healthz" | b"healthcheck" | b"metrics" => true,
        b"livez" | b"liveness" | b"readyz" | b"ready" | b"readiness" => true,
        b"Check" => parts.next() == Some(b"grpc.health.v1.Health"),
        _ => false,
    }
}

impl Requests {
    #[inline]
    pub(super) fn observe_span(&mut self, span: &Record, parts: &Parts, arrival: &Arrival, room: &mut Budget) {
        let Some(seconds) = span.value.filter(|millis| millis.is_finite()).map(|millis| millis / 1e3) else { return };
        let channel = match span.span_kind {
            SpanKind::Server | SpanKind::Consumer => Some(Channel::Spans),
            SpanKind::Client | SpanKind::Producer => None,
            _ if span.parent_span_id.iter().all(|byte| *byte == 0) => Some(Channel::Jobs),
            _ => return,
        };
        let ended = span.time + Duration::try_from_secs_f64(seconds).unwrap_or_default();
        let bucket = bucket_of(ended.min(arrival.received));
        let weight = if span.count.is_finite() { span.count.max(1.0) } else { 1.0 };
        self.latest.restart_as_sample(weight, has_failed(span, parts));
        self.latest.time(seconds, weight);
        let Some(channel) = channel else {
            return add_to(&mut self.calls, &parts.peer(), room, |track| {
                track.add(bucket, &self.latest, arrival.received)
            });
        };
        self.operation.clear();
        write_without_ids(span.name, &mut self.operation);
        let slower_than = |limit| weight * f64::from(seconds > limit);
        if let Some(source) = self.add_latest(channel, bucket, parts, slower_than, arrival, room) {
            source.shows_harm = true;
        }
    }

    /// Returns whether the line tells of a request.
    #[inline]
    pub(super) fn observe_line(&mut self, line: &Record, parts: &Parts, arrival: &Arrival, room: &mut Budget) -> bool {
        if parts.status.is_none() || parts.target().is_none() {
            return false;
        }
        self.latest.restart(1.0, parts.has_failed());
        if let Some(seconds) = parts.seconds() {
            self.latest.time(seconds, 1.0);
        }
        self.operation.clear();
        // Scanners ask for any number of paths that do not exist.
        if !parts.is_refused() {
            parts.write_operation(&mut self.operation);
        }
        let bucket = bucket_of(line.time.min(arrival.received));
        let slower_than = |limit| f64::from(parts.seconds() > Some(limit));
        if let Some(source) = self.add_latest(Channel::AccessLog, bucket, parts, slower_than, arrival, room) {
            source.shows_harm = true;
        }
        true
    }

    pub(super) fn observe_point(
        &mut self,
        point: &Record,
        (growth, measure): (&Growth, &Measure),
        arrival: &Arrival,
        room: &mut Budget,
    ) {
        let parts = Parts::of(point);
        let is_timed = point.metric_type.is_distribution();
        let seconds_a_unit = measure.scale.map_or(1.0, f64::from);
        self.latest.restart(if is_timed { growth.count } else { growth.sum }, parts.has_failed());
        if !growth.buckets.is_empty() {
            self.latest.time_buckets(&growth.buckets, growth.sum, seconds_a_unit);
        } else if is_timed && growth.count > 0.0 {
            self.latest.time(growth.sum / growth.count * seconds_a_unit, growth.count);
        }
        self.operation.clear();
        parts.write_operation(&mut self.operation);
        let known = self.sources.iter().find(|(channel, _)| channel.metric() == Some(point.name));
        let channel = match known {
            Some((channel, _)) => channel.clone(),
            None if is_timed => Channel::Histogram(point.name.into()),
            None => Channel::Counter(point.name.into()),
        };
        let slower_than = |seconds: f64| {
            if !growth.buckets.is_empty() {
                // A scale is stored in single precision, and a limit is often a bucket's very bound.
                meter::slower_in(&growth.buckets, f64::from((seconds / seconds_a_unit) as f32))
            } else if is_timed && growth.sum * seconds_a_unit > seconds * growth.count {
                growth.count
            } else {
                0.0
            }
        };
        let bucket = bucket_of(point.time.min(arrival.received));
        if let Some(source) = self.add_latest(channel, bucket, &parts, slower_than, arrival, room) {
            source.shows_harm |= is_timed || parts.has_outcome();
            source.is_delta = matches!(point.metric_type, MetricType::DeltaCounter | MetricType::DeltaHistogram);
        }
    }

    #[inline]
    fn add_latest(
        &mut self,
        channel: Channel,
        bucket: Bucket,
        parts: &Parts,
        slower_than: impl Fn(f64) -> f64,
        arrival: &Arrival,
        room: &mut Budget,
    ) -> Option<&mut Source> {
        if is_a_probe(&self.operation) {
            return None;
        }
        let index = match self.sources.binary_search_by(|(known, _)| known.cmp(&channel)) {
            Ok(index) => index,
            Err(_) if self.sources.len() >= MAX_SOURCES && channel.metric().is_some() => return None,
            Err(index) => {
                self.sources.insert(index, (channel, Source::default()));
                index
            }
        };
        let sender = &arrival.sender;
        let whose = Whose {
            operation: &self.operation,
            instance: if sender.instance.is_empty() { parts.instance().unwrap_or_default() } else { &sender.instance },
            version: if sender.version.is_empty() { parts.version().unwrap_or_default() } else { &sender.version },
        };
        let (_, source) = &mut self.sources[index];
        source.add(whose, bucket, &self.latest, arrival.received, room);
        for meter in arrival.meters.iter().filter(|it| it.operation.as_ref().is_none_or(|it| *it == self.operation)) {
            source.meter(meter, (self.latest.count, self.latest.failed), &slower_than);
        }
        Some(source)
    }

    /// Spans, lines and deltas are known to be absent up to `heard_to`, and a total's counts up to its last point.
    pub(super) fn advance(&mut self, heard_to: Time, listening_since: Time) {
        for (channel, source) in &mut self.sources {
            source.advance();
            let interval = if channel.metric().is_some() { source.heard.gap_or_assumed() } else { Duration::ZERO };
            let counted_to = match channel.metric() {
                None => heard_to,
                Some(_) if source.is_delta => source.heard.last.max(heard_to - interval),
                Some(_) => source.heard.last,
            };
            source.throughput.advance(counted_to, interval, listening_since);
        }
        let last_call = self.calls.values().map(|track| track.last_heard).max().unwrap_or_default();
        for track in self.calls.values_mut() {
            track.advance(&[Symptom::Failures], &Alone);
            if heard_to.max(last_call).since(track.last_heard) > CALLS_GONE_AFTER {
                track.retire(false);
            }
        }
    }

    pub fn all(&self) -> impl Iterator<Item = (&Channel, &Source)> + Clone {
        self.sources.iter().map(|(channel, source)| (channel, source))
    }

    pub fn sources_mut(&mut self) -> impl Iterator<Item = &mut Source> {
        self.sources.iter_mut().map(|(_, source)| source)
    }

    /// Those that no better source stands for.
    pub fn judged(&self) -> impl Iterator<Item = (&Channel, &Source)> {
        self.all().filter(|(channel, source)| {
            !self.all().any(|(other_channel, other)| {
                other_channel.is_better_than(channel)
                    && source.whole.last_heard.since(other.whole.last_heard) < LAGS
                    && (**channel == Channel::Jobs || other.whole.seen_rate() >= COVERS * source.whole.rate())
            })
        })
    }

    /// The source that best shows how the service fares.
    pub fn leading(&self) -> Option<(&Channel, &Source)> {
        let worth = |source: &Source| (source.shows_harm, (source.whole.seen_rate() * 1e3) as u64);
        self.judged().max_by_key(|(_, source)| worth(source))
    }

    /// Whether harm to its users would show here.
    pub fn show_harm(&self) -> bool {
        self.all().any(|(_, source)| source.shows_harm && source.whole.usual_for(Symptom::Failures).is_some())
    }

    /// Every scope with a harm that lasts or that ended lately, in the sources that are judged.
    pub fn harmed(&self) -> impl Iterator<Item = (&Channel, Scope, &Track)> {
        let served =
            self.judged().flat_map(|(channel, source)| source.harmed().map(move |(scope, it)| (channel, scope, it)));
        served.chain(self.harmed_calls().map(|(scope, track)| (&Channel::Spans, scope, track)))
    }

    pub fn harmed_calls(&self) -> impl Iterator<Item = (Scope, &Track)> {
        let calls = self.calls.iter().filter(|(_, track)| track.harms().next().is_some());
        calls.map(|(peer, track)| (Scope::Calls(peer.clone()), track))
    }

    pub fn harms(&self, service: &str) -> Vec<HarmEvidence> {
        let mut all = Vec::new();
        let blank = |channel: &Channel, symptom, scope: &Scope, onset, ended| HarmEvidence {
            service: service.into(),
            symptom,
            scope: scope.clone(),
            subject: channel.subject(symptom, scope),
            summary: String::new(),
            onset,
            ended,
            requests: 0.0,
            levels: (0.0, 0.0),
        };
        for (channel, scope, track) in self.harmed() {
            for (symptom, harm) in track.harms() {
                let (onset, ended) = (bucket_start(harm.onset), harm.ended.or(harm.well_from).map(bucket_start));
                let summary = harm.summary(&scope);
                let requests = track.rate();
                let levels = harm.levels();
                all.push(HarmEvidence { summary, requests, levels, ..blank(channel, symptom, &scope, onset, ended) });
            }
            for (symptom, onset, ended) in &track.earlier_harms {
                all.push(blank(channel, *symptom, &scope, bucket_start(*onset), Some(bucket_start(*ended))));
            }
        }
        for (channel, fall) in self.judged().filter_map(|(channel, it)| Some((channel, it.throughput.sure_fall()?))) {
            let stop = blank(channel, Symptom::Stop, &Scope::Whole, fall.since, fall.back_since);
            all.push(HarmEvidence { summary: fall.summary("requests"), ..stop });
        }
        all
    }

    /// What its bad requests share, by the best source that shows any such thing.
    pub fn only(&self) -> Option<Only> {
        self.judged().filter_map(|(_, source)| source.only()).find(|only| !only.is_empty())
    }

    pub fn versions(&self, service: &str, now: Time) -> Vec<Version> {
        let since = |seconds: u64| {
            let mut by_name = BTreeMap::<&str, Version>::new();
            for (name, track) in self.all().flat_map(|(_, source)| &source.versions) {
                let tally = track.since(bucket_of(now - Duration::from_secs(seconds)));
                if now.since(track.last_heard).as_secs() <= 300 && !by_name.contains_key(name.as_str()) {
                    let (requests, errors) = (tally.count, tally.failed);
                    let typical_seconds = tally.typical().unwrap_or_default();
                    by_name.insert(
                        name,
                        Version { service: service.into(), name: name.clone(), requests, errors, typical_seconds },
                    );
                }
            }
            by_name.into_values().collect::<Vec<_>>()
        };
        let recent = since(60);
        if recent.iter().all(|version| version.requests >= ENOUGH_TO_COMPARE) {
            return recent;
        }
        since(300).into_iter().filter(|version| version.requests > 0.0).collect()
    }

    fn parts_mut(&mut self) -> impl Iterator<Item = &mut Tracks> {
        self.sources.iter_mut().flat_map(|(_, source)| source.parts_mut()).chain([&mut self.calls])
    }

    /// How many tracks each of its kinds of part has.
    pub fn sizes(&self) -> impl Iterator<Item = usize> + Clone {
        let parts = self.all().flat_map(|(_, it)| [it.operations.len(), it.instances.len(), it.versions.len()]);
        parts.chain([self.calls.len()])
    }

    /// Leaves each kind of part `level` tracks. What is harmed stays longest, and then what is busiest.
    pub fn shed(&mut self, level: usize) -> u64 {
        let mut count = 0;
        for tracks in self.parts_mut().filter(|tracks| tracks.len() > level) {
            let worth =
                |(name, track): (&String, &Track)| (track.is_harmed(), track.since(0).count as u64, name.clone());
            let mut ranked: Vec<_> = tracks.iter().map(worth).collect();
            ranked.sort_unstable();
            ranked.truncate(ranked.len() - level);
            count += ranked.iter().filter_map(|(.., name)| tracks.remove(name)).count() as u64;
        }
        count
    }

    pub(super) fn prune(&mut self, now: Time) {
        self.sources.retain(|(_, source)| now.since(source.heard.last) < KEEP_IDLE);
        for source in self.sources_mut() {
            source.prune(now);
        }
        self.calls.retain(|_, track| now.since(track.last_heard) < KEEP_IDLE);
    }
}
