//! Sources that are asked: Prometheus endpoints and health checks. Each gives an `up` series.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use reqwest::{Method, Response};
use serde::Deserialize;
use tokio::time::MissedTickBehavior;
use tokio_util::sync::CancellationToken;

use super::Door;
use super::formats::prometheus::{self, BadLine};
use super::request::{Refusal, off_the_runtime};
use crate::clients::http;
use crate::domain::{Problems, Secret};
use crate::signal::{Kind, Level, Place, Signal};

const MAX_SCRAPE_BYTES: usize = 32 << 20;
const MAX_PROBE_BYTES: usize = 64 << 10;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Poll {
    Scrape,
    Probe,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PollSettings {
    url: String,
    /// By default, the table's name.
    service: Option<String>,
    #[serde(default)]
    environment: String,
    #[serde(default)]
    cluster: String,
    #[serde(default)]
    namespace: String,
    #[serde(default = "default_interval", with = "humantime_serde")]
    interval: Duration,
    #[serde(default = "default_timeout", with = "humantime_serde")]
    timeout: Duration,
    token: Option<Secret>,
    #[serde(default)]
    headers: BTreeMap<String, Secret>,
    /// For a probe: the status that means health. By default, any 2xx.
    status: Option<u16>,
    /// For a probe: text that the body must hold.
    contains: Option<String>,
}

fn default_interval() -> Duration {
    Duration::from_secs(15)
}

fn default_timeout() -> Duration {
    Duration::from_secs(10)
}

impl Poll {
    pub fn name(self) -> &'static str {
        if self == Poll::Scrape { "scrape" } else { "probe" }
    }
}

impl PollSettings {
    pub fn check(&self, poll: Poll, name: &str, problems: &mut Problems) {
        let key = format!("{}.{name}", poll.name());
        if let Err(problem) = http::parse_url(&self.url) {
            problems.add(format!("{key}.url"), format!("{problem:#}"));
        }
        problems.require(
            self.interval >= Duration::from_millis(100),
            format!("{key}.interval"),
            "must be at least 100ms",
        );
        problems.require(!self.timeout.is_zero(), format!("{key}.timeout"), "must be longer than zero");
        let fits = poll == Poll::Probe || (self.status.is_none() && self.contains.is_none());
        problems.require(fits, key, "`status` and `contains` are for a probe");
    }

    async fn get(&self, poll: Poll) -> Result<Response> {
        let mut request = http::request(Method::GET, &self.url)?.timeout(self.timeout);
        request = match poll {
            Poll::Probe => request.header("accept", "*/*"),
            // Told the time-out, an exporter that waits on something else gives up first, and still answers.
            Poll::Scrape => request
                .header("accept", "text/plain;version=0.0.4,*/*;q=0.1")
                .header("x-prometheus-scrape-timeout-seconds", self.timeout.as_secs_f64().to_string()),
        };
        for (name, value) in &self.headers {
            request = request.header(name, value.expose());
        }
        if let Some(token) = &self.token {
            request = request.bearer_auth(token.expose());
        }
        let response = request.send().await.map_err(http::plain_error)?;
        let status = response.status();
        ensure!(self.status.map_or(status.is_success(), |wanted| status == wanted), "HTTP {status}");
        Ok(response)
    }

    /// The Signals, and the lines that could not be read.
    pub async fn ask(&self, poll: Poll, name: &str) -> Result<(Vec<Signal>, Vec<BadLine>)> {
        let service = self.service.as_deref().unwrap_or(name);
        let began = Instant::now();
        if poll == Poll::Probe {
            let (body, _) = http::read_capped(self.get(poll).await?, MAX_PROBE_BYTES).await?;
            let found = self.contains.as_ref().is_none_or(|wanted| String::from_utf8_lossy(&body).contains(wanted));
            ensure!(found, "the body lacks the expected text");
            let duration =
                Signal { unit: "s".into(), ..self.gauge(poll, name, "probe.duration", began.elapsed().as_secs_f64()) };
            return Ok((vec![duration], Vec::new()));
        }
        let (body, whole) = http::read_capped(self.get(poll).await?, MAX_SCRAPE_BYTES).await?;
        ensure!(whole, "the answer is larger than {MAX_SCRAPE_BYTES} bytes");
        let (signals, bad_lines) =
            off_the_runtime(body.len() * 4, || prometheus::signals(&String::from_utf8_lossy(&body), service));
        ensure!(!signals.is_empty() || bad_lines.is_empty(), "not Prometheus text: {}", bad_lines[0]);
        Ok((signals, bad_lines))
    }

    fn gauge(&self, poll: Poll, name: &str, metric: &str, value: f64) -> Signal {
        let service = self.service.as_deref().unwrap_or(name);
        let source = if poll == Poll::Scrape { "prometheus" } else { "probe" };
        Signal { service: service.into(), name: metric.into(), value: Some(value), ..Signal::new(Kind::Metric, source) }
    }

    pub async fn follow(self, poll: Poll, name: String, door: Arc<Door>, stop: CancellationToken) {
        let mut ticks = tokio::time::interval(self.interval);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let asking = async {
                ticks.tick().await;
                self.ask(poll, &name).await
            };
            let Some(answer) = stop.run_until_cancelled(asking).await else { return };
            let mut signals = match answer {
                Ok((mut signals, bad_lines)) => {
                    for line in bad_lines {
                        door.reject_unanswered(poll.name(), &format!("{name}: {line}"));
                    }
                    signals.push(self.gauge(poll, &name, "up", 1.0));
                    signals
                }
                Err(error) => {
                    vec![Signal { level: Level::Warn, ..self.gauge(poll, &name, "up", 0.0).body(format!("{error:#}")) }]
                }
            };
            let place = Place::new(&self.environment, &self.cluster, &self.namespace);
            for signal in &mut signals {
                // Two targets of one service must not share a series.
                signal.attributes.insert(poll.name().into(), name.as_str().into());
                signal.locate(&place);
            }
            // The next answer will be fresher than a retry of this one.
            if let Err(error) = door.store(None, &door.seal(&signals)).await {
                door.counters.dropped(Refusal::from(error).reason, signals.len() as u64);
            }
        }
    }
}
