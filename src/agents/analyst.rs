//! States the root cause, with cited evidence, and revises the severity.

use serde::Deserialize;
use serde_json::json;

use super::dossier::{Dossier, quoted};
use super::lookups;
use super::session::{Question, Session, choice_field, fraction_field, text_field};
use crate::domain::{Cause, Criticality, Origin, Role, Severity};
use crate::signal::Words;

const TASK: &str = "You are the analyst. Find the root cause. Fields: statement (one sentence); service (where the fault began, \
not where it shows); cause; evidence (ids that support this, at least one about that service); severity; confidence (0 to 1); \
look (none, or one more thing to see about that service before you decide); look_for (a word or a file's path to narrow it).";
const ENOUGH: &str = "none";
/// An anomaly that touches this many services is one step graver.
const MANY_SERVICES: usize = 4;

#[derive(Debug, Clone)]
pub struct Analysis {
    pub service: String,
    pub cause: Cause,
    pub statement: String,
    pub evidence: Vec<String>,
    pub confidence: f64,
    pub by_model: bool,
    pub severity: Option<(Severity, bool)>,
}

impl Analysis {
    /// As the other roles are told it.
    pub fn prompt_line(&self) -> String {
        format!(
            "The analyst blames {} ({}): {}\n",
            quoted(&self.service, 100),
            self.cause,
            quoted(&self.statement, 300)
        )
    }
}

#[derive(Deserialize)]
struct Answer {
    statement: String,
    service: String,
    cause: Cause,
    evidence: Vec<String>,
    severity: Severity,
    confidence: f64,
    look: String,
    look_for: String,
}

fn one_step_up(severity: Severity) -> Severity {
    Severity::ALL.get(severity as usize + 1).copied().unwrap_or(severity)
}

fn from_evidence(session: &Session, dossier: &Dossier) -> Analysis {
    let incident = dossier.incident;
    let first = dossier.suspects.first();
    let service = first.map_or(&incident.service.name, |first| &first.service).clone();
    let statement = match first {
        Some(first) => format!("The likeliest cause is {service} ({}), since {:.0}.", first.cause, first.onset),
        None if incident.diagnosis.as_ref().is_some_and(|diagnosis| diagnosis.failed) => {
            format!("The diagnosis broke off, so nothing is known but what was reported of {service}.")
        }
        None if incident.is_firing() => format!("Nothing stands out but what fired on {service}."),
        None => format!("Nothing in the telemetry bears out the report on {service}."),
    };
    // A user's rule has the severity that the user gave it. A detector knows nothing of what matters.
    let is_critical =
        |name: &String| session.council.catalog.get(name).is_some_and(|it| it.criticality == Criticality::Critical);
    let weighs_more = incident.services.iter().any(is_critical) || incident.services.len() >= MANY_SERVICES;
    let raised = (incident.origin == Origin::Anomaly && incident.attempts.is_empty() && weighs_more)
        .then(|| one_step_up(incident.severity));
    let confidence = match first {
        Some(first) => dossier.confidence(&first.service),
        None if incident.is_firing() => 0.5,
        None => 0.0,
    };
    Analysis {
        evidence: dossier.about(&service),
        service,
        cause: first.map_or(Cause::Unknown, |first| first.cause),
        statement,
        confidence,
        by_model: false,
        severity: raised.map(|it| (it, false)),
    }
}

pub async fn analyse(session: &mut Session<'_>, dossier: &mut Dossier<'_>) -> Analysis {
    let own = from_evidence(session, dossier);
    conclude(session, dossier, own, "").await
}

/// Answers an objection, which may change its mind.
pub async fn reconsider(
    session: &mut Session<'_>,
    dossier: &mut Dossier<'_>,
    earlier: Analysis,
    objection: &str,
) -> Analysis {
    let preface =
        format!("You said: {}\nIt was objected: {}\n", quoted(&earlier.statement, 300), quoted(objection, 300));
    conclude(session, dossier, earlier, &preface).await
}

async fn conclude(session: &mut Session<'_>, dossier: &mut Dossier<'_>, own: Analysis, preface: &str) -> Analysis {
    // With no evidence at all, whatever a model said would be invented.
    let has_evidence = dossier.facts.iter().any(|fact| !fact.service.is_empty());
    let answer = if has_evidence { investigate(session, dossier, preface).await } else { None };
    let analysis = match answer {
        Some((answer, evidence)) => {
            let severity = dossier.incident.severity;
            let raised = (answer.severity > severity && dossier.incident.severity_before_model.is_none())
                .then(|| (one_step_up(severity), true));
            let statement = session.clean(&answer.statement);
            let confidence = answer.confidence;
            Analysis {
                service: answer.service,
                cause: answer.cause,
                statement,
                evidence,
                confidence,
                by_model: true,
                severity: own.severity.or(raised),
            }
        }
        None => own,
    };
    session.say(
        Role::Analyst,
        &analysis.statement,
        analysis.confidence,
        [analysis.evidence.clone(), dossier.about("")].concat(),
    );
    analysis
}

async fn investigate(
    session: &mut Session<'_>,
    dossier: &mut Dossier<'_>,
    preface: &str,
) -> Option<(Answer, Vec<String>)> {
    let council = session.council;
    let mut seen = Vec::new();
    loop {
        let may_look = seen.len() < council.model.as_ref()?.settings().max_steps;
        let mut looks = vec![ENOUGH.to_string()];
        if may_look {
            looks.extend(lookups::available(council));
        }
        let fields = json!({
            "statement": text_field(), "service": choice_field(dossier.services()), "cause": choice_field(Cause::ALL),
            "evidence": dossier.citations_field(), "severity": choice_field(Severity::ALL), "confidence": fraction_field(),
            "look": choice_field(looks), "look_for": {"type": "string", "maxLength": 120},
        });
        let question =
            Question { role: Role::Analyst, task: TASK, fields, facts: &|room| dossier.prompt(preface, room) };
        let check = |answer: Answer| dossier.cite(&answer.evidence, &answer.service).map(|cited| (answer, cited));
        let (answer, cited) = session.ask(question, check).await?;
        let request = (answer.look.clone(), answer.service.clone(), answer.look_for.clone());
        if answer.look == ENOUGH || seen.contains(&request) {
            return Some((answer, cited));
        }
        let found = lookups::look(council, dossier, &answer.look, &answer.service, &answer.look_for).await;
        dossier.add(
            if answer.look == lookups::PAST { "" } else { &answer.service },
            &format!("{}: {found}", answer.look),
            0,
        );
        seen.push(request);
    }
}
