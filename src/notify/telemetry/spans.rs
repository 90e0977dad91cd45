//! An incident's Events as spans.
//!
//! An escalated incident may stay open for ever, so its trace goes out in legs: up to the first escalation or
//! resolution, then from each to the next. The first leg's span is the root. Ids come from the log, so a leg that is
//! sent twice has the same.

use std::time::{Duration, SystemTime};

use opentelemetry::KeyValue;
use opentelemetry::trace::{SpanContext, SpanId, SpanKind, Status, TraceFlags, TraceId, TraceState};
use opentelemetry_sdk::trace::{SpanData, SpanEvents, SpanLinks};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use super::scope;
use crate::domain::{Event, EventData, Exchange, ToolResult, Turn, VerifyResult};
use crate::report::{Period, periods};
use crate::signal::Time;

struct Span {
    id: SpanId,
    parent: SpanId,
    name: String,
    kind: SpanKind,
    began: Time,
    ended: Time,
    attributes: Vec<KeyValue>,
    status: Status,
}

pub fn is_ending(event: &Event) -> bool {
    matches!(event.draft.data, EventData::IncidentEscalated { .. } | EventData::IncidentResolved { .. })
}

/// `events` are one incident's, up to an ending. `origin` names the audit log.
pub fn of_last_leg(origin: &str, events: &[Event], exchanges: &[Exchange]) -> Vec<SpanData> {
    let [first, .., last] = events else { return Vec::new() };
    let start = events[..events.len() - 1].iter().rposition(is_ending).unwrap_or(0);
    let leg = &events[start..];
    let leg_id = span_id("leg", leg[0].seq);
    let (periods, _) = periods(leg);

    let mut spans = Vec::new();
    for (index, event) in leg.iter().enumerate() {
        let period = periods.iter().find(|period| period.seq >= event.seq && period.began <= event.time);
        let parent = period.map_or(leg_id, |period| span_id("stage", period.seq));
        if let EventData::AgentTurn(turn) = &event.draft.data {
            let ended = turn_end(event, &leg[index + 1..]);
            let span = turn_span(turn, Span::new(span_id("turn", event.seq), parent, ended));
            spans.extend(model_calls(turn, &span, exchanges));
            spans.push(span);
        } else {
            let began = period.filter(|period| period.seq == event.seq).map_or(event.time, |period| period.began);
            let blank = Span { began, ..Span::new(span_id("step", event.seq), parent, event.time) };
            spans.extend(step(&event.draft.data, blank));
        }
    }
    for period in &periods {
        let stage = stage(period, leg_id);
        if stage.began < stage.ended || spans.iter().any(|span| span.parent == stage.id) {
            spans.push(stage);
        }
    }
    let (name, parent) = match start {
        0 => ("incident", SpanId::INVALID),
        _ => ("incident continued", span_id("leg", first.seq)),
    };
    let began = spans.iter().map(|span| span.began).min().unwrap_or(last.time);
    spans.push(whole(first, last, Span { name: name.into(), began, ..Span::new(leg_id, parent, last.time) }));

    let trace = TraceId::from(xxh3_128(format!("{origin} {} {}", first.seq, first.time).as_bytes()));
    spans.into_iter().map(|span| span.into_data(trace)).collect()
}

fn span_id(what: &str, seq: u64) -> SpanId {
    SpanId::from(xxh3_64(format!("{what} {seq}").as_bytes()))
}

fn text(key: &'static str, value: impl ToString) -> KeyValue {
    KeyValue::new(key, value.to_string())
}

fn count(key: &'static str, value: impl TryInto<i64>) -> KeyValue {
    KeyValue::new(key, value.try_into().unwrap_or(i64::MAX))
}

fn whole(first: &Event, last: &Event, mut span: Span) -> Span {
    let service = &last.draft.service;
    span.attributes.extend(last.draft.incident.map(|id| text("sentinel.incident", id)));
    span.attributes.push(text("sentinel.service", &service.name));
    let place =
        ["sentinel.environment", "sentinel.cluster", "sentinel.namespace"].into_iter().zip(service.place.values());
    span.attributes.extend(place.filter(|(_, value)| !value.is_empty()).map(|(key, value)| text(key, value)));
    if let EventData::IncidentOpened { rule, severity, .. } = &first.draft.data {
        span.attributes.extend([text("sentinel.rule", rule), text("sentinel.severity", severity)]);
    }
    match &last.draft.data {
        EventData::IncidentResolved { by, .. } => span.attributes.push(text("sentinel.resolved_by", by)),
        EventData::IncidentEscalated { reason, .. } => span.attributes.push(text("sentinel.escalation", reason)),
        _ => {}
    }
    span
}

fn stage(period: &Period, parent: SpanId) -> Span {
    let blank = Span::new(span_id("stage", period.seq), parent, period.ended);
    Span { name: period.stage.to_string(), began: period.began, ..blank }
}

