//! Every reason to refuse or to ask, over facts that it is handed. The sole maker of a [`Permit`].

mod blast;
mod place;
mod policy;

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;

use crate::domain::{
    Action, Approval, Attempt, Autonomy, Call, Catalog, Effect, FirewallChange, FirewallRule, Guess, Incident, Opinion,
    Problems, Reach, Reason, Risk, ToolSpec, Verdict,
};
use crate::incident::Window;
use crate::signal::{Place, ServiceId, Time};
use policy::Policy;
pub use policy::PolicySettings;

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct GateSettings {
    pub max_blast_radius: u8,
    /// Actions on one target within `rate_window`.
    pub rate_limit: usize,
    #[serde(with = "humantime_serde")]
    pub rate_window: Duration,
    /// Earlier incidents for which one tool may have run on one target within `recurrence_window`.
    pub recurrence_limit: usize,
    #[serde(with = "humantime_serde")]
    pub recurrence_window: Duration,
    /// Actions on all services together within `budget_window`.
    pub budget: usize,
    #[serde(with = "humantime_serde")]
    pub budget_window: Duration,
    pub min_confidence: MinConfidence,
}

impl Default for GateSettings {
    fn default() -> Self {
        GateSettings {
            max_blast_radius: 70,
            rate_limit: 10,
            rate_window: Duration::from_secs(3600),
            recurrence_limit: 3,
            recurrence_window: Duration::from_secs(86_400),
            budget: 50,
            budget_window: Duration::from_secs(3600),
            min_confidence: MinConfidence::default(),
        }
    }
}

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct MinConfidence {
    safe: f64,
    low: f64,
    medium: f64,
    high: f64,
}

impl Default for MinConfidence {
    fn default() -> Self {
        MinConfidence { safe: 0.55, low: 0.65, medium: 0.78, high: 0.88 }
    }
}

impl MinConfidence {
    pub fn of(&self, risk: Risk) -> f64 {
        match risk {
            Risk::Safe => self.safe,
            Risk::Low => self.low,
            Risk::Medium => self.medium,
            Risk::High | Risk::Critical => self.high,
        }
    }
}

impl GateSettings {
    pub fn check(&self, problems: &mut Problems) {
        problems.require(self.max_blast_radius <= 100, "gate.max_blast_radius", "must be from 0 to 100");
        for risk in [Risk::Safe, Risk::Low, Risk::Medium, Risk::High] {
            let fraction = (0.0..=1.0).contains(&self.min_confidence.of(risk));
            problems.require(fraction, format!("gate.min_confidence.{risk}"), "must be from 0 to 1");
        }
    }
}

/// What has been done before, as far as it bears on one action.
#[derive(Debug, Clone, Copy, Default)]
pub struct History {
    pub recent_actions: usize,
    pub recent_actions_on_target: usize,
    pub earlier_incidents_with_this_fix: usize,
    /// Whether the tool has cured a confirmed fault in the target's place, and of the target itself. A pass that a
    /// person has rated incorrect, or has had forgotten, does not count.
    pub tool_verified_in_place: bool,
    pub tool_verified_on_target: bool,
}

pub struct Facts<'a> {
    pub now: Time,
    pub paused: bool,
    pub incident: &'a Incident,
    pub action: &'a Action,
    pub spec: &'a ToolSpec,
    pub reach: &'a Reach,
    /// Where other services are that have the name of the incident's.
    pub namesakes: &'a [Place],
    /// Whether a person's runbook chose the target.
    pub is_runbook_step: bool,
    pub runbook_autonomy: Option<Autonomy>,
    pub learned_calls: &'a [Call],
    pub history: History,
    pub confidence: f64,
    pub guess: Option<&'a Guess>,
    /// A model's, by plain-language policy.
    pub opinions: &'a BTreeMap<String, Opinion>,
    /// Why it needs a person at every level of autonomy.
    pub always_asks: Vec<&'a str>,
    pub fault_confirmed: bool,
    pub approval: Option<&'a Approval>,
}

impl Facts<'_> {
    /// Where the action would take effect, as far as anything says.
    fn target(&self) -> ServiceId {
        ServiceId::new(&self.action.target.name, self.reach.place.or(&self.action.target.place))
    }
}

#[derive(Debug)]
pub struct Decision {
    pub verdict: Verdict,
    pub reasons: Vec<Reason>,
    pub blast_radius: u8,
    /// Present when, and only when, the verdict is to allow.
    pub permit: Option<Permit>,
}

impl Decision {
    /// As people and Events are told them.
    pub fn reason_texts(&self) -> Vec<String> {
        self.reasons.iter().map(Reason::to_string).collect()
    }
}

/// Leave to bring about one effect, once. It cannot be cloned, and only this module can make one.
#[derive(Debug)]
pub struct Permit {
    action: Action,
    is_undo: bool,
}

