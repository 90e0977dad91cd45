//! The detect role, for one partition: feeds the bus to the detector, and keeps its snapshot.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bytes::Bytes;
use tokio::sync::broadcast;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::joining::Joining;
use super::snapshot::{self, Snapshot};
use super::{Roles, Shared, Stage};
use crate::bus::{Fed, Feed, Nats, Party, Position, Queue, Report, Seat, persist};
use crate::detect::Clock;
use crate::diagnose::Naming;
use crate::domain::{Deploy, Finding, Origin};
use crate::respond::{Detection, SharedDetector};
use crate::signal::Batch;
use crate::store::files;

const SNAPSHOT_EVERY: Duration = Duration::from_secs(30);
/// A large snapshot is taken less often, so that it never costs more than this share of the time.
const SNAPSHOT_TIME_SHARE: u32 = 50;
/// At a stop, how long to go on reading what was accepted. The bus keeps the rest.
const DRAIN: Duration = Duration::from_secs(5);
/// How long a snapshot waits for the responder to store the Findings before it.
const WAIT_FOR_REPORTS: Duration = Duration::from_secs(1);
/// After a snapshot that failed, or that left the bus short of room.
const SNAPSHOT_AGAIN_AFTER: Duration = Duration::from_secs(1);
const ASK_INGEST_EVERY: Duration = Duration::from_secs(2);
const SHOW_OBJECTIVES_EVERY: Duration = Duration::from_secs(2);
const FINDINGS_A_REPORT: usize = 32;

type Saving = JoinHandle<Result<Position>>;

pub struct Detecting {
    pub partition: u16,
    pub detector: SharedDetector,
    tap: broadcast::Sender<Bytes>,
    shared: Shared,
    path: PathBuf,
    position: Position,
    joining: Option<Joining>,
    seat: Option<Seat>,
    ingests_too: bool,
    /// Those that have not been reported yet.
    verdicts: Vec<Deploy>,
    _lock: File,
}

impl Detecting {
    pub fn open(shared: &Shared, partition: u16, roles: &Roles, tap: broadcast::Sender<Bytes>) -> Result<Detecting> {
        let settings = &shared.settings;
        let partitions = shared.bus.partitions();
        let _lock = files::lock(&settings.data_dir, &format!("detect-{partition}.lock"))?;
        let path = settings.data_dir.join(format!("detect-{partition}.state"));
        let Snapshot { position, memory, joiner, .. } =
            snapshot::load(&path, |damage| shared.door.reject_unanswered("state", damage))?;
        let nats = if partitions > 1 { shared.bus.nats().cloned() } else { None };
        shared.health.set_reading(partition, shared.bus.nats().is_none());
        Ok(Detecting {
            partition,
            detector: Arc::new(
                settings.detector(Clock::Live)?.remembering(memory).placed(partition, partitions).into(),
            ),
            tap,
            shared: shared.clone(),
            path,
            position,
            joining: nats.map(|nats| Joining::new(nats, partition, joiner.unwrap_or_default())),
            seat: None,
            ingests_too: roles.ingests,
            verdicts: Vec::new(),
            _lock,
        })
    }

    /// Two detectors of one partition would take its consumer from each other.
    pub async fn take_seat(&mut self) -> Result<()> {
        if let Some(nats) = self.shared.bus.nats() {
            let holder = format!("detector of partition {}", self.partition);
            self.seat = Some(Seat::take(nats.clone(), format!("detect.{}", self.partition), holder).await?);
        }
        Ok(())
    }

    pub fn start(mut self, stage: &mut Stage) {
        if let Some((nats, seat)) = self.shared.bus.nats().cloned().zip(self.seat.take()) {
            let (partition, detector) = (self.partition, self.detector.clone());
            stage.spawn_until_stopped(seat.hold());
            stage.spawn_until_stopped(watch_ingest(nats.clone(), detector.clone(), self.ingests_too));
            stage.spawn_until_stopped(async move { Detection::serve(&nats, partition, &detector).await });
        }
        stage.spawn_until_stopped(show_objectives(self.partition, self.detector.clone(), self.shared.clone()));
        stage.tasks.spawn(self.run(stage.stop.clone()));
    }

