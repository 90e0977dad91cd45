//! The level that a line states. Nothing here allocates.

use memchr::memchr_iter;
use serde_json::Value as Json;

use super::entry::{Fields, is_same_key};
use super::logfmt::Pairs;
use crate::signal::{Level, clip};

type Scale = fn(u64) -> Option<Level>;

/// The keys that hold a level, each with what a number means there. Names come first, since a logger that writes one
/// may put a number of its own scale in `level`.
const KEYS: [(&str, Scale); 13] = [
    ("level_name", from_number),
    ("record.level.name", from_number),
    ("level", from_number),
    ("severity", from_severity),
    ("log.level", from_number),
    ("lvl", from_number),
    ("@l", from_number),
    ("@level", from_number),
    ("severity_text", from_number),
    ("level_value", from_number),
    ("levelno", from_python),
    ("severity_number", from_otel),
    ("L", |_| None),
];
/// How far into JSON or logfmt a level is looked for.
const MAX_FIELD_BYTES: usize = 512;
/// How far into free text.
const MAX_HEADER_BYTES: usize = 160;
/// These count as a line's first word with no mark around them.
const PLAIN_NAMES: [&str; 6] = ["error", "warn", "warning", "info", "debug", "fatal"];
/// Before a colon, these are more often a topic than a level.
const TOPICS: [&str; 3] = ["alert", "trace", "config"];
const ESCAPE: u8 = 0x1b;

/// The level that a log body states in JSON, logfmt or klog, or in a word near its start.
pub fn level_in(text: &str) -> Option<Level> {
    let head = clip(text, MAX_FIELD_BYTES).trim_ascii_start();
    if head.starts_with('{') {
        return in_json(head);
    }
    let mut pairs = Pairs(head);
    let stated = pairs.find_map(|pair| in_field(pair.key, pair.value));
    stated.or_else(|| in_klog(head)).or_else(|| in_words(pairs.0))
}

/// The level that one field states, if its key is that of a level.
pub fn in_field(key: &str, value: &str) -> Option<Level> {
    let (_, scale) = KEYS.iter().find(|(known, _)| is_same_key(known, key))?;
    from_word(value).or_else(|| scale(value.parse().ok()?))
}

/// Takes the level out of the fields of a JSON or logfmt line.
pub fn take(fields: &mut Fields) -> Option<Level> {
    let read = |value: &Json, scale: Scale| match value.as_str() {
        Some(text) => from_word(text).or_else(|| scale(text.parse().ok()?)),
        None => scale(value.as_u64()?),
    };
    // GELF has syslog's numbers, and MongoDB has letters.
    if fields.has("short_message") {
        return fields.take(&["level"], |value| read(value, from_severity));
    }
    if fields.has("t.$date") {
        return fields.take(&["s"], |value| from_letter(value.as_str()?.bytes().next()?));
    }
    KEYS.iter().find_map(|(key, scale)| fields.take(&[key], |value| read(value, *scale)))
}

/// Syslog's 6 is also what a line gets when nobody chose, so it states nothing.
pub fn from_priority(priority: u64) -> Option<Level> {
    match priority {
        0..=2 => Some(Level::Critical),
        3 => Some(Level::Error),
        4 => Some(Level::Warn),
        5 => Some(Level::Info),
        7 => Some(Level::Debug),
        _ => None,
    }
}

/// With the short forms of logrus, .NET and Serilog, and Go's `ERROR+2`.
pub fn from_word(word: &str) -> Option<Level> {
    let word = match word.split_once(['+', '-']) {
        Some((name, offset)) if offset.parse::<u8>().is_ok() => name,
        _ => word,
    };
    match word {
        "FATA" | "PANI" => Some(Level::Critical),
        "ERRO" | "fail" => Some(Level::Error),
        "DEBU" | "dbug" | "trce" | "VRB" | "silly" => Some(Level::Debug),
        _ => Level::from_name(word),
    }
}

/// The scales of pino and bunyan, of Monolog, and of Logback, which do not overlap.
fn from_number(number: u64) -> Option<Level> {
    match number {
        10..30 | 100 | 5000 | 10_000 => Some(Level::Debug),
        30..40 | 200 | 250 | 20_000 => Some(Level::Info),
        40..50 | 300 | 30_000 => Some(Level::Warn),
        50..60 | 400 | 40_000 => Some(Level::Error),
        60 | 500 | 550 | 600 | 50_000 => Some(Level::Critical),
        _ => None,
    }
}

/// The scales of syslog, of OpenTelemetry, and of Google Cloud.
fn from_severity(number: u64) -> Option<Level> {
    match number {
        6 | 200 | 300 => Some(Level::Info),
        0..=7 => from_priority(number),
        100 => Some(Level::Debug),
        400 => Some(Level::Warn),
        500 => Some(Level::Error),
        600 | 700 | 800 => Some(Level::Critical),
        _ => from_otel(number),
    }
}

fn from_python(number: u64) -> Option<Level> {
    from_number(number.min(50) + 10)
}

