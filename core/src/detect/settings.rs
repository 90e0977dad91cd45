//! `[detect]`

use std::time::Duration;

use serde::Deserialize;

use super::BuiltIn;
use crate::domain::{ConcernKind, Globs};
use crate::signal::ServiceId;

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DetectSettings {
    /// A Signal older than this on arrival is evidence, but never a reason to act.
    #[serde(with = "humantime_serde")]
    pub(super) max_age: Duration,
    #[serde(with = "humantime_serde")]
    pub(super) cooldown: Duration,
    pub(super) max_services: usize,
    pub(super) max_series: usize,
    pub(super) max_templates: usize,
    pub(super) anomalies: AnomalySettings,
}

impl Default for DetectSettings {
    fn default() -> Self {
        DetectSettings {
            max_age: Duration::from_secs(600),
            cooldown: Duration::from_secs(600),
            max_services: 10_000,
            max_series: 100_000,
            max_templates: 20_000,
            anomalies: AnomalySettings::default(),
        }
    }
}

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AnomalySettings {
    enabled: bool,
    metrics: bool,
    climbs: bool,
    spans: bool,
    logs: bool,
    silence: bool,
    crash_loops: bool,
    drift: bool,
    surges: bool,
    probes: bool,
    over_provisioning: bool,
    advisories: bool,
    pipelines: bool,
    cluster: bool,
    deploys: bool,
    /// Of usage, before a service can be called over-provisioned.
    #[serde(with = "humantime_serde")]
    pub min_history: Duration,
    /// Metrics that are neither learned nor judged.
    pub ignore_metrics: Globs,
    /// Services that are learned, as evidence, but raise nothing.
    ignore_services: Globs,
}

impl Default for AnomalySettings {
    fn default() -> Self {
        AnomalySettings {
            enabled: true,
            metrics: true,
            climbs: true,
            spans: true,
            logs: true,
            silence: true,
            crash_loops: true,
            drift: true,
            surges: true,
            probes: true,
            over_provisioning: true,
            advisories: true,
            pipelines: true,
            cluster: true,
            deploys: true,
            min_history: Duration::from_secs(86_400),
            ignore_metrics: Globs::default(),
            ignore_services: Globs::default(),
        }
    }
}

impl AnomalySettings {
    pub fn is_on(&self, detector: BuiltIn, service: &ServiceId) -> bool {
        let switch = match detector {
            BuiltIn::Metric => self.metrics,
            BuiltIn::Climb => self.climbs,
            BuiltIn::Span => self.spans,
            BuiltIn::Log => self.logs,
            BuiltIn::Silence => self.silence,
            BuiltIn::CrashLoop => self.crash_loops,
        };
        switch && self.covers(service)
    }

    pub fn looks_for(&self, kind: ConcernKind, service: &ServiceId) -> bool {
        let switch = match kind {
            ConcernKind::Drift => self.drift,
            ConcernKind::Surge => self.surges,
            ConcernKind::Probes => self.probes,
            ConcernKind::Waste => self.over_provisioning,
            ConcernKind::Advisory => self.advisories,
            ConcernKind::Pipeline => self.pipelines,
            ConcernKind::Cluster => self.cluster,
            ConcernKind::Deploy => self.deploys,
        };
        switch && self.covers(service)
    }

    fn covers(&self, service: &ServiceId) -> bool {
        self.enabled && !self.ignore_services.matches(&service.name)
    }
}
