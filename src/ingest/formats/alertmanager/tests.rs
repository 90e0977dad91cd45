use serde_json::json;

use super::*;

fn labelled(labels: Json) -> Signal {
    signals(&json!({"alerts": [{"labels": labels}]})).unwrap().remove(0)
}

#[test]
fn each_alert_has_its_own_status_and_time() {
    let payload = json!({"status": "firing", "alerts": [
        {"labels": {"alertname": "Slow", "service": "cart", "env": "prod", "severity": "Warning"},
         "annotations": {"summary": "Cart is slow", "description": "p99 is 3s"}, "fingerprint": "f1",
         "startsAt": "2026-03-01T12:00:00Z", "endsAt": "0001-01-01T00:00:00Z", "generatorURL": "https://example.com/g"},
        null,
        {"status": "resolved", "labels": {"alertname": "Down", "instance": "db1:9100"}, "fingerprint": "f2",
         "startsAt": "2026-03-01T11:00:00Z", "endsAt": "2026-03-01T11:30:00Z"}]});
    let wanted = json!([
        {"time": "2026-03-01T12:00:00Z", "kind": "alert", "source": "alertmanager", "service": "cart",
         "environment": "prod", "level": "warn", "name": "Slow", "body": "Cart is slow\np99 is 3s",
         "attributes": {"alertname": "Slow", "service": "cart", "env": "prod", "severity": "Warning",
            "alert.status": "firing", "alert.fingerprint": "f1", "alert.starts_at": "2026-03-01T12:00:00Z",
            "url": "https://example.com/g"}},
        {"time": "2026-03-01T11:30:00Z", "kind": "alert", "source": "alertmanager", "service": "db1",
         "level": "error", "name": "Down", "body": "Resolved: Down on db1:9100",
         "attributes": {"alertname": "Down", "instance": "db1:9100", "alert.status": "resolved",
            "alert.fingerprint": "f2", "alert.starts_at": "2026-03-01T11:00:00Z"}}]);
    assert_eq!(json!(signals(&payload).unwrap()), wanted);
}

#[test]
fn the_service_is_the_subject_and_not_its_exporter() {
    let exporter = "kube-state-metrics";
    let cases = [
        (json!({"job": exporter, "service": "mon-kube-state-metrics", "deployment": "cart"}), "cart"),
        (json!({"job": exporter, "container": "app", "pod": "cart-7d9c6b5f4-x2kqz"}), "cart"),
        (json!({"job": exporter, "pod": "kube-state-metrics-0", "node": "worker-1"}), "worker-1"),
        (json!({"job": exporter, "service": "checkout", "deployment": "cart"}), "checkout"),
        (json!({"job": exporter}), exporter),
        (json!({"job": "api", "pod": "cart-0"}), "api"),
        (json!({"instance": "[2001:db8::1]:9100"}), "2001:db8::1"),
        (json!({"instance": "https://example.com/health"}), "example.com"),
        (json!({}), ""),
    ];
    for (labels, wanted) in cases {
        assert_eq!(labelled(labels).service, wanted);
    }
}

#[test]
fn severities_become_levels() {
    let severities = ["page", "P1", "Critical", "high", "", "ticket", "none"];
    let wanted = ["critical", "critical", "critical", "error", "error", "warn", "info"];
    assert_eq!(severities.map(|severity| level(severity).as_str()), wanted);
}

#[test]
fn a_missing_fingerprint_follows_the_labels() {
    let fingerprint = |labels: Json| labelled(labels).attributes["alert.fingerprint"].clone();
    assert_eq!(fingerprint(json!({"a": "1", "b": "2"})), fingerprint(json!({"b": "2", "a": "1"})));
    assert_ne!(fingerprint(json!({"a": "bc"})), fingerprint(json!({"ab": "c"})));
}

#[test]
fn other_formats_are_refused() {
    let error = |payload: Json| signals(&payload).unwrap_err().to_string();
    assert_eq!(error(json!({})), "this is not an Alertmanager or Grafana notification: it has no `alerts` list");
    assert_eq!(error(json!({"alerts": [1]})), "nothing in `alerts` is an alert: none has `labels`");
}

#[test]
fn a_probers_alert_is_about_what_it_checked() {
    for (labels, service) in [
        (
            json!({"job": "blackbox", "instance": "https://shop.example/health", "namespace": "monitoring"}),
            "shop.example",
        ),
        (json!({"job": "icmp", "instance": "db1"}), "db1"),
        (json!({"job": "edge", "module": "tcp_connect", "instance": "prober:9115", "target": "db1:5432"}), "db1"),
        (json!({"job": "blackbox", "instance": "https://shop.example", "service": "cart"}), "cart"),
        (json!({"job": "cart", "instance": "10.0.0.7:8080"}), "cart"),
    ] {
        let signal = labelled(labels);
        assert_eq!((signal.service.as_str(), signal.namespace.as_str()), (service, ""));
    }
}

#[test]
fn grafana_says_why_an_alert_ended_without_recovering() {
    let alert = json!({"status": "resolved", "labels": {}, "annotations": {"grafana_state_reason": "Paused"}});
    let signals = json!(signals(&json!({"alerts": [alert]})).unwrap());
    assert_eq!(signals[0]["attributes"]["alert.state_reason"], "Paused");
}
