//! What people and outside agents ask of an incident.

use super::{Case, updated};
use crate::domain::{Approval, EventData, Origin, Pending, Phase, ResolvedBy, State, ToolCall};
use crate::incident::{Escalation, Refusal};

impl Case<'_> {
    /// `seen` is the hash of the action that the person looked at, if they say.
    pub fn answer(&mut self, approved: bool, by: &str, note: &str, seen: Option<&str>) -> Result<(), Refusal> {
        self.expire_approval();
        let Some(approval) = self.state.approval().filter(|approval| approval.approved_by.is_none()).cloned() else {
            return Err(Refusal::NotAsking { id: self.id, phase: self.phase(), why: self.escalation.clone() });
        };
        // Two people who answer one page must not approve two actions.
        let is_following = self.answered_by.as_deref() == Some(by) && approval.asked_again_for.is_none();
        if approved && seen.is_none() && self.requests > 1 && !is_following {
            return Err(Refusal::NeedsHash(self.id));
        }
        if let Some(seen) = seen.filter(|seen| *seen != approval.action_hash) {
            let is_a_part = approval.action_hash.starts_with(seen);
            return Err(if is_a_part {
                Refusal::PartOfHash(approval.action_hash.len())
            } else {
                Refusal::OtherHash(self.id)
            });
        }
        self.tell_answer(&approval, approved, by, note);
        if approved {
            let approval = Some(Box::new(Approval { approved_by: Some(by.into()), ..approval }));
            self.state = State::Queued(Pending { approval, ..Pending::default() });
        } else {
            self.denied_by = Some(by.into());
            self.escalate_with(
                Escalation::DeniedByPerson { tool: approval.proposal.tool, by: by.into() },
                Some(approval.preview),
            );
        }
        Ok(())
    }

    /// Queues it again as if nothing had been tried. A person who had taken it over hands it back.
    pub fn retry(&mut self, by: &str, note: &str) -> Result<(), Refusal> {
        if !matches!(self.phase(), Phase::Escalated | Phase::Acknowledged) {
            return Err(Refusal::NotWaiting(self.id, self.phase()));
        }
        self.attempts_set_aside = self.attempts.len();
        self.acknowledged_by = None;
        self.queue_again();
        self.tell_change(format!("queued again by {by}{}{note}", if note.is_empty() { "" } else { ": " }));
        Ok(())
    }

    /// Takes an outside agent's request if nothing else is under way, and a person's unless a tool is.
    pub fn take_call(&mut self, call: &ToolCall) -> Result<(), Refusal> {
        let is_free = match self.phase() {
            Phase::Acting | Phase::Verifying | Phase::Undoing => false,
            _ if self.state.call().is_some() => false,
            _ if call.is_a_persons => true,
            phase => matches!(phase, Phase::Queued | Phase::Escalated) && self.state.approval().is_none(),
        };
        if !is_free {
            return Err(Refusal::Busy(self.id, self.phase()));
        }
        let (asked, own) = (&call.target.place, &self.service.place);
        if !own.narrows(asked) && (call.target.name == self.service.name || !own.is_near(asked)) {
            return Err(Refusal::Elsewhere(self.id, Box::new(self.service.clone())));
        }
        if let Some((approval, by)) = self.state.approval().cloned().zip(call.by.as_deref()) {
            self.tell_answer(&approval, false, by, &format!("{} is to run in its place", call.tool));
        }
        if call.is_a_persons {
            self.acknowledged_by = None;
        }
        self.state = State::Queued(Pending { call: Some(Box::new(call.clone())), ..Pending::default() });
        self.escalation = None;
        let change = format!("{} on {} is {}", call.tool, call.target.name, call.origin_text());
        let token = if call.is_a_persons { None } else { call.by.clone() };
        self.events.push(updated(self.incident, change, None, token));
        Ok(())
    }

    pub fn expire_approval(&mut self) {
        let now = self.now;
        if let Some(approval) = self.state.approval().filter(|approval| approval.expires_at <= now).cloned() {
            self.tell_answer(&approval, false, "timeout", "the request expired");
            self.escalate_with(Escalation::RequestExpired { tool: approval.proposal.tool }, Some(approval.preview));
        }
    }

    fn tell_answer(&mut self, approval: &Approval, approved: bool, by: &str, note: &str) {
        let tool = approval.proposal.tool.clone();
        let target = approval.proposal.target.name.clone();
        let action_hash = approval.action_hash.clone();
        self.answered_by = Some(by.into());
        self.tell(EventData::ApprovalDecided { tool, target, action_hash, approved, by: by.into(), note: note.into() });
    }

    /// A running tool is left to finish; nothing follows it.
    pub fn acknowledge(&mut self, by: &str, note: &str) {
        self.acknowledged_by = Some(by.into());
        if !matches!(self.phase(), Phase::Acting | Phase::Undoing) {
            self.state = State::Acknowledged;
        }
        let change = format!("acknowledged by {by}{}{note}", if note.is_empty() { "" } else { ": " });
        let mut event = updated(self.incident, change, None, None);
        if let EventData::IncidentUpdated { acknowledged, .. } = &mut event.data {
            *acknowledged = true;
        }
        self.events.push(event);
    }

    pub fn close(&mut self, by: &str, note: &str) -> Result<(), Refusal> {
        if matches!(self.phase(), Phase::Acting | Phase::Undoing) {
            return Err(Refusal::ToolRunning(self.id));
        }
        let mut note = note.to_string();
        if self.is_firing() && self.origin != Origin::Review {
            let then = if note.is_empty() { "" } else { "; " };
            let until = self.now + self.cooldown;
            note += &format!("{then}it still fires, and opens again at {until:.0} unless it has ended or is silenced");
        }
        self.resolve(ResolvedBy::Person, Some(by), &note);
        Ok(())
    }
}
