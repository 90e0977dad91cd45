//! A tool as the user writes it.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Map, Value as Json, json};

use super::command::check_program;
use super::template::{self, Placeholders};
use super::{ActionError, BuiltInTool};
use crate::clients::http::{is_header, parse_url};
use crate::domain::{Cause, Effect, Globs, Problems, Risk, Secret, ToolSpec, nearest};
use crate::signal::{PlacePart, Words};

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ToolSettings {
    targets: Globs,
    /// By default, the one of the tool's own name.
    pub builtin: Option<BuiltInTool>,
    risk: Option<Risk>,
    #[serde(default)]
    description: String,
    #[serde(default = "default_timeout", with = "humantime_serde")]
    pub(super) timeout: Duration,
    /// A JSON Schema of type `object`, or just its `properties`.
    #[serde(default)]
    params: Map<String, Json>,
    fixes: Option<Vec<Cause>>,
    #[serde(default)]
    read_only: Option<bool>,

    pub mcp: Option<McpCall>,

    command: Option<Vec<String>>,
    undo: Option<Vec<String>>,
    #[serde(default)]
    pub(super) env: BTreeMap<String, Secret>,

    http: Option<HttpCall>,
    undo_http: Option<HttpCall>,
    #[serde(default)]
    pub(super) headers: BTreeMap<String, Secret>,
    /// Sent as a bearer token.
    pub token: Option<Secret>,
}

