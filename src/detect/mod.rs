//! Turns Signals into Findings, and answers checks and requests for evidence. No I/O, and no clock
//! but the times that it is given.

mod alert_watch;
mod anomaly;
mod budget;
mod concerns;
mod count_watch;
mod level_watch;
mod memory;
mod pace;
mod partition;
mod questions;
mod rule;
mod sampler;
mod setback;
mod status;
mod upkeep;
mod watches;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;

use crate::domain::{Call, Catalog, Finding};
use crate::signal::{Batch, Kind, Time};
pub use anomaly::Detector as BuiltIn;
use anomaly::{AnomalySettings, Teller};
pub use anomaly::{Delta, Joiner};
use budget::Budget;
use concerns::Commons;
pub use memory::Memory;
use memory::ServiceMemory;
pub use rule::RuleSettings;
use setback::Setback;
use watches::Rules;

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DetectSettings {
    /// A Signal older than this on arrival is evidence, but never a reason to act.
    #[serde(with = "humantime_serde")]
    max_age: Duration,
    #[serde(with = "humantime_serde")]
    cooldown: Duration,
    max_services: usize,
    max_series: usize,
    max_templates: usize,
    anomalies: AnomalySettings,
}

impl Default for DetectSettings {
    fn default() -> Self {
        DetectSettings {
            max_age: Duration::from_secs(600),
            cooldown: Duration::from_secs(600),
            max_services: 10_000,
            max_series: 100_000,
            max_templates: 20_000,
            anomalies: AnomalySettings::default(),
        }
    }
}

/// Where the detector's time comes from.
#[derive(Debug, Clone, Copy)]
pub enum Clock {
    /// It is ticked several times a second, whenever the bus works.
    Live,
    /// It moves only with the Signals of files.
    Replay,
}

/// What is worked out once for a batch.
struct Pass<'a> {
    batch: &'a Batch<'a>,
    resource_hash: u64,
    admitted: Vec<bool>,
    version: Option<Cow<'a, str>>,
    usage_kept: Duration,
}

#[derive(Default)]
struct Room {
    services: Budget,
    watches: Budget,
    series: Budget,
    templates: Budget,
    concerns: Commons,
}

#[derive(Default)]
struct Skipped {
    unreadable: u64,
    too_old: u64,
    series_shed: u64,
    templates_shed: u64,
}

pub struct Detector {
    settings: DetectSettings,
    clock: Clock,
    rules: Rules,
    catalog: Catalog,
    declared_calls: Vec<Call>,
    memory: Memory,
    room: Room,
    skipped: Skipped,
    judged_at: Time,
    pruned_at: Time,
    setback: Setback,
    warned_of_clocks_at: Time,
    warned_of_age_at: Time,
    scratch: Vec<u8>,
}

impl Detector {
    pub fn new(
        settings: &DetectSettings,
        rules: &BTreeMap<String, RuleSettings>,
        catalog: &Catalog,
        clock: Clock,
    ) -> anyhow::Result<Detector> {
        Ok(Detector {
            settings: settings.clone(),
            clock,
            rules: Rules::new(rules, settings.cooldown)?,
            catalog: catalog.clone(),
            declared_calls: Call::declared(catalog).collect(),
            memory: Memory::default(),
            room: Room::default(),
            skipped: Skipped::default(),
            judged_at: Time::UNSET,
            pruned_at: Time::UNSET,
            setback: Setback::default(),
            warned_of_clocks_at: Time::UNSET,
            warned_of_age_at: Time::UNSET,
            scratch: Vec::new(),
        })
    }

    pub fn remembering(self, memory: Memory) -> Detector {
        Detector { memory, ..self }
    }

    pub fn memory(&self) -> &Memory {
        &self.memory
    }

    pub fn now(&self) -> Time {
        self.memory.now
    }

