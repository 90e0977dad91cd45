//! A destination's place in the audit log, and the incidents that it was told of: `notify-NAME.state`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::domain::{Event, EventData, IncidentId};
use crate::signal::Time;
use crate::store::audit::Checkpoint;
use crate::store::{Reader, files};

const MAX_OPEN: usize = 10_000;
/// A resolved incident keeps its thread for a while, since one that flaps is opened again.
const MAX_RESOLVED: usize = 256;
/// How far back to look for the entry at which a restored log was accepted.
const LOOK_BACK: u32 = 256;

/// What the disk did not take, so that a destination which a reload starts again repeats nothing.
static UNSAVED: Mutex<BTreeMap<PathBuf, Cursor>> = Mutex::new(BTreeMap::new());

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Cursor {
    pub origin: String,
    /// The next entry to read.
    pub cursor: u64,
    /// Of the entry before it. It shows a log that was restored, even one that has grown as long again.
    last_digest: Option<u64>,
    pub told: BTreeMap<IncidentId, Notified>,
    /// For each incident that went ahead of others, its last entry that was dealt with.
    #[serde(default)]
    pub ahead: BTreeMap<IncidentId, u64>,
}

/// A point in the log, before the entry `cursor`.
#[derive(Debug, Clone, Copy)]
pub struct LogPosition {
    pub cursor: u64,
    pub last_digest: Option<u64>,
}

impl LogPosition {
    pub fn after(seq: u64, body: &[u8]) -> LogPosition {
        LogPosition { cursor: seq + 1, last_digest: Some(xxh3_64(body)) }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Notified {
    /// Tells the incident from one with the same id in a lost part of the log.
    pub opened_at: Time,
    /// For PagerDuty: triggered, and not yet resolved.
    pub is_open: bool,
    pub thread: Option<String>,
}

fn digest_before(reader: &Reader, cursor: u64) -> Result<Option<u64>> {
    let Some(last) = cursor.checked_sub(1) else { return Ok(None) };
    Ok(reader.entries(last, 1)?.first().map(|entry| xxh3_64(&entry.body)))
}

impl Cursor {
    /// Where to go on from. A destination that has no place in this log begins at `end`.
    pub fn find(path: &Path, reader: &Reader, end: u64) -> Result<Cursor> {
        let origin = Checkpoint::parse(&reader.checkpoint()?)?.origin.to_string();
        let unsaved = UNSAVED.lock().unwrap_or_else(PoisonError::into_inner).get(path).cloned();
        let stored = unsaved.or_else(|| {
            let loaded = files::load_state::<Cursor>(path, |damage| tracing::error!("{damage}"));
            loaded.inspect_err(|error| tracing::error!("messages begin at the log's end: {error:#}")).ok().flatten()
        });
        let Some(mut place) = stored else {
            return Ok(Cursor { origin, cursor: end, last_digest: digest_before(reader, end)?, ..Cursor::default() });
        };
        if place.origin == origin && place.last_digest == digest_before(reader, place.cursor)? {
            return Ok(place);
        }
        if place.origin != origin {
            place.told.clear();
        }
        let is_acceptance = |event: Event| matches!(event.draft.data, EventData::LogAccepted { .. });
        let recent = reader.entries(end.saturating_sub(LOOK_BACK.into()), LOOK_BACK)?;
        let cursor =
            recent.iter().rfind(|entry| entry.event().is_some_and(is_acceptance)).map_or(end, |entry| entry.seq);
        tracing::warn!("{} is of another audit log; messages go on from entry {cursor}", path.display());
        Ok(Cursor {
            origin,
            cursor,
            last_digest: digest_before(reader, cursor)?,
            told: place.told,
            ahead: BTreeMap::new(),
        })
    }

    pub fn pass(&mut self, seq: u64, body: &[u8]) {
        self.move_to(LogPosition::after(seq, body));
    }

    pub fn mark(&self) -> LogPosition {
        LogPosition { cursor: self.cursor, last_digest: self.last_digest }
    }

    pub fn move_to(&mut self, mark: LogPosition) {
        self.cursor = mark.cursor;
        self.last_digest = mark.last_digest;
        self.ahead.retain(|_, last| *last >= mark.cursor);
    }

    /// Past the bounds, the oldest are forgotten.
    pub fn remember(&mut self, id: IncidentId, told: Notified) {
        let is_open = told.is_open;
        self.told.insert(id, told);
        let mut alike = self.told.iter().rev().filter(|(_, other)| other.is_open == is_open).map(|(id, _)| *id);
        if let Some(oldest) = alike.nth(if is_open { MAX_OPEN } else { MAX_RESOLVED }) {
            self.told.remove(&oldest);
        }
    }

    /// Returns whether the disk has it. If not, messages go on all the same.
    pub fn save(&self, path: &Path) -> bool {
        let saved = files::save_state(path, self);
        let mut unsaved = UNSAVED.lock().unwrap_or_else(PoisonError::into_inner);
        let was_failing = unsaved.remove(path).is_some();
        let Err(error) = saved else { return true };
        if !was_failing {
            tracing::warn!("a restart would repeat messages: {error:#}");
        }
        unsaved.insert(path.into(), self.clone());
        false
    }
}
