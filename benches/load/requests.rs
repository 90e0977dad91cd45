//! The load: OTLP requests, encoded once and stamped anew for each sending, so that
//! the generator takes little of the CPU that it shares with the daemon.

use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue, any_value};
use opentelemetry_proto::tonic::logs::v1::{LogRecord, LogsData, ResourceLogs, ScopeLogs};
use opentelemetry_proto::tonic::metrics::v1 as metric;
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, ScopeSpans, Span, TracesData};
use prost::Message;

use crate::support::telemetry::now_nanos;

const TEMPLATES: usize = 200;
const SPANS_A_TRACE: usize = 5;

// Stand-ins that `stamp` replaces.
pub const NOW: u64 = 0x1111_2222_3333_4444;
pub const LATER: u64 = 0x1111_2222_3333_5555;
pub const SERIAL: u64 = 0x1111_2222_3333_6666;
const NOISE: u64 = 0x1111_2222_3333_7777;

#[derive(Clone, Copy)]
pub struct Shape {
    /// In one request.
    pub records: usize,
    pub services: usize,
    pub series: usize,
    /// Whether each point of a gauge has a new value.
    pub varies: bool,
}

impl Default for Shape {
    fn default() -> Shape {
        Shape { records: 500, services: 50, series: 10_000, varies: false }
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    Logs,
    Spans,
    Metrics,
}

pub struct Load {
    pub kind: Kind,
    pub templates: Vec<Template>,
}

impl Load {
    /// In a request, on average.
    pub fn records(&self) -> f64 {
        self.templates.iter().map(|template| template.records as f64).sum::<f64>() / self.templates.len() as f64
    }
}

impl Kind {
    pub fn load(self, shape: Shape) -> Load {
        Load { kind: self, templates: [logs, spans, metrics][self as usize](shape) }
    }

    pub fn http_path(self) -> &'static str {
        ["/v1/logs", "/v1/traces", "/v1/metrics"][self as usize]
    }

    pub fn grpc_path(self) -> &'static str {
        [
            "/opentelemetry.proto.collector.logs.v1.LogsService/Export",
            "/opentelemetry.proto.collector.trace.v1.TraceService/Export",
            "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export",
        ][self as usize]
    }
}

pub struct Template {
    bytes: Vec<u8>,
    pub records: u64,
    places: [Vec<usize>; 3],
    noisy_places: Vec<usize>,
}

impl Template {
    pub fn of(request: impl Message, records: usize) -> Template {
        let bytes = request.encode_to_vec();
        let find = |mark: u64| memchr::memmem::find_iter(&bytes, &mark.to_le_bytes()).collect();
        Template { records: records as u64, places: [NOW, LATER, SERIAL].map(find), noisy_places: find(NOISE), bytes }
    }

    pub fn stamp(&self, serial: u64) -> Vec<u8> {
        self.stamp_at(serial, now_nanos())
    }

    pub fn stamp_at(&self, serial: u64, now: u64) -> Vec<u8> {
        let mut bytes = self.bytes.clone();
        for (places, value) in self.places.iter().zip([now, now + 3_000_000, serial]) {
            places.iter().for_each(|at| bytes[*at..at + 8].copy_from_slice(&value.to_le_bytes()));
        }
        let mut random = fastrand::Rng::with_seed(serial);
        for at in &self.noisy_places {
            bytes[*at..at + 8].copy_from_slice(&(100.0 + 10.0 * random.f64()).to_le_bytes());
        }
        bytes
    }
}

fn text(text: String) -> Option<AnyValue> {
    Some(AnyValue { value: Some(any_value::Value::StringValue(text)) })
}

fn pair(key: &str, value: impl ToString) -> KeyValue {
    KeyValue { key: key.into(), value: text(value.to_string()), ..Default::default() }
}

fn resource(service: usize) -> Option<Resource> {
    let attributes = vec![pair("service.name", format!("service-{service}")), pair("host.name", "node-1")];
    Some(Resource { attributes, ..Default::default() })
}

