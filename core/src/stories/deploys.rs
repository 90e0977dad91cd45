//! Two replicas of `cart` use a database, and a deploy comes at `FAULT`.

use std::time::Duration;

use fastrand::Rng;

use super::{FAULT, Story, titles};
use crate::detect::tests::{at, of};
use crate::domain::{Cause, Check, Deploy, DeployVerdict, Incident, Mark};
use crate::signal::{Kind, Level, Place, Signal, SpanKind};

struct Request {
    /// From the deploy.
    age: i64,
    replica: u8,
    is_new: bool,
    fails: bool,
    database_fails: bool,
    millis: f64,
    is_lost: bool,
    chance: f64,
}

type Fault = fn(&mut Request);

/// What the telemetry tells of a deploy.
#[derive(Clone, Copy, PartialEq)]
enum Shown {
    Versions,
    NewPods,
    Nothing,
}

fn spans(second: i64, random: &mut Rng, shown: Shown, fault: Fault) -> Vec<Signal> {
    let mut all = Vec::new();
    for _ in 0..random.usize(3..8) {
        let mut it = Request {
            age: second - FAULT,
            replica: random.u8(..2),
            is_new: second > FAULT,
            fails: random.f64() < 0.003,
            database_fails: false,
            millis: 30.0 + 20.0 * random.f64(),
            is_lost: false,
            chance: random.f64(),
        };
        fault(&mut it);
        let (trace_id, version) = (random.u128(1..).to_le_bytes(), if it.is_new { "2" } else { "1" });
        let pod = format!("cart-{}-{}", if shown == Shown::Nothing { "1" } else { version }, it.replica);
        let span = |id: u8, span_kind, millis: f64, fails: bool| {
            let span = Signal {
                time: at(second - 1) - Duration::from_secs_f64(millis / 1e3),
                name: "GET /cart".into(),
                span_kind,
                level: if fails { Level::Error } else { Level::Info },
                value: Some(millis),
                trace_id: trace_id.into(),
                span_id: vec![id; 8],
                parent_span_id: vec![id - 1; 8],
                ..Signal::new(Kind::Span, "test")
            };
            let span = span.attribute("resource.k8s.pod.name", pod.as_str());
            if shown == Shown::Versions { span.attribute("resource.service.version", version) } else { span }
        };
        if !it.is_lost {
            all.push(span(1, SpanKind::Server, it.millis, it.fails || it.database_fails));
            all.push(span(2, SpanKind::Client, 3.0, it.database_fails).attribute("db.system", "postgresql"));
        }
    }
    all.push(of("clock", crate::detect::tests::log("tick")));
    all
}

/// A deploy that the telemetry does not name is marked.
fn deploy(lasting: i64, shown: Shown, fault: Fault) -> (Deploy, Vec<Incident>) {
    let (mut story, mut random) = (Story::new(), Rng::with_seed(1));
    for second in 0..FAULT + lasting {
        let mut signals = spans(second, &mut random, shown, fault);
        if second == FAULT && shown != Shown::Versions {
            let mark = Mark { service: "cart".into(), version: "2".into(), ..Mark::default() };
            signals.push(Signal { time: at(second), ..mark.signal(&Place::default()) });
        }
        story.send(second, signals);
    }
    let mut verdicts = story.bench.detector.take_verdicts();
    assert_eq!(verdicts.len(), 1, "{verdicts:?}");
    (verdicts.remove(0), story.incidents.into_values().collect())
}

fn took(deploy: &Deploy) -> i64 {
    deploy.judged_at.unwrap().secs() - at(FAULT).secs()
}

#[test]
fn a_sound_deploy_passes_also_after_a_cold_start() {
    let cold: Fault = |it| {
        it.fails |= (1..6).contains(&it.age) && it.chance < 0.3;
        it.millis *= if (1..40).contains(&it.age) { 6.0 } else { 1.0 };
    };
    let cases: [(_, Fault, _); 4] = [
        (Shown::Versions, |_| (), 120),
        (Shown::NewPods, |_| (), 120),
        (Shown::Versions, cold, 240),
        (Shown::Nothing, |_| (), 330),
    ];
    for (shown, fault, within) in cases {
        let (deploy, incidents) = deploy(within, shown, fault);
        assert_eq!((deploy.verdict, &*deploy.version), (DeployVerdict::Pass, "2"), "{deploy:?}");
        assert!(took(&deploy) >= 90 && incidents.is_empty(), "{deploy:?} {:?}", titles(&incidents));
    }
}

