//! Slack's Approve and Deny buttons.

use rustix::process::Signal;
use serde_json::{Value as Json, json};

use super::services::{SIGNING_SECRET, Services, objects};
use crate::closed_loop::column;
use crate::support::telemetry::{FIX, level_settings};
use crate::support::{Daemon, eventually, of_type};
use crate::webhooks::mac;

/// The `block_actions` payload for a press of one of a message's buttons.
fn press(message: &Json, label: &str, user: &str, services: &Services) -> Json {
    let button = objects(message).into_iter().find(|part| part["type"] == "button" && part["text"]["text"] == label);
    json!({
        "type": "block_actions",
        "user": {"id": user, "username": "someone"},
        "message": {"blocks": message["blocks"]},
        "response_url": format!("{}/response", services.url),
        "actions": [button.unwrap()],
    })
}

async fn send(daemon: &Daemon, secret: &str, payload: &Json) -> u16 {
    let body = form_urlencoded::Serializer::new(String::new()).append_pair("payload", &payload.to_string()).finish();
    let now = jiff::Timestamp::now().as_second();
    let signature = hex::encode(mac(secret.as_bytes(), &format!("v0:{now}:{body}")));
    let request = daemon
        .post("/webhooks/slack/actions")
        .header("content-type", "application/x-www-form-urlencoded")
        .header("x-slack-request-timestamp", now)
        .header("x-slack-signature", format!("v0={signature}"));
    request.body(body).send().await.unwrap().status().as_u16()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_button_works_once_for_a_listed_user_and_only_for_the_action_shown() {
    let services = Services::start().await;
    let daemon = Daemon::start(None, &(level_settings("collaborator", &[FIX]) + &services.settings())).await;
    let _cart = daemon.report_level("cart", Some(0.95));
    let asked = services.until("slack", "inc-1 needs approval").await;
    let events = daemon.events();
    let request = &of_type(&events, "approval.requested")[0]["data"];
    let hash = request["action_hash"].as_str().unwrap();
    assert!(objects(&asked).iter().any(|part| part["text"] == request["preview"]), "the exact preview: {asked}");
    let page = services.until("pagerduty", "needs approval").await.to_string();
    assert!(page.contains(&format!("sentinel incident approve inc-1 --action {hash}")), "{page}");
    assert!(!services.until("slack-hook", "needs approval").await.to_string().contains("\"button\""));

    let approve = press(&asked, "Approve", "U1ONCALL", &services);
    let unsigned = async |body: &'static str| daemon.post("/webhooks/slack/actions").body(body).send().await.unwrap();
    assert_eq!(unsigned("ssl_check=1&token=t").await.status(), 200);
    assert_eq!(unsigned("ssl_check=0&token=t").await.status(), 401);
    assert_eq!(send(&daemon, "another-secret", &approve).await, 401);
    assert_eq!(send(&daemon, SIGNING_SECRET, &press(&asked, "Approve", "U2OTHER", &services)).await, 200);
    assert_eq!(services.until("response", "U2OTHER is not listed").await["response_type"], "ephemeral");
    let altered: Json = serde_json::from_str(&approve.to_string().replace(hash, "0000")).unwrap();
    send(&daemon, SIGNING_SECRET, &altered).await;
    services.until("response", "another action").await;
    assert!(of_type(&daemon.events(), "approval.decided").is_empty());

    send(&daemon, SIGNING_SECRET, &approve).await;
    let replaced = services.until("response", "Approved by oncall").await;
    assert!(replaced["replace_original"] == true && !replaced.to_string().contains("\"button\""), "{replaced}");
    assert_eq!(column(&daemon.until(1, "incident.resolved").await, "action.started", "approved_by"), json!(["oncall"]));
    send(&daemon, SIGNING_SECRET, &approve).await;
    services.until("response", "inc-1 is not open").await;

    let _web = daemon.report_level("web", Some(0.95));
    let asked = services.until("slack", "inc-2 needs approval").await;
    let unconfigured = Services::start().await;
    send(&daemon, SIGNING_SECRET, &press(&asked, "Deny", "U1ONCALL", &unconfigured)).await;
    services.until("slack", "oncall denied step1").await;
    eventually("the warning", async || daemon.read("log").contains("response_url is not Slack's").then_some(())).await;
    assert!(unconfigured.accepted("response").is_empty());
    assert_eq!(daemon.read("ran"), "1\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reload_turns_the_buttons_on_and_changes_their_secret_and_approvers() {
    let services = Services::start().await;
    let daemon = Daemon::start(None, "").await;
    let button =
        json!({"type": "button", "action_id": "approve", "text": {"text": "Approve"}, "value": "slack inc-1 0"});
    let approve = press(&json!({"blocks": [button]}), "Approve", "U1ONCALL", &services);
    assert_eq!(send(&daemon, SIGNING_SECRET, &approve).await, 404);

    daemon.configure(&services.settings());
    daemon.process.as_ref().unwrap().signal(Signal::HUP);
    daemon.until(1, "settings.reloaded").await;
    assert_eq!(send(&daemon, SIGNING_SECRET, &approve).await, 200);
    services.until("response", "inc-1 is not open").await;

    daemon.configure(&services.settings().replace(SIGNING_SECRET, "a-rotated-secret").replace("U1ONCALL", "U2OTHER"));
    daemon.process.as_ref().unwrap().signal(Signal::HUP);
    daemon.until(2, "settings.reloaded").await;
    assert_eq!(send(&daemon, SIGNING_SECRET, &approve).await, 401);
    assert_eq!(send(&daemon, "a-rotated-secret", &approve).await, 200);
    services.until("response", "U1ONCALL is not listed").await;
}
