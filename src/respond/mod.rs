//! The loop: plan, confirm, gate, act, verify, correct.
//!
//! A [`Responder`] reads no clock and waits for nothing. Its driver hands it each [`Input`] with the
//! time, performs the [`Job`]s that it returns, and hands their outcomes back. Every step is
//! committed before its jobs are given out.

mod attempt;
mod deliberating;
mod detection;
mod inputs;
mod jobs;
mod looking;
mod mailbox;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tracing::Span;

use crate::agents::Council;
use crate::domain::{Condition, EventData, Incident, IncidentId, Phase, Proposal, Runbook};
use crate::gate::Gate;
use crate::incident::{Board, Case, Changes, LoopSettings, Window};
use crate::signal::{ServiceId, Time};
use crate::store::{Notes, Retention, Store};
pub use detection::{Detection, SharedDetector};
pub use inputs::{Input, Order, Reply, Request};
pub use jobs::{Job, JobContext, Outcome};
pub use mailbox::{Envelope, Mailbox};

const PAUSED: &str = "paused";
const TRIM_EVERY: Duration = Duration::from_secs(3600);
const TRIM_AGAIN_AFTER: Duration = Duration::from_secs(1);

/// What is logged inside it names the incident. Its level is the highest, so that no filter keeps a line and drops that.
pub fn incident_span(id: IncidentId, service: &ServiceId) -> Span {
    // As a string, and not with `%`, so that the text format quotes and escapes it.
    let service = service.to_string();
    tracing::error_span!(parent: None, "incident", id = %id, service = service.as_str())
}

/// What the settings say about responding.
pub struct Playbook {
    pub limits: LoopSettings,
    pub maintenance: BTreeMap<String, Window>,
    pub retention: Retention,
    pub gate: Gate,
    pub council: Arc<Council>,
    pub runbooks: BTreeMap<String, Runbook>,
}

impl Playbook {
    fn restore_spending(&self, store: &Store) -> Result<()> {
        if let Some(model) = &self.council.model {
            model.restore_spent(store.mark(deliberating::MODEL_DAY)?, store.mark(deliberating::MODEL_TOKENS)? as u64);
        }
        Ok(())
    }

    fn board(&self, saved: crate::incident::Saved) -> Board {
        let mut board = Board::new(saved, &self.limits, &self.maintenance);
        board.know_runbooks(&self.runbooks);
        board
    }

    /// One that names the service goes before one for all services.
    fn runbook_for(&self, incident: &Incident) -> Option<(&String, &Runbook)> {
        self.runbooks
            .iter()
            .filter(|(_, runbook)| runbook.covers(incident))
            .min_by_key(|(_, runbook)| runbook.services.is_empty())
    }
}

/// Where an incident stands within its phase. A restart loses this and starts the phase over.
#[derive(Debug, Default)]
struct Progress {
    phase: Phase,
    began_at: Time,
    /// The job whose outcome is awaited. Any other outcome is stale.
    ticket: Option<u64>,
    not_before: Time,
    proposal: Option<Proposal>,
    /// The runbook that planning began with, and the service that it was for.
    planned_under: Option<(String, ServiceId)>,
    /// Whether a verification has compared its clock with detection's.
    has_compared_clocks: bool,
    probe_healthy_since: Option<Time>,
    /// For each condition, the first sample of its unbroken run.
    heard_from: BTreeMap<Condition, Time>,
}

pub struct Responder {
    store: Store,
    playbook: Playbook,
    board: Board,
    paused: bool,
    progress: BTreeMap<IncidentId, Progress>,
    last_ticket: u64,
    notes: Notes,
    jobs: Vec<Job>,
    trim_at: Time,
    advanced_at: Time,
    /// A commit failed, so memory is ahead of the disk.
    must_reload: bool,
}

