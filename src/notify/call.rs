//! One HTTP call to a service, and whether its failure is worth another.

use std::time::Duration;

use reqwest::header::{CONTENT_TYPE, RETRY_AFTER};
use reqwest::{Method, RequestBuilder, StatusCode};

use crate::clients::http;
use crate::clock;

/// The least that Standard Webhooks promises a receiver.
const TIMEOUT: Duration = Duration::from_secs(15);
/// Slack's answer repeats the message.
const MAX_ANSWER_BYTES: usize = 256 << 10;

#[derive(Debug, thiserror::Error)]
pub enum SendError {
    /// An outage, a limit, or credentials that someone can mend.
    #[error("{why}")]
    Transient { why: String, retry_after: Option<Duration> },
    /// The service objects to this very message.
    #[error("{0}")]
    Permanent(String),
}

impl From<anyhow::Error> for SendError {
    fn from(error: anyhow::Error) -> SendError {
        SendError::Transient { why: format!("{error:#}"), retry_after: None }
    }
}

pub struct HttpResponse {
    pub status: StatusCode,
    pub retry_after: Option<Duration>,
    pub body: String,
}

pub fn post(url: &str, json: String) -> Result<RequestBuilder, SendError> {
    // Without the charset, Slack warns and Teams counts the size twice.
    Ok(http::request(Method::POST, url)?.header(CONTENT_TYPE, "application/json; charset=utf-8").body(json))
}

pub async fn send(request: RequestBuilder) -> Result<HttpResponse, SendError> {
    let response = request.timeout(TIMEOUT).send().await.map_err(http::plain_error)?;
    let status = response.status();
    let header = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok());
    let retry_after = header.and_then(|value| http::retry_after(value, clock::now()));
    // The status stands even if the body breaks off: sending again would tell people twice.
    let (body, _) = http::read_capped(response, MAX_ANSWER_BYTES).await.unwrap_or_default();
    Ok(HttpResponse { status, retry_after, body: String::from_utf8_lossy(&body).into_owned() })
}

impl HttpResponse {
    /// Judges it by its status. `setup_words`, in lower case, mark a 400 that is about the account and not the message.
    pub fn accepted(self, setup_words: &[&str]) -> Result<HttpResponse, SendError> {
        if self.status.is_success() {
            return Ok(self);
        }
        let why = format!("HTTP {} {}", self.status.as_u16(), self.body.trim());
        let is_setup = setup_words.iter().any(|words| self.body.to_lowercase().contains(words));
        if matches!(self.status.as_u16(), 400 | 413 | 422) && !is_setup {
            return Err(SendError::Permanent(why));
        }
        // Gone asks for no more requests, yet a channel can come back from the archive: so the longest wait there is.
        let retry_after = if self.status == StatusCode::GONE { Some(Duration::MAX) } else { self.retry_after };
        Err(SendError::Transient { why, retry_after })
    }
}
