//! The little of the evidence that is kept with an incident, so that its report can show it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{
    BUCKET, Bucket, Call, Cause, Clue, Diagnosis, Evidence, Graph, Incident, LogEvidence, Origin, Scope,
    SeriesEvidence, SpanEvidence, SpanRole, SpanSums, Spans, Symptom, Watched, bucket_start,
};
use crate::signal::{Kind, Time, clip};

const MAX_PLOTS: usize = 6;
const MAX_POINTS: usize = 100;
const MAX_CALLS: usize = 40;
const MAX_NAME_BYTES: usize = 64;
const MAX_TITLE_BYTES: usize = 200;
/// Half an hour.
const MAX_BUCKETS: Bucket = 180;
/// So that the clues get their plots, however many conditions there are.
const MAX_CONDITION_PLOTS: usize = 2;
const A_MINUTE: f64 = 60.0 / BUCKET as f64;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default)]
pub struct Exhibits {
    /// What fired, then the clues of the likeliest cause.
    pub plots: Vec<Plot>,
    /// Those nearest to the trouble.
    pub calls: Vec<Call>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Plot {
    pub service: String,
    pub title: String,
    pub onset: Time,
    /// Seconds since the epoch, rising, each with a finite value.
    pub points: Vec<(u32, f32)>,
}

impl Exhibits {
    pub fn of(incident: &Incident, diagnosis: &Diagnosis, evidence: &Evidence) -> Exhibits {
        let sources = PlotSources::new(evidence);
        let mut conditions: Vec<&Watched> = incident.conditions.iter().collect();
        conditions.sort_by_key(|watched| watched.began_at);
        let fired = conditions.into_iter().filter_map(|watched| sources.behind_condition(watched));
        // Once the fault is over a new diagnosis is empty, yet the old clues are what shows the recovery.
        let suspects = diagnosis.suspects.iter().chain(incident.diagnosis.iter().flat_map(|old| &old.suspects));
        let clues = suspects.flat_map(|suspect| suspect.evidence.iter().map(move |clue| (&suspect.service, clue)));
        let clues = clues.filter_map(|(service, clue)| sources.behind_clue(service, clue));
        let mut exhibits = Exhibits { plots: Vec::new(), calls: calls_near(incident, diagnosis, &evidence.calls) };
        for plot in fired.take(MAX_CONDITION_PLOTS).chain(clues) {
            exhibits.add(plot);
        }
        exhibits
    }

    /// Joins later points on, and keeps the early ones.
    pub fn extend(&mut self, later: Exhibits) {
        for plot in later.plots {
            self.add(plot);
        }
        for call in later.calls {
            if self.calls.len() < MAX_CALLS && !self.calls.contains(&call) {
                self.calls.push(call);
            }
        }
    }

