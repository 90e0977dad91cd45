//! Trouble that is no departure from a baseline. `docs/reference/detectors.md` says what each detector reads and finds.

mod advisories;
mod drift;
mod pipelines;
mod probes;
mod raised;
mod rate;
mod request;
mod reviews;
mod surge;
mod traffic;
mod usage;

use serde::{Deserialize, Serialize};

use super::{Budget, Pass};
use crate::detect::Reporter;
use crate::domain::{Check, ConcernKind, Condition, Evidence, Reading};
use crate::signal::{Record, Time};
use crate::system::Cadence;
use crate::system::Parts;
use drift::Drift;
pub use raised::{ConcernReport, Raised};
use request::ServedRequest;
pub use reviews::Reviews;
use traffic::Traffic;
pub use usage::usage_kept;
use usage::{Sizing, UsageMetric};

const MAX_WITH_TRAFFIC: usize = 1000;
const MAX_WITH_USAGE: usize = 2000;
/// Past this, only a service that is being abused adds its requests to the evidence.
const MAX_REQUESTS: usize = 2000;

/// What all services share.
#[derive(Default)]
pub struct SharedRoom {
    pub traffic: Budget,
    pub usage: Budget,
    /// Where a path and its query are joined.
    target: String,
}

impl SharedRoom {
    pub fn count<'c>(&mut self, all: impl Iterator<Item = &'c Concerns> + Clone) {
        self.traffic.count(MAX_WITH_TRAFFIC, all.clone().map(|it| it.traffic.iter().count()));
        self.usage.count(MAX_WITH_USAGE, all.map(|it| it.sizing.iter().count()));
    }
}

/// A question about one condition of one service.
pub struct Question<'a> {
    pub condition: &'a Condition,
    pub check: &'a Check,
    /// The service's own telemetry.
    pub heard: &'a Cadence,
    pub now: Time,
}

/// Of one service. Each part takes room only once it has had a Signal.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Concerns {
    drift: Option<Box<Drift>>,
    traffic: Option<Box<Traffic>>,
    sizing: Option<Box<Sizing>>,
}

fn get_or_create<'p, T: Default>(part: &'p mut Option<Box<T>>, room: &mut Budget) -> Option<&'p mut T> {
    // Each holds one or none, so nobody is smaller than the largest.
    if part.is_none() && room.take(1) {
        *part = Some(Box::default());
    }
    part.as_deref_mut()
}

impl Concerns {
    #[inline]
    pub(super) fn observe_request(&mut self, parts: &Parts, record: &Record, received: Time, shared: &mut SharedRoom) {
        if let Some(request) = ServedRequest::of(parts, record.time.min(received), &mut shared.target)
            && let Some(traffic) = get_or_create(&mut self.traffic, &mut shared.traffic)
        {
            traffic.observe(&request, received);
        }
    }

    /// Returns whether the point only tells how the service is set up, and so is no series and no sign of life.
    #[inline]
    pub(super) fn observe_metric(
        &mut self,
        pass: &Pass,
        record: &Record,
        is_fresh: bool,
        shared: &mut SharedRoom,
    ) -> bool {
        if record.name == drift::GAUGE {
            if is_fresh {
                self.drift.get_or_insert_default().observe(record, pass.batch.received);
            }
            return true;
        }
        let Some(metric) = UsageMetric::of(record) else { return false };
        if let Some(sizing) = get_or_create(&mut self.sizing, &mut shared.usage) {
            sizing.observe(metric, pass, record, is_fresh);
        }
        metric.is_request
    }

    pub fn judge(&mut self, heard: &Cadence, reporter: &mut Reporter) {
        if let Some(drift) = &mut self.drift {
            drift.judge(reporter);
        }
        if let Some(traffic) = &mut self.traffic {
            traffic.judge(heard, reporter);
        }
        if let Some(sizing) = &mut self.sizing {
            sizing.judge(reporter);
        }
    }

    pub fn prune(&mut self, reporter: &mut Reporter) {
        self.drift.take_if(|drift| drift.expire(reporter));
        self.traffic.take_if(|traffic| traffic.expire(reporter));
        self.sizing.take_if(|sizing| sizing.expire(reporter));
    }

    /// Whether one of its anomalies is firing.
    pub fn is_troubled(&self) -> bool {
        self.anomalies().next().is_some()
    }

    fn anomalies(&self) -> impl Iterator<Item = &Raised> {
        let drift = self.drift.iter().flat_map(|drift| &drift.raised);
        drift.chain(self.traffic.iter().flat_map(|traffic| traffic.raised()))
    }

    pub fn add_evidence(&self, service: &str, now: Time, evidence: &mut Evidence) {
        let raised = self.anomalies().chain(self.sizing.iter().flat_map(|sizing| &sizing.raised));
        evidence.concerns.extend(raised.map(|raised| raised.concern(service)));
        if let Some(traffic) = &self.traffic
            && (evidence.requests.len() < MAX_REQUESTS || traffic.raised().next().is_some())
        {
            evidence.requests.extend(traffic.sample(service));
        }
        evidence.usage.extend(self.sizing.as_ref().and_then(|sizing| sizing.usage(service, now)));
    }

    pub fn read(&self, kind: ConcernKind, question: &Question, reviews: &Reviews) -> Reading {
        let traffic = self.traffic.as_deref();
        let reading = match kind {
            ConcernKind::Drift => self.drift.as_ref().map(|drift| drift.read(question)),
            ConcernKind::Surge => traffic.map(|traffic| traffic.surges.read(question)),
            ConcernKind::Probes => traffic.and_then(|traffic| traffic.probes.read(question)),
            ConcernKind::Waste => self.sizing.as_ref().map(|sizing| sizing.read(question)),
            ConcernKind::Advisory => reviews.advisories.read(question, traffic.map(|traffic| &traffic.probes)),
            ConcernKind::Pipeline => reviews.pipelines.read(question),
            ConcernKind::Cluster | ConcernKind::Deploy => None,
        };
        reading.unwrap_or_else(|| Reading::blank(question.condition, std::time::Duration::ZERO))
    }
}

#[cfg(test)]
pub mod tests;