fn step(data: &EventData, blank: Span) -> Option<Span> {
    let run = |name: String, tool: &str, target: &str, attempt: usize, result: &ToolResult| {
        let attributes =
            vec![text("sentinel.tool", tool), text("sentinel.target", target), count("sentinel.attempt", attempt)];
        (name, attributes, (!result.ok).then(|| result.detail.clone()))
    };
    let (name, attributes, failure) = match data {
        EventData::GateDecided { tool, target, verdict, reasons, blast_radius, confidence } => {
            let attributes = vec![
                text("sentinel.tool", tool),
                text("sentinel.target", target),
                text("sentinel.verdict", verdict),
                text("sentinel.reasons", reasons.join("; ")),
                count("sentinel.blast_radius", *blast_radius),
                KeyValue::new("sentinel.confidence", *confidence),
            ];
            (format!("gate {tool}"), attributes, None)
        }
        EventData::ActionFinished { tool, target, attempt, result } => {
            run(format!("run {tool}"), tool, target, *attempt, result)
        }
        EventData::ActionUndone { tool, target, attempt, result } => {
            run(format!("undo {tool}"), tool, target, *attempt, result)
        }
        EventData::VerifyFinished { result, attempt, measured, .. } => {
            let attributes = vec![text("sentinel.result", result), count("sentinel.attempt", *attempt)];
            ("verify".to_string(), attributes, (*result != VerifyResult::Pass).then(|| measured.clone()))
        }
        _ => return None,
    };
    Some(Span { name, attributes, status: failure.map_or(Status::Unset, Status::error), ..blank })
}

/// The turns of one sitting are logged together at its end, each with its own length.
fn turn_end(event: &Event, later: &[Event]) -> Time {
    let length = |other: &Event| match &other.draft.data {
        EventData::AgentTurn(turn) if other.time == event.time => Some(Duration::from_millis(turn.latency_ms)),
        _ => None,
    };
    later.iter().map_while(length).fold(event.time, |time, length| time - length)
}

fn turn_span(turn: &Turn, blank: Span) -> Span {
    Span {
        name: format!("turn {}", turn.role),
        began: blank.ended - Duration::from_millis(turn.latency_ms),
        attributes: vec![
            text("sentinel.provider", &turn.provider),
            KeyValue::new("sentinel.confidence", turn.confidence),
        ],
        status: turn.fallback.clone().map_or(Status::Unset, Status::error),
        ..blank
    }
}

/// By the GenAI conventions, without prompts or replies. Only their lengths are known, so they end with the turn.
fn model_calls(turn: &Turn, parent: &Span, exchanges: &[Exchange]) -> Vec<Span> {
    let find = |hash: &String| exchanges.iter().find(|it| it.role == turn.role && it.hash() == *hash);
    let mut calls = Vec::<Span>::new();
    for exchange in turn.exchanges.iter().rev().filter_map(find) {
        let ended = calls.last().map_or(parent.ended, |next| next.began);
        let provider = match exchange.provider.as_str() {
            "gemini" => "gcp.gemini",
            "vertex" => "gcp.vertex_ai",
            other => other,
        };
        let id = span_id(&format!("call of {}", parent.id), calls.len() as u64);
        calls.push(Span {
            name: format!("chat {}", exchange.model),
            kind: SpanKind::Client,
            began: ended - Duration::from_millis(exchange.latency_ms),
            attributes: vec![
                text("gen_ai.operation.name", "chat"),
                text("gen_ai.provider.name", provider),
                text("gen_ai.request.model", &exchange.model),
                text("gen_ai.agent.name", exchange.role),
                count("gen_ai.usage.input_tokens", exchange.tokens_in),
                count("gen_ai.usage.output_tokens", exchange.tokens_out),
            ],
            ..Span::new(id, parent.id, ended)
        });
    }
    calls
}

impl Span {
    fn new(id: SpanId, parent: SpanId, at: Time) -> Span {
        Span {
            id,
            parent,
            name: String::new(),
            kind: SpanKind::Internal,
            began: at,
            ended: at,
            attributes: Vec::new(),
            status: Status::Unset,
        }
    }

    fn into_data(self, trace: TraceId) -> SpanData {
        let system_time = |time: Time| SystemTime::UNIX_EPOCH + time.since(Time::UNSET);
        SpanData {
            span_context: SpanContext::new(trace, self.id, TraceFlags::SAMPLED, false, TraceState::NONE),
            parent_span_id: self.parent,
            parent_span_is_remote: false,
            span_kind: self.kind,
            name: self.name.into(),
            // The clock may have been set back.
            start_time: system_time(self.began.min(self.ended)),
            end_time: system_time(self.ended),
            attributes: self.attributes,
            dropped_attributes_count: 0,
            events: SpanEvents::default(),
            links: SpanLinks::default(),
            status: self.status,
            instrumentation_scope: scope(),
        }
    }
}
