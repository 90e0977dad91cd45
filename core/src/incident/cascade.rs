//! One incident for a cascade: anomalies close in time on connected services belong together, and
//! the incident is named after the likeliest cause.

use std::collections::BTreeMap;
use std::time::Duration;

use super::case::MAX_CONDITIONS;
use super::{Board, Case};
use crate::detect::BuiltIn;
use crate::domain::{Blame, Cause, ConcernKind, Condition, Finding, Incident, IncidentId, Origin, Severity, Watched};
use crate::signal::{ServiceId, Time};
use crate::system::guess;

/// What begins this close together is one event: harm, which is timed well, and oddities, which take slow samples.
const TOGETHER: Duration = Duration::from_secs(120);
const AT_ONCE: Duration = Duration::from_secs(20);
const ODDITIES_TOGETHER: Duration = Duration::from_secs(180);
/// Along known calls, trouble may take this long to spread.
const SPREADING: Duration = Duration::from_secs(300);
/// An alert may wait out a `for` and a group's interval after the harm that it is about.
const ALERTS_WITHIN: Duration = Duration::from_secs(900);
const MAX_RELATED: usize = 200;
/// This many times the old evidence is a new fault, and not the leftovers of the old one.
pub(super) const OUTWEIGHS: f64 = 2.0;
/// For this long after a tool changes what is declared, the drift is that fix and no new fault.
const OWN_DRIFT: Duration = Duration::from_secs(600);

fn involves(incident: &Incident, service: &str) -> bool {
    incident.services.iter().any(|name| name == service)
}

/// Within an incident, a name stands for one service.
fn has_a_namesake(incident: &Incident, service: &ServiceId) -> bool {
    let mut all = incident.conditions.iter().map(|watched| &watched.condition.service);
    all.any(|other| other.name == service.name && other != service)
}

impl Board {
    /// An incident that a rule, an alert or a person opened speaks for the anomalies around it, but not for a harm or a
    /// graver one that began well after it.
    pub(super) fn is_covered_by_another(&self, finding: &Finding) -> bool {
        let service = &finding.condition.service;
        self.open()
            .filter(|incident| {
                !matches!(incident.origin, Origin::Anomaly | Origin::Review)
                    && incident.service.place.is_near(&service.place)
            })
            .any(|incident| {
                let is_fresh = finding.time.since(incident.opened_at) <= SPREADING;
                let is_related = is_fresh && finding.related.contains(&incident.service.name);
                let is_graver = finding.severity > incident.severity;
                let began_later = finding.is_new && finding.since.since(incident.opened_at) > TOGETHER;
                let is_another = (is_graver && incident.severity == Severity::Low)
                    || (began_later && (finding.is_harm || is_graver));
                !is_another && (is_related || (incident.service.fits(service) && (is_fresh || incident.is_firing())))
            })
    }

    /// Probes belong to an open advisory of their form nearby, unless they already have an incident.
    pub(super) fn advisory_for(&self, finding: &Finding) -> Option<IncidentId> {
        let probes = Some(&finding.condition).filter(|it| ConcernKind::of(it) == Some(ConcernKind::Probes))?;
        let holds = |incident: &&Incident| incident.conditions.iter().any(|watched| watched.condition == *probes);
        let is_exploited = |incident: &&Incident| {
            let is_near = incident.service == probes.service || finding.related.contains(&incident.service.name);
            is_near
                && incident.service.place.is_near(&probes.service.place)
                && incident.conditions.iter().any(|watched| watched.condition.series == probes.series)
        };
        let mut reviews = self.open().filter(|incident| incident.origin == Origin::Review);
        let home = self.open().find(holds).or_else(|| reviews.find(is_exploited));
        home.filter(|incident| incident.origin == Origin::Review).map(|incident| incident.id)
    }

    /// Such drift must not fail the fix that made it. It is told again if it lasts.
    pub(super) fn is_drift_from_own_fix(&self, finding: &Finding, now: Time) -> bool {
        let incidents = self.open().chain(self.cooldowns.values().map(|cooldown| &*cooldown.incident));
        ConcernKind::of(&finding.condition) == Some(ConcernKind::Drift)
            && incidents.flat_map(|incident| &incident.attempts).any(|attempt| {
                attempt.proposal.target.fits(&finding.condition.service)
                    && attempt.proposal.plan.as_ref().is_some_and(|plan| !plan.declares.is_empty())
                    && now.since(attempt.started_at) < OWN_DRIFT
            })
    }

    pub(super) fn cascade_of(&self, finding: &Finding) -> Option<IncidentId> {
        let service = &finding.condition.service;
        let mut cascades = self
            .open
            .values()
            .rev()
            .filter(|it| it.origin == Origin::Anomaly && it.service.place.is_near(&service.place))
            .filter(|it| !has_a_namesake(it, service));
        let holder = cascades
            .clone()
            .find(|it| it.conditions.iter().any(|watched| watched.condition == finding.condition && watched.firing));
        let joined = || {
            cascades
                .find(|incident| finding.firing && is_connected(incident, finding) && is_one_fault(incident, finding))
        };
        holder.or_else(joined).map(|incident| incident.id)
    }

