//! The requests of one scope: the latest in buckets, and the earlier ones that were well as what is usual.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::harm::{Bar, Harm, sum_from};
use super::source::MISSED_REQUESTS;
use super::tally::Tally;
use crate::domain::{BUCKET, Bucket, Measure, Symptom};
use crate::signal::Time;

pub const SYMPTOMS: [Symptom; 2] = [Symptom::Failures, Symptom::Slowness];
/// Buckets that hold something. A backlog may bring more, until it has been judged.
const KEPT: usize = 36;
const MAX_UNJUDGED: usize = 400;
/// A bucket becomes part of the usual once it is this old, with so many after it, and is under no suspicion.
const LEARN_AFTER: Bucket = 6;
const UNLEARNED: usize = 3;
/// What was learned counts half as much after this many buckets: two hours.
const HALF_LIFE: f64 = 720.0;
/// The usual is known once it rests on so many requests, over so many buckets.
const WARM_COUNT: f64 = 15.0;
const WARM_AFTER: Bucket = 9;
/// Harm has ended after so many buckets of health.
const WELL_FOR: Bucket = 3;
/// Mild slowness that has lasted six hours is how the service is now. Failures never are.
const ACCEPT_AFTER: Bucket = 2160;
/// An ended harm is remembered as far as the evidence reaches.
const REMEMBERED: Bucket = 200;

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Track {
    /// By when the requests ended, oldest first.
    pub(super) recent: Vec<(Bucket, Tally)>,
    pub usual: Tally,
    #[serde(skip_serializing_if = "Option::is_none")]
    durations_until_known: Option<Box<Tally>>,
    /// The first and the last bucket of the usual.
    learned: Option<(Bucket, Bucket)>,
    /// Those before this are learned, or passed over.
    unlearned_from: Bucket,
    judged_to: Bucket,
    has_news: bool,
    /// In time of receipt.
    pub first_heard: Time,
    pub last_heard: Time,
    /// In the order of [`SYMPTOMS`].
    harms: [Option<Harm>; 2],
    /// When each harm before those began and ended.
    pub(super) earlier_harms: Vec<(Symptom, Bucket, Bucket)>,
}

/// What a track is judged against, beside its own past.
pub trait Context {
    /// What stands for its usual until that is known.
    fn stand_in(&self, symptom: Symptom) -> Option<&Tally>;

    /// The share of bad requests that its surroundings explain, from a bucket on. `None` explains them all.
    fn explained(&self, bar: &Bar, own: &Track, from: Bucket) -> Option<f64>;

    /// The seconds by which its median must rise.
    fn least_delay(&self) -> f64 {
        Measure::LEAST_DELAY
    }
}

impl Track {
    /// How long requests must have been well.
    pub const HOLD: Duration = Duration::from_secs(WELL_FOR as u64 * BUCKET as u64);

    /// One that knows from elsewhere how many of its requests usually fail, and how long they typically take.
    pub(crate) fn accustomed_to(usual: Tally, typical_seconds: Option<f64>, now: Bucket) -> Track {
        let durations_until_known = typical_seconds.map(|seconds| {
            // The tail is not known, so it is taken to be long.
            let mut durations = Tally::default();
            durations.time(seconds, 0.6 * usual.count);
            durations.time(20.0 * seconds, 0.4 * usual.count);
            Box::new(durations)
        });
        Track { usual, durations_until_known, learned: Some((now.saturating_sub(WARM_AFTER), now)), ..Track::default() }
    }

    #[inline]
    pub(super) fn add(&mut self, bucket: Bucket, tally: &Tally, received: Time) {
        let before = self.recent.iter().rposition(|(other, _)| *other <= bucket);
        match before {
            Some(index) if self.recent[index].0 == bucket => self.recent[index].1.add(tally),
            _ if self.recent.len() >= MAX_UNJUDGED => return,
            _ => self.recent.insert(before.map_or(0, |index| index + 1), (bucket, tally.clone())),
        }
        if self.first_heard.is_unset() {
            self.first_heard = received;
        }
        self.last_heard = received;
        self.has_news = true;
    }

    pub fn oldest(&self) -> Bucket {
        self.recent.first().map_or(0, |(bucket, _)| *bucket)
    }

    pub fn newest(&self) -> Bucket {
        self.recent.last().map_or(0, |(bucket, _)| *bucket)
    }

    pub fn since(&self, first: Bucket) -> Tally {
        sum_from(first, &self.recent)
    }

