//! A series as a Prometheus server holds it, by its labels: whose it is, and what type. Remote write and the query API
//! share this, so that history and live samples are one series.

use crate::ingest::formats::subjects::{self, Origin};
use crate::signal::{Attribute, Batcher, Kind, MetricType, Place, Record, ServiceId, Time, Value};
use crate::system::REPORTED_BY;

pub const SOURCE: &str = "prometheus";
/// What the servers of a pair add to tell themselves apart. Without it, their series are one, and count once.
const REPLICA_LABELS: [&str; 5] =
    ["__replica__", "prometheus_replica", "receive_replica", "rule_replica", "vmagent_replica"];
/// These say what was scraped, and nothing of the series.
const TARGET_LABELS: [&str; 3] = ["job", "instance", "prometheus"];
/// So do these, unless an exporter reports on others.
const WORKLOAD_LABELS: [&str; 7] = ["service", "app", "pod", "namespace", "cluster", "env", "environment"];
/// And these on a pod, where `endpoint` is the name of a port and no route.
const POD_LABELS: [&str; 3] = ["container", "endpoint", "node"];
const OTEL_NAMES: [(&str, &str); 3] =
    [("instance", "service.instance.id"), ("pod", "k8s.pod.name"), ("node", "k8s.node.name")];

/// The types that change how a series is read. Any other is told by its name.
pub fn declared_type(word: &str) -> Option<MetricType> {
    match word {
        "counter" => Some(MetricType::Counter),
        "gauge" => Some(MetricType::Gauge),
        _ => None,
    }
}

/// One point of a native histogram.
#[derive(Default)]
pub struct Native {
    pub count: f64,
    pub sum: f64,
    /// As [`Record::pack_bucket`] writes them.
    pub buckets: Vec<u8>,
    /// It shows how things are, and does not add up.
    pub is_gauge: bool,
}

pub struct Series<'a> {
    name: &'a str,
    metric_type: MetricType,
    /// Of a classic histogram's bucket.
    pub bound: Option<f64>,
    service: ServiceId,
    resource: Vec<Attribute<'a>>,
    attributes: Vec<Attribute<'a>>,
}

impl<'a> Series<'a> {
    /// `None` if it has no name.
    pub fn new(
        labels: &[(&'a str, &'a str)],
        declared: impl FnOnce(&str) -> Option<MetricType>,
        fallback_service: &str,
    ) -> Option<Series<'a>> {
        let label =
            |wanted: &str| labels.iter().find(|(key, value)| *key == wanted && !value.is_empty()).map(|it| it.1);
        let name = label("__name__")?;
        let suffix = name.rsplit('_').next();
        let bound = label("le").and_then(|bound| bound.parse::<f64>().ok());
        let metric_type = match (suffix, declared(name)) {
            (Some("created"), _) => MetricType::Gauge,
            (_, Some(declared)) => declared,
            (Some("total"), None) => MetricType::Counter,
            (Some("sum" | "count"), None) if bound.is_none() => MetricType::Part,
            (Some("bucket"), None) if bound.is_some_and(|bound| !bound.is_nan()) => MetricType::Part,
            _ => MetricType::Gauge,
        };
        let bound = if metric_type == MetricType::Part { bound } else { None };

        let reports_on_others = subjects::label_for(name).is_some();
        let is_of_the_target = |key: &str| {
            TARGET_LABELS.contains(&key)
                || (!reports_on_others
                    && (WORKLOAD_LABELS.contains(&key) || (POD_LABELS.contains(&key) && label("pod").is_some())))
        };
        let (mut resource, mut attributes) = (Vec::new(), Vec::new());
        for &(key, value) in labels {
            if value.is_empty()
                || key == "__name__"
                || REPLICA_LABELS.contains(&key)
                || (key == "le" && bound.is_some())
            {
                continue;
            }
            if !is_of_the_target(key) {
                attributes.push(attribute(key, value));
                continue;
            }
            resource.push(attribute(key, value));
            resource.extend(OTEL_NAMES.iter().find(|(own, _)| *own == key).map(|(_, name)| attribute(name, value)));
        }

        let mut service = ServiceId::from_labels(label);
        if name.starts_with("probe_")
            && let Some(target) = label("target").or(label("instance"))
        {
            // The cluster and the namespace are the prober's.
            service = ServiceId::new(subjects::host(target), Place::environment(&service.place.environment));
            resource.push(attribute(REPORTED_BY, label("job").unwrap_or("prober")));
        } else if reports_on_others && let Some(job) = label("job") {
            service = ServiceId::new(job, Place { namespace: String::new(), ..service.place });
        } else if service.name.is_empty() {
            service.name = match label("instance") {
                Some(instance) if fallback_service.is_empty() => subjects::host(instance).into(),
                _ => fallback_service.into(),
            };
        }
        Some(Series { name, metric_type, bound, service, resource, attributes })
    }

    /// Says whose the next points are.
    pub fn begin(&self, batcher: &mut Batcher) {
        let ServiceId { name, place } = &self.service;
        let origin = Origin { source: SOURCE, service: name, place, resource: &self.resource };
        match subjects::label_for(self.name) {
            Some(label) => subjects::begin(batcher, &origin, label, &self.attributes),
            None => origin.begin(batcher, Kind::Metric),
        }
    }

    pub fn push_sample(&self, batcher: &mut Batcher, time: Time, value: f64) {
        let mut buckets = Vec::new();
        if let Some(bound) = self.bound {
            Record::pack_bucket(&mut buckets, bound, value);
        }
        let record = Record { time, name: self.name, metric_type: self.metric_type, ..Record::default() };
        batcher.push(&Record { value: Some(value), buckets: &buckets, ..record }, &self.attributes);
    }

    pub fn push_histogram(&self, batcher: &mut Batcher, time: Time, native: &Native) {
        let record = Record {
            time,
            name: self.name,
            metric_type: if native.is_gauge { MetricType::DeltaHistogram } else { MetricType::Histogram },
            value: Some(native.sum / native.count).filter(|mean| mean.is_finite()),
            count: native.count,
            buckets: &native.buckets,
            ..Record::default()
        };
        batcher.push(&record, &self.attributes);
    }
}

fn attribute<'a>(key: &'a str, value: &'a str) -> Attribute<'a> {
    (key.into(), Value::Text(value.into()))
}
