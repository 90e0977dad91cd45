//! What can be changed, and probed. A change takes a [`Permit`].

mod built_in;
pub mod cluster;
mod command;
pub mod firewall;
mod forge;
mod http;
mod settings;
mod situation;
pub mod source;
mod template;
pub mod units;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use serde_json::{Map, Value as Json};

use crate::clients::mcp::McpSettings;
use crate::clients::process;
use crate::domain::{
    Action, Declared, Effect, IncidentId, NoPlan, Plan, Proposal, ToolResult, ToolSpec, duration_text,
};
use crate::gate::Permit;
use crate::signal::{Redactor, ServiceId, Time, cut};
pub use built_in::{BuiltInTool, Systems};
pub use settings::ToolSettings;
pub use situation::Situation;
use template::Placeholders;

/// What is read of a tool's output. It is redacted before it is cut to what is kept.
const READ_OUTPUT_BYTES: usize = 64 << 10;
const KEEP_OUTPUT_BYTES: usize = 4 << 10;
const KEEP_PREVIEW_BYTES: usize = 32 << 10;
const CHECK_TIMEOUT: Duration = Duration::from_secs(300);

pub struct Toolbox {
    tools: BTreeMap<String, (ToolSpec, ToolSettings)>,
    servers: BTreeMap<String, McpSettings>,
    systems: Systems,
    redactor: Arc<Redactor>,
}

/// A call of a tool that the user vouches changes nothing: a runbook's `check`, or one marked `read_only`.
#[derive(Debug)]
pub struct Probe(Action);

impl Probe {
    pub fn action(&self) -> &Action {
        &self.0
    }
}

impl Toolbox {
    pub fn new(
        settings: &BTreeMap<String, ToolSettings>,
        servers: &BTreeMap<String, McpSettings>,
        systems: Systems,
        redactor: Arc<Redactor>,
    ) -> Toolbox {
        Toolbox {
            tools: settings.iter().map(|(name, tool)| (name.clone(), (tool.spec(), tool.clone()))).collect(),
            servers: servers.clone(),
            systems,
            redactor,
        }
    }

    pub fn spec(&self, tool: &str) -> Option<&ToolSpec> {
        self.tools.get(tool).map(|(spec, _)| spec)
    }

    pub fn specs(&self) -> impl Iterator<Item = (&String, &ToolSpec)> {
        self.tools.iter().map(|(name, (spec, _))| (name, spec))
    }

    pub fn built_in(&self, tool: &str) -> Option<BuiltInTool> {
        self.tools.get(tool)?.1.builtin
    }

    /// The tool that may open pull requests for this service, if there is one.
    pub fn pull_request_tool(&self, service: &str) -> Option<&String> {
        let mut tools = self.specs().filter(|(name, _)| self.built_in(name) == Some(BuiltInTool::OpenPr));
        tools.find(|(_, spec)| spec.targets.matches(service)).map(|(name, _)| name)
    }

    /// A built-in tool's exact change. Other tools need no plan.
    pub async fn plan(&self, tool: &str, situation: &Situation<'_>) -> Result<Option<Plan>, NoPlan> {
        let Some((spec, ToolSettings { builtin: Some(builtin), .. })) = self.tools.get(tool) else { return Ok(None) };
        let target = &situation.target.name;
        if !spec.targets.matches(target) {
            return Err(NoPlan::Unfit(format!("{target} is not among the targets of {tool}")));
        }
        if let Some(misfit) = spec.misfit(situation.params) {
            return Err(NoPlan::Unfit(format!("the params do not fit: {misfit}")));
        }
        self.in_time(tool, self.systems.plan(*builtin, situation)).await.map(Some)
    }

    /// The pull request that would declare these values.
    pub async fn plan_declared(
        &self,
        tool: &str,
        situation: &Situation<'_>,
        values: &[Declared],
    ) -> Result<Plan, NoPlan> {
        self.in_time(tool, forge::plan_declared(situation, values, self.systems.forges_to_read()?)).await
    }

    async fn in_time(&self, tool: &str, planning: impl Future<Output = Result<Plan, NoPlan>>) -> Result<Plan, NoPlan> {
        let limit = self.tools.get(tool).map(|(_, settings)| settings.timeout).unwrap_or_default();
        match tokio::time::timeout(limit, planning).await {
            Ok(Ok(plan)) => Ok(plan),
            Ok(Err(NoPlan::Unfit(why))) => Err(NoPlan::Unfit(self.fit_text(&why))),
            Ok(Err(NoPlan::Failed(cause))) => Err(NoPlan::Failed(self.fit_text(&cause))),
            Err(_) => Err(NoPlan::Failed(timed_out(limit).detail)),
        }
    }

    /// Exactly what the proposal would do. Nothing is run.
    pub fn action_of(&self, proposal: &Proposal, incident: IncidentId) -> Result<Action, String> {
        let Proposal { tool, target, params, plan, .. } = proposal;
        match (self.tools.get(tool), plan) {
            (Some((_, settings)), Some(plan)) if settings.builtin.is_some() => Ok(Action {
                tool: tool.clone(),
                target: target.clone(),
                params: params.clone(),
                effect: plan.effect.clone(),
                undo: plan.undo.clone(),
                timeout: settings.timeout,
            }),
            _ => self.render(tool, target, params, incident),
        }
    }

