//! Damaged requests in both encodings, and random valid ones against what prost was given to write.

use std::collections::BTreeMap;

use fastrand::Rng;
use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue, any_value};
use opentelemetry_proto::tonic::logs::v1::{LogRecord, LogsData, ResourceLogs, ScopeLogs};
use opentelemetry_proto::tonic::metrics::v1::{self as metric, metric::Data, number_data_point};
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, ScopeSpans, Span, Status, TracesData};
use prost::Message;
use serde_json::{Value as Json, json};

use super::{Error, Reader};
use crate::signal::mutate::{fuzz_bytes, fuzz_json, read_back};
use crate::signal::trials::{self, quick_and_long};
use crate::signal::wire::{Field, Fields, put_bytes};
use crate::signal::{Batcher, Kind, Level, MetricType, Redactor, Signal, SpanKind, Time, Words};

fn read(how: impl FnOnce(&mut Reader) -> Result<(), Error>) -> Result<Vec<Signal>, String> {
    let redactor = Redactor::for_tests();
    let mut batcher = Batcher::new(&redactor, Time::from_secs(9), 1 << 20);
    how(&mut Reader::new(&mut batcher, "cart", 1 << 22)).map_err(|error| error.to_string())?;
    Ok(read_back(batcher))
}

fn accepts(how: impl FnOnce(&mut Reader) -> Result<(), Error>) -> bool {
    read(how).is_ok_and(|signals| !signals.is_empty())
}

fn requests() -> Vec<Json> {
    let list = json!({"arrayValue": {"values": [{"intValue": "-7"}, {"bytesValue": "/w=="}, {"doubleValue": "NaN"}]}});
    let pairs = json!([{"key": "msg", "value": {"stringValue": "WARN köln"}}, {"key": "list", "value": list}]);
    let map = json!({"kvlistValue": {"values": pairs}});
    let resource = json!({"attributes": [{"key": "service.name", "value": {"stringValue": "cart"}}]});
    let log = json!({"timeUnixNano": "2000000000", "body": map, "attributes": [{"key": "a", "value": map}]});
    let span = json!({"traceId": "ab".repeat(16), "spanId": "01".repeat(8), "name": "GET", "kind": "SPAN_KIND_CLIENT",
        "startTimeUnixNano": 1, "endTimeUnixNano": 9, "status": {"code": 2}, "events": [{"name": "exception", "attributes": pairs}]});
    let side = json!({"offset": -1, "bucketCounts": [2, "300"]});
    let metrics = json!([
        {"name": "a", "sum": {"isMonotonic": true, "dataPoints": [{"asInt": "7"}, {"asDouble": 0.5}]}},
        {"histogram": {"dataPoints": [{"count": 4, "sum": 10, "bucketCounts": [3, 1], "explicitBounds": [5]}]}},
        {"exponentialHistogram": {"dataPoints": [{"count": 9, "scale": -1, "zeroCount": 1, "positive": side, "negative": side}]}},
        {"summary": {"dataPoints": [{"count": 2, "sum": 8, "quantileValues": [{"quantile": 0.5, "value": 3}]}]}},
    ]);
    vec![
        json!({"resourceLogs": [{"resource": resource, "scopeLogs": [{"logRecords": [log]}]}]}),
        json!({"resourceSpans": [{"resource": resource, "scopeSpans": [{"spans": [span]}]}]}),
        json!({"resourceMetrics": [{"scopeMetrics": [{"metrics": metrics}]}]}),
    ]
}

quick_and_long!(damaged_json, 1000, 20_000);
fn damaged_json(runs: u64) {
    fuzz_json(runs, &requests(), |request| accepts(|reader| reader.json(request.to_string().as_bytes())));
    let texts: Vec<String> = requests().iter().map(Json::to_string).collect();
    fuzz_bytes(runs, &texts, |bytes| accepts(|reader| reader.json(bytes)));
}

