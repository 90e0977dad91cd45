//! `open_pr`: which pull request the parameters or the incident call for.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::{code, plan_declared, unfit};
use crate::domain::{Cause, Declared, NoPlan, Plan, Risk};
use crate::tools::built_in::{Definition, schema_of};
use crate::tools::{Situation, Systems};

pub static TOOL: Definition = Definition {
    description: "Opens a pull request with a new value, a revert or a patch",
    risk: Risk::Safe,
    fixes: &[Cause::Change],
    needs: Some("forge"),
    schema,
    plan: |situation, systems| Box::pin(plan(situation, systems)),
};

fn schema() -> Json {
    let text = |pattern: &str, about: &str| json!({"type": "string", "pattern": pattern, "maxLength": 300, "description": about});
    let quantity = "^[0-9]+([.][0-9]+)?(m|k|Ki|[MGT]i?)?$";
    schema_of(json!({
        "commit": text("^[0-9a-f]{7,64}$", "The commit to revert. It goes with no other parameter."),
        "replicas": {"type": "integer", "minimum": 0, "maximum": 10_000},
        "image": text("^[A-Za-z0-9][A-Za-z0-9._/:@-]*$", "An image with its tag."),
        "cpu": text(quantity, "The CPU to request, such as 250m."),
        "memory": text(quantity, "The memory to request, such as 512Mi."),
        "container": text("^[a-z0-9][a-z0-9-]*$", "Whose image or requests, if there are several."),
        "weights": {
            "type": "object",
            "description": "By subset.",
            "minProperties": 1,
            "maxProperties": 20,
            "propertyNames": {"pattern": "^[a-z0-9][a-z0-9-]*$"},
            "additionalProperties": {"type": "integer", "minimum": 0, "maximum": 100},
        },
    }))
}

#[derive(Deserialize)]
struct Params {
    commit: Option<String>,
    replicas: Option<u32>,
    image: Option<String>,
    cpu: Option<String>,
    memory: Option<String>,
    #[serde(default)]
    container: String,
    weights: Option<BTreeMap<String, u32>>,
}

impl Params {
    fn declared(self) -> Vec<Declared> {
        let Params { replicas, image, cpu, memory, container, weights, .. } = self;
        let sets_requests = cpu.is_some() || memory.is_some();
        let declared = [
            replicas.map(|count| Declared::Replicas { count }),
            image.map(|image| Declared::Image { container: container.clone(), image, is_main: false }),
            sets_requests.then_some(Declared::Requests { container, cpu, memory, is_main: false }),
            weights.map(|weights| Declared::Weights { weights }),
        ];
        declared.into_iter().flatten().collect()
    }
}

async fn plan(situation: &Situation<'_>, systems: &Systems) -> Result<Plan, NoPlan> {
    let forges = systems.forges_to_read()?;
    let mut params: Params = situation.params()?;
    let commit = params.commit.take();
    let declared = params.declared();
    match (commit, &situation.incident.patch) {
        (Some(_), _) if !declared.is_empty() => Err(unfit("`commit` goes with no other parameter")),
        (Some(commit), _) => code::plan_revert(situation, &commit, forges).await,
        _ if !declared.is_empty() => plan_declared(situation, &declared, forges).await,
        (None, Some(patch)) => code::plan_patch(situation, patch, forges).await,
        (None, None) => {
            let commit = live_commit(situation).ok_or_else(|| unfit("there is no patch, and no commit to revert"))?;
            code::plan_revert(situation, commit, forges).await
        }
    }
}

/// What the target's newest deploy brought, if a change is the cause.
fn live_commit<'a>(situation: &Situation<'a>) -> Option<&'a str> {
    if situation.cause != Cause::Change {
        return None;
    }
    let notes = situation.evidence.notes.iter().filter(|note| note.services.contains(&situation.target.name));
    let newest = notes.filter(|note| note.is_live && !note.commit.is_empty()).max_by_key(|note| note.time);
    newest.map(|note| note.commit.as_str())
}
