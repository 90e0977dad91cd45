//! The HTTP client that every outgoing call shares.

use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Result, anyhow};
use reqwest::header::{HeaderMap, HeaderName, HeaderValue, RETRY_AFTER};
use reqwest::{Client, ClientBuilder, Method, RequestBuilder, Response};
use url::Url;

use crate::clock;
use crate::signal::Time;

#[derive(Debug, thiserror::Error)]
pub enum UrlError {
    #[error("not a URL: {0}")]
    Malformed(url::ParseError),
    #[error("must begin with http:// or https://")]
    NotHttp,
}

fn builder() -> ClientBuilder {
    install_tls_provider();
    // A redirect would carry a call somewhere that nobody configured.
    Client::builder()
        .user_agent(concat!("sentinel/", env!("CARGO_PKG_VERSION")))
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(Duration::from_secs(10))
}

/// The one provider in the binary; NATS' client uses it too.
#[expect(deprecated, reason = "ring has no post-quantum key exchange, but aws-lc would be a second C library to build")]
pub fn tls_provider() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

pub fn install_tls_provider() {
    // It fails only when it has been done already.
    let _ = tls_provider().install_default();
}

pub fn request(method: Method, url: &str) -> Result<RequestBuilder> {
    Ok(client_for(url)?.request(method, url))
}

pub fn client_for(url: &str) -> Result<&'static Client> {
    // Reading the system's certificates costs time and memory that plain HTTP does not need.
    static PLAIN: LazyLock<reqwest::Result<Client>> = LazyLock::new(|| builder().tls_certs_only([]).no_proxy().build());
    static TLS: LazyLock<reqwest::Result<Client>> = LazyLock::new(|| builder().build());
    let url = parse_url(url)?;
    let client = if url.scheme() == "https" { &*TLS } else { &*PLAIN };
    client.as_ref().map_err(|error| anyhow!("cannot set up TLS: {error:?}"))
}

pub fn parse_url(text: &str) -> Result<Url, UrlError> {
    let url = Url::parse(text).map_err(UrlError::Malformed)?;
    if matches!(url.scheme(), "http" | "https") { Ok(url) } else { Err(UrlError::NotHttp) }
}

pub fn is_header(name: &str, value: &str) -> bool {
    HeaderName::try_from(name).is_ok() && HeaderValue::try_from(value).is_ok()
}

/// The cause of a failed call, without its URL, which may hold a secret.
pub fn plain_error(error: reqwest::Error) -> anyhow::Error {
    if error.is_timeout() {
        anyhow!("timed out")
    } else {
        anyhow!("{}", anyhow::Error::new(error.without_url()).root_cause())
    }
}

/// The start of a body, and whether that is all of it.
pub async fn read_capped(mut response: Response, max_bytes: usize) -> Result<(Vec<u8>, bool)> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(plain_error)? {
        body.extend_from_slice(&chunk);
        if body.len() > max_bytes {
            body.truncate(max_bytes);
            return Ok((body, false));
        }
    }
    Ok((body, true))
}

/// What `Retry-After` says, from now.
pub fn asked_wait(headers: &HeaderMap) -> Option<Duration> {
    retry_after(headers.get(RETRY_AFTER)?.to_str().ok()?, clock::now())
}

/// Seconds, or a date.
pub fn retry_after(value: &str, now: Time) -> Option<Duration> {
    match value.trim().parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => jiff::fmt::rfc2822::DateTimeParser::new()
            .parse_timestamp(value)
            .ok()
            .map(|date| Time::from(date).since(now)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let now = "2026-01-01T00:00:00Z".parse().unwrap();
        let values =
            ["7", "0.5", "Thu, 01 Jan 2026 00:00:09 GMT", "Wed, 31 Dec 2025 23:00:00 GMT", "-1", "NaN", "soon"];
        let waits = values.map(|value| retry_after(value, now).map(|wait| wait.as_millis()));
        assert_eq!(waits, [Some(7000), Some(500), Some(9000), Some(0), None, None, None]);
    }
}
