//! Room for entries of some kind, which their holders share fairly.
//!
//! Anyone may take free room. When there is none, a holder with clearly less than the largest may still take an
//! entry. The largest then give entries up, and cannot take that room back until the next count.

#[derive(Debug, Default)]
pub struct Budget {
    limit: usize,
    used: usize,
    /// The most that one holder has.
    largest: usize,
    /// Room was made for the smaller holders since the last count.
    is_contested: bool,
    pub refused: u64,
}

impl Budget {
    /// `held` is what each holder has.
    pub fn count(&mut self, limit: usize, held: impl Iterator<Item = usize>) {
        self.limit = limit;
        self.used = 0;
        self.largest = 0;
        self.is_contested = false;
        for count in held {
            self.used += count;
            self.largest = self.largest.max(count);
        }
    }

    pub fn used(&self) -> usize {
        self.used
    }

    fn tenth(&self) -> usize {
        self.limit / 10
    }

    pub fn is_short(&self) -> bool {
        self.used + self.tenth() >= self.limit
    }

    /// Whether less than a tenth is taken.
    pub fn is_ample(&self) -> bool {
        self.used <= self.tenth()
    }

    /// For a holder that has `held` already.
    pub fn take(&mut self, held: usize) -> bool {
        self.take_within(self.limit, held)
    }

    /// For an entry that matters less, and so leaves the last tenth to the others.
    pub fn take_spare(&mut self, held: usize) -> bool {
        self.take_within(self.limit - self.tenth(), held)
    }

    fn take_within(&mut self, limit: usize, held: usize) -> bool {
        // The margin keeps equal holders from taking turns at each other's room.
        let is_small = held * 4 < self.largest * 3;
        let has_room =
            if is_small { self.used <= self.limit + self.tenth() } else { self.used < limit && !self.is_contested };
        if has_room {
            self.used += 1;
            self.largest = self.largest.max(held + 1);
        } else {
            self.refused += 1;
        }
        has_room
    }

    pub fn is_overdrawn(&self) -> bool {
        self.used > self.limit
    }

    /// The most that a holder may keep so that a fiftieth of the room is free, which saves doing this for each entry.
    /// The caller makes the holders give up the rest.
    pub fn level(&mut self, held: impl Iterator<Item = usize>) -> usize {
        let held: Vec<usize> = held.collect();
        let used_at = |level: usize| held.iter().map(|count| level.min(*count)).sum::<usize>();
        let (mut level, mut too_high) = (0, held.iter().max().map_or(0, |largest| largest + 1));
        while level + 1 < too_high {
            let middle = level.midpoint(too_high);
            if used_at(middle) <= self.limit - self.limit / 50 {
                level = middle;
            } else {
                too_high = middle;
            }
        }
        // With more holders than room, each keeps one, and newcomers wait.
        let level = level.max(1);
        self.used = used_at(level).min(self.limit);
        self.largest = if level == 1 { 0 } else { level };
        self.is_contested = true;
        level
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_gives_way_to_others_until_all_have_about_the_same() {
        let (mut budget, mut held) = (Budget::default(), [0; 3]);
        budget.count(3000, held.into_iter());
        for holder in [0, 1, 0, 2, 0].into_iter().flat_map(|holder| [holder; 4000]) {
            held[holder] += usize::from(budget.take(held[holder]));
            if budget.is_overdrawn() {
                let level = budget.level(held.into_iter());
                held = held.map(|count| count.min(level));
            }
            assert!(held.iter().sum::<usize>() <= 3000);
        }
        assert!(held.iter().all(|count| *count > 750), "{held:?}");
    }
}
