//! An incident, told: all that `incident show` and the post-mortem say, before it has a layout.

use serde::Serialize;

use super::chart::{Chart, Marker, charts, clock};
use super::map::Map;
use super::stages::{Spent, stages};
use super::{Tone, describe, plots, topic};
use crate::domain::{
    Event, EventData, Exhibits, Incident, Phase, Rejected, ResolvedBy, Suspect, Turn, Verdict, VerifyResult, counted,
    duration_text,
};
use crate::signal::Time;

const MAX_SUSPECTS: usize = 3;
/// Each gets a digit on the charts.
const MAX_MARKED_ACTIONS: u32 = 9;
const MAX_MARKS: usize = 12;

#[derive(Debug, Serialize)]
pub struct IncidentReport<'a> {
    pub incident: &'a Incident,
    pub service: String,
    pub outcome: &'static str,
    pub tone: Tone,
    pub opened: String,
    /// To its resolution, or to now.
    pub lasted: String,
    /// For someone who reads nothing else.
    pub summary: Vec<(&'static str, String)>,
    pub stages: Vec<Spent>,
    pub timeline: Vec<Moment<'a>>,
    pub suspects: Vec<&'a Suspect>,
    pub marks: Vec<Marker>,
    pub charts: Vec<Chart>,
    pub map: Map,
    /// Of the last action that reached the gate.
    pub blast_radius: Option<u8>,
    pub plans: Vec<Planned<'a>>,
    pub rejected: Vec<&'a Rejected>,
}

#[derive(Debug, Serialize)]
pub struct Moment<'a> {
    pub seq: u64,
    pub clock: String,
    /// Since the incident opened.
    pub offset: String,
    pub topic: &'static str,
    pub tone: Tone,
    pub text: String,
    pub turn: Option<&'a Turn>,
}

/// An action that was proposed, and what became of it.
#[derive(Debug, Serialize)]
pub struct Planned<'a> {
    tool: &'a str,
    target: &'a str,
    preview: &'a str,
    rationale: &'a str,
    /// What the gate said last.
    gate: String,
    approved_by: Option<&'a str>,
    /// Completes "It …".
    result_text: String,
    tone: Tone,
}

impl<'a> IncidentReport<'a> {
    /// `events` are the incident's own, in order.
    pub fn new(incident: &'a Incident, events: &'a [Event], exhibits: &Exhibits, now: Time) -> IncidentReport<'a> {
        let suspects: Vec<&Suspect> =
            incident.diagnosis.iter().flat_map(|diagnosis| &diagnosis.suspects).take(MAX_SUSPECTS).collect();
        let plans = plans(incident, events);
        let marks = marks(events);
        let gated = events.iter().rev().find_map(|event| match &event.draft.data {
            EventData::GateDecided { target, blast_radius, .. } => Some((target, *blast_radius)),
            _ => None,
        });
        let centre = gated.map(|(target, _)| target).or(suspects.first().map(|first| &first.service));
        let ended = incident.state.resolution().map_or(now, |resolution| resolution.at);
        let lasted = duration_text(ended.since(incident.opened_at));
        let (outcome, tone) = outcome(incident, &plans);
        let summary = vec![
            ("What happened", what_happened(incident)),
            ("Likely cause", likely_cause(suspects.first().copied())),
            ("What was done", what_was_done(&plans)),
            ("Where it stands", where_it_stands(incident, events, &lasted)),
        ];
        IncidentReport {
            incident,
            service: incident.service.to_string(),
            outcome,
            tone,
            opened: date(incident.opened_at),
            lasted,
            summary,
            stages: stages(events, now),
            timeline: events.iter().map(|event| moment(event, incident.opened_at)).collect(),
            charts: charts(&plots::to_show(&exhibits.plots, incident, events), &marks),
            marks,
            map: Map::new(incident, centre.unwrap_or(&incident.service.name), &exhibits.calls),
            blast_radius: gated.map(|(_, radius)| radius),
            suspects,
            plans,
            rejected: rejected(events),
        }
    }
}

pub fn date(time: Time) -> String {
    time.timestamp().strftime("%Y-%m-%d %H:%M:%S UTC").to_string()
}

