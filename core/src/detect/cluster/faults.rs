//! From the problems of pods and workloads to their causes: a node, a namespace's quota, or a workload itself.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::pods::{self, PodProblem};
use super::survey::{Key, Survey};
use super::{nodes, services, workloads};
use crate::domain::{Cause, Certainty, ClusterFault, SuspectKind};
use crate::signal::Time;
use crate::system::cluster::Scope;

/// Kubernetes may notice a caller's problem before that of what it calls.
const SLACK: Duration = Duration::from_secs(60);

/// Its culprit is named as Kubernetes names it.
#[derive(Debug, Clone, Default)]
pub struct DetectedFault {
    pub shown: ClusterFault,
    /// From when it is worth an incident. `None` if it never is.
    pub due: Option<Time>,
    /// Up to when it is known to be so.
    pub as_of: Time,
    /// Where its end would show.
    pub scope: Scope,
    /// The workloads that suffer it, by namespace and name.
    pub victims: BTreeSet<(String, String)>,
    /// When the oldest of the pods that have it was made.
    pub oldest_pod: Option<Time>,
    /// The workload that nobody can reach for it, though its pods are well.
    pub cuts_off: Option<(String, String)>,
}

impl DetectedFault {
    pub fn is_due(&self) -> bool {
        self.due.is_some_and(|due| due <= self.as_of)
    }

    pub fn is_of(&self, (namespace, name): Key) -> bool {
        self.shown.kind == SuspectKind::Service && self.shown.namespace == namespace && self.shown.culprit == name
    }

    pub fn add_victim(&mut self, key: Key, survey: &Survey) {
        self.victims.insert((key.0.into(), key.1.into()));
        self.shown.is_outage |= survey.groups.get(&key).is_some_and(|group| group.ready() == 0);
    }
}

/// By workload.
pub type PodProblems<'s, 'v> = BTreeMap<Key<'v>, Vec<PodProblem<'s, 'v>>>;

pub fn find(survey: &Survey) -> Vec<DetectedFault> {
    let mut problems = PodProblems::new();
    for (key, group) in &survey.groups {
        let own: Vec<_> = workloads::pods_in_doubt(group).filter_map(|pod| pods::problem(pod, survey)).collect();
        if !own.is_empty() {
            problems.insert(*key, own);
        }
    }
    let mut faults = nodes::faults(survey, &mut problems);
    let explained: BTreeSet<_> = faults.iter().flat_map(|fault| fault.victims.clone()).collect();
    let mut needs = BTreeMap::new();
    for (key, group) in &survey.groups {
        let own = problems.remove(key).unwrap_or_default();
        if own.is_empty() && explained.contains(&(key.0.into(), key.1.into())) {
            continue;
        }
        if !own.is_empty() && own.iter().all(|problem| problem.kind.may_be_inherited()) {
            needs.insert(*key, services::callees(*key, survey));
        } else if let Some(webhook) = workloads::failing_webhook(*key, group, survey) {
            needs.insert(*key, vec![services::workload_behind(webhook, survey)]);
        }
        faults.extend(workloads::fault(*key, group, &own, survey));
    }
    faults.extend(services::faults(survey));
    faults.extend(workloads::overdrawn_quotas(survey));
    let mut faults = merged(faults);
    // A victim may in turn explain its own callers.
    while needs.extract_if(.., |caller, needed| blame_dependency(*caller, needed, &mut faults, survey)).count() > 0 {}
    faults
}

/// One for each object, as its plainest tells it.
fn merged(mut faults: Vec<DetectedFault>) -> Vec<DetectedFault> {
    faults.sort_by_cached_key(|it| {
        (it.shown.object.clone(), !it.is_due(), std::cmp::Reverse(it.shown.certainty), it.shown.since)
    });
    faults.dedup_by(|other, first| {
        let is_same = other.shown.object == first.shown.object;
        if is_same {
            first.victims.append(&mut other.victims);
            first.shown.is_outage |= other.shown.is_outage;
        }
        is_same
    });
    faults
}

/// A workload that ails while something that it needs is down suffers that one's fault. Returns whether it does.
fn blame_dependency<'v>(
    caller: Key<'v>,
    needed: &[Key<'v>],
    faults: &mut Vec<DetectedFault>,
    survey: &Survey<'v>,
) -> bool {
    let Some(own) = faults.iter().position(|fault| fault.is_of(caller) && fault.shown.is_of_pods) else {
        return false;
    };
    let ClusterFault { since, cause: own_cause, certainty, .. } = faults[own].shown;
    let explains = |(index, fault): &(usize, &DetectedFault)| {
        let is_sure = fault.due.is_some() && fault.shown.certainty >= Certainty::Likely;
        // What may be meant, or may pass, is no excuse for a caller that broke by its own change, or that broke first.
        let may_be_why = own_cause != Cause::Change && (fault.due.is_none() || fault.shown.since <= since + SLACK);
        let is_down = |callee: &Key| {
            let is_victim = fault.victims.contains(&(callee.0.into(), callee.1.into()));
            let is_out_of_reach = survey.groups.get(callee).is_some_and(|group| group.ready() == 0)
                || fault.cuts_off.as_ref().is_some_and(|it| (&*it.0, &*it.1) == *callee);
            (fault.is_of(*callee) && fault.shown.is_outage) || ((is_victim || fault.is_of(*callee)) && is_out_of_reach)
        };
        *index != own && (is_sure || may_be_why) && needed.iter().any(is_down)
    };
    let found = faults.iter().enumerate().filter(explains).max_by_key(|(_, fault)| fault.shown.certainty);
    let Some((index, _)) = found else { return false };
    let victims = std::mem::take(&mut faults[own].victims);
    let due = faults[own].due;
    // Its victim shows that it matters.
    let cause = &mut faults[index];
    cause.due = cause.due.into_iter().chain(due).min();
    cause.shown.certainty = cause.shown.certainty.max(certainty);
    cause.victims.extend(victims);
    cause.add_victim(caller, survey);
    faults.remove(own);
    true
}
