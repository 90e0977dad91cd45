//! A template's lines by ten seconds. There may be 10,000 templates, so a bucket and its count share four bytes.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize, Serializer};

use crate::domain::Bucket;
use crate::system::buckets::KEPT;

const MAX_COUNT: u32 = u32::MAX >> 8;
const _: () = assert!(KEPT <= 256, "a bucket is known by its lowest byte");

/// Only buckets that hold something. It is stored as a list of buckets and counts, oldest first.
#[derive(Debug, Default, Deserialize)]
#[serde(from = "Vec<(Bucket, u32)>")]
pub struct Counts {
    newest: Bucket,
    /// Each is a count, and then the lowest byte of its bucket.
    entries: VecDeque<u32>,
}

fn unpack(entry: u32, newest: Bucket) -> (Bucket, u32) {
    (newest - Bucket::from((newest as u8).wrapping_sub(entry as u8)), entry >> 8)
}

fn pack(bucket: Bucket, count: u32) -> u32 {
    count.min(MAX_COUNT) << 8 | u32::from(bucket as u8)
}

impl Counts {
    pub fn newest(&self) -> Bucket {
        self.newest
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Oldest first.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (Bucket, u32)> + ExactSizeIterator {
        self.entries.iter().map(|entry| unpack(*entry, self.newest))
    }

    #[inline]
    pub fn add(&mut self, bucket: Bucket, count: u32) {
        if bucket > self.newest {
            let before = std::mem::replace(&mut self.newest, bucket);
            while self.entries.pop_front_if(|entry| bucket - unpack(*entry, before).0 >= KEPT).is_some() {}
        } else if self.newest - bucket >= KEPT {
            return;
        }
        let after = self.iter().rposition(|(other, _)| other <= bucket);
        match after.map(|index| (index, unpack(self.entries[index], self.newest))) {
            Some((index, (same, sum))) if same == bucket => {
                self.entries[index] = pack(bucket, sum.saturating_add(count))
            }
            _ => {
                // Doubling would leave a full history a quarter empty.
                if self.len() == self.entries.capacity() {
                    self.entries.reserve_exact(self.len().clamp(1, KEPT as usize / 16));
                }
                self.entries.insert(after.map_or(0, |index| index + 1), pack(bucket, count));
            }
        }
    }
}

impl From<Vec<(Bucket, u32)>> for Counts {
    fn from(stored: Vec<(Bucket, u32)>) -> Counts {
        let mut counts = Counts { newest: 0, entries: VecDeque::with_capacity(stored.len().min(KEPT as usize)) };
        for (bucket, count) in stored {
            counts.add(bucket, count);
        }
        counts
    }
}

impl Serialize for Counts {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.iter())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::system::Buckets;

    #[test]
    fn they_are_what_plain_buckets_would_hold() {
        let mut random = fastrand::Rng::with_seed(1);
        for longest_step in [2, 30, 600] {
            let (mut counts, mut plain, mut now) = (Counts::default(), Buckets::<u32>::default(), 1000);
            for _ in 0..2000 {
                now += random.u32(..longest_step);
                let (bucket, count) = (now - random.u32(..300) * u32::from(random.bool()), random.u32(1..1000));
                counts.add(bucket, count);
                plain.add(bucket, count);
                assert_eq!((counts.iter().collect::<Vec<_>>(), counts.newest()), (plain.to_vec(), plain.newest()));
            }
        }
    }
}
