//! One line of an exposition: `name{label="value"} 1.5 TIMESTAMP # EXEMPLAR`.

use std::collections::BTreeMap;

use super::LineError;
use crate::signal::Time;

const MAX_LABELS: usize = 128;

pub type Labels = BTreeMap<String, String>;

#[derive(Default)]
pub struct Sample {
    pub name: String,
    pub labels: Labels,
    pub value: f64,
    pub time: Time,
}

impl Sample {
    /// OpenMetrics counts time in seconds, the older format in milliseconds.
    pub fn parse(line: &str, open_metrics: bool) -> Result<Sample, LineError> {
        let (name, rest) = bare_name(line);
        let mut sample = Sample { name: name.into(), ..Sample::default() };
        let rest = match rest.trim_start().strip_prefix('{') {
            Some(labels) => sample.read_labels(labels)?,
            None => rest,
        };
        if sample.name.is_empty() {
            return Err(LineError::NoName);
        }
        let mut words = rest.split('#').next().unwrap_or(rest).split_whitespace();
        sample.value = words.next().ok_or(LineError::NoValue)?.parse::<f64>().map_err(|_| LineError::BadValue)?;
        if let Some(word) = words.next() {
            sample.time = time(word, open_metrics).ok_or(LineError::BadTimestamp)?;
        }
        if words.next().is_some() {
            return Err(LineError::TrailingText);
        }
        Ok(sample)
    }

    /// Reads up to the closing brace, and gives what follows it.
    fn read_labels<'t>(&mut self, mut rest: &'t str) -> Result<&'t str, LineError> {
        for _ in 0..=MAX_LABELS {
            rest = rest.trim_start_matches([' ', '\t', ',']);
            if let Some(after) = rest.strip_prefix('}') {
                // An empty label is the same as none.
                self.labels.retain(|_, value| !value.is_empty());
                return Ok(after);
            }
            let (key, after) = match bare_name(rest) {
                ("", _) if rest.starts_with('"') => quoted(rest)?,
                ("", _) => return Err(LineError::NoLabelName),
                (key, after) => (key.to_owned(), after),
            };
            match after.trim_start().strip_prefix('=') {
                Some(after) => {
                    let (value, after) = quoted(after.trim_start())?;
                    if self.labels.insert(key, value).is_some() {
                        return Err(LineError::RepeatedLabel);
                    }
                    rest = after;
                }
                // A name outside the classic alphabet is quoted, and stands among the labels.
                None if self.name.is_empty() => (self.name, rest) = (key, after),
                None => return Err(LineError::NoLabelValue),
            }
        }
        Err(LineError::TooManyLabels { limit: MAX_LABELS })
    }
}

/// The name that `text` begins with, which may be empty, and the rest.
fn bare_name(text: &str) -> (&str, &str) {
    if text.starts_with(|c: char| c.is_ascii_digit()) {
        return ("", text);
    }
    text.split_at(text.find(|c: char| !c.is_ascii_alphanumeric() && !"_:.".contains(c)).unwrap_or(text.len()))
}

/// The quoted text that `text` begins with, unescaped, and the rest.
fn quoted(text: &str) -> Result<(String, &str), LineError> {
    let mut chars = text.strip_prefix('"').ok_or(LineError::UnquotedLabelValue)?.chars();
    let mut value = String::new();
    loop {
        match chars.next().ok_or(LineError::UnclosedQuote)? {
            '"' => return Ok((value, chars.as_str())),
            '\\' => match chars.next() {
                Some('n') => value.push('\n'),
                Some(escaped @ ('"' | '\\')) => value.push(escaped),
                other => value.extend(std::iter::once('\\').chain(other)),
            },
            plain => value.push(plain),
        }
    }
}

fn time(word: &str, in_seconds: bool) -> Option<Time> {
    let number = word.parse::<f64>().ok().filter(|number| number.is_finite())?;
    // A double holds today's microseconds exactly, but not its nanoseconds.
    let micros = (number * if in_seconds { 1e6 } else { 1e3 }).round() as i64;
    micros.checked_mul(1000).map(Time::from_nanos)
}