    fn add(&mut self, plot: Plot) {
        let has_room = self.plots.len() < MAX_PLOTS;
        match self.plots.iter_mut().find(|known| known.service == plot.service && known.title == plot.title) {
            Some(known) => {
                // The last point may have been of a bucket that was still filling.
                let last = known.points.last().map_or(0, |point| point.0);
                known.points.pop_if(|_| plot.points.iter().any(|point| point.0 == last));
                known.points.extend(plot.points.iter().filter(|point| point.0 >= last));
                known.onset = known.onset.min(plot.onset);
                thin(&mut known.points);
            }
            None if has_room => self.plots.push(plot),
            None => {}
        }
    }
}

impl Plot {
    fn new(service: &str, title: &str, onset: Time, points: impl Iterator<Item = (u32, f32)>) -> Option<Plot> {
        let in_order: BTreeMap<u32, f32> = points.filter(|point| point.1.is_finite()).collect();
        let mut points: Vec<_> = in_order.into_iter().collect();
        thin(&mut points);
        let service = clip(service, MAX_NAME_BYTES).into();
        let title = clip(title, MAX_TITLE_BYTES).into();
        (!points.is_empty()).then_some(Plot { service, title, onset, points })
    }
}

/// Drops the points that bend the line least, so spikes and steps stay (Visvalingam's method).
fn thin(points: &mut Vec<(u32, f32)>) {
    let area = |three: &[(u32, f32)]| {
        let step = |to: usize| (f64::from(three[to].0) - f64::from(three[0].0), f64::from(three[to].1 - three[0].1));
        (step(1).0 * step(2).1 - step(2).0 * step(1).1).abs()
    };
    while points.len() > MAX_POINTS {
        let least = points.windows(3).map(area).enumerate().min_by(|a, b| a.1.total_cmp(&b.1));
        points.remove(least.map_or(0, |(index, _)| index + 1));
    }
}

fn calls_near(incident: &Incident, diagnosis: &Diagnosis, calls: &[Call]) -> Vec<Call> {
    let graph = Graph::new(calls);
    let targets = incident.attempts.iter().map(|attempt| &attempt.proposal.target.name);
    let centres = targets.chain(diagnosis.suspects.first().map(|first| &first.service)).chain([&incident.service.name]);
    let mut distances = BTreeMap::new();
    for centre in centres {
        for (service, distance) in graph.dependants(centre).into_iter().chain(graph.dependencies(centre)) {
            let known = distances.entry(service).or_insert(distance);
            *known = distance.min(*known);
        }
    }
    // A neighbour's other calls give the picture its surroundings, so they come last.
    let distance = |service: &str| distances.get(service).copied();
    let near: BTreeSet<_> = calls
        .iter()
        .filter_map(|call| Some((distance(&call.callee).unwrap_or(i32::MAX).max(distance(&call.caller)?), call)))
        .collect();
    let clipped = |(_, call): (i32, &Call)| Call {
        caller: clip(&call.caller, MAX_NAME_BYTES).into(),
        callee: clip(&call.callee, MAX_NAME_BYTES).into(),
    };
    near.into_iter().take(MAX_CALLS).map(clipped).collect()
}

#[derive(Clone, Copy)]
enum SpanFigure {
    Count,
    Failures,
    OwnTime,
}

struct PlotSources<'e> {
    evidence: &'e Evidence,
    /// The buckets in which anything was heard. In these, a count that is missing is zero.
    heard: Vec<Bucket>,
}

