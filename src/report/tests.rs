use serde_json::{Value as Json, json};

use super::*;
use crate::diagnose::diagnose;
use crate::domain::{
    Call, Condition, Event, Evidence, Exhibits, Incident, LogEvidence, Origin, Patch, Plot, SeriesEvidence,
    SpanEvidence, SpanRole, SpanSums, ToolResult, Watched,
};
use crate::signal::{ServiceId, Time};

const START: i64 = 1_800_000_000;

fn at(second: i64) -> Time {
    Time::from_secs(START + second)
}

fn event(incident: u32, second: i64, kind: &str, data: Json) -> Event {
    let event = json!({
        "v": 1, "seq": second, "time": at(second), "incident": format!("inc-{incident}"), "service": "cart",
        "type": kind, "data": data,
    });
    serde_json::from_str(&event.to_string()).unwrap_or_else(|error| panic!("{kind}: {error}"))
}

fn opened(incident: u32, rule: &str, since: i64) -> Event {
    let data = json!({"rule": rule, "origin": "rule", "severity": "high", "summary": "down", "since": at(since)});
    event(incident, 0, "incident.opened", data)
}

/// Sentinel has reminded itself of the fault many times, which is no noise that it took away.
fn resolved(incident: u32, second: i64, alarms: u64) -> Event {
    let data = json!({"by": "action", "attempts": 1, "repeats": 50, "alarms": alarms, "note": ""});
    event(incident, second, "incident.resolved", data)
}

/// Proposed 1 s after the opening, run from 2 s to 5 s, and judged at 35 s. It predicts a recovery.
fn attempt(incident: u32, confidence: f64, passes: bool, words: &str) -> Vec<Event> {
    let data = json!({
        "tool": "mend", "target": "cart", "attempt": 1, "params": {}, "preview": words, "rationale": words,
        "rejected": [{"tool": "other", "why": words}], "saves_monthly": 40.0, "verdict": "allow", "reasons": [],
        "blast_radius": 20, "confidence": confidence, "action_hash": "", "approved_by": null, "ok": true, "detail": "",
        "output": "", "result": if passes { "pass" } else { "fail" }, "measured": words, "worse": !passes,
        "predicted": "", "prediction_held": passes,
    });
    let steps = [
        (1, "action.proposed"),
        (2, "gate.decided"),
        (2, "action.started"),
        (5, "action.finished"),
        (35, "verify.finished"),
    ];
    steps.map(|(second, kind)| event(incident, second, kind, data.clone())).into()
}

#[test]
fn each_figure_is_as_defined() {
    let mut kpis = Kpis::default();
    assert!(
        kpis.gauges().is_empty() && kpis.summary().figures.iter().all(|it| it.text == "no data" && it.met.is_none())
    );

    let undone = json!({"tool": "mend", "target": "cart", "attempt": 1, "ok": true, "detail": "", "output": ""});
    let misfit = json!({
        "tool": "mend", "target": "cart", "verdict": "deny", "reasons": ["schema: no"], "blast_radius": 0, "confidence": 1.0,
    });
    let events = [
        vec![opened(1, "drift", -30), opened(2, "high", -10)],
        attempt(1, 0.75, true, ""),
        // The second resolution is that of a reopened incident.
        vec![resolved(1, 35, 3), resolved(1, 100, 6)],
        attempt(2, 0.5, false, ""),
        vec![event(2, 40, "action.undone", undone)],
        attempt(2, 1.0, true, "")[..1].to_vec(),
        vec![event(2, 50, "gate.decided", misfit.clone()), event(2, 51, "gate.decided", misfit)],
        // Its opening is not among the Events.
        attempt(3, 0.9, true, ""),
    ];
    events.iter().flatten().for_each(|event| kpis.add(event));
    let figures: Vec<_> = kpis.summary().figures.iter().map(|it| (it.name, it.value.unwrap(), it.n, it.met)).collect();
    let expected = [
        ("time_to_recovery", 100.0, 1, Some(true)),
        ("time_to_detection", 20.0, 2, None),
        ("noise_reduction", 0.75, 8, Some(false)),
        ("drift_latency", 30.0, 1, Some(true)),
        ("changes_kept", 0.5, 2, Some(false)),
        ("tool_call_validity", 2.0 / 3.0, 3, Some(false)),
        ("contradicted", 0.5, 2, Some(false)),
        ("cost_saved", 40.0, 1, None),
        ("calibration", (0.0625 + 0.25) / 2.0, 2, None),
    ];
    assert_eq!(figures, expected);
    assert!(kpis.text().starts_with("Incidents: 2, of which 1 unresolved"), "{}", kpis.text());
    assert!(kpis.text().contains("N is the number of cases") && kpis.text().contains("How often an action worked"));
}

