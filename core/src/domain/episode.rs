//! What is remembered of an incident, and what the record makes of a tool.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Attempt, Cause, Incident, IncidentId, Rejected, ResolvedBy, VerifyResult};
use crate::signal::{Place, Time, words};

words!(Rating { #[default] Correct = "correct", Partial = "partial", Incorrect = "incorrect" });

const MAX_WORDS: usize = 40;

/// What makes two incidents alike.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Signature {
    pub service: String,
    #[serde(flatten)]
    pub place: Place,
    pub rule: String,
    pub cause: Cause,
    /// Its summary and its chief evidence.
    pub text: String,
}

/// Numbers and ids differ every time, so they are left out.
pub fn telling_words(text: &str) -> BTreeSet<String> {
    let is_telling = |word: &&str| word.chars().count() > 2 && word.chars().all(char::is_alphabetic);
    let words = text.split(|c: char| !c.is_alphanumeric()).filter(is_telling).map(str::to_lowercase);
    words
        .filter(|word| !["the", "and", "for", "from", "went", "usually", "has", "was"].contains(&word.as_str()))
        .take(MAX_WORDS)
        .collect()
}

impl Signature {
    pub fn of(incident: &Incident) -> Signature {
        let mut suspects = incident.diagnosis.iter().flat_map(|diagnosis| &diagnosis.suspects);
        let own = suspects.find(|suspect| suspect.service == incident.service.name);
        let clues = own.iter().flat_map(|suspect| &suspect.evidence).take(3).map(|clue| clue.summary.as_str());
        let text = [incident.summary.as_str()].into_iter().chain(clues).collect::<Vec<_>>().join("; ");
        Signature {
            service: incident.service.name.clone(),
            place: incident.service.place.clone(),
            rule: incident.rule.clone(),
            cause: own.map(|it| it.cause).unwrap_or_default(),
            text,
        }
    }

    /// Whether it is of another service of the same name.
    pub fn is_of_a_namesake(&self, other: &Signature) -> bool {
        self.service == other.service && !self.place.fits(&other.place)
    }

    /// From 0 to 1.
    pub fn likeness(&self, other: &Signature) -> f64 {
        let (ours, theirs) = (telling_words(&self.text), telling_words(&other.text));
        let shared = ours.intersection(&theirs).count() as f64 / ours.union(&theirs).count().max(1) as f64;
        let same_cause = self.cause == other.cause && self.cause != Cause::Unknown;
        0.25 * f64::from(self.service == other.service)
            + 0.2 * f64::from(self.rule == other.rule)
            + 0.15 * f64::from(same_cause)
            + 0.4 * shared
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Episode {
    pub id: IncidentId,
    pub opened_at: Time,
    #[serde(flatten)]
    pub signature: Signature,
    pub steps: Vec<EpisodeStep>,
    /// `None` if it was escalated and is still open.
    pub resolved_by: Option<ResolvedBy>,
    pub rating: Option<Rating>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct EpisodeStep {
    pub tool: String,
    pub target: String,
    pub outcome: Option<VerifyResult>,
    /// From 0 to 1.
    pub quality: f64,
    pub rejected: Vec<Rejected>,
}

impl Episode {
    pub fn of(incident: &Incident) -> Episode {
        let steps = incident.attempts.iter().enumerate().map(|(index, attempt)| {
            let TrackRecord { good, bad } = TrackRecord::of(incident, index);
            EpisodeStep {
                tool: attempt.proposal.tool.clone(),
                target: attempt.proposal.target.name.clone(),
                outcome: attempt.outcome(),
                quality: (0.5 + good) / (1.0 + good + bad),
                rejected: attempt.proposal.rejected.clone(),
            }
        });
        let resolved_by = incident.state.resolution().map(|resolution| resolution.by);
        Episode {
            id: incident.id,
            opened_at: incident.opened_at,
            signature: Signature::of(incident),
            steps: steps.collect(),
            resolved_by,
            rating: incident.rating,
        }
    }

    /// How it ended, in a few words.
    pub fn ending(&self) -> String {
        let step = |step: &EpisodeStep| {
            format!("{} on {}: {}", step.tool, step.target, step.outcome.map_or("not verified", VerifyResult::as_str))
        };
        let end = self.resolved_by.map_or("escalated".into(), |by| format!("resolved by {by}"));
        self.steps
            .iter()
            .map(step)
            .chain([end])
            .chain(self.rating.map(|rating| format!("rated {rating}")))
            .collect::<Vec<_>>()
            .join("; ")
    }
}

impl Attempt {
    /// A tool that failed counts as a failed verification.
    pub fn outcome(&self) -> Option<VerifyResult> {
        let tool_failed = self.result.as_ref().is_some_and(|result| !result.ok) && !self.interrupted;
        self.verified.or(tool_failed.then_some(VerifyResult::Fail))
    }
}

/// How a tool has done against one kind of fault.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct TrackRecord {
    pub good: f64,
    /// Failures, and verifications that showed nothing.
    pub bad: f64,
}

impl TrackRecord {
    /// The prior weighs as much as this many outcomes.
    const PRIOR_WEIGHT: f64 = 10.0;
    /// However long the record, it weighs no more than this, so the prior keeps a say.
    const MAX_WEIGHT: f64 = 40.0;

    /// One attempt's part. A rating is about the last attempt, and a person's word weighs more than a measurement.
    pub fn of(incident: &Incident, index: usize) -> TrackRecord {
        let rating = if index + 1 == incident.attempts.len() { incident.rating } else { None };
        let (good, bad) = match (incident.attempts.get(index).and_then(Attempt::outcome), rating) {
            (_, Some(Rating::Correct)) => (2.0, 0.0),
            (_, Some(Rating::Partial)) => (0.5, 0.5),
            (_, Some(Rating::Incorrect)) => (0.0, 3.0),
            (Some(VerifyResult::Pass), None) => (1.0, 0.0),
            (Some(_), None) => (0.0, 1.0),
            (None, None) => (0.0, 0.0),
        };
        // Health after a drill on a healthy service shows no cure.
        let is_drill = incident.attempts.get(index).is_some_and(|attempt| attempt.unconfirmed);
        TrackRecord { good: if is_drill { 0.0 } else { good }, bad }
    }

    pub fn confidence(&self, prior: f64) -> f64 {
        let scale = (Self::MAX_WEIGHT / (self.good + self.bad)).min(1.0);
        (prior * Self::PRIOR_WEIGHT + self.good * scale) / (Self::PRIOR_WEIGHT + (self.good + self.bad) * scale)
    }
}
