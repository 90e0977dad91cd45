use serde_json::json;

use super::*;
use crate::domain::Means::*;
use crate::signal::MetricType;
use crate::signal::{Batch, Batcher, Kind, Redactor, Signal, Time};

/// `name`, or `name key=value`. A name that ends in `_total` is a counter's.
fn measure(series: &str, measures: &Measures, sender: &Sender) -> Measure {
    let (name, pair) = series.split_once(' ').unwrap_or((series, ""));
    let metric_type = if name.ends_with("_total") { MetricType::Counter } else { MetricType::Gauge };
    let point = Signal { name: name.into(), value: Some(1.8e9), metric_type, ..Signal::new(Kind::Metric, "test") };
    let point = pair.split_once('=').into_iter().fold(point, |point, (key, value)| point.attribute(key, value));
    let redactor = Redactor::for_tests();
    let mut batcher = Batcher::new(&redactor, Time::from_secs(1), 1 << 20);
    batcher.push_signal(&point);
    let sealed = batcher.finish();
    measures.of(&Batch::read(&sealed[0].bytes).unwrap().records().next().unwrap().unwrap(), sender)
}

#[test]
fn a_name_and_its_attributes_say_what_a_series_means() {
    use Purpose::{Calls, Evidence, Judged, Served};
    for (series, expected) in [
        ("http_requests_total status=200", (Requests, Served, false)),
        ("http_requests_total status=503", (Failures, Served, false)),
        ("grpc_server_handled_total grpc_code=Unavailable", (Failures, Served, false)),
        ("grpc_server_handled_total grpc_code=NotFound", (Requests, Served, false)),
        ("istio_requests_total reporter=source", (Requests, Calls, false)),
        ("system.memory.usage state=used", (Memory, Judged, false)),
        ("system_memory_usage_bytes state=used", (Memory, Judged, false)),
        ("system.memory.usage state=free", (Nothing, Evidence, false)),
        ("memcached_commands_total", (Unknown, Evidence, false)),
        ("v8js.memory.heap.space.size", (Unknown, Evidence, false)),
        ("go_memstats_last_gc_time_seconds", (Nothing, Evidence, false)),
        ("backup_last_success_time", (Nothing, Evidence, true)),
        ("memberships", (Unknown, Judged, true)),
        ("mail.queueDepth", (Queue, Judged, true)),
        ("checkout_errors_total", (Failures, Judged, true)),
    ] {
        let found = measure(series, &Measures::default(), &Sender::default());
        assert_eq!((found.means, found.purpose, found.is_guess), expected, "{series}");
    }
}

#[test]
fn the_memory_of_a_host_is_no_fault_of_a_program_that_reports_it() {
    let sdk = Sender { is_an_sdk: true, ..Sender::default() };
    let found = measure("system.memory.usage state=used", &Measures::default(), &sdk);
    assert_eq!((found.means, found.purpose), (Unknown, Purpose::Evidence));
}

#[test]
fn the_settings_go_before_the_table_and_the_longest_pattern_first() {
    let declared = json!({"pg_*": {"means": "nothing"}, "pg_*_deadlocks_total": {"means": "failures"}});
    let measures = Measures::new(&serde_json::from_value(declared).unwrap());
    let found = ["pg_up", "pg_db_deadlocks_total"].map(|name| measure(name, &measures, &Sender::default()));
    assert_eq!(found.map(|it| (it.means, it.is_guess)), [(Nothing, false), (Failures, false)]);
}
