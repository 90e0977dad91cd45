//! What a service manager is told. Without one, nothing listens, and nothing is sent.

use std::collections::BTreeMap;
use std::io::IsTerminal;
use std::sync::Arc;

use anyhow::Result;
use sd_notify::NotifyState;
use tracing_subscriber::EnvFilter;

use crate::api::Health;
use crate::respond::SharedDetector;

/// Set by systemd, Kubernetes and Cloud Run.
const MANAGERS: [&str; 3] = ["JOURNAL_STREAM", "KUBERNETES_SERVICE_HOST", "K_SERVICE"];

fn logs_json() -> bool {
    match std::env::var("SENTINEL_LOG_FORMAT") {
        Ok(format) => format.eq_ignore_ascii_case("json"),
        Err(_) => !std::io::stderr().is_terminal() && MANAGERS.iter().any(|name| std::env::var_os(name).is_some()),
    }
}

pub fn start_log() {
    let filter = EnvFilter::try_from_env("SENTINEL_LOG").unwrap_or_else(|_| {
        EnvFilter::new("warn,sentinel=info,async_nats=off,rmcp=off,genai=off,kube_client=off,kube_runtime=off")
    });
    let log = tracing_subscriber::fmt().with_env_filter(filter).with_target(false).with_writer(std::io::stderr);
    // A full disk under the log must not stop the daemon.
    let log = log.log_internal_errors(false);
    if logs_json() {
        // `spans` lists them all, so the innermost need not stand twice.
        log.json().flatten_event(true).with_current_span(false).init()
    } else {
        log.with_ansi(std::io::stderr().is_terminal()).init()
    }
}

pub fn greet(text: &str) {
    if logs_json() { tracing::info!("{}", text.trim_end()) } else { eprint!("{text}") }
}

fn tell(states: &[NotifyState]) {
    if let Err(error) = sd_notify::notify(states) {
        tracing::warn!("cannot reach the service manager: {error}");
    }
}

pub fn ready() {
    tell(&[NotifyState::Ready]);
}

pub fn reloading() {
    let states: Vec<_> = [NotifyState::Reloading].into_iter().chain(NotifyState::monotonic_usec_now()).collect();
    tell(&states);
}

pub fn stopping() {
    tell(&[NotifyState::Stopping]);
}

/// Only while the loop and each detector move. An outage of NATS is no reason for a restart.
pub async fn feed_watchdog(health: Arc<Health>, detectors: BTreeMap<u16, SharedDetector>) -> Result<()> {
    let Some(limit) = sd_notify::watchdog_enabled() else { return Ok(()) };
    loop {
        for detector in detectors.values() {
            drop(detector.lock().await);
        }
        if health.loop_has_turned() {
            tell(&[NotifyState::Watchdog]);
        }
        tokio::time::sleep(limit / 4).await;
    }
}
