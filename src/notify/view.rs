//! What an Event is news of, and what was known of its incident at that point in the log.

use crate::domain::{Event, EventData, IncidentId, Severity, Suspect};
use crate::report::describe;
use crate::signal::{ServiceId, Time, words};

words!(Topic {
    #[default]
    Opened = "incident.opened",
    Raised = "incident.raised",
    Spread = "incident.spread",
    Overdue = "incident.overdue",
    Diagnosed = "incident.diagnosed",
    CauseChanged = "incident.cause_changed",
    ApprovalRequested = "approval.requested",
    ApprovalDecided = "approval.decided",
    ActionFinished = "action.finished",
    ActionUndone = "action.undone",
    VerifyFinished = "verify.finished",
    PatchProposed = "patch.proposed",
    Escalated = "incident.escalated",
    Acknowledged = "incident.acknowledged",
    Resolved = "incident.resolved",
    Paused = "automation.paused",
    Resumed = "automation.resumed",
    SettingsRejected = "settings.rejected",
    KeyRotated = "audit.key_rotated",
    LogAccepted = "audit.log_accepted",
    AuditFailed = "audit.failed",
    AuditRecovered = "audit.recovered",
});

impl Topic {
    /// Any update may have raised the severity; only the incident's [`IncidentView`] tells whether it did.
    pub fn of(data: &EventData) -> Option<Topic> {
        Some(match data {
            EventData::IncidentOpened { .. } => Topic::Opened,
            EventData::IncidentUpdated { acknowledged: true, .. } => Topic::Acknowledged,
            EventData::IncidentUpdated { .. } => Topic::Raised,
            EventData::IncidentDiagnosed { .. } => Topic::Diagnosed,
            EventData::ApprovalRequested { .. } => Topic::ApprovalRequested,
            EventData::ApprovalDecided { .. } => Topic::ApprovalDecided,
            EventData::ActionFinished { .. } => Topic::ActionFinished,
            EventData::ActionUndone { .. } => Topic::ActionUndone,
            EventData::VerifyFinished { .. } => Topic::VerifyFinished,
            EventData::PatchProposed(_) => Topic::PatchProposed,
            EventData::IncidentEscalated { .. } => Topic::Escalated,
            EventData::IncidentResolved { .. } => Topic::Resolved,
            EventData::Paused { .. } => Topic::Paused,
            EventData::Resumed { .. } => Topic::Resumed,
            EventData::SettingsReloaded { ok: false, .. } => Topic::SettingsRejected,
            EventData::KeyRotated { .. } => Topic::KeyRotated,
            EventData::LogAccepted { .. } => Topic::LogAccepted,
            _ => return None,
        })
    }

    /// Whether something later would end its page.
    pub fn can_page(self) -> bool {
        !matches!(
            self,
            Topic::Paused | Topic::Resumed | Topic::SettingsRejected | Topic::KeyRotated | Topic::LogAccepted
        )
    }
}

/// Who has the incident.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Handling {
    #[default]
    Automated,
    NeedsPerson,
    Acknowledged,
    Resolved,
}

/// It is read from the log and not from the stored incident, so that a late message says what was true then.
#[derive(Debug, Clone, Default)]
pub struct IncidentView {
    pub opened_at: Time,
    pub service: ServiceId,
    /// Every service involved.
    pub services: Vec<String>,
    pub severity: Severity,
    pub handling: Handling,
    /// The incident that it is taken for a symptom of.
    pub follows: Option<IncidentId>,
    pub followers: u64,
    pub is_overdue: bool,
    /// The first suspect.
    pub blamed: Option<String>,
    /// The request or escalation that waits for a person.
    pub pending: Option<EventData>,
    pub summary: String,
    pub title: String,
    pub suspect: Option<Suspect>,
    pub has_diagnosis_failed: bool,
    /// A line for each attempt.
    pub done: Vec<String>,
    /// The preview of the last action that started.
    pub ran: Option<String>,
    proposed: String,
}

impl IncidentView {
    pub fn after(mut self, event: &Event) -> IncidentView {
        let data = &event.draft.data;
        self.service = event.draft.service.clone();
        if let EventData::IncidentOpened { title, .. }
        | EventData::IncidentUpdated { title, .. }
        | EventData::IncidentDiagnosed { title, .. } = data
            && !title.is_empty()
        {
            self.title.clone_from(title);
        }
        match data {
            EventData::IncidentOpened { severity, summary, services, follows, suspect, .. } => {
                self.suspect = suspect.as_deref().cloned();
                self.follows = *follows;
                self.services = services.clone();
                self.opened_at = event.time;
                self.severity = *severity;
                self.summary = summary.clone();
            }
            EventData::IncidentUpdated { severity, services, follows, followers, overdue, .. } => {
                self.follows = *follows;
                self.followers = *followers;
                self.is_overdue = *overdue;
                self.severity = *severity;
                self.services = services.clone();
            }
            EventData::IncidentEscalated { severity, summary, .. } => {
                // One that flaps opens again on its own account.
                if self.handling == Handling::Resolved {
                    self.follows = None;
                }
                self.severity = *severity;
                self.summary = summary.clone();
            }
            EventData::IncidentDiagnosed { suspects, failed, .. } => {
                self.blamed = suspects.first().map(|first| first.service.clone()).or(self.blamed);
                self.suspect = suspects.first().cloned();
                self.has_diagnosis_failed = *failed;
            }
            EventData::ActionProposed { preview, .. } | EventData::ApprovalRequested { preview, .. } => {
                self.proposed = preview.clone();
            }
            EventData::ActionStarted { tool, target, .. } => {
                self.ran = Some(self.proposed.clone());
                self.done.push(format!("{tool} on {target}"));
            }
            EventData::ActionFinished { result, .. } if !result.ok => self.add_outcome(&result.detail),
            EventData::VerifyFinished { .. } | EventData::ActionUndone { .. } => self.add_outcome(&describe(data)),
            _ => {}
        }
        self.handling = match Topic::of(data) {
            Some(Topic::ApprovalRequested | Topic::Escalated) => Handling::NeedsPerson,
            Some(Topic::Acknowledged) => Handling::Acknowledged,
            Some(Topic::Resolved) => Handling::Resolved,
            Some(Topic::ApprovalDecided) => Handling::Automated,
            _ if matches!(data, EventData::ActionStarted { .. }) => Handling::Automated,
            _ => self.handling,
        };
        if matches!(data, EventData::ApprovalRequested { .. } | EventData::IncidentEscalated { .. }) {
            self.pending = Some(data.clone());
        } else if self.handling != Handling::NeedsPerson {
            self.pending = None;
        }
        self
    }

    fn add_outcome(&mut self, outcome: &str) {
        if let Some(last) = self.done.last_mut() {
            *last = format!("{last}, {outcome}");
        }
    }
}
