//! Gives the loop its clock, its inputs and its jobs' outcomes.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_util::FutureExt;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::Shared;
use crate::agents::Council;
use crate::clock;
use crate::domain::Phase;
use crate::notify::AuditAlarms;
use crate::respond::{Detection, Envelope, Input, JobContext, Outcome, Responder};
use crate::signal::Words;

const TICK: Duration = Duration::from_millis(100);
const RETRY_AFTER: Duration = Duration::from_secs(1);
/// Nobody repeats a person's order that failed, so after this long with no other try, a write is made up.
const TRY_A_WRITE_AFTER: Duration = Duration::from_secs(15);
const TRIAL_MARK: &str = "trial.write";

pub struct DriverContext {
    pub shared: Shared,
    pub council: watch::Receiver<Arc<Council>>,
    pub detection: Detection,
    pub log_size: watch::Sender<u64>,
    pub alarms: AuditAlarms,
    /// From here on, no new work begins.
    pub wind_down: CancellationToken,
}

pub struct Driver {
    responder: Responder,
    envelopes: mpsc::Receiver<Envelope>,
    context: DriverContext,
    pub jobs: JoinSet<Option<Outcome>>,
    /// Outcomes that are not in the log yet.
    unrecorded: VecDeque<Outcome>,
    /// When a write last failed, and how many had succeeded by then.
    failed_at: Option<(Instant, u64)>,
    pub may_begin: bool,
}

impl Driver {
    pub fn new(responder: Responder, envelopes: mpsc::Receiver<Envelope>, context: DriverContext) -> Driver {
        Driver {
            responder,
            envelopes,
            context,
            jobs: JoinSet::new(),
            unrecorded: VecDeque::new(),
            failed_at: None,
            may_begin: false,
        }
    }

    pub fn is_at_rest(&self) -> bool {
        self.jobs.is_empty() && self.unrecorded.is_empty()
    }

    /// Runs the loop until the future ends, or until `is_done` says so.
    pub async fn until<T>(&mut self, future: impl Future<Output = T>, is_done: fn(&Driver) -> bool) -> Option<T> {
        let mut future = std::pin::pin!(future.fuse());
        loop {
            if self.failed_at.is_none_or(|(at, _)| at.elapsed() >= RETRY_AFTER)
                && let Err(error) = self.work()
            {
                self.alarm(&error);
            }
            self.show_state();
            if is_done(self) {
                return None;
            }
            let is_idle = self.responder.open_incidents().next().is_none() && self.failed_at.is_none();
            tokio::select! {
                biased;
                ended = &mut future => return Some(ended),
                Ok(()) = self.context.shared.current.changed() => self.take_new_settings(),
                Some((input, answer)) = self.envelopes.recv() => if !answer.is_closed() {
                    let reply = self.responder.handle(&input, clock::now()).inspect_err(|error| self.alarm(error));
                    let _ = answer.send(reply);
                },
                Some(Ok(outcome)) = self.jobs.join_next() => self.unrecorded.extend(outcome),
                () = sleep(if is_idle { RETRY_AFTER } else { TICK }) => {}
            }
        }
    }

    fn take_new_settings(&mut self) {
        let playbook = self.context.shared.current.borrow().playbook(self.context.council.borrow().clone());
        if let Err(error) = self.responder.replace_playbook(playbook, clock::now()) {
            self.alarm(&error);
        }
    }

    fn work(&mut self) -> Result<()> {
        let may_begin = self.may_begin && !self.context.wind_down.is_cancelled();
        self.unrecorded.extend(std::iter::from_fn(|| self.jobs.try_join_next()).flatten().flatten());
        while let Some(outcome) = self.unrecorded.pop_front() {
            if (may_begin || outcome.is_irreplaceable())
                && let Err(error) = self.responder.conclude(&outcome, clock::now())
            {
                if outcome.is_irreplaceable() {
                    self.unrecorded.push_back(outcome);
                }
                return Err(error);
            }
            self.start_jobs();
        }
        if may_begin {
            self.responder.advance(clock::now())?;
            self.start_jobs();
        }
        if self.failed_at.is_some_and(|(at, _)| at.elapsed() >= TRY_A_WRITE_AFTER) {
            let now = clock::now();
            self.responder.handle(&Input::Mark(TRIAL_MARK, now.nanos()), now)?;
        }
        Ok(())
    }

    fn start_jobs(&mut self) {
        let DriverContext { shared, council, detection, wind_down, .. } = &self.context;
        for job in self.responder.take_jobs() {
            let council = council.borrow().clone();
            let job_context = JobContext { detection: detection.clone(), council, counters: shared.counters.clone() };
            let dropped_at = if job.is_irreplaceable() { CancellationToken::new() } else { wind_down.clone() };
            self.jobs.spawn(async move { dropped_at.run_until_cancelled(job.perform(&job_context)).await });
        }
    }

    /// No write, no action. People are told once, outside the log.
    fn alarm(&mut self, error: &anyhow::Error) {
        if self.failed_at.replace((Instant::now(), self.responder.store().commits())).is_some() {
            return;
        }
        let reason = format!("{error:#}");
        tracing::error!("the audit log cannot be written, so nothing will be done until it can: {reason}");
        self.context.shared.counters.audit_failing.set(1);
        let alarm =
            serde_json::json!({"v": 1, "time": clock::now(), "type": "audit.failed", "data": {"reason": reason}});
        if let Some(nats) = self.context.shared.bus.nats().cloned() {
            tokio::spawn(async move { nats.publish_event("audit.failed", None, alarm.to_string().into()).await });
        }
        self.context.alarms.raise(self.responder.store().log().origin(), &reason, clock::now());
    }

    fn show_state(&mut self) {
        let counters = &self.context.shared.counters;
        let size = self.responder.store().log().size();
        if self.failed_at.take_if(|(_, commits_then)| self.responder.store().commits() > *commits_then).is_some() {
            tracing::info!("the audit log can be written again");
            counters.audit_failing.set(0);
            self.context.alarms.end();
        }
        self.context.shared.health.turn_loop();
        self.context.log_size.send_if_modified(|known| std::mem::replace(known, size) != size);
        counters.audit_entries.set(size as i64);
        counters.audit_failing.set(self.failed_at.is_some().into());
        counters.paused.set(self.responder.is_paused().into());
        for phase in Phase::ALL.iter().filter(|phase| **phase != Phase::Resolved) {
            let count = self.responder.open_incidents().filter(|incident| incident.phase() == *phase).count();
            counters.set_incidents(phase.as_str(), count);
        }
    }
}