fn default_timeout() -> Duration {
    Duration::from_secs(60)
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
struct HttpCall {
    url: String,
    method: Option<String>,
    /// A string is sent as it is; anything else, as JSON.
    body: Option<Json>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct McpCall {
    pub server: String,
    pub tool: String,
    /// By default, the action's parameters.
    arguments: Option<Map<String, Json>>,
}

impl HttpCall {
    fn method(&self) -> String {
        self.method.as_deref().unwrap_or("POST").to_uppercase()
    }
}

impl McpCall {
    fn effect(&self, placeholders: &Placeholders) -> Result<Effect, ActionError> {
        let arguments = match &self.arguments {
            Some(arguments) => placeholders.fill_json(&Json::Object(arguments.clone()))?,
            None => Json::Object(placeholders.params.clone()),
        };
        Ok(Effect::Mcp { server: self.server.clone(), tool: self.tool.clone(), arguments })
    }
}

fn command_or_http(
    argv: Option<&[String]>,
    call: Option<&HttpCall>,
    placeholders: &Placeholders,
) -> Result<Option<Effect>, ActionError> {
    if let Some(argv) = argv {
        let argv = argv.iter().map(|word| placeholders.fill(word)).collect::<Result<_, _>>()?;
        return Ok(Some(Effect::Command { argv }));
    }
    let Some(call) = call else { return Ok(None) };
    let body = call.body.as_ref().map(|body| placeholders.fill_json(body)).transpose()?;
    Ok(Some(Effect::Http { method: call.method(), url: placeholders.fill_url(&call.url)?, body }))
}

impl ToolSettings {
    fn own_ways(&self) -> usize {
        [self.command.is_some(), self.http.is_some(), self.mcp.is_some()].into_iter().filter(|given| *given).count()
    }

    /// A tool that says nothing of how it works is the built-in one of its name.
    pub fn take_name(&mut self, name: &str) {
        if self.builtin.is_none() && self.own_ways() == 0 {
            self.builtin = name.parse().ok();
        }
    }

    /// Whether its settings say that it changes things.
    fn is_a_fix(&self) -> bool {
        let has_undo = self.undo.is_some() || self.undo_http.is_some();
        let is_risky = self.risk.is_some_and(|risk| risk > Risk::Safe);
        let fixes = self.fixes.as_ref().is_some_and(|fixes| !fixes.is_empty());
        self.builtin.is_some() || self.read_only.map_or(has_undo || is_risky || fixes, |read_only| !read_only)
    }

    /// To name a tool as a runbook's `check` is to vouch that it changes nothing, unless its settings say otherwise.
    pub fn take_as_check(&mut self) {
        if !self.is_a_fix() {
            self.read_only = Some(true);
        }
    }

    /// The parts of a place in which it acts wherever its target is.
    pub(super) fn follows(&self) -> Vec<PlacePart> {
        let http = self.http.as_ref().map(|call| (&call.url, &call.body));
        let texts = json!([self.command, http, self.mcp.as_ref().map(|call| &call.arguments)]);
        template::place_parts(&texts.to_string(), &self.spec().schema)
    }

    pub fn spec(&self) -> ToolSpec {
        let defaults = self.builtin.map(BuiltInTool::definition);
        let schema = if let Some(builtin) = self.builtin {
            builtin.schema()
        } else if self.params.get("type").is_some_and(|kind| kind == "object") {
            self.params.clone().into()
        } else {
            let required: Vec<_> = self
                .params
                .iter()
                .filter(|(_, schema)| schema.get("default").is_none())
                .map(|(name, _)| name)
                .collect();
            json!({"type": "object", "properties": self.params, "required": required, "additionalProperties": false})
        };
        ToolSpec {
            targets: self.targets.clone(),
            risk: self.risk.or(defaults.map(|it| it.risk)).unwrap_or_default(),
            description: match defaults {
                Some(defaults) if self.description.is_empty() => defaults.description.into(),
                _ => self.description.clone(),
            },
            fixes: self.fixes.clone().or(defaults.map(|it| it.fixes.into())).unwrap_or_default(),
            read_only: self.read_only == Some(true),
            schema,
        }
    }

    pub fn with_defaults(&self, params: &Map<String, Json>) -> Map<String, Json> {
        let schema = self.spec().schema;
        let properties = schema["properties"].as_object().into_iter().flatten();
        let defaults = properties.filter_map(|(name, property)| Some((name.clone(), property.get("default")?.clone())));
        defaults.chain(params.clone()).collect()
    }

    /// The effect and its undo.
    pub(super) fn effects(&self, placeholders: &Placeholders) -> Result<(Effect, Option<Effect>), ActionError> {
        let over_mcp = self.mcp.as_ref().map(|call| call.effect(placeholders)).transpose()?;
        let direct = command_or_http(self.command.as_deref(), self.http.as_ref(), placeholders)?;
        let effect = over_mcp.or(direct).ok_or(ActionError::NoEffect)?;
        let undo = command_or_http(self.undo.as_deref(), self.undo_http.as_ref(), placeholders)?;
        Ok((effect, undo))
    }

    pub fn check(&self, name: &str, problems: &mut Problems) {
        let key = |field: &str| format!("tool.{name}.{field}");
        let has_one_way = self.own_ways() + usize::from(self.builtin.is_some()) == 1;
        let built_in = BuiltInTool::ALL.iter().map(|tool| tool.as_str());
        let hint = nearest(name, built_in).map(|tool| format!(", or the name of a built-in tool such as `{tool}`"));
        let ways = format!("needs one of `command`, `http`, `mcp` and `builtin`{}", hint.unwrap_or_default());
        problems.require(has_one_way, format!("tool.{name}"), ways);
        let fixes_nothing = self.fixes.as_ref().is_none_or(Vec::is_empty);
        problems.require(self.read_only != Some(true) || fixes_nothing, key("fixes"), "a read-only tool fixes nothing");
        if self.builtin.is_some() {
            let own = [
                ("params", !self.params.is_empty()),
                ("read_only", self.read_only == Some(true)),
                ("undo", self.undo.is_some()),
                ("undo_http", self.undo_http.is_some()),
            ];
            for (field, is_given) in own {
                problems.require(!is_given, key(field), "is not for a built-in tool");
            }
        }
        problems.require(self.undo.is_none() || self.undo_http.is_none(), key("undo"), "cannot go with `undo_http`");
        problems.require(!self.targets.is_empty(), key("targets"), "must name the services that the tool may touch");
        problems.require(!self.timeout.is_zero(), key("timeout"), "must be longer than zero");
        let schema = self.spec().schema;
        let is_told_which =
            !self.spec().fixes.contains(&Cause::Instance) || !schema["properties"][super::INSTANCE].is_null();
        problems.require(is_told_which, key("fixes"), "a tool that fixes `instance` needs a parameter of that name");
        if let Err(error) = jsonschema::validator_for(&schema) {
            problems.add(key("params"), format!("not a JSON Schema: {error}"));
        }
        for (field, argv) in [("command", &self.command), ("undo", &self.undo)] {
            let Some(argv) = argv else { continue };
            check_program(argv, &key(field), problems);
            for problem in argv.iter().filter_map(|word| template::misspelling(word, &schema)) {
                problems.add(key(field), problem);
            }
        }
        for (field, call) in [("http", &self.http), ("undo_http", &self.undo_http)] {
            let Some(call) = call else { continue };
            match parse_url(&call.url) {
                Ok(url) => problems.require(
                    url.password().is_none(),
                    key(field),
                    "put credentials in `token` or `headers`, not in the URL",
                ),
                Err(problem) => problems.add(key(&format!("{field}.url")), problem),
            }
            problems.require(
                call.method().parse::<reqwest::Method>().is_ok(),
                key(&format!("{field}.method")),
                "not an HTTP method",
            );
            let filled = json!([call.url, call.body]).to_string();
            if let Some(problem) = template::misspelling(&filled, &schema) {
                problems.add(key(field), problem);
            }
        }
        if let Some(call) = &self.mcp
            && let Some(problem) = template::misspelling(&json!(call.arguments).to_string(), &schema)
        {
            problems.add(key("mcp.arguments"), problem);
        }
        for (field, is_given) in [("token", self.token.is_some()), ("headers", !self.headers.is_empty())] {
            let is_read = self.http.is_some() || self.undo_http.is_some();
            problems.require(is_read || !is_given, key(field), "is only for `http` and `undo_http`");
        }
        for (header, value) in &self.headers {
            let valid = is_header(header, value.expose());
            problems.require(valid, key(&format!("headers.{header}")), "not a valid HTTP header");
        }
    }

    /// The programs that it would start.
    pub fn programs(&self) -> impl Iterator<Item = &String> {
        [&self.command, &self.undo].into_iter().flatten().filter_map(|argv| argv.first())
    }
}
