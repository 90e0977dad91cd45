//! Keeps the notifiers, the heartbeat and the KPI gauges running.

use std::time::Duration;

use anyhow::Result;
use tokio_util::sync::CancellationToken;

use super::{Shared, Stage};
use crate::notify::{self, Context};
use crate::report::Kpis;
use crate::store::Entry;

const PAGE: u32 = 256;
const KPI_PAUSE: Duration = Duration::from_secs(1);

/// Starts them again after each reload. Their places in the log are stored, so nothing is lost by that.
pub async fn notify(mut shared: Shared, context: Context, stop: CancellationToken) -> Result<()> {
    while !stop.is_cancelled() {
        let settings = shared.current.borrow_and_update().clone();
        let mut stage = Stage::default();
        for (name, destination) in &settings.notify {
            stage.spawn(notify::follow(name.clone(), destination.clone(), context.clone(), stage.stop.clone()));
        }
        if let Some(heartbeat) = settings.heartbeat.clone() {
            let health = shared.health.clone();
            stage.spawn(notify::heartbeat(heartbeat, move || health.why_not_ready().is_none(), stage.stop.clone()));
        }
        tokio::select! {
            Ok(()) = shared.current.changed() => {}
            () = stop.cancelled() => {}
        }
        stage.finish().await?;
    }
    Ok(())
}

/// Reads the whole log once, in the background, and then follows it.
pub async fn keep_kpis(mut context: Context) -> Result<()> {
    let mut kpis = Kpis::default();
    let mut next = 0;
    loop {
        let entries = context.reader.read(move |reader| reader.entries(next, PAGE)).await.unwrap_or_default();
        for event in entries.iter().filter_map(Entry::event) {
            kpis.add(&event);
        }
        next = entries.last().map_or(next, |last| last.seq + 1);
        if entries.len() < PAGE as usize {
            context.counters.set_kpis(kpis.gauges());
            tokio::time::sleep(KPI_PAUSE).await;
            if context.log_size.wait_for(|size| *size > next).await.is_err() {
                return Ok(());
            }
        }
    }
}
