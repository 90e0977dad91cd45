//! When requests fare worse than they usually do: by enough to matter, beyond chance, and for more than a moment.

use serde::{Deserialize, Serialize};

use super::tally::Tally;
use crate::domain::{Bucket, Measure, Scope, Symptom, seconds_text};
use crate::signal::Time;

/// Failures matter once their share has risen by this much, and to this many times the usual.
const LEAST_RISE: f64 = 0.02;
const TIMES_USUAL: f64 = 3.0;
/// For the tail and the far tail: a quantile, and the factor and the seconds by which it must rise. The
/// fewer requests it concerns, the worse it must be for them.
const TAILS: [(f64, f64, f64); 2] = [(0.95, 3.0, 0.4), (0.98, 5.0, 1.0)];
const TIMES_THE_MEDIAN: f64 = 2.0;
/// However clean its past, any service may fail this share.
const LEAST_USUAL: f64 = 0.004;
const LEAST_BAD: f64 = 5.0;
/// The log of the odds against chance. Ten thousand tests a day would pass this by chance about once in three years.
const SURE: f64 = 16.0;
/// The same for what is only looked at once: about fifty to one.
const LIKELY: f64 = 4.0;
/// Fewer requests may all have missed a rare path.
const ENOUGH_TO_PASS: f64 = 100.0;
/// Harm has lasted once so many buckets show it, the first and the last so far apart. A restart's errors do not.
const BAD_BUCKETS: usize = 3;
const LASTS: Bucket = 3;
/// Requests are well again under this share of the way from the usual to the bar, so that nothing flaps at the bar.
const CLEAR: f64 = 0.75;
/// They must be so many that this many would have been bad, had the harm gone on; but no more than the second.
const MISSING_BAD: f64 = 5.0;
const ENOUGH_WELL: f64 = 150.0;

/// What makes a request bad, and how many bad ones are harm.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Bar {
    /// In seconds. With none, a bad request is one that failed.
    pub slower_than: Option<f64>,
    pub usual_share: f64,
    pub harmful_share: f64,
    /// How many requests the usual share rests on.
    usual_count: f64,
    /// [`Tally::weight`] of those.
    #[serde(default)]
    usual_weight: f64,
}

impl Bar {
    /// The median must rise by `least_delay` seconds.
    pub fn all(symptom: Symptom, usual: &Tally, least_delay: f64) -> Vec<Bar> {
        let bar = |slower_than, harmful_share| {
            let usual_weight = usual.weight();
            let bar = Bar { slower_than, usual_share: 0.0, harmful_share, usual_count: 0.0, usual_weight };
            let (count, bad) = bar.read(usual);
            Bar { usual_count: count, ..bar }.expecting(bad / count)
        };
        if symptom == Symptom::Failures {
            return vec![bar(None, 0.0)];
        }
        let slow =
            [(0.5, TIMES_THE_MEDIAN, least_delay)].into_iter().chain(TAILS).filter_map(|(quantile, factor, rise)| {
                let seconds = usual.quantile(quantile)?;
                Some(bar(Some((seconds * factor).max(seconds + rise)), 1.0 - quantile))
            });
        slow.collect()
    }

    /// The same, where there is a reason to expect this share of bad requests.
    pub fn expecting(self, share: f64) -> Bar {
        let usual_share = share.max(self.usual_share);
        let risen = (usual_share * TIMES_USUAL).min(usual_share.midpoint(1.0)).max(usual_share + LEAST_RISE);
        Bar { usual_share, harmful_share: self.harmful_share.max(risen), ..self }
    }

    /// How many requests it can judge, and how many of those are bad.
    pub fn read(&self, tally: &Tally) -> (f64, f64) {
        match self.slower_than {
            None => (tally.count, tally.failed),
            Some(seconds) => (tally.timed(), tally.slower_than(seconds)),
        }
    }

    fn is_passed(&self, (count, bad): (f64, f64)) -> bool {
        bad > 0.0 && bad >= self.harmful_share * count
    }

