//! What each role says of itself, and the routes that anyone may ask.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use tokio_util::sync::CancellationToken;

use super::ApiError;
use crate::bus::Bus;
use crate::counters::Counters;

pub struct Health {
    pub bus: Bus,
    counters: Arc<Counters>,
    stop: CancellationToken,
    roles: Mutex<RoleStates>,
}

#[derive(Default)]
struct RoleStates {
    unread_partitions: BTreeSet<u16>,
    /// `None` on a node that does not respond.
    responding: Option<bool>,
    loop_has_turned: bool,
}

impl Health {
    pub fn new(bus: Bus, counters: Arc<Counters>, stop: CancellationToken) -> Health {
        Health { bus, counters, stop, roles: Mutex::default() }
    }

    fn roles(&self) -> MutexGuard<'_, RoleStates> {
        self.roles.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn set_reading(&self, partition: u16, is_reading: bool) {
        let unread = &mut self.roles().unread_partitions;
        if is_reading {
            unread.remove(&partition);
        } else {
            unread.insert(partition);
        }
    }

    pub fn set_responding(&self, is_responding: bool) {
        self.roles().responding = Some(is_responding);
    }

    pub fn turn_loop(&self) {
        self.roles().loop_has_turned = true;
    }

    /// Since the last call. True on a node that has no loop.
    pub fn loop_has_turned(&self) -> bool {
        let mut roles = self.roles();
        std::mem::take(&mut roles.loop_has_turned) || roles.responding.is_none()
    }

    /// Why it is not ready.
    pub fn why_not_ready(&self) -> Option<&'static str> {
        let roles = self.roles();
        let reasons = [
            (self.stop.is_cancelled(), "stopping"),
            (!roles.unread_partitions.is_empty(), "detection cannot read the bus"),
            (roles.responding == Some(false), "the responder is waiting for the bus"),
            (!self.bus.is_ready(), "the bus is not available"),
            (self.counters.audit_failing.get() != 0, "the audit log cannot be written"),
        ];
        reasons.into_iter().find(|(applies, _)| *applies).map(|(_, why)| why)
    }
}

/// All that a node serves if it does not respond.
pub fn open_routes(health: Arc<Health>) -> Router {
    let unknown = |State(health): State<Arc<Health>>| async move {
        let hint = if health.roles().responding.is_none() { " on this node; the API is on the responder" } else { "" };
        ApiError(StatusCode::NOT_FOUND, format!("there is no such route{hint}"))
    };
    Router::new()
        .route("/healthz", get(|| async { "ok\n" }))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics))
        .fallback(unknown)
        .with_state(health)
}

async fn ready(State(health): State<Arc<Health>>) -> (StatusCode, String) {
    match health.why_not_ready() {
        Some(why) => (StatusCode::SERVICE_UNAVAILABLE, format!("{why}\n")),
        None => (StatusCode::OK, "ready\n".into()),
    }
}

async fn metrics(State(health): State<Arc<Health>>) -> Result<Response, ApiError> {
    let text = health.counters.render().map_err(anyhow::Error::from)?;
    Ok(([("content-type", "application/openmetrics-text; version=1.0.0; charset=utf-8")], text).into_response())
}
