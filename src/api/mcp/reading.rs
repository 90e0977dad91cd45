//! The tools that only read.

use anyhow::{Context, Result};
use rmcp::model::{Tool, ToolAnnotations};
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::{GET_EVIDENCE, GET_INCIDENT, LIST_INCIDENTS, input_schema};
use crate::api::Api;
use crate::api::incidents::without_secrets;
use crate::domain::{Incident, IncidentId};
use crate::signal::from_json;

const DEFAULT_LISTED: u32 = 50;
const MAX_LISTED: u32 = 500;
const MAX_EVENTS: usize = 200;
const UNREADABLE: &str = "the database cannot be read";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Listing {
    open: Option<bool>,
    limit: Option<u32>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Named {
    id: IncidentId,
}

pub fn describe() -> [Tool; 3] {
    let listing = json!({
        "open": {"type": "boolean", "default": false, "description": "Leave out the resolved ones"},
        "limit": {"type": "integer", "minimum": 1, "maximum": MAX_LISTED, "default": DEFAULT_LISTED},
    });
    let named = || input_schema(json!({"id": {"type": "string", "description": "Such as inc-12"}}), &["id"]);
    [
        Tool::new(LIST_INCIDENTS, "Lists incidents: open, then resolved, newest first.", input_schema(listing, &[])),
        Tool::new(GET_INCIDENT, "Shows an incident, with its attempts and its latest audit events.", named()),
        Tool::new(GET_EVIDENCE, "Shows an incident's diagnosis, and the conditions that were detected.", named()),
    ]
    .map(|tool| tool.with_annotations(ToolAnnotations::new().read_only(true).open_world(false)))
}

pub async fn list(api: &Api, arguments: &[u8]) -> Result<String> {
    let listing: Listing = from_json(arguments, &api.redactor)?;
    let open = listing.open.unwrap_or(false);
    let limit = listing.limit.unwrap_or(DEFAULT_LISTED).min(MAX_LISTED);
    let incidents = api.reader.read(move |reader| reader.incidents(open, limit)).await.context(UNREADABLE)?;
    Ok(incidents.iter().map(row).collect::<Json>().to_string())
}

fn row(incident: &Incident) -> Json {
    json!({
        "id": incident.id,
        "state": incident.phase(),
        "severity": incident.severity,
        "service": incident.service.name,
        "environment": incident.service.place.environment,
        "cluster": incident.service.place.cluster,
        "namespace": incident.service.place.namespace,
        "summary": incident.summary,
        "opened_at": incident.opened_at,
    })
}

pub async fn incident(api: &Api, arguments: &[u8]) -> Result<String> {
    let Named { id } = from_json(arguments, &api.redactor)?;
    let incident = find(api, id).await?;
    let entries = api.reader.read(move |reader| reader.entries_of(id)).await.context(UNREADABLE)?;
    let left_out = entries.len().saturating_sub(MAX_EVENTS);
    let events = entries.iter().skip(left_out).filter_map(|entry| serde_json::from_slice::<Json>(&entry.body).ok());
    let mut shown = json!(incident);
    shown["events"] = events.collect();
    if left_out > 0 {
        shown["earlier_events_left_out"] = json!(left_out);
    }
    Ok(shown.to_string())
}

pub async fn evidence(api: &Api, arguments: &[u8]) -> Result<String> {
    let Named { id } = from_json(arguments, &api.redactor)?;
    let incident = find(api, id).await?;
    let shown = json!(incident);
    Ok(json!({"id": id, "diagnosis": shown["diagnosis"], "conditions": shown["conditions"]}).to_string())
}

pub async fn find(api: &Api, id: IncidentId) -> Result<Incident> {
    let incident = api.reader.read(move |reader| reader.incident(id)).await.context(UNREADABLE)?;
    let incident = incident.map(|incident| without_secrets(incident, &api.redactor));
    incident.with_context(|| format!("there is no incident {id}"))
}
