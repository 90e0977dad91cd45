//! Settings before they have types. Serde stops at the first mistake, so each one found is taken
//! out of the tree and it is read again.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use config::{Map, Value, ValueKind};
use serde::de::DeserializeOwned;
use serde_path_to_error::Segment;

use crate::domain::{Problems, Secret, nearest};
use crate::signal::is_secret_name;

const MAX_MISTAKES: usize = 100;
/// Tables whose keys are the user's own, and mean nothing to Sentinel.
const FREE_FORM: [&str; 5] = ["labels", "where", "params", "body", "arguments"];
/// The keys that can be given as `KEY_file`.
const IN_FILES: [&str; 5] = ["secret", "token", "password", "api_key", "url"];

/// From a setting's name and its file.
pub type ReadSecret<'a> = &'a dyn Fn(&str, &Path) -> anyhow::Result<String>;

type Table = Map<String, Value>;

#[derive(Default)]
pub struct Tree {
    root: Table,
    /// The tables from which a mistake was taken out.
    mended: BTreeSet<String>,
}

fn table(value: &mut Value) -> Option<&mut Table> {
    if let ValueKind::Table(table) = &mut value.kind { Some(table) } else { None }
}

fn is_table(value: &Value) -> bool {
    matches!(value.kind, ValueKind::Table(_))
}

fn merge(into: &mut Table, from: Table) {
    // A secret and its file are one setting. Tables, such as [tool.purge] and [tool.purge_file], are two.
    for (key, _) in from.iter().filter(|(_, value)| !is_table(value)) {
        into.remove(&key.strip_suffix("_file").map_or(format!("{key}_file"), String::from));
    }
    for (key, value) in from {
        match (into.get_mut(&key).and_then(table), value.kind) {
            (Some(inner), ValueKind::Table(more)) => merge(inner, more),
            (_, kind) => drop(into.insert(key, Value::new(None, kind))),
        }
    }
}

impl Tree {
    pub fn merge(&mut self, value: Value) {
        merge(&mut self.root, value.into_table().unwrap_or_default());
    }

    /// A variable's name cannot hold `-`, so `disk_full` finds an existing `disk-full`.
    pub fn set(&mut self, path: &[&str], value: Value) {
        let mut here = Some(&mut self.root);
        let mut keys = Vec::new();
        for wanted in path {
            let existing = here
                .as_ref()
                .and_then(|here| here.keys().find(|key| key.replace('-', "_").eq_ignore_ascii_case(wanted)));
            let key = existing.map_or_else(|| wanted.to_string(), String::clone);
            here = here.and_then(|here| here.get_mut(&key)).and_then(table);
            keys.push(key);
        }
        self.merge(
            keys.into_iter().rev().fold(value, |value, key| Value::new(None, ValueKind::Table([(key, value)].into()))),
        );
    }

    pub fn names(&mut self, section: &str) -> BTreeSet<String> {
        self.root.get_mut(section).and_then(table).map(|entries| entries.keys().cloned().collect()).unwrap_or_default()
    }

    pub fn fingerprints(&self, named: &[&str]) -> BTreeMap<String, u64> {
        let hash = |value: &Value| {
            let mut json: serde_json::Value = value.clone().try_deserialize().unwrap_or_default();
            json.sort_all_objects();
            xxhash_rust::xxh3::xxh3_64(json.to_string().as_bytes())
        };
        let mut found = BTreeMap::new();
        for (section, value) in &self.root {
            match &value.kind {
                ValueKind::Table(entries) if named.contains(&section.as_str()) => {
                    found.extend(entries.iter().map(|(name, entry)| (format!("{section}.{name}"), hash(entry))));
                }
                _ => drop(found.insert(section.clone(), hash(value))),
            }
        }
        found
    }

    /// Reads each `NAME_file` into `NAME`, and returns every secret.
    pub fn resolve_secrets(&mut self, read: ReadSecret, problems: &mut Problems) -> Vec<Secret> {
        let mut secrets = Vec::new();
        resolve(&mut self.root, "", read, &mut secrets, &mut self.mended, problems);
        secrets
    }

