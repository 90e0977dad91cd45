//! A level that differs now from the series' own past, and services that stopped reporting.

use std::collections::BTreeMap;

use super::statistics::{NOISE, median, noise, quantile, signed_log, strength};
use super::{LOOK_AHEAD, LOOK_BACK, Lead, MIN_BASELINE, Window, ZERO};
use crate::domain::{Cause, Clue, Form, Means, Measure, Purpose, SeriesEvidence, Statistic, number_text};
use crate::signal::{Kind, Time};

/// No more later points than this are used: the fault may be over soon after.
const AHEAD_POINTS: usize = 12;
/// The seconds that count as the present.
const PRESENT: f64 = 30.0;
/// A ramp has begun at this share of the way to the present level.
const BEGUN: f64 = 0.3;
/// A quantile of a metric's steps in all services, and what makes a sigma of it. They show rare spikes that one short
/// history lacks.
const PEER_STEPS: (f64, f64) = (0.95, 0.3);
/// In units of change: a flat history does not make every wobble significant.
const NOISE_FLOOR: f64 = 0.1;
/// More points than this add no confidence, since neighbours are correlated.
const ENOUGH_POINTS: f64 = 4.0;
/// A fall in CPU, latency and the like is mostly an effect of less work.
const WRONG_WAY: f64 = 0.25;
/// From this share of its limit on, a resource is judged by the waiting that so little room brings.
const SATURATED: f64 = 0.9;
/// Of the least change that could open an incident.
const SLIGHT: f64 = 0.25;
const SILENCE_WEIGHT: f64 = 1.5;

/// A cause, its weight, and the log ratio that is a notable change.
type Hint = (Cause, f64, f64);

/// Resources are causes; latency spreads to callers.
fn hint_of(measure: &Measure) -> Hint {
    match (measure.means, measure.purpose) {
        (Means::Failures | Means::Latency, Purpose::Calls) => (Cause::Latency, 0.3, 1.0),
        (Means::Failures | Means::Availability | Means::Restarts, _) => (Cause::Errors, 0.5, 1.0),
        (Means::Cpu, _) => (Cause::Cpu, 1.0, 1.0),
        (Means::Memory, _) => (Cause::Memory, 1.0, 0.4),
        (Means::Disk, _) => (Cause::Disk, 0.8, 1.0),
        (Means::Network, _) => (Cause::Network, 0.8, 1.0),
        (Means::Latency, _) => (Cause::Latency, 0.7, 1.0),
        (Means::Requests | Means::Traffic, _) => (Cause::Traffic, 0.25, 1.0),
        // A server has hundreds of these, and some always move.
        (Means::Unknown | Means::Nothing, Purpose::Evidence) => (Cause::Unknown, 0.15, 1.0),
        _ => (Cause::Unknown, 0.6, 1.0),
    }
}

/// What all the series of one metric show together.
#[derive(Default)]
struct Metric {
    peak: f64,
    /// The factor from each point to the next, whether up or down.
    steps: Vec<f64>,
    jumpiness: Option<f64>,
}

pub fn leads(all: &[SeriesEvidence], window: &Window, out: &mut Vec<Lead>) {
    let (now, ahead) = (window.at.secs() as f64, LOOK_AHEAD.as_secs_f64());
    let is_usable =
        |(time, _): &(u32, f32)| f64::from(*time) <= now + ahead && window.admits(Time::from_secs((*time).into()));
    let usable = all.iter().map(|series| {
        let mut points = series.points.clone();
        points.retain(is_usable);
        (series, points)
    });
    let usable: Vec<_> = usable.filter(|(_, points)| points.len() > MIN_BASELINE).collect();
    let (mut metrics, mut heard) = (BTreeMap::<&str, Metric>::new(), BTreeMap::<&str, (u32, u32)>::new());
    for (series, points) in &usable {
        let metric = metrics.entry(&series.key.metric).or_default();
        let [.., (before_last, _), (last, value)] = points[..] else { continue };
        metric.peak = metric.peak.max(value.abs().into());
        let ratios = points.windows(2).map(|pair| f64::from(pair[1].1) / f64::from(pair[0].1));
        metric
            .steps
            .extend(ratios.filter(|ratio| *ratio > 0.0 && ratio.is_finite()).map(|ratio| ratio.max(ratio.recip())));
        heard
            .entry(&series.service)
            .and_modify(|known| *known = (last, last - before_last).max(*known))
            .or_insert((last, last - before_last));
    }
    for metric in metrics.values_mut().filter(|metric| !metric.steps.is_empty()) {
        metric.jumpiness = Some(quantile(std::mem::take(&mut metric.steps), PEER_STEPS.0).ln());
    }
    let newest = quantile(heard.values().map(|(last, _)| f64::from(*last)), 0.5);
    for (service, (last, step)) in heard {
        let is_recent = (now - LOOK_BACK as f64..=now).contains(&last.into());
        if is_recent && newest - f64::from(last) > PRESENT.max(MIN_BASELINE as f64 * f64::from(step)) {
            let onset = Time::from_secs(last.into());
            let summary = format!("its metrics stopped at {onset}, while other services' went on");
            let clue = Clue { summary, cause: Cause::Silence, kind: Kind::Metric, onset, ..Clue::default() };
            out.push(Lead {
                service: service.into(),
                source: "silence".into(),
                strength: SILENCE_WEIGHT,
                inherited: false,
                clue,
            });
        }
    }
    for (series, points) in &usable {
        let points =
            &points[..(points.partition_point(|point| f64::from(point.0) <= now) + AHEAD_POINTS).min(points.len())];
        if points.last().is_some_and(|(last, _)| f64::from(*last) >= now.min(newest) - ahead) {
            out.extend(
                metrics.get(series.key.metric.as_str()).and_then(|metric| level_change(series, points, metric, now)),
            );
        }
    }
}

