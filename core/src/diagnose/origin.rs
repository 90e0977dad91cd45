//! Follows the harm: of the failures and the waiting that users meet now, how much begins where.
//!
//! The harm is already known to be real, so this asks only for amounts. That also finds a slow tail or a small route,
//! which move no average.

use std::collections::{BTreeMap, BTreeSet};

use super::{Lead, Timeline, Window};
use crate::domain::{Cause, Clue, Graph, HarmEvidence, SpanEvidence, SpanSums, Spans, Symptom, number_text};
use crate::signal::Kind;

/// Less than this in all says nothing of where it begins: failures, and seconds.
const LEAST_FAILURES: f64 = 3.0;
const LEAST_SECONDS: f64 = 1.0;
/// A smaller share is the noise of a healthy service.
const LEAST_SHARE: f64 = 0.1;
/// A service that waits for a troubled dependency also runs out of threads and connections, which looks like trouble
/// of its own. So it keeps only the second share, if a dependency has the first share of its trouble.
pub const TROUBLED_BELOW: f64 = 0.3;
const EXPLAINED: f64 = 0.25;
/// With so many calls, an edge is in use.
const IN_USE: f64 = 3.0;
/// The strength of the lead of a service in which all of it begins.
const STRENGTH: f64 = 0.8;

/// What a table or an edge has beyond its usual.
#[derive(Default, Clone, Copy)]
struct Excess {
    amount: f64,
    count: f64,
}

impl Excess {
    fn of(rows: &[SpanSums], split: usize, symptom: Symptom) -> Excess {
        let amount = |row: &SpanSums| if symptom == Symptom::Failures { row.errors } else { row.seconds };
        let sums =
            |rows: &[SpanSums]| rows.iter().fold((0.0, 0.0), |sums, row| (sums.0 + row.count, sums.1 + amount(row)));
        let before = sums(&rows[..split]);
        let (count, after) = sums(&rows[split..]);
        Excess { amount: after - if before.0 > 0.0 { count * before.1 / before.0 } else { 0.0 }, count }
    }

    fn for_each(self) -> f64 {
        self.amount.max(0.0) / self.count.max(1.0)
    }
}

/// By caller and callee.
type Edges<'e> = BTreeMap<(&'e str, &'e str), Excess>;

/// Trouble between two is the callee's, unless the caller has it with its other callees, and others have not with this.
fn at_fault<'e>((caller, callee): (&'e str, &'e str), edges: &Edges<'e>) -> &'e str {
    let own = edges[&(caller, callee)].for_each();
    let agreement = |is_peer: &dyn Fn(&str, &str) -> bool| {
        let peers = edges.iter().filter(|((from, to), it)| is_peer(from, to) && it.count >= IN_USE);
        let shares: Vec<f64> = peers.map(|(_, peer)| (peer.for_each() / own).min(1.0)).collect();
        (!shares.is_empty()).then(|| shares.iter().sum::<f64>() / shares.len() as f64)
    };
    let of_caller = agreement(&|from, to| from == caller && to != callee).unwrap_or_default();
    let of_callee = agreement(&|from, to| to == callee && from != caller).unwrap_or_default();
    if own > 0.0 && of_caller > of_callee.max(0.4) { caller } else { callee }
}

/// For each service, its amount and the table that has most of it.
fn amounts<'e>(
    timeline: &Timeline<'e>,
    split: usize,
    symptom: Symptom,
) -> BTreeMap<&'e str, (f64, f64, &'e SpanEvidence)> {
    let tables: Vec<_> =
        timeline.spans.iter().map(|(table, rows)| (*table, Excess::of(rows, split, symptom))).collect();
    let mut edges = Edges::new();
    for (table, excess) in tables.iter().filter(|(table, _)| !table.callee.is_empty()) {
        let edge = edges.entry((&table.service, &table.callee)).or_default();
        edge.amount += excess.amount;
        edge.count += excess.count;
    }
    let owners: BTreeMap<_, _> = edges.keys().map(|ends| (*ends, at_fault(*ends, &edges))).collect();
    let mut amounts = BTreeMap::new();
    for (table, excess) in tables {
        let owner = owners.get(&(table.service.as_str(), table.callee.as_str())).copied().unwrap_or(&table.service);
        let (total, most, chief) = amounts.entry(owner).or_insert((0.0, f64::MIN, table));
        *total += excess.amount;
        if excess.amount > *most {
            (*most, *chief) = (excess.amount, table);
        }
    }
    amounts
}

