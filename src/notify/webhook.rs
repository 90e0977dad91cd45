//! A generic webhook, shaped and signed as Standard Webhooks describes.

use anyhow::Context;
use base64::prelude::{BASE64_STANDARD, Engine};
use hmac::{Hmac, KeyInit, Mac};
use reqwest::StatusCode;
use serde_json::json;
use sha2::Sha256;

use super::NotifySettings;
use super::call::{self, SendError};
use super::message::Message;
use super::settings::exposed;
use crate::clock;

/// A larger Event, such as one with a long patch, is left out.
const MAX_EVENT_BYTES: usize = 64 << 10;

pub fn key(secret: &str) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(secret.strip_prefix("whsec_").unwrap_or(secret)).ok().filter(|key| !key.is_empty())
}

pub fn sign(secret: &str, id: &str, seconds: i64, body: &str) -> Option<String> {
    let mac = Hmac::<Sha256>::new_from_slice(&key(secret)?).ok()?.chain_update(format!("{id}.{seconds}.{body}"));
    Some(format!("v1,{}", BASE64_STANDARD.encode(mac.finalize().into_bytes())))
}

pub async fn send(settings: &NotifySettings, message: &Message) -> Result<(), SendError> {
    let event = Some(&message.event).filter(|event| event.to_string().len() <= MAX_EVENT_BYTES);
    let data = json!({
        "incident": message.incident,
        "service": message.service.name,
        "environment": message.service.place.environment,
        "cluster": message.service.place.cluster,
        "namespace": message.service.place.namespace,
        "severity": message.severity,
        "text": message.text(),
        "commands": message.commands,
        "checkpoint": message.checkpoint,
        "event": event,
    });
    let body = json!({"type": message.topic, "timestamp": message.time, "data": data}).to_string();
    // Each attempt is signed afresh, since receivers refuse an old timestamp.
    let seconds = clock::now().secs();
    let signature = sign(exposed(&settings.secret), &message.id, seconds, &body).context("the secret is not base64")?;
    let request = call::post(exposed(&settings.url), body)?
        .header("webhook-id", message.id.as_str())
        .header("webhook-timestamp", seconds)
        .header("webhook-signature", signature);
    let answer = call::send(request).await?;
    // A receiver that refuses an id which it has seen would refuse every retry too.
    if answer.status == StatusCode::CONFLICT {
        return Err(SendError::Permanent(format!("HTTP 409 {}", answer.body.trim())));
    }
    // Many receivers answer a bad signature with 400.
    answer.accepted(&["signature"]).map(drop)
}
