//! Who calls whom.

use std::collections::{BTreeMap, BTreeSet};

use super::Call;

type Edges<'c> = BTreeMap<&'c str, Vec<&'c str>>;

#[derive(Default)]
pub struct Graph<'c> {
    callers: Edges<'c>,
    callees: Edges<'c>,
}

impl<'c> Graph<'c> {
    pub fn new(calls: impl IntoIterator<Item = &'c Call>) -> Graph<'c> {
        let mut graph = Graph::default();
        for Call { caller, callee } in calls.into_iter().collect::<BTreeSet<_>>() {
            graph.callers.entry(callee).or_default().push(caller);
            graph.callees.entry(caller).or_default().push(callee);
        }
        graph
    }

    pub fn callers(&self, service: &str) -> &[&'c str] {
        self.callers.get(service).map_or(&[], Vec::as_slice)
    }

    pub fn callees(&self, service: &str) -> &[&'c str] {
        self.callees.get(service).map_or(&[], Vec::as_slice)
    }

    /// Whether any call of it, or to it, is known.
    pub fn knows(&self, service: &str) -> bool {
        self.callers.contains_key(service) || self.callees.contains_key(service)
    }

    /// The service itself, then all that depend on it, each with its distance.
    pub fn dependants(&self, service: &'c str) -> Vec<(&'c str, i32)> {
        breadth_first(&self.callers, service)
    }

    /// The service itself, then all that it depends on.
    pub fn dependencies(&self, service: &'c str) -> Vec<(&'c str, i32)> {
        breadth_first(&self.callees, service)
    }
}

fn breadth_first<'c>(edges: &Edges<'c>, start: &'c str) -> Vec<(&'c str, i32)> {
    let mut reached = vec![(start, 0)];
    let mut seen = BTreeSet::from([start]);
    let mut next = 0;
    while let Some(&(service, distance)) = reached.get(next) {
        reached.extend(
            edges
                .get(service)
                .into_iter()
                .flatten()
                .filter(|other| seen.insert(other))
                .map(|other| (*other, distance + 1)),
        );
        next += 1;
    }
    reached
}
