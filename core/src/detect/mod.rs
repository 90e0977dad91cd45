//! Turns Signals into Findings, and answers checks and requests for evidence. No I/O, and no clock
//! but the times that it is given.

mod alarms;
mod alert_watch;
mod cluster;
mod concerns;
mod count_watch;
mod deploys;
mod detectors;
mod history;
mod level_watch;
mod memory;
mod objectives;
mod overview;
mod partition;
mod questions;
mod room;
mod rule;
mod services;
mod setback;
mod settings;
mod skew;
mod snapshot;
mod status;
mod upkeep;
mod watches;

use std::collections::BTreeMap;
use std::time::Duration;

use crate::domain::{Call, Catalog, Deploy, Finding};
use crate::signal::{Batch, Kind, Level, MetricType, Place, Record, ServiceId, SpanKind, Time};
use crate::system::setback::Setback;
use crate::system::{Arrival, Budget, Intake, Measures, Outline, Parts, Whole, hash_attributes};
use alarms::Reporter;
pub use detectors::BuiltIn;
pub use history::History;
pub use memory::Memory;
use memory::ServiceMemory;
pub use objectives::{ObjectiveSettings, Objectives};
use room::Room;
pub use rule::RuleSettings;
use services::is_telemetry;
pub use settings::DetectSettings;
use skew::{Ages, Freshness};
pub use snapshot::Slice;
use watches::Rules;

/// For this long, a new service takes over its series from an elder of its name.
const INHERIT_FOR: Duration = Duration::from_secs(3600);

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
    service: &'a ServiceId,
    resource_hash: u64,
    admitted: Vec<bool>,
    usage_kept: Duration,
}

#[derive(Default)]
struct Skipped {
    unreadable: u64,
    too_old: u64,
    services_shed: u64,
    series_shed: u64,
    templates_shed: u64,
    objects_refused: u64,
}

