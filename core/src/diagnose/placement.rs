//! Whether the instances that suffer are those on one node, or in one zone.

use std::collections::{BTreeMap, BTreeSet};

use super::Window;
use crate::domain::{Cause, Clue, Evidence, InstanceEvidence, Scope, Suspect, SuspectKind, Symptom};
use crate::signal::Kind;

/// A node or a zone, and the services whose instances suffer there and nowhere else.
pub struct Site<'e> {
    pub name: &'e str,
    pub services: BTreeSet<&'e str>,
}

/// Only an instance that fares worse than its peers counts, since a service that suffers as a whole does so everywhere.
/// One such instance says nothing of its site, and nor do a few among many that are well.
pub fn troubled_site<'e>(
    evidence: &'e Evidence,
    window: &Window,
    site_of: fn(&InstanceEvidence) -> &str,
) -> Option<Site<'e>> {
    let is_harmed = |instance: &&InstanceEvidence| {
        let is_it = |scope: &Scope| matches!(scope, Scope::Instance(name) if *name == instance.name);
        window.harms.iter().any(|harm| harm.service == instance.service && is_it(&harm.scope))
    };
    let harmed: Vec<_> = evidence.instances.iter().filter(is_harmed).collect();
    let name = site_of(harmed.first()?);
    if name.is_empty() || harmed.len() < 2 || harmed.iter().any(|instance| site_of(instance) != name) {
        return None;
    }
    let mut there = BTreeMap::<&str, (usize, bool)>::new();
    for instance in &evidence.instances {
        let (count, has_peers_elsewhere) = there.entry(&instance.service).or_default();
        if site_of(instance) == name { *count += 1 } else { *has_peers_elsewhere = true }
    }
    let comparable: usize = there.values().filter(|(_, has_peers)| *has_peers).map(|(count, _)| count).sum();
    let services: BTreeSet<&str> = harmed.iter().map(|instance| instance.service.as_str()).collect();
    let have_peers = services.iter().all(|service| there.get(service).is_some_and(|(_, has_peers)| *has_peers));
    (have_peers && 2 * harmed.len() > comparable).then_some(Site { name, services })
}

/// Different services have nothing in common on a node but the node.
pub fn node_suspect(node: &Site, window: &Window) -> Option<Suspect> {
    if node.services.len() < 2 {
        return None;
    }
    let onset = window.onset?;
    let is_failing = window.harms.iter().any(|harm| harm.symptom == Symptom::Failures);
    let cause = if is_failing { Cause::Errors } else { Cause::Latency };
    let services = Vec::from_iter(node.services.iter().copied()).join(", ");
    let summary = format!("the instances of {services} suffer on it, and their peers on other nodes do not");
    let evidence = vec![Clue { summary, cause, kind: Kind::Span, onset, ..Clue::default() }];
    Some(Suspect { service: node.name.into(), kind: SuspectKind::Node, cause, onset, evidence, ..Suspect::default() })
}
