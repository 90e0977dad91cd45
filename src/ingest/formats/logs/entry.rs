//! What a log line says, before it is a Signal.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::{Map, Value as Json};

use crate::signal::{Kind, Level, ServiceId, Signal, Time};

/// An object under a longer key stays whole, so that long keys cannot multiply a line's size.
const MAX_PREFIX_BYTES: usize = 128;
const TRACE_ID_KEYS: [&str; 3] = ["trace_id", "@tr", "otelTraceID"];
const SPAN_ID_KEYS: [&str; 3] = ["span_id", "@sp", "otelSpanID"];
/// The fields that tell one writer's lines from another's in a shared stream.
const WRITER_KEYS: [&str; 11] = [
    "stream",
    "process.pid",
    "host",
    "host.name",
    "file",
    "container_id",
    "container.name",
    "kubernetes.pod_name",
    "kubernetes.container_name",
    "service",
    "app",
];

/// Loggers differ in letter case and in what joins two words: `logLevel`, `log_level`, `log.level`.
pub fn is_same_key(one: &str, other: &str) -> bool {
    let letters = |key| str::bytes(key).filter(|byte| !b"_-.".contains(byte)).map(|byte| byte.to_ascii_lowercase());
    letters(one).eq(letters(other))
}

/// A list, since a line has few fields and is asked for many. Of two with one key, the later counts.
#[derive(Default)]
pub struct Fields(Vec<(String, Json)>);

impl Fields {
    /// Nested objects become dotted keys.
    pub fn from_object(object: Map<String, Json>) -> Fields {
        let mut fields = Fields(Vec::with_capacity(object.len()));
        for (key, value) in object {
            fields.flatten(key, value);
        }
        fields
    }

    fn flatten(&mut self, key: String, value: Json) {
        match value {
            Json::Null => {}
            Json::Object(object) if key.len() <= MAX_PREFIX_BYTES => {
                for (name, inner) in object {
                    self.flatten(format!("{key}.{name}"), inner);
                }
            }
            value => self.0.push((key, value)),
        }
    }

    pub fn set(&mut self, key: &str, value: impl Into<Json>) {
        self.0.push((key.into(), value.into()));
    }

    /// Sets the text, unless it is empty or the dash that syslog and access logs write for "none".
    pub fn set_given(&mut self, key: &str, text: &str) {
        if !matches!(text, "" | "-") {
            self.set(key, text);
        }
    }

    pub fn append(&mut self, mut later: Fields) {
        self.0.append(&mut later.0);
    }

    pub fn get(&self, key: &str) -> Option<&Json> {
        self.0.iter().rfind(|field| field.0 == key).map(|field| &field.1)
    }

    pub fn has(&self, key: &str) -> bool {
        self.get(key).is_some()
    }

    pub fn text(&self, key: &str) -> Option<&str> {
        self.get(key)?.as_str()
    }

    /// The first of these fields, however spelled, that `read` can read; and where it stands.
    fn locate<'f, T>(&'f self, keys: &[&str], read: impl Fn(&'f Json) -> Option<T>) -> Option<(usize, T)> {
        keys.iter().find_map(|key| {
            let index = self.0.iter().rposition(|field| is_same_key(&field.0, key))?;
            Some((index, read(&self.0[index].1)?))
        })
    }

    pub fn find<'f, T>(&'f self, keys: &[&str], read: impl Fn(&'f Json) -> Option<T>) -> Option<T> {
        self.locate(keys, read).map(|(_, found)| found)
    }

    /// Finds it, and removes it.
    pub fn take<T>(&mut self, keys: &[&str], read: impl Fn(&Json) -> Option<T>) -> Option<T> {
        let (index, found) = self.locate(keys, read)?;
        self.0.remove(index);
        Some(found)
    }

    fn take_id(&mut self, keys: &[&str], bytes: usize) -> Vec<u8> {
        let read = |value: &Json| hex::decode(value.as_str().filter(|text| text.len() == bytes * 2)?).ok();
        self.take(keys, read).unwrap_or_default()
    }
}

#[derive(Default)]
pub struct Entry {
    pub time: Time,
    pub level: Option<Level>,
    pub body: String,
    pub fields: Fields,
    /// Syslog's tag or the journal's unit: a better name for the service than its host's.
    pub program: String,
    pub truncated: bool,
}

impl Entry {
    pub fn of(body: impl Into<String>) -> Entry {
        Entry { body: body.into(), ..Entry::default() }
    }

    /// Equal for lines from one process and stream.
    pub fn writer(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        self.program.hash(&mut hasher);
        for value in WRITER_KEYS.iter().filter_map(|key| self.fields.get(key)) {
            value.hash(&mut hasher);
        }
        hasher.finish()
    }

    /// `fallback` goes before the name of a host, which is no service.
    fn service_id(&self, fallback: &str) -> ServiceId {
        let program = if self.program.is_empty() { fallback } else { &self.program };
        // Most lines have no text left in their fields, and need not be asked for each label.
        if !self.fields.0.iter().any(|(_, value)| value.is_string()) {
            return ServiceId::named(program);
        }
        ServiceId::from_labels(|key| match key {
            "host" | "hostname" | "host.name" if !program.is_empty() => Some(program),
            _ => self.fields.text(key).or_else(|| self.fields.text(vector_spelling(key)?)),
        })
    }

    pub fn into_signal(mut self, source: &str, service: &str, fallback: &str) -> Signal {
        let id = self.service_id(fallback);
        if self.truncated {
            self.fields.set("log.truncated", true);
        }
        let trace_id = self.fields.take_id(&TRACE_ID_KEYS, 16);
        let span_id = self.fields.take_id(&SPAN_ID_KEYS, 8);
        Signal {
            time: self.time,
            service: if service.is_empty() { id.name } else { service.into() },
            environment: id.place.environment,
            cluster: id.place.cluster,
            namespace: id.place.namespace,
            level: self.level.unwrap_or_default(),
            body: self.body,
            trace_id,
            span_id,
            attributes: self.fields.0.into_iter().collect(),
            ..Signal::new(Kind::Log, source)
        }
    }
}

fn vector_spelling(label: &str) -> Option<&'static str> {
    match label {
        "kubernetes.labels.app.kubernetes.io/name" => Some("kubernetes.pod_labels.app.kubernetes.io/name"),
        "kubernetes.labels.app" => Some("kubernetes.pod_labels.app"),
        _ => None,
    }
}
