//! The built-in tools that change Kubernetes objects.

mod apply;
mod curable;
pub(super) mod mesh;
mod ownership;
pub(super) mod restart_pods;
pub(super) mod right_size;
pub(super) mod rollback;
mod rollout;
pub(super) mod scale;
mod sizing;

use serde_json::Value as Json;

use super::Situation;
use crate::clients::kubernetes::Cluster;
use crate::domain::object::{at, images, text};
use crate::domain::{ClusterChange, Declared, Effect, NoPlan, ObjectKind, ObjectRef, Plan, Precondition, Risk};
use apply::Outcome;
pub use apply::apply;
pub use sizing::SizingSettings;

/// An object as it is, and what autoscales it.
struct CurrentState {
    object: ObjectRef,
    live: Json,
    hpa: Option<Json>,
}

/// What a tool wants the object to become.
struct DesiredState {
    wanted: Json,
    /// A line that says what and why.
    summary: String,
    declares: Vec<Declared>,
    saves_monthly: Option<f64>,
    /// The kind of autoscaler that owns the same fields. The change stands down if one appears.
    yields_to: Option<ObjectKind>,
    has_undo: bool,
    /// The plan keeps only digests of the pod template's values, any of which may be a secret.
    is_sealed: bool,
    /// Why a person must approve it.
    always_asks: Option<String>,
}

impl DesiredState {
    fn new(wanted: Json, summary: String, declares: Vec<Declared>) -> DesiredState {
        DesiredState {
            wanted,
            summary,
            declares,
            saves_monthly: None,
            yields_to: None,
            has_undo: true,
            is_sealed: false,
            always_asks: None,
        }
    }
}

/// Tries the change in a server-side dry run. Nothing is changed.
async fn plan_change(current: &CurrentState, desired: DesiredState, cluster: &Cluster) -> Result<Plan, NoPlan> {
    let mut change = ClusterChange::between(current.object.clone(), &current.live, &desired.wanted);
    if change.is_empty() {
        return unfit(format!("{} is already as it would be made", current.object));
    }
    change.precondition = Precondition::SpecIs(apply::spec_digest(&current.live, current.hpa.is_some()));
    change.yields_to = desired.yields_to;
    let mut undo = match apply::attempt(&change, cluster, true).await? {
        Outcome::StoodDown(reason) => return Err(NoPlan::Failed(reason)),
        Outcome::Patched { .. } if !desired.has_undo => None,
        Outcome::Patched { before, after } => Some(change.undo(&before, &after)),
    };
    if undo.as_ref().is_some_and(ClusterChange::is_empty) {
        return Err(NoPlan::Failed(format!("in the dry run, Kubernetes dropped the change to {}", current.object)));
    }
    let mut preview = format!("{}\n{}", desired.summary, change.preview());
    let mut outage = None;
    if change.replaces_pods() {
        outage = current.outage();
        for pod in rollout::stuck_pods(&current.object, &current.live, cluster).await? {
            let name = text(&pod, "/metadata/name");
            if let Err(error) = rollout::delete(&pod, cluster, true).await {
                return unfit(format!(
                    "{} would wait for {name}, which is not ready and cannot be deleted: {error:#}",
                    current.object
                ));
            }
            preview += &format!("\ndelete the pod {name}, which is not ready and would hold up the rollout");
        }
    }
    if desired.is_sealed {
        change.seal(&current.live);
        if let Some(undo) = &mut undo {
            undo.seal(&current.live);
        }
    }
    let effect = |change: ClusterChange| Effect::Cluster(Box::new(change));
    Ok(Plan {
        declares: desired.declares,
        saves_monthly: desired.saves_monthly,
        risk: outage.is_some().then_some(Risk::High),
        always_asks: outage.or(desired.always_asks),
        ..Plan::new(effect(change), undo.map(effect), preview)
    })
}

fn unfit<T>(reason: impl Into<String>) -> Result<T, NoPlan> {
    Err(NoPlan::Unfit(reason.into()))
}

impl CurrentState {
    async fn read(object: ObjectRef, cluster: &Cluster) -> Result<CurrentState, NoPlan> {
        cluster.admit(&object.namespace).map_err(|error| NoPlan::Unfit(error.to_string()))?;
        let live = cluster.get(&object).await?;
        let hpa = apply::autoscaler(ObjectKind::Hpa, &object, cluster).await?;
        Ok(CurrentState { object, live, hpa })
    }

    async fn of_workload(situation: &Situation<'_>, cluster: &Cluster) -> Result<CurrentState, NoPlan> {
        let Some(workload) = &situation.service.workload else {
            return unfit(format!("{} names no `workload`", situation.target.name));
        };
        CurrentState::read(workload.object(), cluster).await
    }

    async fn require_no_autoscaler(&self, kind: ObjectKind, cluster: &Cluster) -> Result<(), NoPlan> {
        match apply::owned(Some(kind), &self.object, cluster).await? {
            Some(owned) => unfit(owned),
            None => Ok(()),
        }
    }

    fn template(&self) -> &Json {
        at(&self.live, self.object.kind.template())
    }

    /// The container that is named as the workload, or else the first.
    fn main_container(&self) -> &str {
        let names = || images(self.template()).map(|(name, _)| name);
        names().find(|name| *name == self.object.name).or_else(|| names().next()).unwrap_or_default()
    }

    /// `None` for a CronJob, whose pods come and go.
    fn replicas(&self) -> Option<u32> {
        let count = match self.object.kind {
            ObjectKind::CronJob => None,
            ObjectKind::DaemonSet => at(&self.live, "/status/desiredNumberScheduled").as_u64(),
            _ => at(&self.live, "/spec/replicas").as_u64().or(Some(1)),
        };
        count.and_then(|count| u32::try_from(count).ok())
    }
}

#[cfg(test)]
mod tests;
