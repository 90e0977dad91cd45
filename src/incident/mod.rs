//! The open incidents: triage, queue order and the state machine. No I/O.
//!
//! A [`Board`] changes in memory and notes what changed; its owner stores the [`Changes`] in one
//! transaction, or throws the Board away.

mod cascade;
mod case;
mod queue;
mod silence;
mod triage;
mod verify;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::domain::{Draft, Finding, Incident, IncidentId, Phase, Problems, ResolvedBy};
use crate::signal::Time;
pub use case::{Case, Refusal};
pub use silence::{Silences, Window};
pub use verify::{Judgement, Timing, judge};

/// How long after a cooldown a late Finding about the old incident may still arrive.
const KEEP_COOLDOWN: Duration = Duration::from_secs(3600);

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LoopSettings {
    pub max_attempts: usize,
    #[serde(with = "humantime_serde")]
    pub approval_timeout: Duration,
    pub max_open_incidents: usize,
}

impl Default for LoopSettings {
    fn default() -> Self {
        LoopSettings { max_attempts: 3, approval_timeout: Duration::from_secs(1800), max_open_incidents: 1000 }
    }
}

impl LoopSettings {
    pub fn check(&self, problems: &mut Problems) {
        problems.require((1..=20).contains(&self.max_attempts), "loop.max_attempts", "must be from 1 to 20");
        problems.require(!self.approval_timeout.is_zero(), "loop.approval_timeout", "must be longer than zero");
        problems.require(self.max_open_incidents > 0, "loop.max_open_incidents", "must be at least 1");
    }
}

/// What follows a resolved incident.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Cooldown {
    pub until: Time,
    pub incident: Incident,
    /// A Finding that rests on earlier Signals is about the fault that is over.
    pub healthy_from: Time,
    /// What is firing again meanwhile.
    pub held: Vec<Finding>,
    pub recurrences: u32,
}

impl Cooldown {
    /// Its sender may not tell of it again, so it is kept for as long as a silence lasts.
    fn holds_what_is_told_once(&self) -> bool {
        self.held.iter().any(|held| triage::is_told_once(&held.condition))
    }
}

/// What a Board is made from at start-up.
#[derive(Debug, Default)]
pub struct Saved {
    pub open: Vec<Incident>,
    pub cooldowns: BTreeMap<String, Cooldown>,
    pub last_id: IncidentId,
    pub silences: Silences,
}

#[derive(Debug, Default)]
pub struct Changes {
    pub incidents: BTreeMap<IncidentId, Incident>,
    /// `None` removes one.
    pub cooldowns: BTreeMap<String, Option<Cooldown>>,
    pub silences: Option<Silences>,
    pub events: Vec<Draft>,
}

#[derive(Debug)]
pub struct Board {
    open: BTreeMap<IncidentId, Incident>,
    cooldowns: BTreeMap<String, Cooldown>,
    last_id: IncidentId,
    max_open: usize,
    silences: Silences,
    maintenance: Vec<Window>,
    changes: Changes,
    touched: BTreeSet<IncidentId>,
    touched_cooldowns: BTreeSet<String>,
}

impl Board {
    pub fn new(saved: Saved, settings: &LoopSettings, maintenance: &BTreeMap<String, Window>) -> Board {
        Board {
            open: saved.open.into_iter().map(|incident| (incident.id, incident)).collect(),
            cooldowns: saved.cooldowns,
            last_id: saved.last_id,
            max_open: settings.max_open_incidents,
            silences: saved.silences,
            maintenance: maintenance.values().cloned().collect(),
            changes: Changes::default(),
            touched: BTreeSet::new(),
            touched_cooldowns: BTreeSet::new(),
        }
    }

    pub fn configure(&mut self, settings: &LoopSettings, maintenance: &BTreeMap<String, Window>) {
        self.max_open = settings.max_open_incidents;
        self.maintenance = maintenance.values().cloned().collect();
    }

    pub fn get(&self, id: IncidentId) -> Option<&Incident> {
        self.open.get(&id)
    }

    /// Oldest first.
    pub fn open(&self) -> impl Iterator<Item = &Incident> + Clone {
        self.open.values()
    }