    async fn run(mut self, stop: CancellationToken) -> Result<()> {
        let mut feed = self.shared.bus.feed(self.partition, self.position);
        let mut saving = None;
        let is_all_reported = self.read(&mut feed, &mut saving, &stop).await;
        if let Some(saving) = saving {
            let _ = finish_snapshot(saving, &feed).await.inspect_err(|error| tracing::warn!("{error:#}"));
        }
        // Without it, the next start reads again what came since the last.
        if !is_all_reported || !feed.reports_are_stored(DRAIN).await {
            return Ok(());
        }
        finish_snapshot(self.begin_snapshot(&feed).await?, &feed).await
    }

    /// Returns false if told to stop before all that it found was reported.
    async fn read(&mut self, feed: &mut Feed, saving: &mut Option<Saving>, stop: &CancellationToken) -> bool {
        let mut findings = Vec::new();
        let mut snapshot_due = Instant::now() + SNAPSHOT_EVERY;
        let mut changed = false;
        let mut stop_by = None::<Instant>;
        let mut tried_at = Instant::now();
        let mut is_reading = self.shared.bus.is_ready();
        self.shared.health.set_reading(self.partition, is_reading);
        while stop_by.is_none_or(|deadline| Instant::now() < deadline) {
            let was_stopping = stop.is_cancelled();
            let fed = feed.next().await;
            if is_reading == matches!(fed, Fed::Interrupted) {
                is_reading = !is_reading;
                self.shared.health.set_reading(self.partition, is_reading);
            }
            changed |=
                matches!(fed, Fed::Batch(_) | Fed::Batches(_) | Fed::Events(_) | Fed::Outlines(_) | Fed::Delta(_));
            // What was not stored must be found again, so the snapshot stays behind it.
            if !self.take(&fed, &mut findings, stop).await || !self.report(&mut findings, stop).await {
                return false;
            }
            if was_stopping && matches!(fed, Fed::Idle(_) | Fed::Interrupted) {
                break;
            }
            if is_reading
                && !was_stopping
                && let Some(joining) = &mut self.joining
            {
                joining.tell_time().await;
            }
            if was_stopping && stop_by.is_none() {
                stop_by = Some(Instant::now() + DRAIN);
            }
            let is_pressed = || tried_at.elapsed() >= SNAPSHOT_AGAIN_AFTER && feed.awaits_release();
            let saved = if let Some(done) = saving.take_if(|saving| saving.is_finished()) {
                finish_snapshot(done, feed).await
            } else if saving.is_none() && ((changed && Instant::now() >= snapshot_due) || is_pressed()) {
                tried_at = Instant::now();
                changed = false;
                self.begin_snapshot(feed).await.map(|begun| *saving = Some(begun))
            } else {
                continue;
            };
            let mut pause = SNAPSHOT_EVERY;
            match saved {
                Ok(()) => pause = pause.max(tried_at.elapsed() * SNAPSHOT_TIME_SHARE),
                Err(error) => {
                    tracing::warn!("{error:#}");
                    changed = true;
                }
            }
            snapshot_due = Instant::now() + pause;
            tried_at = Instant::now();
        }
        true
    }

