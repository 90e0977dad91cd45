//! Requests that cannot reach pods which are well: a Service that misses them, or a variable that misses the Service.

use std::collections::BTreeSet;
use std::time::Duration;

use super::faults::DetectedFault;
use super::survey::{Key, Observed, Survey, WorkloadGroup, in_namespace};
use super::workloads::{blank, full_text, of_quota};
use crate::domain::{Cause, Certainty, ClusterFault};
use crate::signal::Time;
use crate::system::cluster::objects::{Labels, Peer, Port, Service, ServicePort, Wiring};
use crate::system::cluster::{DNS_LABEL, SYSTEM_NAMESPACE, Scope};

/// A Service and its workload are seldom applied in the same instant.
const APPLIED_WITHIN: Duration = Duration::from_secs(30);
/// A variable that has long named what is not there belongs to a feature that is not in use.
const RECENT: Duration = Duration::from_secs(1800);

fn selects(selector: &Labels, wiring: &Wiring) -> bool {
    !selector.is_empty() && selector.iter().all(|(key, value)| wiring.labels.get(key) == Some(value))
}

/// Whether one name could be the other, mistyped or with a word added.
fn are_alike(one: &str, other: &str) -> bool {
    let is_a_stem = |long: &str, stem: &str| long.strip_prefix(stem).is_some_and(|rest| rest.starts_with(['-', '_']));
    is_a_stem(one, other) || is_a_stem(other, one) || strsim::damerau_levenshtein(one, other) <= one.len().div_ceil(6)
}

fn labels_text<'l>(labels: impl IntoIterator<Item = (&'l String, &'l String)>) -> String {
    labels.into_iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(",")
}

/// The workload that a Service leads to. The one of its own name spares a search.
fn behind<'s, 'v>(service: &Observed<'v, Service>, survey: &'s Survey<'v>) -> Option<(Key<'v>, &'s WorkloadGroup<'v>)> {
    let key = (service.id.namespace.as_str(), service.id.name.as_str());
    let namesake = survey.groups.get(&key).map(|group| (key, group));
    let mut all = namesake.into_iter().chain(in_namespace(&survey.groups, key.0));
    all.find(|(_, group)| group.wirings().any(|wiring| selects(&service.selector, wiring)))
}

fn service_of<'v>(peer: &'v Peer, caller: Key<'v>) -> Key<'v> {
    (if peer.namespace.is_empty() { caller.0 } else { &peer.namespace }, &peer.service)
}

fn peers<'v>(group: &WorkloadGroup<'v>) -> &'v [Peer] {
    group.wirings().next().map_or(&[], |wiring| &wiring.peers)
}

pub fn workload_behind<'v>(service: Key<'v>, survey: &Survey<'v>) -> Key<'v> {
    survey.services.get(&service).and_then(|it| behind(it, survey)).map_or(service, |(key, _)| key)
}

/// The workloads that a workload's variables point at, and the cluster's DNS, which every pod needs.
pub fn callees<'v>(caller: Key<'v>, survey: &Survey<'v>) -> Vec<Key<'v>> {
    let services = survey.groups.get(&caller).map(peers).unwrap_or_default().iter().map(|it| service_of(it, caller));
    let is_dns = |wiring: &Wiring| wiring.labels.get(DNS_LABEL.0).is_some_and(|value| value == DNS_LABEL.1);
    // One that is scaled to zero has been replaced by another.
    let dns =
        in_namespace(&survey.groups, SYSTEM_NAMESPACE).filter(|(_, it)| it.wanted() > 0 && it.wirings().any(is_dns));
    let all = services.map(|service| workload_behind(service, survey)).chain(dns.map(|(key, _)| key));
    all.filter(|callee| *callee != caller).collect()
}

pub fn faults(survey: &Survey) -> Vec<DetectedFault> {
    let selecting = survey.services.values().filter(|service| !service.selector.is_empty());
    let mut faults = Vec::new();
    let mut lost = Vec::new();
    let mut reached = BTreeSet::new();
    for service in selecting {
        match behind(service, survey) {
            Some((key, group)) => {
                reached.insert(key);
                faults.extend(missed_port(service, key, group, survey));
            }
            None if survey.served.contains(&(service.id.namespace.as_str(), service.id.name.as_str())) => {}
            None => lost.push(service),
        }
    }
    faults.extend(lost.into_iter().filter_map(|service| missed_pods(service, &reached, survey)));
    for (key, group) in survey.groups.iter().filter(|(_, group)| group.wanted() > 0) {
        faults.extend(peers(group).iter().filter_map(|peer| missed_service(peer, *key, group, survey)));
    }
    faults
}

