//! When a series departs from its baseline. Each judge looks at some views of it, against their own habits. Times are
//! seconds.

use serde::{Deserialize, Serialize};

use super::baseline::Baseline;
use super::normal::{Side, Views};
use super::tail::MARGIN;
use crate::domain::{Form, Means, Measure};
use crate::system::season::Band;

// The noise gate.
/// In spreads: about five sigma, for Gaussian noise.
const GATE: f64 = 4.0;
/// The gate is wider by this over the number of samples, since early spreads are guesses.
const YOUTH: f64 = 25.0;
/// A smaller relative change is not worth an incident, however flat the series; a success ratio matters sooner.
const MIN_CHANGE: f64 = 0.2;
const MIN_CHANGE_GOOD: f64 = 0.05;
/// A positive series cannot fall far, so losing this share always passes half the gate.
const COLLAPSE: f64 = 0.8;

// Lasting changes.
/// A moderate change must last this long; one of `STRONG` times the bar need not.
pub const HOLD: f64 = 150.0;
const STRONG: f64 = 3.0;
/// The share of the change that must come in one move. Smooth peaks are traffic.
const SUDDEN: f64 = 0.5;
/// After a smooth lead-in, the move must be one step of this many gates.
const GATES_AFTER_A_LEAD_IN: f64 = 2.0;
/// Spreads by which the samples before were already leaning, in a smooth lead-in.
const LEAD_IN: f64 = 0.5;
/// A fall to this share is an outage, even after a rise.
const OUTAGE: f64 = 0.05;
/// It returns below this share of the bar, so that it does not flap at the bar.
const CLEAR: f64 = 0.75;
/// The lengths of its tail by which a habit must be beaten.
const TAILS_LASTING: f64 = 1.0;
const TAILS_BRIEF: f64 = 0.35;
const HOUR: f64 = 3600.0;
const DAY: f64 = 24.0 * HOUR;

// Spikes, jumps and busy spells, where each sample already covers minutes.
/// A daily job must have been seen twice.
const MATURE: f64 = 2.0 * DAY;
/// A mean is steadier than a sample, so it needs only this share of the least change.
const SPELL_CHANGE: f64 = 0.33;
/// Such weak evidence is not told again this soon after a departure.
const REST: f64 = 6.0 * 3600.0;

/// The share by which it must differ from what is usual at the hour. Latency and errors must double.
const OFF_SEASON: f64 = 0.5;
/// A jump, or a level that is odd only for the hour, is clear from so many times its bar.
const CLEARLY: f64 = 1.5;

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Departure {
    pub view: Side,
    /// When its first sample came.
    pub began: f64,
    /// How many times the bar it has gone.
    pub strength: f64,
    /// From then to its last sample that was away.
    #[serde(default)]
    pub(super) lasted: f64,
    /// It has come at this time on other days, and has gone no further than it did then.
    #[serde(default)]
    pub is_daily: bool,
    /// What it left, if that is not the median.
    #[serde(default)]
    pub(super) left: Option<f64>,
    /// The distance from that within which the series is back.
    pub(super) back_within: f64,
    /// Bad errors or slowness never become a habit.
    pub(super) severe: bool,
    /// How many samples have been back, and since when.
    pub(super) calm: (usize, f64),
}

impl Departure {
    /// Whether it means something even if no other series agrees. Each of the series that are watched has its chance
    /// to be odd for a moment, and the furthest of so many goes with their logarithm: a lone spike must reach 3.3
    /// times its bar among 10 series, and 7.9 times among 1,000.
    pub fn is_clear_among(&self, series: usize) -> bool {
        let among_many = 1.0 + (series.max(1) as f64).ln();
        match self.view {
            Side::High | Side::Low => self.lasted > 0.0 || self.strength >= among_many,
            Side::Spike | Side::Busy => self.strength >= among_many,
            Side::Jump | Side::Drop => self.strength >= CLEARLY * among_many,
            Side::Above | Side::Below => self.lasted > HOUR || self.strength >= CLEARLY * among_many.sqrt(),
        }
    }

    pub(super) fn bar(&self) -> f64 {
        self.back_within / CLEAR
    }
}