    /// The incident of which an alert only repeats the harm. One that has a runbook keeps an incident of its own.
    pub(super) fn echoed_by(&self, alert: &Finding) -> Option<IncidentId> {
        let Condition { service, rule, .. } = &alert.condition;
        let holds_it =
            |incident: &&Incident| incident.conditions.iter().any(|it| it.firing && it.condition == alert.condition);
        if let Some(holder) = self.open().find(holds_it) {
            return Some(holder.id);
        }
        let has_runbook =
            self.runbooks.iter().any(|it| it.alert.as_ref() == Some(rule) && it.services.admits(&service.name));
        if !alert.firing || has_runbook || !guess(rule).is_symptom() {
            return None;
        }
        let is_harmed = |it: &Watched| it.firing && it.is_harm && it.condition.service.fits(service);
        let is_echoed = |incident: &&Incident| {
            let is_in_time = alert.time.since(incident.opened_at) <= ALERTS_WITHIN;
            is_in_time && incident.conditions.len() < MAX_CONDITIONS && incident.conditions.iter().any(is_harmed)
        };
        self.open().find(is_echoed).map(|incident| incident.id)
    }
}

/// Where no calls are known of one side, nothing says that they are apart.
fn is_connected(incident: &Incident, finding: &Finding) -> bool {
    let service = &finding.condition.service;
    let is_unknown = finding.related.is_empty() || incident.related.is_empty();
    involves(incident, &service.name)
        || finding.related.iter().any(|related| involves(incident, related))
        || (is_unknown && incident.service.place.fits(&service.place))
}

/// The incident's cause is plainly harmed itself, and traces lead from this harm to some other service, which neither
/// calls that one nor is called by it.
fn has_another_origin(incident: &Incident, finding: &Finding) -> bool {
    let (Some(known), Some(new)) = (&incident.blame, &finding.suspect) else { return false };
    let is_plain =
        incident.conditions.iter().any(|it| it.firing && it.is_harm && it.condition.service.name == known.service);
    let are_linked = finding.condition.service.name == new.service && finding.related.contains(&known.service);
    is_plain && known.service != new.service && !finding.related.is_empty() && !are_linked
}

/// Causes of different kinds each need their own fix, and so does each change to a service that calls none of the
/// others. Other faults of one kind, as when a registry is down, are one event.
fn is_seen_to_differ(incident: &Incident, finding: &Finding) -> bool {
    let Some(own) = finding.seen_cause else { return false };
    let is_another =
        |it: &&Watched| it.firing && it.seen_cause.is_some() && it.condition.service != finding.condition.service;
    let is_alike = |it: &Watched| {
        it.seen_cause == Some(own) && (own != Cause::Change || finding.related.contains(&it.condition.service.name))
    };
    let mut others = incident.conditions.iter().filter(is_another).peekable();
    others.peek().is_some() && !others.any(is_alike)
}

/// It began with the incident, or has its cause. Anything else is heard under a title of its own, or an open
/// incident could hide the next fault.
fn is_one_fault(incident: &Incident, finding: &Finding) -> bool {
    if is_seen_to_differ(incident, finding) {
        return false;
    }
    let began_at = if incident.began_at.is_unset() { incident.opened_at } else { incident.began_at };
    let apart = finding.since.since(began_at).max(began_at.since(finding.since));
    let together = if !finding.is_harm {
        ODDITIES_TOGETHER
    } else if has_another_origin(incident, finding) {
        AT_ONCE
    } else {
        TOGETHER
    };
    if apart <= together {
        return true;
    }
    let is_near = involves(incident, &finding.condition.service.name) || !finding.related.is_empty();
    let is_climb = |rule: &str| rule == BuiltIn::Climb.as_str();
    // Drift can stand for days, and explains nothing.
    let mut own =
        incident.conditions.iter().filter(|it| ConcernKind::of(&it.condition).is_none_or(ConcernKind::explains_harm));
    match &finding.blame() {
        _ if !is_near || is_climb(&finding.condition.rule) => false,
        // A reminder comes with no diagnosis.
        None => own.any(|it| {
            it.condition == finding.condition
                || (it.firing && !finding.is_harm && it.condition.service == finding.condition.service)
        }),
        Some(blame) if incident.blame.as_ref() == Some(blame) => own.next().is_some(),
        // What was running out has run out.
        Some(blame) => own.any(|it| {
            it.firing && !it.is_harm && it.condition.service.name == blame.service && is_climb(&it.condition.rule)
        }),
    }
}

