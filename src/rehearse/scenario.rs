//! A scenario as the user writes it. `docs/reference/scenarios.md` explains each key.

use std::collections::BTreeMap;
use std::time::Duration;

use ipnet::IpNet;
use serde::{Deserialize, Deserializer, de};
use serde_json::Value as Json;

use super::expect::Expect;
use crate::domain::Globs;
use crate::signal::{Place, Time};

/// A Tuesday's midnight, so that the time of day is also the time since the start.
const BEGINS: Time = Time::from_secs(1_772_496_000);

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Scenario {
    pub title: String,
    pub seed: u64,
    pub keep_names: bool,
    pub begins: Time,
    #[serde(with = "humantime_serde")]
    pub lasts: Duration,
    #[serde(with = "humantime_serde")]
    pub metrics_every: Duration,
    /// The share of traces, log lines and requests that are kept.
    pub sampling: f64,
    pub environment: String,
    pub cluster: String,
    pub namespace: String,
    pub service: BTreeMap<String, Service>,
    pub metric: Vec<Metric>,
    pub log: Vec<Logs>,
    pub request: Vec<Requests>,
    pub event: Vec<Happening>,
    pub fault: BTreeMap<String, Fault>,
    pub answer: Vec<Answer>,
    pub record: Vec<PastOutcomes>,
    pub person: Option<Person>,
    pub expect: Expect,
}

impl Default for Scenario {
    fn default() -> Self {
        Scenario {
            title: String::new(),
            seed: 1,
            keep_names: false,
            begins: BEGINS,
            lasts: Duration::from_secs(1800),
            metrics_every: Duration::from_secs(15),
            sampling: 1.0,
            environment: String::new(),
            cluster: String::new(),
            namespace: String::new(),
            service: BTreeMap::new(),
            metric: Vec::new(),
            log: Vec::new(),
            request: Vec::new(),
            event: Vec::new(),
            fault: BTreeMap::new(),
            answer: Vec::new(),
            record: Vec::new(),
            person: None,
            expect: Expect::default(),
        }
    }
}

impl Scenario {
    pub fn place(&self) -> Place {
        Place::new(&self.environment, &self.cluster, &self.namespace)
    }
}

/// How a service behaves in health.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Service {
    pub operation: Option<String>,
    /// Such as `postgresql`. It is a database, which sends no spans, and is named in those of its callers.
    pub database: Option<String>,
    /// Traces that begin here.
    pub per_minute: f64,
    /// Its own time, without that of its calls.
    #[serde(with = "humantime_serde")]
    pub latency: Duration,
    pub errors: f64,
    pub calls: Vec<String>,
    /// How long it waits for each call.
    #[serde(with = "humantime_serde")]
    pub timeout: Option<Duration>,
    pub retries: u8,
    pub deployment: Option<Deployment>,
    /// Its VirtualService's, by subset.
    pub weights: BTreeMap<String, u32>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Deployment {
    pub replicas: u32,
    /// Its image's tag. With one, its spans name their pod, version and node.
    pub version: Option<String>,
    /// Requests, as Kubernetes writes them.
    pub cpu: String,
    pub memory: String,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Metric {
    pub service: Globs,
    pub name: String,
    pub value: f64,
    /// The standard deviation, as a share of the value.
    #[serde(default)]
    pub noise: f64,
    /// The value is a counter's growth a second.
    #[serde(default)]
    pub counter: bool,
    #[serde(default)]
    pub unit: String,
    #[serde(default)]
    pub attributes: BTreeMap<String, String>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Logs {
    pub service: Globs,
    pub lines: Vec<String>,
    pub per_minute: f64,
}

/// Lines of an access log.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Requests {
    pub service: Globs,
    #[serde(deserialize_with = "network")]
    pub from: IpNet,
    /// Each such as `GET /cart?id={n}`.
    pub lines: Vec<String>,
    pub status: Option<u16>,
    pub user_agent: Option<String>,
    pub per_minute: f64,
}

fn network<'de, D: Deserializer<'de>>(deserializer: D) -> Result<IpNet, D::Error> {
    let text = String::deserialize(deserializer)?;
    text.parse().map_err(|_| de::Error::custom("expected a network, such as 203.0.113.0/24"))
}

/// Anything that sets in, lasts and ends, harmful or not.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Fault {
    /// Without it, only an answer begins the fault.
    #[serde(with = "humantime_serde")]
    pub at: Option<Duration>,
    #[serde(with = "humantime_serde")]
    pub grows: Duration,
    #[serde(with = "humantime_serde")]
    pub lasts: Option<Duration>,
    #[serde(with = "humantime_serde")]
    pub fades: Duration,
    pub lives_in: Option<Home>,
    pub metric: Vec<MetricMove>,
    pub trace: Vec<TraceMove>,
    pub log: Vec<Logs>,
    pub request: Vec<Requests>,
    pub event: Vec<Happening>,
}

/// The pods that a fault is in. It is as strong as their share of the service, and ends with the last of them.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Home {
    pub service: String,
    /// Every pod of this version, now or later.
    pub version: Option<String>,
    /// So many of those that run as it begins. With neither key, all of those.
    pub pods: Option<usize>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct MetricMove {
    pub service: Globs,
    pub name: Globs,
    pub to: Option<f64>,
    pub times: Option<f64>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TraceMove {
    pub service: Globs,
    pub subset: Option<String>,
    pub per_minute: Option<f64>,
    #[serde(default, with = "humantime_serde")]
    pub latency: Option<Duration>,
    pub errors: Option<f64>,
}

/// Something that happens at a moment. It has one of `deploy`, `replicas`, `weights`, `warning` and `webhook`.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Happening {
    /// From the start of the scenario, or of its fault.
    #[serde(with = "humantime_serde")]
    pub at: Duration,
    #[serde(with = "humantime_serde")]
    pub every: Option<Duration>,
    pub service: String,
    /// The new image's tag.
    pub deploy: Option<String>,
    pub replicas: Option<u32>,
    pub weights: Option<BTreeMap<String, u32>>,
    /// A Kubernetes event about a pod: `Reason: message`.
    pub warning: Option<String>,
    pub webhook: Option<String>,
    /// A table, or JSON text.
    pub payload: Json,
}

/// What a tool does to the world.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Answer {
    pub tool: String,
    #[serde(default)]
    pub target: Globs,
    /// It answers the tool's undo.
    #[serde(default)]
    pub undo: bool,
    /// It holds only while this fault lasts.
    pub during: Option<String>,
    #[serde(default, with = "humantime_serde")]
    pub takes: Duration,
    pub fails: Option<String>,
    /// What a tool that is not built in does to its target's Deployment: the tag that it rolls out, or new pods.
    pub deploys: Option<String>,
    #[serde(default)]
    pub restarts: bool,
    #[serde(default)]
    pub ends: Vec<String>,
    #[serde(default)]
    pub begins: Vec<String>,
    /// The share of each fault that is taken away.
    #[serde(default)]
    pub eases: BTreeMap<String, f64>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PastOutcomes {
    pub tool: String,
    /// `cause NAME` or `rule NAME`.
    pub fault: String,
    #[serde(default)]
    pub good: u32,
    #[serde(default)]
    pub bad: u32,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Person {
    pub approves: bool,
    #[serde(with = "humantime_serde")]
    pub after: Duration,
}
