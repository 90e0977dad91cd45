//! A node that cannot run pods, and the pods that suffer it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::faults::{DetectedFault, PodProblems};
use super::pods::{PodProblem, ProblemKind, quoting};
use super::scheduling;
use super::survey::{Key, Survey};
use crate::domain::{Cause, Certainty, ClusterFault, ObjectKind, SuspectKind};
use crate::signal::Time;
use crate::system::cluster::Scope;
use crate::system::cluster::objects::Owner;

/// A node that is preempted or scaled away is not ready for a while before it is deleted.
const LEAVES_WITHIN: Duration = Duration::from_secs(120);
const JOINS_WITHIN: Duration = Duration::from_secs(600);
/// Its pods are evicted five minutes after it is lost, and their successors are then the ones that find no room.
const DISPLACES_WITHIN: Duration = Duration::from_secs(900);
const SLACK: Duration = Duration::from_secs(60);
const CONTROL_PLANE: [&str; 2] = ["node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"];

/// Takes the problems that they explain out of `problems`.
pub fn faults<'v>(survey: &Survey<'v>, problems: &mut PodProblems<'_, 'v>) -> Vec<DetectedFault> {
    let mut faults = of_conditions(survey, problems);
    faults.extend(of_system_pods(survey, problems));
    faults.extend(of_the_scheduler(survey, problems));
    faults.extend(of_shared_problem(survey, problems));
    faults.extend(of_cordons(survey, problems));
    faults
}

fn fault(node: &str, brief: &str, detail: &str, since: Time, as_of: Time) -> DetectedFault {
    let shown = ClusterFault {
        culprit: node.into(),
        kind: SuspectKind::Node,
        object: format!("Node {node}"),
        cause: Cause::Node,
        certainty: Certainty::Plain,
        brief: brief.into(),
        summary: format!("Node {node}: {brief}; {detail}."),
        since,
        ..ClusterFault::default()
    };
    DetectedFault {
        shown,
        as_of,
        scope: Scope { namespace: String::new(), kind: ObjectKind::Node },
        ..DetectedFault::default()
    }
}

/// One that a pod shows, and not the node itself.
fn shown_by(problem: &PodProblem, node: &str, brief: &str, detail: &str) -> DetectedFault {
    let mut fault = fault(node, brief, detail, problem.since, problem.pod.as_of);
    fault.due = problem.due;
    fault.scope = Scope::of(problem.pod.id);
    fault.shown.certainty = problem.certainty();
    fault
}

fn explain<'s, 'v>(
    fault: &mut DetectedFault,
    survey: &Survey,
    problems: &mut PodProblems<'s, 'v>,
    is_explained: impl Fn(&PodProblem<'s, 'v>) -> bool,
) {
    for (key, own) in problems.iter_mut() {
        if own.extract_if(.., |problem| is_explained(problem)).count() > 0 {
            fault.add_victim(*key, survey);
        }
    }
}

fn all<'t, 's, 'v>(problems: &'t PodProblems<'s, 'v>) -> impl Iterator<Item = (Key<'v>, &'t PodProblem<'s, 'v>)> {
    problems.iter().flat_map(|(key, own)| own.iter().map(|problem| (*key, problem)))
}

/// Whether a sick node could be why, and not only the pod's own template.
fn may_be_the_nodes(problem: &PodProblem) -> bool {
    !matches!(problem.kind, ProblemKind::Image | ProblemKind::Configuration)
}

