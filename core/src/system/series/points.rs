//! A series' recent points, for diagnosis. They are most of its memory, so each takes six bytes, or two while the
//! value has never changed.

use serde::{Deserialize, Serialize, Serializer};

/// The newest third is all kept. Older points are thinned, so that a fast series still shows this many seconds.
const REACH: usize = 960;
/// A gap is kept in seconds up to this, which is nine hours, and in minutes beyond it.
const EXACT_GAP: u32 = 1 << 15;

/// It is stored as a list of seconds and values, oldest first.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(from = "Vec<(u32, f32)>")]
pub struct Points {
    /// For each point, oldest first: the gap before it and, if it `varies`, the two halves of its value.
    words: Box<[u16]>,
    newest_second: u32,
    same: f32,
    varies: bool,
    len: u8,
}

fn pack_gap(seconds: u32) -> u16 {
    let packed = if seconds < EXACT_GAP { seconds } else { EXACT_GAP + (seconds - EXACT_GAP) / 60 };
    u16::try_from(packed).unwrap_or(u16::MAX)
}

fn unpack_gap(packed: u16) -> u32 {
    let packed = u32::from(packed);
    if packed < EXACT_GAP { packed } else { EXACT_GAP + (packed - EXACT_GAP) * 60 }
}

fn pack_point(gap: u16, value: f32) -> [u16; 3] {
    [gap, (value.to_bits() >> 16) as u16, value.to_bits() as u16]
}

impl Points {
    pub fn len(&self) -> usize {
        self.len.into()
    }

    fn words_a_point(&self) -> usize {
        if self.varies { 3 } else { 1 }
    }

    fn gap_before(&self, index: usize) -> u32 {
        unpack_gap(self.words[index * self.words_a_point()])
    }

    fn value(&self, index: usize) -> f32 {
        if !self.varies {
            return self.same;
        }
        f32::from_bits(u32::from(self.words[3 * index + 1]) << 16 | u32::from(self.words[3 * index + 2]))
    }

    pub fn newest_first(&self) -> impl Iterator<Item = (u32, f32)> {
        let mut second = self.newest_second;
        (0..self.len()).rev().map(move |index| {
            let point = (second, self.value(index));
            second = second.saturating_sub(self.gap_before(index));
            point
        })
    }

    pub fn to_vec(&self) -> Vec<(u32, f32)> {
        let mut points: Vec<_> = self.newest_first().collect();
        points.reverse();
        points
    }

    /// Keeps `most` points, and one for each second.
    #[inline]
    pub fn keep(&mut self, second: u32, value: f32, most: u8) {
        let most = usize::from(most).max(3);
        if self.len > 0 && second <= self.newest_second {
            self.write(self.len() - 1, self.gap_before(self.len() - 1), value);
            return;
        }
        if self.len() >= most {
            let coarse = most * 2 / 3;
            let is_close = |index: &usize| self.gap_before(*index) < (REACH / coarse) as u32;
            self.remove((1..coarse).rev().find(is_close).unwrap_or(0));
        }
        self.append(second, value, most / 3);
    }

    /// Makes room for `more` points if there is none.
    fn append(&mut self, second: u32, value: f32, more: usize) {
        if self.len == 0 {
            self.same = value;
        }
        if self.len() * self.words_a_point() == self.words.len() {
            let room = self.words.len() + more * self.words_a_point();
            self.words = self.words.iter().copied().chain(std::iter::repeat(0)).take(room).collect();
        }
        self.write(self.len(), second.saturating_sub(self.newest_second), value);
        self.newest_second = second;
        self.len += 1;
    }

    fn write(&mut self, index: usize, gap: u32, value: f32) {
        if !self.varies && value.to_bits() != self.same.to_bits() {
            self.words = self.words.iter().flat_map(|gap| pack_point(*gap, self.same)).collect();
            self.varies = true;
        }
        if self.varies {
            self.words[3 * index..][..3].copy_from_slice(&pack_point(pack_gap(gap), value));
        } else {
            self.words[index] = pack_gap(gap);
        }
    }

    /// It must not be the newest.
    fn remove(&mut self, index: usize) {
        let width = self.words_a_point();
        self.words[(index + 1) * width] = pack_gap(self.gap_before(index) + self.gap_before(index + 1));
        self.words.copy_within((index + 1) * width..usize::from(self.len) * width, index * width);
        self.len -= 1;
    }
}

impl From<Vec<(u32, f32)>> for Points {
    fn from(stored: Vec<(u32, f32)>) -> Points {
        let newest = &stored[stored.len().saturating_sub(u8::MAX.into())..];
        let mut points = Points::default();
        for (second, value) in newest {
            points.append(*second, *value, newest.len());
        }
        points
    }
}

impl Serialize for Points {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.to_vec().serialize(serializer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn they_are_what_a_plain_list_would_hold() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let (steady, longest_gap) = (random.usize(..150), random.u32(1..90));
            let (mut points, mut plain, mut second) = (Points::default(), Vec::<(u32, f32)>::new(), 1_700_000_000);
            for number in 0..150 {
                second += random.u32(..=longest_gap);
                let value = if number < steady { 0.5 } else { random.f32() };
                points.keep(second, value, 48);
                plain.pop_if(|(last, _)| *last == second);
                if plain.len() == 48 {
                    plain.remove((1..32).rev().find(|at| plain[*at].0 - plain[at - 1].0 < 30).unwrap_or(0));
                }
                plain.push((second, value));
                assert_eq!(points.to_vec(), plain);
            }
            assert_eq!(Points::from(plain.clone()).to_vec(), plain);
        }
    }

    #[test]
    fn a_gap_of_days_is_kept_to_the_minute() {
        let points = Points::from(vec![(1_000_000, 1.0), (1_200_000, 2.0)]).to_vec();
        assert!(points[0].0.abs_diff(1_000_000) < 60 && points[1] == (1_200_000, 2.0), "{points:?}");
    }
}
