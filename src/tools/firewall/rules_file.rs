//! The rules file. Each rule follows a comment with its id and expiry, so the file is all the state there is.

use std::fs::{File, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result};
use tempfile::NamedTempFile;

use crate::signal::Time;
use crate::store::files::read_text_if_present;

const HEADER: &str = "# Sentinel rewrites this file. Keep your own rules in another.\n";
const MARK: &str = "# sentinel-rule ";
const RENEWAL_MARK: &str = "# sentinel-renewed-from ";

#[derive(Clone)]
pub struct StoredRule {
    pub id: u32,
    pub expires: Time,
    /// The expiry before the latest renewal.
    pub renewed_from: Option<Time>,
    pub summary: String,
    pub text: String,
}

/// It refuses a file with rules that are not Sentinel's, which a rewrite would lose.
pub fn read(path: &Path) -> Result<Vec<StoredRule>> {
    let mut entries: Vec<StoredRule> = Vec::new();
    let text = read_text_if_present(path)?.unwrap_or_default();
    let mut continues = false;
    for (index, line) in text.lines().map(str::trim).enumerate() {
        let problem = |what: &str| format!("{}, line {}: {what}", path.display(), index + 1);
        if let Some(mark) = line.strip_prefix(MARK) {
            entries.push(parse_mark(mark).with_context(|| problem("expected `ID expires TIME SUMMARY`"))?);
            continues = true;
        } else if let (Some(time), Some(entry)) = (line.strip_prefix(RENEWAL_MARK), entries.last_mut()) {
            entry.renewed_from = Some(time.parse().ok().with_context(|| problem("expected a time"))?);
        } else if !line.is_empty() && !line.starts_with('#') {
            let entry = if continues { entries.last_mut() } else { None };
            let entry = entry.with_context(|| problem("Sentinel did not write this; move it to another file"))?;
            entry.text.push_str(line);
            entry.text.push('\n');
            continues = line.ends_with(",chain\"");
        }
    }
    Ok(entries)
}

fn parse_mark(mark: &str) -> Option<StoredRule> {
    let (id, rest) = mark.split_once(" expires ")?;
    let (expires, summary) = rest.split_once(' ')?;
    let id = id.parse().ok()?;
    let expires = expires.parse().ok()?;
    Some(StoredRule { id, expires, renewed_from: None, summary: summary.into(), text: String::new() })
}

/// The web server sees the old file or the new one, and may read either.
pub fn write(path: &Path, entries: &[StoredRule]) -> Result<()> {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let attempt = || -> std::io::Result<()> {
        let mut file = NamedTempFile::new_in(folder)?;
        file.write_all(HEADER.as_bytes())?;
        for StoredRule { id, expires, renewed_from, summary, text } in entries {
            writeln!(file, "\n{MARK}{id} expires {expires:.0} {summary}")?;
            if let Some(earlier) = renewed_from {
                writeln!(file, "{RENEWAL_MARK}{earlier:.0}")?;
            }
            writeln!(file, "{}", text.trim_end())?;
        }
        file.as_file().set_permissions(Permissions::from_mode(0o644))?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        File::open(folder)?.sync_all()
    };
    attempt().with_context(|| format!("cannot write {}", path.display()))
}
