//! The signed, append-only log of Events.

mod note;
mod tree;
mod verify;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD as BASE64, Engine};
use rusqlite::{Connection, OptionalExtension, Transaction, params};
use serde::Serialize;

use super::{Reader, files};
use crate::domain::{Draft, EventData};
use crate::signal::Time;
use note::PrivateKey;
pub use note::{Checkpoint, PublicKey};
use tree::{Frontier, leaf_hash};

/// The first public key. It is kept outside the database, which it vouches for.
pub const FIRST_KEY: &str = "audit.pub";
const SIGNING_KEY: &str = "audit.key";
/// Written before a rotation commits, so that a crash cannot lose the key that the log then names.
const NEXT_KEY: &str = "audit.key.next";

pub struct Log {
    data_dir: PathBuf,
    key: PrivateKey,
    frontier: Frontier,
}

fn newest_checkpoint(connection: &Connection) -> Result<Option<String>> {
    let query = "SELECT note FROM audit_checkpoints ORDER BY size DESC LIMIT 1";
    Ok(connection.query_row(query, [], |row| row.get(0)).optional()?)
}

fn entry_count(connection: &Connection) -> Result<u64> {
    Ok(connection.query_row("SELECT coalesce(max(seq) + 1, 0) FROM audit", [], |row| row.get::<_, i64>(0))? as u64)
}

fn read_key(path: &Path) -> Result<Option<PrivateKey>> {
    let parse = |text: String| PrivateKey::parse(&text).with_context(|| path.display().to_string());
    files::read_text_if_present(path)?.map(parse).transpose()
}

impl Log {
    /// Reads the end of the log only, so it takes no longer as the log grows.
    pub(super) fn open(connection: &mut Connection, data_dir: &Path) -> Result<Log> {
        let size = entry_count(connection)?;
        let key_path = data_dir.join(SIGNING_KEY);
        let next_path = data_dir.join(NEXT_KEY);
        let damaged = "the audit log is damaged; `sentinel audit verify` names the place. Restore the data directory from \
                       a backup, or move it away and start with --accept-log";
        let Some(note) = newest_checkpoint(connection)? else {
            ensure!(size == 0, damaged);
            return Log::create(connection, data_dir);
        };
        let checkpoint = Checkpoint::parse(&note).context(damaged)?;
        if read_key(&next_path)?.is_some_and(|next| checkpoint.is_signed_by(&next.public)) {
            files::rename(&next_path, &key_path)?;
        }
        let Some(key) = read_key(&key_path)? else {
            bail!("the signing key {} is missing; restore it from a backup", key_path.display());
        };
        ensure!(
            checkpoint.is_signed_by(&key.public),
            "{} did not sign the audit log's newest checkpoint",
            key_path.display()
        );
        let frontier = Frontier::load(connection, 0, size).context(damaged)?;
        ensure!(checkpoint.size == size && checkpoint.root == frontier.root(), damaged);
        Ok(Log { data_dir: data_dir.into(), key, frontier })
    }

    /// A new log has a new name and key. The files of one that was lost are kept beside them.
    fn create(connection: &Connection, data_dir: &Path) -> Result<Log> {
        let id = files::random_hex(8)?;
        let key = PrivateKey::generate(&format!("sentinel/{id}"))?;
        for (name, text) in [(SIGNING_KEY, key.to_text()), (FIRST_KEY, format!("{}\n", key.public))] {
            let path = data_dir.join(name);
            if path.exists() {
                files::rename(&path, &path.with_added_extension(format!("before-{id}")))?;
            }
            files::replace(&path, &text)?;
        }
        let log = Log { data_dir: data_dir.into(), key, frontier: Frontier::default() };
        log.store_checkpoint(connection, &log.frontier, &[&log.key])?;
        Ok(log)
    }

    pub(super) fn without_files(connection: &Connection, name: &str) -> Result<Log> {
        let log = Log { data_dir: PathBuf::new(), key: PrivateKey::generate(name)?, frontier: Frontier::default() };
        log.store_checkpoint(connection, &log.frontier, &[&log.key])?;
        Ok(log)
    }

    /// The log's identity.
    pub fn origin(&self) -> &str {
        &self.key.public.name
    }

    pub fn size(&self) -> u64 {
        self.frontier.size
    }

    /// Adds the Events and a checkpoint, and commits the transaction.
    pub(super) fn append(&mut self, transaction: Transaction, events: Vec<Draft>, now: Time) -> Result<()> {
        self.frontier = self.commit(transaction, events, now, &[&self.key])?;
        Ok(())
    }

