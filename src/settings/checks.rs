//! Every check of the settings, and those that cross sections.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::Settings;
use crate::clients::kubernetes::check_services;
use crate::detect::BuiltIn;
use crate::domain::{ConcernKind, Condition, Problems, Runbook, Service, did_you_mean, is_plain_name};
use crate::signal::Words;
use crate::tools::units::is_unit_name;

impl Settings {
    pub(super) fn check(&self, names: &BTreeMap<&str, BTreeSet<String>>, problems: &mut Problems) {
        for (section, name) in names
            .iter()
            .filter(|(section, _)| !["service", "metric"].contains(*section))
            .flat_map(|(section, names)| names.iter().map(move |name| (section, name)))
        {
            problems.require(
                is_plain_name(name),
                format!("{section}.{name}"),
                "a name is made of letters, digits, `.`, `_` and `-`",
            );
        }
        problems.require(self.data_dir != Path::new(""), "data_dir", "must be set, since there is no home directory");
        self.listen.check(problems);
        self.nats.check(problems);
        self.limits.check(problems);
        self.gate.check(problems);
        self.webhooks.check(problems);
        self.rule.iter().for_each(|(name, rule)| rule.check(name, problems));
        self.slo.iter().for_each(|(name, objective)| objective.check(name, problems));
        self.tool.iter().for_each(|(name, tool)| tool.check(name, problems));
        self.policy.iter().for_each(|(name, policy)| policy.check(name, problems));
        self.maintenance.iter().for_each(|(name, window)| window.check(format!("maintenance.{name}"), problems));
        self.freeze.iter().for_each(|(name, window)| window.check(format!("freeze.{name}"), problems));
        self.service.iter().for_each(|(name, service)| self.check_service(name, service, problems));
        check_services(&self.service, problems);
        self.retention
            .check(self.gate.rate_window.max(self.gate.recurrence_window).max(self.gate.budget_window), problems);
        self.kubernetes.iter().for_each(|kubernetes| kubernetes.check(problems));
        self.sizing.check(problems);
        self.waf.iter().for_each(|waf| waf.check(problems));
        self.forge.iter().for_each(|(name, forge)| forge.check(name, problems));
        self.notify.iter().for_each(|(name, destination)| destination.check(name, problems));
        self.heartbeat.iter().for_each(|heartbeat| heartbeat.check(problems));
        self.telemetry.iter().for_each(|telemetry| telemetry.check(problems));
        self.token.iter().for_each(|(name, token)| token.check(name, &self.token, problems));
        for (name, section) in self.tool.iter().filter_map(|(name, tool)| Some((name, tool.builtin?.needs()?))) {
            let is_there = self.fingerprints.keys().any(|key| key.split('.').next() == Some(section));
            problems.require(is_there, format!("tool.{name}"), format!("cannot work without [{section}]"));
        }
        self.llm.iter().for_each(|model| model.check(problems));
        self.embeddings.iter().for_each(|embeddings| embeddings.check(problems));
        self.mcp.iter().for_each(|(name, server)| server.check(name, problems));
        for name in crate::api::OWN_TOOLS.into_iter().filter(|name| self.tool.contains_key(*name)) {
            problems.add(format!("tool.{name}"), "this name is one of Sentinel's own MCP tools");
        }
        let sources = self.service.iter().map(|(name, service)| (format!("service.{name}.source"), &service.source));
        for (key, folder) in sources.chain([("memory.library".into(), &self.memory.library)]) {
            folder
                .iter()
                .filter(|it| !it.is_dir())
                .for_each(|it| problems.add(&key, format!("cannot read {}: it is not a folder", it.display())));
        }
        self.history.prometheus.iter().for_each(|prometheus| prometheus.check(problems));
        self.tail.iter().for_each(|(name, tail)| tail.check(name, problems));
        self.polls().for_each(|(poll, name, settings)| settings.check(poll, name, problems));
        for pattern in self.redact.patterns.iter().filter(|pattern| regex::Regex::new(pattern).is_err()) {
            problems.add("redact.patterns", format!("not a regular expression: {pattern}"));
        }
        let mut refers = |key: String, section: &str, name: &String| {
            let mut known: Vec<&str> = names.get(section).into_iter().flatten().map(String::as_str).collect();
            known.extend(BuiltIn::ALL.iter().filter(|_| section == "rule").map(|detector| detector.as_str()));
            known.extend(ConcernKind::ALL.iter().filter(|_| section == "rule").map(|kind| kind.as_str()));
            known.extend((section == "rule").then_some(Condition::BURN));
            let hint = did_you_mean(name, known.iter().copied());
            problems.require(known.contains(&name.as_str()), key, format!("there is no {section} `{name}`{hint}"));
        };
        for (name, service) in &self.service {
            service.depends_on.iter().for_each(|other| refers(format!("service.{name}.depends_on"), "service", other));
            service.forge.iter().for_each(|forge| refers(format!("service.{name}.forge"), "forge", forge));
        }
        for (name, tool) in &self.tool {
            tool.mcp.iter().for_each(|call| refers(format!("tool.{name}.mcp.server"), "mcp", &call.server));
        }
        for (name, runbook) in &self.runbook {
            runbook.rule.iter().for_each(|rule| refers(format!("runbook.{name}.rule"), "rule", rule));
            runbook.check.iter().for_each(|tool| refers(format!("runbook.{name}.check"), "tool", tool));
            runbook.steps.iter().for_each(|step| refers(format!("runbook.{name}.steps"), "tool", &step.tool));
        }
        self.runbook.iter().for_each(|(name, runbook)| self.check_runbook(name, runbook, problems));
    }

