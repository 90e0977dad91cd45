//! Decides where a Finding or an injection goes: into an open incident, a cooldown, or a new incident.

use std::collections::BTreeSet;

use super::{Board, Cooldown, cascade};
use crate::domain::{
    ConcernKind, Condition, Draft, EventData, Finding, Incident, IncidentId, Injection, Origin, Phase, ResolvedBy,
    Severity, own_service,
};
use crate::signal::{ServiceId, Time};

/// Coming back this often within one cooldown is flapping.
const FLAPS: u32 = 2;
const MAX_COOLDOWNS_FOR_HOLDING: usize = 10_000;
const MAX_HELD: usize = 100;
const OVERFLOW: &str = "overflow";

fn key(origin: Origin, rule: &str, service: &ServiceId, group: &str) -> String {
    serde_json::json!([origin, rule, service.name, service.environment, group]).to_string()
}

/// All of a service's anomalies share one key.
fn key_of(condition: &Condition) -> String {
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
        let key = key_of(&finding.condition);
        let Condition { origin, service, rule, .. } = &finding.condition;
        let home = match origin {
            Origin::Anomaly => self.advisory_for(finding).or_else(|| self.cascade_of(finding)),
            _ => self.home_of(finding, &key),
        };
        let is_known = |id| {
            self.get(id).is_some_and(|it| it.conditions.iter().any(|watched| watched.condition == finding.condition))
        };
        if finding.firing
            && !home.is_some_and(is_known)
            && (self.is_silenced(service, rule, now) || self.is_own_doing(finding, now))
        {
            if is_told_once(&finding.condition) {
                self.hold(key, finding, now);
            }
            return;
        }
        if let Some(id) = home {
            self.stop_holding(&finding.condition);
            self.update(id, now, |case| {
                case.merge(finding);
                case.rename(finding.suspects.first(), &finding.related, now);
            });
        } else if *origin == Origin::Anomaly && finding.firing && self.is_spoken_for(finding) {
            // It will be told again if it outlasts that incident.
        } else if !self.cools(&key, finding, now) && finding.firing {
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
        let home = self.open().find(|incident| incident.key == key).or_else(|| self.open().find(reported));
        home.map(|incident| incident.id)
    }

    /// Whether a cooldown takes the Finding.
    fn cools(&mut self, key: &str, finding: &Finding, now: Time) -> bool {
        let Some(cooldown) = self.cooldowns.get_mut(key) else { return false };
        let is_held = cooldown.held.iter().any(|held| held.condition == finding.condition);
        if finding.firing && finding.since < cooldown.healthy_from && !is_held {
            return true;
        }
        let old_score: f64 =
            cooldown.incident.conditions.iter().filter(|old| key_of(&old.condition) == key).map(|old| old.score).sum();
        let new_score = finding.score
            + cooldown
                .held
                .iter()
                .filter(|held| held.condition != finding.condition)
                .map(|held| held.score)
                .sum::<f64>();
        if finding.firing && (now >= cooldown.until || (old_score > 0.0 && new_score >= cascade::OUTWEIGHS * old_score))
        {
            return false;
        }
        let was_firing = !cooldown.held.is_empty();
        cooldown.held.retain(|held| held.condition != finding.condition);
        self.touched_cooldowns.insert(key.into());
        if !finding.firing {
            // Health must last a whole cooldown before the next fault counts as a new one.
            if was_firing && cooldown.held.is_empty() {
                cooldown.until = cooldown.until.max(now + cooldown.incident.cooldown);
            }
            return true;
        }
        if cooldown.held.len() < MAX_HELD {
            cooldown.held.push(finding.clone());
        }
        cooldown.recurrences += u32::from(!was_firing);
        if cooldown.recurrences >= FLAPS
            && (finding.condition.origin == Origin::Anomaly) == (cooldown.incident.origin == Origin::Anomaly)
        {
            let incident = Incident { resolution: None, flapping: true, ..cooldown.incident.clone() };
            self.reopen(incident, finding, now);
        } else if !was_firing {
            let change =
                format!("it came back within its cooldown, which ends at {:.0}: {}", cooldown.until, finding.summary);
            self.changes.events.push(super::case::updated(&cooldown.incident, change, None, None));
        }
        true
    }

    fn reopen(&mut self, mut incident: Incident, finding: &Finding, now: Time) {
        for key in keys_of(&incident) {
            self.cooldowns.remove(&key);
            self.touched_cooldowns.insert(key);
        }
        let id = incident.id;
        incident.conditions.iter_mut().for_each(|watched| watched.firing = false);
        self.changes.incidents.remove(&id);
        self.open.insert(id, incident);
        self.update(id, now, |case| {
            case.escalate("it keeps coming back, so it stays open until it has been healthy for a whole cooldown");
            case.merge(finding);
        });
    }

    /// A silenced Finding waits as one does whose cooldown is over.
    fn hold(&mut self, key: String, finding: &Finding, now: Time) {
        if self.cooldowns.len() >= MAX_COOLDOWNS_FOR_HOLDING && !self.cooldowns.contains_key(&key) {
            return;
        }
        let (incident, held) = (Incident::default(), Vec::new());
        let over = Cooldown { until: now, incident, healthy_from: Time::UNSET, held, recurrences: 0 };
        let cooldown = self.cooldowns.entry(key.clone()).or_insert(over);
        cooldown.until = cooldown.until.max(now);
        cooldown.held.retain(|held| held.condition != finding.condition);
        if cooldown.held.len() < MAX_HELD {
            cooldown.held.push(finding.clone());
        }
        self.touched_cooldowns.insert(key);
    }

    /// Triages again what is told once, when its cooldown and its silence are over.
    pub(super) fn release_held(&mut self, now: Time) {
        let over = self.cooldowns.values().filter(|cooldown| cooldown.until <= now);
        let held = over.flat_map(|cooldown| &cooldown.held).filter(|held| {
            let Condition { service, rule, .. } = &held.condition;
            is_told_once(&held.condition) && !self.is_silenced(service, rule, now)
        });
        for finding in held.take(self.max_open.saturating_sub(self.open.len())).cloned().collect::<Vec<_>>() {
            self.triage(&finding, now);
            self.stop_holding(&finding.condition);
        }
    }

    fn stop_holding(&mut self, condition: &Condition) {
        let key = key_of(condition);
        let Some(cooldown) = self.cooldowns.get_mut(&key) else { return };
        if cooldown.held.extract_if(.., |held| held.condition == *condition).count() > 0 {
            self.touched_cooldowns.insert(key);
        }
    }

    fn open_for(&mut self, key: String, finding: &Finding, now: Time) {
        let condition = &finding.condition;
        if self.open.len() >= self.max_open {
            self.overflow(&condition.service, now);
            return;
        }
        let came_straight_back = self.cooldowns.remove(&key).is_some_and(|cooldown| {
            let by = cooldown.incident.resolution.map(|resolution| resolution.by);
            cooldown.recurrences > 0 && !cooldown.held.is_empty() && by == Some(ResolvedBy::Itself)
        });
        self.touched_cooldowns.insert(key.clone());
        let mut incident = Incident {
            key,
            opened_at: now,
            related: finding.related.clone(),
            service: condition.service.clone(),
            origin: condition.origin,
            rule: condition.rule.clone(),
            severity: finding.severity,
            summary: finding.summary.clone(),
            conditions: vec![super::case::watched(finding)],
            cooldown: finding.cooldown,
            flapping: came_straight_back,
            ..Incident::default()
        };
        if condition.origin == Origin::Anomaly {
            cascade::rank_services(&mut incident, finding.suspects.first(), &finding.related, now);
        }
        self.add(incident, None, finding.since, now);
    }

    /// No cooldown holds an injection back: someone asked for it.
    pub fn inject(&mut self, injection: &Injection, now: Time) -> IncidentId {
        let service = ServiceId::new(&injection.service, injection.environment.as_deref().unwrap_or_default());
        let rule = injection.rule.as_deref().unwrap_or("injected");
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
        let (severity, summary) = (injection.severity.unwrap_or_default(), injection.summary.clone());
        let incident = Incident {
            key,
            service,
            origin: Origin::Injection,
            rule: rule.into(),
            severity,
            summary,
            ..Incident::default()
        };
        self.add(incident, Some(injection), Time::UNSET, now)
    }

    /// `since` is unset where no Signal stands behind the incident.
    fn add(&mut self, incident: Incident, injection: Option<&Injection>, since: Time, now: Time) -> IncidentId {
        self.last_id.0 += 1;
        let (id, services) = (
            self.last_id,
            if incident.services.is_empty() { vec![incident.service.name.clone()] } else { incident.services.clone() },
        );
        let incident = Incident { id, services, opened_at: now, repeats_told_at: now, ..incident };
        let (rule, summary) = (incident.rule.clone(), incident.summary.clone());
        let opened = EventData::IncidentOpened {
            rule,
            origin: incident.origin,
            severity: incident.severity,
            summary,
            services: incident.services.clone(),
            since,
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
            let (key, rule, severity) = (OVERFLOW.into(), OVERFLOW.into(), Severity::Critical);
            self.add(
                Incident { key, rule, service: own_service(), severity, summary, ..Incident::default() },
                None,
                Time::UNSET,
                now,
            )
        });
        self.update(id, now, |case| {
            if case.phase == Phase::Queued {
                case.escalate("there are too many incidents for automation to help");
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
