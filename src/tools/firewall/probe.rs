//! Proves a rule with requests, since a server may reload a rule that it cannot use.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use reqwest::{Method, StatusCode};
use tokio::time::{Instant, sleep};
use url::Url;

use crate::clients::http;
use crate::domain::duration_text;

/// A reload returns before the new workers take over.
const PAUSE: Duration = Duration::from_millis(250);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

/// Waits for `url` to pass while `sample` is blocked, and otherwise says what it last saw.
pub async fn confirm(url: &str, sample: Option<&str>, within: Duration) -> Result<()> {
    let good = http::parse_url(url)?;
    let bad = sample.and_then(|sample| sample.split_once('?')).map(|(path, query)| {
        let mut bad = good.clone();
        if !path.is_empty() {
            bad.set_path(path);
        }
        bad.set_query(Some(query));
        bad
    });
    let began = Instant::now();
    loop {
        sleep(PAUSE).await;
        match look(&good, bad.as_ref()).await {
            Ok(()) => return Ok(()),
            Err(seen) if began.elapsed() >= within => bail!("after {}, {seen:#}", duration_text(within)),
            Err(_) => {}
        }
    }
}

async fn look(good: &Url, bad: Option<&Url>) -> Result<()> {
    if let Some(bad) = bad {
        let status = get(bad).await?;
        if status != StatusCode::FORBIDDEN {
            bail!("a request that the rule should block got {status}");
        }
    }
    let status = get(good).await?;
    if status == StatusCode::FORBIDDEN || status.is_server_error() {
        bail!("an ordinary request got {status}");
    }
    Ok(())
}

async fn get(url: &Url) -> Result<StatusCode> {
    const UNANSWERED: &str = "waf.probe_url did not answer";
    let request = http::request(Method::GET, url.as_str()).context(UNANSWERED)?;
    // An open connection would stay with a worker that has the old rules.
    let sent = request.header("connection", "close").timeout(REQUEST_TIMEOUT).send().await;
    Ok(sent.map_err(http::plain_error).context(UNANSWERED)?.status())
}
