//! OTLP's own answers, over both transports.

use std::io::Write;

use opentelemetry::trace::{Tracer, TracerProvider};
use opentelemetry_otlp::{Protocol, SpanExporter, WithExportConfig};
use opentelemetry_proto::tonic::collector::logs::v1::ExportLogsServiceRequest;
use opentelemetry_proto::tonic::logs::v1::{LogRecord, ResourceLogs, ScopeLogs};
use opentelemetry_sdk::trace::SdkTracerProvider;
use prost::Message;

use crate::support::telemetry::{logs, now_nanos};
use crate::support::{Daemon, Nats, eventually, http_builder};

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn protobuf(records: usize) -> Vec<u8> {
    let log_records =
        vec![LogRecord { time_unix_nano: now_nanos(), event_name: "x".repeat(200), ..Default::default() }; records];
    let scope_logs = vec![ScopeLogs { log_records, ..Default::default() }];
    ExportLogsServiceRequest { resource_logs: vec![ResourceLogs { scope_logs, ..Default::default() }] }.encode_to_vec()
}

/// The `grpc-status` of a refusal, or `None` for success.
pub async fn grpc(daemon: &Daemon, encoding: &str, message: &[u8]) -> Option<String> {
    let frame = [&[u8::from(encoding != "identity")][..], &(message.len() as u32).to_be_bytes(), message].concat();
    let url = format!("{}/opentelemetry.proto.collector.logs.v1.LogsService/Export", daemon.grpc);
    let request =
        http_builder().http2_prior_knowledge().build().unwrap().post(url).header("content-type", "application/grpc");
    let response = request.header("grpc-encoding", encoding).body(frame).send().await.unwrap();
    response.headers().get("grpc-status").map(|status| status.to_str().unwrap().into())
}

#[tokio::test(flavor = "multi_thread")]
async fn the_sdks_spans_arrive_over_grpc_protobuf_and_json() {
    let daemon = Daemon::start(None, "").await;
    let tap = daemon.tap().await;
    tokio::task::block_in_place(|| {
        let over_http = |protocol| {
            SpanExporter::builder()
                .with_http()
                .with_protocol(protocol)
                .with_endpoint(format!("{}/v1/traces", daemon.http))
                .build()
        };
        for exporter in [
            SpanExporter::builder().with_tonic().with_endpoint(&daemon.grpc).build(),
            over_http(Protocol::HttpBinary),
            over_http(Protocol::HttpJson),
        ] {
            let tracers = SdkTracerProvider::builder().with_batch_exporter(exporter.unwrap()).build();
            let tracer = tracers.tracer("test");
            tracer.in_span("parent", |_| tracer.in_span("child", |_| {}));
            tracers.shutdown().unwrap();
        }
    });
    let spans = eventually("six spans", async || Some(tap()).filter(|spans| spans.len() == 6)).await;
    assert!(
        spans.chunks(2).all(|pair| pair[0]["name"] == "child" && pair[0]["parent_span_id"] == pair[1]["span_id"]),
        "{spans:?}"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn gzip_members_large_requests_and_repeats_are_all_counted_right() {
    let nats = Nats::start().await;
    let daemon = Daemon::start(Some(&nats), "").await;
    let members = || [gzip(&protobuf(2)), gzip(&protobuf(3))].concat();
    assert_eq!(grpc(&daemon, "gzip", &members()).await, None);
    let post = || daemon.post("/v1/logs").header("content-type", "application/x-protobuf");
    for request in [post().header("content-encoding", "gzip").body(members()), post().body(protobuf(20_000)), post()] {
        let response = request.send().await.unwrap();
        assert_eq!(
            (response.status().as_u16(), response.headers()["content-type"].as_bytes()),
            (200, &b"application/x-protobuf"[..])
        );
    }
    let zstd = |records| zstd::encode_all(&protobuf(records)[..], 0).unwrap();
    assert_eq!(grpc(&daemon, "zstd", &zstd(4)).await, None);
    assert_eq!(post().header("content-encoding", "zstd").body(zstd(6)).send().await.unwrap().status(), 200);
    let repeated = logs("cart", ["once"]);
    daemon.export(&repeated).await;
    daemon.export(&repeated).await;
    daemon.until_processed(20_021).await;
    assert_eq!(
        (daemon.metric("signals_received_total").await, daemon.metric("signals_dropped_total").await),
        (20_021, 1)
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn bad_input_gets_the_protocols_refusal_and_a_count() {
    let daemon = Daemon::start(None, "listen.max_body_bytes = 100000").await;
    let bomb = gzip(&vec![0; 5 << 20]);
    for (content_type, encoding, body, status, grpc_status) in [
        ("application/x-protobuf", "identity", &b"\x0a\xff"[..], 400, "3"),
        ("application/x-protobuf", "gzip", b"not gzip at all", 400, "3"),
        ("application/x-protobuf", "gzip", &bomb, 413, "8"),
        ("application/x-protobuf", "zstd", &zstd::encode_all(&vec![0; 5 << 20][..], 0).unwrap(), 413, "8"),
        ("application/json", "br", b"{}", 415, "12"),
        ("application/json", "identity", b"{\"resourceLogs\":", 400, "3"),
        ("text/plain", "identity", b"hello", 415, "3"),
    ] {
        let request = daemon.post("/v1/logs").header("content-type", content_type).header("content-encoding", encoding);
        let response = request.body(body.to_vec()).send().await.unwrap();
        assert_eq!(
            (response.status().as_u16(), grpc(&daemon, encoding, body).await.as_deref()),
            (status, Some(grpc_status))
        );
        let is_status = if content_type == "application/json" { &b"{\"code\":"[..] } else { b"\x08" };
        assert!(response.bytes().await.unwrap().starts_with(is_status));
    }
    assert_eq!((daemon.metric("signals_dropped_total").await, daemon.metric("signals_received_total").await), (14, 0));
    daemon.export(&logs("cart", ["still here"])).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_small_request_that_would_unfold_without_bound_is_refused() {
    let daemon = Daemon::start(None, "").await;
    let points = vec![serde_json::json!({"asInt": 1}); 20_000];
    let metric = serde_json::json!({"name": "n".repeat(250), "unit": "u".repeat(250), "gauge": {"dataPoints": points}});
    let request = serde_json::json!({"resourceMetrics": [{"scopeMetrics": [{"metrics": [metric]}]}]});
    let body = gzip(request.to_string().as_bytes());
    let post =
        || daemon.post("/v1/metrics").header("content-type", "application/json").header("content-encoding", "gzip");
    for response in futures_util::future::join_all((0..8).map(|_| post().body(body.clone()).send())).await {
        assert_eq!(response.unwrap().status(), 413);
    }
    daemon.export(&crate::support::telemetry::logs("cart", ["still here"])).await;
    daemon.until_processed(1).await;
    assert_eq!(daemon.metric("signals_received_total").await, 1);
}
