//! Predicts what the telemetry will show after the action, without hearing why it was chosen.

use serde::Deserialize;
use serde_json::json;

use super::critic;
use super::dossier::Dossier;
use super::session::{Question, Session, fraction_field, text_field};
use crate::domain::{Basis, Prediction, Proposal, Role};

const TASK: &str = "You are the verifier. Predict what the telemetry will show after the action. Fields: statement (one sentence); \
recovers (true if what is firing will become healthy); confidence (0 to 1).";

#[derive(Deserialize)]
struct Answer {
    statement: String,
    recovers: bool,
    confidence: f64,
}

fn from_evidence(dossier: &Dossier, proposal: &Proposal) -> Answer {
    let Proposal { tool, target, .. } = proposal;
    let earlier = dossier
        .recalled
        .iter()
        .flat_map(|episode| &episode.steps)
        .filter(|step| step.tool == *tool && step.outcome.is_some());
    let qualities: Vec<f64> = earlier.map(|step| step.quality).collect();
    let elsewhere = dossier.suspects.first().filter(|first| first.service != target.name);
    let (chance, because) = match elsewhere {
        _ if !qualities.is_empty() => {
            (qualities.iter().sum::<f64>() / qualities.len() as f64, format!("of how {tool} did in like incidents"))
        }
        Some(first) => (
            (1.0 - dossier.confidence(&first.service)).min(proposal.confidence),
            format!("the evidence points at {}", first.service),
        ),
        None if proposal.basis == Basis::Runbook => {
            (proposal.confidence, "the runbook was written for this fault".into())
        }
        None if dossier.about(&target.name).is_empty() => {
            (proposal.confidence, format!("nothing shows a fault in {}", target.name))
        }
        None => (proposal.confidence, format!("the evidence points at {}", target.name)),
    };
    let (recovers, will) = if chance > 0.5 { (true, "become healthy") } else { (false, "stay unhealthy") };
    Answer {
        statement: format!("What fired on {} will {will}, because {because}.", dossier.incident.service.name),
        recovers,
        confidence: chance.max(1.0 - chance),
    }
}

pub async fn predict(session: &mut Session<'_>, dossier: &Dossier<'_>, proposal: &Proposal) -> Prediction {
    let preface = critic::describe(session.council, proposal);
    let fields = json!({"statement": text_field(), "recovers": {"type": "boolean"}, "confidence": fraction_field()});
    let question = Question { role: Role::Verifier, task: TASK, fields, facts: &|room| dossier.prompt(&preface, room) };
    let answer = if session.council.debate { session.ask(question, anyhow::Ok::<Answer>).await } else { None };
    let Answer { statement, recovers, confidence } = answer.unwrap_or_else(|| from_evidence(dossier, proposal));
    session.say(Role::Verifier, &statement, confidence, Vec::new());
    Prediction { recovers, statement: session.clean(&statement) }
}
