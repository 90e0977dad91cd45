//! One incident on one service, step by step. The only plan is a restart, which never cures.

use std::time::Duration;

use serde_json::json;

use super::plant::{Caps, Plant, RULE, UNDOABLE_TOOL};
use crate::agents::{Deliberation, Minutes};
use crate::domain::{
    CheckReply, Diagnosis, Incident, IncidentId, Injection, NewSilence, Origin, Phase, Proposal, Rating, Severity,
    ToolResult, VerifyResult,
};
use crate::gate::GateSettings;
use crate::incident::{Judgement, LoopSettings, Refusal};
use crate::respond::jobs::{Done, Task};
use crate::respond::{Input, Job, Order, Outcome, Reply, Request, Responder};
use crate::signal::{ServiceId, Time};
use crate::store::Store;

const ID: IncidentId = IncidentId(1);
const SERVICE: &str = "cart";
const SECOND: Duration = Duration::from_secs(1);

struct Script {
    responder: Responder,
    plant: Plant,
    now: Time,
    target: &'static str,
    /// Changes what detection answers.
    distort: fn(&mut CheckReply),
    ran: Vec<&'static str>,
}

impl Script {
    fn healthy() -> Script {
        let caps = Caps { limits: LoopSettings::default(), gate: GateSettings::default() };
        let (now, (store, _)) = (Time::from_secs(1_800_000_000), Store::in_memory("script").unwrap());
        Script {
            responder: Responder::new(store, caps.playbook(), now).unwrap(),
            plant: Plant::new(fastrand::Rng::with_seed(1)),
            now,
            target: SERVICE,
            distort: |_| {},
            ran: Vec::new(),
        }
    }

    fn ailing() -> Script {
        let mut script = Script::healthy();
        script.fall_ill();
        script
    }

    fn asking_on_hearsay() -> Script {
        let mut script = Script::healthy();
        let injection = Injection {
            service: SERVICE.into(),
            summary: "slow".into(),
            rule: Some(RULE.into()),
            ..Injection::default()
        };
        script.give(Input::Inject { injection, delivery: None });
        script.until(Phase::AwaitingApproval);
        script
    }

    fn fall_ill(&mut self) {
        self.plant.ailing.insert(SERVICE.into());
        let finding = self.plant.finding(SERVICE, self.now);
        self.give(Input::Findings(vec![finding]));
    }

    fn give(&mut self, input: Input) {
        self.responder.handle(&input, self.now).unwrap();
    }

    fn order(&mut self, order: Order) {
        self.give(Input::Order(order, Request { by: "on-call".into(), ..Request::default() }));
    }

    fn silence(&mut self, service: &str) {
        let request = json!({"service": service, "until": self.now + SECOND * 3600});
        self.give(Input::Silence(serde_json::from_value::<NewSilence>(request).unwrap().into()));
    }

    fn incident(&self) -> Incident {
        self.responder.board.get(ID).cloned().or_else(|| self.responder.store.incident(ID).unwrap()).unwrap()
    }

    fn perform(&mut self, task: Task) -> Done {
        match task {
            Task::Deliberate(_) => {
                let (tool, target) = (UNDOABLE_TOOL.into(), ServiceId::named(self.target));
                let plan = Ok(Proposal { tool, target, confidence: 0.95, ..Proposal::default() });
                let deliberation = Deliberation { minutes: Minutes::default(), severity: None, embedding: None, plan };
                Done::Deliberated(Box::new((Diagnosis::default(), deliberation)))
            }
            Task::Act(permit) => {
                self.ran.push(if permit.is_undo() { "undo" } else { "action" });
                Done::Acted(ToolResult::new(true, "", String::new()))
            }
            other => {
                let mut done = self.plant.perform(other, self.now);
                if let Done::Looked(look) = &mut done {
                    (self.distort)(&mut look.reply);
                }
                done
            }
        }
    }

    fn pass_a_second(&mut self) {
        self.now = self.now + SECOND;
        self.responder.advance(self.now).unwrap();
        for Job { incident, ticket, task, .. } in self.responder.take_jobs() {
            let done = self.perform(task);
            self.responder.conclude(&Outcome { incident, ticket, done, exhibits: None }, self.now).unwrap();
        }
    }

    fn until(&mut self, phase: Phase) -> Incident {
        for _ in 0..60 {
            self.pass_a_second();
            if self.incident().phase() == phase {
                return self.incident();
            }
        }
        panic!("it is not {phase}: {:#?}", self.incident());
    }

