//! What the bad requests of a harm share, and the good ones lack.

use super::harm::Harm;
use super::source::{Source, Tracks};
use super::track::Track;
use crate::domain::{Only, Symptom};

/// So many bad requests are no chance, and so many would have shown among the others had they fared alike.
const TELLING: f64 = 5.0;
/// The others may have this much of its share of bad requests, and of their number.
const LEFT_TO_OTHERS: f64 = 0.2;

/// A track's requests during a harm, and how many more of them are bad than usually are.
fn excess(track: &Track, symptom: Symptom, harm: &Harm) -> (f64, f64) {
    let bar = &harm.bar;
    let end = harm.ended.or(harm.well_from).unwrap_or(u32::MAX);
    let during = track.recent.iter().filter(|(bucket, _)| (harm.onset..end).contains(bucket));
    let (count, bad) = during.map(|(_, tally)| bar.read(tally)).fold((0.0, 0.0), |a, b| (a.0 + b.0, a.1 + b.1));
    // What was always slow is no worse for it. What has failed from its first request is.
    let usual = if symptom == Symptom::Slowness { track.usual_for(symptom).map(|usual| bar.read(usual)) } else { None };
    (count, bad - count * usual.map_or(bar.usual_share, |(count, bad)| bad / count))
}

/// The one part that has nearly all of the bad requests, while the others serve enough to have shown theirs.
fn only_one(parts: &Tracks, symptom: Symptom, harm: &Harm) -> Option<String> {
    let all: Vec<_> = parts.iter().map(|(name, track)| (name, track, excess(track, symptom, harm))).collect();
    let (name, _, (count, bad)) = all.iter().max_by(|a, b| a.2.1.total_cmp(&b.2.1))?;
    let mut others = all.iter().filter(|(other, ..)| other != name);
    let (their_count, their_bad) = others.clone().fold((0.0, 0.0), |sum, (.., it)| (sum.0 + it.0, sum.1 + it.1));
    let if_alike = their_count * bad / count;
    let is_alone = their_bad <= LEFT_TO_OTHERS * bad.min(if_alike) && !others.any(|(_, track, _)| track.is_harmed());
    (*bad >= TELLING && if_alike >= TELLING && is_alone).then(|| name.to_string())
}

impl Source {
    /// Of its latest harm. The parts are held against each other, since each alone takes longer to show harm than the
    /// whole, and the busiest shows it first.
    pub(super) fn only(&self) -> Option<Only> {
        let harms = self.harmed().flat_map(|(_, track)| track.harms());
        let (symptom, harm) = harms.max_by_key(|(_, harm)| (harm.ended.is_none(), harm.onset))?;
        let [version, instance, operation] =
            [&self.versions, &self.instances, &self.operations].map(|parts| only_one(parts, symptom, harm));
        Some(Only { version, instance, operation, ..Only::default() })
    }
}
