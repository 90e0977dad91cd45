//! `[telemetry]`: Sentinel's own metrics, and a trace for each incident, over OTLP/HTTP.

mod link;
mod metrics;
mod spans;
mod traces;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use opentelemetry::{InstrumentationScope, KeyValue};
use opentelemetry_sdk::Resource;
use reqwest::header::{HeaderName, HeaderValue};
use serde::Deserialize;
use tokio_util::sync::CancellationToken;

use super::Context;
use crate::clients::http::parse_url;
use crate::counters::Counters;
use crate::domain::{Problems, Secret, own_service};
use crate::ingest::OWN_MARK;

const SHORTEST: Duration = Duration::from_secs(1);
const LONGEST: Duration = Duration::from_secs(3600);
const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TelemetrySettings {
    /// Without `/v1/traces` or `/v1/metrics`.
    endpoint: String,
    #[serde(default)]
    headers: BTreeMap<String, Secret>,
    /// Between exports of the metrics, and between tries of a trace.
    #[serde(default = "half_a_minute", with = "humantime_serde")]
    interval: Duration,
}

fn half_a_minute() -> Duration {
    Duration::from_secs(30)
}

impl TelemetrySettings {
    pub fn check(&self, problems: &mut Problems) {
        match parse_url(&self.endpoint) {
            Ok(url) => {
                let path = url.path().trim_end_matches('/');
                let is_base = !path.ends_with("/v1/traces") && !path.ends_with("/v1/metrics");
                problems.require(is_base, "telemetry.endpoint", "must end before /v1/, since both kinds go there");
                let is_bare = url.query().is_none() && url.fragment().is_none() && url.password().is_none();
                problems.require(is_bare, "telemetry.endpoint", "takes no query or password; use `headers`");
            }
            Err(problem) => problems.add("telemetry.endpoint", format!("{problem:#}")),
        }
        for (name, value) in &self.headers {
            let is_header = name.parse::<HeaderName>().is_ok() && value.expose().parse::<HeaderValue>().is_ok();
            problems.require(is_header, format!("telemetry.headers.{name}"), "is not a valid HTTP header");
        }
        problems.require((SHORTEST..=LONGEST).contains(&self.interval), "telemetry.interval", "must be from 1s to 1h");
    }
}

/// Exports until it is told to stop. Only the process that has the audit `log` has traces.
pub async fn export_telemetry(
    settings: TelemetrySettings,
    counters: Arc<Counters>,
    log: Option<Context>,
    stop: CancellationToken,
) {
    let resource = Resource::builder()
        .with_service_name(own_service().name)
        .with_attributes([
            KeyValue::new("service.version", VERSION),
            // Each process counts for itself.
            KeyValue::new("service.instance.id", format!("{:032x}", fastrand::u128(..))),
            KeyValue::new(OWN_MARK, true),
        ])
        .build();
    let tracing_incidents = async {
        match &log {
            Some(log) => traces::export(&settings, &resource, log, &stop).await,
            None => Ok(()),
        }
    };
    let counting = metrics::export(&settings, &resource, &counters, &stop);
    tokio::join!(tell_failure("metrics", counting), tell_failure("traces", tracing_incidents));
    stop.cancelled().await;
}

async fn tell_failure(kind: &str, exporting: impl Future<Output = anyhow::Result<()>>) {
    if let Err(error) = exporting.await {
        tracing::error!("{kind} are not exported: {error:#}");
    }
}

fn scope() -> InstrumentationScope {
    InstrumentationScope::builder("sentinel").with_version(VERSION).build()
}
