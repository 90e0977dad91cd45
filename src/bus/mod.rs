//! Carries Signals to detection, Findings to the responder, and Events out: JetStream, or a log in the
//! data directory when no NATS is configured.

mod asking;
mod backlog;
mod embedded;
mod feed;
mod inbox;
mod limits;
mod nats;
mod partitions;
mod pull;
mod seat;
mod streams;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use crate::domain::{Deploy, Finding};
use crate::signal::{Batcher, Sealed, Time};
pub use asking::Party;
use embedded::Embedded;
pub use inbox::{Inbox, Letter};
pub use nats::{Nats, NatsSettings};
pub use seat::Seat;
pub use streams::{Disagreement, Lane, Queue};

/// A batch whose id was stored within this time is a repeat, and is dropped.
pub const REPEAT_WINDOW: Duration = Duration::from_secs(600);
const EMBEDDED_FOLDER: &str = "bus";
const RETRY_AFTER: Duration = Duration::from_millis(250);

/// Tries until it succeeds. Returns false if told to stop first.
pub async fn persist<F, T, E>(attempt: impl Fn() -> F, stop: &CancellationToken) -> bool
where
    F: Future<Output = Result<T, E>>,
{
    while attempt().await.is_err() {
        if stop.run_until_cancelled(tokio::time::sleep(RETRY_AFTER)).await.is_none() {
            return false;
        }
    }
    true
}

/// Why the bus did not take something. Trying again later may succeed.
#[derive(Debug, Clone, thiserror::Error)]
pub enum Unavailable {
    #[error("the bus is not available: {0}")]
    Down(String),
    #[error("detection is too far behind")]
    Backlog,
}

/// What detectors and receivers send to the responder.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Report {
    Findings(Vec<Finding>),
    Judged(Deploy),
    Rejected { source: String, reason: String, suppressed: u64 },
    Reloaded { ok: bool, details: Vec<String> },
}

/// How far a detector has read.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Position {
    /// When the stream was made. One that was made anew counts from 1 again.
    stream_created: Time,
    sequence: u64,
    /// When the server stored the last message that was read. The embedded bus numbers its batches by this alone.
    stored_at: u64,
    /// The stream seemed new, and is read from its start. If that was only a new leader catching up,
    /// `stored_at` keeps its messages from being counted twice.
    rewound: bool,
}

#[derive(Debug)]
pub enum Fed {
    Batch(Bytes),
    /// A `SignalBatches`.
    Batches(Bytes),
    /// Of spans whose trace is joined on this partition.
    Outlines(Bytes),
    /// A copy of another partition's batch, for the one that holds the clusters' objects.
    Events(Bytes),
    /// What joined traces add to this partition's services.
    Delta(Bytes),
    ReadBefore,
    /// Nothing more was received up to this time.
    Idle(Time),
    /// The stream discarded this many batches before they were read.
    Lost(u64),
    /// The bus failed, so what was not heard meanwhile is nobody's silence.
    Interrupted,
}

#[derive(Clone)]
pub enum Bus {
    Embedded(Arc<Embedded>),
    Nats(Arc<Nats>),
}

pub enum Feed {
    Embedded(Arc<Embedded>, Position),
    Nats(Box<feed::SignalFeed>),
}

impl Bus {
    /// Returns at once even if NATS is down: the connection is tried for ever.
    pub async fn open(settings: &NatsSettings, data_dir: &Path) -> Result<Bus> {
        Ok(match &settings.url {
            Some(_) => Bus::Nats(Arc::new(Nats::connect(settings, true).await?)),
            None => Bus::Embedded(
                Embedded::open(&data_dir.join(EMBEDDED_FOLDER), settings.signals_max_bytes as u64)?.into(),
            ),
        })
    }

    pub fn nats(&self) -> Option<&Arc<Nats>> {
        match self {
            Bus::Nats(nats) => Some(nats),
            Bus::Embedded(_) => None,
        }
    }

    pub fn partitions(&self) -> u16 {
        self.nats().map_or(1, |nats| nats.partitions())
    }

    pub fn is_ready(&self) -> bool {
        self.nats().is_none_or(|nats| nats.is_ready())
    }

    /// A refusal that is certain already, so that a request need not be parsed for it.
    pub fn check_room(&self) -> Result<(), Unavailable> {
        match self {
            Bus::Embedded(embedded) if !embedded.has_room() => Err(Unavailable::Backlog),
            Bus::Nats(nats) if !nats.is_connected() => Err(Unavailable::Down("NATS is not connected".into())),
            _ => Ok(()),
        }
    }

    pub fn max_message_bytes(&self) -> usize {
        self.nats().map_or(usize::MAX, |nats| nats.max_message_bytes()).min(Batcher::DEFAULT_MESSAGE_BYTES)
    }

    /// Returns once the batches are stored, with the number of Signals that were repeats.
    pub async fn store(&self, id: Option<u128>, batches: &[Sealed]) -> Result<usize, Unavailable> {
        match self {
            Bus::Embedded(embedded) => embedded.store(id, batches),
            Bus::Nats(nats) => nats.store(id, batches).await,
        }
    }

    pub fn feed(&self, partition: u16, position: Position) -> Feed {
        match self {
            Bus::Embedded(embedded) => Feed::Embedded(embedded.clone(), position),
            Bus::Nats(nats) => Feed::Nats(Box::new(feed::SignalFeed::new(nats.clone(), partition, position))),
        }
    }

    pub async fn report(&self, report: &Report) -> Result<(), Unavailable> {
        self.report_on(Queue::Reports, report).await
    }

    /// For a Report that nobody would send again.
    pub async fn report_patiently(&self, report: &Report) {
        persist(|| self.report(report), &CancellationToken::new()).await;
    }

    /// The embedded bus has one queue for all.
    pub async fn report_on(&self, queue: Queue, report: &Report) -> Result<(), Unavailable> {
        let payload = serde_json::to_vec(report).map_err(|error| Unavailable::Down(error.to_string()))?.into();
        match self {
            Bus::Embedded(embedded) => embedded.report(payload).await,
            Bus::Nats(nats) => nats.report(queue, payload).await,
        }
    }

    /// The next Reports. Each must be marked done once it is stored, or it comes again.
    pub fn reports(&self) -> Inbox {
        match self {
            Bus::Embedded(embedded) => Inbox::embedded(embedded.clone()),
            Bus::Nats(nats) => Inbox::nats(nats.clone(), Queue::Reports),
        }
    }
}

impl Feed {
    pub async fn next(&mut self) -> Fed {
        match self {
            Feed::Embedded(embedded, position) => embedded.next_batch(&mut position.stored_at).await,
            Feed::Nats(feed) => feed.next().await,
        }
    }

    pub fn position(&self) -> Position {
        match self {
            Feed::Embedded(_, position) => *position,
            Feed::Nats(feed) => feed.position,
        }
    }

    /// Whether a snapshot is needed to make room.
    pub fn awaits_release(&self) -> bool {
        matches!(self, Feed::Embedded(embedded, _) if embedded.is_half_full())
    }

    /// Whether the Reports so far would outlive a crash, as they must before a snapshot. It waits so long for that.
    pub async fn reports_are_stored(&self, within: Duration) -> bool {
        match self {
            Feed::Embedded(embedded, _) => embedded.reports_are_stored(within).await,
            Feed::Nats(_) => true,
        }
    }

    /// A snapshot holds all that has been read.
    pub fn release(&self, saved: Position) -> Result<()> {
        match self {
            Feed::Embedded(embedded, _) => embedded.release(saved.stored_at),
            Feed::Nats(_) => Ok(()),
        }
    }
}
