//! Series that have left their baseline, or that climb steadily.
//!
//! Among many series some are always odd, so this is decided for the service. An oddity is a fault if users meet it,
//! if a resource is running out, or if a tenth of the series agree where no requests show how users fare. Any other
//! is only evidence.

use super::{Alarm, BuiltIn, Detect, Health, Subject};
use crate::domain::{Form, Means, Measure, Purpose, Severity, Statistic, number_text};
use crate::signal::Time;
use crate::system::{Series, Side};

/// One series in so many. Fewer than `SEVERAL` must each be clear, since a few are always odd by chance.
const QUORUM: usize = 10;
const SEVERAL: usize = 3;
/// A store is running out at so many times its usual level, or with that much less left; a guessed one at the second.
const TIMES_USUAL: f64 = 2.0;
const TIMES_USUAL_IF_GUESSED: f64 = 5.0;
const NEARLY_FULL: f64 = 0.9;
/// Counted failures matter from so many more a second, and from this share of the service's requests.
const LEAST_FAILURES: f64 = 0.1;
const LEAST_FAILED_SHARE: f64 = 0.02;
/// The same for a gauge that holds a count of failures.
const LEAST_COUNT: f64 = 5.0;
/// While requests show that users are well, a guessed symptom must be so many times beyond its bar.
const FAR: f64 = 3.0;

pub struct Oddity;

/// Whether its departure is to the side that is worse.
fn is_worse(series: &Series) -> bool {
    series.baseline.departure().is_some_and(|departure| departure.view.is_upward() != series.measure.falls)
}

fn is_clear(series: &Series, service: &Subject) -> bool {
    series
        .baseline
        .departure()
        .is_none_or(|departure| !departure.is_daily && departure.is_clear_among(service.all_series))
}

/// Whether enough of the series whose meaning is only guessed are odd together.
fn have_quorum(voters: &[&Series], service: &Subject) -> bool {
    let metrics = &service.model.metrics;
    let quorum = metrics.count().div_ceil(QUORUM);
    if voters.len() < quorum || service.model.requests.show_harm() {
        return false;
    }
    // Where some series would show users suffering, more of anything else is only more work.
    let would_show_harm =
        || metrics.all().any(|it| it.measure.means.is_symptom() && it.measure.purpose == Purpose::Judged);
    let is_a_rise = |series: &Series| series.baseline.departure().is_some_and(|departure| departure.view.is_upward());
    let counts = |series: &&&Series| is_clear(series, service) && !(is_a_rise(series) && would_show_harm());
    voters.len() >= SEVERAL || voters.iter().filter(counts).count() >= quorum
}

/// However rare they were, a few failures among many requests harm few users.
fn are_failures_many(series: &Series, service: &Subject) -> bool {
    let more = series.odd_value - series.baseline.usual();
    if series.key.statistic == Statistic::Rate {
        let rate = service.model.requests.leading().map_or(0.0, |(_, source)| source.whole.rate());
        return more >= LEAST_FAILURES.max(LEAST_FAILED_SHARE * rate);
    }
    let is_whole = |value: &f64| value.fract() == 0.0;
    if series.measure.form != Form::Amount || !is_whole(&series.odd_value) {
        return true;
    }
    let of_requests = service
        .model
        .metrics
        .all()
        .filter(|it| it.measure.means == Means::Requests && it.key.statistic == Statistic::Level);
    let requests = of_requests.filter_map(Series::value).filter(is_whole).reduce(f64::min).unwrap_or_default();
    more >= LEAST_COUNT.max(LEAST_FAILED_SHARE * requests)
}

fn is_met_by_users(series: &Series, service: &Subject) -> bool {
    let measure = &series.measure;
    let requests = &service.model.requests;
    let is_far = series.baseline.departure().is_some_and(|departure| departure.strength >= FAR);
    let is_enough = measure.means != Means::Failures || are_failures_many(series, service);
    let is_believed = is_clear(series, service) && (!measure.is_guess || is_far || !requests.show_harm());
    measure.means.is_symptom() && !measure.is_a_flag() && is_worse(series) && is_enough && is_believed
}

fn is_running_out(series: &Series, service: &Subject) -> bool {
    let measure = &series.measure;
    let usual = series.baseline.usual();
    let value = series.odd_value;
    if !is_worse(series) || !is_clear(series, service) {
        return false;
    }
    if measure.means == Means::Cpu {
        // Busy processors are what more users look like, unless nothing shows how those fare.
        return !measure.is_guess && !service.model.requests.show_harm();
    }
    let times = if measure.is_guess { TIMES_USUAL_IF_GUESSED } else { TIMES_USUAL };
    // Memory or a disk that a setting names may be in any unit.
    let is_in_any_unit = !measure.is_guess && matches!(measure.means, Means::Memory | Means::Disk);
    let scale = if is_in_any_unit { measure.scale } else { measure.scale.or(Some(1.0)) };
    let least = Measure { scale, ..*measure }.least_change().unwrap_or_default();
    let share = value * f64::from(measure.scale.unwrap_or(1.0));
    let is_short = match (measure.form, measure.falls) {
        (Form::Share, false) => share >= NEARLY_FULL,
        (Form::Share, true) => share <= 1.0 - NEARLY_FULL,
        (_, false) => value >= usual * times,
        (_, true) => value <= usual / times,
    };
    measure.can_run_out() && series.key.statistic == Statistic::Level && is_short && (value - usual).abs() >= least
}

