//! One cause, one page: an incident that is probably another's symptom follows that one.
//!
//! A follower is an incident like any other, with its own runbook and its own end. Only the telling differs: people
//! who heard of its leader are not told of it, unless it outlasts that one or grows graver.

use std::time::Duration;

use super::Board;
use crate::domain::{Incident, IncidentId, Origin, Watched};
use crate::signal::Time;

/// An alert on a caller may wait out a `for` and a group's interval after the callee's own.
const SYMPTOMS_WITHIN: Duration = Duration::from_secs(900);
/// The same alarm on so many services that share a dependency is one event, though nothing has named its cause.
const STORM: usize = 2;
const STORM_WITHIN: Duration = Duration::from_secs(300);
/// Symptoms take a while to clear after their cause has.
const LINGER: Duration = Duration::from_secs(180);

impl Board {
    /// For an objective's burn: the open incident of the harm that burns it.
    pub fn harm_behind(&self, incident: &Incident) -> Option<&Incident> {
        let is_harmed = |it: &Watched| it.is_harm && it.condition.service == incident.service;
        let is_a_burn = incident.conditions.iter().any(|watched| watched.condition.is_a_burn());
        self.open().find(|other| is_a_burn && other.conditions.iter().any(is_harmed))
    }

    /// The open incident that explains this one, which must be no graver.
    pub(super) fn leader_of(&self, incident: &Incident) -> Option<IncidentId> {
        if let Some(harm) = self.harm_behind(incident).filter(|harm| harm.severity >= incident.severity) {
            return Some(harm.id);
        }
        if incident.dependencies.is_empty() {
            return None;
        }
        let apart =
            |other: &Incident| other.opened_at.since(incident.opened_at).max(incident.opened_at.since(other.opened_at));
        let leaders = self.open().filter(|other| {
            other.follows.is_none()
                && other.origin != Origin::Review
                && other.severity >= incident.severity
                && other.service.name != incident.service.name
                && other.is_firing()
        });
        let is_cause = |other: &&Incident| {
            incident.dependencies.iter().any(|it| it.fits(&other.service)) && apart(other) <= SYMPTOMS_WITHIN
        };
        let is_peer = |other: &&Incident| {
            other.rule == incident.rule
                && apart(other) <= STORM_WITHIN
                && other.dependencies.iter().any(|shared| incident.dependencies.contains(shared))
        };
        let mut peers = leaders.clone().filter(is_peer);
        let is_a_storm = peers.clone().nth(STORM - 1).is_some();
        let in_storm = if is_a_storm { peers.next() } else { None };
        leaders.clone().find(is_cause).or(in_storm).map(|leader| leader.id)
    }

    /// Tells of the first follower, and then of each doubling.
    pub(super) fn count_follower(&mut self, leader: IncidentId, follower: &str, now: Time) {
        self.update(leader, now, |case| {
            case.followers += 1;
            if case.followers.is_power_of_two() {
                let count = crate::domain::counted(case.followers, "incident");
                case.tell_change(format!("{count} may follow from it, the last on {follower}"));
            }
        });
    }

    pub(super) fn release_followers(&mut self, now: Time) {
        self.orphaned_at.retain(|id, _| self.open.contains_key(id));
        for id in self.ids(|incident| incident.follows.is_some()) {
            let Some(incident) = self.open.get(&id) else { continue };
            let why = match incident.follows.and_then(|leader| self.open.get(&leader)) {
                Some(leader) if incident.severity > leader.severity => format!("it is graver than {}", leader.id),
                Some(_) => continue,
                None if now.since(*self.orphaned_at.entry(id).or_insert(now)) < LINGER => continue,
                None => format!("it has outlasted {}", incident.follows.unwrap_or_default()),
            };
            self.orphaned_at.remove(&id);
            let leader = self.leader_of(incident);
            let name = incident.service.name.clone();
            self.update(id, now, |case| {
                case.follows = leader;
                case.tell_change(leader.map_or(why.clone(), |leader| format!("{why}, and follows {leader} now")));
            });
            if let Some(leader) = leader {
                self.count_follower(leader, &name, now);
            }
        }
    }
}
