//! What the daemon counts about itself. Whatever is dropped is counted here, with its reason.

mod openmetrics;
mod table;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use prometheus_client::metrics::{counter::Counter, gauge::Gauge};

use crate::domain::ObjectiveStatus;
pub use table::{METRICS, Metric};

/// An injected Signal names its own source.
const MAX_SOURCES: usize = 100;

#[derive(Debug, Default)]
pub struct Counters {
    pub received: Counter,
    processed: Counter,
    pub findings: Counter,
    pub audit_entries: Gauge,
    pub audit_failing: Gauge,
    pub paused: Gauge,
    state: Mutex<State>,
}

/// The metrics that have labels, and what only `sentinel status` shows.
#[derive(Debug, Default)]
struct State {
    dropped: BTreeMap<&'static str, u64>,
    refused: BTreeMap<&'static str, u64>,
    skipped: BTreeMap<&'static str, u64>,
    thinking_microseconds: BTreeMap<&'static str, u64>,
    open_incidents: BTreeMap<&'static str, u64>,
    /// By destination and outcome.
    notifications: BTreeMap<(String, &'static str), u64>,
    notify_lag: BTreeMap<String, u64>,
    kpis: BTreeMap<&'static str, f64>,
    /// By partition, those that have a budget to show.
    objectives: BTreeMap<u16, Vec<ObjectiveStatus>>,
    processed_by_source: BTreeMap<String, u64>,
    last_notified: BTreeMap<String, &'static str>,
    reload_refusal: Option<String>,
    watch: Option<WatchState>,
}

/// How the watch of Kubernetes stands.
#[derive(Debug, Clone)]
pub enum WatchState {
    Complete,
    /// With what it cannot see.
    Failing(String),
}

/// A metric, for the reference.
#[derive(Debug)]
pub struct Description {
    /// As it is scraped.
    pub name: String,
    /// `counter` or `gauge`.
    pub kind: &'static str,
    pub labels: &'static [&'static str],
    pub help: &'static str,
}

pub fn descriptions() -> Vec<Description> {
    let describe = |metric: &Metric| {
        let (suffix, kind) = if metric.is_counter() { ("_total", "counter") } else { ("", "gauge") };
        Description { name: format!("{}{suffix}", metric.name), kind, labels: metric.labels, help: metric.help }
    };
    METRICS.iter().map(describe).collect()
}

impl Counters {
    pub fn new() -> Counters {
        let counters = Counters::default();
        counters.dropped("malformed", 0);
        counters
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn process(&self, source: &str, signals: usize) {
        self.processed.inc_by(signals as u64);
        let by_source = &mut self.state().processed_by_source;
        if let Some(count) = by_source.get_mut(source) {
            *count += signals as u64;
        } else if by_source.len() < MAX_SOURCES {
            by_source.insert(source.into(), signals as u64);
        }
    }

    pub fn processed_by_source(&self) -> BTreeMap<String, u64> {
        self.state().processed_by_source.clone()
    }

    pub fn dropped(&self, reason: &'static str, count: u64) {
        *self.state().dropped.entry(reason).or_default() += count;
    }

    pub fn refused(&self, reason: &'static str) {
        *self.state().refused.entry(reason).or_default() += 1;
    }

    pub fn skipped(&self, reason: &'static str, count: u64) {
        if count > 0 {
            *self.state().skipped.entry(reason).or_default() += count;
        }
    }

    /// All that was dropped, refused or skipped, by reason.
    pub fn drops(&self) -> BTreeMap<String, u64> {
        let state = self.state();
        let mut drops = BTreeMap::new();
        for (how, counts) in [("dropped", &state.dropped), ("refused", &state.refused), ("skipped", &state.skipped)] {
            for (reason, count) in counts.iter().filter(|(_, count)| **count > 0) {
                drops.insert(format!("{how}: {reason}"), *count);
            }
        }
        drops
    }

    pub fn set_kpis(&self, figures: Vec<(&'static str, f64)>) {
        self.state().kpis.extend(figures);
    }

    pub fn set_objectives(&self, partition: u16, objectives: &[ObjectiveStatus]) {
        let with_budget = objectives.iter().filter(|objective| objective.budget_left.is_some()).cloned().collect();
        self.state().objectives.insert(partition, with_budget);
    }

    pub fn set_watch<E: Display>(&self, outcome: Result<(), E>) {
        self.state().watch = Some(match outcome {
            Ok(()) => WatchState::Complete,
            Err(error) => WatchState::Failing(format!("{error:#}")),
        });
    }

    /// `None` if there is no watch.
    pub fn watch(&self) -> Option<WatchState> {
        self.state().watch.clone()
    }

    pub fn thought(&self, stage: &'static str, time: Duration) {
        *self.state().thinking_microseconds.entry(stage).or_default() += time.as_micros() as u64;
    }

    pub fn set_incidents(&self, phase: &'static str, count: usize) {
        self.state().open_incidents.insert(phase, count as u64);
    }

    pub fn notified(&self, destination: &str, outcome: &'static str) {
        let mut state = self.state();
        *state.notifications.entry((destination.to_string(), outcome)).or_default() += 1;
        state.last_notified.insert(destination.into(), outcome);
    }

    /// For each destination, what came of its last message.
    pub fn last_notified(&self) -> BTreeMap<String, &'static str> {
        self.state().last_notified.clone()
    }

    pub fn set_reload_refusal(&self, why: Option<String>) {
        self.state().reload_refusal = why;
    }

    /// Why the last reload was refused, if it was.
    pub fn reload_refusal(&self) -> Option<String> {
        self.state().reload_refusal.clone()
    }

    pub fn set_notify_lag(&self, destination: &str, entries: u64) {
        self.state().notify_lag.insert(destination.into(), entries);
    }

    pub fn forget_notify_lag(&self, destination: &str) {
        let mut state = self.state();
        state.notify_lag.remove(destination);
        state.last_notified.remove(destination);
    }
}
