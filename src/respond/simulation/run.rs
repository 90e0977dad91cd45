//! One history. It treats the Responder as the daemon does, in any order that the daemon could.

use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use tokio::runtime::{Builder, Runtime};

use super::Reached;
use super::ledger::Ledger;
use super::plant::{Caps, Plant, RULE, SERVICES};
use crate::domain::{Finding, IncidentId, Injection, Phase};
use crate::respond::{Input, Job, Order, Outcome, Reply, Request, Responder};
use crate::signal::Time;
use crate::store::{SharedReader, Store};

const BEGINS: Time = Time::from_secs(1_800_000_000);
const HOUR: Duration = Duration::from_secs(3600);
const MAX_ROUNDS_TO_REST: usize = 500;

/// A message that the bus brings until it is acknowledged.
struct Letter {
    input: Input,
    /// The answer that it got when it was first committed.
    reply: Option<Reply>,
}

pub struct Run {
    random: Rng,
    caps: Caps,
    plant: Plant,
    ledger: Ledger,
    /// `None` only in the instant of a crash.
    responder: Option<Responder>,
    reader: SharedReader,
    runtime: Runtime,
    now: Time,
    latest: Time,
    bus: Vec<Letter>,
    /// A crash takes these two with it.
    jobs: Vec<Job>,
    unrecorded: Vec<Outcome>,
    crashes: u64,
    /// In a hundred: how often a boundary sees a crash, a commit fails, and a job or a message is late.
    crash_rate: u8,
    failure_rate: u8,
    delay_rate: u8,
}

impl Run {
    pub fn new(mut random: Rng) -> Run {
        let (caps, (store, reader)) = (Caps::draw(&mut random), Store::in_memory("simulation").unwrap());
        Run {
            plant: Plant::new(random.fork()),
            ledger: Ledger::new(caps.clone()),
            responder: Some(Responder::new(store, caps.playbook(), BEGINS).unwrap()),
            caps,
            reader,
            runtime: Builder::new_current_thread().build().unwrap(),
            now: BEGINS,
            latest: BEGINS,
            bus: Vec::new(),
            jobs: Vec::new(),
            unrecorded: Vec::new(),
            crashes: 0,
            crash_rate: random.u8(..12),
            failure_rate: random.u8(..12),
            delay_rate: random.u8(..30),
            random,
        }
    }

    pub fn play(mut self) -> Reached {
        for _ in 0..self.random.usize(10..40) {
            self.now = self.now + Duration::from_millis(self.random.u64(100..12_000));
            self.disturb();
            self.latest = self.latest.max(self.now);
            self.round();
        }
        self.come_to_rest();
        self.remind_of_what_still_ails();
        let key = self.responder().store.public_key();
        let report = self.runtime.block_on(self.reader.read(move |reader| reader.verify(&key, None, &|_| {}))).unwrap();
        assert!(report.ok && report.entries == self.ledger.entries, "{report:?}");
        self.ledger.reached
    }

    fn responder(&mut self) -> &mut Responder {
        self.responder.as_mut().unwrap()
    }

    fn happens(&mut self, in_a_hundred: u8) -> bool {
        self.random.u8(..100) < in_a_hundred
    }

    fn reach(&mut self, case: &'static str) {
        self.ledger.reached.insert(case);
    }

    // What happens to it

    fn disturb(&mut self) {
        match self.random.u8(..100) {
            0..28 => {
                let findings = (0..self.random.usize(1..3)).map(|_| self.plant.change(self.now)).collect();
                self.bus.push(Letter { input: Input::Findings(findings), reply: None });
            }
            28..38 => self.inject(),
            38..66 => self.answer(),
            66..69 => self.order(Order::Pause, None),
            69..79 => self.order(Order::Resume, None),
            79..84 => {
                let Some(id) = self.random.choice(self.ledger.open()) else { return };
                let order = if self.happens(25) { Order::Acknowledge(id) } else { Order::Close(id) };
                self.order(order, None);
            }
            84..86 => {
                self.now = self.now + HOUR.mul_f64(self.random.f64());
                self.reach("a jump forwards");
            }
            86..88 => {
                self.now = self.now - HOUR.mul_f64(self.random.f64());
                self.reach("a jump backwards");
            }
            _ => {}
        }
    }

