//! Mocks of Slack, Teams, PagerDuty and a Standard Webhooks receiver, with the limits and errors that their docs give.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value as Json, json};

use crate::support::{Daemon, eventually, serve};
use crate::webhooks::mac;

/// The names of the destinations in [`Services::settings`], which are also the first parts of their paths.
pub const ALL: [&str; 5] = ["slack", "slack-hook", "teams", "pagerduty", "webhook"];
pub const BOT_TOKEN: &str = "bot-token-for-tests";
pub const SIGNING_SECRET: &str = "signing-secret-for-tests";
const ROUTING_KEY: &str = "routingkeyfortestsroutingkeyfort";
const RETRY_AFTER: Duration = Duration::from_secs(2);
/// A legacy Teams connector tells of these under status 200.
pub const TEAMS_THROTTLED: Fault =
    Fault::Status(200, "Microsoft Teams endpoint returned HTTP error 429 with ContextId 1");
pub const TEAMS_TOO_LARGE: Fault =
    Fault::Status(200, "Microsoft Teams endpoint returned HTTP error 413 with ContextId 2");

#[derive(Clone, Copy)]
pub enum Fault {
    Status(u16, &'static str),
    Limited,
    /// Asks for no further request.
    Gone,
    Hang,
}

#[derive(Default)]
struct Service {
    accepted: Vec<Json>,
    /// For the next requests, one each.
    faults: VecDeque<Fault>,
    outage: Option<Fault>,
    limited_at: Option<Instant>,
    is_gone: bool,
    /// What the daemon did against the service's rules.
    offences: Vec<String>,
}

#[derive(Clone)]
pub struct Services {
    pub url: String,
    all: Arc<Mutex<BTreeMap<String, Service>>>,
}

fn reply(status: u16, body: impl ToString) -> Response {
    (StatusCode::from_u16(status).unwrap(), body.to_string()).into_response()
}

fn require(holds: bool, rule: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(rule.into()) }
}

fn has_text(value: &Json, max_chars: usize) -> bool {
    value.as_str().is_some_and(|text| (1..=max_chars).contains(&text.chars().count()))
}

/// Every object in a document.
pub fn objects(json: &Json) -> Vec<&Json> {
    match json {
        Json::Array(items) => items.iter().flat_map(objects).collect(),
        Json::Object(fields) => [json].into_iter().chain(fields.values().flat_map(objects)).collect(),
        _ => Vec::new(),
    }
}

fn check_slack(body: &Json) -> Result<(), String> {
    require(has_text(&body["text"], 4000), "msg_too_long")?;
    require(body["blocks"].as_array().is_some_and(|blocks| blocks.len() <= 50), "invalid_blocks")?;
    objects(&body["blocks"]).into_iter().try_for_each(|part| match part["type"].as_str() {
        Some("text" | "plain_text") => require(has_text(&part["text"], 3000), "invalid_blocks"),
        Some("button") => require(has_text(&part["value"], 2000), "invalid_blocks"),
        _ => Ok(()),
    })
}

fn check_pagerduty(body: &Json) -> Result<(), String> {
    require(body["routing_key"] == ROUTING_KEY, "Invalid routing key")?;
    require(body.to_string().len() <= 512_000, "over 512 KB")?;
    require(has_text(&body["dedup_key"], 255), "dedup_key is missing or too long")?;
    if body["event_action"] == "acknowledge" || body["event_action"] == "resolve" {
        return Ok(());
    }
    let payload = &body["payload"];
    require(body["event_action"] == "trigger", "event_action is invalid")?;
    require(has_text(&payload["summary"], 1024) && has_text(&payload["source"], 255), "summary or source is invalid")?;
    require(matches!(payload["severity"].as_str(), Some("critical" | "error" | "warning" | "info")), "severity")
}

fn check_webhook(headers: &HeaderMap, text: &str) -> Result<(), String> {
    let [id, sent, signature] =
        ["id", "timestamp", "signature"].map(|name| headers[format!("webhook-{name}").as_str()].to_str().unwrap());
    require(sent.parse::<i64>().unwrap().abs_diff(jiff::Timestamp::now().as_second()) < 300, "stale")?;
    let expected = BASE64_STANDARD.encode(mac(b"shared", &format!("{id}.{sent}.{text}")));
    require(signature == format!("v1,{expected}"), "bad signature")
}

