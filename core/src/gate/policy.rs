//! The user's own reasons to refuse or ask, in CEL or in plain language.

use std::collections::BTreeMap;

use cel::{Context, ExecutionError, Program, Value};
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::Facts;
use crate::domain::{Catalog, Problems, Verdict, did_you_mean};
use crate::signal::{Place, PlacePart, Time};

const VARIABLES: [&str; 7] = ["tool", "risk", "params", "target", "incident", "blast_radius", "now"];
const MAX_POLICY_BYTES: usize = 4096;

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PolicySettings {
    deny: Option<String>,
    ask: Option<String>,
    pub text: Option<String>,
}

pub enum Policy {
    Cel { name: String, verdict: Verdict, program: Result<Program, PolicyError>, reads: Vec<PlacePart> },
    Text { name: String, text: String },
}

#[derive(Debug, thiserror::Error)]
pub enum PolicyError {
    #[error("longer than {} bytes", MAX_POLICY_BYTES)]
    TooLong,
    /// The first line of what CEL's parser says.
    #[error("{0}")]
    Syntax(String),
    #[error("there is no field `{0}`")]
    MissingField(String),
    #[error("`{name}` is not known{}", did_you_mean(name, VARIABLES))]
    UnknownName { name: String },
    #[error("it must give true or false")]
    NotBoolean,
    /// Any other failure, in the words of CEL's interpreter.
    #[error("{0}")]
    Execution(String),
}

fn compile(source: &str) -> Result<Program, PolicyError> {
    if source.len() > MAX_POLICY_BYTES {
        return Err(PolicyError::TooLong);
    }
    Program::compile(source)
        .map_err(|errors| PolicyError::Syntax(errors.to_string().lines().next().unwrap_or_default().into()))
}

impl PolicySettings {
    fn expressions(&self) -> impl Iterator<Item = (Verdict, &String)> {
        let all = [(Verdict::Deny, &self.deny), (Verdict::Ask, &self.ask)];
        all.into_iter().filter_map(|(verdict, source)| Some((verdict, source.as_ref()?)))
    }

    pub(super) fn compile(&self, name: &str) -> Vec<Policy> {
        let cel = self.expressions().map(|(verdict, source)| Policy::Cel {
            name: name.into(),
            verdict,
            program: compile(source),
            reads: Place::PARTS.into_iter().filter(|part| source.contains(&format!("target.{part}"))).collect(),
        });
        cel.chain(self.text.iter().map(|text| Policy::Text { name: name.into(), text: text.clone() })).collect()
    }

    /// Tries each expression on made-up facts, so that a typing mistake shows now and not at night.
    pub fn check(&self, name: &str, problems: &mut Problems) {
        let says_something = self.expressions().next().is_some() || self.text.is_some();
        problems.require(says_something, format!("policy.{name}"), "needs `deny`, `ask` or `text`");
        let sample = json!({
            "tool": "", "risk": "", "params": {}, "blast_radius": 0,
            "target": {"name": "", "environment": "", "cluster": "", "namespace": "", "criticality": ""},
            "incident": {"service": "", "severity": "", "rule": ""},
        });
        for (verdict, source) in self.expressions() {
            let outcome = compile(source).and_then(|program| {
                match evaluate(&program, &sample, Some(BTreeMap::new()), Time::from_secs(1)) {
                    // Which parameters exist depends on the tool.
                    Err(PolicyError::MissingField(_)) if source.contains("params") => Ok(()),
                    evaluated => evaluated.map(drop),
                }
            });
            if let Err(error) = outcome {
                problems.add(format!("policy.{name}.{verdict}"), error);
            }
        }
    }
}

