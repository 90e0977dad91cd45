//! What one line of a transcript is: a header, a divider, a reaction or part of the window.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::calendar::{Day, Stamp, TimeOfDay};
use crate::signal::Level;

const MAX_NAME_BYTES: usize = 80;
const MAX_NAME_WORDS: usize = 5;
/// "since 10:42" is not somebody called "since".
const BEFORE_A_TIME: [&str; 12] =
    ["about", "after", "around", "at", "before", "by", "eta", "from", "maybe", "since", "till", "until"];

const WEEKDAY: &str = "(?:mon|tues?|wed(?:nes)?|thu(?:rs?)?|fri|sat(?:ur)?|sun)(?:day)?";
const MONTH: &str = "(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|\
    sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)[.]?";
const ORDINAL: &str = "[0-9]{1,2}(?:st|nd|rd|th|[.])?";
const NUMERIC_DATE: &str = "[0-9]{4}[/.-][0-9]{1,2}[/.-][0-9]{1,2}|[0-9]{1,2}[/.-][0-9]{1,2}[/.-](?:[0-9]{2}){1,2}";
const CLOCK: &str = "(?P<hour>[0-9]{1,2}):(?P<minute>[0-5][0-9])(?::(?P<second>[0-5][0-9])(?:[.,][0-9]+)?)?\
    (?: ?(?P<half>[ap])[.]?m[.]?)?(?: ?(?:z|utc|gmt))?(?: ?(?P<east>[+-](?:0[0-9]|1[0-4])):?(?P<past>00|30|45))?";
/// Slack follows a name with a status emoji, or marks it as an app's.
const BADGE: &str = r"(?: ?:[a-z0-9_+-]+:|\s+APP)?";
const SPEAKER: &str = "(?:<[ @+]?(?P<nick>[^<> ]+)>|(?P<name>[^:<>]+):)(?: +(?P<text>.*))?";

static BRACKETED: LazyLock<Regex> = LazyLock::new(|| whole_line(&format!(r" *\[{}\](?P<rest>.*)", stamp_pattern())));
static UNBRACKETED: LazyLock<Regex> = LazyLock::new(|| whole_line(&format!(r"{}(?: -)?\s+{SPEAKER}", stamp_pattern())));
static TIME_ALONE: LazyLock<Regex> =
    LazyLock::new(|| whole_line(&format!(r"(?P<indent>\s+|APP\s+)?{}", stamp_pattern())));
static NAME_THEN_TIME: LazyLock<Regex> = LazyLock::new(|| {
    whole_line(&format!(r"(?P<name>\S.*?){BADGE}(?P<gap>\s*[\[(]|\s+[—–-] |,?\s+){}[\])]?:?", stamp_pattern()))
});
static SPOKEN: LazyLock<Regex> = LazyLock::new(|| whole_line(SPEAKER));
static DIVIDER: LazyLock<Regex> =
    LazyLock::new(|| whole_line(&format!("[-—–─= ]*(?:day changed (?:to )?)?({})[-—–─= ]*", date_pattern())));
static REACTION: LazyLock<Regex> = LazyLock::new(|| {
    whole_line(r" *(?:(?::[a-z0-9_+-]+:|[\p{Extended_Pictographic}\p{Emoji_Modifier}\x{fe0f}\x{200d}]) *[0-9]{0,3} *)+")
});
static WINDOW_TEXT: LazyLock<Regex> = LazyLock::new(|| {
    whole_line(concat!(
        " *(?:[0-9]+ (?:more )?repl(?:y|ies)(?: *last reply .*| from .*)?|last reply .*(?:ago|at [0-9].*|view thread)",
        "|view thread|new messages|[0-9]+ [a-z]+ reactions?[.]?",
        r"|(?:\[?[0-9:]+\]? +)?(?:\*\*\*|-!-) .* (?:has (?:joined|left|quit)|is now known as).*)",
    ))
});

fn whole_line(source: &str) -> Regex {
    Regex::new(&format!("(?i)^(?:{source})$")).expect("a valid pattern")
}

fn date_pattern() -> String {
    let written = format!("(?:{MONTH} {ORDINAL}|{ORDINAL} {MONTH})(?:,? [0-9]{{4}})?");
    format!("(?:{WEEKDAY},? )?(?:{NUMERIC_DATE}|{written})|today|yesterday|{WEEKDAY}")
}

/// `3/4` is a date only before a time.
fn stamp_pattern() -> String {
    format!("(?:(?P<date>{}|[0-9]{{1,2}}/[0-9]{{1,2}})(?:,? at |,? +|T))?{CLOCK}", date_pattern())
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum HeaderForm {
    /// Text with no header.
    #[default]
    Paragraph,
    /// A name and a time, with the text below.
    Block,
    /// `[time] Name` if text follows it, else a short message.
    NameOrText,
    /// A time and no name. The name may be on the line above; if not, the last speaker goes on.
    Time { under_name: bool },
    /// `[time] name: text`, or `name: text`.
    Inline,
    /// `time name: text`, which a log line resembles.
    Unbracketed,
}

pub struct Header<'t> {
    pub stamp: Stamp<'t>,
    pub form: HeaderForm,
    pub author: &'t str,
    pub text: &'t str,
}

