//! Each request is written twice: by prost, and by hand as JSON in the loosest spellings allowed.

use opentelemetry_proto::tonic::common::v1::{AnyValue, ArrayValue, KeyValue, KeyValueList, any_value};
use opentelemetry_proto::tonic::logs::v1::{LogRecord, LogsData, ResourceLogs, ScopeLogs};
use opentelemetry_proto::tonic::metrics::v1::{self as metric, metric::Data, number_data_point};
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, ScopeSpans, Span, Status, TracesData, span};
use prost::Message;
use serde_json::{Value as Json, json};

use super::*;
use crate::signal::{Batch, Redactor, Signal, Time};

fn read(how: impl FnOnce(&mut Reader) -> Result<(), Error>) -> Result<Json, Error> {
    let redactor = Redactor::for_tests();
    let mut batcher = Batcher::new(&redactor, Time::from_secs(9), 1 << 20);
    how(&mut Reader::new(&mut batcher, "", 1 << 20))?;
    Ok(json!(
        batcher
            .finish()
            .iter()
            .flat_map(|sealed| Signal::all_in(&Batch::read(&sealed.bytes).unwrap()))
            .collect::<Vec<_>>()
    ))
}

fn both(kind: Kind, request: &impl Message, json: Json) -> Json {
    let signals = read(|reader| reader.protobuf(kind, &request.encode_to_vec())).unwrap();
    assert_eq!(signals, read(|reader| reader.json(json.to_string().as_bytes())).unwrap());
    signals
}

fn any(value: any_value::Value) -> AnyValue {
    AnyValue { value: Some(value) }
}

fn pair(key: &str, value: any_value::Value) -> KeyValue {
    KeyValue { key: key.into(), value: Some(any(value)), ..Default::default() }
}

fn string(text: &str) -> any_value::Value {
    any_value::Value::StringValue(text.into())
}

fn logs(log_records: Vec<LogRecord>) -> LogsData {
    let attributes = vec![pair("service.name", string("cart")), pair("deployment.environment", string("prod"))];
    let (resource, scope_logs) =
        (Some(Resource { attributes, ..Default::default() }), vec![ScopeLogs { log_records, ..Default::default() }]);
    LogsData { resource_logs: vec![ResourceLogs { resource, scope_logs, ..Default::default() }] }
}

#[test]
fn logs_in_both_encodings() {
    use any_value::Value::{ArrayValue as Array, BoolValue, DoubleValue, IntValue, KvlistValue};
    let attributes = vec![
        pair("n", IntValue(-7)),
        pair("nan", DoubleValue(f64::NAN)),
        pair("db", KvlistValue(KeyValueList { values: vec![pair("up", BoolValue(true))] })),
        pair("tags", Array(ArrayValue { values: vec![any(string("a")), any(IntValue(1))] })),
    ];
    let request = logs(vec![
        LogRecord {
            observed_time_unix_nano: 2_000_000_000,
            severity_number: 18,
            trace_id: vec![0xab; 16],
            attributes,
            ..Default::default()
        },
        LogRecord { body: Some(any(string("12:00:01 WARN slow"))), ..Default::default() },
    ]);
    let json = json!({"resource_logs": [{"future": [{}], "scopeLogs": [{"log_records": [
        {"observedTimeUnixNano": 2e9, "severityNumber": "SEVERITY_NUMBER_ERROR2", "traceId": "AB".repeat(16), "spanId": "", "body": null,
         "attributes": [{"key": "n", "value": {"intValue": "-7"}}, {"value": {"doubleValue": "NaN"}, "key": "nan"},
            {"key": "db", "value": {"kvlistValue": {"values": [{"key": "up", "value": {"boolValue": true}}]}}},
            {"key": "tags", "value": {"arrayValue": {"values": [{"stringValue": "a"}, {"intValue": 1}]}}}]},
        {"body": {"stringValue": "12:00:01 WARN slow"}}]}],
        "resource": {"attributes": [{"key": "service.name", "value": {"stringValue": "cart"}},
            {"key": "deployment.environment", "value": {"stringValue": "prod"}}]}}]});
    let signals = both(Kind::Log, &request, json);
    let attributes =
        json!({"n": -7, "nan": "NaN", "db.up": true, "tags": "[\"a\",1]", "deployment.environment": "prod"});
    let first = json!({"time": "1970-01-01T00:00:02Z", "kind": "log", "source": "otlp", "service": "cart", "environment": "prod",
        "level": "error", "trace_id": "ab".repeat(16), "attributes": attributes});
    assert_eq!(
        (&signals[0], &signals[1]["level"], &signals[1]["time"]),
        (&first, &json!("warn"), &json!("1970-01-01T00:00:09Z"))
    );
}

