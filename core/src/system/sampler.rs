//! Turns a series' data points into plain numbers: counters into rates, distributions into the
//! mean or a quantile of the last interval.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::domain::{Labels, SeriesKey};
use crate::signal::{Attributes, MetricType, Record, Time};

const MAX_WRITERS: usize = 32;
const WRITER_GONE_AFTER: Duration = Duration::from_secs(900);
/// Two servers that scrape one target both report its totals. A point this soon after another gives no sound rate.
const SAME_MOMENT: Duration = Duration::from_millis(50);
/// Their clocks differ, so a total may also seem to fall a little, for a while. One that is reset falls to nearly nothing.
const SLIGHT_FALL: f64 = 0.875;
const CLOCKS_DIFFER_BY: Duration = Duration::from_secs(60);

/// The same for the same attributes in any order.
pub fn hash_attributes(attributes: Attributes) -> u64 {
    attributes.encoded().fold(0, |sum, bytes| sum.wrapping_add(xxh3_64(bytes)))
}

pub fn series_id(resource_hash: u64, record: &Record) -> u64 {
    let name_hash = match record.metric_type {
        MetricType::Summary => xxh3_64(series_label(record).as_bytes()),
        _ => xxh3_64(record.name.as_bytes()).wrapping_add(hash_attributes(record.attributes)),
    };
    name_hash ^ resource_hash.rotate_left(17)
}

/// With no instance, and read as a level.
pub fn series_key(record: &Record) -> SeriesKey {
    let labels = record.attributes.iter().filter(|(key, _)| !key.starts_with(Record::QUANTILE_PREFIX));
    let mut attributes: Labels = labels.map(|(key, value)| (key.into(), value.into_text().into())).collect();
    attributes.sort();
    SeriesKey { attributes: attributes.into(), ..SeriesKey::of(record.name) }
}

/// `name{key=value,…}`: a series as people know it, whichever instance of the service reports it.
pub fn series_label(record: &Record) -> String {
    series_key(record).name()
}

#[derive(Debug, Clone, Copy)]
pub struct View {
    pub rate: bool,
    pub quantile: Option<f64>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Sampler {
    pub time: Time,
    /// The last point's value; for a distribution, its sum.
    total: f64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    distribution: Option<Box<Distribution>>,
    /// Since when that total counts.
    #[serde(default, skip_serializing_if = "Time::is_unset")]
    start: Time,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    other_writers: Option<Box<Writers>>,
}

/// Replicas with no id of their own write one series. Only their start times tell their totals apart.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(transparent)]
struct Writers(Vec<Sampler>);

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
struct Distribution {
    count: f64,
    buckets: Vec<(f64, f64)>,
}

/// What a point adds to the one before.
#[derive(Debug, Default)]
pub struct Growth {
    pub sum: f64,
    /// Of a distribution.
    pub count: f64,
    pub buckets: Vec<(f64, f64)>,
    seconds: Option<f64>,
}

pub struct Sample {
    pub total: f64,
    /// `None` if there is nothing to compare it with.
    pub growth: Option<Growth>,
}

impl Sample {
    pub fn value(&self, record: &Record, view: View) -> Option<f64> {
        let value = if record.metric_type.is_distribution() {
            let growth = self.growth.as_ref().filter(|growth| growth.count > 0.0)?;
            let given =
                |quantile| record.attributes.text(&format!("{}{quantile}", Record::QUANTILE_PREFIX))?.parse().ok();
            let quantile = view.quantile.and_then(|it| interpolate(&growth.buckets, it).or_else(|| given(it)));
            quantile.or(record.value.map(|_| growth.sum / growth.count))?
        } else if view.rate {
            let growth = self.growth.as_ref()?;
            growth.sum / growth.seconds?
        } else {
            self.total
        };
        value.is_finite().then_some(value)
    }
}

impl Sampler {
    /// `None` for a point that is late, repeated or not a number, or that has nothing to be compared with.
    pub fn take(&mut self, record: &Record, time: Time, view: View) -> Option<f64> {
        self.sample(record, time)?.value(record, view)
    }

