//! Warms a live detector from another that has read stored history.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Detector;
use crate::signal::{ServiceId, Time, partition_of};
use crate::system::Past;

/// What has not been heard live by then learns by itself.
const KEPT_FOR: Duration = Duration::from_secs(3600);

#[derive(Debug, Default)]
pub struct History {
    services: BTreeMap<ServiceId, Past>,
    /// When a live detector was given it.
    given_at: Time,
}

impl History {
    pub fn services(&self) -> usize {
        self.services.len()
    }

    pub fn take_partition(&mut self, partition: u16, partitions: u16) -> History {
        let own = self.services.extract_if(.., |service, _| partition_of(&service.name, partitions) == partition);
        History { services: own.collect(), ..History::default() }
    }

    /// That of the same place, or else the only one that could be.
    pub(super) fn of(&mut self, service: &ServiceId) -> Option<&mut Past> {
        if self.services.is_empty() || self.services.contains_key(service) {
            return self.services.get_mut(service);
        }
        let namesakes = self.services.range_mut(ServiceId::named(&service.name)..);
        let mut fitting = namesakes.take_while(|(id, _)| id.name == service.name).filter(|(id, _)| id.fits(service));
        let (_, past) = fitting.next()?;
        fitting.next().is_none().then_some(past)
    }

    /// Returns whether it has now been of all the use that it will be.
    pub(super) fn expire(&mut self, now: Time) -> bool {
        let has_expired = !self.given_at.is_unset() && now.since(self.given_at) >= KEPT_FOR;
        if has_expired {
            *self = History::default();
        }
        has_expired
    }
}

impl Detector {
    pub fn wants_history(&self) -> bool {
        !self.memory.has_learned_history
    }

    /// Only the baselines go on. What fired stays behind.
    pub fn into_history(self) -> History {
        let ended = self.memory.now;
        let services = self.memory.services.into_iter().map(|(id, memory)| (id, Past::of(memory.model, ended)));
        History { services: services.collect(), ..History::default() }
    }

    /// Each series takes its baseline from there with its next point, unless it has an older one or is odd.
    pub fn learn_from(&mut self, history: History, now: Time) {
        self.memory.history = History { given_at: now, ..history };
        for memory in self.memory.services.values_mut() {
            memory.model.metrics.reconsider(&self.settings.anomalies.ignore_metrics);
        }
    }
}
