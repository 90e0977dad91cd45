//! What a series usually does, and whether it is away from that. Its level is not learned while it is away. Times are
//! seconds.

use serde::{Deserialize, Serialize, Serializer};

use super::departure::{Departure, HOLD, Run};
use super::normal::{Normal, Side, Views, WARM};
use super::spells::Spells;
use super::tail::NONE;
use super::window::Window;
use crate::domain::{Means, Measure, Purpose};
use crate::system::season::{Band, Season};

/// Samples in a row to depart, and to return; but no more than cover the second.
pub const RUN: usize = 3;
const LONG_ENOUGH: f64 = 900.0;
/// A count must move by this many of its smallest steps.
const QUANTA: f64 = 6.0;
/// One move may take this long, since rates are often averaged over minutes.
const ONE_MOVE: f64 = 300.0;
/// It must stay back this long.
const CLEAR_HOLD: f64 = 15.0;
/// A level that lasts this long is the new normal, unless it is harm.
pub const ACCEPT: f64 = 6.0 * 3600.0;
const HOUR: f64 = 3600.0;
/// An hour stays open this long after a departure, so that a relapse counts once. A step is news for as long.
const EPISODE: f64 = 1800.0;
/// Samples so far apart each cover minutes.
const COARSE: f64 = 240.0;
/// The samples of a spell.
const SPELL: usize = 16;

/// The latest samples, each with the seconds since the one before. They are stored as pairs, newest first.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(from = "Vec<(f32, f32)>")]
struct Latest {
    values: Window<{ SPELL + 1 }>,
    gaps: Window<{ SPELL + 1 }>,
}

impl From<Vec<(f32, f32)>> for Latest {
    fn from(stored: Vec<(f32, f32)>) -> Latest {
        let pairs = stored.iter().rev();
        Latest { values: pairs.clone().map(|(value, _)| *value).collect(), gaps: pairs.map(|(_, gap)| *gap).collect() }
    }
}

impl Serialize for Latest {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.values.iter().zip(self.gaps.iter()).rev())
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Baseline {
    pub normal: Normal,
    pub(super) departure: Option<Box<Departure>>,
    pub born: f64,
    latest: Latest,
    pub(super) time: f64,
    pub(super) seen: u64,
    /// The level of the last few minutes.
    pub(super) recent: f64,
    /// The smallest step seen.
    pub(super) quantum: f64,
    pub(super) run: Option<Box<Run>>,
    hour_began: f64,
    pub(super) last_away: f64,
    /// Only a series that is judged, and that outlives its first hour, has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    season: Option<Box<Season>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    spells: Option<Box<Spells>>,
}

impl Baseline {
    /// For the same series on an instance that is new at `time`.
    pub fn inherited(&self, time: f64) -> Baseline {
        let Baseline { normal, born, seen, quantum, season, spells, .. } = self.clone();
        Baseline {
            recent: normal.median,
            normal,
            born,
            seen,
            quantum,
            season,
            spells,
            time: time - 1.0,
            hour_began: time,
            ..Baseline::default()
        }
    }

    /// For a count that had nothing to count before `time`.
    pub fn of_zeros(time: f64, measure: &Measure) -> Baseline {
        let mut baseline = Baseline::default();
        (1..=2 * WARM).rev().for_each(|ago| _ = baseline.push(time - ago as f64, 0.0, measure));
        baseline
    }

    pub fn is_warm(&self) -> bool {
        self.seen > WARM as u64
    }

    pub fn value(&self) -> Option<f64> {
        self.values().next()
    }

    #[inline]
    pub fn departure(&self) -> Option<Departure> {
        self.departure.as_deref().copied()
    }

    /// Its median, or what it has departed from.
    pub fn usual(&self) -> f64 {
        self.departure().and_then(|departure| departure.left).unwrap_or(self.normal.median)
    }

    /// A guess at what it measures is no reason to overlook a change, but a unit of time is no guess.
    pub fn least_step(&self, measure: &Measure) -> f64 {
        let known = measure.least_change().filter(|_| !measure.is_guess || measure.means == Means::Latency);
        known.unwrap_or(QUANTA * self.quantum)
    }

