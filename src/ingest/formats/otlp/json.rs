//! Rewrites OTLP JSON as protobuf while it is parsed. Only the fields that Sentinel reads are known;
//! the rest are skipped, as the specification asks.

use std::fmt;

use base64::alphabet;
use base64::engine::{DecodePaddingMode, Engine, GeneralPurpose, GeneralPurposeConfig};
use serde::de::{self, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::Rejected;
use crate::signal::wire::{put_bytes, put_fixed64, put_message, put_varint};
use crate::signal::{clip, without_bom};
use Type::*;

/// A message's fields: name in camel case, number and type. Any of them may be repeated.
struct Schema(&'static [(&'static str, u64, Type)]);

#[derive(Clone, Copy)]
enum Type {
    Message(&'static Schema),
    Text,
    Hex,
    Base64,
    Varint,
    Zigzag,
    Fixed64,
    Double,
    /// The names, from 0, without their prefix.
    Enum(&'static [&'static str]),
}

const TEMPORALITY: Type = Enum(&["UNSPECIFIED", "DELTA", "CUMULATIVE"]);
const SPAN_KIND: Type = Enum(&["UNSPECIFIED", "INTERNAL", "SERVER", "CLIENT", "PRODUCER", "CONSUMER"]);
const SEVERITY: Type = Enum(&[
    "UNSPECIFIED",
    "TRACE",
    "TRACE2",
    "TRACE3",
    "TRACE4",
    "DEBUG",
    "DEBUG2",
    "DEBUG3",
    "DEBUG4",
    "INFO",
    "INFO2",
    "INFO3",
    "INFO4",
    "WARN",
    "WARN2",
    "WARN3",
    "WARN4",
    "ERROR",
    "ERROR2",
    "ERROR3",
    "ERROR4",
    "FATAL",
    "FATAL2",
    "FATAL3",
    "FATAL4",
]);

/// The three requests in one; the numbers, modulo 3, are the reader's index of kinds.
static REQUEST: Schema = Schema(&[
    ("resourceLogs", 3, Message(&RESOURCE_LOGS)),
    ("resourceMetrics", 1, Message(&RESOURCE_METRICS)),
    ("resourceSpans", 2, Message(&RESOURCE_SPANS)),
]);
static RESOURCE: Schema = Schema(&[("attributes", 1, Message(&KEY_VALUE))]);
static KEY_VALUE: Schema = Schema(&[("key", 1, Text), ("value", 2, Message(&ANY_VALUE))]);
static ARRAY: Schema = Schema(&[("values", 1, Message(&ANY_VALUE))]);
static MAP: Schema = Schema(&[("values", 1, Message(&KEY_VALUE))]);
static ANY_VALUE: Schema = Schema(&[
    ("stringValue", 1, Text),
    ("boolValue", 2, Varint),
    ("intValue", 3, Varint),
    ("doubleValue", 4, Double),
    ("arrayValue", 5, Message(&ARRAY)),
    ("kvlistValue", 6, Message(&MAP)),
    ("bytesValue", 7, Base64),
]);

static RESOURCE_LOGS: Schema = Schema(&[("resource", 1, Message(&RESOURCE)), ("scopeLogs", 2, Message(&SCOPE_LOGS))]);
static SCOPE_LOGS: Schema = Schema(&[("logRecords", 2, Message(&LOG_RECORD))]);
static LOG_RECORD: Schema = Schema(&[
    ("timeUnixNano", 1, Fixed64),
    ("observedTimeUnixNano", 11, Fixed64),
    ("severityNumber", 2, SEVERITY),
    ("severityText", 3, Text),
    ("body", 5, Message(&ANY_VALUE)),
    ("attributes", 6, Message(&KEY_VALUE)),
    ("traceId", 9, Hex),
    ("spanId", 10, Hex),
    ("eventName", 12, Text),
]);

static RESOURCE_SPANS: Schema =
    Schema(&[("resource", 1, Message(&RESOURCE)), ("scopeSpans", 2, Message(&SCOPE_SPANS))]);
