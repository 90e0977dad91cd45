//! A message in words, bounded to fit every service, with telemetry made inert.

use serde_json::Value as Json;
use xxhash_rust::xxh3::xxh3_128;

use super::view::{Handling, IncidentView, Topic};
use crate::clock;
use crate::domain::{Cause, Event, EventData, IncidentId, MAX_TITLE_CHARS, Severity, Suspect, abridged, own_service};
use crate::report::{describe, printable};
use crate::signal::{ServiceId, Time, clip};

const MAX_FACT_BYTES: usize = 800;
const MAX_PREVIEW_BYTES: usize = 2900;
const ATTEMPTS_TOLD: usize = 3;
const ZERO_WIDTH_SPACE: char = '\u{200b}';

#[derive(Debug, Default)]
pub struct Message {
    /// The same each time that this message is sent.
    pub id: String,
    /// Shared by the messages of one incident, or of one alarm, and by no other.
    pub key: String,
    pub topic: Topic,
    pub time: Time,
    pub incident: Option<IncidentId>,
    pub service: ServiceId,
    pub severity: Severity,
    pub title: String,
    /// For an incident: its own title, whatever this message is news of.
    trouble: Option<String>,
    /// Labelled lines, the most telling first.
    pub facts: Vec<(&'static str, String)>,
    /// An action, character for character: it may be shown only where text is never markup.
    pub preview: Option<(&'static str, String)>,
    pub commands: Vec<String>,
    /// The hash of the action that is asked for, if the preview shows all of it.
    pub asks: Option<String>,
    /// A signed note, as `audit verify --checkpoint` reads it.
    pub checkpoint: String,
    pub event: Json,
}

/// Breaks whatever a chat could take for a mention, a link or a tag, even after a service has passed it on.
pub fn inert(text: &str) -> String {
    let mut broken = String::with_capacity(text.len());
    let mut previous = ' ';
    for letter in text.chars() {
        let opens_markup = matches!(previous, '<' | '@') && !letter.is_whitespace() && letter != ZERO_WIDTH_SPACE;
        if opens_markup || matches!((previous, letter), (':', '/') | (']', '(') | ('{', '{')) {
            broken.push(ZERO_WIDTH_SPACE);
        }
        broken.push(letter);
        previous = letter;
    }
    broken.replace("www.", &format!("www{ZERO_WIDTH_SPACE}."))
}

pub fn shorten(text: &str, max_bytes: usize) -> String {
    if text.len() <= max_bytes { text.into() } else { format!("{}…", clip(text, max_bytes - '…'.len_utf8())) }
}

fn line(text: &str, max_bytes: usize) -> String {
    shorten(&inert(&printable(text)), max_bytes)
}

fn id(key: &str, what: &str) -> String {
    format!("msg_{:032x}", xxh3_128(format!("{key}\0{what}").as_bytes()))
}

fn headline(topic: Topic) -> &'static str {
    match topic {
        Topic::Opened => "opened",
        Topic::Raised => "got worse",
        Topic::Spread => "has spread",
        Topic::CauseChanged => "has another cause than was thought",
        Topic::Overdue => "still waits for its first action",
        Topic::Diagnosed => "has a likely cause",
        Topic::ApprovalRequested => "needs approval",
        Topic::ApprovalDecided => "has its answer",
        Topic::ActionFinished => "ran an action",
        Topic::ActionUndone => "ran an undo",
        Topic::VerifyFinished => "was checked",
        Topic::PatchProposed => "has a patch to review",
        Topic::Escalated => "needs a person",
        Topic::Acknowledged => "acknowledged",
        Topic::Resolved => "resolved",
        Topic::Paused => "is paused",
        Topic::Resumed => "has resumed",
        Topic::SettingsRejected => "kept its old settings",
        Topic::KeyRotated => "has a new audit key",
        Topic::LogAccepted => "goes on from another audit log",
        Topic::AuditFailed => "cannot write its audit log",
        Topic::AuditRecovered => "can write its audit log again",
    }
}

/// What Sentinel does from here.
fn next_step(view: &IncidentView) -> &'static str {
    match (view.handling, &view.pending) {
        (Handling::Automated, _) if view.done.is_empty() => {
            "Sentinel looks for a fix, and will call for help if it has none"
        }
        (Handling::Automated, _) => "Sentinel verifies the fix, and tries another or calls for help if it fails",
        (Handling::NeedsPerson, Some(EventData::ApprovalRequested { .. })) => {
            "Sentinel waits for an answer, and escalates if none comes in time"
        }
        (Handling::NeedsPerson | Handling::Acknowledged, _) => {
            "Sentinel only watches now, and will say when the fault ends"
        }
        (Handling::Resolved, _) => "",
    }
}

