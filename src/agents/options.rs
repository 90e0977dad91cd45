//! The actions that are open, and the confidence that the diagnosis and the record give each. No model has a say here.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde_json::{Map, Value as Json};

use super::dossier::Dossier;
use super::{Brief, Council};
use crate::domain::{Basis, Cause, Guess, Proposal, Rejected, TrackRecord, VerifyResult};
use crate::tools::{BuiltInTool, INSTANCE};

/// How often a fix is taken to work until it has a record, if a person has vouched for it: as a runbook's step, or in
/// a tool's `fixes`.
const VOUCHED_FOR: f64 = 0.9;
/// The same if nobody has. It is under every default threshold.
pub const EVEN_CHANCE: f64 = 0.5;
/// A suspect stands clear once it is twice as likely as all other explanations together.
const CLEAR: f64 = 2.0 / 3.0;

fn fault_of(cause: Cause) -> String {
    format!("cause {cause}")
}

pub struct Options<'a> {
    council: &'a Council,
    dossier: &'a Dossier<'a>,
    brief: &'a Brief,
    /// By kind of fault, then by tool.
    records: BTreeMap<String, BTreeMap<String, TrackRecord>>,
    /// The runbook's steps up to this one have been tried or offered.
    last_step: usize,
    pub rejected: Vec<Rejected>,
    /// The steps among those whose record is too poor.
    pub passed_over: Vec<Rejected>,
}

