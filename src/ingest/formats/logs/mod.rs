//! Log files of any common format, as Signals. No I/O and no clock.
//!
//! Bytes become lines ([`lines`]), a line loses its wrapper ([`wrappers`]) and then either continues
//! the record before it ([`stack_traces`]) or is read as a new one ([`structured`], [`plain`], [`layouts`]).

mod entry;
mod journal;
mod layouts;
mod levels;
mod lines;
mod logfmt;
mod non_finite;
mod plain;
mod request;
mod stack_traces;
mod structured;
mod syslog;
mod wrappers;

use jiff::tz::TimeZone;
use serde_json::Value as Json;

use super::timestamps::Calendar;
use crate::signal::{Level, Signal, Time, clip};
use entry::Entry;
use lines::{RawLine, Splitter};
use stack_traces::Trace;
use wrappers::{Form, Line};

pub use levels::{from_otel as level_of_severity, in_field as level_in_field};
pub use lines::tidy;
pub use non_finite::quote_non_finite;

pub const MAX_LINE_BYTES: usize = 256 << 10;
/// A longer stack trace goes on in another Signal, so that the Batcher need not cut it.
const MAX_RECORD_BYTES: usize = 60 << 10;
const MAX_RECORD_LINES: usize = 1000;
const MAX_KEY_LINES: usize = 120;

/// Reads one file or stream.
pub struct LogReader {
    splitter: Splitter,
    records: Records,
}

impl LogReader {
    /// With an empty `service`, each line names its own.
    pub fn new(source: &str, service: &str) -> LogReader {
        let records = Records {
            source: source.into(),
            service: service.into(),
            fallback: String::new(),
            zone: TimeZone::UTC,
            pieces: None,
            held: None,
        };
        LogReader { splitter: Splitter::default(), records }
    }

    /// For lines that name no service.
    pub fn or_service(mut self, service: &str) -> LogReader {
        self.records.fallback = service.into();
        self
    }

    /// For times that name no zone.
    pub fn in_zone(mut self, zone: &TimeZone) -> LogReader {
        self.records.zone = zone.clone();
        self
    }

    /// Takes the next bytes, cut anywhere. The last record may be held, since a stack trace could follow.
    pub fn feed(&mut self, bytes: &[u8], now: Time, out: &mut Vec<Signal>) {
        self.splitter.feed(bytes, |raw| self.records.take_raw(raw, now, out));
    }

    /// How many of the latest bytes belong to Signals not yet given out. Reading again from there loses nothing.
    pub fn held_bytes(&self) -> u64 {
        let record = self.records.held.as_ref().map(|held| held.start);
        let pieces = self.records.pieces.as_ref().map(|pieces| pieces.start);
        self.splitter.fed() - record.or(pieces).unwrap_or(self.splitter.line_start())
    }

    /// After a silence: gives out the held record, but keeps an unfinished line.
    pub fn flush_record(&mut self, out: &mut Vec<Signal>) {
        self.records.flush(out);
    }

    /// At the end of the input: gives out everything.
    pub fn finish(&mut self, now: Time, out: &mut Vec<Signal>) {
        if let Some(raw) = self.splitter.end_line(&[]) {
            self.records.take_raw(raw, now, out);
        }
        self.records.end_pieces(now, out);
        self.records.flush(out);
    }

    /// One element of a JSON array, as Vector and Fluent Bit send it.
    pub fn read_json(&self, record: Json, now: Time) -> Signal {
        let text = match record {
            Json::String(text) => text,
            other => other.to_string(),
        };
        self.records.signal(read_whole(text, self.records.calendar(now)))
    }
}

/// The body of an OTLP record, which nobody has parsed yet. With its level, if it states one.
pub fn read_body(text: &str, fallback_service: &str, now: Time) -> (Signal, Option<Level>) {
    let entry = read_whole(clip(text, MAX_LINE_BYTES).into(), Calendar { now, zone: &TimeZone::UTC });
    let level = entry.level;
    (entry.into_signal("otlp", "", fallback_service), level)
}

/// A record that comes whole, with its stack trace if it has one.
fn read_whole(text: String, calendar: Calendar) -> Entry {
    let mut entry = Line::open(lines::tidy(text), calendar).read(calendar);
    if entry.level.is_none() && Trace::begun_by(entry.body.lines().next().unwrap_or_default()) != Trace::None {
        entry.level = Some(Level::Error);
    }
    entry
}

