//! The requests that one span stream, metric or access log shows: as a whole, and by operation, instance and version.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::harm::Bar;
use super::tally::Tally;
use super::track::{Context, SYMPTOMS, Track};
use super::trial::Trial;
use crate::domain::{Bucket, Scope, Symptom};
use crate::signal::Time;
use crate::system::{Budget, Cadence, Throughput};

/// Of each kind of part, so that paths with ids in them leave room for the instances.
const MAX_PARTS: usize = 200;
/// A new process is slow while it loads its code and fills its caches.
pub(super) const WARMS_UP_FOR: Duration = Duration::from_secs(120);
/// In its first buckets it is so slow that it would drag down the whole.
const COLD_FOR: Bucket = 3;
/// A replica or a version has left once it has missed so many requests while others served them.
pub(super) const MISSED_REQUESTS: f64 = 10.0;
pub(super) const LEFT_AFTER: Duration = Duration::from_secs(20);
/// An operation that nobody asks for shows neither harm nor health.
const GONE_AFTER: Duration = Duration::from_secs(1800);
const KEEP_IDLE: Duration = Duration::from_secs(86_400);

/// Whose requests they are. A name that is not known is empty.
#[derive(Debug, Clone, Copy, Default)]
pub struct Whose<'a> {
    pub operation: &'a str,
    pub instance: &'a str,
    pub version: &'a str,
}

pub(super) type Tracks = BTreeMap<String, Track>;

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Source {
    pub whole: Track,
    pub operations: Tracks,
    pub instances: Tracks,
    pub versions: Tracks,
    pub throughput: Throughput,
    /// When it reported, even that there had been no request.
    pub heard: Cadence,
    /// It tells failures from successes, or times its requests.
    pub shows_harm: bool,
    /// It is a metric that is not sent while it has nothing to count.
    pub is_delta: bool,
    /// By when each deploy began.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub trials: BTreeMap<Time, Trial>,
    /// By objective: the requests that are not yet in its ledger, and the bad ones among them.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(in crate::system) metered: BTreeMap<String, (f64, f64)>,
}

#[inline]
pub(super) fn add_to(tracks: &mut Tracks, name: &str, room: &mut Budget, add: impl FnOnce(&mut Track)) {
    if let Some(track) = tracks.get_mut(name) {
        add(track);
    } else if !name.is_empty() && tracks.len() < MAX_PARTS && room.take(tracks.len()) {
        add(tracks.entry(name.into()).or_default());
    }
}

/// Judged by its own past alone.
pub(super) struct Alone;

impl Context for Alone {
    fn stand_in(&self, _: Symptom) -> Option<&Tally> {
        None
    }

    fn explained(&self, _: &Bar, _: &Track, _: Bucket) -> Option<f64> {
        Some(0.0)
    }
}

/// The whole is no worse for being asked more often what was always slow.
struct Mix<'s>(&'s Tracks);

impl Context for Mix<'_> {
    fn stand_in(&self, _: Symptom) -> Option<&Tally> {
        None
    }

    fn explained(&self, bar: &Bar, whole: &Track, from: Bucket) -> Option<f64> {
        let symptom = if bar.slower_than.is_some() { Symptom::Slowness } else { Symptom::Failures };
        let expected = self.0.values().map(|operation| {
            let (count, bad) = bar.read(&operation.since(from));
            match operation.usual_for(symptom).map(|usual| bar.read(usual)) {
                Some((usual_count, usual_bad)) => count * usual_bad / usual_count,
                // Nobody knows how long a new operation should take, but none should fail.
                None if symptom == Symptom::Slowness => bad,
                None => 0.0,
            }
        });
        Some(expected.sum::<f64>() / bar.read(&whole.since(from)).0)
    }
}

struct Operation<'s>(&'s Track);

impl Context for Operation<'_> {
    fn stand_in(&self, symptom: Symptom) -> Option<&Tally> {
        if symptom == Symptom::Failures { self.0.usual_for(symptom) } else { None }
    }

    fn explained(&self, _: &Bar, _: &Track, _: Bucket) -> Option<f64> {
        Some(0.0)
    }
}

/// An instance or a version is harmed only if it fares worse than the rest of the whole does meanwhile.
struct Peer<'s>(&'s Track);

impl Context for Peer<'_> {
    fn stand_in(&self, symptom: Symptom) -> Option<&Tally> {
        self.0.usual_for(symptom)
    }

    fn explained(&self, bar: &Bar, own: &Track, from: Bucket) -> Option<f64> {
        let is_warming_up = bar.slower_than.is_some() && own.last_heard.since(own.first_heard) < WARMS_UP_FOR;
        let from = from.max(self.0.recent.first()?.0);
        let (all, own) = (bar.read(&self.0.since(from)), bar.read(&own.since(from)));
        let (count, bad) = (all.0 - own.0, all.1 - own.1);
        (count >= MISSED_REQUESTS && !is_warming_up).then(|| bad / count)
    }
}