static SCOPE_SPANS: Schema = Schema(&[("spans", 2, Message(&SPAN))]);
static SPAN_EVENT: Schema = Schema(&[("name", 2, Text), ("attributes", 3, Message(&KEY_VALUE))]);
static SPAN_LINK: Schema = Schema(&[("traceId", 1, Hex), ("spanId", 2, Hex)]);
static STATUS: Schema = Schema(&[("message", 2, Text), ("code", 3, Enum(&["UNSET", "OK", "ERROR"]))]);
static SPAN: Schema = Schema(&[
    ("traceId", 1, Hex),
    ("spanId", 2, Hex),
    ("traceState", 3, Text),
    ("parentSpanId", 4, Hex),
    ("name", 5, Text),
    ("kind", 6, SPAN_KIND),
    ("startTimeUnixNano", 7, Fixed64),
    ("endTimeUnixNano", 8, Fixed64),
    ("attributes", 9, Message(&KEY_VALUE)),
    ("events", 11, Message(&SPAN_EVENT)),
    ("links", 13, Message(&SPAN_LINK)),
    ("status", 15, Message(&STATUS)),
]);

static RESOURCE_METRICS: Schema =
    Schema(&[("resource", 1, Message(&RESOURCE)), ("scopeMetrics", 2, Message(&SCOPE_METRICS))]);
static SCOPE_METRICS: Schema = Schema(&[("metrics", 2, Message(&METRIC))]);
static METRIC: Schema = Schema(&[
    ("name", 1, Text),
    ("unit", 3, Text),
    ("gauge", 5, Message(&NUMBERS)),
    ("sum", 7, Message(&NUMBERS)),
    ("histogram", 9, Message(&HISTOGRAM)),
    ("exponentialHistogram", 10, Message(&EXPONENTIAL)),
    ("summary", 11, Message(&SUMMARY)),
]);
static NUMBERS: Schema = Schema(&[
    ("dataPoints", 1, Message(&NUMBER_POINT)),
    ("aggregationTemporality", 2, TEMPORALITY),
    ("isMonotonic", 3, Varint),
]);
static HISTOGRAM: Schema =
    Schema(&[("dataPoints", 1, Message(&HISTOGRAM_POINT)), ("aggregationTemporality", 2, TEMPORALITY)]);
static EXPONENTIAL: Schema =
    Schema(&[("dataPoints", 1, Message(&EXPONENTIAL_POINT)), ("aggregationTemporality", 2, TEMPORALITY)]);
static SUMMARY: Schema = Schema(&[("dataPoints", 1, Message(&SUMMARY_POINT))]);
static BUCKETS: Schema = Schema(&[("offset", 1, Zigzag), ("bucketCounts", 2, Varint)]);
static QUANTILE: Schema = Schema(&[("quantile", 1, Double), ("value", 2, Double)]);

macro_rules! point {
    ($($field:expr),*) => { Schema(&[("timeUnixNano", 3, Fixed64), ("startTimeUnixNano", 2, Fixed64), $($field),*]) };
}
static NUMBER_POINT: Schema = point![
    ("asDouble", 4, Double),
    ("asInt", 6, Fixed64),
    ("attributes", 7, Message(&KEY_VALUE)),
    ("flags", 8, Varint)
];
static HISTOGRAM_POINT: Schema = point![
    ("count", 4, Fixed64),
    ("sum", 5, Double),
    ("bucketCounts", 6, Fixed64),
    ("explicitBounds", 7, Double),
    ("attributes", 9, Message(&KEY_VALUE)),
    ("flags", 10, Varint)
];
static EXPONENTIAL_POINT: Schema = point![
    ("attributes", 1, Message(&KEY_VALUE)),
    ("count", 4, Fixed64),
    ("sum", 5, Double),
    ("scale", 6, Zigzag),
    ("zeroCount", 7, Fixed64),
    ("positive", 8, Message(&BUCKETS)),
    ("negative", 9, Message(&BUCKETS)),
    ("flags", 10, Varint)
];
static SUMMARY_POINT: Schema = point![
    ("count", 4, Fixed64),
    ("sum", 5, Double),
    ("quantileValues", 6, Message(&QUANTILE)),
    ("attributes", 7, Message(&KEY_VALUE)),
    ("flags", 8, Varint)
];