fn of_service(
    service: &Observed<Service>,
    key: Key,
    group: &WorkloadGroup,
    brief: &str,
    detail: &str,
) -> DetectedFault {
    let blank = blank(key, group);
    let since = service.written.unwrap_or(service.changed);
    let shown = ClusterFault {
        object: service.id.to_string(),
        cause: Cause::Configuration,
        certainty: Certainty::Plain,
        brief: brief.into(),
        summary: format!("{}: {detail}.", service.id),
        since,
        is_outage: true,
        is_of_pods: false,
        ..blank.shown
    };
    // A pod's label may move, as when a database fails over.
    let relabelled = group.pods.iter().filter(|pod| pod.was_altered).map(|pod| pod.changed);
    let last_change = relabelled.chain(group.workload.iter().map(|it| it.created)).fold(since, Time::max);
    let as_of = service.as_of.min(blank.as_of);
    DetectedFault { shown, due: Some(last_change + APPLIED_WITHIN), as_of, scope: Scope::of(service.id), ..blank }
}

/// A Service with no workload near it is a leftover, or waits for one.
fn missed_pods<'v>(
    service: &Observed<'v, Service>,
    reached: &BTreeSet<Key<'v>>,
    survey: &Survey<'v>,
) -> Option<DetectedFault> {
    let (namespace, name) = (service.id.namespace.as_str(), service.id.name.as_str());
    let running = in_namespace(&survey.groups, namespace).filter(|(_, group)| group.ready() > 0);
    let unreached = running.clone().filter(|(key, _)| !reached.contains(key));
    let is_named_alike = |(key, _): &(Key, &WorkloadGroup)| {
        are_alike(name, key.1) || service.selector.values().any(|value| are_alike(value, key.1))
    };
    let namesake = running.clone().find(|(key, _)| key.1 == name);
    let (key, group) = namesake.or_else(|| unreached.clone().find(is_named_alike))?;
    let labels = &group.wirings().next()?.labels;
    let compared = labels_text(labels.iter().filter(|(key, _)| service.selector.contains_key(*key)));
    let detail = format!(
        "its `spec.selector` {} matches no pod, and those of {} have {}. Correct the selector",
        labels_text(&service.selector),
        group.title(key),
        if compared.is_empty() { labels_text(labels) } else { compared }
    );
    let mut fault = of_service(service, key, group, "its Service selects no pod", &detail);
    fault.shown.is_outage = key.1 == name;
    Some(fault)
}

fn port_text(port: &Port) -> String {
    if port.number == 0 {
        format!("{}/{}", port.name, port.protocol)
    } else {
        format!("{}/{}", port.number, port.protocol)
    }
}

fn hits(port: &ServicePort, wiring: &Wiring) -> bool {
    let target = &port.target;
    let is_it = |own: &Port| if target.number == 0 { own.name == target.name } else { own.number == target.number };
    wiring.ports.iter().any(|own| is_it(own) && own.protocol == target.protocol)
}

/// A pod may listen where it does not say so. So a number is only known to miss if nothing reaches what it does say.
fn missed_port<'v>(
    service: &Observed<'v, Service>,
    key: Key<'v>,
    group: &WorkloadGroup<'v>,
    survey: &Survey<'v>,
) -> Option<DetectedFault> {
    let wirings = group.wirings().filter(|wiring| selects(&service.selector, wiring));
    let is_hit = |port: &ServicePort| wirings.clone().any(|wiring| hits(port, wiring));
    let missed = service.ports.iter().find(|port| !is_hit(port))?;
    let declared = &wirings.clone().next()?.ports;
    let is_by_name = missed.target.number == 0;
    if service.is_only_a_name || group.wanted() == 0 || (declared.is_empty() && !is_by_name) {
        return None;
    }
    let selects_it = |other: &Service| wirings.clone().any(|wiring| selects(&other.selector, wiring));
    let mut siblings = in_namespace(&survey.services, key.0).filter(|(_, other)| selects_it(other));
    let is_plain = if is_by_name {
        !service.ports.iter().any(is_hit)
    } else {
        !siblings.any(|(_, other)| !other.is_only_a_name && other.ports.iter().any(is_hit))
    };
    let declared = declared.iter().map(port_text).collect::<Vec<_>>().join(", ");
    let detail = format!(
        "its port {} has the `targetPort` {}, and the pods of {} declare {}. Correct the `targetPort` or its `protocol`",
        missed.number,
        port_text(&missed.target),
        group.title(key),
        if declared.is_empty() { "none" } else { &declared }
    );
    let mut fault = of_service(service, key, group, "its Service misses its port", &detail);
    if !is_plain {
        fault.due = None;
        fault.shown.certainty = Certainty::Possible;
        fault.shown.is_outage = false;
    }
    Some(fault)
}

