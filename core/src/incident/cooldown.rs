//! What follows a resolved incident, and what waits to open one.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::triage::{is_told_once, key_of, keys_of};
use super::{Board, Escalation, cascade, case};
use crate::domain::{Condition, Finding, Incident, Origin, ResolvedBy, State};
use crate::signal::Time;

/// Each holds a whole incident, so that one which flaps can open again. Past this, those that end first go.
pub const MAX_COOLDOWNS: usize = 2000;
/// Those that hold an alert which still fires are small, and have room of their own.
const MAX_HOLDING: usize = 100_000;
/// Of one key. The Finding that clears the last of them names another, if any still fires.
const MAX_HELD: usize = 100;
/// Coming back this often within one cooldown is flapping.
pub(super) const FLAPS: u32 = 2;
/// How long after a cooldown a late Finding about the old incident may still arrive.
const KEEP_COOLDOWN: Duration = Duration::from_secs(3600);

/// What follows a resolved incident.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Cooldown {
    pub until: Time,
    pub incident: Arc<Incident>,
    /// A Finding that rests on earlier Signals is about the fault that is over.
    pub healthy_from: Time,
    /// What is firing again meanwhile.
    pub held: Vec<Finding>,
    pub recurrences: u32,
}

impl Cooldown {
    /// Its sender may not tell of it again, so it is kept for as long as a silence lasts.
    fn holds_what_is_told_once(&self) -> bool {
        self.held.iter().any(|held| is_told_once(&held.condition))
    }
}

impl Board {
    pub(super) fn start_cooldown(&mut self, incident: &Incident, now: Time) {
        // What was only no longer reported has shown no health that a return could be held against.
        if incident.is_unreported() {
            return;
        }
        let Some(cleared_at) = incident.conditions.iter().map(|watched| watched.heard_at).max() else { return };
        let shared = Arc::new(incident.clone());
        let by_itself = incident.state.resolution().is_some_and(|resolution| resolution.by == ResolvedBy::Itself);
        // To close a review is to put it aside.
        let was_closed = incident.origin != Origin::Review
            && incident.state.resolution().is_some_and(|resolution| resolution.by == ResolvedBy::Person);
        for key in keys_of(incident) {
            // An alert or advisory that a silence kept out of this incident is still firing.
            let mut held = self.cooldowns.remove(&key).map(|earlier| earlier.held).unwrap_or_default();
            held.retain(|held| is_told_once(&held.condition));
            // A person may close what still fires. Its sender would not tell of it again.
            let still = incident.conditions.iter().filter(|it| it.firing && is_told_once(&it.condition));
            for watched in still.filter(|it| key_of(&it.condition) == key && was_closed).take(MAX_HELD) {
                let finding = Finding::new(watched.condition.clone(), true, now, incident.cooldown);
                held.push(Finding { severity: incident.severity, summary: watched.summary.clone(), ..finding });
            }
            let cooldown = Cooldown {
                until: now + incident.cooldown,
                incident: shared.clone(),
                healthy_from: if by_itself { cleared_at } else { now },
                held,
                recurrences: 0,
            };
            self.cooldowns.insert(key.clone(), cooldown);
            self.touched_cooldowns.insert(key);
        }
        self.bound_cooldowns();
    }

    fn bound_cooldowns(&mut self) {
        if self.cooldowns.len() <= MAX_COOLDOWNS {
            return;
        }
        let plain = self.cooldowns.iter().filter(|(_, cooldown)| !cooldown.holds_what_is_told_once());
        let mut plain: Vec<_> = plain.map(|(key, cooldown)| (Reverse(cooldown.until), key)).collect();
        if plain.len() > MAX_COOLDOWNS {
            plain.sort_unstable();
            // A tenth at once, so that this is not done for each.
            let evicted: Vec<String> = plain.drain(MAX_COOLDOWNS * 9 / 10..).map(|(_, key)| key.clone()).collect();
            for key in evicted {
                self.cooldowns.remove(&key);
                self.touched_cooldowns.insert(key);
            }
        }
    }

    pub(super) fn forget_cooldowns(&mut self, now: Time) {
        let is_over = |cooldown: &Cooldown| {
            let is_reported = |held: &Finding| case::is_reported(&held.condition, held.time, now);
            let waits = cooldown.held.iter().any(|held| is_told_once(&held.condition) && is_reported(held));
            cooldown.until + KEEP_COOLDOWN < now && !waits
        };
        self.touched_cooldowns
            .extend(self.cooldowns.extract_if(.., |_, cooldown| is_over(cooldown)).map(|(key, _)| key));
    }

    /// A cooldown that began while a clock was ahead would hide every fault until that time came.
    pub(super) fn follow_clock_back(&mut self, now: Time) {
        for (key, cooldown) in &mut self.cooldowns {
            let latest_end = now + cooldown.incident.cooldown;
            if cooldown.until > latest_end || case::is_far_ahead(cooldown.healthy_from, now) {
                cooldown.until = cooldown.until.min(latest_end);
                cooldown.healthy_from = cooldown.healthy_from.min(now);
                self.touched_cooldowns.insert(key.clone());
            }
        }
    }

