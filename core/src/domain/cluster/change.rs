//! An exact change to one Kubernetes object.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use super::object::{at, child, digest, put, text, unescaped};
use super::{ObjectKind, ObjectRef};
use crate::signal::is_secret_name;

const HIDDEN: &str = "[hidden]";
const TEMPLATE: &str = "/spec/template";
/// The one key of an object that stands for a value.
const SEAL: &str = "$digest";
/// A variable's value of up to this length, and with no capital or sign, is shown: a number, a switch, a duration.
const MAX_PLAIN_BYTES: usize = 6;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct ClusterChange {
    pub object: ObjectRef,
    edits: Vec<FieldEdit>,
    pub precondition: Precondition,
    /// The kind of autoscaler that would own these fields.
    pub yields_to: Option<ObjectKind>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Precondition {
    /// The object's spec still has this digest.
    SpecIs(String),
    /// The edited fields still hold what they are edited from.
    FieldsHold,
}

/// Null stands for absent.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
struct FieldEdit {
    pointer: String,
    /// The pointer with names for its indexes: `spec.template.spec.containers[app].image`.
    field: String,
    before: Json,
    after: Json,
}

/// The planned value of a field is in no revision any more.
#[derive(Debug, thiserror::Error)]
#[error("{field}")]
pub struct LostValue {
    pub field: String,
}

impl ClusterChange {
    /// The fewest edits that give `before` the spec and the annotations of `after`.
    pub fn between(object: ObjectRef, before: &Json, after: &Json) -> ClusterChange {
        let mut edits = Vec::new();
        for pointer in ["/spec", "/metadata/annotations"] {
            compare(before, after, pointer.into(), &mut edits);
        }
        ClusterChange { object, edits, precondition: Precondition::FieldsHold, yields_to: None }
    }

    /// What takes it back. `after` is the API server's own result, since it rewrites quantities and drops empty maps.
    pub fn undo(&self, before: &Json, after: &Json) -> ClusterChange {
        let within = |inner: &str, outer: &str| format!("{inner}/").starts_with(&format!("{outer}/"));
        let mut undo = ClusterChange::between(self.object.clone(), after, before);
        undo.edits.retain(|back| {
            self.edits.iter().any(|edit| within(&back.pointer, &edit.pointer) || within(&edit.pointer, &back.pointer))
        });
        ClusterChange { yields_to: self.yields_to, ..undo }
    }

    pub fn is_empty(&self) -> bool {
        self.edits.is_empty()
    }

    pub fn replaces_pods(&self) -> bool {
        self.edits.iter().any(|edit| edit.pointer.starts_with(TEMPLATE))
    }

    /// Puts a digest in place of each value of the pod template, any of which may be a secret. The cluster's own
    /// revisions keep the values until they are needed.
    pub fn seal(&mut self, live: &Json) {
        for edit in self.edits.iter_mut().filter(|edit| edit.pointer.starts_with(TEMPLATE) && !edit.is_public()) {
            for value in [&mut edit.before, &mut edit.after].into_iter().filter(|value| !value.is_null()) {
                *value = sealed(value, live);
            }
        }
    }

    pub fn is_sealed(&self) -> bool {
        self.edits.iter().any(|edit| is_seal(&edit.before) || is_seal(&edit.after))
    }

    /// Finds the sealed values again, in the live object or in earlier pod templates.
    pub fn unsealed(&self, live: &Json, templates: &[Json]) -> Result<ClusterChange, LostValue> {
        let mut change = self.clone();
        for edit in &mut change.edits {
            let in_template = edit.pointer.strip_prefix(TEMPLATE).unwrap_or_default();
            let known = || templates.iter().map(|template| at(template, in_template)).chain([at(live, &edit.pointer)]);
            let find = |seal: &Json| known().find(|value| sealed(value, live) == *seal).cloned();
            // One that is not found is not the live one, so the field has moved.
            if let Some(before) = is_seal(&edit.before).then(|| find(&edit.before)).flatten() {
                edit.before = before;
            }
            if is_seal(&edit.after) {
                edit.after = find(&edit.after).ok_or_else(|| LostValue { field: edit.field.clone() })?;
            }
        }
        Ok(change)
    }

    /// The first edited field that no longer holds in `live` what it is edited from.
    pub fn moved_field(&self, live: &Json) -> Option<&str> {
        let moved = |edit: &&FieldEdit| {
            *at(live, &edit.pointer) != edit.before || field_name(live, &edit.pointer) != edit.field
        };
        self.edits.iter().find(moved).map(|edit| edit.field.as_str())
    }

    /// An RFC 6902 patch, which the API server refuses with 409 unless the object is still at `resource_version`.
    pub fn patch(&self, resource_version: &str) -> Json {
        let edits = self.edits.iter().map(|edit| match (&edit.before, &edit.after) {
            (_, Json::Null) => json!({"op": "remove", "path": edit.pointer}),
            (Json::Null, value) => json!({"op": "add", "path": edit.pointer, "value": value}),
            (_, value) => json!({"op": "replace", "path": edit.pointer, "value": value}),
        });
        edits
            .chain([json!({"op": "replace", "path": "/metadata/resourceVersion", "value": resource_version})])
            .collect()
    }

    pub fn apply_to(&self, object: &mut Json) {
        for edit in &self.edits {
            put(object, &edit.pointer, edit.after.clone());
        }
    }

    /// Any value may hold a secret, and only what makes the change needs them.
    pub fn hide_values(&mut self) {
        let values = self.edits.iter_mut().flat_map(|edit| [&mut edit.before, &mut edit.after]);
        for value in values.filter(|value| !value.is_null()) {
            *value = HIDDEN.into();
        }
    }

    pub fn preview(&self) -> String {
        let mut lines = vec![format!("patch {}", self.object)];
        for FieldEdit { field, before, after, .. } in &self.edits {
            let variable = field.strip_suffix("].value").and_then(|it| it.rsplit_once('[')).map(|(_, name)| name);
            let shown = |value: &Json| match value {
                Json::Null => "(none)".to_string(),
                _ if is_seal(value) || variable.is_some_and(|name| !may_show(name, value)) => HIDDEN.to_string(),
                Json::String(text) => text.escape_debug().to_string(),
                other => without_secrets(other.clone()).to_string(),
            };
            lines.push(format!("  {field}: {} → {}", shown(before), shown(after)));
        }
        lines.join("\n")
    }
}

impl FieldEdit {
    fn is_public(&self) -> bool {
        self.pointer.ends_with("/image") || self.pointer.contains("/resources/")
    }
}

/// The object's id is stored nowhere else, so a short value cannot be guessed from its digest.
fn sealed(value: &Json, live: &Json) -> Json {
    json!({SEAL: digest(json!([at(live, "/metadata/uid"), value]))})
}

fn is_seal(value: &Json) -> bool {
    value.get(SEAL).is_some()
}

/// A variable of any name may hold a secret.
fn may_show(name: &str, value: &Json) -> bool {
    let is_plain = |text: &str| {
        text.len() <= MAX_PLAIN_BYTES && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'.'))
    };
    !is_secret_name(name) && value.as_str().is_none_or(is_plain)
}

