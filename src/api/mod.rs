//! The admin address: health and metrics for anyone, and `/api/v1` for whoever has a token.

mod access;
mod calls;
mod deploys;
mod health;
mod incidents;
mod mcp;
mod memory;
pub mod openapi;
mod reports;
mod services;
mod silences;
mod status;
mod streams;

use std::fmt::Display;
use std::sync::Arc;

use axum::body::to_bytes;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::middleware;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use bytes::Bytes;
use tokio::sync::{broadcast, watch};
use tokio_util::sync::CancellationToken;

pub use access::{Access, TokenSettings};
pub use calls::Run;
pub use health::{Health, open_routes};
pub use mcp::OWN_TOOLS;

use crate::agents::Council;
use crate::counters::Counters;
use crate::ingest::Door;
use crate::respond::{Detection, Mailbox, Order};
use crate::signal::Redactor;
use crate::store::SharedReader;

const MAX_REJECTION_BYTES: usize = 64 << 10;

pub struct Api {
    pub access: Access,
    pub mailbox: Mailbox,
    pub council: watch::Receiver<Arc<Council>>,
    pub detection: Detection,
    pub door: Arc<Door>,
    pub reader: SharedReader,
    pub log_size: watch::Receiver<u64>,
    /// Batches as detection sees them, on a node that detects.
    pub signals: Option<broadcast::Sender<Bytes>>,
    pub redactor: Arc<Redactor>,
    pub counters: Arc<Counters>,
    pub health: Arc<Health>,
    pub stop: CancellationToken,
}

impl Api {
    fn council(&self) -> Arc<Council> {
        self.council.borrow().clone()
    }
}

struct ApiError(StatusCode, String);

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        (self.0, Json(serde_json::json!({"error": self.1}))).into_response()
    }
}

impl From<anyhow::Error> for ApiError {
    fn from(error: anyhow::Error) -> ApiError {
        ApiError(StatusCode::INTERNAL_SERVER_ERROR, format!("{error:#}"))
    }
}

fn bad_request(problem: impl Display) -> ApiError {
    ApiError(StatusCode::BAD_REQUEST, format!("{problem:#}"))
}

/// axum refuses a bad query, path or body in plain text. This gives those the shape of every other error.
async fn rejection_as_json(response: Response) -> Response {
    let status = response.status();
    let is_plain = response.headers().get(CONTENT_TYPE).is_some_and(|it| it.as_bytes().starts_with(b"text/plain"));
    if !(status.is_client_error() && is_plain) {
        return response;
    }
    let text = to_bytes(response.into_body(), MAX_REJECTION_BYTES).await.unwrap_or_default();
    ApiError(status, String::from_utf8_lossy(&text).into_owned()).into_response()
}

pub fn routes(api: Api) -> Router {
    let api = Arc::new(api);
    let order = |order| post(move |api, caller, body| incidents::order(api, caller, order, body));
    let guarded = Router::new()
        .route("/incidents", get(incidents::list).post(incidents::inject))
        .route("/incidents/{id}", get(incidents::show))
        .route("/incidents/{id}/{verb}", post(incidents::order_on_incident))
        .route("/incidents/{id}/run", post(incidents::run))
        .route("/deploys", post(deploys::mark))
        .route("/deploys/{service}", get(deploys::show))
        .route("/incidents/{id}/exchanges", get(memory::exchanges))
        .route("/incidents/{id}/report", get(reports::report))
        .route("/incidents/{id}/exhibits", get(reports::exhibits))
        .route("/openapi.json", get(openapi::serve))
        .route("/status", get(status::status))
        .route("/services", get(services::list))
        .route("/services/{name}", get(services::show))
        .route("/memory", get(memory::search))
        .route("/memory/{id}/forget", post(memory::forget))
        .route("/silences", get(silences::list).post(silences::add))
        .route("/silences/{id}/remove", post(silences::remove))
        .route("/pause", order(Order::Pause))
        .route("/resume", order(Order::Resume))
        .route("/audit/rotate-key", order(Order::RotateKey))
        .route("/events", get(streams::events))
        .route("/signals", get(streams::signals))
        .route_layer(middleware::map_response(rejection_as_json));
    Router::new()
        .nest("/api/v1", guarded)
        .nest_service("/mcp", mcp::service(api.clone()))
        .route_layer(middleware::from_fn_with_state(api.clone(), access::guard))
        .with_state(api.clone())
        .merge(open_routes(api.health.clone()))
}
