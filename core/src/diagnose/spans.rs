//! Own time, the gaps between caller and callee, and errors where they began.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::statistics::{Shift, rate_shift, strength};
use super::{Lead, MIN_BASELINE, Timeline, ZERO};
use crate::domain::{Cause, Clue, SpanRole, SpanSums, Spans, number_text};
use crate::signal::Kind;

/// The mean log time wanders this much in health, however many spans there are.
const DRIFT: f64 = 0.15;
/// Time inside a service points at it, but a starved neighbour adds some too.
const OWN_TIME_WEIGHT: f64 = 0.8;
/// Of a gap's two ends, the callee is the likelier.
const CALLEE_WEIGHT: f64 = 1.0;
const CALLER_WEIGHT: f64 = 0.6;

/// All calls from one service to another, and a trace with one of them.
type Edges<'e> = BTreeMap<(&'e str, &'e str), (Vec<SpanSums>, &'e str)>;

pub fn leads(timeline: &Timeline, out: &mut Vec<Lead>) {
    let mut answerers = BTreeMap::<_, BTreeSet<&str>>::new();
    let mut edges = Edges::new();
    for (table, _) in timeline.spans.iter().filter(|(table, _)| !table.callee.is_empty()) {
        answerers.entry((&table.service, &table.operation)).or_default().insert(&table.callee);
    }
    for (table, rows) in &timeline.spans {
        let is_call = table.role == SpanRole::Call;
        // An unanswered call belongs to the one service that used to answer it.
        let usual = answerers.get(&(&table.service, &table.operation)).filter(|known| is_call && known.len() == 1);
        match Some(table.callee.as_str())
            .filter(|callee| !callee.is_empty())
            .or(usual.and_then(|known| known.first().copied()))
        {
            Some(callee) => {
                let (sums, _) = edges
                    .entry((&table.service, callee))
                    .or_insert_with(|| (vec![SpanSums::default(); rows.len()], &table.trace_id));
                for (sum, row) in sums.iter_mut().zip(rows) {
                    *sum += *row;
                }
            }
            None => {
                let failures = failures(timeline, &table.service, &table.operation, (rows, &table.trace_id), is_call);
                let slowness = slowdown(rows, &timeline.splits).map(|shift| Lead {
                    service: table.service.clone(),
                    source: "own time".into(),
                    strength: OWN_TIME_WEIGHT * shift.weight,
                    inherited: is_call,
                    clue: time_clue(
                        timeline,
                        Cause::Latency,
                        &format!("the own time of {}", table.operation),
                        shift,
                        &table.trace_id,
                    ),
                });
                let spans = Spans { operation: table.operation.clone(), callee: String::new() };
                out.extend(failures.into_iter().chain(slowness).map(|lead| lead.resting_on(&table.service, &spans)));
            }
        }
    }
    gaps(timeline, &edges, out);
}

fn gaps(timeline: &Timeline, edges: &Edges, out: &mut Vec<Lead>) {
    let shifts: Vec<_> =
        edges.iter().map(|(ends, (rows, _))| ([ends.0, ends.1], rows, slowdown(rows, &timeline.splits))).collect();
    for (([caller, callee], rows, shift), (_, trace_id)) in shifts.iter().zip(edges.values()) {
        let spans = Spans { operation: String::new(), callee: callee.to_string() };
        let failures = failures(timeline, callee, &format!("calls from {caller}"), (rows, trace_id), false);
        out.extend(failures.map(|lead| lead.resting_on(caller, &spans)));
        let Some(shift) = *shift else { continue };
        // A gap lies between two services. Each is blamed as far as its other calls in use agree.
        for (end, service, weight) in [(1, callee, CALLEE_WEIGHT), (0, caller, CALLER_WEIGHT)] {
            let in_use =
                |rows: &[SpanSums]| rows[shift.index..].iter().map(|row| row.count).sum::<f64>() >= MIN_BASELINE as f64;
            let peers = shifts.iter().filter(|(ends, rows, _)| ends[end] == *service && in_use(rows));
            let agreement: Vec<f64> =
                peers.map(|(_, _, other)| other.map_or(0.0, |other| (other.weight / shift.weight).min(1.0))).collect();
            if end == 1 || agreement.len() > 1 {
                let lead = Lead {
                    service: service.to_string(),
                    source: format!("gap {end}"),
                    strength: weight * shift.weight * agreement.iter().sum::<f64>() / agreement.len().max(1) as f64,
                    inherited: false,
                    clue: time_clue(
                        timeline,
                        Cause::Network,
                        &format!("the time lost between {caller} and {callee}"),
                        shift,
                        trace_id,
                    ),
                };
                out.push(lead.resting_on(caller, &spans));
            }
        }
    }
}

fn time_clue(timeline: &Timeline, cause: Cause, what: &str, shift: Shift, trace_id: &str) -> Clue {
    let summary = format!("{what} went from {} ms to {} ms", number_text(shift.before), number_text(shift.after));
    Clue { summary, ..timeline.clue(cause, Kind::Span, what, shift, trace_id) }
}

/// The split at which the typical time, in milliseconds, rose most surely. Its weight is a strength.
fn slowdown(rows: &[SpanSums], splits: &Range<usize>) -> Option<Shift> {
    let mut total = SpanSums::default();
    let mut before = SpanSums::default();
    let mut best = (0.0, None);
    for row in rows {
        total += *row;
    }
    for (index, row) in rows.iter().enumerate().take(splits.end) {
        let after = SpanSums { count: total.count - before.count, log_sum: total.log_sum - before.log_sum, ..total };
        if index >= splits.start && row.count > 0.0 && before.count.min(after.count) >= MIN_BASELINE as f64 {
            let (was, is) = (before.log_sum / before.count, after.log_sum / after.count);
            let sparseness = 1.0 / before.count + 1.0 / after.count;
            if (is - was) / sparseness.sqrt() > best.0 {
                let variance = (total.log_squares - before.count * was * was - after.count * is * is).max(0.0)
                    / (total.count - 2.0);
                let weight = strength((is - was) / (variance * sparseness + DRIFT * DRIFT).sqrt(), is - was);
                let shift = Shift {
                    weight,
                    index,
                    before: before.typical_seconds() * 1e3,
                    after: after.typical_seconds() * 1e3,
                };
                best = ((is - was) / sparseness.sqrt(), Some(shift));
            }
        }
        before += *row;
    }
    best.1.filter(|shift| shift.weight > 0.0)
}

fn failures(
    timeline: &Timeline,
    service: &str,
    what: &str,
    (rows, trace_id): (&[SpanSums], &str),
    inherited: bool,
) -> Option<Lead> {
    let (errors, counts): (Vec<f64>, Vec<f64>) = rows.iter().map(|row| (row.errors, row.count)).unzip();
    let shift = rate_shift(&errors, &counts, &timeline.splits, 1.0)?;
    let summary = format!("failures of {what} went from {:.0}% to {:.0}%", shift.before * 100.0, shift.after * 100.0);
    let clue = Clue { summary, ..timeline.clue(Cause::Errors, Kind::Span, what, shift, trace_id) };
    let strength = strength(shift.weight, ((shift.after + ZERO) / (shift.before + ZERO)).ln());
    Some(Lead { service: service.into(), source: "failed spans".into(), strength, inherited, clue })
}