#[inline]
pub fn from_otel(number: u64) -> Option<Level> {
    match number {
        1..=8 => Some(Level::Debug),
        9..=12 => Some(Level::Info),
        13..=16 => Some(Level::Warn),
        17..=20 => Some(Level::Error),
        21..=24 => Some(Level::Critical),
        _ => None,
    }
}

pub fn in_klog(text: &str) -> Option<Level> {
    let [letter, b'0' | b'1', b'0'..=b'9', b'0'..=b'3', b'0'..=b'9', b' ', _, _, b':', ..] = text.as_bytes() else {
        return None;
    };
    from_letter(*letter)
}

fn from_letter(letter: u8) -> Option<Level> {
    match letter {
        b'D' => Some(Level::Debug),
        b'I' => Some(Level::Info),
        b'W' => Some(Level::Warn),
        b'E' => Some(Level::Error),
        b'F' => Some(Level::Critical),
        _ => None,
    }
}

/// A key inside a string ends in a backslash, so it matches none of ours.
fn in_json(head: &str) -> Option<Level> {
    memchr_iter(b':', head.as_bytes()).find_map(|colon| {
        let before = head[..colon].trim_ascii_end().strip_suffix('"')?;
        let key = &before[before.bytes().rposition(|byte| byte == b'"')? + 1..];
        in_field(key, value_at(&head[colon + 1..]))
    })
}

fn value_at(text: &str) -> &str {
    let value = text.trim_start_matches([' ', '"']);
    &value[..value.bytes().take_while(u8::is_ascii_alphanumeric).count()]
}

/// Looks through the line's header. Words that follow each other with only spaces between are its message.
fn in_words(head: &str) -> Option<Level> {
    let bytes = head.as_bytes();
    let mut end = 0;
    let mut prose_words = 0;
    let mut is_first = true;
    while end < MAX_HEADER_BYTES && prose_words < 3 {
        let mut start = end + bytes[end..].iter().position(u8::is_ascii_alphabetic)?;
        let gap = &bytes[end..start];
        let is_coloured = bytes[start] == b'm' && gap.contains(&ESCAPE);
        start += usize::from(is_coloured);
        if gap.iter().any(|byte| matches!(byte, b':' | b']' | b'|' | b'\t')) {
            prose_words = 0;
        }
        end = start + bytes[start..].iter().take_while(|byte| byte.is_ascii_alphabetic()).count();
        let before = if is_coloured { b' ' } else { gap.last().copied().unwrap_or(b' ') };
        let word = Word { text: &head[start..end], before, rest: &head[end..], is_first, prose_words };
        if word.text.len() >= 3 {
            if let Some(level) = word.level() {
                return Some(level);
            }
            is_first = false;
        }
        prose_words = if before == b' ' && word.rest.starts_with(' ') { prose_words + 1 } else { 0 };
    }
    None
}

struct Word<'a> {
    text: &'a str,
    before: u8,
    rest: &'a str,
    is_first: bool,
    /// How many words of a sentence lead up to it.
    prose_words: usize,
}

impl Word<'_> {
    fn level(&self) -> Option<Level> {
        let after = self.rest.bytes().next().unwrap_or(b' ');
        if after == b'=' && self.before == b' ' {
            return in_field(self.text, value_at(&self.rest[1..]));
        }
        let opens = matches!(self.before, b' ' | b'\t' | b'[' | b'<' | b'(' | b'|' | b':' | b'.' | b'-' | b',');
        let closes = after.is_ascii_whitespace()
            || matches!(after, b']' | b'>' | b')' | b'|' | b':' | b',' | b'[' | b'-' | ESCAPE);
        if !opens || !closes || self.prose_words >= 2 {
            return None;
        }
        let level = from_word(self.text)?;
        let among = |names: &[&str]| names.iter().any(|name| name.eq_ignore_ascii_case(self.text));
        let stated = self.text.bytes().all(|byte| byte.is_ascii_uppercase())
            || (matches!(self.before, b'[' | b'<' | b'|' | b':')
                && self.rest.trim_ascii_start().starts_with([']', '>', '|']))
            || (after == b':' && self.prose_words == 0 && !among(&TOPICS))
            || (self.is_first && after != b'-' && among(&PLAIN_NAMES));
        (stated && !self.counts_none()).then_some(level)
    }

    /// As in `ok: 412, error: 0`. In `ERROR: 0 rows were saved`, a sentence goes on.
    fn counts_none(&self) -> bool {
        let Some(value) = self.rest.strip_prefix(':').map(str::trim_ascii_start) else { return false };
        let nothing = ["0", "null", "nil", "<nil>", "none", "None", "false"];
        let Some(after) = nothing.iter().find_map(|nothing| value.strip_prefix(nothing)) else { return false };
        let next_word = after.strip_prefix(' ').and_then(|rest| rest.split_ascii_whitespace().next());
        after.trim_ascii_start().is_empty()
            || after.trim_ascii_start().starts_with([',', ';', ')', ']', '}', '|'])
            || after == "."
            || next_word.is_some_and(|word| word.ends_with(':') || word.contains('='))
    }
}
