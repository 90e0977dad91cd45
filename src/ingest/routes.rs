//! The paths that senders use, and who may use them.

use std::sync::Arc;

use axum::Router;
use axum::http::{HeaderMap, StatusCode};
use axum::routing::{MethodRouter, post};

use super::formats::prometheus::remote_write::Senders;
use super::listener::ListenSettings;
use super::request::{Memory, Refusal, Room};
use super::{Door, Repositories, WebhookSettings, logs_route, otlp_routes, remote_write_route, signatures, webhooks};
use crate::domain::Secret;
use crate::signal::Kind;

const WEBHOOKS_PATH: &str = "/webhooks/{sender}";

pub struct Receiver {
    pub(super) door: Arc<Door>,
    pub(super) memory: Memory,
    pub(super) max_body_bytes: usize,
    /// These two as the settings have them now.
    pub(super) webhooks: Box<dyn Fn() -> WebhookSettings + Send + Sync>,
    pub(super) repositories: Box<dyn Fn() -> Repositories + Send + Sync>,
    pub(super) token: Option<Secret>,
    /// Whether the webhooks have an address of their own.
    pub(super) webhooks_apart: bool,
    pub(super) remote_writers: Senders,
}

impl Receiver {
    pub fn new(
        door: Arc<Door>,
        listen: &ListenSettings,
        webhooks: impl Fn() -> WebhookSettings + Send + Sync + 'static,
        repositories: impl Fn() -> Repositories + Send + Sync + 'static,
    ) -> Receiver {
        let (max_body_bytes, token) = (listen.max_body_bytes, listen.token.clone());
        Receiver {
            door,
            memory: Memory::new(max_body_bytes),
            max_body_bytes,
            webhooks: Box::new(webhooks),
            repositories: Box::new(repositories),
            token,
            webhooks_apart: listen.webhooks.is_some(),
            remote_writers: Senders::default(),
        }
    }

    /// Any web page can make a browser post to loopback.
    pub(super) fn refuse_browsers(headers: &HeaderMap) -> Result<(), Refusal> {
        if headers.contains_key("origin") {
            let message = "a request from a web page (one with Origin) is refused";
            return Err(Refusal::new(StatusCode::FORBIDDEN, "browser", message));
        }
        Ok(())
    }

    pub(super) fn admit(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        Receiver::refuse_browsers(headers)?;
        if let Some(token) = &self.token {
            signatures::bearer_or_basic(token.expose(), headers).map_err(Refusal::unauthorized)?;
        }
        Ok(())
    }

    /// Refuses overload before any work is spent on the body.
    pub(super) async fn room_for(&self, body: &[u8]) -> Result<Room<'_>, Refusal> {
        self.door.check_room()?;
        self.memory.room_for(body).await
    }

    /// Counts a refusal. Bad data from a sender who was let in is also recorded.
    pub(super) fn note(&self, source: &'static str, mut refusal: Refusal) -> Refusal {
        self.door.counters.refused(refusal.reason);
        match refusal.status {
            StatusCode::SERVICE_UNAVAILABLE | StatusCode::NOT_FOUND => {}
            _ if refusal.of_stranger => self.door.counters.dropped(refusal.reason, 1),
            _ => refusal.message = self.door.reject(source, refusal.reason, &refusal.message),
        }
        refusal
    }
}

pub fn grpc_routes(receiver: Arc<Receiver>) -> Router {
    let services = [(Kind::Log, "logs.v1.Logs"), (Kind::Metric, "metrics.v1.Metrics"), (Kind::Span, "trace.v1.Trace")];
    let router = services.into_iter().fold(Router::new(), |router, (kind, service)| {
        let path = format!("/opentelemetry.proto.collector.{service}Service/Export");
        router.route(&path, post(move |receiver, request| otlp_routes::grpc(kind, receiver, request)))
    });
    router.fallback(otlp_routes::grpc_unknown).with_state(receiver)
}

fn otlp_over_http(kind: Kind) -> MethodRouter<Arc<Receiver>> {
    post(move |receiver, request| otlp_routes::http(kind, receiver, request))
}

/// Each path but the webhooks', with what it takes.
fn telemetry_routes() -> [(&'static str, &'static str, MethodRouter<Arc<Receiver>>); 5] {
    [
        ("/v1/logs", "OTLP logs, as protobuf or JSON", otlp_over_http(Kind::Log)),
        ("/v1/metrics", "OTLP metrics, as protobuf or JSON", otlp_over_http(Kind::Metric)),
        ("/v1/traces", "OTLP spans, as protobuf or JSON", otlp_over_http(Kind::Span)),
        ("/api/v1/write", "Prometheus remote write, 1.0 or 2.0", post(remote_write_route::receive)),
        ("/ingest/logs", "Lines of a log, or a JSON array of them", post(logs_route::receive)),
    ]
}

/// Each path, with what it takes.
pub fn route_descriptions() -> impl Iterator<Item = (&'static str, &'static str)> {
    let webhooks = "A webhook of `github`, `gitlab`, `slack`, `teams`, `alertmanager` or `kubernetes`. \
        `listen.webhooks` moves it";
    telemetry_routes().into_iter().map(|(path, takes, _)| (path, takes)).chain([(WEBHOOKS_PATH, webhooks)])
}

pub fn http_routes(receiver: Arc<Receiver>) -> Router {
    let mut router = Router::new();
    for (path, _, handler) in telemetry_routes() {
        router = router.route(path, handler);
    }
    let router = router.with_state(receiver.clone());
    let router = if receiver.webhooks_apart { router } else { router.merge(webhook_routes(receiver)) };
    let unknown = || async {
        Refusal::new(
            StatusCode::NOT_FOUND,
            "not_found",
            "this port takes POSTs to /v1/logs, /v1/metrics, /v1/traces, /api/v1/write and /ingest/logs; the admin API is on listen.admin",
        )
    };
    router.fallback(unknown)
}

pub fn webhook_routes(receiver: Arc<Receiver>) -> Router {
    Router::new().route(WEBHOOKS_PATH, post(webhooks::receive)).with_state(receiver)
}
