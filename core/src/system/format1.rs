//! Reads what format 1 stored in another shape.

use std::sync::Arc;

use serde::{Deserialize, Deserializer};

use super::requests::{Channel, Source, Tally, Track};
use super::series::Baseline;
use super::{Cadence, ServiceModel};
use crate::domain::{SeriesKey, Statistic, bucket_of};

/// A series was known by its label alone. Its next point brings the exact key.
pub fn key<'de, D: Deserializer<'de>>(deserializer: D) -> Result<SeriesKey, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Stored {
        Label(String),
        Key(SeriesKey),
    }
    Ok(match Stored::deserialize(deserializer)? {
        Stored::Label(label) => key_in(&label),
        Stored::Key(key) => key,
    })
}

/// A series had four views. Those added since have shown nothing yet.
pub fn extremes<'de, D: Deserializer<'de>, const VIEWS: usize>(deserializer: D) -> Result<[f32; VIEWS], D::Error> {
    let stored = Vec::<f32>::deserialize(deserializer)?;
    Ok(std::array::from_fn(|view| stored.get(view).copied().unwrap_or(f32::MIN)))
}

fn key_in(label: &str) -> SeriesKey {
    let (rest, instance) = label.rsplit_once(" on ").filter(|(_, name)| !name.contains('}')).unwrap_or((label, ""));
    let suffixes = [(" a second", Statistic::Rate), (" (mean)", Statistic::Mean), (" (p95)", Statistic::P95)];
    let read = suffixes.into_iter().find_map(|(suffix, statistic)| Some((rest.strip_suffix(suffix)?, statistic)));
    let (name, statistic) = read.unwrap_or((rest, Statistic::Level));
    let (metric, pairs) = name.strip_suffix('}').and_then(|name| name.split_once('{')).unwrap_or((name, ""));
    let attributes =
        pairs.split(',').filter_map(|pair| pair.split_once('=')).map(|(key, value)| (key.into(), value.into()));
    let (attributes, instance) = (Arc::new(attributes.collect()), Arc::new(instance.into()));
    SeriesKey { attributes, statistic, instance, ..SeriesKey::of(metric) }
}

/// The requests of a service, or its calls to another, as a count in 30 s, a failed share and a typical duration.
#[derive(Debug, Deserialize)]
pub struct Flow {
    series: [FlowSeries; 3],
}

#[derive(Debug, Deserialize)]
struct FlowSeries {
    label: String,
    heard: Cadence,
    baseline: Baseline,
    departed: Option<serde::de::IgnoredAny>,
}

impl Flow {
    /// As two minutes of requests, which soon give way to those that are counted.
    fn track(&self) -> Option<Track> {
        let [count, failed, millis] = &self.series;
        let count = 4.0 * count.baseline.normal.median.max(5.0);
        let mut usual = Tally::default();
        usual.restart(count, false);
        usual.failed = count * failed.baseline.normal.median;
        let typical = millis.baseline.is_warm().then_some(millis.baseline.normal.median / 1e3);
        failed.baseline.is_warm().then(|| Track::accustomed_to(usual, typical, bucket_of(failed.heard.last)))
    }
}

impl ServiceModel {
    /// Returns the labels of the flows that were firing, which no detector knows by those names.
    pub fn migrate(&mut self) -> Vec<String> {
        let mut firing = Vec::new();
        for (callee, flow) in std::mem::take(&mut self.flows) {
            firing.extend(flow.series.iter().filter(|it| it.departed.is_some()).map(|it| it.label.clone()));
            let Some(mut track) = flow.track() else { continue };
            let heard = flow.series[1].heard;
            (track.first_heard, track.last_heard) = (heard.first, heard.last);
            if callee.is_empty() {
                self.requests.sources =
                    vec![(Channel::Spans, Source { whole: track, heard, shows_harm: true, ..Source::default() })];
            } else {
                self.requests.calls.insert(callee, track);
            }
        }
        firing
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_label_gives_the_key_that_is_shown_as_that_label() {
        for label in ["a b", "a b on pod", "a b a second", "a b (p95) on pod", "a b{c=d on e,f=g} (mean) on pod"] {
            let key = super::key_in(label);
            assert_eq!((key.metric.as_str(), key.to_string()), ("a b", label.into()));
        }
    }
}