impl<'a> Options<'a> {
    pub async fn load(council: &'a Council, dossier: &'a Dossier<'a>, brief: &'a Brief) -> Result<Options<'a>> {
        let attempts = brief.incident.counted_attempts().iter();
        let rejected = attempts.clone().map(|it| Rejected { tool: it.proposal.tool.clone(), why: it.story() });
        let last_step = attempts.filter_map(|attempt| attempt.proposal.step).max().unwrap_or_default();
        let mut options = Options {
            council,
            dossier,
            brief,
            last_step,
            records: BTreeMap::new(),
            rejected: rejected.collect(),
            passed_over: Vec::new(),
        };
        let faults: Vec<String> = dossier
            .services()
            .into_iter()
            .map(|service| options.fault(service))
            .chain([options.fault(""), fault_of(Cause::Instance)])
            .collect();
        let id = brief.incident.id;
        let now = brief.now;
        if let Some(memory) = &council.memory {
            let read = memory.read(move |reader| {
                faults.into_iter().map(|fault| Ok((fault.clone(), reader.records(&fault, id, now)?))).collect()
            });
            options.records = read.await.context("the tools' record cannot be read")?;
        }
        Ok(options)
    }

    /// The cause that the evidence shows in a service, whatever a model may have said.
    fn cause(&self, service: &str) -> Cause {
        self.dossier.suspect(service).map(|suspect| suspect.cause).unwrap_or_default()
    }

    /// What a tool's record is kept under: the kind of cause if one shows, else the rule.
    fn fault(&self, service: &str) -> String {
        match self.cause(service) {
            Cause::Unknown => format!("rule {}", self.brief.incident.rule),
            cause => fault_of(cause),
        }
    }

    /// The parameters that would have a tool replace the one instance that ails, if it can.
    fn for_one_instance(&self, tool: &str, service: &str) -> Option<Map<String, Json>> {
        let instance = self.dossier.suspect(service)?.ailing_instance()?;
        let can = self.council.tools.spec(tool)?.fixes.contains(&Cause::Instance);
        can.then(|| Map::from_iter([(INSTANCE.to_string(), instance.as_str().into())]))
    }

    pub fn propose(
        &self,
        tool: &str,
        target: &str,
        params: Map<String, Json>,
        basis: Basis,
        rationale: String,
    ) -> Proposal {
        let fits = self.council.tools.spec(tool).is_some_and(|spec| spec.fixes.contains(&self.cause(target)));
        let is_of_one_instance = self.for_one_instance(tool, target).as_ref() == Some(&params);
        let (prior, fault) = match basis {
            Basis::Runbook => (VOUCHED_FOR, self.fault("")),
            _ if is_of_one_instance => (VOUCHED_FOR, fault_of(Cause::Instance)),
            Basis::Person => (VOUCHED_FOR, self.fault(target)),
            _ => (if fits { VOUCHED_FOR } else { EVEN_CHANCE }, self.fault(target)),
        };
        let record = self.records.get(&fault).and_then(|records| records.get(tool)).copied().unwrap_or_default();
        let works = record.confidence(prior);
        let (confidence, guess) = match basis {
            Basis::Runbook | Basis::Person => (works, None),
            // The record is of the tool's own defaults.
            _ if !params.is_empty() && !is_of_one_instance => {
                (works.min(EVEN_CHANCE) * self.dossier.confidence(target), self.guess(target))
            }
            _ => (works * self.dossier.confidence(target), self.guess(target)),
        };
        let target = self.dossier.service_id(target);
        let params = self.council.tools.concealed(tool, params);
        Proposal {
            tool: tool.into(),
            target,
            params,
            rationale,
            confidence,
            guess,
            basis,
            fault,
            ..Proposal::default()
        }
    }

    fn guess(&self, target: &str) -> Option<Guess> {
        let Some(suspect) = self.dossier.suspect(target).filter(|suspect| suspect.cause != Cause::Unknown) else {
            return Some(Guess::NoCause);
        };
        if let Some(clue) = suspect.guessed_from() {
            return Some(Guess::Meaning(clue.name.clone()));
        }
        (self.dossier.confidence(target) < CLEAR).then_some(Guess::NotClear)
    }

    fn threshold(&self, tool: &str) -> f64 {
        self.council.min_confidence.of(self.council.tools.spec(tool).map(|spec| spec.risk).unwrap_or_default())
    }

    /// The runbook's next step whose record is good enough.
    pub fn next_step(&mut self) -> Option<Proposal> {
        let incident = &self.brief.incident;
        let (name, runbook) = self.brief.runbook.as_ref()?;
        for (number, step) in (1..).zip(&runbook.steps).skip(self.last_step) {
            self.last_step = number;
            let target = step.target.as_ref().unwrap_or(&incident.service.name);
            let rationale = format!("step {number} of {} in runbook {name}", runbook.steps.len());
            let proposal = self.propose(&step.tool, target, step.params.clone(), Basis::Runbook, rationale);
            let confidence = proposal.confidence;
            let threshold = self.threshold(&step.tool);
            if confidence >= threshold.min(VOUCHED_FOR) {
                return Some(Proposal { step: Some(number), ..proposal });
            }
            let why = format!("passed over: its record gives {confidence:.2}, under {threshold}");
            let rejected = Rejected { tool: step.tool.clone(), why };
            self.passed_over.push(rejected.clone());
            self.rejected.push(rejected);
        }
        None
    }

    pub fn later_steps(&self) -> Vec<Rejected> {
        let Some((_, runbook)) = &self.brief.runbook else { return Vec::new() };
        if self.brief.incident.state.call().is_some() {
            return Vec::new();
        }
        let later = runbook.steps.iter().skip(self.last_step);
        later.map(|step| Rejected { tool: step.tool.clone(), why: "a later step".into() }).collect()
    }

    /// Tools that change something, that the runbook has not dealt with, and that have not been tried there.
    pub fn untried_tools(&self, service: &str) -> Vec<&'a str> {
        if self.dossier.suspect(service).is_some_and(|suspect| suspect.is_beyond_tools()) {
            return Vec::new();
        }
        let in_runbook = |tool: &String| {
            self.brief.runbook.iter().any(|(_, runbook)| {
                runbook.check.as_ref() == Some(tool) || runbook.steps.iter().any(|step| step.tool == *tool)
            })
        };
        let was_tried = |tool: &String| {
            self.brief
                .incident
                .counted_attempts()
                .iter()
                .any(|it| it.proposal.tool == *tool && it.proposal.target.name == service)
        };
        let tools = self.council.tools.specs().filter(|(name, spec)| {
            spec.targets.matches(service) && !spec.read_only && !in_runbook(name) && !was_tried(name)
        });
        tools.map(|(name, _)| name.as_str()).collect()
    }

    /// Those that replace the one instance that ails; then those that fit the cause or fixed a like incident, the best
    /// record first, then the least risk.
    /// A pull request comes last, since it mends nothing until it is merged.
    pub fn supported_by_evidence(&self, service: &str) -> Vec<Proposal> {
        let cause = self.cause(service);
        let mut founded = Vec::new();
        let mut narrowest = Vec::new();
        for (tool, spec) in
            self.untried_tools(service).into_iter().filter_map(|tool| Some((tool, self.council.tools.spec(tool)?)))
        {
            if let Some(params) = self.for_one_instance(tool, service) {
                let rationale =
                    format!("only the instance {} of {service} ails", params[INSTANCE].as_str().unwrap_or_default());
                narrowest.push(self.propose(tool, service, params, Basis::Evidence, rationale));
            }
            let worked = |step: &crate::domain::EpisodeStep| {
                step.tool == tool && step.outcome == Some(VerifyResult::Pass) && step.quality > 0.5
            };
            let is_pull_request = self.council.tools.built_in(tool) == Some(BuiltInTool::OpenPr);
            let rationale = match self.dossier.recalled.iter().find(|episode| episode.steps.iter().any(worked)) {
                _ if spec.fixes.contains(&cause) => {
                    format!("it fixes causes of the kind `{cause}`, which the evidence shows in {service}")
                }
                _ if is_pull_request && self.brief.incident.patch.is_some() => "it carries the fixer's patch".into(),
                // What fixed one instance says nothing of the same tool on all of them.
                _ if spec.fixes.contains(&Cause::Instance) && self.for_one_instance(tool, service).is_some() => {
                    continue;
                }
                Some(episode) if !self.dossier.about(service).is_empty() => {
                    format!("it fixed {}, which was alike", episode.id)
                }
                _ => continue,
            };
            founded.push((
                is_pull_request,
                spec.risk,
                self.propose(tool, service, Map::new(), Basis::Evidence, rationale),
            ));
        }
        founded.sort_by(|a, b| a.0.cmp(&b.0).then(b.2.confidence.total_cmp(&a.2.confidence)).then(a.1.cmp(&b.1)));
        narrowest.into_iter().chain(founded.into_iter().map(|(.., proposal)| proposal)).collect()
    }
}
