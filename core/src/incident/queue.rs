//! Which incident goes next.

use std::cmp::Reverse;
use std::time::Duration;

use super::Board;
use crate::domain::{Incident, IncidentId, Origin, Phase, State, duration_text};
use crate::signal::{ServiceId, Time};

/// An incident that has had no action for this long, though nothing holds it back but the queue or a model, is told.
const OVERDUE_AFTER: Duration = Duration::from_secs(120);

/// An attempt that is over sooner is not worth planning the others twice.
const PREVIEW_AFTER: Duration = Duration::from_secs(2);

impl Board {
    /// Moves the next incident into planning. Planning has no effect outside, so this alone is not worth a write.
    ///
    /// While the loop is busy, each that waits is planned once all the same, since it may only need a person. If it
    /// turns out to have an action that may run, it goes back to wait for its turn.
    pub fn take_next(&mut self, now: Time) -> Option<IncidentId> {
        if self.open().any(|incident| incident.phase() == Phase::Planning) {
            return None;
        }
        self.previewed.retain(|id| self.open.get(id).is_some_and(|incident| incident.phase() == Phase::Queued));
        let (id, is_busy) = self.choose_next(now)?;
        if is_busy {
            self.previewed.insert(id);
        } else {
            self.previewed.remove(&id);
        }
        let next = self.open.get_mut(&id)?;
        next.state = State::Planning(std::mem::take(&mut next.state).into_pending());
        Some(id)
    }

    /// With whether the loop is still busy.
    fn choose_next(&self, now: Time) -> Option<(IncidentId, bool)> {
        let locks: Vec<_> = self.locks().collect();
        let is_free = |incident: &&Incident| {
            !self.silences_actions(&incident.service, incident, now)
                && incident.state.waits_for().is_none_or(|wanted| locks.iter().all(|locked| !locked.fits(wanted)))
        };
        let queued = self.open().filter(|incident| incident.phase() == Phase::Queued).filter(is_free);
        let order = |incident: &&Incident| (Reverse(incident.severity), incident.id);
        let first = queued.clone().min_by_key(order)?;
        // No action starts during another or an undo, and during a verification only a graver incident's does.
        // An undo is never queued, so it does not wait for an action on another target.
        let busy = self.open().find(|other| match other.phase() {
            Phase::Acting | Phase::Undoing => true,
            Phase::Verifying => other.severity >= first.severity,
            _ => false,
        });
        let Some(busy) = busy else { return Some((first.id, false)) };
        if busy.attempts.last().is_some_and(|attempt| now.since(attempt.started_at) < PREVIEW_AFTER) {
            return None;
        }
        let is_unseen =
            |incident: &&Incident| incident.state.approval().is_none() && !self.previewed.contains(&incident.id);
        Some((queued.filter(is_unseen).min_by_key(order)?.id, true))
    }

    /// Whether it is being planned before its turn.
    pub fn is_previewed(&self, id: IncidentId) -> bool {
        self.previewed.contains(&id)
    }

    /// Telling people never waits for the queue or a model for long.
    pub fn tell_overdue(&mut self, now: Time) {
        let waiting = self.ids(|incident| {
            matches!(incident.phase(), Phase::Queued | Phase::Planning)
                && incident.attempts.is_empty()
                && incident.requests == 0
                && !incident.overdue
                && incident.state.waits_for().is_none()
                && !self.silences_actions(&incident.service, incident, now)
        });
        self.waiting_since.retain(|id, _| waiting.binary_search(id).is_ok());
        for id in waiting {
            let waited = now.since(*self.waiting_since.entry(id).or_insert(now));
            if waited >= OVERDUE_AFTER {
                self.update(id, now, |case| {
                    case.overdue = true;
                    case.tell_change(format!("it has waited {} for its first action", duration_text(OVERDUE_AFTER)));
                });
            }
        }
    }

    /// The person who has taken over another incident on this service, if anyone has.
    pub fn person_at_work(&self, target: &ServiceId, asking: IncidentId) -> Option<(&str, IncidentId)> {
        let others = self.open().filter(|other| other.id != asking && other.service.fits(target));
        others
            .filter(|other| other.origin != Origin::Review)
            .find_map(|it| Some((it.acknowledged_by.as_deref()?, it.id)))
    }

    /// Whether a silence or a maintenance window keeps this incident's actions off a service. None holds back
    /// what someone injected.
    pub fn silences_actions(&self, service: &ServiceId, incident: &Incident, now: Time) -> bool {
        incident.origin != Origin::Injection && self.is_silenced(service, &incident.rule, now)
    }

    fn locks(&self) -> impl Iterator<Item = &ServiceId> {
        self.open().filter_map(Incident::locked_target)
    }

    /// The other incident that has an action pending or unproven on this target.
    pub fn lock_holder(&self, target: &ServiceId, asking: IncidentId) -> Option<IncidentId> {
        let holds = |other: &&Incident| other.id != asking && other.locked_target().is_some_and(|it| it.fits(target));
        self.open().find(holds).map(|other| other.id)
    }
}
