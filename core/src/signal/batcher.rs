//! The door: redacts Signals, cuts them to size and writes them as `SignalBatch` messages.

use std::borrow::Cow;
use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;

use super::batch::VERSION;
use super::wire::{put_bytes, put_fixed64, put_message, put_varint};
use super::{Attribute, Kind, Place, Record, Redactor, Signal, Time, UNKNOWN_SERVICE, Value, clip, is_secret_name};

const MAX_NAME_BYTES: usize = 256;
const MAX_ID_BYTES: usize = 16;
const MAX_BODY_BYTES: usize = 64 << 10;
const MAX_VALUE_BYTES: usize = 16 << 10;
const MAX_ATTRIBUTES: usize = 128;
const CUT_MARK: &str = " [cut]";

/// A finished `SignalBatch` and what its subject needs.
#[derive(Debug, Clone)]
pub struct Sealed {
    pub kind: Kind,
    pub service: Arc<str>,
    pub signals: usize,
    pub bytes: Bytes,
}

impl Sealed {
    /// What it takes in a `SignalBatches`.
    pub fn joined_len(&self) -> usize {
        1 + prost::length_delimiter_len(self.bytes.len()) + self.bytes.len()
    }

    /// A `SignalBatches`, which [`Batch::all_in`](super::Batch::all_in) reads.
    pub fn join(batches: &[&Sealed]) -> Bytes {
        let mut joined = Vec::with_capacity(batches.iter().map(|batch| batch.joined_len()).sum());
        for batch in batches {
            put_bytes(&mut joined, 1, &batch.bytes);
        }
        joined.into()
    }
}

struct OpenBatch {
    kind: Kind,
    service: Arc<str>,
    header_len: usize,
    signals: usize,
    bytes: Vec<u8>,
}

impl OpenBatch {
    fn seal(&self, bytes: Vec<u8>) -> Sealed {
        Sealed { kind: self.kind, service: self.service.clone(), signals: self.signals, bytes: bytes.into() }
    }
}

pub struct Batcher<'r> {
    encoder: Encoder<'r>,
    received: Time,
    max_message_bytes: usize,
    open: Vec<OpenBatch>,
    by_header: HashMap<Vec<u8>, usize>,
    current: usize,
    sealed: Vec<Sealed>,
    bytes_written: usize,
    all_timed: bool,
    /// The time of the first record, while all have had that same whole second.
    only_second: Option<Time>,
}

impl<'r> Batcher<'r> {
    pub const DEFAULT_MESSAGE_BYTES: usize = 512 << 10;