    /// Whether a cooldown takes the Finding.
    pub(super) fn absorb_in_cooldown(&mut self, key: &str, finding: &Finding, now: Time) -> bool {
        let Some(cooldown) = self.cooldowns.get_mut(key) else { return false };
        let is_held = cooldown.held.iter().any(|held| held.condition == finding.condition);
        let began_after_it = finding.is_new && finding.since > cooldown.incident.opened_at;
        if finding.firing && finding.since < cooldown.healthy_from && !is_held && !(finding.is_harm && began_after_it) {
            return true;
        }
        // Users must not suffer unheard, unless a person has just closed that very harm.
        let was_closed = cooldown.incident.state.resolution().is_some_and(|it| it.by == ResolvedBy::Person);
        if finding.firing && finding.is_harm && (finding.is_new || !was_closed) {
            return false;
        }
        let old_score: f64 =
            cooldown.incident.conditions.iter().filter(|old| key_of(&old.condition) == key).map(|old| old.score).sum();
        let new_score = finding.score
            + cooldown
                .held
                .iter()
                .filter(|held| held.condition != finding.condition)
                .map(|held| held.score)
                .sum::<f64>();
        let is_graver = match finding.condition.origin {
            Origin::Anomaly => !was_closed && old_score > 0.0 && new_score >= cascade::OUTWEIGHS * old_score,
            _ => cooldown.incident.state.resolution().is_some() && finding.severity > cooldown.incident.severity,
        };
        if finding.firing && (now >= cooldown.until || is_graver) {
            return false;
        }
        let was_firing = !cooldown.held.is_empty();
        cooldown.held.retain(|held| held.condition != finding.condition);
        self.touched_cooldowns.insert(key.into());
        if !finding.firing {
            if was_firing && cooldown.held.is_empty() {
                cooldown.held.extend(finding.successor());
            }
            // Health must last a whole cooldown before the next fault counts as a new one.
            if was_firing && cooldown.held.is_empty() {
                cooldown.until = cooldown.until.max(now + cooldown.incident.cooldown);
            }
            return true;
        }
        if cooldown.held.len() < MAX_HELD {
            cooldown.held.push(finding.clone());
        }
        let is_another_fault = finding.blame().is_some_and(|blame| cooldown.incident.blame != Some(blame));
        cooldown.recurrences += u32::from(!was_firing && !is_another_fault);
        if cooldown.recurrences >= FLAPS
            && (finding.condition.origin == Origin::Anomaly) == (cooldown.incident.origin == Origin::Anomaly)
        {
            let incident = Incident {
                state: State::default(),
                flapping: true,
                follows: None,
                ..Incident::clone(&cooldown.incident)
            };
            self.reopen(incident, finding, now);
        } else if !was_firing {
            let change =
                format!("it came back within its cooldown, which ends at {:.0}: {}", cooldown.until, finding.summary);
            self.changes.events.push(case::updated(&cooldown.incident, change, None, None));
        }
        true
    }

    fn reopen(&mut self, mut incident: Incident, finding: &Finding, now: Time) {
        for key in keys_of(&incident) {
            self.cooldowns.remove(&key);
            self.touched_cooldowns.insert(key);
        }
        let id = incident.id;
        for watched in &mut incident.conditions {
            watched.firing = false;
        }
        self.changes.incidents.remove(&id);
        self.open.insert(id, incident);
        self.update(id, now, |case| {
            case.escalate(Escalation::Flapping);
            case.merge(finding);
        });
    }

    /// A Finding that is silenced, or finds no room, waits as one does whose cooldown is over.
    pub(super) fn hold(&mut self, key: String, finding: &Finding, now: Time) {
        if self.cooldowns.len() >= MAX_HOLDING && !self.cooldowns.contains_key(&key) {
            return;
        }
        let over = Cooldown {
            until: now,
            incident: self.no_incident.clone(),
            healthy_from: Time::UNSET,
            held: Vec::new(),
            recurrences: 0,
        };
        let cooldown = self.cooldowns.entry(key.clone()).or_insert(over);
        cooldown.until = cooldown.until.max(now);
        cooldown.held.retain(|held| held.condition != finding.condition);
        if cooldown.held.len() < MAX_HELD {
            cooldown.held.push(finding.clone());
        }
        self.touched_cooldowns.insert(key);
    }

    /// Triages again what is told once, when its cooldown and its silence are over and there is room. The gravest go first.
    pub(super) fn release_held(&mut self, now: Time) {
        if self.open.len() >= self.max_open {
            return;
        }
        let over = self.cooldowns.values().filter(|cooldown| cooldown.until <= now);
        let held = over.flat_map(|cooldown| &cooldown.held).filter(|held| {
            let Condition { service, rule, .. } = &held.condition;
            is_told_once(&held.condition) && !self.is_silenced(service, rule, now)
        });
        let mut held: Vec<&Finding> = held.collect();
        held.sort_by_key(|held| (Reverse(held.severity), held.time));
        held.truncate(self.max_open - self.open.len());
        for finding in held.into_iter().cloned().collect::<Vec<_>>() {
            self.triage(&finding, now);
            self.stop_holding(&finding.condition);
        }
    }

    pub(super) fn stop_holding(&mut self, condition: &Condition) {
        let key = key_of(condition);
        let Some(cooldown) = self.cooldowns.get_mut(&key) else { return };
        if cooldown.held.extract_if(.., |held| held.condition == *condition).count() > 0 {
            self.touched_cooldowns.insert(key);
        }
    }
}