#[test]
fn a_structured_body_gives_its_message_and_level() {
    let values = vec![pair("severity", string("warn")), pair("message", string("slow"))];
    let body = Some(any(any_value::Value::KvlistValue(KeyValueList { values })));
    let signals = read(|reader| {
        reader.protobuf(Kind::Log, &logs(vec![LogRecord { body, ..Default::default() }]).encode_to_vec())
    })
    .unwrap();
    assert_eq!(
        [&signals[0]["body"], &signals[0]["level"], &signals[0]["attributes"]["severity"]],
        ["slow", "warn", "warn"]
    );
}

#[test]
fn spans_in_both_encodings() {
    let thrown = span::Event {
        name: "exception".into(),
        attributes: vec![pair("exception.type", string("Io"))],
        ..Default::default()
    };
    let spans = vec![Span {
        span_id: vec![1; 8],
        parent_span_id: vec![2; 8],
        name: "GET".into(),
        kind: 3,
        start_time_unix_nano: 1_000_000,
        end_time_unix_nano: 3_500_000,
        events: vec![thrown],
        status: Some(Status { message: "refused".into(), code: 2 }),
        ..Default::default()
    }];
    let request = TracesData {
        resource_spans: vec![ResourceSpans {
            scope_spans: vec![ScopeSpans { spans, ..Default::default() }],
            ..Default::default()
        }],
    };
    let json = json!({"resourceSpans": [{"scopeSpans": [{"spans": [{"spanId": "01".repeat(8), "parentSpanId": "02".repeat(8), "name": "GET",
        "kind": "SPAN_KIND_CLIENT", "startTimeUnixNano": "1000000", "endTimeUnixNano": 3_500_000, "status": {"message": "refused", "code": 2},
        "events": [{"name": "exception", "attributes": [{"key": "exception.type", "value": {"stringValue": "Io"}}]}]}]}]}]});
    let expected = json!([{"time": "1970-01-01T00:00:00.001Z", "kind": "span", "source": "otlp", "service": "unknown", "level": "error",
        "name": "GET", "body": "refused", "value": 2.5, "unit": "ms", "span_id": "01".repeat(8), "parent_span_id": "02".repeat(8),
        "span_kind": "client", "attributes": {"exception.type": "Io"}}]);
    assert_eq!(both(Kind::Span, &request, json), expected);
}

#[test]
fn every_type_of_metric_in_both_encodings() {
    let seven = metric::NumberDataPoint { value: Some(number_data_point::Value::AsInt(7)), ..Default::default() };
    let histogram = metric::HistogramDataPoint {
        count: 4,
        sum: Some(10.0),
        bucket_counts: vec![3, 1],
        explicit_bounds: vec![5.0],
        ..Default::default()
    };
    let positive = Some(metric::exponential_histogram_data_point::Buckets { offset: -1, bucket_counts: vec![2, 300] });
    let exponential =
        metric::ExponentialHistogramDataPoint { count: 303, scale: -1, zero_count: 1, positive, ..Default::default() };
    let quantile_values = vec![metric::summary_data_point::ValueAtQuantile { quantile: 0.5, value: 3.0 }];
    let data = [
        Data::Gauge(metric::Gauge {
            data_points: vec![seven.clone(), metric::NumberDataPoint { flags: 1, ..seven.clone() }],
        }),
        Data::Sum(metric::Sum { data_points: vec![seven], aggregation_temporality: 2, is_monotonic: true }),
        Data::Histogram(metric::Histogram { data_points: vec![histogram], aggregation_temporality: 1 }),
        Data::ExponentialHistogram(metric::ExponentialHistogram {
            data_points: vec![exponential],
            aggregation_temporality: 2,
        }),
        Data::Summary(metric::Summary {
            data_points: vec![metric::SummaryDataPoint { count: 2, sum: 8.0, quantile_values, ..Default::default() }],
        }),
    ];
    let metrics = data.map(|data| metric::Metric { data: Some(data), ..Default::default() }).into();
    let scope_metrics = vec![metric::ScopeMetrics { metrics, ..Default::default() }];
    let request =
        metric::MetricsData { resource_metrics: vec![metric::ResourceMetrics { scope_metrics, ..Default::default() }] };
    let json = json!({"resourceMetrics": [{"scopeMetrics": [{"metrics": [
        {"gauge": {"dataPoints": [{"asInt": "7"}, {"asInt": 7, "flags": 1}]}},
        {"sum": {"dataPoints": [{"asDouble": 7}], "aggregationTemporality": 2, "isMonotonic": true}},
        {"histogram": {"aggregationTemporality": "AGGREGATION_TEMPORALITY_DELTA",
            "dataPoints": [{"count": "4", "sum": 10, "bucketCounts": ["3", 1], "explicitBounds": [5]}]}},
        {"exponentialHistogram": {"dataPoints": [{"count": 303, "scale": -1, "zeroCount": "1", "positive": {"offset": -1, "bucketCounts": [2, "300"]}}]}},
        {"summary": {"dataPoints": [{"count": 2, "sum": 8, "quantileValues": [{"quantile": 0.5, "value": 3}]}]}}]}]}]});
    let signals = both(Kind::Metric, &request, json);
    let told: Vec<_> =
        signals.as_array().unwrap().iter().map(|it| json!([it["metric_type"], it["value"], it["buckets"]])).collect();
    let expected = json!([
        [null, 7.0, null],
        ["counter", 7.0, null],
        ["delta_histogram", 2.5, [[5.0, 3.0], [null, 1.0]]],
        ["histogram", null, [[0.0, 1.0], [0.25, 0.0], [1.0, 2.0], [4.0, 300.0]]],
        ["summary", 4.0, null]
    ]);
    assert_eq!((json!(told), &signals[4]["attributes"]), (expected, &json!({"quantile.0.5": 3.0})));
}

