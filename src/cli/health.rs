//! `sentinel health`

use std::time::Duration;

use anyhow::{Result, ensure};
use reqwest::Method;
use serde_json::json;

use super::{Options, client, output};
use crate::clients::http;

const TIMEOUT: Duration = Duration::from_secs(5);

pub async fn run(options: &Options) -> Result<()> {
    let url = client::daemon_url(options)?;
    let answer = client::reach(&url, http::request(Method::GET, &format!("{url}/readyz"))?.timeout(TIMEOUT)).await?;
    let ready = answer.status().is_success();
    let said = answer.text().await?;
    if options.json {
        output::json(&json!({"ready": ready, "detail": said.trim()}))?;
    } else if ready {
        output::line("ready")?;
    }
    ensure!(ready, "not ready: {}", crate::report::printable(said.trim()));
    Ok(())
}
