//! One JSON Schema in its three forms: pseudonymized, as a provider takes it, and as a reply is held to it.

use anyhow::{Result, anyhow};
use jsonschema::Validator;
use serde_json::{Map, Value as Json};

use super::pseudonyms::Pseudonyms;
use super::settings::Provider;

/// Local servers unroll a length into a grammar, and refuse one that grows too large.
const MAX_GRAMMAR_LENGTH: u64 = 1000;

/// Visits a schema and those of its members, but never takes a member's name for a keyword.
fn visit(schema: &mut Json, change: &mut dyn FnMut(&mut Map<String, Json>)) {
    let Json::Object(keywords) = schema else { return };
    change(keywords);
    if let Some(Json::Object(members)) = keywords.get_mut("properties") {
        for member in members.values_mut() {
            visit(member, change);
        }
    }
    if let Some(items) = keywords.get_mut("items") {
        visit(items, change);
    }
}

pub fn hidden(schema: &Json, pseudonyms: &mut Pseudonyms) -> Json {
    let mut schema = schema.clone();
    visit(&mut schema, &mut |keywords| {
        for (keyword, value) in keywords.iter_mut() {
            let texts = match (keyword.as_str(), value) {
                ("enum", Json::Array(choices)) => choices.as_mut_slice(),
                ("const" | "description", single) => std::slice::from_mut(single),
                _ => continue,
            };
            for text in texts {
                if let Json::String(text) = text {
                    *text = pseudonyms.hide(text);
                }
            }
        }
    });
    schema
}

/// A bound that the provider does not take moves into the description, where the model still reads it.
pub fn for_provider(mut schema: Json, provider: Provider) -> Json {
    let is_refused = |keyword: &str, bound: &Json| match provider {
        Provider::Anthropic => matches!(keyword, "maxLength" | "maxItems" | "minimum" | "maximum"),
        Provider::Gemini | Provider::Vertex => keyword == "maxLength",
        Provider::OpenAi | Provider::Ollama => keyword == "maxLength" && bound.as_u64() > Some(MAX_GRAMMAR_LENGTH),
    };
    visit(&mut schema, &mut |keywords| {
        let refused = keywords.iter().filter(|(keyword, bound)| is_refused(keyword, bound));
        let mut notes: Vec<String> = refused.map(|(keyword, bound)| format!("({keyword} {bound})")).collect();
        if !notes.is_empty() {
            keywords.retain(|keyword, bound| !is_refused(keyword, bound));
            if let Some(description) = keywords.get("description").and_then(Json::as_str) {
                notes.insert(0, description.into());
            }
            keywords.insert("description".into(), notes.join(" ").into());
        }
    });
    schema
}

/// Claude may change the case of a choice, even with structured output.
pub fn respell_choices(reply: &mut Json, schema: &Json) {
    match reply {
        Json::Object(members) => {
            for (name, member) in members.iter_mut() {
                respell_choices(member, &schema["properties"][name.as_str()]);
            }
        }
        Json::Array(items) => {
            for item in items {
                respell_choices(item, &schema["items"]);
            }
        }
        Json::String(text) => {
            let choices = schema["enum"].as_array().into_iter().flatten().filter_map(Json::as_str);
            let alike: Vec<&str> = choices.filter(|choice| choice.eq_ignore_ascii_case(text.as_str())).collect();
            if let [choice] = alike[..] {
                *text = choice.to_string();
            }
        }
        _ => {}
    }
}

/// A reply that is only too wordy is not worth a second call.
pub fn validator(schema: &Json) -> Result<Validator> {
    let mut lenient = schema.clone();
    visit(&mut lenient, &mut |keywords| keywords.retain(|keyword, _| keyword != "maxLength" && keyword != "maxItems"));
    jsonschema::validator_for(&lenient).map_err(|error| anyhow!("not a JSON Schema: {error}"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_choice_in_another_case_is_respelled_unless_that_is_a_guess() {
        let schema = json!({"properties": {"picks": {"items": {"enum": ["roll back", "db", "DB"]}}}});
        let mut reply = json!({"picks": ["Roll Back", "DB", "Db", "Other"], "why": "Roll Back"});
        respell_choices(&mut reply, &schema);
        assert_eq!(reply, json!({"picks": ["roll back", "DB", "Db", "Other"], "why": "Roll Back"}));
    }

    #[test]
    fn a_refused_bound_becomes_words() {
        let schema = |maximum: Json, diff: Json| json!({"properties": {"maximum": maximum, "diff": diff}});
        let given = schema(json!({"description": "How sure.", "maximum": 1}), json!({"maxLength": 4000}));
        let diff = json!({"description": "(maxLength 4000)"});
        assert_eq!(
            for_provider(given.clone(), Provider::Anthropic),
            schema(json!({"description": "How sure. (maximum 1)"}), diff.clone())
        );
        assert_eq!(
            for_provider(given, Provider::OpenAi),
            schema(json!({"description": "How sure.", "maximum": 1}), diff)
        );
    }
}