/// A variable may be unused, so none of these opens an incident until a caller suffers.
fn missed_service<'v>(
    peer: &'v Peer,
    caller: Key<'v>,
    group: &WorkloadGroup<'v>,
    survey: &Survey<'v>,
) -> Option<DetectedFault> {
    let wanted = service_of(peer, caller);
    let variable = &peer.variable;
    let rolled_out = group.pods.iter().map(|pod| pod.created).max().unwrap_or(group.as_of());
    let hint = |key: Key<'v>, group: &WorkloadGroup, certainty, brief: &str, detail: String| {
        let blank = blank(key, group);
        let since =
            if key == caller { rolled_out } else { group.workload.as_ref().map_or(rolled_out, |it| it.changed) };
        let shown = ClusterFault {
            cause: Cause::Configuration,
            certainty,
            brief: brief.into(),
            summary: format!("{}: {detail}.", blank.shown.object),
            since,
            is_outage: false,
            is_of_pods: key == caller,
            ..blank.shown
        };
        DetectedFault { shown, ..blank }
    };
    let Some(service) = survey.services.get(&wanted) else {
        // Services may not be among what is seen of that namespace.
        let known = in_namespace(&survey.services, wanted.0).map(|(key, _)| key.1);
        known.clone().next()?;
        if wanted != caller
            && let Some(callee) = survey.groups.get(&wanted)
        {
            let cuts_off = Some((wanted.0.into(), wanted.1.into()));
            if let Some(full) = survey.full_quota(wanted.0, &["services"]) {
                let fault = of_quota(wanted, "has no Service", &full_text(full), full.0.changed, survey);
                return Some(DetectedFault { due: None, cuts_off, ..fault });
            }
            let detail = format!("it has no Service, though {variable} of {} points at one. Create it", caller.1);
            return Some(DetectedFault {
                cuts_off,
                ..hint(wanted, callee, Certainty::Likely, "it has no Service", detail)
            });
        }
        let meant = known.clone().find(|name| are_alike(wanted.1, name));
        let certainty = match meant {
            Some(_) => Certainty::Likely,
            None if group.as_of().since(rolled_out) < RECENT => Certainty::Possible,
            None => return None,
        };
        let advice = meant.map_or("Correct it".into(), |meant| format!("It may mean {meant}"));
        let detail = format!("its variable {variable} points at {}, and there is no such Service. {advice}", wanted.1);
        return Some(hint(caller, group, certainty, "it points at no Service", detail));
    };
    if let Some(port) =
        peer.port.filter(|port| !service.is_only_a_name && service.ports.iter().all(|it| it.number != *port))
    {
        let ports = service.ports.iter().map(|port| port.number.to_string()).collect::<Vec<_>>().join(", ");
        let detail = format!(
            "its variable {variable} points at port {port} of {}, which has {ports}. Correct either",
            service.id
        );
        // Whichever was changed last is likelier the one that is wrong.
        let changed = if service.written > Some(rolled_out) { behind(service, survey) } else { None };
        return Some(match changed {
            Some((key, callee)) => {
                let detail = format!(
                    "its `spec.ports` are {ports}, and {variable} of {} points at {port}. Correct either",
                    caller.1
                );
                DetectedFault { due: None, ..of_service(service, key, callee, "its Service lacks a port", &detail) }
            }
            None => hint(caller, group, Certainty::Likely, "it points at a closed port", detail),
        });
    }
    let has_no_workload = !survey.groups.contains_key(&wanted) && !survey.served.contains(&wanted);
    if has_no_workload && !service.selector.is_empty() && behind(service, survey).is_none() {
        let detail =
            format!("no pod is behind it, though {variable} of {} points at it. Deploy its workload", caller.1);
        let mut fault = of_service(service, wanted, &WorkloadGroup::default(), "it has no workload", &detail);
        fault.due = None;
        fault.shown.certainty = Certainty::Likely;
        fault.shown.is_outage = false;
        return Some(fault);
    }
    let (key, callee) =
        survey.groups.get_key_value(&wanted).filter(|(_, it)| it.workload.is_some() && it.wanted() == 0)?;
    let detail = format!("its `spec.replicas` is 0, though {variable} of {} points at it. Scale it up", caller.1);
    Some(hint(*key, callee, Certainty::Likely, "it is scaled to zero", detail))
}
