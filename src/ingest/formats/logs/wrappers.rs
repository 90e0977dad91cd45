//! What runtimes, system loggers and shippers put around a program's line.

use jiff::tz::TimeZone;
use serde_json::{Map, Value as Json};

use super::entry::{Entry, Fields};
use super::{journal, lines, plain, quote_non_finite, structured, syslog};
use crate::ingest::formats::surrogates;
use crate::ingest::formats::timestamps::{self, Calendar};

/// As when a shipper sends a CRI line that holds a syslog line.
const MAX_WRAPPERS: usize = 3;
const DOCKER_PIECE_BYTES: usize = 16 << 10;

#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    /// Text with no wrapper.
    Bare,
    /// A program's own JSON, already read.
    Record,
    /// Stamped as it was written, by a runtime or a system logger that knows the zone.
    Stamped,
    /// Stamped, and the next line from the same writer has more of it.
    Piece,
    /// Stamped only when a shipper read it, so the time inside is the better one.
    Shipped,
}

impl Form {
    pub fn is_stamped(self) -> bool {
        matches!(self, Form::Stamped | Form::Piece)
    }
}

/// `entry` holds what the wrapper says, with the text inside as its body.
pub struct Line {
    pub entry: Entry,
    pub form: Form,
}

impl Line {
    /// Takes off the outermost wrapper.
    pub fn open(text: String, calendar: Calendar) -> Line {
        let opened = if text.trim_start().starts_with('{') {
            json(&text, calendar.zone)
        } else {
            cri(&text).or_else(|| syslog::read(&text, calendar).map(|entry| Line { entry, form: Form::Stamped }))
        };
        let Some(mut line) = opened else { return Line { entry: Entry::of(text), form: Form::Bare } };
        if line.form != Form::Piece {
            line.entry.body = lines::tidy(line.entry.body);
        }
        line
    }

    pub fn read(self, calendar: Calendar) -> Entry {
        self.read_within(MAX_WRAPPERS, calendar)
    }

    fn read_within(self, wrappers: usize, calendar: Calendar) -> Entry {
        let Line { entry: mut outer, form } = self;
        let inner = match form {
            Form::Record if outer.time.is_unset() => {
                return Entry { time: plain::time_in(&outer.body, calendar), ..outer };
            }
            Form::Record => return outer,
            Form::Bare => return Entry { truncated: outer.truncated, ..plain::read(outer.body, calendar) },
            _ if wrappers <= 1 => plain::read(outer.body, calendar),
            _ => Line::open(outer.body, calendar).read_within(wrappers - 1, calendar),
        };
        let inner_time = outer.time.is_unset() || (form == Form::Shipped && !inner.time.is_unset());
        outer.fields.append(inner.fields);
        Entry {
            time: if inner_time { inner.time } else { outer.time },
            // A wrapper's priority often says only which stream the line came from.
            level: inner.level.or(outer.level),
            body: inner.body,
            fields: outer.fields,
            program: if outer.program.is_empty() { inner.program } else { outer.program },
            truncated: outer.truncated,
        }
    }
}

fn json(text: &str, zone: &TimeZone) -> Option<Line> {
    // As in lines that were cut out of an array.
    let text = text.trim_end().trim_end_matches(',');
    let object = serde_json::from_str::<Map<String, Json>>(&surrogates::mend(&quote_non_finite(text))).ok()?;
    let fields = Fields::from_object(object);
    if journal::is_entry(&fields) {
        let form = if fields.text("CONTAINER_PARTIAL_MESSAGE") == Some("true") { Form::Piece } else { Form::Stamped };
        return Some(Line { entry: journal::read(fields, text, zone), form });
    }
    let carried = fields.text("log").or_else(|| fields.text("message"));
    let carries_line = carried.is_some();
    let is_piece = fields.text("log").is_some_and(|log| log.len() >= DOCKER_PIECE_BYTES && !log.ends_with('\n'));
    let from_container = matches!(fields.text("stream"), Some("stdout" | "stderr"));
    let is_blank = carried.is_some_and(|line| line.trim_start().is_empty());
    let mut entry = structured::read(fields, zone);
    let form = if !carries_line || entry.level.is_some() || (is_blank && !from_container) {
        Form::Record
    } else if !from_container {
        Form::Shipped
    } else if is_piece {
        Form::Piece
    } else {
        Form::Stamped
    };
    if form == Form::Record && entry.body.trim_start().is_empty() {
        entry.body = text.into();
    }
    Some(Line { entry, form })
}

/// `TIME STREAM TAG TEXT`, where the tag is `F` for a full line or `P` for a part.
fn cri(text: &str) -> Option<Line> {
    if !text.starts_with(|first: char| first.is_ascii_digit()) {
        return None;
    }
    let mut parts = text.splitn(4, ' ');
    let (time, stream) = (parts.next()?, parts.next().filter(|stream| matches!(*stream, "stdout" | "stderr"))?);
    let form = match parts.next()?.split(':').next()? {
        "F" => Form::Stamped,
        "P" => Form::Piece,
        _ => return None,
    };
    let mut entry = Entry { time: timestamps::parse(time)?, ..Entry::of(parts.next().unwrap_or_default()) };
    entry.fields.set("stream", stream);
    Some(Line { entry, form })
}
