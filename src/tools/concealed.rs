//! Secrets among the parameters that the settings give a tool. Only the tool sees them: everything that is stored,
//! shown or hashed has their tokens.

use std::collections::BTreeMap;

use serde_json::{Map, Value as Json};

use super::unquoted;
use crate::signal::Redactor;

/// A shorter text is too likely to stand in a tool's output by chance.
const MIN_ECHOED_BYTES: usize = 4;

/// Those of one tool. A token is good only for its own parameter, so that no caller can have it put elsewhere.
#[derive(Default)]
pub struct Concealed(BTreeMap<(String, String), Json>);

impl Concealed {
    pub fn learn(&mut self, params: &Map<String, Json>, redactor: &Redactor) {
        for (name, token) in redactor.params(params) {
            if let Some(token) = token.as_str().filter(|token| params[&name] != *token) {
                self.0.insert((name.clone(), token.into()), params[&name].clone());
            }
        }
    }

    pub fn is_own(&self, name: &str, value: &Json) -> bool {
        self.0.iter().any(|((known, token), secret)| known == name && (value == secret || value == token))
    }

    pub fn conceal(&self, mut params: Map<String, Json>) -> Map<String, Json> {
        for ((name, token), secret) in &self.0 {
            if let Some(value) = params.get_mut(name).filter(|value| *value == secret) {
                *value = token.as_str().into();
            }
        }
        params
    }

    pub fn reveal(&self, mut params: Map<String, Json>) -> Map<String, Json> {
        for ((name, token), secret) in &self.0 {
            if let Some(value) = params.get_mut(name).filter(|value| *value == token) {
                value.clone_from(secret);
            }
        }
        params
    }

    /// For a schema, which models and MCP clients are shown.
    pub fn conceal_defaults(&self, schema: &mut Json) {
        for ((name, token), secret) in &self.0 {
            let default = schema.get_mut("properties").and_then(|all| all.get_mut(name)?.get_mut("default"));
            if let Some(default) = default.filter(|default| *default == secret) {
                *default = token.as_str().into();
            }
        }
    }

    /// For what the tool has printed.
    pub fn hide_in(&self, text: &str) -> String {
        let mut text = text.to_string();
        for ((_, token), secret) in &self.0 {
            let secret = unquoted(secret);
            if secret.len() >= MIN_ECHOED_BYTES {
                text = text.replace(&secret, token);
            }
        }
        text
    }
}
