//! A scenario's bounds, and the names that must refer to something.

use std::collections::BTreeSet;
use std::time::Duration;

use super::STEP;
use super::scenario::{Answer, Fault, Happening, Logs, Requests, Scenario, Service};
use super::webhooks;
use crate::domain::{Cause, Globs, Problems, did_you_mean, is_plain_name, quantity};
use crate::ingest::Repositories;
use crate::settings::Settings;
use crate::signal::Time;

const MAX_LENGTH: Duration = Duration::from_secs(14 * 86_400);
const MAX_SERVICES: usize = 200;
const MAX_PER_MINUTE: f64 = 60_000.0;
const MAX_OUTCOMES: u32 = 1000;
const MAX_RETRIES: u8 = 10;
const LAST_BEGINNING: Time = Time::from_secs(7_258_118_400);

pub fn check(scenario: &Scenario, settings: &Settings) -> Problems {
    let mut checker = Checker { scenario, settings, problems: Problems::default() };
    checker.whole();
    checker.problems
}

struct Checker<'a> {
    scenario: &'a Scenario,
    settings: &'a Settings,
    problems: Problems,
}

impl Checker<'_> {
    fn whole(&mut self) {
        let scenario = self.scenario;
        let is_modern = !scenario.begins.is_unset() && scenario.begins < LAST_BEGINNING;
        self.problems.require(is_modern, "begins", "must be between 1970 and 2200");
        self.problems.require((STEP..=MAX_LENGTH).contains(&scenario.lasts), "lasts", "must be from 5s to 14d");
        self.problems.require(scenario.metrics_every >= STEP, "metrics_every", "must be at least 5s");
        self.share("sampling".into(), scenario.sampling);
        let fits = scenario.service.len() <= MAX_SERVICES;
        self.problems.require(fits, "service", format!("there may be {MAX_SERVICES} at most"));
        if !fits {
            return;
        }
        for (name, service) in &scenario.service {
            self.service(name, service);
        }
        self.circles();
        for (index, metric) in scenario.metric.iter().enumerate() {
            self.services(format!("metric[{index}].service"), &metric.service);
            self.problems.require(metric.value.is_finite(), format!("metric[{index}].value"), "must be finite");
            self.share(format!("metric[{index}].noise"), metric.noise);
        }
        self.streams("", &scenario.log, &scenario.request, &scenario.event);
        for (name, fault) in &scenario.fault {
            self.fault(name, fault);
        }
        for (index, answer) in scenario.answer.iter().enumerate() {
            self.answer(&format!("answer[{index}]"), answer);
        }
        for (index, record) in scenario.record.iter().enumerate() {
            let is_cause = record.fault.strip_prefix("cause ").is_some_and(|cause| cause.parse::<Cause>().is_ok());
            let key = format!("record[{index}]");
            let is_known = is_cause || record.fault.starts_with("rule ");
            self.problems.require(is_known, format!("{key}.fault"), "must be like `cause change` or `rule disk-full`");
            let is_small = record.good.max(record.bad) <= MAX_OUTCOMES;
            self.problems.require(is_small, &key, format!("good and bad may be {MAX_OUTCOMES} at most"));
        }
    }

    fn service(&mut self, name: &str, service: &Service) {
        let key = format!("service.{name}");
        let scenario = self.scenario;
        self.problems.require(is_plain_name(name), &key, "a name is made of letters, digits, `.`, `_` and `-`");
        self.rate(&key, service.per_minute);
        self.share(format!("{key}.errors"), service.errors);
        let are_few = service.retries <= MAX_RETRIES;
        self.problems.require(are_few, format!("{key}.retries"), format!("may be {MAX_RETRIES} at most"));
        let is_a_leaf = service.calls.is_empty() && service.per_minute == 0.0;
        self.problems.require(
            service.database.is_none() || is_a_leaf,
            &key,
            "a database makes no calls and begins no traces",
        );
        for callee in &service.calls {
            self.refers(format!("{key}.calls"), "service", callee, scenario.service.keys());
        }
        if let Some(deployment) = &service.deployment {
            for (field, request) in [("cpu", &deployment.cpu), ("memory", &deployment.memory)] {
                let is_amount = quantity::read(&request.as_str().into()).is_some_and(|amount| amount > 0.0);
                self.problems.require(is_amount, format!("{key}.deployment.{field}"), "must be like 500m or 768Mi");
            }
        }
        if !service.weights.is_empty() {
            self.weights(&key, service.weights.values());
        }
    }

    /// Takes away the services that call nothing which is left, until only circles and their callers remain.
    fn circles(&mut self) {
        let services = &self.scenario.service;
        let mut left: BTreeSet<&String> = services.keys().collect();
        while let Some((leaf, _)) = services
            .iter()
            .find(|(name, service)| left.contains(name) && !service.calls.iter().any(|callee| left.contains(callee)))
        {
            left.remove(leaf);
        }
        if let Some(name) = left.first() {
            self.problems.add(format!("service.{name}.calls"), "they lead into a circle");
        }
    }

    fn fault(&mut self, name: &str, fault: &Fault) {
        let key = format!("fault.{name}");
        let scenario = self.scenario;
        let is_begun = scenario.answer.iter().any(|answer| answer.begins.iter().any(|begun| begun == name));
        let can_begin = fault.at.map_or(is_begun, |at| at < scenario.lasts);
        self.problems.require(can_begin, &key, "needs an `at` before the scenario's end, or an answer that begins it");
        if let Some(home) = &fault.lives_in {
            let key = format!("{key}.lives_in");
            self.refers(format!("{key}.service"), "service", &home.service, scenario.service.keys());
            let has_pods = scenario.service.get(&home.service).is_none_or(|service| service.deployment.is_some());
            self.problems.require(has_pods, &key, format!("service.{} has no `deployment`", home.service));
            self.problems.require(
                home.version.is_none() || home.pods.is_none(),
                &key,
                "takes `version` or `pods`, not both",
            );
            self.problems.require(home.pods != Some(0), format!("{key}.pods"), "must be at least 1");
        }
        for (index, moved) in fault.metric.iter().enumerate() {
            let key = format!("{key}.metric[{index}]");
            let sizes: Vec<f64> = moved.to.into_iter().chain(moved.times).collect();
            self.problems.require(
                matches!(sizes[..], [size] if size.is_finite()),
                &key,
                "needs either `to` or `times`",
            );
            let exists = scenario.metric.iter().filter(|metric| moved.name.matches(&metric.name)).any(|metric| {
                scenario.service.keys().any(|service| metric.service.matches(service) && moved.service.matches(service))
            });
            self.problems.require(exists, &key, "no [[metric]] has this service and name");
        }
        for (index, moved) in fault.trace.iter().enumerate() {
            let key = format!("{key}.trace[{index}]");
            self.services(format!("{key}.service"), &moved.service);
            self.rate(&key, moved.per_minute.unwrap_or_default());
            self.share(format!("{key}.errors"), moved.errors.unwrap_or_default());
            if let Some(subset) = &moved.subset {
                let touched = scenario.service.iter().filter(|(name, _)| moved.service.matches(name));
                self.refers(format!("{key}.subset"), "subset", subset, touched.flat_map(|(_, it)| it.weights.keys()));
            }
        }
        self.streams(&format!("{key}."), &fault.log, &fault.request, &fault.event);
    }

    fn streams(&mut self, prefix: &str, logs: &[Logs], requests: &[Requests], events: &[Happening]) {
        let logs = logs.iter().enumerate().map(|(index, it)| ("log", index, &it.service, &it.lines, it.per_minute));
        let requests =
            requests.iter().enumerate().map(|(index, it)| ("request", index, &it.service, &it.lines, it.per_minute));
        for (kind, index, services, lines, per_minute) in logs.chain(requests) {
            let key = format!("{prefix}{kind}[{index}]");
            self.services(format!("{key}.service"), services);
            self.problems.require(!lines.is_empty(), format!("{key}.lines"), "must not be empty");
            self.rate(&key, per_minute);
        }
        for (index, event) in events.iter().enumerate() {
            self.event(&format!("{prefix}event[{index}]"), event);
        }
    }

    fn event(&mut self, key: &str, event: &Happening) {
        let Happening { deploy, replicas, weights, warning, webhook, .. } = event;
        let given = [deploy.is_some(), replicas.is_some(), weights.is_some(), warning.is_some(), webhook.is_some()];
        let is_one = given.into_iter().filter(|is_given| *is_given).count() == 1;
        self.problems.require(is_one, key, "needs one of deploy, replicas, weights, warning and webhook");
        let is_paced = event.every.is_none_or(|every| every >= STEP);
        self.problems.require(is_paced, format!("{key}.every"), "must be at least 5s");
        let scenario = self.scenario;
        if let Some(sender) = webhook {
            if let Err(problem) = webhooks::signals(sender, &event.payload, scenario.begins, &Repositories::default()) {
                self.problems.add(key, format!("{problem:#}"));
            }
            return;
        }
        self.refers(format!("{key}.service"), "service", &event.service, scenario.service.keys());
        let Some(service) = scenario.service.get(&event.service) else { return };
        let can_change = service.deployment.is_some() || (deploy.is_none() && replicas.is_none());
        self.problems.require(can_change, key, format!("service.{} has no `deployment`", event.service));
        if let Some(weights) = weights {
            self.weights(key, weights.values());
            for subset in weights.keys() {
                self.refers(format!("{key}.weights"), "subset", subset, service.weights.keys());
            }
        }
    }

    fn answer(&mut self, key: &str, answer: &Answer) {
        let scenario = self.scenario;
        let settings = self.settings;
        self.refers(format!("{key}.tool"), "tool", &answer.tool, settings.tool.keys());
        for fault in answer.ends.iter().chain(&answer.begins).chain(answer.eases.keys()).chain(&answer.during) {
            self.refers(key.into(), "fault", fault, scenario.fault.keys());
        }
        for share in answer.eases.values() {
            self.share(format!("{key}.eases"), *share);
        }
    }

    fn refers<'k>(&mut self, key: String, kind: &str, name: &str, known: impl Iterator<Item = &'k String>) {
        let known: Vec<&str> = known.map(String::as_str).collect();
        if !known.contains(&name) {
            let hint = did_you_mean(name, known);
            self.problems.add(key, format!("there is no {kind} `{name}`{hint}"));
        }
    }

    fn services(&mut self, key: String, services: &Globs) {
        let exists = self.scenario.service.keys().any(|name| services.matches(name));
        self.problems.require(exists, key, "matches no [service.NAME] of the scenario");
    }

    fn weights<'w>(&mut self, key: &str, weights: impl Iterator<Item = &'w u32>) {
        let total: u64 = weights.map(|weight| u64::from(*weight)).sum();
        self.problems.require(total == 100, format!("{key}.weights"), "must add up to 100");
    }

    fn share(&mut self, key: String, share: f64) {
        self.problems.require((0.0..=1.0).contains(&share), key, "must be from 0 to 1");
    }

    fn rate(&mut self, key: &str, per_minute: f64) {
        let fits = (0.0..=MAX_PER_MINUTE).contains(&per_minute);
        self.problems.require(fits, format!("{key}.per_minute"), format!("must be from 0 to {MAX_PER_MINUTE}"));
    }
}
