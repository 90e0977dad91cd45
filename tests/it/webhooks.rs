//! Each sender's proof, redeliveries, and what follows from an alert.

use axum::extract::RawQuery;
use base64::prelude::{BASE64_STANDARD, Engine};
use hmac::{Hmac, KeyInit, Mac};
use reqwest::RequestBuilder;
use serde_json::{Value as Json, json};

use crate::closed_loop::column;
use crate::support::{Daemon, Nats, eventually, of_type, serve};

pub const SECRETS: &str = "[webhooks]\ngitlab.secret = 'c2hhcmVk'\nslack.secret = 'c2hhcmVk'\nteams.secret = 'c2hhcmVk'\ngithub.secret = 'c2hhcmVk'\n";
pub const SENDERS: [&str; 6] = ["github", "gitlab", "slack", "teams", "alertmanager", "kubernetes"];

pub fn mac(key: &[u8], message: &str) -> Vec<u8> {
    Hmac::<sha2::Sha256>::new_from_slice(key).unwrap().chain_update(message).finalize().into_bytes().to_vec()
}

/// A request with the sender's proof over `body`, but not yet the body.
pub fn signed(daemon: &Daemon, sender: &str, event: &str, body: &str) -> RequestBuilder {
    let (request, now) = (daemon.post(&format!("/webhooks/{sender}")), jiff::Timestamp::now().as_second());
    match sender {
        "github" => request
            .header("x-github-event", event)
            .header("x-hub-signature-256", format!("sha256={}", hex::encode(mac(b"c2hhcmVk", body)))),
        "gitlab" => request.header("x-gitlab-token", "c2hhcmVk"),
        "slack" => request
            .header("x-slack-request-timestamp", now)
            .header("x-slack-signature", format!("v0={}", hex::encode(mac(b"c2hhcmVk", &format!("v0:{now}:{body}"))))),
        "teams" => request.header("authorization", format!("HMAC {}", BASE64_STANDARD.encode(mac(b"shared", body)))),
        _ => request,
    }
}

pub async fn deliver(daemon: &Daemon, sender: &str, event: &str, body: &Json) -> (u16, Json) {
    let response = signed(daemon, sender, event, &body.to_string()).json(body).send().await.unwrap();
    (response.status().as_u16(), response.json().await.unwrap())
}

fn alert(status: &str, summary: &str) -> Json {
    let labels = json!({"alertname": "CartDown", "service": "cart", "severity": "critical"});
    json!({"version": "4", "alerts": [{"status": status, "labels": labels, "annotations": {"summary": summary}, "startsAt": "2020-01-01T00:00:00Z"}]})
}

