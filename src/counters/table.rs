//! Every metric of Sentinel's own. `/metrics`, the export over OTLP and the reference are all made from this table.

use std::collections::BTreeMap;

use prometheus_client::metrics::MetricType;

use super::Counters;
use crate::domain::ObjectiveStatus;

#[derive(Debug)]
pub struct Metric {
    /// Without the `_total` that a scrape adds to a counter's.
    pub name: &'static str,
    pub kind: MetricType,
    pub labels: &'static [&'static str],
    pub help: &'static str,
    read: fn(&Counters) -> Values,
}

#[derive(Debug, Clone, Copy)]
pub enum Value {
    Integer(u64),
    Float(f64),
}

/// One series of a metric, as it stands.
#[derive(Debug)]
pub struct Sample {
    pub labels: Vec<(&'static str, String)>,
    pub value: Value,
}

/// By the values of the labels, in the order of [`Metric::labels`].
type Values = BTreeMap<Vec<String>, Value>;

const OBJECTIVE_LABELS: &[&str] = &["slo", "service", "environment", "cluster", "namespace"];

pub static METRICS: &[Metric] = &[
    Metric {
        name: "sentinel_signals_received",
        kind: MetricType::Counter,
        labels: &[],
        help: "Counts the Signals that the bus stored.",
        read: |counters| unlabelled(counters.received.get()),
    },
    Metric {
        name: "sentinel_signals_processed",
        kind: MetricType::Counter,
        labels: &[],
        help: "Counts the Signals that detection has seen.",
        read: |counters| unlabelled(counters.processed.get()),
    },
    Metric {
        name: "sentinel_signals_dropped",
        kind: MetricType::Counter,
        labels: &["reason"],
        help: "Counts the Signals, or unreadable inputs, that will never be seen. The `reason` is `malformed`, \
               `unauthorized`, `browser`, `too_large`, `unsupported`, `duplicate`, `no_value`, `own_telemetry`, \
               `stream_limit`, `bus_down` or `backlog`.",
        read: |counters| labelled(&counters.state().dropped, Value::Integer),
    },
    Metric {
        name: "sentinel_requests_refused",
        kind: MetricType::Counter,
        labels: &["reason"],
        help: "Counts the requests that got an error. The `reason` is `malformed`, `unauthorized`, `browser`, \
               `not_found`, `too_large`, `unsupported`, `bus_down`, `backlog`, `overload` or `slow`.",
        read: |counters| labelled(&counters.state().refused, Value::Integer),
    },
    Metric {
        name: "sentinel_detection_skipped",
        kind: MetricType::Counter,
        labels: &["reason"],
        help: "Counts what detection passed over. The `reason` is `too_old`, `unreadable`, or a limit: \
               `service_limit`, `series_limit`, `rule_series_limit`, `template_limit`, `span_limit`, \
               `request_service_limit`, `usage_service_limit`, `object_limit`, `series_shed` or `templates_shed`.",
        read: |counters| labelled(&counters.state().skipped, Value::Integer),
    },
    Metric {
        name: "sentinel_findings",
        kind: MetricType::Counter,
        labels: &[],
        help: "Counts the Findings that detection made.",
        read: |counters| unlabelled(counters.findings.get()),
    },
    Metric {
        name: "sentinel_thinking_microseconds",
        kind: MetricType::Counter,
        labels: &["stage"],
        help: "Counts the microseconds taken by each `stage`: to gather `evidence`, by `diagnosis`, and by the `roles`.",
        read: |counters| labelled(&counters.state().thinking_microseconds, Value::Integer),
    },
    Metric {
        name: "sentinel_incidents_open",
        kind: MetricType::Gauge,
        labels: &["state"],
        help: "Shows how many incidents are open. The `state` is `queued`, `planning`, `awaiting_approval`, `acting`, \
               `verifying`, `undoing`, `escalated` or `acknowledged`.",
        read: |counters| labelled(&counters.state().open_incidents, Value::Integer),
    },
    Metric {
        name: "sentinel_audit_entries",
        kind: MetricType::Gauge,
        labels: &[],
        help: "Shows how many entries the audit log holds.",
        read: |counters| unlabelled(counters.audit_entries.get() as u64),
    },
    Metric {
        name: "sentinel_audit_failing",
        kind: MetricType::Gauge,
        labels: &[],
        help: "Shows 1 while the audit log cannot be written, and 0 otherwise.",
        read: |counters| unlabelled(counters.audit_failing.get() as u64),
    },
    Metric {
        name: "sentinel_paused",
        kind: MetricType::Gauge,
        labels: &[],
        help: "Shows 1 while automation is paused, and 0 otherwise.",
        read: |counters| unlabelled(counters.paused.get() as u64),
    },
    Metric {
        name: "sentinel_notifications",
        kind: MetricType::Counter,
        labels: &["destination", "outcome"],
        help: "Counts the tries to send a message. The `destination` is the name of a `[notify.NAME]`, and the \
               `outcome` is `sent`, `retried` or `skipped`.",
        read: notifications,
    },
    Metric {
        name: "sentinel_notify_lag_entries",
        kind: MetricType::Gauge,
        labels: &["destination"],
        help: "Shows how many audit entries a destination is behind. The `destination` is the name of a \
               `[notify.NAME]`.",
        read: |counters| labelled(&counters.state().notify_lag, Value::Integer),
    },
    Metric {
        name: "sentinel_kpi",
        kind: MetricType::Gauge,
        labels: &["name"],
        help: "Shows each figure of `sentinel kpi` that has data, over the whole audit log. The `name` is \
               `time_to_recovery`, `time_to_detection`, `noise_reduction`, `drift_latency`, `changes_kept`, \
               `tool_call_validity`, `contradicted`, `cost_saved` or `calibration`.",
        read: |counters| labelled(&counters.state().kpis, Value::Float),
    },
    Metric {
        name: "sentinel_slo_budget_left",
        kind: MetricType::Gauge,
        labels: OBJECTIVE_LABELS,
        help: "Shows the share of an objective's budget that is unspent. The labels name the `[slo.NAME]`, its \
               service and that service's place.",
        read: |counters| objectives(counters, |objective| objective.budget_left.unwrap_or_default()),
    },
    Metric {
        name: "sentinel_slo_burn_rate",
        kind: MetricType::Gauge,
        labels: OBJECTIVE_LABELS,
        help: "Shows an objective's burn rate over the last hour, where 1 would just spend its budget. The labels \
               name the `[slo.NAME]`, its service and that service's place.",
        read: |counters| objectives(counters, |objective| objective.burn_rate),
    },
];

impl Metric {
    pub fn is_counter(&self) -> bool {
        self.kind == MetricType::Counter
    }

