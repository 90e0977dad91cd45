//! A small shop through the real detector: web calls cart and search, and cart calls db.

use serde_json::json;

use super::*;
use crate::detect::tests::{Bench, at};
use crate::domain::{Cause, SeriesKey};
use crate::signal::{Kind, Level, Place, Record, Signal, SpanKind};
use crate::system::{Measures, Sender};

const ONSET: i64 = 400;

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    None,
    CpuInCart,
    DelayToDb,
    DbFails,
    CartSkipsAStep,
    SearchDies,
}

fn second_of(fault: Fault, second: i64, random: &mut fastrand::Rng) -> Vec<Signal> {
    let has = |this| second >= ONSET && fault == this;
    let of = |service: &str, kind, name: &str| Signal {
        time: at(second),
        service: service.into(),
        name: name.into(),
        ..Signal::new(kind, "test")
    };
    let mut signals = Vec::new();
    for request in 0..random.u128(1..5) {
        let mut own = |slow: bool| (5.0 + random.f64() * 3.0) * if slow { 20.0 } else { 1.0 };
        let db = own(false);
        let to_db = db + own(has(Fault::DelayToDb));
        let cart = to_db + own(has(Fault::CpuInCart));
        let to_cart = cart + own(false);
        let chain = [("web", to_cart + own(false)), ("web", to_cart), ("cart", cart), ("cart", to_db), ("db", db)];
        signals.extend((1..).zip(chain).map(|(id, (service, millis))| Signal {
            trace_id: (second as u128 * 10 + request + 1).to_le_bytes().into(),
            span_id: vec![id; 8],
            parent_span_id: vec![id - 1; 8],
            span_kind: if id % 2 == 0 { SpanKind::Client } else { SpanKind::Server },
            level: if has(Fault::DbFails) { Level::Error } else { Level::Info },
            value: Some(millis),
            ..of(service, Kind::Span, &format!("step {id}"))
        }));
        signals.extend(
            (!has(Fault::CartSkipsAStep))
                .then(|| of("cart", Kind::Log, "").body(format!("stock reserved for {request}"))),
        );
    }
    for service in ["web", "cart", "db", "search"]
        .into_iter()
        .filter(|service| second % 5 == 0 && !(*service == "search" && has(Fault::SearchDies)))
    {
        let load = (0.2 + random.f64() * 0.05) * if service == "cart" && has(Fault::CpuInCart) { 4.0 } else { 1.0 };
        signals.push(Signal { value: Some(load), ..of(service, Kind::Metric, "cpu.usage") });
    }
    signals
}

fn diagnose_shop(fault: Fault, note: Option<Signal>) -> Diagnosis {
    let (mut bench, mut random) = (Bench::with_rules(json!({})), fastrand::Rng::with_seed(7));
    (0..ONSET + 90).for_each(|second| bench.send_all(second, "one", second_of(fault, second, &mut random)));
    bench.send_all(ONSET + 90, "one", note);
    bench.detector.finish(&mut bench.findings);
    diagnose(&bench.detector.evidence(&Place::default(), None), at(ONSET + 90))
}

fn deploy(service: &str) -> Option<Signal> {
    Some(Signal {
        time: at(ONSET - 120),
        service: service.into(),
        name: "deploy".into(),
        ..Signal::new(Kind::Change, "test").body("v2")
    })
}

#[test]
fn each_kind_of_fault_is_traced_to_its_service_and_its_onset() {
    for (fault, note, service, cause) in [
        (Fault::CpuInCart, None, "cart", Cause::Cpu),
        (Fault::DelayToDb, None, "db", Cause::Network),
        (Fault::DbFails, None, "db", Cause::Errors),
        (Fault::CartSkipsAStep, None, "cart", Cause::Behaviour),
        (Fault::SearchDies, None, "search", Cause::Silence),
        (Fault::DbFails, deploy("db"), "db", Cause::Change),
        (Fault::DbFails, deploy("search"), "db", Cause::Errors),
    ] {
        let diagnosis = diagnose_shop(fault, note);
        let first = &diagnosis.suspects[0];
        assert_eq!((first.service.as_str(), first.cause), (service, cause), "{diagnosis:#?}");
        assert!((first.onset.secs() - at(ONSET).secs()).abs() <= 10, "{diagnosis:#?}");
    }
}