    /// Whether these requests are under the bar, and too many to have come out so by luck if twice as many were bad.
    pub fn is_ruled_out_by(&self, tally: &Tally) -> bool {
        let (count, bad) = self.read(tally);
        let plainly = (2.0 * self.harmful_share).min(self.harmful_share.midpoint(1.0));
        let odds = |seen: f64, expected: f64| if seen > 0.0 { seen * (seen / count / expected).ln() } else { 0.0 };
        count >= ENOUGH_TO_PASS * tally.weight()
            && !self.is_passed((count, bad))
            && odds(bad, plainly) + odds(count - bad, 1.0 - plainly) >= LIKELY * tally.weight()
    }

    /// Whether harm may be beginning in these buckets.
    pub fn is_near(&self, buckets: &[(Bucket, Tally)]) -> bool {
        self.suspicion(buckets).is_some_and(|suspicion| suspicion.surprise >= LIKELY)
    }

    /// The log of the odds that these requests and the usual ones differ.
    fn surprise(&self, (count, bad): (f64, f64)) -> f64 {
        let likelihood = |count: f64, bad: f64| {
            [bad, count - bad]
                .into_iter()
                .filter(|part| *part > 0.0)
                .map(|part| part * (part / count).ln())
                .sum::<f64>()
        };
        let usual_bad = self.usual_share.max(LEAST_USUAL) * self.usual_count;
        if bad * self.usual_count <= usual_bad * count {
            return 0.0;
        }
        likelihood(count, bad) + likelihood(self.usual_count, usual_bad)
            - likelihood(count + self.usual_count, bad + usual_bad)
    }

    /// Of the runs that end with the last bucket, the one that passes the bar most surely.
    pub fn suspicion(&self, buckets: &[(Bucket, Tally)]) -> Option<Suspicion> {
        let mut total = (0.0, 0.0);
        let mut worst = (0.0, 0.0);
        let mut bad_buckets = 0;
        let mut last_bad = None;
        let mut best = None::<Suspicion>;
        // Sampled requests are as much evidence as their spans are, and no more.
        let mut weight = self.usual_weight;
        for (length, (bucket, tally)) in (1..).zip(buckets.iter().rev()) {
            let own = self.read(tally);
            total = (total.0 + own.0, total.1 + own.1);
            weight = weight.max(tally.weight());
            if !self.is_passed(own) {
                continue;
            }
            bad_buckets += 1;
            let (newest, distance) = *last_bad.get_or_insert((*bucket, length));
            if own.1 > worst.1 {
                worst = own;
            }
            let surprise = self.surprise(total) / weight;
            if self.is_passed(total) && best.is_none_or(|best| surprise > best.surprise) {
                let has_lasted = bad_buckets >= BAD_BUCKETS.min(length) && newest - bucket >= LASTS;
                let is_more_than_a_burst = self.surprise((total.0 - worst.0, total.1 - worst.1)) / weight >= SURE / 2.0;
                let is_sure =
                    total.1 / weight >= LEAST_BAD && surprise >= SURE && is_more_than_a_burst && distance <= 2;
                best = Some(Suspicion { from: *bucket, surprise, is_sure, is_harm: is_sure && has_lasted });
            }
        }
        best
    }
}

pub(super) fn sum_from(first: Bucket, buckets: &[(Bucket, Tally)]) -> Tally {
    let mut sum = Tally::default();
    for (_, tally) in buckets.iter().filter(|(bucket, _)| *bucket >= first) {
        sum.add(tally);
    }
    sum
}

#[derive(Debug, Clone, Copy)]
pub struct Suspicion {
    pub from: Bucket,
    pub surprise: f64,
    /// It is beyond chance, and goes on. Once it has also lasted, it is harm.
    pub is_sure: bool,
    pub is_harm: bool,
}

