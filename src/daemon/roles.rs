//! Which parts of the work this process does.

use std::collections::BTreeSet;
use std::fmt;

use crate::settings::Settings;
use crate::signal::words;

words!(Role { #[default] Ingest = "ingest", Detect = "detect", Respond = "respond" });

pub struct Roles {
    pub ingests: bool,
    /// Those that it detects on.
    pub partitions: BTreeSet<u16>,
    pub responds: bool,
    /// Whether it leaves any work to other processes.
    pub is_part: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum RolesError {
    #[error("--partition {partition}: nats.partitions is {count}, and they are numbered from 0")]
    NoSuchPartition { partition: u16, count: u16 },
    #[error("--partition goes with the detect role")]
    PartitionWithoutDetect,
    #[error("separate roles and partitions need NATS: add --nats URL")]
    NeedsNats,
    #[error("separate roles need the same redact.key on every node, so that equal values match")]
    NeedsRedactionKey,
}

impl Roles {
    /// No role means all of them, and so does no partition.
    pub fn new(roles: &[Role], partitions: &[u16], settings: &Settings) -> Result<Roles, RolesError> {
        let has = |role: Role| roles.is_empty() || roles.contains(&role);
        let count = settings.nats.partitions;
        if let Some(&partition) = partitions.iter().find(|partition| **partition >= count) {
            return Err(RolesError::NoSuchPartition { partition, count });
        }
        if !partitions.is_empty() && !has(Role::Detect) {
            return Err(RolesError::PartitionWithoutDetect);
        }
        let is_own = |partition: &u16| has(Role::Detect) && (partitions.is_empty() || partitions.contains(partition));
        let partitions: BTreeSet<u16> = (0..count).filter(is_own).collect();
        let ingests = has(Role::Ingest);
        let responds = has(Role::Respond);
        let is_part = !(ingests && responds && partitions.len() == usize::from(count));
        if (is_part || count > 1) && settings.nats.url.is_none() {
            return Err(RolesError::NeedsNats);
        }
        if is_part && settings.redact.key.is_none() {
            return Err(RolesError::NeedsRedactionKey);
        }
        Ok(Roles { ingests, partitions, responds, is_part })
    }
}

impl fmt::Display for Roles {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let partitions: Vec<_> = self.partitions.iter().map(u16::to_string).collect();
        let named = [
            self.ingests.then(|| "ingest".to_string()),
            (!partitions.is_empty()).then(|| format!("detect (partition {})", partitions.join(", "))),
            self.responds.then(|| "respond".to_string()),
        ];
        f.write_str(&named.into_iter().flatten().collect::<Vec<_>>().join(", "))
    }
}
