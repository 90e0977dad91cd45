//! Half an hour of logs, spans and metrics at a fixed rate, to show that memory and disk level off.

use std::time::Duration;

use futures_util::future::join_all;

use crate::measures::{bytes_on_disk, megabytes};
use crate::requests::{Kind, Load, Shape};
use crate::sending::{Transport, flood};
use crate::support::{Daemon, Nats};
use crate::{RULES, rules, throughput};

const MINUTES: u32 = 30;
const MINUTE: Duration = Duration::from_secs(60);

pub fn rate(text: &str) -> f64 {
    let rate = text.parse().ok().filter(|rate: &f64| rate.is_finite() && *rate >= 1.0);
    rate.unwrap_or_else(|| panic!("soak={text}: expected records a second, as in soak=100000"))
}

/// Records a second, when they come in equal shares.
async fn capacity(loads: &[Load]) -> f64 {
    let mut seconds_for_one_of_each = 0.0;
    for load in loads {
        seconds_for_one_of_each += 1.0 / throughput::sentinel(Transport::Http, load, &rules(RULES)).await.a_second();
    }
    loads.len() as f64 / seconds_for_one_of_each
}

/// With no rate, at half of what it can take.
pub async fn run(rate: Option<f64>) {
    let loads = [Kind::Logs, Kind::Spans, Kind::Metrics].map(|kind| kind.load(Shape::default()));
    let rate = match rate {
        Some(rate) => rate,
        None => capacity(&loads).await / 2.0,
    };
    let nats = Nats::start().await;
    let daemon = Daemon::start(Some(&nats), &rules(RULES)).await;
    println!("soak: {MINUTES} minutes at {rate:.0} records a second");
    let pace = Some(rate / loads.len() as f64);
    let sending = join_all(loads.iter().map(|load| flood(&daemon.http, Transport::Http, load, MINUTE * MINUTES, pace)));
    let watching = async {
        let (began, mut before) = (tokio::time::Instant::now(), 0);
        for minute in 1..=MINUTES {
            tokio::time::sleep_until(began + MINUTE * minute).await;
            let processed = daemon.metric("signals_processed_total").await;
            println!(
                "  minute {minute:2}: {} records a second; sentinel {:.0} MB resident, {:.1} MB on disk; \
                 nats-server {:.0} MB resident, {:.0} MB on disk",
                (processed - before) / MINUTE.as_secs(),
                megabytes(&daemon.process, "VmRSS:"),
                bytes_on_disk(&daemon.path("data")) as f64 / 1e6,
                megabytes(&nats.process, "VmRSS:"),
                bytes_on_disk(nats.dir.path()) as f64 / 1e6,
            );
            before = processed;
        }
    };
    let (sent, ()) = tokio::join!(sending, watching);
    let records: u64 = sent.iter().map(|sent| sent.records).sum();
    daemon.until_processed(records).await;
    let (peak, dropped) = (megabytes(&daemon.process, "VmHWM:"), daemon.metric("signals_dropped").await);
    println!("  all {records} acknowledged records reached detection; {dropped} counted as dropped; peak {peak:.0} MB");
}