impl Message {
    fn of_sentinel(topic: Topic, time: Time, checkpoint: &str) -> Message {
        let title = format!("Sentinel {}", headline(topic));
        Message { topic, time, title, service: own_service(), checkpoint: checkpoint.into(), ..Message::default() }
    }

    fn of_event(topic: Topic, event: &Event, origin: &str, checkpoint: &str) -> Message {
        Message {
            id: id(origin, &format!("{} {}", event.seq, event.time)),
            event: serde_json::json!(event),
            ..Message::of_sentinel(topic, event.time, checkpoint)
        }
    }

    /// Of an Event that belongs to no incident.
    pub fn general(topic: Topic, event: &Event, origin: &str, checkpoint: &str) -> Message {
        let mut message = Message::of_event(topic, event, origin, checkpoint);
        message.fact("What happened", &describe(&event.draft.data));
        if topic == Topic::Paused {
            message.commands.push("sentinel resume".into());
        }
        message
    }

    /// That the audit log failed at `since`, or that this is over.
    pub fn alarm(topic: Topic, reason: &str, since: Time, origin: &str, checkpoint: &str) -> Message {
        let key = format!("{origin}/audit/{}", since.nanos());
        let mut message = Message {
            id: id(&key, topic.as_str()),
            key,
            severity: Severity::Critical,
            ..Message::of_sentinel(topic, clock::now(), checkpoint)
        };
        message.fact("What broke", reason);
        if topic == Topic::AuditFailed {
            message.fact("Meanwhile", "no incident is opened and nothing is done. Check the data directory's disk");
        }
        message
    }

    pub fn about(
        id: IncidentId,
        topic: Topic,
        event: &Event,
        view: &IncidentView,
        origin: &str,
        checkpoint: &str,
    ) -> Message {
        // Events of format 1 have no title.
        let trouble =
            if view.title.is_empty() { format!("{}: {}", view.service, view.summary) } else { view.title.clone() };
        let title = format!("{id} {}: {trouble}", headline(topic));
        let as_title = |text: &str| abridged(&inert(&printable(text)), MAX_TITLE_CHARS);
        let mut message = Message {
            // A log that was restored gives the same ids out again.
            key: format!("{origin}/{id}/{}", view.opened_at.nanos()),
            incident: Some(id),
            service: view.service.clone(),
            severity: view.severity,
            title: as_title(&title),
            trouble: Some(as_title(&trouble)),
            ..Message::of_event(topic, event, origin, checkpoint)
        };
        message.fact("What broke", &view.summary);
        if let Some(suspect) = &view.suspect {
            message.explain(suspect);
        } else if view.has_diagnosis_failed {
            message.fact("Likely cause", "not known: the diagnosis broke off through an internal error");
        }
        message.fact("Done", &view.done[view.done.len().saturating_sub(ATTEMPTS_TOLD)..].join("; "));
        message.add_news(id, &event.draft.data, view);
        // An update that brings it into a destination's filters also tells what it waits for.
        if let Some(pending) = &view.pending
            && matches!(event.draft.data, EventData::IncidentUpdated { .. })
            && !matches!(topic, Topic::Raised | Topic::Spread)
        {
            message.add_news(id, pending, view);
        }
        message.fact("Next", next_step(view));
        message.fact("Incident", &format!("{id} {}: {}, {}", headline(topic), view.service, view.severity));
        message.commands.push(format!("sentinel incident show {id}"));
        message
    }

