//! A workload that does not run what it was asked to, and the quota that may be why.

use std::time::Duration;

use super::faults::DetectedFault;
use super::pods::{PodProblem, ProblemKind};
use super::scheduling;
use super::survey::{Key, Observed, Survey, WorkloadGroup, excess};
use crate::domain::{Cause, Certainty, ClusterFault, ObjectKind, SuspectKind};
use crate::signal::Time;
use crate::system::cluster::Scope;
use crate::system::cluster::objects::{Owner, Pod, QuotaLine, Workload};

/// A rollout may wait for the quota that its old pods give back.
const REFUSED_FOR: Duration = Duration::from_secs(60);
/// A controller waits up to 1,000 s between its tries.
const REFUSAL_HOLDS: Duration = Duration::from_secs(1200);
const SHORT_FOR: Duration = Duration::from_secs(300);

impl Workload {
    fn is_complete(&self) -> bool {
        self.ready >= self.wanted && (self.is_held || (self.updated >= self.wanted && self.existing <= self.wanted))
    }

    fn lacks_pods(&self) -> bool {
        self.existing < self.wanted || (self.updated < self.wanted && !self.is_held)
    }
}

/// A pod that was seen before its workload was last seen to be whole may be gone since.
pub fn pods_in_doubt<'s, 'v>(group: &'s WorkloadGroup<'v>) -> impl Iterator<Item = &'s Observed<'v, Pod>> {
    let whole_since = group.workload.as_ref().filter(|it| it.is_complete()).map(|it| it.changed).unwrap_or_default();
    group.pods.iter().filter(move |pod| pod.as_of >= whole_since)
}

pub fn blank(key: Key, group: &WorkloadGroup) -> DetectedFault {
    let shown = ClusterFault {
        culprit: key.1.into(),
        namespace: key.0.into(),
        object: group.title(key),
        is_outage: group.ready() == 0,
        is_of_pods: true,
        ..ClusterFault::default()
    };
    let kind = match &group.workload {
        Some(workload) if group.pods.is_empty() => workload.id.kind,
        _ => ObjectKind::Pod,
    };
    DetectedFault {
        shown,
        as_of: group.as_of(),
        scope: Scope { namespace: key.0.into(), kind },
        ..DetectedFault::default()
    }
}

pub fn fault<'v>(
    key: Key<'v>,
    group: &WorkloadGroup<'v>,
    problems: &[PodProblem<'_, 'v>],
    survey: &Survey<'v>,
) -> Option<DetectedFault> {
    let of_pods = of_pods(key, group, problems, survey);
    let is_plain = of_pods.as_ref().is_some_and(|fault| fault.shown.certainty == Certainty::Plain);
    match group.workload.as_ref().filter(|workload| !workload.is_complete()) {
        Some(workload) if !is_plain => {
            let is_explained = of_pods.as_ref().is_some_and(|fault| fault.due.is_some());
            let short = || if is_explained { None } else { short(key, group, workload, survey) };
            let held_up = || of_pods.map(|fault| holding_up(fault, workload));
            refused(key, group, workload, survey).or_else(short).or_else(held_up)
        }
        _ => of_pods,
    }
}

/// Past its own deadline, a rollout's pods have had their time.
fn holding_up(mut fault: DetectedFault, workload: &Workload) -> DetectedFault {
    if let Some((due, stuck_since)) = fault.due.zip(workload.stuck_since) {
        fault.due = Some(due.min(stuck_since));
        fault.shown.certainty = Certainty::Plain;
        fault.shown.summary += " Its rollout is stuck: the condition Progressing is ProgressDeadlineExceeded.";
    }
    fault
}