/// A line, and where in the input it began.
struct Placed {
    line: Line,
    start: u64,
}

/// A record that the next line may continue.
struct Held {
    entry: Entry,
    start: u64,
    writer: u64,
    lines: usize,
    trace: Trace,
}

impl Held {
    /// A private key must reach the redactor whole: its lines alone look like any base64.
    fn is_inside_key(&self) -> bool {
        let body = &self.entry.body;
        let is_open = || {
            body.rsplit_once("-----BEGIN ")
                .is_some_and(|(_, key)| key.contains("PRIVATE KEY") && !key.contains("-----END "))
        };
        self.lines < MAX_KEY_LINES && (self.lines > 1 || body.ends_with("-----")) && is_open()
    }
}

struct Records {
    source: String,
    service: String,
    fallback: String,
    zone: TimeZone,
    /// The start of a line that a container runtime split.
    pieces: Option<Placed>,
    held: Option<Held>,
}

impl Records {
    fn calendar(&self, now: Time) -> Calendar<'_> {
        Calendar { now, zone: &self.zone }
    }

    fn take_raw(&mut self, raw: RawLine, now: Time, out: &mut Vec<Signal>) {
        let mut line = Line::open(raw.text, self.calendar(now));
        line.entry.truncated = raw.truncated;
        let more = line.form == Form::Piece;
        match &mut self.pieces {
            Some(pieces) if line.form.is_stamped() && pieces.line.entry.writer() == line.entry.writer() => {
                let whole = &mut pieces.line.entry;
                if !whole.truncated {
                    let fitting = clip(&line.entry.body, MAX_LINE_BYTES.saturating_sub(whole.body.len()));
                    whole.body.push_str(fitting);
                    whole.truncated = raw.truncated || fitting.len() < line.entry.body.len();
                }
                if !more {
                    self.end_pieces(now, out);
                }
            }
            _ => {
                self.end_pieces(now, out);
                let placed = Placed { line, start: raw.start };
                if more {
                    self.pieces = Some(placed);
                } else {
                    self.take_line(placed, now, out);
                }
            }
        }
    }

    fn end_pieces(&mut self, now: Time, out: &mut Vec<Signal>) {
        if let Some(mut pieces) = self.pieces.take() {
            pieces.line.entry.body = lines::tidy(pieces.line.entry.body);
            self.take_line(pieces, now, out);
        }
    }

    fn take_line(&mut self, Placed { line, start }: Placed, now: Time, out: &mut Vec<Signal>) {
        let text = line.entry.body.as_str();
        if text.trim_start().is_empty() {
            return;
        }
        if line.form == Form::Record {
            self.flush(out);
            out.push(self.signal(line.read(self.calendar(now))));
            return;
        }
        let writer = line.entry.writer();
        let mut overflow = None;
        if let Some(held) = self.held.as_mut().filter(|held| held.writer == writer)
            && let Some(trace) =
                if held.is_inside_key() { Some(held.trace) } else { held.trace.continued_by(text, &held.entry) }
        {
            // A record is known by its first line, so that must hold the message.
            let is_message = std::mem::replace(&mut held.trace, trace) == Trace::DotNetHeader;
            if held.lines < MAX_RECORD_LINES && held.entry.body.len() + text.len() < MAX_RECORD_BYTES {
                held.entry.body.extend(if is_message { [" ", text.trim_start()] } else { ["\n", text] });
                held.lines += 1;
                return;
            }
            overflow = Some((trace, held.entry.level));
        }
        self.flush(out);
        let (trace, level) = overflow.unwrap_or_else(|| (Trace::begun_by(text), None));
        let mut entry = line.read(self.calendar(now));
        entry.level = level.or(entry.level);
        self.held = Some(Held { entry, start, writer, lines: 1, trace });
    }

    fn flush(&mut self, out: &mut Vec<Signal>) {
        if let Some(Held { mut entry, trace, .. }) = self.held.take() {
            if trace != Trace::None {
                entry.level.get_or_insert(Level::Error);
            }
            out.push(self.signal(entry));
        }
    }

    fn signal(&self, entry: Entry) -> Signal {
        entry.into_signal(&self.source, &self.service, &self.fallback)
    }
}

#[cfg(test)]
mod tests;
