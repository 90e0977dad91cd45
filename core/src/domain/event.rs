//! A decision, as the audit log holds it and subscribers get it. Fields are only ever added.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json};

use super::incident::service_fields;
use super::{
    DeployVerdict, Incident, IncidentId, Origin, Patch, Rating, Rejected, ResolvedBy, Risk, Severity, Silence, Suspect,
    ToolResult, Turn, Verdict, VerifyResult,
};
use crate::signal::{ServiceId, Time};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[schemars(description = "A decision, as the audit log holds it. Fields are only ever added.")]
pub struct Event {
    /// The version of the Event's format.
    pub v: u32,
    /// Its place in the audit log, from 0.
    pub seq: u64,
    pub time: Time,
    #[serde(flatten)]
    pub draft: Draft,
}

/// An Event that has no place in the log yet.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Draft {
    /// The incident that it is about, if any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub incident: Option<IncidentId>,
    #[serde(flatten, with = "service_fields")]
    #[schemars(with = "service_fields::Fields")]
    pub service: ServiceId,
    #[serde(flatten, deserialize_with = "super::format1::event_data")]
    pub data: EventData,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

impl Draft {
    pub fn about(incident: &Incident, data: EventData) -> Draft {
        Draft { incident: Some(incident.id), service: incident.service.clone(), data }
    }

    pub fn general(data: EventData) -> Draft {
        Draft { incident: None, service: ServiceId::default(), data }
    }

