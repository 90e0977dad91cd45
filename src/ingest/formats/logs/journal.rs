//! Entries of the systemd journal, as `journalctl -o json` and shippers write them.

use jiff::tz::TimeZone;
use serde_json::Value as Json;

use super::entry::{Entry, Fields};
use super::{levels, structured};
use crate::ingest::formats::timestamps;

/// systemd's own messages name the unit that they are about in `UNIT`.
const UNIT_KEYS: [&str; 4] = ["UNIT", "USER_UNIT", "_SYSTEMD_USER_UNIT", "_SYSTEMD_UNIT"];
/// The fields worth keeping, each with its attribute.
const KEPT: [(&str, &str); 11] = [
    ("_HOSTNAME", "host.name"),
    ("_PID", "process.pid"),
    ("SYSLOG_IDENTIFIER", "syslog.tag"),
    ("CONTAINER_NAME", "container.name"),
    ("CODE_FILE", "code.file.path"),
    ("CODE_LINE", "code.line.number"),
    ("ERRNO", "errno"),
    ("EXIT_STATUS", "process.exit.code"),
    ("UNIT_RESULT", "systemd.result"),
    ("TRACE_ID", "trace_id"),
    ("SPAN_ID", "span_id"),
];

pub fn is_entry(fields: &Fields) -> bool {
    fields.has("__REALTIME_TIMESTAMP") || fields.has("_BOOT_ID") || (fields.has("MESSAGE") && fields.has("PRIORITY"))
}

/// `line` is the body of an entry with no message, as one over 4 KiB is without `journalctl --all`.
pub fn read(mut fields: Fields, line: &str, zone: &TimeZone) -> Entry {
    let mut entry = Entry::of(fields.take(&["MESSAGE", "message"], message).unwrap_or_else(|| line.into()));
    let stamped = fields.take(&["__REALTIME_TIMESTAMP"], timestamps::from_json);
    entry.time = stamped.unwrap_or_else(|| structured::take_time(&mut fields, zone));
    let priority = |value: &Json| value.as_u64().or_else(|| value.as_str()?.parse().ok());
    entry.level = fields.take(&["PRIORITY"], priority).and_then(levels::from_priority);
    let unit = UNIT_KEYS.iter().find_map(|key| fields.text(key));
    let service = unit.and_then(|unit| unit.strip_suffix(".service"));
    let program = service.or_else(|| fields.text("SYSLOG_IDENTIFIER")).or_else(|| fields.text("_COMM"));
    entry.program = program.unwrap_or_default().into();
    entry.fields.set_given("systemd.unit", unit.unwrap_or_default());
    for (key, attribute) in KEPT {
        entry.fields.set_given(attribute, fields.text(key).unwrap_or_default());
    }
    entry
}

/// A message with colour codes or bad bytes comes as an array of numbers, a repeated one as an array of strings.
fn message(value: &Json) -> Option<String> {
    let Json::Array(items) = value else { return value.as_str().map(String::from) };
    let bytes: Option<Vec<u8>> = items.iter().map(|item| u8::try_from(item.as_u64()?).ok()).collect();
    Some(match bytes {
        Some(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
        None => items.iter().filter_map(message).collect::<Vec<_>>().join("\n"),
    })
}
