//! A service of 200 requests a second, whose spans are sampled.

use super::{FAULT, incidents, titles};
use crate::detect::tests::at;
use crate::domain::Incident;
use crate::signal::{Kind, Level, Signal, SpanKind};

/// One span is kept of so many that succeed, and of so many that fail.
fn sampled((of_good, of_bad): (f64, f64), failing_after_the_fault: f64) -> Vec<Incident> {
    incidents(FAULT + 900, 1, |second, random| {
        let failing = if second < FAULT { 0.005 } else { failing_after_the_fault };
        let spans = (0..200).filter_map(|_| {
            let (level, count) = if random.f64() < failing { (Level::Error, of_bad) } else { (Level::Info, of_good) };
            let span = Signal { time: at(second - 1), name: "GET /".into(), ..Signal::new(Kind::Span, "test") };
            (random.f64() * count < 1.0).then_some(Signal {
                level,
                count,
                value: Some(10.0),
                span_kind: SpanKind::Server,
                ..span
            })
        });
        spans.collect()
    })
}

#[test]
fn the_share_that_fails_is_that_of_the_requests_and_not_of_the_spans() {
    for weights in [(100.0, 100.0), (100.0, 1.0)] {
        assert_eq!(titles(&sampled(weights, 0.005)), [""; 0], "{weights:?}");
        // With every failure kept, this doubles the spans that fail, and is still no harm.
        assert_eq!(titles(&sampled(weights, 0.012)), [""; 0], "{weights:?}");
        let found = sampled(weights, 0.3);
        let share: u32 = found[0].summary.split('%').next().unwrap().parse().unwrap();
        assert!(found.len() == 1 && (22..=42).contains(&share), "{weights:?}: {:?}", titles(&found));
    }
}
