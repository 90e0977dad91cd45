//! How long things take: to start, to open an incident under load, and to act.

use std::time::{Duration, Instant};

use futures_util::StreamExt;

use crate::measures::{megabytes, quantile, spread};
use crate::requests::{Kind, Shape};
use crate::sending::{Transport, flood};
use crate::support::{Daemon, Nats, Process, free_port, pause, telemetry};
use crate::{RULES, rules, throughput};

const PROBES: u64 = 300;
const PROBE_EVERY: Duration = Duration::from_millis(100);

fn millis(since: Instant) -> f64 {
    since.elapsed().as_secs_f64() * 1e3
}

pub async fn idle() {
    let nats = Nats::start().await;
    let daemon = Daemon::start(Some(&nats), &rules(RULES)).await;
    pause(3000).await;
    let [resident, own] = ["VmRSS:", "RssAnon:"].map(|field| megabytes(&daemon.process, field));
    println!("idle: {resident:.1} MB resident, {own:.1} of them anonymous");
}

/// Milliseconds from the spawn to `/readyz`, for each of ten starts.
pub async fn starts(daemon: &Daemon) -> Vec<f64> {
    let (admin, mut starts) = (free_port(), Vec::new());
    for _ in 0..10 {
        let mut command = daemon.command(&["run"]);
        command.env("SENTINEL__LISTEN__ADMIN", format!("127.0.0.1:{admin}"));
        let (began, mut process) = (Instant::now(), Process::start(&mut command, &daemon.path("log")));
        let ask = || daemon.client.get(format!("http://127.0.0.1:{admin}/readyz")).send();
        while !ask().await.is_ok_and(|response| response.status() == 200) {
            assert!(process.status().is_none(), "it ended before it was ready");
            pause(1).await;
        }
        starts.push(millis(began));
    }
    starts
}

/// The first start also makes the keys, the database and the streams.
pub async fn start() {
    let nats = Nats::start().await;
    let starts = starts(&Daemon::new(Some(&nats), &rules(RULES))).await;
    println!("start to ready: {:.0} ms the first time, then {} ms", starts[0], spread(starts[1..].to_vec()));
}

/// From before the export to an outside subscriber's sight of `incident.opened`.
pub async fn opening() {
    let load = Kind::Logs.load(Shape::default());
    let pace = throughput::sentinel(Transport::Http, &load, &rules(RULES)).await.a_second() / 2.0;
    let nats = Nats::start().await;
    let daemon =
        Daemon::start(Some(&nats), &format!("{}rule.high = {{ metric = 'level', above = 0.9 }}", rules(RULES))).await;
    let mut opened = nats.client().await.subscribe("sentinel.decisions.incident.opened").await.unwrap();
    let probing = async {
        let (mut ticks, mut waits) = (tokio::time::interval(PROBE_EVERY), Vec::new());
        for probe in 0..PROBES {
            ticks.tick().await;
            let (service, began) = (format!("probe-{probe}"), Instant::now());
            daemon.export(&telemetry::gauge(&service, "level", 1.0)).await;
            while !String::from_utf8_lossy(&opened.next().await.unwrap().payload).contains(&service) {}
            waits.push(millis(began));
        }
        waits
    };
    let (_, waits) =
        tokio::join!(flood(&daemon.http, Transport::Http, &load, PROBE_EVERY * PROBES as u32, Some(pace)), probing);
    let slowest = quantile(waits.clone(), 0.99);
    println!("a Signal to incident.opened, at {pace:.0} records a second: p99 {slowest:.0} ms; {} ms", spread(waits));
}

/// The same to `action.started`, with no other load.
pub async fn acting() {
    let settings = telemetry::level_settings("autonomous", &["true"]).replace("500ms", "0s");
    let nats = Nats::start().await;
    let daemon = Daemon::start(Some(&nats), &settings).await;
    let mut started = nats.client().await.subscribe("sentinel.decisions.action.started").await.unwrap();
    let mut waits = Vec::new();
    for round in 1..=50 {
        let (service, began) = (format!("service-{round}"), Instant::now());
        daemon.export(&telemetry::gauge(&service, "level", 1.0)).await;
        started.next().await.unwrap();
        waits.push(millis(began));
        daemon.until(round, "action.finished").await;
        daemon.export(&telemetry::gauge(&service, "level", 0.0)).await;
        daemon.until(round, "incident.resolved").await;
    }
    println!("a Signal to action.started: {} ms", spread(waits));
}
