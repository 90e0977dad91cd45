//! Announcing a deploy, and asking for the verdict on it.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use bytes::Bytes;
use serde::Deserialize;

use super::{Api, ApiError, bad_request, services};
use crate::clock;
use crate::domain::{Deploy, Mark, ServiceOverview};
use crate::signal::{Place, ServiceId};

const LOOK_EVERY: Duration = Duration::from_millis(50);
const MAX_LOOKS: usize = 200;

#[derive(Deserialize, schemars::JsonSchema)]
pub struct Wanted {
    version: Option<String>,
    #[serde(flatten)]
    place: Place,
}

/// The one that runs there. A pipeline must never be given the verdict of another place.
async fn service_at(api: &Api, wanted: &ServiceId) -> Result<Option<ServiceOverview>, ApiError> {
    let mut fitting = services::ask(api, Some(&wanted.name)).await?;
    fitting.retain(|it| it.service.fits(wanted));
    let is_heard = |it: &ServiceOverview| !it.last_heard.is_unset();
    if fitting.iter().any(is_heard) {
        fitting.retain(is_heard);
    }
    if fitting.iter().any(|it| it.service.place.narrows(&wanted.place)) {
        fitting.retain(|it| it.service.place.narrows(&wanted.place));
    }
    if let Some(exact) = fitting.iter().position(|it| it.service == *wanted && !wanted.place.is_unstated()) {
        return Ok(Some(fitting.swap_remove(exact)));
    }
    if fitting.len() > 1 {
        let places: Vec<_> = fitting.iter().map(|it| it.service.to_string()).collect();
        return Err(bad_request(format!("give the environment, cluster or namespace; it fits {}", places.join("; "))));
    }
    Ok(fitting.pop())
}

fn latest(service: Option<ServiceOverview>, version: Option<&str>) -> Option<Deploy> {
    service?.deploys.into_iter().rfind(|deploy| version.is_none_or(|version| deploy.is_called(version)))
}

pub async fn show(
    State(api): State<Arc<Api>>,
    Path(name): Path<String>,
    Query(wanted): Query<Wanted>,
) -> Result<Json<Deploy>, ApiError> {
    let service = ServiceId::new(name.trim(), wanted.place);
    let version = wanted.version.map(|version| api.redactor.text(version.trim()).into_owned());
    let found = service_at(&api, &service).await?;
    let measured = if found.is_some() { "no such deploy has been seen" } else { "no such service is known" }.into();
    let unseen = || Deploy { service, version: version.clone().unwrap_or_default(), measured, ..Deploy::default() };
    Ok(Json(latest(found, version.as_deref()).unwrap_or_else(unseen)))
}

/// It answers once detection has the mark, so that a question which follows is not answered with an earlier deploy.
pub async fn mark(State(api): State<Arc<Api>>, body: Bytes) -> Result<Json<Deploy>, ApiError> {
    let unavailable = |problem: String| ApiError(StatusCode::SERVICE_UNAVAILABLE, problem);
    let mark = Mark::read(&body, &api.redactor).map_err(bad_request)?;
    let service = service_at(&api, &mark.service_id()).await?.map_or(mark.service_id(), |known| known.service);
    let sent_at = clock::now();
    let batches = api.door.seal(&[mark.signal(&service.place)]);
    api.door.store(None, &batches).await.map_err(|error| unavailable(error.to_string()))?;
    for _ in 0..MAX_LOOKS {
        let found = service_at(&api, &service).await?.filter(|it| it.last_changed >= sent_at);
        if let Some(deploy) = latest(found, Some(&mark.version)) {
            return Ok(Json(deploy));
        }
        tokio::time::sleep(LOOK_EVERY).await;
    }
    Err(unavailable("the mark is stored, but detection is too far behind to have seen it".into()))
}