#[test]
fn a_single_fault_reduces_no_noise() {
    let mut kpis = Kpis::default();
    [opened(1, "high", 0), resolved(1, 3000, 0)].iter().for_each(|event| kpis.add(event));
    let noise = kpis.summary().figures.into_iter().find(|it| it.name == "noise_reduction").unwrap();
    assert_eq!((noise.value, noise.met), (Some(0.0), Some(false)));
}

#[test]
fn a_reopened_incident_is_unresolved_until_it_ends_again() {
    let mut kpis = Kpis::default();
    let mut after = |event: Event| {
        kpis.add(&event);
        let summary = kpis.summary();
        (summary.unresolved, summary.figures[0].value)
    };
    let reopened = json!({"reason": "it keeps coming back", "severity": "high", "summary": "down", "tried": []});
    assert_eq!(after(opened(1, "high", 0)), (1, None));
    assert_eq!(after(resolved(1, 10, 0)), (0, Some(10.0)));
    assert_eq!(after(event(1, 20, "incident.escalated", reopened)), (1, None));
    assert_eq!(after(resolved(1, 90, 0)), (0, Some(90.0)));
}

#[test]
fn an_interrupted_action_is_judged_by_its_verification() {
    let mut events = [vec![opened(1, "high", 0)], attempt(1, 0.9, true, ""), vec![resolved(1, 35, 0)]].concat();
    for event in &mut events {
        if let crate::domain::EventData::ActionFinished { result, .. } = &mut event.draft.data {
            *result = ToolResult::interrupted();
        }
    }
    let mut kpis = Kpis::default();
    events.iter().for_each(|event| kpis.add(event));
    let brier = kpis.gauges().into_iter().find(|(name, _)| *name == "calibration").unwrap().1;
    assert!((brier - 0.01).abs() < 1e-9, "{brier}");
    let spent = stages::stages(&events, at(35));
    assert!(spent.iter().any(|it| it.stage == stages::Stage::Verification && it.took == "30s"), "{spent:?}");
}

#[test]
fn the_stages_add_up_and_a_transcript_has_no_clock() {
    let events = [vec![opened(1, "high", -8)], attempt(1, 0.9, true, ""), vec![resolved(1, 35, 0)]].concat();
    let spent: Vec<_> = stages::stages(&events, at(999)).iter().map(|it| format!("{} {}", it.stage, it.took)).collect();
    assert_eq!(spent, ["detection 8s", "decision 2s", "action 3s", "verification 30s"]);
    assert_eq!(event_text(&events[0]), "inc-1 cart: opened, high, by high: down (for 8s)");
}

#[test]
fn an_acknowledgement_ends_a_stage_but_lets_a_tool_finish() {
    let spent = |second: i64| {
        let data = json!({"change": "acknowledged by oncall", "severity": "high", "services": ["cart"]});
        let mut events = vec![opened(1, "high", 0), event(1, second, "incident.updated", data), resolved(1, 45, 0)];
        events.extend(attempt(1, 0.9, true, "").into_iter().take(4));
        events.sort_by_key(|event| event.time);
        let all: Vec<_> =
            stages::stages(&events, at(999)).iter().map(|it| format!("{} {}", it.stage, it.took)).collect();
        all[2..].join(", ")
    };
    assert_eq!(spent(15), "action 3s, verification 10s, acknowledged 30s");
    assert_eq!(spent(3), "action 3s, acknowledged 40s");
}

