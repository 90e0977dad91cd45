//! All that is known of one service.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::histograms::Histograms;
use super::instances::Instances;
use super::metrics::Metrics;
use super::presence::Presence;
use super::templates::Templates;
use super::{Budget, Cadence, Crashes, Meter, Parts, Requests, Sender, format1};
use crate::domain::Note;
use crate::signal::{Batch, Record, Time};

const KEEP_NOTES: Duration = Duration::from_secs(86_400);

/// What is worked out once for a batch.
pub struct Arrival<'a> {
    pub sender: Sender<'a>,
    pub received: Time,
    /// Those of the service's objectives.
    pub meters: &'a [Meter],
}

impl<'a> Arrival<'a> {
    pub fn of(batch: &Batch<'a>, meters: &'a [Meter]) -> Arrival<'a> {
        Arrival { sender: Sender::of(batch), received: batch.received, meters }
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ServiceModel {
    pub instances: Instances,
    pub requests: Requests,
    #[serde(rename = "series")]
    pub metrics: Metrics,
    #[serde(skip)]
    pub histograms: Histograms,
    /// By metric: its counters of unknown things, each added up over its series.
    pub counters: BTreeMap<String, super::metrics::Counter>,
    pub templates: Templates,
    pub crashes: Crashes,
    #[serde(rename = "silence")]
    pub presence: Presence,
    pub(super) notes: VecDeque<Note>,
    #[serde(skip_serializing)]
    pub(super) flows: BTreeMap<String, format1::Flow>,
}

impl ServiceModel {
    #[inline]
    pub fn observe_span(&mut self, span: &Record, parts: &Parts, arrival: &Arrival, room: &mut Budget) {
        self.requests.observe_span(span, parts, arrival, room);
    }

    /// Returns whether the line tells of a request, as an access log's does.
    #[inline]
    pub fn observe_line(&mut self, line: &Record, parts: &Parts, arrival: &Arrival, room: &mut Budget) -> bool {
        self.requests.observe_line(line, parts, arrival, room)
    }

    /// Brings it up to `now`. Others were last heard at `anyone_heard`, so up to then its own silence is real.
    pub fn advance(&mut self, heard: &Cadence, listening_since: Time, anyone_heard: Time, now: Time) {
        self.presence.advance(heard, listening_since, now);
        // One that reports by the clock and does not is silent, which says more than that its requests have stopped.
        let heard_to = if self.presence.has_metrics || self.presence.may_end { heard.last } else { anyone_heard };
        self.requests.advance(heard_to, listening_since);
        for counter in self.counters.values_mut() {
            counter.throughput.advance(counter.heard.last, counter.heard.gap_or_assumed(), listening_since);
        }
        self.metrics.advance(heard.last);
        self.templates.advance(heard.last, now);
    }

    pub fn prune(&mut self, heard: &Cadence, now: Time) {
        self.instances.prune(heard.last);
        self.requests.prune(now);
        self.crashes.prune(now);
        self.counters.retain(|_, counter| now.since(counter.heard.last) < KEEP_NOTES);
        self.notes.retain(|note| now.since(note.time) < KEEP_NOTES);
    }
}
