//! Decides where a Finding or an injection goes: into an open incident, a cooldown, or a new incident.

use std::collections::BTreeSet;

use super::cooldown::FLAPS;
use super::{Board, Escalation, cascade};
use crate::domain::{
    ConcernKind, Condition, Draft, EventData, Finding, Incident, IncidentId, Injection, Origin, Phase, ResolvedBy,
    Severity, own_service,
};
use crate::signal::{Place, ServiceId, Time};

const OVERFLOW: &str = "overflow";

fn key(origin: Origin, rule: &str, service: &ServiceId, group: &str) -> String {
    let Place { environment, cluster, namespace } = &service.place;
    let mut parts = vec![origin.as_str(), rule, &service.name, environment, group];
    if !cluster.is_empty() || !namespace.is_empty() {
        parts.extend([cluster.as_str(), namespace]);
    }
    serde_json::json!(parts).to_string()
}

/// The key that `old` becomes when its service is found to be in a narrower place.
pub(super) fn key_at(old: &str, from: &ServiceId, to: &ServiceId) -> String {
    let parts: Vec<String> = serde_json::from_str(old).unwrap_or_default();
    match (parts.first().and_then(|origin| origin.parse().ok()), parts.get(1), parts.get(4)) {
        (Some(origin), Some(rule), Some(group)) if key(origin, rule, from, group) == old => {
            key(origin, rule, to, group)
        }
        _ => old.into(),
    }
}

/// All of a service's anomalies share one key.
pub(super) fn key_of(condition: &Condition) -> String {
    if condition.origin == Origin::Anomaly {
        return key(Origin::Anomaly, "", &condition.service, "");
    }
    key(condition.origin, &condition.rule, &condition.service, &condition.group)
}

/// The keys under which the incident's conditions would come back, and the anomalies that trail after it.
pub(super) fn keys_of(incident: &Incident) -> BTreeSet<String> {
    let aftermath = (incident.origin != Origin::Review).then(|| key(Origin::Anomaly, "", &incident.service, ""));
    incident.conditions.iter().map(|watched| key_of(&watched.condition)).chain(aftermath).collect()
}

/// Rules tell again of a fault that outlasts its cooldown or its silence. An alert's sender may not for hours,
/// and an advisory is never told again.
pub(super) fn is_told_once(condition: &Condition) -> bool {
    condition.origin == Origin::Alert || ConcernKind::of(condition) == Some(ConcernKind::Advisory)
}

impl Board {
    pub fn triage(&mut self, finding: &Finding, now: Time) {
        self.relocate_for(finding, now);
        let key = key_of(&finding.condition);
        let Condition { origin, service, rule, .. } = &finding.condition;
        let home = match origin {
            Origin::Anomaly => self.advisory_for(finding).or_else(|| self.cascade_of(finding)),
            Origin::Alert => self.home_of(finding, &key).or_else(|| self.echoed_by(finding)),
            _ => self.home_of(finding, &key),
        };
        let is_known = |id| {
            self.get(id).is_some_and(|it| it.conditions.iter().any(|watched| watched.condition == finding.condition))
        };
        if finding.firing
            && !home.is_some_and(is_known)
            && (self.is_silenced(service, rule, now) || self.is_drift_from_own_fix(finding, now))
        {
            if is_told_once(&finding.condition) {
                self.hold(key, finding, now);
            }
            return;
        }
        if let Some(id) = home {
            self.stop_holding(&finding.condition);
            self.update(id, now, |case| case.take_in(finding));
        } else if *origin == Origin::Anomaly && finding.firing && self.is_covered_by_another(finding) {
            // It will be told again if it outlasts that incident.
        } else if !self.absorb_in_cooldown(&key, finding, now) && finding.firing {
            self.open_for(key, finding, now);
        }
    }

    fn home_of(&self, finding: &Finding, key: &str) -> Option<IncidentId> {
        let condition = &finding.condition;
        let reported = |incident: &&Incident| {
            incident.origin == Origin::Injection
                && incident.rule == condition.rule
                && incident.service == condition.service
        };
        // Two can have one key after one of them has moved.
        let lacks_it = |incident: &&Incident| incident.conditions.iter().all(|it| it.condition != *condition);
        let home = self.open().filter(|incident| incident.key == key).min_by_key(lacks_it);
        let home = home.or_else(|| self.open().find(reported));
        home.map(|incident| incident.id)
    }

