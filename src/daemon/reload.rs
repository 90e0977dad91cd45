//! SIGHUP: takes the new settings whole, or keeps the old ones, and has either recorded.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use tokio::sync::watch;

use super::{Shared, supervisor};
use crate::agents::Council;
use crate::bus::Report;
use crate::detect::Clock;
use crate::respond::SharedDetector;
use crate::settings::{BadSettings, Settings};
use crate::signal::clip;

/// The sections that are read at the start only.
const NEED_RESTART: [&str; 11] = [
    "data_dir",
    "listen",
    "nats",
    "redact",
    "tail",
    "journal",
    "scrape",
    "probe",
    "history",
    "kubernetes",
    "telemetry",
];
const MAX_DETAILS: usize = 100;

pub struct Reloader {
    pub shared: Shared,
    pub load: Box<dyn Fn() -> Result<Settings, BadSettings>>,
    pub applied: watch::Sender<Arc<Settings>>,
    pub detectors: BTreeMap<u16, SharedDetector>,
    /// On the node that responds.
    pub council: Option<watch::Sender<Arc<Council>>>,
}

impl Reloader {
    pub async fn reload(&self) {
        supervisor::reloading();
        let (ok, details) = match self.apply().await {
            Ok(changes) => (true, changes),
            Err(error) => (false, error.downcast::<BadSettings>().map_or_else(|it| vec![format!("{it:#}")], |it| it.0)),
        };
        let fit = |detail: &String| clip(&self.shared.redactor.text(detail), 400).to_string();
        let details: Vec<String> = details.iter().take(MAX_DETAILS).map(fit).collect();
        if !ok {
            tracing::error!("the old settings stay: {}", details.join("; "));
        }
        self.shared.counters.set_reload_refusal((!ok).then(|| details.join("; ")));
        let bus = self.shared.bus.clone();
        tokio::spawn(async move { bus.report_patiently(&Report::Reloaded { ok, details }).await });
        supervisor::ready();
    }

    async fn apply(&self) -> Result<Vec<String>> {
        let new = (self.load)()?;
        let old = self.applied.borrow().clone();
        if new.secrets_changed(&old) {
            self.shared.redactor.learn(&*new.redactor("", &[])?)?;
        }
        let fresh = self.detectors.keys().map(|_| new.detector(Clock::Live)).collect::<Result<Vec<_>>>()?;
        if let Some(council) = &self.council {
            let memory = council.borrow().memory.clone();
            council.send_replace(new.council(self.shared.redactor.clone(), memory, self.shared.settings.cluster())?);
        }
        for (detector, fresh) in self.detectors.values().zip(fresh) {
            detector.lock().await.reconfigure(fresh);
        }
        for service in new.service.keys() {
            self.shared.door.remember(service);
        }
        let qualify = |change: String| {
            let needs_restart = change.split(['.', ' ']).next().is_some_and(|section| NEED_RESTART.contains(&section));
            if needs_restart { format!("{change}, from the next start") } else { change }
        };
        let changes = new.changes_from(&old).into_iter().map(qualify).collect();
        self.applied.send_replace(Arc::new(new));
        Ok(changes)
    }
}
