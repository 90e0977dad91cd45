//! `cancel_pipeline`. Its plan takes no I/O, and a person always approves it.

use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::{Forges, Situation, done, unfit};
use crate::clients::forge::{ForgeKind, Repository};
use crate::domain::{About, Cause, Effect, ForgeChange, NoPlan, Plan, Risk, ToolResult};
use crate::tools::built_in::{Definition, schema_of};

pub static TOOL: Definition = Definition {
    description: "Cancels a pipeline that is headed for production",
    risk: Risk::High,
    fixes: &[Cause::Pipeline],
    needs: Some("forge"),
    schema,
    plan: |situation, systems| Box::pin(async move { plan(situation, &systems.forges) }),
};

fn schema() -> Json {
    schema_of(json!({
        "pipeline": {"type": "integer", "minimum": 1, "description": "The id of a pipeline or workflow run."},
    }))
}

#[derive(Deserialize)]
struct Params {
    pipeline: Option<u64>,
}

struct Pipeline<'a> {
    /// Unknown for one that only the parameters name.
    source: Option<&'a str>,
    repository: &'a str,
    id: u64,
    risk: Option<(u8, &'a [String])>,
}

fn plan(situation: &Situation, forges: &Forges) -> Result<Plan, NoPlan> {
    let pipeline = choose(situation)?;
    let hosts = |kind: ForgeKind| kind != ForgeKind::Gitea && pipeline.source.is_none_or(|it| it == kind.as_str());
    let mut candidates: Vec<_> = forges.iter().filter(|(name, forge)| forge.kind(name).is_some_and(hosts)).collect();
    if candidates.len() > 1 || pipeline.source.is_none() {
        candidates.retain(|(name, _)| situation.service.forge.as_ref().is_none_or(|wanted| wanted == *name));
    }
    let repository = match candidates[..] {
        [(name, forge)] => forge.repository(name, pipeline.repository).map_err(unfit)?,
        [] => return Err(unfit(format!("the service has no {} forge", pipeline.source.unwrap_or("github or gitlab")))),
        _ => return Err(unfit("there are several forges, and the service has no `forge`")),
    };
    let change = ForgeChange::CancelPipeline { forge: repository.forge, repository: repository.name, id: pipeline.id };
    let preview = match pipeline.risk {
        Some((score, reasons)) => format!("{}\nrisk {score} of 100: {}", change.preview(), reasons.join("; ")),
        None => change.preview(),
    };
    let plan = Plan::new(Effect::Forge(Box::new(change)), None, preview);
    Ok(Plan { always_asks: Some("only a person cancels a pipeline".into()), ..plan })
}

/// The one that the parameters name, or else the riskiest. Parameters cannot reach another service's repository.
fn choose<'a>(situation: &'a Situation<'_>) -> Result<Pipeline<'a>, NoPlan> {
    let wanted = situation.params::<Params>()?.pipeline;
    let risky = situation.concerns().filter_map(|about| match about {
        About::Pipeline { source, repository, id, risk, reasons } if wanted.is_none_or(|wanted| wanted == *id) => {
            Some(Pipeline { source: Some(source.as_str()), repository, id: *id, risk: Some((*risk, &reasons[..])) })
        }
        _ => None,
    });
    if let Some(riskiest) = risky.max_by_key(|pipeline| (pipeline.risk.map(|(score, _)| score), pipeline.id)) {
        return Ok(riskiest);
    }
    let id = wanted.ok_or_else(|| unfit("no risky pipeline is running"))?;
    let repository = situation.service.repository.as_deref().ok_or_else(|| unfit("the service has no `repository`"))?;
    Ok(Pipeline { source: None, repository, id, risk: None })
}

pub async fn cancel(repository: &Repository<'_>, id: u64) -> anyhow::Result<ToolResult> {
    match repository.pipeline_outcome(id).await?.as_deref() {
        Some("canceled" | "cancelled") => return Ok(done(format!("pipeline {id} was cancelled already"))),
        Some(outcome) => return Ok(ToolResult::failed(format!("pipeline {id} has ended already: {outcome}"))),
        None => {}
    }
    repository.cancel_pipeline(id).await?;
    Ok(done(format!("cancelled pipeline {id} of {}", repository.name)))
}
