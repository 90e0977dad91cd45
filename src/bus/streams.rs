//! The subjects, and the streams that keep them. Only settings that nats-server 2.9 knows are used.

use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, ensure};
use async_nats::jetstream::Context;
use async_nats::jetstream::context::{CreateStreamError, CreateStreamErrorKind};
use async_nats::jetstream::stream::{Config, DiscardPolicy, RetentionPolicy, Stream};

use serde_json::{Value as Json, json};

use super::{NatsSettings, REPEAT_WINDOW};
use crate::domain::duration_text;
use crate::signal::{Sealed, clip};

const MIB: i64 = 1 << 20;
/// The settings of a stream that are Sentinel's. The rest are its operator's.
const OWN_SETTINGS: [&str; 8] =
    ["subjects", "description", "max_bytes", "max_age", "retention", "discard", "num_replicas", "duplicate_window"];
/// Begins the description of the first partition's stream.
const PARTITIONS_ARE: &str = "partitions: ";

#[derive(Debug, Clone, Copy)]
pub enum Store {
    /// Each partition has a stream of its own, so that its sequences have no gaps and its backlog is its own.
    Signals(u16),
    Findings,
    Inject,
    Decisions,
    Audit,
}

impl Store {
    /// The first of them records the number of partitions.
    pub fn all(partitions: u16) -> Vec<Store> {
        let shared = [Store::Findings, Store::Inject, Store::Decisions, Store::Audit];
        (0..partitions).map(Store::Signals).chain(shared).collect()
    }
}

/// What a partition's stream holds besides single batches. All but the first are used only with several partitions.
#[derive(Debug, Clone, Copy)]
pub enum Lane {
    /// Several batches of one request. NATS spends far more on a message than on its bytes.
    Batches,
    Outlines,
    Deltas,
    Events,
}

impl Lane {
    /// Its subject, after the prefix.
    pub fn name(self, partition: u16) -> String {
        match self {
            Lane::Batches => format!("batches.{partition}"),
            Lane::Outlines => format!("outlines.{partition}"),
            Lane::Deltas => format!("deltas.{partition}"),
            Lane::Events => format!("events.{partition}"),
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error(
    "nats.partitions is {ours} here, but {recorded} for the installation on this NATS. Give every node the same \
     number; to change it, stop them all and start one with --repartition"
)]
pub struct Disagreement {
    ours: u16,
    recorded: u16,
}

/// How far a stream that exists is brought up to date.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Update {
    Nothing,
    Limits,
    LimitsAndPartitions,
}

/// A subject whose messages are each taken once.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Queue {
    Reports,
    /// With several partitions these wait for the rest of their cascade, and must not hold up other Reports.
    Anomalies,
    InjectedIncidents,
    InjectedSignals,
}

impl Queue {
    pub fn store(self) -> Store {
        if self.holds_injections() { Store::Inject } else { Store::Findings }
    }

    pub fn holds_injections(self) -> bool {
        matches!(self, Queue::InjectedIncidents | Queue::InjectedSignals)
    }

    /// Its subject, after the prefix.
    pub fn name(self) -> &'static str {
        match self {
            Queue::Reports => "findings",
            Queue::Anomalies => "anomalies",
            Queue::InjectedIncidents => "inject.incident",
            Queue::InjectedSignals => "inject.signal",
        }
    }
}

