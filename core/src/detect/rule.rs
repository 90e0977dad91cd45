//! A rule as the user writes it, and what it selects.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;

use crate::domain::{Condition, Finding, Globs, Origin, Problems, Severity};
use crate::signal::{Batch, Kind, Level, Record, ServiceId, Time, clip};

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RuleSettings {
    pub metric: Option<String>,
    pub above: Option<f64>,
    pub below: Option<f64>,
    pub clear: Option<f64>,
    #[serde(rename = "for", with = "humantime_serde")]
    pub sustained: Option<Duration>,
    /// Judge a counter by its growth a second.
    pub rate: bool,
    /// Judge a histogram by this quantile, and not by its mean.
    pub quantile: Option<f64>,

    pub log: Option<String>,
    pub kind: Option<Kind>,
    pub name: Globs,
    /// This level or a graver one.
    pub level: Option<Level>,
    pub count: Option<u32>,
    #[serde(with = "humantime_serde")]
    pub window: Option<Duration>,

    pub source: Globs,
    pub services: Globs,
    #[serde(rename = "where")]
    pub filters: BTreeMap<String, Globs>,
    pub by: Vec<String>,
    pub severity: Severity,
    #[serde(with = "humantime_serde")]
    pub cooldown: Option<Duration>,
}

impl RuleSettings {
    const MAX_COUNT: u32 = 1_000_000;

    pub fn check(&self, name: &str, problems: &mut Problems) {
        let key = format!("rule.{name}");
        let for_metrics = [self.above, self.below, self.clear, self.quantile].iter().any(Option::is_some);
        let selects = self.log.is_some() || self.kind.is_some() || self.level.is_some() || !self.name.is_empty();
        if self.metric.is_some() {
            let counts = selects || self.count.is_some() || self.window.is_some();
            problems.require(!counts, &key, "a metric rule takes none of log, kind, name, level, count and window");
            let one_level = self.above.is_some() != self.below.is_some();
            problems.require(one_level, &key, "a metric rule needs either `above` or `below`");
            let finite = [self.above, self.below, self.clear].into_iter().flatten().all(f64::is_finite);
            problems.require(finite, &key, "above, below and clear must be finite numbers");
            let healthy_side = self.clear.is_none_or(|clear| self.excess(clear) <= 0.0);
            problems.require(healthy_side, format!("{key}.clear"), "must lie on the healthy side of the level");
            let fraction = self.quantile.is_none_or(|quantile| (0.0..=1.0).contains(&quantile));
            problems.require(fraction, format!("{key}.quantile"), "must be from 0 to 1");
            return;
        }
        let selects = selects || !self.source.is_empty();
        problems.require(selects, &key, "needs `metric`, `log`, or one of kind, source, name and level");
        problems.require(self.kind != Some(Kind::Object), format!("{key}.kind"), "no rule reads Kubernetes objects");
        let misplaced = for_metrics || self.rate || self.sustained.is_some();
        problems.require(!misplaced, &key, "above, below, clear, for, rate and quantile need `metric`");
        let count_fits = (1..=Self::MAX_COUNT).contains(&self.count());
        problems.require(count_fits, format!("{key}.count"), format!("must be from 1 to {}", Self::MAX_COUNT));
        problems.require(!self.window().is_zero(), format!("{key}.window"), "must be longer than zero");
        if let Some(Err(error)) = self.log.as_deref().map(regex::Regex::new) {
            let error = error.to_string();
            let cause = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
            problems.add(format!("{key}.log"), format!("not a regular expression: {cause}"));
        }
    }

    /// The kind of Signal that it reads, stated or implied. `None` for any.
    pub fn wanted_kind(&self) -> Option<Kind> {
        let implied = if self.metric.is_some() { Some(Kind::Metric) } else { self.log.as_ref().map(|_| Kind::Log) };
        self.kind.or(implied)
    }

    pub fn count(&self) -> u32 {
        self.count.unwrap_or(1)
    }

    pub fn window(&self) -> Duration {
        self.window.unwrap_or(Duration::from_secs(60))
    }

    pub fn threshold(&self) -> f64 {
        self.above.or(self.below).unwrap_or_default()
    }

    /// How far past the level a value is; negative on the healthy side.
    pub fn excess(&self, value: f64) -> f64 {
        if self.above.is_some() { value - self.threshold() } else { self.threshold() - value }
    }

    pub fn is_healthy(&self, value: f64) -> bool {
        self.excess(value) <= self.clear.map_or(0.0, |clear| self.excess(clear))
    }
}

#[derive(Debug)]
pub struct Rule {
    pub name: String,
    /// Stands for the name in the keys of stored state.
    pub id: u64,
    pub settings: RuleSettings,
    pub cooldown: Duration,
}

impl Rule {
    pub fn admits_kind(&self, kind: Kind) -> bool {
        self.settings.wanted_kind().is_none_or(|wanted| wanted == kind)
    }

    pub fn admits_batch(&self, batch: &Batch) -> bool {
        let settings = &self.settings;
        self.admits_kind(batch.kind) && settings.source.admits(batch.source) && settings.services.admits(batch.service)
    }

    pub fn admits_record(&self, batch: &Batch, record: &Record) -> bool {
        let settings = &self.settings;
        settings.level.is_none_or(|level| record.level >= level)
            && settings.name.admits(record.name)
            && settings
                .filters
                .iter()
                .all(|(key, wanted)| field(batch, record, key).is_some_and(|found| wanted.matches(&found)))
    }

    /// Whether the series with this label is one of its metric's.
    pub fn reads(&self, label: &str) -> bool {
        let attributes = self.settings.metric.as_deref().and_then(|metric| label.strip_prefix(metric));
        attributes.is_some_and(|attributes| attributes.is_empty() || attributes.starts_with('{'))
    }

    pub fn group(&self, batch: &Batch, record: &Record) -> String {
        let pair = |key: &String| format!("{key}={}", clip(&field(batch, record, key).unwrap_or_default(), 200));
        self.settings.by.iter().map(pair).collect::<Vec<_>>().join(", ")
    }

    pub fn condition(&self, service: &ServiceId, group: String, series: String) -> Condition {
        Condition { origin: Origin::Rule, rule: self.name.clone(), service: service.clone(), group, series }
    }

    pub fn finding(&self, condition: &Condition, firing: bool, time: Time, since: Time, summary: String) -> Finding {
        Finding {
            since,
            severity: self.settings.severity,
            summary,
            ..Finding::new(condition.clone(), firing, time, self.cooldown)
        }
    }
}

/// What `where` and `by` see: the record's attribute, else the resource's, else the Signal's own field.
fn field<'a>(batch: &Batch<'a>, record: &Record<'a>, key: &str) -> Option<Cow<'a, str>> {
    record.attributes.text(key).or_else(|| batch.resource.text(key)).or_else(|| {
        let own = match key {
            "service" | "service.name" => batch.service,
            "environment" => batch.environment,
            "cluster" => batch.cluster,
            "namespace" => batch.namespace,
            "source" => batch.source,
            "name" => record.name,
            "level" => record.level.as_str(),
            _ => return None,
        };
        Some(own.into())
    })
}
