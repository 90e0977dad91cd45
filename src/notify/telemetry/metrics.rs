//! Exports whatever `/metrics` shows, so that a new counter needs no word here.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use opentelemetry::KeyValue;
use opentelemetry::metrics::{AsyncInstrument, Meter, MeterProvider};
use opentelemetry_otlp::MetricExporter;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::metrics::data::ResourceMetrics;
use opentelemetry_sdk::metrics::exporter::PushMetricExporter;
use opentelemetry_sdk::metrics::{PeriodicReader, SdkMeterProvider, Temporality};
use tokio::runtime::Handle;
use tokio::task::spawn_blocking;
use tokio_util::sync::CancellationToken;

use super::link::Link;
use super::{TelemetrySettings, scope};
use crate::counters::{Counters, METRICS, Metric};

pub async fn export(
    settings: &TelemetrySettings,
    resource: &Resource,
    counters: &Arc<Counters>,
    stop: &CancellationToken,
) -> Result<()> {
    let link = Link::new("metrics", stop);
    let builder = MetricExporter::builder().with_http().with_temporality(Temporality::Cumulative);
    let exporter = link.configure(builder, settings)?.build()?;
    // The loop below sets the pace, so that the first export is at the start and the last at the stop.
    let reader = PeriodicReader::builder(OnRuntime { exporter, link, runtime: Handle::current() })
        .with_interval(Duration::MAX)
        .build();
    let provider = Arc::new(SdkMeterProvider::builder().with_resource(resource.clone()).with_reader(reader).build());
    let meter = provider.meter_with_scope(scope());
    for metric in METRICS {
        register(&meter, metric, counters.clone());
    }
    loop {
        let is_last = stop.is_cancelled();
        // Both calls export, and block until that is done. The link tells of a failure, and the next export has it all.
        let provider = provider.clone();
        let _told = spawn_blocking(move || if is_last { provider.shutdown() } else { provider.force_flush() }).await?;
        if is_last {
            return Ok(());
        }
        stop.run_until_cancelled(tokio::time::sleep(settings.interval)).await;
    }
}

fn register(meter: &Meter, metric: &'static Metric, counters: Arc<Counters>) {
    let observe = move |instrument: &dyn AsyncInstrument<f64>| {
        for sample in metric.samples(&counters) {
            // To Prometheus, an empty label is no label.
            let stated = sample.labels.into_iter().filter(|(_, value)| !value.is_empty());
            let attributes: Vec<KeyValue> = stated.map(|(key, value)| KeyValue::new(key, value)).collect();
            instrument.observe(sample.value.as_f64(), &attributes);
        }
    };
    if metric.is_counter() {
        // Prometheus adds `_total`, so one dashboard serves both ways in.
        meter.f64_observable_counter(metric.name).with_callback(observe).build();
    } else {
        meter.f64_observable_gauge(metric.name).with_callback(observe).build();
    }
}

/// The SDK exports from a thread of its own, where the HTTP client would find no runtime.
struct OnRuntime {
    exporter: MetricExporter,
    link: Link,
    runtime: Handle,
}

impl PushMetricExporter for OnRuntime {
    async fn export(&self, metrics: &ResourceMetrics) -> OTelSdkResult {
        self.runtime.block_on(self.link.carry(self.exporter.export(metrics)))
    }

    fn force_flush(&self) -> OTelSdkResult {
        self.exporter.force_flush()
    }

    fn shutdown_with_timeout(&self, timeout: Duration) -> OTelSdkResult {
        self.exporter.shutdown_with_timeout(timeout)
    }

    fn temporality(&self) -> Temporality {
        self.exporter.temporality()
    }
}
