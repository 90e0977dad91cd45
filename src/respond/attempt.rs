//! One attempt, from the queue to the tool and, if need be, its undo.

use anyhow::Result;

use super::Responder;
use super::jobs::{Done, Outcome, Task};
use crate::agents::Brief;
use crate::domain::{
    Approval, Basis, CheckReply, EventData, Incident, IncidentId, Observation, Origin, Phase, Proposal, Reason,
    ToolSpec, Verdict, VerifyResult,
};
use crate::gate::{Facts, Permit};
use crate::incident::{Escalation, Judgement, Undo};
use crate::signal::{ServiceId, Time};

/// What was seen just before the gate.
pub(super) struct Confirmation<'a> {
    pub confirmed: bool,
    pub firing: Vec<Observation>,
    pub reply: &'a CheckReply,
}

impl Responder {
    pub(super) fn pick(&mut self, now: Time) {
        while let Some(incident) = self.board.take_next(now).and_then(|id| self.board.get(id)) {
            let id = incident.id;
            let cap = self.playbook.limits.max_attempts;
            let _span = self.span_of(id).entered();
            let planned_under = self.runbook_and_service(incident);
            let is_a_persons = incident.state.has_a_persons_call();
            let is_unplanned = planned_under.is_none() && incident.state.call().is_none();
            if let Some(approval) = incident.state.approval() {
                self.progress(id, now).proposal = Some(approval.proposal.clone());
            } else if is_unplanned && let Some(harm) = self.board.harm_behind(incident).map(|it| it.id) {
                // Two incidents of one fault must not each roll it back.
                self.board.update(id, now, |case| case.escalate(Escalation::SameFault(harm)));
            } else if incident.counted_attempts().len() >= cap && !is_a_persons {
                self.board.update(id, now, |case| case.escalate(Escalation::CapReached(cap)));
            } else {
                let runbook =
                    self.playbook.runbook_for(incident).map(|(name, runbook)| (name.clone(), runbook.clone()));
                let brief = Brief { incident: incident.clone(), runbook, now };
                self.give(id, Task::Deliberate(Box::new(brief)), now);
            }
            self.progress(id, now).planned_under = planned_under;
        }
    }

    fn runbook_and_service(&self, incident: &Incident) -> Option<(String, ServiceId)> {
        self.playbook.runbook_for(incident).map(|(name, _)| (name.clone(), incident.service.clone()))
    }

    /// A cascade can change its name while it is planned. A step must not run for the old name, nor under
    /// another runbook's autonomy and check. Returns whether it was queued again.
    fn replan_if_renamed(&mut self, id: IncidentId, now: Time) -> bool {
        let (Some(incident), Some(progress)) = (self.board.get(id), self.progress.get(&id)) else { return false };
        let is_renamed = progress.planned_under != self.runbook_and_service(incident);
        if is_renamed {
            self.board.update(id, now, |case| case.requeue());
        }
        is_renamed
    }

    pub(super) fn take_outcome(&mut self, outcome: &Outcome, now: Time) -> Result<()> {
        let id = outcome.incident;
        let _span = self.span_of(id).entered();
        let progress = self.progress.get_mut(&id);
        let is_awaited = progress.and_then(|it| it.ticket.take_if(|ticket| *ticket == outcome.ticket)).is_some();
        if let Some(exhibits) = &outcome.exhibits {
            self.notes.exhibits.push((id, exhibits.clone()));
        }
        match &outcome.done {
            Done::Exhibited => {}

            Done::PanickedWhileActing => {
                self.board.update(id, now, |case| case.recover());
            }
            Done::Acted(result) => {
                self.board.update(id, now, |case| match case.phase() {
                    Phase::Undoing => case.undone(result.clone()),
                    _ => case.finish(result.clone()),
                });
            }
            Done::Patched(minutes, patch) => {
                self.record_minutes(id, minutes, now)?;
                if let Some(patch) = patch {
                    self.patched(id, patch, now)?;
                }
            }
            Done::Deliberated(both) => {
                let (diagnosis, deliberation) = &**both;
                if is_awaited {
                    self.diagnosed(id, diagnosis, now);
                }
                self.record_minutes(id, &deliberation.minutes, now)?;
                if is_awaited && !self.replan_if_renamed(id, now) {
                    self.planned(id, deliberation, now);
                }
            }
            _ if !is_awaited => {}
            Done::Panicked => {
                self.board.update(id, now, |case| case.give_up());
            }
            Done::Diagnosed(diagnosis) => self.diagnosed(id, diagnosis, now),
            Done::Looked(look) => self.looked(id, look, now)?,
        }
        Ok(())
    }

