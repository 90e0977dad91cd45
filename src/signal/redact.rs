//! Replaces secrets and personal data with keyed tokens, so that equal values still correlate.

use std::borrow::Cow;
use std::sync::OnceLock;

use anyhow::Context;
use hmac::{Hmac, KeyInit, Mac};
use regex_automata::dfa::{Automaton, StartKind, dense};
use regex_automata::meta::Regex;
use regex_automata::util::{primitives::StateID, start};
use regex_automata::{Anchored, Input};
use sha2::Sha256;

const TOKEN_PREFIX: &str = "[redacted-";
const MAX_SUCCESSORS: usize = 256;

/// A value is secret when its name ends like this, whatever the case and the separators.
const SECRET_NAMES: [&str; 19] = [
    "password",
    "passwd",
    "passphrase",
    "db_pass",
    "_pwd",
    "secret",
    "token",
    "api_key",
    "access_key",
    "private_key",
    "secret_key",
    "signing_key",
    "license_key",
    "account_key",
    "authorization",
    "credential",
    "credentials",
    "cookie",
    "cvv",
];

/// What error messages say after "token:" and the like.
const NOT_SECRETS: [&str; 14] = [
    "expired", "invalid", "missing", "null", "nil", "none", "true", "false", "required", "denied", "not", "unknown",
    "empty", "failed",
];

/// Whole names, without separators, of a place in a list. `page_token` is not one: to Facebook it is a credential.
const CURSOR_NAMES: [&str; 4] = ["nexttoken", "nextpagetoken", "continuationtoken", "paginationtoken"];

/// ODBC calls its password `PWD`, and that may begin with a slash. So a path must begin with one of these.
const TOP_DIRECTORIES: [&str; 14] =
    ["app", "data", "etc", "home", "media", "mnt", "opt", "root", "run", "srv", "tmp", "Users", "usr", "var"];

struct Pattern {
    label: &'static str,
    /// Matches somewhere in every text that `regex` matches, and is cheap to look for.
    hint: String,
    /// The first group that took part is what gets replaced; with none, the whole match.
    regex: String,
    confirm: fn(&str) -> bool,
    /// Only the name before it says that the value is secret.
    by_name: bool,
}

