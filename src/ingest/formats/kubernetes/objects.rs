//! Kubernetes objects, reduced to what shows whether they work.

use serde::Deserialize;
use serde_json::Value as Json;

use super::{EVENT_TIMES, pods, subject};
use crate::domain::{ObjectKind, ObjectRef};
use crate::ingest::formats::pick::Pick;
use crate::signal::{Signal, Time};
use crate::system::cluster::Update;
use crate::system::cluster::objects::{
    Claim, Labels, Node, NodeCondition, Object, Port, QuotaLine, Service, ServicePort, Status, Workload,
};

/// Of each list, and of an object's labels together, so that it fits one attribute.
pub(super) const MAX_ITEMS: usize = 24;
const MAX_LABEL_BYTES: usize = 8 << 10;
/// The gravest first, each with the status that is as it should be.
const NODE_CONDITIONS: [(&str, &str); 5] = [
    ("Ready", "True"),
    ("NetworkUnavailable", "False"),
    ("DiskPressure", "False"),
    ("MemoryPressure", "False"),
    ("PIDPressure", "False"),
];

/// How an object came to be seen.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Sight {
    Pulled,
    Changed,
    Deleted,
}

/// `None` for an Event, which has a Signal of its own kind. Of a kind that says nothing of health, only the name is kept.
pub fn signal(json: &Json, sight: Sight) -> Option<Signal> {
    let kind = match json.text("/kind") {
        _ if subject(json).is_some() => return None,
        "Endpoints" => Some(ObjectKind::EndpointSlice),
        _ => ObjectKind::deserialize(json.at("/kind")).ok(),
    };
    let (namespace, name) = (json.text("/metadata/namespace"), json.text("/metadata/name"));
    let read = kind.and_then(|kind| Some((kind, status(kind, json)?)));
    let update = match read {
        None => Update::Other,
        Some((kind, (status, message))) => {
            let id = ObjectRef { namespace: namespace.into(), kind, name: name.into() };
            let object = |id| Object { id, created: created(json), message: message.trim().into(), status };
            match sight {
                Sight::Pulled => Update::Pulled(object(id)),
                Sight::Changed => Update::Changed(object(id)),
                Sight::Deleted => Update::Deleted(id),
            }
        }
    };
    let kind = kind.map_or(json.text("/kind"), |kind| kind.as_str());
    Some(update.into_signal(&format!("{kind} {}", super::qualified(namespace, name))))
}

fn created(json: &Json) -> Time {
    json.first_time(&["/metadata/creationTimestamp"])
}

/// The latest time that it records, which is as near to when it was read as it can tell.
pub fn last_written(json: &Json) -> Time {
    let conditions = json.list("/status/conditions").iter();
    let of_conditions = conditions.map(|it| it.first_time(&["/lastHeartbeatTime", "/lastTransitionTime"]));
    of_conditions.fold(created(json).max(json.first_time(&EVENT_TIMES)), Time::max)
}

fn status(kind: ObjectKind, json: &Json) -> Option<(Status, &str)> {
    Some(match kind {
        ObjectKind::Deployment | ObjectKind::StatefulSet | ObjectKind::DaemonSet => workload(kind, json),
        ObjectKind::Pod => pods::read(json),
        ObjectKind::Node => node(json),
        ObjectKind::Service => (Status::Service(service(json).into()), ""),
        ObjectKind::EndpointSlice => (endpoints(json), ""),
        ObjectKind::Quota => (Status::Quota(quota_lines(json)), ""),
        ObjectKind::Claim => {
            let is_bound = json.at("/status/phase") == "Bound";
            (Status::Claim(Claim { is_bound, class: json.text("/spec/storageClassName").into() }), "")
        }
        _ => return None,
    })
}

/// The Collector may send a whole number as a fraction or as text.
pub(super) fn number<T: TryFrom<i64>>(json: &Json) -> Option<T> {
    let number = json.as_f64().or_else(|| json.as_str()?.parse().ok())?;
    T::try_from(number as i64).ok()
}

pub(super) fn labels(json: &Json) -> Labels {
    let mut bytes = 0;
    let pairs = json.as_object().into_iter().flatten().map(|(key, value)| (key.clone(), value.text("").to_string()));
    let fits = |(key, value): &(String, String)| {
        bytes += key.len() + value.len() + r#""":"","#.len();
        bytes <= MAX_LABEL_BYTES
    };
    // Node Feature Discovery writes hundreds, which few pods select by.
    let (features, own): (Vec<_>, Vec<_>) = pairs.partition(|(key, _)| key.starts_with("feature.node."));
    own.into_iter().chain(features).take_while(fits).collect()
}

pub(super) fn condition<'j>(json: &'j Json, name: &str) -> &'j Json {
    json.list("/status/conditions").iter().find(|it| it.at("/type") == name).unwrap_or(&Json::Null)
}

