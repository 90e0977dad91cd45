//! Requests that have stopped coming, and counters of steady work that have stopped counting.

use std::time::Duration;

use super::{Alarm, BuiltIn, Detect, Health, SCORE_OF_HARM, Subject};
use crate::domain::{Scope, Severity, Symptom};
use crate::system::{Channel, Source, Throughput};

/// Nobody knows what an unknown counter counts, so it must have been steady for longer.
const COUNTER_KNOWN_FOR: Duration = Duration::from_secs(1200);

pub struct TrafficStop;

fn about_counter(metric: &str) -> String {
    format!("the rate of {metric}")
}

/// If it does, what has stopped is another source's pipeline and not the requests.
fn still_flows(channel: &Channel, source: &Source, service: &Subject) -> bool {
    let is_reporting = channel.metric().is_none() || !source.heard.is_silent(service.now);
    is_reporting && source.throughput.fall.is_none() && source.throughput.level().is_some_and(|level| level > 0.0)
}

impl Detect for TrafficStop {
    fn look(&self, service: &Subject, out: &mut Vec<Alarm>) {
        let served = service.model.requests.all().filter(|(channel, _)| **channel != Channel::Jobs);
        let stopped =
            served.clone().find_map(|(channel, source)| Some((channel, source, source.throughput.sure_fall()?)));
        if let Some((channel, source, fall)) = stopped
            && !served.clone().any(|(channel, source)| still_flows(channel, source, service))
        {
            out.push(Alarm {
                rule: BuiltIn::of(channel),
                about: channel.subject(Symptom::Stop, &Scope::Whole),
                summary: fall.summary("requests"),
                brief: fall.brief("requests"),
                severity: if fall.is_for_the_hour { Severity::Medium } else { Severity::High },
                score: SCORE_OF_HARM,
                is_harm: true,
                onset: Some(fall.since),
                seen_at: fall.back_since.unwrap_or(source.throughput.sampled_to),
            });
        }
        for (metric, counter) in &service.model.counters {
            let throughput = &counter.throughput;
            if let Some(fall) =
                throughput.sure_fall().filter(|it| it.since.since(throughput.first_sampled) >= COUNTER_KNOWN_FOR)
            {
                out.push(Alarm {
                    rule: BuiltIn::Metric,
                    about: about_counter(metric),
                    summary: fall.summary(metric),
                    brief: fall.brief(metric),
                    severity: Severity::Medium,
                    score: 1.0,
                    is_harm: false,
                    onset: Some(fall.since),
                    seen_at: fall.back_since.unwrap_or(throughput.sampled_to),
                });
            }
        }
    }

    fn health(&self, service: &Subject, _: BuiltIn, about: &str) -> Option<Health> {
        let of_requests =
            service.model.requests.all().find(|(it, _)| it.subject(Symptom::Stop, &Scope::Whole) == about);
        let of_counter = || service.model.counters.iter().find(|(metric, _)| about_counter(metric) == about);
        let throughput: &Throughput =
            of_requests.map(|(_, source)| &source.throughput).or_else(|| Some(&of_counter()?.1.throughput))?;
        let (rate, interval) = throughput.latest;
        Some(Health {
            value: Some(rate),
            last_sample: throughput.sampled_to,
            is_silent: service.now.since(throughput.sampled_to) > interval * 3,
            well_since: throughput.fall.map_or((rate > 0.0).then(|| throughput.back_since()), |fall| fall.back_since),
            interval,
            ..Health::default()
        })
    }
}