fn of_pods<'v>(
    key: Key<'v>,
    group: &WorkloadGroup<'v>,
    problems: &[PodProblem<'_, 'v>],
    survey: &Survey<'v>,
) -> Option<DetectedFault> {
    let chief = problems.iter().min_by_key(|it| (std::cmp::Reverse(it.certainty()), it.kind, it.since))?;
    let pod = chief.pod;
    let alike = problems.iter().filter(|other| other.kind == chief.kind).count();
    let claim = pod.needs.as_ref().and_then(|needs| scheduling::lacking_claim(pod, needs, survey));
    if let Some((name, false)) = claim
        && let Some(full) = survey.full_quota(key.0, &["persistentvolumeclaims", "storage"])
    {
        let fault = of_quota(key, &format!("lacks the claim {name}"), &full_text(full), chief.since, survey);
        return Some(DetectedFault { due: chief.due, ..fault });
    }
    let is_well = |other: &&Observed<Pod>| other.is_ready && problems.iter().all(|it| it.pod.id != other.id);
    let has_well_peers = group.pods.iter().filter(is_well).any(|other| other.revision == pod.revision);
    let is_new = !has_well_peers && group.pods.iter().any(|it| it.revision != pod.revision && it.created < pod.created);
    // Nobody waits for a pod that a person started by hand, and a Job may queue for its turn.
    let is_awaited = match pod.owner {
        Owner::Nobody => false,
        Owner::Job => matches!(chief.kind, ProblemKind::Image | ProblemKind::Configuration | ProblemKind::Volume),
        _ => true,
    };
    let pods = if is_new { "new pods" } else { "pods" };
    let brief = format!("{alike} of {} {pods} {}", group.wanted().max(alike as u32), chief.kind.brief());
    let blank = blank(key, group);
    let shown = ClusterFault {
        cause: if is_new && chief.kind != ProblemKind::NoScheduler { Cause::Change } else { chief.kind.cause() },
        certainty: chief.certainty().min(if is_awaited { Certainty::Plain } else { Certainty::Likely }),
        summary: format!("{}: {brief}. In {}, {}.", blank.shown.object, pod.id.name, chief.detail),
        brief,
        since: chief.since,
        is_outage: blank.shown.is_outage && pod.owner != Owner::Job,
        instance: (problems.len() == 1 && has_well_peers && chief.kind == ProblemKind::NoLongerReady)
            .then(|| pod.id.name.clone()),
        ..blank.shown
    };
    let due = if is_awaited { problems.iter().filter_map(|problem| problem.due).min() } else { None };
    let oldest_pod = problems.iter().filter(|other| other.kind == chief.kind).map(|it| it.pod.created).min();
    Some(DetectedFault { shown, due, oldest_pod, ..blank })
}

/// Since when admission has turned its pods down, and with what words.
fn refusal<'v>(key: Key<'v>, group: &WorkloadGroup<'v>, survey: &Survey<'v>) -> Option<(Time, &'v str)> {
    let workload = group.workload.as_ref().filter(|workload| workload.lacks_pods())?;
    let newest_pod = group.pods.iter().map(|pod| pod.created).max().unwrap_or_default();
    let warning = survey.warning(key, |warning| {
        warning.reason == "FailedCreate"
            && warning.last >= newest_pod
            && workload.as_of.since(warning.last) < REFUSAL_HOLDS
    });
    let of_the_condition = workload.refused_since.map(|since| (since, workload.message));
    of_the_condition.or(warning.map(|warning| (warning.last.min(workload.changed), warning.message)))
}

/// The Service of the admission webhook that does not answer for its pods.
pub fn failing_webhook<'v>(key: Key<'v>, group: &WorkloadGroup<'v>, survey: &Survey<'v>) -> Option<Key<'v>> {
    let (_, call) = refusal(key, group, survey)?.1.split_once("failed calling webhook")?;
    let (host, _) = call.split_once("https://")?.1.split_once(".svc")?;
    host.split_once('.').map(|(name, namespace)| (namespace, name))
}

fn refused<'v>(
    key: Key<'v>,
    group: &WorkloadGroup<'v>,
    workload: &Observed<'v, Workload>,
    survey: &Survey<'v>,
) -> Option<DetectedFault> {
    let (since, message) = refusal(key, group, survey)?;
    // The name of the pod that it tried differs each time.
    let why = message.split_once("forbidden: ").map_or(message, |(_, why)| why);
    if why.contains("exceeded quota") || why.contains("failed quota") {
        return Some(of_quota(key, "cannot create its pods", why, since, survey));
    }
    let blank = blank(key, group);
    let is_rolling_out = workload.updated < workload.existing;
    let shown = ClusterFault {
        cause: if is_rolling_out { Cause::Change } else { Cause::Configuration },
        certainty: Certainty::Plain,
        brief: "its pods are refused".into(),
        summary: format!("{}: its pods are refused ({why}). Correct its template, or what refuses it.", workload.id),
        since,
        ..blank.shown
    };
    Some(DetectedFault { shown, due: Some(since + REFUSED_FOR), ..blank })
}

