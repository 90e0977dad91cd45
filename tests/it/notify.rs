//! Telling people: what each service is sent, through its faults and the daemon's.

mod buttons;
mod services;

use serde_json::json;

use crate::support::telemetry::{FIX, level_settings, logs};
use crate::support::{Daemon, eventually, of_type, serve};
use services::{ALL, BOT_TOKEN, Fault, Services, TEAMS_THROTTLED, TEAMS_TOO_LARGE, objects};

const CHATS: [&str; 4] = ["slack", "slack-hook", "teams", "webhook"];
const WHOLE_LIFE: [&str; 3] = ["inc-1 opened", "inc-1 needs a person", "inc-1 resolved"];

async fn alert(daemon: &Daemon, status: &str) {
    let labels = json!({"alertname": "CartDown", "service": "cart", "severity": "high"});
    let alerts = json!({"alerts": [{"status": status, "labels": labels, "annotations": {"summary": "cart is down"}}]});
    assert_eq!(daemon.post("/webhooks/alertmanager").json(&alerts).send().await.unwrap().status(), 200);
}

fn inject(daemon: &Daemon, service: &str) {
    daemon.cli(&["incident", "inject", "--service", service, "--summary", &format!("{service} is slow")]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hundred_resends_give_one_opened_and_one_resolved_message_across_restarts() {
    let services = Services::start().await;
    let mut daemon = Daemon::start(None, &services.settings()).await;
    for number in 0..100 {
        alert(&daemon, "firing").await;
        if number == 30 {
            services.settle(&daemon, "needs a person").await;
            daemon.restart().await;
        } else if number == 60 {
            daemon.stop().await;
            daemon.restart().await;
        }
    }
    alert(&daemon, "resolved").await;
    services.settle(&daemon, " resolved:").await;
    for name in CHATS {
        assert_eq!(services.headlines(name), WHOLE_LIFE, "{name}");
    }
    let slack = services.accepted("slack");
    assert!(slack[1..].iter().all(|reply| reply["thread_ts"] == slack[0]["ts"]), "one thread: {slack:#?}");
    let pages = services.accepted("pagerduty");
    assert_eq!(services.headlines("pagerduty"), ["trigger", "resolve"]);
    assert_eq!(pages[0]["dedup_key"], pages[1]["dedup_key"]);

    let checkpoint = pages[0]["payload"]["custom_details"]["Audit checkpoint"].as_str().unwrap();
    let origin = checkpoint.lines().next().unwrap();
    assert!(pages[0]["dedup_key"].as_str().unwrap().starts_with(&format!("{origin}/inc-1/")));
    std::fs::write(daemon.path("paged.checkpoint"), checkpoint).unwrap();
    daemon.cli(&["audit", "verify", "--checkpoint", daemon.path("paged.checkpoint").to_str().unwrap()]);
    for name in ALL {
        let escalation = services.until(name, "needs a person").await.to_string();
        for words in ["cart is down", "sentinel incident ack inc-1", origin] {
            assert!(escalation.contains(words), "{name} lacks `{words}`: {escalation}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stuck_destination_delays_no_other_and_a_kill_loses_no_resolve() {
    let services = Services::start().await;
    services.set_outage("slack", Some(Fault::Status(200, r#"{"ok": false, "error": "invalid_auth"}"#)));
    services.set_outage("teams", Some(Fault::Hang));
    services.fail_next("slack-hook", &[Fault::Limited, Fault::Status(500, "rollup_error")]);
    services.fail_next("pagerduty", &[Fault::Status(400, "Invalid routing key"), Fault::Limited]);
    services.fail_next("webhook", &[Fault::Status(413, "too large")]);
    let mut daemon = Daemon::start(None, &services.settings()).await;
    alert(&daemon, "firing").await;
    services.until("pagerduty", "trigger").await;
    services.set_outage("pagerduty", Some(Fault::Status(503, "")));
    alert(&daemon, "resolved").await;
    for name in ["slack-hook", "webhook"] {
        services.until(name, " resolved:").await;
        let lag = format!("notify_lag_entries{{destination=\"{name}\"}}");
        eventually("no lag", async || (daemon.metric(&lag).await == 0).then_some(())).await;
    }
    assert!(services.accepted("slack").is_empty() && services.accepted("teams").is_empty());
    assert!(daemon.metric("notify_lag_entries{destination=\"teams\"}").await >= 3);
    assert_eq!(daemon.metric("notifications_total{destination=\"webhook\",outcome=\"skipped\"}").await, 1);
    assert!(daemon.read("log").contains("messages wait for notify.slack: invalid_auth"));
    let retried = "notifications_total{destination=\"pagerduty\",outcome=\"retried\"}";
    eventually("the resolve to fail", async || (daemon.metric(retried).await >= 3).then_some(())).await;

    daemon.process = None;
    for name in ALL {
        services.set_outage(name, None);
    }
    daemon.restart().await;
    services.settle(&daemon, "needs a person").await;
    services.settle(&daemon, " resolved:").await;
    for name in ["slack", "slack-hook", "teams"] {
        assert_eq!(services.headlines(name), WHOLE_LIFE, "{name}");
    }
    assert_eq!(services.headlines("webhook"), WHOLE_LIFE[1..]);
    assert_eq!(services.headlines("pagerduty"), ["trigger", "resolve"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_error_inside_a_200_is_an_error_and_a_receiver_that_is_gone_is_left_alone() {
    let services = Services::start().await;
    services.fail_next("teams", &[TEAMS_TOO_LARGE, TEAMS_THROTTLED, TEAMS_THROTTLED]);
    services.fail_next("webhook", &[Fault::Gone]);
    let daemon = Daemon::start(None, &services.settings()).await;
    inject(&daemon, "cart");
    services.until("teams", "needs a person").await;
    assert_eq!(services.headlines("teams"), ["inc-1 needs a person"]);
    for (outcome, count) in [("skipped", 1), ("retried", 2)] {
        let series = format!("notifications_total{{destination=\"teams\",outcome=\"{outcome}\"}}");
        assert_eq!(daemon.metric(&series).await, count, "{outcome}");
    }
    let warning = "messages wait for notify.webhook: HTTP 410";
    eventually("the warning", async || daemon.read("log").contains(warning).then_some(())).await;
    assert!(services.accepted("webhook").is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_webhook_that_has_seen_a_message_gets_the_next() {
    let services = Services::start().await;
    services.fail_next("webhook", &[Fault::Status(409, "a repeated webhook-id")]);
    let daemon = Daemon::start(None, &services.settings()).await;
    inject(&daemon, "cart");
    services.until("webhook", "needs a person").await;
    assert_eq!(services.headlines("webhook"), ["inc-1 needs a person"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn what_sentinel_said_in_slack_is_not_read_back_as_chat() {
    let services = Services::start().await;
    let daemon = Daemon::start(None, &services.settings()).await;
    inject(&daemon, "cart");
    let own = services.until("slack", "inc-1 opened").await;
    let day = json!([own, {"user": "U1", "ts": "1700000009.000000", "text": "looking"}]);
    std::fs::write(daemon.path("day.json"), day.to_string()).unwrap();
    let read = daemon.cli(&["normalize", &format!("slack:{}", daemon.path("day.json").display())]);
    assert!(read.contains("looking") && !read.contains("inc-1"), "{read}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_log_line_pings_nobody_and_gives_no_secret_away() {
    let services = Services::start().await;
    let daemon = Daemon::start(None, &format!("rule.bad.log = 'ERROR'{}", services.settings())).await;
    let secret = format!("ghp_{}", "Zx9".repeat(12));
    let markup = ["<!channel>", "<@U1ONCALL>", "@here", "https://shop.example/x", "[pay](", "<at>"];
    let line = format!("ERROR {} {secret} {BOT_TOKEN} {}", markup.join(" "), "größe \"".repeat(10_000));
    daemon.export(&logs("cart", [line])).await;
    services.settle(&daemon, "needs a person").await;
    for name in ALL {
        for mut message in services.accepted(name) {
            let whole = message.to_string();
            assert!(whole.contains("!channel"), "{name} is told what broke: {whole}");
            assert!(!whole.contains(&secret) && !whole.contains(BOT_TOKEN), "{name}: {whole}");
            if name == "webhook" {
                // The Event itself is for programs.
                message["data"]["event"] = json!(null);
            }
            let shown = message.to_string();
            assert!(!markup.iter().any(|markup| shown.contains(markup)), "{name}: {shown}");
            assert!(!objects(&message).iter().any(|part| part["type"] == "mrkdwn" || part["type"] == "TextBlock"));
            if name.starts_with("slack") {
                assert!(message["unfurl_links"] == false && message["unfurl_media"] == false);
            }
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn with_the_model_down_a_fix_wakes_nobody_and_an_escalation_still_pages() {
    let services = Services::start().await;
    let limited = async || (axum::http::StatusCode::TOO_MANY_REQUESTS, [("retry-after", "60")]);
    let model = serve(axum::Router::new().fallback(limited)).await;
    let llm = format!("[llm]\nprovider = 'openai'\nbase_url = '{model}/v1'\nmodel = 'm'\ntimeout = '2s'\n");
    let daemon = Daemon::start(None, &(level_settings("autonomous", &[FIX]) + &llm + &services.settings())).await;
    let _cart = daemon.report_level("cart", Some(0.95));
    let resolved = services.until("teams", "inc-1 resolved").await.to_string();
    assert!(resolved.contains("step1 on cart, verification pass") && resolved.contains(FIX), "{resolved}");

    inject(&daemon, "web");
    services.until("pagerduty", "web is slow").await;
    daemon.cli(&["incident", "ack", "inc-2"]);
    daemon.cli(&["incident", "close", "inc-2"]);
    services.until("pagerduty", "\"resolve\"").await;
    assert_eq!(services.headlines("pagerduty"), ["trigger", "acknowledge", "resolve"]);
    assert!(services.accepted("pagerduty").iter().all(|page| page["dedup_key"].as_str().unwrap().contains("/inc-2/")));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_destination_begins_at_the_end_and_goes_on_in_a_restored_log() {
    let services = Services::start().await;
    let mut daemon = Daemon::start(None, "").await;
    inject(&daemon, "old");
    daemon.until(1, "incident.escalated").await;
    daemon.stop().await;
    let database = rusqlite::Connection::open(daemon.path("data/sentinel.db")).unwrap();
    database.execute("VACUUM INTO ?", [daemon.path("backup.db").to_str().unwrap()]).unwrap();
    drop(database);

    daemon.configure(&services.settings().replace(BOT_TOKEN, "a-wrong-token"));
    let (code, said) = daemon.try_cli(&["check", "--connect"]);
    assert!(code == 1 && said.contains("notify.slack: invalid_auth"), "{said}");
    daemon.configure(&services.settings());
    daemon.cli(&["check", "--connect"]);
    daemon.restart().await;
    inject(&daemon, "lost");
    services.settle(&daemon, "needs a person: lost").await;
    daemon.stop().await;

    for file in ["sentinel.db-wal", "sentinel.db-shm"] {
        let _may_be_gone = std::fs::remove_file(daemon.path("data").join(file));
    }
    std::fs::rename(daemon.path("backup.db"), daemon.path("data/sentinel.db")).unwrap();
    daemon.launch(&["--accept-log"]).await;
    inject(&daemon, "new");
    services.settle(&daemon, "needs a person: new").await;
    let life = ["inc-2 opened", "inc-2 needs a person"];
    assert_eq!(services.headlines("teams"), [&life[..], &["Sentinel goes on from another audit log"], &life].concat());
    let pages = services.accepted("pagerduty");
    assert_ne!(pages[0]["dedup_key"], pages[1]["dedup_key"], "the id was given out twice");
    assert!(services.until("slack", "opened: new").await["thread_ts"].is_null());
}

#[tokio::test(flavor = "multi_thread")]
async fn with_a_failing_disk_everyone_gets_the_alarm_and_no_message_twice() {
    let services = Services::start().await;
    let heartbeat = format!("[heartbeat]\nurl = '{}/heartbeat'\nevery = '1s'\n", services.url);
    let mut daemon = Daemon::new(None, &(heartbeat + &services.settings()));
    for name in ALL {
        // A folder in its place makes every save fail.
        std::fs::create_dir_all(daemon.path(&format!("data/notify-{name}.state.tmp"))).unwrap();
    }
    daemon.restart().await;
    eventually("heartbeats", async || (services.accepted("heartbeat").len() >= 2).then_some(())).await;
    let outside = rusqlite::Connection::open(daemon.path("data/sentinel.db")).unwrap();
    outside.execute_batch("BEGIN EXCLUSIVE").unwrap();
    alert(&daemon, "firing").await;
    services.settle(&daemon, "cannot write its audit log").await;
    drop(outside);
    services.settle(&daemon, "needs a person").await;
    services.until("pagerduty", "\"resolve\"").await;
    for name in CHATS {
        services.until(name, "its audit log again").await;
        let mut headlines = services.headlines(name);
        headlines.sort();
        let alarms = ["Sentinel can write its audit log again", "Sentinel cannot write its audit log"];
        assert_eq!(headlines, [alarms, ["inc-1 needs a person", "inc-1 opened"]].concat(), "{name}");
    }
    assert_eq!(of_type(&daemon.events(), "incident.opened").len(), 1);
    assert!(!daemon.path("data/notify-slack.state").exists());
}

#[tokio::test(flavor = "multi_thread")]
async fn the_alarm_of_a_failed_order_ends_though_nothing_else_is_written() {
    let services = Services::start().await;
    let daemon = Daemon::start(None, &services.settings()).await;
    let outside = rusqlite::Connection::open(daemon.path("data/sentinel.db")).unwrap();
    outside.execute_batch("BEGIN EXCLUSIVE").unwrap();
    assert_eq!(daemon.api_post("/pause").send().await.unwrap().status(), 503);
    services.until("pagerduty", "cannot write its audit log").await;
    assert!(!daemon.is_ready().await);
    drop(outside);
    services.until("pagerduty", "\"resolve\"").await;
    assert!(daemon.is_ready().await);
    assert_eq!(services.headlines("pagerduty"), ["trigger", "resolve"]);
    assert!(daemon.events().is_empty(), "the order that failed is not carried out later");
}
