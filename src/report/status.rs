//! Whether data is arriving, and what stands between a rule and an action.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::domain::{Autonomy, DetectorStatus, Incident, IncidentId, Phase, Severity, Silence};
use crate::signal::{ServiceId, Time};

/// How many incidents of one state a line names.
const MAX_NAMED: usize = 5;

#[derive(Debug, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Status {
    pub now: Time,
    pub paused: bool,
    /// The level in force. A service or a runbook may have a lower one.
    pub autonomy: Autonomy,
    pub sources: BTreeMap<String, Source>,
    /// What was refused or dropped since the start, by reason.
    pub drops: BTreeMap<String, u64>,
    pub connections: Vec<Connection>,
    pub detection: DetectorStatus,
    pub unanswered_partitions: Vec<u16>,
    pub queue: Vec<Open>,
    pub cooldowns: Vec<Cooling>,
    pub silences: Vec<Silence>,
}

#[derive(Debug, Default, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Source {
    pub last: Time,
    /// Since this process started; `None` if they did not come in through it.
    pub signals: Option<u64>,
}

#[derive(Debug, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Connection {
    pub name: String,
    pub ok: bool,
    pub detail: String,
}

#[derive(Debug, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Open {
    pub id: IncidentId,
    pub state: Phase,
    pub severity: Severity,
    pub service: ServiceId,
    pub rule: String,
    pub opened_at: Time,
    /// Empty if it waits for nothing but its turn.
    pub waits_for: String,
}

#[derive(Debug, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Cooling {
    pub incident: IncidentId,
    pub service: ServiceId,
    pub rule: String,
    pub until: Time,
    /// The conditions that are firing again meanwhile.
    pub held: usize,
}

impl Open {
    /// The most severe first, then the oldest, as the loop takes them.
    pub fn in_order(incidents: &[Incident]) -> Vec<Open> {
        let mut open: Vec<Open> = incidents.iter().map(Open::of).collect();
        open.sort_by_key(|it| (Reverse(it.severity), it.id));
        open
    }

    fn of(incident: &Incident) -> Open {
        let waits_for = match (incident.phase(), incident.state.approval(), incident.state.waits_for()) {
            _ if incident.state.is_held_by_pause() => "the end of the pause".into(),
            (Phase::AwaitingApproval, Some(approval), _) => format!("approval of {}", approval.proposal.tool),
            (Phase::Queued, _, Some(target)) => format!("another incident's action on {target}"),
            (Phase::Escalated, ..) => format!("a person: {}", incident.escalation.as_deref().unwrap_or_default()),
            (Phase::Acknowledged, ..) => incident.acknowledged_by.clone().unwrap_or_default(),
            _ => String::new(),
        };
        Open {
            id: incident.id,
            state: incident.phase(),
            severity: incident.severity,
            service: incident.service.clone(),
            rule: incident.rule.clone(),
            opened_at: incident.opened_at,
            waits_for,
        }
    }
}

impl Status {
    /// Where the Findings of a rule on a service go at present.
    pub fn where_findings_go(&self, rule: &str, service: &ServiceId) -> Option<String> {
        let covers = |silence: &&Silence| silence.covers(service, rule, self.now);
        let open = self.queue.iter().find(|it| it.rule == rule && it.service == *service);
        let cooling = self.cooldowns.iter().find(|it| it.rule == rule && it.service == *service);
        open.map(|it| format!("{} is {}", it.id, it.state))
            .or_else(|| self.silences.iter().find(covers).map(|it| format!("held back by silence {}", it.id)))
            .or_else(|| cooling.map(|it| format!("held back by the cooldown of {}", it.incident)))
    }
}

/// The open incidents on one line, by state.
pub fn queue_line(incidents: &[Incident]) -> String {
    let mut by_state = BTreeMap::<&str, Vec<String>>::new();
    for open in Open::in_order(incidents) {
        by_state.entry(open.state.as_str()).or_default().push(open.id.to_string());
    }
    let part = |(state, mut ids): (&str, Vec<String>)| {
        if ids.len() > MAX_NAMED {
            let more = ids.split_off(MAX_NAMED).len();
            ids.push(format!("{more} more"));
        }
        format!("{}: {}", state.replace('_', " "), ids.join(", "))
    };
    let parts: Vec<_> = by_state.into_iter().map(part).collect();
    if parts.is_empty() { "no incident is open".into() } else { parts.join("; ") }
}
