//! What people read: stories, post-mortems, figures, the status and the live stream.

use rustix::process::Signal;
use serde_json::{Value as Json, json};

use crate::support::telemetry::{FIX, level_settings};
use crate::support::{Daemon, Process, eventually};

fn has_all(text: &str, wanted: &[&str]) {
    for part in wanted {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
    assert!(!text.contains('\u{1b}'), "an escape sequence is in:\n{text}");
}

fn json_of(daemon: &Daemon, command: &str) -> Json {
    serde_json::from_str(&daemon.cli(&[command, "--json"])).unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_fixed_incident_has_a_story_a_report_that_verifies_and_figures() {
    let mut daemon = Daemon::start(None, &level_settings("autonomous", &["exit 7", FIX])).await;
    assert_eq!(daemon.cli(&["kpi"]).matches("no data").count(), 9);
    let _cart = daemon.report_level("cart", Some(0.95));
    daemon.until(1, "incident.resolved").await;
    eventually("the recovery to be plotted", async || {
        let exhibits: Json = daemon.api("/incidents/inc-1/exhibits").send().await.unwrap().json().await.unwrap();
        (exhibits["plots"][0]["points"].as_array()?.last()?[1].as_f64()? < 0.2).then_some(())
    })
    .await;

    let told = ["Fixed automatically", "step1 on cart failed", "step2 on cart worked", "verification"];
    let story = daemon.cli(&["incident", "show", "inc-1"]);
    has_all(&story, &told);
    has_all(&story, &["cart: level", "! onset", "2 step2 on cart"]);
    let html = daemon.cli(&["incident", "report", "inc-1", "--html"]);
    has_all(&html, &told);
    has_all(&html, &["<polyline", "Content-Security-Policy", "Strategist", "tlog-proof"]);
    assert!(!["<script", "src=", "href="].iter().any(|outside| html.contains(outside)), "{html}");
    let markdown = daemon.cli(&["incident", "report", "inc-1"]);
    has_all(&markdown, &told);
    let checkpoint = markdown.split("```text\n").find(|block| block.starts_with("sentinel/")).unwrap();
    let saved = daemon.path("report.checkpoint");
    std::fs::write(&saved, checkpoint.split("```").next().unwrap()).unwrap();
    has_all(&daemon.cli(&["audit", "verify", "--checkpoint", saved.to_str().unwrap()]), &["saved checkpoint covers"]);
    for (path, status) in [("/incidents/inc-1/report?format=pdf", 400), ("/incidents/inc-9/report", 404)] {
        assert_eq!(daemon.api(path).send().await.unwrap().status(), status, "{path}");
    }

    daemon.stop().await;
    let log = daemon.read("log");
    assert!(log.contains("gate says allow") && !log.contains("analyst: "), "{log}");
    let kpis = json_of(&daemon, "kpi");
    let figure = |name: &str| {
        let figure = kpis["figures"].as_array().unwrap().iter().find(|figure| figure["name"] == name).unwrap();
        json!([figure["value"], figure["n"], figure["met"]])
    };
    assert_eq!(figure("tool_call_validity"), json!([1.0, 2, true]), "{kpis}");
    assert_eq!(figure("changes_kept"), json!([1.0, 1, true]), "{kpis}");
    assert_eq!(figure("drift_latency"), json!([null, 0, null]), "{kpis}");
    has_all(&daemon.cli(&["kpi", "--since", "1h"]), &["Incidents: 1,"]);
    has_all(&daemon.cli(&["kpi", "--since", "2200-01-01T00:00:00Z"]), &["Incidents: 0,"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn status_says_why_no_incident_opened() {
    let settings = level_settings("autonomous", &[FIX]) + "[rule.typo]\nmetric = 'levle'\nabove = 1";
    let daemon = Daemon::start(None, &settings).await;
    has_all(&daemon.cli(&["status"]), &["No Signal has come."]);
    daemon.cli(&["silence", "--for", "1h", "--service", "ca*"]);
    daemon.cli(&["pause"]);
    let _cart = daemon.report_level("cart", Some(0.95));
    let is_ready = |text: &String| text.contains("firing") && text.contains("paused");
    let status = eventually("the rule to fire", async || Some(daemon.cli(&["status"])).filter(is_ready)).await;
    has_all(&status, &["The last Signal came", "0.95", "held back by silence 1", "the nearest name is level"]);
    let status = json_of(&daemon, "status");
    assert_eq!((&status["paused"], &status["queue"]), (&json!(true), &json!([])), "{status}");
}

#[tokio::test(flavor = "multi_thread")]
async fn status_has_the_autonomy_in_force_and_tells_of_a_refused_reload() {
    let daemon = Daemon::start(None, "autonomy = 'collaborator'").await;
    for (count, written, in_force) in [(1, "autonomus", "collaborator"), (2, "autonomous", "autonomous")] {
        daemon.configure(&format!("autonomy = '{written}'"));
        daemon.process.as_ref().unwrap().signal(Signal::HUP);
        daemon.until(count, "settings.reloaded").await;
        let status = daemon.cli(&["status"]);
        has_all(&status, &[&format!("Autonomy is {in_force}.")]);
        assert_eq!(status.contains("settings: the last reload was refused"), written != in_force, "{status}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn watch_shows_each_event_once_across_restarts() {
    let mut daemon = Daemon::start(None, "").await;
    let _watch = Process::start(&mut daemon.command(&["watch"]), &daemon.path("watched"));
    eventually("watch", async || daemon.read("watched").contains("no incident is open").then_some(())).await;
    // The first restart comes before it has seen any Event.
    for (service, id) in [("cart", "inc-1"), ("web", "inc-2")] {
        daemon.restart().await;
        daemon.cli(&["incident", "inject", "--service", service, "--summary", "down \u{1b}[2J"]);
        let escalated = format!("{id} {service}: escalated");
        eventually(&escalated, async || daemon.read("watched").contains(&escalated).then_some(())).await;
    }
    eventually("the queue", async || daemon.read("watched").contains("escalated: inc-1, inc-2").then_some(())).await;
    let watched = daemon.read("watched");
    has_all(&watched, &["finding   inc-1 cart: opened", "finding   inc-2 web: opened"]);
    assert_eq!(watched.matches(": opened").count(), 2, "{watched}");

    let resume = async |id: &str| daemon.api("/events").header("last-event-id", id).send().await.unwrap();
    let first = resume("0").await.chunk().await.unwrap().unwrap();
    has_all(&String::from_utf8_lossy(&first), &["id: 1\n"]);
    assert_eq!(resume("soon").await.status(), 400);
}
