use std::time::Instant;

use prost::encoding::{bytes, double, int64, sint32, sint64, string, uint32, uint64};
use serde_json::{Value as Json, json};

use super::{Server, json_lines};
use crate::closed_loop::column;
use crate::support::{Daemon, Nats, eventually, of_type, serve};

fn message(write: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut message = Vec::new();
    write(&mut message);
    message
}

fn snappy(request: &[u8]) -> Vec<u8> {
    snap::raw::Encoder::new().compress_vec(request).unwrap()
}

fn writing_to(daemon: &Daemon) -> Json {
    // Three samples a request, over four shards, tear each histogram apart.
    let queue =
        json!({"batch_send_deadline": "100ms", "max_samples_per_send": 3, "min_shards": 4, "max_backoff": "200ms"});
    json!([{"url": format!("{}/api/v1/write", daemon.http), "queue_config": queue, "send_native_histograms": true}])
}

#[tokio::test(flavor = "multi_thread")]
async fn version_2_is_answered_with_what_was_written_and_bad_requests_with_the_cause() {
    let daemon =
        Daemon::start(None, "listen.max_body_bytes = 100000\nrule.full = { metric = 'disk', above = 0.9 }").await;
    let request = message(|request| {
        ["", "__name__", "disk", "job", "db"].iter().for_each(|symbol| string::encode(4, &symbol.to_string(), request));
        let sample = message(|sample| {
            double::encode(1, &0.95, sample);
            int64::encode(2, &jiff::Timestamp::now().as_millisecond(), sample);
        });
        let series = message(|series| {
            uint32::encode_packed(1, &[1, 2, 3, 4], series);
            bytes::encode(2, &sample, series);
        });
        bytes::encode(5, &series, request);
    });
    let two = "application/x-protobuf;proto=io.prometheus.write.v2.Request";
    for (content_type, encoding, body, status, written) in [
        (two, "snappy", snappy(&request), 204, "1"),
        (two, "zstd", zstd::encode_all(&request[..], 0).unwrap(), 204, "1"),
        (two, "snappy", request.clone(), 400, "0"),
        (two, "snappy", snappy(&vec![0; 1 << 20]), 413, "0"),
        ("application/x-protobuf", "snappy", snappy(&request), 400, "0"),
        ("application/x-protobuf;proto=io.prometheus.write.v3.Request", "snappy", snappy(&request), 415, "0"),
    ] {
        let post =
            daemon.post("/api/v1/write").header("content-type", content_type).header("content-encoding", encoding);
        let response = post.body(body).send().await.unwrap();
        let told = response.headers()["x-prometheus-remote-write-samples-written"].to_str().unwrap();
        assert_eq!((response.status().as_u16(), told), (status, written), "{content_type} {encoding}");
    }
    assert_eq!(of_type(&daemon.until(1, "incident.opened").await, "incident.opened")[0]["service"], "db");
    assert_eq!(daemon.metric("signals_received_total").await, 1);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs tests/run --all"]
async fn a_pair_of_servers_counts_once_and_tries_again_while_the_bus_is_down() {
    let began = Instant::now();
    let page = move || async move {
        let total = began.elapsed().as_millis() / 10;
        let (name, fast) = ("http_request_duration_seconds", total * 9 / 10);
        format!(
            "{name}_bucket{{le=\"0.1\"}} {fast}\n{name}_bucket{{le=\"2\"}} {total}\n{name}_bucket{{le=\"+Inf\"}} {total}\n\
             {name}_sum {}\n{name}_count {total}\n",
            total / 7
        )
    };
    let exporter = serve(axum::Router::new().fallback(page)).await;
    let mut nats = Nats::start().await;
    let rule = "rule.slow = { metric = 'http_request_duration_seconds', quantile = 0.95, above = 0.5 }";
    let daemon = Daemon::start(Some(&nats), rule).await;
    let mut pair = Vec::new();
    for replica in ["a", "b"] {
        let config = json!({
            "global": {"scrape_interval": "1s", "external_labels": {"prometheus_replica": replica}},
            "scrape_configs": [{"job_name": "cart", "static_configs": [{"targets": [&exporter[7..]]}]}],
            "remote_write": writing_to(&daemon),
        });
        pair.push(Server::prometheus(&daemon.path(replica), &config, &[]).await);
    }
    assert_eq!(column(&daemon.until(1, "incident.opened").await, "incident.opened", "rule"), json!(["slow"]));

    nats.process = None;
    let retried = async || pair[0].metric("prometheus_remote_storage_samples_retried_total").await;
    eventually("a retry", async || (retried().await > 0.0).then_some(())).await;
    nats.restart().await;
    let rate = eventually("a rate", async || {
        let services: Json = daemon.api("/services/cart").send().await.ok()?.json().await.ok()?;
        services[0]["requests"]["per_second"].as_f64().filter(|rate| *rate > 75.0)
    });
    let rate = rate.await;
    assert!(rate <= 125.0, "{rate} requests a second, of 100");
    assert_eq!(pair[0].metric("prometheus_remote_storage_samples_failed_total").await, 0.0);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs tests/run --all"]
async fn a_native_histogram_reads_the_same_from_remote_write_as_from_a_query() {
    let daemon = Daemon::start(None, "").await;
    let tap = daemon.tap().await;
    let flags = ["--enable-feature=native-histograms", "--web.enable-remote-write-receiver"];
    let server = Server::prometheus(daemon.dir.path(), &json!({"remote_write": writing_to(&daemon)}), &flags).await;
    let request = || {
        let histogram = message(|histogram| {
            uint64::encode(1, &8, histogram);
            double::encode(3, &12.0, histogram);
            sint32::encode(4, &-1, histogram);
            for (offset, length) in [(-1, 2), (1, 1)] {
                let span = message(|span| {
                    sint32::encode(1, &offset, span);
                    uint32::encode(2, &length, span);
                });
                bytes::encode(11, &span, histogram);
            }
            sint64::encode_packed(12, &[2, 3, -4], histogram);
            int64::encode(15, &jiff::Timestamp::now().as_millisecond(), histogram);
        });
        let series = message(|series| {
            for pair in [["__name__", "wait"], ["job", "cart"]] {
                let label =
                    message(|label| (1..).zip(pair).for_each(|(tag, it)| string::encode(tag, &it.to_string(), label)));
                bytes::encode(1, &label, series);
            }
            bytes::encode(4, &histogram, series);
        });
        snappy(&message(|request| bytes::encode(1, &series, request)))
    };
    let written = eventually("the histogram", async || {
        daemon
            .client
            .post(format!("{}/api/v1/write", server.url))
            .body(request())
            .send()
            .await
            .unwrap()
            .error_for_status()
            .unwrap();
        tap().pop()
    })
    .await;
    let until = (jiff::Timestamp::now() + std::time::Duration::from_secs(2)).to_string();
    let queried =
        json_lines(&daemon.cli(&["normalize", "--prometheus", &server.url, "--since", "5m", "--until", &until]));
    for signal in [&written, &queried[0]] {
        let buckets = json!([[0.0625, 0.0], [0.25, 2.0], [1.0, 5.0], [4.0, 0.0], [16.0, 1.0]]);
        assert_eq!([&signal["service"], &signal["value"], &signal["buckets"]], [&json!("cart"), &json!(1.5), &buckets]);
    }
}