impl Source {
    #[inline]
    pub(super) fn add(&mut self, whose: Whose, bucket: Bucket, tally: &Tally, received: Time, room: &mut Budget) {
        self.heard.hear(received);
        if tally.count <= 0.0 {
            return;
        }
        self.throughput.count(tally.count);
        let (mut is_cold, mut instance_since) = (false, Time::UNSET);
        add_to(&mut self.instances, whose.instance, room, |track| {
            track.add(bucket, tally, received);
            (is_cold, instance_since) = (bucket < track.oldest() + COLD_FOR, track.first_heard);
        });
        // Where no instance lives long, cold is how the service usually is.
        let is_old = |track: &Track| track.last_heard.since(track.first_heard) >= WARMS_UP_FOR;
        let untimed = (is_cold && self.instances.values().any(is_old)).then(|| tally.untimed());
        let tally = untimed.as_ref().unwrap_or(tally);
        self.whole.add(bucket, tally, received);
        for trial in self.trials.values_mut().filter(|trial| trial.covers(&whose, instance_since)) {
            trial.add(bucket, tally, received);
        }
        let parts = [(&mut self.operations, whose.operation), (&mut self.versions, whose.version)];
        for (tracks, name) in parts {
            add_to(tracks, name, room, |track| track.add(bucket, tally, received));
        }
    }

    pub(super) fn advance(&mut self) {
        self.whole.advance(&SYMPTOMS, &Mix(&self.operations));
        let whole = &self.whole;
        self.throughput.weight = whole.usual.weight();
        for operation in self.operations.values_mut() {
            operation.advance(&SYMPTOMS, &Operation(whole));
            operation.recover_with(whole);
            if whole.last_heard.since(operation.last_heard) > GONE_AFTER {
                operation.retire(false);
            }
        }
        let least_absence = LEFT_AFTER.max(self.heard.gap().unwrap_or_default() * 3);
        for peer in self.instances.values_mut().chain(self.versions.values_mut()) {
            peer.advance(&SYMPTOMS, &Peer(whole));
            peer.retire_if_replaced(whole, least_absence);
        }
        for trial in self.trials.values_mut() {
            trial.advance(whole, least_absence);
        }
    }

    pub(in crate::system) fn learn_from(&mut self, earlier: Source) {
        self.whole.learn_from(earlier.whole);
        self.throughput.learn_from(earlier.throughput);
        for (name, track) in earlier.operations {
            if self.operations.len() < MAX_PARTS || self.operations.contains_key(&name) {
                let last_heard = self.whole.last_heard;
                let own = self.operations.entry(name).or_default();
                own.last_heard = own.last_heard.max(last_heard);
                own.learn_from(track);
            }
        }
    }

    /// Whether an instance that was there before a time still serves.
    pub fn has_instances_from_before(&self, time: Time) -> bool {
        self.instances.values().any(|it| it.first_heard < time && !it.is_replaced(&self.whole, LEFT_AFTER))
    }

    pub fn tracks(&self) -> impl Iterator<Item = (Scope, &Track)> {
        self.select(|_| true)
    }

    /// Those with a harm that lasts, or that ended lately.
    pub fn harmed(&self) -> impl Iterator<Item = (Scope, &Track)> {
        self.select(|track| track.harms().next().is_some())
    }

    fn select(&self, is_wanted: fn(&Track) -> bool) -> impl Iterator<Item = (Scope, &Track)> {
        let parts = [
            (Scope::Operation as fn(String) -> Scope, &self.operations),
            (Scope::Instance, &self.instances),
            (Scope::Version, &self.versions),
        ];
        let parts = parts.into_iter().flat_map(move |(scope, tracks)| {
            tracks
                .iter()
                .filter(move |(_, track)| is_wanted(track))
                .map(move |(name, track)| (scope(name.clone()), track))
        });
        is_wanted(&self.whole).then_some((Scope::Whole, &self.whole)).into_iter().chain(parts)
    }

    pub(super) fn parts_mut(&mut self) -> [&mut Tracks; 3] {
        [&mut self.operations, &mut self.instances, &mut self.versions]
    }

    pub(super) fn prune(&mut self, now: Time) {
        let is_crowded = self.operations.len() >= MAX_PARTS;
        self.operations.retain(|_, track| {
            let is_known = track.usual_for(Symptom::Failures).is_some() || track.is_harmed();
            now.since(track.last_heard) < if is_crowded && !is_known { WARMS_UP_FOR } else { KEEP_IDLE }
        });
        for tracks in [&mut self.instances, &mut self.versions] {
            let keep_for = if tracks.len() >= MAX_PARTS { WARMS_UP_FOR } else { GONE_AFTER };
            tracks.retain(|_, track| self.whole.last_heard.since(track.last_heard) < keep_for);
        }
    }
}
