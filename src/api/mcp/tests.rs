use serde_json::{Value as Json, json};

use super::pending::PendingCall;
use super::{OWN_TOOLS, call, reading};
use crate::domain::{EventData, Globs, IncidentId, Risk, ToolCall, ToolSpec};
use crate::signal::{Place, Redactor, ServiceId};

fn with(mut object: Json, more: &Json) -> Json {
    object.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    object
}

fn read(more: &Json) -> anyhow::Result<ToolCall> {
    let arguments = with(json!({"target": "cart", "reason": "it is stuck"}), more);
    call::read("restart", arguments.to_string().as_bytes(), &Redactor::for_tests())
}

#[test]
fn own_tools_are_marked_read_only() {
    for (tool, name) in reading::describe().into_iter().zip(OWN_TOOLS) {
        assert_eq!(tool.name, name);
        assert_eq!(tool.annotations.unwrap().read_only_hint, Some(true));
    }
}

#[test]
fn a_configured_tools_schema_keeps_its_references() {
    let schema = json!({"properties": {"count": {"$ref": "#/$defs/few"}}, "$defs": {"few": {"maximum": 5}}});
    let spec = ToolSpec { targets: Globs::default(), risk: Risk::Low, schema, ..ToolSpec::default() };
    let validator = jsonschema::validator_for(&call::describe("scale", &spec).schema_as_json_value()).unwrap();
    let calls = [
        json!({"target": "cart", "reason": "load", "params": {"count": 5}}),
        json!({"target": "cart", "reason": "load", "params": {"count": 6}}),
        json!({"target": "cart"}),
    ];
    assert_eq!(calls.map(|arguments| validator.is_valid(&arguments)), [true, false, false]);
}

#[test]
fn a_call_is_trimmed_and_redacted() {
    let more = json!({"target": " cart ", "environment": "prod", "incident": "INC-7", "params": {"count": 2}});
    let call = read(&more).unwrap();
    assert_eq!((call.target, call.incident), (ServiceId::new("cart", Place::environment("prod")), Some(IncidentId(7))));
    assert_eq!(Json::Object(call.params), json!({"count": 2}));
    assert_eq!(read(&json!({"incident": "", "environment": null, "params": null})).unwrap().incident, None);
    assert!(read(&json!({"reason": "ask oncall@example.com"})).unwrap().reason.starts_with("ask [redacted-email-"));
    assert_eq!(read(&json!({"reason": "x".repeat(2000)})).unwrap().reason.len(), 1000);
}

#[test]
fn a_bad_call_names_its_field() {
    let secret = |key| format!("params.{key}: looks like a secret or personal data, which the audit log cannot hold");
    let cases = [
        (json!({"target": " "}), "target: must not be empty".to_string()),
        (json!({"target": "a\nb"}), "target: must be one line of 256 bytes at most".into()),
        (json!({"environment": "e".repeat(257)}), "environment: must be one line of 256 bytes at most".into()),
        (json!({"reason": ""}), "reason: must not be empty".into()),
        (json!({"incident": "latest"}), "incident: an incident's id looks like inc-12".into()),
        (json!({"params": {"note": "x".repeat(8192)}}), "params: may be 8192 bytes at most".into()),
        (json!({"params": {"password": "open"}}), secret("password")),
        (json!({"params": {"db": {"token": 1234}}}), secret("db")),
        (json!({"params": {"to": ["oncall@example.com"]}}), secret("to")),
    ];
    for (more, problem) in cases {
        assert_eq!(read(&more).err().map(|error| format!("{error:#}")), Some(problem));
    }
}

/// Each is a type, and the fields in which it differs from an Event about the call.
fn settled_by(events: &[(&str, Json)]) -> Option<anyhow::Result<String>> {
    let usual = json!({
        "tool": "restart", "target": "cart", "attempt": 2, "action_hash": "", "approved_by": null,
        "ok": true, "detail": "exit status 0", "output": "", "verdict": "deny", "reasons": ["one", "two"],
        "blast_radius": 0, "confidence": 1.0, "risk": "high", "description": "", "preview": "",
        "expires_at": "2026-01-01T00:00:00Z", "reason": "the cap", "severity": "critical", "summary": "", "tried": [],
        "by": "itself", "attempts": 0, "note": "it went away",
    });
    let mut pending = PendingCall::new(IncidentId(7), "restart", "cart");
    events.iter().find_map(|(kind, more)| {
        let event = json!({"type": kind, "data": with(usual.clone(), more)});
        pending.take(&serde_json::from_value::<EventData>(event).unwrap())
    })
}

#[test]
fn the_log_settles_a_call() {
    let ours = |kind: &'static str| (kind, json!({}));
    let error = |text: &str| Some(Err(format!("inc-7: restart on cart {text}")));
    let cases: [(Vec<(&str, Json)>, _); 8] = [
        (
            vec![("gate.decided", json!({"verdict": "allow"})), ours("action.started"), ours("action.finished")],
            Some(Ok("inc-7: restart on cart ran: exit status 0".to_string())),
        ),
        (
            vec![ours("action.started"), ("action.finished", json!({"ok": false, "detail": "503", "output": "busy"}))],
            error("failed: 503\nbusy"),
        ),
        (vec![ours("gate.decided"), ours("incident.escalated")], error("was denied: one; two")),
        (
            vec![("gate.decided", json!({"verdict": "ask"})), ours("approval.requested")],
            error("has not run: one; two. A person must approve it with `sentinel incident approve inc-7`"),
        ),
        (vec![ours("incident.escalated")], error("did not run; the incident was escalated: the cap")),
        (vec![ours("incident.resolved")], error("did not run; the incident was resolved: it went away")),
        (vec![("action.started", json!({"tool": "scale"})), ours("action.finished")], None),
        (vec![ours("action.started"), ours("incident.escalated")], None),
    ];
    for (events, answer) in cases {
        assert_eq!(settled_by(&events).map(|result| result.map_err(|error| format!("{error:#}"))), answer);
    }
}