/// One request, or an array of them.
pub fn to_protobuf(json: &[u8], rejected: &mut Rejected) -> Result<Vec<u8>, super::Error> {
    let json = String::from_utf8_lossy(without_bom(json));
    match rewrite(&json, None) {
        // To take each record apart costs a second pass, so only a request that needs it pays for that.
        Err(super::Error::Json(error)) if error.is_data() => rewrite(&json, Some(rejected)),
        done => done,
    }
}

fn rewrite(json: &str, rejected: Option<&mut Rejected>) -> Result<Vec<u8>, super::Error> {
    let mut out = Vec::with_capacity(json.len() / 2);
    if json.trim().is_empty() {
        return Ok(out);
    }
    let mut deserializer = serde_json::Deserializer::from_str(json);
    let is_foreign = Rewrite { name: "a request", number: 0, kind: Message(&REQUEST), out: &mut out, rejected }
        .deserialize(&mut deserializer)?;
    deserializer.end()?;
    if is_foreign { Err(super::Error::Foreign) } else { Ok(out) }
}

/// Writes one JSON value as the field `number`, or with number 0 as the whole message. Its result
/// says whether the value was an object with only unknown keys.
struct Rewrite<'o> {
    name: &'static str,
    number: u64,
    kind: Type,
    out: &'o mut Vec<u8>,
    /// Where a record that cannot be read goes. With none, it fails the request.
    rejected: Option<&'o mut Rejected>,
}

impl<'de> DeserializeSeed<'de> for Rewrite<'_> {
    type Value = bool;
    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<bool, D::Error> {
        if matches!(self.kind, Text) {
            deserializer.deserialize_option(self)
        } else {
            deserializer.deserialize_any(self)
        }
    }
}

impl Rewrite<'_> {
    fn wrong<E: de::Error>(&self, value: impl fmt::Display) -> E {
        E::custom(format!(
            "{} cannot be `{}`",
            self.name,
            value.to_string().split_whitespace().next().filter(|word| word.len() <= 64).unwrap_or("…")
        ))
    }

    fn integer<E: de::Error>(self, value: i128) -> Result<bool, E> {
        match self.kind {
            _ if value < i64::MIN.into() || value > u64::MAX.into() => return Err(self.wrong(value)),
            Varint | Enum(_) => put_varint(self.out, self.number, value as u64),
            Zigzag => put_varint(self.out, self.number, ((value << 1) ^ (value >> 127)) as u64),
            Fixed64 => put_fixed64(self.out, self.number, value as u64),
            Double => put_fixed64(self.out, self.number, (value as f64).to_bits()),
            _ => return Err(self.wrong(value)),
        }
        Ok(false)
    }
}

