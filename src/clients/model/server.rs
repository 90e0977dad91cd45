//! One provider's server: where a call goes, how it is retried, and what is said when it fails.

use std::time::{Duration, Instant};

use anyhow::anyhow;
use genai::adapter::AdapterKind;
use genai::resolver::{AuthData, Endpoint};
use genai::{Client, Headers, ModelIden, ServiceTarget, webc};
use reqwest::StatusCode;
use serde_json::Value as Json;
use url::Url;

use crate::clients::http;
use crate::domain::duration_text;
use crate::signal::clip;

const MAX_RETRIES: u32 = 3;
const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const MAX_COMPLAINT_BYTES: usize = 300;

pub struct Server {
    pub client: Client,
    base: Url,
    timeout: Duration,
}

/// How far a failed call got.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Delivery {
    Unsent,
    Refused,
    /// The server may have done the work, and charged for it.
    Lost,
}

#[derive(Debug, thiserror::Error)]
#[error("{cause:#}")]
pub struct CallError {
    pub delivery: Delivery,
    /// It holds no URL and no key.
    pub cause: anyhow::Error,
}

impl Server {
    pub fn new(base: Url, timeout: Duration) -> anyhow::Result<Server> {
        let shared = http::client_for(base.as_str())?.clone();
        Ok(Server { client: Client::builder().with_reqwest(shared).build()?, base, timeout })
    }

    /// A target given in full, so that genai looks nothing up in the environment.
    pub fn target(&self, adapter: AdapterKind, model: &str, key: Option<&str>) -> ServiceTarget {
        ServiceTarget {
            endpoint: Endpoint::from_owned(self.base.as_str()),
            auth: AuthData::from_single(key.unwrap_or_default()),
            model: ModelIden::new(adapter, model),
        }
    }

    /// For a server that takes a bearer token or none, which genai's adapters do not allow for.
    pub fn target_at(&self, route: &str, adapter: AdapterKind, model: &str, key: Option<&str>) -> ServiceTarget {
        let mut url = self.base.clone();
        url.set_path(&format!("{}{route}", self.base.path()));
        let headers = key.map(|key| Headers::from(("authorization", format!("Bearer {key}")))).unwrap_or_default();
        let auth = AuthData::RequestOverride { url: url.into(), headers };
        ServiceTarget { auth, ..self.target(adapter, model, key) }
    }

    /// Makes a call, and again while the server is busy, all within the time-out.
    pub async fn call<T, Call>(&self, key: Option<&str>, attempt: impl Fn() -> Call) -> Result<T, CallError>
    where
        Call: Future<Output = genai::Result<T>>,
    {
        let began = Instant::now();
        let mut retries = 0;
        let time_left = || self.timeout.saturating_sub(began.elapsed());
        loop {
            let error = match tokio::time::timeout(time_left(), attempt()).await {
                Ok(Ok(answer)) => return Ok(answer),
                Ok(Err(error)) => error,
                Err(_) => {
                    let cause = anyhow!("no answer within {}", duration_text(self.timeout));
                    return Err(CallError { delivery: Delivery::Lost, cause });
                }
            };
            let is_busy =
                error.status().is_some_and(|status| matches!(status.as_u16(), 408 | 429) || status.is_server_error());
            let wait = asked_wait(&error).unwrap_or(FIRST_BACKOFF * 2u32.pow(retries));
            if !is_busy || retries == MAX_RETRIES || wait >= time_left() {
                let CallError { delivery, cause } = call_error(error, key);
                let was_sent_before = retries > 0 && delivery == Delivery::Unsent;
                return Err(CallError { delivery: if was_sent_before { Delivery::Refused } else { delivery }, cause });
            }
            tokio::time::sleep(wait).await;
            retries += 1;
        }
    }
}

/// Google says it in the body, among the error's details.
fn asked_wait(error: &genai::Error) -> Option<Duration> {
    let genai::Error::WebModelCall { webc_error: webc::Error::ResponseFailedStatus { headers, body, .. }, .. } = error
    else {
        return None;
    };
    http::asked_wait(headers).or_else(|| {
        let body: Json = serde_json::from_str(body).ok()?;
        let delay = body["error"]["details"].as_array()?.iter().find_map(|detail| detail["retryDelay"].as_str())?;
        Duration::try_from_secs_f64(delay.strip_suffix('s')?.parse().ok()?).ok()
    })
}

/// genai's own words quote the URL and the whole request.
fn call_error(error: genai::Error, key: Option<&str>) -> CallError {
    let (delivery, cause) = match error {
        genai::Error::WebModelCall { webc_error: webc::Error::ResponseFailedStatus { status, body, .. }, .. } => {
            let code = status.as_u16();
            match complaint(status, &body, key) {
                Some(said) => (Delivery::Refused, anyhow!("HTTP {code}: {said}")),
                None => (Delivery::Refused, anyhow!("HTTP {code}")),
            }
        }
        genai::Error::WebModelCall { webc_error: webc::Error::Reqwest(error), .. } => {
            let delivery = if error.is_connect() || error.is_builder() { Delivery::Unsent } else { Delivery::Lost };
            (delivery, http::plain_error(error))
        }
        _ => (Delivery::Lost, anyhow!("the server's answer holds no reply in this provider's format")),
    };
    CallError { delivery, cause }
}

fn complaint(status: StatusCode, body: &str, key: Option<&str>) -> Option<String> {
    // Some servers answer a wrong key by quoting a part of it.
    if status == StatusCode::UNAUTHORIZED {
        return Some("the key is missing or was not accepted".into());
    }
    let body: Json = serde_json::from_str(body).ok()?;
    let said = ["/error/message", "/error", "/message"].into_iter().find_map(|path| body.pointer(path)?.as_str())?;
    let is_private = |word: &str| word.contains("://") || key.is_some_and(|key| word.contains(key));
    let words: Vec<&str> = said.split_whitespace().map(|word| if is_private(word) { "…" } else { word }).collect();
    Some(clip(&words.join(" "), MAX_COMPLAINT_BYTES).replace(char::is_control, ""))
}