/// A delivery about `cart` that carries this text.
pub fn delivery(sender: &str, text: &str) -> Json {
    let (commits, after) = (
        json!([{"id": "9fceb02d", "message": text, "timestamp": "2020-01-01T00:00:00Z"}]),
        "9fceb02d0ae598e95dc970b74767f19372d61af8",
    );
    match sender {
        "github" => {
            json!({"ref": "refs/heads/main", "after": after, "commits": commits, "head_commit": commits[0], "repository": {"full_name": "shop/cart"}})
        }
        "gitlab" => {
            json!({"object_kind": "push", "ref": "refs/heads/main", "after": after, "commits": commits, "project": {"path_with_namespace": "shop/cart"}})
        }
        "slack" => {
            json!({"type": "event_callback", "event_id": "Ev1", "event": {"type": "message", "channel": "C1", "user": "U1", "ts": "1800000000.1", "text": format!("cart: {text}")}})
        }
        "teams" => {
            json!({"type": "message", "id": "1", "conversation": {"id": "c"}, "from": {"name": "oncall"}, "text": format!("cart: {text}")})
        }
        "alertmanager" => alert("firing", text),
        _ => {
            json!({"kind": "Event", "apiVersion": "v1", "reason": "BackOff", "type": "Warning", "message": text, "involvedObject": {"kind": "Deployment", "name": "cart"}})
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn each_sender_proves_itself_and_a_redelivery_makes_no_second_signal() {
    let nats = Nats::start().await;
    let daemon = Daemon::start(Some(&nats), &format!("service.cart = {{}}\n{SECRETS}")).await;
    let tap = daemon.tap().await;
    for sender in SENDERS {
        let body = delivery(sender, "größer 🔥");
        if SECRETS.contains(sender) {
            let forged = if sender == "gitlab" {
                daemon.post("/webhooks/gitlab")
            } else {
                signed(&daemon, sender, "push", "{}")
            };
            assert_eq!(forged.json(&body).send().await.unwrap().status(), 401, "{sender}");
        }
        for _ in 0..2 {
            assert_eq!(deliver(&daemon, sender, "push", &body).await.0, 200, "{sender}");
        }
        assert_eq!(signed(&daemon, sender, "push", "{").body("{").send().await.unwrap().status(), 400, "{sender}");
    }
    // An alert is a state, and its repeat may be a new firing, so that one goes through to detection.
    let mut signals = eventually("seven Signals", async || Some(tap()).filter(|signals| signals.len() >= 7)).await;
    signals.dedup();
    for (signal, sender) in signals.iter().zip(SENDERS) {
        assert!(
            signal["source"] == sender
                && signal["service"] == "cart"
                && signal["body"].as_str().unwrap().contains("größer 🔥"),
            "{signal}"
        );
    }
    assert_eq!(
        (
            daemon.metric("signals_received_total").await,
            daemon.metric("signals_dropped_total{reason=\"duplicate").await
        ),
        (7, 5)
    );
    assert_eq!(
        deliver(&daemon, "slack", "", &json!({"type": "url_verification", "challenge": "abc"})).await,
        (200, json!({"challenge": "abc"}))
    );
    assert_eq!(deliver(&daemon, "github", "star", &json!({"action": "created"})).await.0, 200);
}

#[tokio::test(flavor = "multi_thread")]
async fn gitlab_may_sign_with_a_signing_token() {
    let daemon = Daemon::start(None, "webhooks.gitlab.secret = 'whsec_c2hhcmVk'").await;
    let (body, now) = (delivery("gitlab", "text").to_string(), jiff::Timestamp::now().as_second());
    let post = || daemon.post("/webhooks/gitlab").body(body.clone());
    let signed_with = |key: &[u8]| {
        let signature = format!("v1,{}", BASE64_STANDARD.encode(mac(key, &format!("7.{now}.{body}"))));
        post().header("webhook-id", 7).header("webhook-timestamp", now).header("webhook-signature", signature)
    };
    for (request, status) in [
        (post(), 401),
        (signed_with(b"another"), 401),
        (signed_with(b"shared"), 200),
        (signed_with(b"shared").header("idempotency-key", "not signed"), 200),
    ] {
        assert_eq!(request.send().await.unwrap().status(), status);
    }
    assert_eq!(daemon.metric("signals_received_total").await, 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_route_without_a_secret_is_off() {
    let daemon = Daemon::start(None, "").await;
    let (status, answer) = deliver(&daemon, "github", "push", &delivery("github", "x")).await;
    assert!(status == 404 && answer["error"].as_str().unwrap().contains("webhooks.github.secret"));
}

#[tokio::test(flavor = "multi_thread")]
async fn what_the_sender_cut_costs_no_alert_and_is_reported() {
    let daemon = Daemon::start(None, "").await;
    let mut group = alert("firing", "cut HALF");
    group["truncatedAlerts"] = json!(3);
    let request = daemon.post("/webhooks/alertmanager").body(group.to_string().replace("HALF", r"\ud83d"));
    assert_eq!(request.send().await.unwrap().status(), 200);
    daemon.until(1, "incident.opened").await;
    let events = daemon.until(1, "input.rejected").await;
    assert!(column(&events, "input.rejected", "reason").to_string().contains("left out 3"), "{events:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hundred_re_sends_are_one_incident_and_resolved_verifies_the_fix() {
    let settings = "autonomy = 'autonomous'\ntool.fix = { targets = '*', risk = 'safe', command = ['true'] }\nrunbook.r = { alert = 'CartDown', steps = ['fix'] }";
    let mut daemon = Daemon::start(None, settings).await;
    for n in 0..100 {
        deliver(&daemon, "alertmanager", "", &alert("firing", &format!("down for {n} minutes"))).await;
        if n == 50 {
            daemon.until(1, "action.finished").await;
            daemon.restart().await;
        }
    }
    assert!(of_type(&daemon.events(), "verify.finished").is_empty());
    deliver(&daemon, "alertmanager", "", &alert("resolved", "")).await;
    let events = daemon.until(1, "incident.resolved").await;
    assert_eq!(
        (column(&events, "incident.opened", "severity"), column(&events, "incident.resolved", "by")),
        (json!(["critical"]), json!(["action"]))
    );
}

/// GitHub's API is a mock, from its docs: pages follow the `Link` header, and a spent limit is a 403.
#[tokio::test(flavor = "multi_thread")]
async fn a_pull_requests_files_name_its_services_in_a_monorepo() {
    let files = async |RawQuery(query): RawQuery, headers: axum::http::HeaderMap| {
        assert_eq!(headers["authorization"], "Bearer api-token");
        let (link, name) = if query.unwrap() == "per_page=100&limit=100&page=1" {
            ("</next>; rel=\"next\"", "README.md")
        } else {
            ("", "cart/pool.py")
        };
        ([("link", link)], axum::Json(json!([{"filename": name, "patch": "@@ -1 +1 @@\n-size = 50\n+size = 5"}])))
    };
    let api = axum::Router::new()
        .route("/repos/shop/all/pulls/7/files", axum::routing::get(files))
        .fallback(async || axum::http::StatusCode::FORBIDDEN);
    let services = "service.cart = { repository = 'shop/all', paths = ['cart'] }\nservice.web = { repository = 'shop/all', paths = ['web'] }";
    let daemon = Daemon::start(
        None,
        &format!("{services}\n{SECRETS}github.token = 'api-token'\ngithub.api_url = '{}'", serve(api).await),
    )
    .await;
    let tap = daemon.tap().await;
    for number in [7, 8] {
        let pull = json!({"action": "opened", "number": number, "pull_request": {"number": number, "title": "Shrink"}, "repository": {"full_name": "shop/all"}});
        let form = form_urlencoded::Serializer::new(String::new()).append_pair("payload", &pull.to_string()).finish();
        let request = signed(&daemon, "github", "pull_request", &form)
            .header("content-type", "application/x-www-form-urlencoded");
        assert_eq!(request.body(form).send().await.unwrap().status(), 200);
    }
    let signals = eventually("three Signals", async || Some(tap()).filter(|signals| signals.len() == 3)).await;
    assert_eq!(signals.iter().map(|signal| &signal["service"]).collect::<Vec<_>>(), ["cart", "cart", "web"]);
    assert!(signals[0]["attributes"]["diff"].as_str().unwrap().contains("+size = 5"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_push_goes_to_the_service_that_claimed_its_repository_in_a_reload() {
    let daemon = Daemon::start(None, SECRETS).await;
    daemon.configure(&format!("{SECRETS}[service.basket]\nrepository = 'shop/cart'"));
    daemon.process.as_ref().unwrap().signal(rustix::process::Signal::HUP);
    daemon.until(1, "settings.reloaded").await;
    let tap = daemon.tap().await;
    assert_eq!(deliver(&daemon, "github", "push", &delivery("github", "a change")).await.0, 200);
    assert_eq!(eventually("the push", async || tap().pop()).await["service"], "basket");
}
