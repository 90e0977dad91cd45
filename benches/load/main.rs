//! `benches/run [PART…]`: the release binary on real JetStream. A record counts once detection has
//! seen it. A part is any start of a name below, such as `logs`, `logs-grpc-500` or `idle`.
//! These take long, and run only when they are named: `history`, `million-steady`, `million-varying`, and `soak` or
//! `soak=RATE` in records a second.

#![allow(clippy::unwrap_used, clippy::panic)]

mod audit;
mod history;
mod latency;
mod measures;
mod memory;
mod reasoning;
mod requests;
mod rotel;
mod sending;
mod shop;
mod soak;
#[allow(dead_code, unused_imports)]
#[path = "../../tests/it/support/mod.rs"]
mod support;
mod throughput;

use std::time::Duration;

use futures_util::FutureExt;
use requests::{Kind, Shape};
use sending::Transport;

const RUNS: usize = 3;
const RUN: Duration = Duration::from_secs(4);
const RULES: usize = 20;

/// Half on metrics and half on logs. The load meets them, and fires none.
fn rules(count: usize) -> String {
    let pair = |n| {
        format!(
            "rule.m{n} = {{ metric = 'app.level.{n}', above = 1e9 }}\n\
             rule.l{n} = {{ log = '(?i)pool {n} exhausted|deadlock {n}' }}\n"
        )
    };
    (0..count / 2).map(pair).collect()
}

#[tokio::main(worker_threads = 1)]
async fn main() {
    let parts: Vec<String> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    let is_wanted = |name: &str| parts.is_empty() || parts.iter().any(|part| name.starts_with(part));
    for records in [500, 10] {
        for kind in [Kind::Logs, Kind::Spans, Kind::Metrics] {
            for transport in [Transport::Grpc, Transport::Http] {
                let name = format!("{kind:?}-{transport:?}-{records}").to_lowercase();
                if is_wanted(&name) {
                    throughput::against_rotel(&name, transport, &kind.load(Shape { records, ..Shape::default() }))
                        .await;
                }
            }
        }
    }
    for kind in [Kind::Logs, Kind::Spans, Kind::Metrics] {
        let name = format!("shop-{kind:?}").to_lowercase();
        if is_wanted(&name) {
            let load = shop::load(kind);
            let name = format!("{name}, {:.0} records a request", load.records());
            throughput::against_rotel(&name, Transport::Http, &load).await;
        }
    }
    for (name, part) in [
        ("scale", throughput::scale().boxed_local()),
        ("tail", throughput::tail().boxed_local()),
        ("idle", latency::idle().boxed_local()),
        ("start", latency::start().boxed_local()),
        ("opening", latency::opening().boxed_local()),
        ("acting", latency::acting().boxed_local()),
        ("bounds-steady", memory::at_the_caps("bounds-steady", 100_000, false).boxed_local()),
        ("bounds-varying", memory::at_the_caps("bounds-varying", 100_000, true).boxed_local()),
        ("thinking", reasoning::thinking().boxed_local()),
        ("audit", audit::million().boxed_local()),
    ] {
        if is_wanted(name) {
            part.await;
        }
    }
    for part in &parts {
        match part.split_once('=') {
            Some(("soak", rate)) => soak::run(Some(soak::rate(rate))).await,
            None if part == "soak" => soak::run(None).await,
            None if part == "history" => history::week().await,
            None if part == "million-steady" => memory::at_the_caps(part, 1_000_000, false).await,
            None if part == "million-varying" => memory::at_the_caps(part, 1_000_000, true).await,
            _ => {}
        }
    }
}