    fn commit(
        &self,
        transaction: Transaction,
        events: Vec<Draft>,
        now: Time,
        keys: &[&PrivateKey],
    ) -> Result<Frontier> {
        let mut frontier = self.frontier.clone();
        for draft in events {
            let seq = frontier.size as i64;
            let incident = draft.incident;
            let body = serde_json::to_string(&draft.at(frontier.size, now))?;
            transaction.prepare_cached("INSERT INTO audit VALUES (?, ?)")?.execute(params![seq, body])?;
            if let Some(incident) = incident {
                transaction
                    .prepare_cached("INSERT INTO audit_by_incident VALUES (?, ?)")?
                    .execute([incident.0, seq])?;
            }
            let mut nodes = Vec::new();
            frontier
                .push(leaf_hash(body.as_bytes()), |level, position, hash| nodes.push((level, position as i64, hash)));
            for node in nodes {
                transaction.prepare_cached("REPLACE INTO audit_tree VALUES (?, ?, ?)")?.execute(node)?;
            }
        }
        if frontier.size > self.frontier.size {
            self.store_checkpoint(&transaction, &frontier, keys)?;
        }
        transaction.commit()?;
        Ok(frontier)
    }

    fn store_checkpoint(&self, connection: &Connection, frontier: &Frontier, keys: &[&PrivateKey]) -> Result<()> {
        let note = note::sign(self.origin(), frontier.size, &frontier.root(), keys);
        connection
            .prepare_cached("INSERT INTO audit_checkpoints VALUES (?, ?)")?
            .execute(params![frontier.size as i64, note])?;
        Ok(())
    }

    pub(super) fn rotate_key(&mut self, transaction: Transaction, by: &str, note: &str, now: Time) -> Result<String> {
        let next = PrivateKey::generate(self.origin())?;
        let next_path = self.data_dir.join(NEXT_KEY);
        files::replace(&next_path, &next.to_text())?;
        let rotated =
            Draft::general(EventData::KeyRotated { key: next.public.to_string(), by: by.into(), note: note.into() });
        self.frontier = self.commit(transaction, vec![rotated], now, &[&self.key, &next])?;
        self.key = next;
        files::rename(&next_path, &self.data_dir.join(SIGNING_KEY))?;
        Ok(self.key.public.to_string())
    }

    pub(super) fn conflict_with(&self, connection: &Connection, published: &str) -> Result<Option<String>> {
        let Ok(Checkpoint { origin, size, root, .. }) = Checkpoint::parse(published) else {
            return Ok(Some("what was published is not a checkpoint".into()));
        };
        Ok(if origin != self.origin() {
            Some(format!("it belongs to the log {origin}, and this database holds the log {}", self.origin()))
        } else if size > self.size() {
            Some(format!("it covers {size} entries, and this database holds only {}", self.size()))
        } else {
            (Frontier::load(connection, 0, size)?.root() != root)
                .then(|| format!("the first {size} entries differ from it"))
        })
    }
}

/// Shows that one entry is in the log, without showing the rest.
#[derive(Debug, Serialize)]
pub struct Proof {
    pub seq: u64,
    pub entry: String,
    /// Base64, from the leaf's sibling upwards.
    pub hashes: Vec<String>,
    pub checkpoint: String,
}

impl Proof {
    /// C2SP's `tlog-proof`, with the entry as its extra data.
    pub fn to_text(&self) -> String {
        let hashes: String = self.hashes.iter().map(|hash| format!("{hash}\n")).collect();
        format!(
            "c2sp.org/tlog-proof@v1\nextra {}\nindex {}\n{hashes}\n{}",
            BASE64.encode(&self.entry),
            self.seq,
            self.checkpoint
        )
    }
}

impl Reader {
    pub fn checkpoint(&self) -> Result<String> {
        newest_checkpoint(&self.connection)?.context("the audit log has no checkpoint")
    }

    pub fn entry_count(&self) -> Result<u64> {
        entry_count(&self.connection)
    }

    pub fn prove(&self, seq: u64) -> Result<Proof> {
        let checkpoint = self.checkpoint()?;
        let size = Checkpoint::parse(&checkpoint)?.size;
        let entry = self.entries(seq, 1)?.pop().filter(|entry| entry.seq == seq && seq < size);
        let entry = entry.with_context(|| format!("there is no entry {seq}; the log has {size}, counted from 0"))?;
        let intact = Frontier::load(&self.connection, seq, 1)?.root() == leaf_hash(&entry.body);
        ensure!(intact, "entry {seq} is not what was signed; run `sentinel audit verify`");
        let hashes =
            tree::inclusion_path(&self.connection, seq, size)?.iter().map(|hash| BASE64.encode(hash)).collect();
        Ok(Proof { seq, entry: String::from_utf8(entry.body)?, hashes, checkpoint })
    }
}

#[cfg(test)]
mod faults;
#[cfg(test)]
mod fuzzing;
#[cfg(test)]
mod tests;
