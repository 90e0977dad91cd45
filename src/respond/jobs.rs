//! Work that takes time, which the loop hands to its driver.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, anyhow};
use futures_util::FutureExt;
use tokio::sync::{Mutex, Semaphore};
use tracing::{Instrument, Span};

use super::{Detection, incident_span};
use crate::agents::{Brief, Council, Deliberation, Minutes};
use crate::counters::Counters;
use crate::detect::Detector;
use crate::diagnose::{diagnose, diagnose_again, focus};
use crate::domain::bucket_start;
use crate::domain::{
    Action, Check, CheckReply, Diagnosis, Evidence, Exhibits, Incident, IncidentId, Origin, Patch, ToolResult,
};
use crate::gate::Permit;
use crate::signal::Time;
use crate::tools::Probe;

/// Work that nothing waits for takes turns, since each holds a copy of the evidence.
static SIDE_WORK: Semaphore = Semaphore::const_new(1);

#[derive(Debug)]
pub struct Job {
    pub(super) incident: IncidentId,
    pub(super) ticket: u64,
    pub(super) task: Task,
    pub(super) span: Span,
}

#[derive(Debug)]
pub(super) enum Task {
    Deliberate(Box<Brief>),
    Diagnose(Box<Incident>),
    Patch(Box<Incident>),
    /// Keeps the telemetry as it stands after a fix, for the report.
    Exhibit(Box<Incident>),
    Look {
        check: Check,
        probe: Option<Box<Result<Probe>>>,
    },
    Act(Box<Permit>),
}

#[derive(Debug)]
pub struct Outcome {
    pub(super) incident: IncidentId,
    pub(super) ticket: u64,
    pub(super) done: Done,
    pub(super) exhibits: Option<Exhibits>,
}

#[derive(Debug)]
pub(super) enum Done {
    Deliberated(Box<(Diagnosis, Deliberation)>),
    Diagnosed(Diagnosis),
    Patched(Minutes, Option<Patch>),
    Exhibited,
    Looked(Look),
    Acted(ToolResult),
    /// It panicked.
    Panicked,
    /// It panicked, and its tool may have run.
    PanickedWhileActing,
}

#[derive(Debug)]
pub(super) struct Look {
    pub reply: CheckReply,
    pub probe: Option<Result<ToolResult>>,
}

/// What jobs are performed on.
#[derive(Clone)]
pub struct JobContext {
    pub detection: Detection,
    pub council: Arc<Council>,
    pub counters: Arc<Counters>,
}

impl Task {
    fn name(&self) -> &'static str {
        match self {
            Task::Deliberate(_) => "deliberate",
            Task::Diagnose(_) => "diagnose",
            Task::Patch(_) => "patch",
            Task::Exhibit(_) => "exhibit",
            Task::Look { .. } => "look",
            Task::Act(_) => "act",
        }
    }
}

impl Job {
    pub(super) fn new(incident: &Incident, ticket: u64, task: Task) -> Job {
        let parent = incident_span(incident.id, &incident.service);
        let span = tracing::error_span!(parent: &parent, "job", kind = task.name());
        Job { incident: incident.id, ticket, task, span }
    }

    /// A tool is left to finish. Any other job can be dropped, and had again.
    pub fn is_irreplaceable(&self) -> bool {
        matches!(self.task, Task::Act(_))
    }

    /// The action that it would perform, and whether that is an undo.
    pub fn action(&self) -> Option<(&Action, bool)> {
        if let Task::Act(permit) = &self.task { Some((permit.action(), permit.is_undo())) } else { None }
    }

    pub fn probe(&self) -> Option<&Action> {
        let Task::Look { probe: Some(probe), .. } = &self.task else { return None };
        probe.as_ref().as_ref().ok().map(Probe::action)
    }

    /// For a rehearsal, in place of performing an action.
    pub fn answered(self, result: ToolResult) -> Outcome {
        Outcome { incident: self.incident, ticket: self.ticket, done: Done::Acted(result), exhibits: None }
    }

    /// For a rehearsal, in place of running the probe.
    pub async fn perform_with_probe(mut self, context: &JobContext, result: ToolResult) -> Outcome {
        if let Task::Look { probe, .. } = &mut self.task {
            *probe = None;
        }
        let mut outcome = self.perform(context).await;
        if let Done::Looked(look) = &mut outcome.done {
            look.probe = Some(Ok(result));
        }
        outcome
    }

    /// A bug in one job must not hold up the queue.
    pub async fn perform(self, context: &JobContext) -> Outcome {
        let done = if self.is_irreplaceable() { Done::PanickedWhileActing } else { Done::Panicked };
        let broken = Outcome { incident: self.incident, ticket: self.ticket, done, exhibits: None };
        let span = self.span.clone();
        AssertUnwindSafe(self.try_perform(context)).catch_unwind().instrument(span).await.unwrap_or(broken)
    }