    fn check_runbook(&self, name: &str, runbook: &Runbook, problems: &mut Problems) {
        let key = format!("runbook.{name}");
        problems.require(runbook.rule.is_some() != runbook.alert.is_some(), &key, "needs either `rule` or `alert`");
        problems.require(!runbook.steps.is_empty(), format!("{key}.steps"), "must name a tool");
        if let Some(tool) = runbook.check.as_ref().and_then(|tool| self.tool.get(tool)) {
            let problem = match tool.builtin {
                Some(_) => "a built-in tool changes things, so it is no check",
                None => {
                    "a check runs without the gate, but this tool is a runbook's step or has a risk, an undo or \
                         `fixes`; if it changes nothing, set its `read_only`"
                }
            };
            problems.require(tool.spec().read_only, format!("{key}.check"), problem);
        }
        let is_twin = |(other_name, other): &(&String, &Runbook)| {
            other_name.as_str() < name
                && (&other.rule, &other.alert) == (&runbook.rule, &runbook.alert)
                && other.services.is_empty()
        };
        if let Some((twin, _)) = self.runbook.iter().find(is_twin).filter(|_| runbook.services.is_empty()) {
            problems.add(&key, format!("runbook.{twin} covers the same incidents; narrow one with `services`"));
        }
        for (step, tool) in runbook.steps.iter().filter_map(|step| Some((step, self.tool.get(&step.tool)?))) {
            let spec = tool.spec();
            if let Some(target) = step.target.as_ref().filter(|target| !spec.targets.matches(target)) {
                problems.add(format!("{key}.steps"), format!("{target} is not among the targets of {}", step.tool));
            }
            if let Some(misfit) = spec.misfit(&tool.with_defaults(&step.params)) {
                problems.add(format!("{key}.steps"), format!("the params of {}: {misfit}", step.tool));
            }
            if runbook.check.as_ref() == Some(&step.tool) {
                problems.add(format!("{key}.check"), "cannot also be a step: a check runs without the gate");
            }
        }
    }

    fn check_service(&self, name: &str, service: &Service, problems: &mut Problems) {
        let key = |field: &str| format!("service.{name}.{field}");
        problems.require(service.unit.as_deref().is_none_or(is_unit_name), key("unit"), "is not a systemd unit's name");
        let total: u64 = service.weights.values().copied().map(u64::from).sum();
        problems.require(service.weights.is_empty() || total == 100, key("weights"), "must add up to 100");
        if let Some((workload, kubernetes)) = service.workload.as_ref().zip(self.kubernetes.as_ref()) {
            let is_allowed = kubernetes.namespaces.contains(&workload.namespace);
            problems.require(
                is_allowed,
                key("workload"),
                format!("{} is not in kubernetes.namespaces", workload.namespace),
            );
        }
    }
}
