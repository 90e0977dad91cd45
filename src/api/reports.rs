//! An incident's post-mortem, and the evidence that is kept for it.

use std::sync::Arc;

use anyhow::anyhow;
use axum::Json;
use axum::extract::{Path, Query, State};
use axum::response::{IntoResponse, Response};
use serde::Deserialize;

use super::incidents::{find, parse_id};
use super::{Api, ApiError, bad_request};
use crate::clock;
use crate::domain::{Event, Exhibits};
use crate::report::{Format, IncidentReport, post_mortem};
use crate::store::Entry;

#[derive(Deserialize, schemars::JsonSchema)]
pub struct Wanted {
    #[schemars(with = "Option<Format>")]
    format: Option<String>,
}

/// Empty once they have expired.
pub async fn exhibits(State(api): State<Arc<Api>>, Path(id): Path<String>) -> Result<Json<Exhibits>, ApiError> {
    let id = find(&api, parse_id(&id)?).await?.id;
    Ok(Json(api.reader.read(move |reader| reader.exhibits(id)).await?.unwrap_or_default()))
}

pub async fn report(
    State(api): State<Arc<Api>>,
    Path(id): Path<String>,
    Query(wanted): Query<Wanted>,
) -> Result<Response, ApiError> {
    let format = wanted.format.map_or(Ok(Format::Markdown), |text| text.parse::<Format>());
    let format = format.map_err(|problem| bad_request(format!("format: {problem}")))?;
    let incident = find(&api, parse_id(&id)?).await?;
    let text = api.reader.read(move |reader| {
        let entries = reader.entries_of(incident.id)?;
        let events: Vec<Event> = entries.iter().filter_map(Entry::event).collect();
        let exhibits = reader.exhibits(incident.id)?.unwrap_or_default();
        // A damaged log is when a report is needed most, so the report tells of it.
        let proof = match events.last() {
            Some(last) if events.len() == entries.len() => reader.prove(last.seq),
            _ => Err(anyhow!("some of its entries cannot be read; run `sentinel audit verify`")),
        };
        let now = clock::now();
        Ok(post_mortem(IncidentReport::new(&incident, &events, &exhibits, now), proof, format, now)?)
    });
    let content_type = match format {
        Format::Markdown => "text/markdown; charset=utf-8",
        Format::Html => "text/html; charset=utf-8",
    };
    Ok(([("content-type", content_type), ("x-content-type-options", "nosniff")], text.await?).into_response())
}
