//! What a new pod template does to the pods that run.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde_json::Value as Json;

use super::{CurrentState, unfit};
use crate::clients::kubernetes::Cluster;
use crate::domain::object::{at, list, text};
use crate::domain::{NoPlan, ObjectKind, ObjectRef};

const LOOK_EVERY: Duration = Duration::from_millis(200);
const MAX_LOOKS: usize = 100;

impl CurrentState {
    /// A new template must replace the pods, or the change would only seem to be made.
    pub(super) fn require_rollouts(&self) -> Result<(), NoPlan> {
        if self.live["spec"]["paused"] == true {
            return unfit(format!("the rollouts of {} are paused", self.object));
        }
        if text(&self.live, "/spec/updateStrategy/type") == "OnDelete" {
            return unfit(format!("{} replaces its pods only when they are deleted", self.object));
        }
        match at(&self.live, "/spec/updateStrategy/rollingUpdate/partition").as_u64() {
            Some(partition @ 1..) => {
                unfit(format!("{} is partitioned, and would replace no pod under ordinal {partition}", self.object))
            }
            _ => Ok(()),
        }
    }

    /// Why no pod would serve for a while during a rollout, if that is so.
    pub(super) fn outage(&self) -> Option<String> {
        let object = &self.object;
        let replicas = self.replicas().filter(|count| *count > 0)?;
        let (strategy, by_default) = match object.kind {
            ObjectKind::Deployment => (at(&self.live, "/spec/strategy"), 0),
            _ => (at(&self.live, "/spec/updateStrategy"), 1),
        };
        if strategy["type"] == "Recreate" {
            return Some(format!("{object} has the strategy Recreate, so all of its pods stop before any starts"));
        }
        let allowed = at(strategy, "/rollingUpdate/maxUnavailable");
        let percent = allowed.as_str().and_then(|text| text.strip_suffix('%')?.parse::<u64>().ok());
        let of_percent = percent.map(|percent| match object.kind {
            ObjectKind::Deployment => percent * u64::from(replicas) / 100,
            _ => (percent * u64::from(replicas)).div_ceil(100),
        });
        let at_once = allowed.as_u64().or(of_percent).unwrap_or(by_default);
        (at_once >= replicas.into())
            .then(|| format!("a rollout of {object} stops all of its pods before any is replaced"))
    }
}

pub(super) fn selector(workload: &Json) -> String {
    let labels = at(workload, "/spec/selector/matchLabels").as_object().into_iter().flatten();
    labels.map(|(key, value)| format!("{key}={}", text(value, ""))).collect::<Vec<_>>().join(",")
}

pub(super) fn is_owned_by(object: &ObjectRef, owned: &Json) -> bool {
    list(owned, "/metadata/ownerReferences").iter().any(|owner| object.is_named_by(owner))
}

pub(super) fn is_ready(pod: &Json) -> bool {
    list(pod, "/status/conditions").iter().any(|it| it["type"] == "Ready" && it["status"] == "True")
}

pub(super) async fn delete(pod: &Json, cluster: &Cluster, dry_run: bool) -> Result<()> {
    cluster.delete_pod(&ObjectRef::of(pod).context("the pod has no name")?, text(pod, "/metadata/uid"), dry_run).await
}

/// A StatefulSet waits for a pod that is not ready, for ever, even if the new template would cure it.
pub(super) async fn stuck_pods(object: &ObjectRef, live: &Json, cluster: &Cluster) -> Result<Vec<Json>> {
    if object.kind != ObjectKind::StatefulSet {
        return Ok(Vec::new());
    }

    let mut pods = cluster.list(ObjectKind::Pod, &object.namespace, &selector(live)).await?;
    pods.retain(|pod| is_owned_by(object, pod) && !is_ready(pod) && at(pod, "/metadata/deletionTimestamp").is_null());
    Ok(pods)
}

/// Deletes the pods that hold up the rollout of `patched`, and returns their names.
pub(super) async fn delete_stuck_pods(object: &ObjectRef, patched: &Json, cluster: &Cluster) -> Result<Vec<String>> {
    if stuck_pods(object, patched, cluster).await?.is_empty() {
        return Ok(Vec::new());
    }
    // Before its controller has seen the new template, it would make the old pod again.
    for _ in 0..MAX_LOOKS {
        let live = cluster.get(object).await?;
        if at(&live, "/status/observedGeneration").as_u64() < at(patched, "/metadata/generation").as_u64() {
            tokio::time::sleep(LOOK_EVERY).await;
            continue;
        }
        let mut deleted = Vec::new();
        for pod in stuck_pods(object, &live, cluster).await? {
            if at(&pod, "/metadata/labels/controller-revision-hash") != at(&live, "/status/updateRevision") {
                delete(&pod, cluster, false).await?;
                deleted.push(text(&pod, "/metadata/name").to_string());
            }
        }
        return Ok(deleted);
    }
    bail!("its controller has not taken up the new template")
}
