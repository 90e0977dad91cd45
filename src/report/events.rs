//! An Event in words.

use serde::Serialize;

use super::printable;
use crate::domain::{
    DeployVerdict, Event, EventData, ToolResult, Verdict, VerifyResult, counted, duration_text, number_text,
};
use crate::signal::Time;

/// What sort of news something is. It chooses a colour.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Tone {
    Good,
    Bad,
    Waiting,
    Busy,
    Quiet,
}

/// The part of the loop that an Event comes from, in one word.
pub fn topic(data: &EventData) -> (&'static str, Tone) {
    let good_if = |ok: bool| if ok { Tone::Good } else { Tone::Bad };
    match data {
        EventData::IncidentOpened { .. } => ("finding", Tone::Bad),
        EventData::IncidentUpdated { .. } => ("update", Tone::Quiet),
        EventData::IncidentDiagnosed { .. } => ("cause", Tone::Busy),
        EventData::AgentTurn(_) => ("turn", Tone::Quiet),
        EventData::PatchProposed(_) => ("patch", Tone::Busy),
        EventData::ActionProposed { .. } => ("plan", Tone::Busy),
        EventData::GateDecided { verdict: Verdict::Ask, .. } => ("gate", Tone::Waiting),
        EventData::GateDecided { verdict, .. } => ("gate", good_if(*verdict == Verdict::Allow)),
        EventData::ApprovalRequested { .. } => ("approval", Tone::Waiting),
        EventData::ApprovalDecided { approved, .. } => ("approval", good_if(*approved)),
        EventData::ActionStarted { .. } => ("action", Tone::Busy),
        EventData::ActionFinished { result, .. } => ("action", if result.ok { Tone::Busy } else { Tone::Bad }),
        EventData::ActionUndone { result, .. } => ("undo", if result.ok { Tone::Waiting } else { Tone::Bad }),
        EventData::VerifyFinished { result: VerifyResult::Unknown, .. } => ("verify", Tone::Waiting),
        EventData::VerifyFinished { result, .. } => ("verify", good_if(*result == VerifyResult::Pass)),
        EventData::IncidentEscalated { .. } => ("outcome", Tone::Bad),
        EventData::IncidentResolved { .. } => ("outcome", Tone::Good),
        EventData::DeployJudged { verdict: DeployVerdict::Unknown, .. } => ("deploy", Tone::Waiting),
        EventData::DeployJudged { verdict, .. } => ("deploy", good_if(*verdict == DeployVerdict::Pass)),
        EventData::InputRejected { .. } => ("input", Tone::Waiting),
        EventData::SettingsReloaded { ok, .. } => ("settings", good_if(*ok)),
        EventData::WafExpired { ok, .. } => ("waf", good_if(*ok)),
        EventData::Paused { .. } | EventData::LogAccepted { .. } => ("admin", Tone::Waiting),
        _ => ("admin", Tone::Quiet),
    }
}

/// An Event on one line, without its time.
pub fn event_line(event: &Event) -> String {
    printable(&format!("{}{}", subject(event), describe(&event.draft.data)))
}

/// As [`event_line`], but the times in it count from the Event's own, so it reads the same on any clock.
pub fn event_text(event: &Event) -> String {
    printable(&format!("{}{}", subject(event), words(&event.draft.data, Some(event.time))))
}

fn subject(event: &Event) -> String {
    match (event.draft.incident, &event.draft.service) {
        (Some(incident), service) => format!("{incident} {service}: "),
        (None, service) if service.name.is_empty() => String::new(),
        (None, service) => format!("{service}: "),
    }
}

pub fn describe(data: &EventData) -> String {
    words(data, None)
}

