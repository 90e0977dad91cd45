//! A code path that changed: a step (an inner span, a call or a log line) fell away while a companion,
//! which used to move with it, went on. Less traffic, or another mix of it, moves both.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::collections::BTreeMap;

use super::statistics::{correlation, rate_shift, strength, sum};
use super::{LOST, Lead, Timeline};
use crate::domain::{Cause, Clue, SpanEvidence, SpanRole, Spans, number_text};
use crate::signal::Kind;

/// Over fewer buckets, unrelated counts correlate by chance.
const MIN_TOGETHER: usize = 6;
/// The correlation from which two counts are steps of one path.
const TIGHT: f64 = 0.9;
/// A step no longer taken may be a reaction to a callee's answer.
pub const WEIGHT: f64 = 0.8;
/// Each step is held against every other, so only the busiest of a service are.
const MAX_STEPS: usize = 300;

struct Step<'e> {
    name: Cow<'e, str>,
    /// With none, it is a log line.
    table: Option<&'e SpanEvidence>,
    example: &'e str,
    counts: Cow<'e, [f64]>,
    /// The sums of its first 0, 1, 2, … counts, once they are needed.
    totals: OnceCell<Vec<f64>>,
}

impl<'e> Step<'e> {
    fn new(name: Cow<'e, str>, table: Option<&'e SpanEvidence>, example: &'e str, counts: Cow<'e, [f64]>) -> Step<'e> {
        Step { name, table, example, counts, totals: OnceCell::new() }
    }

    /// Its sums before the split, and from it on.
    fn around(&self, split: usize) -> (f64, f64) {
        let add = |total: &mut f64, count: &f64| {
            *total += count;
            Some(*total)
        };
        let totals = self.totals.get_or_init(|| [0.0].iter().chain(self.counts.iter()).scan(0.0, add).collect());
        (totals[split], totals[self.counts.len()] - totals[split])
    }
}

#[derive(Default)]
struct Paths<'e> {
    entries: Vec<Step<'e>>,
    steps: Vec<Step<'e>>,
    /// For each split, what [`Step::around`] says of all the steps and entries. Many steps fall at the same one.
    sums: Vec<OnceCell<Vec<(f64, f64)>>>,
}

impl<'e> Paths<'e> {
    fn around(&self, split: usize) -> impl Iterator<Item = (&Step<'e>, &(f64, f64))> {
        let all = || self.steps.iter().chain(&self.entries);
        all().zip(self.sums[split].get_or_init(|| all().map(|step| step.around(split)).collect()))
    }
}

pub fn leads(timeline: &Timeline, out: &mut Vec<Lead>) {
    let mut services = BTreeMap::<&str, Paths>::new();
    for (table, rows) in &timeline.spans {
        let name = if table.callee.is_empty() {
            table.operation.clone()
        } else {
            format!("{} to {}", table.operation, table.callee)
        };
        let step = Step::new(name.into(), Some(table), &table.trace_id, rows.iter().map(|row| row.count).collect());
        let paths = services.entry(&table.service).or_default();
        if table.role == SpanRole::Entry { &mut paths.entries } else { &mut paths.steps }.push(step);
    }
    for (table, counts) in timeline.logs.iter().filter(|(table, _)| !table.is_error) {
        let step = Step::new(table.template.as_str().into(), None, &table.example, counts.into());
        services.entry(&table.service).or_default().steps.push(step);
    }
    for (service, mut paths) in services {
        paths.steps.sort_by_cached_key(|step| std::cmp::Reverse(sum(&step.counts) as u64));
        paths.steps.truncate(MAX_STEPS);
        paths.sums.resize(timeline.splits.end, OnceCell::new());
        out.extend(paths.steps.iter().filter_map(|step| fallen_away(timeline, service, step, &paths)));
    }
}

fn fallen_away(timeline: &Timeline, service: &str, step: &Step, paths: &Paths) -> Option<Lead> {
    let splits = timeline.splits.start.max(MIN_TOGETHER)..timeline.splits.end;
    let counts = &step.counts;
    let fall = |sizes: &[f64]| {
        rate_shift(counts, sizes, &splits, -1.0).filter(|shift| shift.after <= shift.before * (1.0 - LOST))
    };
    let split = fall(&timeline.ones)?.index;
    let is_tight = |other: &&Step| correlation(&counts[..split], &other.counts[..split]) >= TIGHT;
    let (own_before, own_after) = step.around(split);
    let fell_too =
        |(before, after): (f64, f64), allowing: f64| own_after * before >= (1.0 - allowing) * after * own_before;
    // If the requests that led to it fell away too, that is the callers' doing.
    if paths.entries.iter().any(|entry| fell_too(entry.around(split), LOST) && is_tight(&entry)) {
        return None;
    }
    // When a whole service goes quiet, this spares the correlation of each step with every other.
    let went_on = paths.around(split).filter(|(_, sums)| !fell_too(**sums, LOST / 2.0)).map(|(other, _)| other);
    let judged = went_on.filter(is_tight).filter_map(|other| {
        let shift = fall(&other.counts)?;
        let change =
            ((shift.before * sum(&other.counts[shift.index..]) + 1.0) / (sum(&counts[shift.index..]) + 1.0)).ln();
        Some((WEIGHT * strength(shift.weight, change), other, shift))
    });
    let (strength, other, shift) = judged.max_by(|a, b| a.0.total_cmp(&b.0))?;
    let (before, after) = (number_text(shift.before), number_text(shift.after));
    let summary = format!("\"{}\" fell from {before} to {after} for each \"{}\"", step.name, other.name);
    let spans = step.table.map(|table| Spans { operation: table.operation.clone(), callee: table.callee.clone() });
    let kind = if spans.is_some() { Kind::Span } else { Kind::Log };
    let clue = Clue { summary, spans, ..timeline.clue(Cause::Behaviour, kind, &step.name, shift, step.example) };
    Some(Lead { service: service.into(), source: "missing".into(), strength, inherited: true, clue })
}