#[test]
fn a_worse_deploy_fails_and_is_the_cause_of_one_incident() {
    let failing: Fault = |it| it.fails |= it.is_new && it.chance < 0.2;
    let canary: Fault = |it| {
        it.is_new &= it.replica == 0;
        it.fails |= it.is_new && it.chance < 0.2;
    };
    let cases: [(_, Fault, _); 5] = [
        (Shown::Versions, failing, 90),
        (Shown::NewPods, failing, 90),
        (Shown::Nothing, failing, 90),
        (Shown::Versions, canary, 90),
        (Shown::Versions, |it| it.millis *= if it.is_new { 3.0 } else { 1.0 }, 200),
    ];
    for (shown, fault, within) in cases {
        let (deploy, incidents) = deploy(within, shown, fault);
        assert_eq!(deploy.verdict, DeployVerdict::Fail, "{deploy:?}");
        let blamed = incidents.iter().map(|it| it.blame.as_ref().map(|blame| (&*blame.service, blame.cause)));
        assert_eq!(Vec::from_iter(blamed), [Some(("cart", Cause::Change))], "{:?}", titles(&incidents));
    }
}

#[test]
fn trouble_that_the_old_version_shares_or_that_a_dependency_brings_later_fails_no_deploy() {
    let shared: Fault = |it| {
        it.is_new &= it.replica == 0;
        it.database_fails = (1..100).contains(&it.age) && it.chance < 0.3;
    };
    let earlier: Fault = |it| it.database_fails = (-70..100).contains(&it.age) && it.chance < 0.3;
    let later: Fault = |it| it.database_fails = (50..150).contains(&it.age) && it.chance < 0.3;
    for fault in [shared, earlier, later] {
        let (deploy, incidents) = deploy(620, Shown::Versions, fault);
        assert_ne!(deploy.verdict, DeployVerdict::Fail, "{deploy:?}");
        assert!(incidents.iter().any(|it| it.service.name == "postgresql"), "{:?}", titles(&incidents));
    }
}

#[test]
fn a_deploy_that_is_soon_taken_back_has_failed_only_if_it_was_failing() {
    let failing: Fault = |it| {
        it.is_new &= it.age < 25;
        it.fails |= it.is_new && it.chance < 0.3;
    };
    assert_eq!(deploy(70, Shown::Versions, failing).0.verdict, DeployVerdict::Fail);
    assert_eq!(deploy(620, Shown::Versions, |it| it.is_new &= it.age < 25).0.verdict, DeployVerdict::Unknown);
}

#[test]
fn a_version_that_has_left_is_healthy_with_no_value_of_its_own() {
    let failing: Fault = |it| {
        it.is_new &= it.age < 60 && it.replica == 0;
        it.fails |= it.is_new && it.chance < 0.5;
    };
    let (mut story, mut random) = (Story::new(), Rng::with_seed(1));
    for second in 0..FAULT + 150 {
        story.send(second, spans(second, &mut random, Shown::Versions, failing));
    }
    let incident = story.incidents.values().next().unwrap();
    let mut conditions = incident.conditions.iter().map(|watched| watched.condition.clone());
    let of_the_version = conditions.find(|condition| condition.series.ends_with("of version 2")).unwrap();
    let check = Check { conditions: vec![(of_the_version, None)], ..incident.check_of_what_fires() };
    let reading = story.bench.detector.check(&check).readings.remove(0);
    assert!(reading.healthy_since.is_some() && reading.value.is_none(), "{reading:?}");
}

/// The verdicts, where the telemetry names its versions and some are marked at these times after `FAULT`.
fn marked(marks: &[(i64, &str)], lasting: i64, fault: Fault, edit: fn(Signal, i64) -> Signal) -> Vec<String> {
    let (mut story, mut random) = (Story::new(), Rng::with_seed(1));
    for second in 0..FAULT + lasting {
        let spans = spans(second, &mut random, Shown::Versions, fault).into_iter().map(|it| edit(it, second - FAULT));
        let mark = marks.iter().find(|(age, _)| FAULT + age == second).map(|(_, version)| {
            let mark = Mark { service: "cart".into(), version: version.to_string(), ..Mark::default() };
            Signal { time: at(second), ..mark.signal(&Place::default()) }
        });
        story.send(second, spans.chain(mark).collect());
    }
    story.bench.detector.take_verdicts().iter().map(|it| format!("{} {}", it.version, it.verdict)).collect()
}

#[test]
fn a_mark_never_gets_the_verdict_on_other_requests_than_its_own() {
    let as_it_is = |signal, _| signal;
    assert_eq!(marked(&[(-20, "2"), (-10, "3")], 650, |_| (), as_it_is), ["2 unknown", "3 unknown"]);

    let scaled_out =
        |span: Signal, _| if span.service.is_empty() { span.attribute("resource.service.version", "1") } else { span };
    assert_eq!(marked(&[(0, "2")], 650, |it| it.is_new &= it.replica == 0, scaled_out), ["2 unknown"]);

    let mended: Fault = |it| {
        it.is_new &= it.replica == 0 && !(60..100).contains(&it.age);
        it.fails |= it.is_new && it.age < 60 && it.chance < 0.7;
    };
    assert_eq!(marked(&[(0, "2"), (90, "2")], 300, mended, as_it_is), ["2 fail", "2 pass"]);
}

#[test]
fn a_few_requests_prove_nothing() {
    let (deploy, _) = deploy(700, Shown::Versions, |it| it.is_lost = it.chance > 0.01);
    assert_eq!(deploy.verdict, DeployVerdict::Unknown, "{deploy:?}");
}
