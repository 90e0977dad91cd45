//! Gathers what each part of the daemon knows of its own state.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Json;
use axum::extract::State;

use super::{Api, ApiError};
use crate::clock;
use crate::counters::WatchState;
use crate::domain::IncidentId;
use crate::incident::Cooldown;
use crate::report::{Connection, Cooling, Open, Source, Status};
use crate::signal::Time;

/// Of the open incidents, and of the cooldowns, the newest.
const MAX_LISTED: usize = 1000;

pub async fn status(State(api): State<Arc<Api>>) -> Result<Json<Status>, ApiError> {
    let (detection, unanswered_partitions) = api.detection.status().await;
    let open = api.reader.read(|reader| reader.incidents(true, MAX_LISTED as u32)).await?;
    let cooldowns = api.reader.read(|reader| reader.cooldowns()).await?;
    let silences = api.reader.read(|reader| reader.silences()).await?;
    let now = clock::now();
    let counted = api.counters.processed_by_source();
    let source =
        |(name, last): (&String, &Time)| (name.clone(), Source { last: *last, signals: counted.get(name).copied() });
    let sources = detection.sources.iter().map(source).collect();
    Ok(Json(Status {
        now,
        paused: api.counters.paused.get() != 0,
        autonomy: api.council().autonomy,
        sources,
        drops: api.counters.drops(),
        connections: connections(&api),
        detection,
        unanswered_partitions,
        queue: Open::in_order(&open),
        cooldowns: cooling(cooldowns, now),
        silences: silences.all.into_values().filter(|silence| silence.until > now).collect(),
    }))
}

fn connections(api: &Api) -> Vec<Connection> {
    let connection = |name: &str, ok: bool, detail: &str| Connection { name: name.into(), ok, detail: detail.into() };
    let bus = &api.health.bus;
    let can_write = api.counters.audit_failing.get() == 0;
    let mut all = vec![connection("audit log", can_write, if can_write { "writable" } else { "cannot be written" })];
    all.push(match bus.nats() {
        Some(_) => connection("nats", bus.is_ready(), if bus.is_ready() { "connected" } else { "not connected" }),
        None => connection("bus", true, "embedded"),
    });
    all.push(match api.counters.reload_refusal() {
        Some(why) => {
            connection("settings", false, &format!("the last reload was refused, so the old ones stay: {why}"))
        }
        None => connection("settings", true, "in force"),
    });
    all.extend(api.counters.watch().map(|state| match state {
        WatchState::Complete => connection("kubernetes", true, "watched"),
        WatchState::Failing(problem) => connection("kubernetes", false, &api.redactor.text(&problem)),
    }));
    for (name, outcome) in api.counters.last_notified() {
        all.push(connection(&format!("notify.{name}"), outcome == "sent", &format!("its last message was {outcome}")));
    }
    all
}

/// An incident has a cooldown for each way in which it could come back. People think of them as one.
fn cooling(cooldowns: Vec<Cooldown>, now: Time) -> Vec<Cooling> {
    let mut by_incident = BTreeMap::<IncidentId, Cooling>::new();
    for Cooldown { until, incident, held, .. } in cooldowns.into_iter().filter(|cooldown| cooldown.until > now) {
        let service = incident.service.clone();
        let rule = incident.rule.clone();
        let new = Cooling { incident: incident.id, service, rule, until, held: 0 };
        let known = by_incident.entry(new.incident).or_insert(new);
        known.until = known.until.max(until);
        known.held += held.len();
    }
    by_incident.into_values().rev().take(MAX_LISTED).collect()
}
