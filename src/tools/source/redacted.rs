//! Redaction of a whole file that leaves every line at its number.

use std::sync::LazyLock;

use anyhow::{Context, Result};
use regex::Regex;

use crate::signal::Redactor;

pub const TOKEN_START: &str = "[redacted-";

static TOKEN: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\[redacted-[a-z]+-[0-9a-f]+\]").expect("a constant pattern"));

/// A secret of several lines becomes its token and as many line ends as it had.
pub fn keeping_lines(text: &str, redactor: &Redactor) -> Result<String> {
    let clean = redactor.text(text);
    if line_ends(&clean) == line_ends(text) {
        return Ok(clean.into_owned());
    }
    realign(text, &clean).context("the file cannot be shown without its secrets, so choose another")
}

fn line_ends(text: &str) -> usize {
    text.matches('\n').count()
}

/// What lies between two tokens is found in the original; what is skipped to reach it was the secret.
/// Only line ends are taken from the original, so a wrong guess can show nothing.
fn realign(text: &str, clean: &str) -> Option<String> {
    let mut pieces = TOKEN.split(clean).peekable();
    let mut aligned = pieces.next()?.to_string();
    let mut rest = text.strip_prefix(aligned.as_str())?;
    for token in TOKEN.find_iter(clean) {
        let piece = pieces.next().unwrap_or_default();
        let (secret, following) =
            if pieces.peek().is_some() { rest.split_once(piece)? } else { (rest.strip_suffix(piece)?, "") };
        aligned.push_str(token.as_str());
        aligned.push_str(&"\n".repeat(line_ends(secret)));
        aligned.push_str(piece);
        rest = following;
    }
    Some(aligned)
}

/// The numbers, from 1, of the lines that redaction alters.
pub fn secret_lines(text: &str, redactor: &Redactor) -> Result<Vec<usize>> {
    let clean = keeping_lines(text, redactor)?;
    let pairs = text.split('\n').zip(clean.split('\n')).enumerate();
    Ok(pairs.filter(|(_, (line, shown))| line != shown).map(|(index, _)| index + 1).collect())
}
