use serde_json::{Value as Json, json};

use super::backlog::Backlog;
use super::cursor::{Cursor, LogPosition, Notified};
use super::message::Message;
use super::routing::Route;
use super::view::{Handling, IncidentView, Topic};
use super::{NotifySettings, buttons, slack, teams, webhook};
use crate::domain::{Draft, Event, EventData, IncidentId, Problems, Risk, Severity};
use crate::signal::{Place, ServiceId, Time};

fn settings(text: &str) -> NotifySettings {
    toml::from_str(text).unwrap()
}

fn event(data: EventData) -> Event {
    Draft { incident: Some(IncidentId(1)), service: ServiceId::new("cart", Place::environment("prod")), data }
        .at(0, Time::from_secs(1))
}

fn updated(change: &str, severity: Severity, services: &[&str]) -> EventData {
    data("incident.updated", json!({"change": change, "severity": severity, "services": services}))
}

fn data(kind: &str, data: Json) -> EventData {
    serde_json::from_value::<Draft>(json!({"type": kind, "data": data})).unwrap().data
}

fn opened(severity: &str, summary: &str) -> EventData {
    let since = "2026-01-01T00:00:00Z";
    data(
        "incident.opened",
        json!({"rule": "r", "origin": "rule", "severity": severity, "summary": summary, "since": since}),
    )
}

fn resolved() -> EventData {
    data("incident.resolved", json!({"by": "itself", "attempts": 0, "repeats": 0, "note": ""}))
}

fn escalated() -> EventData {
    data("incident.escalated", json!({"reason": "no step", "severity": "medium", "summary": "slow", "tried": []}))
}

/// The topics that a destination hears, of one incident's Events.
fn heard(name: &str, text: &str, events: &[EventData]) -> String {
    let settings = settings(text);
    let route = Route { kind: settings.kind(name).unwrap(), settings: &settings, covers_leader: true };
    let mut view = IncidentView::default();
    let mut told = false;
    let mut topics = Vec::new();
    for data in events {
        let after = view.clone().after(&event(data.clone()));
        if let Some(topic) = route.news(Topic::of(data).unwrap(), &view, &after, told) {
            told = after.handling != Handling::Resolved;
            topics.push(topic.as_str().trim_start_matches("incident."));
        }
        view = after;
    }
    topics.join(" ")
}

#[test]
fn a_destination_hears_only_the_changes_that_concern_it() {
    let events = [
        opened("medium", "slow"),
        updated("still firing: acknowledged by nobody", Severity::Medium, &["cart"]),
        escalated(),
        updated("severity raised", Severity::High, &["cart"]),
        updated("it has spread", Severity::High, &["cart", "web"]),
        updated("acknowledged by oncall", Severity::High, &["cart", "web"]),
        updated("acknowledged by oncall: again", Severity::High, &["cart", "web"]),
        resolved(),
        updated("it came back within its cooldown", Severity::High, &["cart", "web"]),
    ];
    for (name, text, expected) in [
        ("teams", "", "opened escalated raised acknowledged resolved"),
        ("teams", "min_severity = 'high'", "opened acknowledged resolved"),
        ("teams", "services = 'w*'", "opened acknowledged resolved"),
        ("teams", "environments = 'staging'", ""),
        ("teams", "events = ['incident.resolved']", "resolved"),
        ("pagerduty", "", "escalated raised acknowledged resolved"),
        ("pagerduty", "min_severity = 'high'", "opened acknowledged resolved"),
        ("pagerduty", "min_severity = 'critical'", ""),
        ("pagerduty", "events = ['incident.opened']", "opened raised acknowledged resolved"),
    ] {
        assert_eq!(heard(name, text, &events), expected, "{name}: {text}");
    }
    assert_eq!(heard("pagerduty", "", &[opened("high", "fixed at once"), resolved()]), "");
    assert_eq!(heard("pagerduty", "", &[opened("critical", "down"), resolved()]), "opened resolved");
}

