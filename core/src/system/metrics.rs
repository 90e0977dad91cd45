//! A service's series, and the way of each data point into them and into what they count.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::instances::INSTANCE_KEYS;
use super::sampler::{Sample, series_key};
use super::series::Baseline;
use super::{
    Arrival, Budget, Cadence, Measures, Past, Series, ServiceModel, SharedKeys, Throughput, View, hash_attributes,
    series_id,
};
use crate::domain::{Form, Globs, Means, Measure, Purpose, SeriesEvidence, SeriesKey, Statistic};
use crate::signal::{Batch, MetricType, Record, Time};

const QUANTILE: f64 = 0.95;
const KEEP_IDLE: Duration = Duration::from_secs(86_400);
const MAX_COUNTERS: usize = 32;
/// Until a service has reported this long, every series is new and none is news.
const ACQUAINTANCE: Duration = Duration::from_secs(120);
/// A counter is new in the world, and not only to Sentinel, if it holds no more than a few steps and a few strays.
const STEPS_OF_A_NEWBORN: f64 = 4.0;
const STRAYS: f64 = 10.0;

/// What admits a data point.
pub struct Intake<'a> {
    pub measures: &'a Measures,
    pub ignored: &'a Globs,
    pub series_room: &'a mut Budget,
    pub track_room: &'a mut Budget,
    pub keys: &'a mut SharedKeys,
    /// When the service was first heard.
    pub known_since: Time,
    pub past: Option<&'a Past>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Counter {
    pub heard: Cadence,
    pub throughput: Throughput,
}

/// By their ids. A snapshot shares them while it is written, and one that changes meanwhile is copied first.
pub type AllSeries = HashMap<u64, Arc<Series>>;

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Metrics {
    series: AllSeries,
    #[serde(skip)]
    notable: BTreeSet<u64>,
    /// For each kind of failure or latency, the series of the instance that has known it longest.
    #[serde(skip)]
    elders: HashMap<u64, u64>,
    /// A series has become notable, or has ceased to be.
    #[serde(skip)]
    pub has_news: bool,
}

/// The same for a series on any instance.
fn kind_of(key: &SeriesKey) -> u64 {
    let shared = key
        .attributes
        .iter()
        .filter(|(key, _)| !INSTANCE_KEYS.contains(&&**key) && !["pod", "instance"].contains(&&**key));
    shared
        .flat_map(|(key, value)| [&**key, &**value])
        .chain([key.metric.as_str()])
        .fold(0, |hash, text| xxh3_64_with_seed(text.as_bytes(), hash))
}

/// Remote write says only now and then what type a series is. Until then, one with no telling name comes as a gauge.
#[inline]
fn is_a_counter(record: &Record, known: Option<&Series>) -> bool {
    match record.metric_type {
        MetricType::Gauge => known.is_some_and(|series| series.is_a_counter) && !record.name.ends_with("_total"),
        other => other == MetricType::Counter,
    }
}

fn statistic_of(record: &Record, measure: &Measure) -> Statistic {
    match record.metric_type {
        MetricType::Gauge if measure.form != Form::Total && measure.means != Means::Restarts => Statistic::Level,
        MetricType::DeltaGauge => Statistic::Level,
        MetricType::Gauge | MetricType::Counter | MetricType::DeltaCounter => Statistic::Rate,
        _ if record.buckets.is_empty() => Statistic::Mean,
        _ => Statistic::P95,
    }
}

