//! Senders whose times are far from ours: a wrong clock, or a log with no zone.
//!
//! A backlog has old times too, but they do not keep step with the times of receipt.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::domain::duration_text;
use crate::signal::{Age, Batch, Kind, Record, Time};

/// A service's instances may be wrong in several ways.
const MAX_OFFSETS: usize = 8;
/// A sender keeps step once its times have advanced as ours did over so many batches, and for so long.
const STEADY_BATCHES: u32 = 3;
const STEADY_AFTER: Duration = Duration::from_secs(10);
/// How unevenly a sender may batch, in seconds, before it counts as another.
const JITTER: i64 = 10;
const FORGET_AFTER: Duration = Duration::from_secs(86_400);
const HOUR: i64 = 3600;
/// The zones reach this far west of UTC.
const WESTERNMOST: i64 = -12 * HOUR;

/// What a record may be used for.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Freshness {
    Fresh,
    /// It can open an incident, but may be old, so no tool runs for it unasked.
    Doubtful(Doubt),
    /// It is only evidence.
    Old,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Doubt {
    /// Its times are so many seconds ahead of ours.
    Offset(i64),
    Undated,
}

impl Doubt {
    /// It changes only with the cause, since an approval answers these very words.
    pub fn text(self) -> String {
        let Doubt::Offset(seconds) = self else {
            return "its log lines have no times and were written while Sentinel was not running, so the fault may be over"
                .into();
        };
        let rounded = Duration::from_secs((seconds.unsigned_abs() + 300) / 600 * 600);
        let side = if seconds > 0 { "ahead" } else { "behind" };
        format!(
            "its sender's times are about {} {side}, so the fault may be over; check that clock and the `timezone`",
            duration_text(rounded)
        )
    }
}

/// A run of batches whose times were equally far from ours.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
struct Offset {
    /// Of the sender's times, ahead of ours, when the run began.
    seconds: i64,
    began: Time,
    last: Time,
    batches: u32,
    is_steady: bool,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Skew {
    offsets: Vec<Offset>,
    /// When a doubtful record of each kind last came that could show a fault.
    doubted: Vec<(Kind, Time, Doubt)>,
}

/// Judges the records of one batch.
pub struct Ages<'b> {
    batch: &'b Batch<'b>,
    max_age: Duration,
    undated: Option<Age>,
    /// Worked out at the first record that is far from now: the sender's offset, if it keeps step.
    steady: Option<Option<i64>>,
}

impl<'b> Ages<'b> {
    pub fn of(batch: &'b Batch<'b>, max_age: Duration) -> Ages<'b> {
        let undated = if batch.kind == Kind::Log { batch.resource.text(Age::KEY) } else { None };
        Ages { batch, max_age, undated: undated.and_then(|age| age.parse().ok()), steady: None }
    }

    fn is_near(&self, time: Time) -> bool {
        (self.batch.received - self.max_age..=self.batch.received + self.max_age).contains(&time)
    }

    /// Moves the times of a sender that keeps step to ours.
    #[inline]
    pub fn judge(&mut self, record: &mut Record, skew: &mut Skew) -> Freshness {
        match self.undated {
            None if self.is_near(record.time) => Freshness::Fresh,
            None => self.judge_far(record, skew),
            Some(Age::Unknown) if self.is_near(record.time) => Freshness::Doubtful(Doubt::Undated),
            Some(_) => Freshness::Old,
        }
    }

    #[cold]
    fn judge_far(&mut self, record: &mut Record, skew: &mut Skew) -> Freshness {
        let received = self.batch.received;
        if self.steady.is_none() {
            let far = self.batch.records().flatten().map(|record| record.time).filter(|time| !self.is_near(*time));
            let (oldest, newest) = far.fold((record.time, record.time), |(a, b), time| (a.min(time), b.max(time)));
            // Only a line of text can have been read in the wrong zone.
            let is_text = self.batch.kind == Kind::Log && self.batch.source != "otlp";
            let is_burst = is_text && newest.secs() - oldest.secs() <= JITTER;
            self.steady = Some(skew.hear(newest.secs() - received.secs(), received, is_burst));
        }
        let Some(seconds) = self.steady.flatten() else {
            let ahead = record.time.secs() - received.secs();
            return if ahead > 0 { Freshness::Doubtful(Doubt::Offset(ahead)) } else { Freshness::Old };
        };
        let shifted = |time: Time| Time::from_nanos(time.nanos().saturating_sub(seconds.saturating_mul(1_000_000_000)));
        record.time = shifted(record.time);
        if !record.start.is_unset() {
            record.start = shifted(record.start);
        }
        if !self.is_near(record.time) {
            Freshness::Old
        } else if seconds < 0 {
            // A pipeline that lags steadily looks just like a slow clock. None runs ahead.
            Freshness::Doubtful(Doubt::Offset(seconds))
        } else {
            Freshness::Fresh
        }
    }
}

