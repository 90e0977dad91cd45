//! The whole configuration, and the checks that cross its sections.

mod checks;
mod sources;
mod tree;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use serde::Deserialize;

use crate::agents::{Council, MemorySettings};
use crate::api::TokenSettings;
use crate::bus::NatsSettings;
use crate::clients::forge::ForgeSettings;
use crate::clients::kubernetes::{Cluster, KubernetesSettings};
use crate::clients::mcp::McpSettings;
use crate::clients::model::{Embedder, EmbeddingSettings, Model, ModelSettings};
use crate::detect::{Clock, DetectSettings, Detector, ObjectiveSettings, Objectives, RuleSettings};
use crate::domain::{Autonomy, Catalog, Problems, Runbook, Secret};
use crate::gate::{Gate, GateSettings, PolicySettings};
use crate::incident::{LoopSettings, Window};
use crate::ingest::WebhookSettings;
use crate::ingest::history::HistorySettings;
use crate::ingest::journal::JournalSettings;
use crate::ingest::listener::ListenSettings;
use crate::ingest::poll::{Poll, PollSettings};
use crate::ingest::tail::TailSettings;
use crate::notify::{HeartbeatSettings, NotifySettings, TelemetrySettings};
use crate::respond::Playbook;
use crate::signal::Redactor;
use crate::store::{Library, Retention, SharedReader, files};
use crate::system::{Measures, MetricSettings};
use crate::tools::cluster::SizingSettings;
use crate::tools::firewall::WafSettings;
use crate::tools::{Systems, ToolSettings, Toolbox};
pub use sources::Sources;
use tree::Tree;

/// The sections whose entries have names.
const NAMED: [&str; 17] = [
    "slo",
    "metric",
    "service",
    "rule",
    "tool",
    "runbook",
    "policy",
    "tail",
    "journal",
    "scrape",
    "probe",
    "mcp",
    "maintenance",
    "freeze",
    "forge",
    "notify",
    "token",
];

/// Every mistake that was found.
#[derive(Debug, thiserror::Error)]
#[error("the settings are wrong:\n  {}", .0.join("\n  "))]
pub struct BadSettings(pub Vec<String>);

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub data_dir: PathBuf,
    pub autonomy: Autonomy,
    pub listen: ListenSettings,
    pub nats: NatsSettings,
    pub redact: RedactSettings,
    pub detect: DetectSettings,
    #[serde(rename = "loop")]
    pub limits: LoopSettings,
    pub gate: GateSettings,
    pub service: Catalog,
    pub metric: BTreeMap<String, MetricSettings>,
    pub rule: BTreeMap<String, RuleSettings>,
    pub slo: BTreeMap<String, ObjectiveSettings>,
    pub tool: BTreeMap<String, ToolSettings>,
    pub runbook: BTreeMap<String, Runbook>,
    pub policy: BTreeMap<String, PolicySettings>,
    pub maintenance: BTreeMap<String, Window>,
    pub tail: BTreeMap<String, TailSettings>,
    pub journal: BTreeMap<String, JournalSettings>,
    pub scrape: BTreeMap<String, PollSettings>,
    pub probe: BTreeMap<String, PollSettings>,
    pub history: HistorySettings,
    pub webhooks: WebhookSettings,
    pub llm: Option<ModelSettings>,
    pub embeddings: Option<EmbeddingSettings>,
    pub memory: MemorySettings,
    pub mcp: BTreeMap<String, McpSettings>,
    pub freeze: BTreeMap<String, Window>,
    pub retention: Retention,
    pub kubernetes: Option<KubernetesSettings>,
    pub sizing: SizingSettings,
    pub forge: BTreeMap<String, ForgeSettings>,
    pub waf: Option<WafSettings>,
    pub notify: BTreeMap<String, NotifySettings>,
    pub heartbeat: Option<HeartbeatSettings>,
    pub telemetry: Option<TelemetrySettings>,
    pub token: BTreeMap<String, TokenSettings>,
    /// A hash of each section or named entry, by its key, so that a reload can say what changed.
    #[serde(skip)]
    fingerprints: BTreeMap<String, u64>,
    /// Every secret above, for the redactor.
    #[serde(skip)]
    secrets: Vec<Secret>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RedactSettings {
    /// Nodes that share it give equal values equal tokens. By default it is made at the first start.
    pub key: Option<Secret>,
    patterns: Vec<String>,
}

/// All that a command needs to find the daemon or its data. It may not be able to read the secrets.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct DaemonLocation {
    pub data_dir: PathBuf,
    pub listen: AdminAddress,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct AdminAddress {
    pub admin: Option<std::net::SocketAddr>,
}

impl DaemonLocation {
    pub fn load(sources: &Sources) -> Result<DaemonLocation, BadSettings> {
        let mut problems = Problems::default();
        let found = sources.read()?.deserialize(&mut problems);
        if problems.0.is_empty() { Ok(found) } else { Err(BadSettings(problems.0)) }
    }
}

impl Settings {
    pub fn load(sources: &Sources) -> Result<Settings, BadSettings> {
        Settings::from_tree(sources.read()?, &|_, path| files::read_text(path))
    }

