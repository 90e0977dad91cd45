//! Tools, and the calls that are made of them.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json};
use sha2::{Digest, Sha256};

use super::{Cause, Globs, Opinion, Prediction};
use crate::signal::{ServiceId, words};

words!(
    #[derive(PartialOrd, Ord)]
    Risk { Safe = "safe", Low = "low", Medium = "medium", #[default] High = "high", Critical = "critical" }
);

words!(
    /// Ordered from lenient to strict.
    #[derive(PartialOrd, Ord)]
    Verdict { Allow = "allow", Ask = "ask", #[default] Deny = "deny" }
);

#[derive(Debug, Clone, Default)]
pub struct ToolSpec {
    pub targets: Globs,
    pub risk: Risk,
    pub description: String,
    /// The kinds of cause that it may be chosen for without a runbook.
    pub fixes: Vec<Cause>,
    /// The user vouches that it changes nothing, so the analyst may call it.
    pub read_only: bool,
    /// A JSON Schema for an action's `params`.
    pub schema: Json,
}

impl ToolSpec {
    /// Why these parameters do not fit the schema, if they do not.
    pub fn misfit(&self, params: &Map<String, Json>) -> Option<String> {
        match jsonschema::validator_for(&self.schema) {
            Ok(validator) => validator.validate(&params.clone().into()).err().map(|error| error.to_string()),
            Err(error) => Some(format!("not a JSON Schema: {error}")),
        }
    }
}

/// Exactly what would be done, with every placeholder filled.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Effect {
    Command {
        argv: Vec<String>,
    },
    Http {
        method: String,
        url: String,
        body: Option<Json>,
    },
    Mcp {
        server: String,
        tool: String,
        arguments: Json,
    },
    Cluster(Box<super::ClusterChange>),
    /// Deletes this very pod, so that its workload replaces it.
    DeletePod {
        pod: super::ObjectRef,
        uid: String,
    },
    Forge(Box<super::ForgeChange>),
    Firewall(Box<super::FirewallChange>),
}

impl Effect {
    pub fn preview(&self) -> String {
        let quote = |word: &String| {
            let plain = !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "/._-=:,".contains(c));
            if plain { word.clone() } else { format!("{word:?}") }
        };
        match self {
            Effect::Command { argv } => argv.iter().map(quote).collect::<Vec<_>>().join(" "),
            Effect::Mcp { server, tool, arguments } => format!("{tool} of the MCP server {server}, with {arguments}"),
            Effect::Http { method, url, body: None } => format!("{method} {url}"),
            Effect::Http { method, url, body: Some(body) } => format!("{method} {url} {body}"),
            Effect::Cluster(change) => change.preview(),
            Effect::DeletePod { pod, .. } => format!("delete {pod}"),
            Effect::Forge(change) => change.preview(),
            Effect::Firewall(change) => change.preview(),
        }
    }

    /// Takes out what only carrying it out needs, and what may hold a secret.
    pub fn hide_values(&mut self) {
        match self {
            Effect::Cluster(change) => change.hide_values(),
            Effect::Forge(change) => {
                if let super::ForgeChange::OpenPullRequest { files, .. } = &mut **change {
                    for text in files.iter_mut().filter_map(|file| file.after.as_mut()) {
                        *text = "[hidden]".into();
                    }
                }
            }
            Effect::Command { .. }
            | Effect::Http { .. }
            | Effect::Mcp { .. }
            | Effect::DeletePod { .. }
            | Effect::Firewall(_) => {}
        }
    }

    /// It changes nothing that runs until a person merges it.
    pub fn opens_pull_request(&self) -> bool {
        matches!(self, Effect::Forge(change) if change.opens_pull_request())
    }
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Action {
    pub tool: String,
    pub target: ServiceId,
    pub params: Map<String, Json>,
    pub effect: Effect,
    pub undo: Option<Effect>,
    pub timeout: Duration,
    /// The same with a token for each secret parameter, if it has any.
    #[serde(skip)]
    pub redacted: Option<Box<Action>>,
}

impl Action {
    /// What may be shown and hashed. A hash of a short password could be guessed.
    pub fn public(&self) -> &Action {
        self.redacted.as_deref().unwrap_or(self)
    }

    /// What takes it back.
    pub fn reversed(&self) -> Option<Action> {
        let redacted = self.redacted.as_ref().and_then(|it| it.reversed()).map(Box::new);
        Some(Action { effect: self.undo.clone()?, undo: None, redacted, ..self.clone() })
    }

    /// What an approval and an undo are bound to. It is stored, so a field that is added to an action or an
    /// effect must be left out while it has its default.
    pub fn hash(&self) -> String {
        // Settings are read into maps that have no order.
        let mut canonical = serde_json::json!(self.public());
        canonical.sort_all_objects();
        hex::encode(Sha256::digest(canonical.to_string()))
    }
}

words!(
/// Where a proposal comes from.
Basis { #[default] Runbook = "runbook", Evidence = "evidence", Model = "model", Call = "call", Person = "person" });

impl Basis {
    /// Whoever asked was told what came of it, and must not see it run later.
    pub fn was_asked_for(self) -> bool {
        matches!(self, Basis::Call | Basis::Person)
    }
}

/// Why a proposal that no runbook made is only a guess. A guess never runs unasked.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, schemars::JsonSchema, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub enum Guess {
    #[error("the diagnosis finds no cause in its target")]
    NoCause,
    #[error("its target does not stand clear of the other suspects")]
    NotClear,
    #[error("only its name says what {0} measures; a [metric.NAME] setting can confirm it")]
    Meaning(String),
}

/// A tool call that has not been rendered or gated yet.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default)]
pub struct Proposal {
    pub tool: String,
    pub target: ServiceId,
    pub params: Map<String, Json>,
    pub rationale: String,
    pub rejected: Vec<Rejected>,
    /// The chance that it cures the fault.
    pub confidence: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub guess: Option<Guess>,
    pub basis: Basis,
    /// Its number in the runbook.
    pub step: Option<usize>,
    /// The kind of fault under which the tool's record is kept.
    pub fault: String,
    /// By plain-language policy.
    pub opinions: BTreeMap<String, Opinion>,
    pub prediction: Prediction,
    /// A built-in tool's.
    pub plan: Option<super::Plan>,
    /// What an outside system answered instead, when it was asked for the plan.
    pub failure: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Rejected {
    pub tool: String,
    pub why: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct ToolResult {
    pub ok: bool,
    /// Such as "exit status 1" or "timed out after 30s".
    pub detail: String,
    /// Redacted, then capped.
    pub output: String,
    /// No answer came, so the other end may have carried it out all the same.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unanswered: bool,
    /// Sentinel stopped while it ran. It is not `ok`, and yet may have worked.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub interrupted: bool,
}

impl ToolResult {
    pub fn interrupted() -> ToolResult {
        ToolResult {
            interrupted: true,
            ..ToolResult::failed("Sentinel stopped while it ran; its outcome is not known")
        }
    }

    pub fn is_worth_verifying(&self) -> bool {
        self.ok || self.unanswered || self.interrupted
    }

    pub fn failed(detail: impl Into<String>) -> ToolResult {
        ToolResult::new(false, detail, String::new())
    }

    pub fn unanswered(detail: impl Into<String>) -> ToolResult {
        ToolResult { unanswered: true, ..ToolResult::failed(detail) }
    }

    pub fn new(ok: bool, detail: impl Into<String>, output: String) -> ToolResult {
        ToolResult { ok, detail: detail.into(), output, unanswered: false, interrupted: false }
    }
}
