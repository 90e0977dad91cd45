//! An incident as it is stored and served.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use anyhow::ensure;
use serde::{Deserialize, Serialize};

use super::state::StateFields;
use super::{
    Blame, Cause, Condition, Diagnosis, Ending, FieldError, Origin, Patch, Phase, Proposal, Rating, Severity, State,
    ToolResult, one_line,
};
use crate::signal::{Place, Redactor, ServiceId, Time, clip, words};

/// Written `inc-12`; ids rise with time.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, schemars::JsonSchema,
)]
#[serde(into = "String", try_from = "String")]
pub struct IncidentId(pub i64);

impl fmt::Display for IncidentId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("inc-{}", self.0))
    }
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("an incident's id looks like inc-12")]
pub struct ParseIncidentIdError;

impl FromStr for IncidentId {
    type Err = ParseIncidentIdError;
    fn from_str(text: &str) -> Result<IncidentId, ParseIncidentIdError> {
        let number = text.trim().to_lowercase().trim_start_matches("inc-").parse();
        number.map(IncidentId).map_err(|_| ParseIncidentIdError)
    }
}

impl From<IncidentId> for String {
    fn from(id: IncidentId) -> String {
        id.to_string()
    }
}

impl TryFrom<String> for IncidentId {
    type Error = ParseIncidentIdError;
    fn try_from(text: String) -> Result<IncidentId, ParseIncidentIdError> {
        text.parse()
    }
}

