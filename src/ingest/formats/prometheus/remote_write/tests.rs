use serde_json::json;

use super::super::native::Span;
use super::*;
use crate::signal::wire::{put_bytes, put_message, put_varint};
use crate::signal::{Batch, Redactor, Signal};

const COUNTER: u64 = 1;

#[derive(Default)]
struct Sent {
    /// Such as `up job=cart`.
    labels: &'static str,
    samples: Vec<(i64, f64)>,
    histogram: Option<Histogram>,
    declared: u64,
}

fn sent(labels: &'static str, value: f64) -> Sent {
    Sent { labels, samples: vec![(1000, value)], ..Sent::default() }
}

fn encode(version: Version, all: &[Sent]) -> Vec<u8> {
    let (mut request, mut symbols) = (Vec::new(), vec![""]);
    for sent in all {
        let labels = sent.labels.split(' ').map(|word| word.split_once('=').unwrap_or(("__name__", word)));
        put_message(&mut request, if version == Version::One { 1 } else { 5 }, |series| {
            for (key, value) in labels {
                if version == Version::One {
                    put_message(series, 1, |label| {
                        put_bytes(label, 1, key.as_bytes());
                        put_bytes(label, 2, value.as_bytes());
                    });
                } else {
                    put_bytes(series, 1, &[symbols.len() as u8, symbols.len() as u8 + 1]);
                    symbols.extend([key, value]);
                }
            }
            for &(timestamp, value) in &sent.samples {
                put_bytes(series, 2, &Sample { value, timestamp }.encode_to_vec());
            }
            if let Some(histogram) = &sent.histogram {
                put_bytes(series, if version == Version::One { 4 } else { 3 }, &histogram.encode_to_vec());
            }
            if version == Version::Two {
                put_message(series, 5, |metadata| put_varint(metadata, 1, sent.declared));
            }
        });
    }
    if version == Version::Two {
        for symbol in symbols {
            put_bytes(&mut request, 4, symbol.as_bytes());
        }
    }
    request
}

fn read(senders: &Senders, version: Version, request: &[u8]) -> Result<(Vec<Signal>, Written), Error> {
    let redactor = Redactor::for_tests();
    let mut batcher = Batcher::new(&redactor, Time::from_secs(9), 1 << 20);
    let written = senders.read(version, request, &mut batcher, 1 << 20)?;
    Ok((batcher.finish().iter().flat_map(|it| Signal::all_in(&Batch::read(&it.bytes).unwrap())).collect(), written))
}

fn both(all: &[Sent]) -> (Vec<Signal>, Written) {
    let [one, two] = [Version::One, Version::Two].map(|it| read(&Senders::default(), it, &encode(it, all)).unwrap());
    assert_eq!(one, two);
    one
}

#[test]
fn a_series_gets_its_service_its_place_and_its_instance() {
    let labels = "http_requests_total code=500 job=web service=cart namespace=shop pod=cart-1 endpoint=http \
                  instance=10.0.0.7:80 cluster=eu prometheus_replica=b";
    let attributes = json!({
        "code": "500", "job": "web", "service": "cart", "namespace": "shop", "cluster": "eu", "endpoint": "http",
        "pod": "cart-1", "k8s.pod.name": "cart-1", "instance": "10.0.0.7:80", "service.instance.id": "10.0.0.7:80",
    });
    let expected = json!([{
        "time": "1970-01-01T00:00:01Z", "kind": "metric", "source": "prometheus", "service": "cart", "cluster": "eu",
        "namespace": "shop", "level": "info", "name": "http_requests_total", "value": 7.0, "metric_type": "counter",
        "attributes": attributes,
    }]);
    assert_eq!(json!(both(&[sent(labels, 7.0)]).0), expected);
}

#[test]
fn what_an_exporter_reports_of_others_is_theirs() {
    for (labels, service, namespace) in [
        ("kube_deployment_spec_replicas job=ksm service=ksm namespace=shop deployment=cart", "cart", "shop"),
        ("container_memory_rss job=kubelet namespace=shop pod=cart-5d8f7c9b6d-x2x4q container=main", "cart", "shop"),
        ("probe_success job=blackbox namespace=monitoring instance=https://example.com/pay", "example.com", ""),
        ("node_load1 instance=db-1:9100", "db-1", ""),
    ] {
        let signal = both(&[sent(labels, 1.0)]).0.remove(0);
        assert_eq!((&*signal.service, &*signal.namespace), (service, namespace), "{labels}");
    }
}

