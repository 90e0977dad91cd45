//! A leak, or a filling disk: the lowest value of each stretch keeps rising. Taking the lowest ignores
//! garbage collection. Times are seconds.

use serde::{Deserialize, Serialize};

use super::baseline::{ACCEPT, Baseline, RUN};
use super::normal::Side;
use crate::domain::{Form, Measure};

/// Three speeds. Ten of the last outlast the rise of any daily cycle.
const WIDTHS: [f64; 3] = [60.0, 600.0, 7200.0];
const STREAK: u32 = 10;
/// One rise above this share of the whole is a step, and not a climb.
const LEAP: f64 = 0.33;
/// The share of a known limit from which a climb matters.
const NEAR: f64 = 0.75;
/// It must be due at the limit within this many times its age.
const HORIZON: f64 = 2.0;
/// With no limit, it must reach this many times the earlier peak.
const GROWTH: f64 = 1.5;

/// An `Option<f32>` in half the room.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(from = "Option<f32>", into = "Option<f32>")]
struct Optional(f32);

impl Optional {
    fn get(self) -> Option<f32> {
        if self.0.is_nan() { None } else { Some(self.0) }
    }
}

impl Default for Optional {
    fn default() -> Optional {
        Optional(f32::NAN)
    }
}

impl From<Option<f32>> for Optional {
    fn from(value: Option<f32>) -> Optional {
        value.map_or_else(Optional::default, Optional)
    }
}

impl From<Optional> for Option<f32> {
    fn from(value: Optional) -> Option<f32> {
        value.get()
    }
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
struct Floor {
    opened: f64,
    low: Optional,
    last: Optional,
    streak: u32,
    start: f32,
    leap: f32,
    /// The highest value before the streak, if enough was seen to say.
    peak: Optional,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Ascent {
    pub from: f64,
    pub back_below: f64,
    last_rise: f64,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Climb {
    floors: [Floor; 3],
    ascent: Option<Box<Ascent>>,
}

impl Climb {
    #[inline]
    pub fn ascent(&self) -> Option<Ascent> {
        self.ascent.as_deref().copied()
    }

    /// What is left of something comes negated, so that it too climbs as it runs out.
    pub fn push(&mut self, time: f64, value: f64, baseline: &Baseline, measure: &Measure) {
        if self.ascent().is_some_and(|ascent| value < ascent.back_below || time - ascent.last_rise > ACCEPT) {
            *self = Climb::default();
        }
        for (floor, width) in self.floors.iter_mut().zip(WIDTHS) {
            match floor.low.get() {
                None => floor.opened = time,
                // Scrape times jitter.
                Some(low) if time - floor.opened >= 0.95 * width => {
                    floor.close(low, width, baseline);
                    let gain = f64::from(low - floor.start);
                    if floor.streak >= STREAK && f64::from(floor.leap) <= LEAP * gain {
                        if let Some(ascent) = &mut self.ascent {
                            ascent.last_rise = time;
                        } else if floor.matters(low.into(), width, baseline, measure) {
                            let back_below = f64::from(low) - gain / 2.0;
                            self.ascent =
                                Some(Box::new(Ascent { from: floor.start.into(), back_below, last_rise: time }));
                        }
                    }
                    floor.opened = time;
                    floor.low = Optional::default();
                }
                Some(_) => {}
            }
            floor.low = Optional(floor.low.get().map_or(value as f32, |low| low.min(value as f32)));
        }
    }
}

impl Floor {
    fn close(&mut self, low: f32, width: f64, baseline: &Baseline) {
        match std::mem::replace(&mut self.last, Optional(low)).get().filter(|last| low > *last) {
            Some(last) => (self.streak, self.leap) = (self.streak + 1, self.leap.max(low - last)),
            None => {
                // In a young series this may be the first tooth of a saw.
                let is_known = self.opened - baseline.born >= f64::from(STREAK / 2) * width;
                let peak = is_known.then(|| baseline.normal.furthest(Side::Spike) as f32).into();
                *self = Floor { streak: 0, leap: 0.0, start: low, peak, ..*self };
            }
        }
    }

    fn matters(&self, low: f64, width: f64, baseline: &Baseline, measure: &Measure) -> bool {
        let (is_store, is_slow) = (measure.means.is_store(), width == WIDTHS[2]);
        let gain = low - f64::from(self.start);
        let limit = measure.scale.map_or(if low > 1.5 { 100.0 } else { 1.0 }, |scale| 1.0 / f64::from(scale));
        let peak = self.peak.get().map_or(f64::MIN, f64::from);
        if measure.falls {
            // Half of what was left has gone.
            is_store && -low <= gain
        } else if measure.form == Form::Share && low <= limit {
            // Load rises every morning and then levels off, so only a store is judged at the faster speeds.
            let is_due = low >= NEAR * limit && limit - low <= HORIZON * gain && low > peak;
            is_due && (is_slow || is_store || low + gain / f64::from(self.streak) * RUN as f64 >= limit)
        } else {
            let is_watched = is_slow || (is_store && self.peak.get().is_some());
            is_watched && low > GROWTH * peak.max(self.start.into()).max(0.0) && gain > baseline.least_step(measure)
        }
    }
}
