//! What is normal for a series: its median and spreads, and the extremes that it is in the habit of.

use serde::{Deserialize, Serialize};

use super::tail::{NONE, Tail};
use super::window::Window;
use crate::system::format1;

/// The fewest samples that give a median and a spread.
pub const WARM: usize = 10;
const KEPT: usize = 64;
/// Samples between sorts.
const REFIT: u32 = 8;
/// A spread from so few samples is noisy, so refits are averaged; but one this much wider is real.
const SMOOTH: f64 = 0.15;
const WIDEN: f64 = 1.5;
/// The newer half above the older by this share of both spreads means that the series is rising.
const DRIFT: f64 = 0.3;

/// What each view shows of one sample, in the order of [`Side::ALL`].
pub type Views = [f64; Side::ALL.len()];

/// A way to look at a series. In each, larger is worse, so those that look down are negated.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum Side {
    /// The least of the last few samples.
    #[default]
    High,
    Low,
    /// One sample.
    Spike,
    /// The mean of a spell.
    Busy,
    /// The step from the sample before.
    Jump,
    Drop,
    /// How far the last few samples are outside what is usual at this hour.
    Above,
    Below,
}

impl Side {
    pub const ALL: [Side; 8] =
        [Side::High, Side::Low, Side::Spike, Side::Busy, Side::Jump, Side::Drop, Side::Above, Side::Below];

    pub fn is_upward(self) -> bool {
        !matches!(self, Side::Low | Side::Drop | Side::Below)
    }

    pub fn sign(self) -> f64 {
        if self.is_upward() { 1.0 } else { -1.0 }
    }

    /// Whether it is measured from the median.
    pub fn is_of_the_level(self) -> bool {
        matches!(self, Side::High | Side::Low | Side::Spike | Side::Busy)
    }

    pub fn is_a_step(self) -> bool {
        matches!(self, Side::Jump | Side::Drop)
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Normal {
    samples: Window<KEPT>,
    learned: u32,
    pub median: f64,
    /// From the median up to the 90th percentile, and down to the 10th.
    spreads: [f64; 2],
    pub rising: bool,
    /// For each view, up to the last that has shown anything.
    top: Box<[Tail]>,
    #[serde(deserialize_with = "format1::extremes")]
    this_hour: [f32; Side::ALL.len()],
}

impl Default for Normal {
    fn default() -> Self {
        Normal {
            samples: Window::default(),
            learned: 0,
            median: 0.0,
            spreads: [0.0; 2],
            rising: false,
            top: Box::default(),
            this_hour: [NONE; Side::ALL.len()],
        }
    }
}

impl Normal {
    pub fn spread(&self, side: Side) -> f64 {
        self.spreads[usize::from(!side.is_upward())]
    }

    pub fn centre(&self, view: Side) -> f64 {
        if view.is_of_the_level() { view.sign() * self.median } else { 0.0 }
    }

    pub fn learn(&mut self, value: f64) {
        self.samples.push(value as f32);
        self.learned = self.learned.checked_add(1).unwrap_or(2 * KEPT as u32);
        if self.learned >= WARM as u32 && (self.learned <= 2 * REFIT || self.learned.is_multiple_of(REFIT)) {
            self.refit();
        }
    }

    fn refit(&mut self) {
        let count = self.samples.len();
        let half = count / 2;
        let mut buffer = [0.0_f32; KEPT];
        for (place, sample) in buffer.iter_mut().zip(self.samples.iter()) {
            *place = sample;
        }
        let values = &mut buffer[..count];
        let sum = |part: &[f32]| part.iter().copied().map(f64::from).sum::<f64>();
        let drift = (sum(&values[count - half..]) - sum(&values[..half])) / half as f64;
        values.sort_unstable_by(f32::total_cmp);
        self.median = values[half].into();
        let fresh =
            [f64::from(values[count - 1 - count / 10]) - self.median, self.median - f64::from(values[count / 10])];
        self.rising = drift > DRIFT * (1.0 + WARM as f64 / count as f64) * (fresh[0] + fresh[1]);
        for (spread, fresh) in self.spreads.iter_mut().zip(fresh) {
            let at_once = self.learned <= KEPT as u32 || fresh > WIDEN * *spread;
            *spread += (fresh - *spread) * if at_once { 1.0 } else { SMOOTH };
        }
    }

    /// Takes these samples for the new normal.
    pub fn start_over(&mut self, samples: impl Iterator<Item = f64>) {
        self.samples = Window::default();
        self.learned = 0;
        samples.for_each(|value| self.learn(value));
    }

    pub fn note_extremes(&mut self, views: &Views) {
        self.this_hour.iter_mut().zip(views).for_each(|(extreme, view)| *extreme = extreme.max(*view as f32));
    }

    pub fn close_hour(&mut self, seconds: f64) {
        for view in Side::ALL {
            let (centre, extreme) = (self.centre(view), std::mem::replace(&mut self.this_hour[view as usize], NONE));
            if extreme > NONE || (view as usize) < self.top.len() {
                self.tail_mut(view).add(extreme, centre, seconds);
            }
        }
    }

    pub fn tail(&self, view: Side) -> &Tail {
        self.top.get(view as usize).unwrap_or(&Tail::EMPTY)
    }

    fn tail_mut(&mut self, view: Side) -> &mut Tail {
        if view as usize >= self.top.len() {
            self.top = Side::ALL[..=view as usize].iter().map(|view| *self.tail(*view)).collect();
        }
        &mut self.top[view as usize]
    }

    /// Makes a level a habit at once.
    pub fn excuse(&mut self, view: Side, level: f64) {
        self.tail_mut(view).excuse(level);
    }

    /// The most that a view is remembered to have shown.
    pub fn furthest(&self, view: Side) -> f64 {
        self.tail(view).highest().max(self.this_hour[view as usize]).into()
    }
}
