//! Holds the stored bytes against the signatures, in constant memory.

use anyhow::Result;
use rusqlite::Row;
use serde::Serialize;

use super::note::{Checkpoint, PublicKey};
use super::tree::{Frontier, Hash, leaf_hash};
use crate::domain::{Event, EventData};
use crate::store::Reader;

#[derive(Debug, Serialize)]
pub struct VerifyReport {
    pub ok: bool,
    /// Entries that a valid signature covers.
    pub entries: u64,
    /// Entries that the saved checkpoint covers. Without one, a cut tail would not show.
    pub proven: Option<u64>,
    #[serde(flatten)]
    pub fault: Option<Corruption>,
}

#[derive(Debug, Serialize, thiserror::Error)]
#[error("entry {seq}: {problem}")]
pub struct Corruption {
    pub seq: u64,
    pub problem: String,
}

fn fault<T>(seq: u64, problem: impl Into<String>) -> Result<T> {
    Err(Corruption { seq, problem: problem.into() }.into())
}

struct Walk<'a> {
    key: PublicKey,
    saved: Option<&'a Checkpoint<'a>>,
    /// The newest signature covers every entry, so the others matter only for finding a fault's place.
    every_signature: bool,
    frontier: Frontier,
    /// The size of the last checkpoint that matched.
    covered: u64,
    /// The first entry since then that looks wrong. The unsigned tree only narrows the place down.
    suspect: Option<Corruption>,
}

impl Reader {
    pub fn verify(
        &self,
        first_key: &PublicKey,
        saved: Option<&Checkpoint>,
        progress: &dyn Fn(u64),
    ) -> Result<VerifyReport> {
        let _one_view = self.connection.unchecked_transaction()?;
        let walk = |every_signature| {
            let walk = Walk {
                key: first_key.clone(),
                saved,
                every_signature,
                frontier: Frontier::default(),
                covered: 0,
                suspect: None,
            };
            walk.run(self, progress)
        };
        match walk(false).or_else(|_| walk(true)) {
            Ok(entries) => Ok(VerifyReport { ok: true, entries, proven: saved.map(|saved| saved.size), fault: None }),
            Err(error) => {
                let fault = error.downcast::<Corruption>()?;
                Ok(VerifyReport { ok: false, entries: fault.seq, proven: None, fault: Some(fault) })
            }
        }
    }
}

impl Walk<'_> {
    fn run(mut self, reader: &Reader, progress: &dyn Fn(u64)) -> Result<u64> {
        let mut entries = reader.connection.prepare(
            "SELECT seq, body, hash FROM audit LEFT JOIN audit_tree ON level = 0 AND position = seq ORDER BY seq",
        )?;
        let mut notes = reader.connection.prepare("SELECT size, note FROM audit_checkpoints ORDER BY size")?;
        let read_note = |row: &Row| Ok((row.get::<_, i64>(0)? as u64, row.get::<_, String>(1).unwrap_or_default()));
        let mut notes = notes.query_map([], read_note)?.peekable();
        let mut rows = entries.query([])?;
        let mut new_key = None;
        loop {
            let size = self.frontier.size;
            match notes.next_if(|note| note.as_ref().map_or(true, |note| note.0 <= size)) {
                Some(note) => self.check_checkpoint(&note?.1, notes.peek().is_none(), new_key)?,
                None if new_key.is_some() => return fault(size - 1, "forged: no checkpoint signs this change of key"),
                None => {}
            }
            self.check_saved()?;
            let Some(row) = rows.next()? else { break };
            new_key = self.take_entry(row)?;
            if size.is_multiple_of(4096) {
                progress(size);
            }
        }
        let size = self.frontier.size;
        let signed = notes.last().transpose()?.map(|note| note.0).max(self.saved.map(|saved| saved.size));
        match signed {
            Some(signed) if signed > size => fault(
                size,
                format!("missing: the tail was cut, as a checkpoint covers {signed} entries and only {size} are here"),
            ),
            _ if self.covered < size => fault(self.covered, "forged: no signed checkpoint covers it"),
            _ if super::newest_checkpoint(&reader.connection)?.is_none() => {
                fault(0, "missing: the log has no checkpoint")
            }
            _ => Ok(size),
        }
    }

    /// Returns the key that the entry brings in, if it is a rotation.
    fn take_entry(&mut self, row: &Row) -> Result<Option<PublicKey>> {
        let (seq, expected) = (row.get::<_, i64>(0)?, self.frontier.size);
        if seq != expected as i64 {
            return fault(expected, format!("missing: the next entry here is {seq}"));
        }
        let body = row.get_ref(1)?.as_bytes().unwrap_or_default();
        let leaf = leaf_hash(body);
        let event = || serde_json::from_slice::<Event>(body).ok();
        if self.suspect.is_none() && row.get::<_, Hash>(2).ok() != Some(leaf) {
            let problem = match event().filter(|event| event.seq != expected) {
                Some(moved) => format!("reordered: it holds what was written as entry {}", moved.seq),
                None => "edited: its bytes are not what was signed".into(),
            };
            self.suspect = Some(Corruption { seq: expected, problem });
        }
        self.frontier.push(leaf, |_, _, _| {});
        match memchr::memmem::find(body, b"\"audit.key_rotated\"").and_then(|_| event()).map(|event| event.draft.data) {
            Some(EventData::KeyRotated { key, .. }) => Ok(PublicKey::parse(&key).ok()),
            _ => Ok(None),
        }
    }

    fn check_checkpoint(&mut self, note: &str, is_last: bool, new_key: Option<PublicKey>) -> Result<()> {
        let size = self.frontier.size;
        let range = if size > self.covered + 1 {
            format!(" (or one of those after it, up to {})", size - 1)
        } else {
            String::new()
        };
        let Some(checkpoint) =
            Checkpoint::parse(note).ok().filter(|it| it.size == size && it.root == self.frontier.root())
        else {
            let edited =
                Corruption { seq: self.covered, problem: format!("edited{range}: its checkpoint does not match") };
            return Err(self.suspect.take().unwrap_or(edited).into());
        };
        let checked = self.every_signature || is_last || new_key.is_some();
        if checked && ![Some(&self.key), new_key.as_ref()].into_iter().flatten().all(|key| checkpoint.is_signed_by(key))
        {
            return fault(
                self.covered,
                format!("forged{range}, or the wrong key was given: {} did not sign its checkpoint", self.key),
            );
        }
        self.covered = size;
        self.suspect = None;
        self.key = new_key.unwrap_or_else(|| self.key.clone());
        Ok(())
    }

    fn check_saved(&self) -> Result<()> {
        let Some(saved) = self.saved.filter(|saved| saved.size == self.frontier.size) else { return Ok(()) };
        let last = saved.size.saturating_sub(1);
        if !saved.is_signed_by(&self.key) {
            return fault(last, "the saved checkpoint was not signed by this log's key");
        }
        if saved.root != self.frontier.root() {
            return fault(last, "rewritten, here or earlier: the log differs from the saved checkpoint");
        }
        Ok(())
    }
}
