//! As much of each Kubernetes object as shows whether it works. Annotations, commands and the values of variables are
//! left behind, since they may hold secrets.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::domain::ObjectRef;
use crate::signal::{Time, words};

pub type Labels = BTreeMap<String, String>;

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Object {
    pub id: ObjectRef,
    pub created: Time,
    /// What Kubernetes says is wrong with it, if it says so.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
    pub status: Status,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Workload(Box<Workload>),
    Pod(Box<Pod>),
    Node(Box<Node>),
    Service(Box<Service>),
    /// Some of a Service's.
    Endpoints {
        service: String,
        ready: u32,
    },
    Quota(Vec<QuotaLine>),
    Claim(Claim),
    Warning(Warning),
}

/// What a pod, or the template of one, offers and needs.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Wiring {
    pub labels: Labels,
    /// Those that it declares, and those that it is probed on.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ports: Vec<Port>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub peers: Vec<Peer>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Port {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub name: String,
    pub number: u16,
    pub protocol: String,
}

/// A name within the cluster that a variable points at.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Peer {
    pub variable: String,
    pub service: String,
    pub namespace: String,
    pub port: Option<u16>,
}

/// Its message says why its pods are refused.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Workload {
    pub template: Wiring,
    pub wanted: u32,
    pub existing: u32,
    pub ready: u32,
    pub updated: u32,
    /// Its rollouts wait for a person.
    pub is_held: bool,
    pub refused_since: Option<Time>,
    pub stuck_since: Option<Time>,
    pub unavailable_since: Option<Time>,
}

words!(Owner {
    #[default]
    Nobody = "nobody",
    Controller = "controller",
    DaemonSet = "daemon_set",
    Job = "job",
    /// The kubelet runs it from a file.
    Node = "node",
});

words!(PodPhase {
    #[default]
    Pending = "pending",
    Running = "running",
    /// It has finished or failed, or is being deleted.
    Ended = "ended",
    /// It is not to be scheduled yet.
    Gated = "gated",
});

/// Its message is the scheduler's, or that of the first container that does not run.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Pod {
    pub wiring: Wiring,
    pub owner: Owner,
    pub workload: String,
    /// The same for the pods of one template.
    pub revision: String,
    pub node: String,
    pub phase: PodPhase,
    pub is_ready: bool,
    pub readiness_changed: Time,
    /// Init containers first.
    pub containers: Vec<Container>,
    /// How many seconds its probes allow it to start in.
    #[serde(skip_serializing_if = "is_default")]
    pub starts_within: u32,
    /// Its node does not work without it.
    #[serde(skip_serializing_if = "is_default")]
    pub is_part_of_node: bool,
    /// While it has no node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub needs: Option<Box<SchedulingNeeds>>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SchedulingNeeds {
    /// `None` until a scheduler has looked at it.
    pub unschedulable_since: Option<Time>,
    /// Empty for the default one.
    pub scheduler: String,
    pub requests: Resources,
    /// A node must meet all of one of these.
    pub node_terms: Vec<Vec<Requirement>>,
    /// The names of its claims.
    pub volumes: Vec<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Resources {
    pub millicores: u32,
    pub mebibytes: u32,
}

/// A label must have one of the values, or any if none is given; or it must not.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Requirement {
    pub label: String,
    pub one_of: Vec<String>,
    pub is_negated: bool,
}

impl Requirement {
    /// It stands for the node's own name.
    pub const NAME: &str = "metadata.name";
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Container {
    pub name: String,
    pub image: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub memory_limit: String,
    /// Kubernetes' reason, while it waits.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub waiting: String,
    pub running_since: Option<Time>,
    pub restarts: u32,
    /// Its last end, unless that was an init container's success.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit: Option<Exit>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Exit {
    pub reason: String,
    pub status: i32,
    pub started: Time,
    pub finished: Time,
}

/// Its message is that of its `trouble`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Node {
    pub labels: Labels,
    pub is_cordoned: bool,
    /// Those that keep pods off it.
    pub taints: Vec<String>,
    pub allocatable: Option<Resources>,
    /// The gravest of its conditions that is not as it should be.
    pub trouble: Option<NodeCondition>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeCondition {
    pub name: String,
    pub status: String,
    pub since: Time,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Service {
    pub selector: Labels,
    pub ports: Vec<ServicePort>,
    /// Its name leads straight to the pods or to another name, so its ports limit nothing.
    pub is_only_a_name: bool,
    /// When its spec was last written, if that is recorded.
    pub written: Option<Time>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ServicePort {
    pub number: u16,
    /// By its name, or else by its number.
    pub target: Port,
}

/// One line of a quota, in Kubernetes' quantities.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct QuotaLine {
    pub resource: String,
    pub hard: String,
    pub used: String,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Claim {
    pub is_bound: bool,
    pub class: String,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Warning {
    /// The name of its object, or of a ReplicaSet's Deployment.
    pub about: String,
    pub reason: String,
    pub last: Time,
}
