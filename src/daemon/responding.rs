//! The respond role: claims its place, then runs the loop and all that feeds or follows it.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use axum::Router;
use bytes::Bytes;
use tokio::sync::{broadcast, mpsc, oneshot, watch};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::driver::Driver;
use super::inboxes::Forwarder;
use super::publishing::{NATS_CURSOR, Sink};
use super::{Shared, Stage, notifying};
use crate::agents::Council;
use crate::api::{self, Access, Api};
use crate::bus::{Inbox, Queue, Seat};
use crate::clock;
use crate::domain::{Draft, EventData, Secret};
use crate::incident::Changes;
use crate::notify;
use crate::respond::{Detection, Envelope, Input, Mailbox, Responder};
use crate::signal::clip;
use crate::store::{Notes, SharedReader, Store, files};
use crate::tools::firewall::Expiry;

const CLAIM_EVERY: Duration = Duration::from_millis(200);
const EXPIRE_EVERY: Duration = Duration::from_secs(1);
/// At a stop, how long a running tool may go on. Supervisors commonly allow 30 s in all.
const TOOL_GRACE: Duration = Duration::from_secs(20);

pub struct Responding {
    pub council: watch::Sender<Arc<Council>>,
    shared: Shared,
    store: Store,
    detection: Detection,
    envelopes: mpsc::Receiver<Envelope>,
    mailbox: Mailbox,
    log_size: watch::Sender<u64>,
    /// The size of the log at the start.
    logged: u64,
    reader: SharedReader,
    seat: Option<Seat>,
    accept_log: bool,
    /// So that a claim that is tried again records no second acceptance.
    checked_against: Option<String>,
    has_claimed: bool,
    /// From here on, no new work begins.
    wind_down: CancellationToken,
}

pub fn open_store(data_dir: &Path, accept_log: bool) -> Result<Store> {
    let published = files::read_text_if_present(&data_dir.join(files::PUBLISHED_CHECKPOINT))?;
    // A new log would set the keys aside, and a start that is refused must change nothing.
    if published.is_some() && !accept_log && !Store::exists(data_dir) {
        return Err(refusal(files::PUBLISHED_CHECKPOINT, "the database is missing or empty"));
    }
    let mut store = Store::open(data_dir)?;
    check_continuity(&mut store, published.as_deref(), files::PUBLISHED_CHECKPOINT, accept_log)?;
    Ok(store)
}

fn refusal(kept_in: &str, problem: &str) -> anyhow::Error {
    anyhow!(
        "the audit log does not follow the last published checkpoint (in {kept_in}): {problem}.\n\
         If this is another installation, give it its own nats.prefix. If the database was lost or restored on purpose, \
         start once with --accept-log, which records that. Otherwise it may have been tampered with: restore it."
    )
}

/// Refuses a log that does not extend the last checkpoint published, unless the user accepts it.
fn check_continuity(store: &mut Store, published: Option<&str>, kept_in: &str, accept: bool) -> Result<()> {
    let Some(note) = published else { return Ok(()) };
    let Some(problem) = store.conflict_with(note)? else { return Ok(()) };
    if !accept {
        return Err(refusal(kept_in, &problem));
    }
    let accepted = EventData::LogAccepted { problem, abandoned_checkpoint: clip(note, 2000).into() };
    store.commit(
        Changes { events: vec![Draft::general(accepted)], ..Changes::default() },
        Notes::default(),
        clock::now(),
    )
}

impl Responding {
    pub async fn open(
        shared: &Shared,
        store: Store,
        detection: Detection,
        accept_log: bool,
        wind_down: CancellationToken,
    ) -> Result<Responding> {
        let Shared { settings, redactor, bus, health, .. } = shared;
        let memory = SharedReader::open(&settings.data_dir)?;
        let seat = match bus.nats() {
            Some(nats) => Some(Seat::take(nats.clone(), "respond".into(), "responder".into()).await?),
            None => None,
        };
        let (mailbox, envelopes) = Mailbox::new();
        let logged = store.log().size();
        health.set_responding(false);
        Ok(Responding {
            council: watch::Sender::new(settings.council(redactor.clone(), Some(memory), settings.cluster())?),
            shared: shared.clone(),
            store,
            detection,
            envelopes,
            mailbox,
            log_size: watch::Sender::new(logged),
            logged,
            reader: SharedReader::open(&settings.data_dir)?,
            seat,
            accept_log,
            checked_against: None,
            has_claimed: bus.nats().is_none(),
            wind_down,
        })
    }