/// Each service's share of the harm, from 0 to 1. Their leads go to `out`.
pub fn shares(timeline: &Timeline, window: &Window, graph: &Graph, out: &mut Vec<Lead>) -> BTreeMap<String, f64> {
    let mut shares = BTreeMap::<String, f64>::new();
    let Some(onset) = window.onset else { return shares };
    let split = timeline.index_of(onset);
    let harmed: BTreeSet<&str> = window.harms.iter().map(|harm| harm.service.as_str()).collect();
    let upstream: BTreeSet<&str> = harmed.iter().flat_map(|it| graph.dependencies(it)).map(|(name, _)| name).collect();
    // A proxy that sends no spans could be in front of anything.
    let is_in_reach = |name: &str| {
        upstream.contains(name)
            || harmed.iter().any(|it| graph.dependencies(it).len() == 1 && graph.callers(it).is_empty())
    };
    let symptoms =
        [(Symptom::Failures, LEAST_FAILURES, Cause::Errors), (Symptom::Slowness, LEAST_SECONDS, Cause::Latency)];
    let met = symptoms.into_iter().filter(|(symptom, ..)| window.harms.iter().any(|harm| harm.symptom == *symptom));
    for (symptom, least, cause) in met.filter(|(symptom, ..)| split > 0 || *symptom == Symptom::Failures) {
        let mut amounts = amounts(timeline, split, symptom);
        amounts.retain(|name, (amount, ..)| *amount > 0.0 && is_in_reach(name));
        let total: f64 = amounts.values().map(|(amount, ..)| amount).sum();
        for (service, (amount, _, table)) in
            amounts.iter().filter(|(_, it)| total >= least && it.0 >= LEAST_SHARE * total)
        {
            let mut below = graph.dependencies(service).into_iter().skip(1).filter_map(|(name, _)| amounts.get(name));
            let is_explained = below.any(|(other, ..)| *other >= TROUBLED_BELOW * amount);
            let share = amount / total * if is_explained { EXPLAINED } else { 1.0 };
            *shares.entry(service.to_string()).or_default() += share;
            let what = if symptom == Symptom::Failures { "failures" } else { "added waiting" };
            let whose = if table.service == *service { String::new() } else { format!(" from {}", table.service) };
            let percent = number_text((100.0 * amount / total).round());
            let summary = format!("{percent}% of the {what} begin here, most in {}{whose}", table.operation);
            let example = table.trace_id.clone();
            let clue = Clue {
                summary,
                cause,
                kind: Kind::Span,
                name: table.operation.clone(),
                onset,
                example,
                seen_in: if table.service == *service { String::new() } else { table.service.clone() },
                spans: Some(Spans { operation: table.operation.clone(), callee: table.callee.clone() }),
                ..Clue::default()
            };
            out.push(Lead {
                service: service.to_string(),
                source: what.into(),
                strength: STRENGTH * share,
                inherited: false,
                clue,
            });
        }
    }
    // What no longer comes in at the entrance is missing everywhere behind it.
    let is_at_an_entrance = |harm: &&HarmEvidence| {
        let is_entrance = graph.callers(&harm.service).is_empty() && graph.dependencies(&harm.service).len() > 1;
        harm.symptom == Symptom::Stop && is_entrance
    };
    if shares.is_empty()
        && let Some(harm) = window.harms.iter().copied().find(is_at_an_entrance)
    {
        let service = harm.service.clone();
        let summary = format!("{}, where they enter", harm.summary);
        let clue = Clue { summary, cause: Cause::Traffic, kind: Kind::Span, onset, ..Clue::default() };
        shares.insert(service.clone(), 1.0);
        out.push(Lead { service, source: "entrance".into(), strength: STRENGTH, inherited: false, clue });
    }
    let most = shares.values().copied().fold(1e-9, f64::max);
    for share in shares.values_mut() {
        *share /= most;
    }
    shares
}
