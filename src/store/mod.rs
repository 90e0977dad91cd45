//! The data directory: SQLite, keys and snapshots. [`Store`] is the one writer; a [`Reader`] sees
//! whatever has been committed.

pub mod audit;
mod backup;
pub mod files;
mod library;
mod memory;
mod reader;
mod rehearsal;
mod retention;
mod schema;

use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result};
use rusqlite::{Connection, OptionalExtension, Transaction, TransactionBehavior, params};

use crate::domain::{Action, Exchange, Exhibits, Incident, IncidentId, Proposal, TrackRecord};
use crate::gate::{GateSettings, History};
use crate::incident::{Changes, MAX_COOLDOWNS, Saved};
use crate::signal::Time;
use audit::Log;
pub use backup::back_up;
pub use library::{Library, Passage};
pub use memory::Embedding;
pub use reader::{Entry, Reader, SharedReader};
pub use retention::Retention;

const LOCK: &str = "respond.lock";
const DATABASE: &str = "sentinel.db";

/// What goes into one transaction beside the Board's changes.
#[derive(Debug, Default)]
pub struct Notes {
    /// Inputs that must not be taken twice, by id: when to forget it, and the incident that it led to.
    pub seen: BTreeMap<String, (Time, Option<IncidentId>)>,
    pub marks: Vec<(String, i64)>,
    pub exchanges: Vec<(IncidentId, Exchange)>,
    pub embeddings: Vec<(IncidentId, Embedding)>,
    pub exhibits: Vec<(IncidentId, Exhibits)>,
}

impl Notes {
    fn is_empty(&self) -> bool {
        self.seen.is_empty()
            && self.marks.is_empty()
            && self.exchanges.is_empty()
            && self.embeddings.is_empty()
            && self.exhibits.is_empty()
    }
}

pub struct Store {
    connection: Connection,
    log: Log,
    commits: u64,
    _lock: Option<File>,
}

impl Drop for Store {
    /// Readers may outlive it, and only the last connection would do this: `sentinel.db` is then whole by itself.
    fn drop(&mut self) {
        let _ = self.connection.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)");
    }
}

impl Store {
    pub fn exists(data_dir: &Path) -> bool {
        data_dir.join(DATABASE).metadata().is_ok_and(|file| file.len() > 0)
    }

    pub fn open(data_dir: &Path) -> Result<Store> {
        let lock = files::lock(data_dir, LOCK)?;
        let path = data_dir.join(DATABASE);
        let mut connection = schema::open_writer(&path).with_context(|| format!("cannot open {}", path.display()))?;
        let log = Log::open(&mut connection, data_dir)?;
        Ok(Store { connection, log, commits: 0, _lock: Some(lock) })
    }

    pub fn is_in_use(data_dir: &Path) -> bool {
        files::lock(data_dir, LOCK).is_err()
    }

    pub fn load(&self) -> Result<Saved> {
        let mut open = self.connection.prepare("SELECT body FROM incidents WHERE resolved_at IS NULL")?;
        // A Board keeps them within their bound, but a store may be from before there was one.
        let beyond = "SELECT key FROM cooldowns WHERE json_array_length(body, '$.held') = 0
            ORDER BY json_extract(body, '$.until') DESC LIMIT -1 OFFSET ?";
        let stored: u32 = self.connection.query_row("SELECT count(*) FROM cooldowns", [], |row| row.get(0))?;
        if stored as usize > MAX_COOLDOWNS {
            self.connection
                .execute(&format!("DELETE FROM cooldowns WHERE key IN ({beyond})"), [MAX_COOLDOWNS as u32])?;
        }
        let mut cooldowns = self.connection.prepare("SELECT key, body FROM cooldowns")?;
        let cooldown = |row: &rusqlite::Row| anyhow::Ok((row.get(0)?, reader::json_at(row, 1)?));
        Ok(Saved {
            silences: reader::silences(&self.connection)?,
            open: open.query_and_then([], |row| reader::json_at(row, 0))?.collect::<Result<_>>()?,
            cooldowns: cooldowns.query_and_then([], cooldown)?.collect::<Result<_>>()?,
            last_id: IncidentId(self.connection.query_row(
                "SELECT coalesce(max(id), 0) FROM incidents",
                [],
                |row| row.get(0),
            )?),
        })
    }

    /// Stores a change of state with its Events, or neither.
    pub fn commit(&mut self, changes: Changes, notes: Notes, now: Time) -> Result<()> {
        let no_state = changes.incidents.is_empty() && changes.cooldowns.is_empty() && changes.silences.is_none();
        if no_state && changes.events.is_empty() && notes.is_empty() {
            return Ok(());
        }
        let transaction = self.connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        for (id, exchange) in &notes.exchanges {
            memory::save_exchange(&transaction, *id, exchange, now)?;
        }
        for (id, embedding) in &notes.embeddings {
            memory::save_embedding(&transaction, *id, embedding)?;
        }
        for (id, later) in notes.exhibits {
            let mut exhibits = reader::exhibits(&transaction, id)?.unwrap_or_default();
            exhibits.extend(later);
            let values = params![id.0, now.nanos(), serde_json::to_string(&exhibits)?];
            transaction.prepare_cached("REPLACE INTO exhibits VALUES (?, ?, ?)")?.execute(values)?;
        }
        for incident in changes.incidents.values() {
            save_incident(&transaction, incident)?;
        }
        for (key, cooldown) in &changes.cooldowns {
            match cooldown {
                Some(cooldown) => transaction
                    .execute("REPLACE INTO cooldowns VALUES (?, ?)", params![key, serde_json::to_string(cooldown)?])?,
                None => transaction.execute("DELETE FROM cooldowns WHERE key = ?", [key])?,
            };
        }
        if let Some(silences) = &changes.silences {
            transaction.execute("REPLACE INTO documents VALUES ('silences', ?)", [serde_json::to_string(silences)?])?;
        }
        transaction.prepare_cached("DELETE FROM seen WHERE forget_at < ?")?.execute([now.nanos()])?;
        for (id, (forget_at, incident)) in &notes.seen {
            let mut insert = transaction.prepare_cached("REPLACE INTO seen VALUES (?, ?, ?)")?;
            insert.execute(params![id, forget_at.nanos(), incident.map(|incident| incident.0)])?;
        }
        for (name, value) in &notes.marks {
            transaction.execute("REPLACE INTO marks VALUES (?, ?)", params![name, value])?;
        }
        self.log.append(transaction, changes.events, now)?;
        self.commits += 1;
        Ok(())
    }

