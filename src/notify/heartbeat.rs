//! `[heartbeat]`: calls a URL while all is well, so that whoever is behind it notices when Sentinel is dead.

use std::time::Duration;

use anyhow::{Result, ensure};
use reqwest::Method;
use serde::Deserialize;
use tokio_util::sync::CancellationToken;

use super::call;
use crate::clients::http;
use crate::domain::{Problems, Secret};

const SHORTEST: Duration = Duration::from_secs(1);
const LONGEST: Duration = Duration::from_secs(86_400);
const RETRY_AFTER: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HeartbeatSettings {
    url: Secret,
    #[serde(default = "a_minute", with = "humantime_serde")]
    every: Duration,
}

fn a_minute() -> Duration {
    Duration::from_secs(60)
}

impl HeartbeatSettings {
    pub fn check(&self, problems: &mut Problems) {
        if let Err(problem) = http::parse_url(self.url.expose()) {
            problems.add("heartbeat.url", format!("{problem:#}"));
        }
        problems.require((SHORTEST..=LONGEST).contains(&self.every), "heartbeat.every", "must be from 1s to 24h");
    }

    async fn beat(&self) -> Result<()> {
        let status = call::send(http::request(Method::GET, self.url.expose())?).await?.status;
        ensure!(status.is_success(), "HTTP {status}");
        Ok(())
    }
}

pub async fn heartbeat(settings: HeartbeatSettings, is_healthy: impl Fn() -> bool + Send, stop: CancellationToken) {
    let beating = async move {
        let mut was_failing = false;
        loop {
            if !is_healthy() {
                tokio::time::sleep(SHORTEST).await;
                continue;
            }
            let beaten = settings.beat().await;
            if !was_failing && let Err(error) = &beaten {
                tracing::warn!("the heartbeat does not get through: {error:#}");
            }
            was_failing = beaten.is_err();
            tokio::time::sleep(if was_failing { settings.every.min(RETRY_AFTER) } else { settings.every }).await;
        }
    };
    tokio::select! {
        () = beating => {}
        () = stop.cancelled() => {}
    }
}
