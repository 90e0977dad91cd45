//! Detection's memory at its caps, and how long a snapshot of it holds up the rest.

use std::time::{Duration, Instant};

use serde_json::json;

use crate::measures::megabytes;
use crate::requests::{Kind, Load, Shape};
use crate::sending::{Transport, flood};
use crate::support::telemetry::{logs, now_nanos, resource};
use crate::support::{Daemon, Nats, pause};

const SECOND: u64 = 1_000_000_000;
/// Seconds between a series' points.
const INTERVAL: u64 = 15;
/// More than any part of a series keeps.
const POINTS: u64 = 100;
/// The first snapshot is due half a minute after a start.
const PAST_A_SNAPSHOT: Duration = Duration::from_secs(50);

/// Sends each template once for each of so many past steps, and returns the number of records.
pub async fn history(daemon: &Daemon, load: &Load, steps: u64, step_seconds: u64) -> u64 {
    let (now, path, templates) = (now_nanos(), load.kind.http_path(), &load.templates);
    for (serial, (step, template)) in
        (1..).zip((0..steps).rev().flat_map(|step| templates.iter().map(move |template| (step, template))))
    {
        let body = template.stamp_at(serial, now - step * step_seconds * SECOND);
        while daemon
            .post(path)
            .header("content-type", "application/x-protobuf")
            .body(body.clone())
            .send()
            .await
            .unwrap()
            .status()
            != 200
        {
            pause(50).await;
        }
    }
    steps * templates.iter().map(|template| template.records).sum::<u64>()
}

/// A word of letters alone, so that it is part of a template.
pub fn word(number: usize) -> String {
    number.to_string().bytes().map(|digit| char::from(digit - b'0' + b'a')).collect()
}

/// 10,000 of them, each with half an hour of counts. Returns the number of records.
async fn templates(daemon: &Daemon) -> u64 {
    for (step, service) in (0..200).rev().flat_map(|step| (0..50).map(move |service| (step, service))) {
        let record = |n| json!({"timeUnixNano": now_nanos() - step * 10 * SECOND, "severityNumber": 17, "body": {"stringValue": format!("cannot store the {} of this order", word(n))}});
        let scopes = json!([{"logRecords": (0..200).map(record).collect::<Vec<_>>()}]);
        let resource = resource(&format!("service-{service}"));
        daemon.export(&json!({"resourceLogs": [{"resource": resource, "scopeLogs": scopes}]})).await;
    }
    2_000_000
}

/// Sends one line after another, and returns the most milliseconds that any took to be seen by detection.
async fn longest_wait(daemon: &Daemon) -> f64 {
    let (began, mut longest) = (Instant::now(), Duration::ZERO);
    while began.elapsed() < PAST_A_SNAPSHOT {
        let sent = Instant::now();
        daemon.export(&logs("probe", ["still here".to_string()])).await;
        let received = daemon.metric("signals_received_total").await;
        while daemon.metric("signals_processed_total").await < received {
            pause(1).await;
        }
        longest = longest.max(sent.elapsed());
        pause(5).await;
    }
    longest.as_secs_f64() * 1e3
}

/// So many series and 10,000 templates, each with all that is kept of its first half hour.
pub async fn at_the_caps(name: &str, series: usize, varies: bool) {
    let nats = Nats::start().await;
    let mut daemon = Daemon::start(Some(&nats), &format!("detect.max_series = {series}")).await;
    let load = Kind::Metrics.load(Shape { series, varies, ..Shape::default() });
    let records = history(&daemon, &load, POINTS, INTERVAL).await + templates(&daemon).await;
    while daemon.metric("signals_processed_total").await < records {
        pause(100).await;
    }
    pause(3000).await;
    let [resident, own, peak] = ["VmRSS:", "RssAnon:", "VmHWM:"].map(|field| megabytes(&daemon.process, field));
    let left_out = daemon.metric("detection_skipped_total").await
        - daemon.metric("detection_skipped_total{reason=\"too_old").await;
    daemon.stop().await;
    let path = daemon.path("data/detect-0.state");
    let before = path.metadata().unwrap();
    let snapshot = before.len() as f64 / 1e6;
    println!(
        "{name}: {resident:.0} MB resident, {own:.0} anonymous, peak {peak:.0}; {left_out} left out; snapshot {snapshot:.1} MB"
    );

    let began = Instant::now();
    daemon.restart().await;
    let start = began.elapsed().as_secs_f64();
    let pace = Some(series as f64 / INTERVAL as f64);
    let sending = flood(&daemon.http, Transport::Http, &load, PAST_A_SNAPSHOT, pace);
    let (_, longest) = tokio::join!(sending, longest_wait(&daemon));
    assert_ne!(path.metadata().unwrap().modified().unwrap(), before.modified().unwrap(), "no snapshot was taken");
    let [resident, peak] = ["VmRSS:", "VmHWM:"].map(|field| megabytes(&daemon.process, field));
    println!(
        "  restarted in {start:.1} s; through a snapshot, a line waited {longest:.0} ms at most; {resident:.0} MB resident, peak {peak:.0}"
    );
}