impl ServiceModel {
    #[inline]
    pub fn observe_point(&mut self, record: &Record, is_ruled: bool, arrival: &Arrival, intake: &mut Intake) {
        let id = series_id(arrival.sender.resource_hash, record);
        let time = record.time.min(arrival.received);
        let series = match self.metrics.series.get_mut(&id) {
            Some(known) if known.is_described && known.is_a_counter == is_a_counter(record, Some(known)) => known,
            _ => {
                self.metrics.describe(id, record, arrival, intake);
                let Some(described) = self.metrics.series.get_mut(&id) else { return };
                described
            }
        };
        let series = Arc::make_mut(series);
        series.is_ruled = is_ruled;
        series.is_delta = matches!(record.metric_type, MetricType::DeltaCounter | MetricType::DeltaHistogram);
        let (measure, is_rate) = (series.measure, series.key.statistic == Statistic::Rate);
        let is_a_total = is_rate && record.metric_type == MetricType::Gauge;
        let record =
            &Record { metric_type: if is_a_total { MetricType::Counter } else { record.metric_type }, ..*record };
        let Some(sample) = series.sampler.sample(record, time) else { return };
        if let Some(value) = sample.value(record, View { rate: is_rate, quantile: Some(QUANTILE) }) {
            if measure.means == Means::Failures && is_rate && series.value().is_none() && !series.baseline.is_warm() {
                seed_if_newborn(series, &sample, time, intake.known_since);
            }
            let before = series.standing();
            series.observe(time, value, arrival.received);
            self.metrics.has_news |= series.standing() != before || (series.is_a_flag() && value == 0.0);
            if series.is_notable() {
                self.metrics.notable.insert(id);
            }
        }
        let Some(growth) = sample.growth.filter(|growth| growth.sum >= 0.0) else { return };
        match (measure.purpose, measure.means) {
            (Purpose::Served, _) => {
                self.requests.observe_point(record, (&growth, &measure), arrival, intake.track_room)
            }
            (_, Means::Restarts) if growth.sum >= 1.0 && !is_ruled => {
                let key = &series.key;
                let name = if key.instance.is_empty() { key.name() } else { key.instance.to_string() };
                self.crashes.note(&name, growth.sum as usize, arrival.received);
            }
            (Purpose::Judged, Means::Unknown) if is_rate && !is_ruled => {
                if self.counters.len() < MAX_COUNTERS && !self.counters.contains_key(record.name) {
                    self.counters.insert(record.name.into(), Counter::default());
                }
                if let Some(counter) = self.counters.get_mut(record.name) {
                    counter.heard.hear(arrival.received);
                    counter.throughput.count(growth.sum);
                }
            }
            _ => {}
        }
    }
}

/// SDKs report no counter until it has counted, so one of failures was zero for as long as it was missing.
fn seed_if_newborn(series: &mut Series, sample: &Sample, time: Time, known_since: Time) {
    let step = sample.growth.as_ref().map_or(0.0, |growth| growth.sum);
    if time.since(known_since) >= ACQUAINTANCE && sample.total <= STEPS_OF_A_NEWBORN * step + STRAYS {
        series.baseline = Baseline::of_zeros(time.secs() as f64, &series.measure);
    }
}

impl Metrics {
    /// Makes the series if there is room, and works out what it is.
    #[cold]
    fn describe(&mut self, id: u64, record: &Record, arrival: &Arrival, intake: &mut Intake) {
        let known = self.series.remove(&id);
        if known.is_none() && (intake.ignored.matches(record.name) || !intake.series_room.take(self.series.len())) {
            return;
        }
        let is_a_counter = is_a_counter(record, known.as_deref());
        let record =
            &Record { metric_type: if is_a_counter { MetricType::Counter } else { record.metric_type }, ..*record };
        let (measure, time) = (intake.measures.of(record, &arrival.sender), record.time.min(arrival.received));
        let statistic = statistic_of(record, &measure);
        let mut key =
            SeriesKey { statistic, instance: arrival.sender.instance.to_string().into(), ..series_key(record) };
        intake.keys.share(&mut key);
        let known = known.filter(|known| known.key.statistic == statistic);
        let mut shared = known.unwrap_or_else(|| Arc::new(Series::new(!intake.series_room.is_ample())));
        let series = Arc::make_mut(&mut shared);
        // Users do not care which pod is slow, so what is normal for them outlives the pods.
        if measure.is_harm() && measure.purpose == Purpose::Judged {
            let elder = self.elders.entry(kind_of(&key)).or_insert(id);
            match self.series.get(elder).filter(|elder| elder.baseline.is_warm()) {
                Some(elder) if series.value().is_none() => {
                    series.baseline = elder.baseline.inherited(time.secs() as f64);
                }
                _ => {}
            }
            if self.series.get(elder).is_none_or(|elder| elder.heard.is_silent(arrival.received)) {
                *elder = id;
            }
        }
        (series.key, series.measure, series.is_described, series.is_a_counter) = (key, measure, true, is_a_counter);
        if let Some(earlier) = intake.past.and_then(|past| past.of_series(id, series)) {
            series.learn_from(earlier, time);
        }
        self.series.insert(id, shared);
    }

    pub(super) fn into_series(self) -> AllSeries {
        self.series
    }

    /// Exchanges its series for others, and keeps what it knows of them.
    pub fn swap_series(&mut self, others: AllSeries) -> AllSeries {
        std::mem::replace(&mut self.series, others)
    }