    /// `None` for a point that is late, repeated or not a number.
    #[inline]
    pub fn sample(&mut self, record: &Record, time: Time) -> Option<Sample> {
        let kind = record.metric_type;
        let total = match kind {
            MetricType::DeltaGauge if time == self.time => return None,
            MetricType::DeltaGauge => self.total + record.value?,
            _ if kind.is_distribution() => record.value.unwrap_or_default() * record.count,
            _ => record.value?,
        };
        let is_delta = matches!(kind, MetricType::DeltaCounter | MetricType::DeltaHistogram);
        let is_cumulative = !kind.is_level() && !is_delta;
        if is_cumulative && record.start != self.start {
            self.change_writer(record.start, total);
        }
        if is_cumulative && self.is_a_second_look(record, time, total) {
            return None;
        }
        if !total.is_finite() || time < self.time || (time == self.time && total == self.total) {
            return None;
        }
        let (then, previous) = (std::mem::replace(&mut self.time, time), std::mem::replace(&mut self.total, total));
        let between = |from: Time, to: Time| (!from.is_unset() && to > from).then(|| to.since(from).as_secs_f64());
        let mut growth = Growth {
            sum: total,
            count: record.count,
            buckets: record.bucket_pairs().collect(),
            seconds: between(then, time),
        };
        if is_delta {
            // Both ends are by the sender's clock, which may be ahead of `time`.
            if !record.start.is_unset() {
                growth.seconds = between(record.start, record.time);
            }
            return Some(Sample { total, growth: Some(growth) });
        }
        // A total that fell was reset, and has counted up from zero since.
        if kind.is_distribution() {
            let now = Box::new(Distribution { count: growth.count, buckets: growth.buckets.clone() });
            if let Some(before) = self.distribution.replace(now).filter(|before| growth.count >= before.count) {
                (growth.count, growth.sum) = (growth.count - before.count, total - previous);
                subtract(&mut growth.buckets, &before.buckets);
            }
        } else if total >= previous || kind.is_level() {
            growth.sum = total - previous;
        }
        Some(Sample { total, growth: (!then.is_unset()).then_some(growth) })
    }

    /// Whether it is another scraper's view of the total that was just read. The next point holds all that it counted.
    #[inline]
    fn is_a_second_look(&self, record: &Record, time: Time, total: f64) -> bool {
        let (now, before) = self.distribution.as_ref().map_or((total, self.total), |it| (record.count, it.count));
        let has_slipped = now < before && now > SLIGHT_FALL * before;
        time.since(self.time) < if has_slipped { CLOCKS_DIFFER_BY } else { SAME_MOMENT }
    }