/// No pod says what is wrong, and yet there are too few, or the old ones stay.
fn short<'v>(
    key: Key<'v>,
    group: &WorkloadGroup<'v>,
    workload: &Observed<'v, Workload>,
    survey: &Survey<'v>,
) -> Option<DetectedFault> {
    let Workload { wanted, ready, updated, .. } = ***workload;
    let is_rolling_out = updated < wanted && updated < workload.existing && !workload.is_held;
    if ready >= wanted && workload.stuck_since.is_none() {
        return None;
    }
    let since = workload.stuck_since.or(workload.unavailable_since).unwrap_or(workload.changed);
    if workload.lacks_pods()
        && let Some(full) = survey.full_quota(key.0, &["pods", "cpu", "memory"])
    {
        return Some(of_quota(key, "cannot create its pods", &full_text(full), since, survey));
    }
    let (brief, field, due) = match workload.stuck_since {
        Some(_) => {
            ("its rollout is stuck".into(), "its condition Progressing is ProgressDeadlineExceeded".into(), since)
        }
        None => (
            format!("{ready} of {wanted} pods are ready"),
            format!("its `spec.replicas` is {wanted}, and {} exist", workload.existing),
            // While its counts move, it is getting there.
            if ready == 0 { since } else { since.max(workload.changed) } + SHORT_FOR,
        ),
    };
    let blank = blank(key, group);
    let shown = ClusterFault {
        cause: if is_rolling_out { Cause::Change } else { Cause::Configuration },
        certainty: if due <= workload.as_of { Certainty::Plain } else { Certainty::Likely },
        summary: format!("{}: {brief}; {field}. `kubectl describe` shows what it waits for.", workload.id),
        brief,
        since,
        ..blank.shown
    };
    Some(DetectedFault { shown, due: Some(due), as_of: workload.as_of, scope: Scope::of(workload.id), ..blank })
}

pub fn full_text((quota, line): (&Observed<[QuotaLine]>, &QuotaLine)) -> String {
    format!("{} has used {} of its `{}` of {}", quota.id, line.used, line.resource, line.hard)
}

fn of_namespace(namespace: &str) -> ClusterFault {
    ClusterFault {
        culprit: namespace.into(),
        kind: SuspectKind::Namespace,
        namespace: namespace.into(),
        object: format!("the quota of {namespace}"),
        cause: Cause::Quota,
        ..ClusterFault::default()
    }
}

/// `victim` `lacks` something, since the namespace has no room for it.
pub fn of_quota(victim: Key, lacks: &str, why: &str, since: Time, survey: &Survey) -> DetectedFault {
    let of_victim = survey.groups.get(&victim).map(|group| blank(victim, group)).unwrap_or_default();
    let shown = ClusterFault {
        certainty: Certainty::Plain,
        brief: format!("its quota holds back {}", victim.1),
        summary: format!(
            "{} {lacks} ({why}). Raise the ResourceQuota's `spec.hard`, or ask for less in the namespace.",
            of_victim.shown.object
        ),
        since,
        ..of_namespace(victim.0)
    };
    let mut fault = DetectedFault { shown, due: Some(since + REFUSED_FOR), ..of_victim };
    fault.add_victim(victim, survey);
    fault
}

/// A quota that was set under what runs refuses the next thing that is asked for.
pub fn overdrawn_quotas(survey: &Survey) -> impl Iterator<Item = DetectedFault> {
    survey.quotas.iter().filter_map(|quota| {
        let line = quota.iter().find(|line| excess(line).is_some_and(|excess| excess > 0.0))?;
        let shown = ClusterFault {
            certainty: Certainty::Likely,
            brief: "its quota is overdrawn".into(),
            summary: format!("{}, so it refuses any more. Raise its `spec.hard`.", full_text((quota, line))),
            since: quota.changed,
            ..of_namespace(&quota.id.namespace)
        };
        Some(DetectedFault { shown, as_of: quota.as_of, scope: Scope::of(quota.id), ..DetectedFault::default() })
    })
}