    /// For a rehearsal, which uses no secret and so reads none.
    pub fn from_toml(text: &str) -> Result<Settings, BadSettings> {
        let stand_in = |name: &str, path: &std::path::Path| {
            let unique = hex::encode(xxhash_rust::xxh3::xxh3_128(path.as_os_str().as_encoded_bytes()).to_be_bytes());
            Ok(if name == "url" { format!("https://{unique}.invalid") } else { unique })
        };
        Settings::from_tree(sources::read_text(text)?, &stand_in)
    }

    fn from_tree(mut tree: Tree, read_secret: tree::ReadSecret) -> Result<Settings, BadSettings> {
        let mut problems = Problems::default();
        let secrets = tree.resolve_secrets(read_secret, &mut problems);
        // An entry with a mistake is left out, but its name still refers to something.
        let names = NAMED.map(|section| (section, tree.names(section)));
        let mut settings =
            Settings { secrets, fingerprints: tree.fingerprints(&NAMED), ..tree.deserialize(&mut problems) };
        for (name, tool) in &mut settings.tool {
            tool.take_name(name);
        }
        let steps: BTreeSet<&String> = settings.runbook.values().flat_map(|it| &it.steps).map(|it| &it.tool).collect();
        for check in settings.runbook.values().filter_map(|it| it.check.as_ref()).filter(|it| !steps.contains(it)) {
            if let Some(tool) = settings.tool.get_mut(check) {
                tool.take_as_check();
            }
        }
        settings.secrets.extend(settings.nats.url_password());
        settings.check(&names.into(), &mut problems);
        // A mistake in an entry would be followed by complaints about what its removal left.
        problems.0.retain(|problem| !tree.is_consequence(problem));
        if problems.0.is_empty() { Ok(settings) } else { Err(BadSettings(problems.0)) }
    }

    /// Such as `rule.disk-full changed`. It never holds a value.
    pub fn changes_from(&self, old: &Settings) -> Vec<String> {
        let keys: BTreeSet<_> = old.fingerprints.keys().chain(self.fingerprints.keys()).collect();
        let change = |key| match (old.fingerprints.get(key), self.fingerprints.get(key)) {
            (None, _) => Some(format!("{key} added")),
            (_, None) => Some(format!("{key} removed")),
            (before, after) => (before != after).then(|| format!("{key} changed")),
        };
        keys.into_iter().filter_map(change).collect()
    }

    pub fn secrets_changed(&self, old: &Settings) -> bool {
        !self.secrets.iter().map(Secret::expose).eq(old.secrets.iter().map(Secret::expose))
    }

    /// It connects when it is first used.
    pub fn cluster(&self) -> Option<Cluster> {
        self.kubernetes.as_ref().map(Cluster::live)
    }

    pub fn polls(&self) -> impl Iterator<Item = (Poll, &String, &PollSettings)> {
        [(Poll::Scrape, &self.scrape), (Poll::Probe, &self.probe)]
            .into_iter()
            .flat_map(|(poll, all)| all.iter().map(move |(name, it)| (poll, name, it)))
    }

    /// `own_secrets` are those that the daemon made for itself.
    pub fn redactor(&self, key: &str, own_secrets: &[&str]) -> anyhow::Result<Arc<Redactor>> {
        let secrets: Vec<&str> = self.secrets.iter().map(Secret::expose).chain(own_secrets.iter().copied()).collect();
        Redactor::new(key.as_bytes(), &secrets, &self.redact.patterns).map(Arc::new)
    }

    pub fn detector(&self, clock: Clock) -> anyhow::Result<Detector> {
        let detector = Detector::new(&self.detect, &self.rule, &self.service, clock)?;
        Ok(detector.measuring(Measures::new(&self.metric)).holding_to(Objectives::new(&self.slo)))
    }

    pub fn council(
        &self,
        redactor: Arc<Redactor>,
        memory: Option<SharedReader>,
        cluster: Option<Cluster>,
    ) -> anyhow::Result<Arc<Council>> {
        let cluster_place = self.kubernetes.as_ref().map(KubernetesSettings::place).unwrap_or_default();
        let systems = Systems {
            cluster,
            cluster_place,
            sizing: self.sizing.clone(),
            forges: self.forge.clone(),
            waf: self.waf.clone(),
        };
        Ok(Arc::new(Council {
            model: self.llm.as_ref().map(Model::new).transpose()?,
            debate: self.llm.as_ref().is_none_or(|model| model.debate),
            embedder: self.embeddings.as_ref().map(Embedder::new).transpose()?,
            memory,
            library: self.memory.library.as_ref().map(|folder| Library::load(folder, &redactor)).transpose()?,
            tools: Arc::new(Toolbox::new(&self.tool, &self.runbook, &self.mcp, systems, redactor.clone())),
            autonomy: self.autonomy,
            catalog: self.service.clone(),
            text_policies: self
                .policy
                .iter()
                .filter_map(|(name, policy)| Some((name.clone(), policy.text.clone()?)))
                .collect(),
            min_confidence: self.gate.min_confidence,
            redactor,
            verdicts: Default::default(),
        }))
    }

    pub fn playbook(&self, council: Arc<Council>) -> Playbook {
        Playbook {
            limits: self.limits.clone(),
            maintenance: self.maintenance.clone(),
            gate: Gate::new(&self.gate, self.autonomy, &self.service, &self.policy, &self.freeze),
            retention: self.retention.clone(),
            council,
            runbooks: self.runbook.clone(),
        }
    }
}

#[cfg(test)]
mod tests;
