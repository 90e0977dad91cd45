//! Making a planned change, unless the plan is out of date.

use anyhow::{Result, bail};
use serde_json::{Value as Json, json};

use super::{ownership, rollback, rollout};
use crate::clients::kubernetes::{Cluster, status_of};
use crate::domain::object::{at, digest, put, text};
use crate::domain::{ClusterChange, ObjectKind, ObjectRef, Precondition, ToolResult};

/// A controller that writes the status between the check and the patch causes a conflict.
pub(super) const MAX_TRIES: usize = 8;

pub(super) enum Outcome {
    Patched { before: Json, after: Json },
    StoodDown(String),
}

pub async fn apply(change: &ClusterChange, cluster: &Cluster) -> Result<ToolResult> {
    let object = &change.object;
    let mut output = change.preview();
    let (before, after) = match attempt(change, cluster, false).await? {
        Outcome::StoodDown(reason) => return Ok(ToolResult::failed(format!("stood down: {reason}"))),
        Outcome::Patched { before, after } => (before, after),
    };
    if let Err(error) = ownership::give_back(object, &before, after.clone(), cluster).await {
        output += &format!("\nits owner's next server-side apply may need --force-conflicts: {error:#}");
    }
    let deleted =
        if change.replaces_pods() { rollout::delete_stuck_pods(object, &after, cluster).await } else { Ok(Vec::new()) };
    Ok(match deleted {
        Ok(pods) if pods.is_empty() => ToolResult::new(true, format!("patched {object}"), output),
        Ok(pods) => ToolResult::new(true, format!("patched {object}, and deleted {}", pods.join(", ")), output),
        // The template has changed, so verification must say what came of that.
        Err(error) => ToolResult {
            output,
            ..ToolResult::unanswered(format!(
                "patched {object}, but a pod that is not ready holds up its rollout: {error:#}"
            ))
        },
    })
}

pub(super) async fn attempt(change: &ClusterChange, cluster: &Cluster, dry_run: bool) -> Result<Outcome> {
    let object = &change.object;
    if let Err(error) = cluster.admit(&object.namespace) {
        return Ok(Outcome::StoodDown(error.to_string()));
    }
    if let Some(reason) = owned(change.yields_to, object, cluster).await? {
        return Ok(Outcome::StoodDown(reason));
    }
    let is_autoscaled = autoscaler(ObjectKind::Hpa, object, cluster).await?.is_some();
    for _ in 0..MAX_TRIES {
        let before = cluster.get(object).await?;
        if matches!(&change.precondition, Precondition::SpecIs(planned) if *planned != spec_digest(&before, is_autoscaled))
        {
            return Ok(Outcome::StoodDown(format!("{object} has changed since the plan")));
        }
        let mut templates = Vec::new();
        if change.is_sealed() {
            templates.extend(rollback::history(object, &before, cluster).await?.into_iter().map(|it| it.template));
        }
        let change = &match change.unsealed(&before, &templates) {
            Ok(change) => change,
            Err(field) => {
                return Ok(Outcome::StoodDown(format!("no revision of {object} has the planned {field} any more")));
            }
        };
        if let Some(field) = change.moved_field(&before) {
            return Ok(Outcome::StoodDown(format!("{field} of {object} has changed since the plan")));
        }
        let patched = cluster.patch(change, text(&before, "/metadata/resourceVersion"), dry_run).await;
        match patched {
            Err(error) if status_of(&error) == Some(409) => {}
            other => return Ok(Outcome::Patched { after: other?, before }),
        }
    }
    bail!("{object} was written by something else during each of {MAX_TRIES} tries")
}

/// The replicas that an autoscaler sets are nobody's decision, so they are no change.
pub(super) fn spec_digest(object: &Json, is_autoscaled: bool) -> String {
    let mut parts = json!({"uid": at(object, "/metadata/uid"), "spec": at(object, "/spec")});
    if is_autoscaled {
        put(&mut parts, "/spec/replicas", Json::Null);
    }
    digest(parts)
}

/// The HPA or VPA that acts on a workload.
pub(super) async fn autoscaler(kind: ObjectKind, object: &ObjectRef, cluster: &Cluster) -> Result<Option<Json>> {
    if !ObjectKind::WORKLOADS.contains(&object.kind) {
        return Ok(None);
    }
    let target = if kind == ObjectKind::Hpa { "/spec/scaleTargetRef" } else { "/spec/targetRef" };
    let all = cluster.list(kind, &object.namespace, "").await?;
    Ok(all
        .into_iter()
        .find(|it| object.is_named_by(at(it, target)) && text(it, "/spec/updatePolicy/updateMode") != "Off"))
}

/// Says which autoscaler of this kind owns the fields, if one does.
pub(super) async fn owned(kind: Option<ObjectKind>, object: &ObjectRef, cluster: &Cluster) -> Result<Option<String>> {
    let Some(kind) = kind else { return Ok(None) };
    let fields = if kind == ObjectKind::Hpa { "replicas" } else { "requests" };
    let owner = autoscaler(kind, object, cluster).await?;
    Ok(owner.map(|it| format!("the {kind} {} owns the {fields} of {object}", text(&it, "/metadata/name"))))
}