    pub fn at(self, seq: u64, time: Time) -> Event {
        Event { v: 1, seq, time, draft: self }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(tag = "type", content = "data")]
pub enum EventData {
    /// An incident has opened.
    #[serde(rename = "incident.opened")]
    IncidentOpened {
        /// The name of the rule, alert or detector that fired, or `injected`.
        rule: String,
        /// What opened it: `rule`, `alert`, `anomaly`, `review` or `injection`.
        origin: Origin,
        severity: Severity,
        /// What is wrong, in full.
        summary: String,
        /// Who suffers, how much, since when and why, in under 100 characters.
        #[serde(default, skip_serializing_if = "String::is_empty")]
        title: String,
        /// What an anomaly was put down to as it opened.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        suspect: Option<Box<Suspect>>,
        /// Every service involved so far.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        services: Vec<String>,
        /// When the oldest Signal behind it came; for drift, when the change was made. An injection has none.
        #[serde(default, skip_serializing_if = "Time::is_unset")]
        since: Time,
        /// The incident that it is taken for a symptom of. People who heard of that one are not told of this.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        follows: Option<IncidentId>,
        /// The `id` that its injection gave.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        external_id: Option<String>,
        /// The named token with which it was injected, or asked for over MCP.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        by: Option<String>,
    },
    /// An open incident has changed, as when it grows graver, spreads or is taken over.
    #[serde(rename = "incident.updated")]
    IncidentUpdated {
        /// What changed, in words.
        change: String,
        /// The incident's title as it is now.
        #[serde(default, skip_serializing_if = "String::is_empty")]
        title: String,
        /// The change is that a person has taken it over.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        acknowledged: bool,
        severity: Severity,
        /// Every service involved so far.
        services: Vec<String>,
        /// The Findings, alerts and reports that merged into it after the first.
        #[serde(default)]
        repeats: u64,
        /// Those of the repeats that began to fire or were reported, and were no mere reminders.
        #[serde(default)]
        alarms: u64,
        /// The incident that it is still taken for a symptom of.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        follows: Option<IncidentId>,
        /// How many incidents are taken for its symptoms.
        #[serde(default, skip_serializing_if = "is_zero")]
        followers: u64,
        /// It has waited too long for its first action, so people are told.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        overdue: bool,
        /// The `id` of the injection that merged into it.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        external_id: Option<String>,
        /// The named token with which it was injected, or asked for over MCP.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        by: Option<String>,
    },
    /// Diagnosis has ranked the likely causes of an incident.
    #[serde(rename = "incident.diagnosed")]
    IncidentDiagnosed {
        /// The first three, the likeliest first. Empty if nothing stands out.
        suspects: Vec<Suspect>,
        /// The incident's title as it is now.
        #[serde(default, skip_serializing_if = "String::is_empty")]
        title: String,
        /// The partitions whose detectors did not answer.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        missing_partitions: Vec<u16>,
        /// The diagnosis broke off through a fault of Sentinel's own.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        failed: bool,
    },
    /// One of the roles has given its view, with a model or without.
    #[serde(rename = "agent.turn")]
    AgentTurn(Turn),
    /// The fixer has drafted an edit to a service's source.
    #[serde(rename = "patch.proposed")]
    PatchProposed(Patch),
    /// A person has said whether an incident's last action was the right one.
    #[serde(rename = "incident.rated")]
    IncidentRated {
        /// `correct`, `partial` or `incorrect`.
        rating: Rating,
        /// Who did it. Only a named token authenticates the name.
        by: String,
        note: String,
    },
    /// An incident is no longer recalled, and no longer counts in a tool's record.
    #[serde(rename = "incident.forgotten")]
    IncidentForgotten {
        /// Who did it. Only a named token authenticates the name.
        by: String,
        #[serde(default)]
        note: String,
    },
    /// An action has been proposed, and goes to the gate next.
    #[serde(rename = "action.proposed")]
    ActionProposed {
        tool: String,
        target: String,
        /// Which attempt of the incident this is, from 1.
        attempt: usize,
        params: Map<String, Json>,
        /// What it would do, such as the command, the call or the diff.
        preview: String,
        /// Why this tool was chosen.
        rationale: String,
        /// The tools that were passed over, each with `tool` and `why`.
        rejected: Vec<Rejected>,
        /// The estimated saving a month, at the prices in `sizing`.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        saves_monthly: Option<f64>,
    },
    /// The gate has judged a proposed action.
    #[serde(rename = "gate.decided")]
    GateDecided {
        tool: String,
        target: String,
        /// `allow`, `ask` or `deny`.
        verdict: Verdict,
        /// The reasons for that verdict. Those for a milder one are left out.
        reasons: Vec<String>,
        /// How much depends on the target, from 0 to 100.
        blast_radius: u8,
        /// The estimated chance that the action works, from 0 to 1.
        confidence: f64,
    },
    /// An action waits for a person's approval.
    #[serde(rename = "approval.requested")]
    ApprovalRequested {
        tool: String,
        target: String,
        risk: Risk,
        /// The tool's description.
        description: String,
        /// What it would do, such as the command, the call or the diff.
        preview: String,
        /// What an approval gives to name this request.
        action_hash: String,
        /// Why the gate asks. An approval answers only these.
        reasons: Vec<String>,
        /// When the request counts as refused.
        expires_at: Time,
    },
    /// A request for approval has been granted, has been denied or has expired.
    #[serde(rename = "approval.decided")]
    ApprovalDecided {
        tool: String,
        target: String,
        /// The hash of the request that is answered.
        action_hash: String,
        approved: bool,
        /// Who answered, or `timeout` if it expired.
        by: String,
        note: String,
    },
    /// A tool is about to run; this is on disk before it does.
    #[serde(rename = "action.started")]
    ActionStarted {
        tool: String,
        target: String,
        /// Which attempt of the incident this is, from 1.
        attempt: usize,
        /// The hash of the request that was approved, or else of the exact action.
        action_hash: String,
        /// Who approved it. Null if it ran unasked.
        approved_by: Option<String>,
    },
    /// A tool has ended, which does not yet show that the fault is gone.
    #[serde(rename = "action.finished")]
    ActionFinished {
        tool: String,
        target: String,
        /// Which attempt of the incident this is, from 1.
        attempt: usize,
        #[serde(flatten)]
        result: ToolResult,
    },
    /// The undo of an action that made things worse has ended.
    #[serde(rename = "action.undone")]
    ActionUndone {
        tool: String,
        target: String,
        /// The attempt that it takes back.
        attempt: usize,
        #[serde(flatten)]
        result: ToolResult,
    },
    /// Fresh telemetry has shown whether an action worked, or has failed to.
    #[serde(rename = "verify.finished")]
    VerifyFinished {
        /// `pass`, `fail` or `unknown`.
        result: VerifyResult,
        /// The attempt that was verified.
        attempt: usize,
        /// What was seen, in words.
        measured: String,
        /// Things are clearly worse than before the action.
        worse: bool,
        /// What the verifier expected, in words.
        predicted: String,
        /// Whether that came true. Null when nothing was measured.
        prediction_held: Option<bool>,
    },
    /// Automation has stopped on an incident, and a person is needed.
    #[serde(rename = "incident.escalated")]
    IncidentEscalated {
        /// Why it stopped.
        reason: String,
        severity: Severity,
        summary: String,
        /// The attempts so far, in words.
        tried: Vec<String>,
        /// What it would have done, had it been allowed.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        proposal: Option<String>,
    },
    /// An incident is over.
    #[serde(rename = "incident.resolved")]
    IncidentResolved {
        /// What ended it: `action`, `itself` or `person`.
        by: ResolvedBy,
        /// How many actions were started for it.
        attempts: usize,
        /// The Findings, alerts and reports that merged into it after the first.
        #[serde(default)]
        repeats: u64,
        /// Those of them that began to fire or were reported, and were no mere reminders.
        #[serde(default)]
        alarms: u64,
        /// Nothing reports its fault any more, which is no sign of health.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        unreported: bool,
        /// Who closed it, if a person did.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        person: Option<String>,
        /// What showed that it was over, or the person's note.
        note: String,
    },
    /// A deploy has its final verdict.
    #[serde(rename = "deploy.judged")]
    DeployJudged {
        version: String,
        /// The version that it was compared with. Empty if that has no name.
        previous: String,
        /// `pass`, `fail` or `unknown`. It is never `pending`.
        verdict: DeployVerdict,
        /// What the verdict rests on, in words.
        measured: String,
    },
    /// Input could not be read; each source has 20 of these at once, and then one a minute.
    #[serde(rename = "input.rejected")]
    InputRejected {
        /// Where it came from, such as `otlp`.
        source: String,
        reason: String,
        /// Rejections from this source that were only counted since its last Event.
        suppressed: u64,
    },
    /// A person has stopped all new actions.
    #[serde(rename = "automation.paused")]
    Paused {
        /// Who did it. Only a named token authenticates the name.
        by: String,
        note: String,
    },
    /// A person has allowed actions again.
    #[serde(rename = "automation.resumed")]
    Resumed {
        /// Who did it. Only a named token authenticates the name.
        by: String,
        #[serde(default)]
        note: String,
    },
    /// The daemon has read its settings again.
    #[serde(rename = "settings.reloaded")]
    SettingsReloaded {
        /// Whether they were taken. If not, the old settings stay.
        ok: bool,
        /// Such as `rule.disk-full changed`; or the mistakes.
        details: Vec<String>,
    },
    /// Firewall rules have run their time, and are about to be removed.
    #[serde(rename = "waf.expiring")]
    WafExpiring {
        /// Their ids.
        rules: Vec<u32>,
    },
    /// Expired firewall rules have been removed, or their removal has failed.
    #[serde(rename = "waf.expired")]
    WafExpired {
        /// Their ids.
        rules: Vec<u32>,
        /// If not, the removal is tried again each minute.
        ok: bool,
        /// What was done, or why it failed.
        detail: String,
    },
    /// A person has added a silence.
    #[serde(rename = "silence.added")]
    SilenceAdded(Silence),
    /// A person has ended a silence early.
    #[serde(rename = "silence.removed")]
    SilenceRemoved {
        /// The silence's number.
        id: u64,
        /// Who did it. Only a named token authenticates the name.
        by: String,
        #[serde(default)]
        note: String,
    },
    /// The audit log is signed with a new key from here on.
    #[serde(rename = "audit.key_rotated")]
    KeyRotated {
        /// The new public key, as a signed-note verifier key.
        key: String,
        /// Who did it. Only a named token authenticates the name.
        by: String,
        #[serde(default)]
        note: String,
    },
    /// The daemon was started with `--accept-log` on a log that does not extend the last published checkpoint.
    #[serde(rename = "audit.log_accepted")]
    LogAccepted {
        /// How the log and that checkpoint differ.
        problem: String,
        /// The published checkpoint that this log does not extend.
        abandoned_checkpoint: String,
    },
}
