//! The way to the endpoint, for one kind of telemetry.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Result, anyhow};
use opentelemetry_otlp::{Protocol, RetryPolicy, WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::error::{OTelSdkError, OTelSdkResult};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::TelemetrySettings;
use crate::clients::http;

const TIMEOUT: Duration = Duration::from_secs(10);
/// What an export may still take after a stop.
const STOP_GRACE: Duration = Duration::from_secs(1);

pub struct Link {
    /// `traces` or `metrics`.
    kind: &'static str,
    stop: CancellationToken,
    is_failing: AtomicBool,
}

impl Link {
    pub fn new(kind: &'static str, stop: &CancellationToken) -> Link {
        Link { kind, stop: stop.clone(), is_failing: AtomicBool::new(false) }
    }

    /// Gives an exporter the daemon's own asynchronous client, so that it makes no blocking one.
    pub fn configure<B>(&self, builder: B, settings: &TelemetrySettings) -> Result<B>
    where
        B: WithExportConfig + WithHttpConfig,
    {
        let base = http::parse_url(&settings.endpoint).map_err(|problem| anyhow!(problem))?;
        let url = format!("{}/v1/{}", base.as_str().trim_end_matches('/'), self.kind);
        // The exporter percent-decodes each value.
        let encode = |value: &str| utf8_percent_encode(value, NON_ALPHANUMERIC).to_string();
        let headers = settings.headers.iter().map(|(name, value)| (name.clone(), encode(value.expose())));
        Ok(builder
            .with_http_client(http::client_for(&url)?.clone())
            .with_headers(headers.collect())
            // Its own backoff would put a thread of the runtime to sleep.
            .with_retry_policy(RetryPolicy::disabled())
            .with_protocol(Protocol::HttpBinary)
            .with_endpoint(url))
    }

    /// Bounds an export's time, and tells of the first failure in a row.
    pub async fn carry(&self, export: impl Future<Output = OTelSdkResult>) -> OTelSdkResult {
        let grace = async {
            self.stop.cancelled().await;
            sleep(STOP_GRACE).await;
        };
        let result = tokio::select! {
            result = export => result,
            () = sleep(TIMEOUT) => Err(OTelSdkError::Timeout(TIMEOUT)),
            () = grace => Err(OTelSdkError::Timeout(STOP_GRACE)),
        };
        let was_failing = self.is_failing.swap(result.is_err(), Relaxed);
        if !was_failing && let Err(error) = &result {
            tracing::warn!("{} do not reach telemetry.endpoint: {error}", self.kind);
        }
        result
    }
}
