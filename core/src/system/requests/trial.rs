//! The requests that a deploy serves, held against those that it replaces: beside it, or else before it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::harm::{Bar, Harm};
use super::source::{LEFT_AFTER, MISSED_REQUESTS, Source, WARMS_UP_FOR, Whose};
use super::tally::Tally;
use super::track::{Context, SYMPTOMS, Track};
use crate::domain::{BUCKET, Bucket, Symptom};
use crate::signal::Time;

/// Side by side, a smaller delay tells than against the hours before.
const LEAST_DELAY: f64 = 0.05;
/// A process that has just started may fail while it connects.
const SETTLES_IN: Bucket = 3;
const WARM_AFTER: Bucket = (WARMS_UP_FOR.as_secs() / BUCKET as u64) as Bucket;
const LATELY: Bucket = 12;
const LEAST_BEFORE: f64 = 15.0;

/// Which requests are a deploy's.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cohort {
    Version(String),
    InstancesSince(Time),
    /// Nothing tells its requests from others, so all that follow it stand for them.
    All,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Trial {
    pub cohort: Cohort,
    /// The version that it replaces, if that has a name.
    previous: String,
    /// How the requests usually fared before it, and how they did just before.
    pub before: Tally,
    lately: Tally,
    track: Track,
    first: Option<Bucket>,
    /// Its requests from when it has settled, and from when it is warm.
    settled: Tally,
    warm: Tally,
}

struct Against<'t> {
    before: &'t Tally,
    lately: &'t Tally,
    whole: &'t Track,
    first: Bucket,
}

/// How many of the requests that others served from a bucket on can be judged, and how many of those are bad.
fn beside(bar: &Bar, own: &Track, whole: &Track, from: Bucket) -> Option<(f64, f64)> {
    let from = from.max(whole.oldest()).max(own.oldest());
    let (all, own) = (bar.read(&whole.since(from)), bar.read(&own.since(from)));
    Some((all.0 - own.0, all.1 - own.1)).filter(|(count, _)| *count >= MISSED_REQUESTS)
}

impl Context for Against<'_> {
    fn stand_in(&self, symptom: Symptom) -> Option<&Tally> {
        let count = if symptom == Symptom::Failures { self.before.count } else { self.before.timed() };
        (count >= LEAST_BEFORE).then_some(self.before)
    }

    fn explained(&self, bar: &Bar, own: &Track, from: Bucket) -> Option<f64> {
        if bar.slower_than.is_some() && own.newest() <= self.first + WARM_AFTER {
            return None;
        }
        let (count, bad) = beside(bar, own, self.whole, from).unwrap_or(bar.read(self.lately));
        Some(if count > 0.0 { bad / count } else { 0.0 })
    }

    fn least_delay(&self) -> f64 {
        LEAST_DELAY
    }
}

impl Trial {
    pub fn begin(source: &Source, previous: &str) -> Trial {
        let old = source.versions.get(previous).unwrap_or(&source.whole);
        let usual = [old, &source.whole].into_iter().find_map(|track| track.usual_for(Symptom::Failures));
        Trial {
            cohort: Cohort::All,
            previous: previous.into(),
            before: usual.cloned().unwrap_or_else(|| old.since(0)),
            lately: old.since(old.newest().saturating_sub(LATELY)),
            track: Track::default(),
            first: None,
            settled: Tally::default(),
            warm: Tally::default(),
        }
    }

