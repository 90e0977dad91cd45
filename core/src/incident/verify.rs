//! Whether an action worked. Silence is not a fix.

use std::time::Duration;

use crate::domain::{Reading, VerifyResult, duration_text, number_text};
use crate::signal::Time;

#[derive(Debug, Clone, PartialEq)]
pub struct Judgement {
    pub result: VerifyResult,
    pub measured: String,
    pub worse: bool,
}

impl Judgement {
    pub fn unknown(measured: &str) -> Judgement {
        Judgement { result: VerifyResult::Unknown, measured: measured.into(), worse: false }
    }
}

/// What the runbook sets. Where it is silent, each reading's own defaults hold.
#[derive(Debug, Clone, Copy, Default)]
pub struct Timing {
    pub within: Option<Duration>,
    pub hold: Option<Duration>,
}

/// `None` while it is too early to say. `now` is how far detection has read.
pub fn judge(readings: &[Reading], timing: Timing, began_at: Time, now: Time) -> Option<Judgement> {
    if readings.is_empty() {
        return Some(Judgement::unknown("no series or probe is known that could show it"));
    }
    let verdicts: Vec<_> =
        readings.iter().map(|reading| (judge_one(reading, timing, began_at, now), reading)).collect();
    let with = |result| verdicts.iter().filter(move |(verdict, _)| verdict.as_ref().map(|verdict| verdict.0) == result);
    let result = if with(Some(VerifyResult::Fail)).next().is_some() {
        VerifyResult::Fail
    } else if with(None).next().is_some() {
        return None;
    } else if with(Some(VerifyResult::Unknown)).next().is_some() {
        VerifyResult::Unknown
    } else {
        VerifyResult::Pass
    };
    let told: Vec<_> =
        with(Some(result)).filter_map(|(verdict, _)| Some(verdict.as_ref()?.1.as_str())).take(3).collect();
    let worse = result == VerifyResult::Fail && with(Some(result)).any(|(_, reading)| reading.worse);
    Some(Judgement { result, measured: told.join("; "), worse })
}

fn judge_one(reading: &Reading, timing: Timing, began_at: Time, now: Time) -> Option<(VerifyResult, String)> {
    let within = timing.within.unwrap_or(reading.verify_within);
    let hold = timing.hold.unwrap_or(reading.hold);
    let deadline = began_at + within;
    let subject = reading.subject();
    let value = reading.value.map(|value| format!(" ({})", number_text(value))).unwrap_or_default();
    let silence = || Some((VerifyResult::Unknown, format!("{subject} fell silent")));
    match (reading.last_sample, reading.healthy_since.filter(|since| *since <= deadline)) {
        (Some(last), Some(since)) if last.since(since) >= hold => Some((
            VerifyResult::Pass,
            format!("{subject} has been healthy{value} for {}", duration_text(last.since(since))),
        )),
        _ if now < deadline => None,
        (None, _) => Some((VerifyResult::Unknown, format!("{subject} had no sample in {}", duration_text(within)))),
        (Some(_), Some(since)) if reading.silent && now.since(since) >= hold => silence(),
        (Some(_), Some(_)) => None,
        (Some(_), None) if reading.silent => silence(),
        (Some(_), None) => {
            let state = if reading.worse { "worse" } else { "not healthy" };
            Some((VerifyResult::Fail, format!("{subject} is {state}{value} after {}", duration_text(within))))
        }
    }
}
