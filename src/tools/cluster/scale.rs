//! `scale`: a workload's number of replicas.

use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::curable::require_curable;
use super::{CurrentState, DesiredState, plan_change, unfit};
use crate::clients::kubernetes::Declaration;
use crate::domain::object::{at, put};
use crate::domain::{Cause, Declared, NoPlan, ObjectKind, Plan, Risk};
use crate::tools::built_in::{Definition, schema_of};
use crate::tools::{Situation, Systems};

const MAX_REPLICAS: u32 = 1000;

pub static TOOL: Definition = Definition {
    description: "Changes the workload's number of replicas",
    risk: Risk::Low,
    fixes: &[Cause::Cpu, Cause::Traffic, Cause::Drift],
    needs: Some("kubernetes"),
    schema,
    plan: |situation, systems| Box::pin(plan(situation, systems)),
};

fn schema() -> Json {
    schema_of(json!({
        "replicas": {
            "type": "integer",
            "minimum": 1,
            "maximum": MAX_REPLICAS,
            "description": "By default, half as many again.",
        },
    }))
}

#[derive(Deserialize)]
struct Params {
    replicas: Option<u32>,
}

async fn plan(situation: &Situation<'_>, systems: &Systems) -> Result<Plan, NoPlan> {
    let cluster = systems.cluster()?;
    require_curable(situation, &[Cause::Silence])?;
    let current = CurrentState::of_workload(situation, cluster).await?;
    current.require_no_autoscaler(ObjectKind::Hpa, cluster).await?;
    let mut desired = desired_state(&current, situation)?;
    desired.yields_to = Some(ObjectKind::Hpa);
    if current.replicas() == Some(0) {
        desired.always_asks = Some(format!("{} was scaled to zero, perhaps on purpose", current.object));
    }
    plan_change(&current, desired, cluster).await
}

fn desired_state(current: &CurrentState, situation: &Situation<'_>) -> Result<DesiredState, NoPlan> {
    let object = &current.object;
    let now = match current.replicas() {
        Some(now) if object.kind != ObjectKind::DaemonSet => now,
        _ => return unfit(format!("{object} has no replicas to set")),
    };
    let count = match situation.params::<Params>()?.replicas {
        Some(count) => count,
        None if situation.cause == Cause::Drift => match declared_replicas(situation)? {
            // More than are declared may be what carries the load, and may be Sentinel's own doing.
            Some(declared) if declared > now => declared,
            _ => return unfit(format!("{object} has no fewer replicas than are declared")),
        },
        None if now == 0 => return unfit(format!("{object} was scaled to zero")),
        None if now >= MAX_REPLICAS => return unfit(format!("{object} has {now} replicas already")),
        None => (now + now.div_ceil(2)).min(MAX_REPLICAS),
    };
    let mut wanted = current.live.clone();
    put(&mut wanted, "/spec/replicas", count.into());
    Ok(DesiredState::new(
        wanted,
        format!("Scale {object} from {now} to {count} replicas"),
        vec![Declared::Replicas { count }],
    ))
}

fn declared_replicas(situation: &Situation<'_>) -> Result<Option<u32>, NoPlan> {
    let declared = Declaration::read(situation.service)?.workload;
    Ok(declared.and_then(|(_, manifest)| u32::try_from(at(&manifest, "/spec/replicas").as_u64()?).ok()))
}
