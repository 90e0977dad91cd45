//! Puts first what an incident already knows of its own place and cause.

use super::ranking::MOST_CONFIDENCE;
use super::{cluster, leak};
use crate::detect::BuiltIn;
use crate::domain::{About, Clue, Concern, ConcernKind, Diagnosis, Evidence, Incident, Origin, Suspect};
use crate::signal::Kind;

const SURE: f64 = 0.8;

pub fn focus(diagnosis: &mut Diagnosis, evidence: &Evidence, incident: &Incident) {
    // A review is about no outage, so whatever else is wrong nearby does not explain it.
    if incident.origin == Origin::Review {
        diagnosis.suspects.clear();
    }
    if is_the_fault_itself(diagnosis, evidence, incident) {
        let all: f64 = diagnosis.suspects.iter().map(|suspect| suspect.confidence).sum();
        for suspect in &mut diagnosis.suspects {
            suspect.confidence *= MOST_CONFIDENCE / all;
        }
    }
    // A slow climb may never stand out from the last minutes.
    if incident.origin == Origin::Anomaly
        && incident.rule == BuiltIn::Climb.as_str()
        && let Some(clue) = leak::after_change(&incident.service.name, evidence, diagnosis.at)
    {
        put_first(&mut diagnosis.suspects, &incident.service.name, clue);
    }
    let mut own: Vec<_> =
        evidence.concerns.iter().filter_map(|concern| Some((place_in(incident, concern)?, concern))).collect();
    own.sort_by_key(|(place, _)| *place);
    for (_, concern) in own.into_iter().rev() {
        // A new version may only have met the trouble of something that it calls.
        let is_elsewhere = |first: &Suspect| first.service != concern.service && first.confidence >= SURE;
        let is_harmed = incident.conditions.iter().any(|watched| watched.is_harm);
        if concern.about.kind() != ConcernKind::Deploy
            || !(is_harmed && diagnosis.suspects.first().is_some_and(is_elsewhere))
        {
            put_first(&mut diagnosis.suspects, &concern.service, clue_of(concern));
        }
    }
    for watched in incident.conditions.iter().rev().filter(|watched| watched.firing) {
        if let Some(fault) = evidence.cluster.faults.iter().find(|it| it.subject() == watched.condition.series) {
            let mut suspect = take(&mut diagnosis.suspects, &fault.culprit);
            cluster::accuse(&mut suspect, fault, evidence);
            lead_with(&mut diagnosis.suspects, suspect);
        }
    }
}

/// Whether what fired is the very series that names the first suspect's cause, and no symptom. Then nothing unseen is
/// needed to explain it.
fn is_the_fault_itself(diagnosis: &Diagnosis, evidence: &Evidence, incident: &Incident) -> bool {
    let Some(first) = diagnosis.suspects.first() else { return false };
    let names_the_cause =
        |name: String| first.evidence.iter().any(|clue| clue.cause == first.cause && clue.name == name);
    let own = evidence.series.iter().filter(|it| it.service == first.service && !it.measure.means.is_symptom());
    own.filter(|series| names_the_cause(series.key.to_string())).any(|series| {
        let conditions = incident.conditions.iter().map(|watched| &watched.condition);
        let names = [series.key.name(), series.key.to_string()];
        conditions.filter(|it| it.service.name == first.service).any(|condition| names.contains(&condition.series))
    })
}

/// Which of the incident's conditions it is.
fn place_in(incident: &Incident, concern: &Concern) -> Option<usize> {
    let own = incident.conditions.iter().find(|watched| watched.condition.service.name == concern.service)?;
    let condition = concern.about.condition(&own.condition.service);
    let is_reported = incident.origin == Origin::Injection
        && incident.rule == condition.rule
        && incident.service == condition.service;
    incident.conditions.iter().position(|watched| watched.condition == condition).or(is_reported.then_some(0))
}

fn clue_of(concern: &Concern) -> Clue {
    let kind = match concern.about {
        About::Drift { .. } | About::Waste => Kind::Metric,
        About::Surge { .. } | About::Probes { .. } => Kind::Log,
        About::Advisory { .. } => Kind::Event,
        About::Pipeline { .. } | About::Deploy { .. } => Kind::Change,
        About::Cluster { .. } => Kind::Object,
    };
    Clue {
        summary: concern.summary.clone(),
        cause: concern.about.cause(),
        kind,
        name: concern.about.kind().to_string(),
        onset: concern.since,
        ..Clue::default()
    }
}

/// The clue names the cause. What was already held against the service follows it.
pub(super) fn put_first(suspects: &mut Vec<Suspect>, service: &str, clue: Clue) {
    let mut suspect = Suspect { cause: clue.cause, onset: clue.onset, ..take(suspects, service) };
    suspect.evidence.retain(|known| *known != clue);
    suspect.evidence.insert(0, clue);
    lead_with(suspects, suspect);
}

/// A blank one, if it is not among them.
pub(super) fn take(suspects: &mut Vec<Suspect>, service: &str) -> Suspect {
    let known = suspects.iter().position(|suspect| suspect.service == service).map(|index| suspects.remove(index));
    known.unwrap_or_else(|| Suspect { service: service.into(), ..Suspect::default() })
}

/// For a suspect that is seen to be at fault, and not merely ranked. The others share what chance is left.
pub(super) fn lead_with(suspects: &mut Vec<Suspect>, suspect: Suspect) {
    for other in suspects.iter_mut() {
        other.confidence *= 1.0 - MOST_CONFIDENCE;
    }
    suspects.insert(0, Suspect { score: 1.0, confidence: MOST_CONFIDENCE, ..suspect });
}