pub fn timed_header(line: &str) -> Option<Header<'_>> {
    let line = line.trim_end();
    if let Some(found) = BRACKETED.captures(line) {
        return bracketed(stamp(&found)?, group(&found, "rest"));
    }
    if let Some(found) = TIME_ALONE.captures(line) {
        // Slack gives a speaker's later messages the bare hour and minute.
        let under_name = ["indent", "date", "half"].iter().any(|name| found.name(name).is_some());
        return Some(Header { stamp: stamp(&found)?, form: HeaderForm::Time { under_name }, author: "", text: "" });
    }
    if let Some(found) = UNBRACKETED.captures(line) {
        let (author, text) = speaker(&found)?;
        return Some(Header { stamp: stamp(&found)?, form: HeaderForm::Unbracketed, author, text });
    }
    let found = NAME_THEN_TIME.captures(line)?;
    let (author, gap) = (group(&found, "name"), group(&found, "gap"));
    let set_apart = gap.contains(['[', '\t']) || gap.contains("  ");
    let named = if set_apart { is_name(author) } else { is_plainly_a_name(author) };
    named.then_some(Header { stamp: stamp(&found)?, form: HeaderForm::Block, author, text: "" })
}

pub fn plain_header(line: &str) -> Option<Header<'_>> {
    let (author, text) = speaker(&SPOKEN.captures(line)?)?;
    let header = Header { stamp: Stamp::default(), form: HeaderForm::Inline, author, text };
    (is_plainly_a_name(author) && !text.is_empty() && !line.starts_with(char::is_whitespace)).then_some(header)
}

pub fn divider(line: &str) -> Option<Day<'_>> {
    Day::read(DIVIDER.captures(line)?.get(1)?.as_str())
}

pub fn is_reaction(line: &str) -> bool {
    REACTION.is_match(line)
}

/// Reply counts, joins and whatever else the window adds.
pub fn is_window_text(line: &str) -> bool {
    WINDOW_TEXT.is_match(line)
}

pub fn is_name(text: &str) -> bool {
    (1..=MAX_NAME_BYTES).contains(&text.len())
        && text.split_whitespace().count() <= MAX_NAME_WORDS
        && !text.contains(':')
        && !text.ends_with(['?', '!', ','])
        && !starts_with_level(text)
}

/// Where the layout is no help: a single word, or words with capitals.
fn is_plainly_a_name(text: &str) -> bool {
    let words: Vec<&str> = text.split_whitespace().collect();
    is_name(text)
        && text.starts_with(char::is_alphabetic)
        && (words.len() == 1 || !words.iter().any(|word| word.starts_with(char::is_lowercase)))
        && !words.iter().any(|word| BEFORE_A_TIME.contains(&word.to_lowercase().as_str()))
}

/// `error` and `ERROR pool` begin log lines; `Alert Bot` is a name.
fn starts_with_level(text: &str) -> bool {
    let word = text.split(|letter: char| !letter.is_alphanumeric()).find(|word| !word.is_empty()).unwrap_or_default();
    Level::from_name(word).is_some() && (word == text || !word.contains(char::is_lowercase))
}

fn bracketed<'t>(stamp: Stamp<'t>, rest: &'t str) -> Option<Header<'t>> {
    let words = rest.trim();
    if starts_with_level(words) {
        return None;
    }
    // Slack runs a speaker's later messages straight on from the bracket.
    let spaced = rest.starts_with(char::is_whitespace);
    Some(match SPOKEN.captures(words).and_then(|found| speaker(&found)) {
        Some((author, text)) if spaced => Header { stamp, form: HeaderForm::Inline, author, text },
        None if spaced && is_plainly_a_name(words) => {
            Header { stamp, form: HeaderForm::NameOrText, author: words, text: "" }
        }
        _ => Header { stamp, form: HeaderForm::Time { under_name: false }, author: "", text: words },
    })
}

fn group<'t>(found: &Captures<'t>, name: &str) -> &'t str {
    found.name(name).map_or("", |part| part.as_str())
}

fn speaker<'t>(found: &Captures<'t>) -> Option<(&'t str, &'t str)> {
    let name = found.name("nick").or(found.name("name"))?.as_str().trim();
    is_name(name).then_some((name, group(found, "text")))
}

/// `None` for a day or an hour that does not exist, which leaves the line as text.
fn stamp<'t>(found: &Captures<'t>) -> Option<Stamp<'t>> {
    let number = |name: &str| group(found, name).parse::<i64>().unwrap_or_default();
    let half = group(found, "half").to_lowercase();
    let hour = match (half.as_str(), number("hour")) {
        ("a", hour @ 0..=12) => hour % 12,
        ("p", hour @ 0..=12) => hour % 12 + 12,
        (_, hour @ 0..=23) => hour,
        _ => return None,
    };
    let sign = if group(found, "east").starts_with('-') { -1 } else { 1 };
    let clock = TimeOfDay {
        seconds: hour * 3600 + number("minute") * 60 + number("second"),
        offset: number("east") * 3600 + sign * number("past") * 60,
        says_half: !half.is_empty(),
    };
    let day = match found.name("date") {
        Some(date) => Some(Day::read(date.as_str())?),
        None => None,
    };
    Some(Stamp { day, clock: Some(clock) })
}