    pub fn new(redactor: &'r Redactor, received: Time, max_message_bytes: usize) -> Batcher<'r> {
        Batcher {
            // A resource, a body, attributes and buckets must fit one message together.
            encoder: Encoder { redactor: redactor.newest(), part_bytes: MAX_BODY_BYTES.min(max_message_bytes / 6) },
            received,
            max_message_bytes,
            open: Vec::new(),
            by_header: HashMap::default(),
            current: 0,
            sealed: Vec::new(),
            bytes_written: 0,
            all_timed: true,
            only_second: Some(Time::UNSET),
        }
    }

    /// Says whose the next records are.
    pub fn begin(&mut self, kind: Kind, source: &str, service: &str, place: &Place, resource: &[Attribute]) {
        let service = self.encoder.identifier(if service.trim().is_empty() { UNKNOWN_SERVICE } else { service.trim() });
        let mut header = Vec::with_capacity(128);
        put_varint(&mut header, 1, VERSION);
        put_varint(&mut header, 2, kind as u64);
        put_bytes(&mut header, 3, self.encoder.name(source).as_bytes());
        put_bytes(&mut header, 4, service.as_bytes());
        for (number, value) in [5, 9, 10].into_iter().zip(place.values()) {
            put_present(&mut header, number, self.encoder.identifier(value.trim()).as_bytes());
        }
        put_fixed64(&mut header, 6, self.received.nanos() as u64);
        self.encoder.attributes(&mut header, 7, resource);
        self.current = *self.by_header.entry(header).or_insert_with_key(|header| {
            self.bytes_written += header.len();
            let (header_len, bytes) = (header.len(), header.clone());
            self.open.push(OpenBatch { kind, service: service.into(), header_len, signals: 0, bytes });
            self.open.len() - 1
        });
    }

    /// Makes room for about so many bytes in the batch last begun, so that it need not be moved as it grows.
    pub fn reserve(&mut self, bytes: usize) {
        if let Some(open) = self.open.get_mut(self.current) {
            open.bytes.reserve(bytes.min(self.max_message_bytes));
        }
    }

    /// Adds a record to the batch last begun. One without a time gets the time of receipt.
    pub fn push(&mut self, record: &Record, attributes: &[Attribute]) {
        let Some(open) = self.open.get_mut(self.current) else { return };
        self.all_timed &= !record.time.is_unset();
        let time = if record.time.is_unset() { self.received } else { record.time };
        if let Some(second) = self.only_second {
            let is_same = time == Time::from_secs(time.secs()) && (second.is_unset() || second == time);
            self.only_second = is_same.then_some(time);
        }
        let before = open.bytes.len();
        put_message(&mut open.bytes, 8, |out| self.encoder.record(out, time, record, attributes));
        self.bytes_written += open.bytes.len() - before;
        if open.bytes.len() > self.max_message_bytes && open.signals > 0 {
            let next = [&open.bytes[..open.header_len], &open.bytes[before..]].concat();
            let mut full = std::mem::replace(&mut open.bytes, next);
            full.truncate(before);
            self.sealed.push(open.seal(full));
            open.signals = 0;
        }
        open.signals += 1;
    }

    pub fn push_signal(&mut self, signal: &Signal) {
        self.begin(signal.kind, &signal.source, &signal.service, &signal.place(), &[]);
        signal.with_record(|record, attributes| self.push(record, attributes));
    }

    pub fn received(&self) -> Time {
        self.received
    }

    pub fn bytes_written(&self) -> usize {
        self.bytes_written
    }

    /// Whether each record had a time of its own. Only then are equal bytes a repeat rather than news.
    pub fn all_timed(&self) -> bool {
        self.all_timed
    }

    /// Whether all is dated to one whole second, in which a program may well write the same thing again.
    pub fn is_of_one_second(&self) -> bool {
        self.only_second.is_some()
    }

    pub fn finish(mut self) -> Vec<Sealed> {
        for mut open in self.open.into_iter().filter(|open| open.signals > 0) {
            let bytes = std::mem::take(&mut open.bytes);
            self.sealed.push(open.seal(bytes));
        }
        self.sealed
    }
}

struct Encoder<'r> {
    redactor: &'r Redactor,
    part_bytes: usize,
}

#[inline(always)]
fn put_present(out: &mut Vec<u8>, number: u64, bytes: &[u8]) {
    if !bytes.is_empty() {
        put_bytes(out, number, bytes);
    }
}

/// Cutting comes after redaction: half a secret would match no pattern.
#[inline(always)]
pub fn cut(text: Cow<'_, str>, max_bytes: usize) -> Cow<'_, str> {
    if text.len() <= max_bytes { text } else { format!("{}{CUT_MARK}", clip(&text, max_bytes)).into() }
}

/// For `env.value`, the secret's name that `env.name` or `env.key` holds, if it holds one.
#[cold]
fn name_of_value<'a>(key: &str, attributes: &'a [Attribute]) -> Option<&'a str> {
    let prefix = key.strip_suffix("value").or(key.strip_suffix("Value"))?;
    attributes.iter().find_map(|(other, value)| match (other.strip_prefix(prefix)?, value) {
        ("name" | "Name" | "key" | "Key", Value::Text(name)) if is_secret_name(name) => Some(name.as_ref()),
        _ => None,
    })
}

