//! What people decide.

use serde_json::json;

use crate::closed_loop::column;
use crate::support::telemetry::{FIX, level_settings};
use crate::support::{Daemon, Process, eventually, of_type};

#[tokio::test(flavor = "multi_thread")]
async fn an_approval_names_its_giver_covers_that_action_once_and_locks_the_target() {
    let daemon = Daemon::start(None, &level_settings("collaborator", &[FIX])).await;
    let _watch = Process::start(&mut daemon.command(&["watch", "--from", "0"]), &daemon.path("watched"));
    let _cart = daemon.report_level("cart", Some(0.95));
    let hash = column(&daemon.until(1, "approval.requested").await, "approval.requested", "action_hash");
    assert!(daemon.cli(&["incident", "show", "inc-1"]).contains(hash[0].as_str().unwrap()));
    assert_eq!(daemon.try_cli(&["incident", "approve", "inc-1", "--action", "0000"]).0, 1);
    // Waiting for a person frees the loop.
    daemon.cli(&["incident", "inject", "--service", "web", "--summary", "slow"]);
    daemon.until(1, "incident.escalated").await;
    assert_eq!(daemon.read("ran"), "");

    daemon.cli(&["incident", "approve", "inc-1", "--by", "oncall", "--action", hash[0].as_str().unwrap()]);
    assert_eq!(daemon.try_cli(&["incident", "approve", "inc-1"]).0, 1);
    let events = daemon.until(1, "incident.resolved").await;
    assert_eq!(
        (column(&events, "action.started", "approved_by"), daemon.read("ran")),
        (json!(["oncall"]), "1\n".into())
    );
    eventually("watch", async || daemon.read("watched").contains("inc-1 cart: step1 approved by oncall").then_some(()))
        .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_target_that_awaits_approval_gets_no_second_action() {
    let other = "[rule.other]\nlog = 'x'\n[runbook.other]\nrule = 'other'\nsteps = ['step1']";
    let daemon = Daemon::start(None, &(level_settings("autonomous", &[FIX]) + other)).await;
    // Nothing confirms an injected fault, so it asks.
    daemon.cli(&["incident", "inject", "--service", "cart", "--summary", "x", "--rule", "other"]);
    daemon.until(1, "approval.requested").await;
    let _cart = daemon.report_level("cart", Some(0.95));
    daemon.until(2, "incident.opened").await;
    daemon.cli(&["incident", "inject", "--service", "web", "--summary", "behind it in the queue", "--severity", "low"]);
    assert!(of_type(&daemon.until(1, "incident.escalated").await, "action.started").is_empty());
    daemon.cli(&["incident", "deny", "inc-1"]);
    assert_eq!(of_type(&daemon.until(1, "incident.resolved").await, "action.started")[0]["incident"], "inc-2");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_expired_or_altered_approval_runs_nothing() {
    let mut daemon = Daemon::start(None, &level_settings("collaborator", &[FIX])).await;
    let _cart = daemon.report_level("cart", Some(0.95));
    daemon.until(1, "approval.requested").await;
    daemon.stop().await;
    daemon.configure(&(level_settings("collaborator", &["echo something else"]) + "[loop]\napproval_timeout = '1s'"));
    daemon.restart().await;
    daemon.cli(&["incident", "approve", "inc-1", "--by", "oncall"]);
    let events = daemon.until(1, "incident.escalated").await;
    assert_eq!(
        (column(&events, "gate.decided", "verdict"), column(&events, "approval.decided", "by")),
        (json!(["ask", "ask"]), json!(["oncall", "timeout"]))
    );
    let (code, said) = daemon.try_cli(&["incident", "approve", "inc-1"]);
    assert!(code == 1 && said.contains("expired") && daemon.read("ran").is_empty(), "{said}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pause_outlasts_a_restart_and_resume_takes_up_what_nobody_took_over() {
    let mut daemon = Daemon::start(None, &level_settings("autonomous", &[FIX])).await;
    daemon.cli(&["pause"]);
    daemon.restart().await;
    let _cart = daemon.report_level("cart", Some(0.95));
    daemon.until(1, "incident.escalated").await;
    let _web = daemon.report_level("web", Some(0.95));
    assert_eq!(
        column(&daemon.until(2, "incident.escalated").await, "gate.decided", "reasons"),
        json!([["paused"], ["paused"]])
    );
    daemon.cli(&["incident", "ack", "inc-1"]);
    daemon.cli(&["resume", "--note", "the migration is over"]);
    assert_eq!(column(&daemon.events(), "automation.resumed", "note"), json!(["the migration is over"]));
    assert_eq!(column(&daemon.until(1, "incident.resolved").await, "action.started", "target"), json!(["web"]));
    assert!(daemon.cli(&["incident", "list", "--open"]).contains("inc-1  acknowledged"));
    daemon.cli(&["incident", "close", "1"]);
    assert_eq!(column(&daemon.events(), "incident.resolved", "by"), json!(["action", "person"]));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_observer_escalates_with_its_proposal() {
    let daemon = Daemon::start(None, &level_settings("observer", &[FIX])).await;
    let _cart = daemon.report_level("cart", Some(0.95));
    let proposal = column(&daemon.until(1, "incident.escalated").await, "incident.escalated", "proposal");
    assert!(proposal[0].as_str().unwrap().contains(FIX) && daemon.read("ran").is_empty());
}
