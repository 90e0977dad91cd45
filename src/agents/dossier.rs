//! The facts of one incident, numbered so that they can be cited and the citations checked.

use anyhow::{Context, Result, bail};
use serde_json::{Value as Json, json};

use super::session::choice_field;
use crate::domain::{Cause, Diagnosis, Episode, Evidence, Graph, Incident, Signature, Suspect, SuspectKind};
use crate::signal::{ServiceId, clip};
use crate::store::Library;

const MAX_SUSPECTS: usize = 4;
const MAX_CONDITIONS: usize = 5;
const FACT_BYTES: usize = 400;
const LAST_LINE_BYTES: usize = 60;

pub struct Fact {
    /// Empty for what is remembered, which is no evidence against anyone.
    pub service: String,
    pub text: String,
    /// Lower goes into a prompt first.
    rank: usize,
}

pub struct Dossier<'a> {
    pub incident: &'a Incident,
    pub evidence: &'a Evidence,
    /// Only those that could have to do with this incident.
    pub suspects: Vec<&'a Suspect>,
    /// The chance that goes to suspects of some other trouble.
    unrelated: f64,
    pub facts: Vec<Fact>,
    pub recalled: Vec<Episode>,
}

/// Telemetry goes into a prompt as a JSON string, so it cannot begin a line of its own.
pub fn quoted(text: &str, max_bytes: usize) -> String {
    let kept = clip(text, max_bytes);
    format!("{}{}", json!(kept), if kept.len() < text.len() { " (cut)" } else { "" })
}

impl<'a> Dossier<'a> {
    pub fn new(incident: &'a Incident, evidence: &'a Evidence, diagnosis: &'a Diagnosis) -> Dossier<'a> {
        let graph = Graph::new(&evidence.calls);
        let connected: Vec<_> = incident
            .services
            .iter()
            .flat_map(|name| [graph.dependants(name), graph.dependencies(name)])
            .flatten()
            .collect();
        let is_connected = |service: &str| connected.iter().any(|(name, _)| *name == service);
        // A client that hoards connections harms its dependency's other clients, with no call between them.
        let shares_a_dependency = |suspect: &Suspect| {
            let mut calls = evidence.calls.iter();
            suspect.cause == Cause::Connections
                && calls.any(|it| it.caller == suspect.service && is_connected(&it.callee))
        };
        let (mut suspects, others): (Vec<_>, Vec<_>) = diagnosis.suspects.iter().partition(|it| {
            is_connected(&it.service)
                || shares_a_dependency(it)
                || matches!(it.kind, SuspectKind::Node | SuspectKind::Namespace)
        });
        suspects.truncate(MAX_SUSPECTS);
        // Where no calls are known, nothing says that a suspect is unrelated.
        let others = others.into_iter().filter(|it| evidence.calls.iter().any(|call| call.joins(&it.service)));
        let unrelated = others.map(|suspect| suspect.confidence).sum();
        let mut dossier = Dossier { incident, evidence, suspects, unrelated, facts: Vec::new(), recalled: Vec::new() };
        for (rank, watched) in
            incident.conditions.iter().filter(|watched| watched.firing).take(MAX_CONDITIONS).enumerate()
        {
            dossier.add(&watched.condition.service.name, &watched.summary, 1 + rank);
        }
        for (place, suspect) in dossier.suspects.clone().into_iter().enumerate() {
            for (rank, clue) in suspect.evidence.iter().enumerate() {
                dossier.add(&suspect.service, &clue.summary, 1 + rank + place / 2);
            }
        }
        dossier
    }

    pub fn add(&mut self, service: &str, text: &str, rank: usize) {
        self.facts.push(Fact { service: service.into(), text: text.into(), rank });
    }

    pub fn add_memories(&mut self, recalled: Vec<Episode>, library: Option<&Library>) {
        for (rank, episode) in recalled.iter().enumerate() {
            self.add(
                "",
                &format!("{} was alike ({}): {}", episode.id, episode.ending(), clip(&episode.signature.text, 160)),
                2 + rank,
            );
        }
        self.recalled = recalled;
        let Signature { rule, cause, text, .. } = Signature::of(self.incident);
        let passages =
            library.and_then(|library| library.search(&format!("{rule} {cause} {text}"), 2).ok()).unwrap_or_default();
        for (rank, passage) in passages.into_iter().enumerate() {
            self.add("", &format!("{} ({}) says: {}", passage.path, passage.heading, passage.text), 3 + rank);
        }
    }

    /// The service that a name stands for in this incident.
    pub fn service_id(&self, name: &str) -> ServiceId {
        let own = &self.incident.service;
        let troubled = self.incident.conditions.iter().map(|watched| &watched.condition.service);
        let known = std::iter::once(own).chain(troubled).find(|service| service.name == name).cloned();
        known.unwrap_or_else(|| ServiceId::new(name, self.evidence.places.get(name).unwrap_or(&own.place).clone()))
    }

    pub fn suspect(&self, service: &str) -> Option<&'a Suspect> {
        self.suspects.iter().copied().find(|suspect| suspect.service == service)
    }