    /// Requests a second, over the buckets that are kept.
    pub fn rate(&self) -> f64 {
        self.since(0).count / f64::from(self.newest() - self.oldest() + 1) / BUCKET as f64
    }

    /// The same, of the requests that were seen and not only reckoned from a sample.
    pub fn seen_rate(&self) -> f64 {
        self.rate() / self.since(0).weight()
    }

    /// Takes the usual of the same requests in stored history, if that goes further back.
    pub(super) fn learn_from(&mut self, earlier: Track) {
        let is_younger = self.first_heard.is_unset() || self.first_heard > earlier.first_heard;
        if earlier.usual_for(Symptom::Failures).is_some() && is_younger && !self.is_harmed() {
            (self.usual, self.learned) = (earlier.usual, earlier.learned);
        }
    }

    /// Its own usual, if that is known.
    pub fn usual_for(&self, symptom: Symptom) -> Option<&Tally> {
        if let (Symptom::Slowness, Some(durations)) = (symptom, &self.durations_until_known) {
            return Some(durations);
        }
        let count = if symptom == Symptom::Failures { self.usual.count } else { self.usual.timed() };
        let is_long = self.learned.is_some_and(|(first, last)| last - first >= WARM_AFTER);
        (is_long && count >= WARM_COUNT * self.usual.weight()).then_some(&self.usual)
    }

    /// The failed share, or the median in seconds, from which it would be harm.
    pub fn normal_up_to(symptom: Symptom, usual: &Tally) -> Option<f64> {
        Bar::all(symptom, usual, Measure::LEAST_DELAY).first().map(|bar| bar.slower_than.unwrap_or(bar.harmful_share))
    }

    /// Those that last, and those that ended lately.
    pub fn harms(&self) -> impl Iterator<Item = (Symptom, &Harm)> {
        SYMPTOMS.into_iter().zip(&self.harms).filter_map(|(symptom, harm)| Some((symptom, harm.as_ref()?)))
    }

    pub fn is_harmed(&self) -> bool {
        self.harms().any(|(_, harm)| harm.ended.is_none())
    }

    /// It gets no more requests, as when its instance has been replaced.
    pub(super) fn retire(&mut self, are_served_elsewhere: bool) {
        let after = self.newest() + 1;
        for harm in self.harms.iter_mut().flatten().filter(|harm| harm.ended.is_none()) {
            (harm.ended, harm.well_from) = (Some(after), are_served_elsewhere.then_some(after));
            self.unlearned_from = after;
        }
    }

    /// For a part of the whole, whose requests others may have taken over.
    pub(super) fn is_replaced(&self, whole: &Track, least_absence: Duration) -> bool {
        let absence = whole.last_heard.since(self.last_heard);
        absence > least_absence && absence.as_secs_f64() * self.seen_rate() >= MISSED_REQUESTS
    }

    pub(super) fn retire_if_replaced(&mut self, whole: &Track, least_absence: Duration) {
        if self.is_harmed() && self.is_replaced(whole, least_absence) {
            self.retire(true);
        }
    }

    /// A rare operation takes minutes to prove its health alone. If it suffered only while the whole did, and has had
    /// none but good requests since, the whole's recovery is its own.
    pub(super) fn recover_with(&mut self, whole: &Track) {
        for (own, shared) in self.harms.iter_mut().zip(&whole.harms) {
            let (Some(own), Some(shared)) = (own.as_mut().filter(|own| own.ended.is_none()), shared) else { continue };
            let Some(ended) = shared.ended.filter(|ended| own.onset + WELL_FOR >= shared.onset && own.onset < *ended)
            else {
                continue;
            };
            let (count, bad) = own.bar.read(&sum_from(ended, &self.recent));
            if count > 0.0 && bad == 0.0 {
                own.ended = Some(ended);
                own.well_from = Some(ended);
                own.latest_share = 0.0;
                self.unlearned_from = self.unlearned_from.max(ended);
            }
        }
    }

