//! The query API of Prometheus, and of what speaks it: VictoriaMetrics, Thanos, Mimir.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::anyhow;
use regex::Regex;
use reqwest::{Method, StatusCode};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::Value as Json;
use url::Url;

use super::http;
use crate::domain::Secret;
use crate::signal::{Time, clip};

/// A little over Prometheus' own limit for a query, so that its answer comes first.
const TIMEOUT: Duration = Duration::from_secs(130);
const MAX_ANSWER_BYTES: usize = 96 << 20;
const TRIES: u32 = 4;
const MAX_WAIT: Duration = Duration::from_secs(60);

/// Such as `http_requests_total{job="cart"}`. It is checked, since it becomes part of a query.
#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "String")]
pub struct Selector(String);

#[derive(Debug, thiserror::Error)]
#[error("expected a series selector, such as {{job=\"cart\"}} or up{{namespace=\"shop\"}}")]
pub struct NotASelector;

impl Selector {
    pub fn everything() -> Selector {
        Selector(r#"{__name__=~".+"}"#.into())
    }
}

impl FromStr for Selector {
    type Err = NotASelector;

    fn from_str(text: &str) -> Result<Selector, NotASelector> {
        static SHAPE: LazyLock<Regex> = LazyLock::new(|| {
            let matchers = r#"\{(?:[[:word:][:space:]=~!,.]|"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|`[^`]*`)+\}"#;
            Regex::new(&format!(r"^(?:[[:word:]:]+ *(?:{matchers}|\{{\}})?|{matchers})$")).expect("a valid pattern")
        });
        if SHAPE.is_match(text.trim()) { Ok(Selector(text.trim().into())) } else { Err(NotASelector) }
    }
}

impl TryFrom<String> for Selector {
    type Error = NotASelector;

    fn try_from(text: String) -> Result<Selector, NotASelector> {
        text.parse()
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A shorter range may pass.
    #[error("{0:#}")]
    TooMuch(anyhow::Error),
    #[error("{0:#}")]
    Failed(anyhow::Error),
}

/// A number, which the API writes as text so that it may be `NaN`.
#[derive(Debug, Clone, Copy)]
pub struct Number(pub f64);

impl<'de> Deserialize<'de> for Number {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Number, D::Error> {
        <&str>::deserialize(deserializer)?.parse().map(Number).map_err(serde::de::Error::custom)
    }
}

#[derive(Debug, Deserialize)]
pub struct NativeHistogram {
    pub count: Number,
    pub sum: Number,
    /// Which ends are open, the lower bound, the upper bound, and the count.
    #[serde(default)]
    pub buckets: Vec<(u8, Number, Number, Number)>,
}

/// Its times are seconds.
#[derive(Debug, Deserialize)]
pub struct Stored {
    pub metric: BTreeMap<String, String>,
    #[serde(default)]
    pub values: Vec<(f64, Number)>,
    #[serde(default)]
    pub histograms: Vec<(f64, NativeHistogram)>,
}

#[derive(Deserialize)]
struct Envelope<T> {
    data: T,
}

#[derive(Deserialize)]
struct Matrix {
    result: Vec<Stored>,
}

#[derive(Clone)]
pub struct Prometheus {
    url: Url,
    token: Option<Secret>,
}

fn seconds(time: Time) -> String {
    time.secs().to_string()
}

impl Prometheus {
    pub fn new(url: Url, token: Option<Secret>) -> Prometheus {
        Prometheus { url, token }
    }

    /// Without credentials or a path, which may hold a tenant's key.
    pub fn address(&self) -> String {
        self.url.origin().ascii_serialization()
    }

    /// Every sample after `from`, up to `to`. Some servers add those at `from`.
    pub async fn samples(&self, selector: &Selector, from: Time, to: Time) -> Result<Vec<Stored>, Error> {
        let query = format!("{}[{}s]", selector.0, to.since(from).as_secs());
        Ok(self.get::<Matrix>("query", &[("query", query), ("time", seconds(to))]).await?.result)
    }

