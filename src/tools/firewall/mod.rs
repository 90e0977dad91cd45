//! The `waf_rule` tool: a firewall rule that is tried on known requests first, and that expires.

mod corpus;
mod draft;
mod enforce;
mod probe;
mod replay;
mod rules_file;
mod settings;

use anyhow::{Result, bail};
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::built_in::Definition;
use super::situation::Situation;
use crate::domain::{About, Attack, Cause, Concern, Effect, FirewallChange, NoPlan, Plan, Risk};
use crate::signal::Words;
use draft::RuleDraft;
pub use enforce::{Expiry, apply};
pub use settings::WafSettings;

pub static TOOL: Definition = Definition {
    description: "Blocks abusive requests for a limited time",
    risk: Risk::Medium,
    fixes: &[Cause::Abuse, Cause::Vulnerability],
    needs: Some("waf"),
    schema,
    plan: |situation, systems| Box::pin(async move { plan(situation, systems.waf()?) }),
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Params {
    attack: Option<Attack>,
    network: Option<String>,
    path: Option<String>,
}

fn schema() -> Json {
    json!({
        "type": "object",
        "additionalProperties": false,
        "properties": {
            "attack": {"type": "string", "enum": Attack::ALL, "description": "Block requests of this form."},
            "network": {"type": "string", "maxLength": 50, "description": "Block this address or CIDR network."},
            "path": {
                "type": "string",
                "pattern": "^/[A-Za-z0-9/._~-]*$",
                "maxLength": draft::MAX_PATH_BYTES,
                "description": "Block only where the path begins so.",
            },
        },
    })
}

fn plan(situation: &Situation<'_>, settings: &WafSettings) -> Result<Plan, NoPlan> {
    let unfit = |error: anyhow::Error| NoPlan::Unfit(format!("{error:#}"));
    let draft = choose(situation).and_then(|draft| draft.unless_protected(settings)).map_err(unfit)?;
    let corpus = corpus::load(settings.corpus.as_deref())?;
    let counts = replay::run(&draft, situation, &corpus).map_err(unfit)?;
    let rule = draft.rule(settings);
    let add = FirewallChange::Add { rule: rule.clone(), lasts: settings.expires_after, sample: draft.sample() };
    let preview = format!("{}\n{counts}", add.preview());
    let undo = Effect::Firewall(Box::new(FirewallChange::Remove { rule }));
    Ok(Plan::new(Effect::Firewall(Box::new(add)), Some(undo), preview))
}

fn choose(situation: &Situation<'_>) -> Result<RuleDraft> {
    let params: Params = situation.params()?;
    let mut draft = if params.attack.is_some() || params.network.is_some() {
        let network = params.network.as_deref().map(draft::parse_network).transpose()?;
        RuleDraft { attack: params.attack, network, path: None }
    } else {
        from_concerns(situation)?
    };
    if let Some(path) = params.path {
        if draft::plain_start(&path) != path || !path.starts_with('/') {
            bail!("`path` must begin with / and hold only letters, digits and /._~-");
        }
        draft.path = Some(path.to_ascii_lowercase());
    }
    Ok(draft)
}

/// The concern that the incident is about goes first, then those of the diagnosed cause.
fn from_concerns(situation: &Situation<'_>) -> Result<RuleDraft> {
    let is_the_incident = |concern: &Concern| match &concern.about {
        About::Advisory { id, .. } => situation.incident.summary.contains(id),
        _ => situation.incident.summary == concern.summary,
    };
    let mut concerns: Vec<_> =
        situation.evidence.concerns.iter().filter(|concern| concern.service == situation.target.name).collect();
    concerns.sort_by_key(|concern| (!is_the_incident(concern), concern.about.cause() != situation.cause));
    for concern in concerns {
        match &concern.about {
            About::Probes { attack } | About::Advisory { attack: Some(attack), .. } => {
                return Ok(RuleDraft { attack: Some(*attack), network: None, path: None });
            }
            About::Surge { network, path } => {
                let path = path.as_deref().map(draft::plain_start).filter(|path| path.starts_with('/'));
                let network = Some(draft::parse_network(network)?);
                return Ok(RuleDraft { attack: None, network, path: path.map(str::to_ascii_lowercase) });
            }
            _ => {}
        }
    }
    bail!("no probe, surge or advisory on {} tells which requests to block", situation.target.name)
}

#[cfg(test)]
mod tests;
