//! What was learned of a service from stored history. It is never judged. It only lends its baselines to what is then
//! heard live, so history alone cannot open an incident.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use xxhash_rust::xxh3::xxh3_64;

use super::measures::plain_name;
use super::metrics::Counter;
use super::{Channel, Series, ServiceModel, Source};
use crate::domain::SeriesKey;
use crate::signal::Time;

#[derive(Debug)]
pub struct Past {
    series: HashMap<u64, Arc<Series>>,
    /// The series that were still reported at its end, by what they measure.
    by_kind: HashMap<u64, Vec<u64>>,
    sources: Vec<(Channel, Source)>,
    counters: BTreeMap<String, Counter>,
}

/// The same for a series however it came: by remote write, by Sentinel's own scrape, or as OTLP.
fn kind_of(key: &SeriesKey) -> u64 {
    let own = key.attributes.iter().filter(|(name, _)| &**name != "scrape");
    own.map(|(name, value)| format!("{}={value}", name.replace('.', "_")))
        .chain([plain_name(&key.metric)])
        .fold(0, |sum, text| sum.wrapping_add(xxh3_64(text.as_bytes())))
}

impl Past {
    pub fn of(model: ServiceModel, ended: Time) -> Past {
        let (series, mut by_kind) = (model.metrics.into_series(), HashMap::<_, Vec<_>>::default());
        for (id, series) in series.iter().filter(|(_, series)| !series.heard.is_stale(ended)) {
            by_kind.entry(kind_of(&series.key)).or_default().push(*id);
        }
        by_kind.values_mut().for_each(|ids| ids.sort_unstable());
        Past { series, by_kind, sources: model.requests.sources, counters: model.counters }
    }

    /// The same series; or else the only one of its kind; or, for what users feel, that of any instance.
    pub(super) fn of_series(&self, id: u64, live: &Series) -> Option<&Series> {
        let alike = || match self.by_kind.get(&kind_of(&live.key))?.as_slice() {
            [first, others @ ..] if others.is_empty() || live.measure.is_harm() => self.series.get(first),
            _ => None,
        };
        let found = self.series.get(&id).or_else(alike)?;
        let scales = [found, live].map(|series| series.measure.scale.unwrap_or(1.0));
        (found.key.statistic == live.key.statistic && scales[0] == scales[1]).then_some(found)
    }
}

impl ServiceModel {
    /// Takes what is usual for the requests and the counters that it has heard of by now.
    pub fn learn_from(&mut self, past: &mut Past) {
        for (channel, source) in &mut self.requests.sources {
            let is_same = |(other, _): &(Channel, Source)| {
                std::mem::discriminant(other) == std::mem::discriminant(channel)
                    && other.metric().map(plain_name) == channel.metric().map(plain_name)
            };
            if let Some(index) = past.sources.iter().position(is_same) {
                source.learn_from(past.sources.swap_remove(index).1);
            }
        }
        for (name, counter) in &mut self.counters {
            if let Some(earlier) = past.counters.remove(name) {
                counter.throughput.learn_from(earlier.throughput);
            }
        }
    }
}