fn moment(event: &Event, opened_at: Time) -> Moment<'_> {
    let data = &event.draft.data;
    let (topic, tone) = topic(data);
    Moment {
        seq: event.seq,
        clock: clock(event.time),
        offset: format!("+{}", duration_text(event.time.since(opened_at))),
        topic,
        tone,
        text: describe(data),
        turn: if let EventData::AgentTurn(turn) = data { Some(turn) } else { None },
    }
}

/// Whether this attempt, counted from 1, ran although nothing confirmed a fault.
fn was_unconfirmed(incident: &Incident, attempt: usize) -> bool {
    incident.attempts.get(attempt.wrapping_sub(1)).is_some_and(|it| it.unconfirmed)
}

fn plans<'a>(incident: &Incident, events: &'a [Event]) -> Vec<Planned<'a>> {
    let mut plans = Vec::new();
    for data in events.iter().map(|event| &event.draft.data) {
        if let EventData::ActionProposed { tool, target, preview, rationale, .. } = data {
            plans.push(Planned {
                tool,
                target,
                preview,
                rationale,
                gate: String::new(),
                approved_by: None,
                result_text: String::new(),
                tone: Tone::Quiet,
            });
        }
        let Some(plan) = plans.last_mut() else { continue };
        plan.result_text = match data {
            EventData::GateDecided { verdict, reasons, .. } => {
                plan.gate = describe(data);
                match verdict {
                    Verdict::Deny => format!("was not allowed to run: {}", reasons.join("; ")),
                    Verdict::Ask => "was put to a person for approval".into(),
                    Verdict::Allow => "was allowed".into(),
                }
            }
            EventData::ApprovalDecided { approved: true, by, .. } => {
                plan.approved_by = Some(by.as_str());
                "has not run".into()
            }
            EventData::ApprovalDecided { by, .. } if by == "timeout" => "got no approval in time".into(),
            EventData::ApprovalDecided { by, .. } => format!("was refused by {by}"),
            EventData::ActionStarted { .. } => "is running".into(),
            EventData::ActionFinished { result, .. } if result.ok => "ran, and is not verified".into(),
            EventData::ActionFinished { result, .. } if result.interrupted => {
                format!("was interrupted: {}", result.detail)
            }
            EventData::ActionFinished { result, .. } => format!("failed: {}", result.detail),
            EventData::VerifyFinished { result: VerifyResult::Pass, attempt, .. }
                if was_unconfirmed(incident, *attempt) =>
            {
                "ran, and the service is healthy".into()
            }
            EventData::VerifyFinished { result: VerifyResult::Pass, .. } => "worked".into(),
            EventData::VerifyFinished { result: VerifyResult::Unknown, .. } => {
                "ran, with no proof that it worked".into()
            }
            EventData::VerifyFinished { worse: true, .. } => "made things worse".into(),
            EventData::VerifyFinished { .. } => "did not help".into(),
            EventData::ActionUndone { result, .. } if result.ok => "made things worse, and was undone".into(),
            EventData::ActionUndone { result, .. } if result.interrupted => {
                "made things worse, and its undo was interrupted".into()
            }
            EventData::ActionUndone { .. } => "made things worse, and its undo failed".into(),
            _ => continue,
        };
        plan.tone = topic(data).1;
    }
    plans
}

fn marks(events: &[Event]) -> Vec<Marker> {
    let mark = |event: &Event| {
        let (badge, label, tone) = match &event.draft.data {
            EventData::ActionStarted { tool, target, attempt, .. } => {
                let digit = char::from_digit(*attempt as u32, MAX_MARKED_ACTIONS + 1).unwrap_or('+');
                (digit, format!("{tool} on {target}"), Tone::Busy)
            }
            EventData::ActionUndone { tool, .. } => ('U', format!("undo of {tool}"), Tone::Waiting),
            EventData::IncidentEscalated { .. } => ('E', "escalated".into(), Tone::Waiting),
            EventData::IncidentResolved { .. } => ('R', "resolved".into(), Tone::Good),
            _ => return None,
        };
        Some(Marker { time: event.time, badge, label, tone })
    };
    events.iter().filter_map(mark).take(MAX_MARKS).collect()
}

fn rejected(events: &[Event]) -> Vec<&Rejected> {
    let mut all = Vec::new();
    for event in events {
        let EventData::ActionProposed { rejected, .. } = &event.draft.data else { continue };
        for alternative in rejected {
            if !all.contains(&alternative) {
                all.push(alternative);
            }
        }
    }
    all
}