    pub fn ids(&self, wanted: impl Fn(&Incident) -> bool) -> Vec<IncidentId> {
        self.open().filter(|incident| wanted(incident)).map(|incident| incident.id).collect()
    }

    /// Records an Event that changes no incident.
    pub fn tell(&mut self, event: Draft) {
        self.changes.events.push(event);
    }

    /// Changes an open incident. `None` if there is none by this id.
    pub fn update<T>(&mut self, id: IncidentId, now: Time, change: impl FnOnce(&mut Case) -> T) -> Option<T> {
        let mut case = Case::new(self.open.get_mut(&id)?, &mut self.changes.events, now);
        let result = change(&mut case);
        case.resolve_if_over();
        self.touched.insert(id);
        if case.phase == Phase::Resolved {
            let incident = self.open.remove(&id)?;
            self.start_cooldown(&incident, now);
            self.changes.incidents.insert(id, incident);
        }
        Some(result)
    }

    /// Changes an incident that is resolved, as the store has it.
    pub fn amend(&mut self, stored: Incident, now: Time, change: impl FnOnce(&mut Case)) {
        let incident = self.changes.incidents.entry(stored.id).or_insert(stored);
        change(&mut Case::new(incident, &mut self.changes.events, now));
        for (key, cooldown) in self.cooldowns.iter_mut().filter(|(_, cooldown)| cooldown.incident.id == incident.id) {
            cooldown.incident.clone_from(incident);
            self.touched_cooldowns.insert(key.clone());
        }
    }

    fn start_cooldown(&mut self, incident: &Incident, now: Time) {
        let Some(cleared_at) = incident.conditions.iter().map(|watched| watched.heard_at).max() else { return };
        let by_itself = incident.resolution.as_ref().is_some_and(|resolution| resolution.by == ResolvedBy::Itself);
        for key in triage::keys_of(incident) {
            // An alert or advisory that a silence kept out of this incident is still firing.
            let mut held = self.cooldowns.remove(&key).map(|earlier| earlier.held).unwrap_or_default();
            held.retain(|held| triage::is_told_once(&held.condition));
            let cooldown = Cooldown {
                until: now + incident.cooldown,
                incident: incident.clone(),
                healthy_from: if by_itself { cleared_at } else { now },
                held,
                recurrences: 0,
            };
            self.cooldowns.insert(key.clone(), cooldown);
            self.touched_cooldowns.insert(key);
        }
    }

    /// Does what the passing of time calls for.
    pub fn tick(&mut self, now: Time) {
        let expired =
            |incident: &Incident| incident.approval.as_ref().is_some_and(|approval| approval.expires_at <= now);
        for id in self.ids(|incident| expired(incident) || case::is_over(incident, now)) {
            self.update(id, now, |case| case.expire_approval());
        }
        self.follow_clock_back(now);
        self.release_held(now);
        self.end_overflow(now);
        let forgotten = self
            .cooldowns
            .extract_if(.., |_, cooldown| cooldown.until + KEEP_COOLDOWN < now && !cooldown.holds_what_is_told_once());
        self.touched_cooldowns.extend(forgotten.map(|(key, _)| key));
    }

    /// A cooldown that began while a clock was ahead would hide every fault until that time came.
    fn follow_clock_back(&mut self, now: Time) {
        for (key, cooldown) in &mut self.cooldowns {
            let latest_end = now + cooldown.incident.cooldown;
            if cooldown.until > latest_end || case::is_far_ahead(cooldown.healthy_from, now) {
                cooldown.until = cooldown.until.min(latest_end);
                cooldown.healthy_from = cooldown.healthy_from.min(now);
                self.touched_cooldowns.insert(key.clone());
            }
        }
    }

    pub fn take_changes(&mut self) -> Changes {
        let mut changes = std::mem::take(&mut self.changes);
        for id in std::mem::take(&mut self.touched) {
            changes.incidents.extend(self.open.get(&id).map(|incident| (id, incident.clone())));
        }
        for key in std::mem::take(&mut self.touched_cooldowns) {
            changes.cooldowns.insert(key.clone(), self.cooldowns.get(&key).cloned());
        }
        changes
    }
}

#[cfg(test)]
mod tests;