impl Policy {
    pub(super) fn judge(&self, facts: &Facts, catalog: &Catalog, blast_radius: u8) -> Option<(Verdict, String)> {
        let (name, verdict, program, reads) = match self {
            Policy::Text { name, text } => {
                return match facts.opinions.get(name).filter(|opinion| opinion.policy == *text) {
                    Some(opinion) => {
                        opinion.violates.then(|| (Verdict::Deny, format!("policy {name}: {}", opinion.reason)))
                    }
                    None => Some((Verdict::Ask, format!("policy {name} needs a person to judge it"))),
                };
            }
            Policy::Cel { name, program: Err(error), .. } => {
                return Some((Verdict::Deny, format!("policy {name} failed: {error}")));
            }
            Policy::Cel { name, verdict, program: Ok(program), reads } => (name, *verdict, program, reads),
        };
        let target = facts.target();
        let incident = facts.incident;
        let [environment, cluster, namespace] = target.place.values();
        let declared = catalog.get(&target.name);
        let criticality = declared.map(|service| service.criticality).unwrap_or_default();
        let variables = json!({
            "tool": facts.action.tool, "risk": facts.spec.risk, "params": facts.action.params, "blast_radius": blast_radius,
            "target": {
                "name": target.name, "environment": environment, "cluster": cluster, "namespace": namespace,
                "criticality": criticality,
            },
            "incident": {"service": incident.service.name, "severity": incident.severity_for_gate(), "rule": incident.rule},
        });
        match evaluate(program, &variables, declared.map(|service| service.labels.clone()), facts.now) {
            Ok(true) => Some((verdict, format!("policy {name}"))),
            Ok(false) => {
                let part = reads.iter().find(|part| target.place.get(**part).is_empty())?;
                Some((Verdict::Ask, format!("policy {name} reads the {part} of {}, which is not known", target.name)))
            }
            Err(PolicyError::MissingField(key)) if key == "labels" && declared.is_none() => Some((
                Verdict::Ask,
                format!("policy {name} reads the labels of {}, which is not declared", target.name),
            )),
            Err(error) => Some((Verdict::Deny, format!("policy {name} failed: {error}"))),
        }
    }
}

fn evaluate(
    program: &Program,
    variables: &Json,
    mut labels: Option<BTreeMap<String, String>>,
    now: Time,
) -> Result<bool, PolicyError> {
    let mut variables = variables.clone();
    loop {
        if let Some(labels) = &labels {
            variables["target"]["labels"] = json!(labels);
        }
        let mut context = Context::default();
        for (name, value) in variables.as_object().into_iter().flatten() {
            context.add_variable_from_value(name.as_str(), to_cel(value));
        }
        context.add_variable_from_value(
            "now",
            Value::Timestamp(chrono::DateTime::from_timestamp_nanos(now.nanos()).into()),
        );
        match program.execute(&context) {
            Ok(Value::Bool(applies)) => return Ok(applies),
            Ok(_) => return Err(PolicyError::NotBoolean),
            // A label that is not set reads as empty. If the key was not a label, it is missed again.
            Err(ExecutionError::NoSuchKey(key)) => match &mut labels {
                Some(labels) if labels.len() < 256 && !labels.contains_key(key.as_str()) => {
                    labels.insert(key.to_string(), String::new())
                }
                _ => return Err(PolicyError::MissingField(key.to_string())),
            },
            Err(ExecutionError::UndeclaredReference(name)) => {
                return Err(PolicyError::UnknownName { name: name.to_string() });
            }
            Err(error) => return Err(PolicyError::Execution(error.to_string())),
        };
    }
}

/// Whole numbers become CEL's `int`, so that they mix with literals.
fn to_cel(json: &Json) -> Value {
    match json {
        Json::Null => Value::Null,
        Json::Bool(flag) => Value::Bool(*flag),
        Json::Number(number) => {
            number.as_i64().map_or_else(|| Value::Float(number.as_f64().unwrap_or_default()), Value::Int)
        }
        Json::String(text) => text.as_str().into(),
        Json::Array(items) => items.iter().map(to_cel).collect::<Vec<_>>().into(),
        Json::Object(fields) => fields
            .iter()
            .map(|(key, value)| (key.clone(), to_cel(value)))
            .collect::<std::collections::HashMap<_, _>>()
            .into(),
    }
}