    pub fn observe(&mut self, batch: &Batch, out: &mut Vec<Finding>) {
        self.tick(batch.received, out);
        self.memory.hear_source(batch);
        let (id, Memory { services, traces, gathering, listening_since, .. }) = (batch.service_id(), &mut self.memory);
        let Some(ServiceMemory { heard, mentioned, kinds_heard, watches, learned, concerns }) =
            self.room.services.entry(services, id.clone(), Default::default)
        else {
            self.room.services.refused += batch.len.saturating_sub(1) as u64;
            return;
        };
        *mentioned = batch.received;
        kinds_heard.hear(batch.kind, batch.received);
        let pass = Pass {
            batch,
            resource_hash: sampler::hash_attributes(batch.resource),
            admitted: self.rules.admitted(batch),
            version: concerns::version_of(batch),
            usage_kept: concerns::usage_kept(self.settings.anomalies.min_history),
        };
        let mut teller = Teller { service: &id, now: batch.received, settings: &self.settings, out: gathering };
        let span_service = if batch.kind == Kind::Span { traces.key_of(batch) } else { 0 };
        let (oldest, mut is_alive, mut to_review) = (batch.received - self.settings.max_age, false, Vec::new());
        let mut old_time = None;
        for record in batch.records() {
            let Ok(record) = record else {
                self.skipped.unreadable += 1;
                continue;
            };
            // An alert's time is when it began, which may be long ago; that it is sent means that it holds.
            let is_fresh = record.time >= oldest || batch.kind == Kind::Alert;
            let is_ruled = is_fresh && watches.observe(&self.rules, &pass, &record, &mut self.room.watches, out);
            if !is_fresh {
                (self.skipped.too_old, old_time) = (self.skipped.too_old + 1, Some(record.time));
            }
            let is_setup = concerns.observe(&pass, &record, is_fresh, &mut self.room.concerns);
            if is_setup {
                continue;
            }
            // A failed scrape or probe is news about the service, and not from it.
            is_alive |= is_fresh && !(record.name == "up" && record.value == Some(0.0));
            match batch.kind {
                Kind::Metric => learned.observe_metric(&pass, &record, is_ruled, &mut self.room.series, &mut teller),
                Kind::Log => learned.templates.observe(
                    &record,
                    batch.received,
                    is_ruled,
                    &mut self.scratch,
                    &mut self.room.templates,
                ),
                Kind::Span => traces.observe(span_service, &record, batch.received),
                _ => {
                    learned.note(batch, &record);
                    to_review.push((record, is_fresh && !is_ruled));
                }
            }
            if batch.kind == Kind::Alert {
                out.extend(watches.observe_alert(&self.rules, batch, &record, &mut self.room.watches));
            }
        }
        if is_alive && matches!(batch.kind, Kind::Log | Kind::Metric | Kind::Span) {
            learned.silence.hear(heard, batch.kind == Kind::Metric, *listening_since, &mut teller);
            heard.hear(batch.received);
            watches.settle(&self.rules, batch.received, out);
        }
        for (record, may_open) in to_review {
            self.memory.review(batch, &record, may_open, &self.catalog, &self.settings);
        }
        if let Some(time) = old_time {
            self.warn_of_age(batch, time);
        }
    }

    /// Old chat and changes are imported on purpose. Old telemetry may be a wrong clock or zone, which hides faults.
    fn warn_of_age(&mut self, batch: &Batch, time: Time) {
        let is_telemetry = matches!(batch.kind, Kind::Log | Kind::Metric | Kind::Span);
        if is_telemetry && batch.received.since(self.warned_of_age_at) >= setback::WARN_EVERY {
            self.warned_of_age_at = batch.received;
            tracing::warn!(
                "{:?} sent a {} from {time:.0}, which is older than detect.max_age and can open no incident; \
                 unless that is a backlog, check the sender's clock and, for log lines, the `timezone`",
                batch.service_id().to_string(),
                batch.kind
            );
        }
    }

    /// What was passed over since the last call, by reason.
    pub fn take_drops(&mut self) -> [(&'static str, u64); 11] {
        let (take, Skipped { unreadable, too_old, series_shed, templates_shed }) =
            (std::mem::take, std::mem::take(&mut self.skipped));
        [
            ("service_limit", take(&mut self.room.services.refused)),
            ("rule_series_limit", take(&mut self.room.watches.refused)),
            ("series_limit", take(&mut self.room.series.refused)),
            ("template_limit", take(&mut self.room.templates.refused)),
            ("span_limit", take(&mut self.memory.traces.refused)),
            ("request_service_limit", take(&mut self.room.concerns.traffic.refused)),
            ("usage_service_limit", take(&mut self.room.concerns.usage.refused)),
            ("series_shed", series_shed),
            ("templates_shed", templates_shed),
            ("unreadable", unreadable),
            ("too_old", too_old),
        ]
    }
}

#[cfg(test)]
pub mod tests;