    /// The chance that a service is the cause of this incident. It is scaled up to leave out the suspects that the
    /// known calls show to be unrelated.
    pub fn confidence(&self, service: &str) -> f64 {
        self.suspect(service).map_or(0.0, |suspect| (suspect.confidence / (1.0 - self.unrelated)).clamp(0.0, 1.0))
    }

    /// The services that a role may name.
    pub fn services(&self) -> Vec<&str> {
        let mut services = vec![self.incident.service.name.as_str()];
        services.extend(
            self.suspects
                .iter()
                .map(|suspect| suspect.service.as_str())
                .filter(|name| *name != self.incident.service.name),
        );
        services
    }

    /// The facts about a service, as a turn cites them; with the empty name, what is remembered.
    pub fn about(&self, service: &str) -> Vec<String> {
        self.facts.iter().filter(|fact| fact.service == service).map(Fact::cited).collect()
    }

    pub fn citations_field(&self) -> Json {
        json!({"type": "array", "maxItems": 4, "items": choice_field((1..=self.facts.len().max(1)).map(|number| format!("E{number}")))})
    }

    /// The cited facts, provided that all exist and one is about the service.
    pub fn cite(&self, ids: &[String], service: &str) -> Result<Vec<String>> {
        let find = |id: &String| {
            let number = id.strip_prefix('E').and_then(|number| number.parse::<usize>().ok());
            number
                .and_then(|number| self.facts.get(number.checked_sub(1)?))
                .with_context(|| format!("there is no evidence {}", clip(id, 20)))
        };
        let cited = ids.iter().take(8).map(find).collect::<Result<Vec<_>, _>>()?;
        if !cited.iter().any(|fact| fact.service == service) {
            bail!("none of the evidence cited is about {service}");
        }
        Ok(cited.into_iter().map(Fact::cited).collect())
    }

    /// `preface` and as many facts as fit, the weightiest first, and how many did not.
    pub fn prompt(&self, preface: &str, max_bytes: usize) -> String {
        let Incident { service, severity, summary, attempts, .. } = self.incident;
        let mut text =
            format!("A {severity} incident on {}: {}\n", quoted(&service.name, 100), quoted(summary, FACT_BYTES));
        text.extend(
            attempts.iter().map(|attempt| format!("Already tried: {}\n", quoted(&attempt.story(), FACT_BYTES))),
        );
        text = format!("{}\nEvidence:\n", clip(&(text + preface), max_bytes * 2 / 3));
        let mut by_rank: Vec<_> = (1..).zip(&self.facts).collect();
        by_rank.sort_by_key(|(_, fact)| fact.rank);
        let mut left_out = 0;
        for (number, fact) in by_rank {
            // What the analyst asked to see may be longer, such as source code.
            let room = if fact.rank == 0 { max_bytes / 3 } else { FACT_BYTES };
            let about = if fact.service.is_empty() { "from memory".into() } else { quoted(&fact.service, 100) };
            let line = format!("E{number} {about}: {}\n", quoted(&fact.text, room));
            if text.len() + line.len() + LAST_LINE_BYTES <= max_bytes {
                text += &line;
            } else {
                left_out += 1;
            }
        }
        if left_out > 0 { format!("{text}({left_out} more pieces of evidence were left out)\n") } else { text }
    }
}

impl Fact {
    fn cited(&self) -> String {
        let text = clip(&self.text, FACT_BYTES);
        if self.service.is_empty() { text.into() } else { format!("{}: {text}", self.service) }
    }
}
