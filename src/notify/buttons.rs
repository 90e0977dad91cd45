//! `POST /webhooks/slack/actions`: a press of Approve or Deny.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::bail;
use axum::body::{Body, to_bytes};
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::routing::post;
use axum::{Json, Router};
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use url::Url;

use super::call::{self, SendError};
use super::settings::{Kind, exposed};
use super::{NotifySettings, slack};
use crate::clock;
use crate::domain::IncidentId;
use crate::ingest::slack_signature;
use crate::respond::{Input, Mailbox, Order, Reply, Request};

const MAX_BODY_BYTES: usize = 256 << 10;
/// Slack waits three seconds for its answer.
const BODY_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_PRESSES_UNDER_WAY: usize = 64;

type ErrorResponse = (StatusCode, Json<Value>);
type Destinations = BTreeMap<String, NotifySettings>;

struct Buttons {
    current: Box<dyn Fn() -> Destinations + Send + Sync>,
    mailbox: Mailbox,
    places: Arc<Semaphore>,
}

struct Press {
    destination: String,
    user: String,
    approves: bool,
    incident: IncidentId,
    action_hash: String,
    response_url: String,
    /// The message that the button is in.
    blocks: Vec<Value>,
}

/// `current` is asked at each request, so that a reload changes who may approve.
pub fn slack_actions(current: impl Fn() -> Destinations + Send + Sync + 'static, mailbox: Mailbox) -> Router {
    let buttons =
        Buttons { current: Box::new(current), mailbox, places: Arc::new(Semaphore::new(MAX_PRESSES_UNDER_WAY)) };
    Router::new().route("/webhooks/slack/actions", post(receive)).with_state(Arc::new(buttons))
}

fn refusal(status: StatusCode, why: &str) -> ErrorResponse {
    (status, Json(json!({"error": why})))
}

/// Slack gets its answer at once, and the person gets theirs through `response_url`.
async fn receive(
    State(buttons): State<Arc<Buttons>>,
    headers: HeaderMap,
    body: Body,
) -> Result<StatusCode, ErrorResponse> {
    let mut destinations = (buttons.current)();
    destinations.retain(|name, settings| settings.kind(name) == Some(Kind::Slack) && settings.secret.is_some());
    if destinations.is_empty() {
        return Err(refusal(StatusCode::NOT_FOUND, "this route is off until a Slack destination has a `secret`"));
    }
    let body = tokio::time::timeout(BODY_TIMEOUT, to_bytes(body, MAX_BODY_BYTES))
        .await
        .map_err(|_| refusal(StatusCode::REQUEST_TIMEOUT, "the body did not arrive in time"))?
        .map_err(|_| refusal(StatusCode::PAYLOAD_TOO_LARGE, "the body broke off, or is over 256 KiB"))?;
    let field = |name: &str| form_urlencoded::parse(&body).find(|(key, _)| key == name).map(|(_, value)| value);
    // Slack tries the certificate with a request that it does not sign.
    if field("ssl_check").is_some_and(|value| value == "1") {
        return Ok(StatusCode::OK);
    }
    let signers = signers(&destinations, &headers, &body)?;
    let payload = field("payload").and_then(|json| serde_json::from_str::<Value>(&json).ok());
    let payload = payload.ok_or_else(|| refusal(StatusCode::BAD_REQUEST, "expected a form with JSON in `payload`"))?;
    // The app may have other buttons and shortcuts.
    let Some(press) = Press::read(&payload) else { return Ok(StatusCode::OK) };
    let settings = match destinations.get(&press.destination) {
        Some(settings) if signers.contains(&press.destination) => settings.clone(),
        _ => return Err(refusal(StatusCode::FORBIDDEN, "the button is not this app's")),
    };
    let place = buttons.places.clone().try_acquire_owned();
    let place = place.map_err(|_| refusal(StatusCode::SERVICE_UNAVAILABLE, "too many presses are under way"))?;
    let mailbox = buttons.mailbox.clone();
    tokio::spawn(async move {
        press.carry_out(&settings, &mailbox).await;
        drop(place);
    });
    Ok(StatusCode::OK)
}

