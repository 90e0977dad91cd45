//! `LogRecord`.

use std::borrow::Cow;

use super::attributes::{self, Any};
use super::{Origin, cluster, subjects, text};
use crate::ingest::formats::logs::{level_in_field, level_of_severity, read_body};
use crate::signal::wire::{Field, Fields, Malformed};
use crate::signal::{Attribute, Batcher, Kind, Level, Place, Record, Time, Value};

/// Time zones differ from UTC by quarters of an hour, and by no more than this many.
const QUARTER_SECONDS: u64 = 900;
const MAX_QUARTERS: u64 = 14 * 4;

#[inline]
pub fn read<'a>(
    batcher: &mut Batcher,
    origin: &Origin,
    message: &'a [u8],
    attributes: &mut Vec<Attribute<'a>>,
) -> Result<(), Malformed> {
    let mut encoded_body = &[][..];
    let mut fields = Fields(message);
    let mut record = Record::default();
    let mut observed = Time::UNSET;
    let (mut severity, mut severity_text) = (0, &[][..]);
    let mut body = Cow::default();
    let mut name = Cow::default();
    while let Some(field) = fields.read()? {
        match field {
            (1, Field::Fixed64(nanos)) => record.time = Time::from_wire(nanos),
            (11, Field::Fixed64(nanos)) => observed = Time::from_wire(nanos),
            (2, Field::Varint(number)) => severity = number,
            (3, Field::Bytes(bytes)) => severity_text = bytes,
            (5, Field::Bytes(value)) => {
                encoded_body = value;
                body = match attributes::any(value)? {
                    Any::Empty => Cow::default(),
                    Any::Scalar(value) => value.into_text(),
                    Any::Map(map) if let Some(message) = lift_message(map, attributes)? => message,
                    structured => attributes::to_json_text(structured)?.into(),
                }
            }
            (6, Field::Bytes(pair)) => attributes::read(pair, attributes)?,
            (9, Field::Bytes(id)) => record.trace_id = id,
            (10, Field::Bytes(id)) => record.span_id = id,
            (12, Field::Bytes(bytes)) => name = text(bytes),
            (1 | 2 | 3 | 5 | 6, _) => return Err(Malformed("not a log record; was it sent to the right path?")),
            _ => {}
        }
    }
    let mut stated = level_of_severity(severity)
        .or_else(|| Level::from_name(&text(severity_text)))
        .or_else(|| level_among(attributes));
    if body.is_empty()
        && let Some(exception) = exception_in(attributes)
    {
        body = exception.into();
        stated = stated.or(Some(Level::Error));
    }
    let is_timed = !record.time.is_unset();
    let level = stated.unwrap_or_default();
    let record =
        Record { time: if is_timed { record.time } else { observed }, level, name: &name, body: &body, ..record };
    if let Some(events) = cluster::signals(&record, encoded_body, attributes, origin.resource) {
        // The namespace is the event's own, and not the Collector's.
        let place = Place { namespace: String::new(), ..origin.place.clone() };
        for event in events {
            batcher.push_signal(&event.located(&place));
        }
        origin.begin(batcher, Kind::Log);
    } else if stated.is_none() || body.starts_with('{') || body.contains(" HTTP/") {
        push_unparsed(batcher, origin, (&record, stated, is_timed), attributes);
    } else {
        batcher.push(&record, attributes);
    }
    Ok(())
}

/// Reads the body as a line of a file would be read. What the record says itself goes first.
fn push_unparsed(
    batcher: &mut Batcher,
    origin: &Origin,
    (record, stated, is_timed): (&Record, Option<Level>, bool),
    attributes: &[Attribute],
) {
    let now = if record.time.is_unset() { batcher.received() } else { record.time };
    let (line, level) = read_body(record.body, origin.service, now);
    let has_failed = line.attributes.get("http.response.status_code").and_then(|it| it.as_u64()) >= Some(500);
    let level = if has_failed { stated.max(level) } else { stated.or(level) }.unwrap_or_default();
    let time =
        if is_timed || line.time.is_unset() || is_a_zone_apart(line.time, now) { record.time } else { line.time };
    // A Collector that reads files often knows only the machine.
    let is_named = !origin.service.is_empty()
        && !origin.service.starts_with("unknown_service")
        && subjects::text(origin.resource, "host.name") != Some(origin.service);
    let is_anothers = !is_named && line.service != origin.service;
    if is_anothers {
        batcher.begin(Kind::Log, origin.source, &line.service, &origin.place.or(&line.place()), origin.resource);
    }
    line.with_record(|parsed, fields| {
        let more = fields.iter().filter(|(key, _)| attributes.iter().all(|(own, _)| own != key));
        let ids = if record.trace_id.is_empty() { parsed } else { record };
        let record = Record { time, level, body: parsed.body, trace_id: ids.trace_id, span_id: ids.span_id, ..*record };
        batcher.push(&record, &attributes.iter().chain(more).cloned().collect::<Vec<_>>());
    });
    if is_anothers {
        origin.begin(batcher, Kind::Log);
    }
}

/// A line's time may name no zone, and has then been read as UTC. If it was written just before it was observed, in
/// whatever zone, the latter time is right.
fn is_a_zone_apart(written: Time, observed: Time) -> bool {
    let apart = written.secs().abs_diff(observed.secs()) + 30;
    (1..=MAX_QUARTERS).contains(&(apart / QUARTER_SECONDS)) && apart % QUARTER_SECONDS < 60
}

/// An exception event has no body, and would look like any other.
fn exception_in(attributes: &[Attribute]) -> Option<String> {
    let parts = ["exception.type", "exception.message"].map(|key| subjects::text(attributes, key));
    Some(parts.into_iter().flatten().collect::<Vec<_>>().join(": ")).filter(|text| !text.is_empty())
}

/// A structured body that has a message is that message, and its other fields become attributes.
fn lift_message<'a>(map: &'a [u8], attributes: &mut Vec<Attribute<'a>>) -> Result<Option<Cow<'a, str>>, Malformed> {
    let mut pairs = Fields(map);
    let mut fields = Vec::new();
    while let Some(pair) = pairs.find(1)? {
        attributes::read(pair, &mut fields)?;
    }
    let Some(index) = fields.iter().position(|(key, _)| ["message", "msg", "MESSAGE"].contains(&key.as_ref())) else {
        return Ok(None);
    };
    let (_, message) = fields.remove(index);
    attributes.append(&mut fields);
    Ok(Some(message.into_text()))
}

fn level_among(attributes: &[Attribute]) -> Option<Level> {
    attributes.iter().find_map(|attribute| match attribute {
        (key, Value::Text(name)) => level_in_field(key, name),
        (key, Value::Integer(number)) => level_in_field(key, &number.to_string()),
        _ => None,
    })
}