    /// After a snapshot is read, where each series has a key of its own.
    pub fn share_keys(&mut self, keys: &mut SharedKeys) {
        for series in self.series.values_mut() {
            keys.share(&mut Arc::make_mut(series).key);
        }
    }

    pub fn count(&self) -> usize {
        self.series.len()
    }

    pub fn all(&self) -> impl Iterator<Item = &Series> {
        self.series.values().map(Arc::as_ref)
    }

    /// The series that is shown so. Of several, the one that is odd, or else the one heard last.
    pub fn named(&self, name: &str) -> Option<&Series> {
        let named = self.all().filter(|it| name.starts_with(it.key.metric.as_str()) && it.key.to_string() == name);
        named.max_by_key(|series| (series.is_odd(), series.heard.last))
    }

    /// Those that a detector may have something to say of.
    pub fn notable(&self) -> impl Iterator<Item = &Series> + Clone {
        self.notable.iter().filter_map(|id| self.series.get(id)).map(Arc::as_ref)
    }

    /// After a snapshot is opened, or the settings have changed.
    pub fn reconsider(&mut self, ignored: &Globs) {
        self.series.retain(|_, series| !ignored.matches(&series.key.metric));
        for series in self.series.values_mut() {
            Arc::make_mut(series).is_described = false;
        }
        self.notable = self.series.iter().filter(|(_, series)| series.is_notable()).map(|(id, _)| *id).collect();
    }

    pub(super) fn advance(&mut self, service_heard: Time) {
        self.notable.retain(|id| {
            let Some(series) = self.series.get_mut(id) else { return false };
            // A delta counter is not sent while it has nothing to count.
            let is_missed = service_heard.since(series.heard.last) > series.heard.gap_or_assumed() * 2;
            if is_missed && series.is_delta && series.key.statistic == Statistic::Rate {
                Arc::make_mut(series).observe(service_heard, 0.0, service_heard);
            }
            series.is_notable()
        });
    }

    /// Leaves `level` series. What is odd stays longest, then what is still reported, then what was known first.
    pub fn shed(&mut self, level: usize, now: Time) -> u64 {
        let excess = self.series.len().saturating_sub(level);
        if excess > 0 {
            let worth = |it: &Series| (it.is_notable(), !it.heard.is_silent(now), Reverse(it.heard.first));
            let mut ranked: Vec<_> = self.series.iter().map(|(id, series)| (worth(series), *id)).collect();
            ranked.select_nth_unstable(excess - 1);
            ranked[..excess].iter().for_each(|(_, id)| drop(self.series.remove(id)));
        }
        excess as u64
    }

    /// Takes out the series of a batch that has turned out to be another service's.
    pub fn give_up(&mut self, batch: &Batch) -> Metrics {
        let resource_hash = hash_attributes(batch.resource);
        let given =
            batch.records().flatten().filter_map(|record| self.series.remove_entry(&series_id(resource_hash, &record)));
        Metrics { series: given.collect(), ..Metrics::default() }
    }

    pub fn take_over(&mut self, other: Metrics) {
        self.series.extend(other.series);
    }

    /// Forgets what has been idle: for a day, or when room is short for a few of its own intervals.
    /// Returns how many series were shed for room.
    pub fn prune(&mut self, is_short_of_room: bool, now: Time) -> u64 {
        let mut shed = 0;
        self.series.retain(|_, series| {
            let idle = now.since(series.heard.last.max(series.sampler.time));
            let is_overdue = idle > series.heard.gap_or_assumed().max(Duration::from_secs(20)) * 3;
            let must_go = is_short_of_room && is_overdue && !(series.is_notable() && series.is_odd());
            shed += u64::from(must_go);
            !must_go && idle < KEEP_IDLE
        });
        self.elders.retain(|_, id| self.series.contains_key(id));
        shed
    }

    /// The oddest first. `share` is how much of them there is room for.
    pub fn evidence(&self, service: &str, share: f64) -> impl Iterator<Item = SeriesEvidence> {
        let telling = self.series.iter().filter(|(_, series)| series.measure.means != Means::Nothing);
        let mut oddest: Vec<_> = telling.map(|(id, series)| (series.oddness(), *id, series)).collect();
        let order = |a: &(f64, u64, _), b: &(f64, u64, _)| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1));
        let wanted = (self.series.len() as f64 * share).ceil() as usize;
        if wanted < oddest.len() {
            oddest.select_nth_unstable_by(wanted, order);
            oddest.truncate(wanted);
        }
        oddest.sort_unstable_by(order);
        oddest.into_iter().map(move |(_, _, series)| series.evidence(service))
    }
}
