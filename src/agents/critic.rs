//! Checks that a call is well formed and founded; then, with a model, whether it makes sense.

use anyhow::{Result, anyhow, bail};
use serde::Deserialize;
use serde_json::json;

use super::Council;
use super::dossier::{Dossier, quoted};
use super::session::{Question, Session, text_field};
use crate::domain::{Basis, Proposal, Role};

const TASK: &str = "You are the critic. Would this action address the fault that the evidence shows? Fields: reason (one sentence); \
makes_sense (true or false).";
const WELL_FORMED: &str = "The call fits the tool's schema and targets.";

#[derive(Deserialize)]
struct Answer {
    reason: String,
    makes_sense: bool,
}

fn check(council: &Council, dossier: &Dossier, proposal: &Proposal) -> Result<()> {
    let Proposal { tool, target, params, .. } = proposal;
    let spec = council.tools.spec_for(tool, &target.name)?;
    if matches!(proposal.basis, Basis::Evidence | Basis::Model) && dossier.about(&target.name).is_empty() {
        bail!("no evidence points at {}", target.name);
    }
    if proposal.basis == Basis::Model && council.redactor.params(params) != *params {
        bail!("the params hold a secret or personal data");
    }
    if proposal.failure.is_some() {
        return Ok(());
    }
    let action = council.tools.action_of(proposal, dossier.incident.id)?;
    if let Some(misfit) = spec.misfit(&action.params) {
        bail!("the params do not fit: {misfit}");
    }
    Ok(())
}

/// How a proposal is put to a model: the tool's own description, and not the proposer's reasons.
pub fn describe(council: &Council, proposal: &Proposal) -> String {
    let description = council.tools.spec(&proposal.tool).map_or("", |spec| &spec.description);
    let params = quoted(&json!(council.redactor.params(&proposal.params)).to_string(), 300);
    format!(
        "The action: {} ({description}) on {}, with params {params}\n",
        proposal.tool,
        quoted(&proposal.target.name, 100)
    )
}

pub async fn review(session: &mut Session<'_>, dossier: &Dossier<'_>, proposal: &Proposal) -> Result<()> {
    match assess(session, dossier, proposal).await {
        Ok(statement) => {
            session.say(Role::Critic, &statement, 1.0, Vec::new());
            Ok(())
        }
        Err(error) => {
            let why = session.clean(&format!("{error:#}"));
            session.say(Role::Critic, &format!("Refused: {why}"), 0.0, Vec::new());
            Err(anyhow!(why))
        }
    }
}

/// What the critic says of a proposal that it passes.
async fn assess(session: &mut Session<'_>, dossier: &Dossier<'_>, proposal: &Proposal) -> Result<String> {
    check(session.council, dossier, proposal)?;
    if !session.council.debate {
        return Ok(WELL_FORMED.into());
    }
    let preface = describe(session.council, proposal);
    let fields = json!({"reason": text_field(), "makes_sense": {"type": "boolean"}});
    let question = Question { role: Role::Critic, task: TASK, fields, facts: &|room| dossier.prompt(&preface, room) };
    match session.ask(question, anyhow::Ok::<Answer>).await {
        Some(Answer { reason, makes_sense: true }) => Ok(format!("{WELL_FORMED} {reason}")),
        Some(Answer { reason, makes_sense: false }) => bail!("it makes no sense: {reason}"),
        None => Ok(WELL_FORMED.into()),
    }
}