    #[cold]
    fn change_writer(&mut self, start: Time, total: f64) {
        let mut others = self.other_writers.take().map_or_else(Vec::new, |writers| writers.0);
        let known = others.iter().position(|other| other.start == start);
        // Some senders move the start with each point, though the total goes on.
        let goes_on = known.is_none() && (self.start.is_unset() || (start >= self.time && total >= self.total));
        if !goes_on {
            let writer = known.map(|index| others.remove(index)).unwrap_or_default();
            others.push(std::mem::replace(self, writer));
            others.retain(|other| start.max(self.time).since(other.time) < WRITER_GONE_AFTER);
            others.drain(..others.len().saturating_sub(MAX_WRITERS));
        }
        self.start = start;
        if !others.is_empty() {
            self.other_writers = Some(Box::new(Writers(others)));
        }
    }
}

/// The bounds may differ, as when an exponential histogram changes its scale.
fn subtract(buckets: &mut [(f64, f64)], earlier: &[(f64, f64)]) {
    let mut earlier = earlier.iter().peekable();
    for (bound, count) in buckets {
        while let Some((_, taken)) = earlier.next_if(|(other, _)| *other <= *bound + bound.abs() * 1e-9) {
            *count = (*count - taken).max(0.0);
        }
    }
}

fn interpolate(buckets: &[(f64, f64)], quantile: f64) -> Option<f64> {
    let mut wanted = quantile * buckets.iter().map(|(_, count)| count).sum::<f64>();
    let mut lower = buckets.first().filter(|(bound, _)| bound.is_finite())?.0.min(0.0);
    for &(upper, count) in buckets {
        if count > 0.0 && wanted <= count {
            return Some(if upper.is_finite() { lower + (upper - lower) * wanted / count } else { lower });
        }
        (wanted, lower) = (wanted - count, upper);
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    const RATE: View = View { rate: true, quantile: Some(0.5) };

    #[test]
    fn a_counter_becomes_a_rate_through_resets_repeats_and_late_points() {
        let mut sampler = Sampler::default();
        let points = [(10, 100.0), (20, 150.0), (20, 150.0), (15, 120.0), (30, f64::NAN), (30, 20.0)];
        let rates = points.map(|(second, value)| {
            let record = Record { value: Some(value), metric_type: MetricType::Counter, ..Record::default() };
            sampler.take(&record, Time::from_secs(second), RATE)
        });
        assert_eq!(rates, [None, Some(5.0), None, None, None, Some(2.0)]);
    }

    #[test]
    fn replicas_that_write_one_counter_are_told_apart_by_their_starts() {
        let mut sampler = Sampler::default();
        let points = [(1, 100, 5000.0), (95, 105, 10.0), (1, 110, 5020.0), (95, 115, 40.0), (1, 120, 5040.0)];
        let rates = points.map(|(start, second, value)| {
            let (start, metric_type) = (Time::from_secs(start), MetricType::Counter);
            sampler.take(
                &Record { start, value: Some(value), metric_type, ..Record::default() },
                Time::from_secs(second),
                RATE,
            )
        });
        assert_eq!(rates, [None, None, Some(2.0), Some(3.0), Some(2.0)]);
    }

    #[test]
    fn two_servers_that_scrape_one_counter_count_it_once() {
        // The second's clock is 7 s ahead of the first's, or they scrape in the same instant.
        for (later_millis, older_seconds) in [(5000, 2), (3, 0)] {
            let (mut sampler, mut counted) = (Sampler::default(), 0.0);
            for second in (1000..=1150).step_by(15) {
                for (millis, true_second) in [(0, second), (later_millis, second - older_seconds)] {
                    let (value, metric_type) = (Some(10.0 * true_second as f64), MetricType::Counter);
                    let (record, time) = (Record { value, metric_type, ..Record::default() }, Time::from_secs(second));
                    let Some(sample) = sampler.sample(&record, time + Duration::from_millis(millis)) else { continue };
                    assert!(sample.value(&record, RATE).is_none_or(|rate| rate == 10.0));
                    counted += sample.growth.map_or(0.0, |growth| growth.sum);
                }
            }
            assert_eq!(counted, 1500.0);
        }
    }

    #[test]
    fn changes_of_a_level_add_up_to_it() {
        let mut sampler = Sampler::default();
        let levels = [(10, 5.0), (20, 3.0), (20, 3.0), (30, -6.0), (40, 0.0)].map(|(second, change)| {
            let record = Record { value: Some(change), metric_type: MetricType::DeltaGauge, ..Record::default() };
            sampler.take(&record, Time::from_secs(second), View { rate: false, quantile: None })
        });
        assert_eq!(levels, [Some(5.0), Some(8.0), None, Some(2.0), Some(2.0)]);
    }

    #[test]
    fn a_delta_from_a_clock_that_is_ahead_has_its_true_rate() {
        let (start, time) = (Time::from_secs(130), Time::from_secs(140));
        let record =
            Record { start, time, value: Some(50.0), metric_type: MetricType::DeltaCounter, ..Record::default() };
        assert_eq!(Sampler::default().take(&record, Time::from_secs(100), RATE), Some(5.0));
    }

    #[test]
    fn a_cumulative_histogram_is_judged_on_its_last_interval() {
        let mut sampler = Sampler::default();
        let medians = [(1, [1000.0, 0.0]), (2, [1000.0, 10.0]), (3, [1000.0, 10.0])].map(|(second, counts)| {
            let mut buckets = Vec::new();
            Record::pack_bucket(&mut buckets, 10.0, counts[0]);
            Record::pack_bucket(&mut buckets, 110.0, counts[1]);
            let (value, count, metric_type) = (Some(6.0), counts[0] + counts[1], MetricType::Histogram);
            sampler.take(
                &Record { value, count, metric_type, buckets: &buckets, ..Record::default() },
                Time::from_secs(second),
                RATE,
            )
        });
        assert_eq!(medians, [None, Some(60.0), None]);
    }
}