#[test]
fn pagerduty_hears_of_each_rise_that_should_wake_somebody() {
    let spread = |severity| {
        let update = json!({"change": "it has spread", "severity": severity, "services": ["cart"], "followers": 1});
        data("incident.updated", update)
    };
    assert_eq!(heard("pagerduty", "", &[opened("medium", "slow"), spread("critical")]), "spread");
    assert_eq!(heard("pagerduty", "", &[opened("medium", "slow"), spread("medium")]), "");
    let worse = [opened("medium", "slow"), escalated(), updated("severity raised", Severity::Critical, &["cart"])];
    assert_eq!(heard("pagerduty", "events = ['incident.escalated']", &worse), "escalated raised");
}

#[test]
fn an_incident_that_enters_the_filters_brings_what_it_waits_for() {
    let asked = EventData::ApprovalRequested {
        tool: "restart".into(),
        target: "cart".into(),
        risk: Risk::Low,
        description: String::new(),
        preview: "restart cart".into(),
        action_hash: "abc".into(),
        reasons: Vec::new(),
        expires_at: Time::from_secs(9),
    };
    let raised = updated("severity raised", Severity::High, &["cart"]);
    let arrival = |events: &[EventData]| {
        let view = events.iter().fold(IncidentView::default(), |view, data| view.after(&event(data.clone())));
        Message::about(IncidentId(1), Topic::Opened, &event(raised.clone()), &view, "origin", "checkpoint")
    };
    let waiting = [opened("medium", "slow"), asked.clone(), raised.clone()];
    let stopped = [opened("medium", "slow"), escalated(), raised.clone()];
    let taken = [opened("medium", "slow"), asked, updated("acknowledged by oncall", Severity::Medium, &["cart"])];
    assert_eq!(arrival(&waiting).asks.as_deref(), Some("abc"));
    assert!(arrival(&stopped).text().contains("Why it stopped: no step"));
    assert!(arrival(&taken).asks.is_none());

    let filters = "min_severity = 'high'\nevents = ['approval.requested', 'incident.escalated']";
    assert_eq!(heard("teams", filters, &waiting), "approval.requested");
    assert_eq!(heard("pagerduty", filters, &stopped), "escalated");
}

#[test]
fn a_page_has_a_short_title_and_then_the_cause_the_path_the_proof_and_what_comes_next() {
    let title = "checkout: 42% of requests fail since 03:12 UTC; likely cause a change to cart";
    let clue = |cause, summary| json!({"cause": cause, "summary": summary, "kind": "span", "name": "", "onset": "2026-01-01T03:12:00Z"});
    let suspect = json!({
        "service": "cart", "score": 0.9, "confidence": 0.86, "cause": "change", "onset": "2026-01-01T03:12:00Z",
        "only": {"version": "2.4.0"}, "path": ["checkout", "cart"], "trace_id": "ab12", "log_line": "no basket\n  at cart.js",
        "evidence": [clue("change", "a deploy, 20s before the onset"), clue("errors", "all failures begin here")],
    });
    let diagnosed = data("incident.diagnosed", json!({"title": title, "suspects": [suspect]}));
    let events = [opened("high", "slow"), diagnosed, escalated()];
    let view = events.iter().fold(IncidentView::default(), |view, data| view.after(&event(data.clone())));
    let message = Message::about(IncidentId(1), Topic::Escalated, &event(escalated()), &view, "origin", "");
    assert_eq!(message.page(), title);
    assert!(message.title.starts_with("inc-1 needs a person: checkout: 42%") && message.title.chars().count() < 100);
    let body = "Likely cause: cart (change, 86% sure): all failures begin here\nOnly: version 2.4.0\nPath: checkout → cart\n\
        What changed: a deploy, 20s before the onset\nTrace: ab12\nLog: no basket\nWhy it stopped: no step\nNext: Sentinel only watches";
    assert!(message.text().contains(body), "{}", message.text());
}

