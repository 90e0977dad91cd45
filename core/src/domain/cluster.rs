//! The names of Kubernetes objects.

mod change;
pub mod object;
pub mod quantity;
pub mod routes;

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use crate::signal::words;
pub use change::{ClusterChange, LostValue, Precondition};

words!(
    #[derive(PartialOrd, Ord)]
    ObjectKind {
        #[default]
        Deployment = "Deployment",
        StatefulSet = "StatefulSet",
        DaemonSet = "DaemonSet",
        CronJob = "CronJob",
        ReplicaSet = "ReplicaSet",
        ControllerRevision = "ControllerRevision",
        Pod = "Pod",
        Event = "Event",
        Hpa = "HorizontalPodAutoscaler",
        Vpa = "VerticalPodAutoscaler",
        VirtualService = "VirtualService",
        DestinationRule = "DestinationRule",
        Node = "Node",
        Service = "Service",
        EndpointSlice = "EndpointSlice",
        Quota = "ResourceQuota",
        Claim = "PersistentVolumeClaim",
    }
);

impl ObjectKind {
    pub const WORKLOADS: [ObjectKind; 4] =
        [ObjectKind::Deployment, ObjectKind::StatefulSet, ObjectKind::DaemonSet, ObjectKind::CronJob];

    /// Where a workload of this kind has its pod template, as a JSON pointer.
    pub fn template(self) -> &'static str {
        if self == ObjectKind::CronJob { "/spec/jobTemplate/spec/template" } else { "/spec/template" }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, schemars::JsonSchema)]
pub struct ObjectRef {
    pub namespace: String,
    pub kind: ObjectKind,
    pub name: String,
}

impl ObjectRef {
    /// `None` for a kind that Sentinel does not know.
    pub fn of(json: &Json) -> Option<ObjectRef> {
        Some(ObjectRef {
            namespace: object::text(json, "/metadata/namespace").into(),
            kind: ObjectKind::deserialize(json.get("kind")?).ok()?,
            name: object::text(json, "/metadata/name").into(),
        })
    }

    /// Whether `reference`, such as an owner's or an autoscaler's target, names it from within its namespace.
    pub fn is_named_by(&self, reference: &Json) -> bool {
        reference["kind"] == self.kind.as_str() && reference["name"] == self.name.as_str()
    }
}

impl fmt::Display for ObjectRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.namespace.as_str() {
            "" => write!(f, "{} {}", self.kind, self.name),
            namespace => write!(f, "{} {namespace}/{}", self.kind, self.name),
        }
    }
}

/// Written `NAMESPACE/KIND/NAME`, or `NAMESPACE/NAME` for a Deployment.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Workload {
    pub namespace: String,
    /// One of [`ObjectKind::WORKLOADS`].
    pub kind: ObjectKind,
    pub name: String,
}

impl Workload {
    pub fn object(&self) -> ObjectRef {
        ObjectRef { namespace: self.namespace.clone(), kind: self.kind, name: self.name.clone() }
    }
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum ParseWorkloadError {
    #[error("expected NAMESPACE/NAME or NAMESPACE/KIND/NAME")]
    WrongShape,
    #[error("the kind is deployment, statefulset, daemonset or cronjob, not `{0}`")]
    UnknownKind(String),
    #[error("`{0}` is no Kubernetes name")]
    BadName(String),
}

impl TryFrom<String> for Workload {
    type Error = ParseWorkloadError;

    fn try_from(text: String) -> Result<Workload, ParseWorkloadError> {
        let (namespace, kind, name) = match text.split('/').collect::<Vec<_>>()[..] {
            [namespace, name] => (namespace, "deployment", name),
            [namespace, kind, name] => (namespace, kind, name),
            _ => return Err(ParseWorkloadError::WrongShape),
        };
        let Some(kind) = ObjectKind::WORKLOADS.into_iter().find(|it| it.as_str().eq_ignore_ascii_case(kind)) else {
            return Err(ParseWorkloadError::UnknownKind(kind.into()));
        };
        match [namespace, name].into_iter().find(|part| !is_object_name(part)) {
            Some(part) => Err(ParseWorkloadError::BadName(part.into())),
            None => Ok(Workload { namespace: namespace.into(), kind, name: name.into() }),
        }
    }
}

/// A DNS subdomain, which is also safe in a URL's path.
pub fn is_object_name(name: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    name.len() <= 253 && name.starts_with(is_plain) && name.chars().all(|c| is_plain(c) || c == '-' || c == '.')
}

#[cfg(test)]
mod tests;
