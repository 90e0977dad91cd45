//! From an edit that a model proposes to a diff that a person can apply.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use diffy::{DiffOptions, HunkRange, Patch, PatchFormatter};
use regex::Regex;
use xxhash_rust::xxh3::xxh3_64;

use super::{Source, check_edit, paths, redacted};
use crate::signal::Redactor;

const MAX_DIFF_BYTES: usize = 16 << 10;
const CONTEXT_LINES: usize = 3;

pub const CHANGES_TESTS: &str = "the edit changes tests, so fix the code under test instead";
const NOT_FOUND: &str = "the text to find is not in the file, so copy it exactly, with its indentation";

/// Small models cannot count the lines of a diff, so they quote the text to replace.
#[derive(Debug, Clone)]
pub struct TextEdit {
    pub path: String,
    /// Must occur exactly once. The kind of line end does not matter.
    pub find: String,
    pub replace: String,
}

/// A diff that applies, parses, has passed the review and holds no secret.
#[derive(Debug, Clone)]
pub struct PatchDraft {
    pub diff: String,
    /// The file that it changes, relative to the root.
    pub path: String,
    original_hash: u64,
}

impl PatchDraft {
    /// The patched file, if `original` is the one that this was drafted for.
    pub(super) fn apply(&self, original: &[u8]) -> Option<String> {
        if xxh3_64(original) != self.original_hash {
            return None;
        }
        let text = std::str::from_utf8(original).ok()?;
        diffy::apply(text, &Patch::from_str(&self.diff).ok()?).ok()
    }
}

impl Source {
    /// An error is one sentence that tells the model what to mend. It quotes no line of the file.
    pub fn draft(&self, edit: &TextEdit, redactor: &Redactor) -> Result<PatchDraft> {
        if edit.find.trim().is_empty() {
            bail!("the text to find is empty, so quote the lines to replace");
        }
        if edit.find.len().max(edit.replace.len()) > MAX_DIFF_BYTES {
            return Err(too_large());
        }
        if edit.find.contains(redacted::TOKEN_START) || edit.replace.contains(redacted::TOKEN_START) {
            bail!("the edit holds a redaction token, so quote and change only lines that have none");
        }
        let file = self.read(&edit.path)?;
        self.check_editable(&file.path)?;
        let before = std::str::from_utf8(&file.bytes).map_err(|_| anyhow!("the file is not UTF-8, so edit another"))?;
        let after = edited(before, edit, redactor)?;
        check_edit(&file.path, before, &after)?;
        let diff = diff_without_secrets(&file.path, before, &after, redactor)?;
        if diff.len() > MAX_DIFF_BYTES {
            return Err(too_large());
        }
        let draft = PatchDraft { diff, path: file.path, original_hash: xxh3_64(&file.bytes) };
        if draft.apply(&file.bytes) != Some(after) {
            bail!("the diff does not apply to a copy of the file, so quote and replace whole lines");
        }
        Ok(draft)
    }

    fn check_editable(&self, path: &str) -> Result<()> {
        if paths::is_test(path) {
            bail!(CHANGES_TESTS);
        }
        let mut folders = Path::new(path).ancestors().filter(|folder| folder.file_name().is_some());
        if paths::is_library(path) || folders.any(|folder| paths::is_generated(&self.root.join(folder))) {
            bail!("the file belongs to a library or a build, so edit the service's own source");
        }
        Ok(())
    }
}

fn too_large() -> anyhow::Error {
    anyhow!("the diff is over {} KiB, so make a smaller edit", MAX_DIFF_BYTES >> 10)
}

/// `text` with the edit made, in the line ends of the place where it is made.
fn edited(text: &str, edit: &TextEdit, redactor: &Redactor) -> Result<String> {
    // A model cannot see whether the last line has an end, so it gets one for the time being.
    let lent_end = if text.ends_with('\n') { "" } else { last_line_end(text) };
    let whole = format!("{text}{lent_end}");
    let pattern = regex::escape(&edit.find.replace("\r\n", "\n")).replace('\n', r"\r?\n");
    let find = Regex::new(&pattern).map_err(|_| too_large())?;
    // Looking first in what the model may see keeps it from testing guesses at a secret.
    if !find.is_match(&redacted::keeping_lines(&whole, redactor)?) {
        bail!(NOT_FOUND);
    }
    let found = find.find(&whole).context(NOT_FOUND)?;
    let (head, rest) = whole.split_at(found.start());
    let second_letter = usize::from(rest.starts_with("\r\n")) + rest.ceil_char_boundary(1);
    if find.is_match(&rest[second_letter..]) {
        bail!("the text to find occurs more than once, so quote more of the lines around it");
    }
    let line_end = last_line_end(rest.split_inclusive('\n').next().unwrap_or(rest));
    let replacement = edit.replace.replace("\r\n", "\n").replace('\n', line_end);
    let mut result = format!("{head}{replacement}{}", &whole[found.end()..]);
    if !result.ends_with('\n') {
        result.push_str(line_end);
    }
    if !lent_end.is_empty() {
        result.truncate(result.len() - last_line_end(&result).len());
    }
    Ok(result)
}

fn last_line_end(text: &str) -> &'static str {
    if text.rsplit_once('\n').is_some_and(|(head, _)| head.ends_with('\r')) { "\r\n" } else { "\n" }
}

/// With as much context as shows no secret. A redacted diff would not apply.
fn diff_without_secrets(path: &str, before: &str, after: &str, redactor: &Redactor) -> Result<String> {
    let (old, new) = (redacted::secret_lines(before, redactor)?, redacted::secret_lines(after, redactor)?);
    let shows = |range: HunkRange, secrets: &[usize]| secrets.iter().any(|line| range.range().contains(line));
    let mut options = DiffOptions::new();
    options.set_original_filename(format!("a/{path}")).set_modified_filename(format!("b/{path}"));
    for context in (0..=CONTEXT_LINES).rev() {
        let patch = options.set_context_len(context).create_patch(before, after);
        if !patch.hunks().iter().any(|hunk| shows(hunk.old_range(), &old) || shows(hunk.new_range(), &new)) {
            let formatter = PatchFormatter::new().suppress_blank_empty(false);
            let hunks = formatter.fmt_patch(&patch).to_string();
            return Ok(format!("diff --git a/{path} b/{path}\n{hunks}"));
        }
    }
    bail!("a changed line holds what looks like a secret, so leave such lines as they are and add none")
}