#[test]
fn a_type_is_told_by_metadata_or_else_by_the_name() {
    use MetricType::{Counter, Gauge, Part};
    let names =
        ["hits_total", "hits", "wait_bucket le=+Inf", "wait_sum", "wait_count", "water_bucket", "wait quantile=0.5"];
    let types: Vec<_> = both(&names.map(|it| sent(it, 1.0))).0.iter().map(|it| it.metric_type).collect();
    assert_eq!(types, [Counter, Gauge, Part, Part, Part, Gauge, Gauge]);

    let (senders, hits) = (Senders::default(), [Sent { declared: COUNTER, ..sent("hits", 1.0) }]);
    let type_in = |version| read(&senders, version, &encode(version, &hits)).unwrap().0[0].metric_type;
    assert_eq!([type_in(Version::Two), type_in(Version::One)], [Counter, Gauge]);
    let mut metadata = Vec::new();
    put_message(&mut metadata, 3, |entry| {
        put_varint(entry, 1, COUNTER);
        put_bytes(entry, 2, b"hits");
    });
    assert_eq!(read(&senders, Version::One, &metadata).unwrap().0, []);
    assert_eq!(type_in(Version::One), Counter);
}

#[test]
fn a_staleness_marker_is_taken_and_is_no_value() {
    let stale = f64::from_bits(STALE_MARKER);
    let histogram = Some(Histogram { sum: stale, timestamp: 1000, ..Histogram::default() });
    let (signals, written) =
        both(&[sent("up", stale), Sent { labels: "wait", histogram, ..Sent::default() }, sent("job=nameless", 1.0)]);
    assert_eq!((signals, written), (vec![], Written { samples: 1, histograms: 1, valueless: 2, nameless: 1 }));
}

#[test]
fn a_native_histogram_has_its_true_bounds() {
    let spans = |spans: &[(i32, u32)]| spans.iter().map(|&(offset, length)| Span { offset, length }).collect();
    let exponential = Histogram {
        count: 10,
        zero_count: 1,
        zero_threshold: 0.001,
        negative_spans: spans(&[(1, 1)]),
        negative_deltas: vec![1],
        positive_spans: spans(&[(-1, 2), (2, 1)]),
        positive_deltas: vec![2, 3, -4],
        ..Histogram::default()
    };
    let custom = Histogram {
        count_float: 10.0,
        schema: -53,
        custom_values: vec![0.1, 0.5],
        positive_spans: spans(&[(0, 1), (1, 1)]),
        positive_counts: vec![7.5, 2.5],
        ..Histogram::default()
    };
    for (histogram, buckets) in [
        (
            exponential,
            json!([
                [-2.0, 0.0],
                [-1.0, 1.0],
                [0.001, 1.0],
                [0.25, 0.0],
                [0.5, 2.0],
                [1.0, 5.0],
                [4.0, 0.0],
                [8.0, 1.0]
            ]),
        ),
        (custom, json!([[0.1, 7.5], [0.5, 0.0], [null, 2.5]])),
    ] {
        let histogram = Some(Histogram { sum: 5.0, timestamp: 1000, ..histogram });
        let signal = both(&[Sent { labels: "wait", histogram, ..Sent::default() }]).0.remove(0);
        assert_eq!((signal.metric_type, signal.count, signal.value), (MetricType::Histogram, 10.0, Some(0.5)));
        assert_eq!(json!(signal.buckets), buckets);
    }
}

#[test]
fn samples_come_scrape_by_scrape() {
    let series = |labels| Sent { labels, samples: vec![(1000, 1.0), (2000, 2.0)], ..Sent::default() };
    let times: Vec<_> = both(&[series("wait_sum"), series("wait_count")]).0.iter().map(|it| it.time.secs()).collect();
    assert_eq!(times, [1, 1, 2, 2]);
}

#[test]
fn replica_names_a_server_unless_it_has_told_series_apart() {
    let senders = Senders::default();
    let kept = |all: &[Sent]| {
        let (signals, _) = read(&senders, Version::One, &encode(Version::One, all)).unwrap();
        signals.iter().filter(|signal| signal.attributes.contains_key("replica")).count()
    };
    assert_eq!(kept(&[sent("up replica=a", 1.0), sent("lag replica=a", 1.0)]), 0);
    assert_eq!(kept(&[sent("up replica=b", 1.0), sent("lag replica=b", 1.0)]), 0);
    assert_eq!(kept(&[sent("lag replica=db-1", 1.0), sent("lag replica=db-2", 1.0)]), 2);
    assert_eq!(kept(&[sent("lag replica=db-1", 1.0)]), 1);
}

#[test]
fn damage_and_the_wrong_version_are_named_and_never_panic() {
    let mut random = fastrand::Rng::with_seed(3);
    for (version, other) in [(Version::One, Version::Two), (Version::Two, Version::One)] {
        let positive_spans = vec![Span { offset: i32::MAX, length: u32::MAX }];
        let histogram = Some(Histogram { positive_spans, positive_deltas: vec![i64::MAX; 3], ..Histogram::default() });
        let request = encode(version, &[Sent { histogram, ..sent("wait_bucket le=1 job=cart", 1.0) }]);
        assert!(read(&Senders::default(), other, &request).unwrap_err().to_string().contains("Content-Type"));
        let refused = (0..2000).filter(|_| {
            let mut damaged = request.clone();
            damaged[random.usize(..request.len())] = random.u8(..);
            read(&Senders::default(), version, &damaged).is_err()
        });
        assert!((1..2000).contains(&refused.count()));
    }
}
