//! Exporters that report on others. Prometheus and the Collector name a series' sender after the scrape job, so the
//! workload that it is about stands only in its labels.

use super::kubernetes::workload_of;
use crate::signal::{Attribute, Batcher, Kind, Place, Value};
use crate::system::REPORTED_BY;

/// How a metric's name begins, and the label that names whom it is about.
const LABELS: [(&str, &str); 8] = [
    ("kube_deployment_", "deployment"),
    ("kube_statefulset_", "statefulset"),
    ("kube_daemonset_", "daemonset"),
    ("kube_node_", "node"),
    ("kube_pod_container_", "pod"),
    ("container_", "pod"),
    ("nginx_ingress_controller_request", "service"),
    ("istio_request", "destination_workload"),
];

/// Whom a resource says that its records are from.
pub struct Origin<'a> {
    pub source: &'a str,
    pub service: &'a str,
    pub place: &'a Place,
    pub resource: &'a [Attribute<'a>],
}

impl Origin<'_> {
    pub fn begin(&self, batcher: &mut Batcher, kind: Kind) {
        batcher.begin(kind, self.source, self.service, self.place, self.resource);
    }
}

pub fn label_for(metric: &str) -> Option<&'static str> {
    LABELS.iter().find(|(start, _)| metric.starts_with(start)).map(|(_, label)| *label)
}

pub fn text<'a>(attributes: &'a [Attribute], wanted: &str) -> Option<&'a str> {
    attributes.iter().find_map(|(key, value)| match value {
        Value::Text(text) if key == wanted && !["", "unknown"].contains(&text.as_ref()) => Some(text.as_ref()),
        _ => None,
    })
}

/// Begins the batch that a point with these `labels` belongs in.
pub fn begin(batcher: &mut Batcher, origin: &Origin, label: &str, labels: &[Attribute]) {
    // Prometheus renames a label that the target's own would overwrite.
    let read = |key: &str| text(labels, &format!("exported_{key}")).or_else(|| text(labels, key));
    let (label, namespace) = match label {
        "destination_workload" if read("reporter") == Some("source") => {
            ("source_workload", "source_workload_namespace")
        }
        "destination_workload" => (label, "destination_workload_namespace"),
        _ => (label, "namespace"),
    };
    let pod = if label == "pod" { read(label) } else { None };
    let subject = pod.map(|pod| workload_of("Pod", pod)).or(read(label));
    let Some(service) = subject.filter(|service| *service != origin.service) else {
        return origin.begin(batcher, Kind::Metric);
    };
    let namespace = if label == "node" { "" } else { read(namespace).unwrap_or_default() };
    // The exporter's instance keeps the series of its replicas apart, and is no instance of the workload.
    let instance = text(origin.resource, "service.instance.id").or(text(origin.resource, "k8s.pod.name"));
    let reporter = instance.map_or(origin.service.into(), |instance| format!("{} {instance}", origin.service));
    let mut resource = vec![(REPORTED_BY.into(), Value::Text(reporter.into()))];
    resource.extend(pod.map(|pod| ("k8s.pod.name".into(), Value::Text(pod.into()))));
    batcher.begin(
        Kind::Metric,
        origin.source,
        service,
        &Place { namespace: namespace.into(), ..origin.place.clone() },
        &resource,
    );
}

/// An `instance` is a host with a port, or the URL that a prober checks.
pub fn host(instance: &str) -> &str {
    let address = instance.split_once("://").map_or(instance, |(_, rest)| rest);
    let address = address.split('/').next().unwrap_or(address);
    match address.rsplit_once(':') {
        Some((host, _)) if host.ends_with(']') || !host.contains(':') => host.trim_matches(['[', ']']),
        _ => address,
    }
}
