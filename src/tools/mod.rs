//! What can be changed, and probed. A change takes a [`Permit`].

mod built_in;
pub mod cluster;
mod command;
mod concealed;
mod error;
pub mod firewall;
mod forge;
mod http;
mod settings;
mod situation;
pub mod source;
mod systems;
mod template;
pub mod units;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use serde_json::{Map, Value as Json};

use crate::clients::mcp::McpSettings;
use crate::clients::process;
use crate::clock;
use crate::domain::{
    Action, Declared, Effect, IncidentId, NoPlan, Plan, Proposal, Reach, Runbook, Service, ToolResult, ToolSpec,
    duration_text,
};
use crate::gate::Permit;
use crate::signal::{Place, PlacePart, Redactor, ServiceId, cut};
pub use built_in::BuiltInTool;
use concealed::Concealed;
pub use error::ActionError;
pub use settings::ToolSettings;
pub use situation::Situation;
pub use systems::Systems;
use template::Placeholders;

/// What is read of a tool's output. It is redacted before it is cut to what is kept.
const READ_OUTPUT_BYTES: usize = 64 << 10;
const KEEP_OUTPUT_BYTES: usize = 4 << 10;
const KEEP_PREVIEW_BYTES: usize = 32 << 10;
const CHECK_TIMEOUT: Duration = Duration::from_secs(300);

struct Tool {
    spec: ToolSpec,
    settings: ToolSettings,
    concealed: Concealed,
}

pub struct Toolbox {
    tools: BTreeMap<String, Tool>,
    servers: BTreeMap<String, McpSettings>,
    systems: Systems,
    redactor: Arc<Redactor>,
}

/// A call of a tool that the user vouches changes nothing.
#[derive(Debug)]
pub struct Probe(Action);

/// The parameter in which a tool that fixes `instance` is told which.
pub const INSTANCE: &str = "instance";

impl Probe {
    pub fn action(&self) -> &Action {
        &self.0
    }
}

impl Toolbox {
    pub fn new(
        settings: &BTreeMap<String, ToolSettings>,
        runbooks: &BTreeMap<String, Runbook>,
        servers: &BTreeMap<String, McpSettings>,
        systems: Systems,
        redactor: Arc<Redactor>,
    ) -> Toolbox {
        let tool = |(name, settings): (&String, &ToolSettings)| {
            let mut spec = settings.spec();
            let mut concealed = Concealed::default();
            let steps = runbooks.values().flat_map(|runbook| &runbook.steps).filter(|step| step.tool == *name);
            for step in steps {
                concealed.learn(&step.params, &redactor);
            }
            concealed.learn(&settings.with_defaults(&Map::new()), &redactor);
            concealed.conceal_defaults(&mut spec.schema);
            (name.clone(), Tool { spec, settings: settings.clone(), concealed })
        };
        Toolbox { tools: settings.iter().map(tool).collect(), servers: servers.clone(), systems, redactor }
    }

    pub fn spec(&self, tool: &str) -> Option<&ToolSpec> {
        self.tools.get(tool).map(|tool| &tool.spec)
    }

    /// The same, if the tool may be used on this service.
    pub fn spec_for(&self, tool: &str, target: &str) -> Result<&ToolSpec, ActionError> {
        let spec = self.spec(tool).ok_or_else(|| ActionError::NoSuchTool { tool: tool.into() })?;
        if !spec.targets.matches(target) {
            return Err(ActionError::NotATarget { tool: tool.into(), target: target.into() });
        }
        Ok(spec)
    }

    pub fn specs(&self) -> impl Iterator<Item = (&String, &ToolSpec)> {
        self.tools.iter().map(|(name, tool)| (name, &tool.spec))
    }

    /// Why these parameters, with the tool's defaults, do not fit its schema.
    pub fn misfit(&self, tool: &str, params: &Map<String, Json>) -> Option<String> {
        let Tool { settings, .. } = self.tools.get(tool)?;
        settings.spec().misfit(&settings.with_defaults(params))
    }

    pub fn built_in(&self, tool: &str) -> Option<BuiltInTool> {
        self.tools.get(tool)?.settings.builtin
    }

    /// The tool that may open pull requests for this service, if there is one.
    pub fn pull_request_tool(&self, service: &str) -> Option<&String> {
        let mut tools = self.specs().filter(|(name, _)| self.built_in(name) == Some(BuiltInTool::OpenPr));
        tools.find(|(_, spec)| spec.targets.matches(service)).map(|(name, _)| name)
    }