    fn open_for(&mut self, key: String, finding: &Finding, now: Time) {
        let condition = &finding.condition;
        if !self.has_room_for(finding.severity) {
            self.overflow(&condition.service, now);
            if is_told_once(condition) {
                self.hold(key, finding, now);
            }
            return;
        }
        let came_straight_back = self.cooldowns.get(&key).is_some_and(|cooldown| {
            let by = cooldown.incident.state.resolution().map(|resolution| resolution.by);
            cooldown.recurrences > 0 && !cooldown.held.is_empty() && by == Some(ResolvedBy::Itself)
        });
        let same_fault = self.cooldowns.get(&key).filter(|it| now < it.until && it.incident.blame == finding.blame());
        let returns = match same_fault {
            Some(cooldown) if finding.is_harm => cooldown.incident.returns + 1,
            _ => 0,
        };
        // Their senders may not tell of them again for hours.
        let mut held = self.cooldowns.remove(&key).map(|cooldown| cooldown.held).unwrap_or_default();
        held.retain(|held| is_told_once(&held.condition) && held.condition != *condition);
        self.touched_cooldowns.insert(key.clone());
        let mut incident = Incident {
            key,
            opened_at: now,
            related: finding.related.clone(),
            dependencies: finding.dependencies.clone(),
            service: condition.service.clone(),
            origin: condition.origin,
            rule: condition.rule.clone(),
            severity: finding.severity,
            summary: finding.summary.clone(),
            conditions: vec![super::case::watched(finding)],
            cooldown: finding.cooldown,
            flapping: (came_straight_back && !finding.is_harm) || returns >= FLAPS,
            returns,
            began_at: finding.since,
            ..Incident::default()
        };
        if condition.origin == Origin::Anomaly {
            cascade::rank_services(&mut incident, finding.blame().as_ref(), now);
        }
        let leader = self.leader_of(&incident);
        let id = self.add(Incident { follows: leader, ..incident }, None, Some(finding), now);
        self.update(id, now, |case| {
            for finding in &held {
                case.merge(finding);
            }
        });
        if let Some(leader) = leader {
            self.count_follower(leader, &condition.service.name, now);
        }
    }

    /// Lesser incidents that fill the limit do not shut out a critical one, which has room up to half as much again.
    fn has_room_for(&self, severity: Severity) -> bool {
        let goes_first = severity == Severity::Critical && self.open().any(|other| other.severity < severity);
        self.open.len() < self.max_open + if goes_first { self.max_open.div_ceil(2) } else { 0 }
    }

    /// No cooldown holds an injection back: someone asked for it.
    pub fn inject(&mut self, injection: &Injection, now: Time) -> IncidentId {
        let service = self.home_of_injected(injection.service_id());
        let rule = injection.rule.as_deref().unwrap_or(Injection::NO_RULE);
        let key =
            key(Origin::Injection, rule, &service, if injection.rule.is_some() { "" } else { &injection.summary });
        let same_rule =
            |incident: &Incident| injection.rule.is_some() && incident.rule == rule && incident.service == service;
        if let Some(&id) = self.ids(|incident| incident.key == key || same_rule(incident)).first() {
            self.update(id, now, |case| case.merge_injection(injection));
            return id;
        }
        // Injections have room of their own, so that a storm of Findings cannot shut people out.
        if self.open.len() > self.max_open.saturating_mul(2) {
            return self.overflow(&service, now);
        }
        let severity = injection.severity.unwrap_or_default();
        let summary = injection.summary.clone();
        let incident = Incident {
            key,
            service,
            origin: Origin::Injection,
            rule: rule.into(),
            severity,
            summary,
            ..Incident::default()
        };
        self.add(incident, Some(injection), None, now)
    }

    /// One that leaves out part of its place means the only troubled service that fits. If none is troubled, a
    /// look at the telemetry finds its place.
    fn home_of_injected(&self, stated: ServiceId) -> ServiceId {
        let fits = |service: &&ServiceId| service.name == stated.name && service.place.narrows(&stated.place);
        let fitting: BTreeSet<_> = self.open().map(|incident| &incident.service).filter(fits).collect();
        match fitting.first() {
            Some(&only) if fitting.len() == 1 => only.clone(),
            _ => stated,
        }
    }

    fn add(
        &mut self,
        incident: Incident,
        injection: Option<&Injection>,
        finding: Option<&Finding>,
        now: Time,
    ) -> IncidentId {
        self.last_id.0 += 1;
        let id = self.last_id;
        let services =
            if incident.services.is_empty() { vec![incident.service.name.clone()] } else { incident.services.clone() };
        let incident = Incident { id, services, opened_at: now, repeats_told_at: now, ..incident };
        let opened = EventData::IncidentOpened {
            rule: incident.rule.clone(),
            origin: incident.origin,
            severity: incident.severity,
            summary: incident.summary.clone(),
            services: incident.services.clone(),
            title: incident.title(),
            suspect: if incident.blame.is_some() { finding.and_then(|finding| finding.suspect.clone()) } else { None },
            since: finding.map_or(Time::UNSET, |finding| finding.since),
            follows: incident.follows,
            external_id: injection.and_then(|it| it.id.clone()),
            by: injection.and_then(|it| it.by.clone()),
        };
        self.tell(Draft::about(&incident, opened));
        self.open.insert(id, incident);
        self.touched.insert(id);
        id
    }

    fn overflow(&mut self, service: &ServiceId, now: Time) -> IncidentId {
        let id = self.ids(|incident| incident.key == OVERFLOW).pop().unwrap_or_else(|| {
            let summary = format!("{} incidents are open; this one stands for all further ones", self.max_open);
            let incident = Incident {
                key: OVERFLOW.into(),
                rule: OVERFLOW.into(),
                service: own_service(),
                severity: Severity::Critical,
                summary,
                ..Incident::default()
            };
            self.add(incident, None, None, now)
        });
        self.update(id, now, |case| {
            if case.phase() == Phase::Queued {
                case.escalate(Escalation::Overflow);
            }
            case.repeat(|| format!("more were turned away, the last on {service}"));
        });
        id
    }

    pub(super) fn end_overflow(&mut self, now: Time) {
        if self.open.len() <= self.max_open / 2 + 1 {
            for id in self.ids(|incident| incident.key == OVERFLOW && self.open.len() <= self.max_open) {
                self.update(id, now, |case| case.resolve(ResolvedBy::Itself, None, "there is room again"));
            }
        }
    }
}
