//! What a measure does at this hour of the day and of the week. Times are seconds.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

const HOUR: f64 = 3600.0;
/// In hours.
const DAY: usize = 24;
const WEEK: usize = 7 * DAY;
/// A week, and the hour before the one a week ago.
const KEPT: usize = WEEK + 1;
/// With fewer days, one that was unusual cannot be told from the others.
const LEAST_DAYS: usize = 3;
/// It has a cycle if an hour differs from the same one a day before by under this share of what it differs from other
/// hours of its day.
const CYCLE: f32 = 0.5;
const UNKNOWN: u16 = u16::MAX;

/// The levels that are usual at some time.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Band {
    pub low: f32,
    pub high: f32,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Season {
    /// The mean of each hour before this one, newest first, as the upper half of an `f32`.
    means: VecDeque<u16>,
    /// This hour's number, and the sum and count of its samples.
    hour: u32,
    sum: f32,
    count: u32,
    /// For the first and the second half of this hour. `None` while no cycle shows.
    bands: Option<[Band; 2]>,
}

impl Band {
    fn with(self, other: Band) -> Band {
        Band { low: self.low.min(other.low), high: self.high.max(other.high) }
    }
}

impl Season {
    /// Moves on to `time`, and says what is usual then.
    #[inline]
    pub fn at(&mut self, time: f64) -> Option<Band> {
        let hours = time / HOUR;
        if hours as u32 > self.hour {
            self.begin_hour(hours as u32);
        }
        Some(self.bands?[usize::from(hours.fract() >= 0.5)])
    }

    pub fn learn(&mut self, value: f64) {
        self.sum += value as f32;
        self.count += 1;
    }

    #[cold]
    fn begin_hour(&mut self, hour: u32) {
        if self.count > 0 || !self.means.is_empty() {
            let mean = self.sum / self.count as f32;
            self.keep(if mean.is_finite() { ((mean.to_bits() + 0x8000) >> 16) as u16 } else { UNKNOWN });
            (1..(hour - self.hour).min(KEPT as u32 + 1)).for_each(|_| self.keep(UNKNOWN));
        }
        (self.hour, self.sum, self.count) = (hour, 0.0, 0);
        self.bands = if self.has_a_cycle() { self.halves() } else { None };
    }

    fn keep(&mut self, bits: u16) {
        self.means.truncate(KEPT - 1);
        self.means.reserve_exact(1);
        self.means.push_front(bits);
    }

    fn mean(&self, hours_ago: usize) -> Option<f32> {
        let bits = *self.means.get(hours_ago.checked_sub(1)?)?;
        (bits != UNKNOWN).then(|| f32::from_bits(u32::from(bits) << 16))
    }

    fn has_a_cycle(&self) -> bool {
        // Roots are averaged, so that a fault or a weekend weighs little.
        let typical_change = |over: usize| {
            let changes =
                (1..=self.means.len()).filter_map(|ago| Some((self.mean(ago)? - self.mean(ago + over)?).abs()));
            let (sum, count) = changes.fold((0.0, 0.0), |(sum, count), change| (sum + change.sqrt(), count + 1.0));
            (sum / count).powi(2)
        };
        self.means.len() >= LEAST_DAYS * DAY
            && typical_change(DAY) < CYCLE * typical_change(DAY / 2).max(typical_change(DAY / 4))
    }

    /// Each half hour may be like the hour next to it.
    fn halves(&self) -> Option<[Band; 2]> {
        let this = self.band(0)?;
        Some([this.with(self.band(1)?), this.with(self.band(-1)?)])
    }

    /// From what that hour is on most days to what it was a week ago.
    fn band(&self, hours_ago: isize) -> Option<Band> {
        let on = |days_ago: usize| self.mean((days_ago * DAY).checked_add_signed(hours_ago)?);
        let mut days: Vec<f32> = (1..=7).filter_map(on).collect();
        days.sort_unstable_by(f32::total_cmp);
        let [low, .., high] = days[..] else { return None };
        let usual = days[days.len() / 2].midpoint(days[(days.len() - 1) / 2]);
        match on(7) {
            Some(last_week) => Some(Band { low: usual.min(last_week), high: usual.max(last_week) }),
            None if self.may_be_a_weekend() => None,
            None => Some(Band { low, high }),
        }
    }

    /// In some time zone: from Friday 12:00 to Monday 12:00 UTC. The first day of 1970 was a Thursday.
    fn may_be_a_weekend(&self) -> bool {
        (2 * DAY - 12..4 * DAY + 12).contains(&(self.hour as usize % WEEK))
    }
}