    /// How many transactions have reached the disk since it was opened.
    pub fn commits(&self) -> u64 {
        self.commits
    }

    /// `Some` if this input was taken before, with the incident that it led to.
    pub fn seen(&self, id: &str) -> Result<Option<Option<IncidentId>>> {
        let mut select = self.connection.prepare_cached("SELECT incident FROM seen WHERE id = ?")?;
        Ok(select.query_row([id], |row| Ok(row.get::<_, Option<i64>>(0)?.map(IncidentId))).optional()?)
    }

    pub fn mark(&self, name: &str) -> Result<i64> {
        let value = self.connection.query_row("SELECT value FROM marks WHERE name = ?", [name], |row| row.get(0));
        Ok(value.optional()?.unwrap_or_default())
    }

    pub fn history(&self, action: &Action, incident: &Incident, settings: &GateSettings, now: Time) -> Result<History> {
        // An action whose place was stated less fully may have been on this very target.
        let query = "WITH here AS NOT MATERIALIZED (SELECT * FROM actions
                WHERE (environment IN ('', ?2) OR ?2 = '') AND (cluster IN ('', ?9) OR ?9 = '') AND (namespace IN ('', ?10) OR ?10 = ''))
            SELECT
            (SELECT count(*) FROM here WHERE service = ?1 AND started_at > ?3),
            (SELECT count(DISTINCT incident) FROM here
             WHERE service = ?1 AND started_at > ?4 AND tool = ?5 AND rule = ?6 AND incident != ?7),
            EXISTS (SELECT 1 FROM here WHERE tool = ?5 AND outcome = 'pass' AND good > 0),
            (SELECT count(*) FROM actions WHERE started_at > ?8 AND incident > 0),
            EXISTS (SELECT 1 FROM here WHERE tool = ?5 AND outcome = 'pass' AND good > 0 AND service IN ('', ?1))";
        let target = &action.target;
        let rate_from = now - settings.rate_window;
        let recurrence_from = now - settings.recurrence_window;
        let values = params![
            target.name,
            target.place.environment,
            rate_from.nanos(),
            recurrence_from.nanos(),
            action.tool,
            incident.rule,
            incident.id.0,
            (now - settings.budget_window).nanos(),
            target.place.cluster,
            target.place.namespace
        ];
        Ok(self.connection.prepare_cached(query)?.query_row(values, |row| {
            Ok(History {
                recent_actions_on_target: row.get::<_, u32>(0)? as usize,
                earlier_incidents_with_this_fix: row.get::<_, u32>(1)? as usize,
                tool_verified_in_place: row.get(2)?,
                tool_verified_on_target: row.get(4)?,
                recent_actions: row.get::<_, u32>(3)? as usize,
            })
        })?)
    }

    pub fn incident(&self, id: IncidentId) -> Result<Option<Incident>> {
        reader::incident(&self.connection, id)
    }

    pub fn log(&self) -> &Log {
        &self.log
    }

    /// Why this log cannot follow a checkpoint that was published, if it cannot.
    pub fn conflict_with(&self, published: &str) -> Result<Option<String>> {
        self.log.conflict_with(&self.connection, published)
    }

    /// Returns the new public key.
    pub fn rotate_key(&mut self, by: &str, note: &str, now: Time) -> Result<String> {
        let transaction = self.connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        self.log.rotate_key(transaction, by, note, now)
    }
}

fn save_incident(transaction: &Transaction, incident: &Incident) -> Result<()> {
    let resolved_at = incident.state.resolution().map(|end| end.at.nanos());
    let mut insert = transaction.prepare_cached("REPLACE INTO incidents VALUES (?, ?, ?)")?;
    insert.execute(params![incident.id.0, resolved_at, serde_json::to_string(incident)?])?;
    let mut insert =
        transaction.prepare_cached("REPLACE INTO actions VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)")?;
    for (index, attempt) in incident.attempts.iter().enumerate() {
        let Proposal { tool, target, fault, .. } = &attempt.proposal;
        let TrackRecord { good, bad } =
            if incident.forgotten { TrackRecord::default() } else { TrackRecord::of(incident, index) };
        let number = index as i64 + 1;
        let started_at = attempt.started_at.nanos();
        let outcome = attempt.outcome().map(|it| it.as_str());
        insert.execute((
            incident.id.0,
            number,
            tool,
            &target.name,
            &target.place.environment,
            &incident.rule,
            started_at,
            outcome,
            fault,
            good,
            bad,
            &target.place.cluster,
            &target.place.namespace,
        ))?;
    }
    memory::remember(transaction, incident)
}