#[test]
fn a_reopening_reaches_a_destination_that_hears_only_of_openings() {
    let events = [opened("medium", "slow"), escalated(), resolved(), escalated(), resolved()];
    assert_eq!(heard("pagerduty", "events = ['incident.opened']", &events), "opened resolved opened resolved");
    assert_eq!(heard("pagerduty", "", &events), "escalated resolved escalated resolved");
}

#[test]
fn the_services_filter_knows_a_cascade_from_its_opening_and_announces_none_that_is_over() {
    let cascade =
        json!({"rule": "r", "origin": "anomaly", "severity": "high", "summary": "slow", "services": ["cart", "web"]});
    assert_eq!(heard("teams", "services = 'web'", &[data("incident.opened", cascade)]), "opened");
    let came_back = updated("it came back within its cooldown", Severity::High, &["cart", "web"]);
    assert_eq!(heard("teams", "services = 'web'", &[opened("high", "slow"), resolved(), came_back]), "");
}

#[test]
fn the_longest_message_fits_and_an_action_that_is_cut_cannot_be_approved_from_it() {
    let long = "\"é\\".repeat(20_000);
    let ask = |preview: &str| {
        let asked = event(EventData::ApprovalRequested {
            tool: long.clone(),
            target: "cart".into(),
            risk: Risk::Low,
            description: String::new(),
            preview: preview.into(),
            action_hash: "abc".into(),
            reasons: vec![long.clone()],
            expires_at: Time::from_secs(9),
        });
        let mut view = IncidentView::default().after(&event(opened("high", &long))).after(&asked);
        view.service.name = long.clone();
        view.title = long.clone();
        view.done = vec![long.clone(); 20];
        Message::about(IncidentId(1), Topic::ApprovalRequested, &asked, &view, "origin", "checkpoint")
    };
    let cut = ask(&long);
    assert!(cut.summary().len() <= 1024 && teams::render(&cut).to_string().len() < 20_000);
    assert!(slack::message_text(&"&".repeat(1024)).chars().count() <= 4000);
    assert!(cut.asks.is_none() && !cut.text().contains("incident approve"));
    let whole = ask("POST https://deploy.example/a@b");
    assert_eq!(whole.preview.unwrap().1, "POST https://deploy.example/a@b");
    assert_eq!(whole.commands[0], "sentinel incident approve inc-1 --action abc");
}

#[test]
fn mistakes_in_the_settings_are_named() {
    for (name, text, expected) in [
        ("ops", "", "notify.ops: needs `kind`: slack, teams, pagerduty or webhook"),
        ("slack-ops", "token = 't'", "notify.slack-ops: Slack without `url` needs `channel`"),
        ("slack", "url = 'https://h'\nsecret = '8f742b1c'", "notify.slack: buttons need both `secret` and `approvers`"),
        ("slack", "url = 'https://h'\nsecret = 's'\napprovers.U1 = 'oncall'", "notify.slack.secret: can be guessed"),
        ("teams", "url = 'https://h'\ntoken = 't'", "notify.teams.token: means nothing to Teams"),
        ("teams", "url = 'ftp://h'", "notify.teams.url: must begin with http:// or https://"),
        ("x", "kind = 'webhook'\nurl = 'https://h'\nsecret = 'not base64!'", "notify.x.secret: must be base64"),
        ("pagerduty", "token = 't'\nevents = ['automation.paused']", "notify.pagerduty.events: automation.paused"),
    ] {
        let mut problems = Problems::default();
        settings(text).check(name, &mut problems);
        assert!(problems.0.len() == 1 && problems.0[0].starts_with(expected), "{name}: {problems:?}");
    }
}