#[test]
fn a_text_that_was_cut_inside_a_surrogate_pair_is_kept() {
    let json = br#"{"resourceLogs":[{"scopeLogs":[{"logRecords":[
        {"severityText":null,"body":{"stringValue":"hot \ud83d\udd25 \ud83d"}}]}]}]}"#;
    let signals = read(|reader| reader.json(json)).unwrap();
    assert_eq!(signals[0]["body"].as_str().unwrap().trim_end_matches('\u{fffd}'), "hot 🔥 ");
}

#[test]
fn a_bad_id_costs_its_link_and_a_bad_record_only_itself() {
    let json = br#"{"resourceLogs":[{"scopeLogs":[{"logRecords":[
        {"traceId":"xyz","body":{"stringValue":"one"}},
        {"timeUnixNano":"soon","body":{"stringValue":"two"}},
        {"body":{"stringValue":"three"}}]}]}]}"#;
    let mut reason = None;
    let signals = read(|reader| reader.json(json).inspect(|()| reason = reader.rejected.reason())).unwrap();
    assert_eq!(signals.as_array().unwrap().iter().map(|it| &it["body"]).collect::<Vec<_>>(), ["one", "three"]);
    assert!(reason.as_ref().is_some_and(|it| it.contains("1 record left out") && it.contains("soon")), "{reason:?}");
}

