//! The open incidents: triage, queue order and the state machine. No I/O.
//!
//! A [`Board`] changes in memory and notes what changed; its owner stores the [`Changes`] in one
//! transaction, or throws the Board away.

mod cascade;
mod case;
mod cooldown;
mod queue;
mod reasons;
mod relocate;
mod silence;
mod symptoms;
mod triage;
mod verify;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;

use crate::domain::{Draft, Incident, IncidentId, Phase, Problems, Reading, Runbook, Standing};
use crate::signal::Time;
pub use case::Case;
pub use cooldown::{Cooldown, MAX_COOLDOWNS};
pub use reasons::{Escalation, Refusal, Undo};
pub use silence::{Silences, Window};
pub use verify::{Judgement, Timing, judge};

/// After a start, detection gets this long to tell of what still fires.
const SETTLE_IN: Duration = Duration::from_secs(600);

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
    runbooks: Vec<Runbook>,
    changes: Changes,
    touched: BTreeSet<IncidentId>,
    touched_cooldowns: BTreeSet<String>,
    /// Stands in a cooldown that only holds Findings.
    no_incident: Arc<Incident>,
    /// The first tick.
    started_at: Option<Time>,
    /// The followers whose leader has ended, and when that was first seen.
    orphaned_at: BTreeMap<IncidentId, Time>,
    /// Those that have been planned before their turn, to see whether they need a person.
    previewed: BTreeSet<IncidentId>,
    /// Since when each has waited for its first action.
    waiting_since: BTreeMap<IncidentId, Time>,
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
            runbooks: Vec::new(),
            changes: Changes::default(),
            touched: BTreeSet::new(),
            touched_cooldowns: BTreeSet::new(),
            no_incident: Arc::default(),
            started_at: None,
            orphaned_at: BTreeMap::new(),
            previewed: BTreeSet::new(),
            waiting_since: BTreeMap::new(),
        }
    }

    pub fn configure(&mut self, settings: &LoopSettings, maintenance: &BTreeMap<String, Window>) {
        self.max_open = settings.max_open_incidents;
        self.maintenance = maintenance.values().cloned().collect();
    }

    /// An alert that one of these covers is never taken into another's incident.
    pub fn know_runbooks(&mut self, runbooks: &BTreeMap<String, Runbook>) {
        self.runbooks = runbooks.values().cloned().collect();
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
        if case.phase() == Phase::Resolved {
            let incident = self.open.remove(&id)?;
            self.start_cooldown(&incident, now);
            self.changes.incidents.insert(id, incident);
        }
        Some(result)
    }

    /// Takes what a check found, as of `seen_until`. No Finding tells of some changes, such as that an instance on
    /// which a rule fired has been replaced.
    pub fn learn(&mut self, id: IncidentId, mut readings: Vec<&Reading>, seen_until: Time, now: Time) {
        let Some(incident) = self.get(id) else { return };
        readings.retain(|reading| {
            let is_firing = incident.conditions.iter().any(|it| it.firing && it.condition == reading.condition);
            reading.standing == if is_firing { Standing::Clear } else { Standing::Firing }
        });
        // What has cleared gives up its place in the list first.
        readings.sort_by_key(|news| news.standing == Standing::Firing);
        if !readings.is_empty() {
            self.update(id, now, |case| {
                for it in &readings {
                    case.learn(&it.condition, it.standing == Standing::Firing, seen_until);
                }
            });
        }
    }

    /// Changes an incident that is resolved, as the store has it.
    pub fn amend(&mut self, stored: Incident, now: Time, change: impl FnOnce(&mut Case)) {
        let incident = self.changes.incidents.entry(stored.id).or_insert(stored);
        change(&mut Case::new(incident, &mut self.changes.events, now));
        for (key, cooldown) in self.cooldowns.iter_mut().filter(|(_, cooldown)| cooldown.incident.id == incident.id) {
            cooldown.incident = Arc::new(incident.clone());
            self.touched_cooldowns.insert(key.clone());
        }
    }

    /// Does what the passing of time calls for.
    pub fn tick(&mut self, now: Time) {
        let expired =
            |incident: &Incident| incident.state.approval().is_some_and(|approval| approval.expires_at <= now);
        for id in self.ids(|incident| expired(incident) || case::is_over(incident, now)) {
            self.update(id, now, |case| case.expire_approval());
        }
        if now.since(*self.started_at.get_or_insert(now)) >= SETTLE_IN {
            for id in self.ids(|incident| incident.conditions.iter().any(|it| case::has_lapsed(it, now))) {
                self.update(id, now, |case| case.end_lapsed());
            }
        }
        self.follow_clock_back(now);
        self.release_held(now);
        self.release_followers(now);
        self.end_overflow(now);
        self.forget_cooldowns(now);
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