    fn why_it_asks(&mut self) -> Vec<String> {
        let reasons = self.until(Phase::AwaitingApproval).state.approval().unwrap().reasons.clone();
        assert!(self.ran.is_empty());
        reasons
    }
}

#[test]
fn a_person_is_asked_when_a_detectors_calls_are_unknown() {
    let mut script = Script::ailing();
    script.distort = |reply| reply.is_partial = true;
    assert_eq!(script.why_it_asks(), ["a detector does not answer, so the blast radius is unknown"]);
}

#[test]
fn what_a_person_denied_does_not_run_once_the_fault_is_confirmed() {
    let mut script = Script::asking_on_hearsay();
    script.order(Order::Deny(ID));
    script.fall_ill();
    assert_eq!(script.why_it_asks(), ["on-call has denied an action for this incident"]);
}

#[test]
fn a_silence_that_begins_during_planning_stops_the_action() {
    let mut script = Script::ailing();
    script.until(Phase::Planning);
    script.silence(SERVICE);
    script.until(Phase::Queued);
    assert!(script.ran.is_empty());
}

#[test]
fn a_person_is_asked_before_an_action_on_another_service_that_is_silenced() {
    let mut script = Script::ailing();
    script.target = "ledger";
    script.silence("ledger");
    assert_eq!(script.why_it_asks(), ["its target is silenced or in maintenance"]);
}

#[test]
fn a_fault_is_confirmed_as_of_the_end_of_slow_planning() {
    let mut script = Script::ailing();
    script.responder.advance(script.now).unwrap();
    script.now = script.now + SECOND * 30;
    script.distort = |reply| reply.seen_until = reply.seen_until - SECOND * 20;
    (0..5).for_each(|_| script.pass_a_second());
    assert_eq!(script.incident().phase(), Phase::Planning);
    script.distort = |_| {};
    script.until(Phase::Verifying);
}

#[test]
fn a_pause_leaves_the_undo_to_a_person() {
    for (order, ran, is_withheld) in
        [(Order::Resume, &["action", "undo"][..], false), (Order::Pause, &["action"][..], true)]
    {
        let mut script = Script::ailing();
        script.distort = |reply| reply.readings.iter_mut().for_each(|reading| reading.worse = true);
        script.until(Phase::Verifying);
        script.order(order);
        assert_eq!(script.until(Phase::Escalated).escalation.unwrap().contains("pause"), is_withheld);
        script.order(Order::Resume);
        (0..5).for_each(|_| script.pass_a_second());
        assert_eq!(script.ran, ran);
    }
}

#[test]
fn a_late_patch_does_not_take_back_an_escalation_for_harm() {
    let mut script = Script::ailing();
    script.distort = |reply| reply.readings.iter_mut().for_each(|reading| reading.worse = true);
    script.until(Phase::Escalated);
    assert_eq!(script.responder.board.update(ID, script.now, |case| case.lacks_only_a_plan()), Some(false));
}

#[test]
fn a_clock_that_is_set_far_back_ends_a_verification_as_unknown() {
    let mut script = Script::ailing();
    script.until(Phase::Verifying);
    script.now = script.now - SECOND * 3600;
    assert!(script.until(Phase::Escalated).escalation.unwrap().contains("a clock was set back"));
}

#[test]
fn fresh_samples_count_from_detections_clock_if_that_is_ahead() {
    let mut script = Script::ailing();
    script.distort = |reply| reply.seen_until = reply.seen_until + SECOND * 40;
    script.until(Phase::Verifying);
    script.pass_a_second();
    assert_eq!(script.incident().state.verification().unwrap().since, script.now + SECOND * 40);
}

#[test]
fn a_pass_that_is_rated_incorrect_does_not_prove_a_tool() {
    let mut script = Script::ailing();
    script.until(Phase::Verifying);
    script.plant.ailing.clear();
    let incident = script.until(Phase::Resolved);
    let action = script.responder.playbook.council.tools.action_of(&incident.attempts[0].proposal, ID).unwrap();
    let is_proven = |script: &Script| {
        script
            .responder
            .store
            .history(&action, &incident, &GateSettings::default(), script.now)
            .unwrap()
            .tool_verified_on_target
    };
    assert!(is_proven(&script));
    script.order(Order::Rate(ID, Rating::Incorrect));
    assert!(!is_proven(&script));
}

