//! Reading incidents, and what people ask of the loop.

use std::sync::Arc;

use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::{Extension, Json};
use bytes::Bytes;
use serde::Deserialize;
use serde_json::{Value, json};

use super::access::Caller;
use super::{Api, ApiError, bad_request, calls};
use crate::domain::{Incident, IncidentId, Injection, ToolCall, did_you_mean};
use crate::respond::{Input, Order, Reply, Request};
use crate::signal::{Redactor, from_json};

const MAX_LISTED: u32 = 10_000;

#[derive(Deserialize, schemars::JsonSchema)]
pub struct Listing {
    #[serde(default)]
    open: bool,
    limit: Option<u32>,
}

pub async fn list(
    State(api): State<Arc<Api>>,
    Query(listing): Query<Listing>,
) -> Result<Json<Vec<Incident>>, ApiError> {
    let limit = listing.limit.unwrap_or(1000).min(MAX_LISTED);
    let incidents = api.reader.read(move |reader| reader.incidents(listing.open, limit)).await?;
    Ok(Json(incidents.into_iter().map(|incident| without_secrets(incident, &api.redactor)).collect()))
}

/// An incident, fit to be served. A stored plan is whole, since the action and its undo run from it.
pub fn without_secrets(mut incident: Incident, redactor: &Redactor) -> Incident {
    let attempted = incident.attempts.iter_mut().map(|attempt| &mut attempt.proposal);
    let proposals = attempted.chain(incident.state.approval_mut().map(|approval| &mut approval.proposal));
    for proposal in proposals {
        proposal.params = redactor.params(&proposal.params);
        if let Some(plan) = &mut proposal.plan {
            plan.preview = redactor.text(&plan.preview).into_owned();
            plan.effect.hide_values();
            if let Some(undo) = &mut plan.undo {
                undo.hide_values();
            }
        }
    }
    incident
}

pub async fn find(api: &Api, id: IncidentId) -> Result<Incident, ApiError> {
    let incident = api.reader.read(move |reader| reader.incident(id)).await?;
    let incident = incident.map(|incident| without_secrets(incident, &api.redactor));
    incident.ok_or_else(|| ApiError(StatusCode::NOT_FOUND, format!("there is no incident {id}")))
}

pub fn parse_id(text: &str) -> Result<IncidentId, ApiError> {
    text.parse().map_err(|problem| ApiError(StatusCode::NOT_FOUND, format!("there is no such incident; {problem}")))
}

pub async fn show(State(api): State<Arc<Api>>, Path(id): Path<String>) -> Result<Json<Value>, ApiError> {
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
) -> Result<Json<Value>, ApiError> {
    let injection = Injection { by: caller.name, ..Injection::read(&body, &api.redactor).map_err(bad_request)? };
    send(&api, Input::Inject { injection, delivery: None }).await
}

pub async fn order_on_incident(
    api: State<Arc<Api>>,
    caller: Extension<Caller>,
    Path((id, verb)): Path<(String, String)>,
    body: Bytes,
) -> Result<Json<Value>, ApiError> {
    let make = match verb.as_str() {
        "approve" => Order::Approve,
        "deny" => Order::Deny,
        "ack" => Order::Acknowledge,
        "rate" => {
            let rating = request(&api, &body)?.rating;
            let rating = rating.ok_or_else(|| bad_request("rating: expected correct, partial or incorrect"))?;
            return order(api, caller, Order::Rate(parse_id(&id)?, rating), body).await;
        }
        "close" => Order::Close,
        "retry" => Order::Retry,
        _ => {
            return Err(ApiError(StatusCode::NOT_FOUND, "expected approve, deny, ack, close, rate or retry".into()));
        }
    };
    order(api, caller, make(parse_id(&id)?), body).await
}

/// What could never pass the gate is refused here, so that a slip of the hand changes nothing about the incident.
pub async fn run(
    State(api): State<Arc<Api>>,
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
    body: Bytes,
) -> Result<Json<Value>, ApiError> {
    let calls::Run { tool, target, params, by, note } = from_json(&body, &api.redactor).map_err(bad_request)?;
    let incident = find(&api, parse_id(&id)?).await?;
    let tools = api.council().tools.clone();
    let name = |field, name: &str| calls::read_name(field, name, &api.redactor).map_err(bad_request);
    let tool = name("tool", &tool)?;
    let target = name("target", target.as_ref().unwrap_or(&incident.service.name))?;
    let Some(spec) = tools.spec(&tool) else {
        let hint = did_you_mean(&tool, tools.specs().map(|(name, _)| name.as_str()));
        return Err(bad_request(format!("there is no tool named {tool}{hint}")));
    };
    if !spec.targets.matches(&target) {
        return Err(bad_request(format!("{target} is not among the targets of {tool}")));
    }
    let params = calls::typed(params, &spec.schema);
    calls::check_params(&params, &api.redactor).map_err(bad_request)?;
    if let Some(misfit) = tools.misfit(&tool, &params) {
        return Err(bad_request(format!("the params do not fit: {}", api.redactor.text(&misfit))));
    }
    let Request { by, note, .. } = signed(&api, &caller, Request { by, note, ..Request::default() });
    let target = incident.service.sibling(&target);
    let incident = Some(incident.id);
    let call = ToolCall { tool, target, params, reason: note, incident, by: Some(by), is_a_persons: true };
    send(&api, Input::Call(call)).await
}