    /// A built-in tool's exact change. Other tools need no plan.
    pub async fn plan(&self, tool: &str, situation: &Situation<'_>) -> Result<Option<Plan>, NoPlan> {
        let Some(builtin) = self.built_in(tool) else { return Ok(None) };
        let spec = self.spec_for(tool, &situation.target.name).map_err(|error| NoPlan::Unfit(error.to_string()))?;
        if let Some(misfit) = spec.misfit(situation.params) {
            return Err(NoPlan::Unfit(format!("the params do not fit: {misfit}")));
        }
        self.in_time(tool, builtin.plan(situation, &self.systems)).await.map(Some)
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
        let limit = self.tools.get(tool).map(|tool| tool.settings.timeout).unwrap_or_default();
        match tokio::time::timeout(limit, planning).await {
            Ok(Ok(plan)) => Ok(Plan { preview: self.redactor.text(&plan.preview).into(), ..plan }),
            Ok(Err(NoPlan::Unfit(why))) => Err(NoPlan::Unfit(self.fit_text(&why))),
            Ok(Err(NoPlan::Failed(cause))) => Err(NoPlan::Failed(self.fit_text(&cause))),
            Err(_) => Err(NoPlan::Failed(timed_out(limit).detail)),
        }
    }

    /// Exactly what the proposal would do. Nothing is run.
    pub fn action_of(&self, proposal: &Proposal, incident: IncidentId) -> Result<Action, ActionError> {
        let Proposal { tool, target, params, plan, .. } = proposal;
        match (self.tools.get(tool), plan) {
            (Some(Tool { settings, .. }), Some(plan)) if settings.builtin.is_some() => Ok(Action {
                tool: tool.clone(),
                target: target.clone(),
                params: params.clone(),
                effect: plan.effect.clone(),
                undo: plan.undo.clone(),
                timeout: settings.timeout,
                redacted: None,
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
    ) -> Result<Action, ActionError> {
        let Tool { spec, settings, concealed } =
            self.tools.get(tool).ok_or_else(|| ActionError::NoSuchTool { tool: tool.into() })?;
        let filled_with = |params: Map<String, Json>| {
            let placeholders = Placeholders { target, incident, params: &params, schema: &spec.schema, concealed };
            let (effect, undo) = settings.effects(&placeholders)?;
            let tool = tool.into();
            let target = target.clone();
            let timeout = settings.timeout;
            Ok::<_, ActionError>(Action { tool, target, params, effect, undo, timeout, redacted: None })
        };
        let public = filled_with(concealed.conceal(settings.with_defaults(params)))?;
        let secret = concealed.reveal(public.params.clone());
        if secret == public.params {
            return Ok(public);
        }
        Ok(Action { redacted: Some(Box::new(public)), ..filled_with(secret)? })
    }

    /// With a token for each secret that the settings give the tool.
    pub fn concealed(&self, tool: &str, params: Map<String, Json>) -> Map<String, Json> {
        match self.tools.get(tool) {
            Some(tool) => tool.concealed.conceal(params),
            None => params,
        }
    }

    /// Where the action would take effect. `service` is what the settings declare of its target.
    pub fn reach(&self, action: &Action, service: Option<&Service>) -> Reach {
        let declared = service.map(Service::place).unwrap_or_default();
        let follows = self.tools.get(&action.tool).map(|tool| tool.settings.follows()).unwrap_or_default();
        let in_cluster = |namespace: &str| {
            let of_object = Place::new("", "", namespace).or(&self.systems.cluster_place);
            Reach { place: declared.or(&of_object), follows: follows.clone(), is_in_one_cluster: true }
        };
        match &action.effect {
            Effect::Cluster(change) => in_cluster(&change.object.namespace),
            Effect::DeletePod { pod, .. } => in_cluster(&pod.namespace),
            // Nothing runs differently until a person has looked at it, or it is about a pipeline and no place.
            Effect::Forge(_) => Reach { follows: Place::PARTS.into(), ..Reach::default() },
            _ => {
                let stated = |part: PlacePart| if follows.contains(&part) { "" } else { declared.get(part) };
                let [environment, cluster, namespace] = Place::PARTS.map(stated);
                Reach { place: Place::new(environment, cluster, namespace), follows, is_in_one_cluster: false }
            }
        }
    }

    /// What an action would do, fit to be logged.
    pub fn preview(&self, action: &Action, plan: Option<&Plan>) -> String {
        let preview = plan.map_or_else(|| action.public().effect.preview(), |plan| plan.preview.clone());
        cut(self.redactor.text(&preview), KEEP_PREVIEW_BYTES).into_owned()
    }

    fn fit_text(&self, text: &str) -> String {
        cut(self.redactor.text(text.trim()), KEEP_OUTPUT_BYTES).into_owned()
    }

    /// The one way to run a tool without a Permit.
    pub fn probe(&self, tool: &str, target: &ServiceId, incident: IncidentId) -> Result<Probe, ActionError> {
        if !self.spec(tool).is_some_and(|spec| spec.read_only) {
            return Err(ActionError::NotReadOnly { tool: tool.into() });
        }
        self.spec_for(tool, &target.name)?;
        self.render(tool, target, &Map::new(), incident).map(Probe)
    }

    pub async fn run(&self, permit: Permit) -> ToolResult {
        self.perform(permit.action())
            .await
            .unwrap_or_else(|error| ToolResult::failed(self.redactor.text(&format!("{error:#}"))))
    }

    /// An error means that the probe could not be made, which says nothing about the service.
    pub async fn run_probe(&self, probe: &Probe) -> anyhow::Result<ToolResult> {
        self.perform(&probe.0).await.map_err(|error| anyhow!("{}", self.redactor.text(&format!("{error:#}"))))
    }

    /// Runs the user's check command in a scratch copy of a service's source.
    pub async fn check_copy(&self, argv: &[String], copy: &tempfile::TempDir) -> ToolResult {
        let checking = async {
            let mut command = process::command(argv, &BTreeMap::new())?;
            command.current_dir(copy);
            command::run(command, CHECK_TIMEOUT).await.map(|ended| ended.result)
        };
        self.fit_for_log(checking.await.unwrap_or_else(|error| ToolResult::failed(format!("{error:#}"))))
    }

    async fn perform(&self, action: &Action) -> anyhow::Result<ToolResult> {
        let Tool { settings, concealed, .. } =
            self.tools.get(&action.tool).context("the tool is no longer configured")?;
        let result = self.carry_out(action, settings).await;
        let result = result.map_err(|error| anyhow!(concealed.hide_in(&format!("{error:#}"))))?;
        let detail = concealed.hide_in(&result.detail);
        let output = concealed.hide_in(&result.output);
        Ok(self.fit_for_log(ToolResult { detail, output, ..result }))
    }

    async fn carry_out(&self, action: &Action, settings: &ToolSettings) -> anyhow::Result<ToolResult> {
        Ok(match &action.effect {
            Effect::Command { argv } => {
                command::run(process::command(argv, &settings.env)?, action.timeout).await?.result
            }
            Effect::Mcp { server, tool, arguments } => {
                let server = self.servers.get(server).context("the MCP server is no longer configured")?;
                server.call(tool, arguments.as_object().cloned().unwrap_or_default(), action.timeout).await?
            }
            Effect::Http { method, url, body } => http::call(method, url, body.as_ref(), settings, action).await?,
            Effect::Cluster(change) => within(action, cluster::apply(change, self.systems.cluster()?)).await?,
            Effect::DeletePod { pod, uid } => {
                let deleting = async { self.systems.cluster()?.delete_pod(pod, uid, false).await };
                within(action, async { deleting.await.map(|()| done(format!("deleted {pod}"))) }).await?
            }
            Effect::Forge(change) => within(action, forge::apply(change, &self.systems.forges)).await?,
            // Its steps have their own time-outs; cutting it short could leave the file and the server at odds.
            Effect::Firewall(change) => firewall::apply(change, self.systems.waf()?, clock::now()).await?,
        })
    }

    fn fit_for_log(&self, result: ToolResult) -> ToolResult {
        ToolResult { detail: self.fit_text(&result.detail), output: self.fit_text(&result.output), ..result }
    }
}

async fn within(action: &Action, work: impl Future<Output = anyhow::Result<ToolResult>>) -> anyhow::Result<ToolResult> {
    let unanswered = |_| Ok(ToolResult::unanswered(timed_out(action.timeout).detail));
    tokio::time::timeout(action.timeout, work).await.unwrap_or_else(unanswered)
}

/// A value as it reads without quotes.
fn unquoted(value: &Json) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

fn done(detail: String) -> ToolResult {
    ToolResult::new(true, detail, String::new())
}

fn timed_out(limit: Duration) -> ToolResult {
    ToolResult::failed(format!("timed out after {}", duration_text(limit)))
}

#[cfg(test)]
mod tests;
