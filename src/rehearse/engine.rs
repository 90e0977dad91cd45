//! Sentinel itself, driven as the daemon drives it. Tools are answered by the simulator, and approvals by the scenario.

use std::sync::Arc;

use anyhow::{Result, bail};
use tokio::sync::Mutex;

use super::scenario::Scenario;
use super::simulator::{Reaction, Simulator};
use super::transcript::Transcript;
use crate::clients::kubernetes::Cluster;
use crate::detect::{Clock, Detector};
use crate::diagnose::Naming;
use crate::domain::{Event, EventData, IncidentId};
use crate::respond::{Input, Job, JobContext, Order, Reply, Request, Responder};
use crate::settings::Settings;
use crate::signal::{Batch, Redactor, Time};
use crate::store::{SharedReader, Store};

/// Each round is one phase of one incident, and the clock stands still meanwhile.
const MAX_ROUNDS: usize = 100_000;
const PERSON: &str = "on-call";

pub struct Engine<'s> {
    scenario: &'s Scenario,
    detector: Arc<Mutex<Detector>>,
    responder: Responder,
    context: JobContext,
    reader: SharedReader,
    /// How many commits there were when the log was last read, and the entry to read next.
    commits_read: u64,
    next_entry: u64,
    /// Tools that run, each with when it ends.
    running: Vec<(Time, Job, Reaction<'s>)>,
    /// What the person will say, and when.
    answers: Vec<(Time, Input)>,
}

impl<'s> Engine<'s> {
    pub fn new(scenario: &'s Scenario, settings: &Settings, redactor: Arc<Redactor>, cluster: Cluster) -> Result<Self> {
        let (mut store, reader) = Store::in_memory("rehearsal")?;
        for record in &scenario.record {
            store.add_record(&record.tool, &record.fault, record.good, record.bad, scenario.begins)?;
        }
        let council = settings.council(redactor, Some(reader.clone()), Some(cluster))?;
        let detector = Arc::new(Mutex::new(settings.detector(Clock::Live)?));
        Ok(Engine {
            scenario,
            responder: Responder::new(store, settings.playbook(council.clone()), scenario.begins)?,
            context: JobContext::local(detector.clone(), council),
            detector,
            reader,
            commits_read: 0,
            next_entry: 0,
            running: Vec::new(),
            answers: Vec::new(),
        })
    }

    pub async fn detect(&mut self, batches: &[Batch<'_>], now: Time) -> Result<()> {
        let mut detector = self.detector.lock().await;
        let mut findings = Vec::new();
        for batch in batches {
            detector.observe(batch, &mut findings);
        }
        detector.tick(now, &mut findings);
        for deploy in detector.take_verdicts() {
            self.responder.handle(&Input::Judged(deploy), now)?;
        }
        if !findings.is_empty() {
            Naming::of(&detector, &findings).name(&mut findings);
            self.responder.handle(&Input::Findings(findings), now)?;
        }
        Ok(())
    }

    /// Does all that is due, until the loop has to wait for time to pass.
    pub async fn respond(
        &mut self,
        simulator: &mut Simulator<'s>,
        transcript: &mut Transcript,
        now: Time,
    ) -> Result<()> {
        for _ in 0..MAX_ROUNDS {
            self.responder.advance(now)?;
            self.read_log(transcript).await?;
            let jobs = self.responder.take_jobs();
            if !jobs.is_empty() {
                for job in jobs {
                    self.begin(job, simulator, now).await?;
                }
            } else if let Some(index) = self.running.iter().position(|(ends, ..)| *ends <= now) {
                let (_, job, reaction) = self.running.remove(index);
                let result = simulator.finish(reaction, now, transcript).await;
                self.responder.conclude(&job.answered(result), now)?;
            } else if let Some(index) = self.answers.iter().position(|(at, _)| *at <= now) {
                let (_, answer) = self.answers.remove(index);
                if matches!(self.responder.handle(&answer, now)?, Reply::Refused(_) | Reply::NotOpen(_)) {
                    transcript.tell(now, format!("{PERSON} answers too late"));
                }
            } else {
                return Ok(());
            }
        }
        bail!("the loop does not come to rest at {now}")
    }

    async fn begin(&mut self, job: Job, simulator: &Simulator<'s>, now: Time) -> Result<()> {
        if let Some(reaction) = job.action().map(|(action, is_undo)| simulator.react(action, is_undo)) {
            self.running.push((now + reaction.takes, job, reaction));
            return Ok(());
        }
        let outcome = match job.probe().map(|action| simulator.react(action, false).result) {
            Some(result) => job.perform_with_probe(&self.context, result).await,
            None => job.perform(&self.context).await,
        };
        self.responder.conclude(&outcome, now)
    }

    async fn read_log(&mut self, transcript: &mut Transcript) -> Result<()> {
        let commits = self.responder.store().commits();
        let from = self.next_entry;
        if std::mem::replace(&mut self.commits_read, commits) == commits {
            return Ok(());
        }
        for entry in self.reader.read(move |reader| reader.entries(from, u32::MAX)).await? {
            let event: Event = serde_json::from_slice(&entry.body)?;
            if let (EventData::ApprovalRequested { action_hash, .. }, Some(id)) =
                (&event.draft.data, event.draft.incident)
            {
                self.ask_person(id, action_hash, event.time);
            }
            self.next_entry = entry.seq + 1;
            transcript.add(event);
        }
        Ok(())
    }

    fn ask_person(&mut self, id: IncidentId, action_hash: &str, now: Time) {
        let Some(person) = &self.scenario.person else { return };
        let order = if person.approves { Order::Approve(id) } else { Order::Deny(id) };
        let request = Request { by: PERSON.into(), action_hash: Some(action_hash.into()), ..Request::default() };
        self.answers.push((now + person.after, Input::Order(order, request)));
    }
}