/// Orders the services by the weight of their anomalies, with the diagnosed cause before them all.
/// `blame` counts only if it is on one of them, or on one that is related.
pub(super) fn rank_services(incident: &mut Incident, blame: Option<&Blame>, now: Time) {
    // A name must hold once something was done under it, and a late anomaly may be of another fault.
    let is_settled = !incident.attempts.is_empty()
        || incident.state.approval().is_some()
        || now.since(incident.opened_at) > SPREADING;
    let is_involved = |name: &String| {
        incident.related.contains(name) || incident.conditions.iter().any(|it| it.condition.service.name == *name)
    };
    let blame = blame.filter(|blame| !is_settled && is_involved(&blame.service));
    incident.blame = blame.cloned().or(incident.blame.take());
    // A new version may only have met the trouble of something that it calls.
    let names_it = |kind: ConcernKind| kind != ConcernKind::Deploy;
    let concern =
        incident.conditions.iter().find(|it| it.firing && ConcernKind::of(&it.condition).is_some_and(names_it));
    if !is_settled && let Some(name) = concern.map(|it| &it.condition.service.name).or(blame.map(|it| &it.service)) {
        incident.diagnosed_cause = Some(name.clone());
    }
    name_after(
        incident,
        if is_settled { Some(incident.service.name.clone()) } else { incident.diagnosed_cause.clone() },
    );
    if !is_settled {
        choose_title(incident);
    }
}

fn name_after(incident: &mut Incident, first: Option<String>) {
    let mut weights = BTreeMap::<&String, f64>::new();
    for watched in &incident.conditions {
        *weights.entry(&watched.condition.service.name).or_default() += watched.score;
    }
    let mut ranked: Vec<_> = weights.into_iter().filter(|(name, _)| Some(*name) != first.as_ref()).collect();
    ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
    incident.services = first.clone().into_iter().chain(ranked.into_iter().map(|(name, _)| name.clone())).collect();
    let name = incident.services.first().unwrap_or(&incident.service.name);
    let mut troubled = incident.conditions.iter().map(|watched| &watched.condition.service);
    incident.service = troubled.find(|it| it.name == *name).cloned().unwrap_or(incident.service.sibling(name));
}

/// The rule is that of the cause's own worst anomaly, since runbooks go by it. The summary says who suffers.
fn choose_title(incident: &mut Incident) {
    let anomalies = || incident.conditions.iter().filter(|watched| watched.condition.origin == Origin::Anomaly);
    let is_own = |watched: &Watched| watched.condition.service == incident.service;
    let weight = |watched: &Watched| (watched.score * 1e3) as i64;
    let Some(chief) = anomalies().max_by_key(|it| (is_own(it), weight(it))) else { return };
    let title = incident.chief_anomaly().unwrap_or(chief);
    let whose = if is_own(title) { String::new() } else { format!("in {}, ", title.condition.service.name) };
    let summary = format!("{whose}{}", title.summary);
    incident.rule = chief.condition.rule.clone();
    incident.summary = summary;
}

impl Case<'_> {
    /// Takes an anomaly, or an alert that repeats one.
    pub(super) fn take_in(&mut self, finding: &Finding) {
        let is_graver = finding.firing && finding.is_harm && finding.severity > self.severity;
        self.merge(finding);
        if self.origin != Origin::Anomaly {
            return;
        }
        let room = MAX_RELATED.saturating_sub(self.related.len());
        let more: Vec<String> =
            finding.related.iter().filter(|it| !self.related.contains(it)).take(room).cloned().collect();
        self.related.extend(more);
        if is_graver {
            let rule = self.rule.clone();
            choose_title(self);
            self.rule = rule;
        }
        let was_a_reason = self.rule.parse().is_ok_and(ConcernKind::explains_harm);
        self.rename(finding.blame().as_ref());
        // A runbook may cover what the fault has turned out to do.
        if was_a_reason && self.rule.parse::<BuiltIn>().is_ok() && self.lacks_only_a_plan() && !self.flapping {
            self.queue_again();
        }
    }

    /// For a cause that has moved while the harm lasted. What was tried under the old name stays under it.
    pub fn blame_instead(&mut self, blame: Blame) {
        let is_untried = self.attempts.is_empty() && self.state.approval().is_none();
        if self.origin == Origin::Anomaly && is_untried && self.service.name != blame.service {
            let before = self.service.name.clone();
            name_after(self, Some(blame.service.clone()));
            choose_title(self);
            self.diagnosed_cause = Some(blame.service.clone());
            self.tell_change(format!("the likeliest cause is {}, and not {before}", blame.service));
        }
        self.blame = Some(blame);
        if self.lacks_only_a_plan() && !self.flapping {
            self.queue_again();
        }
    }

    /// Tells when the name changes, or a service joins.
    pub fn rename(&mut self, blame: Option<&Blame>) {
        if self.origin != Origin::Anomaly {
            return;
        }
        let name = self.service.name.clone();
        let count = self.services.len();
        let now = self.now;
        rank_services(self, blame, now);
        // Once conditions replace each other, services can join without end. The updates of repeats name those.
        let is_bounded = self.conditions.len() < MAX_CONDITIONS || self.services.len().is_power_of_two();
        if self.service.name != name {
            self.tell_change(format!("the likeliest cause is {}, and not {name}", self.service.name));
        } else if self.services.len() > count && is_bounded {
            self.tell_change(format!("it has spread to {}", self.services[1..].join(", ")));
        }
    }
}
