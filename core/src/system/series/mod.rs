//! One series: what it measures, its baseline, its climb, and its recent points for diagnosis.

mod baseline;
mod climb;
mod departure;
mod normal;
mod points;
mod spells;
mod tail;
mod window;

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Cadence, Sampler, format1};
use crate::domain::{Means, Measure, Purpose, SeriesEvidence, SeriesKey, Statistic};
use crate::signal::Time;
pub use baseline::Baseline;
use climb::Climb;
pub use normal::Side;
use points::Points;

/// Points kept for diagnosis. Only the first series get the full number, so that the cap fits its memory.
const POINTS: u8 = 96;
const POINTS_WHEN_MANY: u8 = 48;
/// A gauge that has risen so often, and never fallen, is a running total.
const RISES_OF_A_TOTAL: u8 = 10;

/// There may be a million, so what few of them need is behind a pointer. A test holds its size.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Series {
    #[serde(alias = "label", deserialize_with = "format1::key")]
    pub key: SeriesKey,
    #[serde(default)]
    pub measure: Measure,
    /// Its key and measure are those of today's table and settings.
    #[serde(skip)]
    pub(super) is_described: bool,
    /// Its sender has said so.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) is_a_counter: bool,
    /// Its last point said what was counted since the one before.
    #[serde(skip)]
    pub(super) is_delta: bool,
    pub(super) sampler: Sampler,
    pub heard: Cadence,
    /// A rule reads it, so the user has said what is wrong with it.
    pub is_ruled: bool,
    pub baseline: Baseline,
    climb: Climb,
    points: Points,
    max_points: u8,
    /// In time of receipt.
    #[serde(rename = "healthy_from")]
    pub well_since: Option<Time>,
    /// The latest value that was not well.
    #[serde(default)]
    pub odd_value: f64,
    /// How often it has risen; `None` once it has fallen.
    #[serde(default)]
    rises: Option<u8>,
}

/// The latest points of a series, as far back as they are all of one sort.
pub struct Run {
    reports: usize,
    /// When the first was: by its sender's clock, and in time of receipt.
    pub since: Time,
    pub received_since: Time,
    pub lasted: Duration,
    /// Whether a point of another sort came before.
    pub is_a_change: bool,
}

impl Run {
    pub fn has_three_reports(&self) -> bool {
        self.reports >= 3
    }

    /// Scrapes jitter, so a minute may be a little short.
    pub fn has_lasted_a_minute(&self) -> bool {
        self.lasted >= Duration::from_secs(55)
    }
}

impl Series {
    pub(super) fn new(is_one_of_many: bool) -> Series {
        let max_points = if is_one_of_many { POINTS_WHEN_MANY } else { POINTS };
        Series { max_points, rises: Some(0), ..Series::default() }
    }

    /// Takes the baseline of the same series in stored history, if that rests on more.
    pub(super) fn learn_from(&mut self, earlier: &Series, now: Time) {
        let is_younger = !self.baseline.is_warm() || self.baseline.born > earlier.baseline.born;
        if earlier.baseline.is_warm() && is_younger && !self.is_odd() {
            (self.baseline, self.rises) = (earlier.baseline.inherited(now.secs() as f64), earlier.rises);
        }
    }

    pub fn value(&self) -> Option<f64> {
        self.baseline.value()
    }

    /// The value from which it has climbed steadily, or sunk if less of it is worse.
    pub fn climbed_from(&self) -> Option<f64> {
        self.climb.ascent().map(|ascent| self.towards_worse(ascent.from))
    }

    /// Whether it says outright if something is there, and so needs no baseline.
    pub fn is_a_state(&self) -> bool {
        self.measure.means == Means::Availability && self.key.statistic == Statistic::Level
    }

    /// A state that is up or down. A share of successes is also 0 while there is nothing to do, so it is none.
    pub fn is_a_flag(&self) -> bool {
        self.is_a_state() && self.measure.is_a_flag()
    }

    /// Those in use, or their limit.
    pub fn counts_connections(&self) -> bool {
        self.measure.means == Means::Connections && self.key.statistic == Statistic::Level && !self.measure.falls
    }

    /// Whether a detector may have something to say of it.
    pub fn is_notable(&self) -> bool {
        self.measure.purpose == Purpose::Judged && (self.is_odd() || self.is_a_state() || self.counts_connections())
    }

    pub fn is_odd(&self) -> bool {
        self.baseline.departure().is_some() || self.climb.ascent().is_some()
    }

    /// It changes whenever a detector may have something else to say.
    pub(super) fn standing(&self) -> impl PartialEq + use<> {
        let course =
            |it: departure::Departure| ((2.0 * it.strength) as u8, (it.lasted / 3600.0).ceil() as u8, it.is_daily);
        (self.is_odd(), self.baseline.departure().map(course))
    }

