//! The state machine of one incident. Each change of state goes with its Event.
//!
//! ```text
//! queued → planning → acting → verifying → resolved
//!   ▲         │          │         ├─ fail → queued, or undoing → escalated
//!   │         │          │         └─ unknown → escalated
//!   │         │          └─ the tool failed → queued
//!   └─ awaiting_approval ◀─ ask;  deny, no step or the cap → escalated
//! ```

mod requests;

use std::ops::{Deref, DerefMut};
use std::time::Duration;

use sha2::{Digest, Sha256};

use super::{Escalation, Judgement, Undo};
use crate::domain::{
    Approval, Attempt, Check, ConcernKind, Condition, Draft, Ending, EventData, Finding, Incident, Injection,
    Observation, Pending, Phase, Prediction, Proposal, Reason, Resolution, ResolvedBy, Severity, State, ToolResult,
    ToolSpec, Verification, VerifyResult, Watched,
};
use crate::signal::{ServiceId, Time};

pub(super) const MAX_CONDITIONS: usize = 100;
const TELL_REPEATS_EVERY: Duration = Duration::from_secs(60);
/// A time further ahead than this came from a clock that has since been set back, or that is wrong.
const FAR_AHEAD: Duration = Duration::from_secs(120);

/// An incident that is being changed.
pub struct Case<'a> {
    incident: &'a mut Incident,
    events: &'a mut Vec<Draft>,
    pub(super) now: Time,
}

impl Deref for Case<'_> {
    type Target = Incident;
    fn deref(&self) -> &Incident {
        self.incident
    }
}

impl DerefMut for Case<'_> {
    fn deref_mut(&mut self) -> &mut Incident {
        self.incident
    }
}

pub(super) fn watched(finding: &Finding) -> Watched {
    Watched {
        condition: finding.condition.clone(),
        firing: finding.firing,
        summary: finding.summary.clone(),
        brief: finding.brief.clone(),
        began_at: finding.time,
        heard_at: finding.time,
        score: finding.score,
        is_harm: finding.is_harm,
        seen_cause: finding.seen_cause,
        ending: finding.ending,
    }
}

/// Whether a condition that was last told at `heard_at` may still hold. An advisory is told only once.
pub(super) fn is_reported(condition: &Condition, heard_at: Time, now: Time) -> bool {
    now.since(heard_at) < condition.origin.unreported_after()
        || ConcernKind::of(condition) == Some(ConcernKind::Advisory)
}

pub(super) fn has_lapsed(watched: &Watched, now: Time) -> bool {
    watched.firing && !is_reported(&watched.condition, watched.heard_at, now)
}

pub(super) fn is_far_ahead(time: Time, now: Time) -> bool {
    time.since(now) > FAR_AHEAD
}

/// Whether news from `time` is older than what is known.
fn is_stale(time: Time, known: &Watched, now: Time) -> bool {
    time < known.heard_at && is_far_ahead(time, now) == is_far_ahead(known.heard_at, now)
}

pub(super) fn updated(incident: &Incident, change: String, external_id: Option<String>, by: Option<String>) -> Draft {
    let Incident { severity, repeats, alarms, follows, followers, overdue, .. } = *incident;
    let services = incident.services.clone();
    let data = EventData::IncidentUpdated {
        change,
        title: incident.title(),
        acknowledged: false,
        severity,
        services,
        repeats,
        alarms,
        follows,
        followers,
        overdue,
        external_id,
        by,
    };
    Draft::about(incident, data)
}

/// Whether the cause has gone away, at a moment when no action could claim the credit.
pub(super) fn is_over(incident: &Incident, now: Time) -> bool {
    let Some(cleared_at) = incident.conditions.iter().map(|watched| watched.heard_at).max() else { return false };
    !matches!(incident.phase(), Phase::Acting | Phase::Verifying | Phase::Undoing | Phase::Resolved)
        && !incident.is_firing()
        && (!incident.flapping || now.since(cleared_at) >= incident.cooldown)
}