fn outcome(incident: &Incident, plans: &[Planned]) -> (&'static str, Tone) {
    let was_approved = plans.iter().any(|plan| plan.approved_by.is_some());
    match (incident.phase(), incident.state.resolution().map(|resolution| resolution.by)) {
        (Phase::Resolved, Some(ResolvedBy::Action)) if was_unconfirmed(incident, incident.attempts.len()) => {
            ("Healthy after the action", Tone::Good)
        }
        (Phase::Resolved, Some(ResolvedBy::Action)) if was_approved => ("Fixed after approval", Tone::Good),
        (Phase::Resolved, Some(ResolvedBy::Action)) => ("Fixed automatically", Tone::Good),
        (Phase::Resolved, Some(ResolvedBy::Person)) => ("Closed by a person", Tone::Good),
        (Phase::Resolved, _) => ("Cleared", Tone::Good),
        (Phase::Escalated, _) => ("Needs a person", Tone::Bad),
        (Phase::Acknowledged, _) => ("With a person", Tone::Waiting),
        (Phase::AwaitingApproval, _) => ("Awaiting approval", Tone::Waiting),
        _ => ("In progress", Tone::Busy),
    }
}

fn sentence(text: &str) -> String {
    format!("{}.", text.trim_end().trim_end_matches('.'))
}

fn what_happened(incident: &Incident) -> String {
    let Incident { service, severity, summary, .. } = incident;
    let mut text = sentence(&format!("An incident on {service} reached {severity} severity: {summary}"));
    let others: Vec<&str> = incident.services.iter().map(String::as_str).filter(|it| *it != service.name).collect();
    if !others.is_empty() {
        text += &format!(" It also affected {}.", others.join(", "));
    }
    if incident.repeats > 0 {
        text += &format!(" It stands for {} in all.", counted(incident.repeats + 1, "alarm"));
    }
    text
}

fn likely_cause(first: Option<&Suspect>) -> String {
    let Some(Suspect { service, cause, onset, evidence, .. }) = first else {
        return "Nothing in the telemetry stood out as a cause.".into();
    };
    let clue = evidence.iter().find(|clue| clue.cause == *cause).or(evidence.first());
    let clue = clue.map(|clue| format!(": {}", clue.summary)).unwrap_or_default();
    sentence(&format!("The evidence points at {service} ({cause}), from {} UTC{clue}", clock(*onset)))
}

fn what_was_done(plans: &[Planned]) -> String {
    if plans.is_empty() {
        return "Sentinel changed nothing.".into();
    }
    let told = plans.iter().enumerate().map(|(index, Planned { tool, target, approved_by, result_text, .. })| {
        let lead = if index == 0 { "The action" } else { "Then" };
        let approval = approved_by.map(|by| format!(", approved by {by},")).unwrap_or_default();
        sentence(&format!("{lead} {tool} on {target}{approval} {result_text}"))
    });
    told.collect::<Vec<_>>().join(" ")
}

fn where_it_stands(incident: &Incident, events: &[Event], lasted: &str) -> String {
    let resolution = events.iter().rev().find_map(|event| match &event.draft.data {
        EventData::IncidentResolved { by, person, note, .. } => Some((*by, person.as_deref(), note.as_str())),
        _ => None,
    });
    let open = format!("It is still open after {lasted}");
    sentence(&match (incident.phase(), resolution) {
        (Phase::Resolved, Some((ResolvedBy::Action, _, note)))
            if was_unconfirmed(incident, incident.attempts.len()) =>
        {
            format!("It was resolved after {lasted}: {note}")
        }
        (Phase::Resolved, Some((ResolvedBy::Action, _, note))) => {
            format!("It was resolved after {lasted}, and the fix was verified: {note}")
        }
        (Phase::Resolved, Some((_, Some(person), note))) => format!("{person} closed it after {lasted}. {note}"),
        (Phase::Resolved, _) => format!("The fault went away after {lasted}. No action of Sentinel's is credited"),
        (Phase::Escalated, _) => {
            format!("{open}, and needs a person: {}", incident.escalation.as_deref().unwrap_or_default())
        }
        (Phase::Acknowledged, _) => {
            format!("{open}, and {} has taken it over", incident.acknowledged_by.as_deref().unwrap_or("a person"))
        }
        (Phase::AwaitingApproval, _) => format!("{open}, and waits for an approval"),
        (phase, _) => format!("{open}, and is {phase}"),
    })
}