fn of_conditions<'v>(survey: &Survey<'v>, problems: &mut PodProblems<'_, 'v>) -> Vec<DetectedFault> {
    let mut faults = Vec::new();
    for (name, node) in &survey.nodes {
        let Some(condition) = &node.trouble else { continue };
        let (brief, advice) = match condition.name.as_str() {
            "Ready" => ("it is not ready", "Look at its kubelet and its container runtime, or replace it"),
            "NetworkUnavailable" => ("it has no network", "Look at its network plugin"),
            _ => ("it is under pressure", "Free what it is short of, or drain it"),
        };
        let message = quoting(node.message);
        let detail = format!("its condition {} is {}{message}. {advice}", condition.name, condition.status);
        let since = if condition.since.is_unset() { node.changed } else { condition.since };
        let mut fault = fault(name, brief, &detail, since, node.as_of);
        let had_pods = |key: Key<'v>| survey.groups.get(&key).is_some_and(|group| group.left_nodes.contains(name));
        explain(&mut fault, survey, problems, |problem| match &problem.pod.needs {
            None => problem.pod.node == *name && (condition.name == "Ready" || may_be_the_nodes(problem)),
            Some(needs) => {
                let is_the_only_one = survey.nodes.values().filter(|other| needs.could_use(other)).count() == 1;
                let is_displaced = (since - SLACK..since + DISPLACES_WITHIN).contains(&problem.since)
                    || had_pods((&problem.pod.id.namespace, &problem.pod.workload));
                problem.kind == ProblemKind::Unschedulable
                    && needs.could_use(node)
                    && scheduling::lacking_claim(problem.pod, needs, survey).is_none()
                    && (is_displaced || is_the_only_one)
            }
        });
        // A StatefulSet makes no successor for a pod that a lost node cannot confirm as gone.
        for (key, _) in survey.groups.iter().filter(|(key, it)| it.ready() < it.wanted() && had_pods(**key)) {
            fault.add_victim(*key, survey);
        }
        let has_own_pods = |(namespace, workload): &(String, String)| {
            let group = survey.groups.get(&(namespace.as_str(), workload.as_str()));
            group.is_some_and(|group| group.pods.iter().all(|pod| !matches!(pod.owner, Owner::DaemonSet | Owner::Node)))
        };
        let is_in_maintenance = node.is_cordoned && !fault.victims.iter().any(has_own_pods);
        if is_in_maintenance {
            fault.shown.certainty = Certainty::Possible;
        } else if since < node.created + SLACK {
            fault.due = Some(since + JOINS_WITHIN);
        } else {
            fault.due = Some(since + LEAVES_WITHIN);
        }
        faults.push(fault);
    }
    faults
}

/// A system pod that is down on some nodes, while its like runs on others, is those nodes' problem.
fn of_system_pods<'v>(survey: &Survey<'v>, problems: &mut PodProblems<'_, 'v>) -> Vec<DetectedFault> {
    let mut found = Vec::new();
    for (key, problem) in all(problems) {
        let pod = problem.pod;
        let peers = || survey.groups.get(&key).into_iter().flat_map(|it| &it.pods).filter(|it| it.id != pod.id);
        let is_alone = pod.owner == Owner::Node || peers().next().is_none();
        let is_local = is_alone || peers().any(|other| other.is_ready && other.revision == pod.revision);
        if pod.is_part_of_node && !pod.node.is_empty() && is_local {
            let detail = format!("in {}, {}", pod.id, problem.detail);
            let what = if problem.kind == ProblemKind::Restarted { "has restarted" } else { "is down" };
            found.push((key, shown_by(problem, &pod.node, &format!("its {} {what}", key.1), &detail)));
        }
    }
    let mut faults = Vec::new();
    for (key, mut fault) in found {
        let node = fault.shown.culprit.clone();
        let is_down = fault.shown.certainty >= Certainty::Likely;
        problems.entry(key).and_modify(|own| own.retain(|problem| problem.pod.node != node));
        explain(&mut fault, survey, problems, |problem| match problem.kind {
            _ if !is_down => false,
            ProblemKind::NoScheduler => key.1.contains("scheduler"),
            ProblemKind::Sandbox | ProblemKind::Volume => problem.pod.node == node,
            kind => problem.pod.node == node && kind.may_be_inherited(),
        });
        // Its own DaemonSet is short by this pod.
        fault.victims.insert((key.0.into(), key.1.into()));
        faults.push(fault);
    }
    faults
}

