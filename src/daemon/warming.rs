//! Learns baselines from `[history.prometheus]`, with a detector of its own whose Findings go nowhere.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::Shared;
use crate::clock;
use crate::detect::{Clock, History};
use crate::ingest::history::{HistorySink, PrometheusSettings};
use crate::respond::SharedDetector;

const FIRST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);

fn learn(shared: &Shared, source: &PrometheusSettings, stop: &CancellationToken) -> Result<History> {
    let mut detector = shared.settings.detector(Clock::Replay)?;
    let mut findings = Vec::new();
    let reader = HistorySink {
        redactor: &shared.redactor,
        service: "",
        progress: &|_| {},
        each: &mut |batch| {
            detector.observe(batch, &mut findings);
            findings.clear();
            Ok(())
        },
    };
    source.query(clock::now())?.read(&Handle::current(), stop, reader)?;
    Ok(detector.into_history())
}

pub async fn warm(shared: Shared, detectors: BTreeMap<u16, SharedDetector>, stop: CancellationToken) -> Result<()> {
    let Some(source) = shared.settings.history.prometheus.clone() else { return Ok(()) };
    let mut cold = Vec::new();
    for (partition, detector) in detectors {
        if detector.lock().await.wants_history() {
            cold.push((partition, detector));
        }
    }
    let mut pause = FIRST_PAUSE;
    while !cold.is_empty() {
        let own = shared.clone();
        let source = source.clone();
        let stop = stop.clone();
        match tokio::task::spawn_blocking(move || learn(&own, &source, &stop)).await? {
            Ok(mut history) => {
                let services = history.services();
                for (partition, detector) in cold.drain(..) {
                    let share = history.take_partition(partition, shared.bus.partitions());
                    detector.lock().await.learn_from(share, clock::now());
                }
                tracing::info!("history.prometheus: learned the baselines of {services} services");
            }
            Err(error) => {
                shared.door.reject_unanswered("history", &format!("{error:#}; it will be tried again"));
                tokio::time::sleep(pause).await;
                pause = LONGEST_PAUSE.min(pause * 2);
            }
        }
    }
    Ok(())
}
