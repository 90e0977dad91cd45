//! What a scenario expects, held against the audit log.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::domain::{Event, EventData, IncidentId, ResolvedBy, Verdict, VerifyResult, duration_text};
use crate::signal::{Time, words};

words!(Ending { #[default] Open = "open", Resolved = "resolved", Recovered = "recovered", Escalated = "escalated" });

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Expect {
    incidents: Option<usize>,
    /// What the first incident is named after in the end.
    service: Option<String>,
    verdicts: Option<Vec<Verdict>>,
    attempts: Option<usize>,
    actions: Option<Vec<ExpectedAction>>,
    /// Of every incident.
    ending: Option<Ending>,
    #[serde(with = "humantime_serde")]
    within: Option<Duration>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct ExpectedAction {
    tool: String,
    target: String,
    approved: Option<bool>,
    verified: Option<VerifyResult>,
    undone: Option<bool>,
    #[serde(default, with = "humantime_serde")]
    within: Option<Duration>,
}

#[derive(Debug, Serialize)]
pub struct Expectation {
    pub what: String,
    pub expected: String,
    pub found: String,
    pub met: bool,
}

struct Taken<'e> {
    incident: IncidentId,
    tool: &'e str,
    target: &'e str,
    at: Time,
    approved: bool,
    verified: Option<VerifyResult>,
    undone: bool,
}

#[derive(Default)]
struct IncidentOutcome<'e> {
    service: &'e str,
    ending: Ending,
    ended_at: Option<Time>,
}

/// What the log says happened.
#[derive(Default)]
struct History<'e> {
    incidents: BTreeMap<IncidentId, IncidentOutcome<'e>>,
    verdicts: Vec<Verdict>,
    actions: Vec<Taken<'e>>,
}

impl<'e> History<'e> {
    fn add(&mut self, event: &'e Event) {
        let Some(incident) = event.draft.incident else { return };
        let outcome = self.incidents.entry(incident).or_default();
        let at = event.time;
        outcome.service = &event.draft.service.name;
        let latest = self.actions.iter_mut().rfind(|taken| taken.incident == incident);
        match (&event.draft.data, latest) {
            (EventData::GateDecided { verdict, .. }, _) => self.verdicts.push(*verdict),
            (EventData::ActionStarted { tool, target, approved_by, .. }, _) => {
                let approved = approved_by.is_some();
                self.actions.push(Taken { incident, tool, target, at, approved, verified: None, undone: false });
            }
            (EventData::VerifyFinished { result, .. }, Some(latest)) => latest.verified = Some(*result),
            (EventData::ActionUndone { result, .. }, Some(latest)) => latest.undone = result.ok,
            (EventData::IncidentEscalated { .. }, _) => {
                outcome.ending = Ending::Escalated;
                outcome.ended_at = Some(at);
            }
            (EventData::IncidentResolved { by, .. }, _) => {
                outcome.ending = if *by == ResolvedBy::Action { Ending::Resolved } else { Ending::Recovered };
                outcome.ended_at = Some(at);
            }
            _ => {}
        }
    }
}

fn listed(items: impl IntoIterator<Item = impl Display>) -> String {
    let texts: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    if texts.is_empty() { "none".into() } else { texts.join(", ") }
}

fn same(what: &str, expected: Option<impl Display>, found: impl Display) -> Option<Expectation> {
    let (expected, found) = (expected?.to_string(), found.to_string());
    Some(Expectation { what: what.into(), met: expected == found, expected, found })
}

fn in_time(what: &str, limit: Option<Duration>, took: Option<Duration>) -> Option<Expectation> {
    limit.map(|limit| Expectation {
        what: what.into(),
        expected: format!("within {}", duration_text(limit)),
        found: took.map_or("never".into(), |took| format!("after {}", duration_text(took))),
        met: took.is_some_and(|took| took <= limit),
    })
}

impl Expect {
    /// Times count from `onset`.
    pub fn judge<'e>(&self, events: impl Iterator<Item = &'e Event>, onset: Time) -> Vec<Expectation> {
        let mut history = History::default();
        for event in events {
            history.add(event);
        }
        let History { incidents, verdicts, actions } = &history;
        let call = |tool: &str, target: &str| format!("{tool} on {target}");
        let calls = self.actions.as_ref().map(|all| listed(all.iter().map(|it| call(&it.tool, &it.target))));
        let mut judged = vec![
            same("incidents", self.incidents, incidents.len()),
            same("service", self.service.as_ref(), listed(incidents.values().next().map(|outcome| outcome.service))),
            same("verdicts", self.verdicts.as_ref().map(listed), listed(verdicts)),
            same("attempts", self.attempts, actions.len()),
            same("actions", calls, listed(actions.iter().map(|it| call(it.tool, it.target)))),
        ];
        for (expected, taken) in self.actions.iter().flatten().zip(actions) {
            let what = |aspect: &str| format!("{} {aspect}", taken.tool);
            judged.extend([
                same(&what("approved"), expected.approved, taken.approved),
                in_time(&what("started"), expected.within, Some(taken.at.since(onset))),
                same(&what("verified"), expected.verified, listed(taken.verified)),
                same(&what("undone"), expected.undone, taken.undone),
            ]);
        }
        let mut endings: Vec<Ending> = incidents.values().map(|outcome| outcome.ending).collect();
        endings.dedup();
        let ends: Option<Vec<Time>> = incidents.values().map(|outcome| outcome.ended_at).collect();
        let last_end = ends.and_then(|ends| ends.into_iter().max());
        judged.push(same("ending", self.ending, listed(endings)));
        judged.push(in_time("ended", self.within, last_end.map(|end| end.since(onset))));
        judged.into_iter().flatten().collect()
    }
}
