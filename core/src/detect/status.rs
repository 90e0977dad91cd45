//! What the detector has heard, and where each rule stands.

use std::cell::LazyCell;
use std::collections::BTreeSet;

use super::rule::Rule;
use super::{Detector, ServiceMemory};
use crate::domain::{
    BudgetStatus, DetectorStatus, NoData, ObjectiveStatus, RuleState, RuleStatus, ServiceStatus, duration_text,
    nearest, number_text,
};
use crate::signal::{Kind, ServiceId};

const MAX_PLACES_TOLD: usize = 5;

/// Each metric's name, with a service that sends it.
type Metrics<'d> = BTreeSet<(&'d str, &'d ServiceId)>;

impl Detector {
    pub fn status(&self) -> DetectorStatus {
        let services = &self.memory.services;
        let metrics = LazyCell::new(|| self.metrics());
        let rules = self.rules.all().iter().map(|rule| {
            let mut status = self.rule_status(rule);
            if status.state == RuleState::NoData {
                status.why_no_data = match &rule.settings.metric {
                    Some(metric) => Some(self.why_no_samples(rule, metric, &metrics)),
                    None => self.why_nothing_to_count(rule),
                };
                if status.why_no_data.is_none() {
                    status.state = RuleState::Healthy;
                }
            }
            status
        });
        let total = |count: fn(&ServiceMemory) -> usize| services.values().map(count).sum::<usize>();
        let budgets = [
            ("services", services.len(), self.settings.max_services),
            ("series", total(|it| it.model.metrics.count()), self.settings.max_series),
            ("series that rules watch", total(|it| it.watches.len()), self.settings.max_series),
            ("alerts", total(|it| it.watches.alert_count()), self.settings.max_series),
            ("log templates", total(|it| it.model.templates.len()), self.settings.max_templates),
            ("Kubernetes objects", self.memory.object_count(), super::cluster::MAX_OBJECTS),
        ];
        let mut status = DetectorStatus {
            seen_until: self.memory.now,
            sources: self.memory.sources.clone(),
            services: services.iter().map(|(service, memory)| self.service_status(service, memory)).collect(),
            services_left_out: 0,
            rules: rules.collect(),
            budgets: budgets.map(|(name, used, limit)| BudgetStatus { name: name.into(), used, limit }).into(),
            objectives: self.objectives(),
        };
        status.add_objectives(self.objectives.blanks());
        status.bound_services();
        status
    }

    /// Those that have counted a request.
    pub fn objectives(&self) -> Vec<ObjectiveStatus> {
        let all = self.memory.services.iter();
        all.flat_map(|(service, memory)| memory.ledgers.statuses(&self.objectives, service, self.memory.now)).collect()
    }

    fn metrics(&self) -> Metrics<'_> {
        let mut metrics = Metrics::new();
        for (service, memory) in &self.memory.services {
            metrics.extend(memory.model.metrics.all().map(|series| (series.key.metric.as_str(), service)));
        }
        metrics
    }

    fn rule_status(&self, rule: &Rule) -> RuleStatus {
        let values = self.memory.services.values().flat_map(|memory| memory.watches.values(rule, self.memory.now));
        let mut status = RuleStatus {
            name: rule.name.clone(),
            threshold: threshold_text(rule),
            values: values.collect(),
            ..RuleStatus::default()
        };
        status.settle();
        status
    }

    fn why_no_samples(&self, rule: &Rule, metric: &str, metrics: &Metrics<'_>) -> NoData {
        if self.memory.services.values().any(|memory| memory.watches.has_series_of(rule)) {
            return NoData::OneSample;
        }
        let senders = metrics.iter().filter(|(name, _)| *name == metric).map(|(_, service)| *service);
        match senders.max_by_key(|service| rule.settings.services.admits(&service.name)) {
            Some(service) if rule.settings.services.admits(&service.name) => {
                NoData::Filtered { seen_on: service.to_string() }
            }
            Some(service) => NoData::OtherServices { seen_on: service.to_string() },
            None => {
                let names: BTreeSet<&str> = metrics.iter().map(|(name, _)| *name).collect();
                NoData::NeverSeen { wanted: metric.into(), nearest: nearest(metric, names).map(String::from) }
            }
        }
    }

    /// `None` if Signals of its kind come from its services, and none has matched.
    fn why_nothing_to_count(&self, rule: &Rule) -> Option<NoData> {
        let settings = &rule.settings;
        let kind = settings.wanted_kind();
        let senders =
            self.memory.services.iter().filter(|(_, memory)| {
                memory.kinds_heard.iter().any(|(heard, _)| kind.is_none_or(|kind| kind == heard))
            });
        let Some((service, _)) = senders.max_by_key(|(service, _)| settings.services.admits(&service.name)) else {
            return Some(NoData::NeverSeen { wanted: kind.map_or("Signal", Kind::as_str).into(), nearest: None });
        };
        if !settings.services.admits(&service.name) {
            return Some(NoData::OtherServices { seen_on: service.to_string() });
        }
        let has_source = self.memory.sources.keys().any(|source| settings.source.admits(source));
        (!has_source).then(|| NoData::Filtered { seen_on: service.to_string() })
    }

    fn service_status(&self, service: &ServiceId, memory: &ServiceMemory) -> ServiceStatus {
        let fitting = self.memory.narrower(service);
        ServiceStatus {
            service: service.clone(),
            heard: memory.kinds_heard.iter().map(|(kind, time)| (kind.to_string(), time)).collect(),
            series: memory.model.metrics.count(),
            warming_up: memory.model.metrics.all().filter(|series| !series.baseline.is_warm()).count(),
            ambiguous_between: match fitting.len() {
                0 | 1 => Vec::new(),
                _ => fitting.into_iter().take(MAX_PLACES_TOLD).map(|other| other.place.clone()).collect(),
            },
            clock_offset: memory.skew.steady_offset(self.memory.now - self.settings.max_age),
        }
    }
}