/// It is kept for a while after its end, as evidence and for verification.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Harm {
    pub bar: Bar,
    pub onset: Bucket,
    /// The share of bad requests from the onset on; and in the last minute, or since they have been well.
    pub share: f64,
    pub latest_share: f64,
    /// How long the bad ones take, and how long a request usually does, in seconds.
    pub seconds: (f64, f64),
    /// When requests were last received that showed it.
    pub seen_at: Time,
    /// From where on enough requests have been well.
    pub well_from: Option<Bucket>,
    pub ended: Option<Bucket>,
}

fn percent(share: f64) -> String {
    format!("{:.*}%", usize::from(share < 0.095), 100.0 * share)
}

impl Harm {
    pub fn brief(&self, scope: &Scope) -> String {
        match self.bar.slower_than {
            None => format!("{} of {scope} fail", percent(self.share)),
            Some(_) => format!("{} of {scope} take about {}", percent(self.share), seconds_text(self.seconds.0)),
        }
    }

    pub fn summary(&self, scope: &Scope) -> String {
        format!("{}; usually {}", self.brief(scope), self.usual_text())
    }

    /// How such requests fare when they are well. It follows `brief`.
    pub fn usual_text(&self) -> String {
        match self.bar.slower_than {
            None => format!("{} do", percent(self.bar.usual_share)),
            Some(_) => format!("they take {}", seconds_text(self.seconds.1)),
        }
    }

    /// Usually and now: the failed share, or about how many seconds a request takes on average.
    pub fn levels(&self) -> (f64, f64) {
        let (bad, usual) = self.seconds;
        if self.bar.slower_than.is_none() {
            (self.bar.usual_share, self.share)
        } else {
            (usual, usual + self.share * (bad - usual))
        }
    }

    /// For slowness: whether it could become how the service is.
    pub fn is_mild(&self) -> bool {
        let (bad, usual) = self.seconds;
        !Measure::is_lasting_harm(bad / usual, bad - usual)
    }

    pub fn requests_to_clear(&self) -> f64 {
        (MISSING_BAD / self.share).min(ENOUGH_WELL) * self.bar.usual_weight.max(1.0)
    }

    /// Looks at the latest buckets again. Returns whether the last of them shows the harm.
    pub fn update(&mut self, buckets: &[(Bucket, Tally)]) -> bool {
        let Some((newest, _)) = buckets.last() else { return false };
        let clear_share = self.bar.usual_share + CLEAR * (self.bar.harmful_share - self.bar.usual_share);
        let mut total = (0.0, 0.0);
        let mut well = None;
        for (bucket, tally) in buckets.iter().rev().take_while(|(bucket, _)| *bucket > self.onset) {
            let (count, bad) = self.bar.read(tally);
            total = (total.0 + count, total.1 + bad);
            if bad <= clear_share * count && total.1 <= clear_share * total.0 {
                well = Some((*bucket, total.0));
            }
        }
        self.well_from = well.filter(|(_, count)| *count >= self.requests_to_clear()).map(|(bucket, _)| bucket);
        let last_minute = sum_from(self.well_from.unwrap_or(self.onset).max(newest.saturating_sub(5)), buckets);
        self.latest_share = self.share_of(&last_minute).unwrap_or(self.latest_share);
        let is_shown = well.is_none() && self.ended.is_none();
        if is_shown {
            self.measure(buckets);
        }
        is_shown
    }

    /// How bad it has been since its onset.
    pub fn measure(&mut self, buckets: &[(Bucket, Tally)]) {
        let since_onset = sum_from(self.onset, buckets);
        if let Some(share) = self.share_of(&since_onset).filter(|share| *share > 0.0) {
            self.share = share;
            self.seconds.0 = since_onset.quantile(1.0 - share / 2.0).unwrap_or_default();
        }
    }

    fn share_of(&self, tally: &Tally) -> Option<f64> {
        let (count, bad) = self.bar.read(tally);
        (count > 0.0).then(|| bad / count)
    }
}
