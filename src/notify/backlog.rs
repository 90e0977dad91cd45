//! The entries that a destination has yet to deal with, and which of them goes next.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};

use super::cursor::LogPosition;
use crate::domain::{IncidentId, Severity};

/// Past this, later entries wait unread in the log.
const MAX_WAITING: usize = 50_000;

pub struct Backlog {
    unread: LogPosition,
    /// By entry: its incident, and the point in the log just before it.
    waiting: BTreeMap<u64, (IncidentId, LogPosition)>,
    /// Each incident's entries, in order. Those of no incident are under the id 0.
    incidents: BTreeMap<IncidentId, (Severity, VecDeque<u64>)>,
}

impl From<LogPosition> for Backlog {
    fn from(unread: LogPosition) -> Backlog {
        Backlog { unread, waiting: BTreeMap::new(), incidents: BTreeMap::new() }
    }
}

impl Backlog {
    pub fn is_full(&self) -> bool {
        self.waiting.len() >= MAX_WAITING
    }

    pub fn unread(&self) -> LogPosition {
        self.unread
    }

    /// All before this has been dealt with.
    pub fn oldest(&self) -> LogPosition {
        self.waiting.first_key_value().map_or(self.unread, |(_, (_, mark))| *mark)
    }

    pub fn severity_of(&self, incident: IncidentId) -> Option<Severity> {
        self.incidents.get(&incident).map(|(severity, _)| *severity)
    }

    /// The first unread entry is to wait.
    pub fn add(&mut self, incident: IncidentId, severity: Severity) {
        self.waiting.insert(self.unread.cursor, (incident, self.unread));
        let (gravest, entries) = self.incidents.entry(incident).or_insert((severity, VecDeque::new()));
        *gravest = severity.max(*gravest);
        entries.push_back(self.unread.cursor);
    }

    pub fn pass(&mut self, seq: u64, body: &[u8]) {
        self.unread = LogPosition::after(seq, body);
    }

    /// Of the gravest incidents, the oldest entry.
    pub fn next(&self) -> Option<(IncidentId, u64)> {
        let heads = self
            .incidents
            .iter()
            .filter_map(|(id, (severity, entries))| Some((Reverse(*severity), *entries.front()?, *id)));
        heads.min().map(|(_, seq, id)| (id, seq))
    }

    pub fn remove(&mut self, seq: u64) {
        let Some((incident, _)) = self.waiting.remove(&seq) else { return };
        let Some((_, entries)) = self.incidents.get_mut(&incident) else { return };
        entries.retain(|other| *other != seq);
        if entries.is_empty() {
            self.incidents.remove(&incident);
        }
    }
}