#[test]
fn bad_json_is_named() {
    for (json, cause) in [
        (r#"{"resourceLogs":"x"}"#, "resourceLogs cannot be"),
        (r#"{"resourceSpans":[{"scopeSpans":[{"spans":[{"name":7}]}]}]}"#, "expected a value for name"),
        (r#"{"msg":"hello"}"#, "none of resourceLogs"),
        (r#"{"resourceLogs":["#, "EOF"),
        (&"[".repeat(10_000), "recursion limit"),
    ] {
        let error = read(|reader| reader.json(json.as_bytes())).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    assert_eq!(read(|reader| reader.json(b"{}")).unwrap(), json!([]));
}

#[test]
fn damaged_protobuf_never_panics_and_what_prost_reads_is_read_alike() {
    let record = |n: usize| LogRecord {
        body: Some(any(string(&"x".repeat(n * 50)))),
        attributes: vec![pair("k", string("v"))],
        ..Default::default()
    };
    let (whole, mut random, mut compared) =
        (logs((0..5).map(record).collect()).encode_to_vec(), fastrand::Rng::with_seed(4), 0);
    for _ in 0..3000 {
        let mut bytes = whole.clone();
        (0..random.usize(1..4)).for_each(|_| bytes[random.usize(..whole.len())] = random.u8(..));
        let [ours, ..] = [Kind::Log, Kind::Metric, Kind::Span].map(|kind| read(|reader| reader.protobuf(kind, &bytes)));
        if let (Ok(ours), Ok(theirs)) = (ours, LogsData::decode(&bytes[..])) {
            let count: usize =
                theirs.resource_logs.iter().flat_map(|it| &it.scope_logs).map(|it| it.log_records.len()).sum();
            assert_eq!(ours.as_array().unwrap().len(), count);
            compared += 1;
        }
    }
    assert!(compared > 300);
}

fn attributes_of(pairs: &str) -> Json {
    let pairs = pairs.split(' ').filter_map(|pair| pair.split_once('='));
    pairs.map(|(key, value)| json!({"key": key, "value": {"stringValue": value}})).collect()
}

/// Each Signal's kind, service and namespace, in order of those.
fn owners(request: Json) -> Vec<String> {
    let signals = read(|reader| reader.json(request.to_string().as_bytes())).unwrap();
    let owner = |it: &Json| ["kind", "service", "namespace"].map(|key| it[key].as_str().unwrap_or_default()).join(" ");
    let mut all: Vec<_> = signals.as_array().unwrap().iter().map(owner).collect();
    all.sort();
    all
}

#[test]
fn what_an_exporter_reports_of_a_workload_is_that_workloads() {
    let cases = [
        ("kube_deployment_status_replicas_available", "deployment=cart namespace=shop", "cart shop"),
        ("kube_node_status_condition", "node=node-3 namespace=monitoring", "node-3 "),
        ("container_memory_working_set_bytes", "pod=cart-5d8f7c9b6d-x2x4q namespace=shop", "cart shop"),
        ("container_memory_working_set_bytes", "id=/system.slice", "job "),
        (
            "nginx_ingress_controller_requests",
            "service=ingress exported_service=cart exported_namespace=shop",
            "cart shop",
        ),
        ("istio_requests_total", "reporter=destination source_workload=web destination_workload=cart", "cart "),
        ("istio_requests_total", "reporter=source source_workload=web destination_workload=cart", "web "),
        ("istio_requests_total", "reporter=destination destination_workload=unknown", "job "),
    ];
    for (name, labels, owner) in cases {
        let gauge =
            |name| json!({"name": name, "gauge": {"dataPoints": [{"asInt": 1, "attributes": attributes_of(labels)}]}});
        let (resource, metrics) =
            (json!({"attributes": attributes_of("service.name=job")}), [gauge(name), gauge("up")]);
        let found =
            owners(json!({"resourceMetrics": [{"resource": resource, "scopeMetrics": [{"metrics": metrics}]}]}));
        let mut expected = [format!("metric {owner}"), "metric job ".into()];
        expected.sort();
        assert_eq!(found, expected, "{name} {labels}");
    }
}

#[test]
fn a_kubernetes_event_among_logs_is_an_event_of_its_workload() {
    let event =
        "k8s.event.reason=BackOff k8s.object.kind=Pod k8s.object.name=cart-5d8f7c9b6d-x2x4q k8s.namespace.name=shop";
    let records = [event, ""].map(|pairs| json!({"body": {"stringValue": "text"}, "attributes": attributes_of(pairs)}));
    let resource = json!({"attributes": attributes_of("service.name=collector")});
    let found = owners(json!({"resourceLogs": [{"resource": resource, "scopeLogs": [{"logRecords": records}]}]}));
    assert_eq!(found, ["event cart shop", "log collector "]);
}

fn unparsed(resource: &str, record: Json) -> Json {
    let request = json!({"resourceLogs": [{"resource": {"attributes": attributes_of(resource)}, "scopeLogs": [{"logRecords": [record]}]}]});
    read(|reader| reader.json(request.to_string().as_bytes())).unwrap()[0].clone()
}

#[test]
fn a_body_that_nobody_has_parsed_is_read_as_a_line_of_a_file() {
    let observed = "1767323045000000000";
    let line = |resource, body: &str| {
        unparsed(resource, json!({"observedTimeUnixNano": observed, "body": {"stringValue": body}}))
    };
    let logged = r#"{"time":"2026-01-02T03:00:00Z","level":50,"service":"cart","msg":"no stock","sku":7}"#;
    let signal = line("service.name=web", logged);
    let read = ["time", "service", "level", "body"].map(|key| signal[key].as_str().unwrap());
    assert_eq!((read, &signal["attributes"]["sku"]), (["2026-01-02T03:00:00Z", "web", "error", "no stock"], &json!(7)));
    assert_eq!(line("host.name=vm-1", logged)["service"], "cart");
    assert_eq!(line("host.name=vm-1", "java.io.IOException: shut\n\tat a.B.c(B.java:1)")["level"], "error");
    // It was written in India, a second before it was read.
    assert_eq!(line("service.name=web", "2026-01-02 08:34:04 WARN slow")["time"], "2026-01-02T03:04:05Z");

    let access = r#"192.0.2.7 - - [02/Jan/2026:03:04:05 +0000] "GET /cart HTTP/1.1" 503 12"#;
    let signal = unparsed("service.name=web", json!({"severityNumber": 9, "body": {"stringValue": access}}));
    assert_eq!([&signal["level"], &signal["attributes"]["url.path"]], ["error", "/cart"]);
}

#[test]
fn an_exception_event_has_its_type_and_message_for_a_body() {
    let signal = unparsed(
        "service.name=web",
        json!({"attributes": attributes_of("exception.type=Gone exception.message=cart")}),
    );
    assert_eq!([&signal["level"], &signal["body"]], ["error", "Gone: cart"]);
}