    /// It is known again by its sender's id, or else by its message's.
    fn inject(&mut self) {
        let name = format!("report-{}", self.random.u64(..));
        let injection = Injection {
            service: SERVICES[self.random.usize(..SERVICES.len())].into(),
            summary: name.clone(),
            rule: self.random.bool().then(|| RULE.into()),
            id: self.random.bool().then(|| name.clone()),
            ..Injection::default()
        };
        self.bus.push(Letter { input: Input::Inject { injection, delivery: Some(name) }, reply: None });
    }

    /// A person may press twice, or answer for another action.
    fn answer(&mut self) {
        let asked = self.ledger.accounts.iter().filter_map(|(id, account)| Some((*id, account.asked.clone()?)));
        let Some((id, hash)) = self.random.choice(asked.collect::<Vec<_>>()) else { return };
        let order = if self.happens(75) { Order::Approve(id) } else { Order::Deny(id) };
        let hash = if self.happens(10) { "another".into() } else { hash };
        for _ in 0..self.random.usize(1..3) {
            self.order(order, Some(hash.clone()));
        }
    }

    fn order(&mut self, order: Order, action_hash: Option<String>) {
        let is_answer = action_hash.is_some();
        let input = Input::Order(order, Request { by: "on-call".into(), action_hash, ..Request::default() });
        let reply = self.step_and_go_on(|responder, now| responder.handle(&input, now));
        if is_answer && matches!(reply, Some(Reply::Refused(_))) {
            self.reach("a refused answer");
        }
    }

    /// `None` if the process died there. The next one has then started.
    fn boundary(&mut self, crash: &'static str) -> Option<()> {
        if !self.happens(self.crash_rate) {
            return Some(());
        }
        self.reach(crash);
        let store = self.responder.take().unwrap().store.reopened();
        (self.jobs, self.unrecorded, self.crashes) = (Vec::new(), Vec::new(), self.crashes + 1);
        self.responder = Some(Responder::new(store, self.caps.playbook(), self.now).unwrap());
        self.take_stock();
        None
    }

    // The driver

    /// `None` if it was not committed.
    fn step<T>(&mut self, step: impl FnOnce(&mut Responder, Time) -> Result<T>) -> Option<T> {
        let (is_failing, fails_late, now) = (self.happens(self.failure_rate), self.random.bool(), self.now);
        let responder = self.responder();
        match (is_failing, fails_late) {
            (true, true) => responder.store.refuse_checkpoints(),
            (true, false) => responder.store.refuse_writes(),
            (false, _) => {}
        }
        let result = step(responder, now);
        if is_failing {
            responder.store.mend();
        }
        match result {
            Ok(value) => {
                self.take_stock();
                Some(value)
            }
            Err(error) => {
                assert!(is_failing, "{error:#}");
                assert!(self.responder().take_jobs().is_empty(), "a failed commit gave out a job");
                assert_eq!(self.read_log(), 0, "a failed commit left Events");
                self.reach("a failed commit");
                self.boundary("a crash before a commit");
                None
            }
        }
    }

    /// `None` also if the process died just after the commit.
    fn step_and_go_on<T>(&mut self, step: impl FnOnce(&mut Responder, Time) -> Result<T>) -> Option<T> {
        let commits = self.responder().store.commits();
        let value = self.step(step)?;
        if self.responder().store.commits() > commits {
            self.boundary("a crash after a commit")?;
        }
        Some(value)
    }

    /// Through a connection of its own, which sees only what is committed. Returns how many entries were new.
    fn read_log(&mut self) -> usize {
        let from = self.ledger.entries;
        let entries = self.runtime.block_on(self.reader.read(move |reader| reader.entries(from, u32::MAX))).unwrap();
        entries.iter().for_each(|entry| self.ledger.enter(&serde_json::from_slice(&entry.body).unwrap()));
        entries.len()
    }

    fn take_stock(&mut self) {
        if self.responder().store.log().size() != self.ledger.entries {
            self.read_log();
        }
        let open: Vec<IncidentId> = self.responder().open_incidents().map(|incident| incident.id).collect();
        assert_eq!(open, self.ledger.open(), "the loop and its log differ on what is open");
        let jobs = self.responder().take_jobs();
        self.jobs.extend(jobs);
    }

    fn round(&mut self) {
        for mut letter in std::mem::take(&mut self.bus) {
            if self.happens(self.delay_rate) || self.deliver(&mut letter).is_none() {
                self.bus.push(letter);
            }
        }
        for _ in 0..2 {
            self.step_and_go_on(Responder::advance);
            self.perform_jobs();
            self.record_outcomes();
        }
    }