    /// Holds the log against the checkpoint in NATS, and puts its own there, so that no other database
    /// can take its place. If NATS does not answer, it is left for later.
    pub async fn try_claim(&mut self) -> Result<()> {
        let Some(nats) = self.shared.bus.nats() else { return Ok(()) };
        if let (Ok(()), Ok((published, sequence))) = (nats.ensure_streams(false).await, nats.last_checkpoint().await) {
            if published != self.checked_against {
                check_continuity(&mut self.store, published.as_deref(), "NATS", self.accept_log)?;
                self.checked_against.clone_from(&published);
            }
            let ours = self.reader.read(|reader| reader.checkpoint()).await?;
            self.has_claimed =
                published.as_ref() == Some(&ours) || nats.publish_checkpoint(&ours, Some(sequence)).await.is_ok();
        }
        Ok(())
    }

    pub fn routes(&self, token: Secret, signals: Option<broadcast::Sender<Bytes>>) -> Router {
        let current = self.shared.current.clone();
        let named = move || current.borrow().token.clone();
        api::routes(Api {
            access: Access::new(token, named, self.shared.settings.listen.allow_plain_admin),
            council: self.council.subscribe(),
            detection: self.detection.clone(),
            door: self.shared.door.clone(),
            mailbox: self.mailbox.clone(),
            reader: self.reader.clone(),
            log_size: self.log_size.subscribe(),
            signals,
            redactor: self.shared.redactor.clone(),
            counters: self.shared.counters.clone(),
            health: self.shared.health.clone(),
            stop: self.wind_down.clone(),
        })
    }

    pub fn buttons(&self) -> Router {
        let current = self.shared.current.clone();
        notify::slack_actions(move || current.borrow().notify.clone(), self.mailbox.clone())
    }

    pub fn start(mut self, intake: &mut Stage, stage: &mut Stage) {
        let Shared { settings, current, door, .. } = self.shared.clone();
        // One node watches the cluster, and this one holds its credentials.
        if let Some((kubernetes, cluster)) = settings.kubernetes.clone().zip(settings.cluster()) {
            let stop = intake.stop.clone();
            intake.spawn(async move {
                crate::ingest::cluster::follow(kubernetes, cluster, current, |it| &it.service, door, stop.clone())
                    .await;
                stop.cancelled().await;
            });
        }
        if let Some(seat) = self.seat.take() {
            stage.spawn_until_stopped(seat.hold());
        }
        // Every step waits for the disk, so the loop has a thread of its own.
        let runtime = tokio::runtime::Handle::current();
        let stop = stage.stop.clone();
        stage.tasks.spawn_blocking(move || runtime.block_on(self.run(stop)));
    }

    fn start_inputs(&self, inputs: &mut Stage) -> Vec<oneshot::Receiver<()>> {
        let bus = &self.shared.bus;
        let mut inboxes = vec![(Queue::Reports, bus.reports())];
        if let Some(nats) = bus.nats() {
            inboxes.push((Queue::InjectedIncidents, Inbox::nats(nats.clone(), Queue::InjectedIncidents)));
            if bus.partitions() > 1 {
                inboxes.push((Queue::Anomalies, Inbox::nats(nats.clone(), Queue::Anomalies)));
            }
        }
        inputs.spawn(expire_rules(self.shared.clone(), self.mailbox.clone(), inputs.stop.clone()));
        let start = |(queue, inbox)| {
            let shared = self.shared.clone();
            let mailbox = self.mailbox.clone();
            let detection = self.detection.clone();
            let (caught_up, receiver) = oneshot::channel();
            inputs.spawn(Forwarder { inbox, queue, shared, mailbox, detection }.run(caught_up, inputs.stop.clone()));
            receiver
        };
        inboxes.into_iter().map(start).collect()
    }