pub fn log_line(random: &mut fastrand::Rng) -> (bool, String) {
    const VERBS: [&str; 10] =
        ["created", "updated", "fetched", "priced", "queued", "shipped", "cached", "merged", "checked", "stored"];
    const THINGS: [&str; 10] =
        ["order", "cart", "invoice", "parcel", "review", "coupon", "refund", "profile", "listing", "quote"];
    let (template, failed) = (random.usize(..TEMPLATES), random.usize(..100) == 0);
    let (verb, thing, route) = (VERBS[template % 10], THINGS[template / 10 % 10], ["web", "mobile"][template / 100]);
    let outcome = if failed { "could not be" } else { "was" };
    (failed, format!("{thing} {} {outcome} {verb} for a {route} request in {} ms", random.u32(..), random.u32(..500)))
}

/// The same number of lines in all, whatever the size of a request.
fn logs(shape: Shape) -> Vec<Template> {
    let mut random = fastrand::Rng::with_seed(1);
    let mut record = |_| {
        let (failed, line) = log_line(&mut random);
        let attributes = vec![pair("http.route", "/api/v1/orders"), pair("thread.name", "worker-3")];
        LogRecord {
            time_unix_nano: NOW,
            severity_number: if failed { 17 } else { 9 },
            body: text(line),
            attributes,
            ..Default::default()
        }
    };
    let request = |service| {
        let scope_logs =
            vec![ScopeLogs { log_records: (0..shape.records).map(&mut record).collect(), ..Default::default() }];
        let resource_logs = vec![ResourceLogs { resource: resource(service), scope_logs, ..Default::default() }];
        Template::of(LogsData { resource_logs }, shape.records)
    };
    (0..shape.services).cycle().take(shape.services * 500 / shape.records).map(request).collect()
}

/// Each request holds whole traces that pass through five services.
fn spans(shape: Shape) -> Vec<Template> {
    let span = |first: usize, trace: usize, depth: usize| Span {
        trace_id: [SERIAL, (first * shape.records + trace) as u64].map(u64::to_le_bytes).concat(),
        span_id: vec![depth as u8 + 1; 8],
        parent_span_id: if depth == 0 { vec![] } else { vec![depth as u8; 8] },
        name: ["GET /orders", "POST /orders", "GET /cart", "PUT /cart"][trace % 4].into(),
        kind: 2,
        start_time_unix_nano: NOW,
        end_time_unix_nano: LATER,
        attributes: vec![pair("http.route", "/api/v1/orders"), pair("http.request.method", "GET")],
        ..Default::default()
    };
    let of_service = |first: usize, depth: usize| {
        let spans = (0..shape.records / SPANS_A_TRACE).map(|trace| span(first, trace, depth)).collect();
        ResourceSpans {
            resource: resource((first + depth) % shape.services),
            scope_spans: vec![ScopeSpans { spans, ..Default::default() }],
            ..Default::default()
        }
    };
    let request = |first| {
        let resource_spans = (0..SPANS_A_TRACE).map(|depth| of_service(first, depth)).collect();
        Template::of(TracesData { resource_spans }, shape.records)
    };
    (0..shape.services).map(request).collect()
}

/// Together the requests cover each series once.
fn metrics(shape: Shape) -> Vec<Template> {
    let of_service = shape.series / shape.services;
    let together = shape.records.min(of_service).min(100);
    let gauge = |series: usize| {
        let value = if shape.varies { f64::from_bits(NOISE) } else { series as f64 };
        let value = Some(metric::number_data_point::Value::AsDouble(value));
        let point = metric::NumberDataPoint {
            time_unix_nano: NOW,
            value,
            attributes: vec![pair("shard", series % 10)],
            ..Default::default()
        };
        let data = Some(metric::metric::Data::Gauge(metric::Gauge { data_points: vec![point] }));
        metric::Metric { name: format!("app.level.{}", series % of_service / 10), data, ..Default::default() }
    };
    let of_resource = |first: usize| {
        let scope_metrics = vec![metric::ScopeMetrics {
            metrics: (first..first + together).map(gauge).collect(),
            ..Default::default()
        }];
        metric::ResourceMetrics { resource: resource(first / of_service), scope_metrics, ..Default::default() }
    };
    let request = |first| {
        let resource_metrics = (first..first + shape.records).step_by(together).map(of_resource).collect();
        Template::of(metric::MetricsData { resource_metrics }, shape.records)
    };
    (0..shape.series).step_by(shape.records).map(request).collect()
}
