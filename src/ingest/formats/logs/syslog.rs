//! Syslog as RFC 5424 and RFC 3164 send it, and as rsyslog and journalctl write it.

use super::entry::{Entry, Fields};
use super::{levels, logfmt};
use crate::ingest::formats::timestamps::{self, Calendar};
use crate::signal::{Level, Time};

const MAX_PRIORITY: u64 = 191;

pub fn read(text: &str, calendar: Calendar) -> Option<Entry> {
    let Some((priority, rest)) = priority(text) else {
        return if has_file_stamp(text) { traditional(text, calendar) } else { None };
    };
    let entry = rfc5424(rest).or_else(|| traditional(rest, calendar)).or_else(|| without_host(rest, calendar));
    Some(Entry { level: levels::from_priority(priority % 8), ..entry.unwrap_or_else(|| Entry::of(rest)) })
}

fn priority(text: &str) -> Option<(u64, &str)> {
    let (digits, rest) = text.strip_prefix('<')?.split_once('>')?;
    Some((digits.parse::<u64>().ok().filter(|priority| *priority <= MAX_PRIORITY)?, rest))
}

/// `Jan  2 03:04:05`, or RFC 3339 with an offset in digits. Other stamps begin programs' own formats.
fn has_file_stamp(text: &str) -> bool {
    match text.as_bytes() {
        [_, _, _, b' ', _, _, b' ', _, _, b':', ..] => true,
        [_, _, _, _, b'-', _, _, b'-', _, _, b'T', clock @ ..] => {
            clock.iter().take_while(|byte| **byte != b' ').any(|byte| matches!(byte, b'+' | b'-'))
        }
        _ => false,
    }
}

fn is_name(word: &str, marks: &[u8]) -> bool {
    !word.is_empty()
        && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || marks.contains(&byte))
        && Level::from_name(word).is_none()
}

/// `TIME HOST TAG[PID]: MESSAGE`
fn traditional(text: &str, calendar: Calendar) -> Option<Entry> {
    let (time, rest) = timestamps::prefix(text, calendar)?;
    let (host, rest) = rest.strip_prefix(' ')?.split_once(' ')?;
    if !is_name(host, b".-_:") || host.ends_with(':') {
        return None;
    }
    let mut entry = tagged(rest, time)?;
    entry.fields.set_given("host.name", host);
    Some(entry)
}

fn without_host(text: &str, calendar: Calendar) -> Option<Entry> {
    let (time, rest) = timestamps::prefix(text, calendar)?;
    tagged(rest.strip_prefix(' ')?, time)
}

fn tagged(text: &str, time: Time) -> Option<Entry> {
    let (tag, message) = text.split_once(' ').unwrap_or((text, ""));
    let tag = tag.strip_suffix(':')?;
    let (program, pid) = tag.strip_suffix(']').and_then(|tag| tag.split_once('[')).unwrap_or((tag, ""));
    is_name(program, b".-_/@()").then(|| from_program(program, pid, message, time))
}

fn from_program(program: &str, pid: &str, message: &str, time: Time) -> Entry {
    // rsyslog writes a tab in octal, which would hide a Java frame.
    let body = message.strip_prefix("#011").map_or_else(|| message.to_owned(), |frame| format!("\t{frame}"));
    let mut entry = Entry { time, ..Entry::of(body) };
    entry.fields.set_given("syslog.tag", program);
    entry.fields.set_given("process.pid", pid);
    entry.program = entry.fields.text("syslog.tag").unwrap_or_default().into();
    entry
}

/// `1 TIME HOST APP PID MESSAGE-ID DATA MESSAGE`
fn rfc5424(text: &str) -> Option<Entry> {
    let mut parts = text.strip_prefix("1 ")?.splitn(6, ' ');
    let time = match parts.next()? {
        "-" => Time::UNSET,
        time => timestamps::parse(time)?,
    };
    let (host, program, pid, id) = (parts.next()?, parts.next()?, parts.next()?, parts.next()?);
    let mut fields = Fields::default();
    let rest = parts.next()?;
    let rest = rest.strip_prefix('-').or_else(|| structured_data(rest, &mut fields))?;
    let message = rest.strip_prefix(' ').unwrap_or(rest);
    // An event may be all data and no message.
    let body = if message.is_empty() && text.ends_with(']') { text } else { message };
    let mut entry = from_program(program, pid, body, time);
    entry.fields.append(fields);
    entry.fields.set_given("host.name", host);
    entry.fields.set_given("syslog.message_id", id);
    Some(entry)
}

/// Reads each `[ID NAME="VALUE" ...]`, and returns what follows.
fn structured_data<'a>(mut text: &'a str, fields: &mut Fields) -> Option<&'a str> {
    while let Some(element) = text.strip_prefix('[') {
        text = &element[element.find([' ', ']'])?..];
        while let Some(parameter) = text.strip_prefix(' ') {
            let (name, value) = parameter.split_once('=')?;
            let (value, rest) = logfmt::quoted(value)?;
            fields.set(name, logfmt::unescape(&value.replace("\\]", "]")));
            text = rest;
        }
        text = text.strip_prefix(']')?;
    }
    Some(text)
}