    pub(super) fn proposed(&self, incident: &Incident, proposal: &Proposal, preview: &str) -> EventData {
        EventData::ActionProposed {
            tool: proposal.tool.clone(),
            target: proposal.target.name.clone(),
            attempt: incident.attempts.len() + 1,
            params: self.playbook.council.redactor.params(&proposal.params),
            preview: preview.into(),
            rationale: proposal.rationale.clone(),
            rejected: proposal.rejected.clone(),
            saves_monthly: proposal.plan.as_ref().and_then(|plan| plan.saves_monthly),
        }
    }

    /// Gates the proposal. If it is allowed, `action.started` goes into this very transaction.
    pub(super) fn gate(&mut self, id: IncidentId, proposal: Proposal, seen: Confirmation, now: Time) -> Result<()> {
        if self.replan_if_renamed(id, now) {
            return Ok(());
        }
        if self.board.lock_holder(&proposal.target, id).is_some() {
            self.board.update(id, now, |case| case.wait_for(proposal.target));
            return Ok(());
        }
        let Some(incident) = self.board.get(id) else { return Ok(()) };
        let tools = self.playbook.council.tools.clone();
        // The silence began while it was planned. The queue holds it until the end.
        if self.board.silences_actions(&incident.service, incident, now) {
            self.board.update(id, now, |case| case.requeue());
            return Ok(());
        }
        let tool = proposal.tool.clone();
        let target = proposal.target.name.clone();
        let confidence = proposal.confidence;
        let decided = |verdict, reasons: &[String], blast_radius| EventData::GateDecided {
            tool: tool.clone(),
            target: target.clone(),
            verdict,
            reasons: reasons.into(),
            blast_radius,
            confidence,
        };
        let rendered = tools.action_of(&proposal, id);
        let preview = rendered.as_ref().map(|action| tools.preview(action, proposal.plan.as_ref())).unwrap_or_default();
        let proposed = incident.state.approval().is_none().then(|| self.proposed(incident, &proposal, &preview));
        let (Ok(action), Some(spec)) = (&rendered, tools.spec(&tool)) else {
            let reason = Reason::Schema(rendered.err().map(|error| format!("{error:#}")).unwrap_or_default());
            self.board.update(id, now, |case| {
                if let Some(proposed) = proposed {
                    case.tell(proposed);
                }
                case.tell(decided(Verdict::Deny, &[reason.to_string()], 0));
                case.escalate(Escalation::DeniedByGate { tool: tool.clone(), reasons: vec![reason] });
            });
            return Ok(());
        };
        let unknown_reach =
            seen.reply.is_partial.then_some("a detector does not answer, so the blast radius is unknown");
        let shielded = self
            .board
            .silences_actions(&proposal.target, incident, now)
            .then_some("its target is silenced or in maintenance");
        let of_plan = proposal.plan.as_ref().and_then(|plan| plan.always_asks.as_deref());
        let at_work = self.board.person_at_work(&proposal.target, id);
        let at_work = at_work.map(|(person, other)| format!("{person} has taken over {other} on its target"));
        let risk = proposal.plan.as_ref().and_then(|plan| plan.risk).map_or(spec.risk, |risk| risk.max(spec.risk));
        let spec = &ToolSpec { risk, ..spec.clone() };
        let decision = self.playbook.gate.decide(&Facts {
            now,
            paused: self.paused,
            incident,
            action,
            spec,
            reach: &tools.reach(action, self.playbook.council.catalog.get(&target)),
            namesakes: &seen.reply.namesakes,
            is_runbook_step: matches!(proposal.basis, Basis::Runbook | Basis::Person),
            runbook_autonomy: self.playbook.runbook_for(incident).and_then(|(_, runbook)| runbook.autonomy),
            learned_calls: &seen.reply.calls,
            history: self.store.history(action, incident, &self.playbook.gate.settings, now)?,
            confidence,
            guess: proposal.guess.as_ref(),
            opinions: &proposal.opinions,
            always_asks: [of_plan, unknown_reach, shielded, at_work.as_deref(), seen.reply.doubt.as_deref()]
                .into_iter()
                .flatten()
                .collect(),
            fault_confirmed: seen.confirmed,
            approval: incident.state.approval(),
        });
        if decision.verdict == Verdict::Allow && self.board.is_previewed(id) {
            self.board.update(id, now, |case| case.requeue());
            return Ok(());
        }
        let reasons = decision.reason_texts();
        let expires_at = now + self.playbook.limits.approval_timeout;
        self.board.update(id, now, |case| {
            if let Some(proposed) = proposed {
                case.tell(proposed);
            }
            case.tell(decided(decision.verdict, &reasons, decision.blast_radius));
            match decision.verdict {
                Verdict::Allow => case.start(proposal, action.hash(), seen.firing, seen.confirmed),
                Verdict::Ask => {
                    case.ask(
                        Approval {
                            proposal,
                            action_hash: action.hash(),
                            asked_again_for: None,
                            preview,
                            reasons,
                            lacks_only_confirmation: decision.reasons == [Reason::Unconfirmed],
                            expires_at,
                            approved_by: None,
                        },
                        spec,
                    );
                }
                Verdict::Deny => {
                    let why = Escalation::DeniedByGate { tool: tool.clone(), reasons: decision.reasons };
                    case.escalate_with(why, Some(preview));
                }
            }
        });
        if let Some(permit) = decision.permit {
            self.give(id, Task::Act(Box::new(permit)), now);
        }
        Ok(())
    }