    /// Returns false if told to stop before it was done.
    async fn take(&mut self, fed: &Fed, findings: &mut Vec<Finding>, stop: &CancellationToken) -> bool {
        let Shared { counters, door, .. } = &self.shared;
        let mut now = if let Fed::Idle(now) = fed { Some(*now) } else { None };
        if let (Fed::Outlines(message), Some(joining)) = (fed, &mut self.joining) {
            match joining.take(message, stop).await {
                Ok(None) => return false,
                Ok(received) => now = received,
                Err(error) => door.reject_unanswered("outlines", &error.to_string()),
            }
            counters.skipped("span_limit", joining.joiner.take_refused());
        }
        let mut detector = self.detector.lock().await;
        let mut observe = |message: &Bytes, batch: &Batch| {
            detector.observe(batch, findings);
            counters.process(batch.source, batch.len);
            if self.tap.receiver_count() > 0 {
                let _ = self.tap.send(message.slice_ref(batch.bytes()));
            }
        };
        match fed {
            Fed::Batch(message) => match Batch::read(message) {
                Ok(batch) => observe(message, &batch),
                Err(error) => door.reject_unanswered("signals", &error.to_string()),
            },
            Fed::Batches(message) => match Batch::all_in(message) {
                Ok(batches) => {
                    for batch in &batches {
                        observe(message, batch);
                    }
                }
                Err(error) => door.reject_unanswered("signals", &error.to_string()),
            },
            // Its own partition reports one that cannot be read.
            Fed::Events(bytes) => {
                if let Ok(batch) = Batch::read(bytes) {
                    detector.overhear_events(&batch);
                }
            }
            Fed::Delta(bytes) => match rmp_serde::from_slice(bytes) {
                Ok(delta) => detector.merge_spans(delta),
                Err(error) => door.reject_unanswered("deltas", &error.to_string()),
            },
            Fed::Lost(batches) => {
                tracing::warn!("the stream discarded {batches} batches before detection read them");
                counters.dropped("stream_limit", *batches);
            }
            Fed::Idle(_) | Fed::Outlines(_) | Fed::ReadBefore | Fed::Interrupted => {}
        }
        if let Some(now) = now {
            detector.tick(now, findings);
        }
        for (reason, count) in detector.take_drops() {
            counters.skipped(reason, count);
        }
        self.verdicts.append(&mut detector.take_verdicts());
        // With several partitions, only the responder sees enough to name a cascade.
        if self.joining.is_none() && findings.iter().any(|finding| finding.is_new) {
            let naming = tokio::task::block_in_place(|| Naming::of(&detector, findings));
            drop(detector);
            tokio::task::block_in_place(|| naming.name(findings));
        }
        true
    }

    /// Returns false if told to stop before it could.
    async fn report(&mut self, findings: &mut Vec<Finding>, stop: &CancellationToken) -> bool {
        for report in std::mem::take(&mut self.verdicts).into_iter().map(Report::Judged) {
            if !persist(|| self.shared.bus.report(&report), stop).await {
                return false;
            }
        }
        let waits = |finding: &Finding| self.joining.is_some() && finding.condition.origin == Origin::Anomaly;
        let (anomalies, others): (Vec<_>, Vec<_>) = findings.drain(..).partition(waits);
        for (queue, findings) in [(Queue::Reports, others), (Queue::Anomalies, anomalies)] {
            for chunk in findings.chunks(FINDINGS_A_REPORT) {
                let report = Report::Findings(chunk.into());
                if !persist(|| self.shared.bus.report_on(queue, &report), stop).await {
                    return false;
                }
                self.shared.counters.findings.inc_by(chunk.len() as u64);
            }
        }
        true
    }

    async fn begin_snapshot(&self, feed: &Feed) -> Result<Saving> {
        ensure!(
            feed.reports_are_stored(WAIT_FOR_REPORTS).await,
            "no snapshot is taken while Findings wait to be stored"
        );
        let joiner = self.joining.as_ref().map(|joining| &joining.joiner);
        Ok(snapshot::begin(self.path.clone(), self.detector.clone(), feed.position(), joiner).await)
    }
}

async fn finish_snapshot(saving: Saving, feed: &Feed) -> Result<()> {
    let saved = saving.await??;
    tokio::task::block_in_place(|| feed.release(saved))
}

async fn show_objectives(partition: u16, detector: SharedDetector, shared: Shared) -> Result<()> {
    loop {
        let objectives = detector.lock().await.objectives();
        shared.counters.set_objectives(partition, &objectives);
        tokio::time::sleep(SHOW_OBJECTIVES_EVERY).await;
    }
}

/// While no ingest node takes Signals in, a service that is not heard is not silent.
async fn watch_ingest(nats: Arc<Nats>, detector: SharedDetector, ingests_too: bool) -> Result<()> {
    loop {
        tokio::time::sleep(ASK_INGEST_EVERY).await;
        let is_taking_in = (ingests_too && !nats.has_lately_refused())
            || nats.ask(Party::AnyIngest, Bytes::new(), ASK_INGEST_EVERY).await.is_ok();
        if !is_taking_in {
            detector.lock().await.overlook_gap();
        }
    }
}
