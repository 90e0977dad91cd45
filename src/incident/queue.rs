//! Which incident goes next.

use std::cmp::Reverse;

use super::Board;
use crate::domain::{Incident, IncidentId, Origin, Phase};
use crate::signal::{ServiceId, Time};

impl Board {
    /// Moves the next incident into the loop, if the loop is free for it. Planning has no effect
    /// outside, so this alone is not worth a write.
    pub fn take_next(&mut self, now: Time) -> Option<IncidentId> {
        if self.open().any(|incident| matches!(incident.phase, Phase::Planning | Phase::Acting | Phase::Undoing)) {
            return None;
        }
        let locks: Vec<_> = self.locks().collect();
        let is_free = |incident: &&Incident| {
            !self.shields(&incident.service, incident, now)
                && incident.waits_for.as_ref().is_none_or(|wanted| !locks.contains(&wanted))
        };
        let queued = self.open().filter(|incident| incident.phase == Phase::Queued).filter(is_free);
        let next = queued.min_by_key(|incident| (Reverse(incident.severity), incident.id))?;
        if self.open().any(|other| other.phase == Phase::Verifying && other.severity >= next.severity) {
            return None;
        }
        let next = self.open.get_mut(&next.id.clone())?;
        (next.phase, next.waits_for) = (Phase::Planning, None);
        Some(next.id)
    }

    /// Whether a silence or a maintenance window keeps this incident's actions off a service. None holds back
    /// what someone injected.
    pub fn shields(&self, service: &ServiceId, incident: &Incident, now: Time) -> bool {
        incident.origin != Origin::Injection && self.is_silenced(service, &incident.rule, now)
    }

    fn locks(&self) -> impl Iterator<Item = &ServiceId> {
        self.open().filter_map(Incident::locked_target)
    }

    /// The other incident that has an action pending or unproven on this target.
    pub fn lock_holder(&self, target: &ServiceId, asking: IncidentId) -> Option<IncidentId> {
        let holds = |other: &&Incident| other.id != asking && other.locked_target() == Some(target);
        self.open().find(holds).map(|other| other.id)
    }
}
