//! When more becomes known of a service's place, its incidents and cooldowns move with it.

use super::Board;
use super::triage::{key_at, key_of};
use crate::domain::{Condition, Finding, Incident};
use crate::signal::{ServiceId, Time};

fn relocate(incident: &mut Incident, from: &ServiceId, to: &ServiceId) {
    incident.key = key_at(&incident.key, from, to);
    let conditions = incident.conditions.iter_mut().map(|watched| &mut watched.condition.service);
    for service in conditions.chain([&mut incident.service]).filter(|service| *service == from) {
        service.clone_from(to);
    }
}

impl Board {
    /// Moves the open incidents of a service.
    pub fn relocate(&mut self, from: &ServiceId, to: &ServiceId, now: Time) {
        let is_there = |incident: &Incident| {
            incident.service == *from || incident.conditions.iter().any(|watched| watched.condition.service == *from)
        };
        for id in self.ids(is_there) {
            self.update(id, now, |case| relocate(case, from, to));
        }
    }

    /// Moves what the Finding would have met under a vaguer place.
    pub(super) fn relocate_for(&mut self, finding: &Finding, now: Time) {
        let to = &finding.condition.service;
        for from in finding.aliases.iter().map(|place| ServiceId::new(&to.name, place.clone())) {
            self.relocate(&from, to, now);
            let old_key = key_of(&Condition { service: from.clone(), ..finding.condition.clone() });
            let Some(mut cooldown) = self.cooldowns.remove(&old_key) else { continue };
            relocate(std::sync::Arc::make_mut(&mut cooldown.incident), &from, to);
            for held in &mut cooldown.held {
                held.condition.service.clone_from(to);
            }
            let key = key_of(&finding.condition);
            self.cooldowns.entry(key.clone()).or_insert(cooldown);
            self.touched_cooldowns.extend([old_key, key]);
        }
    }
}
