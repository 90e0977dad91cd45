//! Chooses the next action, or none: what was asked for, else the runbook's step, else what the
//! evidence calls for.

use anyhow::{Result, anyhow, bail};
use serde::Deserialize;
use serde_json::{Map, json};

use super::analyst::Analysis;
use super::dossier::{Dossier, quoted};
use super::options::{EVEN_CHANCE, Options};
use super::session::{Question, Session, choice_field, fraction_field, text_field};
use super::{Brief, critic, planning};
use crate::domain::{Basis, Proposal, Rejected, Role};

const TASK: &str = "You are the strategist. Choose the one tool most likely to cure the root cause, or none if no tool fits: doing \
nothing is better than guessing. Fields: rationale (one sentence); tool; target (a service); params (a JSON object as text, {} for \
the defaults); evidence (ids, at least one about the target); confidence (0 to 1).";
const NO_TOOL: &str = "none";
/// How often the critic may send a model's proposal back.
const ROUNDS: usize = 2;
/// What a critic's refusal leaves of the confidence in what a person set down. It asks from a medium risk on.
const AFTER_A_REFUSAL: f64 = 0.85;
const MAX_TOOLS: usize = 20;

#[derive(Deserialize)]
struct Answer {
    rationale: String,
    tool: String,
    target: String,
    params: String,
    evidence: Vec<String>,
    confidence: f64,
}

pub async fn plan(
    session: &mut Session<'_>,
    dossier: &Dossier<'_>,
    brief: &Brief,
    analysis: &Analysis,
) -> Result<Proposal> {
    let mut options = Options::load(session.council, dossier, brief).await?;
    let mut asked_for = brief.incident.state.call().map(|call| {
        let basis = if call.is_a_persons { Basis::Person } else { Basis::Call };
        let rationale = [call.origin_text(), call.reason.clone()].join(": ").trim_end_matches(": ").to_string();
        options.propose(&call.tool, &call.target.name, call.params.clone(), basis, rationale)
    });
    // What a person or a caller set down goes to the gate whatever the critic finds, and is refused there.
    while let Some(mut proposal) = asked_for.take().or_else(|| options.next_step()) {
        match planning::prepare(session.council, dossier, brief, &mut proposal).await {
            Err(why) if proposal.basis.was_asked_for() => {
                bail!("{} cannot be done: {why}", proposal.tool);
            }
            Err(why) => options.rejected.push(Rejected { tool: proposal.tool, why: why.to_string() }),
            Ok(()) => {
                announce(session, &options, &mut proposal, Vec::new());
                proposal.rejected.extend(options.later_steps());
                let is_sound = critic::review(session, dossier, &proposal).await.is_ok();
                proposal.confidence *= if is_sound { 1.0 } else { AFTER_A_REFUSAL };
                return Ok(proposal);
            }
        }
    }
    if let Some(decided) = by_model(session, dossier, brief, &mut options, analysis).await {
        return decided;
    }
    let service = dossier.suspects.first().map_or(&brief.incident.service.name, |first| &first.service);
    let mut founded = options.supported_by_evidence(service).into_iter();
    while let Some(mut proposal) = founded.next() {
        if let Err(why) = planning::prepare(session.council, dossier, brief, &mut proposal).await {
            options.rejected.push(Rejected { tool: proposal.tool, why: why.to_string() });
            continue;
        }
        let lesser = founded.as_slice().iter().map(|other| Rejected {
            tool: other.tool.clone(),
            why: "it would be slower, riskier or less proven".into(),
        });
        announce(session, &options, &mut proposal, dossier.about(service));
        proposal.rejected.extend(lesser);
        match critic::review(session, dossier, &proposal).await {
            Ok(()) => return Ok(proposal),
            Err(why) => options.rejected.push(Rejected { tool: proposal.tool, why: why.to_string() }),
        }
    }
    let lack = match &brief.runbook {
        Some((name, _)) => format!("runbook {name} has no step left"),
        None if let Some(first) = dossier.suspects.first().filter(|first| first.is_beyond_tools()) => {
            let what =
                first.only.node.as_ref().map_or(format!("{} {}", first.kind, first.service), |it| format!("node {it}"));
            format!("the cause is in the {what}, which no tool on a service cures")
        }
        None => format!("no runbook covers {}, and no tool fits", brief.incident.rule),
    };
    let passed_over = options.rejected[brief.incident.counted_attempts().len()..]
        .iter()
        .map(|it| format!("; {}: {}", it.tool, it.why));
    let why_not = [lack].into_iter().chain(passed_over).collect::<String>();
    session.say(Role::Strategist, &format!("No action: {why_not}."), 0.0, Vec::new());
    Err(anyhow!(why_not))
}

