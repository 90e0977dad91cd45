//! When a service runs out of connections, the client that hoards them is at fault.

use std::collections::BTreeSet;

use super::focus::put_first;
use super::statistics::quantile;
use super::{LOOK_AHEAD, LOOK_BACK, MIN_BASELINE};
use crate::domain::{
    Cause, Clue, Evidence, Form, Graph, LogEvidence, Means, SeriesEvidence, Suspect, bucket_start, number_text,
};
use crate::signal::{Kind, Time};

const LEAST_FACTOR: f64 = 1.5;
const LEAST_GAIN: f64 = 10.0;
/// How many times any other client's gain it must have.
const AHEAD_OF_OTHERS: f64 = 2.0;
const NEARLY_FULL: f64 = 0.9;
const COMPLAINTS: [&str; 7] = [
    "too many connections",
    "too many clients",
    "pool exhausted",
    "pool is exhausted",
    "remaining connection slots",
    "connection is not available",
    "max number of clients",
];

/// A count of connections, or their limit.
struct Gauge<'e> {
    series: &'e SeriesEvidence,
    is_limit: bool,
    before: f64,
    after: f64,
    onset: Time,
}

impl<'e> Gauge<'e> {
    fn of(series: &'e SeriesEvidence, at: Time) -> Option<Gauge<'e>> {
        let time = |point: &(u32, f32)| Time::from_secs(point.0.into());
        let points = &series.points[..series.points.partition_point(|point| time(point) <= at + LOOK_AHEAD)];
        if points.len() < MIN_BASELINE || time(points.last()?) < at - LOOK_AHEAD {
            return None;
        }
        let level = |points: &[(u32, f32)]| quantile(points.iter().map(|point| f64::from(point.1)), 0.5);
        let before = level(&points[..(points.len() / 10).max(MIN_BASELINE)]);
        let after = level(&points[points.len() - MIN_BASELINE..]);
        let calm = points.iter().rfind(|point| f64::from(point.1) <= before + (after - before) / 10.0);
        let is_limit = series.measure.form == Form::Limit;
        Some(Gauge { series, is_limit, before, after, onset: calm.map_or(at, time) })
    }

    fn gain(&self) -> f64 {
        self.after - self.before
    }

    fn is_held_by(&self, client: &str, dependency: &str) -> bool {
        let names_it = || self.series.key.attributes.iter().any(|(_, value)| **value == *client);
        !self.is_limit && (self.series.service == client || (self.series.service == dependency && names_it()))
    }
}

struct Scene<'e> {
    graph: Graph<'e>,
    gauges: Vec<Gauge<'e>>,
    /// The services that log a lack of connections.
    complainers: BTreeSet<&'e str>,
    first: Option<&'e Suspect>,
}

pub fn blame_hoarder(suspects: &mut Vec<Suspect>, evidence: &Evidence, at: Time) {
    if let Some((client, clue)) = find_hoarder(suspects.first(), evidence, at) {
        put_first(suspects, &client, clue);
    }
}

fn find_hoarder(first: Option<&Suspect>, evidence: &Evidence, at: Time) -> Option<(String, Clue)> {
    let of_connections = evidence.series.iter().filter(|series| series.is_level_of(Means::Connections));
    let gauges: Vec<_> = of_connections.filter_map(|series| Gauge::of(series, at)).collect();
    if gauges.iter().all(|gauge| gauge.gain() < LEAST_GAIN) {
        return None;
    }
    let complainers = evidence.logs.iter().filter(|log| is_complaint(log, at)).map(|log| log.service.as_str());
    let scene = Scene { graph: Graph::new(&evidence.calls), gauges, complainers: complainers.collect(), first };
    let dependencies: BTreeSet<&str> = evidence.calls.iter().map(|call| call.callee.as_str()).collect();
    let found = dependencies.into_iter().filter_map(|dependency| {
        let (client, gauge) = scene.hoarder_of(dependency)?;
        scene.has_run_out(dependency, client).then_some((dependency, client, gauge))
    });
    // A shortage spreads to callers, so the deepest is the first.
    let (dependency, client, gauge) = found.min_by_key(|it| scene.graph.dependencies(it.0).len())?;
    let name = gauge.series.key.to_string();
    let (before, after) = (number_text(gauge.before), number_text(gauge.after));
    let clue = Clue {
        summary: format!("it hoards connections to {dependency}: {name} went from {before} to {after}"),
        cause: Cause::Connections,
        kind: Kind::Metric,
        name,
        onset: gauge.onset,
        before: Some(gauge.before),
        after: Some(gauge.after),
        seen_in: if gauge.series.service == client { String::new() } else { gauge.series.service.clone() },
        is_guess: gauge.series.measure.is_guess,
        ..Clue::default()
    };
    Some((client.to_string(), clue))
}

fn is_complaint(log: &LogEvidence, at: Time) -> bool {
    let is_recent = log.buckets.last().is_some_and(|last| bucket_start(last.0).secs() >= at.secs() - LOOK_BACK);
    log.is_error && is_recent && {
        let text = log.example.to_lowercase();
        COMPLAINTS.iter().any(|phrase| text.contains(phrase))
    }
}

impl<'e> Scene<'e> {
    fn hoarder_of(&self, dependency: &str) -> Option<(&'e str, &Gauge<'e>)> {
        let mut clients = Vec::new();
        for client in self.graph.callers(dependency) {
            let held = self.gauges.iter().filter(|gauge| gauge.is_held_by(client, dependency));
            clients.extend(held.max_by(|a, b| a.gain().total_cmp(&b.gain())).map(|gauge| (*client, gauge)));
        }
        clients.sort_by(|a, b| a.1.gain().total_cmp(&b.1.gain()));
        let (client, gauge) = clients.pop()?;
        let least = clients.last().map_or(0.0, |next| next.1.gain() * AHEAD_OF_OTHERS).max(LEAST_GAIN);
        (gauge.gain() >= least && gauge.after >= gauge.before * LEAST_FACTOR).then_some((client, gauge))
    }

    fn has_run_out(&self, dependency: &str, client: &str) -> bool {
        let is_logged = self.complainers.contains(dependency)
            || self.graph.callers(dependency).iter().any(|other| *other != client && self.complainers.contains(other));
        let highest = |is_limit: bool| {
            let own = self.gauges.iter().filter(|it| it.series.service == dependency && it.is_limit == is_limit);
            own.map(|gauge| gauge.after).fold(0.0, f64::max)
        };
        let is_full = highest(true) > 0.0 && highest(false) >= highest(true) * NEARLY_FULL;
        is_logged || is_full || self.first.is_some_and(|first| self.stands_out_for_its_count(first, dependency, client))
    }

    /// A client that has more to do needs more connections, and that is no leak.
    fn stands_out_for_its_count(&self, suspect: &Suspect, dependency: &str, client: &str) -> bool {
        let is_count = |clue: &Clue| self.gauges.iter().any(|gauge| gauge.series.key.to_string() == clue.name);
        let is_busier = |clue: &Clue| clue.cause == Cause::Traffic && clue.after > clue.before;
        suspect.evidence.first().is_some_and(is_count)
            && (suspect.service == dependency || (suspect.service == client && !suspect.evidence.iter().any(is_busier)))
    }
}
