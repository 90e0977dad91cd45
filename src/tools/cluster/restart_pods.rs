//! `restart_pods`: a rollout of the same template, or the deletion of one pod.

use serde_json::{Value as Json, json};

use super::curable::require_curable;
use super::{CurrentState, DesiredState, plan_change, rollout, unfit};
use crate::clients::kubernetes::Cluster;
use crate::domain::object::{RESTARTED_AT, at, put, text};
use crate::domain::{Cause, Effect, NoPlan, ObjectKind, ObjectRef, Plan, Risk};
use crate::ingest::formats::kubernetes::owner_of;
use crate::tools::built_in::{Definition, schema_of};
use crate::tools::{INSTANCE, Situation, Systems};

pub static TOOL: Definition = Definition {
    description: "Replaces the workload's pods in turn, or one of them",
    risk: Risk::Low,
    fixes: &[Cause::Memory, Cause::Connections, Cause::Silence, Cause::Instance],
    needs: Some("kubernetes"),
    schema,
    plan: |situation, systems| Box::pin(plan(situation, systems)),
};

fn schema() -> Json {
    schema_of(json!({
        INSTANCE: {"type": "string", "description": "The one pod to replace. By default, all."},
    }))
}

async fn plan(situation: &Situation<'_>, systems: &Systems) -> Result<Plan, NoPlan> {
    let cluster = systems.cluster()?;
    require_curable(situation, &[Cause::Silence, Cause::Crash])?;
    let current = CurrentState::of_workload(situation, cluster).await?;
    if let Some(name) = situation.params.get(INSTANCE).and_then(Json::as_str) {
        return replace_one(&current, name, cluster).await;
    }
    let desired = desired_state(&current, situation)?;
    plan_change(&current, DesiredState { has_undo: false, ..desired }, cluster).await
}

async fn replace_one(current: &CurrentState, name: &str, cluster: &Cluster) -> Result<Plan, NoPlan> {
    let workload = &current.object;
    let mut pods = cluster.list(ObjectKind::Pod, &workload.namespace, &rollout::selector(&current.live)).await?;
    pods.retain(|pod| owner_of(pod).1 == workload.name && at(pod, "/metadata/deletionTimestamp").is_null());
    let (own, others): (Vec<_>, Vec<_>) = pods.iter().partition(|pod| text(pod, "/metadata/name") == name);
    let Some((live, pod)) = own.first().and_then(|live| Some((live, ObjectRef::of(live)?))) else {
        return unfit(format!("{name} is no pod of {workload}"));
    };
    rollout::delete(live, cluster, true).await?;
    let preview = format!("Replace one pod of {workload}\ndelete {pod}");
    let is_the_last = !others.into_iter().any(rollout::is_ready);
    let effect = Effect::DeletePod { pod, uid: text(live, "/metadata/uid").into() };
    let always_asks = is_the_last.then(|| format!("no other pod of {workload} is ready"));
    Ok(Plan { always_asks, ..Plan::new(effect, None, preview) })
}

fn desired_state(current: &CurrentState, situation: &Situation<'_>) -> Result<DesiredState, NoPlan> {
    if current.object.kind == ObjectKind::CronJob || current.replicas() == Some(0) {
        return unfit(format!("{} has no lasting pods to restart", current.object));
    }
    current.require_rollouts()?;
    let mut wanted = current.live.clone();
    put(&mut wanted, &format!("/spec/template{RESTARTED_AT}"), format!("{:.0}", situation.now).into());
    Ok(DesiredState::new(wanted, format!("Replace the pods of {} in a rollout", current.object), Vec::new()))
}
