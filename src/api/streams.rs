//! Server-sent events.

use std::convert::Infallible;
use std::sync::Arc;

use axum::extract::{Query, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::{Stream, StreamExt, stream};
use serde::Deserialize;
use tokio::sync::broadcast::error::RecvError;

use super::{Api, ApiError, bad_request};
use crate::signal::{Batch, Signal};

const PAGE: u32 = 256;

#[derive(Deserialize, schemars::JsonSchema)]
pub struct Start {
    from: Option<u64>,
}

fn serve(api: &Api, pages: impl Stream<Item = Vec<Event>> + Send + 'static) -> Response {
    Sse::new(pages.flat_map(stream::iter).map(Ok::<_, Infallible>).take_until(api.stop.clone().cancelled_owned()))
        .keep_alive(KeepAlive::default())
        .into_response()
}

/// Follows the audit log: after `Last-Event-ID`, from `?from=SEQ`, or from now. The `Next-Event-ID` header
/// says where that is, so that a reader who is cut off before the first Event can resume too.
pub async fn events(
    State(api): State<Arc<Api>>,
    Query(start): Query<Start>,
    headers: HeaderMap,
) -> Result<Response, ApiError> {
    let size = api.reader.read(|reader| reader.entry_count()).await?;
    let from = match headers.get("last-event-id").filter(|id| !id.is_empty()) {
        Some(id) => {
            let last = id.to_str().ok().and_then(|id| id.parse::<u64>().ok());
            let last = last.ok_or_else(|| bad_request("Last-Event-ID: expected the seq of an Event"))?;
            // An id past the end is from a log that was replaced. Waiting for it would hide all that comes.
            last.saturating_add(1).min(size)
        }
        None => start.from.unwrap_or(size),
    };
    let pages = stream::unfold((api.clone(), from), |(api, next)| async move {
        api.log_size.clone().wait_for(|size| *size > next).await.map(drop).ok()?;
        let entries = api.reader.read(move |reader| reader.entries(next, PAGE)).await.ok()?;
        let events = entries
            .iter()
            .map(|entry| Event::default().id(entry.seq.to_string()).data(String::from_utf8_lossy(&entry.body)));
        Some((events.collect(), (api, entries.last()?.seq + 1)))
    });
    Ok(([("next-event-id", from.to_string())], serve(&api, pages)).into_response())
}

/// Signals as detection sees them. A slow reader misses some, and holds nothing up.
pub async fn signals(State(api): State<Arc<Api>>) -> Result<Response, ApiError> {
    let elsewhere = "this node does not detect; the Signals are on the NATS subjects `PREFIX.signals.>`";
    let tap = api.signals.as_ref().ok_or_else(|| ApiError(StatusCode::NOT_FOUND, elsewhere.into()))?;
    let pages = stream::unfold(tap.subscribe(), |mut tap| async move {
        let events = match tap.recv().await {
            Ok(bytes) => {
                let signals = Batch::read(&bytes).map(|batch| Signal::all_in(&batch)).unwrap_or_default();
                signals.iter().filter_map(|signal| Event::default().json_data(signal).ok()).collect()
            }
            Err(RecvError::Lagged(batches)) => vec![Event::default().comment(format!("{batches} batches skipped"))],
            Err(RecvError::Closed) => return None,
        };
        Some((events, tap))
    });
    Ok(serve(&api, pages))
}
