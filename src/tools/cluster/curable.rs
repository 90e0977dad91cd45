//! Whether new pods could help at all.

use super::unfit;
use crate::domain::{Cause, Certainty, ClusterFault, NoPlan};
use crate::tools::Situation;

/// New pods meet what keeps the present ones from running. A person may know that it has just been mended.
/// `cures` are the faults of the target's own pods that the tool may cure all the same.
pub(super) fn require_curable(situation: &Situation<'_>, cures: &[Cause]) -> Result<(), NoPlan> {
    let target = &situation.target.name;
    let is_incurable = |fault: &&ClusterFault| match fault.cause {
        _ if fault.certainty < Certainty::Plain => false,
        _ if fault.culprit != *target => fault.victims.contains(target),
        cause => !cures.contains(&cause),
    };
    if situation.incident.state.has_a_persons_call() {
        return Ok(());
    }
    match situation.evidence.cluster.faults.iter().find(is_incurable) {
        Some(fault) => unfit(format!("new pods would not cure {}: {}", fault.object, fault.brief)),
        None => Ok(()),
    }
}
