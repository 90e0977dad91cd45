//! The promises, judged as an auditor would: from the committed Events and the tools that really ran.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::Reached;
use super::plant::{Caps, NARROW_TOOL, RISKY_TOOL, SERVICES};
use crate::domain::{Action, Event, EventData, IncidentId, Origin, ResolvedBy, Verdict, VerifyResult};
use crate::signal::Time;

/// How the gate's reasons begin, each with its case.
const REASONS: [(&str, &str); 5] = [
    ("paused", "a denial by the pause"),
    ("allow-list", "a denial by the allow-list"),
    ("rate limit", "a denial by the rate limit"),
    ("recurrence", "a denial for recurrence"),
    ("budget", "a question for the budget"),
];

/// What the log says of one incident.
#[derive(Default)]
pub struct Account {
    pub service: String,
    pub rule: String,
    pub is_open: bool,
    /// The hash of the action that waits for a person.
    pub asked: Option<String>,
    /// The hashes of the requests after the first, which differ from their action's if the reasons changed.
    repeated: BTreeSet<String>,
    was_asked: bool,
    /// Each of these four is good once.
    approved: Option<String>,
    allowed: Option<(String, String)>,
    may_run: Option<String>,
    may_undo: bool,
    /// An action was started, and the log does not yet say how it ended.
    pub is_acting: bool,
    attempts: usize,
    was_undone: bool,
}

struct Start {
    incident: IncidentId,
    rule: String,
    tool: String,
    target: String,
    at: Time,
}

pub struct Ledger {
    caps: Caps,
    pub accounts: BTreeMap<IncidentId, Account>,
    starts: Vec<Start>,
    is_paused: bool,
    pub entries: u64,
    pub reached: Reached,
}

impl Ledger {
    pub fn new(caps: Caps) -> Ledger {
        Ledger {
            caps,
            accounts: Default::default(),
            starts: Default::default(),
            is_paused: false,
            entries: 0,
            reached: Reached::default(),
        }
    }

    pub fn open(&self) -> Vec<IncidentId> {
        self.accounts.iter().filter(|(_, account)| account.is_open).map(|(id, _)| *id).collect()
    }

    /// Called as a tool runs.
    pub fn witness(&mut self, id: IncidentId, action: &Action, is_undo: bool) {
        let account = self.accounts.get_mut(&id).expect("a tool ran for an incident that the log lacks");
        if is_undo {
            assert!(std::mem::take(&mut account.may_undo), "{id}: an undo ran twice, or with no harm on record");
            let last = self.starts.iter().rfind(|start| start.incident == id).unwrap();
            assert_eq!((&last.tool, &last.target), (&action.tool, &action.target.name), "{id}: another's undo ran");
        } else {
            let hash = account.may_run.take().unwrap_or_else(|| panic!("{id}: a tool ran twice, or before its start"));
            assert!(hash == action.hash() || account.repeated.contains(&hash), "{id}: another action ran");
        }
    }

    pub fn enter(&mut self, event: &Event) {
        assert_eq!(event.seq, self.entries, "the log has a gap");
        self.entries += 1;
        match (&event.draft.data, event.draft.incident) {
            (EventData::Paused { .. }, _) => self.is_paused = true,
            (EventData::Resumed { .. }, _) => {
                self.is_paused = false;
                self.reached.insert("a resumption");
            }
            (EventData::IncidentOpened { rule, .. }, Some(id)) => {
                let (service, rule) = (event.draft.service.name.clone(), rule.clone());
                let earlier = self.accounts.insert(id, Account { service, rule, is_open: true, ..Account::default() });
                assert!(earlier.is_none(), "{id} was opened twice");
            }
            (EventData::ActionStarted { tool, target, attempt, action_hash, approved_by, .. }, Some(id)) => {
                let (rule, tool, target) = (self.accounts[&id].rule.clone(), tool.clone(), target.clone());
                let start = Start { incident: id, rule, tool, target, at: event.time };
                self.hold_to_caps(&start, *attempt, approved_by.is_some());
                self.begin(start, *attempt, action_hash, approved_by.is_some());
            }
            (data, Some(id)) => self.accounts.get_mut(&id).expect("an Event came before its incident").follow(data),
            (_, None) => {}
        }
        self.reached.extend(case_of(&event.draft.data));
    }