fn request(api: &Api, body: &[u8]) -> Result<Request, ApiError> {
    if body.is_empty() { Ok(Request::default()) } else { from_json(body, &api.redactor).map_err(bad_request) }
}

pub async fn order(
    State(api): State<Arc<Api>>,
    Extension(caller): Extension<Caller>,
    order: Order,
    body: Bytes,
) -> Result<Json<Value>, ApiError> {
    let request = request(&api, &body)?;
    send(&api, Input::Order(order, signed(&api, &caller, request))).await
}

/// A named token's name replaces the one given.
pub fn signed(api: &Api, caller: &Caller, request: Request) -> Request {
    Request { by: caller.name.clone().unwrap_or(request.by), ..request }.fit_for_log(&api.redactor)
}

pub async fn send(api: &Api, input: Input) -> Result<Json<Value>, ApiError> {
    let conflict = |problem| Err(ApiError(StatusCode::CONFLICT, problem));
    let reply = api.mailbox.send(input).await;
    match reply.map_err(|error| ApiError(StatusCode::SERVICE_UNAVAILABLE, error.to_string()))? {
        Reply::Done => Ok(Json(json!({"ok": true}))),
        Reply::Incident(id) => Ok(Json(json!(find(api, id).await?))),
        Reply::Silence(silence) => Ok(Json(json!(silence))),
        Reply::Key(key) => Ok(Json(json!({"key": key}))),
        Reply::NotOpen(id) => conflict(format!("{} is resolved already", find(api, id).await?.id)),
        Reply::NoSilence(id) => Err(ApiError(StatusCode::NOT_FOUND, format!("there is no silence {id}"))),
        Reply::Refused(refusal) => conflict(refusal.to_string()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::{
        Approval, Attempt, ClusterChange, Effect, FileChange, ForgeChange, Plan, Proposal, PullBranch, Workload,
    };

    fn served(plan: Plan) -> String {
        let proposal = Proposal { plan: Some(plan), ..Proposal::default() };
        let attempts = vec![Attempt { proposal: proposal.clone(), ..Attempt::default() }];
        let state = crate::domain::State::AwaitingApproval(Box::new(Approval { proposal, ..Approval::default() }));
        let incident = without_secrets(Incident { attempts, state, ..Incident::default() }, &Redactor::for_tests());
        let text = json!(incident).to_string();
        assert_eq!(serde_json::from_str::<Incident>(&text).unwrap().state, incident.state);
        text
    }

    #[test]
    fn a_change_to_the_cluster_is_served_without_its_values() {
        let password = json!({"name": "DB_PASSWORD", "value": "hunter2"});
        let before = json!({"spec": {"env": [password, {"name": "OWNER", "value": "oncall@example.com"}]}});
        let after = json!({"spec": {"env": [password]}});
        let object = Workload::try_from("shop/cart".to_string()).unwrap().object();
        let change = ClusterChange::between(object, &before, &after);
        let undo = change.undo(&before, &after);
        let preview = change.preview();
        let text = served(Plan::new(Effect::Cluster(Box::new(change)), Some(Effect::Cluster(Box::new(undo))), preview));
        assert!(text.contains("DB_PASSWORD") && !text.contains("hunter2") && !text.contains("oncall@"), "{text}");
    }

    #[test]
    fn a_pull_request_is_served_without_the_text_of_its_files() {
        let at = PullBranch { forge: "f".into(), repository: "a/b".into(), base: "main".into(), branch: "b".into() };
        let files = vec![FileChange { path: "cart.yaml".into(), before: None, after: Some("value: hunter2".into()) }];
        let change = ForgeChange::OpenPullRequest { at, title: String::new(), body: String::new(), files };
        let text = served(Plan::new(Effect::Forge(Box::new(change)), None, String::new()));
        assert!(text.contains("cart.yaml") && !text.contains("hunter2"), "{text}");
    }
}
