//! `key=value key="quoted value"`.

use super::entry::Fields;

/// Splits text that starts with a double quote into what is inside, still escaped, and what follows.
pub fn quoted(text: &str) -> Option<(&str, &str)> {
    let inside = text.strip_prefix('"')?;
    let mut escaped = false;
    let end = inside.bytes().position(|byte| {
        let closes = byte == b'"' && !escaped;
        escaped = byte == b'\\' && !escaped;
        closes
    })?;
    Some((&inside[..end], &inside[end + 1..]))
}

/// Text with an escape that JSON lacks stays as it was written.
pub fn unescape(text: &str) -> String {
    if !text.contains('\\') {
        return text.into();
    }
    serde_json::from_str::<String>(&format!("\"{text}\"")).unwrap_or_else(|_| text.into())
}

pub struct Pair<'a> {
    pub key: &'a str,
    pub value: &'a str,
    is_quoted: bool,
}

/// Yields pairs for as long as the text has them.
pub struct Pairs<'a>(pub &'a str);

impl<'a> Iterator for Pairs<'a> {
    type Item = Pair<'a>;

    fn next(&mut self) -> Option<Pair<'a>> {
        let in_key = |byte: &u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'.' | b'-' | b'@' | b'/');
        let (key, rest) = self.0.split_at(self.0.bytes().take_while(in_key).count());
        if key.is_empty() {
            return None;
        }
        let rest = rest.strip_prefix('=')?;
        let is_quoted = rest.starts_with('"');
        let (value, rest) = if is_quoted { quoted(rest)? } else { rest.split_once(' ').unwrap_or((rest, "")) };
        self.0 = rest.trim_ascii_start();
        Some(Pair { key, value, is_quoted })
    }
}

/// The fields of a line that is nothing but pairs.
pub fn fields(text: &str) -> Option<Fields> {
    let mut pairs = Pairs(text.trim_ascii_start());
    let mut fields = Fields::default();
    for Pair { key, value, is_quoted } in pairs.by_ref() {
        fields.set(key, if is_quoted { unescape(value) } else { value.to_owned() });
    }
    pairs.0.is_empty().then_some(fields)
}
