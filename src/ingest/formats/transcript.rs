//! Text pasted from a chat window: Slack, Teams, IRC, WhatsApp, or plain `name: text`.

mod calendar;
mod lines;
#[cfg(test)]
mod tests;

use calendar::{Day, Stamp};
use jiff::civil::Date;
use lines::{Header, HeaderForm};

use crate::signal::{Kind, Signal, Time};

const MAX_BYTES: usize = 32 << 20;
const EDITED_MARK: &str = "(edited)";

#[derive(Debug, thiserror::Error)]
pub enum TranscriptError {
    #[error("the transcript is larger than {mebibytes} MiB; split it")]
    TooLarge { mebibytes: usize },
    #[error(
        "line {line}: the date {written} could be day/month or month/day, and the other dates do not \
         settle it; write it as {day_first} or {month_first}"
    )]
    AmbiguousDate { line: usize, written: String, day_first: Date, month_first: Date },
}

/// Times without a zone are UTC. Messages are numbered from 1.
pub fn signals(text: &str, now: Time) -> Result<Vec<Signal>, TranscriptError> {
    if text.len() > MAX_BYTES {
        return Err(TranscriptError::TooLarge { mebibytes: MAX_BYTES >> 20 });
    }
    // Chat windows put direction marks and unbreakable spaces around times.
    let text = text.replace(['\u{feff}', '\u{200e}', '\u{200f}'], "").replace(['\u{a0}', '\u{202f}'], " ");
    let text = super::logs::tidy(text).replace("\r\n", "\n").replace('\r', "\n");
    let mut reader = Reader { timed: is_timed(&text), ..Reader::default() };
    for (index, line) in text.lines().enumerate() {
        reader.read(index + 1, line.trim_end());
    }
    reader.close();
    let times = calendar::times(&reader.messages, now)?;
    let signals = reader.messages.iter().zip(times).filter_map(|(message, time)| message.signal(time));
    Ok((1_u32..)
        .zip(signals)
        .map(|(id, signal)| signal.attribute("thread", id.to_string()).attribute("message.id", id.to_string()))
        .collect())
}

/// A stray time does not outweigh a transcript that starts, and mostly goes on, as `name: text`.
fn is_timed(text: &str) -> bool {
    let timed = text.lines().filter_map(lines::timed_header).count();
    let starts_plain = text.trim_start().lines().next().and_then(lines::plain_header).is_some();
    timed > if starts_plain { text.lines().filter_map(lines::plain_header).count() / 2 } else { 0 }
}

/// A message, or a divider between days, which has a date and no text.
#[derive(Default)]
struct Message<'t> {
    line: usize,
    stamp: Stamp<'t>,
    form: HeaderForm,
    author: &'t str,
    text: Vec<&'t str>,
}

impl Message<'_> {
    fn signal(&self, time: Time) -> Option<Signal> {
        let text = self.text.join("\n");
        let unmarked = text.strip_suffix(EDITED_MARK);
        let body = unmarked.unwrap_or(&text).trim();
        let signal = Signal { time, name: "message".into(), ..Signal::new(Kind::Chat, "transcript") }
            .body(body)
            .attribute("author", self.author)
            .attribute("edited", unmarked.map(|_| true));
        (!body.is_empty()).then_some(signal)
    }
}

#[derive(Default)]
struct Reader<'t> {
    /// Where headers have times, `word: text` is only text.
    timed: bool,
    messages: Vec<Message<'t>>,
    /// Whether a line of text belongs to the last message.
    open: bool,
    /// Whether the last line was a reaction, whose count may follow.
    reacted: bool,
}

impl<'t> Reader<'t> {
    fn read(&mut self, number: usize, line: &'t str) {
        let current = if self.open { self.messages.last() } else { None };
        let form = current.map(|message| message.form);
        let awaits_text = current.is_some_and(|message| message.text.is_empty());
        if line.is_empty() {
            self.open &= form != Some(HeaderForm::Paragraph);
            return;
        }
        let follows_emoji = self.reacted;
        let is_count = follows_emoji && line.trim().parse::<u16>().is_ok();
        self.reacted = lines::is_reaction(line);
        if self.reacted || is_count || lines::is_window_text(line) {
            return;
        }
        // Right under a header, "yesterday" is somebody's answer, unless they have answered with an emoji.
        if (!awaits_text || follows_emoji)
            && let Some(day) = lines::divider(line)
        {
            return self.divide(number, day);
        }
        let header = if self.timed { lines::timed_header(line) } else { lines::plain_header(line) };
        // Under a header that has its own line, a line that starts with a bare time is a pasted log.
        let in_block = matches!(form, Some(HeaderForm::Block | HeaderForm::NameOrText | HeaderForm::Time { .. }));
        match header.filter(|header| !(in_block && header.form == HeaderForm::Unbracketed)) {
            Some(header) => self.begin(number, header),
            None => self.append(number, line),
        }
    }

    /// With no text under it, what looked like a name was the last speaker's text.
    fn close(&mut self) {
        let speaker = self.messages.iter().rev().nth(1).map_or("", |message| message.author);
        if let Some(last) =
            self.messages.last_mut().filter(|last| last.form == HeaderForm::NameOrText && last.text.is_empty())
        {
            last.text.push(std::mem::replace(&mut last.author, speaker));
        }
    }

    fn divide(&mut self, line: usize, day: Day<'t>) {
        self.messages.push(Message { line, stamp: Stamp { day: Some(day), clock: None }, ..Message::default() });
        self.open = false;
    }

    fn begin(&mut self, line: usize, header: Header<'t>) {
        self.close();
        let Header { stamp, mut form, mut author, text } = header;
        if let HeaderForm::Time { under_name } = form {
            if let Some(name) = self.take_name(under_name) {
                author = name;
                form = HeaderForm::Block;
            } else {
                author = self.messages.last().map_or("", |message| message.author);
            }
        }
        let text = if text.is_empty() { Vec::new() } else { vec![text] };
        self.messages.push(Message { line, stamp, form, author, text });
        self.open = true;
    }

    /// Takes back the last line, if it was the name above a time rather than text.
    fn take_name(&mut self, under_name: bool) -> Option<&'t str> {
        let last = self.messages.last_mut()?;
        let plausible = last.form == HeaderForm::Paragraph || (under_name && last.text.len() > 1);
        last.text.pop_if(|line| plausible && lines::is_name(line.trim())).map(str::trim)
    }

    fn append(&mut self, line: usize, text: &'t str) {
        match self.messages.last_mut() {
            Some(message) if self.open => message.text.push(text),
            _ => self.messages.push(Message { line, text: vec![text], ..Message::default() }),
        }
        self.open = true;
    }
}