/// Samples in a row beyond the gate.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Run {
    side: Side,
    pub length: usize,
    pub began: f64,
    jump: f64,
    #[serde(rename = "crept")]
    was_led_in: bool,
    after_rise: bool,
}

/// Nobody minds fewer errors, or more room.
fn is_welcome(view: Side, measure: &Measure) -> bool {
    if view.is_upward() { measure.falls } else { measure.is_harm() || (measure.means.is_store() && !measure.falls) }
}

impl Baseline {
    fn least_change(&self, measure: &Measure) -> f64 {
        let share = if measure.falls && measure.form == Form::Share { MIN_CHANGE_GOOD } else { MIN_CHANGE };
        (share * self.normal.median.abs()).max(self.least_step(measure)).max(1e-9)
    }

    fn habit(&self, view: Side, tails: f64) -> f64 {
        self.normal.tail(view).bar(self.normal.centre(view), self.time - self.born, tails)
    }

    /// Whether the samples before this one already leaned to that side.
    fn led_in(&self, side: Side) -> bool {
        let before = self.values().skip(1);
        side.sign() * (before.clone().sum::<f64>() / before.len() as f64 - self.normal.median)
            > LEAD_IN * self.normal.spread(side)
    }

    fn gate(&self, side: Side, measure: &Measure) -> f64 {
        let median = self.normal.median;
        let noise = GATE * (1.0 + YOUTH / self.seen as f64) * self.normal.spread(side);
        // Latency and errors must double, since quantiles hop between a histogram's buckets.
        let gate = noise.max(self.least_change(measure)).max(if measure.is_harm() { median } else { 0.0 });
        if side == Side::Low && median > 0.0 { gate.min(COLLAPSE * median).max(noise / 2.0) } else { gate }
    }

    /// A sudden move to a level that lasts.
    pub(super) fn judge_lasting(&mut self, value: f64, previous: f64, views: &Views, measure: &Measure) {
        let median = self.normal.median;
        let side = if value >= median { Side::High } else { Side::Low };
        let gate = self.gate(side, measure);
        if (value - median).abs() <= gate {
            self.run = None;
            return;
        }
        let mut run = self.run.as_deref().copied().filter(|run| run.side == side).unwrap_or_else(|| {
            let (was_led_in, after_rise) =
                (self.normal.rising || self.led_in(side), self.normal.rising && !measure.falls);
            Run { side, length: 0, began: self.time, jump: 0.0, was_led_in, after_rise }
        });
        run.length += 1;
        run.jump = run.jump.max(side.sign() * (value - if run.was_led_in { previous } else { self.recent }));
        self.run = Some(run.into());

        let (level, centre) = (views[side as usize], self.normal.centre(side));
        let mut bar = gate.max(self.habit(side, TAILS_LASTING));
        // What is no known trouble, and has just been told, is news again only if it goes further.
        if measure.is_guess
            && !measure.means.is_symptom()
            && self.departure.is_none()
            && self.time - self.last_away < DAY
        {
            bar = bar.max((self.normal.furthest(side) - centre) * (1.0 + MARGIN));
        }
        let (excess, samples) = (level - centre, self.samples_that_last());
        // Where single samples often go this far, a few in a row may be chance.
        let is_spiky = side == Side::High && samples > 1 && self.normal.tail(Side::Spike).often_reaches(level);
        let has_lasted = run.length >= if is_spiky { 2 * samples } else { samples }
            && (samples == 1 || self.time - run.began >= HOLD || excess >= STRONG * bar);
        let least_jump = (SUDDEN * excess).max(gate * if run.was_led_in { GATES_AFTER_A_LEAD_IN } else { 1.0 });
        if is_welcome(side, measure) || excess <= bar || !has_lasted || !(measure.is_harm() || run.jump >= least_jump) {
            return;
        }
        if side == Side::Low && run.after_rise && value > OUTAGE * median {
            // The drop of a sawtooth.
            self.normal.excuse(side, level);
        } else {
            let (now, departure) = (self.time, self.depart(side, None, (excess, bar), measure));
            (departure.began, departure.lasted) = (run.began, now - run.began);
        }
    }

    /// Whether one sample may be enough to go by.
    pub(super) fn can_judge_briefly(&self) -> bool {
        self.departure.is_none() && self.time - self.born > MATURE && self.time - self.last_away > REST
    }

