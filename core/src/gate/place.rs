//! A tool runs unasked only in the place where the fault was seen.
//!
//! The settings seldom say in full where a tool acts. For each part of the place that they leave open, the fault's
//! value passes only if nothing suggests that the tool's is another.

use super::Facts;
use crate::domain::{Call, Catalog, Graph, Origin};
use crate::signal::{Place, PlacePart, Tier};

/// Why the action may land elsewhere than the fault is.
pub fn doubt(facts: &Facts, catalog: &Catalog) -> Option<String> {
    let service = &facts.incident.service;
    let target = &facts.action.target;
    let mut reached = facts.reach.place.clone();
    if target.name != service.name {
        // The target has a namespace of its own, so that part is judged by the troubled service's settings.
        let own = catalog.get(&service.name);
        let of_workload = own.and_then(|it| it.workload.as_ref()).map(|workload| workload.namespace.as_str());
        let own = own.map(|it| it.place()).unwrap_or_default().or(&Place::new("", "", of_workload.unwrap_or_default()));
        let elsewhere = reached.or(&target.place).namespace;
        if !elsewhere.is_empty() && elsewhere != service.place.namespace {
            if !service.place.namespace.is_empty() && !is_linked(facts, catalog) {
                return Some(format!("nothing links {service} to {} in the namespace {elsewhere}", target.name));
            }
            if service.place.tier().zip(Tier::of(&elsewhere)).is_some_and(|(ours, theirs)| ours != theirs) {
                return Some(format!(
                    "the fault is in {}, and {} in the namespace {elsewhere}",
                    service.place, target.name
                ));
            }
            reached.namespace.clear();
        }
        reached = reached.or(&own);
    }
    let mut open = Place::PARTS.into_iter().filter(|part| !facts.reach.follows.contains(part));
    open.find_map(|part| doubt_of_part(part, &reached, facts))
}

fn is_linked(facts: &Facts, catalog: &Catalog) -> bool {
    let incident = facts.incident;
    let target = &facts.action.target;
    let declared: Vec<Call> = Call::declared(catalog).collect();
    let graph = Graph::new(declared.iter().chain(facts.learned_calls));
    let near = [graph.dependencies(&incident.service.name), graph.dependants(&incident.service.name)].concat();
    facts.is_runbook_step
        || incident.conditions.iter().any(|watched| watched.condition.service == *target)
        || near.iter().any(|(name, _)| *name == target.name)
}

fn doubt_of_part(part: PlacePart, reached: &Place, facts: &Facts) -> Option<String> {
    let tool = &facts.action.tool;
    let service = &facts.incident.service;
    let (seen, declared) = (service.place.get(part), reached.get(part));
    if !seen.is_empty() && !declared.is_empty() {
        return (seen != declared).then(|| format!("the fault is in the {part} {seen}, and {tool} acts in {declared}"));
    }
    // Only a service that this part alone could tell from the troubled one.
    let is_rival = |other: &&Place| {
        let is_told_apart = |by: &PlacePart| {
            let (ours, theirs) = (service.place.get(*by), other.get(*by));
            let is_settled = !reached.get(*by).is_empty() || facts.reach.follows.contains(by);
            *by != part && is_settled && !ours.is_empty() && !theirs.is_empty() && ours != theirs
        };
        other.get(part) != seen && !Place::PARTS.iter().any(is_told_apart)
    };
    let mut rivals = facts.namesakes.iter().filter(is_rival);
    let name = &service.name;
    let tier = service.place.tier();
    if seen.is_empty() {
        let fits = |other: &&Place| other.narrows(&service.place);
        return (rivals.filter(fits).count() > 1)
            .then(|| format!("the fault names no {part}, and {name} runs in several"));
    }
    // People give an environment, its cluster and its namespace one name.
    if reached.values().iter().any(|word| word.eq_ignore_ascii_case(seen)) {
        return None;
    }
    let is_production = |place: &Place| place.values().into_iter().any(|word| Tier::of(word) == Some(Tier::Production));
    let is_doubtful = match Tier::of(seen) {
        Some(Tier::PreProduction) if is_production(reached) || is_production(&service.place) => true,
        // Alerts of all places pass through one router, so this one is no sign that Sentinel's tools are there.
        Some(Tier::PreProduction) if facts.incident.origin == Origin::Alert && reached.is_unstated() => true,
        Some(Tier::Production) if reached.tier() == Some(Tier::PreProduction) => true,
        // One API server is reached, and alerts come from many.
        Some(Tier::PreProduction) | None if part == PlacePart::Cluster && facts.reach.is_in_one_cluster => true,
        // A tool that names no place is taken to be production's, if only one place is that.
        _ if tier == Some(Tier::Production) => rivals.any(|other| other.tier() != Some(Tier::PreProduction)),
        _ => rivals.next().is_some(),
    };
    is_doubtful.then(|| {
        format!("the fault is in the {part} {seen}, and nothing says that {tool} acts there; set service.{name}.{part}")
    })
}
