//! Shows the model of each service.

use std::time::Duration;

use super::{BuiltIn, Detector, ServiceMemory};
use crate::domain::{
    BUCKET, InstanceOverview, Means, MeasureOverview, MeasureState, Purpose, RequestFigures, Scope, ServiceOverview,
    Symptom, bucket_of, bucket_start,
};
use crate::signal::{Kind, ServiceId, Time};
use crate::system::{Channel, Series, Side, Source, Track};

const MAX_SERVICES: usize = 1000;
const MAX_MEASURES: usize = 500;
const LATELY: Duration = Duration::from_secs(60);

impl Detector {
    /// All services, or with their measures those of one name.
    pub fn overview(&self, name: Option<&str>) -> Vec<ServiceOverview> {
        let wanted = self.memory.services.iter().filter(|(service, _)| name.is_none_or(|name| service.name == name));
        let mut calls = std::collections::BTreeMap::new();
        let overview = |(service, memory): (&ServiceId, &ServiceMemory)| {
            let calls = calls.entry(service.place.clone()).or_insert_with(|| self.calls(&service.place));
            let mut dependencies: Vec<_> =
                calls.iter().filter(|it| it.caller == service.name).map(|it| it.callee.clone()).collect();
            dependencies.sort();
            dependencies.dedup();
            let known = &memory.model.instances;
            let now = self.memory.now;
            let is_there = |heard: Time| memory.heard.last.since(heard) <= LATELY * 2;
            let instances = known.all.iter().filter(|(_, instance)| is_there(instance.last_heard));
            ServiceOverview {
                service: service.clone(),
                last_heard: memory.heard.last,
                last_changed: memory.kinds_heard.last(Kind::Change),
                requests: memory.model.requests.leading().map(|(channel, source)| figures(channel, source, now)),
                versions: known
                    .versions
                    .iter()
                    .filter(|(_, heard)| is_there(**heard))
                    .map(|(it, _)| it.clone())
                    .collect(),
                instances: instances
                    .map(|(name, it)| InstanceOverview {
                        name: name.clone(),
                        version: it.version.clone(),
                        node: it.node.clone(),
                    })
                    .collect(),
                dependencies,
                deploys: if name.is_some() { memory.deploys.all(service) } else { Vec::new() },
                measures: if name.is_some() { measures(memory, now) } else { Vec::new() },
            }
        };
        wanted.take(MAX_SERVICES).map(overview).collect()
    }
}

fn figures(channel: &Channel, source: &Source, now: Time) -> RequestFigures {
    let first = bucket_of((now - LATELY.max(source.heard.gap().unwrap_or_default())).max(source.whole.first_heard));
    let tally = source.whole.since(first);
    RequestFigures {
        source: channel.to_string(),
        per_second: tally.count / now.since(bucket_start(first)).as_secs_f64().max(BUCKET as f64),
        failed_share: (source.shows_harm && tally.count > 0.0).then(|| tally.failed / tally.count),
        p50_seconds: tally.quantile(0.5),
        p95_seconds: tally.quantile(0.95),
    }
}

fn measures(memory: &ServiceMemory, now: Time) -> Vec<MeasureOverview> {
    let requests = &memory.model.requests;
    let mut all = Vec::new();
    for (channel, source) in requests.judged() {
        for (scope, track) in source.tracks().filter(|(_, track)| now.since(track.last_heard) < LATELY * 30) {
            all.extend(
                [Symptom::Failures, Symptom::Slowness].map(|symptom| of_requests(channel, &scope, track, symptom, now)),
            );
        }
    }
    for (peer, track) in &requests.calls {
        all.push(of_requests(&Channel::Spans, &Scope::Calls(peer.clone()), track, Symptom::Failures, now));
    }
    let mut series: Vec<_> = memory.model.metrics.all().map(|series| of_series(series, memory)).collect();
    series.sort_by(|a, b| a.name.cmp(&b.name));
    all.append(&mut series);
    all.sort_by_key(|measure| measure.state);
    all.truncate(MAX_MEASURES);
    all
}

fn of_requests(channel: &Channel, scope: &Scope, track: &Track, symptom: Symptom, now: Time) -> MeasureOverview {
    let tally = track.since(bucket_of(now - LATELY));
    let usual = track.usual_for(symptom);
    let state = match usual {
        _ if track.harms().any(|(other, harm)| other == symptom && harm.ended.is_none()) => MeasureState::Firing,
        Some(_) => MeasureState::Normal,
        None => MeasureState::Learning,
    };
    let normal = usual.and_then(|usual| Track::normal_up_to(symptom, usual)).map(|highest| (0.0, highest));
    let (name, means, value) = match symptom {
        Symptom::Failures => (channel.subject(symptom, scope), Means::Failures, Some(tally.failed / tally.count)),
        _ => (format!("the median seconds of {scope}"), Means::Latency, tally.quantile(0.5)),
    };
    MeasureOverview { name, means, is_guess: false, value: value.filter(|value| value.is_finite()), normal, state }
}

fn of_series(series: &Series, memory: &ServiceMemory) -> MeasureOverview {
    let name = series.key.to_string();
    let measure = &series.measure;
    let normal = &series.baseline.normal;
    let state = match measure.purpose {
        _ if [BuiltIn::Metric, BuiltIn::Climb].iter().any(|rule| memory.alarms.is_firing(*rule, &name)) => {
            MeasureState::Firing
        }
        _ if series.is_ruled => MeasureState::Ruled,
        _ if measure.means == Means::Nothing => MeasureState::Ignored,
        Purpose::Served => MeasureState::Counted,
        Purpose::Evidence | Purpose::Calls => MeasureState::Evidence,
        Purpose::Judged if series.is_odd() => MeasureState::Odd,
        Purpose::Judged if series.baseline.is_warm() => MeasureState::Normal,
        Purpose::Judged => MeasureState::Learning,
    };
    let range = (normal.median - normal.spread(Side::Low), normal.median + normal.spread(Side::High));
    let normal = series.baseline.is_warm().then_some(range);
    MeasureOverview { name, means: measure.means, is_guess: measure.is_guess, value: series.value(), normal, state }
}
