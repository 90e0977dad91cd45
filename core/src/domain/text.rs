//! Small kinds of text that settings and messages are made of.

use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Deserializer, de};
use wildmatch::WildMatch;

/// A value that must not be printed.
#[derive(Clone, Deserialize)]
#[serde(transparent)]
pub struct Secret(String);

impl Secret {
    pub fn new(value: String) -> Secret {
        Secret(value)
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[secret]")
    }
}

/// One pattern or a list of them, where `*` and `?` are wildcards.
#[derive(Debug, Clone, Default)]
pub struct Globs(Vec<WildMatch>);

impl Globs {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn matches(&self, text: &str) -> bool {
        self.0.iter().any(|pattern| pattern.matches(text))
    }

    /// As a filter: none given lets everything through.
    pub fn admits(&self, text: &str) -> bool {
        self.is_empty() || self.matches(text)
    }
}

impl<'de> Deserialize<'de> for Globs {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Globs, D::Error> {
        use serde_json::Value as Json;
        let pattern = |json: Json| match json {
            Json::String(text) => Ok(WildMatch::new(&text)),
            Json::Number(_) | Json::Bool(_) => Ok(WildMatch::new(&json.to_string())),
            _ => Err(de::Error::custom("expected a value or a list of values; put a key that has dots in quotes")),
        };
        match Json::deserialize(deserializer)? {
            Json::Array(items) => items.into_iter().map(pattern).collect::<Result<_, _>>().map(Globs),
            single => Ok(Globs(vec![pattern(single)?])),
        }
    }
}

/// The mistakes found in the settings, each with its key.
#[derive(Debug, Default)]
pub struct Problems(pub Vec<String>);

impl Problems {
    pub fn add(&mut self, key: impl fmt::Display, problem: impl fmt::Display) {
        self.0.push(format!("{key}: {problem}"));
    }

    /// For a secret that keeps strangers out. The redactor does not look for a shorter one either.
    pub fn require_strong(&mut self, secret: Option<&str>, key: impl fmt::Display) {
        let is_strong = |secret: &str| secret.len() >= 8 && secret.chars().collect::<BTreeSet<_>>().len() >= 5;
        let problem =
            "can be guessed: it needs 8 characters or more, 5 of them different. `openssl rand -hex 24` makes one";
        self.require(secret.is_none_or(is_strong), key, problem);
    }

    pub fn require(&mut self, holds: bool, key: impl fmt::Display, problem: impl fmt::Display) {
        if !holds {
            self.add(key, problem);
        }
    }
}

/// What is wrong with a field of a request.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum FieldError {
    #[error("{field}: must be one line of {max_bytes} bytes at most")]
    NotOneLine { field: &'static str, max_bytes: usize },
    #[error("{field}: must not be empty")]
    Empty { field: &'static str },
}

/// The field's text, trimmed.
pub fn one_line<'t>(field: &'static str, text: &'t str, max_bytes: usize) -> Result<&'t str, FieldError> {
    if text.len() > max_bytes || text.trim().contains(char::is_control) {
        return Err(FieldError::NotOneLine { field, max_bytes });
    }
    Ok(text.trim())
}

/// The candidate most like `word`, if any is like it at all.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    let scored = candidates.into_iter().map(|candidate| (strsim::jaro_winkler(&word, candidate), candidate));
    scored.filter(|(score, _)| *score > 0.75).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, candidate)| candidate)
}

/// The end of a message about a name that is not known; empty if no candidate is like it.
pub fn did_you_mean<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    nearest(word, candidates).map(|meant| format!("; did you mean `{meant}`?")).unwrap_or_default()
}

/// `[A-Za-z0-9][A-Za-z0-9._-]*`: never an option, a path or anything that a shell would read.
pub fn is_plain_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}

/// About three significant digits.
pub fn number_text(value: f64) -> String {
    let (scaled, suffix) = match value.abs() {
        size if size >= 1e15 || (size > 0.0 && size < 1e-5) => return format!("{value:.2e}"),
        size if size >= 1e9 => (value / 1e9, "G"),
        size if size >= 1e6 => (value / 1e6, "M"),
        _ => (value, ""),
    };
    let decimals = (2.0 - scaled.abs().log10().floor()).clamp(0.0, 8.0) as usize;
    let digits = format!("{scaled:.decimals$}");
    format!("{}{suffix}", if decimals > 0 { digits.trim_end_matches('0').trim_end_matches('.') } else { &digits })
}

/// Two significant digits, in milliseconds or seconds.
pub fn seconds_text(seconds: f64) -> String {
    let (value, unit) = if seconds < 0.995 { (seconds * 1e3, "ms") } else { (seconds, "s") };
    let step = 10_f64.powf(value.max(1e-3).log10().floor() - 1.0);
    format!("{} {unit}", number_text((value / step).round() * step))
}

pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub fn duration_text(duration: Duration) -> String {
    let rounded = match duration.as_secs() {
        0 => Duration::from_millis(duration.as_millis() as u64),
        seconds @ 1..3600 => Duration::from_secs(seconds),
        seconds => Duration::from_secs(seconds - seconds % 60),
    };
    humantime::format_duration(rounded).to_string().replace("days", "d").replace("day", "d")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_read_well() {
        let texts = [0.0, 0.94, 0.001234, -12.345, 100.0, 52_345.6, 347_300_000.0, 1e20].map(number_text);
        assert_eq!(texts, ["0", "0.94", "0.00123", "-12.3", "100", "52346", "347M", "1.00e20"]);
    }

    #[test]
    fn a_plain_name_is_no_option_path_or_command() {
        assert!(is_plain_name("checkout-api.v2_x"));
        assert!(!["", "-rf", "../x", "a b", "a;b", "$(x)", "é", "a\n"].into_iter().any(is_plain_name));
    }
}
