//! The last values of a series. Most series never change, and those hold their one value once.

use serde::{Deserialize, Serialize, Serializer};

/// At most `N` values, oldest first. It is stored as their list.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(from = "Vec<f32>")]
pub struct Window<const N: usize> {
    /// A ring, from the first value that differs.
    varied: Option<Box<[f32; N]>>,
    same: f32,
    oldest: u8,
    len: u8,
}

impl<const N: usize> Window<N> {
    pub fn len(&self) -> usize {
        self.len.into()
    }

    #[inline]
    fn slot(&self, index: usize) -> usize {
        let slot = usize::from(self.oldest) + index;
        if slot < N { slot } else { slot - N }
    }

    /// The oldest gives way once it is full.
    #[inline]
    pub fn push(&mut self, value: f32) {
        if self.len == 0 {
            self.same = value;
        }
        if self.varied.is_some() || value.to_bits() != self.same.to_bits() {
            let slot = self.slot(self.len());
            self.varied.get_or_insert_with(|| Box::new([self.same; N]))[slot] = value;
        }
        if self.len() < N {
            self.len += 1;
        } else {
            self.oldest = self.slot(1) as u8;
        }
    }

    #[inline]
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = f32> + ExactSizeIterator + Clone {
        (0..self.len()).map(|index| self.varied.as_ref().map_or(self.same, |ring| ring[self.slot(index)]))
    }
}

impl<const N: usize> FromIterator<f32> for Window<N> {
    fn from_iter<I: IntoIterator<Item = f32>>(values: I) -> Self {
        let mut window = Window::default();
        for value in values {
            window.push(value);
        }
        window
    }
}

impl<const N: usize> From<Vec<f32>> for Window<N> {
    fn from(values: Vec<f32>) -> Self {
        values.into_iter().collect()
    }
}

impl<const N: usize> Serialize for Window<N> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.iter())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_holds_the_last_values_whenever_they_begin_to_differ() {
        for steady in 0..12 {
            let (mut window, mut all) = (Window::<5>::default(), Vec::new());
            for number in 0..20 {
                all.push(if number < steady { 7.0 } else { number as f32 });
                window.push(all[number]);
                assert_eq!(window.iter().collect::<Vec<_>>(), all[all.len().saturating_sub(5)..]);
                assert!(number >= steady || window.varied.is_none());
            }
        }
    }
}