fn departure(series: &Series, about: String, is_harm: bool) -> Option<Alarm> {
    let departure = series.baseline.departure()?;
    let normal = &series.baseline.normal;
    let measure = &series.measure;
    let change = |text: &dyn Fn(f64) -> String| {
        let (value, usual) = (text(series.odd_value), text(series.baseline.usual()));
        match departure.view {
            Side::Jump | Side::Drop => format!("{value}, straight from {usual}"),
            Side::Above | Side::Below => format!("{value}, usually {usual} at this hour"),
            _ => format!("{value}, usually {usual}"),
        }
    };
    let spread = if departure.view.is_of_the_level() {
        format!(" ± {}", number_text(normal.spread(departure.view)))
    } else {
        String::new()
    };
    let is_resource = measure.means.is_store() || measure.means == Means::Cpu;
    let severity = match departure.view {
        Side::Spike | Side::Jump | Side::Drop => Severity::Low,
        _ if is_harm => Severity::High,
        _ if is_resource && is_worse(series) => Severity::Medium,
        _ => Severity::Low,
    };
    // A resource is more often a cause than a symptom. A fall is usually work lost to a fault elsewhere.
    let weight = match (is_worse(series), is_resource) {
        (false, _) => 0.3,
        (true, true) => 2.0,
        (true, false) => 1.0,
    };
    Some(Alarm {
        rule: BuiltIn::Metric,
        brief: format!("{} is {}", series.key.metric, change(&|value| measure.text(value))),
        summary: format!("{about} is {}{spread}", change(&number_text)),
        about,
        severity,
        score: (1.0 + departure.strength).log2() * weight,
        is_harm: severity == Severity::High,
        onset: Some(Time::from_secs(departure.began as i64)),
        seen_at: series.sampled_at(),
    })
}

fn climb(series: &Series, about: String) -> Option<Alarm> {
    let (from, to) = (number_text(series.climbed_from()?), number_text(series.odd_value));
    Some(Alarm {
        rule: BuiltIn::Climb,
        brief: format!("{} went from {from} to {to}", series.key.metric),
        summary: format!(
            "{about} has {} steadily from {from} to {to}",
            if series.measure.falls { "sunk" } else { "climbed" }
        ),
        about,
        severity: Severity::Medium,
        score: if series.measure.means.is_store() { 2.0 } else { 1.0 },
        is_harm: false,
        onset: None,
        seen_at: series.sampled_at(),
    })
}

impl Detect for Oddity {
    fn look(&self, service: &Subject, out: &mut Vec<Alarm>) {
        let metrics = &service.model.metrics;
        let is_judged = |it: &&Series| it.is_odd() && it.measure.form != Form::Limit && !it.seems_a_total();
        let odd = metrics.notable().filter(is_judged);
        // Of a series whose meaning is known, that meaning alone decides.
        let votes = |it: &&Series| {
            it.measure.is_guess
                && it.baseline.departure().is_none_or(|it| !it.is_daily)
                && !it.heard.is_silent(service.now)
                && !it.is_a_state()
        };
        let agree = have_quorum(&odd.clone().filter(votes).collect::<Vec<_>>(), service);
        for series in odd {
            let is_harm = is_met_by_users(series, service);
            let agrees = agree && votes(&series);
            let opens = [
                (BuiltIn::Metric, is_harm || is_running_out(series, service) || agrees),
                (BuiltIn::Climb, series.measure.can_run_out() || agrees),
            ];
            if opens.iter().all(|(_, opens)| !opens) && service.alarms.is_empty() {
                continue;
            }
            let about = series.key.to_string();
            for (rule, opens) in opens {
                let fires =
                    (opens && !series.is_ruled) || (service.alarms.is_firing(rule, &about) && !series.is_a_flag());
                if fires && !service.has_outlived(series) {
                    out.extend(match rule {
                        BuiltIn::Climb => climb(series, about.clone()),
                        _ => departure(series, about.clone(), is_harm),
                    });
                }
            }
        }
    }

    fn health(&self, service: &Subject, _: BuiltIn, about: &str) -> Option<Health> {
        service.health_of_series(about)
    }
}