    /// The last sample of each `step` after `from`, dated at the step's end. A plain range query would repeat a series'
    /// last value for five minutes after it has ended.
    pub async fn steps(&self, selector: &Selector, from: Time, to: Time, step: Duration) -> Result<Vec<Stored>, Error> {
        // Prometheus 2 includes both ends of a window, and would give a sample on the border twice.
        let query = format!("last_over_time({}[{}ms])", selector.0, step.as_millis() - 1);
        let start = seconds(from + step);
        let step = step.as_secs().to_string();
        let parameters = [("query", query), ("start", start), ("end", seconds(to)), ("step", step)];
        Ok(self.get::<Matrix>("query_range", &parameters).await?.result)
    }

    /// Such as `counter`, by the name of the metric. Not every server knows them.
    pub async fn types(&self) -> BTreeMap<String, String> {
        let known: BTreeMap<String, Json> = self.get("metadata", &[]).await.unwrap_or_default();
        known.into_iter().filter_map(|(name, all)| Some((name, all[0]["type"].as_str()?.into()))).collect()
    }

    /// What remote write adds to each series, and a query does not. Only Prometheus itself tells them.
    pub async fn external_labels(&self) -> BTreeMap<String, String> {
        let config: Json = self.get("status/config", &[]).await.unwrap_or_default();
        let config: Json = serde_saphyr::from_str(config["yaml"].as_str().unwrap_or_default()).unwrap_or_default();
        serde_json::from_value(config["global"]["external_labels"].clone()).unwrap_or_default()
    }

    async fn get<T: DeserializeOwned>(&self, route: &str, parameters: &[(&str, String)]) -> Result<T, Error> {
        let mut url = self.url.clone();
        url.set_path(&format!("{}/api/v1/{route}", self.url.path().trim_end_matches('/')));
        // VictoriaMetrics would otherwise move the steps to suit its cache.
        url.query_pairs_mut().extend_pairs(parameters).append_pair("nocache", "1");
        let mut tries = 0;
        loop {
            tries += 1;
            let mut request = http::request(Method::GET, url.as_str()).map_err(Error::Failed)?.timeout(TIMEOUT);
            if let Some(token) = &self.token {
                request = request.bearer_auth(token.expose());
            }
            let response = match request.send().await {
                Err(error) if error.is_timeout() && !error.is_connect() => {
                    return Err(Error::TooMuch(anyhow!("timed out")));
                }
                response => response.map_err(http::plain_error).map_err(Error::Failed)?,
            };
            let status = response.status();
            let wait = http::asked_wait(response.headers());
            let (body, is_whole) = http::read_capped(response, MAX_ANSWER_BYTES).await.map_err(Error::Failed)?;
            if !is_whole {
                return Err(Error::TooMuch(anyhow!("an answer is larger than {MAX_ANSWER_BYTES} bytes")));
            }
            if status.is_success() {
                let answer = tokio::task::block_in_place(|| serde_json::from_slice::<Envelope<T>>(&body));
                return answer
                    .map(|it| it.data)
                    .map_err(|it| Error::Failed(anyhow!("not Prometheus' query API: {it}")));
            }
            let refusal: Json = serde_json::from_slice(&body).unwrap_or_default();
            let message = format!("HTTP {status} {}", clip(refusal["error"].as_str().unwrap_or_default(), 300));
            let cause = anyhow!("{}", message.trim_end());
            match status {
                StatusCode::UNPROCESSABLE_ENTITY | StatusCode::GATEWAY_TIMEOUT => return Err(Error::TooMuch(cause)),
                _ if refusal["errorType"] == "timeout" => return Err(Error::TooMuch(cause)),
                StatusCode::TOO_MANY_REQUESTS | StatusCode::BAD_GATEWAY | StatusCode::SERVICE_UNAVAILABLE
                    if tries < TRIES =>
                {
                    tokio::time::sleep(wait.unwrap_or(Duration::from_secs(1 << (tries - 1))).min(MAX_WAIT)).await;
                }
                _ => return Err(Error::Failed(cause)),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_selector_becomes_part_of_a_query() {
        for good in ["up", "job:errors:rate5m{}", r#" {job=~"a|b", path!='}[x]'} "#, r#"{"http.requests", a="\""}"#] {
            assert!(good.parse::<Selector>().is_ok(), "{good}");
        }
        for bad in ["", "{}", "rate(up[5m])", "up[1m]) or vector(1", r#"{a="b"} or {c="d"}"#, r#"{a="b} # "#] {
            assert!(bad.parse::<Selector>().is_err(), "{bad}");
        }
    }
}
