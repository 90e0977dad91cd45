//! A Signal that owns its text: the JSON form, and what the slower sources build.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::{Attribute, Batch, Kind, Level, MetricType, Place, Record, SpanKind, Time, Value};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Signal {
    /// Unset means "when it was received".
    #[serde(default)]
    pub time: Time,
    pub kind: Kind,
    #[serde(default)]
    pub source: String,
    #[serde(default)]
    pub service: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub environment: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub cluster: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    #[serde(default)]
    pub level: Level,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub name: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub body: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub value: Option<f64>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub unit: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub metric_type: MetricType,
    #[serde(default, skip_serializing_if = "Time::is_unset")]
    pub start_time: Time,
    #[serde(default, skip_serializing_if = "is_default")]
    pub count: f64,
    /// Upper bounds, each with the count in that bucket alone. `None` has no upper bound.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub buckets: Vec<(Option<f64>, f64)>,
    #[serde(default, with = "hex", skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "String")]
    pub trace_id: Vec<u8>,
    #[serde(default, with = "hex", skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "String")]
    pub span_id: Vec<u8>,
    #[serde(default, with = "hex", skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "String")]
    pub parent_span_id: Vec<u8>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub span_kind: SpanKind,
    /// On the way in, objects are flattened to dotted keys, arrays become JSON text, and nulls go.
    #[serde(default)]
    pub attributes: BTreeMap<String, Json>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Signal {
    pub fn new(kind: Kind, source: &str) -> Signal {
        Signal { kind, source: source.into(), ..Signal::default() }
    }

    pub fn body(self, body: impl Into<String>) -> Signal {
        Signal { body: body.into(), ..self }
    }

    pub fn place(&self) -> Place {
        Place::new(&self.environment, &self.cluster, &self.namespace)
    }

    /// Takes each part that `place` states, and keeps the others.
    pub fn locate(&mut self, place: &Place) {
        for (own, given) in
            [&mut self.environment, &mut self.cluster, &mut self.namespace].into_iter().zip(place.values())
        {
            if !given.is_empty() {
                given.clone_into(own);
            }
        }
    }

    pub fn located(mut self, place: &Place) -> Signal {
        self.locate(place);
        self
    }

    /// Sets an attribute, unless the value is null or empty text.
    pub fn attribute(mut self, key: &str, value: impl Into<Json>) -> Signal {
        let value = value.into();
        if !value.is_null() && value != "" {
            self.attributes.insert(key.into(), value);
        }
        self
    }

    /// The readable Signals of a batch, each with the resource's attributes under its own.
    pub fn all_in(batch: &Batch) -> Vec<Signal> {
        batch.records().flatten().map(|record| Signal::from_record(batch, &record)).collect()
    }

    pub fn from_record(batch: &Batch, record: &Record) -> Signal {
        let resource = batch.resource.iter().filter(|(key, _)| *key != "service.name");
        Signal {
            time: record.time,
            kind: batch.kind,
            source: batch.source.into(),
            service: batch.service.into(),
            environment: batch.environment.into(),
            cluster: batch.cluster.into(),
            namespace: batch.namespace.into(),
            level: record.level,
            name: record.name.into(),
            body: record.body.into(),
            value: record.value.filter(|value| value.is_finite()),
            unit: record.unit.into(),
            metric_type: record.metric_type,
            start_time: record.start,
            count: record.count,
            buckets: record.bucket_pairs().map(|(bound, count)| (bound.is_finite().then_some(bound), count)).collect(),
            trace_id: record.trace_id.into(),
            span_id: record.span_id.into(),
            parent_span_id: record.parent_span_id.into(),
            span_kind: record.span_kind,
            attributes: resource
                .chain(record.attributes.iter())
                .map(|(key, value)| (key.into(), value.into()))
                .collect(),
        }
    }

    pub fn with_record(&self, take: impl FnOnce(&Record, &[Attribute])) {
        let mut buckets = Vec::new();
        for (bound, count) in &self.buckets {
            Record::pack_bucket(&mut buckets, bound.unwrap_or(f64::INFINITY), *count);
        }
        let mut attributes = Vec::with_capacity(self.attributes.len());
        for (key, value) in &self.attributes {
            flatten(key.into(), value, &mut attributes);
        }
        let record = Record {
            time: self.time,
            level: self.level,
            name: &self.name,
            body: &self.body,
            value: self.value,
            attributes: Default::default(),
            trace_id: &self.trace_id,
            span_id: &self.span_id,
            parent_span_id: &self.parent_span_id,
            span_kind: self.span_kind,
            metric_type: self.metric_type,
            unit: &self.unit,
            start: self.start_time,
            count: self.count,
            buckets: &buckets,
        };
        take(&record, &attributes);
    }
}

/// serde_json's own depth limit bounds the recursion.
fn flatten<'a>(key: Cow<'a, str>, json: &'a Json, out: &mut Vec<Attribute<'a>>) {
    let value = match json {
        Json::Null => return,
        Json::Object(fields) => {
            let prefix = super::clip(&key, 256);
            for (name, inner) in fields {
                flatten(format!("{prefix}.{name}").into(), inner, out);
            }
            return;
        }
        Json::Bool(flag) => Value::Flag(*flag),
        Json::Number(number) => {
            number.as_i64().map_or_else(|| Value::Number(number.as_f64().unwrap_or(f64::NAN)), Value::Integer)
        }
        Json::String(text) => Value::Text(text.into()),
        Json::Array(_) => Value::Text(json.to_string().into()),
    };
    out.push((key, value));
}