impl Skew {
    /// Takes how far a batch's newest time is ahead. Returns its sender's offset, if that keeps step.
    fn hear(&mut self, seconds: i64, received: Time, is_burst_of_lines: bool) -> Option<i64> {
        let follows_a_pause = self.offsets.iter().all(|offset| received.since(offset.last) >= STEADY_AFTER);
        let fits = |offset: &&mut Offset| {
            let allowed = if offset.is_steady { 6 * JITTER } else { JITTER };
            (seconds - offset.seconds).abs() <= allowed
        };
        if let Some(offset) = self.offsets.iter_mut().filter(fits).max_by_key(|offset| offset.is_steady) {
            let lasted = received.since(offset.began);
            // A backlog that is sent faster than it was written gains on us.
            let keeps_step = (seconds - offset.seconds).unsigned_abs() <= lasted.as_secs() / 5;
            offset.last = received;
            offset.batches = offset.batches.saturating_add(1);
            offset.is_steady |= keeps_step && lasted >= STEADY_AFTER && offset.batches >= STEADY_BATCHES;
            return offset.is_steady.then_some(offset.seconds);
        }
        if self.offsets.len() >= MAX_OFFSETS {
            self.offsets.sort_by_key(|offset| std::cmp::Reverse((offset.is_steady, offset.last)));
            self.offsets.pop();
        }
        // A program that logs only when it fails never shows its pace. Whole hours behind, to the second, is a zone.
        let is_zone = (WESTERNMOST - JITTER..0).contains(&seconds) && (-seconds + 1).rem_euclid(HOUR) <= JITTER;
        let is_steady = is_burst_of_lines && follows_a_pause && is_zone;
        self.offsets.push(Offset { seconds, began: received, last: received, batches: 1, is_steady });
        is_steady.then_some(seconds)
    }

    /// The doubt about the records of some kinds that came from `since` on.
    pub fn doubt(&self, since: Time, matters: impl Fn(Kind) -> bool) -> Option<Doubt> {
        self.doubted.iter().find(|(kind, at, _)| *at >= since && matters(*kind)).map(|(.., doubt)| *doubt)
    }

    pub fn note_doubt(&mut self, kind: Kind, at: Time, doubt: Doubt) {
        self.doubted.retain(|(other, ..)| *other != kind);
        self.doubted.push((kind, at, doubt));
    }

    /// That of the steady sender which was heard last, unless it has been quiet since `since`.
    pub fn steady_offset(&self, since: Time) -> Option<i64> {
        let steady = self.offsets.iter().filter(|offset| offset.is_steady && offset.last >= since);
        steady.max_by_key(|offset| offset.last).map(|offset| offset.seconds)
    }

    pub fn prune(&mut self, now: Time) {
        self.offsets.retain(|offset| now.since(offset.last) < FORGET_AFTER);
    }
}

#[cfg(test)]
mod tests;
