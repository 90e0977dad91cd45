//! A service's replicas, each of some version on some node.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::hash_attributes;
use crate::domain::InstanceEvidence;
use crate::signal::{Batch, Time, clip};

/// In order of trust. Several replicas may share a host.
pub(super) const INSTANCE_KEYS: [&str; 4] = ["k8s.pod.name", "service.instance.id", "container.name", "host.name"];
const VERSION_KEYS: [&str; 3] = ["version", "k8s.pod.label.version", "service.version"];
const NODE_KEYS: [&str; 2] = ["k8s.node.name", "host.name"];
const ZONE_KEYS: [&str; 1] = ["cloud.availability_zone"];
/// The resource attribute of what an exporter reports about another service.
pub const REPORTED_BY: &str = "sentinel.reported_by";
const KEYS_OF_WHAT_MAY_END: [&str; 4] = ["k8s.job.name", "k8s.cronjob.name", "faas.name", REPORTED_BY];
const MAX_NAME_BYTES: usize = 80;
const MAX_INSTANCES: usize = 1000;
const MAX_VERSIONS: usize = 32;
/// One that comes back later than this has been deployed again.
const GONE_AFTER: Duration = Duration::from_secs(600);
/// Versions that are first heard this close together were running side by side already.
const FIRST_ROUND: Duration = Duration::from_secs(90);

/// Who sent a batch. A part that its resource does not name is empty.
#[derive(Debug, Default)]
pub struct Sender<'a> {
    pub instance: Cow<'a, str>,
    pub version: Cow<'a, str>,
    pub node: Cow<'a, str>,
    pub zone: Cow<'a, str>,
    /// A program's own SDK, as opposed to an agent that watches a machine.
    pub is_an_sdk: bool,
    /// It is meant to end, or it is a third party that stops when a workload is deleted. Its silence means nothing.
    pub may_end: bool,
    pub resource_hash: u64,
}

impl<'a> Sender<'a> {
    pub fn of(batch: &Batch<'a>) -> Sender<'a> {
        let mut found: [(usize, Cow<'a, str>); 4] = std::array::from_fn(|_| (usize::MAX, Cow::default()));
        let (mut is_an_sdk, mut may_end) = (false, false);
        for (key, value) in batch.resource.iter() {
            is_an_sdk |= key == "telemetry.sdk.language";
            may_end |= KEYS_OF_WHAT_MAY_END.contains(&key);
            for (best, keys) in found.iter_mut().zip([&INSTANCE_KEYS[..], &VERSION_KEYS, &NODE_KEYS, &ZONE_KEYS]) {
                if let Some(rank) = keys.iter().position(|known| *known == key).filter(|rank| *rank < best.0) {
                    *best = (rank, value.clone().into_text());
                }
            }
        }
        let clipped = |name: Cow<'a, str>| -> Cow<'a, str> {
            if name.len() > MAX_NAME_BYTES { clip(&name, MAX_NAME_BYTES).to_string().into() } else { name }
        };
        let [instance, version, node, zone] = found.map(|(_, name)| clipped(name));
        Sender { instance, version, node, zone, is_an_sdk, may_end, resource_hash: hash_attributes(batch.resource) }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Instance {
    pub version: String,
    pub node: String,
    #[serde(default)]
    pub zone: String,
    pub last_heard: Time,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Instances {
    pub all: BTreeMap<String, Instance>,
    /// When each was last heard.
    pub versions: BTreeMap<String, Time>,
    /// When any version first was.
    versioned_since: Time,
}

impl Instances {
    /// If the sender's version is a new deploy, returns the version that it follows.
    pub fn hear(&mut self, sender: &Sender, now: Time) -> Option<String> {
        let is_full = self.all.len() >= MAX_INSTANCES;
        match self.all.get_mut(&*sender.instance) {
            Some(known) if known.version == sender.version => known.last_heard = now,
            _ if sender.instance.is_empty() => {}
            None if is_full => {}
            _ => {
                let instance = Instance {
                    version: sender.version.to_string(),
                    node: sender.node.to_string(),
                    zone: sender.zone.to_string(),
                    last_heard: now,
                };
                self.all.insert(sender.instance.to_string(), instance);
            }
        }
        if let Some(heard) = self.versions.get_mut(&*sender.version) {
            *heard = now;
            return None;
        }
        if sender.version.is_empty() || self.versions.len() >= MAX_VERSIONS {
            return None;
        }
        if self.versioned_since.is_unset() {
            self.versioned_since = now;
        }
        let previous = self.versions.iter().max_by_key(|(_, heard)| **heard).map(|(name, _)| name.clone());
        self.versions.insert(sender.version.to_string(), now);
        if now.since(self.versioned_since) > FIRST_ROUND { previous } else { None }
    }

    pub fn evidence(&self, service: &str) -> impl Iterator<Item = InstanceEvidence> {
        // In a container, the host's name is the container's own.
        let placed =
            self.all.iter().filter(|(name, it)| (!it.node.is_empty() && it.node != **name) || !it.zone.is_empty());
        placed.map(move |(name, it)| InstanceEvidence {
            service: service.into(),
            name: name.clone(),
            node: it.node.clone(),
            zone: it.zone.clone(),
        })
    }

    /// Only what the service has outlived is gone.
    pub fn prune(&mut self, service_heard: Time) {
        self.all.retain(|_, instance| service_heard.since(instance.last_heard) < GONE_AFTER);
        self.versions.retain(|_, heard| service_heard.since(*heard) < GONE_AFTER);
    }
}