impl<'e> PlotSources<'e> {
    fn new(evidence: &'e Evidence) -> PlotSources<'e> {
        let of_spans = evidence.spans.iter().flat_map(|table| table.buckets.iter().map(|(bucket, _)| *bucket));
        let of_logs = evidence.logs.iter().flat_map(|table| table.buckets.iter().map(|(bucket, _)| *bucket));
        let of_series = evidence.series.iter().filter_map(|series| Some(series.points.last()?.0 / BUCKET as u32));
        // Collecting them straight into a tree would first sort millions of repeats.
        let mut distinct = foldhash::HashSet::default();
        for bucket in of_spans.chain(of_logs).chain(of_series) {
            distinct.insert(bucket);
        }
        let heard: BTreeSet<Bucket> = distinct.into_iter().collect();
        let oldest = heard.last().map_or(0, |newest| newest.saturating_sub(MAX_BUCKETS));
        PlotSources { evidence, heard: heard.range(oldest..).copied().collect() }
    }

    fn behind_condition(&self, watched: &Watched) -> Option<Plot> {
        let condition = &watched.condition;
        let onset = watched.began_at;
        let service = condition.service.name.as_str();
        let name = condition.series.as_str();
        if name.is_empty() {
            if condition.origin != Origin::Rule {
                return None;
            }
            // A log rule does not say which lines it counted.
            let errors = self.evidence.logs.iter().filter(|table| table.service == service && table.is_error);
            let newest = errors.max_by_key(|table| table.buckets.last().copied());
            return self.lines(newest?, onset);
        }
        self.series(service, name, onset)
            .or_else(|| self.template(service, name, onset))
            .or_else(|| self.requests(service, name, onset))
    }

    fn behind_clue(&self, service: &str, clue: &Clue) -> Option<Plot> {
        let owner = if clue.seen_in.is_empty() { service } else { &clue.seen_in };
        match clue.kind {
            Kind::Metric if !clue.name.is_empty() => self.series(owner, &clue.name, clue.onset),
            Kind::Log => self.template(service, &clue.name, clue.onset),
            Kind::Span => {
                let measure = match clue.cause {
                    Cause::Errors => SpanFigure::Failures,
                    Cause::Behaviour => SpanFigure::Count,
                    _ => SpanFigure::OwnTime,
                };
                let Spans { operation, callee } = clue.spans.as_ref()?;
                let is_meant = |table: &SpanEvidence| {
                    table.service == owner
                        && table.callee == *callee
                        && (operation.is_empty() || table.operation == *operation)
                };
                self.spans(service, &clue.name, clue.onset, measure, is_meant)
            }
            _ => None,
        }
    }

    /// A rule's name for a series lacks the unit and the instance. Of several, the one that moved most.
    fn series(&self, service: &str, name: &str, onset: Time) -> Option<Plot> {
        let is_it = |series: &SeriesEvidence| series.key.to_string() == name;
        let is_named = |it: &SeriesEvidence| name.starts_with(&*it.key.metric) && (is_it(it) || it.key.name() == name);
        let range = |series: &SeriesEvidence| {
            let values = || series.points.iter().map(|point| point.1);
            values().fold(f32::MIN, f32::max) - values().fold(f32::MAX, f32::min)
        };
        let matching = self.evidence.series.iter().filter(|series| series.service == service && is_named(series));
        let series = matching.max_by(|a, b| is_it(a).cmp(&is_it(b)).then(range(a).total_cmp(&range(b))))?;
        Plot::new(service, &series.key.to_string(), onset, series.points.iter().copied())
    }

    fn template(&self, service: &str, template: &str, onset: Time) -> Option<Plot> {
        let matching = self.evidence.logs.iter().filter(|table| table.service == service && table.template == template);
        self.lines(matching.max_by_key(|table| table.is_error)?, onset)
    }

    fn lines(&self, table: &LogEvidence, onset: Time) -> Option<Plot> {
        let counts: BTreeMap<Bucket, u32> = table.buckets.iter().copied().collect();
        let points = self.points(|bucket| f64::from(counts.get(&bucket).copied().unwrap_or_default()) * A_MINUTE);
        Plot::new(&table.service, &format!("lines a minute: {}", table.template), onset, points)
    }

    /// An anomaly in a service's requests, or in its calls to another.
    fn requests(&self, service: &str, name: &str, onset: Time) -> Option<Plot> {
        let harm = self.evidence.harms.iter().find(|harm| harm.service == service && harm.subject == name)?;
        let measure = match harm.symptom {
            Symptom::Failures => SpanFigure::Failures,
            Symptom::Slowness => SpanFigure::OwnTime,
            Symptom::Stop => SpanFigure::Count,
        };
        if let Scope::Calls(peer) = &harm.scope {
            let is_to_it = |table: &SpanEvidence| table.service == service && table.callee == *peer;
            return self.spans(service, &harm.scope.to_string(), onset, measure, is_to_it);
        }
        let what = if matches!(measure, SpanFigure::OwnTime) { "the own time of requests" } else { "requests" };
        self.spans(service, what, onset, measure, |table| table.service == service && table.role == SpanRole::Entry)
    }

    fn spans(
        &self,
        service: &str,
        what: &str,
        onset: Time,
        measure: SpanFigure,
        is_wanted: impl Fn(&SpanEvidence) -> bool,
    ) -> Option<Plot> {
        let wanted: Vec<&SpanEvidence> = self.evidence.spans.iter().filter(|table| is_wanted(table)).collect();
        // A call that nobody answered names no callee, yet it is the same call.
        let unanswered = self.evidence.spans.iter().filter(|table| {
            let is_same = |other: &&SpanEvidence| other.service == table.service && other.operation == table.operation;
            table.role == SpanRole::Call && table.callee.is_empty() && !is_wanted(table) && wanted.iter().any(is_same)
        });
        let mut sums = BTreeMap::<Bucket, SpanSums>::new();
        for (bucket, row) in wanted.iter().copied().chain(unanswered).flat_map(|table| &table.buckets) {
            *sums.entry(*bucket).or_default() += *row;
        }
        if sums.is_empty() {
            return None;
        }
        let points = self.points(|bucket| match (sums.get(&bucket), measure) {
            (row, SpanFigure::Count) => row.map_or(0.0, |row| row.count * A_MINUTE),
            (Some(row), SpanFigure::Failures) => 100.0 * row.errors / row.count,
            (Some(row), SpanFigure::OwnTime) => 1e3 * row.typical_seconds(),
            (None, _) => f64::NAN,
        });
        let title = match measure {
            SpanFigure::Count => format!("{what}, a minute"),
            SpanFigure::Failures => format!("failures of {what}, in %"),
            SpanFigure::OwnTime => format!("{what}, in ms"),
        };
        Plot::new(service, &title, onset, points)
    }

    fn points(&self, value: impl Fn(Bucket) -> f64) -> impl Iterator<Item = (u32, f32)> {
        self.heard.iter().map(move |bucket| (bucket_start(*bucket).secs() as u32, value(*bucket) as f32))
    }
}
