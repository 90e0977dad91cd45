//! JavaScript, Java and .NET cut a long text inside a surrogate pair. JSON allows the half that is left,
//! but no `str` can hold it, so serde refuses the whole document.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::{Captures, Regex};

/// The group is what stays: an escaped backslash, or a whole pair.
static ESCAPE: LazyLock<Regex> = LazyLock::new(|| {
    let (high, low) = (r"\\u[dD][89abAB][[:xdigit:]]{2}", r"\\u[dD][c-fC-F][[:xdigit:]]{2}");
    Regex::new(&format!(r"(\\\\|{high}{low})|{high}|{low}")).expect("a valid pattern")
});

/// JSON text with the replacement character for each lone half.
pub fn mend(json: &str) -> Cow<'_, str> {
    ESCAPE.replace_all(json, |found: &Captures| found.get(1).map_or(r"\ufffd", |kept| kept.as_str()).to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_lone_half_is_replaced() {
        for (json, wanted) in [
            (r#""cut \ud83d""#, "cut \u{fffd}"),
            (r#""\uDD25\ud83d\ud83d\udd25\u00e9""#, "\u{fffd}\u{fffd}🔥é"),
            (r#""C:\\ud83d \\\ud83d""#, "C:\\ud83d \\\u{fffd}"),
        ] {
            assert_eq!(serde_json::from_str::<String>(&mend(json)).unwrap(), wanted);
        }
    }
}
