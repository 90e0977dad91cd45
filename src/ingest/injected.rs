//! Signals from a plain NATS publish.

use std::sync::Arc;

use anyhow::{Result, anyhow, bail, ensure};
use tokio_util::sync::CancellationToken;

use super::Door;
use super::door::delivery_id;
use crate::bus::{Inbox, Nats, Queue};
use crate::signal::{Kind, Redactor, Signal, from_json};

/// Reads a Signal that someone wrote as JSON. `service` is for one that names none.
pub fn read(bytes: &[u8], service: &str, redactor: &Redactor) -> Result<Signal> {
    let mut signal: Signal = from_json(bytes, redactor).map_err(|error| anyhow!("{error:#}"))?;
    if signal.service.trim().is_empty() {
        ensure!(!service.is_empty(), "missing field `service`");
        signal.service = service.into();
    }
    if signal.kind == Kind::Metric && signal.name.is_empty() {
        bail!("name: a metric needs one");
    }
    if signal.kind == Kind::Metric && signal.value.is_none() && signal.metric_type == Default::default() {
        bail!("value: a metric needs one");
    }
    if signal.source.is_empty() {
        signal.source = "inject".into();
    }
    Ok(signal)
}

pub async fn follow(nats: Arc<Nats>, door: Arc<Door>, stop: CancellationToken) {
    let mut inbox = Inbox::nats(nats, Queue::InjectedSignals);
    while let Some(letters) = stop.run_until_cancelled(inbox.next()).await {
        for letter in letters {
            match read(&letter.payload, "", &door.redactor) {
                Ok(signal) => {
                    let id = delivery_id(&[letter.id.as_bytes()]);
                    // What is not marked done comes again.
                    if door.store(Some(id), &door.seal(&[signal])).await.is_err() {
                        break;
                    }
                }
                Err(error) => door.reject_unanswered(Queue::InjectedSignals.name(), &format!("{error:#}")),
            }
            inbox.done(letter).await;
        }
    }
}