#[test]
fn a_request_that_only_lacked_confirmation_is_gated_again_when_the_rule_fires() {
    let mut script = Script::asking_on_hearsay();
    script.fall_ill();
    assert!(!script.until(Phase::Verifying).attempts[0].unconfirmed);
    assert_eq!(script.ran, ["action"]);
}

#[test]
fn a_person_can_still_stop_a_request_on_its_way_back_to_the_gate() {
    for (order, phase) in [(Order::Deny(ID), Phase::Escalated), (Order::Acknowledge(ID), Phase::Acknowledged)] {
        let mut script = Script::asking_on_hearsay();
        script.fall_ill();
        script.responder.advance(script.now).unwrap();
        assert_eq!(script.incident().phase(), Phase::Planning);
        script.order(order);
        (0..10).for_each(|_| script.pass_a_second());
        assert_eq!((script.incident().phase(), script.ran.len()), (phase, 0));
    }
}

#[test]
fn a_pass_with_no_confirmed_fault_claims_no_cure() {
    let mut script = Script::asking_on_hearsay();
    script.order(Order::Approve(ID));
    script.until(Phase::Verifying);
    let healthy = Judgement { result: VerifyResult::Pass, measured: "it is healthy".into(), worse: false };
    script.responder.verified(ID, healthy, script.now);
    assert!(script.until(Phase::Resolved).attempts[0].measured.ends_with("so this shows no cure"));
}

#[test]
fn a_fault_that_detection_had_forgotten_for_a_moment_is_gated_again_once_it_shows() {
    let mut script = Script::ailing();
    script.distort = |reply| reply.readings.iter_mut().for_each(|it| it.standing = crate::domain::Standing::Unknown);
    assert_eq!(script.why_it_asks(), ["no rule or check confirms the fault"]);
    script.distort = |_| {};
    script.until(Phase::Verifying);
    assert_eq!(script.ran, ["action"]);
}

#[test]
fn a_refusal_says_what_is_wrong() {
    let mut script = Script::asking_on_hearsay();
    let start_of_hash = script.incident().state.approval().unwrap().action_hash[..4].to_string();
    for (order, refusal) in
        [(Order::Approve(ID), Refusal::PartOfHash(64)), (Order::Rate(ID, Rating::Correct), Refusal::NothingToRate(ID))]
    {
        let request = Request { action_hash: Some(start_of_hash.clone()), ..Request::default() };
        let reply = script.responder.handle(&Input::Order(order, request), script.now).unwrap();
        assert_eq!(reply, Reply::Refused(refusal));
    }
    let unknown = Input::Order(Order::RemoveSilence(99), Request::default());
    assert!(matches!(script.responder.handle(&unknown, script.now), Ok(Reply::NoSilence(99))));
}

#[test]
fn planning_again_does_not_raise_the_severity_again() {
    let mut script = Script::ailing();
    script.responder.board.update(ID, script.now, |case| case.severity = Severity::Low);
    for raised in [Severity::Medium, Severity::High] {
        let severity = Some((raised, false));
        let plan = Err(anyhow::anyhow!("no tool fits"));
        let deliberation = Deliberation { minutes: Minutes::default(), severity, embedding: None, plan };
        script.responder.planned(ID, &deliberation, script.now);
    }
    assert_eq!(script.incident().severity, Severity::Medium);
}

#[test]
fn a_cascade_that_is_renamed_during_planning_is_planned_again() {
    let mut script = Script::healthy();
    let runbook = json!({"rule": RULE, "services": SERVICE, "steps": [UNDOABLE_TOOL], "autonomy": "observer"});
    script.responder.playbook.runbooks.insert("careful".into(), serde_json::from_value(runbook).unwrap());
    script.plant.ailing.extend([SERVICE, "ledger"].map(String::from));
    for (suspect, phase) in [(SERVICE, Phase::Planning), ("ledger", Phase::Queued)] {
        let mut anomaly = script.plant.finding(SERVICE, script.now);
        anomaly.condition.origin = Origin::Anomaly;
        anomaly.suspect = Some(Box::new(crate::domain::Suspect { service: suspect.into(), ..Default::default() }));
        anomaly.related = vec!["ledger".into()];
        script.give(Input::Findings(vec![anomaly]));
        script.pass_a_second();
        assert_eq!((script.incident().service.name.as_str(), script.incident().phase()), (suspect, phase));
    }
}
