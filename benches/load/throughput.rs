//! Records a second: against rotel, with ten times as much to track, and from a file.

use std::io::Write;
use std::time::Instant;

use crate::measures::{Run, cpu_seconds, median, megabytes, summary};
use crate::requests::{self, Kind, Load, Shape};
use crate::sending::{Sent, Transport, flood};
use crate::support::{Daemon, Nats};
use crate::{RULES, RUN, RUNS, rotel, rules};

const TAILED_LINES: u64 = 2_000_000;

/// With no NATS, on the embedded bus.
async fn measure(nats: Option<Nats>, settings: &str, send: impl AsyncFn(&Daemon) -> Sent) -> Run {
    let daemon = Daemon::start(nats.as_ref(), settings).await;
    let nats_seconds = || nats.as_ref().map_or(0.0, |nats| cpu_seconds(&nats.process));
    let (began, own_before, nats_before) = (Instant::now(), cpu_seconds(&daemon.process), nats_seconds());
    let Sent { records, answer_millis } = send(&daemon).await;
    daemon.until_processed(records).await;
    let run = Run {
        records,
        seconds: began.elapsed().as_secs_f64(),
        own_cpu: cpu_seconds(&daemon.process) - own_before,
        nats_cpu: nats_seconds() - nats_before,
        peak_megabytes: megabytes(&daemon.process, "VmHWM:"),
        answer_millis,
    };
    let (skipped, dropped) = (daemon.metric("detection_skipped").await, daemon.metric("signals_dropped").await);
    if skipped + dropped > 0 {
        println!("  of {records} records, {skipped} were over a cap of detection's and {dropped} were dropped");
    }
    run
}

pub async fn sentinel(transport: Transport, load: &Load, settings: &str) -> Run {
    on_bus(Some(Nats::start().await), transport, load, settings).await
}

async fn on_bus(nats: Option<Nats>, transport: Transport, load: &Load, settings: &str) -> Run {
    let send = async |daemon: &Daemon| {
        let base = if transport == Transport::Grpc { &daemon.grpc } else { &daemon.http };
        flood(base, transport, load, RUN, None).await
    };
    measure(nats, settings, send).await
}

/// The two take turns, so that a slow minute of the machine falls on both.
pub async fn against_rotel(name: &str, transport: Transport, load: &Load) {
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for _ in 0..RUNS {
        ours.push(sentinel(transport, load, &rules(RULES)).await);
        theirs.push(rotel::run(transport, load, true).await);
    }
    let bar = median(&theirs, Run::a_cpu_second);
    let (alone, with_nats) = (median(&ours, Run::a_cpu_second) / bar, median(&ours, Run::with_nats) / bar);
    println!("{name}: {alone:.2} times rotel for each CPU-second, {with_nats:.2} with nats-server");
    println!("  sentinel: {}\n  rotel: {}", summary(&ours), summary(&theirs));
    let embedded = on_bus(None, transport, load, &rules(RULES)).await.a_cpu_second() / bar;
    let discarding = rotel::run(transport, load, false).await.a_cpu_second() / bar;
    println!(
        "  in one run each: on the embedded bus {embedded:.2} times; rotel forwarding nothing {discarding:.2} times"
    );
}

pub async fn scale() {
    let usual = Shape::default();
    for (what, kind, shape, rule_count) in [
        ("services, logs", Kind::Logs, Shape { services: usual.services * 10, ..usual }, RULES),
        ("services, spans", Kind::Spans, Shape { services: usual.services * 10, ..usual }, RULES),
        ("services, metrics", Kind::Metrics, Shape { services: usual.services * 10, ..usual }, RULES),
        ("series", Kind::Metrics, Shape { series: usual.series * 10, ..usual }, RULES),
        ("rules, logs", Kind::Logs, usual, RULES * 10),
        ("rules, metrics", Kind::Metrics, usual, RULES * 10),
    ] {
        let (mut small, mut large) = (Vec::new(), Vec::new());
        for _ in 0..RUNS {
            small.push(sentinel(Transport::Http, &kind.load(usual), &rules(RULES)).await);
            // Lines past the cap would cost less.
            let settings = format!("detect.max_templates = 200000\n{}", rules(rule_count));
            large.push(sentinel(Transport::Http, &kind.load(shape), &settings).await);
        }
        let cost = median(&small, Run::a_cpu_second) / median(&large, Run::a_cpu_second);
        let peak = median(&large, |run| run.peak_megabytes);
        println!("ten times the {what}: a record costs {cost:.2} times as much; peak {peak:.0} MB");
    }
}

/// Half of the lines are plain text and half are JSON.
pub async fn tail() {
    let (scratch, mut random) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(2));
    let (path, now) = (scratch.path().join("app.log"), jiff::Timestamp::now());
    let mut file = std::io::BufWriter::new(std::fs::File::create(&path).unwrap());
    for _ in 0..TAILED_LINES / 2 {
        let (_, line) = requests::log_line(&mut random);
        writeln!(file, "{now} INFO {line}").unwrap();
        writeln!(file, r#"{{"time":"{now}","level":"info","msg":"{line}","worker":3}}"#).unwrap();
    }
    file.flush().unwrap();
    let reveal = async |daemon: &Daemon| {
        std::fs::hard_link(&path, daemon.path("app.log")).unwrap();
        Sent { records: TAILED_LINES, answer_millis: 0.0 }
    };
    let mut runs = Vec::new();
    for _ in 0..RUNS {
        let settings = format!("{}tail.app.path = 'DIR/app.log'", rules(RULES));
        runs.push(measure(Some(Nats::start().await), &settings, reveal).await);
    }
    println!("tail: {}", summary(&runs));
}
