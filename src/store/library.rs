//! The user's own runbooks and post-mortems in Markdown, searched section by section.

use std::path::Path;
use std::sync::{Mutex, PoisonError};

use anyhow::{Result, ensure};
use rusqlite::{Connection, params};
use serde::{Deserialize, Serialize};

use super::files;
use super::memory::any_word;
use crate::domain::telling_words;
use crate::signal::{Redactor, clip};

const MAX_FILES: usize = 2000;
const MAX_FILE_BYTES: u64 = 1 << 20;
const MAX_PASSAGE_BYTES: usize = 1500;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Passage {
    pub path: String,
    /// The page's title, then the section's.
    pub heading: String,
    pub text: String,
}

pub struct Library(Mutex<Connection>);

/// Each section's heading and text. A `#` in a code block is a comment, and no heading.
fn sections(page: &str) -> Vec<(&str, String)> {
    let mut sections = vec![("", String::new())];
    let mut in_code = false;
    for line in page.lines() {
        in_code ^= line.trim_start().starts_with("```");
        if line.starts_with('#') && !in_code {
            sections.push((line.trim_matches(['#', ' ']), String::new()));
        } else if let Some((_, text)) = sections.last_mut() {
            text.extend([line, "\n"]);
        }
    }
    sections
}

impl Library {
    /// A page that cannot be read is left out, with a warning.
    pub fn load(folder: &Path, redactor: &Redactor) -> Result<Library> {
        ensure!(folder.is_dir(), "memory.library: {} is not a folder", folder.display());
        let index = Connection::open_in_memory()?;
        index.execute_batch(
            "CREATE VIRTUAL TABLE passages USING fts5(path, heading, text, tokenize = 'porter unicode61')",
        )?;
        let pattern = format!("{}/**/*.[mM][dD]", glob::Pattern::escape(&folder.to_string_lossy()));
        let paths: Vec<_> = glob::glob(&pattern)?.flatten().take(MAX_FILES + 1).collect();
        ensure!(paths.len() <= MAX_FILES, "memory.library: it has more than {MAX_FILES} pages");
        for path in paths {
            let fits = path.metadata().is_ok_and(|metadata| metadata.len() <= MAX_FILE_BYTES);
            let page = if fits {
                files::read_text(&path)
            } else {
                Err(anyhow::anyhow!("{} is larger than 1 MiB", path.display()))
            };
            let Ok(page) = page.inspect_err(|error| tracing::warn!("memory.library: {error:#}")) else { continue };
            let page = redactor.text(&page);
            let name = path.strip_prefix(folder).unwrap_or(&path).to_string_lossy();
            let sections = sections(&page);
            let title = sections.get(1).map_or("", |(heading, _)| heading);
            for (heading, text) in sections.iter().filter(|(_, text)| !text.trim().is_empty()) {
                let heading =
                    if *heading == title || heading.is_empty() { title.into() } else { format!("{title}: {heading}") };
                index.execute("INSERT INTO passages VALUES (?, ?, ?)", params![name, heading, text.trim()])?;
            }
        }
        Ok(Library(Mutex::new(index)))
    }

    /// Best first. One shared word of many is chance.
    pub fn search(&self, text: &str, limit: u32) -> Result<Vec<Passage>> {
        let index = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let words = telling_words(text);
        if words.is_empty() {
            return Ok(Vec::new());
        }
        let mut select = index.prepare_cached(
            "SELECT path, heading, text FROM passages WHERE passages MATCH ? ORDER BY bm25(passages, 2, 3, 1) LIMIT ?",
        )?;
        let passage = |row: &rusqlite::Row| Ok(Passage { path: row.get(0)?, heading: row.get(1)?, text: row.get(2)? });
        let mut found = select.query_map(params![any_word(text), limit], passage)?.collect::<Result<Vec<_>, _>>()?;
        found.retain(|it| {
            let all = format!("{} {} {}", it.path, it.heading, it.text).to_lowercase();
            words.len() <= 2 || words.iter().filter(|word| all.contains(*word)).count() >= 2
        });
        for it in &mut found {
            it.text = clip(&it.text, MAX_PASSAGE_BYTES).into();
        }
        Ok(found)
    }
}