/// Ten seconds a step. From step 50 to step 60 the service is slow, fails, logs errors and holds more memory.
fn evidence(steps: std::ops::Range<u32>, template: &str) -> Evidence {
    let first = (START / 10) as u32;
    let is_bad = |step: u32| (50..60).contains(&step);
    let table = |service: &str, role: SpanRole, callee: &str| {
        let row = |step: u32| {
            let mut sums = SpanSums::default();
            (0..20).for_each(|n| sums += SpanSums::of(if is_bad(step) { 0.9 } else { 0.02 }, is_bad(step) && n < 10));
            (first + step, sums)
        };
        let buckets = steps.clone().map(row).collect();
        SpanEvidence {
            service: service.into(),
            operation: "GET /".into(),
            role,
            callee: callee.into(),
            buckets,
            trace_id: String::new(),
        }
    };
    let points = steps.clone().map(|step| ((first + step) * 10, if is_bad(step) { 900.0 } else { 100.0 })).collect();
    let buckets = steps.clone().filter(|step| is_bad(*step)).map(|step| (first + step, 30)).collect();
    let call = |caller: &str, callee: &str| Call { caller: caller.into(), callee: callee.into() };
    Evidence {
        series: vec![SeriesEvidence {
            service: "cart".into(),
            key: crate::domain::SeriesKey::of("memory"),
            measure: Default::default(),
            points,
            departed: None,
        }],
        spans: vec![table("cart", SpanRole::Entry, ""), table("web", SpanRole::Call, "cart")],
        logs: vec![LogEvidence {
            service: "cart".into(),
            template: template.into(),
            is_error: true,
            buckets,
            example: template.into(),
        }],
        calls: vec![call("web", "cart"), call("cart", "db"), call("db", "web"), call("mail", "relay")],
        ..Evidence::default()
    }
}

fn diagnosed(template: &str) -> (Incident, Exhibits) {
    let evidence = evidence(0..58, template);
    let diagnosis = diagnose(&evidence, at(540));
    let incident =
        Incident { service: ServiceId::named("cart"), diagnosis: Some(diagnosis.clone()), ..Incident::default() };
    let exhibits = Exhibits::of(&incident, &diagnosis, &evidence);
    (incident, exhibits)
}

#[test]
fn every_clue_has_a_plot_that_keeps_its_peak_as_it_grows() {
    let (incident, mut exhibits) = diagnosed("pool exhausted");
    let clues: Vec<_> = incident.diagnosis.iter().flat_map(|it| &it.suspects).flat_map(|it| &it.evidence).collect();
    assert!(clues.len() >= 3, "{clues:?}");
    assert_eq!((exhibits.plots.len(), exhibits.calls.len()), (clues.len().min(6), 3), "{clues:?}\n{exhibits:?}");

    exhibits.extend(Exhibits::of(&incident, &Default::default(), &evidence(55..230, "pool exhausted")));
    for plot in &exhibits.plots {
        let [(began, healthy), .., (ended, last)] = plot.points[..] else { panic!("{plot:?}") };
        assert_eq!((i64::from(began), i64::from(ended), last), (START, START + 2290, healthy), "{}", plot.title);
        assert!(plot.points.len() <= 100 && plot.points.iter().any(|point| point.1 > 5.0 * healthy), "{plot:?}");
    }
    assert!(serde_json::to_vec(&exhibits).unwrap().len() < 20_000);
}

fn plot(service: &str, title: &str, onset: i64, values: &[f32]) -> Plot {
    let points = (START as u32..).step_by(10).zip(values.iter().copied()).collect();
    Plot { service: service.into(), title: title.into(), onset: at(onset), points }
}

#[test]
fn a_line_that_has_two_names_is_shown_once() {
    let stored = [
        plot("cart", "requests", 50, &[0.0, 0.0, 9.0, 4.0]),
        plot("cart", "GET /", 20, &[0.0, 0.0, 9.0, 8.0, 0.0]),
        plot("cart", "memory", 20, &[0.0, 0.0, 7.0, 8.0, 0.0]),
        plot("cart", "just risen", 20, &[0.0, 0.0, 3.0]),
        plot("web", "requests", 30, &[0.0, 0.0, 9.0, 8.0, 0.0]),
    ];
    let shown = plots::to_show(&stored, &Incident::default(), &[]);
    assert_eq!(shown[0], Plot { title: "requests; also GET /".into(), ..stored[1].clone() });
    assert_eq!(shown[1..], stored[2..]);
}

