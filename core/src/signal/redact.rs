//! Replaces secrets and personal data with keyed tokens, so that equal values still correlate.

mod cleared;
mod names;
mod patterns;

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::OnceLock;

use anyhow::Context;
use hmac::{Hmac, KeyInit, Mac};
use regex_automata::dfa::{Automaton, StartKind, dense};
use regex_automata::meta::Regex;
use regex_automata::util::{primitives::StateID, start};
use regex_automata::{Anchored, Input};
use serde_json::{Map, Value as Json};
use sha2::Sha256;

use cleared::Cleared;
pub use names::is_secret_name;
use names::{is_harmless, is_prose};
use patterns::{Pattern, is_card_number};

const TOKEN_PREFIX: &str = "[redacted-";
const MAX_SUCCESSORS: usize = 256;

pub struct Redactor {
    keyed: Hmac<Sha256>,
    /// Nearly all text has no hint in it, and costs one pass of this.
    hints: dense::DFA<Vec<u32>>,
    hints_start: StateID,
    /// Each pass's patterns, and the expression that finds any of them.
    passes: [(Regex, Vec<Pattern>); 2],
    /// The user's own expressions, for which no hint is known.
    custom: Option<Regex>,
    secrets: Vec<String>,
    /// Texts that hold nothing to hide; and of those, keys that do not make a value secret.
    plain_texts: Cleared,
    plain_keys: Cleared,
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
        let (first, second): (Vec<Pattern>, _) =
            (literals.chain(patterns::by_form()).collect(), patterns::in_context());
        let any_hint: BTreeSet<&str> = first.iter().chain(&second).map(|pattern| pattern.hint.as_str()).collect();
        let any_hint = Vec::from_iter(any_hint).join("|");
        let pass = |patterns: Vec<Pattern>| {
            let regex = Regex::new_many(&patterns.iter().map(|pattern| &pattern.regex).collect::<Vec<_>>())?;
            anyhow::Ok((regex, patterns))
        };
        let config = dense::Config::new().start_kind(StartKind::Unanchored).accelerate(false);
        let hints = dense::Builder::new().configure(config).build(&any_hint)?;
        let digest = keyed.clone().chain_update("cleared").finalize().into_bytes();
        let seed = xxhash_rust::xxh3::xxh3_64(&digest);
        Ok(Redactor {
            plain_texts: Cleared::new(seed),
            plain_keys: Cleared::new(seed),
            keyed,
            hints_start: hints.start_state(&start::Config::new().anchored(Anchored::No))?,
            hints,
            passes: [pass(first)?, pass(second)?],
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

    #[cfg(any(test, feature = "testing"))]
    #[allow(clippy::unwrap_used)]
    pub fn for_tests() -> std::sync::Arc<Redactor> {
        use std::sync::{Arc, LazyLock};
        static SHARED: LazyLock<Arc<Redactor>> = LazyLock::new(|| Arc::new(Redactor::new(b"test", &[], &[]).unwrap()));
        SHARED.clone()
    }

    /// Whether it is sure that the text holds nothing to hide. Only the newest generation can tell.
    #[inline(always)]
    fn is_plain(&self, text: &str) -> bool {
        let has_nothing = || !self.has_hint(text) && self.custom.as_ref().is_none_or(|custom| !custom.is_match(text));
        text.is_empty() || (self.successor.get().is_none() && self.plain_texts.check(text, has_nothing))
    }

    /// Whether it is sure that an attribute's key holds nothing to hide, and has no bearing on its value.
    #[inline(always)]
    pub(super) fn is_plain_key(&self, key: &str) -> bool {
        self.custom.is_none()
            && self.successor.get().is_none()
            && self.plain_keys.check(key, || !self.has_hint(key) && !is_secret_name(key))
    }

    #[inline(always)]
    pub fn text<'t>(&self, text: &'t str) -> Cow<'t, str> {
        if self.is_plain(text) { text.into() } else { self.newest().search(text) }
    }

    #[inline(never)]
    fn search<'t>(&self, text: &'t str) -> Cow<'t, str> {
        let mut clean = Cow::Borrowed(text);
        if self.has_hint(text) {
            clean = self.by_patterns(text);
        }
        if let Some(custom) = &self.custom
            && let Cow::Owned(cleaner) = self.replace(custom, &[], &clean)
        {
            clean = cleaner.into();
        }
        clean
    }

    /// The name of a service or a place. `celery@worker.example.com` is a process on a host, and nobody's address.
    pub fn identifier<'t>(&self, name: &'t str) -> Cow<'t, str> {
        let clean = self.text(name);
        if matches!(clean, Cow::Borrowed(_)) {
            return clean;
        }
        let labels = || clean.split(TOKEN_PREFIX).skip(1);
        let domain = name.rsplit_once('@').and_then(|(_, host)| host.split_once('.'));
        let is_at_a_domain = domain.is_some_and(|(_, top)| ["com", "org", "net", "edu", "gov"].contains(&top));
        if !is_at_a_domain && labels().all(|label| label.starts_with("email-")) { name.into() } else { clean }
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

    /// A tool's parameters. One that holds nothing to hide keeps its type.
    pub fn params(&self, params: &Map<String, Json>) -> Map<String, Json> {
        let clean = |(key, value): (&String, &Json)| {
            let text = value.as_str().map_or_else(|| value.to_string(), String::from);
            let clean = self.field(key, &text);
            (key.clone(), if clean == text { value.clone() } else { clean.into() })
        };
        params.iter().map(clean).collect()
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
        // Each step waits for the one before it, so the two halves are searched side by side.
        let (dfa, start) = (&self.hints, self.hints_start);
        let (front, back) = text.as_bytes().split_at(text.len() / 2);
        let (mut early, mut late) = (start, start);
        for (one, other) in front.iter().zip(back) {
            (early, late) = (dfa.next_state(early, *one), dfa.next_state(late, *other));
            if dfa.is_special_state(early) || dfa.is_special_state(late) {
                return true;
            }
        }
        // A hint may lie across the middle, so the first search goes on until it is in the midst of none.
        self.finds_hint(early, back, Some(start)) || self.finds_hint(late, &back[front.len()..], None)
    }

    #[inline(always)]
    fn finds_hint(&self, mut state: StateID, bytes: &[u8], give_up_in: Option<StateID>) -> bool {
        for byte in bytes {
            if Some(state) == give_up_in {
                return false;
            }
            state = self.hints.next_state(state, *byte);
            if self.hints.is_special_state(state) {
                return true;
            }
        }
        self.hints.is_match_state(self.hints.next_eoi_state(state))
    }

    fn by_patterns<'t>(&self, text: &'t str) -> Cow<'t, str> {
        self.passes.iter().fold(text.into(), |clean, (regex, patterns)| match self.replace(regex, patterns, &clean) {
            Cow::Owned(cleaner) => cleaner.into(),
            Cow::Borrowed(_) => clean,
        })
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
                let is_no_value = || {
                    is_prose(&text[..span.start], value, &text[span.end..])
                        || (is_harmless(key(), value) && !self.has_hint(value))
                };
                !(pattern.confirm)(value) || (pattern.by_name && is_no_value())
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