    /// One sample, or a spell of them, that is higher than any habit.
    pub(super) fn judge_peak(&mut self, value: f64, views: &Views, measure: &Measure) {
        let (median, up, down) = (self.normal.median, self.normal.spread(Side::High), self.normal.spread(Side::Low));
        let least_change = self.least_change(measure);
        let mut gate = least_change.max(GATE * up.min(down));
        if median > 0.0 {
            // One sample of skewed noise goes far, so the gate is taken on a log scale.
            let ratio = (1.0 + up / median).min(if median > down { median / (median - down) } else { f64::INFINITY });
            gate = gate.max(median * (ratio.powf(GATE) - 1.0));
        }
        if measure.falls || self.quantum == 0.0 || value - median <= gate {
            return;
        }
        let beaten = [(Side::Spike, 1.0), (Side::Busy, SPELL_CHANGE)].into_iter().find_map(|(view, share)| {
            let (excess, bar) =
                (views[view as usize] - median, self.habit(view, TAILS_BRIEF).max(least_change * share));
            (excess > bar).then_some((view, excess, bar))
        });
        let steps = self.values().zip(self.values().skip(1)).map(|(after, before)| after - before);
        let leap = steps.fold(f64::MIN, f64::max);
        let is_sudden = !self.led_in(Side::High) || leap >= gate.max(SUDDEN * (value - median));
        if let Some((view, excess, bar)) = beaten.filter(|_| is_sudden) {
            self.depart(view, None, (excess, bar), measure);
        }
    }

    /// A step that is larger than any habit. In a smooth series it shows faults that stay within the daily range.
    pub(super) fn judge_step(&mut self, previous: f64, views: &Views, measure: &Measure) {
        for view in [Side::Jump, Side::Drop] {
            let (step, bar) = (views[view as usize], self.habit(view, TAILS_BRIEF).max(self.least_change(measure)));
            if step > bar && !is_welcome(view, measure) {
                self.depart(view, Some(previous), (step, bar), measure);
            }
        }
    }

    /// A level that it does not have at this hour. It need not come suddenly, since a rise that is missing never does.
    pub(super) fn judge_for_the_hour(&mut self, band: Band, views: &Views, measure: &Measure) {
        for (view, usual) in [(Side::Above, f64::from(band.high)), (Side::Below, f64::from(band.low))] {
            let excess = views[view as usize];
            if excess <= 0.0 || is_welcome(view, measure) || !self.normal.tail(view).is_full() {
                continue;
            }
            // A count varies by its root, by chance alone.
            let is_a_count = self.values().all(|value| value.fract() == 0.0);
            let by_chance = if is_a_count { GATE * usual.abs().sqrt() } else { 0.0 };
            let least = usual.abs() * if measure.is_harm() { 1.0 } else { OFF_SEASON };
            let bar = self.habit(view, TAILS_BRIEF).max(self.least_change(measure)).max(by_chance).max(least);
            if excess > bar {
                self.depart(view, Some(usual), (excess, bar), measure);
            }
        }
    }

    fn depart(
        &mut self,
        view: Side,
        left: Option<f64>,
        (excess, bar): (f64, f64),
        measure: &Measure,
    ) -> &mut Departure {
        let (strength, severe) = ((excess / bar).min(100.0), measure.is_harm() && excess >= STRONG * bar);
        self.last_away = self.time;
        let (began, back_within) = (self.time, CLEAR * bar);
        self.departure.insert(Box::new(Departure {
            view,
            began,
            strength,
            lasted: 0.0,
            is_daily: false,
            left,
            back_within,
            severe,
            calm: (0, 0.0),
        }))
    }

    /// Whether users would go on suffering if this value were taken for normal.
    pub(super) fn is_harmful(&self, view: Side, value: f64, measure: &Measure) -> bool {
        let seconds = |value: f64| value * f64::from(measure.scale.unwrap_or_default());
        match measure.means {
            _ if view.is_upward() == measure.falls => false,
            Means::Latency => Measure::is_lasting_harm(value / self.usual(), seconds(value - self.usual())),
            means => means.is_symptom(),
        }
    }
}