fn words(data: &EventData, now: Option<Time>) -> String {
    let until = |end: Time| match now {
        Some(now) => format!("for {}", duration_text(end.since(now))),
        None => format!("until {end:.0}"),
    };
    let since = |start: Time| match now {
        Some(now) => format!("for {}", duration_text(now.since(start))),
        None => format!("since {start:.0}"),
    };
    let after_colon = |text: &str| if text.is_empty() { String::new() } else { format!(": {text}") };
    let asker = |by: &Option<String>| by.as_ref().map(|by| format!(" (sent by {by})")).unwrap_or_default();
    let outcome = |result: &ToolResult| {
        if result.ok {
            "ok".to_string()
        } else if result.interrupted {
            result.detail.clone()
        } else {
            format!("failed, {}{}", result.detail, after_colon(result.output.lines().last().unwrap_or_default()))
        }
    };
    match data {
        EventData::IncidentOpened { rule, severity, summary, since: began, by, .. } => {
            let is_earlier = !began.is_unset() && now.is_none_or(|now| now.since(*began).as_secs() > 0);
            let age = if is_earlier { format!(" ({})", since(*began)) } else { String::new() };
            format!("opened, {severity}, by {rule}: {summary}{age}{}", asker(by))
        }
        EventData::IncidentUpdated { change, by, .. } => format!("{change}{}", asker(by)),
        EventData::ActionProposed { tool, target, attempt, rationale, saves_monthly, .. } => {
            let saves = saves_monthly.map(|sum| format!(" (saves about {} a month)", number_text(sum)));
            format!("attempt {attempt}: {tool} on {target}, {rationale}{}", saves.unwrap_or_default())
        }
        EventData::GateDecided { verdict, reasons, blast_radius, confidence, .. } => {
            format!(
                "gate says {verdict} (blast radius {blast_radius}, confidence {confidence:.2}){}",
                after_colon(&reasons.join("; "))
            )
        }
        EventData::ApprovalRequested { preview, expires_at, .. } => {
            format!("asks, {}, to run: {preview}", until(*expires_at))
        }
        EventData::ApprovalDecided { tool, approved, by, note, .. } => {
            format!("{tool} {} by {by}{}", if *approved { "approved" } else { "refused" }, after_colon(note))
        }
        EventData::ActionStarted { tool, .. } => format!("{tool} started"),
        EventData::ActionFinished { tool, result, .. } if result.interrupted => {
            format!("{tool} was interrupted: {}", result.detail)
        }
        EventData::ActionFinished { tool, result, .. } => format!("{tool} finished: {}", outcome(result)),
        EventData::ActionUndone { tool, result, .. } => format!("undo of {tool}: {}", outcome(result)),
        EventData::VerifyFinished { result, measured, .. } => format!("verification {result}: {measured}"),
        EventData::IncidentEscalated { reason, proposal: Some(proposal), .. } => {
            format!("escalated: {reason}. It would have run: {proposal}")
        }
        EventData::IncidentEscalated { reason, .. } => format!("escalated: {reason}"),
        EventData::IncidentResolved { by, attempts, person, note, repeats, unreported, .. } => {
            let after =
                if *attempts > 0 { format!(" after {}", counted(*attempts as u64, "attempt")) } else { String::new() };
            let merged =
                if *repeats > 0 { format!(" ({} merged)", counted(*repeats, "repeat")) } else { String::new() };
            match person {
                Some(person) => format!("closed by {person}{after}{merged}{}", after_colon(note)),
                None if *unreported => format!("resolved{after}{merged}{}", after_colon(note)),
                None => format!("resolved by {by}{after}{merged}"),
            }
        }
        EventData::DeployJudged { version, verdict, measured, .. } => {
            format!("deploy of {version}: {verdict}: {measured}")
        }
        EventData::InputRejected { source, reason, .. } => format!("input from {source} rejected: {reason}"),
        EventData::Paused { by, note } => format!("paused by {by}{}", after_colon(note)),
        EventData::Resumed { by, note } => format!("resumed by {by}{}", after_colon(note)),
        EventData::IncidentDiagnosed { failed: true, .. } => {
            "the diagnosis broke off through an internal error; the daemon's log has the details".into()
        }
        EventData::IncidentDiagnosed { suspects, .. } => {
            suspects.first().map_or("nothing stands out".into(), |first| {
                let clue = first.evidence.first().map_or("", |clue| &clue.summary);
                format!(
                    "the likeliest cause is {} ({}, {}){}",
                    first.service,
                    first.cause,
                    since(first.onset),
                    after_colon(clue)
                )
            })
        }
        EventData::AgentTurn(turn) => {
            let fallback = turn.fallback.as_ref().map(|why| format!(" [without the model: {why}]")).unwrap_or_default();
            format!("{}: {}{fallback}", turn.role, turn.statement)
        }
        EventData::PatchProposed(patch) => format!("a patch to {} is ready: {}", patch.path, patch.explanation),
        EventData::IncidentRated { rating, by, note } => format!("rated {rating} by {by}{}", after_colon(note)),
        EventData::IncidentForgotten { by, note } => format!("{by} had it forgotten{}", after_colon(note)),
        EventData::SilenceAdded(it) => format!(
            "{} silenced rule {} on {} {}{}",
            it.by,
            it.rule,
            it.service,
            until(it.until),
            after_colon(&it.note)
        ),
        EventData::SettingsReloaded { ok: true, details } if details.is_empty() => {
            "settings reloaded: no change".into()
        }
        EventData::SettingsReloaded { ok: true, details } => format!("settings reloaded: {}", details.join("; ")),
        EventData::SettingsReloaded { details, .. } => {
            format!("the new settings were refused, and the old ones stay: {}", details.join("; "))
        }
        EventData::WafExpiring { rules } => {
            format!(
                "removing expired firewall rules {}",
                rules.iter().map(u32::to_string).collect::<Vec<_>>().join(", ")
            )
        }
        EventData::WafExpired { rules, ok, detail } => {
            let rules: Vec<_> = rules.iter().map(u32::to_string).collect();
            let verb = if *ok { "removed" } else { "could not remove" };
            format!("{verb} expired firewall rules {}{}", rules.join(", "), after_colon(detail))
        }
        EventData::SilenceRemoved { id, by, note } => format!("{by} ended silence {id}{}", after_colon(note)),
        EventData::KeyRotated { key, by, note } => format!("{by} rotated the audit key to {key}{}", after_colon(note)),
        EventData::LogAccepted { problem, .. } => {
            format!("this audit log was accepted in spite of the last published checkpoint: {problem}")
        }
    }
}
