//! Looks at the telemetry: to confirm a fault before an action, to verify after it, and to watch an
//! incident that waits for a person.

use std::time::Duration;

use anyhow::{Result, anyhow};

use super::Responder;
use super::attempt::Confirmation;
use super::jobs::{Look, Task};
use crate::domain::{
    Cause, Check, Condition, Incident, IncidentId, Injection, Measured, Observation, Origin, Phase, Reading, Standing,
    State, ToolResult,
};
use crate::incident::{Judgement, Timing, judge};
use crate::signal::{ServiceId, Time};

const LOOK_EVERY: Duration = Duration::from_millis(100);
const WATCH_EVERY: Duration = Duration::from_secs(5);
/// A slow metric often moves only after the incident has opened, and a cause may move while the harm lasts.
const DIAGNOSE_EVERY: Duration = Duration::from_secs(90);
/// Detection has caught up when it is no further behind than this.
const CAUGHT_UP: Duration = Duration::from_secs(2);
/// How long detection may stay behind, or clocks differ, before the fault counts as unconfirmed, or the fix as unknown.
const PATIENCE: Duration = Duration::from_secs(120);
/// Long enough for a supervisor to restart a detector.
const WAIT_FOR_PARTITIONS: Duration = Duration::from_secs(15);

/// What the diagnosis of a report found changed in its first suspect: the measures of the cause, and its errors.
fn measures_of(incident: &Incident) -> Vec<Measured> {
    if incident.origin != Origin::Injection {
        return Vec::new();
    }
    let Some(first) = incident.diagnosis.as_ref().and_then(|diagnosis| diagnosis.suspects.first()) else {
        return Vec::new();
    };
    let is_cure_shown_by = |cause: Cause| match first.cause {
        Cause::Change => !matches!(cause, Cause::Traffic | Cause::Unknown),
        own => cause == own || cause == Cause::Errors,
    };
    let clues = first.evidence.iter().filter(|clue| clue.seen_in.is_empty() && is_cure_shown_by(clue.cause));
    let service = incident.service.sibling(&first.service);
    clues
        .filter_map(|it| {
            Some(Measured { service: service.clone(), name: it.name.clone(), usual: it.before?, seen: it.after? })
        })
        .collect()
}

/// Whether it stands in for a report's rule, of which detection knows nothing. Signs are looked for anew each time.
fn is_a_sign(reading: &Reading, incident: &Incident) -> bool {
    let Condition { origin, rule, .. } = &reading.condition;
    incident.origin == Origin::Injection && *origin == Origin::Anomaly && *rule != incident.rule
}

/// Signs show some fault. If the report names a rule, that may be another than the one its runbook is for.
fn confirms(reading: &Reading, incident: &Incident) -> bool {
    reading.standing == Standing::Firing && (!is_a_sign(reading, incident) || incident.rule == Injection::NO_RULE)
}

impl Responder {
    pub(super) fn look_where_due(&mut self, now: Time) {
        let is_watched = |incident: &Incident| match incident.phase() {
            Phase::Planning | Phase::Verifying => true,
            Phase::AwaitingApproval | Phase::Escalated | Phase::Acknowledged => {
                incident.is_firing() || incident.asks_only_for_confirmation()
            }
            _ => false,
        };
        for id in self.board.ids(is_watched) {
            let progress = self.progress(id, now);
            if progress.ticket.is_none()
                && progress.not_before <= now
                && let Some(task) = self.board.get(id).map(|incident| self.next_look(incident, now))
            {
                self.give(id, task, now);
            }
        }
    }

    fn next_look(&self, incident: &Incident, now: Time) -> Task {
        let is_waiting = !matches!(incident.phase(), Phase::Planning | Phase::Verifying);
        let is_first_again = (incident.diagnosed_at..now).contains(&(incident.opened_at + DIAGNOSE_EVERY));
        let is_harming = incident.conditions.iter().any(|watched| watched.firing && watched.is_harm);
        // Errors in a log or a caller's harm may come first, and only its own shows which requests are bad.
        let own = incident.conditions.iter().filter(|it| it.is_harm && it.condition.service == incident.service);
        let first_harm = own.map(|it| it.began_at).min();
        let is_due = now.since(incident.diagnosed_at) >= DIAGNOSE_EVERY
            || first_harm.is_some_and(|began| incident.diagnosed_at < began && began < now);
        if is_waiting && (is_first_again || (is_harming && is_due)) {
            return Task::Diagnose(Box::new(incident.clone()));
        }
        self.look_at(incident)
    }

