//! The metrics as `/metrics` serves them.

use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

use super::Counters;
use super::table::{METRICS, Metric, Sample, Value};

/// A metric's samples at the time of one scrape.
#[derive(Debug)]
struct Scraped {
    metric: &'static Metric,
    samples: Vec<Sample>,
}

impl Collector for Scraped {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let Metric { name, help, kind, .. } = *self.metric;
        let mut family = encoder.encode_descriptor(name, help, None, kind)?;
        for sample in &self.samples {
            let series = family.encode_family(&sample.labels)?;
            match (kind, sample.value) {
                (MetricType::Counter, Value::Integer(value)) => ConstCounter::new(value).encode(series)?,
                (MetricType::Counter, Value::Float(value)) => ConstCounter::new(value).encode(series)?,
                (_, Value::Integer(value)) => ConstGauge::new(value).encode(series)?,
                (_, Value::Float(value)) => ConstGauge::new(value).encode(series)?,
            }
        }
        Ok(())
    }
}

impl Counters {
    /// OpenMetrics text.
    pub fn render(&self) -> Result<String, fmt::Error> {
        let mut registry = Registry::default();
        for metric in METRICS {
            let samples = metric.samples(self);
            if !samples.is_empty() {
                registry.register_collector(Box::new(Scraped { metric, samples }));
            }
        }
        let mut rendered = String::new();
        text::encode(&mut rendered, &registry)?;
        Ok(rendered)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scrape_shows_what_was_recorded_and_no_empty_family() {
        let counters = Counters::new();
        counters.received.inc_by(3);
        counters.notified("slack", "sent");
        counters.set_incidents("queued", 2);
        counters.set_kpis(vec![("noise_reduction", 0.5)]);
        let scraped = counters.render().unwrap();
        for expected in [
            "# TYPE sentinel_signals_received counter",
            "sentinel_signals_received_total 3",
            "sentinel_signals_dropped_total{reason=\"malformed\"} 0",
            "sentinel_notifications_total{destination=\"slack\",outcome=\"sent\"} 1",
            "sentinel_incidents_open{state=\"queued\"} 2",
            "sentinel_paused 0",
            "sentinel_kpi{name=\"noise_reduction\"} 0.5",
            "# EOF",
        ] {
            assert!(scraped.lines().any(|line| line == expected), "{expected}\n{scraped}");
        }
        assert!(!scraped.contains("sentinel_requests_refused"), "{scraped}");
    }
}
