//! With several partitions, each sees only its part of a cascade. Here their anomalies meet, and are
//! ordered and named as one detector would have done it.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;

use crate::detect::{Clock, Detector};
use crate::diagnose::diagnose;
use crate::domain::Finding;
use crate::respond::Detection;
use crate::settings::Settings;
use crate::signal::Place;

/// A detector holds its anomalies for five seconds, so another's may come that much later.
pub const GATHER_FOR: Duration = Duration::from_secs(6);

pub async fn arrange(anomalies: Vec<Finding>, detection: &Detection, settings: &Settings) -> Result<Vec<Finding>> {
    let mut by_place = BTreeMap::<Place, Vec<Finding>>::new();
    for finding in anomalies {
        by_place.entry(finding.condition.service.place.clone()).or_default().push(finding);
    }
    let mut arranger = Detector::new(&settings.detect, &BTreeMap::new(), &settings.service, Clock::Live)?;
    let mut arranged = Vec::new();
    for (place, mut findings) in by_place {
        let calls = match findings.iter().filter(|it| it.is_new).map(|it| it.time).max() {
            Some(now) => {
                let (evidence, _) = detection.evidence(&place, None).await;
                let naming =
                    move || (diagnose(&evidence, now).suspects.into_iter().next().map(Box::new), evidence.calls);
                let (first, calls) = tokio::task::spawn_blocking(naming).await?;
                for it in findings.iter_mut().filter(|it| it.is_new) {
                    it.suspect.clone_from(&first);
                }
                calls
            }
            None => detection.calls(&place).await,
        };
        arranged.extend(arranger.arrange(findings, &calls));
    }
    Ok(arranged)
}