    fn start_outputs(&self, outputs: &mut Stage, alarms: &notify::AuditAlarms) -> Result<()> {
        let Shared { settings, bus, counters, .. } = &self.shared;
        let checkpoint_file = settings.data_dir.join(files::PUBLISHED_CHECKPOINT);
        let mut sinks = vec![Sink::Local { checkpoint_file, logged: self.logged }];
        if let Some(nats) = bus.nats().cloned() {
            let cursor = self.store.mark(NATS_CURSOR)? as u64;
            sinks.push(Sink::Nats { nats, mailbox: self.mailbox.clone(), cursor, saved: cursor });
        }
        for sink in sinks {
            outputs.spawn(sink.follow(self.reader.clone(), self.log_size.subscribe(), outputs.stop.clone()));
        }
        let context = notify::Context {
            data_dir: settings.data_dir.clone(),
            reader: self.reader.clone(),
            log_size: self.log_size.subscribe(),
            alarms: alarms.clone(),
            counters: counters.clone(),
        };
        if let Some(telemetry) = settings.telemetry.clone() {
            let log = Some(context.clone());
            outputs.spawn(notify::export_telemetry(telemetry, counters.clone(), log, outputs.stop.clone()));
        }
        outputs.spawn_until_stopped(notifying::keep_kpis(context.clone()));
        outputs.tasks.spawn(notifying::notify(self.shared.clone(), context, outputs.stop.clone()));
        Ok(())
    }

    async fn run(mut self, stop: CancellationToken) -> Result<()> {
        while !self.has_claimed {
            self.shared.health.turn_loop();
            if self.wind_down.run_until_cancelled(sleep(CLAIM_EVERY)).await.is_none() {
                stop.cancelled().await;
                return Ok(());
            }
            self.try_claim().await?;
        }
        let mut inputs = Stage::default();
        let mut outputs = Stage::default();
        let alarms = notify::AuditAlarms::default();
        self.start_outputs(&mut outputs, &alarms)?;
        let caught_up = self.start_inputs(&mut inputs);
        let Responding { council, shared, store, detection, envelopes, log_size, wind_down, .. } = self;
        let playbook = shared.current.borrow().playbook(council.borrow().clone());
        let responder = Responder::new(store, playbook, clock::now())?;
        shared.health.set_responding(true);
        let context = super::driver::DriverContext {
            shared,
            council: council.subscribe(),
            detection,
            log_size,
            alarms,
            wind_down,
        };
        let mut driver = Driver::new(responder, envelopes, context);
        // The queue must hold all that waited before it picks.
        driver.until(stop.run_until_cancelled(futures_util::future::join_all(caught_up)), |_| false).await;
        driver.may_begin = true;
        let running = async {
            tokio::select! {
                () = stop.cancelled() => Ok(()),
                error = inputs.failure() => Err(error),
                error = outputs.failure() => Err(error),
            }
        };
        driver.until(running, |_| false).await.transpose()?;
        driver.until(inputs.finish(), |_| false).await.transpose()?;
        driver.until(sleep(TOOL_GRACE), Driver::is_at_rest).await;
        driver.jobs.shutdown().await;
        driver.until(outputs.finish(), |_| false).await.transpose().map(drop)
    }
}

/// Takes firewall rules away once their time is up.
async fn expire_rules(shared: Shared, mailbox: Mailbox, stop: CancellationToken) {
    while stop.run_until_cancelled(sleep(EXPIRE_EVERY)).await.is_some() {
        let settings = shared.current.borrow().clone();
        let Some(waf) = &settings.waf else { continue };
        let outcome = match Expiry::due(waf, clock::now()).await {
            Ok(None) => None,
            Err(failure) => Some(*failure),
            Ok(Some(expiry)) => {
                // No write, no action.
                let is_recorded = if expiry.is_retry {
                    shared.counters.audit_failing.get() == 0
                } else {
                    mailbox.send(Input::Record(EventData::WafExpiring { rules: expiry.rules() })).await.is_ok()
                };
                if is_recorded { expiry.carry_out(waf, clock::now()).await } else { None }
            }
        };
        if let Some(EventData::WafExpired { rules, ok, detail }) = outcome {
            let expired =
                EventData::WafExpired { rules, ok, detail: clip(&shared.redactor.text(&detail), 2000).into() };
            while mailbox.send(Input::Record(expired.clone())).await.is_err() && !stop.is_cancelled() {
                sleep(EXPIRE_EVERY).await;
            }
        }
    }
}
