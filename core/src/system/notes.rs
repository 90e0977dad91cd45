//! What happened to a service, or was said of it.

use super::{Arrival, ServiceModel};
use crate::domain::Note;
use crate::signal::{Batch, Kind, Level, Record, clip};

const MAX_NOTES: usize = 50;
pub const MAX_SERVICES_A_NOTE: usize = 200;

impl ServiceModel {
    /// A version that is new in its telemetry is a deploy, whether or not anyone announced it. Returns the one that it
    /// follows.
    pub fn hear_sender(&mut self, service: &str, arrival: &Arrival) -> Option<String> {
        let previous = self.instances.hear(&arrival.sender, arrival.received)?;
        let version = arrival.sender.version.to_string();
        self.keep_note(Note {
            time: arrival.received,
            kind: Kind::Change,
            level: Level::Info,
            name: "deploy".into(),
            services: vec![service.into()],
            text: format!("version {version} began to report, after {previous}"),
            is_live: true,
            commit: String::new(),
            version,
        });
        Some(previous)
    }

    /// Takes a change, an event, an alert or a chat message.
    pub fn note(&mut self, batch: &Batch, record: &Record, is_fresh: bool) {
        let attribute = |key| record.attributes.text(key).unwrap_or_default();
        let is_live = match record.name {
            "pull_request" => attribute("merged") == "true",
            "push" => attribute("default_branch") == "true",
            "pipeline" | "job" => false,
            _ => batch.kind == Kind::Change && !["pending", "cancelled"].contains(&&*attribute("status")),
        };
        let named = attribute("services");
        let mut services = vec![batch.service.to_string()];
        let others = named.split(',').map(str::trim).filter(|name| !name.is_empty() && *name != batch.service);
        services.extend(others.take(MAX_SERVICES_A_NOTE - 1).map(String::from));
        let note = Note {
            time: record.time.min(batch.received),
            kind: batch.kind,
            level: record.level,
            name: record.name.into(),
            services,
            text: clip(record.body, 600).into(),
            is_live,
            commit: clip(&attribute("commit"), 64).to_string(),
            version: String::new(),
        };
        if attribute("alert.status") == "resolved" || self.notes.contains(&note) {
            return;
        }
        let is_a_crash =
            record.name == "BackOff" && record.body.contains("restarting") || record.name == "CrashLoopBackOff";
        if batch.kind == Kind::Event && is_a_crash && is_fresh {
            self.crashes.note(&attribute("object.name"), 1, batch.received);
        }
        self.keep_note(note);
    }

    fn keep_note(&mut self, note: Note) {
        // Chatter must not push a deploy out.
        if self.notes.len() >= MAX_NOTES {
            self.notes.remove(self.notes.iter().position(|old| !old.is_live).unwrap_or(0));
        }
        self.notes.push_back(note);
    }

    pub fn take_notes(&mut self, other: ServiceModel) {
        self.notes.extend(other.notes);
        self.notes.make_contiguous().sort_by_key(|note| note.time);
        self.notes.drain(..self.notes.len().saturating_sub(MAX_NOTES));
    }

    pub fn notes(&self) -> impl Iterator<Item = &Note> {
        self.notes.iter()
    }
}
