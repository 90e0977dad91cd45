//! Reads what has been committed, with the daemon running or stopped.

use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result};
use rusqlite::{Connection, Row, params};
use serde::de::DeserializeOwned;

use super::{DATABASE, schema};
use crate::domain::{Event, Exhibits, Incident, IncidentId};
use crate::incident::{Cooldown, Silences};

/// An entry of the audit log: an Event's exact bytes.
#[derive(Debug, Clone)]
pub struct Entry {
    pub seq: u64,
    pub body: Vec<u8>,
}

impl Entry {
    /// `None` if it is damaged.
    pub fn event(&self) -> Option<Event> {
        serde_json::from_slice(&self.body).ok()
    }
}

pub struct Reader {
    pub(super) connection: Connection,
}

/// One connection for the daemon's tasks to take turns on.
#[derive(Clone)]
pub struct SharedReader(Arc<Mutex<Reader>>);

impl From<Reader> for SharedReader {
    fn from(reader: Reader) -> SharedReader {
        SharedReader(Arc::new(Mutex::new(reader)))
    }
}

impl SharedReader {
    pub fn open(data_dir: &Path) -> Result<SharedReader> {
        Reader::open(data_dir).map(SharedReader::from)
    }

    pub async fn read<T: Send + 'static>(&self, read: impl FnOnce(&Reader) -> Result<T> + Send + 'static) -> Result<T> {
        let reader = self.0.clone();
        tokio::task::spawn_blocking(move || read(&reader.lock().unwrap_or_else(PoisonError::into_inner))).await?
    }
}

pub(super) fn json_at<T: DeserializeOwned>(row: &Row, column: usize) -> Result<T> {
    serde_json::from_slice(row.get_ref(column)?.as_bytes()?).context("a stored row cannot be read")
}

pub(super) fn silences(connection: &Connection) -> Result<Silences> {
    let mut select = connection.prepare_cached("SELECT body FROM documents WHERE name = 'silences'")?;
    select.query_and_then([], |row| json_at(row, 0))?.next().unwrap_or_else(|| Ok(Silences::default()))
}

pub(super) fn incident(connection: &Connection, id: IncidentId) -> Result<Option<Incident>> {
    let mut select = connection.prepare_cached("SELECT body FROM incidents WHERE id = ?")?;
    select.query_and_then([id.0], |row| json_at(row, 0))?.next().transpose()
}

pub(super) fn exhibits(connection: &Connection, id: IncidentId) -> Result<Option<Exhibits>> {
    let mut select = connection.prepare_cached("SELECT body FROM exhibits WHERE incident = ?")?;
    select.query_and_then([id.0], |row| json_at(row, 0))?.next().transpose()
}

fn entry(row: &Row) -> Result<Entry> {
    Ok(Entry { seq: row.get::<_, i64>(0)? as u64, body: row.get_ref(1)?.as_bytes()?.into() })
}

impl Reader {
    pub fn open(data_dir: &Path) -> Result<Reader> {
        let path = data_dir.join(DATABASE);
        Ok(Reader {
            connection: schema::open_reader(&path).with_context(|| format!("cannot read {}", path.display()))?,
        })
    }

    pub fn entries(&self, from: u64, limit: u32) -> Result<Vec<Entry>> {
        let mut select =
            self.connection.prepare_cached("SELECT seq, body FROM audit WHERE seq >= ? ORDER BY seq LIMIT ?")?;
        select.query_and_then(params![i64::try_from(from).unwrap_or(i64::MAX), limit], entry)?.collect()
    }

    pub fn entries_of(&self, incident: IncidentId) -> Result<Vec<Entry>> {
        let query = "SELECT seq, body FROM audit_by_incident JOIN audit USING (seq) WHERE incident = ? ORDER BY seq";
        self.connection.prepare_cached(query)?.query_and_then([incident.0], entry)?.collect()
    }

    pub fn silences(&self) -> Result<Silences> {
        silences(&self.connection)
    }

    pub fn cooldowns(&self) -> Result<Vec<Cooldown>> {
        self.connection
            .prepare_cached("SELECT body FROM cooldowns")?
            .query_and_then([], |row| json_at(row, 0))?
            .collect()
    }

    pub fn incident(&self, id: IncidentId) -> Result<Option<Incident>> {
        incident(&self.connection, id)
    }

    /// `None` once they have expired.
    pub fn exhibits(&self, id: IncidentId) -> Result<Option<Exhibits>> {
        exhibits(&self.connection, id)
    }

    /// The open ones, then the resolved; newest first within each.
    pub fn incidents(&self, only_open: bool, limit: u32) -> Result<Vec<Incident>> {
        let mut found = Vec::new();
        for state in ["NULL", "NOT NULL"].into_iter().take(if only_open { 1 } else { 2 }) {
            let query = format!("SELECT body FROM incidents WHERE resolved_at IS {state} ORDER BY id DESC LIMIT ?");
            let mut select = self.connection.prepare_cached(&query)?;
            for incident in select.query_and_then([limit - found.len() as u32], |row| json_at(row, 0))? {
                found.push(incident?);
            }
        }
        Ok(found)
    }
}
