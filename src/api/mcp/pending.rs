//! What became of a queued call, as the audit log tells it.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};

use crate::api::Api;
use crate::domain::{EventData, IncidentId, Verdict};

const PATIENCE: Duration = Duration::from_secs(60);

pub struct PendingCall {
    incident: IncidentId,
    tool: String,
    target: String,
    /// The attempt that the call became.
    started: Option<usize>,
}

impl PendingCall {
    pub fn new(incident: IncidentId, tool: &str, target: &str) -> PendingCall {
        PendingCall { incident, tool: tool.into(), target: target.into(), started: None }
    }

    /// `from` is the log's size before the call was sent.
    pub async fn follow(mut self, api: &Api, from: u64) -> Result<String> {
        let why = tokio::select! {
            outcome = self.read_until_settled(api, from) => match outcome {
                Ok(answer) => return answer,
                Err(error) => format!("{error:#}"),
            },
            () = tokio::time::sleep(PATIENCE) => format!("no result after {} s", PATIENCE.as_secs()),
            () = api.stop.cancelled() => "Sentinel is stopping".to_string(),
        };
        let PendingCall { incident, tool, target, started } = self;
        let state = if started.is_some() { "running" } else { "queued" };
        bail!("{incident}: {tool} on {target} is still {state} ({why}). Do not repeat it; see get_incident")
    }

    /// The outer error is about the log, and the inner one about the call.
    async fn read_until_settled(&mut self, api: &Api, mut next: u64) -> Result<Result<String>> {
        let id = self.incident;
        let mut log_size = api.log_size.clone();
        loop {
            let size =
                log_size.wait_for(move |size| *size > next).await.map(|size| *size).context("the responder stopped")?;
            let entries = api.reader.read(move |reader| reader.entries_of(id)).await?;
            for entry in entries.iter().filter(|entry| (next..size).contains(&entry.seq)) {
                if let Some(event) = entry.event()
                    && let Some(answer) = self.take(&event.draft.data)
                {
                    return Ok(answer);
                }
            }
            next = size;
        }
    }

    /// The answer, if this Event of the incident settles the call. It may be about another action.
    pub fn take(&mut self, event: &EventData) -> Option<Result<String>> {
        let id = self.incident;
        let call = format!("{} on {}", self.tool, self.target);
        let is_ours = |tool: &str, target: &str| tool == self.tool && target == self.target;
        let problem = match event {
            EventData::ActionFinished { attempt, result, .. } if self.started == Some(*attempt) => {
                let outcome = if result.ok { "ran" } else { "failed" };
                let text = format!("{id}: {call} {outcome}: {}\n{}", result.detail, result.output);
                let text = text.trim_end().to_string();
                return Some(if result.ok { Ok(text) } else { Err(anyhow!(text)) });
            }
            _ if self.started.is_some() => return None,
            EventData::ActionStarted { tool, target, attempt, .. } if is_ours(tool, target) => {
                self.started = Some(*attempt);
                return None;
            }
            EventData::GateDecided { tool, target, verdict: Verdict::Deny, reasons, .. } if is_ours(tool, target) => {
                format!("was denied: {}", reasons.join("; "))
            }
            EventData::ApprovalRequested { tool, target, reasons, .. } if is_ours(tool, target) => {
                let reasons = reasons.join("; ");
                format!("has not run: {reasons}. A person must approve it with `sentinel incident approve {id}`")
            }
            EventData::IncidentEscalated { reason, .. } => format!("did not run; the incident was escalated: {reason}"),
            EventData::IncidentResolved { note, .. } => format!("did not run; the incident was resolved: {note}"),
            _ => return None,
        };
        Some(Err(anyhow!("{id}: {call} {problem}")))
    }
}