pub struct Detector {
    settings: DetectSettings,
    clock: Clock,
    rules: Rules,
    measures: Measures,
    objectives: Objectives,
    /// On deploys, until they are taken.
    verdicts: Vec<Deploy>,
    catalog: Catalog,
    declared_calls: Vec<Call>,
    /// By place, what each service calls, as of the last pruning.
    callees: BTreeMap<Place, BTreeMap<String, Vec<String>>>,
    memory: Memory,
    saving: snapshot::Saving,
    room: Room,
    skipped: Skipped,
    judged_at: Time,
    pruned_at: Time,
    pruning: upkeep::Pruning,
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
            measures: Measures::default(),
            objectives: Objectives::default(),
            verdicts: Vec::new(),
            catalog: catalog.clone(),
            declared_calls: Call::declared(catalog).collect(),
            callees: BTreeMap::new(),
            memory: Memory::default(),
            saving: Default::default(),
            room: Room::default(),
            skipped: Skipped::default(),
            judged_at: Time::UNSET,
            pruned_at: Time::UNSET,
            pruning: upkeep::Pruning::default(),
            setback: Setback::default(),
            warned_of_clocks_at: Time::UNSET,
            warned_of_age_at: Time::UNSET,
            scratch: Vec::new(),
        })
    }

    pub fn measuring(self, measures: Measures) -> Detector {
        Detector { measures, ..self }
    }

    pub fn holding_to(self, objectives: Objectives) -> Detector {
        Detector { objectives, ..self }
    }

    /// The deploys that have been judged since the last call.
    pub fn take_verdicts(&mut self) -> Vec<Deploy> {
        std::mem::take(&mut self.verdicts)
    }

    pub fn remembering(self, mut memory: Memory) -> Detector {
        for service in memory.services.values_mut() {
            service.watches.index();
            service.model.metrics.reconsider(&self.settings.anomalies.ignore_metrics);
            for about in service.model.migrate() {
                service.alarms.adopt(BuiltIn::Span, about, memory.now);
            }
        }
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
        if batch.kind == Kind::Event {
            self.overhear_events(batch);
        }
        if batch.kind == Kind::Object {
            let (unreadable, refused) = self.memory.observe_objects(batch);
            self.skipped.unreadable += unreadable;
            self.skipped.objects_refused += refused;
            return;
        }
        self.saving.before_a_change_to(batch.service, &mut self.memory);
        let (id, told) = (self.admit(batch), out.len());
        if batch.kind == Kind::Metric {
            self.inherit_series(&id, batch);
        }
        let wholes = self.join_histograms(&id, batch);
        self.observe_records(&id, batch, &wholes, out);
        if batch.kind == Kind::Alert {
            batch.records().flatten().for_each(|record| self.observe_alert(&id, batch, &record, out));
        }
        self.settle_room();
        self.place_findings(&mut out[told..]);
    }

    /// While an alert fires, it stays with the service that it first joined, or its end would be another's.
    fn observe_alert(&mut self, id: &ServiceId, batch: &Batch, record: &Record, out: &mut Vec<Finding>) {
        if alert_watch::is_a_heartbeat(record) {
            return;
        }
        let has_it = |(_, memory): &(&ServiceId, &ServiceMemory)| memory.watches.has_firing_alert(record);
        let stated = batch.place();
        // Before its place was known, it may have joined a service that has since turned out to be elsewhere.
        let has_fingerprint = record.attributes.get("alert.fingerprint").is_some();
        let may_have_it = |(other, memory): &(&ServiceId, &ServiceMemory)| {
            other.place.fits(&stated) || (has_fingerprint && !memory.formerly.is_empty())
        };
        let holder = services::named(&self.memory.services, &id.name)
            .filter(may_have_it)
            .find(has_it)
            .map_or(id, |(holder, _)| holder)
            .clone();
        if let Some(memory) = self.memory.services.get_mut(&holder) {
            let room = &mut self.room.alerts;
            memory.watches.observe_alert(&self.rules, (&holder, batch.received), record, room, out);
        }
    }

    /// A series is known by all of its labels, so one that an elder has learned is this very series.
    fn inherit_series(&mut self, id: &ServiceId, batch: &Batch) {
        let Some(memory) = self.memory.services.get(id) else { return };
        if batch.received.since(memory.known_since) >= INHERIT_FOR {
            return;
        }
        for elder in self.memory.elders(id) {
            let services = &mut self.memory.services;
            let given = services.get_mut(&elder).map(|memory| memory.model.metrics.give_up(batch));
            if let Some((memory, given)) = services.get_mut(id).zip(given) {
                memory.model.metrics.take_over(given);
            }
        }
    }

    /// Prometheus sends a classic histogram as a series for each bucket.
    fn join_histograms<'a>(&mut self, id: &ServiceId, batch: &Batch<'a>) -> Vec<Whole<'a>> {
        if batch.kind == Kind::Metric
            && batch.source == "prometheus"
            && let Some(memory) = self.memory.services.get_mut(id)
        {
            return memory.model.histograms.join(batch, hash_attributes(batch.resource), &mut self.room.histograms);
        }
        Vec::new()
    }

    /// `wholes` are the histograms that the batch's parts have completed.
    fn observe_records<'a>(
        &mut self,
        id: &ServiceId,
        batch: &Batch<'a>,
        wholes: &'a [Whole<'a>],
        out: &mut Vec<Finding>,
    ) {
        let Memory { services, traces, gathering, listening_since, anyone_heard, history, keys, .. } = &mut self.memory;
        let Some(memory) = services.get_mut(id) else { return };
        let ServiceMemory { heard, watches, model, alarms, concerns, deploys, skew, .. } = memory;
        memory.mentioned = batch.received;
        memory.kinds_heard.hear(batch.kind, batch.received);
        let (arrival, room) = (Arrival::of(batch, self.objectives.meters(&id.name)), &mut self.room);
        let pass = Pass {
            batch,
            service: id,
            resource_hash: arrival.sender.resource_hash,
            admitted: self.rules.admitted(batch),
            usage_kept: concerns::usage_kept(self.settings.anomalies.min_history),
        };
        let span_service = if batch.kind == Kind::Span { traces.key_of(batch) } else { 0 };
        let mut ages = Ages::of(batch, self.settings.max_age);
        let (mut is_alive, mut to_review, mut old_time) = (false, Vec::new(), None);
        let mut past = history.of(id);
        let mut observe = |record: &mut Record<'a>| {
            if record.metric_type == MetricType::Part {
                return;
            }
            let freshness = match batch.kind {
                kind if is_telemetry(kind) => ages.judge(record, skew),
                // The time of a state is when it began, which may be long ago; that it is sent means that it holds.
                Kind::Alert => Freshness::Fresh,
                Kind::Event if record.name == "advisory" => Freshness::Fresh,
                _ if record.time < batch.received - self.settings.max_age => Freshness::Old,
                _ => Freshness::Fresh,
            };
            let is_fresh = freshness != Freshness::Old;
            let is_ruled = is_fresh && watches.observe(&self.rules, &pass, record, &mut room.watches, out);
            if let Freshness::Doubtful(doubt) = freshness
                && (is_ruled || batch.kind != Kind::Log || record.level >= Level::Error)
            {
                skew.note_doubt(batch.kind, batch.received, doubt);
            }
            if !is_fresh {
                self.skipped.too_old += 1;
                old_time = Some(record.time);
            }
            match batch.kind {
                Kind::Metric if concerns.observe_metric(&pass, record, is_fresh, &mut room.concerns) => return,
                Kind::Metric => {
                    let mut intake = Intake {
                        measures: &self.measures,
                        ignored: &self.settings.anomalies.ignore_metrics,
                        series_room: &mut room.series,
                        track_room: &mut room.tracks,
                        keys,
                        known_since: if heard.first.is_unset() { batch.received } else { heard.first },
                        past: past.as_deref(),
                    };
                    model.observe_point(record, is_ruled, &arrival, &mut intake);
                }
                Kind::Log => {
                    let parts = Parts::of(record);
                    let is_request = is_fresh && model.observe_line(record, &parts, &arrival, &mut room.tracks);
                    if is_request {
                        concerns.observe_request(&parts, record, batch.received, &mut room.concerns);
                    }
                    // A failed request is judged by its share, and not as an error that comes often.
                    let is_spoken_for = is_ruled || is_request || !is_fresh;
                    model.templates.observe(
                        record,
                        batch.received,
                        is_spoken_for,
                        &mut self.scratch,
                        &mut room.templates,
                    );
                }
                Kind::Span => {
                    let parts = Parts::of(record);
                    if is_fresh {
                        model.observe_span(record, &parts, &arrival, &mut room.tracks);
                    }
                    if is_fresh && record.span_kind == SpanKind::Server {
                        concerns.observe_request(&parts, record, batch.received, &mut room.concerns);
                    }
                    if traces.joins() {
                        Outline::each_of(record, &parts, |outline| traces.observe(span_service, outline, batch));
                    }
                }
                _ => {
                    model.note(batch, record, is_fresh && !is_ruled);
                    if is_fresh {
                        deploys.hear(batch, record, model);
                    }
                    to_review.push((*record, is_fresh && !is_ruled));
                }
            }
            // A failed scrape or probe is news about the service, and not from it.
            is_alive |= is_fresh && !(record.name == "up" && record.value == Some(0.0));
        };
        self.skipped.unreadable += batch.each_record(&mut observe);
        for whole in wholes {
            observe(&mut whole.record());
        }
        if let Some(past) = &mut past {
            model.learn_from(past);
        }
        let mut has_news = std::mem::take(&mut model.metrics.has_news);
        if is_alive && is_telemetry(batch.kind) {
            has_news |= model.presence.is_silent;
            model.presence.hear(heard, batch.kind == Kind::Metric, *listening_since, &arrival);
            if let Some(previous) = model.hear_sender(&id.name, &arrival) {
                deploys.see(&arrival.sender.version, previous, model, batch.received);
            }
            heard.hear(batch.received);
            *anyone_heard = batch.received;
            watches.settle(&self.rules, batch.received, out);
        }
        // The next tick of a slow source may be an hour away.
        if has_news {
            let mut reporter = Reporter { service: id, now: batch.received, settings: &self.settings, out: gathering };
            alarms.update(model, heard, room.series.used(), &mut reporter);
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
        if is_telemetry(batch.kind) && batch.received.since(self.warned_of_age_at) >= setback::WARN_EVERY {
            self.warned_of_age_at = batch.received;
            tracing::warn!(
                "{:?} sent a {} from {time:.0}, which is older than detect.max_age and can open no incident unless its sender keeps step; \
                 unless it is a backlog, check the sender's clock and, for log lines, the `timezone`",
                batch.service_id().to_string(),
                batch.kind
            );
        }
    }

    /// What was passed over since the last call, by reason.
    pub fn take_drops(&mut self) -> [(&'static str, u64); 12] {
        let (take, Skipped { unreadable, too_old, services_shed, series_shed, templates_shed, objects_refused }) =
            (std::mem::take, std::mem::take(&mut self.skipped));
        let Room { series, histograms, tracks, .. } = &mut self.room;
        let series_refused = take(&mut series.refused) + take(&mut histograms.refused) + take(&mut tracks.refused);
        [
            ("service_limit", services_shed),
            ("rule_series_limit", take(&mut self.room.watches.refused)),
            ("series_limit", series_refused),
            ("template_limit", take(&mut self.room.templates.refused)),
            ("span_limit", take(&mut self.memory.traces.refused)),
            ("request_service_limit", take(&mut self.room.concerns.traffic.refused)),
            ("usage_service_limit", take(&mut self.room.concerns.usage.refused)),
            ("object_limit", objects_refused),
            ("series_shed", series_shed),
            ("templates_shed", templates_shed),
            ("unreadable", unreadable),
            ("too_old", too_old),
        ]
    }
}

#[cfg(test)]
pub mod tests;