impl Permit {
    pub fn action(&self) -> &Action {
        &self.action
    }

    pub fn is_undo(&self) -> bool {
        self.is_undo
    }

    /// An action that was started covers its own undo, provided that it is still the same action.
    pub fn for_undo(action: Action, attempt: &Attempt) -> Option<Permit> {
        if action.hash() != attempt.action_hash {
            return None;
        }
        Some(Permit { action: action.reversed()?, is_undo: true })
    }

    /// A firewall rule is permitted for a time, which covers its removal once that is up, and no sooner.
    pub fn for_expiry(rule: FirewallRule, expires: Time, now: Time) -> Option<Permit> {
        if now < expires {
            return None;
        }
        let action = Action {
            tool: String::new(),
            target: ServiceId::default(),
            params: serde_json::Map::new(),
            effect: Effect::Firewall(Box::new(FirewallChange::Remove { rule })),
            undo: None,
            timeout: Duration::ZERO,
            redacted: None,
        };
        Some(Permit { action, is_undo: true })
    }
}

type Objection = (Verdict, Reason);

fn deny(applies: bool, reason: impl FnOnce() -> Reason) -> Option<Objection> {
    applies.then(|| (Verdict::Deny, reason()))
}

fn ask(applies: bool, reason: impl FnOnce() -> Reason) -> Option<Objection> {
    applies.then(|| (Verdict::Ask, reason()))
}

pub struct Gate {
    pub settings: GateSettings,
    autonomy: Autonomy,
    catalog: Catalog,
    policies: Vec<Policy>,
    freezes: BTreeMap<String, Window>,
}

impl Gate {
    pub fn new(
        settings: &GateSettings,
        autonomy: Autonomy,
        catalog: &Catalog,
        policies: &BTreeMap<String, PolicySettings>,
        freezes: &BTreeMap<String, Window>,
    ) -> Gate {
        let policies = policies.iter().flat_map(|(name, policy)| policy.compile(name)).collect();
        Gate { settings: settings.clone(), autonomy, catalog: catalog.clone(), policies, freezes: freezes.clone() }
    }

    /// Every stage runs, and the strictest wins.
    pub fn decide(&self, facts: &Facts) -> Decision {
        let blast_radius = if facts.action.effect.opens_pull_request() {
            0
        } else {
            blast::radius(&facts.action.target.name, &self.catalog, facts.learned_calls)
        };
        let mut objections = Vec::new();
        objections.extend(deny(facts.paused, || Reason::Paused));
        objections.extend(allow_list(facts));
        objections.extend(schema(facts));
        objections.extend(place::doubt(facts, &self.catalog).map(|why| (Verdict::Ask, Reason::Place(why))));
        objections.extend(self.freeze(facts));
        let by_policy = self.policies.iter().filter_map(|policy| policy.judge(facts, &self.catalog, blast_radius));
        objections.extend(by_policy.map(|(verdict, finding)| (verdict, Reason::Policy(finding))));
        objections.extend(self.blast(blast_radius));
        objections.extend(self.rate_limit(facts));
        objections.extend(self.budget(facts));
        objections.extend(self.recurrence(facts));
        objections.extend(self.autonomy(facts));
        objections.extend(self.confidence(facts));
        objections.extend(guess(facts));
        objections.extend(first_use(facts));
        objections.extend(earlier_denial(facts));
        objections.extend(facts.always_asks.iter().map(|why| (Verdict::Ask, Reason::Circumstance(why.to_string()))));
        objections.extend(ask(!facts.fault_confirmed, || Reason::Unconfirmed));

        let mut verdict = objections.iter().map(|(verdict, _)| *verdict).max().unwrap_or(Verdict::Allow);
        objections.retain(|(strictness, _)| *strictness == verdict);
        let mut reasons: Vec<Reason> = objections.into_iter().map(|(_, reason)| reason).collect();
        if verdict == Verdict::Ask
            && let Some(by) = approver(facts, &reasons)
        {
            verdict = Verdict::Allow;
            reasons.insert(0, Reason::Approved(by.into()));
        }
        let permit = (verdict == Verdict::Allow).then(|| Permit { action: facts.action.clone(), is_undo: false });
        Decision { verdict, reasons, blast_radius, permit }
    }

    /// An undo needs no decision, but an observer changes nothing.
    pub fn only_observes(&self, services: [&str; 2], runbook: Option<Autonomy>) -> bool {
        self.autonomy.lowered(&self.catalog, services, runbook) == Autonomy::Observer
    }