    fn explain(&mut self, suspect: &Suspect) {
        let Suspect { service, cause, confidence, only, path, trace_id, log_line, evidence, .. } = suspect;
        let sure = if *confidence > 0.0 { format!(", {:.0}% sure", 100.0 * confidence) } else { String::new() };
        let clue = evidence.iter().find(|clue| clue.cause != Cause::Change);
        let clue = clue.map(|clue| format!(": {}", clue.summary)).unwrap_or_default();
        self.fact("Likely cause", &format!("{service} ({cause}{sure}){clue}"));
        self.fact("Only", &only.to_string());
        self.fact("Path", &path.join(" → "));
        self.fact(
            "What changed",
            evidence.iter().find(|clue| clue.cause == Cause::Change).map_or("", |it| &it.summary),
        );
        self.fact("Trace", trace_id);
        self.fact("Log", log_line.lines().next().unwrap_or_default());
    }

    fn add_news(&mut self, id: IncidentId, data: &EventData, view: &IncidentView) {
        match data {
            EventData::IncidentOpened { rule, .. } => self.fact("Found by", rule),
            EventData::ApprovalRequested { tool, target, risk, preview, action_hash, reasons, expires_at, .. } => {
                self.fact("Asked", &format!("{tool} on {target} (risk: {risk}), until {expires_at:.0}"));
                self.fact("Why it asks", &reasons.join("; "));
                // Nobody is offered a way to approve what they cannot see.
                if self.show("It would run", preview) {
                    self.asks = Some(action_hash.clone());
                    self.commands.push(format!("sentinel incident approve {id} --action {action_hash}"));
                }
                self.commands.push(format!("sentinel incident deny {id}"));
            }
            EventData::IncidentEscalated { reason, proposal, .. } => {
                self.fact("Why it stopped", reason);
                self.show("It would have run", proposal.as_deref().unwrap_or_default());
                self.commands.push(format!("sentinel incident ack {id}"));
            }
            EventData::IncidentDiagnosed { .. } | EventData::VerifyFinished { .. } | EventData::ActionUndone { .. } => {
            }
            _ => self.fact("Now", &describe(data)),
        }
        if let Some(ran) = &view.ran
            && (self.topic == Topic::ActionFinished || view.handling == Handling::Resolved)
        {
            self.show("It ran", ran);
        }
    }

    fn fact(&mut self, label: &'static str, text: &str) {
        if !text.trim().is_empty() {
            self.facts.push((label, line(text, MAX_FACT_BYTES)));
        }
    }

    /// Returns whether all of it fits.
    fn show(&mut self, label: &'static str, preview: &str) -> bool {
        let text = preview.lines().map(printable).collect::<Vec<_>>().join("\n");
        let fits = text.len() <= MAX_PREVIEW_BYTES;
        if !fits {
            self.fact("Note", "the action is too long to show whole here; `sentinel incident show` has all of it");
        }
        self.preview = (!text.is_empty()).then(|| (label, shorten(&text, MAX_PREVIEW_BYTES)));
        fits
    }

    /// For a lock screen. It is under 1024 bytes.
    pub fn summary(&self) -> String {
        match (&self.trouble, self.facts.first()) {
            (None, Some((_, first))) => format!("{}: {first}", self.title),
            _ => self.title.clone(),
        }
    }

    /// A pager shows that it needs a person by ringing, so it gets the trouble alone.
    pub fn page(&self) -> String {
        self.trouble.clone().unwrap_or_else(|| self.summary())
    }

    /// All but the checkpoint, as lines that are safe to pass on to a chat.
    pub fn text(&self) -> String {
        let mut lines = vec![self.title.clone()];
        lines.extend(self.facts.iter().map(|(label, text)| format!("{label}: {text}")));
        lines.extend(self.preview.iter().map(|(label, text)| format!("{label}: {}", inert(text))));
        lines.extend(self.commands.iter().cloned());
        lines.join("\n")
    }
}
