//! Reading incidents, and what people ask of the loop.

use std::sync::Arc;

use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::{Extension, Json};
use bytes::Bytes;
use serde::Deserialize;
use serde_json::{Value, json};

use super::access::Caller;
use super::{Api, Failure, bad_request};
use crate::domain::{Incident, IncidentId, Injection};
use crate::respond::{Input, Order, Reply, Request};
use crate::signal::{clip, from_json};

const MAX_LISTED: u32 = 10_000;
const MAX_NAME_BYTES: usize = 128;
const MAX_NOTE_BYTES: usize = 1000;

#[derive(Deserialize, schemars::JsonSchema)]
pub struct Listing {
    #[serde(default)]
    open: bool,
    limit: Option<u32>,
}

pub async fn list(State(api): State<Arc<Api>>, Query(listing): Query<Listing>) -> Result<Json<Vec<Incident>>, Failure> {
    let limit = listing.limit.unwrap_or(1000).min(MAX_LISTED);
    Ok(Json(api.reader.read(move |reader| reader.incidents(listing.open, limit)).await?))
}

pub async fn find(api: &Api, id: IncidentId) -> Result<Incident, Failure> {
    let incident = api.reader.read(move |reader| reader.incident(id)).await?;
    incident.ok_or_else(|| Failure(StatusCode::NOT_FOUND, format!("there is no incident {id}")))
}

pub fn parse_id(text: &str) -> Result<IncidentId, Failure> {
    text.parse().map_err(|problem| Failure(StatusCode::NOT_FOUND, format!("there is no such incident; {problem}")))
}

pub async fn show(State(api): State<Arc<Api>>, Path(id): Path<String>) -> Result<Json<Value>, Failure> {
    let id = parse_id(&id)?;
    let mut shown = json!(find(&api, id).await?);
    let entries = api.reader.read(move |reader| reader.entries_of(id)).await?;
    shown["events"] = entries.iter().filter_map(|entry| serde_json::from_slice::<Value>(&entry.body).ok()).collect();
    Ok(Json(shown))
}

pub async fn inject(
    State(api): State<Arc<Api>>,
    Extension(caller): Extension<Caller>,
    body: Bytes,
) -> Result<Json<Value>, Failure> {
    let injection = Injection { by: caller.name, ..Injection::read(&body, &api.redactor).map_err(bad_request)? };
    send(&api, Input::Inject { injection, delivery: None }).await
}

pub async fn order_on_incident(
    api: State<Arc<Api>>,
    caller: Extension<Caller>,
    Path((id, verb)): Path<(String, String)>,
    body: Bytes,
) -> Result<Json<Value>, Failure> {
    let make = match verb.as_str() {
        "approve" => Order::Approve,
        "deny" => Order::Deny,
        "ack" => Order::Acknowledge,
        "rate" => {
            let rating = request(&api, &body)?.rating;
            let rating = rating.ok_or_else(|| bad_request("rating: expected correct, partial or incorrect".into()))?;
            return order(api, caller, Order::Rate(parse_id(&id)?, rating), body).await;
        }
        "close" => Order::Close,
        _ => return Err(Failure(StatusCode::NOT_FOUND, "expected approve, deny, ack, close or rate".into())),
    };
    order(api, caller, make(parse_id(&id)?), body).await
}

fn request(api: &Api, body: &[u8]) -> Result<Request, Failure> {
    if body.is_empty() { Ok(Request::default()) } else { from_json(body, &api.redactor).map_err(bad_request) }
}

pub async fn order(
    State(api): State<Arc<Api>>,
    Extension(caller): Extension<Caller>,
    order: Order,
    body: Bytes,
) -> Result<Json<Value>, Failure> {
    let request = request(&api, &body)?;
    send(&api, Input::Order(order, signed(&api, &caller, request))).await
}

/// A named token's name replaces the one given. That one is kept even if it is an address: naming who decided is
/// the log's purpose.
pub fn signed(api: &Api, caller: &Caller, request: Request) -> Request {
    let name = caller.name.as_deref().unwrap_or(request.by.trim());
    let by = Some(clip(name, MAX_NAME_BYTES)).filter(|by| !by.is_empty()).unwrap_or("admin").into();
    let note = clip(&api.redactor.text(&request.note), MAX_NOTE_BYTES).into();
    Request { by, note, ..request }
}

pub async fn send(api: &Api, input: Input) -> Result<Json<Value>, Failure> {
    let conflict = |problem| Err(Failure(StatusCode::CONFLICT, problem));
    match api.mailbox.send(input).await.map_err(|problem| Failure(StatusCode::SERVICE_UNAVAILABLE, problem))? {
        Reply::Done => Ok(Json(json!({"ok": true}))),
        Reply::Incident(id) => Ok(Json(json!(find(api, id).await?))),
        Reply::Silence(silence) => Ok(Json(json!(silence))),
        Reply::Key(key) => Ok(Json(json!({"key": key}))),
        Reply::NotOpen(id) => conflict(format!("{} is resolved already", find(api, id).await?.id)),
        Reply::NoSilence(id) => Err(Failure(StatusCode::NOT_FOUND, format!("there is no silence {id}"))),
        Reply::Refused(refusal) => conflict(refusal.0),
    }
}
