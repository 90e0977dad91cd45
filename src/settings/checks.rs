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
        self.check_sections(problems);
        self.check_references(names, problems);
        for (name, runbook) in &self.runbook {
            self.check_runbook(name, runbook, problems);
        }
    }

    fn check_sections(&self, problems: &mut Problems) {
        problems.require(self.data_dir != Path::new(""), "data_dir", "must be set, since there is no home directory");
        self.listen.check(problems);
        self.nats.check(problems);
        self.limits.check(problems);
        self.gate.check(problems);
        self.webhooks.check(problems);
        for (name, rule) in &self.rule {
            rule.check(name, problems);
        }
        for (name, objective) in &self.slo {
            objective.check(name, problems);
        }
        for (name, tool) in &self.tool {
            tool.check(name, problems);
        }
        for (name, policy) in &self.policy {
            policy.check(name, problems);
        }
        for (name, window) in &self.maintenance {
            window.check(format!("maintenance.{name}"), problems);
        }
        for (name, window) in &self.freeze {
            window.check(format!("freeze.{name}"), problems);
        }
        for (name, service) in &self.service {
            self.check_service(name, service, problems);
        }
        check_services(&self.service, problems);
        self.retention
            .check(self.gate.rate_window.max(self.gate.recurrence_window).max(self.gate.budget_window), problems);
        if let Some(kubernetes) = &self.kubernetes {
            kubernetes.check(problems);
        }
        self.sizing.check(problems);
        if let Some(waf) = &self.waf {
            waf.check(problems);
        }
        for (name, forge) in &self.forge {
            forge.check(name, problems);
        }
        for (name, destination) in &self.notify {
            destination.check(name, problems);
        }
        if let Some(heartbeat) = &self.heartbeat {
            heartbeat.check(problems);
        }
        if let Some(telemetry) = &self.telemetry {
            telemetry.check(problems);
        }
        for (name, token) in &self.token {
            token.check(name, &self.token, problems);
        }
        for (name, section) in self.tool.iter().filter_map(|(name, tool)| Some((name, tool.builtin?.needs()?))) {
            let is_there = self.fingerprints.keys().any(|key| key.split('.').next() == Some(section));
            problems.require(is_there, format!("tool.{name}"), format!("cannot work without [{section}]"));
        }
        if let Some(model) = &self.llm {
            model.check(problems);
        }
        if let Some(embeddings) = &self.embeddings {
            embeddings.check(problems);
        }
        for (name, server) in &self.mcp {
            server.check(name, problems);
        }
        for name in crate::api::OWN_TOOLS.into_iter().filter(|name| self.tool.contains_key(*name)) {
            problems.add(format!("tool.{name}"), "this name is one of Sentinel's own MCP tools");
        }
        let sources = self.service.iter().map(|(name, service)| (format!("service.{name}.source"), &service.source));
        for (key, folder) in sources.chain([("memory.library".into(), &self.memory.library)]) {
            if let Some(folder) = folder
                && !folder.is_dir()
            {
                problems.add(&key, format!("cannot read {}: it is not a folder", folder.display()));
            }
        }
        if let Some(prometheus) = &self.history.prometheus {
            prometheus.check(problems);
        }
        for (name, tail) in &self.tail {
            tail.check(name, problems);
        }
        for (poll, name, settings) in self.polls() {
            settings.check(poll, name, problems);
        }
        for pattern in self.redact.patterns.iter().filter(|pattern| regex::Regex::new(pattern).is_err()) {
            problems.add("redact.patterns", format!("not a regular expression: {pattern}"));
        }
    }

    /// Every name that one entry gives of another must exist.
    fn check_references(&self, names: &BTreeMap<&str, BTreeSet<String>>, problems: &mut Problems) {
        let mut refers = |key: String, section: &str, name: &String| {
            let mut known: Vec<&str> = names.get(section).into_iter().flatten().map(String::as_str).collect();
            if section == "rule" {
                known.extend(BuiltIn::ALL.iter().map(|detector| detector.as_str()));
                known.extend(ConcernKind::ALL.iter().map(|kind| kind.as_str()));
                known.push(Condition::BURN);
            }
            let hint = did_you_mean(name, known.iter().copied());
            problems.require(known.contains(&name.as_str()), key, format!("there is no {section} `{name}`{hint}"));
        };
        for (name, service) in &self.service {
            for other in &service.depends_on {
                refers(format!("service.{name}.depends_on"), "service", other);
            }
            if let Some(forge) = &service.forge {
                refers(format!("service.{name}.forge"), "forge", forge);
            }
        }
        for (name, tool) in &self.tool {
            if let Some(call) = &tool.mcp {
                refers(format!("tool.{name}.mcp.server"), "mcp", &call.server);
            }
        }
        for (name, runbook) in &self.runbook {
            if let Some(rule) = &runbook.rule {
                refers(format!("runbook.{name}.rule"), "rule", rule);
            }
            if let Some(tool) = &runbook.check {
                refers(format!("runbook.{name}.check"), "tool", tool);
            }
            for step in &runbook.steps {
                refers(format!("runbook.{name}.steps"), "tool", &step.tool);
            }
        }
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
        if runbook.services.is_empty()
            && let Some((twin, _)) = self.runbook.iter().find(is_twin)
        {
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
        let can_check_patches = cfg!(feature = "patches") || service.source_check.is_none();
        problems.require(can_check_patches, key("source_check"), crate::tools::source::NO_PARSER);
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