/// serde_json's own depth limit bounds the recursion.
fn compare(before: &Json, after: &Json, pointer: String, edits: &mut Vec<FieldEdit>) {
    let steps: BTreeSet<String> = match (at(before, &pointer), at(after, &pointer)) {
        (old, new) if old == new => return,
        (Json::Object(old), Json::Object(new)) => old.keys().chain(new.keys()).cloned().collect(),
        (Json::Array(old), Json::Array(new))
            if old.iter().all(Json::is_object) && old.iter().map(item_name).eq(new.iter().map(item_name)) =>
        {
            (0..old.len()).map(|index| index.to_string()).collect()
        }
        (old, new) => {
            let field = field_name(before, &pointer);
            edits.push(FieldEdit { pointer, field, before: old.clone(), after: new.clone() });
            return;
        }
    };
    for step in steps {
        compare(before, after, child(&pointer, &step), edits);
    }
}

fn item_name(item: &Json) -> Option<&str> {
    item["name"].as_str().or(item["destination"]["subset"].as_str())
}

fn field_name(object: &Json, pointer: &str) -> String {
    let mut name = String::new();
    let mut here = object;
    for step in pointer.split('/').skip(1) {
        let inner = at(here, &format!("/{step}"));
        name += &if here.is_array() {
            format!("[{}]", item_name(inner).unwrap_or(step))
        } else {
            format!(".{}", unescaped(step))
        };
        here = inner;
    }
    name.trim_start_matches('.').into()
}

/// An environment variable's name and value are separate fields, which redaction of text would not connect.
fn without_secrets(json: Json) -> Json {
    let is_secret = json["name"].is_string() && !may_show(text(&json, "/name"), &json["value"]);
    let clean = |(key, value): (String, Json)| {
        let value = if is_secret && key == "value" { HIDDEN.into() } else { without_secrets(value) };
        (key, value)
    };
    match json {
        Json::Array(items) => items.into_iter().map(without_secrets).collect(),
        Json::Object(fields) => Json::Object(fields.into_iter().map(clean).collect()),
        other => other,
    }
}
