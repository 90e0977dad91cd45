//! The bus of a daemon without NATS. Signals wait on disk until detection has saved what it made of them.
//!
//! Reports are only in memory: no snapshot is taken before they are stored, so after a crash they are found again.

mod log;

use std::collections::{HashSet, VecDeque};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use tokio::sync::{Notify, mpsc, watch};

use super::pull::IDLE_AFTER;
use super::{Fed, REPEAT_WINDOW, Unavailable};
use crate::clock;
use crate::signal::{Sealed, Time};
use log::{Entry, Log};

const MAX_UNREAD_BYTES: usize = 64 << 20;
const MAX_REMEMBERED_IDS: usize = 100_000;
const MAX_REPORTS: usize = 1024;

/// The ids of what was stored lately.
#[derive(Default)]
struct Repeats {
    ids: HashSet<u128>,
    by_age: VecDeque<(Time, u128)>,
}

impl Repeats {
    fn holds(&mut self, id: u128, now: Time) -> bool {
        while let Some((_, old)) = self.by_age.pop_front_if(|(stored, _)| now.since(*stored) > REPEAT_WINDOW) {
            self.ids.remove(&old);
        }
        self.ids.contains(&id)
    }

    fn add(&mut self, id: u128, stored: Time) {
        if self.by_age.len() >= MAX_REMEMBERED_IDS
            && let Some((_, old)) = self.by_age.pop_front()
        {
            self.ids.remove(&old);
        }
        self.ids.insert(id);
        self.by_age.push_back((stored, id));
    }
}

struct Signals {
    log: Log,
    /// The number of the newest batch.
    last: u64,
    /// The files from before the start, which are read first and one at a time.
    earlier_files: VecDeque<PathBuf>,
    earlier: VecDeque<(u64, Bytes)>,
    unread: VecDeque<(u64, Bytes)>,
    unread_bytes: usize,
    repeats: Repeats,
}

impl Signals {
    fn has_room(&self) -> bool {
        self.unread_bytes <= MAX_UNREAD_BYTES && !self.log.is_full()
    }

    /// `read` is how far the reader had come before the start.
    fn next(&mut self, read: u64) -> Option<(u64, Bytes)> {
        while self.earlier.is_empty()
            && let Some(path) = self.earlier_files.pop_front()
        {
            let entries =
                log::read(&path).inspect_err(|error| tracing::error!("cannot read {}: {error}", path.display()));
            let batches = entries.unwrap_or_default().into_iter().flat_map(Entry::numbered);
            self.earlier.extend(batches.filter(|(number, _)| *number > read.max(self.log.released)));
        }
        self.earlier
            .pop_front()
            .or_else(|| self.unread.pop_front().inspect(|(_, batch)| self.unread_bytes -= batch.len()))
    }
}

pub struct Embedded {
    signals: Mutex<Signals>,
    arrived: Notify,
    reports_in: mpsc::Sender<Bytes>,
    reports_out: tokio::sync::Mutex<mpsc::Receiver<Bytes>>,
    /// How many Reports are not yet in the store.
    unstored_reports: watch::Sender<usize>,
}

impl Embedded {
    pub fn open(folder: &Path, max_bytes: u64) -> Result<Embedded> {
        let mut last = 0;
        let mut earlier_files = VecDeque::<PathBuf>::new();
        let mut repeats = Repeats::default();
        let log = Log::open(folder, max_bytes, |path, entry| {
            last = entry.last;
            if let Some(id) = entry.id {
                repeats.add(id, Time::from_wire(entry.last));
            }
            if earlier_files.back().is_none_or(|known| known != path) {
                earlier_files.push_back(path.into());
            }
        });
        let log = log.with_context(|| format!("cannot open {}", folder.display()))?;
        let signals = Signals {
            last: last.max(log.released),
            log,
            earlier_files,
            earlier: VecDeque::new(),
            unread: VecDeque::new(),
            unread_bytes: 0,
            repeats,
        };
        let (reports_in, reports_out) = mpsc::channel(MAX_REPORTS);
        Ok(Embedded {
            signals: signals.into(),
            arrived: Notify::new(),
            reports_in,
            reports_out: reports_out.into(),
            unstored_reports: watch::Sender::new(0),
        })
    }

    fn signals(&self) -> MutexGuard<'_, Signals> {
        self.signals.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn has_room(&self) -> bool {
        self.signals().has_room()
    }

    /// Whether detection should save its state now, so that the room on disk does not run out.
    pub fn is_half_full(&self) -> bool {
        self.signals().log.is_half_full()
    }

    pub fn store(&self, id: Option<u128>, batches: &[Sealed]) -> Result<usize, Unavailable> {
        let signals = &mut *self.signals();
        let now = clock::now();
        if id.is_some_and(|id| signals.repeats.holds(id, now)) {
            return Ok(batches.iter().map(|batch| batch.signals).sum());
        }
        if !signals.has_room() {
            return Err(Unavailable::Backlog);
        }
        let last = signals.last.max(now.nanos().unsigned_abs()) + batches.len() as u64;
        let entry = Entry { last, id, batches: batches.iter().map(|batch| batch.bytes.clone()).collect() };
        signals.log.append(&entry).map_err(|error| Unavailable::Down(format!("it cannot write to disk: {error}")))?;
        signals.last = last;
        if let Some(id) = id {
            signals.repeats.add(id, now);
        }
        signals.unread_bytes += entry.batches.iter().map(Bytes::len).sum::<usize>();
        signals.unread.extend(entry.numbered());
        self.arrived.notify_one();
        Ok(0)
    }

    /// `read` is the number of the last batch that was read.
    pub async fn next_batch(&self, read: &mut u64) -> Fed {
        // A long backlog must not keep the runtime's other tasks waiting.
        tokio::task::consume_budget().await;
        loop {
            if let Some((number, batch)) = self.signals().next(*read) {
                *read = number;
                return Fed::Batch(batch);
            }
            if tokio::time::timeout(IDLE_AFTER, self.arrived.notified()).await.is_err() {
                return Fed::Idle(clock::now());
            }
        }
    }

    /// Detection has saved what it made of the batches up to `read`.
    pub fn release(&self, read: u64) -> Result<()> {
        let log = &mut self.signals().log;
        log.release(read.max(log.released)).context("cannot free the embedded bus's room on disk")
    }

    pub async fn report(&self, payload: Bytes) -> Result<(), Unavailable> {
        let permit = tokio::time::timeout(IDLE_AFTER, self.reports_in.reserve()).await;
        let permit = permit.ok().and_then(Result::ok).ok_or(Unavailable::Backlog)?;
        self.unstored_reports.send_modify(|count| *count += 1);
        permit.send(payload);
        Ok(())
    }

    /// Empty when nothing came for a moment.
    pub async fn next_reports(&self, limit: usize) -> Vec<Bytes> {
        let mut reports = Vec::new();
        let _ = tokio::time::timeout(IDLE_AFTER, self.reports_out.lock().await.recv_many(&mut reports, limit)).await;
        reports
    }

    pub fn report_is_stored(&self) {
        self.unstored_reports.send_modify(|count| *count = count.saturating_sub(1));
    }

    /// Returns whether every Report so far got into the store in that time.
    pub async fn reports_are_stored(&self, within: Duration) -> bool {
        let mut count = self.unstored_reports.subscribe();
        tokio::time::timeout(within, count.wait_for(|count| *count == 0)).await.is_ok()
    }
}

#[cfg(test)]
mod tests;