/// Pods that the default scheduler never looks at show that it does not run where it should.
fn of_the_scheduler<'v>(survey: &Survey<'v>, problems: &mut PodProblems<'_, 'v>) -> Option<DetectedFault> {
    let is_ignored = |problem: &PodProblem| {
        problem.kind == ProblemKind::NoScheduler && problem.pod.needs.as_ref().is_some_and(|it| it.scheduler.is_empty())
    };
    let (_, first) = all(problems).filter(|(_, it)| is_ignored(it)).min_by_key(|(_, problem)| problem.since)?;
    let mut hosts = survey.nodes.iter().filter(|(_, it)| CONTROL_PLANE.iter().any(|key| it.labels.contains_key(*key)));
    let detail = format!("{} is Pending, and {}", first.pod.id, first.detail);
    let mut fault = shown_by(first, hosts.next()?.0, "its kube-scheduler does not schedule", &detail);
    explain(&mut fault, survey, problems, is_ignored);
    Some(fault)
}

/// Different workloads have nothing in common on a node but the node.
fn of_shared_problem<'v>(survey: &Survey<'v>, problems: &mut PodProblems<'_, 'v>) -> Vec<DetectedFault> {
    let is_informative = |problem: &PodProblem| problem.certainty() >= Certainty::Likely && problem.pod.needs.is_none();
    let is_well_elsewhere = |key: Key<'v>, problem: &PodProblem| {
        let mut pods = survey.groups.get(&key).into_iter().flat_map(|group| &group.pods);
        pods.any(|it| it.is_ready && it.node != problem.pod.node && it.revision == problem.pod.revision)
    };
    let mut by_node = BTreeMap::<&str, (BTreeSet<Key>, &PodProblem)>::new();
    for (key, problem) in all(problems).filter(|(_, problem)| is_informative(problem)) {
        if problem.kind == ProblemKind::Sandbox || is_well_elsewhere(key, problem) {
            by_node.entry(&problem.pod.node).or_insert((BTreeSet::new(), problem)).0.insert(key);
        }
    }
    let mut faults = Vec::new();
    for (node, (workloads, problem)) in by_node.into_iter().filter(|(_, (workloads, _))| workloads.len() > 1) {
        // Pods that run already need no new sandbox, and so say nothing of it.
        let serves_there =
            |group: &&super::survey::WorkloadGroup| group.pods.iter().any(|it| it.is_ready && it.node == node);
        if problem.kind == ProblemKind::Sandbox || survey.groups.values().filter(serves_there).count() < workloads.len()
        {
            let brief = format!("the pods of {} workloads {} on it", workloads.len(), problem.kind.brief());
            let detail = format!("in {}, {}. Drain it", problem.pod.id, problem.detail);
            faults.push(shown_by(problem, node, &brief, &detail));
        }
    }
    for fault in &mut faults {
        let node = fault.shown.culprit.clone();
        explain(fault, survey, problems, |problem| problem.pod.node == node && may_be_the_nodes(problem));
    }
    faults
}

/// A cordon is somebody's intent, so one workload that can run nowhere else is itself at fault. Several are not.
fn of_cordons<'v>(survey: &Survey<'v>, problems: &mut PodProblems<'_, 'v>) -> Vec<DetectedFault> {
    let only_cordon = |problem: &PodProblem| {
        let nodes = scheduling::cordoned_nodes(problem.pod, problem.pod.needs.as_ref()?, survey);
        if let [node] = nodes[..] { Some(node) } else { None }
    };
    let mut by_node = BTreeMap::<&str, (BTreeSet<Key>, &PodProblem)>::new();
    for (key, problem) in all(problems) {
        if let Some(node) = only_cordon(problem) {
            by_node.entry(node).or_insert((BTreeSet::new(), problem)).0.insert(key);
        }
    }
    let shared = by_node.into_iter().filter(|(_, (workloads, _))| workloads.len() > 1);
    let mut faults: Vec<_> = shared
        .map(|(node, (workloads, problem))| {
            let brief = format!("its cordon leaves {} workloads no room", workloads.len());
            shown_by(problem, node, &brief, &format!("for {}, {}", problem.pod.id, problem.detail))
        })
        .collect();
    for fault in &mut faults {
        let node = fault.shown.culprit.clone();
        explain(fault, survey, problems, |problem| only_cordon(problem) == Some(&node));
    }
    faults
}
