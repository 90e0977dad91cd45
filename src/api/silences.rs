//! Silences.

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::{Extension, Json};
use bytes::Bytes;
use serde_json::Value;

use super::access::Caller;
use super::incidents::{order, send, signed};
use super::{Api, ApiError, bad_request};
use crate::clock;
use crate::domain::{NewSilence, Silence};
use crate::respond::{Input, Order, Request};
use crate::signal::from_json;

const MAX_PATTERN_BYTES: usize = 256;

/// Those that have not ended.
pub async fn list(State(api): State<Arc<Api>>) -> Result<Json<Vec<Silence>>, ApiError> {
    let silences = api.reader.read(|reader| reader.silences()).await?;
    Ok(Json(silences.all.into_values().filter(|silence| silence.until > clock::now()).collect()))
}

pub async fn add(
    State(api): State<Arc<Api>>,
    Extension(caller): Extension<Caller>,
    body: Bytes,
) -> Result<Json<Value>, ApiError> {
    let silence = Silence::from(from_json::<NewSilence>(&body, &api.redactor).map_err(bad_request)?);
    let from = if silence.from.is_unset() { clock::now() } else { silence.from };
    if silence.until <= clock::now() {
        return Err(bad_request("the silence would be over already: its end (`until`) must lie in the future"));
    }
    if silence.until <= from {
        return Err(bad_request("the silence would never begin: its end (`until`) must lie after its start (`from`)"));
    }
    if silence.patterns().iter().any(|pattern| pattern.len() > MAX_PATTERN_BYTES) {
        return Err(bad_request(format!("a pattern may be {MAX_PATTERN_BYTES} bytes at most")));
    }
    let Request { by, note, .. } =
        signed(&api, &caller, Request { by: silence.by, note: silence.note, ..Request::default() });
    send(&api, Input::Silence(Silence { from, by, note, ..silence })).await
}

pub async fn remove(
    api: State<Arc<Api>>,
    caller: Extension<Caller>,
    Path(id): Path<u64>,
    body: Bytes,
) -> Result<Json<Value>, ApiError> {
    order(api, caller, Order::RemoveSilence(id), body).await
}