fn patterns() -> Vec<Pattern> {
    let pattern = |label, hint: &str, regex: &str| Pattern {
        label,
        hint: hint.into(),
        regex: regex.replace(r"\b", r"(?-u:\b)"),
        confirm: |_| true,
        by_name: false,
    };
    let prefixed = |prefix: &str, rest: &str| pattern("key", prefix, &format!(r"\b(?:{prefix}){rest}"));
    let names = SECRET_NAMES.map(|name| name.trim_start_matches('_').replace('_', "[_.-]?")).join("|");
    let name = format!("(?i-u:{names})");
    let quoted = r#"\\"((?:[^"\\]|\\[^"])*)|"((?:[^"\\]|\\.)*)|'([^']*)"#;
    let letter = r"A-Za-z0-9\x{c0}-\x{52f}";
    vec![
        pattern("key", "PRIVATE KEY", r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(?s:.*?)(?:-----END [A-Z ]+-----|\z)"),
        pattern("secret", "@", r#"://[^ \t\r\n/:@"']*:([^ \t\r\n/"']+)@"#),
        pattern("secret", "@", r"://([A-Za-z0-9_-]{20,})@"),
        pattern("secret", "(?i-u:cookie:)", r#"(?i-u:cookie): *([^\r\n"' =]+=[^\r\n"']+)"#),
        Pattern {
            confirm: |value| !NOT_SECRETS.iter().any(|word| word.eq_ignore_ascii_case(value)),
            by_name: true,
            ..pattern(
                "secret",
                &format!(r#"{name}[\\"' \t]*[:=]"#),
                &format!(
                    r#"{name}\\?["']?[ \t]*(?:=>|[:=])[ \t]*\[?(?:{quoted}|(?:(?i-u:bearer|basic|token|api-?key|bot|hmac|negotiate|ntlm|oauth|splunk|ssws) +)?([^ \t\r\n"'&,;}}]+))"#
                ),
            )
        },
        pattern(
            "secret",
            "--(?:password|token|secret|api-key)",
            r#"--(?:password|token|secret|api-key)(?: +([^ \r\n-][^ \r\n]*)|", ?"([^"]+))"#,
        ),
        pattern("secret", "(?i-u:bearer) ", r"\b(?i-u:bearer) +([A-Za-z0-9._~+/=-]{16,})"),
        pattern(
            "secret",
            "(?i-u:sig|signature)=",
            r"(?:^|[?&])(?i-u:sig|(?:x-amz-|x-goog-)?signature)=([A-Za-z0-9%+/=_~-]{16,})",
        ),
        pattern("key", r"hooks\.slack", r"hooks\.slack\.com/(?:services|workflows|triggers)/([A-Za-z0-9/_-]+)"),
        prefixed("AKIA|ASIA", r"[A-Z0-9]{16}\b"),
        prefixed("gh[pousr]_|github_pat_|gl(?:pat|rt|dt)-|npm_|hf_|whsec_|pypi-Ag|dop_v1_", "[A-Za-z0-9_-]{20,}"),
        prefixed("xox[abeprs]-|xapp-|[sr]k_(?:live|test)_", "[A-Za-z0-9-]{10,}"),
        prefixed(r"sk-|AIza|ya29\.|SG\.|hvs\.", "[A-Za-z0-9_.-]{20,}"),
        prefixed("eyJ", r"[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_-]{2,}\.[A-Za-z0-9_-]*"),
        Pattern {
            confirm: is_mailbox,
            ..pattern(
                "email",
                "@|%40",
                &format!(r"[{letter}][{letter}._+-]*(?:@|%40)(?:[{letter}-]+\.)+[A-Za-z]{{2,}}\b"),
            )
        },
        Pattern {
            confirm: is_card_number,
            // The context keeps the digits of a fraction or an identifier from passing for a card.
            ..pattern(
                "card",
                "[0-9]{4}[ -]?[0-9]{4}[ -]?[0-9]{2}[ -]?[0-9]{2}",
                r"(?:^|[^0-9A-Za-z._-]|[A-Za-z][._-])([2-6][0-9]{3}(?:[0-9]{10,12}|(?:[ -][0-9]{4}){3}|[ -][0-9]{6}[ -][0-9]{4,5}))\b",
            )
        },
        pattern("ssn", "[0-9]{3}-[0-9]{2}-[0-9]{4}", r"(?:^|[^0-9A-Za-z-])([0-9]{3}-[0-9]{2}-[0-9]{4})\b"),
    ]
}

/// Git remotes, systemd instances and image files look like addresses too.
fn is_mailbox(address: &str) -> bool {
    let endings = [".service", ".socket", ".timer", ".slice", ".scope", ".mount", ".target", ".png", ".jpg", ".js"];
    !address.starts_with("git@") && !endings.iter().any(|ending| address.ends_with(ending))
}

/// A known issuer's length, and the Luhn check.
fn is_card_number(text: &str) -> bool {
    let digits: Vec<u32> = text.chars().filter_map(|c| c.to_digit(10)).collect();
    let issued = matches!(
        (digits.as_slice(), digits.len()),
        ([4, ..] | [5, 1..=5, ..] | [2, 2..=7, ..] | [6, 0 | 2 | 4 | 5, ..] | [3, 5, ..], 16)
            | ([3, 4 | 7, ..], 15)
            | ([3, 0 | 6 | 8, ..], 14)
    );
    let weigh = |(place, digit): (usize, &u32)| if place % 2 == 1 { digit * 2 / 10 + digit * 2 % 10 } else { *digit };
    issued && digits.iter().rev().enumerate().map(weigh).sum::<u32>() % 10 == 0
}

#[inline]
pub fn is_secret_name(key: &str) -> bool {
    let is_separator = |byte: &u8| matches!(byte, b'_' | b'-' | b'.');
    let Some(last) = key.bytes().last().map(|byte| byte.to_ascii_lowercase()) else { return false };
    SECRET_NAMES.iter().filter(|name| name.as_bytes().last() == Some(&last)).any(|name| {
        let mut letters = key.bytes().rev().filter(|byte| !is_separator(byte));
        let mut wanted = name.bytes().rev().filter(|byte| !is_separator(byte));
        wanted.all(|byte| letters.next().is_some_and(|letter| letter.eq_ignore_ascii_case(&byte)))
    })
}

/// Whether the name that `key` ends with only looks secret: a cursor, or the shell's working directory.
#[cold]
fn is_harmless(key: &str, value: &str) -> bool {
    let lead = key.trim_end_matches(|c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '-'));
    let name = &key[lead.len()..];
    let letters = || name.bytes().filter(u8::is_ascii_alphanumeric).map(|byte| byte.to_ascii_lowercase());
    let top = value.strip_prefix('/').and_then(|path| path.split('/').next());
    let is_directory = value == "/" || top.is_some_and(|top| TOP_DIRECTORIES.contains(&top));
    (matches!(name, "PWD" | "OLDPWD") && is_directory) || CURSOR_NAMES.iter().any(|cursor| letters().eq(cursor.bytes()))
}

pub struct Redactor {
    keyed: Hmac<Sha256>,
    /// Nearly all text has no hint in it, and costs one pass of this.
    hints: dense::DFA<Vec<u32>>,
    hints_start: StateID,
    regex: Regex,
    patterns: Vec<Pattern>,
    /// The user's own expressions, for which no hint is known.
    custom: Option<Regex>,
    secrets: Vec<String>,
    /// One that knows more secrets, and does the work from then on. A chain needs no lock on the hot path.
    successor: OnceLock<Box<Redactor>>,
}

impl Redactor {
    /// `secrets` are literal values to hide, such as the daemon's own; `custom` are regular expressions.
    pub fn new(key: &[u8], secrets: &[&str], custom: &[String]) -> anyhow::Result<Redactor> {
        let custom = (!custom.is_empty()).then(|| Regex::new_many(custom).context("redact.patterns")).transpose()?;
        Redactor::build(Hmac::new_from_slice(key)?, secrets.iter().map(|secret| secret.to_string()).collect(), custom)
    }

    fn build(keyed: Hmac<Sha256>, mut secrets: Vec<String>, custom: Option<Regex>) -> anyhow::Result<Redactor> {
        // Where one secret begins another, the longer must match.
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        let literals = secrets.iter().filter(|secret| secret.len() >= 8).map(|secret| Pattern {
            label: "secret",
            hint: regex::escape(super::clip(secret, 8)),
            regex: regex::escape(secret),
            confirm: |_| true,
            by_name: false,
        });
        let patterns: Vec<Pattern> = literals.chain(patterns()).collect();
        let any_hint = patterns.iter().map(|pattern| pattern.hint.as_str()).collect::<Vec<_>>().join("|");
        let config = dense::Config::new().start_kind(StartKind::Unanchored).accelerate(false);
        let hints = dense::Builder::new().configure(config).build(&any_hint)?;
        Ok(Redactor {
            keyed,
            hints_start: hints.start_state(&start::Config::new().anchored(Anchored::No))?,
            hints,
            regex: Regex::new_many(&patterns.iter().map(|pattern| &pattern.regex).collect::<Vec<_>>())?,
            patterns,
            custom,
            secrets,
            successor: OnceLock::new(),
        })
    }

    fn generations(&self) -> impl Iterator<Item = &Redactor> {
        std::iter::successors(Some(self), |redactor| redactor.successor.get().map(Box::as_ref))
    }

    pub(super) fn newest(&self) -> &Redactor {
        self.generations().last().unwrap_or(self)
    }

    /// From now on, also hides the literal secrets that `other` hides.
    pub fn learn(&self, other: &Redactor) -> anyhow::Result<()> {
        let newest = self.newest();
        let mut secrets: Vec<_> = other.secrets.iter().filter(|it| !newest.secrets.contains(it)).cloned().collect();
        if secrets.is_empty() {
            return Ok(());
        }
        let has_room = self.generations().count() <= MAX_SUCCESSORS;
        anyhow::ensure!(has_room, "secrets have changed {MAX_SUCCESSORS} times since the start; restart to go on");
        secrets.extend_from_slice(&newest.secrets);
        let successor = Redactor::build(newest.keyed.clone(), secrets, newest.custom.clone())?;
        newest.successor.set(Box::new(successor)).or_else(|_| self.learn(other))
    }

    #[cfg(test)]
    pub fn for_tests() -> std::sync::Arc<Redactor> {
        use std::sync::{Arc, LazyLock};
        static SHARED: LazyLock<Arc<Redactor>> = LazyLock::new(|| Arc::new(Redactor::new(b"test", &[], &[]).unwrap()));
        SHARED.clone()
    }

    #[inline]
    pub fn text<'t>(&self, text: &'t str) -> Cow<'t, str> {
        if let Some(successor) = self.successor.get() {
            return successor.text(text);
        }
        let mut clean = Cow::Borrowed(text);
        if self.has_hint(text) {
            clean = self.replace(&self.regex, &self.patterns, text);
        }
        if let Some(custom) = &self.custom
            && let Cow::Owned(cleaner) = self.replace(custom, &[], &clean)
        {
            clean = cleaner.into();
        }
        clean
    }

    /// A named value, which its name alone may show to be secret.
    #[inline]
    pub fn field<'t>(&self, key: &str, value: &'t str) -> Cow<'t, str> {
        if is_secret_name(key) && !value.is_empty() && !value.starts_with(TOKEN_PREFIX) && !is_harmless(key, value) {
            self.token("secret", value).into()
        } else if self.custom.is_none() {
            self.text(value)
        } else {
            let clean = self.text(value);
            self.by_custom_name(key, &clean).map_or(clean, Cow::Owned)
        }
    }

    /// What the user's patterns leave of the value in `key=value`, since logfmt is split before it comes here.
    fn by_custom_name(&self, key: &str, value: &str) -> Option<String> {
        let pair = format!("{key}={value}");
        let clean = self.replace(self.custom.as_ref()?, &[], &pair);
        let (name, assignment) = (&pair[..=key.len()], &pair[key.len()..]);
        (!clean.ends_with(assignment))
            .then(|| clean.strip_prefix(name).map_or_else(|| self.token("custom", value), String::from))
    }

    /// The token for a named whole number, if it needs one.
    #[inline]
    pub fn integer(&self, key: &str, value: i64) -> Option<String> {
        if is_secret_name(key) && !is_harmless(key, "") {
            return Some(self.token("secret", &value.to_string()));
        }
        if let Some(clean) = self.custom.as_ref().and_then(|_| self.by_custom_name(key, &value.to_string())) {
            return Some(clean);
        }
        let digits = (value >= 10_i64.pow(13)).then(|| value.to_string())?;
        is_card_number(&digits).then(|| self.token("card", &digits))
    }

    #[inline]
    fn has_hint(&self, text: &str) -> bool {
        let mut state = self.hints_start;
        for &byte in text.as_bytes() {
            state = self.hints.next_state(state, byte);
            if self.hints.is_special_state(state) {
                return true;
            }
        }
        self.hints.is_match_state(self.hints.next_eoi_state(state))
    }

    fn replace<'t>(&self, regex: &Regex, patterns: &[Pattern], text: &'t str) -> Cow<'t, str> {
        if !regex.is_match(text) {
            return text.into();
        }
        let (mut clean, mut copied) = (String::new(), 0);
        for found in regex.captures_iter(Input::new(text)) {
            let Some(span) = found.iter().skip(1).flatten().next().or(found.get_group(0)) else { continue };
            let pattern = found.pattern().and_then(|id| patterns.get(id.as_usize()));
            let value = &text[span.range()];
            let is_token = value.trim_start_matches('[').starts_with(&TOKEN_PREFIX[1..]);
            let key = || text[..span.start].trim_end_matches(|c: char| !c.is_ascii_alphanumeric());
            // A value that is passed over is not searched, so it must hold no hint of another secret.
            let is_spared = |pattern: &Pattern| {
                !(pattern.confirm)(value) || (pattern.by_name && is_harmless(key(), value) && !self.has_hint(value))
            };
            if !value.is_empty() && !is_token && !pattern.is_some_and(is_spared) {
                clean.push_str(&text[copied..span.start]);
                clean.push_str(&self.token(pattern.map_or("custom", |pattern| pattern.label), value));
                copied = span.end;
            }
        }
        if copied == 0 { text.into() } else { (clean + &text[copied..]).into() }
    }

    fn token(&self, label: &str, value: &str) -> String {
        let digest = self.keyed.clone().chain_update(value).finalize().into_bytes();
        format!("{TOKEN_PREFIX}{label}-{}]", hex::encode(&digest[..5]))
    }
}

#[cfg(test)]
mod tests;
