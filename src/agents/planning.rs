//! Has a built-in tool work out its exact change, so that the critic, the gate and a person see the same thing.

use serde_json::Map;

use super::dossier::Dossier;
use super::{Brief, Council};
use crate::domain::{Autonomy, NoPlan, Plan, Proposal, Service};
use crate::tools::Situation;

/// An error says why the tool has nothing to offer. An outside system's failure is noted on the proposal.
pub async fn prepare(
    council: &Council,
    dossier: &Dossier<'_>,
    brief: &Brief,
    proposal: &mut Proposal,
) -> Result<(), NoPlan> {
    match plan(council, dossier, brief, proposal).await {
        Ok(plan) => proposal.plan = plan,
        Err(NoPlan::Failed(cause)) => proposal.failure = Some(cause),
        Err(unfit @ NoPlan::Unfit(_)) => return Err(unfit),
    }
    Ok(())
}

async fn plan(
    council: &Council,
    dossier: &Dossier<'_>,
    brief: &Brief,
    proposal: &mut Proposal,
) -> Result<Option<Plan>, NoPlan> {
    let target = proposal.target.clone();
    let params = proposal.params.clone();
    let undeclared = Service::default();
    let situation = Situation {
        incident: dossier.incident,
        target: &target,
        service: council.catalog.get(&target.name).unwrap_or(&undeclared),
        params: &params,
        evidence: dossier.evidence,
        cause: dossier.suspect(&target.name).map(|suspect| suspect.cause).unwrap_or_default(),
        now: brief.now,
    };
    let Some(direct) = council.tools.plan(&proposal.tool, &situation).await? else { return Ok(None) };
    let services = [target.name.as_str(), &brief.incident.service.name];
    let of_runbook = brief.runbook.as_ref().and_then(|(_, runbook)| runbook.autonomy);
    let goes_by_pull_request = council.autonomy.lowered(&council.catalog, services, of_runbook)
        == Autonomy::Collaborator
        && !direct.declares.is_empty()
        && brief.incident.state.call().is_none();
    if !goes_by_pull_request {
        return Ok(Some(direct));
    }
    let Some(tool) = council.tools.pull_request_tool(&target.name) else { return Ok(Some(direct)) };
    let no_params = Map::new();
    match council.tools.plan_declared(tool, &Situation { params: &no_params, ..situation }, &direct.declares).await {
        Err(NoPlan::Unfit(why)) => {
            proposal.rationale += &format!("; it cannot go by pull request: {why}");
            Ok(Some(direct))
        }
        planned => {
            proposal.rationale += &format!("; at collaborator, {} goes by pull request", proposal.tool);
            proposal.tool = tool.clone();
            proposal.params = Map::new();
            planned.map(Some)
        }
    }
}
