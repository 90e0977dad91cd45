//! Chunks of bytes to clean lines, in bounded memory.

use std::sync::LazyLock;

use memchr::{memchr, memchr2};
use regex::Regex;

use super::MAX_LINE_BYTES;

/// A terminal's control sequences, and the NULs that a crash or a truncation leaves.
static NOISE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\x1b\[[0-?]*[ -/]*[@-~]|\x00+").expect("a valid pattern"));

pub struct RawLine {
    pub text: String,
    /// How many bytes were fed before it.
    pub start: u64,
    pub truncated: bool,
}

#[derive(Default)]
pub struct Splitter {
    unfinished: Vec<u8>,
    truncated: bool,
    /// Until then a lone CR ends a line too. Afterwards it is a progress bar's, inside a line.
    has_seen_newline: bool,
    line_start: u64,
    fed: u64,
}

impl Splitter {
    pub fn fed(&self) -> u64 {
        self.fed
    }

    pub fn line_start(&self) -> u64 {
        self.line_start
    }

    /// Hands over each line that these bytes finish, unless it is blank.
    pub fn feed(&mut self, mut bytes: &[u8], mut take: impl FnMut(RawLine)) {
        loop {
            if self.unfinished.is_empty() {
                // After copytruncate a writer may leave a hole far longer than any line.
                let padding = bytes.iter().take_while(|byte| **byte == 0).count();
                bytes = &bytes[padding..];
                self.fed += padding as u64;
                self.line_start = self.fed;
            }
            let end = if self.has_seen_newline { memchr(b'\n', bytes) } else { memchr2(b'\n', b'\r', bytes) };
            let Some(end) = end else { break };
            self.has_seen_newline |= bytes[end] == b'\n';
            self.fed += end as u64 + 1;
            if let Some(line) = self.end_line(&bytes[..end]) {
                take(line);
            }
            bytes = &bytes[end + 1..];
        }
        self.fed += bytes.len() as u64;
        self.keep(bytes);
    }

    /// Ends the unfinished line with `last`, which is already counted as fed.
    pub fn end_line(&mut self, last: &[u8]) -> Option<RawLine> {
        self.keep(last);
        let text = tidy(String::from_utf8_lossy(&self.unfinished).into_owned());
        self.unfinished.clear();
        let start = std::mem::replace(&mut self.line_start, self.fed);
        let truncated = std::mem::take(&mut self.truncated);
        (!text.trim_start().is_empty()).then_some(RawLine { text, start, truncated })
    }

    fn keep(&mut self, bytes: &[u8]) {
        let (kept, lost) = bytes.split_at(bytes.len().min(MAX_LINE_BYTES - self.unfinished.len()));
        self.unfinished.extend_from_slice(kept);
        self.truncated |= lost.iter().any(|byte| !matches!(byte, b'\r' | 0));
    }
}

/// Without a byte order mark, a line end, colour codes or NULs.
pub fn tidy(mut text: String) -> String {
    if memchr2(0x1b, 0, text.as_bytes()).is_some() {
        text = NOISE.replace_all(&text, "").into_owned();
    }
    text.truncate(text.trim_end_matches(['\r', '\n']).len());
    match text.strip_prefix('\u{feff}') {
        Some(rest) => rest.into(),
        None => text,
    }
}
