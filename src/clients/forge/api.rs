//! One call of a forge's REST API: its credentials, rate limits and errors.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::header::{HeaderMap, LINK};
use reqwest::{Method, Response, StatusCode};
use serde_json::Value as Json;

use super::ForgeKind;
use super::rate_limit::{self, RateLimitKey};
use crate::clients::http;
use crate::domain::{Secret, duration_text, is_repository_path};
use crate::signal::clip;

const MAX_REPLY_BYTES: usize = 8 << 20;
const MAX_MESSAGE_BYTES: usize = 400;
const RETRIES: usize = 2;
const LONGEST_WAIT: Duration = Duration::from_secs(5);
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

#[derive(Debug, thiserror::Error)]
#[error("{kind} answered {status}: {message}")]
struct ErrorResponse {
    kind: ForgeKind,
    status: StatusCode,
    message: String,
}

pub fn status_of(error: &anyhow::Error) -> Option<u16> {
    error.downcast_ref::<ErrorResponse>().map(|response| response.status.as_u16())
}

pub struct Api<'a> {
    pub kind: ForgeKind,
    /// What the paths of its calls follow.
    pub url: String,
    token: &'a Secret,
    /// Of one request.
    timeout: Duration,
    rate_limit_key: RateLimitKey,
}

impl<'a> Api<'a> {
    pub fn new(kind: ForgeKind, url: &str, token: &'a Secret, timeout: Duration) -> Api<'a> {
        let url = url.trim_end_matches('/');
        Api { kind, url: url.into(), token, timeout, rate_limit_key: RateLimitKey::new(url, token) }
    }

    pub async fn get(&self, path: &str) -> Result<Json> {
        self.call(Method::GET, path, None).await
    }

    /// None if there is no such thing.
    pub async fn find(&self, path: &str) -> Result<Option<Json>> {
        match self.get(path).await {
            Err(error) if status_of(&error) == Some(404) => Ok(None),
            other => other.map(Some),
        }
    }

    pub async fn post(&self, path: &str, body: Json) -> Result<Json> {
        self.call(Method::POST, path, Some(body)).await
    }

    /// A page of a list, and whether another follows.
    pub async fn page(&self, path: &str) -> Result<(Vec<Json>, bool)> {
        let (headers, reply) = self.exchange(Method::GET, path, None).await?;
        let Json::Array(page) = reply else { bail!("{}'s answer is not a list", self.kind) };
        let links = headers.get(LINK).and_then(|links| links.to_str().ok());
        Ok((page, links.is_some_and(|links| links.contains("rel=\"next\""))))
    }

    pub async fn call(&self, method: Method, path: &str, body: Option<Json>) -> Result<Json> {
        self.exchange(method, path, body).await.map(|(_, reply)| reply)
    }

    /// Only a call that a rate limit turned away is made again: it had no effect.
    async fn exchange(&self, method: Method, path: &str, body: Option<Json>) -> Result<(HeaderMap, Json)> {
        if let Some(left) = self.rate_limit_key.paused_for() {
            bail!("{} is not called until its rate limit ends, in {}", self.kind, duration_text(left));
        }
        let mut retries = 0;
        loop {
            let response = self.send(method.clone(), path, body.as_ref()).await?;
            let status = response.status();
            let headers = response.headers().clone();
            let (reply, is_whole) = http::read_capped(response, MAX_REPLY_BYTES).await?;
            if status.is_success() {
                ensure!(is_whole, "{}'s answer is over {} MiB", self.kind, MAX_REPLY_BYTES >> 20);
                return Ok((headers, self.parse(&reply)?));
            }
            let told = error_message(&reply).replace(self.token.expose(), "[secret]");
            let mut message = clip(&told, MAX_MESSAGE_BYTES).to_string();
            match rate_limit::wait_after(status, &headers, &told) {
                Some(wait) if wait <= LONGEST_WAIT && retries < RETRIES => {
                    retries += 1;
                    tokio::time::sleep(wait).await;
                    continue;
                }
                Some(wait) => {
                    self.rate_limit_key.pause(wait);
                    message += &format!(" (rate limited for {})", duration_text(wait));
                }
                None if status.is_redirection() => {
                    message += " (redirects are not followed; has the repository, the branch or api_url changed?)";
                }
                None => {}
            }
            return Err(ErrorResponse { kind: self.kind, status, message }.into());
        }
    }

    fn parse(&self, reply: &[u8]) -> Result<Json> {
        if reply.is_empty() {
            return Ok(Json::Null);
        }
        serde_json::from_slice(reply).map_err(|_| anyhow!("{}'s answer is not JSON; is api_url right?", self.kind))
    }

    async fn send(&self, method: Method, path: &str, body: Option<&Json>) -> Result<Response> {
        let mut request = http::request(method, &format!("{}{path}", self.url))?
            .timeout(self.timeout)
            .bearer_auth(self.token.expose());
        if self.kind == ForgeKind::Github {
            request =
                request.header("accept", "application/vnd.github+json").header("x-github-api-version", "2022-11-28");
        }
        if let Some(body) = body {
            request = request.json(body);
        }
        request.send().await.map_err(http::plain_error).with_context(|| format!("no answer from {}", self.kind))
    }
}

/// The words of an error, wherever the forge put them.
fn error_message(reply: &[u8]) -> String {
    fn words(json: &Json) -> Vec<String> {
        match json {
            Json::Null => Vec::new(),
            Json::String(text) => vec![text.clone()],
            Json::Array(items) => items.iter().flat_map(words).collect(),
            other => other.get("message").map_or_else(|| vec![other.to_string()], words),
        }
    }
    let message = match serde_json::from_slice::<Json>(reply) {
        Ok(json) => {
            ["message", "errors", "error", "error_description"].map(|key| words(&json[key])).concat().join("; ")
        }
        Err(_) => String::from_utf8_lossy(reply).into_owned(),
    };
    message.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// As one segment of a URL's path, or a value in its query.
pub fn encoded(name: &str) -> String {
    utf8_percent_encode(name, RESERVED).to_string()
}

/// As several segments.
pub fn encoded_path(path: &str) -> Result<String> {
    ensure!(is_repository_path(path), "{path:?} is not a path in a repository");
    Ok(path.split('/').map(encoded).collect::<Vec<_>>().join("/"))
}

/// The string at a JSON pointer.
pub fn text(reply: &Json, pointer: &str) -> Result<String> {
    let found = reply.pointer(pointer).and_then(Json::as_str);
    found.map(String::from).with_context(|| format!("the forge's answer has no {pointer}"))
}

pub fn items(list: &Json) -> impl Iterator<Item = &Json> {
    list.as_array().into_iter().flatten()
}
