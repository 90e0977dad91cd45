//! The message, time and level among the fields of a JSON or logfmt line, by common loggers' names for them.

use jiff::tz::TimeZone;
use serde_json::Value as Json;

use super::entry::{Entry, Fields};
use super::levels;
use super::request::Request;
use crate::ingest::formats::timestamps;
use crate::signal::{Level, Time};

const MESSAGE_KEYS: [&str; 14] = [
    "msg",
    "message",
    "log",
    "@m",
    "@mt",
    "@message",
    "record.message",
    "RenderedMessage",
    "MessageTemplate",
    "fields.message",
    "short_message",
    "event",
    "body",
    "body.stringValue",
];
/// Fluent Bit's `date` is when it read the line, so it comes last.
const TIME_KEYS: [&str; 19] = [
    "time",
    "ts",
    "@timestamp",
    "timestamp",
    "@t",
    "t",
    "t.$date",
    "record.time.timestamp",
    "instant.epochSecond",
    "timeUnixNano",
    "time_iso8601",
    "StartUTC",
    "asctime",
    "datetime",
    "timeMillis",
    "start_time",
    "time_local",
    "created",
    "date",
];
const ERROR_KEYS: [&str; 5] = ["error", "err", "error.message", "err.message", "exception.message"];
const STACK_KEYS: [&str; 9] = [
    "stack",
    "stack_trace",
    "err.stack",
    "error.stack",
    "error.stack_trace",
    "exception",
    "exception.stacktrace",
    "exc_info",
    "@x",
];
/// The start of 1990. A `time` below this is a duration.
const EARLIEST: Time = Time::from_secs(631_152_000);

/// The body is empty if no field holds a message.
pub fn read(mut fields: Fields, zone: &TimeZone) -> Entry {
    // The key of the time may say whose levels these are.
    let mut level = levels::take(&mut fields);
    let time = take_time(&mut fields, zone);
    let mut body = fields.take(&MESSAGE_KEYS, text).unwrap_or_default();
    let stack = fields.take(&STACK_KEYS, |value| text(value).filter(|stack| stack.contains(char::is_whitespace)));
    let error = ERROR_KEYS.iter().find_map(|key| fields.text(key)).unwrap_or_default();
    if !body.is_empty() && !body.contains(error) && !stack.as_ref().is_some_and(|stack| stack.contains(error)) {
        body.push_str(": ");
        body.push_str(error);
    }
    if let Some(stack) = stack {
        level.get_or_insert(Level::Error);
        body = if body.is_empty() { stack } else { format!("{body}\n{stack}") };
    }
    // pino and bunyan put the program's name beside these two.
    let program = if fields.has("pid") && fields.has("hostname") { fields.text("name") } else { None };
    let program = program.unwrap_or_default().to_owned();
    let request = Request::among(&mut fields);
    let mut entry = Entry { time, level, body, fields, program, truncated: false };
    if let Some(request) = request {
        request.describe(&mut entry);
    }
    entry
}

pub fn take_time(fields: &mut Fields, zone: &TimeZone) -> Time {
    fields
        .take(&TIME_KEYS, |value| timestamps::from_json_in(value, zone).filter(|time| *time >= EARLIEST))
        .unwrap_or_default()
}

fn text(value: &Json) -> Option<String> {
    value.as_str().map(String::from)
}
