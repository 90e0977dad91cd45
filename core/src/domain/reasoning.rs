//! What the roles say.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json};
use sha2::{Digest, Sha256};

use super::{IncidentId, Injection};
use crate::signal::{ServiceId, words};

words!(
    #[derive(PartialOrd, Ord)]
    Role {
        #[default]
        Analyst = "analyst",
        Advocate = "advocate",
        Strategist = "strategist",
        Critic = "critic",
        Safety = "safety",
        Verifier = "verifier",
        Fixer = "fixer",
    }
);

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Turn {
    pub role: Role,
    /// Whose answer this is: a model's provider, or `deterministic`.
    pub provider: String,
    pub statement: String,
    pub confidence: f64,
    /// What it cites.
    pub evidence: Vec<String>,
    pub latency_ms: u64,
    pub tokens_in: u64,
    pub tokens_out: u64,
    /// Why the model's answer was not used.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fallback: Option<String>,
    /// The hashes of what was sent and received.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub exchanges: Vec<String>,
}

/// One call of a model, exactly as it was on the wire.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Exchange {
    pub role: Role,
    pub provider: String,
    pub model: String,
    pub system: String,
    pub user: String,
    pub reply: String,
    pub tokens_in: u64,
    pub tokens_out: u64,
    pub latency_ms: u64,
}

impl Exchange {
    pub fn hash(&self) -> String {
        hex::encode(Sha256::digest(serde_json::to_vec(self).unwrap_or_default()))
    }
}

/// What the verifier expects, before the action.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Prediction {
    pub recovers: bool,
    pub statement: String,
}

/// A model's judgement of one action by one plain-language policy.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Opinion {
    /// The policy's words, so that an opinion does not outlive a change to them.
    pub policy: String,
    pub violates: bool,
    pub reason: String,
}

/// For a person to read and apply.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Patch {
    pub path: String,
    pub diff: String,
    pub explanation: String,
    /// Whether the service's own check command passed on it.
    pub checked: bool,
}

/// An action that a person or an outside agent asks for.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct ToolCall {
    pub tool: String,
    pub target: ServiceId,
    pub params: Map<String, Json>,
    pub reason: String,
    pub incident: Option<IncidentId>,
    /// The person, or the named token that it came with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_a_persons: bool,
}

impl ToolCall {
    /// Such as "asked for over MCP".
    pub fn origin_text(&self) -> String {
        match &self.by {
            Some(person) if self.is_a_persons => format!("asked for by {person}"),
            _ => "asked for over MCP".into(),
        }
    }

    /// A call for no incident opens one, so that it has a place in the queue and in the log.
    pub fn as_injection(&self) -> Injection {
        let [environment, cluster, namespace] = self.target.place.values().map(|part| Some(part.to_string()));
        Injection {
            service: self.target.name.clone(),
            environment,
            cluster,
            namespace,
            summary: format!("{} is asked for over MCP: {}", self.tool, self.reason),
            by: self.by.clone(),
            ..Injection::default()
        }
    }
}
