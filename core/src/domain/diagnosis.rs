//! Ranked suspects, with reasons.

use serde::{Deserialize, Serialize};

use super::Only;
use crate::signal::{Kind, Time, words};

words!(
    #[derive(PartialOrd, Ord)]
    Cause {
        #[default]
        Unknown = "unknown",
        Change = "change",
        Cpu = "cpu",
        Memory = "memory",
        Disk = "disk",
        Network = "network",
        Latency = "latency",
        Errors = "errors",
        Behaviour = "behaviour",
        Traffic = "traffic",
        Silence = "silence",
        Connections = "connections",
        Drift = "drift",
        Waste = "waste",
        Abuse = "abuse",
        Vulnerability = "vulnerability",
        Pipeline = "pipeline",
        Scheduling = "scheduling",
        Configuration = "configuration",
        Crash = "crash",
        Quota = "quota",
        Node = "node",
        /// Only in a tool's `fixes`: whatever ails one instance, and not its peers.
        Instance = "instance",
    }
);

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Diagnosis {
    /// When the trouble was noticed.
    pub at: Time,
    /// The likeliest first. Empty when nothing stands out.
    pub suspects: Vec<Suspect>,
    /// The detectors that did not answer, whose evidence it lacks.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub missing_partitions: Vec<u16>,
    /// It broke off through a fault of Sentinel's own, so the lack of suspects means nothing.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub failed: bool,
}

words!(SuspectKind {
    #[default]
    Service = "service",
    /// It sends nothing itself, and is known from its callers' spans.
    Dependency = "dependency",
    /// A machine that is sick, or on which the instances of several services suffer.
    Node = "node",
    /// Its quota refuses what its workloads need.
    Namespace = "namespace",
});

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Suspect {
    pub service: String,
    #[serde(default)]
    pub kind: SuspectKind,
    #[serde(default, skip_serializing_if = "Only::is_empty")]
    pub only: Only,
    /// From 0 to 1. It ranks; it is not a probability.
    pub score: f64,
    /// The chance that it is the cause.
    #[serde(default)]
    pub confidence: f64,
    pub cause: Cause,
    pub onset: Time,
    pub evidence: Vec<Clue>,
    /// The calls from where users suffer down to it, if it is not there itself.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub path: Vec<String>,
    /// A trace that shows the trouble.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub trace_id: String,
    /// An error that it logs, or else that a service on its path does.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub log_line: String,
}

impl Suspect {
    pub fn blame(&self) -> Blame {
        Blame { service: self.service.clone(), cause: self.cause, only: self.only.clone() }
    }

    /// A series whose name alone suggests the cause, if nothing better shows it.
    pub fn guessed_from(&self) -> Option<&Clue> {
        let mut of_the_cause = self.evidence.iter().filter(|clue| clue.cause == self.cause);
        // A change is known for what it is, but it is suspected only for the trouble that followed it.
        let trouble = self.evidence.iter().filter(|clue| clue.cause != Cause::Change);
        match self.cause {
            Cause::Change if trouble.clone().all(|clue| clue.is_guess) => trouble.clone().next(),
            _ if of_the_cause.clone().all(|clue| clue.is_guess) => of_the_cause.next(),
            _ => None,
        }
    }

    /// Tools act on services, and nothing that they do to one cures the node that it runs on.
    pub fn is_beyond_tools(&self) -> bool {
        matches!(self.kind, SuspectKind::Node | SuspectKind::Namespace) || self.only.node.is_some()
    }

    /// The one instance that ails, unless it is the only one of a version that does.
    pub fn ailing_instance(&self) -> Option<&String> {
        if self.only.version.is_some() || self.cause == Cause::Change {
            return None;
        }
        self.only.instance.as_ref()
    }

    pub fn score_of(weight: f64) -> f64 {
        1.0 - (-weight).exp()
    }
}

/// What tells one fault from another.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Blame {
    pub service: String,
    pub cause: Cause,
    #[serde(default, skip_serializing_if = "Only::is_empty")]
    pub only: Only,
}

impl Diagnosis {
    pub fn blame(&self) -> Option<Blame> {
        self.suspects.first().map(Suspect::blame)
    }
}

/// Some of a service's spans. A part that is empty stands for any.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Spans {
    pub operation: String,
    pub callee: String,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Clue {
    pub summary: String,
    pub cause: Cause,
    /// The kind of the Signals that it rests on.
    pub kind: Kind,
    /// Their series, span name, log template or event name.
    pub name: String,
    /// Who sent them, if that is not the suspect.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub seen_in: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub spans: Option<Spans>,
    pub onset: Time,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub before: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub after: Option<f64>,
    /// One of them: a log line, or a trace's id.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub example: String,
    /// Its cause rests on nothing but the words of a metric's name.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_guess: bool,
}
