//! The `--prometheus` arguments that several commands share.

use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result};
use url::Url;

use super::BadUsage;
use crate::clients::http;
use crate::clients::prometheus::{Prometheus, Selector};
use crate::clock;
use crate::diagnose::LOOK_AHEAD;
use crate::ingest::history::Query;
use crate::settings::Settings;
use crate::signal::Time;

const WEEK: Duration = Duration::from_secs(7 * 86_400);
/// Up to this length, every sample is read. A longer range has one a minute.
const SHORT: Duration = Duration::from_secs(2 * 3600);

#[derive(Clone, Copy)]
enum Since {
    Ago(Duration),
    At(Time),
}

impl FromStr for Since {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Since> {
        let ago = humantime::parse_duration(text).ok().map(Since::Ago);
        ago.or(text.parse().ok().map(Since::At)).context("expected a duration such as 7d, or a time with its zone")
    }
}

#[derive(Default, clap::Args)]
pub struct HistoryArguments {
    /// Read the history that this Prometheus holds, such as http://localhost:9090
    #[arg(long, value_name = "URL", value_parser = http::parse_url)]
    prometheus: Option<Url>,
    /// How far back from --until, or from what time [default: 7d; for diagnose, 2h]
    #[arg(long, value_name = "DURATION", requires = "prometheus")]
    since: Option<Since>,
    /// Up to when [default: now; for diagnose, 2 minutes past --at]
    #[arg(long, value_name = "TIME", requires = "prometheus")]
    until: Option<Time>,
    /// Only the series of this selector, such as '{namespace="shop"}'. It can be repeated
    #[arg(long = "match", value_name = "SELECTOR", requires = "prometheus")]
    selectors: Vec<Selector>,
    /// When the trouble was, for a diagnosis.
    #[arg(skip)]
    pub noticed: Option<Time>,
}

impl HistoryArguments {
    pub fn query(&self, settings: &Settings) -> Result<Option<Query>> {
        let Some(url) = &self.prometheus else { return Ok(None) };
        let until = self.until.or(self.noticed.map(|noticed| noticed + LOOK_AHEAD)).unwrap_or_else(clock::now);
        let since = match self.since {
            Some(Since::At(time)) => time,
            Some(Since::Ago(length)) => until - length,
            None => until - if self.noticed.is_some() { SHORT } else { WEEK },
        };
        if since >= until {
            return Err(BadUsage(format!("--since must be before {until:.0}")).into());
        }
        // A token goes only to the server that it is for.
        let configured = settings.history.prometheus.as_ref();
        let configured = configured.filter(|it| http::parse_url(&it.url).is_ok_and(|own| own.origin() == url.origin()));
        let server = Prometheus::new(url.clone(), configured.and_then(|it| it.token.clone()));
        let query = Query::new(server, self.selectors.clone(), since, until);
        Ok(Some(if self.noticed.is_some() || until.since(since) <= SHORT { query.in_full_for(SHORT) } else { query }))
    }
}
