//! Alertmanager's webhook, and Grafana's, which has the same shape.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use serde_json::Value as Json;
use xxhash_rust::xxh3::xxh3_64;

use super::PayloadError;
use super::kubernetes::workload_of;
use super::pick::Pick;
use super::subjects::host;
use crate::signal::{Kind, Level, Place, ServiceId, Signal};

/// These report on other things, while the `service`, `job` and `container` of their series name themselves.
const EXPORTERS: [&str; 3] = ["kube-state-metrics", "kubelet", "cadvisor"];

/// Parts of the names of programs that check other things from outside.
const PROBERS: [&str; 5] = ["blackbox", "prober", "smokeping", "snmp", "synthetic"];
/// What people call a prober's jobs.
const PROBE_JOBS: [&str; 6] = ["probe", "probes", "icmp", "ping", "uptime", "2xx"];

/// The labels by which those exporters name their subject, most telling first, each with its kind of object.
const SUBJECT_LABELS: [(&str, &str); 12] = [
    ("deployment", "Deployment"),
    ("statefulset", "StatefulSet"),
    ("daemonset", "DaemonSet"),
    ("cronjob", "CronJob"),
    ("horizontalpodautoscaler", "HorizontalPodAutoscaler"),
    ("replicaset", "ReplicaSet"),
    ("job_name", "Job"),
    ("exported_pod", "Pod"),
    ("pod", "Pod"),
    ("persistentvolumeclaim", "PersistentVolumeClaim"),
    ("node", "Node"),
    ("namespace", "Namespace"),
];

type Labels<'a> = BTreeMap<&'a str, &'a str>;

/// One Signal for each alert. An entry without `labels` is no alert.
pub fn signals(payload: &Json) -> Result<Vec<Signal>, PayloadError> {
    let alerts = payload.at("/alerts").as_array().ok_or(PayloadError::NoAlertList)?;
    let signals: Vec<Signal> = alerts.iter().filter_map(|alert| signal(alert, payload.text("/status"))).collect();
    if signals.is_empty() && !alerts.is_empty() {
        return Err(PayloadError::NoAlertLabels);
    }
    Ok(signals)
}

fn signal(alert: &Json, group_status: &str) -> Option<Signal> {
    let labels = alert.at("/labels").as_object()?;
    let labels: Labels = labels.iter().filter_map(|(key, value)| Some((key.as_str(), value.as_str()?))).collect();
    let resolved = alert.at("/status").as_str().unwrap_or(group_status).eq_ignore_ascii_case("resolved");
    let started = alert.first_time(&["/startsAt"]);
    let service = service(&labels);
    let mut signal = Signal {
        time: if resolved { alert.first_time(&["/endsAt"]) } else { started },
        service: service.name,
        environment: service.place.environment,
        cluster: service.place.cluster,
        namespace: service.place.namespace,
        level: level(alert.first_text(&["/labels/severity", "/labels/priority"])),
        name: alert.text("/labels/alertname").into(),
        body: body(alert, resolved),
        ..Signal::new(Kind::Alert, "alertmanager")
    };
    for (key, value) in &labels {
        signal = signal.attribute(key, *value);
    }
    let fingerprint = match alert.text("/fingerprint") {
        "" => hash(&labels),
        given => given.to_owned(),
    };
    let signal = signal
        .attribute("alert.status", if resolved { "resolved" } else { "firing" })
        .attribute("alert.state_reason", if resolved { state_reason(alert) } else { None })
        .attribute("alert.fingerprint", fingerprint)
        .attribute("alert.starts_at", (!started.is_unset()).then(|| started.to_string()))
        .attribute("url", alert.first_text(&["/generatorURL", "/panelURL", "/dashboardURL"]))
        .attribute("runbook_url", alert.first_text(&["/annotations/runbook_url", "/annotations/runbook"]));
    Some(signal)
}

/// Grafana gives a reason when it ends an alert for anything but a healthy value: `MissingSeries`, `Paused`,
/// `RuleDeleted`, `Updated`, `NoData`, `Error`.
fn state_reason(alert: &Json) -> Option<&str> {
    let reason = alert.first_text(&["/annotations/grafana_state_reason", "/labels/grafana_state_reason"]).trim();
    Some(reason).filter(|reason| !reason.is_empty())
}