words!(VerifyResult { Pass = "pass", Fail = "fail", #[default] Unknown = "unknown" });

words!(ResolvedBy { Action = "action", #[default] Itself = "itself", Person = "person" });

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default)]
pub struct Incident {
    pub id: IncidentId,
    #[serde(flatten)]
    #[schemars(with = "StateFields")]
    pub state: State,
    #[serde(flatten, with = "service_fields")]
    #[schemars(with = "service_fields::Fields")]
    pub service: ServiceId,
    /// Every service involved, the likeliest cause first.
    pub services: Vec<String>,
    /// The service that diagnosis put first, which a cascade is named after.
    pub diagnosed_cause: Option<String>,
    /// What was last taken for its cause.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub blame: Option<Blame>,
    /// How many incidents with that cause it follows, each within the cooldown of the last.
    pub returns: u32,
    /// When its first Finding's Signals began.
    #[serde(skip_serializing_if = "Time::is_unset")]
    pub began_at: Time,
    /// The services on the call paths of its anomalies.
    pub related: Vec<String>,
    /// For a rule's or an alert's: the services that its own depends on.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub dependencies: Vec<ServiceId>,
    /// The incident that it is taken for a symptom of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub follows: Option<IncidentId>,
    /// How many have been taken for its symptoms.
    pub followers: u64,
    /// People have been told that it waits too long for its first action.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub overdue: bool,
    pub diagnosis: Option<Diagnosis>,
    /// When that was made.
    #[serde(skip_serializing_if = "Time::is_unset")]
    pub diagnosed_at: Time,
    pub origin: Origin,
    pub rule: String,
    pub severity: Severity,
    /// What the severity was before a model raised it.
    pub severity_before_model: Option<Severity>,
    /// The analyst has raised it for the services involved, which is done once.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub severity_weighed: bool,
    pub summary: String,
    pub opened_at: Time,
    /// Findings with this key merge into it.
    pub key: String,
    pub conditions: Vec<Watched>,
    pub repeats: u64,
    /// Those of the repeats that were no mere reminders.
    pub alarms: u64,
    /// When `incident.updated` last told of a mere repeat.
    pub repeats_told_at: Time,
    #[serde(with = "humantime_serde")]
    #[schemars(with = "String")]
    pub cooldown: Duration,
    /// It resolves by itself only after a whole cooldown of health.
    pub flapping: bool,
    pub attempts: Vec<Attempt>,
    /// How many of them were made before a person last had it tried again.
    pub attempts_set_aside: usize,
    /// How many times it has asked for approval.
    pub requests: u32,
    /// Who answered a request last.
    pub answered_by: Option<String>,
    /// Why it was last escalated.
    pub escalation: Option<String>,
    pub acknowledged_by: Option<String>,
    /// Who last refused one of its actions. From then on, none runs unasked.
    pub denied_by: Option<String>,
    pub patch_tried: bool,
    pub patch: Option<Patch>,
    pub rating: Option<Rating>,
    /// It is not recalled, and counts in no record.
    pub forgotten: bool,
}

/// Writes a `ServiceId` as the `service` and the place of the object around it.
pub(super) mod service_fields {
    use super::*;

    #[derive(Serialize, Deserialize, schemars::JsonSchema)]
    pub struct Fields {
        #[serde(default, skip_serializing_if = "String::is_empty")]
        service: String,
        #[serde(flatten)]
        place: Place,
    }

    pub fn serialize<S: serde::Serializer>(id: &ServiceId, serializer: S) -> Result<S::Ok, S::Error> {
        Fields { service: id.name.clone(), place: id.place.clone() }.serialize(serializer)
    }

    pub fn deserialize<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<ServiceId, D::Error> {
        Fields::deserialize(deserializer).map(|fields| ServiceId { name: fields.service, place: fields.place })
    }
}

impl Incident {
    pub fn phase(&self) -> Phase {
        self.state.phase()
    }

    /// A model can get people's attention, but cannot change what a policy sees.
    pub fn severity_for_gate(&self) -> Severity {
        self.severity_before_model.unwrap_or(self.severity)
    }

    /// Those that count against the cap, and are not made again.
    pub fn counted_attempts(&self) -> &[Attempt] {
        self.attempts.get(self.attempts_set_aside..).unwrap_or_default()
    }

    pub fn is_firing(&self) -> bool {
        self.conditions.iter().any(|watched| watched.firing)
    }

    /// Whether the last of its conditions to end did so only because nothing reports it any more.
    pub fn is_unreported(&self) -> bool {
        let last = self.conditions.iter().max_by_key(|watched| watched.heard_at);
        !self.is_firing() && last.is_some_and(|last| last.ending == Ending::Unreported)
    }

    /// The service on which no other incident may act meanwhile.
    pub fn locked_target(&self) -> Option<&ServiceId> {
        match self.phase() {
            Phase::Acting | Phase::Verifying | Phase::Undoing => self.attempts.last().map(|last| &last.proposal.target),
            _ => self.state.approval().map(|approval| &approval.proposal.target),
        }
    }
}

/// A condition of an incident, as last heard.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Watched {
    pub condition: Condition,
    pub firing: bool,
    pub summary: String,
    /// The same in a few words, if the summary has more.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub brief: String,
    pub began_at: Time,
    pub heard_at: Time,
    pub score: f64,
    /// Users suffer it.
    #[serde(default)]
    pub is_harm: bool,
    /// If it is a cause itself, and no symptom.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seen_cause: Option<Cause>,
    /// It means nothing while it fires.
    #[serde(default)]
    pub ending: Ending,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Attempt {
    pub proposal: Proposal,
    pub action_hash: String,
    pub started_at: Time,
    /// What was firing just before.
    pub before: Vec<Observation>,
    /// No rule or check confirmed the fault, so health afterwards shows no cure.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unconfirmed: bool,
    pub result: Option<ToolResult>,
    /// The daemon stopped while the tool ran, so its result is not known.
    pub interrupted: bool,
    pub verified: Option<VerifyResult>,
    pub measured: String,
    /// Verification found things worse than before.
    #[serde(default)]
    pub worse: bool,
    pub undone: Option<ToolResult>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Observation {
    pub condition: Condition,
    pub value: Option<f64>,
}

impl Attempt {
    /// One line for a person who takes over.
    pub fn story(&self) -> String {
        let outcome = match (&self.result, self.verified) {
            (_, Some(verified)) => format!("verification {verified}: {}", self.measured),
            (Some(result), None) if self.interrupted => result.detail.clone(),
            (Some(result), None) if !result.ok => format!("failed: {}", result.detail),
            (Some(result), None) => format!("{}; not verified", result.detail),
            (None, None) => "not verified".into(),
        };
        let undone = self.undone.as_ref().map_or("", |undone| if undone.ok { "; undone" } else { "; its undo failed" });
        format!("{} on {}: {outcome}{undone}", self.proposal.tool, self.proposal.target)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Approval {
    pub proposal: Proposal,
    /// What an answer must name: the action's hash, unless it was asked for before with other reasons.
    pub action_hash: String,
    /// In that case, the action's own hash.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub asked_again_for: Option<String>,
    pub preview: String,
    pub reasons: Vec<String>,
    /// The gate would allow it, if the telemetry confirmed the fault.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub lacks_only_confirmation: bool,
    pub expires_at: Time,
    pub approved_by: Option<String>,
}

impl Approval {
    pub fn is_for(&self, action_hash: &str) -> bool {
        self.asked_again_for.as_ref().unwrap_or(&self.action_hash) == action_hash
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Verification {
    /// Samples count from here.
    pub since: Time,
    /// The time allowed counts from here; a restart moves it.
    pub began_at: Time,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Resolution {
    pub by: ResolvedBy,
    pub at: Time,
}

/// An incident that a person or a script reports.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Injection {
    pub service: String,
    pub summary: String,
    pub environment: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    pub severity: Option<Severity>,
    pub rule: Option<String>,
    pub id: Option<String>,
    /// The named token that it came with. A sender cannot set it.
    #[serde(skip)]
    pub by: Option<String>,
}

impl Injection {
    /// The rule of one that names none.
    pub const NO_RULE: &str = "injected";
    pub const MAX_BYTES: usize = 64 << 10;
    const MAX_NAME_BYTES: usize = 256;
    const MAX_SUMMARY_BYTES: usize = 2000;

    pub fn service_id(&self) -> ServiceId {
        let [environment, cluster, namespace] =
            [&self.environment, &self.cluster, &self.namespace].map(|part| part.as_deref().unwrap_or_default());
        ServiceId::new(&self.service, Place::new(environment, cluster, namespace))
    }

    /// Reads and redacts one. An error names the field at fault.
    pub fn read(bytes: &[u8], redactor: &Redactor) -> anyhow::Result<Injection> {
        ensure!(bytes.len() <= Self::MAX_BYTES, "an injection may be {} bytes at most", Self::MAX_BYTES);
        let mut injection: Injection = crate::signal::from_json(bytes, redactor)?;
        let names = [
            ("service", Some(&mut injection.service)),
            ("environment", injection.environment.as_mut()),
            ("cluster", injection.cluster.as_mut()),
            ("namespace", injection.namespace.as_mut()),
            ("rule", injection.rule.as_mut()),
            ("id", injection.id.as_mut()),
        ];
        for (field, name) in names.into_iter().filter_map(|(field, name)| Some((field, name?))) {
            let line = one_line(field, name, Self::MAX_NAME_BYTES)?;
            let is_free_text = matches!(field, "rule" | "id");
            *name = if is_free_text { redactor.text(line) } else { redactor.identifier(line) }.into();
        }
        injection.summary = clip(&redactor.text(injection.summary.trim()), Self::MAX_SUMMARY_BYTES).into();
        injection.rule.take_if(|rule| rule.is_empty());
        injection.id.take_if(|id| id.is_empty());
        ensure!(!injection.service.is_empty(), FieldError::Empty { field: "service" });
        ensure!(!injection.summary.is_empty(), FieldError::Empty { field: "summary" });
        Ok(injection)
    }
}