impl Encoder<'_> {
    #[inline(always)]
    fn name<'t>(&self, name: &'t str) -> Cow<'t, str> {
        cut(self.redactor.text(name), MAX_NAME_BYTES)
    }

    fn identifier<'t>(&self, name: &'t str) -> Cow<'t, str> {
        cut(self.redactor.identifier(name), MAX_NAME_BYTES)
    }

    fn record(&self, out: &mut Vec<u8>, time: Time, record: &Record, attributes: &[Attribute]) {
        put_fixed64(out, 1, time.nanos() as u64);
        for (number, value) in
            [(2, record.level as u64), (10, record.span_kind as u64), (11, record.metric_type as u64)]
        {
            if value != 0 {
                put_varint(out, number, value);
            }
        }
        put_present(out, 3, self.name(record.name).as_bytes());
        put_present(out, 4, cut(self.redactor.text(record.body), self.part_bytes).as_bytes());
        if let Some(value) = record.value {
            put_fixed64(out, 5, value.to_bits());
        }
        for (number, id) in [(7, record.trace_id), (8, record.span_id), (9, record.parent_span_id)] {
            if id.len() <= MAX_ID_BYTES && id.iter().any(|&byte| byte != 0) {
                put_bytes(out, number, id);
            }
        }
        put_present(out, 12, self.name(record.unit).as_bytes());
        if !record.start.is_unset() {
            put_fixed64(out, 13, record.start.nanos() as u64);
        }
        if record.count != 0.0 {
            put_fixed64(out, 14, record.count.to_bits());
        }
        if record.buckets.len() <= self.part_bytes {
            put_present(out, 15, record.buckets);
        }
        self.attributes(out, 6, attributes);
    }

    fn attributes(&self, out: &mut Vec<u8>, number: u64, attributes: &[Attribute]) {
        let limit = out.len() + self.part_bytes;
        for (index, (key, value)) in attributes.iter().enumerate() {
            if index == MAX_ATTRIBUTES || out.len() > limit {
                let left_out = Value::Integer((attributes.len() - index) as i64);
                return put_message(out, number, |out| {
                    self.attribute(out, "sentinel.dropped_attributes", &left_out, None)
                });
            }
            let name = if key.ends_with("alue") { name_of_value(key, attributes) } else { None };
            put_message(out, number, |out| self.attribute(out, key, value, name));
        }
    }

    /// `name`, or else the key, is what may show the value to be secret.
    #[inline]
    fn attribute(&self, out: &mut Vec<u8>, key: &str, value: &Value, name: Option<&str>) {
        let is_plain = key.len() <= MAX_NAME_BYTES && self.redactor.is_plain_key(key);
        put_bytes(out, 1, if is_plain { key.into() } else { self.name(key) }.as_bytes());
        let text = match value {
            Value::Text(text) if key == "service.name" => self.redactor.identifier(text),
            Value::Text(text) if is_plain && name.is_none() => self.redactor.text(text),
            Value::Text(text) => self.redactor.field(name.unwrap_or(key), text),
            Value::Flag(flag) => return put_varint(out, 3, (*flag).into()),
            Value::Number(number) => return put_fixed64(out, 5, number.to_bits()),
            Value::Integer(integer) => match self.redactor.integer(name.unwrap_or(key), *integer) {
                Some(token) => token.into(),
                None => return put_varint(out, 4, *integer as u64),
            },
        };
        put_bytes(out, 2, cut(text, MAX_VALUE_BYTES.min(self.part_bytes / 2)).as_bytes());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::signal::Batch;

    fn through(signals: &[Signal], max_message_bytes: usize) -> (Vec<Sealed>, Vec<Signal>) {
        let redactor = Redactor::for_tests();
        let mut batcher = Batcher::new(&redactor, Time::from_secs(100), max_message_bytes);
        signals.iter().for_each(|signal| batcher.push_signal(signal));
        let sealed = batcher.finish();
        let read = sealed.iter().flat_map(|sealed| Signal::all_in(&Batch::read(&sealed.bytes).unwrap())).collect();
        (sealed, read)
    }

    #[test]
    fn a_signal_comes_back_as_it_went_in() {
        let signal: Signal = serde_json::from_str(
            r#"{"time":"2026-01-01T01:00:00.5Z","kind":"span","source":"otlp","service":"cart","environment":"prod",
            "level":"error","name":"GET /","body":"köln","value":1.5,"unit":"ms","span_kind":"server",
            "trace_id":"0102030405060708090a0b0c0d0e0f10","span_id":"0102030405060708",
            "attributes":{"a":"x","b":-7,"c":true,"d":0.25}}"#,
        )
        .unwrap();
        assert_eq!(through(std::slice::from_ref(&signal), 1 << 20).1, [signal]);
    }

    #[test]
    fn messages_stay_under_the_limit_and_keep_their_order() {
        let log = |n: usize| Signal::new(Kind::Log, "test").body(format!("{n} {}", "x".repeat(n * 7)));
        let (sealed, read) = through(&(0..600).map(log).collect::<Vec<_>>(), 8 << 10);
        assert!(sealed.iter().all(|sealed| sealed.bytes.len() <= 8 << 10));
        assert_eq!(sealed.iter().map(|sealed| sealed.signals).sum::<usize>(), 600);
        assert!(read.iter().enumerate().all(|(n, signal)| signal.body.starts_with(&format!("{n} "))));
        assert!(read[599].body.ends_with(CUT_MARK));
    }

    #[test]
    fn attributes_past_the_limit_are_counted() {
        let signal = (0..200).fold(Signal::new(Kind::Log, "test"), |signal, n| signal.attribute(&format!("k{n}"), n));
        assert_eq!(through(&[signal], 1 << 20).1[0].attributes["sentinel.dropped_attributes"], 72);
    }
}