impl Responder {
    pub fn new(store: Store, playbook: Playbook, now: Time) -> Result<Responder> {
        playbook.restore_spending(&store)?;
        let mut responder = Responder {
            board: playbook.board(store.load()?),
            paused: store.mark(PAUSED)? != 0,
            store,
            playbook,
            progress: BTreeMap::new(),
            last_ticket: 0,
            notes: Notes::default(),
            jobs: Vec::new(),
            trim_at: now + TRIM_AGAIN_AFTER,
            advanced_at: now,
            must_reload: false,
        };
        responder.step(now, |responder| {
            let in_loop = |incident: &Incident| {
                matches!(incident.phase(), Phase::Planning | Phase::Acting | Phase::Verifying | Phase::Undoing)
            };
            for id in responder.board.ids(in_loop) {
                responder.board.update(id, now, |case| case.recover());
            }
            Ok(())
        })?;
        Ok(responder)
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    pub fn is_paused(&self) -> bool {
        self.paused
    }

    pub fn open_incidents(&self) -> impl Iterator<Item = &Incident> + Clone {
        self.board.open()
    }

    /// After an error nothing has changed, and the same input can be given again.
    pub fn handle(&mut self, input: &Input, now: Time) -> Result<Reply> {
        self.step(now, |responder| responder.take(input, now))
    }

    /// The same holds for an outcome.
    pub fn conclude(&mut self, outcome: &Outcome, now: Time) -> Result<()> {
        self.step(now, |responder| responder.take_outcome(outcome, now))
    }

    /// Does what is due.
    pub fn advance(&mut self, now: Time) -> Result<()> {
        self.follow_clock_back(now);
        if now >= self.trim_at {
            let has_more = self.store.trim(&self.playbook.retention, now)?;
            self.trim_at = now + if has_more { TRIM_AGAIN_AFTER } else { TRIM_EVERY };
        }
        self.step(now, |responder| {
            responder.board.tick(now);
            responder.pick(now);
            responder.board.tell_overdue(now);
            responder.look_where_due(now);
            Ok(())
        })
    }

    /// A clock that is set back must not leave the loop waiting for the time that it lost.
    fn follow_clock_back(&mut self, now: Time) {
        let lost = std::mem::replace(&mut self.advanced_at, now).since(now);
        if lost.is_zero() {
            return;
        }
        self.trim_at = self.trim_at - lost;
        for progress in self.progress.values_mut() {
            progress.began_at = progress.began_at.min(now);
            progress.not_before = progress.not_before.min(now);
        }
    }

    /// What was being planned is planned again, under the new settings. A running tool is left to finish.
    pub fn replace_playbook(&mut self, playbook: Playbook, now: Time) -> Result<()> {
        playbook.restore_spending(&self.store)?;
        self.board.configure(&playbook.limits, &playbook.maintenance);
        self.board.know_runbooks(&playbook.runbooks);
        self.playbook = playbook;
        self.step(now, |responder| {
            for id in responder.board.ids(|incident| incident.phase() == Phase::Planning) {
                responder.board.update(id, now, |case| case.recover());
            }
            Ok(())
        })
    }

    /// The jobs that committed steps have given rise to.
    pub fn take_jobs(&mut self) -> Vec<Job> {
        std::mem::take(&mut self.jobs)
    }

    /// Changes memory, then commits. If either fails, memory is read from the disk again and no job is given out.
    fn step<T>(&mut self, now: Time, change: impl FnOnce(&mut Responder) -> Result<T>) -> Result<T> {
        if self.must_reload {
            self.board = self.playbook.board(self.store.load()?);
            self.paused = self.store.mark(PAUSED)? != 0;
            for id in self.board.ids(|incident| incident.phase() == Phase::Planning) {
                self.board.update(id, now, |case| case.recover());
            }
            self.progress.clear();
            self.must_reload = false;
        }
        let committed_jobs = self.jobs.len();
        let result = change(self);
        let changes = self.board.take_changes();
        let notes = std::mem::take(&mut self.notes);
        self.exhibit_endings(&changes);
        let result = result.and_then(|value| self.store.commit(changes, notes, now).map(|()| value));
        if result.is_err() {
            self.jobs.truncate(committed_jobs);
            self.must_reload = true;
        }
        self.progress
            .retain(|id, progress| self.board.get(*id).is_some_and(|incident| incident.phase() == progress.phase));
        result
    }

    fn exhibit_endings(&mut self, changes: &Changes) {
        let is_ending =
            |data: &EventData| matches!(data, EventData::IncidentResolved { .. } | EventData::IncidentEscalated { .. });
        let ended = changes.events.iter().filter(|event| is_ending(&event.data));
        for incident in ended.filter_map(|event| changes.incidents.get(&event.incident?)) {
            // What was escalated at once has shown nothing since its diagnosis.
            let has_moved_on = incident.phase() == Phase::Resolved || !incident.attempts.is_empty();
            if has_moved_on && incident.diagnosis.is_some() {
                let task = jobs::Task::Exhibit(Box::new(incident.clone()));
                self.jobs.push(Job::new(incident, 0, task));
            }
        }
    }

    /// Changes an incident, open or resolved. Returns whether there is one.
    fn amend(&mut self, id: IncidentId, now: Time, change: impl Fn(&mut Case)) -> Result<bool> {
        if self.board.update(id, now, &change).is_some() {
            return Ok(true);
        }
        Ok(self.store.incident(id)?.map(|stored| self.board.amend(stored, now, change)).is_some())
    }

    /// The incident's progress, begun afresh if its phase has changed.
    fn progress(&mut self, id: IncidentId, now: Time) -> &mut Progress {
        let phase = self.board.get(id).map_or(Phase::Resolved, |incident| incident.phase());
        let progress =
            self.progress.entry(id).or_insert_with(|| Progress { phase, began_at: now, ..Progress::default() });
        if progress.phase != phase {
            *progress = Progress { phase, began_at: now, ..Progress::default() };
        }
        progress
    }

    fn give(&mut self, id: IncidentId, task: jobs::Task, now: Time) {
        self.last_ticket += 1;
        let ticket = self.last_ticket;
        self.progress(id, now).ticket = Some(ticket);
        if let Some(incident) = self.board.get(id) {
            self.jobs.push(Job::new(incident, ticket, task));
        }
    }

    fn span_of(&self, id: IncidentId) -> Span {
        self.board.get(id).map_or_else(Span::none, |incident| incident_span(id, &incident.service))
    }
}

#[cfg(test)]
mod simulation;
