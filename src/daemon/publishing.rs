//! Follows the audit log outwards: to the daemon's own log, to the checkpoint file, and to NATS.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use serde::Deserialize;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tracing::Span;

use crate::bus::Nats;
use crate::domain::{Event, EventData};
use crate::report::{describe, event_line, printable};
use crate::respond::{Input, Mailbox, incident_span};
use crate::store::audit::Checkpoint;
use crate::store::{Entry, SharedReader, files};

pub const NATS_CURSOR: &str = "cursor.nats";
const PAGE: u32 = 256;
const RETRY_AFTER: Duration = Duration::from_millis(500);

pub enum Sink {
    Local { checkpoint_file: PathBuf, logged: u64 },
    Nats { nats: Arc<Nats>, mailbox: Mailbox, cursor: u64, saved: u64 },
}

#[derive(Deserialize)]
struct Typed {
    r#type: String,
}

fn log_event(event: &Event) {
    let (span, line) = match event.draft.incident {
        Some(id) => (incident_span(id, &event.draft.service), printable(&describe(&event.draft.data))),
        None => (Span::none(), event_line(event)),
    };
    let _entered = span.enter();
    match event.draft.data {
        EventData::AgentTurn(_) => tracing::debug!("{line}"),
        _ => tracing::info!("{line}"),
    }
}

impl Sink {
    /// Once told to stop, it makes one last pass.
    pub async fn follow(mut self, reader: SharedReader, mut log_size: watch::Receiver<u64>, stop: CancellationToken) {
        let mut failing = false;
        loop {
            let was_stopping = stop.is_cancelled();
            log_size.mark_unchanged();
            let passed = self.pass(&reader).await;
            if let Err(error) = &passed
                && !failing
            {
                tracing::warn!("Events wait in the audit log: {error:#}");
            }
            failing = passed.is_err();
            if was_stopping {
                return;
            }
            tokio::select! {
                () = stop.cancelled() => {}
                () = tokio::time::sleep(RETRY_AFTER), if failing => {}
                Ok(()) = log_size.changed(), if !failing => {}
            }
        }
    }

    async fn pass(&mut self, reader: &SharedReader) -> Result<()> {
        let note = reader.read(|reader| reader.checkpoint()).await?;
        let Checkpoint { origin, size, .. } = Checkpoint::parse(&note)?;
        let page = |from| reader.read(move |reader| reader.entries(from, PAGE.min((size - from) as u32).max(1)));
        match self {
            Sink::Local { checkpoint_file, logged } => {
                while *logged < size {
                    let entries = page(*logged).await?;
                    for event in entries.iter().filter_map(Entry::event) {
                        log_event(&event);
                    }
                    *logged = entries.last().map_or(size, |last| last.seq + 1);
                }
                tokio::task::block_in_place(|| files::replace(checkpoint_file, &note))
            }
            Sink::Nats { nats, mailbox, cursor, saved } => {
                while *cursor < size {
                    let entries = page(*cursor).await?;
                    anyhow::ensure!(!entries.is_empty(), "entry {cursor} is missing");
                    for entry in entries {
                        match serde_json::from_slice::<Typed>(&entry.body) {
                            Ok(typed) if nats.fits(&entry.body) => {
                                // A restored log uses its numbers again.
                                let id =
                                    format!("{origin}:{}:{:x}", entry.seq, xxhash_rust::xxh3::xxh3_64(&entry.body));
                                nats.publish_event(&typed.r#type, Some(id), entry.body.into()).await?
                            }
                            _ => tracing::error!(
                                "entry {} is damaged, or too large for NATS; it is in the audit log only",
                                entry.seq
                            ),
                        }
                        *cursor = entry.seq + 1;
                    }
                }
                if *cursor > *saved {
                    nats.publish_checkpoint(&note, None).await?;
                    mailbox.send(Input::Mark(NATS_CURSOR, *cursor as i64)).await?;
                    *saved = *cursor;
                }
                Ok(())
            }
        }
    }
}