#[test]
fn on_a_healthy_system_nothing_stands_out_even_after_a_deploy() {
    assert_eq!(diagnose_shop(Fault::None, deploy("cart")).suspects, []);
    assert_eq!(diagnose(&Evidence::default(), at(0)).suspects, []);
}

/// Ten minutes of a gauge, which ends at `at(600)`.
fn ramp(service: &str, label: &str, from: f32, to: f32) -> crate::domain::SeriesEvidence {
    let point = |step: u16| (at(i64::from(step) * 10).secs() as u32, from + (to - from) * f32::from(step) / 60.0);
    let points = (0..=60).map(point).collect();
    let measure = Measures::default().of(&Record { name: label, ..Record::default() }, &Sender::default());
    let key = SeriesKey::of(label);
    crate::domain::SeriesEvidence { service: service.into(), key, measure, points, departed: None }
}

#[test]
fn the_client_whose_connections_climb_is_blamed_before_the_database() {
    let first_when_cart_holds = |held| {
        let call = |caller: &str| crate::domain::Call { caller: caller.into(), callee: "db".into() };
        let series = vec![
            ramp("db", "pg_stat_activity_count", 20.0, 100.0),
            ramp("db", "pg_settings_max_connections", 100.0, 100.0),
            ramp("batch", "db.client.connection.count", 10.0, 60.0),
            ramp("cart", "db.client.connection.count", 10.0, held),
        ];
        let evidence = Evidence { series, calls: vec![call("batch"), call("cart")], ..Evidence::default() };
        diagnose(&evidence, at(600)).suspects.first().map(|first| (first.service.clone(), first.cause))
    };
    assert_eq!(first_when_cart_holds(12.0), Some(("batch".into(), Cause::Connections)));
    assert!(first_when_cart_holds(50.0).is_none_or(|(_, cause)| cause != Cause::Connections));
}

#[test]
fn memory_that_climbs_since_a_deploy_is_blamed_on_it() {
    let mut bench = Bench::with_rules(json!({}));
    bench.send(-7200, Signal { name: "deploy".into(), ..Signal::new(Kind::Change, "test") });
    let blamed = |to| {
        let series = vec![ramp("cart", "container.memory.working_set", 100.0, to)];
        leak::after_change("cart", &Evidence { series, ..bench.detector.evidence(&Place::default(), None) }, at(600))
    };
    assert_eq!((blamed(140.0).map(|clue| clue.cause), blamed(104.0)), (Some(Cause::Change), None));
}

#[test]
fn a_concern_leads_the_diagnosis_of_its_own_incident_alone() {
    use crate::domain::{About, Concern, Incident, Watched};
    let concern = Concern { service: "db".into(), since: at(0), summary: "idle".into(), about: About::Waste };
    let condition = concern.about.condition(&crate::signal::ServiceId::named("db"));
    let watched = Watched {
        condition,
        firing: true,
        summary: String::new(),
        brief: String::new(),
        began_at: at(0),
        heard_at: at(0),
        score: 0.0,
        is_harm: false,
        seen_cause: None,
        ending: Default::default(),
    };
    let review = Incident { origin: Origin::Review, conditions: vec![watched], ..Incident::default() };
    let (evidence, outage) =
        (Evidence { concerns: vec![concern], ..Evidence::default() }, diagnose_shop(Fault::CpuInCart, None));
    let (mut own, mut other) = (outage.clone(), outage.clone());
    focus(&mut own, &evidence, &review);
    focus(&mut other, &evidence, &Incident::default());
    let found: Vec<_> = own.suspects.iter().map(|suspect| (suspect.service.as_str(), suspect.cause)).collect();
    assert_eq!((found, other), (vec![("db", Cause::Waste)], outage));
}

#[test]
fn a_diagnosis_that_breaks_off_is_no_finding_of_health() {
    assert!(unless_it_breaks(at(0), || panic!("a bug")).failed);
    assert!(!unless_it_breaks(at(0), Vec::new).failed);
}