fn threshold_text(rule: &Rule) -> String {
    let settings = &rule.settings;
    if settings.metric.is_none() {
        return format!("{} in {}", settings.count(), duration_text(settings.window()));
    }
    let side = if settings.above.is_some() { "above" } else { "below" };
    let unit = if settings.rate { " a second" } else { "" };
    let lasting = settings.sustained.map(|time| format!(" for {}", duration_text(time))).unwrap_or_default();
    format!("{side} {}{unit}{lasting}", number_text(settings.threshold()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::detect::tests::{Bench, at, gauge, log};

    #[test]
    fn each_rule_says_where_it_stands_or_why_it_has_no_data() {
        let mut bench = Bench::with_rules(json!({
            "a": {"metric": "disk", "above": 0.9},
            "b": {"metric": "disk", "above": 0.9, "for": "1m"},
            "c": {"metric": "disks", "above": 0.9},
            "d": {"metric": "disk", "above": 0.9, "services": ["db"]},
            "e": {"metric": "disk", "above": 0.9, "where": {"fs": "ext4"}},
            "f": {"metric": "disk", "above": 0.9, "rate": true},
            "g": {"log": "pool", "count": 3},
            "h": {"kind": "alert"},
        }));
        bench.send_all(0, "one", [gauge(0.95), log("fine")]);
        let status = bench.detector.status();
        let found: Vec<_> = status.rules.iter().map(|rule| (rule.state, rule.why_no_data.clone())).collect();
        let lacking = |why| (RuleState::NoData, Some(why));
        let expected = [
            (RuleState::Firing, None),
            (RuleState::Pending, None),
            lacking(NoData::NeverSeen { wanted: "disks".into(), nearest: Some("disk".into()) }),
            lacking(NoData::OtherServices { seen_on: "cart".into() }),
            lacking(NoData::Filtered { seen_on: "cart".into() }),
            lacking(NoData::OneSample),
            (RuleState::Healthy, None),
            lacking(NoData::NeverSeen { wanted: "alert".into(), nearest: None }),
        ];
        assert_eq!(found, expected);
        assert_eq!(status.rules[1].threshold, "above 0.9 for 1m");
        assert_eq!((status.sources["test"], status.services[0].warming_up), (at(0), 1));
    }

    #[test]
    fn the_partition_that_has_the_data_sets_the_state() {
        let rules = json!({"r": {"metric": "disk", "above": 0.9}});
        let (empty, mut busy) = (Bench::with_rules(rules.clone()), Bench::with_rules(rules));
        busy.send(0, gauge(0.5));
        let mut status = empty.detector.status();
        status.merge(busy.detector.status());
        assert_eq!((status.rules[0].state, status.rules[0].why_no_data.clone()), (RuleState::Healthy, None));
    }
}
