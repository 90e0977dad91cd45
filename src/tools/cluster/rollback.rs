//! `rollback`: the pod template of an earlier revision.

use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::rollout::{is_owned_by, selector};
use super::{CurrentState, DesiredState, plan_change, unfit};
use crate::clients::kubernetes::{Cluster, Declaration};
use crate::domain::object::{REVISION, images, put, template_digest, text};
use crate::domain::{Cause, Declared, NoPlan, ObjectKind, ObjectRef, Plan, Risk};
use crate::tools::built_in::{Definition, schema_of};
use crate::tools::{Situation, Systems};

pub static TOOL: Definition = Definition {
    description: "Rolls the workload back to its previous revision",
    risk: Risk::Medium,
    fixes: &[Cause::Change, Cause::Drift],
    needs: Some("kubernetes"),
    schema,
    plan: |situation, systems| Box::pin(plan(situation, systems)),
};

fn schema() -> Json {
    schema_of(json!({
        "revision": {"type": "integer", "minimum": 1, "description": "By default, the one before this."},
    }))
}

#[derive(Deserialize)]
struct Params {
    revision: Option<u64>,
}

pub(super) struct Revision {
    number: u64,
    /// RFC 3339 in UTC, which sorts as text.
    created: String,
    pub template: Json,
}

async fn plan(situation: &Situation<'_>, systems: &Systems) -> Result<Plan, NoPlan> {
    let cluster = systems.cluster()?;
    let current = CurrentState::of_workload(situation, cluster).await?;
    let desired = desired_state(&current, situation, cluster).await?;
    plan_change(&current, DesiredState { is_sealed: true, ..desired }, cluster).await
}

async fn desired_state(
    current: &CurrentState,
    situation: &Situation<'_>,
    cluster: &Cluster,
) -> Result<DesiredState, NoPlan> {
    current.require_rollouts()?;
    let history = history(&current.object, &current.live, cluster).await?;
    let object = &current.object;
    let revision = match situation.params::<Params>()?.revision {
        None => previous(current, &history)?,
        Some(number) => {
            let named = history.iter().find(|revision| revision.number == number);
            named.ok_or_else(|| NoPlan::Unfit(format!("{object} has no revision {number}")))?
        }
    };
    let mut wanted = current.live.clone();
    put(&mut wanted, "/spec/template", revision.template.clone());
    if situation.cause == Cause::Drift {
        let declaration = Declaration::read(situation.service)?;
        let is_declared = |workload: &Json| declaration.workload_differences(workload, true).is_empty();
        if is_declared(&current.live) || !is_declared(&wanted) {
            return unfit(format!("revision {} of {object} would not end the drift", revision.number));
        }
    }
    let running: Vec<_> = images(current.template()).collect();
    let declares = images(&revision.template)
        .filter(|pair| !running.contains(pair))
        .map(|(container, image)| Declared::Image {
            container: container.into(),
            image: image.into(),
            is_main: container == current.main_container(),
        })
        .collect();
    Ok(DesiredState::new(wanted, format!("Roll {object} back to revision {}", revision.number), declares))
}

/// The last revision that ran something else. A mere restart does not count.
fn previous<'h>(current: &CurrentState, history: &'h [Revision]) -> Result<&'h Revision, NoPlan> {
    let running = template_digest(current.template());
    let (same, others): (Vec<_>, Vec<_>) = history.iter().partition(|it| template_digest(&it.template) == running);
    let Some(last) = others.into_iter().max_by_key(|revision| revision.number) else {
        return unfit(format!("{} has no earlier revision", current.object));
    };
    if same.iter().any(|older| !older.created.is_empty() && older.created < last.created) {
        return unfit(format!("{} was already rolled back from revision {}", current.object, last.number));
    }
    Ok(last)
}

pub(super) async fn history(object: &ObjectRef, live: &Json, cluster: &Cluster) -> Result<Vec<Revision>, NoPlan> {
    let (kind, template_at) = match object.kind {
        ObjectKind::Deployment => (ObjectKind::ReplicaSet, "/spec/template"),
        ObjectKind::CronJob => return unfit(format!("{object} keeps no revisions")),
        _ => (ObjectKind::ControllerRevision, "/data/spec/template"),
    };
    let kept = cluster.list(kind, &object.namespace, &selector(live)).await?;
    let revision = |it: &Json| {
        let mut template = it.pointer(template_at)?.clone();
        put(&mut template, "/metadata/labels/pod-template-hash", Json::Null);
        put(&mut template, "/$patch", Json::Null);
        let number = it["revision"].as_u64().or_else(|| text(it, REVISION).parse().ok())?;
        Some(Revision { number, created: text(it, "/metadata/creationTimestamp").into(), template })
    };
    Ok(kept.iter().filter(|it| is_owned_by(object, it)).filter_map(revision).collect())
}