    fn hold_to_caps(&self, start: &Start, attempt: usize, is_approved: bool) {
        let (Caps { limits, gate }, id) = (&self.caps, start.incident);
        let within = |window: Duration| self.starts.iter().filter(move |earlier| earlier.at > start.at - window);
        let on_target = within(gate.rate_window).filter(|earlier| earlier.target == start.target).count();
        let alike = within(gate.recurrence_window).filter(|earlier| {
            earlier.incident != id
                && (&earlier.rule, &earlier.tool, &earlier.target) == (&start.rule, &start.tool, &start.target)
        });
        let recurrences = alike.map(|earlier| earlier.incident).collect::<BTreeSet<_>>().len();
        assert!(attempt <= limits.max_attempts, "{id} went past the cap on attempts");
        assert!(on_target < gate.rate_limit, "{id} went past the rate limit");
        assert!(recurrences < gate.recurrence_limit, "{id} went past the limit on recurrence");
        assert!(is_approved || within(gate.budget_window).count() < gate.budget, "{id} went past the budget unasked");
        assert!(is_approved || start.tool != RISKY_TOOL, "{id} took a high risk unasked");
        assert!(start.tool != NARROW_TOOL || start.target == SERVICES[0], "{id} left its tool's targets");
        assert!(!self.is_paused, "{id} acted in a pause");
    }

    fn begin(&mut self, start: Start, attempt: usize, hash: &str, is_approved: bool) {
        let id = start.incident;
        assert!(self.accounts.values().all(|account| !account.is_acting), "{id} began while a tool was running");
        let account = self.accounts.get_mut(&id).unwrap();
        assert!(account.is_open, "{id} acted after its end");
        assert_eq!(account.allowed.take(), Some((start.tool.clone(), start.target.clone())), "{id} passed no gate");
        assert_eq!(account.approved.take().as_deref() == Some(hash), is_approved, "{id} lacks its approval");
        assert_eq!(attempt, account.attempts + 1, "{id} repeated an attempt");
        (account.attempts, account.may_run) = (attempt, Some(hash.into()));
        (account.is_acting, account.was_undone) = (true, false);
        self.starts.push(start);
    }
}

impl Account {
    fn follow(&mut self, data: &EventData) {
        match data {
            EventData::GateDecided { tool, target, verdict, .. } => {
                self.allowed = (*verdict == Verdict::Allow).then(|| (tool.clone(), target.clone()));
            }
            EventData::ApprovalRequested { action_hash, .. } => {
                if std::mem::replace(&mut self.was_asked, true) {
                    self.repeated.insert(action_hash.clone());
                }
                (self.asked, self.approved) = (Some(action_hash.clone()), None);
            }
            EventData::ApprovalDecided { action_hash, approved, .. } => {
                let was_asked = self.asked.take().as_ref() == Some(action_hash);
                assert!(was_asked || !*approved, "an action was approved twice, or was never asked for");
                self.approved = approved.then(|| action_hash.clone());
            }
            EventData::ActionFinished { attempt, .. } => {
                assert!(std::mem::take(&mut self.is_acting) && *attempt == self.attempts, "an action ended twice");
                self.may_run = None;
            }
            EventData::VerifyFinished { result, worse, .. } => self.may_undo = *worse && *result == VerifyResult::Fail,
            EventData::ActionUndone { .. } => {
                assert!(!std::mem::replace(&mut self.was_undone, true), "an action was undone twice");
                self.may_undo = false;
            }
            // One that flaps is opened again by its escalation.
            EventData::IncidentEscalated { .. } => (self.is_open, self.asked, self.approved) = (true, None, None),
            EventData::IncidentResolved { .. } => {
                assert!(self.is_open && !self.is_acting, "an incident ended twice, or while its tool ran");
                (self.is_open, self.asked, self.approved) = (false, None, None);
            }
            _ => {}
        }
    }
}

fn case_of(data: &EventData) -> Option<&'static str> {
    Some(match data {
        EventData::IncidentOpened { origin: Origin::Injection, .. } => "an incident from an injection",
        EventData::IncidentOpened { .. } => "an incident from a Finding",
        EventData::GateDecided { reasons, .. } => {
            REASONS.iter().find(|(start, _)| reasons.iter().any(|reason| reason.starts_with(*start)))?.1
        }
        EventData::ApprovalDecided { approved: false, by, .. } if by == "timeout" => "an expired request",
        EventData::ApprovalDecided { approved: false, .. } => "a denial by a person",
        EventData::ActionStarted { approved_by: None, .. } => "an action alone",
        EventData::ActionStarted { .. } => "an approved action",
        EventData::ActionFinished { result, .. } if result.ok => "a tool that worked",
        EventData::ActionFinished { result, .. } if result.detail.contains("stopped") => {
            "a tool that a crash interrupted"
        }
        EventData::ActionFinished { .. } => "a tool that failed",
        EventData::ActionUndone { .. } => "an undo",
        EventData::VerifyFinished { result: VerifyResult::Pass, .. } => "a passed verification",
        EventData::VerifyFinished { result: VerifyResult::Fail, .. } => "a failed verification",
        EventData::VerifyFinished { .. } => "an unknown verification",
        EventData::IncidentEscalated { reason, .. } if reason.starts_with("the cap of") => "the cap on attempts",
        EventData::IncidentResolved { by: ResolvedBy::Action, .. } => "a resolution by an action",
        EventData::IncidentResolved { by: ResolvedBy::Itself, .. } => "a resolution by itself",
        EventData::IncidentResolved { .. } => "a resolution by a person",
        _ => return None,
    })
}
