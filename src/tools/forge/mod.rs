//! The tools that act on a forge: `open_pr` and `cancel_pipeline`.

mod code;
mod edit;
mod gitops;
mod opening;
mod pipeline;
mod proposal;

use std::collections::BTreeMap;

use anyhow::Context;
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::done;
use super::situation::Situation;
use crate::clients::forge::{ForgeSettings, Repository};
use crate::domain::{Cause, Declared, ForgeChange, NoPlan, Plan, Service, ToolResult};
pub use gitops::plan_declared;

pub type Forges = BTreeMap<String, ForgeSettings>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ForgeTool {
    OpenPr,
    CancelPipeline,
}

impl ForgeTool {
    pub fn schema(self) -> Json {
        let text = |pattern: &str, about: &str| json!({"type": "string", "pattern": pattern, "maxLength": 300, "description": about});
        let quantity = "^[0-9]+([.][0-9]+)?(m|k|Ki|[MGT]i?)?$";
        let properties = match self {
            ForgeTool::OpenPr => json!({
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
            }),
            ForgeTool::CancelPipeline => json!({
                "pipeline": {"type": "integer", "minimum": 1, "description": "The id of a pipeline or workflow run."},
            }),
        };
        json!({"type": "object", "properties": properties, "additionalProperties": false})
    }
}

#[derive(Deserialize)]
struct PullParams {
    commit: Option<String>,
    replicas: Option<u32>,
    image: Option<String>,
    cpu: Option<String>,
    memory: Option<String>,
    #[serde(default)]
    container: String,
    weights: Option<BTreeMap<String, u32>>,
}

impl PullParams {
    fn declared(self) -> Vec<Declared> {
        let PullParams { replicas, image, cpu, memory, container, weights, .. } = self;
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

pub async fn plan(tool: ForgeTool, situation: &Situation<'_>, forges: &Forges) -> Result<Plan, NoPlan> {
    if tool == ForgeTool::CancelPipeline {
        return pipeline::plan(situation, forges);
    }
    let mut params: PullParams = situation.params()?;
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

pub async fn apply(change: &ForgeChange, forges: &Forges) -> anyhow::Result<ToolResult> {
    let repository = |forge: &str, name: &str| {
        forges.get(forge).with_context(|| format!("forge.{forge} is no longer configured"))?.repository(forge, name)
    };
    match change {
        ForgeChange::OpenPullRequest { at, title, body, files } => {
            let repository = repository(&at.forge, &at.repository)?;
            opening::open(&repository, at, title, body, files).await
        }
        ForgeChange::ClosePullRequest { at } => {
            let repository = repository(&at.forge, &at.repository)?;
            opening::close(&repository, at).await
        }
        ForgeChange::CancelPipeline { forge, repository: name, id } => {
            let repository = repository(forge, name)?;
            pipeline::cancel(&repository, *id).await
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

/// One of a service's repositories, on its forge. It makes no call.
fn repository<'a>(service: &Service, name: Option<&String>, forges: &'a Forges) -> Result<Repository<'a>, NoPlan> {
    let mut named = forges.iter().filter(|(forge, _)| service.forge.as_ref().is_none_or(|wanted| wanted == *forge));
    let (forge, settings) = named.next().ok_or_else(|| unfit("no forge is configured for the service"))?;
    if named.next().is_some() {
        return Err(unfit("there are several forges, and the service has no `forge`"));
    }
    let name = name.ok_or_else(|| unfit("the service has no `repository`"))?;
    settings.repository(forge, name.trim_matches('/').trim_end_matches(".git")).map_err(unfit)
}

fn unfit(why: impl ToString) -> NoPlan {
    NoPlan::Unfit(why.to_string())
}

#[cfg(test)]
mod tests;
