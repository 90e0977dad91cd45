//! The outside systems that built-in tools work on.

use super::cluster::SizingSettings;
use super::firewall::WafSettings;
use super::forge::Forges;
use crate::clients::kubernetes::Cluster;
use crate::domain::NoPlan;
use crate::signal::Place;

#[derive(Default)]
pub struct Systems {
    pub cluster: Option<Cluster>,
    /// Where that cluster is.
    pub cluster_place: Place,
    pub sizing: SizingSettings,
    pub forges: Forges,
    pub waf: Option<WafSettings>,
}

impl Systems {
    pub(super) fn cluster(&self) -> Result<&Cluster, NoPlan> {
        self.cluster.as_ref().ok_or_else(|| NoPlan::Unfit("[kubernetes] is not configured".into()))
    }

    pub(super) fn waf(&self) -> Result<&WafSettings, NoPlan> {
        self.waf.as_ref().ok_or_else(|| NoPlan::Unfit("[waf] is not configured".into()))
    }

    /// Planning a pull request reads the repository, and a rehearsal reaches no real system.
    pub(super) fn forges_to_read(&self) -> Result<&Forges, NoPlan> {
        match self.cluster {
            Some(Cluster::InMemory(_)) => Err(NoPlan::Unfit("a rehearsal has no repositories".into())),
            _ => Ok(&self.forges),
        }
    }
}
