//! Error messages that are new, or more frequent.

use foldhash::HashMap;

use super::statistics::{Shift, rate_shift, strength};
use super::{Lead, Timeline};
use crate::domain::{BUCKET, Cause, Clue, number_text};
use crate::signal::Kind;

/// The weight of a message that some service was logging already.
const FAMILIAR: f64 = 0.4;

pub fn leads(timeline: &Timeline, out: &mut Vec<Lead>) {
    let mut first_seen = HashMap::default();
    for (table, counts) in &timeline.logs {
        let first = counts.iter().position(|count| *count > 0.0);
        first_seen
            .entry(&table.template)
            .and_modify(|known: &mut Option<usize>| *known = first.min(*known))
            .or_insert(first);
    }
    for (table, counts) in timeline.logs.iter().filter(|(table, _)| table.is_error) {
        let Some(shift) = rate_shift(counts, &timeline.ones, &timeline.splits, 1.0) else { continue };
        let weight = if first_seen.get(&table.template).is_some_and(|first| *first < Some(shift.index)) {
            FAMILIAR
        } else {
            1.0
        };
        let strength = weight * strength(shift.weight, (shift.after / (shift.before + 1.0 / shift.index as f64)).ln());
        let a_minute =
            Shift { before: shift.before * 60.0 / BUCKET as f64, after: shift.after * 60.0 / BUCKET as f64, ..shift };
        let (before, after) = (number_text(a_minute.before), number_text(a_minute.after));
        let summary = format!("the error \"{}\" went from {before} to {after} lines a minute", table.template);
        let clue =
            Clue { summary, ..timeline.clue(Cause::Errors, Kind::Log, &table.template, a_minute, &table.example) };
        out.push(Lead { service: table.service.clone(), source: "error log".into(), strength, inherited: true, clue });
    }
}
