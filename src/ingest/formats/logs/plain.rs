//! A line with no wrapper that is not JSON: logfmt, klog, an access log or free text.

use super::entry::Entry;
use super::{levels, logfmt, structured};
use crate::ingest::formats::timestamps::{self, Calendar};
use crate::signal::{Level, Time};

pub fn read(text: String, calendar: Calendar) -> Entry {
    let known = logfmt::fields(&text)
        .map(|fields| structured::read(fields, calendar.zone))
        .or_else(|| klog(&text, calendar))
        .or_else(|| access(&text, calendar));
    match known {
        Some(entry) if entry.body.is_empty() => Entry { body: text, ..entry },
        Some(entry) => entry,
        None => Entry { time: time_in(&text, calendar), level: levels::level_in(&text), ..Entry::of(text) },
    }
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

/// `CLIENT IDENTITY USER [TIME] "REQUEST" STATUS BYTES`, then `"REFERRER" "AGENT"` in the combined format.
fn access(text: &str, calendar: Calendar) -> Option<Entry> {
    let mut words = text.splitn(4, ' ');
    let (client, rest) = (words.next()?, words.nth(2)?);
    let (time, rest) = timestamps::prefix(rest.strip_prefix('[')?, calendar)?;
    let (request, rest) = logfmt::quoted(rest.strip_prefix("] ")?)?;
    let mut words = rest.trim_start().splitn(3, ' ');
    let status: u16 = words.next()?.parse().ok()?;
    let level = match status {
        500.. => Level::Error,
        400..500 => Level::Warn,
        _ => Level::Info,
    };
    let mut entry = Entry { time, level: Some(level), ..Entry::default() };
    let fields = &mut entry.fields;
    fields.set_given("client.address", client);
    fields.set("http.response.status_code", status);
    if let Some((method, rest)) = request.split_once(' ') {
        let target = rest.rsplit_once(" HTTP/").map_or(rest, |(target, _)| target);
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        fields.set_given("http.request.method", method);
        fields.set_given("url.path", path);
        fields.set_given("url.query", query);
    }
    if let Some(bytes) = words.next().and_then(|bytes| bytes.parse::<u64>().ok()) {
        fields.set("http.response.body.size", bytes);
    }
    if let Some((referrer, rest)) = words.next().and_then(logfmt::quoted) {
        fields.set_given("http.request.header.referer", referrer);
        let (agent, rest) = logfmt::quoted(rest.trim_start()).unwrap_or_default();
        let (forwarded, _) = logfmt::quoted(rest.trim_start()).unwrap_or_default();
        fields.set_given("user_agent.original", agent);
        // Other formats have other things there.
        if forwarded.rsplit(',').next().is_some_and(|last| last.trim().parse::<std::net::IpAddr>().is_ok()) {
            fields.set_given("http.request.header.x-forwarded-for", forwarded);
        }
    }
    Some(entry)
}
