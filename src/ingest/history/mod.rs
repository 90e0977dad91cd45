//! Reads what a Prometheus holds, in order of time and a page at a time. The next page is fetched while one is used.

mod page;

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use serde::Deserialize;
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::formats::prometheus::series::declared_type;
use crate::clients::http;
use crate::clients::prometheus::{Error, Prometheus, Selector, Stored};
use crate::domain::{Problems, Secret};
use crate::signal::{Batch, MetricType, Redactor, Time};
use page::Page;

/// The usual scrape intervals all divide it, so a counter's rate stays true.
const STEP: Duration = Duration::from_secs(60);
/// Pages are sized to hold about so many samples, within these numbers of steps.
const PAGE_SAMPLES: usize = 1_000_000;
const FIRST_STEPS: u32 = 4;
const MAX_STEPS: u32 = 360;

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HistorySettings {
    pub prometheus: Option<PrometheusSettings>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PrometheusSettings {
    pub url: String,
    #[serde(default, rename = "match")]
    selectors: Selectors,
    pub token: Option<Secret>,
    /// By default, enough to know each hour of the week.
    #[serde(default = "eight_days", with = "humantime_serde")]
    since: Duration,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(untagged, expecting = r#"a series selector such as '{job="cart"}', or a list of them"#)]
enum Selectors {
    #[default]
    Unset,
    One(Selector),
    Several(Vec<Selector>),
}

fn eight_days() -> Duration {
    Duration::from_secs(8 * 86_400)
}

impl PrometheusSettings {
    pub fn check(&self, problems: &mut Problems) {
        if let Err(problem) = http::parse_url(&self.url) {
            problems.add("history.prometheus.url", format!("{problem:#}"));
        }
        problems.require(self.since >= STEP, "history.prometheus.since", "must be at least 1m");
    }

    /// Its last hour is read in full, so that the spreads are those of the samples that will come live.
    pub fn query(&self, now: Time) -> Result<Query> {
        let url = http::parse_url(&self.url).map_err(|error| anyhow!("{error:#}"))?;
        let server = Prometheus::new(url, self.token.clone());
        let selectors = match &self.selectors {
            Selectors::Unset => Vec::new(),
            Selectors::One(selector) => vec![selector.clone()],
            Selectors::Several(selectors) => selectors.clone(),
        };
        Ok(Query::new(server, selectors, now - self.since, now).in_full_for(Duration::from_secs(3600)))
    }
}

#[derive(Clone)]
pub struct Query {
    server: Prometheus,
    selectors: Vec<Selector>,
    since: Time,
    until: Time,
    /// From here on every sample is read, and before it one a step.
    in_full_from: Time,
}

/// What a server knows of all its series.
#[derive(Default)]
struct Metadata {
    types: BTreeMap<String, MetricType>,
    external_labels: BTreeMap<String, String>,
}

/// The series that have samples after `from`, up to `to`.
struct Fetched {
    from: Time,
    to: Time,
    series: Vec<Stored>,
}

/// What the samples are given to.
pub struct HistorySink<'a> {
    pub redactor: &'a Redactor,
    /// For series that name none.
    pub service: &'a str,
    /// Told how many more seconds of history have been read.
    pub progress: &'a dyn Fn(u64),
    pub each: &'a mut dyn FnMut(&Batch) -> Result<()>,
}

fn floor(time: Time) -> Time {
    Time::from_secs(time.secs() - time.secs().rem_euclid(STEP.as_secs() as i64))
}

impl Query {
    /// With no selector, it reads every series.
    pub fn new(server: Prometheus, mut selectors: Vec<Selector>, since: Time, until: Time) -> Query {
        if selectors.is_empty() {
            selectors.push(Selector::everything());
        }
        let until = Time::from_secs(until.secs());
        Query { server, selectors, since: floor(since.max(Time::UNSET)), until, in_full_from: floor(until) }
    }

    /// Reads every sample of this last stretch.
    pub fn in_full_for(self, last: Duration) -> Query {
        Query { in_full_from: floor(self.until - last).max(self.since), ..self }
    }

    pub fn seconds(&self) -> u64 {
        self.until.since(self.since).as_secs()
    }

    /// Whether the server answers, and has had such series in the last minutes.
    pub async fn ping(&self) -> Result<()> {
        let to = floor(self.until);
        for selector in &self.selectors {
            if !self.server.steps(selector, to - 5 * STEP, to, 5 * STEP).await?.is_empty() {
                return Ok(());
            }
        }
        Err(anyhow!("it has had no series that matches in the last 5 minutes"))
    }

    /// Blocks its thread, which must not be one of the runtime's workers.
    pub fn read(&self, runtime: &Handle, stop: &CancellationToken, sink: HistorySink) -> Result<()> {
        self.read_pages(runtime, stop, sink).with_context(|| format!("cannot read from {}", self.server.address()))
    }

    fn read_pages(&self, runtime: &Handle, stop: &CancellationToken, sink: HistorySink) -> Result<()> {
        let metadata = runtime.block_on(stop.run_until_cancelled(self.metadata())).unwrap_or_default();
        let (pages, mut fetched) = mpsc::channel(1);
        let fetching = AbortOnDropHandle::new(runtime.spawn(self.clone().fetch_all(pages)));
        let mut has_read_any = false;
        while let Some(page) = runtime.block_on(stop.run_until_cancelled(fetched.recv())).context("stopped")? {
            has_read_any |= !page.series.is_empty();
            Page::new(&page, &metadata, sink.redactor, sink.service)?.play(sink.each)?;
            (sink.progress)(page.to.since(page.from).as_secs());
        }
        runtime.block_on(fetching)??;
        ensure!(has_read_any, "it holds no series that matches from {:.0} to {:.0}", self.since, self.until);
        Ok(())
    }

    async fn metadata(&self) -> Metadata {
        let (types, external_labels) = tokio::join!(self.server.types(), self.server.external_labels());
        let types = types.into_iter().filter_map(|(name, word)| Some((name, declared_type(&word)?))).collect();
        Metadata { types, external_labels }
    }

    async fn fetch_all(self, pages: mpsc::Sender<Fetched>) -> Result<()> {
        let mut from = self.since;
        let mut steps = FIRST_STEPS;
        let mut most_steps = MAX_STEPS;
        while from < self.until {
            // Only a page that has room waiting for it is fetched, so that no more than two are held.
            let room = pages.reserve().await?;
            let end = if from < self.in_full_from { self.in_full_from } else { self.until };
            let to = end.min(from + STEP * steps);
            let series = match self.fetch(from, to).await {
                Ok(series) => series,
                Err(Error::TooMuch(_)) if steps > 1 => {
                    steps /= 2;
                    most_steps = steps;
                    continue;
                }
                Err(Error::TooMuch(cause)) => {
                    return Err(anyhow!("{cause}; even for one minute, so match fewer series"));
                }
                Err(error) => return Err(error.into()),
            };
            // A native histogram weighs as much as its buckets.
            let buckets = |series: &Stored| series.histograms.iter().map(|(_, it)| 1 + it.buckets.len()).sum::<usize>();
            let samples: usize = series.iter().map(|series| series.values.len() + buckets(series)).sum();
            let fitting = (PAGE_SAMPLES * steps as usize / samples.max(1)).clamp(1, 4 * steps as usize) as u32;
            steps = if to == self.in_full_from { FIRST_STEPS } else { fitting }.min(most_steps);
            room.send(Fetched { from, to, series });
            from = to;
        }
        Ok(())
    }

    async fn fetch(&self, from: Time, to: Time) -> Result<Vec<Stored>, Error> {
        let mut all = Vec::new();
        for selector in &self.selectors {
            let series = if from < self.in_full_from {
                self.server.steps(selector, from, to, STEP).await?
            } else {
                self.server.samples(selector, from, to).await?
            };
            all.extend(series);
        }
        // Selectors may overlap.
        all.sort_by(|one, other| one.metric.cmp(&other.metric));
        all.dedup_by(|one, other| one.metric == other.metric);
        Ok(all)
    }
}
