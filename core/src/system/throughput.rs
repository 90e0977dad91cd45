//! Work that used to flow, and has all but stopped: at once, or by a long slide. Also work that fails to come at its hour.

use std::collections::VecDeque;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::season::Season;
use crate::domain::number_text;
use crate::signal::Time;

/// A sample covers at least this long, and two of a metric's intervals, since exporters send in lumps.
const LEAST_SAMPLE: Duration = Duration::from_secs(15);
const SAMPLES: usize = 24;
/// The level of the last minutes is known from so many samples, over so long. It is their lower fifth, so that work
/// which comes in bursts has none.
const LEAST_SAMPLES: usize = 5;
const LEAST_KNOWN: Duration = Duration::from_secs(240);
/// The lowest sample of each of so many stretches is kept. All but the last two give the level before a slide.
const STRETCH: Duration = Duration::from_secs(900);
const STRETCHES: usize = 5;
/// It has stopped under this share of its level, and is back above the second. An evening takes less away.
const STOPPED: f64 = 0.1;
const BACK: f64 = 0.3;
/// The same two shares of the least that is usual at the hour. A day may begin late, so it must last this long.
const MISSING: f64 = 0.33;
const COME: f64 = 0.5;
const LEAST_ABSENCE: Duration = Duration::from_secs(900);
/// So much must be missing, over so long, that neither chance nor a late export explains it.
const LEAST_MISSING: f64 = 50.0;
const LEAST_PAUSE: Duration = Duration::from_secs(45);
/// A pause is a habit if one nearly as long came at that time of another day, or twice within a day.
const PAUSES: usize = 16;
const NEARLY: f64 = 1.5;
const SAME_TIME: i64 = 1800;
const DAY: Duration = Duration::from_secs(86_400);

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Fall {
    pub since: Time,
    /// Each a second.
    pub usual: f64,
    pub rate: f64,
    pub is_sure: bool,
    /// It is low only for the hour, and `usual` follows the hours.
    #[serde(default)]
    pub is_for_the_hour: bool,
    /// The start of the first sample that was back.
    pub back_since: Option<Time>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Throughput {
    pub first_sampled: Time,
    pub sampled_to: Time,
    /// The last sample, and how long it was.
    pub latest: (f64, Duration),
    counted: f64,
    rates: VecDeque<f32>,
    /// When each stretch began, and its lowest rate.
    lows: VecDeque<(Time, f32)>,
    pub fall: Option<Fall>,
    /// When each began and ended.
    pauses: VecDeque<(Time, Time)>,
    season: Season,
    /// How many requests each one that is seen stands for, where they are sampled.
    #[serde(skip)]
    pub(super) weight: f64,
}

impl Fall {
    pub fn summary(&self, what: &str) -> String {
        let (rate, usual) = (number_text(self.rate.min(self.usual * self.shares().1)), number_text(self.usual));
        if self.is_for_the_hour {
            format!("{what} run at {rate} a second, and at this hour usually at {usual} or more")
        } else {
            format!("{what} fell to {rate} a second, from {usual} or more")
        }
    }

    pub fn brief(&self, what: &str) -> String {
        let missing = 100.0 * (1.0 - (self.rate / self.usual).min(self.shares().1));
        format!("{missing:.0}% of {what} are missing")
    }

    /// Of the usual: under which it begins, and above which it ends.
    fn shares(&self) -> (f64, f64) {
        if self.is_for_the_hour { (MISSING, COME) } else { (STOPPED, BACK) }
    }
}

impl Throughput {
    pub fn sure_fall(&self) -> Option<Fall> {
        self.fall.filter(|fall| fall.is_sure)
    }

    #[inline]
    pub fn count(&mut self, more: f64) {
        self.counted += more;
    }

    /// All up to `now` has been counted. A metric says how often it reports.
    pub fn advance(&mut self, now: Time, interval: Duration, listening_since: Time) {
        if self.sampled_to.is_unset() || self.sampled_to < listening_since {
            self.sampled_to = now.max(listening_since);
            self.counted = 0.0;
            self.fall.take_if(|fall| !fall.is_sure);
            return;
        }
        let (began, length) = (self.sampled_to, now.since(self.sampled_to));
        if length < LEAST_SAMPLE.max(interval.mul_f64(1.9)) {
            return;
        }
        if self.first_sampled.is_unset() {
            self.first_sampled = began;
        }
        let rate = std::mem::take(&mut self.counted) / length.as_secs_f64();
        self.sampled_to = now;
        self.latest = (rate, length);
        let for_the_hour = self.season.at(now.secs() as f64).map(|band| f64::from(band.low));
        if self.sure_fall().is_none() {
            self.season.learn(rate);
        }
        let fall = |usual, is_for_the_hour| {
            let fall = Fall { since: began, usual, rate, is_sure: false, is_for_the_hour, back_since: None };
            (rate < fall.shares().0 * usual).then_some(fall)
        };
        let stop = || fall(self.level()?, false);
        let fall = match self.fall {
            // What was only low may go on to stop.
            Some(low) if low.is_for_the_hour && !low.is_sure && stop().is_some() => stop(),
            Some(low) if low.is_for_the_hour => Some(Fall { usual: for_the_hour.unwrap_or_default(), ..low }),
            known => known.or_else(stop).or_else(|| fall(for_the_hour?, true)),
        };
        match fall {
            Some(fall) => self.follow(fall, began),
            None => self.learn(rate, began),
        }
    }

    /// What it has not fallen under lately, or before a slide could have begun.
    pub fn level(&self) -> Option<f64> {
        if self.rates.len() < LEAST_SAMPLES || self.sampled_to.since(self.first_sampled) < LEAST_KNOWN {
            return None;
        }
        let mut rates: Vec<f32> = self.rates.iter().copied().collect();
        rates.sort_unstable_by(f32::total_cmp);
        let earlier = self.lows.iter().rev().skip(2).map(|(_, low)| *low).reduce(f32::min);
        Some(rates[rates.len() / 5].max(earlier.unwrap_or_default()).into())
    }

    fn learn(&mut self, rate: f64, time: Time) {
        self.rates.push_back(rate as f32);
        self.rates.drain(..self.rates.len().saturating_sub(SAMPLES));
        match self.lows.back_mut().filter(|(began, _)| time.since(*began) < STRETCH) {
            Some((_, low)) => *low = low.min(rate as f32),
            None => self.lows.push_back((time, rate as f32)),
        }
        self.lows.drain(..self.lows.len().saturating_sub(STRETCHES));
    }

    fn follow(&mut self, mut fall: Fall, began: Time) {
        let (rate, _) = self.latest;
        let length = self.sampled_to.since(fall.since);
        let is_up = rate >= fall.usual * if fall.is_sure { fall.shares().1 } else { fall.shares().0 };
        if length > DAY {
            // It has been retired, and starts over if it is used again.
            *self = Throughput { sampled_to: self.sampled_to, ..Throughput::default() };
        } else if is_up && (!fall.is_sure || fall.back_since.is_some()) {
            if length >= LEAST_PAUSE * 2 {
                self.pauses.push_back((fall.since, fall.back_since.unwrap_or(began)));
                self.pauses.drain(..self.pauses.len().saturating_sub(PAUSES));
            }
            self.fall = None;
            self.learn(rate, began);
        } else {
            fall.rate = rate;
            fall.back_since = is_up.then_some(began);
            let is_long =
                began > fall.since && length >= if fall.is_for_the_hour { LEAST_ABSENCE } else { LEAST_PAUSE };
            let missing = fall.usual * length.as_secs_f64() / self.weight.max(1.0);
            fall.is_sure |= is_long && missing >= LEAST_MISSING && !self.is_habit(&fall);
            self.fall = Some(fall);
        }
    }

    /// Takes the hours and the habits of the same work in stored history, if that goes further back.
    pub(super) fn learn_from(&mut self, earlier: Throughput) {
        if self.first_sampled.is_unset() || self.first_sampled > earlier.first_sampled {
            (self.season, self.pauses) = (earlier.season, earlier.pauses);
        }
    }

    /// When its last pause ended.
    pub fn back_since(&self) -> Time {
        self.pauses.back().map_or(Time::UNSET, |(_, ended)| *ended)
    }

    fn is_habit(&self, fall: &Fall) -> bool {
        let length = self.sampled_to.since(fall.since);
        let alike = self.pauses.iter().filter(|(began, ended)| ended.since(*began).mul_f64(NEARLY) >= length);
        let ages = alike.map(|(began, _)| fall.since.since(*began).as_secs() as i64);
        let day = DAY.as_secs() as i64;
        let is_same_time = |age: &i64| *age > day / 2 && (age + SAME_TIME) % day <= 2 * SAME_TIME;
        ages.clone().any(|age| is_same_time(&age)) || ages.filter(|age| *age < day).count() >= 2
    }
}
