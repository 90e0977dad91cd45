//! A pod, and the template of one.

use serde_json::Value as Json;

use super::objects::{MAX_ITEMS, changed_at, condition, labels, number, protocol};
use super::workload_of;
use crate::domain::{is_object_name, quantity};
use crate::ingest::formats::pick::Pick;
use crate::signal::is_secret_name;
use crate::system::cluster::objects::{
    Container, Exit, Owner, Peer, Pod, PodPhase, Port, Requirement, Resources, SchedulingNeeds, Status, Wiring,
};
use crate::system::cluster::{SYSTEM_NAMESPACE, of_replica_set};

const PROBES: [&str; 3] = ["/readinessProbe", "/livenessProbe", "/startupProbe"];
/// How the name of a variable that holds an address ends.
const ADDRESS_WORDS: [&str; 8] = ["ADDR", "ADDRESS", "HOST", "HOSTNAME", "URL", "URI", "ENDPOINT", "SERVER"];
const REQUIRED_TERMS: &str =
    "/spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution/nodeSelectorTerms";

/// What runs a pod, and the name of its workload.
pub fn owner_of(pod: &Json) -> (Owner, &str) {
    let own = pod.text("/metadata/name");
    let owner = pod.at("/metadata/ownerReferences/0");
    match (owner.text("/kind"), owner.text("/name")) {
        ("", _) => (Owner::Nobody, workload_of("Pod", own)),
        ("ReplicaSet", name) => (Owner::Controller, of_replica_set(name)),
        ("DaemonSet", name) => (Owner::DaemonSet, name),
        ("Job" | "Workflow" | "TaskRun", name) => (Owner::Job, workload_of("Job", name)),
        ("Node", node) => (Owner::Node, own.strip_suffix(node).map_or(own, |stem| stem.trim_end_matches('-'))),
        (_, name) => (Owner::Controller, name),
    }
}

/// Whether it is one of those that make a node work, as kube-proxy and the network plugin do.
pub fn is_part_of_node(pod: &Json) -> bool {
    let is_critical = pod.at("/spec/priorityClassName") == "system-node-critical";
    matches!(owner_of(pod).0, Owner::DaemonSet | Owner::Node)
        && (is_critical || pod.at("/metadata/namespace") == SYSTEM_NAMESPACE)
}

pub(super) fn read(json: &Json) -> (Status, &str) {
    let (ready, scheduled) = (condition(json, "Ready"), condition(json, "PodScheduled"));
    let phase = match json.text("/status/phase") {
        _ if json.at("/metadata/deletionTimestamp").is_string() => PodPhase::Ended,
        "Succeeded" | "Failed" => PodPhase::Ended,
        "Running" | "Unknown" => PodPhase::Running,
        _ if scheduled.at("/reason") == "SchedulingGated" => PodPhase::Gated,
        _ => PodPhase::Pending,
    };
    let statuses = json.list("/status/initContainerStatuses").iter().chain(json.list("/status/containerStatuses"));
    let statuses = statuses.take(MAX_ITEMS);
    let node = json.text("/spec/nodeName");
    let (owner, workload) = owner_of(json);
    let is_unplaced = node.is_empty() && phase == PodPhase::Pending && statuses.clone().next().is_none();
    let revision = [
        "/metadata/labels/pod-template-hash",
        "/metadata/labels/controller-revision-hash",
        "/metadata/ownerReferences/0/name",
    ];
    let pod = Pod {
        wiring: wiring(json),
        owner,
        workload: workload.into(),
        revision: json.first_text(&revision).into(),
        node: node.into(),
        phase,
        is_ready: ready.at("/status") == "True",
        readiness_changed: changed_at(ready),
        containers: statuses.clone().map(|status| container(status, json)).collect(),
        starts_within: json.list("/spec/containers").iter().map(starts_within).max().unwrap_or(0),
        is_part_of_node: is_part_of_node(json),
        needs: is_unplaced.then(|| needs(json).into()),
    };
    // What a container wrote as it ended is its own output, and may be anything.
    let messages = statuses.flat_map(|status| {
        let failed_to_start = Some(status.at("/lastState/terminated")).filter(|it| it.at("/reason") == "StartError");
        [failed_to_start.map_or("", |it| it.text("/message")), status.text("/state/waiting/message")]
    });
    let message = messages.chain([scheduled.text("/message"), ready.text("/message")]).find(|it| !it.is_empty());
    (Status::Pod(pod.into()), message.unwrap_or_default())
}

fn specs(pod: &Json) -> impl Iterator<Item = &Json> {
    pod.list("/spec/containers").iter().chain(pod.list("/spec/initContainers"))
}

fn container(status: &Json, pod: &Json) -> Container {
    let name = status.text("/name");
    let spec = specs(pod).find(|spec| spec.at("/name") == name).unwrap_or(&Json::Null);
    let is_init = pod.list("/spec/initContainers").iter().any(|spec| spec.at("/name") == name);
    let ended = status.pointer("/state/terminated").or(status.pointer("/lastState/terminated"));
    let exit = ended.map(|ended| Exit {
        reason: ended.text("/reason").into(),
        status: number(ended.at("/exitCode")).unwrap_or(0),
        started: ended.first_time(&["/startedAt"]),
        finished: ended.first_time(&["/finishedAt"]),
    });
    Container {
        name: name.into(),
        image: spec.at("/image").as_str().unwrap_or(status.text("/image")).into(),
        memory_limit: spec.text("/resources/limits/memory").into(),
        waiting: status.text("/state/waiting/reason").into(),
        running_since: status.pointer("/state/running").map(|running| running.first_time(&["/startedAt"])),
        restarts: number(status.at("/restartCount")).unwrap_or(0),
        exit: exit.filter(|exit| !is_init || exit.status != 0),
    }
}