/// The destinations whose secret signed it. Those of one Slack app share a secret, but not their approvers.
fn signers(destinations: &Destinations, headers: &HeaderMap, body: &[u8]) -> Result<Vec<String>, ErrorResponse> {
    let mut signers = Vec::new();
    let mut problem = String::new();
    for (name, settings) in destinations {
        match slack_signature(exposed(&settings.secret), headers, body, clock::now()) {
            Ok(()) => signers.push(name.clone()),
            Err(error) => problem = format!("{error:#}"),
        }
    }
    if signers.is_empty() { Err(refusal(StatusCode::UNAUTHORIZED, &problem)) } else { Ok(signers) }
}

impl Press {
    fn read(payload: &Value) -> Option<Press> {
        if payload["type"] != "block_actions" {
            return None;
        }
        let action = payload["actions"].get(0)?;
        let verb = action["action_id"].as_str().filter(|verb| [slack::APPROVE, slack::DENY].contains(verb))?;
        let mut value = action["value"].as_str()?.split(' ');
        Some(Press {
            destination: value.next()?.into(),
            incident: value.next()?.parse().ok()?,
            action_hash: value.next()?.into(),
            approves: verb == slack::APPROVE,
            user: payload["user"]["id"].as_str()?.into(),
            response_url: payload["response_url"].as_str().unwrap_or_default().into(),
            blocks: payload["message"]["blocks"].as_array().cloned().unwrap_or_default(),
        })
    }

    async fn carry_out(&self, settings: &NotifySettings, mailbox: &Mailbox) {
        let answer = match self.decide(settings, mailbox).await {
            Ok(outcome) => {
                let mut blocks = self.blocks.clone();
                blocks.retain(|block| block["type"] != "actions");
                blocks.push(slack::small_print(&outcome));
                json!({"replace_original": true, "text": slack::message_text(&outcome), "blocks": blocks})
            }
            Err(error) => {
                let why = error.to_string();
                tracing::warn!("a press by the Slack user {:?} is refused: {why:?}", self.user);
                let text = slack::message_text(&format!("Nothing was done: {why}."));
                json!({"response_type": "ephemeral", "replace_original": false, "mrkdwn": false, "text": text})
            }
        };
        if !is_slacks(&self.response_url, settings.api_url.as_deref()) {
            tracing::warn!("a press in Slack gets no answer: its response_url is not Slack's");
        } else if let Err(failure) = respond(&self.response_url, answer).await {
            tracing::warn!("a press in Slack gets no answer: {failure}");
        }
    }

    /// What came of it, or why nothing did.
    async fn decide(&self, settings: &NotifySettings, mailbox: &Mailbox) -> anyhow::Result<String> {
        let Press { destination, user, incident, .. } = self;
        let Some((_, name)) = settings.approvers.iter().find(|(id, _)| id.eq_ignore_ascii_case(user)) else {
            bail!("{user} is not listed in notify.{destination}.approvers");
        };
        let request = Request {
            by: name.trim().into(),
            note: format!("in Slack, as {user}"),
            action_hash: Some(self.action_hash.clone()),
            ..Request::default()
        };
        let order = if self.approves { Order::Approve(*incident) } else { Order::Deny(*incident) };
        match mailbox.send(Input::Order(order, request)).await? {
            Reply::Refused(refusal) => bail!(refusal),
            Reply::NotOpen(_) => bail!("{incident} is not open"),
            _ => Ok(format!("{} by {name}", if self.approves { "Approved" } else { "Denied" })),
        }
    }
}

async fn respond(url: &str, answer: Value) -> Result<(), SendError> {
    let status = call::send(call::post(url, answer.to_string())?).await?.status;
    if status.is_success() { Ok(()) } else { Err(SendError::Permanent(format!("HTTP {status}"))) }
}

/// A request must not be able to make Sentinel call an address that nobody configured.
pub fn is_slacks(response_url: &str, api_url: Option<&str>) -> bool {
    let Ok(url) = Url::parse(response_url) else { return false };
    let is_at = |known: &str| Url::parse(known).is_ok_and(|known| known.origin() == url.origin());
    ["https://hooks.slack.com", "https://hooks.slack-gov.com"].into_iter().chain(api_url).any(is_at)
}