    /// Starts over with what has turned out to be its requests, and with those of them that have been `served` so far.
    pub fn narrow<'t>(&mut self, cohort: Cohort, served: impl Iterator<Item = &'t Track>) {
        self.cohort = cohort;
        self.track = Track::default();
        self.first = None;
        self.settled = Tally::default();
        self.warm = Tally::default();
        let mut earlier: Vec<_> = served.flat_map(|track| track.recent.iter().map(move |it| (it, track))).collect();
        earlier.sort_by_key(|((bucket, _), _)| *bucket);
        for ((bucket, tally), track) in earlier {
            self.add(*bucket, tally, track.last_heard);
        }
    }

    /// `instance_since` is when the instance that served them was first heard.
    pub(super) fn covers(&self, whose: &Whose, instance_since: Time) -> bool {
        match &self.cohort {
            Cohort::Version(version) => whose.version == version,
            // Any other version is another deploy's.
            Cohort::InstancesSince(since) => {
                instance_since >= *since && (self.previous.is_empty() || whose.version == self.previous)
            }
            Cohort::All => true,
        }
    }

    pub(super) fn add(&mut self, bucket: Bucket, tally: &Tally, received: Time) {
        let age = bucket.saturating_sub(*self.first.get_or_insert(bucket));
        self.track.add(bucket, tally, received);
        for (from, sum) in [(SETTLES_IN, &mut self.settled), (WARM_AFTER, &mut self.warm)] {
            if age >= from {
                sum.add(tally);
            }
        }
    }

    pub(super) fn advance(&mut self, whole: &Track, least_absence: Duration) {
        let mut track = std::mem::take(&mut self.track);
        track.advance(&SYMPTOMS, &self.against(whole));
        self.track = track;
        self.track.retire_if_replaced(whole, least_absence);
    }

    /// How long it has served.
    pub fn age(&self) -> Duration {
        self.age_at(self.track.newest())
    }

    pub fn age_at(&self, bucket: Bucket) -> Duration {
        Duration::from_secs(u64::from(self.first.map_or(0, |first| bucket.saturating_sub(first))) * BUCKET as u64)
    }

    pub fn served(&self) -> Tally {
        if self.settled.count > 0.0 { self.settled.clone() } else { self.track.since(0) }
    }

    pub fn has_a_reference(&self) -> bool {
        self.before.count >= LEAST_BEFORE
    }

    /// One that lasts goes before one that has ended.
    pub fn harm(&self) -> Option<&Harm> {
        self.track.harms().map(|(_, harm)| harm).min_by_key(|harm| harm.ended.is_some())
    }

    /// Whether others have gone on serving without it.
    pub fn has_left(&self, whole: &Track) -> bool {
        self.first.is_some() && self.track.is_replaced(whole, LEFT_AFTER)
    }

    /// Its last requests, if they failed beyond doubt, though not yet for as long as harm must last.
    pub fn last_failures(&self, whole: &Track) -> Option<Tally> {
        if !self.has_a_reference() {
            return None;
        }
        let bar = Bar::all(Symptom::Failures, &self.before, LEAST_DELAY).pop()?;
        let explained = self.against(whole).explained(&bar, &self.track, bar.suspicion(&self.track.recent)?.from)?;
        let suspicion = bar.expecting(explained).suspicion(&self.track.recent).filter(|it| it.is_sure)?;
        Some(self.track.since(suspicion.from))
    }

    fn against<'t>(&'t self, whole: &'t Track) -> Against<'t> {
        Against { before: &self.before, lately: &self.lately, whole, first: self.first.unwrap_or_default() }
    }

    /// Whether others served beside it while it was harmed, and fared better.
    pub fn has_a_control(&self, harm: &Harm, whole: &Track) -> bool {
        beside(&harm.bar, &self.track, whole, harm.onset).is_some()
    }

    /// Whether it has served enough for any harm to have shown, and shows no sign of one now.
    pub fn is_sound(&self) -> bool {
        let latest = &self.track.recent[self.track.recent.len().saturating_sub(SETTLES_IN as usize + 1)..];
        let mut bars = SYMPTOMS.into_iter().flat_map(|symptom| Bar::all(symptom, &self.before, LEAST_DELAY));
        self.has_a_reference()
            && bars.all(|bar| {
                (bar.is_ruled_out_by(&self.settled) || bar.is_ruled_out_by(&self.warm)) && !bar.is_near(latest)
            })
    }
}