    /// Goes through the new buckets in their order, so that a backlog is judged as it would have been live.
    pub(super) fn advance(&mut self, symptoms: &[Symptom], context: &impl Context) {
        if !std::mem::take(&mut self.has_news) {
            return;
        }
        self.accept_lasting_slowness();
        let first = self.recent.partition_point(|(bucket, _)| *bucket < self.judged_to);
        for end in first + 1..=self.recent.len() {
            let suspected = symptoms.iter().filter_map(|symptom| self.judge(*symptom, end, context)).min();
            if !self.is_harmed() {
                self.learn(end, suspected);
            }
        }
        self.judged_to = self.newest();
        self.durations_until_known.take_if(|durations| self.usual.timed() >= durations.timed());
        self.recent.drain(..self.recent.len().saturating_sub(KEPT));
        let oldest = self.judged_to.saturating_sub(REMEMBERED);
        self.earlier_harms.retain(|(.., ended)| *ended >= oldest);
        for harm in &mut self.harms {
            harm.take_if(|harm| harm.ended.is_some_and(|ended| ended < oldest));
        }
    }

    fn accept_lasting_slowness(&mut self) {
        let newest = self.newest();
        let [failures, slowness] = &mut self.harms;
        let is_failing = failures.as_ref().is_some_and(|harm| harm.ended.is_none());
        let lasting = slowness.as_mut().filter(|harm| harm.ended.is_none() && newest >= harm.onset + ACCEPT_AFTER);
        if let Some(harm) = lasting.filter(|harm| !is_failing && harm.is_mild()) {
            harm.ended = Some(newest + 1);
            self.unlearned_from = newest + 1;
            self.usual = sum_from(0, &self.recent);
            self.durations_until_known = None;
        }
    }

    /// Judges the buckets before the index `end`. Returns from where on they are under suspicion.
    fn judge(&mut self, symptom: Symptom, end: usize, context: &impl Context) -> Option<Bucket> {
        let buckets = &self.recent[..end];
        let newest = buckets.last()?.0;
        let mut first = self.unlearned_from;
        if let Some(harm) = &mut self.harms[symptom as usize] {
            if let Some(ended) = harm.ended {
                first = first.max(ended);
            } else {
                if harm.update(buckets) {
                    harm.seen_at = self.last_heard;
                }
                harm.ended = harm.well_from.filter(|from| newest - from >= WELL_FOR);
                self.unlearned_from = self.unlearned_from.max(harm.ended.unwrap_or_default());
                return None;
            }
        }
        let unlearned = &buckets[buckets.partition_point(|(bucket, _)| *bucket < first)..];
        let usual = self.usual_for(symptom).or(context.stand_in(symptom))?;
        let mut suspected = None::<Bucket>;
        for bar in Bar::all(symptom, usual, context.least_delay()) {
            let Some(suspicion) = bar.suspicion(unlearned) else { continue };
            let explained = if suspicion.is_harm { context.explained(&bar, self, suspicion.from) } else { Some(0.0) };
            let suspicion = explained.map_or(Some(suspicion), |share| bar.expecting(share).suspicion(unlearned));
            let Some(suspicion) = suspicion else { continue };
            if suspicion.is_harm && explained.is_some() {
                let seconds = (0.0, usual.quantile(0.5).unwrap_or_default());
                let (onset, seen_at) = (suspicion.from, self.last_heard);
                let mut harm =
                    Harm { bar, onset, share: 1.0, latest_share: 1.0, seconds, seen_at, well_from: None, ended: None };
                harm.measure(buckets);
                harm.update(buckets);
                let earlier = self.harms[symptom as usize].replace(harm);
                self.earlier_harms.extend(earlier.and_then(|it| Some((symptom, it.onset, it.ended?))));
                return None;
            }
            suspected = Some(suspected.map_or(suspicion.from, |earlier| earlier.min(suspicion.from)));
        }
        suspected
    }

    fn learn(&mut self, end: usize, suspected: Option<Bucket>) {
        let newest = self.recent[end - 1].0;
        let is_warm = self.usual_for(Symptom::Failures).is_some();
        let (left_out, age) = if is_warm { (UNLEARNED, LEARN_AFTER) } else { (1, 1) };
        for (bucket, tally) in &self.recent[..end.saturating_sub(left_out)] {
            if *bucket < self.unlearned_from || newest - bucket < age || suspected.is_some_and(|from| *bucket >= from) {
                continue;
            }
            let (first, last) = self.learned.unwrap_or((*bucket, *bucket));
            // A rare scope keeps enough of its past to be judged by.
            if self.usual.count > 20.0 * WARM_COUNT * self.usual.weight() {
                self.usual.scale(0.5_f64.powf(f64::from(bucket.saturating_sub(last)) / HALF_LIFE).max(0.5));
            }
            self.usual.add(tally);
            self.learned = Some((first, last.max(*bucket)));
            self.unlearned_from = bucket + 1;
        }
    }
}