impl Service {
    /// `None` never answers.
    fn answer(&mut self, path: &str, headers: &HeaderMap, text: &str) -> Option<Response> {
        if self.limited_at.take().is_some_and(|at| at.elapsed() < RETRY_AFTER) {
            self.offences.push("a request came before Retry-After was over".into());
        }
        if self.is_gone {
            self.offences.push("a request came after a 410".into());
        }
        match self.faults.pop_front().or(self.outage) {
            Some(Fault::Hang) => return None,
            Some(Fault::Status(status, body)) => return Some(reply(status, body)),
            Some(Fault::Gone) => {
                self.is_gone = true;
                return Some(reply(410, ""));
            }
            Some(Fault::Limited) => {
                self.limited_at = Some(Instant::now());
                let wait = [("retry-after", RETRY_AFTER.as_secs().to_string())];
                return Some((StatusCode::TOO_MANY_REQUESTS, wait).into_response());
            }
            None => {}
        }
        let is_authorized = headers.get("authorization").is_some_and(|given| *given == format!("Bearer {BOT_TOKEN}"));
        let mut body: Json = serde_json::from_str(text).unwrap_or_default();
        let (checked, success) = match path {
            "/slack/auth.test" | "/slack/chat.postMessage" if !is_authorized => {
                return Some(reply(200, json!({"ok": false, "error": "invalid_auth"})));
            }
            "/slack/auth.test" => return Some(reply(200, json!({"ok": true}))),
            "/slack/chat.postMessage" => {
                body["ts"] = json!(format!("1700000000.{:06}", self.accepted.len()));
                let checked = require(body["channel"] == "C1", "channel_not_found").and(check_slack(&body));
                (checked, reply(200, json!({"ok": true, "channel": "C1", "ts": body["ts"]})))
            }
            "/slack-hook" => (check_slack(&body), reply(200, "ok")),
            "/teams" => {
                let is_card = body["attachments"][0]["contentType"] == "application/vnd.microsoft.card.adaptive";
                (require(is_card && text.len() <= 28_000, "not a card, or over 28 KB"), reply(202, ""))
            }
            "/pagerduty/v2/enqueue" => (check_pagerduty(&body), reply(202, json!({"status": "success"}))),
            "/webhook" => (check_webhook(headers, text), reply(204, "")),
            "/response" | "/heartbeat" => (Ok(()), reply(200, "ok")),
            _ => (Err(format!("there is no {path}")), reply(404, "")),
        };
        if let Err(rule) = checked {
            self.offences.push(format!("{rule}: {text}"));
            return Some(reply(400, rule));
        }
        self.accepted.push(body);
        Some(success)
    }
}

impl Services {
    pub async fn start() -> Services {
        let all = Arc::new(Mutex::new(BTreeMap::<String, Service>::new()));
        let shared = all.clone();
        let receive = async move |uri: Uri, headers: HeaderMap, text: String| {
            let name = uri.path().split('/').nth(1).unwrap().to_string();
            let answer = shared.lock().unwrap().entry(name).or_default().answer(uri.path(), &headers, &text);
            match answer {
                Some(response) => response,
                None => std::future::pending().await,
            }
        };
        Services { url: serve(axum::Router::new().fallback(receive)).await, all }
    }

    pub fn settings(&self) -> String {
        let url = &self.url;
        format!(
            "\n[notify.slack]\ntoken = '{BOT_TOKEN}'\nchannel = 'C1'\napi_url = '{url}/slack'\n\
             secret = '{SIGNING_SECRET}'\napprovers = {{ U1ONCALL = 'oncall' }}\n\
             [notify.slack-hook]\nurl = '{url}/slack-hook'\n\
             [notify.teams]\nurl = '{url}/teams'\n\
             [notify.pagerduty]\ntoken = '{ROUTING_KEY}'\napi_url = '{url}/pagerduty'\n\
             [notify.webhook]\nurl = '{url}/webhook'\nsecret = 'whsec_c2hhcmVk'\n"
        )
    }

    fn with<T>(&self, name: &str, work: impl FnOnce(&mut Service) -> T) -> T {
        work(self.all.lock().unwrap().entry(name.into()).or_default())
    }

    pub fn fail_next(&self, name: &str, faults: &[Fault]) {
        self.with(name, |service| service.faults.extend(faults.iter().copied()));
    }

    pub fn set_outage(&self, name: &str, outage: Option<Fault>) {
        self.with(name, |service| service.outage = outage);
    }

    pub fn accepted(&self, name: &str) -> Vec<Json> {
        let (accepted, offences) = self.with(name, |service| (service.accepted.clone(), service.offences.clone()));
        assert!(offences.is_empty(), "{name}: {offences:#?}");
        accepted
    }

    /// Waits for a message that has these words in it, and returns the first.
    pub async fn until(&self, name: &str, words: &str) -> Json {
        let find = async || self.accepted(name).into_iter().find(|message| message.to_string().contains(words));
        eventually(&format!("`{words}` at {name}"), find).await
    }

    /// Waits until every destination has been sent these words, and has stored its place after them.
    pub async fn settle(&self, daemon: &Daemon, words: &str) {
        for name in ALL {
            self.until(name, if (name, words) == ("pagerduty", " resolved:") { "\"resolve\"" } else { words }).await;
        }
        eventually("no lag", async || (daemon.metric("notify_lag_entries").await == 0).then_some(())).await;
    }

    /// Such as `inc-1 opened`, for each message but a diagnosis. For PagerDuty, its actions.
    pub fn headlines(&self, name: &str) -> Vec<String> {
        let pointer = match name {
            "teams" => "/attachments/0/content/body/0/inlines/0/text",
            "pagerduty" => "/event_action",
            "webhook" => "/data/text",
            _ => "/text",
        };
        let headline = |message: &Json| {
            message.pointer(pointer).unwrap().as_str().unwrap().split([':', '\n']).next().unwrap().to_string()
        };
        self.accepted(name).iter().map(headline).filter(|headline| !headline.ends_with("likely cause")).collect()
    }
}
