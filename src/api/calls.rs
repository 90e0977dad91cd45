//! An action that someone asks for: a person, or an outside agent over MCP.

use serde::Deserialize;
use serde_json::{Map, Value as Json, json};

use crate::domain::{FieldError, one_line};
use crate::signal::{Redactor, clip};

pub const MAX_NAME_BYTES: usize = 256;
const MAX_PARAMS_BYTES: usize = 8 << 10;

/// A person's choice of an incident's next attempt.
#[derive(Debug, Default, serde::Serialize, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Run {
    pub tool: String,
    /// By default, the incident's service.
    #[serde(default)]
    pub target: Option<String>,
    #[serde(default)]
    pub params: Map<String, Json>,
    #[serde(default)]
    pub by: String,
    #[serde(default)]
    pub note: String,
}

#[derive(Debug, thiserror::Error)]
pub enum ParamsError {
    #[error("params: may be {} bytes at most", MAX_PARAMS_BYTES)]
    TooLarge,
    /// `key` is redacted.
    #[error("params.{key}: looks like a secret or personal data, which the audit log cannot hold")]
    Sensitive { key: String },
}

pub fn read_name(field: &'static str, name: &str, redactor: &Redactor) -> Result<String, FieldError> {
    Ok(redactor.identifier(one_line(field, name, MAX_NAME_BYTES)?).into_owned())
}

/// The log must hold exactly what is run, so a redacted copy would not do.
pub fn check_params(params: &Map<String, Json>, redactor: &Redactor) -> Result<(), ParamsError> {
    if json!(params).to_string().len() > MAX_PARAMS_BYTES {
        return Err(ParamsError::TooLarge);
    }
    match params.iter().find(|(key, value)| is_sensitive(key, value, redactor)) {
        Some((key, _)) => Err(ParamsError::Sensitive { key: clip(&redactor.text(key), MAX_NAME_BYTES).into() }),
        None => Ok(()),
    }
}

/// Whether redaction would change the name, or anything in the value.
fn is_sensitive(key: &str, value: &Json, redactor: &Redactor) -> bool {
    let in_value = match value {
        Json::String(text) => redactor.field(key, text) != text.as_str(),
        Json::Number(number) => number.as_i64().is_some_and(|number| redactor.integer(key, number).is_some()),
        Json::Array(items) => items.iter().any(|item| is_sensitive(key, item, redactor)),
        Json::Object(fields) => fields.iter().any(|(key, value)| is_sensitive(key, value, redactor)),
        Json::Null | Json::Bool(_) => false,
    };
    in_value || redactor.text(key) != key
}

/// A command line has only text. Where the tool's schema wants something else, the text is read as JSON.
pub fn typed(mut params: Map<String, Json>, schema: &Json) -> Map<String, Json> {
    for (name, value) in &mut params {
        let property = &schema["properties"][name];
        let takes_text =
            property["type"] == "string" || property["enum"].as_array().is_some_and(|it| it.contains(value));
        if !takes_text && let Some(parsed) = value.as_str().and_then(|text| serde_json::from_str(text).ok()) {
            *value = parsed;
        }
    }
    params
}
