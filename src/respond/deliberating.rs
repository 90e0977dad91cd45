//! Takes what diagnosis and the roles came up with into the record.

use anyhow::Result;

use super::Responder;
use super::jobs::{Job, SETTLED_AFTER, Task};
use crate::agents::{Deliberation, Minutes};
use crate::domain::{Diagnosis, EventData, IncidentId, Patch, Phase};
use crate::incident::Escalation;
use crate::signal::Time;

const SUSPECTS_TOLD: usize = 3;
pub const MODEL_DAY: &str = "llm.day";
pub const MODEL_TOKENS: &str = "llm.tokens";

impl Responder {
    /// The Event tells only of news. An empty diagnosis replaces none: the evidence may just have aged.
    pub(super) fn diagnosed(&mut self, id: IncidentId, diagnosis: &Diagnosis, now: Time) {
        let gist = |diagnosis: &Diagnosis| {
            diagnosis
                .suspects
                .first()
                .map(|first| (first.service.clone(), first.cause, first.ailing_instance().cloned()))
        };
        self.board.update(id, now, |case| {
            case.diagnosed_at = now;
            let is_news = gist(diagnosis).is_some() && case.diagnosis.as_ref().and_then(gist) != gist(diagnosis);
            let known = case.diagnosis.as_ref().and_then(gist);
            let has_moved = known.zip(gist(diagnosis)).is_some_and(|(old, new)| old.0 != new.0);
            let replaces = gist(diagnosis).is_some() || case.diagnosis.is_none();
            if replaces {
                case.diagnosis = Some(diagnosis.clone());
            }
            if is_news || diagnosis.failed || !diagnosis.missing_partitions.is_empty() {
                case.tell(EventData::IncidentDiagnosed {
                    suspects: diagnosis.suspects.iter().take(SUSPECTS_TOLD).cloned().collect(),
                    title: case.title(),
                    missing_partitions: diagnosis.missing_partitions.clone(),
                    failed: diagnosis.failed,
                });
            }
            if replaces {
                let is_waiting = matches!(case.phase(), Phase::Escalated | Phase::Acknowledged);
                match diagnosis.blame() {
                    Some(blame) if has_moved && is_waiting && now.since(case.opened_at) > SETTLED_AFTER => {
                        case.blame_instead(blame)
                    }
                    blame => case.rename(blame.as_ref()),
                }
            }
        });
    }

    /// What was sent and spent is kept even if the incident has moved on meanwhile.
    pub(super) fn record_minutes(&mut self, id: IncidentId, minutes: &Minutes, now: Time) -> Result<()> {
        self.notes.exchanges.extend(minutes.exchanges.iter().map(|exchange| (id, exchange.clone())));
        if let Some((day, tokens)) = minutes.spent {
            self.notes.marks.extend([(MODEL_DAY.into(), day), (MODEL_TOKENS.into(), tokens as i64)]);
        }
        self.amend(id, now, |case| {
            for turn in &minutes.turns {
                case.tell(EventData::AgentTurn(turn.clone()));
            }
        })?;
        Ok(())
    }

    pub(super) fn planned(&mut self, id: IncidentId, deliberation: &Deliberation, now: Time) {
        if let Some(embedding) = &deliberation.embedding {
            self.notes.embeddings.push((id, embedding.clone()));
        }
        // A patch is for people, so the loop does not wait for it.
        if let Some(incident) = self.board.get(id).filter(|it| !it.patch_tried && self.playbook.council.can_patch(it)) {
            self.jobs.push(Job::new(incident, 0, Task::Patch(Box::new(incident.clone()))));
        }
        self.board.update(id, now, |case| {
            case.patch_tried = true;
            if let Some((severity, by_model)) = deliberation.severity
                && severity > case.severity
                && (by_model || !case.severity_weighed)
            {
                case.severity_weighed |= !by_model;
                let before = std::mem::replace(&mut case.severity, severity);
                if by_model {
                    case.severity_before_model.get_or_insert(before);
                }
                case.tell_change("the analyst raised its severity".into());
            }
            if let Err(why_not) = &deliberation.plan {
                case.escalate(Escalation::NoPlan(format!("{why_not:#}")));
            }
        });
        let (Ok(proposal), Some(incident)) = (&deliberation.plan, self.board.get(id)) else { return };
        if let Some(cause) = &proposal.failure {
            let proposed = self.proposed(incident, proposal, "");
            self.board.update(id, now, |case| {
                case.tell(proposed);
                case.fail_to_plan(proposal.clone(), cause);
            });
        } else {
            // A model may have taken minutes, and the fault must be confirmed as of now.
            let proposal = Some(proposal.clone());
            let progress = self.progress(id, now);
            progress.proposal = proposal;
            progress.began_at = now;
        }
    }

    pub(super) fn patched(&mut self, id: IncidentId, patch: &Patch, now: Time) -> Result<()> {
        let tools = self.playbook.council.tools.clone();
        let cap = self.playbook.limits.max_attempts;
        self.amend(id, now, |case| {
            case.patch = Some(patch.clone());
            case.tell(EventData::PatchProposed(patch.clone()));
            let can_offer =
                case.counted_attempts().len() < cap && tools.pull_request_tool(&case.service.name).is_some();
            // A late patch must not overrule whoever denied or acknowledged an escalated incident, nor follow an
            // attempt that may have done good or harm.
            if can_offer && case.lacks_only_a_plan() {
                case.queue_again();
                case.tell_change("queued again, to offer the patch as a pull request".into());
            }
        })
        .map(drop)
    }
}