pub fn signal_subject(prefix: &str, batch: &Sealed, partition: u16) -> String {
    let service = clip(&batch.service, 128);
    let mut subject = String::with_capacity(prefix.len() + service.len() + 24);
    subject.extend([prefix, ".signals.", batch.kind.as_str(), "."]);
    subject.extend(service.chars().map(|c| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' }));
    subject.extend([".", &partition.to_string()]);
    subject
}

fn base(name: &str, subjects: &[&str], max_bytes: i64, settings: &NatsSettings) -> Config {
    let prefix = &settings.prefix;
    Config {
        name: format!("{}_{name}", prefix.to_uppercase().replace('.', "_")),
        subjects: subjects.iter().map(|subject| format!("{prefix}.{subject}")).collect(),
        max_bytes,
        num_replicas: settings.replicas,
        duplicate_window: REPEAT_WINDOW,
        ..Config::default()
    }
}

/// The stream that `check --connect` makes and deletes.
pub fn trial(max_bytes: i64, settings: &NatsSettings) -> Config {
    base("CHECK", &["check"], max_bytes, settings)
}

pub fn config(store: Store, settings: &NatsSettings) -> Config {
    let base = |name: &str, subjects: &[&str], max_bytes| base(name, subjects, max_bytes, settings);
    // At its limit a queue refuses what is new: what it accepted is never lost.
    let queue = |config| Config { retention: RetentionPolicy::WorkQueue, discard: DiscardPolicy::New, ..config };
    match store {
        Store::Signals(partition) => {
            let name = if partition == 0 { "SIGNALS".to_string() } else { format!("SIGNALS_{partition}") };
            let subjects = [
                format!("signals.*.*.{partition}"),
                Lane::Outlines.name(partition),
                Lane::Deltas.name(partition),
                Lane::Events.name(partition),
                Lane::Batches.name(partition),
            ];
            Config {
                max_age: settings.signals_max_age,
                description: (partition == 0).then(|| format!("{PARTITIONS_ARE}{}", settings.partitions)),
                ..base(&name, &subjects.each_ref().map(String::as_str), settings.signals_max_bytes)
            }
        }
        Store::Findings => queue(base("FINDINGS", &[Queue::Reports.name(), Queue::Anomalies.name()], 64 * MIB)),
        Store::Inject => {
            queue(base("INJECT", &[Queue::InjectedIncidents.name(), Queue::InjectedSignals.name()], 64 * MIB))
        }
        Store::Decisions => {
            Config { max_age: Duration::from_secs(30 * 86_400), ..base("DECISIONS", &["decisions.>"], 256 * MIB) }
        }
        Store::Audit => base("AUDIT", &["audit.checkpoint"], 16 * MIB),
    }
}

fn recorded_partitions(config: &Config) -> u16 {
    config.description.as_deref().and_then(|text| text.strip_prefix(PARTITIONS_ARE)?.parse().ok()).unwrap_or(1)
}

fn is_as_wanted(found: &Config, wanted: &Config) -> bool {
    let limits =
        |it: &Config| (it.max_bytes, it.max_age, it.retention, it.discard, it.num_replicas, it.duplicate_window);
    limits(found) == limits(wanted)
        && found.subjects == wanted.subjects
        && recorded_partitions(found) == recorded_partitions(wanted)
}

pub fn explain(error: CreateStreamError, wanted: &Config) -> anyhow::Error {
    let hint = match error.kind() {
        CreateStreamErrorKind::JetStream(refusal) if refusal.code() != 503 => {
            let (bytes, window) = (wanted.max_bytes, duration_text(wanted.duplicate_window));
            format!(
                "asked for {bytes} bytes and a duplicate window of {window}, with nats.replicas = {}",
                wanted.num_replicas
            )
        }
        _ => "does nats-server run with -js?".into(),
    };
    anyhow!("cannot set up the stream {} ({hint}): {error}", wanted.name)
}

/// As plain JSON, since the client's own type would drop what it does not know, such as compression and metadata.
async fn update_own_settings(context: &Context, wanted: &Config) -> Result<()> {
    let mut info: Json = context.request(format!("STREAM.INFO.{}", wanted.name), &json!({})).await?;
    let (config, own) = (info.get_mut("config").and_then(Json::as_object_mut).context("it has gone")?, json!(wanted));
    config.extend(OWN_SETTINGS.into_iter().filter_map(|key| Some((key.into(), own.get(key)?.clone()))));
    let answer: Json = context.request(format!("STREAM.UPDATE.{}", wanted.name), config).await?;
    ensure!(answer["error"].is_null(), "{}", answer["error"]["description"]);
    Ok(())
}

/// Makes the stream if there is none. After an update, it reads the settings back.
pub async fn ensure(context: &Context, store: Store, settings: &NatsSettings, update: Update) -> Result<Stream> {
    let wanted = config(store, settings);
    let mut stream = context.get_or_create_stream(wanted.clone()).await.map_err(|error| explain(error, &wanted))?;
    let (ours, recorded) = (recorded_partitions(&wanted), recorded_partitions(&stream.cached_info().config));
    if ours != recorded && update != Update::LimitsAndPartitions {
        return Err(Disagreement { ours, recorded }.into());
    }
    if update != Update::Nothing && !is_as_wanted(&stream.cached_info().config, &wanted) {
        update_own_settings(context, &wanted).await.with_context(|| {
            format!(
                "cannot set the stream {} to {} bytes, with nats.replicas = {}",
                wanted.name, wanted.max_bytes, wanted.num_replicas
            )
        })?;
        let info = stream.info().await.with_context(|| format!("cannot read the stream {}", wanted.name))?;
        let kept = is_as_wanted(&info.config, &wanted);
        ensure!(kept, "the server did not keep the settings of the stream {}", wanted.name);
    }
    Ok(stream)
}