    fn look_at(&self, incident: &Incident) -> Task {
        let runbook = self.playbook.runbook_for(incident).map(|(_, runbook)| runbook);
        let hold = runbook.and_then(|runbook| runbook.hold);
        let mut check = Check { hold, measures: measures_of(incident), ..incident.check_of_what_fires() };
        if let Some((verification, attempt)) = incident.state.verification().zip(incident.attempts.last()) {
            check.conditions.retain(|(condition, _)| attempt.before.iter().all(|seen| seen.condition != *condition));
            check.conditions.splice(..0, attempt.before.iter().map(|seen| (seen.condition.clone(), seen.value)));
            check.since = verification.since;
            check.fault_at = attempt.started_at;
        }
        let probes =
            incident.phase() == Phase::Verifying || (incident.phase() == Phase::Planning && !incident.is_firing());
        if probes && let Some(tool) = runbook.and_then(|runbook| runbook.check.as_ref()) {
            let probe = self.playbook.council.tools.probe(tool, &incident.service, incident.id);
            return Task::Look { check, probe: Some(Box::new(probe.map_err(|error| anyhow!("{error:#}")))) };
        }
        Task::Look { check, probe: None }
    }

    pub(super) fn looked(&mut self, id: IncidentId, look: &Look, now: Time) -> Result<()> {
        if self.relocate(id, look, now) {
            return Ok(());
        }
        let progress = self.progress(id, now);
        progress.not_before = now + LOOK_EVERY;
        match progress.phase {
            Phase::Planning => return self.confirm(id, look, now),
            Phase::Verifying => self.verify(id, look, now),
            _ => {
                progress.not_before = now + WATCH_EVERY;
                self.learn(id, look, now);
                self.confirm_late(id, look, now);
            }
        }
        Ok(())
    }

    /// Detection may have had no word of the fault when the gate decided, as just after a restart.
    fn confirm_late(&mut self, id: IncidentId, look: &Look, now: Time) {
        let is_current = look.reply.seen_until + CAUGHT_UP >= now && !look.reply.is_partial;
        let Some(incident) = self.board.get(id).filter(|it| is_current && it.asks_only_for_confirmation()) else {
            return;
        };
        if let Some(reading) = look.reply.readings.iter().find(|reading| confirms(reading, incident)) {
            self.board.update(id, now, |case| case.confirm(&reading.subject()));
        }
    }

    /// Returns whether detection knows more of the incident's place. What was planned is then planned again, for there.
    fn relocate(&mut self, id: IncidentId, look: &Look, now: Time) -> bool {
        let (Some(incident), Some(place)) = (self.board.get(id), &look.reply.place) else { return false };
        let from = incident.service.clone();
        let to = ServiceId::new(&incident.service.name, place.clone());
        if to.place.narrows(&from.place) {
            self.board.relocate(&from, &to, now);
            self.board.update(id, now, |case| {
                if case.phase() == Phase::Planning {
                    case.requeue();
                }
            });
        }
        to.place.narrows(&from.place)
    }

    fn learn(&mut self, id: IncidentId, look: &Look, now: Time) {
        let Some(incident) = self.board.get(id) else { return };
        let of_conditions = look.reply.readings.iter().filter(|reading| !is_a_sign(reading, incident)).collect();
        self.board.learn(id, of_conditions, look.reply.seen_until, now);
    }

    fn confirm(&mut self, id: IncidentId, look: &Look, now: Time) -> Result<()> {
        let began_at = self.progress(id, now).began_at;
        let caught_up = look.reply.seen_until + CAUGHT_UP >= began_at;
        let waited = now.since(began_at);
        if (!caught_up && waited < PATIENCE) || (look.reply.is_partial && waited < WAIT_FOR_PARTITIONS) {
            return Ok(());
        }
        if caught_up {
            self.learn(id, look, now);
        }
        let firing = look.reply.readings.iter().filter(|reading| caught_up && reading.standing == Standing::Firing);
        let firing: Vec<_> =
            firing.map(|reading| Observation { condition: reading.condition.clone(), value: reading.value }).collect();
        let is_shown = |incident| caught_up && look.reply.readings.iter().any(|reading| confirms(reading, incident));
        let confirmed =
            self.board.get(id).is_some_and(is_shown) || matches!(&look.probe, Some(Ok(result)) if !result.ok);
        match self.progress(id, now).proposal.take() {
            Some(proposal) => self.gate(id, proposal, Confirmation { confirmed, firing, reply: &look.reply }, now),
            None => Ok(()),
        }
    }

