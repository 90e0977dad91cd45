//! The part of a file that a model is shown.

use std::ops::Range;

use anyhow::{Result, bail};

use super::{Source, enclosing_functions, redacted};
use crate::signal::{Redactor, clip, without_bom};

impl Source {
    /// The redacted lines around `line`, under a header. The whole is at most `max_bytes` long.
    pub fn excerpt(&self, path: &str, line: usize, max_bytes: usize, redactor: &Redactor) -> Result<String> {
        let file = self.read(path)?;
        let text = String::from_utf8_lossy(without_bom(&file.bytes));
        let clean = redacted::keeping_lines(&text, redactor)?;
        let lines: Vec<&str> = clean.lines().collect();
        let total = lines.len();
        if !(1..=total).contains(&line) {
            bail!("{} has {total} lines, so ask for one of those", file.path);
        }
        let header = |first: usize, last: usize| format!("{}, lines {first}-{last} of {total}:\n", file.path);
        let room = max_bytes.saturating_sub(header(total, total).len());
        if room == 0 {
            bail!("{max_bytes} bytes leave no room for an excerpt");
        }
        let fits = |rows: &Range<usize>| {
            lines.get(rows.clone()).is_some_and(|lines| lines.iter().map(|line| line.len() + 1).sum::<usize>() <= room)
        };
        let function = enclosing_functions(&file.path, &text, line - 1).into_iter().find(fits);
        let rows = function.unwrap_or_else(|| window(&lines, line - 1, room));
        let shown = lines.get(rows.clone()).unwrap_or_default().join("\n");
        Ok(header(rows.start + 1, rows.end) + clip(&shown, room))
    }
}

/// Grows up and down from `row` while there is room.
fn window(lines: &[&str], row: usize, room: usize) -> Range<usize> {
    let cost = |row: usize| lines.get(row).map(|line| line.len() + 1);
    let mut left = room.saturating_sub(cost(row).unwrap_or(0));
    let mut rows = row..row + 1;
    loop {
        let length = rows.len();
        if let Some(rest) = rows.start.checked_sub(1).and_then(cost).and_then(|bytes| left.checked_sub(bytes)) {
            left = rest;
            rows.start -= 1;
        }
        if let Some(rest) = cost(rows.end).and_then(|bytes| left.checked_sub(bytes)) {
            left = rest;
            rows.end += 1;
        }
        if rows.len() == length {
            return rows;
        }
    }
}