    /// How far a value is from counting as back; not above zero when it does.
    pub fn excess(&self, value: f64) -> f64 {
        self.departure().map_or(0.0, |departure| departure.view.sign() * (value - self.usual()) - departure.back_within)
    }

    /// Of the latest samples, newest first.
    pub(super) fn values(&self) -> impl DoubleEndedIterator<Item = f64> + ExactSizeIterator + Clone {
        self.latest.values.iter().rev().map(f64::from)
    }

    fn gaps(&self) -> impl Iterator<Item = f64> {
        self.latest.gaps.iter().rev().map(f64::from)
    }

    /// The seconds that the latest `steps` samples took.
    fn span(&self, steps: usize) -> f64 {
        self.gaps().take(steps).sum()
    }

    /// How many samples in a row show that something lasts.
    pub(super) fn samples_that_last(&self) -> usize {
        let gap = self.gaps().take(RUN).fold(f64::MAX, f64::min);
        (1..RUN).find(|samples| *samples as f64 * gap >= LONG_ENOUGH).unwrap_or(RUN)
    }

    /// Returns false for a sample that is late, repeated or beyond all sense.
    pub fn push(&mut self, time: f64, value: f64, measure: &Measure) -> bool {
        if value.abs() >= 1e37 || time <= self.time {
            return false;
        }
        if self.seen == 0 {
            (self.born, self.hour_began, self.time, self.recent) = (time, time, time, value);
        }
        let (value, gap) = (f64::from(value as f32), time - std::mem::replace(&mut self.time, time));
        let previous = self.value().unwrap_or(value);
        self.latest.values.push(value as f32);
        self.latest.gaps.push(gap as f32);
        self.seen += 1;

        if measure.purpose == Purpose::Judged && time - self.born >= HOUR {
            self.season.get_or_insert_default();
        }
        let band = self.season.as_mut().and_then(|season| season.at(time));
        let is_coarse = self.latest.values.len() > SPELL && gap > 1.0 && self.span(SPELL) >= SPELL as f64 * COARSE;
        let views = self.views(value, previous, band, is_coarse);
        if self.departure.is_some() {
            self.follow(value, &views, band, measure);
            // Any other view may turn out to have shown the start of a level.
            if self.departure().is_some_and(|departure| !matches!(departure.view, Side::High | Side::Low)) {
                self.judge_lasting(value, previous, &views, measure);
            }
        } else if self.is_warm() {
            self.judge_lasting(value, previous, &views, measure);
            if is_coarse && self.can_judge_briefly() {
                self.judge_peak(value, &views, measure);
            }
            if let Some(band) = band.filter(|_| self.departure.is_none()) {
                self.judge_for_the_hour(band, &views, measure);
            }
            if is_coarse && self.can_judge_briefly() {
                self.judge_step(previous, &views, measure);
            }
        }
        self.compare_with_other_days(value, measure);
        self.recent += (value - self.recent) * (gap / ONE_MOVE).min(1.0);
        self.learn(value, previous, &views);
        true
    }

    /// What a batch job brings each night is too far out to become a habit of every hour, so it becomes one of its own
    /// hour. Failures never do.
    #[inline]
    fn compare_with_other_days(&mut self, value: f64, measure: &Measure) {
        let Some(departure) =
            self.departure.as_mut().filter(|it| it.view.is_upward() && measure.means != Means::Failures)
        else {
            return;
        };
        departure.is_daily = self.spells.get_or_insert_default().note(departure.began, departure.lasted, value);
    }

    fn views(&self, value: f64, previous: f64, band: Option<Band>, is_coarse: bool) -> Views {
        let (mut views, samples) = ([f64::from(NONE); Side::ALL.len()], self.samples_that_last());
        let mut set = |view: Side, value: f64| views[view as usize] = value;
        set(Side::Spike, value);
        if self.latest.values.len() >= samples {
            let last = self.values().take(samples);
            let (least, most) = (last.clone().fold(f64::MAX, f64::min), last.fold(f64::MIN, f64::max));
            set(Side::High, least);
            set(Side::Low, -most);
            if let Some(band) = band {
                set(Side::Above, least - f64::from(band.high));
                set(Side::Below, f64::from(band.low) - most);
            }
        }
        if is_coarse {
            set(Side::Busy, self.values().take(SPELL).sum::<f64>() / SPELL as f64);
            set(Side::Jump, value - previous);
            set(Side::Drop, previous - value);
        }
        views
    }

