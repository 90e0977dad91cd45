//! The scenario's gauges and counters, and the requests that the cluster holds now.

use super::cluster::Kubernetes;
use super::faults::{Active, Strengths, towards};
use super::randomness::Randomness;
use super::scenario::{Metric, Scenario};
use crate::signal::{Attribute, Batcher, Kind, MetricType, Record, Time, Value};

const SIZE_SPREAD: f64 = 0.1;

struct Series<'s> {
    metric: &'s Metric,
    /// Its value in health, as the seed has scaled it.
    usual: f64,
    /// Of a counter.
    total: f64,
}

pub struct MetricGenerator<'s> {
    scenario: &'s Scenario,
    by_service: Vec<(&'s str, Vec<Series<'s>>)>,
    written_at: Time,
}

impl<'s> MetricGenerator<'s> {
    pub fn new(scenario: &'s Scenario, randomness: &mut Randomness) -> MetricGenerator<'s> {
        let mut by_service = Vec::new();
        for service in scenario.service.keys() {
            let mut all = Vec::new();
            for metric in scenario.metric.iter().filter(|metric| metric.service.matches(service)) {
                // What has no noise is a constant, such as a limit.
                let size = if metric.noise > 0.0 { randomness.size(SIZE_SPREAD) } else { 1.0 };
                all.push(Series { metric, usual: metric.value * size, total: 0.0 });
            }
            by_service.push((service.as_str(), all));
        }
        MetricGenerator { scenario, by_service, written_at: scenario.begins }
    }

    pub fn write(
        &mut self,
        faults: &Strengths,
        kubernetes: &Kubernetes,
        now: Time,
        randomness: &mut Randomness,
        out: &mut Batcher,
    ) {
        let scenario = self.scenario;
        let passed = now.since(self.written_at);
        if passed < scenario.metrics_every {
            return;
        }
        self.written_at = now;
        for (service, all) in &mut self.by_service {
            let service: &str = service;
            out.begin(Kind::Metric, "otlp", service, &scenario.place(), &[]);
            for series in all {
                let metric = series.metric;
                let value = series.level(service, faults) * randomness.noise(metric.noise);
                let mut record = Record {
                    time: now,
                    name: &metric.name,
                    value: Some(value),
                    unit: &metric.unit,
                    ..Record::default()
                };
                if metric.counter {
                    series.total += value * passed.as_secs_f64();
                    record.value = Some(series.total);
                    record.metric_type = MetricType::Counter;
                    record.start = scenario.begins;
                }
                let attributes: Vec<Attribute> = metric
                    .attributes
                    .iter()
                    .map(|(key, text)| (key.as_str().into(), Value::Text(text.as_str().into())))
                    .collect();
                out.push(&record, &attributes);
            }
            for &(name, amount) in kubernetes.requests.get(service).into_iter().flatten() {
                out.push(&Record { time: now, name, value: Some(amount), ..Record::default() }, &[]);
            }
        }
    }
}

impl Series<'_> {
    /// Every `to` comes before any `times`, so that the faults' names do not matter.
    fn level(&self, service: &str, faults: &Strengths) -> f64 {
        let mut level = self.usual;
        let mut factor = 1.0;
        for Active { fault, strength, .. } in faults {
            for moved in
                fault.metric.iter().filter(|it| it.service.matches(service) && it.name.matches(&self.metric.name))
            {
                level = towards(level, moved.to.unwrap_or(level), *strength);
                factor *= towards(1.0, moved.times.unwrap_or(1.0), *strength);
            }
        }
        level * factor
    }
}
