//! What detection knows of the services.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;

use super::{Api, ApiError};
use crate::domain::{ServiceOverview, did_you_mean};

pub async fn ask(api: &Api, name: Option<&str>) -> Result<Vec<ServiceOverview>, ApiError> {
    let unanswered = |partition| {
        ApiError(StatusCode::SERVICE_UNAVAILABLE, format!("detection of partition {partition} did not answer"))
    };
    api.detection.overview(name).await.map_err(unanswered)
}

pub async fn list(State(api): State<Arc<Api>>) -> Result<Json<Vec<ServiceOverview>>, ApiError> {
    ask(&api, None).await.map(Json)
}

/// One for each place in which the name is known.
pub async fn show(
    State(api): State<Arc<Api>>,
    Path(name): Path<String>,
) -> Result<Json<Vec<ServiceOverview>>, ApiError> {
    let found = ask(&api, Some(&name)).await?;
    if found.is_empty() {
        let all = ask(&api, None).await?;
        let hint = did_you_mean(&name, all.iter().map(|it| it.service.name.as_str()));
        return Err(ApiError(StatusCode::NOT_FOUND, format!("no service of that name is known{hint}")));
    }
    Ok(Json(found))
}
