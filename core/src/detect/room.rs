//! Keeps what detection holds within its limits, at the cost of those that hold the most.

use std::time::Duration;

use super::concerns::SharedRoom;
use super::{Budget, Detector, ServiceMemory};
use crate::signal::ServiceId;

/// A service that has reported for this long is no job that ran once.
const STEADY_AFTER: Duration = Duration::from_secs(120);

/// A track takes about as much memory as so many series.
const SERIES_A_TRACK: usize = 5;

#[derive(Default)]
pub(super) struct Room {
    /// Shared among each rule of each service.
    pub watches: Budget,
    pub alerts: Budget,
    pub series: Budget,
    /// Those that come in parts.
    pub histograms: Budget,
    /// The requests of each operation, instance, version and callee. Metrics cannot crowd them out.
    pub tracks: Budget,
    pub templates: Budget,
    pub concerns: SharedRoom,
}

impl ServiceMemory {
    pub(super) fn is_firing(&self) -> bool {
        self.watches.is_firing() || !self.alarms.is_empty() || self.concerns.is_troubled()
    }
}

impl Detector {
    pub(super) fn count_room(&mut self) {
        let room = &mut self.room;
        let all = self.memory.services.values();
        room.concerns.count(all.clone().map(|memory| &memory.concerns));
        room.watches.count(self.settings.max_series, all.clone().flat_map(|memory| memory.watches.sizes()));
        room.alerts.count(self.settings.max_series, all.clone().map(|memory| memory.watches.alert_count()));
        room.series.count(self.settings.max_series, all.clone().map(|memory| memory.model.metrics.count()));
        room.histograms.count(self.settings.max_series, all.clone().map(|memory| memory.model.histograms.count()));
        room.tracks
            .count(self.settings.max_series / SERIES_A_TRACK, all.clone().flat_map(|it| it.model.requests.sizes()));
        room.templates.count(self.settings.max_templates, all.map(|memory| memory.model.templates.len()));
    }

    /// Pays back what the smaller holders took beyond a limit.
    #[inline]
    pub(super) fn settle_room(&mut self) {
        let (room, services, skipped) = (&mut self.room, &mut self.memory.services, &mut self.skipped);
        if room.watches.is_overdrawn() {
            let level = room.watches.level(services.values().flat_map(|memory| memory.watches.sizes()));
            room.watches.refused += services.values_mut().map(|it| it.watches.shed_series(level)).sum::<u64>();
        }
        if room.alerts.is_overdrawn() {
            let level = room.alerts.level(services.values().map(|memory| memory.watches.alert_count()));
            for memory in services.values_mut() {
                memory.watches.shed_alerts(level);
            }
        }
        if room.series.is_overdrawn() {
            let level = room.series.level(services.values().map(|memory| memory.model.metrics.count()));
            let now = self.memory.now;
            skipped.series_shed += services.values_mut().map(|it| it.model.metrics.shed(level, now)).sum::<u64>();
        }
        if room.histograms.is_overdrawn() {
            let level = room.histograms.level(services.values().map(|memory| memory.model.histograms.count()));
            skipped.series_shed += services.values_mut().map(|it| it.model.histograms.shed(level)).sum::<u64>();
        }
        if room.tracks.is_overdrawn() {
            let level = room.tracks.level(services.values().flat_map(|memory| memory.model.requests.sizes()));
            skipped.series_shed += services.values_mut().map(|it| it.model.requests.shed(level)).sum::<u64>();
        }
        if room.templates.is_overdrawn() {
            let level = room.templates.level(services.values().map(|memory| memory.model.templates.len()));
            skipped.templates_shed += services.values_mut().map(|it| it.model.templates.shed(level)).sum::<u64>();
        }
    }

    /// A newcomer always gets in. The healthy go first; of those, the ones that reported only briefly; of those,
    /// the ones that were mentioned longest ago.
    pub(super) fn make_room_for_a_service(&mut self) {
        let limit = self.settings.max_services;
        let services = &mut self.memory.services;
        if services.len() < limit {
            return;
        }
        let worth = |(id, memory): (&ServiceId, &ServiceMemory)| {
            let is_steady = memory.heard.last.since(memory.heard.first) >= STEADY_AFTER;
            (
                (memory.is_firing(), is_steady || memory.ledgers.has_counts() || self.catalog.contains_key(&id.name)),
                memory.mentioned,
                id.clone(),
            )
        };
        let mut ranked: Vec<_> = services.iter().map(worth).collect();
        ranked.sort_unstable();
        let needed = services.len() + 1 - limit.max(1);
        let cheapest = ranked.first().map(|first| first.0);
        // Some more of the same worth, so that this is not done for each newcomer.
        let spare = ranked.iter().take(limit / 50).filter(|it| Some(it.0) == cheapest).count();
        for (.., id) in ranked.into_iter().take(needed.max(spare)) {
            services.remove(&id);
            self.skipped.services_shed += 1;
        }
        self.count_room();
    }
}

#[cfg(test)]
mod tests;