    pub(super) fn verified(&mut self, id: IncidentId, mut judgement: Judgement, now: Time) {
        let Some((incident, attempt)) =
            self.board.get(id).and_then(|incident| Some((incident, incident.attempts.last()?)))
        else {
            return;
        };
        let target = &attempt.proposal.target;
        let tools = &self.playbook.council.tools;
        let undo = tools.action_of(&attempt.proposal, id).ok().and_then(|action| Permit::for_undo(action, attempt));
        // A fix can also cure its own fault and cause a graver one.
        let caused = |other: &&Incident| {
            other.service.fits(target)
                // An alert may wait out its `for`, and then tell of the very fault that was just cured.
                && (other.origin != Origin::Alert || judgement.result != VerifyResult::Pass)
                && other.opened_at > attempt.started_at
                && other.severity > incident.severity
                && other.is_firing()
        };
        if undo.is_some()
            && let Some(other) = self.board.open().find(caused)
        {
            let measured = format!("{}; but then {} opened: {}", judgement.measured, other.id, other.summary);
            judgement = Judgement { result: VerifyResult::Fail, measured, worse: true };
        }
        // Whoever paused may be at work on the target, so the undo is theirs to run.
        let of_runbook = self.playbook.runbook_for(incident).and_then(|(_, runbook)| runbook.autonomy);
        let observes = self.playbook.gate.only_observes([&target.name, &incident.service.name], of_runbook);
        let hindrance = if self.paused { Undo::Paused } else { Undo::OnlyObserved };
        let withheld = match &undo {
            Some(permit) if self.paused || observes => Some(tools.preview(permit.action(), None)),
            _ => None,
        };
        let tool = attempt.proposal.tool.clone();
        let phase = self.board.update(id, now, |case| {
            case.verified(judgement, undo.is_some());
            if case.phase() == Phase::Undoing && withheld.is_some() {
                case.escalate_with(Escalation::MadeWorse { tool, undo: hindrance }, withheld);
            }
            case.phase()
        });
        if phase == Some(Phase::Undoing)
            && let Some(permit) = undo
        {
            self.give(id, Task::Act(Box::new(permit)), now);
        }
    }
}