    /// Where detection's clock is ahead of the loop's, samples from before the action would pass for fresh ones.
    /// Returns whether the verification now counts from detection's time instead, and must look again.
    fn follow_detections_clock(&mut self, id: IncidentId, look: &Look, now: Time) -> bool {
        let seen_until = look.reply.seen_until;
        let ahead = look.reply.seen_until.since(now);
        let is_first_look = !std::mem::replace(&mut self.progress(id, now).has_compared_clocks, true);
        let must_follow = is_first_look && look.probe.is_none() && !ahead.is_zero() && ahead <= PATIENCE;
        if must_follow {
            self.board.update(id, now, |case| {
                // After a restart, what has come since the action still counts.
                if let State::Verifying(verification) = &mut case.state
                    && verification.since == verification.began_at
                {
                    verification.since = seen_until;
                    verification.began_at = seen_until;
                }
            });
        }
        must_follow
    }

    fn verify(&mut self, id: IncidentId, look: &Look, now: Time) {
        if self.follow_detections_clock(id, look, now) {
            return;
        }
        let Some(incident) = self.board.get(id) else { return };
        let Some(verification) = incident.state.verification().cloned() else { return };
        let runbook = self.playbook.runbook_for(incident).map(|(_, runbook)| runbook);
        let timing =
            runbook.map_or(Timing::default(), |runbook| Timing { within: runbook.verify_within, hold: runbook.hold });
        let behind = now.since(look.reply.seen_until.max(verification.began_at));
        let latest =
            if look.probe.is_some() { verification.began_at } else { verification.began_at.max(look.reply.seen_until) };
        let judgement = match &look.probe {
            _ if latest.since(now) > PATIENCE => {
                Some(Judgement::unknown("a clock was set back, or is ahead on another node"))
            }
            Some(Err(why_not)) => Some(Judgement::unknown(&format!("the check could not be made: {why_not:#}"))),
            Some(Ok(result)) => {
                let series =
                    format!("check {}", runbook.and_then(|runbook| runbook.check.as_deref()).unwrap_or_default());
                let rule = incident.rule.clone();
                let service = incident.service.clone();
                let condition = Condition { origin: Origin::Rule, rule, service, group: String::new(), series };
                judge(&[self.probe_reading(id, &condition, result, timing, now)], timing, verification.began_at, now)
            }
            None if behind > PATIENCE => Some(Judgement::unknown("detection is too far behind to say")),

            None => {
                let readings: Vec<_> =
                    look.reply.readings.iter().map(|reading| self.as_witnessed(id, reading, now)).collect();
                judge(&readings, timing, verification.began_at, look.reply.seen_until)
            }
        };
        if let Some(judgement) = judgement {
            self.verified(id, judgement, now);
        }
    }

    /// Health counts only from the first sample after the action, and again after each silence: a service
    /// that says nothing for a minute and then "starting" has not been healthy for a minute.
    fn as_witnessed(&mut self, id: IncidentId, reading: &Reading, now: Time) -> Reading {
        let heard_from = &mut self.progress(id, now).heard_from;
        if reading.silent {
            heard_from.remove(&reading.condition);
        }
        let from = reading.last_sample.map(|last| {
            if reading.silent { last } else { *heard_from.entry(reading.condition.clone()).or_insert(last) }
        });
        Reading {
            healthy_since: reading.healthy_since.zip(from).map(|(since, from)| since.max(from)),
            ..reading.clone()
        }
    }

    fn probe_reading(
        &mut self,
        id: IncidentId,
        condition: &Condition,
        result: &ToolResult,
        timing: Timing,
        now: Time,
    ) -> Reading {
        let blank = Reading::blank(condition, Duration::ZERO);
        let progress = self.progress(id, now);
        progress.not_before =
            now + (timing.hold.unwrap_or(blank.hold) / 4).clamp(Duration::from_millis(250), WATCH_EVERY);
        progress.probe_healthy_since = result.ok.then(|| progress.probe_healthy_since.unwrap_or(now));
        Reading { last_sample: Some(now), healthy_since: progress.probe_healthy_since, ..blank }
    }
}