    /// Nothing known says what it is, and it has only ever risen.
    pub fn seems_a_total(&self) -> bool {
        self.measure.is_guess && !self.measure.means.is_store() && self.rises.is_some_and(|it| it >= RISES_OF_A_TOTAL)
    }

    /// The time of its latest point, by its sender's clock unless that is ahead.
    pub fn sampled_at(&self) -> Time {
        self.sampler.time
    }

    /// `None` if the latest point is not of the sort.
    pub fn latest_run(&self, is_of_the_sort: impl Fn(f64) -> bool) -> Option<Run> {
        let mut run = self.points.newest_first().take_while(|(_, value)| is_of_the_sort((*value).into()));
        let (last, _) = run.next()?;
        let (reports, first) = run.fold((1, last), |(reports, _), (second, _)| (reports + 1, second));
        // Points are in the sender's time, so only their distance is used.
        let lasted = Duration::from_secs(last.saturating_sub(first).into());
        let (since, is_a_change) = (Time::from_secs(first.into()), reports < self.points.len());
        Some(Run { reports, since, received_since: self.heard.last - lasted, lasted, is_a_change })
    }

    fn towards_worse(&self, value: f64) -> f64 {
        if self.measure.falls { -value } else { value }
    }

    pub(super) fn observe(&mut self, time: Time, value: f64, received: Time) {
        let (seconds, previous) = (time.nanos() as f64 / 1e9, self.value());
        if !self.baseline.push(seconds, value, &self.measure) {
            return;
        }
        match previous.map(|previous| (value as f32).total_cmp(&(previous as f32))) {
            Some(std::cmp::Ordering::Greater) => self.rises = self.rises.map(|rises| rises.saturating_add(1)),
            Some(std::cmp::Ordering::Less) => self.rises = None,
            _ => {}
        }
        if self.measure.purpose == Purpose::Judged && self.key.statistic != Statistic::Rate {
            self.climb.push(seconds, self.towards_worse(value), &self.baseline, &self.measure);
        }
        self.points.keep(seconds as u32, value as f32, self.max_points);
        self.heard.hear(received);
        if self.excess(value) > 0.0 {
            (self.well_since, self.odd_value) = (None, value);
        } else {
            self.well_since.get_or_insert(received);
        }
    }

    /// How far a value is from being well; not above zero if it is.
    pub fn excess(&self, value: f64) -> f64 {
        let is_down = self.is_a_flag() && value == 0.0;
        let climbed = self.climb.ascent().map_or(f64::MIN, |ascent| self.towards_worse(value) - ascent.back_below);
        climbed.max(self.baseline.excess(value)).max(if is_down { 1.0 } else { f64::MIN })
    }

    /// How far its latest value is from normal, in rough spreads.
    pub(super) fn oddness(&self) -> f64 {
        let normal = &self.baseline.normal;
        let scale = normal.spread(Side::High) + normal.spread(Side::Low) + normal.median.abs() / 100.0 + 1e-9;
        self.value().map_or(0.0, |value| (value - normal.median).abs() / scale)
    }

    pub fn evidence(&self, service: &str) -> SeriesEvidence {
        SeriesEvidence {
            service: service.into(),
            key: self.key.clone(),
            measure: self.measure,
            points: self.points.to_vec(),
            departed: self.baseline.departure().map(|departure| departure.began as u32),
        }
    }

    /// Whether this is the same series, from an instance that came in place of `old`'s.
    pub fn succeeds(&self, old: &Series, now: Time) -> bool {
        let (ours, theirs) = (&self.key, &old.key);
        let troubled_from = old.baseline.departure().map_or(old.heard.last, |it| Time::from_secs(it.began as i64));
        old.heard.is_silent(now)
            && self.heard.first > troubled_from.min(old.heard.last - old.heard.gap_or_assumed() * 3)
            && self.heard.last > old.heard.last
            && (&ours.metric, &ours.attributes) == (&theirs.metric, &theirs.attributes)
    }

    /// A successor may have learned the fault as its normal, so its points must satisfy `old` too.
    pub fn well_in_place_of(&self, old: &Series) -> Option<Time> {
        let run = self.latest_run(|value| old.excess(value) <= 0.0)?;
        self.well_since.map(|since| if run.is_a_change { since.max(run.received_since) } else { since })
    }
}

#[cfg(test)]
mod tests {
    /// With the two counts of an `Arc`. The allocator's next size is 640.
    #[test]
    fn a_series_fits_512_bytes() {
        assert!(size_of::<super::Series>() + 16 <= 512, "{}", size_of::<super::Series>());
    }
}