quick_and_long!(damaged_protobuf_on_every_path, 2000, 50_000);
fn damaged_protobuf_on_every_path(runs: u64) {
    let encode = |request: &Json| {
        let (rewritten, mut bytes) =
            (super::json::to_protobuf(request.to_string().as_bytes(), &mut Default::default()).unwrap(), Vec::new());
        let Some((_, Field::Bytes(resource))) = Fields(&rewritten).read().unwrap() else { panic!("no resource") };
        put_bytes(&mut bytes, 1, resource);
        bytes
    };
    fuzz_bytes(runs, &requests().iter().map(encode).collect::<Vec<_>>(), |bytes| {
        [Kind::Log, Kind::Span, Kind::Metric].map(|kind| accepts(|reader| reader.protobuf(kind, bytes))).contains(&true)
    });
}

/// Long enough for a length of two bytes, and with no letters that could spell a secret.
fn text(random: &mut Rng, max_letters: usize) -> String {
    (0..random.usize(..=max_letters)).map(|_| ['q', 'Z', ' ', 'é', '☕', '\n'][random.usize(..6)]).collect()
}

fn id(random: &mut Rng, length: usize) -> Vec<u8> {
    (0..length).map(|_| random.u8(1..)).collect()
}

/// As they are sent, and as a Signal should have them.
fn attributes(random: &mut Rng) -> (Vec<KeyValue>, BTreeMap<String, Json>) {
    use any_value::Value::{BoolValue, DoubleValue, IntValue, StringValue};
    let pair = |index: usize| {
        let (words, integer, number) = (text(random, 100), random.i64(..1 << 40), random.f64() - 0.5);
        let (value, expected) = match random.u8(..4) {
            0 => (StringValue(words.clone()), Json::from(words)),
            1 => (IntValue(integer), Json::from(integer)),
            2 => (DoubleValue(number), Json::from(number)),
            _ => (BoolValue(number > 0.0), Json::from(number > 0.0)),
        };
        let (key, value) = (format!("key{index}"), Some(AnyValue { value: Some(value) }));
        (KeyValue { key: key.clone(), value, ..Default::default() }, (key, expected))
    };
    (0..4).map(pair).unzip()
}

/// The fields that every kind has.
fn begin(kind: Kind, random: &mut Rng) -> (u64, Vec<KeyValue>, Signal) {
    let (nanos, (pairs, attributes)) = (random.u64(1..1 << 62), attributes(random));
    let signal =
        Signal { time: Time::from_wire(nanos), service: "cart".into(), attributes, ..Signal::new(kind, "otlp") };
    (nanos, pairs, signal)
}

fn log(random: &mut Rng) -> (LogRecord, Signal) {
    const LEVELS: [Level; 6] = [Level::Debug, Level::Debug, Level::Info, Level::Warn, Level::Error, Level::Critical];
    let (time_unix_nano, attributes, signal) = begin(Kind::Log, random);
    let (severity, body, trace_id) = (random.usize(..24), text(random, 300), id(random, 16));
    let record = LogRecord {
        time_unix_nano,
        observed_time_unix_nano: random.u64(..),
        severity_number: severity as i32 + 1,
        body: Some(AnyValue { value: Some(any_value::Value::StringValue(body.clone())) }),
        trace_id: trace_id.clone(),
        flags: random.u32(..),
        dropped_attributes_count: random.u32(..),
        attributes,
        ..Default::default()
    };
    (record, Signal { level: LEVELS[severity / 4], body, trace_id, ..signal })
}