    pub fn deserialize<T: DeserializeOwned + Default>(&mut self, problems: &mut Problems) -> T {
        for _ in 0..MAX_MISTAKES {
            let error = match serde_path_to_error::deserialize(Value::new(None, ValueKind::Table(self.root.clone()))) {
                Ok(settings) => return settings,
                Err(error) => error,
            };
            let key_of = |segment: &Segment| if let Segment::Map { key } = segment { Some(key.clone()) } else { None };
            let path: Vec<String> = error.path().iter().map_while(key_of).collect();
            let message = explain(error.inner());
            if !(message.starts_with("missing") && self.mended.contains(&path.join("."))) {
                problems.add(error.path(), message);
            }
            let Some((last, parents)) = path.split_last() else { break };
            let parent = parents.iter().try_fold(&mut self.root, |here, key| here.get_mut(key).and_then(table));
            if parent.and_then(|parent| parent.remove(last)).is_none() {
                break;
            }
            self.mended.insert(parents.join("."));
        }
        T::default()
    }

    /// Whether a problem is only that an entry lacks what was taken out of it.
    pub fn is_consequence(&self, problem: &str) -> bool {
        problem.split_once(": ").is_some_and(|(key, message)| message.contains("need") && self.mended.contains(key))
    }
}

fn resolve(
    here: &mut Table,
    path: &str,
    read: ReadSecret,
    secrets: &mut Vec<Secret>,
    mended: &mut BTreeSet<String>,
    problems: &mut Problems,
) {
    let holds_secrets = path.ends_with(".env.") || path.ends_with(".headers.");
    let is_secret = |key: &str| {
        (is_secret_name(key) && key != "credentials") || (path, key) == ("redact.", "key")
        // Whoever has a webhook's address can post to it.
        || (key == "url" && (path.starts_with("notify.") || path == "heartbeat."))
    };
    let keys: BTreeSet<String> = here.keys().cloned().collect();
    for key in &keys {
        if let Some(name) = key.strip_suffix("_file")
            && (IN_FILES.contains(&name) || (path, name) == ("redact.", "key") || holds_secrets)
            && !here.get(key).is_some_and(is_table)
            && let Some(file) = here.remove(key).map(|value| value.to_string())
        {
            let problems_before = problems.0.len();
            problems.require(!keys.contains(name), format!("{path}{key}"), format!("cannot go with `{name}`"));
            match read(name, Path::new(&file)) {
                Ok(text) if text.trim().is_empty() => problems.add(format!("{path}{key}"), format!("{file} is empty")),
                Ok(text) => {
                    secrets.push(Secret::new(text.trim().into()));
                    // A tool's address is shown with its placeholders filled.
                    if name == "url" && text.contains('{') {
                        secrets.extend(text.trim().split(['{', '}']).step_by(2).map(|part| Secret::new(part.into())));
                    }
                    here.insert(name.into(), text.trim().into());
                }
                Err(error) => problems.add(format!("{path}{key}"), format!("{error:#}")),
            }
            // A secret that could not be read is not missing as well.
            if problems.0.len() > problems_before
                && let Some(table) = path.strip_suffix('.')
            {
                mended.insert(table.into());
            }
        }
        match here.get_mut(key).map(|value| &mut value.kind) {
            Some(ValueKind::Table(inner)) if !FREE_FORM.contains(&key.as_str()) || path.matches('.').count() < 2 => {
                resolve(inner, &format!("{path}{key}."), read, secrets, mended, problems);
            }
            Some(ValueKind::String(text)) if is_secret(key) => {
                problems.require(!text.trim().is_empty(), format!("{path}{key}"), "must not be empty");
                secrets.push(Secret::new(text.trim_start_matches("Bearer ").into()));
            }
            _ => {}
        }
    }
}

/// Serde's words, with the nearest right name in place of a list of all.
fn explain(error: &config::ConfigError) -> String {
    let message = error.to_string().replace("missing configuration field", "missing");
    let message = message.split(" for key `").next().unwrap_or_default().replace("unknown field", "unknown key");
    let message = message
        .replace("expected a duration", "expected a duration with its unit, such as \"30s\" or \"10m\"")
        .replace("invalid socket address syntax", "expected an IP address and a port, such as 127.0.0.1:4318")
        .replace("expected a sequence", "expected a list in brackets");
    let mut quoted = message.split('`').skip(1).step_by(2);
    match quoted.next().and_then(|word| nearest(word, quoted)) {
        Some(meant) if message.starts_with("unknown") => {
            format!("{}; did you mean `{meant}`?", message.split(", expected").next().unwrap_or_default())
        }
        _ => message,
    }
}
