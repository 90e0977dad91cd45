//! The roles that reason about an incident. They return proposals, and can change nothing.
//!
//! Each role has a deterministic form that reasons from the evidence. A model can improve on it, and
//! when the model fails the role falls back. Whatever a model says is checked against the evidence,
//! and cannot raise confidence.

mod advocate;
mod analyst;
mod critic;
mod dossier;
mod fixer;
mod lookups;
mod options;
mod planning;
mod safety;
mod session;
mod strategist;
mod verifier;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use serde::Deserialize;

use crate::clients::model::{Embedder, Model};
use crate::domain::{
    Autonomy, Basis, Catalog, Diagnosis, Episode, Evidence, Exchange, Guess, Incident, Patch, Proposal, Runbook,
    Severity, Signature, Turn,
};
use crate::gate::MinConfidence;
use crate::signal::{Redactor, Time};
use crate::store::{Embedding, Library, SharedReader};
use crate::tools::Toolbox;
use dossier::Dossier;
use session::Session;

const RECALLED: usize = 3;

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct MemorySettings {
    /// A folder of runbooks and post-mortems in Markdown.
    pub library: Option<PathBuf>,
}

/// All that the roles may use.
pub struct Council {
    pub model: Option<Model>,
    pub debate: bool,
    pub embedder: Option<Embedder>,
    pub memory: Option<SharedReader>,
    pub library: Option<Library>,
    pub tools: Arc<Toolbox>,
    pub catalog: Catalog,
    pub autonomy: Autonomy,
    /// By name.
    pub text_policies: BTreeMap<String, String>,
    pub min_confidence: MinConfidence,
    pub redactor: Arc<Redactor>,
    pub verdicts: safety::VerdictCache,
}

/// What the roles are told.
#[derive(Debug, Clone)]
pub struct Brief {
    pub incident: Incident,
    pub runbook: Option<(String, Runbook)>,
    pub now: Time,
}

/// What was said.
#[derive(Debug, Clone, Default)]
pub struct Minutes {
    pub turns: Vec<Turn>,
    pub exchanges: Vec<Exchange>,
    /// The model's day, and the tokens charged to it.
    pub spent: Option<(i64, u64)>,
}

#[derive(Debug)]
pub struct Deliberation {
    pub minutes: Minutes,
    /// Higher than the incident's, and whether that is only a model's word.
    pub severity: Option<(Severity, bool)>,
    pub embedding: Option<Embedding>,
    /// The next action, or why there is none.
    pub plan: anyhow::Result<Proposal>,
}

impl Council {
    /// Analyse, debate, strategize, criticize, check safety, predict.
    pub async fn deliberate(&self, brief: &Brief, evidence: &Evidence, diagnosis: &Diagnosis) -> Deliberation {
        let incident = Incident { diagnosis: Some(diagnosis.clone()), ..brief.incident.clone() };
        let mut session = Session::new(self);
        let mut dossier = Dossier::new(&incident, evidence, diagnosis);
        let (embedding, recalled) = self.recall(&incident).await;
        dossier.add_memories(recalled, self.library.as_ref());
        let analysis = analyst::analyse(&mut session, &mut dossier).await;
        let objection = advocate::object(&mut session, &dossier, &analysis).await;
        let mut plan = strategist::plan(&mut session, &dossier, brief, &analysis).await;
        if let Ok(proposal) = &mut plan
            && proposal.failure.is_none()
        {
            if proposal.basis != Basis::Runbook && !diagnosis.missing_partitions.is_empty() {
                proposal.confidence = proposal.confidence.min(options::EVEN_CHANCE);
                proposal.guess.get_or_insert(Guess::NotClear);
                proposal.rationale += "; some detectors did not answer, so the evidence is incomplete";
            }
            if let Some(objection) = objection {
                proposal.confidence = objection.leaves_of(proposal);
                proposal.rationale += &format!("; an objection stands: {}", objection.statement);
            }
            proposal.opinions = safety::judge(&mut session, brief, proposal).await;
            proposal.prediction = verifier::predict(&mut session, &dossier, proposal).await;
        }
        Deliberation { minutes: session.close(), severity: analysis.severity, embedding, plan }
    }

    /// The analyst and the advocate alone. The analyst's choice moves to the front of the suspects.
    pub async fn second_opinion(&self, evidence: &Evidence, diagnosis: &mut Diagnosis) -> Minutes {
        let mut session = Session::new(self);
        let Some(first) = diagnosis.suspects.first() else { return session.close() };
        let mut incident =
            Incident { summary: "trouble was noticed".into(), opened_at: diagnosis.at, ..Incident::default() };
        incident.service.name = first.service.clone();
        incident.services = diagnosis.suspects.iter().map(|it| it.service.clone()).collect();
        let mut dossier = Dossier::new(&incident, evidence, diagnosis);
        let mut analysis = analyst::analyse(&mut session, &mut dossier).await;
        if let Some(objection) = advocate::object(&mut session, &dossier, &analysis).await {
            analysis = analyst::reconsider(&mut session, &mut dossier, analysis, &objection.statement).await;
        }
        diagnosis.suspects.sort_by_key(|suspect| suspect.service != analysis.service);
        session.close()
    }

    pub fn can_patch(&self, incident: &Incident) -> bool {
        self.model.is_some()
            && incident
                .services
                .iter()
                .any(|name| self.catalog.get(name).is_some_and(|service| service.source.is_some()))
    }

    pub async fn draft_patch(&self, incident: &Incident, evidence: &Evidence) -> (Minutes, Option<Patch>) {
        let mut session = Session::new(self);
        let patch = fixer::draft(&mut session, incident, evidence).await;
        (session.close(), patch)
    }

    /// Memory that fails is no reason to leave an incident alone.
    async fn recall(&self, incident: &Incident) -> (Option<Embedding>, Vec<Episode>) {
        let signature = Signature::of(incident);
        let id = incident.id;
        let mut embedding = None;
        let Some(memory) = &self.memory else { return (None, Vec::new()) };
        if let Some(embedder) = &self.embedder {
            let vector = embedder.embed(&format!("{} {}: {}", signature.service, signature.rule, signature.text)).await;
            let vector =
                vector.inspect_err(|error| tracing::warn!("no embedding, so words alone are recalled: {error:#}"));
            embedding = vector.ok().map(|vector| Embedding { model: embedder.model().into(), vector });
        }
        let query = embedding.clone();
        let recalled = memory.read(move |reader| reader.recall(&signature, query.as_ref(), id)).await;
        let recalled = recalled.inspect_err(|error| tracing::warn!("cannot recall: {error:#}")).unwrap_or_default();
        (embedding, recalled.into_iter().take(RECALLED).collect())
    }
}
