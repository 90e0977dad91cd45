//! A count of requests in the last minute, and a fading sum of those before it.

use serde::{Deserialize, Serialize};

use crate::domain::Bucket;

/// Buckets in a minute.
pub const MINUTE: Bucket = 6;
/// What a count keeps of its weight with each bucket: a mean over about half an hour.
const KEPT: f64 = 1.0 - 1.0 / 180.0;

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Rate {
    /// The newest first.
    recent: [u32; MINUTE as usize],
    newest: Bucket,
    pub past: f64,
}

/// What `past` is for one request a minute that has gone on for this many buckets.
pub fn weight_of(buckets: Bucket) -> f64 {
    (1.0 - KEPT.powf(f64::from(buckets))) / (1.0 - KEPT) / f64::from(MINUTE)
}

impl Rate {
    pub fn newest(&self) -> Bucket {
        self.newest
    }

    #[inline]
    pub fn advance(&mut self, bucket: Bucket) {
        if bucket <= self.newest {
            return;
        }
        let steps = bucket - std::mem::replace(&mut self.newest, bucket);
        for _ in 0..steps.min(MINUTE) {
            self.recent.rotate_right(1);
            self.past = self.past * KEPT + f64::from(std::mem::take(&mut self.recent[0]));
        }
        if steps > MINUTE {
            self.past *= KEPT.powf(f64::from(steps - MINUTE));
        }
    }

    /// One that is over a minute late is not counted.
    #[inline]
    pub fn add(&mut self, bucket: Bucket) {
        self.advance(bucket);
        if let Some(count) = self.recent.get_mut((self.newest - bucket) as usize) {
            *count = count.saturating_add(1);
        }
    }

    /// The requests in this many of the newest buckets.
    pub fn last(&self, buckets: Bucket) -> f64 {
        self.recent.iter().take(buckets as usize).map(|count| f64::from(*count)).sum()
    }

    /// Takes the last minute away, from itself and from the `whole` that it is a part of.
    pub fn split_off(&mut self, whole: &mut Rate) -> Rate {
        let recent = std::mem::take(&mut self.recent);
        for (all, own) in whole.recent.iter_mut().zip(recent) {
            *all = all.saturating_sub(own);
        }
        Rate { recent, newest: self.newest, past: 0.0 }
    }
}
