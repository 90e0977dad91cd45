//! The requests that the shop's SDKs really sent, from its recording. Only their times and trace ids are new.

use std::io::{BufRead, BufReader};

use flate2::read::MultiGzDecoder;
use opentelemetry_proto::tonic::logs::v1::LogsData;
use opentelemetry_proto::tonic::metrics::v1::MetricsData;
use opentelemetry_proto::tonic::metrics::v1::metric::Data;
use opentelemetry_proto::tonic::trace::v1::TracesData;

use crate::requests::{Kind, LATER, Load, NOW, SERIAL, Template};

pub fn load(kind: Kind) -> Load {
    let name = ["logs", "traces", "metrics"][kind as usize];
    let file = std::fs::File::open(format!("{}/fixtures/shop/{name}.jsonl.gz", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let lines = BufReader::new(MultiGzDecoder::new(file)).lines().map(Result::unwrap);
    let templates: Vec<_> = lines.map(|line| [logs, spans, metrics][kind as usize](&line)).collect();
    Load { kind, templates }
}

fn logs(line: &str) -> Template {
    let mut request: LogsData = serde_json::from_str(line).unwrap();
    let mut records = 0;
    for record in request.resource_logs.iter_mut().flat_map(|it| &mut it.scope_logs).flat_map(|it| &mut it.log_records)
    {
        record.time_unix_nano = NOW;
        records += 1;
    }
    Template::of(request, records)
}

fn spans(line: &str) -> Template {
    let mut request: TracesData = serde_json::from_str(line).unwrap();
    let mut records = 0;
    for span in request.resource_spans.iter_mut().flat_map(|it| &mut it.scope_spans).flat_map(|it| &mut it.spans) {
        span.trace_id[..8].copy_from_slice(&SERIAL.to_le_bytes());
        span.start_time_unix_nano = NOW;
        span.end_time_unix_nano = LATER;
        records += 1;
    }
    Template::of(request, records)
}

fn metrics(line: &str) -> Template {
    let mut request: MetricsData = serde_json::from_str(line).unwrap();
    let mut times = Vec::new();
    for metric in
        request.resource_metrics.iter_mut().flat_map(|it| &mut it.scope_metrics).flat_map(|it| &mut it.metrics)
    {
        match metric.data.as_mut().unwrap() {
            Data::Gauge(it) => times.extend(it.data_points.iter_mut().map(|point| &mut point.time_unix_nano)),
            Data::Sum(it) => times.extend(it.data_points.iter_mut().map(|point| &mut point.time_unix_nano)),
            Data::Histogram(it) => times.extend(it.data_points.iter_mut().map(|point| &mut point.time_unix_nano)),
            other => panic!("the shop sends no {other:?}"),
        }
    }
    let records = times.len();
    for time in times {
        *time = NOW;
    }
    Template::of(request, records)
}