impl Incident {
    /// Asks whether what it knows to fire still does.
    pub fn check_of_what_fires(&self) -> Check {
        let firing = self.conditions.iter().filter(|watched| watched.firing);
        Check {
            service: self.service.clone(),
            rule: self.rule.clone(),
            conditions: firing.clone().map(|watched| (watched.condition.clone(), None)).collect(),
            since: Time::UNSET,
            fault_at: firing.map(|watched| watched.heard_at).max().unwrap_or_default(),
            hold: None,
            measures: Vec::new(),
        }
    }

    /// An outside agent was told that a person must approve its call, so that one keeps waiting.
    pub fn asks_only_for_confirmation(&self) -> bool {
        let State::AwaitingApproval(approval) = &self.state else { return false };
        approval.lacks_only_confirmation
            && !approval.proposal.basis.was_asked_for()
            && self.acknowledged_by.is_none()
            && self.denied_by.is_none()
    }
}

impl<'a> Case<'a> {
    pub(super) fn new(incident: &'a mut Incident, events: &'a mut Vec<Draft>, now: Time) -> Case<'a> {
        Case { incident, events, now }
    }

    pub fn tell(&mut self, data: EventData) {
        self.events.push(Draft::about(self.incident, data));
    }

    pub fn tell_change(&mut self, change: String) {
        self.events.push(updated(self.incident, change, None, None));
    }

    // What detection says

    pub(super) fn merge(&mut self, finding: &Finding) {
        let count = self.conditions.len();
        let now = self.now;
        let was_firing = self.conditions.iter().any(|it| it.firing && it.condition == finding.condition);
        match self.conditions.iter_mut().find(|watched| watched.condition == finding.condition) {
            Some(known) if is_stale(finding.time, known, now) => return,
            Some(known) if finding.firing => {
                // An anomaly is told at its worst, and a rule as it stands.
                if finding.score >= known.score {
                    known.summary = finding.summary.clone();
                    known.score = finding.score;
                    known.brief.clone_from(&finding.brief);
                }
                known.firing = true;
                known.heard_at = finding.time;
            }
            Some(known) => {
                known.firing = false;
                known.heard_at = finding.time;
                known.ending = finding.ending;
            }
            None if finding.firing => self.watch(watched(finding)),
            None => {}
        }
        if !self.is_firing()
            && let Some(successor) = finding.successor()
        {
            self.learn(&successor.condition, true, finding.time);
        }
        if finding.firing {
            // Past the list, a reminder cannot be told from a beginning.
            let is_listed = self.conditions.iter().any(|it| it.condition == finding.condition);
            self.alarms += u64::from(is_listed && !was_firing);
            // It was only hearsay when it was escalated. Now the runbook has its chance.
            if count == 0 && self.phase() == Phase::Escalated && self.attempts.is_empty() {
                self.queue_again();
                self.tell_change(format!("confirmed: {}", finding.summary));
            }
            if count == 0 {
                self.confirm(&finding.summary);
            }
            self.cooldown = self.cooldown.max(finding.cooldown);
            self.repeat(|| format!("still firing: {}", finding.summary));
            if self.raise_severity(finding.severity) {
                self.tell_change(format!("severity raised: {}", finding.summary));
                // An early warning may have fitted no tool. What it has grown into may.
                if self.phase() == Phase::Escalated && self.attempts.is_empty() && !self.flapping {
                    self.queue_again();
                }
            }
        }
    }

    /// A long incident sees instances come and go, so one that has cleared gives up its place.
    fn watch(&mut self, new: Watched) {
        if self.conditions.len() < MAX_CONDITIONS {
            self.conditions.push(new);
        } else if let Some(cleared) = self.conditions.iter_mut().filter(|it| !it.firing).min_by_key(|it| it.heard_at) {
            *cleared = new;
        }
    }

    /// Returns whether it rose. What a model made of the severity must not hide that from the gate.
    fn raise_severity(&mut self, severity: Severity) -> bool {
        let rises = severity > self.severity_for_gate();
        if rises {
            self.severity_before_model = (severity < self.severity).then_some(severity);
            self.severity = self.severity.max(severity);
        }
        rises
    }

    /// The telemetry shows the fault. The request stays open to an answer until the gate has decided again.
    pub fn confirm(&mut self, shown_by: &str) {
        if self.asks_only_for_confirmation() {
            self.requeue();
            self.tell_change(format!("confirmed, so it goes to the gate again: {shown_by}"));
        }
    }

    pub(super) fn merge_injection(&mut self, injection: &Injection) {
        self.alarms += 1;
        let change = format!("reported again: {}", injection.summary);
        let raised = injection.severity.is_some_and(|severity| self.raise_severity(severity));
        if !raised && injection.id.is_none() && injection.by.is_none() {
            return self.repeat(|| change);
        }
        self.repeats += 1;

        self.events.push(updated(self.incident, change, injection.id.clone(), injection.by.clone()));
    }

    pub(super) fn repeat(&mut self, change: impl FnOnce() -> String) {
        self.repeats += 1;
        // The pause grows with the incident's age, so a week of it does not fill the log.
        let pause = (self.repeats_told_at.since(self.opened_at) / 2).max(TELL_REPEATS_EVERY);
        if self.now.since(self.repeats_told_at) >= pause {
            self.repeats_told_at = self.now;
            self.tell_change(change());
        }
    }

    /// Takes what a check found about a condition, in case its Finding was missed.
    pub fn learn(&mut self, condition: &Condition, firing: bool, at: Time) {
        let now = self.now;
        match self.conditions.iter_mut().find(|watched| watched.condition == *condition) {
            Some(known) if known.firing != firing && !is_stale(at, known, now) => {
                known.firing = firing;
                known.heard_at = at;
                known.ending = Ending::Recovered;
            }
            None if firing => {
                let summary = self.summary.clone();
                self.watch(Watched {
                    condition: condition.clone(),
                    firing,
                    summary,
                    brief: String::new(),
                    began_at: at,
                    heard_at: at,
                    score: 0.0,
                    is_harm: false,
                    seen_cause: None,
                    ending: Ending::Recovered,
                });
            }
            _ => {}
        }
    }

    pub(super) fn end_lapsed(&mut self) {
        let now = self.now;
        for watched in self.conditions.iter_mut().filter(|watched| has_lapsed(watched, now)) {
            watched.firing = false;
            watched.heard_at = now;
            watched.ending = Ending::Unreported;
        }
    }

    pub(super) fn resolve_if_over(&mut self) {
        if is_over(self, self.now) {
            let note = if self.is_unreported() {
                "nothing reports it any more, so it is not known to have recovered"
            } else {
                "its cause went away"
            };
            self.resolve(ResolvedBy::Itself, None, note);
        }
    }

    // How it ends

    pub fn escalate(&mut self, why: Escalation) {
        self.escalate_with(why, None);
    }

    /// `proposal` is what it would have run.
    pub fn escalate_with(&mut self, why: Escalation, proposal: Option<String>) {
        // A caller who was told "denied" must not see it run later.
        let held_by_pause = matches!(&why, Escalation::DeniedByGate { reasons, .. } if *reasons == [Reason::Paused])
            && self.state.call().is_none()
            && self.state.approval().is_none_or(|approval| !approval.proposal.basis.was_asked_for());
        self.state = State::Escalated { held_by_pause };
        self.escalation = Some(why.to_string());
        let severity = self.severity;
        let summary = self.summary.clone();
        let tried = self.attempts.iter().map(Attempt::story).collect();
        self.tell(EventData::IncidentEscalated { reason: why.to_string(), severity, summary, tried, proposal });
    }

    pub fn resolve(&mut self, by: ResolvedBy, person: Option<&str>, note: &str) {
        self.state = State::Resolved(Resolution { by, at: self.now });
        let attempts = self.attempts.len();
        let person = person.map(String::from);
        self.tell(EventData::IncidentResolved {
            by,
            attempts,
            repeats: self.repeats,
            alarms: self.alarms,
            unreported: by == ResolvedBy::Itself && self.is_unreported(),
            person,
            note: note.into(),
        });
    }

    /// Takes an escalation back.
    pub fn queue_again(&mut self) {
        self.state = State::default();
        self.escalation = None;
    }

    /// Back to the queue, with the request or the call that it has.
    pub fn requeue(&mut self) {
        self.state = State::Queued(std::mem::take(&mut self.state).into_pending());
    }

    /// The same, until no other incident acts on the target.
    pub fn wait_for(&mut self, target: ServiceId) {
        let pending = std::mem::take(&mut self.state).into_pending();
        self.state = State::Queued(Pending { waits_for: Some(target), ..pending });
    }

    /// Whether it was escalated only for want of something to try: no person has stepped in, and the last
    /// attempt, if there was one, is known to have done neither good nor harm.
    pub fn lacks_only_a_plan(&self) -> bool {
        let plainly_failed =
            |last: &Attempt| last.outcome() == Some(VerifyResult::Fail) && !last.worse && !last.interrupted;
        self.phase() == Phase::Escalated
            && self.acknowledged_by.is_none()
            && self.denied_by.is_none()
            && self.attempts.last().is_none_or(plainly_failed)
    }

    // An attempt

    /// An answer to an earlier request for the same action must not pass for one to this.
    pub fn ask(&mut self, mut approval: Approval, spec: &ToolSpec) {
        if let Some(earlier) = self.state.approval().filter(|earlier| earlier.is_for(&approval.action_hash)) {
            let own = approval.action_hash.clone();
            approval.action_hash = if earlier.reasons == approval.reasons {
                earlier.action_hash.clone()
            } else {
                hex::encode(Sha256::digest(format!("{}\n{:?}", earlier.action_hash, approval.reasons)))
            };
            approval.asked_again_for = (approval.action_hash != own).then_some(own);
        }
        self.requests += 1;
        self.tell(EventData::ApprovalRequested {
            tool: approval.proposal.tool.clone(),
            target: approval.proposal.target.name.clone(),
            risk: spec.risk,
            description: spec.description.clone(),
            preview: approval.preview.clone(),
            action_hash: approval.action_hash.clone(),
            reasons: approval.reasons.clone(),
            expires_at: approval.expires_at,
        });
        self.state = State::AwaitingApproval(Box::new(approval));
    }

    /// Uses up the approval, if there is one.
    pub fn start(&mut self, mut proposal: Proposal, action_hash: String, before: Vec<Observation>, confirmed: bool) {
        // Only an undo is made from the stored plan, and a repository's files may hold secrets.
        if let Some(plan) = proposal.plan.as_mut().filter(|plan| plan.undo.is_none()) {
            plan.effect.hide_values();
        }
        let before_the_gate = std::mem::replace(&mut self.state, State::Acting).into_pending();
        let approval = before_the_gate.approval.filter(|approval| approval.is_for(&action_hash));
        self.tell(EventData::ActionStarted {
            tool: proposal.tool.clone(),
            target: proposal.target.name.clone(),
            attempt: self.attempts.len() + 1,
            action_hash: approval.as_ref().map_or(&action_hash, |approval| &approval.action_hash).clone(),
            approved_by: approval.and_then(|approval| approval.approved_by),
        });
        let started_at = self.now;
        let unconfirmed = !confirmed;
        self.attempts.push(Attempt { proposal, action_hash, started_at, before, unconfirmed, ..Attempt::default() });
    }

    /// An outside system failed before there was anything to start.
    pub fn fail_to_plan(&mut self, proposal: Proposal, cause: &str) {
        let started_at = self.now;
        self.attempts.push(Attempt { proposal, started_at, ..Attempt::default() });
        self.finish(ToolResult::failed(format!("nothing was changed: {cause}")));
    }

    /// The last attempt, with the tool, target and number that its Events carry.
    fn last_attempt(&mut self) -> Option<(&mut Attempt, String, String, usize)> {
        let number = self.attempts.len();
        let attempt = self.attempts.last_mut()?;
        let tool = attempt.proposal.tool.clone();
        let target = attempt.proposal.target.name.clone();
        Some((attempt, tool, target, number))
    }

    pub fn finish(&mut self, result: ToolResult) {
        let Some((last, tool, target, attempt)) = self.last_attempt() else { return };
        let worth_verifying = result.is_worth_verifying();
        let is_pull_request = last.proposal.plan.as_ref().is_some_and(|plan| plan.effect.opens_pull_request());
        let handed_over = (result.ok && is_pull_request).then(|| Escalation::AwaitsMerge(result.detail.clone()));
        last.result = Some(result.clone());
        self.tell(EventData::ActionFinished { tool, target, attempt, result });
        if self.acknowledged_by.is_none()
            && let Some(reason) = handed_over
        {
            return self.escalate(reason);
        }
        self.state = if self.acknowledged_by.is_some() {
            State::Acknowledged
        } else if worth_verifying {
            State::Verifying(Verification { since: self.now, began_at: self.now })
        } else {
            State::default()
        };
    }

    pub fn verified(&mut self, judgement: Judgement, can_undo: bool) {
        let Judgement { result, mut measured, worse } = judgement;
        let Some((last, tool, _, attempt)) = self.last_attempt() else { return };
        if result == VerifyResult::Pass && last.unconfirmed {
            measured += "; no fault was confirmed before the action, so this shows no cure";
        }
        last.verified = Some(result);
        last.measured = measured.clone();
        last.worse = worse;
        let interrupted = last.interrupted;
        let Prediction { recovers, statement: predicted } = last.proposal.prediction.clone();
        let prediction_held = (result != VerifyResult::Unknown).then_some(recovers == (result == VerifyResult::Pass));
        self.tell(EventData::VerifyFinished {
            result,
            attempt,
            measured: measured.clone(),
            worse,
            predicted,
            prediction_held,
        });
        match result {
            VerifyResult::Pass => self.resolve(ResolvedBy::Action, None, &measured),
            _ if interrupted => self.escalate(Escalation::Interrupted { tool, measured }),
            VerifyResult::Unknown => self.escalate(Escalation::Unverified { tool, measured }),
            VerifyResult::Fail if worse && can_undo => self.state = State::Undoing,
            VerifyResult::Fail => self.requeue(),
        }
    }

    pub fn undone(&mut self, result: ToolResult) {
        let Some((last, tool, target, attempt)) = self.last_attempt() else { return };
        last.undone = Some(result.clone());
        let undo = if result.ok {
            Undo::Done
        } else if result.interrupted {
            Undo::Interrupted(result.detail.clone())
        } else {
            Undo::Failed(result.detail.clone())
        };
        self.tell(EventData::ActionUndone { tool: tool.clone(), target, attempt, result });
        self.escalate(Escalation::MadeWorse { tool, undo });
    }

    /// Picks up after a restart. A tool that may have run is never run again.
    pub fn recover(&mut self) {
        let unknown = ToolResult::interrupted();
        match &mut self.incident.state {
            State::Planning(_) => self.requeue(),
            State::Acting => {
                if let Some(last) = self.attempts.last_mut() {
                    last.interrupted = true;
                }
                self.finish(unknown);
            }
            State::Verifying(verification) => verification.began_at = self.now,
            State::Undoing => self.undone(unknown),
            _ => {}
        }
    }

    /// The work on it broke off through a fault of Sentinel's own.
    pub fn give_up(&mut self) {
        if matches!(self.phase(), Phase::Planning | Phase::Verifying) {
            self.escalate(Escalation::InternalError);
        }
    }
}
