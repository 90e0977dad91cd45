//! How much waiting, or how many failures, a service has gained: by its requests where they are counted, and else by
//! its series of latency and failures.

use super::statistics::{NOISE, median, noise, sum};
use super::{LOOK_AHEAD, LOOK_BACK, MIN_BASELINE, Window};
use crate::domain::{Cause, Clue, Form, Means, Purpose, Scope, SeriesEvidence, Statistic, Symptom, number_text};
use crate::signal::{Kind, Time};

/// The present is the last half minute, and at least so many points.
const PRESENT: i64 = 30;
const PRESENT_POINTS: usize = 3;
/// However flat its past, latency wanders by this share, and the failed share by this much.
const LATENCY_WANDERS: f64 = 0.1;
const FAILURES_WANDER: f64 = 0.0007;
/// A failed share is weighed against this one, as a latency is against its usual.
const TOLERABLE_FAILURES: f64 = 0.01;
/// One of so many of a service's series must have risen, since a tail may be slow while the median is not; and one of
/// so many of a series' points, since an idle service's stray failure is a large share.
const ONE_IN: usize = 3;

pub struct Trouble {
    /// Over all its requests.
    pub amount: f64,
    /// How bad it is for each request, on a log scale.
    pub gravity: f64,
    pub clue: Clue,
}

/// One series before the trouble and now, in seconds or as a failed share.
struct Rise<'e> {
    series: &'e SeriesEvidence,
    usual: f64,
    by: f64,
    is_sure: bool,
    onset: Time,
    /// The same two levels in the series' own units.
    shown: (f64, f64),
}

pub fn cause_of(symptom: Symptom) -> Cause {
    if symptom == Symptom::Slowness { Cause::Latency } else { Cause::Errors }
}

fn gravity(symptom: Symptom, usual: f64, by: f64) -> f64 {
    (by / if symptom == Symptom::Slowness { usual.max(1e-6) } else { usual + TOLERABLE_FAILURES }).ln_1p()
}

/// An offset and a factor that turn a series' values into seconds or a failed share, if it shows the symptom.
fn conversion(series: &SeriesEvidence, symptom: Symptom, requests: f64) -> Option<(f64, f64)> {
    let measure = &series.measure;
    let scale = f64::from(series.measure.scale.unwrap_or(1.0));
    match (symptom, measure.means, measure.form) {
        _ if measure.purpose == Purpose::Calls => None,
        (Symptom::Slowness, Means::Latency, _) | (Symptom::Failures, Means::Failures, Form::Share) => {
            Some((0.0, scale))
        }
        (Symptom::Failures, Means::Failures, _) => Some((0.0, 1.0 / requests)),
        (Symptom::Failures, Means::Availability, Form::Share) => Some((1.0, -scale)),
        _ => None,
    }
}

/// Whether any of the series would show its users' trouble.
pub fn is_measured(series: &[&SeriesEvidence]) -> bool {
    series
        .iter()
        .any(|it| [Symptom::Slowness, Symptom::Failures].iter().any(|symptom| conversion(it, *symptom, 1.0).is_some()))
}

fn rise<'e>(series: &'e SeriesEvidence, symptom: Symptom, requests: f64, window: &Window) -> Option<Rise<'e>> {
    let (offset, factor) = conversion(series, symptom, requests)?;
    let points = series.points.iter().map(|(time, value)| (Time::from_secs((*time).into()), f64::from(*value)));
    let (times, raw): (Vec<Time>, Vec<f64>) =
        points.filter(|(time, _)| *time <= window.at + LOOK_AHEAD && window.admits(*time)).unzip();
    let since = |seconds: i64| times.partition_point(|time| time.secs() < window.at.secs() - seconds);
    let split = since(PRESENT).min(times.len().saturating_sub(PRESENT_POINTS)).max(since(LOOK_BACK));
    if split < MIN_BASELINE || split == times.len() {
        return None;
    }
    let shown = (median(&raw[..split]), sum(&raw[split..]) / (raw.len() - split) as f64);
    let (usual, by) = (offset + factor * shown.0, factor * (shown.1 - shown.0));
    let wanders = if symptom == Symptom::Slowness { LATENCY_WANDERS * usual } else { FAILURES_WANDER };
    let sigma = (factor.abs() * noise(&raw[..split])).max(wanders);
    let raised = raw[split..].iter().filter(|value| factor * (*value - shown.0) > sigma).count();
    let is_sure = by > NOISE * sigma && raised * ONE_IN >= raw.len() - split;
    Some(Rise { series, usual, by: by.max(0.0), is_sure, onset: window.onset.unwrap_or(times[split]), shown })
}

/// In the units of its series, which the services of one system share.
pub fn usual_requests(series: &[&SeriesEvidence]) -> Option<f64> {
    let counts = series.iter().filter(|it| {
        it.measure.means == Means::Requests
            && it.measure.purpose != Purpose::Calls
            && matches!(it.key.statistic, Statistic::Level | Statistic::Rate)
    });
    let levels = counts.map(|it| median(&it.points.iter().map(|point| f64::from(point.1)).collect::<Vec<_>>()));
    Some(levels.sum::<f64>()).filter(|total| *total > 0.0)
}

impl Trouble {
    /// The largest of the service's harms.
    pub fn of_requests(service: &str, symptom: Symptom, window: &Window) -> Option<Trouble> {
        let own = window.harms.iter().filter(|it| it.service == service && it.symptom == symptom);
        let harm =
            own.filter(|it| !matches!(it.scope, Scope::Calls(_))).max_by(|a, b| a.amount().total_cmp(&b.amount()))?;
        let (usual, now) = harm.levels;
        let clue = Clue {
            summary: harm.summary.clone(),
            cause: cause_of(symptom),
            kind: Kind::Metric,
            name: harm.subject.clone(),
            onset: harm.onset,
            before: Some(usual),
            after: Some(now),
            ..Clue::default()
        };
        (harm.amount() > 0.0).then(|| Trouble {
            amount: harm.amount(),
            gravity: gravity(symptom, usual, now - usual),
            clue,
        })
    }

    pub fn of_series(series: &[&SeriesEvidence], symptom: Symptom, requests: f64, window: &Window) -> Option<Trouble> {
        let rises: Vec<Rise> = series.iter().filter_map(|series| rise(series, symptom, requests, window)).collect();
        let mean = |part: fn(&Rise) -> f64| rises.iter().map(part).sum::<f64>() / rises.len() as f64;
        let (by, usual) = (mean(|rise| rise.by), mean(|rise| rise.usual));
        if rises.iter().filter(|rise| rise.is_sure).count() * ONE_IN < rises.len() {
            return None;
        }
        let sure = rises.iter().filter(|rise| rise.is_sure);
        let chief = sure.max_by(|a, b| (a.by / (a.usual + 1e-9)).total_cmp(&(b.by / (b.usual + 1e-9))))?;
        let name = chief.series.key.to_string();
        let (before, after) = chief.shown;
        let clue = Clue {
            summary: format!("{name} went from {} to {}", number_text(before), number_text(after)),
            cause: cause_of(symptom),
            kind: Kind::Metric,
            name,
            onset: chief.onset,
            before: Some(before),
            after: Some(after),
            is_guess: chief.series.measure.is_guess,
            ..Clue::default()
        };
        Some(Trouble { amount: by * requests, gravity: gravity(symptom, usual, by), clue })
    }
}
