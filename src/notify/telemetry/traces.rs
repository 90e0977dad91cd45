//! Follows the audit log, and exports an incident's spans whenever it is escalated or resolved.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use opentelemetry_otlp::SpanExporter;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkError;
use opentelemetry_sdk::trace::SpanExporter as _;
use tokio_util::sync::CancellationToken;

use super::link::Link;
use super::{TelemetrySettings, spans};
use crate::domain::{Event, IncidentId};
use crate::notify::Context;
use crate::notify::cursor::Cursor;
use crate::store::Entry;

const PAGE: u32 = 256;

struct Follower<'a> {
    exporter: SpanExporter,
    link: Link,
    log: &'a Context,
    path: PathBuf,
    place: Cursor,
}

pub async fn export(
    settings: &TelemetrySettings,
    resource: &Resource,
    log: &Context,
    stop: &CancellationToken,
) -> Result<()> {
    let link = Link::new("traces", stop);
    let mut exporter = link.configure(SpanExporter::builder().with_http(), settings)?.build()?;
    exporter.set_resource(resource);
    let path = log.data_dir.join("telemetry.state");
    let mut log_size = log.log_size.clone();
    let stored = path.clone();
    let end = *log_size.borrow();
    let place = log.reader.read(move |reader| Cursor::find(&stored, reader, end)).await?;
    let mut follower = Follower { exporter, link, log, path, place };
    // A kill must not make it begin at the log's end again.
    follower.save();
    loop {
        let is_last = stop.is_cancelled();
        let size = *log_size.borrow_and_update();
        let is_through = follower.pass(size, stop).await.unwrap_or_else(|error| {
            tracing::warn!("telemetry cannot read the audit log: {error:#}");
            false
        });
        if is_last {
            follower.save();
            return Ok(());
        }
        tokio::select! {
            () = stop.cancelled() => {}
            () = tokio::time::sleep(settings.interval), if !is_through => {}
            Ok(()) = log_size.changed(), if is_through => {}
        }
    }
}

impl Follower<'_> {
    /// Returns whether it got to `size`. What is left waits in the log.
    async fn pass(&mut self, size: u64, stop: &CancellationToken) -> Result<bool> {
        while self.place.cursor < size {
            let from = self.place.cursor;
            let entries = self.log.reader.read(move |reader| reader.entries(from, PAGE)).await?;
            ensure!(!entries.is_empty(), "entry {from} is missing");
            for entry in entries {
                let ending = entry.event().filter(spans::is_ending);
                let Some(id) = ending.and_then(|event| event.draft.incident) else {
                    self.place.pass(entry.seq, &entry.body);
                    continue;
                };
                if !self.send(id, entry.seq).await? {
                    return Ok(false);
                }
                self.place.pass(entry.seq, &entry.body);
                self.save();
                // A backlog must not hold up a stop.
                if stop.is_cancelled() {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    /// Returns false if it is worth another try.
    async fn send(&self, id: IncidentId, last: u64) -> Result<bool> {
        let (entries, exchanges) =
            self.log.reader.read(move |reader| Ok((reader.entries_of(id)?, reader.exchanges(id)?))).await?;
        let events: Vec<Event> =
            entries.iter().take_while(|entry| entry.seq <= last).filter_map(Entry::event).collect();
        let spans = spans::of_last_leg(&self.place.origin, &events, &exchanges);
        let sent = self.link.carry(self.exporter.export(spans)).await;
        Ok(sent.err().is_none_or(|error| is_permanent(&error)))
    }

    fn save(&self) {
        tokio::task::block_in_place(|| self.place.save(&self.path));
    }
}

/// The endpoint objects to this very trace. The exporter gives the status only in words.
fn is_permanent(error: &OTelSdkError) -> bool {
    let words = error.to_string();
    [400, 413, 422].iter().any(|status| words.ends_with(&format!("status code: {status}")))
}
