//! Puts Prometheus' classic histograms and summaries together again.
//!
//! Each bucket, the sum and the count is a series of its own, and remote write sends them in any order, in different
//! requests and to different nodes. So they are stored as parts, and meet here. Nothing says how many there are: that
//! is learned from two scrapes that agree.

use std::time::Duration;

use foldhash::HashMap;

use super::{Budget, series_id};
use crate::signal::{Batch, MetricType, Record, Time};

/// How many scrapes one part may be ahead of another.
const MAX_SCRAPES: usize = 8;
const KEEP_IDLE: Duration = Duration::from_secs(86_400);
const KEEP_IDLE_WHEN_SHORT: Duration = Duration::from_secs(600);

/// One scrape of a histogram or a summary, as far as it is known.
#[derive(Debug, Default)]
pub struct ClassicHistogram {
    pub sum: Option<f64>,
    pub count: Option<f64>,
    /// Each upper bound, in order, with the count up to it.
    cumulative: Vec<(f64, f64)>,
}

impl ClassicHistogram {
    pub const MAX_BUCKETS: usize = 1000;

    /// Returns whether there was room for it.
    pub fn set_bucket(&mut self, bound: f64, count_up_to_it: f64) -> bool {
        match self.cumulative.binary_search_by(|(other, _)| other.total_cmp(&bound)) {
            Ok(index) => self.cumulative[index].1 = count_up_to_it,
            Err(_) if self.cumulative.len() >= Self::MAX_BUCKETS => return false,
            Err(index) => self.cumulative.insert(index, (bound, count_up_to_it)),
        }
        true
    }

    /// Each upper bound, with the count in that bucket alone.
    pub fn buckets(&self) -> impl Iterator<Item = (f64, f64)> {
        self.cumulative.iter().scan(0.0_f64, |below, (bound, cumulative)| {
            let own = (cumulative - *below).max(0.0);
            *below += own;
            Some((*bound, own))
        })
    }

    pub fn total(&self) -> f64 {
        self.count.unwrap_or_else(|| self.buckets().map(|(_, count)| count).sum())
    }

    pub fn mean(&self) -> Option<f64> {
        let total = self.total();
        if total > 0.0 { Some(self.sum? / total) } else { None }
    }

    fn parts(&self) -> usize {
        self.cumulative.len() + usize::from(self.sum.is_some()) + usize::from(self.count.is_some())
    }

    fn has_its_last_bucket(&self) -> bool {
        self.cumulative.last().is_none_or(|(bound, _)| *bound == f64::INFINITY)
    }
}

/// The point that some parts make.
pub struct Whole<'a> {
    record: Record<'a>,
    buckets: Vec<u8>,
}

impl<'a> Whole<'a> {
    fn new(part: &Record<'a>, family: &'a str, time: Time, scrape: &ClassicHistogram) -> Whole<'a> {
        let mut buckets = Vec::with_capacity(16 * scrape.cumulative.len());
        for (bound, count) in scrape.buckets() {
            Record::pack_bucket(&mut buckets, bound, count);
        }
        let record = if buckets.is_empty() && scrape.parts() == 1 {
            // Such as `pg_stat_activity_count`, which only looked like a part.
            Record { time, metric_type: MetricType::Gauge, value: scrape.sum.or(scrape.count), ..*part }
        } else {
            let metric_type = if buckets.is_empty() { MetricType::Summary } else { MetricType::Histogram };
            Record { time, metric_type, name: family, value: scrape.mean(), count: scrape.total(), ..*part }
        };
        Whole { record, buckets }
    }

    pub fn record(&self) -> Record<'_> {
        Record { buckets: &self.buckets, ..self.record }
    }
}

#[derive(Debug, Default)]
struct Family {
    /// Those that lack parts, oldest first.
    scrapes: Vec<(Time, ClassicHistogram)>,
    /// How many parts a scrape has.
    parts: usize,
    /// Two scrapes have had that many.
    is_known: bool,
    /// It also comes as a native histogram, which is finer.
    is_native: bool,
    heard: Time,
}

impl Family {
    fn add(&mut self, part: &Record, suffix: &str) {
        let index = self.scrapes.binary_search_by_key(&part.time, |(time, _)| *time).unwrap_or_else(|index| {
            self.scrapes.insert(index, (part.time, ClassicHistogram::default()));
            index
        });
        let (_, scrape) = &mut self.scrapes[index];
        match (part.bucket_pairs().next(), suffix) {
            (Some((bound, count)), _) => _ = scrape.set_bucket(bound, count),
            (None, "sum") => scrape.sum = part.value,
            (None, _) => scrape.count = part.value,
        }
        self.parts = self.parts.max(scrape.parts());
        if self.scrapes.len() > MAX_SCRAPES {
            // It has fewer buckets than it used to.
            self.scrapes.remove(0);
            self.parts = self.scrapes.iter().map(|(_, scrape)| scrape.parts()).max().unwrap_or_default();
        }
    }

    /// Takes out the scrapes that are whole. One before them that is not would come too late.
    fn take_whole(&mut self) -> impl Iterator<Item = (Time, ClassicHistogram)> {
        let parts = self.parts;
        let is_whole = move |(_, it): &(Time, ClassicHistogram)| it.parts() == parts && it.has_its_last_bucket();
        self.is_known = self.is_known || self.scrapes.iter().filter(|it| is_whole(it)).count() >= 2;
        let last = if self.is_known { self.scrapes.iter().rposition(is_whole) } else { None };
        self.scrapes.drain(..last.map_or(0, |last| last + 1)).filter(is_whole)
    }
}

/// Those of one service. No snapshot holds them: the totals are cumulative, so a scrape that is lost costs no count.
#[derive(Debug, Default)]
pub struct Histograms(HashMap<u64, Family>);

impl Histograms {
    /// The points that the parts in this batch complete.
    pub fn join<'a>(&mut self, batch: &Batch<'a>, resource_hash: u64, room: &mut Budget) -> Vec<Whole<'a>> {
        let mut wholes = Vec::new();
        for record in batch.records().flatten() {
            if record.metric_type == MetricType::Histogram
                && let Some(family) = self.0.get_mut(&series_id(resource_hash, &record))
            {
                family.is_native = true;
            }
            if record.metric_type != MetricType::Part {
                continue;
            }
            let (name, suffix) = record.name.rsplit_once('_').unwrap_or_default();
            let id = series_id(resource_hash, &Record { name, ..record });
            if !self.0.contains_key(&id) && !room.take(self.0.len()) {
                continue;
            }
            let family = self.0.entry(id).or_default();
            if !family.is_native {
                family.heard = batch.received;
                family.add(&record, suffix);
                wholes.extend(family.take_whole().map(|(time, scrape)| Whole::new(&record, name, time, &scrape)));
            }
        }
        wholes
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// Leaves `level` of them.
    pub fn shed(&mut self, level: usize) -> u64 {
        let excess = self.0.len().saturating_sub(level);
        self.0.extract_if(|_, _| true).take(excess).count() as u64
    }

    pub fn prune(&mut self, is_short_of_room: bool, now: Time) {
        self.0.retain(|_, family| {
            now.since(family.heard)
                < if is_short_of_room || family.is_native { KEEP_IDLE_WHEN_SHORT } else { KEEP_IDLE }
        });
    }
}

#[cfg(test)]
mod tests;
