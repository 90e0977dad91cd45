//! Every Event, from its JSON Schema.

use serde_json::Value as Json;

use super::{code_list, table};
use crate::api::openapi;

const INTRODUCTION: &str = "An Event has the same bytes in the audit log, on NATS and in the admin API. Fields are only \
    ever added, so an older entry may lack some. A field marked `?` may be left out. `sentinel generate event-schema` \
    prints the JSON Schema.\n\nEvery Event has a `type`, which is a heading below, the `data` of that type, and these:";

pub fn text() -> String {
    let schema = openapi::event_schema();
    let mut text = format!("{INTRODUCTION}\n\n{}", fields(&schema, &schema));
    for event in schema["oneOf"].as_array().into_iter().flatten() {
        let name = event["properties"]["type"]["const"].as_str().unwrap_or_default();
        let data = resolve(&event["properties"]["data"], &schema);
        text += &format!("## {name}\n\n{}\n\n{}", description(event), fields(data, &schema));
    }
    text += "## Objects within Events\n\n";
    let is_a_field = |name: &str| text.contains(&format!("[{name}]"));
    let objects = schema["$defs"].as_object().into_iter().flatten().filter(|(_, it)| it["type"] == "object");
    let sections: Vec<_> = objects.map(|(name, object)| (name, fields(object, &schema))).collect();
    let is_nested = |name: &str| sections.iter().any(|(_, fields)| fields.contains(&format!("[{name}]")));
    let used = sections.iter().filter(|(name, _)| is_a_field(name) || is_nested(name));
    let used: String = used.map(|(name, fields)| format!("### {name}\n\n{fields}")).collect();
    text + &used
}

fn description(schema: &Json) -> String {
    schema["description"].as_str().unwrap_or_default().replace('\n', " ")
}

fn referred_name(schema: &Json) -> Option<&str> {
    schema["$ref"].as_str()?.strip_prefix("#/$defs/")
}

fn resolve<'a>(schema: &'a Json, root: &'a Json) -> &'a Json {
    referred_name(schema).map_or(schema, |name| &root["$defs"][name])
}

fn fields(object: &Json, root: &Json) -> String {
    let is_required = |name: &str| object["required"].as_array().is_some_and(|all| all.iter().any(|it| it == name));
    let row = |(name, field): (&String, &Json)| {
        [format!("`{name}`{}", if is_required(name) { "" } else { "?" }), type_of(field, root), description(field)]
    };
    table(["Field", "Type", "Meaning"], object["properties"].as_object().into_iter().flatten().map(row))
}

fn type_of(schema: &Json, root: &Json) -> String {
    let resolved = resolve(schema, root);
    if let Some(name) = referred_name(schema).filter(|_| resolved["type"] == "object") {
        return format!("[{name}](#{})", name.to_lowercase());
    }
    if let Some(words) = resolved["enum"].as_array() {
        return code_list(words.iter().filter_map(Json::as_str));
    }
    if let Some(choices) = resolved["anyOf"].as_array() {
        return choices.iter().map(|choice| type_of(choice, root)).collect::<Vec<_>>().join(" or ");
    }
    match &resolved["type"] {
        Json::String(name) if name == "array" => format!("list of {}", type_of(&resolved["items"], root)),
        Json::String(_) if resolved["format"] == "date-time" => "RFC 3339 time".into(),
        Json::String(name) => name.clone(),
        Json::Array(names) => names.iter().filter_map(Json::as_str).collect::<Vec<_>>().join(" or "),
        _ => "any".into(),
    }
}