    /// The median of the samples that last, which no lone spike moves.
    fn level(&self, value: f64, previous: f64) -> f64 {
        match self.values().nth(2).filter(|_| self.samples_that_last() == RUN) {
            Some(third) => third.clamp(value.min(previous), value.max(previous)),
            None => value,
        }
    }

    fn learn(&mut self, value: f64, previous: f64, views: &Views) {
        if !self.departure().is_some_and(|departure| departure.severe) {
            self.normal.note_extremes(views);
            if let Some(level) = self.season.is_some().then(|| self.level(value, previous)) {
                self.season.iter_mut().for_each(|season| season.learn(level));
            }
        }
        if self.departure.is_some() {
            return;
        }
        let age = self.time - self.hour_began;
        if age >= HOUR && (self.time - self.last_away >= EPISODE || age >= 2.0 * HOUR) {
            self.normal.close_hour(age);
            self.hour_began = self.time;
        }
        if self.run.as_ref().is_none_or(|run| run.length >= RUN && self.time - run.began >= HOLD) {
            let step = (value - previous).abs().min(1.0);
            if self.run.is_none() && step > 0.0 && (self.quantum == 0.0 || step < self.quantum) {
                self.quantum = step;
            }
            self.normal.learn(value);
        }
    }

    /// Takes a sample while it is away, which may end the departure.
    fn follow(&mut self, value: f64, views: &Views, band: Option<Band>, measure: &Measure) {
        let Some(mut departure) = self.departure() else { return };
        let (view, lasted) = (departure.view, self.time - departure.began);
        if view.is_a_step() && lasted > EPISODE {
            (self.departure, self.last_away) = (None, self.time);
            return;
        }
        let level = views[if view.is_upward() { Side::High } else { Side::Low } as usize];
        departure.strength =
            departure.strength.max(((level - view.sign() * self.usual()) / departure.bar()).min(100.0));
        departure.left = match (view, band) {
            (Side::Above, Some(band)) => Some(band.high.into()),
            (Side::Below, Some(band)) => Some(band.low.into()),
            _ => departure.left,
        };
        self.departure = Some(departure.into());
        departure.calm = match departure.calm {
            _ if self.excess(value) >= 0.0 => (0, 0.0),
            (0, _) => (1, self.time),
            (count, since) => (count + 1, since),
        };
        if departure.calm.0 == 0 {
            departure.lasted = lasted;
        }
        self.departure = Some(departure.into());
        self.last_away = self.time;

        let ((count, since), samples) = (departure.calm, self.samples_that_last());
        if count >= samples && (samples == 1 || self.time - since >= CLEAR_HOLD) {
            (self.departure, self.run) = (None, None);
        } else if lasted >= ACCEPT.max(self.span(WARM - 1)) && !self.is_harmful(view, value, measure) {
            self.accept(view, value, band);
        }
    }

    /// Takes the latest samples for the new normal. Going back to the old one will be no fault.
    fn accept(&mut self, view: Side, value: f64, band: Option<Band>) {
        let (back, step_back, for_the_hour) =
            if view.is_upward() { (Side::Low, Side::Drop, Side::Above) } else { (Side::High, Side::Jump, Side::Below) };
        self.normal.excuse(back, self.normal.centre(back));
        self.normal.excuse(step_back, (value - self.normal.median).abs());
        if let Some(band) = band {
            self.normal.excuse(for_the_hour, (value - f64::from(band.high)).max(f64::from(band.low) - value));
        }
        self.normal.start_over(self.latest.values.iter().rev().take(WARM).rev().map(f64::from));
        (self.departure, self.run) = (None, None);
    }
}