    /// `Some` once the bus has its acknowledgement.
    fn deliver(&mut self, letter: &mut Letter) -> Option<()> {
        let (commits, was_in_step) = (self.responder().store.commits(), !self.responder().must_reload);
        let open_before = self.ledger.open();
        let reply = self.step(|responder, now| responder.handle(&letter.input, now))?;
        if let Some(first) = &letter.reply {
            assert_eq!(*first, reply, "a redelivery was answered otherwise");
            assert!(!was_in_step || self.responder().store.commits() == commits, "a redelivery changed something");
            let is_findings = matches!(letter.input, Input::Findings(_));
            self.reach(if is_findings { "a redelivered Finding" } else { "a redelivered injection" });
        } else if let Input::Findings(findings) = &letter.input {
            // One that is resolved holds its Findings through its cooldown.
            let is_lost = |finding: &Finding| finding.firing && self.incidents_of(finding).is_empty();
            assert!(!findings.iter().any(is_lost), "a Finding was lost");
        } else {
            let open = [open_before, self.ledger.open()].concat();
            assert!(matches!(reply, Reply::Incident(id) if open.contains(&id)), "an injection was lost");
        }
        letter.reply = Some(reply);
        self.boundary("a crash before an acknowledgement")?;
        // The acknowledgement itself may go astray.
        let has_arrived = !self.happens(self.delay_rate);
        self.boundary("a crash after an acknowledgement");
        has_arrived.then_some(())
    }

    fn incidents_of(&self, finding: &Finding) -> Vec<IncidentId> {
        let (service, rule) = (&finding.condition.service.name, &finding.condition.rule);
        let alike = self.ledger.accounts.iter().filter(|(_, it)| it.service == *service && it.rule == *rule);
        alike.map(|(id, _)| *id).collect()
    }

    fn perform_jobs(&mut self) -> Option<()> {
        let mut jobs = std::mem::take(&mut self.jobs);
        self.random.shuffle(&mut jobs);
        for job in jobs {
            if self.happens(self.delay_rate) {
                self.jobs.push(job);
                continue;
            }
            let is_act = job.is_irreplaceable();
            if let Some((action, is_undo)) = job.action() {
                self.boundary("a crash before an act")?;
                self.ledger.witness(job.incident, action, is_undo);
            }
            let Job { incident, ticket, task, .. } = job;
            let done = self.plant.perform(task, self.now);
            self.unrecorded.push(Outcome { incident, ticket, done, exhibits: None });
            if is_act {
                self.boundary("a crash after an act")?;
            }
        }
        Some(())
    }

    fn record_outcomes(&mut self) {
        let crashes = self.crashes;
        while let Some(outcome) = self.unrecorded.pop() {
            if self.step_and_go_on(|responder, now| responder.conclude(&outcome, now)).is_none() {
                if self.crashes == crashes && outcome.is_irreplaceable() {
                    self.reach("a tool's result that had to wait for the disk");
                    self.unrecorded.push(outcome);
                }
                return;
            }
        }
    }

    // The end

    /// Once the faults stop, every incident must end, or reach a person.
    fn come_to_rest(&mut self) {
        (self.crash_rate, self.failure_rate, self.delay_rate, self.now) = (0, 0, 0, self.latest);
        for _ in 0..MAX_ROUNDS_TO_REST {
            self.now = self.now + Duration::from_secs(10);
            self.round();
            let is_with_person =
                |phase| matches!(phase, Phase::AwaitingApproval | Phase::Escalated | Phase::Acknowledged);
            if self.responder().open_incidents().all(|incident| is_with_person(incident.phase())) {
                assert!(self.ledger.accounts.values().all(|account| !account.is_acting), "an action has no end");
                return;
            }
        }
        panic!("the loop is stuck: {:#?}", self.responder().open_incidents().collect::<Vec<_>>());
    }

    /// After every cooldown, no fault may be without an open incident.
    fn remind_of_what_still_ails(&mut self) {
        self.now = self.now + HOUR;
        for service in self.plant.ailing.clone() {
            let finding = self.plant.finding(&service, self.now);
            self.deliver(&mut Letter { input: Input::Findings(vec![finding.clone()]), reply: None }).unwrap();
            let open = self.ledger.open();
            assert!(self.incidents_of(&finding).iter().any(|id| open.contains(id)), "{service} ails unnoticed");
        }
    }
}