    /// A pull request changes nothing that runs, so it may be opened in a freeze.
    fn freeze(&self, facts: &Facts) -> Option<Objection> {
        let Facts { action, incident, now, .. } = facts;
        if action.effect.opens_pull_request() {
            return None;
        }
        let target = facts.target();
        let covers =
            |window: &Window| [&action.target, &target].iter().any(|it| window.covers(it, &incident.rule, *now));
        if let Some((name, _)) = self.freezes.iter().find(|(_, window)| covers(window)) {
            return Some((Verdict::Deny, Reason::Frozen(name.clone())));
        }
        let (name, _) = self.freezes.iter().find(|(_, window)| window.may_cover(&target, &incident.rule, *now))?;
        Some((Verdict::Ask, Reason::MayBeFrozen { freeze: name.clone(), target: target.name }))
    }

    /// Much going wrong at once has a common cause that no single fix addresses.
    fn budget(&self, facts: &Facts) -> Option<Objection> {
        let GateSettings { budget, budget_window: window, .. } = self.settings;
        ask(facts.history.recent_actions >= budget, || Reason::Budget { budget, window })
    }

    fn blast(&self, radius: u8) -> Option<Objection> {
        let limit = self.settings.max_blast_radius;
        ask(radius > limit, || Reason::BlastRadius { radius, limit })
    }

    fn rate_limit(&self, facts: &Facts) -> Option<Objection> {
        let count = facts.history.recent_actions_on_target;
        let window = self.settings.rate_window;
        deny(count >= self.settings.rate_limit, || Reason::RateLimit {
            count,
            target: facts.action.target.to_string(),
            window,
        })
    }

    fn recurrence(&self, facts: &Facts) -> Option<Objection> {
        let count = facts.history.earlier_incidents_with_this_fix;
        let window = self.settings.recurrence_window;
        deny(count >= self.settings.recurrence_limit, || Reason::Recurrence {
            tool: facts.action.tool.clone(),
            count,
            window,
        })
    }

    fn autonomy(&self, facts: &Facts) -> Option<Objection> {
        let services = [facts.action.target.name.as_str(), &facts.incident.service.name];
        let level = self.autonomy.lowered(&self.catalog, services, facts.runbook_autonomy);
        let risk = facts.spec.risk;
        let alone = match level {
            Autonomy::Observer => return Some((Verdict::Deny, Reason::OnlyObserves)),
            Autonomy::Collaborator => facts.action.effect.opens_pull_request(),
            Autonomy::Autonomous => risk <= Risk::Low,
            Autonomy::Sentinel => risk <= Risk::High,
        };
        ask(!alone, || Reason::Autonomy { level, risk })
    }

    fn confidence(&self, facts: &Facts) -> Option<Objection> {
        let confidence = facts.confidence;
        let needed = self.settings.min_confidence.of(facts.spec.risk);
        ask(confidence.is_nan() || confidence < needed, || Reason::Confidence { confidence, needed })
    }
}

fn allow_list(facts: &Facts) -> Option<Objection> {
    let Action { tool, target, .. } = facts.action;
    deny(!facts.spec.targets.matches(&target.name), || Reason::NotATarget {
        tool: tool.clone(),
        target: target.name.clone(),
    })
}

fn schema(facts: &Facts) -> Option<Objection> {
    let error = facts.spec.misfit(&facts.action.params)?;
    Some((Verdict::Deny, Reason::Schema(error)))
}

/// A pull request is itself a question to a person.
fn guess(facts: &Facts) -> Option<Objection> {
    let guess = facts.guess?;
    ask(!facts.action.effect.opens_pull_request(), || Reason::Guess(guess.clone()))
}

fn first_use(facts: &Facts) -> Option<Objection> {
    let tool = &facts.action.tool;
    let history = facts.history;
    match facts.spec.risk {
        Risk::Medium | Risk::High if !history.tool_verified_in_place => {
            Some((Verdict::Ask, Reason::Unproven(tool.clone())))
        }
        Risk::High => ask(!history.tool_verified_on_target, || Reason::UnprovenOn {
            tool: tool.clone(),
            target: facts.action.target.name.clone(),
        }),
        _ => None,
    }
}

/// An incident can be planned again after a person's refusal, and that must not overrule them.
fn earlier_denial(facts: &Facts) -> Option<Objection> {
    let by = facts.incident.denied_by.as_ref()?;
    Some((Verdict::Ask, Reason::DeniedBefore(by.clone())))
}

/// An approval answers only the reasons that its request showed.
fn approver<'a>(facts: &Facts<'a>, reasons: &[Reason]) -> Option<&'a str> {
    let approval = facts.approval.filter(|it| reasons.iter().all(|reason| it.reasons.contains(&reason.to_string())))?;
    if facts.now >= approval.expires_at || !approval.is_for(&facts.action.hash()) {
        return None;
    }
    approval.approved_by.as_deref()
}

#[cfg(test)]
mod tests;