impl<'de> Visitor<'de> for Rewrite<'_> {
    type Value = bool;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "a value for {}", self.name)
    }

    fn visit_unit<E: de::Error>(self) -> Result<bool, E> {
        Ok(self.number == 0)
    }

    fn visit_none<E: de::Error>(self) -> Result<bool, E> {
        Ok(false)
    }

    /// Text is read as bytes: JavaScript cuts a long one inside a surrogate pair, which no `str` can hold.
    fn visit_some<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<bool, D::Error> {
        deserializer.deserialize_bytes(self)
    }

    fn visit_bytes<E: de::Error>(self, text: &[u8]) -> Result<bool, E> {
        put_bytes(self.out, self.number, text);
        Ok(false)
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> Result<bool, E> {
        if matches!(self.kind, Varint) { self.integer(value.into()) } else { Err(self.wrong(value)) }
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<bool, E> {
        self.integer(value.into())
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<bool, E> {
        self.integer(value.into())
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<bool, E> {
        match self.kind {
            Double => put_fixed64(self.out, self.number, value.to_bits()),
            _ if value.fract() == 0.0 => return self.integer(value as i128),
            _ => return Err(self.wrong(value)),
        }
        Ok(false)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<bool, E> {
        const ANY_PADDING: GeneralPurposeConfig =
            GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent);
        const BASE64: GeneralPurpose = GeneralPurpose::new(&alphabet::STANDARD, ANY_PADDING);
        let bytes = match self.kind {
            // A record is worth more than its link to a trace.
            Hex => Some(hex::decode(text).unwrap_or_default()),
            Base64 => BASE64.decode(text.replace('-', "+").replace('_', "/")).ok(),
            Message(_) => None,
            Enum(names) if !text.starts_with(|c: char| c.is_ascii_digit()) => {
                let word = text.rsplit('_').next().unwrap_or_default();
                return self.integer(names.iter().position(|name| name.eq_ignore_ascii_case(word)).unwrap_or_default() as i128);
            }
            _ => match (text.parse(), text.parse()) {
                (Ok(integer), _) if !matches!(self.kind, Double) => return self.integer(integer),
                (_, Ok(number)) => return self.visit_f64(number),
                _ => None,
            },
        };
        let bytes = bytes.ok_or_else(|| self.wrong(clip(text, 100)))?;
        put_bytes(self.out, self.number, &bytes);
        Ok(false)
    }

    fn visit_seq<S: SeqAccess<'de>>(self, mut items: S) -> Result<bool, S::Error> {
        let Rewrite { name, number, kind, out, mut rejected } = self;
        if let Some(rejected) = &mut rejected
            && ["logRecords", "spans", "dataPoints"].contains(&name)
        {
            while let Some(record) = items.next_element::<&RawValue>()? {
                let length = out.len();
                let mut record = serde_json::Deserializer::from_str(record.get());
                if let Err(error) = (Rewrite { name, number, kind, out, rejected: None }).deserialize(&mut record) {
                    out.truncate(length);
                    rejected.add(error.into());
                }
            }
            return Ok(false);
        }
        let mut any_foreign = false;
        while let Some(is_foreign) =
            items.next_element_seed(Rewrite { name, number, kind, out, rejected: rejected.as_deref_mut() })?
        {
            any_foreign |= is_foreign;
        }
        Ok(any_foreign)
    }

    fn visit_map<M: MapAccess<'de>>(mut self, mut entries: M) -> Result<bool, M::Error> {
        let Message(schema) = self.kind else { return Err(self.wrong("{…}")) };
        let mut write = |out: &mut Vec<u8>| {
            let (mut known, mut unknown) = (false, false);
            while let Some(field) = entries.next_key_seed(Lookup(schema))? {
                known |= field.is_some();
                unknown |= field.is_none();
                match field {
                    Some(&(name, number, kind)) => {
                        entries.next_value_seed(Rewrite {
                            name,
                            number,
                            kind,
                            out,
                            rejected: self.rejected.as_deref_mut(),
                        })?;
                    }
                    None => drop(entries.next_value::<IgnoredAny>()?),
                }
            }
            Ok(unknown && !known)
        };
        if self.number == 0 { write(self.out) } else { put_message(self.out, self.number, write) }
    }
}

/// Finds a key's field, whether it is written in camel case or snake case.
struct Lookup(&'static Schema);

impl<'de> DeserializeSeed<'de> for Lookup {
    type Value = Option<&'static (&'static str, u64, Type)>;
    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<Self::Value, D::Error> {
        deserializer.deserialize_str(self)
    }
}

impl Visitor<'_> for Lookup {
    type Value = Option<&'static (&'static str, u64, Type)>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a field's name")
    }

    fn visit_str<E>(self, key: &str) -> Result<Self::Value, E> {
        let letters = || key.bytes().filter(|byte| *byte != b'_').map(|byte| byte.to_ascii_lowercase());
        let loosely = |field: &&(&str, u64, Type)| letters().eq(field.0.bytes().map(|byte| byte.to_ascii_lowercase()));
        Ok(self.0.0.iter().find(|field| field.0 == key).or_else(|| self.0.0.iter().find(loosely)))
    }
}
