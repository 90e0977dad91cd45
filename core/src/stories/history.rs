//! A detector that is new, and has been given what another learned from stored history.

use fastrand::Rng;

use super::{Story, titles};
use crate::detect::tests::{at, gauge};
use crate::domain::Incident;
use crate::signal::{MetricType, Signal};

const DAY: i64 = 86_400;
/// History ends, and the live detector starts, at noon on a Friday.
const START: i64 = 7 * DAY + 4 * 3600;

struct Cart {
    random: Rng,
    served: f64,
    failed: f64,
}

/// What becomes of its load, its failed share and its latency.
type State = (f64, f64, f64);
const WELL: State = (1.0, 0.002, 80.0);

impl Cart {
    fn scrape(&mut self, second: i64, step: i64, (load, failing, latency): State) -> Vec<Signal> {
        let of_the_day = (at(second).secs() % DAY) as f64 / DAY as f64;
        let rate = load * (5.0 + 45.0 * (of_the_day * std::f64::consts::PI).sin().powi(2));
        let requests = rate * step as f64 * (0.95 + 0.1 * self.random.f64());
        (self.served, self.failed) = (self.served + requests * (1.0 - failing), self.failed + requests * failing);
        let counter = |total: f64, code: u16| {
            Signal { name: "http_requests_total".into(), metric_type: MetricType::Counter, ..gauge(total.floor()) }
                .attribute("code", code)
        };
        let latency =
            Signal { name: "checkout_latency_ms".into(), ..gauge(latency * (0.95 + 0.1 * self.random.f64())) };
        vec![counter(self.served, 200), counter(self.failed, 500), latency]
    }
}

/// History ends in an outage.
fn live(has_history: bool, state: Option<State>) -> Vec<Incident> {
    let (mut cart, mut story) = (Cart { random: Rng::with_seed(2), served: 0.0, failed: 0.0 }, Story::new());
    if has_history {
        let mut past = Story::new();
        for second in (0..START).step_by(120) {
            past.send(second, cart.scrape(second, 120, if second < START - 1200 { WELL } else { (1.0, 0.5, 900.0) }));
        }
        assert_eq!(past.incidents.len(), 1);
        story.bench.detector.learn_from(past.bench.detector.into_history(), at(START));
    }
    for second in (START..START + 4000).step_by(15) {
        story.send(second, state.map(|state| cart.scrape(second, 15, state)).unwrap_or_default());
    }
    assert_eq!(story.bench.detector.wants_history(), !has_history);
    story.incidents.into_values().collect()
}

#[test]
fn a_fault_that_was_there_from_the_start_is_seen_only_with_history() {
    for (state, expected) in [
        ((1.0, 0.2, 80.0), "requests in http_requests_total"),
        ((1.0, 0.002, 900.0), "checkout_latency_ms"),
        ((0.15, 0.002, 80.0), "at this hour"),
    ] {
        let found = live(true, Some(state));
        let told: Vec<_> =
            found.iter().flat_map(|it| &it.conditions).map(|it| (&it.condition.series, &it.summary)).collect();
        assert!(found.len() == 1 && format!("{told:?}").contains(expected), "{expected}: {told:?}");
        assert_eq!(titles(&live(false, Some(state))), [""; 0]);
    }
}

#[test]
fn history_opens_nothing_though_it_ends_in_an_outage_or_its_service_is_never_heard() {
    assert_eq!([titles(&live(true, Some(WELL))), titles(&live(true, None))].concat(), [""; 0]);
}
