//! All that detection has learned: what a snapshot holds.
//!
//! Every later release must open a snapshot whole. Fields and variants are stored by name, so:
//! - To add a field or a detector, give it a field with `#[serde(default)]`.
//! - Tuples and arrays are stored by position, and keys are hashes of names, attributes and templates. To change
//!   one, or the name or meaning of a field, add a new field, and fill it from the old one when a snapshot is opened.
//! - If an earlier release could not read the result, as with a new variant, raise the version of state files
//!   (`store/files.rs`), so that it refuses to start.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::alarms::Alarms;
use super::cluster::Cluster;
use super::concerns::{Concerns, Reviews};
use super::deploys::Deploys;
use super::history::History;
use super::objectives::Ledgers;
use super::skew::Skew;
use super::watches::Watches;
use crate::domain::Finding;
use crate::signal::{Batch, Kind, Place, ServiceId, Time, Words};
use crate::system::{Cadence, ServiceModel, SharedKeys, Traces};

const MAX_SOURCES: usize = 100;

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Memory {
    pub(super) now: Time,
    /// The end of the last gap in our own ingest.
    pub(super) listening_since: Time,
    /// When telemetry last came from any service.
    pub(super) anyone_heard: Time,
    /// When each was last heard.
    pub(super) sources: BTreeMap<String, Time>,
    pub(super) services: BTreeMap<ServiceId, ServiceMemory>,
    pub(super) traces: Traces,
    pub(super) reviews: Reviews,
    /// By environment and cluster.
    pub(super) clusters: BTreeMap<Place, Cluster>,
    /// Anomalies wait a moment for the rest of their cascade.
    pub(super) gathering: Vec<Finding>,
    #[serde(skip)]
    pub(super) keys: SharedKeys,
    #[serde(skip)]
    pub(super) history: History,
    /// The baselines hold what they can of it, so a restart need not read it again.
    pub(super) has_learned_history: bool,
}

impl Memory {
    pub(super) fn hear_source(&mut self, batch: &Batch) {
        if let Some(heard) = self.sources.get_mut(batch.source) {
            *heard = batch.received;
        } else if self.sources.len() < MAX_SOURCES {
            self.sources.insert(batch.source.into(), batch.received);
        }
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct ServiceMemory {
    /// The service's own telemetry. What others say about it does not show it alive.
    pub heard: Cadence,
    pub mentioned: Time,
    pub known_since: Time,
    /// The vaguer places under which it was known before.
    pub formerly: Vec<Place>,
    pub skew: Skew,
    pub kinds_heard: KindsHeard,
    pub watches: Watches,
    #[serde(rename = "learned")]
    pub model: ServiceModel,
    pub alarms: Alarms,
    pub concerns: Concerns,
    pub deploys: Deploys,
    pub ledgers: Ledgers,
}

/// When each kind of Signal last came. It is stored by the kinds' names, so that one can be added.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(from = "Vec<(Kind, Time)>", into = "Vec<(Kind, Time)>")]
pub(super) struct KindsHeard([Time; Kind::ALL.len()]);

impl KindsHeard {
    pub fn hear(&mut self, kind: Kind, at: Time) {
        self.0[kind as usize] = at;
    }

    pub fn last(&self, kind: Kind) -> Time {
        self.0[kind as usize]
    }

    pub fn iter(&self) -> impl Iterator<Item = (Kind, Time)> {
        Kind::ALL.iter().copied().zip(self.0).filter(|(_, time)| !time.is_unset())
    }
}

impl From<KindsHeard> for Vec<(Kind, Time)> {
    fn from(heard: KindsHeard) -> Self {
        heard.iter().collect()
    }
}

impl From<Vec<(Kind, Time)>> for KindsHeard {
    fn from(stored: Vec<(Kind, Time)>) -> Self {
        let mut heard = KindsHeard::default();
        stored.into_iter().for_each(|(kind, at)| heard.hear(kind, at));
        heard
    }
}

#[cfg(test)]
mod tests;