fn announce(session: &mut Session, options: &Options, proposal: &mut Proposal, evidence: Vec<String>) {
    proposal.rejected.clone_from(&options.rejected);
    let passed_over = options.passed_over.iter().map(|it| format!(" {} was {}.", it.tool, it.why));
    let statement = format!(
        "{} on {}: {}.{}",
        proposal.tool,
        proposal.target.name,
        proposal.rationale,
        passed_over.collect::<String>()
    );
    session.say(Role::Strategist, &statement, proposal.confidence, evidence);
}

/// `None` if the model gave nothing that the critic would pass.
async fn by_model(
    session: &mut Session<'_>,
    dossier: &Dossier<'_>,
    brief: &Brief,
    options: &mut Options<'_>,
    analysis: &Analysis,
) -> Option<Result<Proposal>> {
    let council = session.council;
    let targets: Vec<&str> =
        dossier.services().into_iter().filter(|service| !dossier.about(service).is_empty()).collect();
    let tools: std::collections::BTreeSet<&str> =
        targets.iter().flat_map(|target| options.untried_tools(target)).collect();
    let tools: Vec<_> =
        tools.into_iter().filter_map(|tool| Some((tool, council.tools.spec(tool)?))).take(MAX_TOOLS).collect();
    if tools.is_empty() {
        return None;
    }
    let mut preface = format!("{}Tools:\n", analysis.prompt_line());
    preface.extend(tools.iter().map(|(name, spec)| {
        format!("{name} ({} risk): {} params: {}\n", spec.risk, spec.description, spec.schema["properties"])
    }));
    for _ in 0..ROUNDS {
        let fields = json!({
            "rationale": text_field(), "tool": choice_field(tools.iter().map(|(name, _)| *name).chain([NO_TOOL])),
            "target": choice_field(&targets), "params": text_field(), "evidence": dossier.citations_field(), "confidence": fraction_field(),
        });
        let question =
            Question { role: Role::Strategist, task: TASK, fields, facts: &|room| dossier.prompt(&preface, room) };
        let check = |answer: Answer| {
            if answer.tool == NO_TOOL {
                return Ok((answer, Map::new(), Vec::new()));
            }
            if !options.untried_tools(&answer.target).contains(&answer.tool.as_str()) {
                bail!("{} may not be used on {}", answer.tool, answer.target);
            }
            let text = if answer.params.trim().is_empty() { "{}" } else { answer.params.trim() };
            let params =
                serde_json::from_str(text).map_err(|_| anyhow!("params must be a JSON object, such as {{}}"))?;
            dossier.cite(&answer.evidence, &answer.target).map(|cited| (answer, params, cited))
        };
        let (answer, params, cited) = session.ask(question, check).await?;
        let rationale = session.clean(&answer.rationale);
        if answer.tool == NO_TOOL {
            session.say(Role::Strategist, &format!("No action: {rationale}"), answer.confidence, Vec::new());
            return Some(Err(anyhow!("the strategist chose no action: {rationale}")));
        }
        let mut proposal = options.propose(&answer.tool, &answer.target, params, Basis::Model, rationale);
        // Only where the evidence itself points can a model's choice run unasked.
        let is_first_suspect = dossier.suspects.first().is_none_or(|first| first.service == answer.target);
        let ceiling = if is_first_suspect { 1.0 } else { EVEN_CHANCE };
        proposal.confidence = proposal.confidence.min(answer.confidence).min(ceiling);
        if analysis.by_model {
            proposal.confidence = proposal.confidence.min(analysis.confidence);
        }
        if let Err(why) = planning::prepare(council, dossier, brief, &mut proposal).await {
            preface += &format!(
                "{} cannot be done on {}: {}\n",
                answer.tool,
                quoted(&answer.target, 100),
                quoted(&why.to_string(), 200)
            );
            options.rejected.push(Rejected { tool: answer.tool, why: why.to_string() });
            continue;
        }
        announce(session, options, &mut proposal, cited);
        let others = tools
            .iter()
            .filter(|(name, _)| *name != answer.tool)
            .map(|(name, _)| Rejected { tool: name.to_string(), why: "not chosen".into() });
        proposal.rejected.extend(others);
        let Err(why) = critic::review(session, dossier, &proposal).await else { return Some(Ok(proposal)) };
        preface += &format!(
            "The critic refused {} on {}: {}\n",
            answer.tool,
            quoted(&answer.target, 100),
            quoted(&why.to_string(), 200)
        );
        options.rejected.push(Rejected { tool: answer.tool, why: why.to_string() });
    }
    session.fall_back("the critic refused each of the model's proposals".into());
    None
}
