//! Fills `{target}`, `{environment}`, `{cluster}`, `{namespace}`, `{incident}` and `{PARAMETER}`. Other braces are left alone,
//! since scripts and JSON have their own.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Map, Value as Json};

use super::concealed::Concealed;
use super::{ActionError, unquoted};
use crate::domain::{IncidentId, is_plain_name};
use crate::signal::{Place, PlacePart, ServiceId, clip};

const BUILT_IN: [&str; 3] = ["target", "environment", "incident"];
/// A tool's own parameter of the same name goes before these.
const OF_KUBERNETES: [&str; 2] = ["cluster", "namespace"];

static PLACEHOLDER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$?\{([A-Za-z_][A-Za-z0-9_]*)\}").expect("a constant"));

/// Each placeholder's place and name. `${NAME}` is a shell's, and not ours.
fn placeholders_in(text: &str) -> impl Iterator<Item = (std::ops::Range<usize>, &str)> {
    let ours = PLACEHOLDER.find_iter(text).filter(|found| !found.as_str().starts_with('$'));
    ours.map(|found| (found.range(), found.as_str().trim_matches(['{', '}'])))
}

/// The parts of the target's place that the text has a placeholder for.
pub fn place_parts(text: &str, schema: &Json) -> Vec<PlacePart> {
    let is_ours = |name: &str| BUILT_IN.contains(&name) || schema["properties"][name].is_null();
    let has = |part: &PlacePart| placeholders_in(text).any(|(_, name)| name == part.as_str() && is_ours(name));
    Place::PARTS.into_iter().filter(has).collect()
}

pub fn misspelling(text: &str, schema: &Json) -> Option<String> {
    let params = schema["properties"].as_object().into_iter().flat_map(Map::keys).map(String::as_str);
    let known: Vec<&str> = BUILT_IN.into_iter().chain(OF_KUBERNETES).chain(params).collect();
    placeholders_in(text).filter(|(_, name)| !known.contains(name)).find_map(|(_, name)| {
        let close = |known: &&&str| strsim::damerau_levenshtein(known, &name.to_lowercase()) <= known.len() / 4;
        let meant = known.iter().find(close).copied().or((name == "service").then_some("target"))?;
        Some(format!("there is no placeholder {{{name}}}; did you mean {{{meant}}}?"))
    })
}

pub struct Placeholders<'a> {
    pub target: &'a ServiceId,
    pub incident: IncidentId,
    pub params: &'a Map<String, Json>,
    pub schema: &'a Json,
    pub concealed: &'a Concealed,
}

impl Placeholders<'_> {
    /// A value from outside must be a plain name, unless the user's own schema spells out what it may be.
    fn value(&self, name: &str) -> Result<Option<Json>, ActionError> {
        let property = &self.schema["properties"][name];
        let value = match name {
            "target" => self.target.name.as_str().into(),
            "environment" => self.target.place.environment.as_str().into(),
            "cluster" if property.is_null() => self.target.place.cluster.as_str().into(),
            "namespace" if property.is_null() => self.target.place.namespace.as_str().into(),
            "incident" => self.incident.to_string().into(),
            _ if property.is_null() => return Ok(None),
            _ => self.params.get(name).cloned().ok_or_else(|| ActionError::MissingParameter { name: name.into() })?,
        };
        let spelled_out = !BUILT_IN.contains(&name)
            && (["enum", "const", "pattern"].iter().any(|word| property.get(word).is_some())
                || property["default"] == value
                || self.concealed.is_own(name, &value));
        match &value {
            Json::Number(_) | Json::Bool(_) => Ok(Some(value)),
            Json::String(text) if is_plain_name(text) || spelled_out => Ok(Some(value)),
            other => Err(ActionError::NotAPlainName { name: name.into(), value: clip(&other.to_string(), 100).into() }),
        }
    }

    fn fill_with(&self, text: &str, escape: impl Fn(&str) -> String) -> Result<String, ActionError> {
        let mut filled = String::new();
        let mut copied = 0;
        for (range, name) in placeholders_in(text) {
            if let Some(value) = self.value(name)? {
                filled += &text[copied..range.start];
                filled += &escape(&unquoted(&value));
                copied = range.end;
            }
        }
        Ok(filled + &text[copied..])
    }

    pub fn fill(&self, text: &str) -> Result<String, ActionError> {
        self.fill_with(text, str::to_string)
    }

    pub fn fill_url(&self, url: &str) -> Result<String, ActionError> {
        self.fill_with(url, |value| {
            form_urlencoded::byte_serialize(value.as_bytes()).collect::<String>().replace('+', "%20")
        })
    }

    /// A string that is one placeholder and nothing else keeps its value's type.
    pub fn fill_json(&self, json: &Json) -> Result<Json, ActionError> {
        Ok(match json {
            Json::String(text) => match placeholders_in(text).next().filter(|(range, _)| range.len() == text.len()) {
                Some((_, name)) => self.value(name)?.unwrap_or_else(|| json.clone()),
                None => self.fill(text)?.into(),
            },
            Json::Array(items) => items.iter().map(|item| self.fill_json(item)).collect::<Result<_, _>>()?,
            Json::Object(fields) => fields
                .iter()
                .map(|(key, field)| Ok::<_, ActionError>((key.clone(), self.fill_json(field)?)))
                .collect::<Result<_, _>>()?,
            other => other.clone(),
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::signal::mutate::fuzz_text;
    use crate::signal::trials::quick_and_long;

    fn marks(text: &str) -> String {
        text.chars().filter(|letter| !letter.is_ascii_alphanumeric() && !"._-{}".contains(*letter)).collect()
    }

    quick_and_long!(a_value_from_outside_brings_no_mark_into_a_template, 2000, 50_000);
    fn a_value_from_outside_brings_no_mark_into_a_template(runs: u64) {
        let schema = json!({"properties": {"pool": {}}});
        // The template, the target and a parameter.
        fuzz_text(
            runs,
            &["é {target} --pool={pool} ${HOME} {traget} {{incident}}¦cart-api¦main.1", "{pool}¦a¦b"],
            |text| {
                let [template, target, pool] = text.split('¦').collect::<Vec<_>>()[..] else { return false };
                assert!(misspelling(template, &schema).is_none_or(|advice| advice.contains("did you mean")));
                let target = ServiceId::new(target, Place::environment("prod"));
                let params = Map::from_iter([("pool".to_string(), json!(pool))]);
                let placeholders = Placeholders {
                    target: &target,
                    incident: IncidentId(7),
                    params: &params,
                    schema: &schema,
                    concealed: &Concealed::default(),
                };
                let filled = placeholders.fill(template);
                assert_eq!(placeholders.fill_url(template), filled);
                assert_eq!(placeholders.fill_json(&json!([template])), filled.clone().map(|filled| json!([filled])));
                filled.inspect(|filled| assert_eq!(marks(filled), marks(template))).is_ok()
            },
        );
    }
}