fn hash(labels: &Labels) -> String {
    let parts: Vec<&str> = labels.iter().flat_map(|(key, value)| [*key, *value]).collect();
    format!("{:016x}", xxh3_64(parts.join("\0").as_bytes()))
}

fn level(severity: &str) -> Level {
    match severity.trim().to_ascii_lowercase().as_str() {
        "page" | "urgent" | "disaster" | "p0" | "p1" | "sev0" | "sev1" => Level::Critical,
        "medium" | "moderate" | "average" | "minor" | "ticket" | "p3" | "sev3" => Level::Warn,
        "low" | "none" | "p4" | "p5" | "sev4" | "sev5" => Level::Info,
        // Among the rest are "high", "major" and "p2".
        other => Level::from_name(other).unwrap_or(Level::Error),
    }
}

fn body(alert: &Json, resolved: bool) -> String {
    let annotation = |pointers: &[&str]| alert.at("/annotations").first_text(pointers).trim();
    let (name, instance) = (alert.text("/labels/alertname"), alert.text("/labels/instance"));
    let headline = match annotation(&["/summary", "/title", "/message", "/description"]) {
        "" if instance.is_empty() => name.to_owned(),
        "" => format!("{name} on {instance}"),
        summary => summary.to_owned(),
    };
    let mut lines = vec![if resolved { format!("Resolved: {headline}") } else { headline.clone() }];
    let description = annotation(&["/description", "/message"]);
    if !description.is_empty() && description != headline {
        lines.push(description.to_owned());
    }
    let value = alert.first_text(&["/annotations/value", "/valueString"]);
    if !value.is_empty() {
        lines.push(format!("Value: {value}"));
    }
    lines.join("\n")
}

fn non_empty<'a>(labels: &Labels<'a>, key: &str) -> Option<&'a str> {
    labels.get(key).copied().filter(|value| !value.is_empty())
}

fn service(labels: &Labels) -> ServiceId {
    let label = |key: &str| non_empty(labels, key);
    let is_exporter = |name: &str| EXPORTERS.into_iter().any(|exporter| name.contains(exporter));
    let subject = || {
        SUBJECT_LABELS.into_iter().find_map(|(key, kind)| {
            let name = label(key).filter(|name| !is_exporter(name))?;
            Some(workload_of(kind, name))
        })
    };
    if label("alertname") == Some("DatasourceError") {
        // Grafana could not ask, and copies the labels of the rule that wanted to know.
        return ServiceId::named("grafana");
    }
    let usual = ServiceId::new(&ServiceId::from_labels(label).name, Place::from_labels(label, true));
    if let Some(target) = probed(labels, &usual.name) {
        // The cluster and the namespace are the prober's.
        return ServiceId::new(host(target), Place::environment(&usual.place.environment));
    }
    let named_by_rule = label("service").is_some_and(|name| !is_exporter(name));
    let name = if !named_by_rule && (is_exporter(&usual.name) || label("job").is_some_and(is_exporter)) {
        subject()
    } else if usual.name.is_empty() {
        label("instance").map(host).or_else(subject)
    } else {
        None
    };
    usual.sibling(name.unwrap_or(usual.name.as_str()))
}

/// What a prober checked, if the alert's `usual` service is only the prober or its job.
fn probed<'a>(labels: &Labels<'a>, usual: &str) -> Option<&'a str> {
    let label = |key: &str| non_empty(labels, key);
    let target = label("target").or(label("instance"))?;
    let names_prober = |name: &str| PROBERS.iter().any(|prober| name.to_lowercase().contains(prober));
    let is_probe_job = |job: &str| job.split(|c: char| !c.is_alphanumeric()).any(|word| PROBE_JOBS.contains(&word));
    let is_probe = target.contains("://")
        || label("module").is_some()
        || label("job").is_some_and(is_probe_job)
        || label("alertname").is_some_and(|name| name.starts_with("Probe") || names_prober(name));
    (names_prober(usual) || (is_probe && label("job").is_none_or(|job| job == usual) && label("service").is_none()))
        .then_some(target)
}
