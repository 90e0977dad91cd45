//! Requests that fail or are slow: all of a service's, or those of one operation, instance or version. Also its
//! calls to one dependency that fail.

use std::time::Duration;

use super::{Alarm, BuiltIn, Detect, Health, SCORE_OF_HARM, Subject};
use crate::domain::{BUCKET, Scope, Severity, Symptom, bucket_start};
use crate::system::{self, Track};

/// The share of a service's requests from which a harm is high, and from which failures are critical.
const MANY: f64 = 0.05;
const MOST: f64 = 0.5;
const WIDESPREAD: f64 = 0.2;
/// Spans are exported some seconds after they end, and the bucket of the last bad one must close.
const LEAST_INTERVAL: Duration = Duration::from_secs(20);
const LONGEST_INTERVAL: Duration = Duration::from_secs(360);

pub struct RequestHarm;

fn severity(scope: &Scope, symptom: Symptom, share: f64) -> Severity {
    match scope {
        Scope::Whole if symptom == Symptom::Failures && share >= MOST => Severity::Critical,
        Scope::Whole if share >= MANY => Severity::High,
        Scope::Operation(_) if share >= MOST => Severity::High,
        _ => Severity::Medium,
    }
}

impl Detect for RequestHarm {
    fn look(&self, service: &Subject, out: &mut Vec<Alarm>) {
        for (channel, scope, track) in service.model.requests.harmed() {
            for (symptom, harm) in track.harms().filter(|(_, harm)| harm.ended.is_none()) {
                // The whole says best who suffers, unless few do.
                let weight = match scope {
                    Scope::Whole if harm.share >= WIDESPREAD => 3.0,
                    Scope::Operation(_) => 2.0,
                    Scope::Calls(_) => 0.0,
                    _ => 1.0,
                };
                out.push(Alarm {
                    rule: BuiltIn::of(channel),
                    about: channel.subject(symptom, &scope),
                    summary: harm.summary(&scope),
                    brief: harm.brief(&scope),
                    severity: severity(&scope, symptom, harm.share),
                    score: SCORE_OF_HARM + 2.0 * weight + harm.share + f64::from(symptom == Symptom::Failures),
                    is_harm: true,
                    onset: Some(bucket_start(harm.onset)),
                    seen_at: harm.seen_at,
                });
            }
        }
    }

    fn health(&self, service: &Subject, _: BuiltIn, about: &str) -> Option<Health> {
        let requests = &service.model.requests;
        let served =
            requests.all().flat_map(|(channel, source)| source.harmed().map(move |it| (channel, Some(source), it)));
        let calls = requests.harmed_calls().map(|it| (&system::Channel::Spans, None, it));
        served.chain(calls).find_map(|(channel, source, (scope, track))| {
            let (_, harm) = track.harms().find(|(symptom, _)| channel.subject(*symptom, &scope) == about)?;
            // An instance or a version that has left is answered for by those that serve its requests now.
            let has_left = matches!(scope, Scope::Instance(_) | Scope::Version(_)) && harm.ended > Some(track.newest());
            let witness = match source {
                Some(source) if has_left => &source.whole,
                _ => track,
            };
            let reports_every = source.and_then(|source| source.heard.gap()).unwrap_or_default();
            let mut health = health_of(harm, witness, reports_every, service);
            // Its last share is that of when it was ill.
            if has_left {
                health.value = None;
            }
            Some(health)
        })
    }
}

fn health_of(harm: &system::Harm, witness: &Track, reports_every: Duration, service: &Subject) -> Health {
    let to_be_sure = Duration::try_from_secs_f64(harm.requests_to_clear() / witness.rate()).unwrap_or_default();
    let interval = to_be_sure.max(reports_every).clamp(LEAST_INTERVAL, LONGEST_INTERVAL);
    // Buckets are in the sender's time, so only their distance is used.
    let since = |from| {
        witness.last_heard - Duration::from_secs(u64::from(witness.newest().saturating_sub(from)) * BUCKET as u64)
    };
    Health {
        value: Some(harm.latest_share),
        is_worse_than: (harm.well_from.is_none())
            .then_some(0.0..(harm.latest_share / 2.0).min(harm.latest_share - MANY)),
        last_sample: witness.last_heard,
        is_silent: service.now.since(witness.last_heard) > interval * 3,
        well_since: harm.well_from.map(|well_from| since(harm.ended.unwrap_or(well_from))),
        interval,
        hold: Some(Track::HOLD),
    }
}