fn starts_within(container: &Json) -> u32 {
    let field = |pointer: &str, default: u32| number(container.at(pointer)).unwrap_or(default);
    let tries = if container.at("/startupProbe").is_null() { 0 } else { field("/startupProbe/failureThreshold", 3) };
    let delay = field("/readinessProbe/initialDelaySeconds", 0).max(field("/startupProbe/initialDelaySeconds", 0));
    tries.saturating_mul(field("/startupProbe/periodSeconds", 10)).saturating_add(delay)
}

pub(super) fn resources(json: &Json) -> Resources {
    let amount = |pointer: &str| quantity::read(json.at(pointer)).unwrap_or_default();
    Resources {
        millicores: (amount("/cpu") * 1e3).round() as u32,
        mebibytes: (amount("/memory") / quantity::MIB) as u32,
    }
}

fn needs(pod: &Json) -> SchedulingNeeds {
    let scheduled = condition(pod, "PodScheduled");
    let each = pod.list("/spec/containers").iter().map(|container| resources(container.at("/resources/requests")));
    let requests = each.fold(Resources::default(), |sum, own| Resources {
        millicores: sum.millicores.saturating_add(own.millicores),
        mebibytes: sum.mebibytes.saturating_add(own.mebibytes),
    });
    let selector = labels(pod.at("/spec/nodeSelector")).into_iter();
    let selector: Vec<_> =
        selector.map(|(label, value)| Requirement { label, one_of: vec![value], is_negated: false }).collect();
    let term = |term: &Json| {
        let own = term.list("/matchExpressions").iter().chain(term.list("/matchFields")).take(MAX_ITEMS);
        own.filter_map(requirement).chain(selector.clone()).collect::<Vec<_>>()
    };
    let mut node_terms: Vec<_> = pod.list(REQUIRED_TERMS).iter().take(MAX_ITEMS).map(term).collect();
    if node_terms.is_empty() && !selector.is_empty() {
        node_terms.push(selector);
    }
    let claims = pod.list("/spec/volumes").iter().filter_map(|it| it.at("/persistentVolumeClaim/claimName").as_str());
    SchedulingNeeds {
        unschedulable_since: (scheduled.at("/status") == "False").then(|| changed_at(scheduled)),
        scheduler: pod.text("/spec/schedulerName").trim_start_matches("default-scheduler").into(),
        requests,
        node_terms,
        volumes: claims.take(MAX_ITEMS).map(String::from).collect(),
    }
}

/// `None` for one that compares numbers, which is taken to be met.
fn requirement(json: &Json) -> Option<Requirement> {
    let is_negated = match json.text("/operator") {
        "In" | "Exists" => false,
        "NotIn" | "DoesNotExist" => true,
        _ => return None,
    };
    let one_of = json.list("/values").iter().take(4 * MAX_ITEMS).map(|value| value.text("").into()).collect();
    Some(Requirement { label: json.text("/key").into(), one_of, is_negated })
}

pub(super) fn wiring(pod: &Json) -> Wiring {
    let declared = specs(pod).flat_map(|container| container.list("/ports")).filter_map(|port| {
        Some(Port {
            name: port.text("/name").into(),
            number: number(port.at("/containerPort"))?,
            protocol: protocol(port),
        })
    });
    let mut ports: Vec<Port> = declared.take(2 * MAX_ITEMS).collect();
    let probes = specs(pod).flat_map(|container| PROBES.map(|probe| container.at(probe)));
    let probed = probes.flat_map(|probe| ["/httpGet/port", "/tcpSocket/port", "/grpc/port"].map(|it| probe.at(it)));
    // A probe alone does not say that there is no other port.
    for number in probed.filter_map(number).take(if ports.is_empty() { 0 } else { MAX_ITEMS }) {
        if ports.iter().all(|port| port.number != number) {
            ports.push(Port { name: String::new(), number, protocol: "TCP".into() });
        }
    }
    let variables = specs(pod).flat_map(|container| container.list("/env"));
    let mut peers: Vec<Peer> =
        variables.filter_map(|it| peer(it.text("/name"), it.text("/value"))).take(MAX_ITEMS).collect();
    peers.dedup();
    Wiring { labels: labels(pod.at("/metadata/labels")), ports, peers }
}

/// Of an address, only its host and port are kept, and only if the host could be a Service.
fn peer(variable: &str, value: &str) -> Option<Peer> {
    let last_word = variable.rsplit(['_', '.', '-']).next()?.to_uppercase();
    if !ADDRESS_WORDS.contains(&last_word.as_str()) || is_secret_name(variable) {
        return None;
    }
    let url = url::Url::parse(&if value.contains("://") { value.into() } else { format!("tcp://{value}") }).ok()?;
    let host = url.host_str().filter(|host| is_object_name(host) && host.starts_with(char::is_alphabetic))?;
    // With a stray `/`, `?` or `#` in a password, the user's name would pass for the host.
    if url.username().is_empty() && value.contains('@') {
        return None;
    }
    let (service, namespace) = match host.split('.').collect::<Vec<_>>()[..] {
        ["localhost" | "true" | "false" | "none"] => return None,
        [service] => (service, ""),
        [service, namespace] | [service, namespace, "svc", ..] => (service, namespace),
        _ => return None,
    };
    Some(Peer { variable: variable.into(), service: service.into(), namespace: namespace.into(), port: url.port() })
}
