//! Tells people: each destination follows the audit log at its own pace, and gets the changes of state.

mod alarm;
mod backlog;
mod buttons;
mod call;
mod cursor;
mod destination;
mod follower;
mod heartbeat;
mod message;
mod pagerduty;
mod routing;
mod settings;
mod slack;
mod teams;
mod telemetry;
mod view;
mod webhook;

use std::path::PathBuf;
use std::sync::Arc;

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::counters::Counters;
use crate::store::SharedReader;
pub use alarm::AuditAlarms;
pub use buttons::slack_actions;
use destination::Destination;
pub use heartbeat::{HeartbeatSettings, heartbeat};
pub use settings::NotifySettings;
pub use telemetry::{TelemetrySettings, export_telemetry};

#[derive(Clone)]
pub struct Context {
    pub data_dir: PathBuf,
    pub reader: SharedReader,
    pub log_size: watch::Receiver<u64>,
    /// Why the audit log cannot be written: the one thing that is told without being in it.
    pub alarms: AuditAlarms,
    pub counters: Arc<Counters>,
}

/// Serves one destination until it is told to stop. What it has not delivered by then waits in the log.
pub async fn follow(name: String, settings: NotifySettings, context: Context, stop: CancellationToken) {
    let Some(kind) = settings.kind(&name) else { return stop.cancelled().await };
    let destination = Destination { name, kind, settings, counters: context.counters.clone(), stop };
    // Side by side, so that the alarm does not wait behind a backlog.
    tokio::join!(alarm::relay(&destination, &context), follower::run(&destination, &context));
    context.counters.forget_notify_lag(&destination.name);
}

#[cfg(test)]
mod tests;
