//! Python writes `NaN` and `Infinity` into JSON, which has no such numbers.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::{Captures, Regex};

/// The group is what stays: a string, whatever it holds.
static WORD: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"("(?:[^"\\]|\\.)*")|NaN|[+-]?Infinity"#).expect("a valid pattern"));

/// JSON text with each of them in quotes.
pub fn quote_non_finite(json: &str) -> Cow<'_, str> {
    if !json.contains("NaN") && !json.contains("Infinity") {
        return json.into();
    }
    WORD.replace_all(json, |found: &Captures| match found.get(1) {
        Some(string) => string.as_str().to_owned(),
        None => format!("\"{}\"", &found[0]),
    })
}
