//! Puts the strongest rival explanation, if the evidence has one.

use serde::Deserialize;
use serde_json::json;

use super::analyst::Analysis;
use super::dossier::Dossier;
use super::session::{Question, Session, choice_field, fraction_field, text_field};
use crate::domain::{Basis, Cause, Proposal, Role};
use crate::signal::Words;

const TASK: &str = "You are the devil's advocate. Give the strongest rival to the analyst's view, with another \
service or another cause. A service that only suffers from the fault is no rival. Fields: statement (one sentence); service (none, if \
the evidence allows no rival); cause; evidence (ids that support the rival, at least one \
about its service); confidence (0 to 1: how likely the rival is right).";
const NO_RIVAL: &str = "none";
/// A suspect is worth naming from this chance on, and its objection stands from this share of the first's chance.
const WORTH_NAMING: f64 = 0.1;
const CLOSE: f64 = 0.5;
/// A model's objection stands when it is this sure.
const SURE: f64 = 0.7;

#[derive(Deserialize)]
struct Answer {
    statement: String,
    service: String,
    cause: Cause,
    evidence: Vec<String>,
    confidence: f64,
}

pub struct Objection {
    pub statement: String,
    evidence: Vec<String>,
    /// The chance that the rival is the cause: by the diagnosis, and by a model if its objection stands.
    by_diagnosis: f64,
    by_model: Option<f64>,
    stands: bool,
}

impl Objection {
    /// What is left of a proposal's confidence. Other proposals have the diagnosis's doubt in theirs already, while a
    /// runbook's author has an equal say with the diagnosis.
    pub fn leaves_of(&self, proposal: &Proposal) -> f64 {
        match proposal.basis {
            Basis::Runbook => proposal.confidence * (1.0 - self.by_diagnosis / 2.0),
            _ => proposal.confidence.min(1.0 - self.by_model.unwrap_or_default()),
        }
    }
}

/// A victim's trouble is explained by the cause, so the diagnosis leaves it too little chance to be named here.
fn from_evidence(dossier: &Dossier, analysis: &Analysis) -> Option<Objection> {
    let rival = dossier.suspects.iter().find(|suspect| suspect.service != analysis.service)?;
    let chance = dossier.confidence(&rival.service);
    let clue = rival.evidence.first()?;
    (chance >= WORTH_NAMING).then(|| Objection {
        statement: format!("It could be {} ({}) instead: {}.", rival.service, rival.cause, clue.summary),
        evidence: dossier.about(&rival.service),
        by_diagnosis: chance,
        by_model: None,
        stands: chance >= CLOSE * dossier.confidence(&analysis.service),
    })
}

/// The objection, if there is one and it is left standing.
pub async fn object(session: &mut Session<'_>, dossier: &Dossier<'_>, analysis: &Analysis) -> Option<Objection> {
    if !session.council.debate {
        return None;
    }
    let mut objection = from_evidence(dossier, analysis);
    if let Some((evidence, answer)) = ask_model(session, dossier, analysis).await {
        // A feeble objection from the model does not wipe out a strong one from the evidence.
        let standing = objection.filter(|objection| objection.stands);
        let mut statement = session.clean(&answer.statement);
        if let Some(standing) = &standing {
            statement = format!("{statement} {}", standing.statement);
        }
        objection = Some(Objection {
            statement,
            evidence,
            by_diagnosis: standing.as_ref().map_or(0.0, |it| it.by_diagnosis),
            by_model: (answer.confidence >= SURE).then_some(answer.confidence),
            stands: standing.is_some() || answer.confidence >= SURE,
        });
    }
    let Some(objection) = objection else {
        session.say(Role::Advocate, "No objection.", 0.0, Vec::new());
        return None;
    };
    let verdict = if objection.stands { "The objection stands." } else { "The evidence does not bear it out." };
    let confidence = objection.by_model.unwrap_or(objection.by_diagnosis);
    session.say(Role::Advocate, &format!("{} {verdict}", objection.statement), confidence, objection.evidence.clone());
    objection.stands.then_some(objection)
}

/// Its rival, with the facts that it cites.
async fn ask_model(
    session: &mut Session<'_>,
    dossier: &Dossier<'_>,
    analysis: &Analysis,
) -> Option<(Vec<String>, Answer)> {
    if analysis.evidence.is_empty() {
        return None;
    }
    let preface = analysis.prompt_line();
    let fields = json!({
        "statement": text_field(), "service": choice_field(dossier.services().into_iter().chain([NO_RIVAL])),
        "cause": choice_field(Cause::ALL),
        "evidence": dossier.citations_field(), "confidence": fraction_field(),
    });
    let check = |answer: Answer| {
        if answer.service == NO_RIVAL || (&answer.service, answer.cause) == (&analysis.service, analysis.cause) {
            return Ok(None);
        }
        dossier.cite(&answer.evidence, &answer.service).map(|cited| Some((cited, answer)))
    };
    let question = Question { role: Role::Advocate, task: TASK, fields, facts: &|room| dossier.prompt(&preface, room) };
    session.ask(question, check).await?
}
