use super::*;
use crate::signal::{Batcher, Kind, Redactor, Signal};

fn part(second: i64, name: &str, bound: Option<f64>, value: f64) -> Signal {
    Signal {
        time: Time::from_secs(second),
        name: name.into(),
        value: Some(value),
        metric_type: MetricType::Part,
        buckets: Vec::from_iter(bound.map(|bound| (bound.is_finite().then_some(bound), value))),
        ..Signal::new(Kind::Metric, "prometheus")
    }
}

/// Each second brings one request under each of the bounds, and one above them.
fn scrape(second: i64, bounds: &[f64]) -> Vec<Signal> {
    let total = (second * (bounds.len() as i64 + 1)) as f64;
    let buckets = bounds.iter().chain(&[f64::INFINITY]).zip(1..);
    let buckets = buckets.map(|(bound, number)| part(second, "wait_bucket", Some(*bound), (number * second) as f64));
    buckets.chain([part(second, "wait_sum", None, 2.0 * total), part(second, "wait_count", None, total)]).collect()
}

/// Each part comes in a batch of its own.
fn joined(parts: impl IntoIterator<Item = Signal>) -> Vec<Signal> {
    let (redactor, mut histograms, mut room) = (Redactor::for_tests(), Histograms::default(), Budget::default());
    room.count(100, std::iter::empty());
    let mut all = Vec::new();
    for part in parts {
        let mut batcher = Batcher::new(&redactor, Time::from_secs(1000), 1 << 20);
        batcher.push_signal(&part);
        let sealed = batcher.finish();
        let batch = Batch::read(&sealed[0].bytes).unwrap();
        all.extend(histograms.join(&batch, 0, &mut room).iter().map(|it| Signal::from_record(&batch, &it.record())));
    }
    all
}

#[test]
fn parts_meet_whatever_their_order() {
    for seed in 0..50 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut parts: Vec<_> = (1..=20).flat_map(|second| scrape(second, &[0.1, 1.0])).collect();
        // After the first scrapes, each series lags by up to five of its own.
        let lags: Vec<i64> = (0..5).map(|_| random.i64(0..=5)).collect();
        let mut series = (0..5).cycle();
        parts.sort_by_cached_key(|part| {
            let lag = lags[series.next().unwrap()];
            (part.time.secs() + if part.time.secs() > 2 { lag } else { 0 }, random.u8(..))
        });
        let wholes = joined(parts);
        assert_eq!(wholes.len(), 20, "seed {seed}");
        for (whole, second) in wholes.iter().zip(1..) {
            let each = f64::from(second);
            assert_eq!((&*whole.name, whole.metric_type), ("wait", MetricType::Histogram));
            assert_eq!((whole.time.secs(), whole.value, whole.count), (second.into(), Some(2.0), 3.0 * each));
            assert_eq!(whole.buckets, [(Some(0.1), each), (Some(1.0), each), (None, each)]);
        }
    }
}

#[test]
fn a_sum_with_a_count_is_a_summary_and_either_alone_is_a_gauge() {
    let parts = [1, 2].map(|second| ["gc_sum", "gc_count", "sessions_count"].map(|name| part(second, name, None, 4.0)));
    let wholes: Vec<_> = joined(parts.concat()).into_iter().map(|it| (it.name, it.metric_type, it.value)).collect();
    let (summary, gauge) =
        (("gc".into(), MetricType::Summary, Some(1.0)), ("sessions_count".into(), MetricType::Gauge, Some(4.0)));
    assert_eq!(wholes, [summary.clone(), summary, gauge.clone(), gauge]);
}

#[test]
fn it_goes_on_when_a_release_has_fewer_buckets() {
    let parts = (1..=20).flat_map(|second| scrape(second, if second <= 5 { &[0.1, 1.0] } else { &[1.0] }));
    let wholes = joined(parts);
    assert!(wholes.len() >= 19 && wholes.is_sorted_by_key(|it| it.time));
    assert_eq!(wholes.last().unwrap().buckets, [(Some(1.0), 20.0), (None, 20.0)]);
}

#[test]
fn a_native_histogram_stands_for_its_classic_twin() {
    let native = Signal { metric_type: MetricType::Histogram, ..part(2, "wait", None, 2.0) };
    assert_eq!(joined([scrape(1, &[1.0]), vec![native], scrape(2, &[1.0]), scrape(3, &[1.0])].concat()), []);
}
