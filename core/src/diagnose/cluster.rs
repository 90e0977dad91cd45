//! What a cluster's objects show to be wrong needs no baseline, and takes the blame from its victims.

use std::time::Duration;

use super::{LOOK_AHEAD, focus, ranking};
use crate::domain::{Cause, Certainty, Clue, ClusterFault, Evidence, Only, Suspect, SuspectKind};
use crate::signal::{Kind, Time};

/// A fault this old may still be what was noticed now. An older one is likelier one that people live with.
const FRESH_FOR: Duration = Duration::from_secs(900);
const LEAST_FRESHNESS: f64 = 0.3;
/// What is added where nothing is left to serve, and where others suffer it too.
const GRAVER: f64 = 1.25;
/// What a victim keeps of the weight of its own evidence.
const LEFT_TO_A_VICTIM: f64 = 0.3;
/// The new pods of a rollout come within this.
const ROLLOUT: Duration = Duration::from_secs(600);

/// A plain fault weighs as much as being where the harm begins.
fn weight(certainty: Certainty) -> f64 {
    match certainty {
        Certainty::Faint => 0.45,
        Certainty::Possible => 0.7,
        Certainty::Likely => 1.2,
        Certainty::Plain => 2.0,
    }
}

fn freshness(fault: &ClusterFault, at: Time) -> f64 {
    (FRESH_FOR.as_secs_f64() / at.since(fault.since).as_secs_f64()).powf(0.25).clamp(LEAST_FRESHNESS, 1.0)
}

/// A workload that stopped working as it was changed is cured by taking that back.
pub fn clue(fault: &ClusterFault, evidence: &Evidence) -> Clue {
    let follows_a_change = evidence.notes.iter().any(|note| {
        note.is_live
            && note.name == "deploy"
            && note.services.first() == Some(&fault.culprit)
            && (fault.since - ROLLOUT..fault.since + LOOK_AHEAD).contains(&note.time)
    });
    Clue {
        summary: fault.summary.clone(),
        cause: if follows_a_change && fault.is_of_template() { Cause::Change } else { fault.cause },
        kind: Kind::Object,
        name: fault.object.clone(),
        onset: fault.since,
        ..Clue::default()
    }
}

/// The same suspect, with the fault as its cause.
pub fn accuse(suspect: &mut Suspect, fault: &ClusterFault, evidence: &Evidence) {
    let clue = clue(fault, evidence);
    let was_changed = suspect.cause == Cause::Change && fault.is_of_pods && fault.kind == SuspectKind::Service;
    suspect.kind = fault.kind;
    suspect.onset = fault.since;
    suspect.cause = if was_changed { Cause::Change } else { clue.cause };
    suspect.only = Only { instance: fault.instance.clone(), version: suspect.only.version.take(), ..Only::default() };
    suspect.evidence.retain(|known| *known != clue);
    suspect.evidence.insert(0, clue);
}

/// `suspects` have their weights as their scores.
pub fn weigh_in(suspects: &mut Vec<Suspect>, evidence: &Evidence, at: Time) {
    let faults = evidence.cluster.faults.iter().filter(|fault| fault.since <= at + LOOK_AHEAD);
    let mut faults: Vec<_> = faults.collect();
    // The plainest goes last, and so names the cause.
    faults.sort_by_key(|fault| fault.certainty);
    for fault in faults {
        let is_clear = fault.certainty >= Certainty::Likely;
        let freshness = freshness(fault, at);
        let mut taken = 0.0_f64;
        for victim in suspects.iter_mut().filter(|it| is_clear && fault.victims.contains(&it.service)) {
            let share = victim.score * (1.0 - LEFT_TO_A_VICTIM) * freshness;
            taken = taken.max(share);
            victim.score -= share;
        }
        let gravity = GRAVER.powi(i32::from(fault.is_outage) + i32::from(!fault.victims.is_empty()));
        let own = weight(fault.certainty) * gravity * freshness + taken;
        let is_new = suspects.iter().all(|suspect| suspect.service != fault.culprit);
        let mut suspect = focus::take(suspects, &fault.culprit);
        if is_new || (is_clear && own >= ranking::NOTABLE * suspect.score) {
            accuse(&mut suspect, fault, evidence);
        } else {
            suspect.evidence.push(clue(fault, evidence));
        }
        suspect.score = suspect.score.max(own) + ranking::FURTHER * suspect.score.min(own);
        suspects.push(suspect);
    }
}
