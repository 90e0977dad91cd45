//! A line with no wrapper that is not JSON: logfmt, klog, a known layout or free text.

use std::borrow::Cow;

use super::entry::{Entry, Fields};
use super::logfmt::Pairs;
use super::request::Request;
use super::{layouts, levels, logfmt, structured};
use crate::ingest::formats::timestamps::{self, Calendar};
use crate::signal::Time;

pub fn read(text: String, calendar: Calendar) -> Entry {
    let known = logfmt::fields(&text)
        .map(|fields| structured::read(fields, calendar.zone))
        .or_else(|| klog(&text, calendar))
        .or_else(|| laid_out(&text, calendar))
        .or_else(|| request_after_a_header(&text, calendar));
    match known {
        Some(entry) if entry.body.is_empty() => Entry { body: text, ..entry },
        Some(entry) => entry,
        None => {
            let header = header(&text, calendar);
            Entry { body: text, ..header }
        }
    }
}

/// The time and the level of free text.
fn header(text: &str, calendar: Calendar) -> Entry {
    // As in a line that was copied from a web page.
    let text: Cow<str> = if text.contains('\u{a0}') { text.replace('\u{a0}', " ").into() } else { text.into() };
    Entry { time: time_in(&text, calendar), level: levels::level_in(&text), ..Entry::default() }
}

/// As Heroku's router writes, and Lograge through Ruby's logger.
fn request_after_a_header(text: &str, calendar: Calendar) -> Option<Entry> {
    let pairs = &text[text.find(" method=")? + 1..];
    let mut fields = Fields::default();
    for pair in Pairs(pairs) {
        fields.set(pair.key, pair.value);
    }
    let mut entry = header(text, calendar);
    Request::among(&mut fields)?.describe(&mut entry);
    Some(entry)
}

/// The time at the start of the line or just after its level. One further on is part of the message.
pub fn time_in(text: &str, calendar: Calendar) -> Time {
    let marks = [' ', '\t', '[', ']', '(', '<', '>', '|', ':', ',', '-'];
    let text = text.trim_start_matches(marks);
    let after_level = || {
        let (word, rest) = text.split_at(text.bytes().take_while(u8::is_ascii_alphabetic).count());
        // Ruby's logger starts with the level's first letter.
        if word.len() != 1 && levels::from_word(word).is_none() {
            return None;
        }
        timestamps::prefix(rest.trim_start_matches(marks), calendar)
    };
    timestamps::prefix(text, calendar).or_else(after_level).map_or(Time::UNSET, |(time, _)| time)
}

/// `E0102 03:04:05.678901 THREAD FILE:LINE] MESSAGE`
fn klog(text: &str, calendar: Calendar) -> Option<Entry> {
    let level = levels::in_klog(text)?;
    let (time, rest) = timestamps::klog_prefix(text.get(1..)?, calendar)?;
    let (header, message) = rest.split_once("] ")?;
    let (file, line) = header.rsplit(' ').next()?.rsplit_once(':')?;
    let mut entry = Entry { time, level: Some(level), ..Entry::of(message) };
    entry.fields.set_given("code.file.path", file);
    entry.fields.set_given("code.line.number", line);
    Some(entry)
}

fn laid_out(text: &str, calendar: Calendar) -> Option<Entry> {
    let entry = layouts::read(text, calendar)?;
    Some(Entry { time: if entry.time.is_unset() { time_in(text, calendar) } else { entry.time }, ..entry })
}