fn span(random: &mut Rng) -> (Span, Signal) {
    let (start_time_unix_nano, attributes, signal) = begin(Kind::Span, random);
    let (nanos, kind, code) = (random.u64(..1 << 40), random.usize(..SpanKind::ALL.len()), random.i32(0..3));
    let signal = Signal {
        name: text(random, 50),
        body: text(random, 100),
        level: if code == 2 { Level::Error } else { Level::Info },
        value: Some(nanos as f64 / 1e6),
        unit: "ms".into(),
        span_kind: SpanKind::ALL[kind],
        trace_id: id(random, 16),
        span_id: id(random, 8),
        parent_span_id: if random.bool() { id(random, 8) } else { Vec::new() },
        ..signal
    };
    let span = Span {
        trace_id: signal.trace_id.clone(),
        span_id: signal.span_id.clone(),
        parent_span_id: signal.parent_span_id.clone(),
        trace_state: text(random, 10),
        flags: random.u32(..),
        name: signal.name.clone(),
        kind: kind as i32,
        start_time_unix_nano,
        end_time_unix_nano: start_time_unix_nano + nanos,
        status: Some(Status { message: signal.body.clone(), code }),
        attributes,
        ..Default::default()
    };
    (span, signal)
}

fn number(random: &mut Rng) -> (metric::Metric, Signal) {
    let (time_unix_nano, attributes, signal) = begin(Kind::Metric, random);
    let (integer, double) = (random.i64(..), random.f64() * 1e6);
    let (sent, value) = match random.bool() {
        true => (number_data_point::Value::AsInt(integer), integer as f64),
        false => (number_data_point::Value::AsDouble(double), double),
    };
    let data_points =
        vec![metric::NumberDataPoint { time_unix_nano, value: Some(sent), attributes, ..Default::default() }];
    let (data, metric_type) = match random.u8(..5) {
        0 => (Data::Gauge(metric::Gauge { data_points }), MetricType::Gauge),
        shape => {
            let shapes = [
                (2, false, MetricType::Gauge),
                (2, true, MetricType::Counter),
                (1, true, MetricType::DeltaCounter),
                (1, false, MetricType::DeltaGauge),
            ];
            let (aggregation_temporality, is_monotonic, metric_type) = shapes[usize::from(shape) - 1];
            (Data::Sum(metric::Sum { data_points, aggregation_temporality, is_monotonic }), metric_type)
        }
    };
    let (name, unit, description) = (text(random, 50), text(random, 5), text(random, 200));
    let signal = Signal { name: name.clone(), unit: unit.clone(), value: Some(value), metric_type, ..signal };
    (metric::Metric { name, unit, description, data: Some(data), ..Default::default() }, signal)
}

/// Returns whether the request held anything.
fn agrees<T, M: Message>(
    random: &mut Rng,
    kind: Kind,
    item: fn(&mut Rng) -> (T, Signal),
    request: impl Fn(Vec<T>) -> M,
) -> bool {
    let (mut bytes, mut expected) = (Vec::new(), Vec::new());
    // Requests that follow each other are one request with several resources.
    for _ in 0..random.usize(..3) {
        let (items, signals): (Vec<T>, Vec<Signal>) = (0..random.usize(..4)).map(|_| item(random)).unzip();
        bytes.extend(request(items).encode_to_vec());
        expected.extend(signals);
    }
    assert_eq!(read(|reader| reader.protobuf(kind, &bytes)), Ok(expected.clone()), "{kind}");
    !expected.is_empty()
}

quick_and_long!(every_field_is_read_as_prost_wrote_it, 200, 5000);
fn every_field_is_read_as_prost_wrote_it(runs: u64) {
    let logs = |log_records| {
        let scope_logs = vec![ScopeLogs { log_records, ..Default::default() }];
        LogsData { resource_logs: vec![ResourceLogs { scope_logs, ..Default::default() }] }
    };
    let spans = |spans| {
        let scope_spans = vec![ScopeSpans { spans, ..Default::default() }];
        TracesData { resource_spans: vec![ResourceSpans { scope_spans, ..Default::default() }] }
    };
    let metrics = |metrics| {
        let scope_metrics = vec![metric::ScopeMetrics { metrics, ..Default::default() }];
        metric::MetricsData { resource_metrics: vec![metric::ResourceMetrics { scope_metrics, ..Default::default() }] }
    };
    trials::run(runs, |random| agrees(random, Kind::Log, log, logs));
    trials::run(runs, |random| agrees(random, Kind::Span, span, spans));
    trials::run(runs, |random| agrees(random, Kind::Metric, number, metrics));
}
