//! Counts the requests that an objective is about, and the bad ones among them.

use super::Requests;
use super::source::Source;

/// Which requests count, and which of those are bad though they succeed.
#[derive(Debug, Clone, Default)]
pub struct Meter {
    pub name: String,
    pub operation: Option<String>,
    /// In seconds.
    pub slower_than: Option<f64>,
}

/// Of a histogram's buckets, each an upper bound and a count. Within a bucket, requests are taken to spread evenly.
pub(super) fn slower_in(buckets: &[(f64, f64)], limit: f64) -> f64 {
    let lowers = [0.0].into_iter().chain(buckets.iter().map(|(upper, _)| *upper));
    let share = |lower: f64, upper: f64| {
        if upper <= limit {
            0.0
        } else if lower < limit {
            // Nothing says how slow those past the last bound are.
            if upper.is_finite() { (upper - limit) / (upper - lower) } else { 0.0 }
        } else {
            1.0
        }
    };
    lowers.zip(buckets).map(|(lower, (upper, count))| count * share(lower, *upper)).sum()
}

impl Source {
    /// The requests are all of one outcome.
    pub(super) fn meter(&mut self, meter: &Meter, (count, failed): (f64, f64), slower_than: impl Fn(f64) -> f64) {
        let bad = if failed > 0.0 { failed } else { meter.slower_than.map_or(0.0, slower_than).min(count) };
        match self.metered.get_mut(&meter.name) {
            Some(sums) => *sums = (sums.0 + count, sums.1 + bad),
            None => drop(self.metered.insert(meter.name.clone(), (count, bad))),
        }
    }
}

impl Requests {
    /// How many there have been since the last call, and how many were bad, by the source that shows them best.
    pub fn take_metered(&mut self, meter: &Meter) -> (f64, f64) {
        let can_tell = |source: &Source| source.metered.contains_key(&meter.name) && source.shows_harm;
        let is_timed = |source: &Source| meter.slower_than.is_some() && source.whole.since(0).timed() > 0.0;
        let worth = |source: &Source| (is_timed(source), (source.whole.seen_rate() * 1e3) as u64);
        let telling = self.judged().filter(|(_, it)| can_tell(it)).max_by_key(|(_, source)| worth(source));
        let telling = telling.or_else(|| self.all().find(|(_, source)| can_tell(source)));
        let sums = telling.and_then(|(_, source)| source.metered.get(&meter.name)).copied().unwrap_or_default();
        for metered in self.sources_mut().filter_map(|source| source.metered.get_mut(&meter.name)) {
            *metered = (0.0, 0.0);
        }
        sums
    }
}