#[test]
fn a_webhook_is_signed_with_the_decoded_secret() {
    let expected = Some("v1,nlZh7k+jiaOcAxcnCYe8uvKXC62AQ8/+wtSeqX9jhO4=".to_string());
    for secret in ["whsec_aHVzaA==", "aHVzaA=="] {
        assert_eq!(webhook::sign(secret, "msg_1", 1_700_000_000, r#"{"text":"größe 🔥"}"#), expected);
    }
}

#[test]
fn a_response_url_must_be_slacks() {
    let api_url = Some("https://slack.example/api");
    for (url, expected) in [
        ("https://hooks.slack.com/actions/T1/2/abc", true),
        ("https://slack.example/actions/1", true),
        ("http://hooks.slack.com/actions/1", false),
        ("https://hooks.slack.com.example/actions/1", false),
        ("https://hooks.slack.com@other.example/", false),
        ("https://slack.example:8443/", false),
        ("", false),
    ] {
        assert_eq!(buttons::is_slacks(url, api_url), expected, "{url}");
    }
}

#[test]
fn resolved_incidents_are_forgotten_and_an_old_open_one_is_not() {
    let mut place = Cursor::default();
    for id in 1..=1000 {
        place.remember(IncidentId(id), Notified { opened_at: Time::UNSET, is_open: id == 1, thread: None });
    }
    assert_eq!(place.told.len(), 257);
    assert_eq!([1, 2, 1000].map(|id| place.told.contains_key(&IncidentId(id))), [true, false, true]);
}

#[test]
fn people_hear_of_a_symptom_only_once_it_stands_alone_and_programs_at_once() {
    let mut symptom = opened("critical", "slow");
    if let EventData::IncidentOpened { follows, .. } = &mut symptom {
        *follows = Some(IncidentId(9));
    }
    let ends_with_its_cause = [symptom.clone(), escalated(), resolved()];
    assert_eq!(heard("pagerduty", "", &ends_with_its_cause), "");
    assert_eq!(heard("webhook", "", &ends_with_its_cause), "opened escalated resolved");
    let request = json!({"tool": "t", "target": "cart", "risk": "low", "description": "", "preview": "",
        "action_hash": "", "reasons": [], "expires_at": "2026-01-01T00:00:00Z"});
    let asks = [symptom.clone(), data("approval.requested", request), resolved()];
    assert_eq!([heard("teams", "", &asks), heard("pagerduty", "", &asks)], ["approval.requested resolved", ""]);
    let outlasts_it = [symptom, updated("it has outlasted inc-9", Severity::Critical, &["cart"]), resolved()];
    assert_eq!(heard("pagerduty", "", &outlasts_it), "opened resolved");
}

#[test]
fn whoever_was_told_of_a_cause_hears_that_it_has_changed() {
    let blames = |service: &str| {
        let suspect = json!({"service": service, "score": 0.9, "cause": "errors", "onset": "2026-01-01T00:00:00Z", "evidence": []});
        data("incident.diagnosed", json!({"suspects": [suspect]}))
    };
    let events = [opened("high", "down"), blames("cache"), blames("web"), escalated(), blames("web"), blames("db")];
    assert_eq!(heard("teams", "", &events), "opened cause_changed escalated cause_changed");
    assert_eq!(heard("pagerduty", "", &events), "escalated cause_changed");
}

#[test]
fn an_incident_that_waits_too_long_pages() {
    let overdue =
        data("incident.updated", json!({"change": "waits", "severity": "high", "services": [], "overdue": true}));
    assert_eq!(heard("pagerduty", "", &[opened("high", "slow"), overdue]), "overdue");
}

#[test]
fn the_gravest_incident_is_told_first_and_a_restart_goes_back_to_the_oldest_entry() {
    let mut backlog = Backlog::from(LogPosition { cursor: 0, last_digest: None });
    let entries = [(1, Severity::Low), (2, Severity::Low), (3, Severity::Critical), (2, Severity::High)];
    for (seq, (incident, severity)) in (0..).zip(entries) {
        backlog.add(IncidentId(incident), severity);
        backlog.pass(seq, b"");
    }
    let mut order = Vec::new();
    while let Some((_, seq)) = backlog.next() {
        order.push((seq, backlog.oldest().cursor));
        backlog.remove(seq);
    }
    assert_eq!((order, backlog.oldest().cursor), (vec![(2, 0), (1, 0), (3, 0), (0, 0)], 4));
}
