//! Requests as one record: how many, how many failed, and how long they took. Records add up.

use serde::{Deserialize, Serialize};

/// Each bin of the sketch reaches this many times as far as the one before, so a duration is known within a tenth.
const BIN_RATIO: f64 = 1.2;
/// The seconds of the first bin, and the number of the last, at about twenty minutes.
const SHORTEST: f64 = 1e-4;
const LAST_BIN: f64 = 90.0;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    pub count: f64,
    pub failed: f64,
    /// Each bin that holds any, in order, with how many. Not every source times its requests.
    durations: Vec<(u8, f32)>,
    /// Where spans are sampled: over all the requests, the sum of how many others share each one's span.
    #[serde(default, skip_serializing_if = "is_zero")]
    shared: f64,
}

fn is_zero(number: &f64) -> bool {
    *number == 0.0
}

fn bin_of(seconds: f64) -> u8 {
    ((seconds / SHORTEST).max(1.0).ln() / BIN_RATIO.ln()).round().min(LAST_BIN) as u8
}

fn seconds_of(bin: u8) -> f64 {
    SHORTEST * BIN_RATIO.powi(bin.into())
}

impl Tally {
    /// Makes it one of `count` requests that all fared alike, and that are not timed yet.
    pub fn restart(&mut self, count: f64, have_failed: bool) {
        self.count = count;
        self.failed = if have_failed { count } else { 0.0 };
        self.shared = 0.0;
        self.durations.clear();
    }

    /// Makes it one span, which stands for `weight` requests.
    pub fn restart_as_sample(&mut self, weight: f64, has_failed: bool) {
        self.restart(weight, has_failed);
        self.shared = weight * (weight - 1.0);
    }

    /// How many requests make one piece of evidence: 1, unless they are sampled.
    pub fn weight(&self) -> f64 {
        if self.shared > 0.0 { 1.0 + self.shared / self.count } else { 1.0 }
    }

    pub fn untimed(&self) -> Tally {
        Tally { durations: Vec::new(), ..*self }
    }

    pub fn time(&mut self, seconds: f64, count: f64) {
        self.add_to_bin(bin_of(seconds), count as f32);
    }

    /// Takes a histogram's buckets, each an upper bound and a count. Their `sum` places the requests within them, so
    /// that a slight shift across a bound is no leap.
    pub fn time_buckets(&mut self, buckets: &[(f64, f64)], sum: f64, seconds_a_unit: f64) {
        let lowers = [0.0].into_iter().chain(buckets.iter().map(|(upper, _)| *upper));
        let filled = lowers.zip(buckets).filter(|(_, (_, count))| *count > 0.0);
        let middle = |lower: f64, upper: f64| if upper.is_finite() { lower.midpoint(upper) } else { 2.0 * lower };
        let sum_of_middles: f64 = filled.clone().map(|(lower, (upper, count))| middle(lower, *upper) * count).sum();
        let factor = if sum > 0.0 && sum_of_middles > 0.0 { sum / sum_of_middles } else { 1.0 };
        for (lower, (upper, count)) in filled {
            self.time((middle(lower, *upper) * factor).max(lower).min(*upper) * seconds_a_unit, *count);
        }
    }

    #[inline]
    fn add_to_bin(&mut self, bin: u8, count: f32) {
        match self.durations.binary_search_by_key(&bin, |(bin, _)| *bin) {
            Ok(index) => self.durations[index].1 += count,
            Err(index) => self.durations.insert(index, (bin, count)),
        }
    }

    #[inline]
    pub fn add(&mut self, other: &Tally) {
        self.count += other.count;
        self.failed += other.failed;
        self.shared += other.shared;
        for (bin, count) in &other.durations {
            self.add_to_bin(*bin, *count);
        }
    }

    pub fn scale(&mut self, factor: f64) {
        self.count *= factor;
        self.failed *= factor;
        self.shared *= factor;
        for (_, count) in &mut self.durations {
            *count *= factor as f32;
        }
    }

    pub fn timed(&self) -> f64 {
        self.slower_than(0.0)
    }

    pub fn slower_than(&self, seconds: f64) -> f64 {
        let first = if seconds > 0.0 { bin_of(seconds) + 1 } else { 0 };
        self.durations.iter().rev().take_while(|(bin, _)| *bin >= first).map(|(_, count)| f64::from(*count)).sum()
    }

    /// In seconds.
    pub fn quantile(&self, share: f64) -> Option<f64> {
        let mut left = share * self.timed();
        let reached = self.durations.iter().find(|(_, count)| {
            left -= f64::from(*count);
            left <= 0.0
        });
        reached.or(self.durations.last()).map(|(bin, _)| seconds_of(*bin))
    }

    /// The geometric mean of the durations, in seconds.
    pub fn typical(&self) -> Option<f64> {
        let logs: f64 = self.durations.iter().map(|(bin, count)| seconds_of(*bin).ln() * f64::from(*count)).sum();
        Some((logs / self.timed()).exp()).filter(|seconds| seconds.is_finite())
    }
}
