//! All that a seed decides.

use std::time::Duration;

use fastrand::Rng;

use crate::signal::Time;

const MAX_LEAD_IN_SECONDS: u64 = 180;
const MAX_STRETCH: f64 = 0.15;

pub struct Randomness {
    pub rng: Rng,
    /// The scenario's own seed runs it as it is written.
    varies: bool,
}

/// Turns the clock's time into the scenario's, which a seed delays and stretches.
#[derive(Clone, Copy)]
pub struct Pace {
    zero: Time,
    stretch: f64,
}

impl Pace {
    /// Seconds into the scenario as it is written. Negative in the lead-in.
    pub fn moment(self, now: Time) -> f64 {
        (now.nanos() - self.zero.nanos()) as f64 / 1e9 / self.stretch
    }
}

impl Randomness {
    pub fn new(seed: u64, varies: bool) -> Randomness {
        Randomness { rng: Rng::with_seed(seed), varies }
    }

    pub fn pace(&mut self, begins: Time) -> Pace {
        if !self.varies {
            return Pace { zero: begins, stretch: 1.0 };
        }
        let lead_in = Duration::from_secs(self.rng.u64(..=MAX_LEAD_IN_SECONDS));
        Pace { zero: begins + lead_in, stretch: 1.0 + MAX_STRETCH * self.rng.f64() }
    }

    /// A factor within `spread` of 1, drawn once for a run.
    pub fn size(&mut self, spread: f64) -> f64 {
        if self.varies { 1.0 + spread * (2.0 * self.rng.f64() - 1.0) } else { 1.0 }
    }

    /// A factor around 1, log-normal as most measurements are.
    pub fn noise(&mut self, deviation: f64) -> f64 {
        let radius = (2.0 * self.wait()).sqrt();
        (deviation * radius * (std::f64::consts::TAU * self.rng.f64()).cos()).exp()
    }

    /// How many independent arrivals there are, where `expected` is the mean.
    pub fn arrivals(&mut self, expected: f64) -> usize {
        let mut count = 0;
        let mut left = expected - self.wait();
        while left > 0.0 {
            count += 1;
            left -= self.wait();
        }
        count
    }

    fn wait(&mut self) -> f64 {
        -(1.0 - self.rng.f64()).ln()
    }
}