fn level_change(series: &SeriesEvidence, points: &[(u32, f32)], metric: &Metric, at: f64) -> Option<Lead> {
    let (times, raw): (Vec<f64>, Vec<f64>) =
        points.iter().map(|(time, value)| (f64::from(*time), f64::from(*value))).unzip();
    let (measure, count) = (&series.measure, raw.len());
    let (mut cause, mut weight, unit) = hint_of(measure);
    let whole = measure.scale.map_or(1.0, |scale| 1.0 / f64::from(scale));
    let (mut more_is_better, mut values) = (measure.falls, raw.clone());
    if more_is_better && cause == Cause::Errors && raw.iter().all(|value| *value <= whole * 1.001) {
        // A share of successes is judged by its failures.
        (more_is_better, values) = (false, raw.iter().map(|value| (1.0 - value / whole).max(0.0)).collect());
    }
    let is_resource = measure.means.is_store() || measure.means == Means::Cpu;
    let share = |value: f64| value / whole;
    if is_resource
        && measure.form == Form::Share
        && !measure.falls
        && (SATURATED..=1.01).contains(&share(raw[count - 1]))
    {
        values = raw.iter().map(|value| 1.0 / (1.05 - share(*value).min(1.0))).collect();
    }
    let before = |time: f64| times.partition_point(|other| *other < time).max(MIN_BASELINE);
    // A departure of a few seconds is all the present that there is yet.
    let departed = series.departed.map(f64::from).filter(|departed| *departed <= at).unwrap_or_default();
    let present = before(at.min(times[count - 1] - PRESENT).max(departed)).min(count - 1);
    let oldest = before(at - LOOK_BACK as f64).min(present);
    let early = oldest.max(count / 10).min(present);
    let (usual, current) = (median(&values[..early]), median(&values[present..]));
    // Only peers say what is large for a series that was at zero, or for a disk, which is idle between its bursts.
    let scale = match usual {
        _ if cause == Cause::Disk && (measure.form == Form::Flow || series.key.statistic == Statistic::Rate) => {
            metric.peak.max(usual.abs()).max(current.abs())
        }
        0.0 => metric.peak.max(current.abs()) / ZERO.sqrt(),
        _ => usual.abs().max(current.abs()),
    };
    if scale == 0.0 {
        return None;
    }
    let log_of = |value: f64| signed_log(value / (ZERO * scale));
    let least_noise = (NOISE_FLOOR * unit).max(PEER_STEPS.1 * metric.jumpiness.unwrap_or_default());
    // Most series never go far enough to matter, and that is quickly seen.
    let (lowest, highest) = values.iter().fold((f64::MAX, f64::MIN), |(low, high), it| (low.min(*it), high.max(*it)));
    if log_of(highest) - log_of(lowest) < NOISE * least_noise {
        return None;
    }
    let logs: Vec<f64> = values.iter().copied().map(log_of).collect();
    let (level, reference) = (median(&logs[present..]), median(&logs[..early]));
    // The onset begins the longest recent run that has left the old level for the present one.
    let (mut start, mut best, mut run) = (count - 1, 0, 0);
    for index in (oldest..count).rev() {
        run +=
            if (logs[index] - reference) * (level - reference) > BEGUN * (level - reference).powi(2) { 1 } else { -1 };
        if run > best {
            (start, best) = (index, run);
        }
    }
    let (earlier, base) = (&logs[..start], median(&logs[..start]));
    let change = (level - base).abs();
    if change < NOISE * least_noise {
        return None;
    }
    let noise = noise(earlier).max(least_noise);
    let strength =
        strength(change / noise * (((count - start) as f64).min(ENOUGH_POINTS) / ENOUGH_POINTS).sqrt(), change / unit);
    if (level < base) != more_is_better && cause != Cause::Traffic {
        (cause, weight) = (Cause::Traffic, weight * WRONG_WAY);
    } else if measure.is_a_flag() && !measure.is_probed {
        // A scrape's `up` tells of silence. A prober's flag stays an error, since it does not say where the fault is.
        (cause, weight) = (Cause::Silence, 1.0);
    }
    // A runtime's pool or a pod's few cores may change many times over, and still by nothing that matters.
    let moved = (median(&raw[present..]) - median(&raw[..start])).abs();
    let is_slight = measure.least_change().is_some_and(|least| moved < SLIGHT * least);
    if is_slight && is_resource && (!measure.is_guess || measure.purpose == Purpose::Evidence) {
        (cause, weight) = (Cause::Unknown, weight * WRONG_WAY);
    } else if is_slight && cause == Cause::Latency {
        weight *= WRONG_WAY;
    }
    (strength > 0.0).then(|| {
        let (before, after, name) = (median(&raw[..start]), median(&raw[present..]), series.key.to_string());
        let summary = format!("{name} went from {} to {}", number_text(before), number_text(after));
        let (onset, before, after) = (Time::from_secs(times[start] as i64), Some(before), Some(after));
        Lead {
            service: series.service.clone(),
            source: match (cause, measure.purpose) {
                (Cause::Unknown, Purpose::Judged) => series.key.metric.to_string(),
                _ => format!("metric {cause}"),
            },
            strength: weight * strength,
            inherited: matches!(cause, Cause::Latency | Cause::Errors | Cause::Traffic),
            clue: Clue {
                summary,
                cause,
                kind: Kind::Metric,
                name,
                onset,
                before,
                after,
                is_guess: measure.is_guess,
                ..Clue::default()
            },
        }
    })
}