    /// A metric with labels has none until something is recorded.
    pub fn samples(&self, counters: &Counters) -> Vec<Sample> {
        let mut samples = Vec::new();
        for (label_values, value) in (self.read)(counters) {
            samples.push(Sample { labels: self.labels.iter().copied().zip(label_values).collect(), value });
        }
        samples
    }
}

impl Value {
    pub fn as_f64(self) -> f64 {
        match self {
            Value::Integer(value) => value as f64,
            Value::Float(value) => value,
        }
    }
}

fn unlabelled(value: u64) -> Values {
    Values::from([(Vec::new(), Value::Integer(value))])
}

fn labelled<L: AsRef<str>, N: Copy>(numbers: &BTreeMap<L, N>, to_value: fn(N) -> Value) -> Values {
    numbers.iter().map(|(label, number)| (vec![label.as_ref().to_string()], to_value(*number))).collect()
}

fn notifications(counters: &Counters) -> Values {
    let mut values = Values::new();
    for ((destination, outcome), count) in &counters.state().notifications {
        values.insert(vec![destination.clone(), outcome.to_string()], Value::Integer(*count));
    }
    values
}

fn objectives(counters: &Counters, figure: fn(&ObjectiveStatus) -> f64) -> Values {
    let mut values = Values::new();
    for objective in counters.state().objectives.values().flatten() {
        let [environment, cluster, namespace] = objective.service.place.values();
        let labels = [objective.name.as_str(), objective.service.name.as_str(), environment, cluster, namespace];
        values.insert(labels.map(String::from).into(), Value::Float(figure(objective)));
    }
    values
}