pub(super) fn changed_at(condition: &Json) -> Time {
    condition.first_time(&["/lastTransitionTime"])
}

pub(super) fn protocol(port: &Json) -> String {
    port.at("/protocol").as_str().unwrap_or("TCP").into()
}

fn workload(kind: ObjectKind, json: &Json) -> (Status, &str) {
    let count = |field: &str| number(json.at("/status").at(field)).unwrap_or(0);
    let is_daemon_set = kind == ObjectKind::DaemonSet;
    let since =
        |name: &str, status: &str| Some(condition(json, name)).filter(|it| it.at("/status") == status).map(changed_at);
    let is_held = json.at("/spec/paused") == true
        || json.at("/spec/updateStrategy/type") == "OnDelete"
        || number::<u32>(json.at("/spec/updateStrategy/rollingUpdate/partition")) > Some(0);
    let workload = Workload {
        template: pods::wiring(json.at("/spec/template")),
        wanted: if is_daemon_set {
            count("/desiredNumberScheduled")
        } else {
            number(json.at("/spec/replicas")).unwrap_or(1)
        },
        existing: count(if is_daemon_set { "/currentNumberScheduled" } else { "/replicas" }),
        ready: count(if is_daemon_set { "/numberReady" } else { "/readyReplicas" }),
        updated: count(if is_daemon_set { "/updatedNumberScheduled" } else { "/updatedReplicas" }),
        is_held,
        refused_since: since("ReplicaFailure", "True"),
        stuck_since: since("Progressing", "False"),
        unavailable_since: since("Available", "False"),
    };
    (Status::Workload(workload.into()), condition(json, "ReplicaFailure").text("/message"))
}

fn node(json: &Json) -> (Status, &str) {
    let mut all = NODE_CONDITIONS.iter().map(|(name, good)| (*name, condition(json, name), *good));
    let trouble = all.find(|(name, condition, good)| match condition.text("/status") {
        "" => false,
        "Unknown" => *name == "Ready",
        status => status != *good,
    });
    let taints = json.list("/spec/taints").iter().filter(|taint| taint.at("/effect") != "PreferNoSchedule");
    let node = Node {
        labels: labels(json.at("/metadata/labels")),
        is_cordoned: json.at("/spec/unschedulable") == true,
        taints: taints.take(MAX_ITEMS).map(|it| format!("{}:{}", it.text("/key"), it.text("/effect"))).collect(),
        allocatable: json.pointer("/status/allocatable").map(pods::resources),
        trouble: trouble.map(|(name, condition, _)| NodeCondition {
            name: name.into(),
            status: condition.text("/status").into(),
            since: changed_at(condition),
        }),
    };
    (Status::Node(node.into()), trouble.map_or("", |(_, condition, _)| condition.first_text(&["/message", "/reason"])))
}

fn service(json: &Json) -> Service {
    let port = |port: &Json| {
        let own = number(port.at("/port")).unwrap_or(0);
        let target = port.at("/targetPort");
        let (name, number) = match number(target) {
            None if target.is_string() => (target.text(""), 0),
            number => ("", number.filter(|number| *number > 0).unwrap_or(own)),
        };
        ServicePort { number: own, target: Port { name: name.into(), number, protocol: protocol(port) } }
    };
    let writes = json.list("/metadata/managedFields").iter().filter(|it| it.at("/subresource") != "status");
    let is_external = json.at("/spec/type") == "ExternalName";
    Service {
        selector: if is_external { Labels::new() } else { labels(json.at("/spec/selector")) },
        ports: json.list("/spec/ports").iter().take(4 * MAX_ITEMS).map(port).collect(),
        is_only_a_name: is_external || json.at("/spec/clusterIP") == "None",
        written: writes.map(|write| write.first_time(&["/time"])).max().filter(|time| !time.is_unset()),
    }
}

/// From an EndpointSlice, or from the older Endpoints.
fn endpoints(json: &Json) -> Status {
    let of_a_slice = json.list("/endpoints").iter().filter(|it| it.at("/conditions/ready") != false).count();
    let of_subsets: usize = json.list("/subsets").iter().map(|subset| subset.list("/addresses").len()).sum();
    let service = json.first_text(&["/metadata/labels/kubernetes.io~1service-name", "/metadata/name"]).into();
    Status::Endpoints { service, ready: (of_a_slice + of_subsets) as u32 }
}

fn quota_lines(json: &Json) -> Vec<QuotaLine> {
    let text = |quantity: &Json| quantity.as_str().map_or_else(|| quantity.to_string(), String::from);
    let hard = json.at("/status/hard").as_object().into_iter().flatten();
    let line = |(resource, hard): (&String, &Json)| {
        Some(QuotaLine {
            resource: resource.clone(),
            hard: text(hard),
            used: text(json.at("/status/used").get(resource)?),
        })
    };
    hard.filter_map(line).take(2 * MAX_ITEMS).collect()
}
