//! Episodes, the library, and what was said to models.

use std::sync::Arc;

use axum::extract::{Path, Query, State};
use axum::{Extension, Json};
use bytes::Bytes;
use serde::Deserialize;
use serde_json::{Value, json};

use super::access::Caller;
use super::incidents::{find, order, parse_id};
use super::{Api, ApiError};
use crate::domain::Exchange;
use crate::respond::Order;

const MAX_LISTED: u32 = 10_000;

#[derive(Deserialize, schemars::JsonSchema)]
pub struct Search {
    /// Without it, the newest episodes.
    q: Option<String>,
    limit: Option<u32>,
}

pub async fn search(
    State(api): State<Arc<Api>>,
    Query(Search { q, limit }): Query<Search>,
) -> Result<Json<Value>, ApiError> {
    let limit = limit.unwrap_or(50).min(MAX_LISTED);
    let passages = api
        .council()
        .library
        .as_ref()
        .zip(q.as_ref())
        .map(|(library, words)| library.search(words, limit))
        .transpose()?;
    let episodes = api
        .reader
        .read(move |reader| q.map_or_else(|| reader.episodes(limit), |words| reader.search_episodes(&words, limit)))
        .await?;
    Ok(Json(json!({"episodes": episodes, "passages": passages.unwrap_or_default()})))
}

pub async fn forget(
    api: State<Arc<Api>>,
    caller: Extension<Caller>,
    Path(id): Path<String>,
    body: Bytes,
) -> Result<Json<Value>, ApiError> {
    order(api, caller, Order::Forget(parse_id(&id)?), body).await
}

pub async fn exchanges(State(api): State<Arc<Api>>, Path(id): Path<String>) -> Result<Json<Vec<Exchange>>, ApiError> {
    let id = find(&api, parse_id(&id)?).await?.id;
    Ok(Json(api.reader.read(move |reader| reader.exchanges(id)).await?))
}