    /// Fills in every placeholder.
    fn render(
        &self,
        tool: &str,
        target: &ServiceId,
        params: &Map<String, Json>,
        incident: IncidentId,
    ) -> Result<Action, String> {
        let (spec, settings) = self.tools.get(tool).ok_or_else(|| format!("there is no tool named {tool}"))?;
        let params = settings.with_defaults(params);
        let placeholders = Placeholders { target, incident, params: &params, schema: &spec.schema };
        let (effect, undo) = settings.effects(&placeholders)?;
        Ok(Action { tool: tool.into(), target: target.clone(), params, effect, undo, timeout: settings.timeout })
    }

    /// What an action would do, fit to be logged.
    pub fn preview(&self, action: &Action, plan: Option<&Plan>) -> String {
        let preview = plan.map_or_else(|| action.effect.preview(), |plan| plan.preview.clone());
        cut(self.redactor.text(&preview), KEEP_PREVIEW_BYTES).into_owned()
    }

    fn fit_text(&self, text: &str) -> String {
        cut(self.redactor.text(text.trim()), KEEP_OUTPUT_BYTES).into_owned()
    }

    /// Parameters, fit to be logged.
    pub fn redacted(&self, params: &Map<String, Json>) -> Map<String, Json> {
        let clean = |(key, value): (&String, &Json)| {
            let text = value.as_str().map_or_else(|| value.to_string(), String::from);
            (
                key.clone(),
                Some(self.redactor.field(key, &text))
                    .filter(|clean| *clean != text)
                    .map_or_else(|| value.clone(), Json::from),
            )
        };
        params.iter().map(clean).collect()
    }

    pub fn probe(&self, tool: &str, target: &ServiceId, incident: IncidentId) -> Result<Probe, String> {
        if !self.spec(tool).is_some_and(|spec| spec.targets.matches(&target.name)) {
            return Err(format!("{} is not among the targets of {tool}", target.name));
        }
        self.render(tool, target, &Map::new(), incident).map(Probe)
    }

    pub async fn run(&self, permit: Permit) -> ToolResult {
        self.perform(permit.action())
            .await
            .unwrap_or_else(|error| ToolResult::failed(self.redactor.text(&format!("{error:#}"))))
    }

    /// An error means that the probe could not be made, which says nothing about the service.
    pub async fn run_probe(&self, probe: &Probe) -> Result<ToolResult, String> {
        self.perform(&probe.0).await.map_err(|error| self.redactor.text(&format!("{error:#}")).into())
    }

    /// Runs the user's check command in a scratch copy of a service's source.
    pub async fn check_copy(&self, argv: &[String], copy: &tempfile::TempDir) -> ToolResult {
        let checking = async {
            let mut command = process::command(argv, &BTreeMap::new())?;
            command.current_dir(copy);
            command::run(command, CHECK_TIMEOUT).await
        };
        self.fit_for_log(checking.await.unwrap_or_else(|error| ToolResult::failed(format!("{error:#}"))))
    }

    async fn perform(&self, action: &Action) -> anyhow::Result<ToolResult> {
        let (_, settings) = self.tools.get(&action.tool).context("the tool is no longer configured")?;
        Ok(self.fit_for_log(match &action.effect {
            Effect::Command { argv } => command::run(process::command(argv, &settings.env)?, action.timeout).await?,
            Effect::Mcp { server, tool, arguments } => {
                let server = self.servers.get(server).context("the MCP server is no longer configured")?;
                server.call(tool, arguments.as_object().cloned().unwrap_or_default(), action.timeout).await?
            }
            Effect::Http { method, url, body } => http::call(method, url, body.as_ref(), settings, action).await?,
            Effect::Cluster(change) => within(action, cluster::apply(change, self.systems.cluster()?)).await?,
            Effect::Forge(change) => within(action, forge::apply(change, &self.systems.forges)).await?,
            // Its steps have their own time-outs; cutting it short could leave the file and the server at odds.
            Effect::Firewall(change) => firewall::apply(change, self.systems.waf()?, Time::now()).await?,
        }))
    }

    fn fit_for_log(&self, result: ToolResult) -> ToolResult {
        ToolResult { ok: result.ok, detail: self.fit_text(&result.detail), output: self.fit_text(&result.output) }
    }
}

async fn within(action: &Action, work: impl Future<Output = anyhow::Result<ToolResult>>) -> anyhow::Result<ToolResult> {
    tokio::time::timeout(action.timeout, work).await.unwrap_or_else(|_| Ok(timed_out(action.timeout)))
}

fn done(detail: String) -> ToolResult {
    ToolResult { ok: true, detail, output: String::new() }
}

fn timed_out(limit: Duration) -> ToolResult {
    ToolResult::failed(format!("timed out after {}", duration_text(limit)))
}

#[cfg(test)]
mod tests;