    async fn try_perform(self, context: &JobContext) -> Outcome {
        let JobContext { detection, council, counters } = context;
        let tools = &context.council.tools;
        let mut exhibits = None;
        let done = match self.task {
            Task::Deliberate(brief) => {
                let (evidence, diagnosis) = context.examine(&brief.incident).await;
                exhibits = Some(Exhibits::of(&brief.incident, &diagnosis, &evidence));
                let began = Instant::now();
                let deliberation = council.deliberate(&brief, &evidence, &diagnosis).await;
                counters.thought("roles", began.elapsed());
                Done::Deliberated(Box::new((diagnosis, deliberation)))
            }
            Task::Diagnose(incident) => {
                let _turn = SIDE_WORK.acquire().await;
                let (evidence, diagnosis) = context.examine(&incident).await;
                exhibits = Some(Exhibits::of(&incident, &diagnosis, &evidence));
                Done::Diagnosed(diagnosis)
            }
            Task::Exhibit(incident) => {
                let _turn = SIDE_WORK.acquire().await;
                let (evidence, _) = context.evidence(&incident).await;
                exhibits = incident.diagnosis.as_ref().map(|diagnosis| Exhibits::of(&incident, diagnosis, &evidence));
                Done::Exhibited
            }
            Task::Patch(incident) => {
                let (minutes, patch) = council.draft_patch(&incident, &context.evidence(&incident).await.0).await;
                Done::Patched(minutes, patch)
            }
            Task::Look { check, probe } => {
                let probe = match probe.map(|boxed| *boxed) {
                    Some(Ok(probe)) => Some(tools.run_probe(&probe).await.map_err(|error| anyhow!("{error:#}"))),
                    Some(Err(why_not)) => Some(Err(why_not)),
                    None => None,
                };
                Done::Looked(Look { reply: detection.check(&check).await, probe })
            }
            Task::Act(permit) => Done::Acted(tools.run(*permit).await),
        };
        Outcome { incident: self.incident, ticket: self.ticket, done, exhibits }
    }
}

/// From here on, a diagnosis gives way only to one that finds the harm beginning elsewhere.
pub const SETTLED_AFTER: std::time::Duration = std::time::Duration::from_secs(240);

impl JobContext {
    pub fn local(detector: Arc<Mutex<Detector>>, council: Arc<Council>) -> JobContext {
        JobContext { detection: Detection::local(detector), council, counters: Arc::default() }
    }

    /// An anomaly may have its cause anywhere, even where no call is known. Other incidents name their place.
    async fn evidence(&self, incident: &Incident) -> (Evidence, Vec<u16>) {
        let around = (incident.origin != Origin::Anomaly).then_some(incident.service.name.as_str());
        self.detection.evidence(&incident.service.place, around).await
    }

    async fn examine(&self, incident: &Incident) -> (Evidence, Diagnosis) {
        let began = Instant::now();
        let at = incident.opened_at;
        let (evidence, missing_partitions) = self.evidence(incident).await;
        self.counters.thought("evidence", began.elapsed());
        let began = Instant::now();
        let latest = evidence.series.iter().filter_map(|series| series.points.last()).map(|(time, _)| i64::from(*time));
        let of_spans =
            evidence.spans.iter().filter_map(|table| table.buckets.last()).map(|(it, _)| bucket_start(*it).secs());
        let now = Time::from_secs(latest.chain(of_spans).max().unwrap_or_default());
        let is_settled = now.since(at) > SETTLED_AFTER;
        let blamed = if is_settled { incident.diagnosis.as_ref().and_then(Diagnosis::blame) } else { None };
        let diagnosing = tokio::task::spawn_blocking(move || {
            let again = blamed.map(|blamed| diagnose_again(&evidence, at, &blamed.service, now));
            (again.unwrap_or_else(|| diagnose(&evidence, at)), evidence)
        });
        let (mut diagnosis, evidence) = diagnosing
            .await
            .unwrap_or_else(|_| (Diagnosis { at, failed: true, ..Diagnosis::default() }, Evidence::default()));
        focus(&mut diagnosis, &evidence, incident);
        self.counters.thought("diagnosis", began.elapsed());
        (evidence, Diagnosis { missing_partitions, ..diagnosis })
    }
}

impl Outcome {
    /// A tool's result must reach the log however long that takes. Other outcomes can be had again.
    pub fn is_irreplaceable(&self) -> bool {
        matches!(self.done, Done::Acted(_) | Done::PanickedWhileActing)
    }
}