#[test]
fn the_onset_is_where_the_fault_began_and_not_where_a_condition_fired() {
    let (mut incident, _) = diagnosed("pool exhausted");
    let suspect = incident.diagnosis.as_ref().unwrap().suspects[0].clone();
    let condition = Condition {
        origin: Origin::Rule,
        rule: String::new(),
        service: incident.service.clone(),
        group: String::new(),
        series: String::new(),
    };
    incident.conditions = Vec::from([560, 570].map(|second| Watched {
        brief: String::new(),
        condition: condition.clone(),
        firing: true,
        is_harm: false,
        seen_cause: None,
        ending: Default::default(),
        summary: String::new(),
        began_at: at(second),
        heard_at: at(second),
        score: 0.0,
    }));
    let stored = [("opened it", 560), ("joined it", 570), ("a clue", 530)]
        .map(|(title, onset)| plot(&suspect.service, title, onset, &[1.0]));
    let shown = plots::to_show(&stored, &incident, &[opened(1, "high", 480)]);
    assert_eq!(shown.iter().map(|it| it.onset).collect::<Vec<_>>(), [at(480), suspect.onset, at(530)]);
}

#[test]
fn telemetry_stays_text_in_both_formats() {
    let hostile = "<script>x</script> \u{1b}[2J [a](http://x.test) | @all\n```\n# heading";
    let (mut incident, exhibits) = diagnosed(hostile);
    incident.summary = hostile.into();
    incident.patch =
        Some(Patch { path: "a.py".into(), diff: format!("+{hostile}"), explanation: hostile.into(), checked: false });
    let turn = json!({
        "role": "critic", "provider": "m", "statement": hostile, "confidence": 0.5, "evidence": [hostile],
        "latency_ms": 0, "tokens_in": 0, "tokens_out": 0,
    });
    let events = [vec![opened(1, "high", 0), event(1, 1, "agent.turn", turn)], attempt(1, 0.9, true, hostile)].concat();
    let write = |format: Format| {
        let report = IncidentReport::new(&incident, &events, &exhibits, at(600));
        post_mortem(report, Err(anyhow::anyhow!("none")), format, at(600)).unwrap_or_else(|error| panic!("{error:#}"))
    };

    let html = write(Format::Html);
    assert!(
        html.starts_with("<!doctype html>") && html.contains("<polyline") && html.contains("node reached"),
        "{html}"
    );
    assert!(html.contains("&lt;script&gt;") && !html.contains("<script") && !html.contains('\u{1b}'), "{html}");

    let markdown = write(Format::Markdown);
    let prose: String = markdown.split("````").step_by(2).collect();
    assert!(prose.contains("\\<script\\>") && markdown.contains("````diff\n+<script>"), "{markdown}");
    for markup in ["<script>", "\u{1b}", "[a](", "http://", ") | @", "@all", "\n# heading"] {
        assert!(!prose.contains(markup), "{markup:?} in {prose}");
    }
}

#[test]
fn an_onset_outside_the_samples_is_still_marked() {
    for (onset, column) in [(-500, 0), (39, 47), (9000, 47)] {
        let charts = chart::charts(&[plot("cart", "level", onset, &[0.1, 0.1, 0.1, 0.9])], &[]);
        assert_eq!(charts[0].ruler.find('!'), Some(column), "{onset}");
    }
}

#[test]
fn the_words_claim_no_failure_and_count_no_attempt_where_there_was_none() {
    let told = |kind: &str, data: Json| describe(&event(1, 0, kind, data).draft.data);
    let detail = ToolResult::interrupted().detail;
    let cut_off = json!({"tool": "slow", "target": "cart", "attempt": 1, "ok": false, "detail": detail, "output": ""});
    assert_eq!(told("action.finished", cut_off), format!("slow was interrupted: {detail}"));
    assert_eq!(told("incident.resolved", json!({"by": "itself", "attempts": 0, "note": ""})), "resolved by itself");
}
