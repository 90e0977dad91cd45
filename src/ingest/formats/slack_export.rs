//! A Slack workspace export, as a folder or a zip: `users.json`, and `CHANNEL/YYYY-MM-DD.json` for each day.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};

use jiff::civil::Date;
use serde_json::Value as Json;
use zip::ZipArchive;

use super::PayloadError;
use super::pick::Pick;
use super::slack::{self, Names};
use crate::signal::Signal;

const MAX_ENTRIES: usize = 500_000;
const MAX_FILE_BYTES: u64 = 64 << 20;
const MAX_TOTAL_BYTES: u64 = 2 << 30;
/// A top folder, a channel and a file.
const MAX_DEPTH: usize = 3;
const NAME_FILES: [&str; 4] = ["users.json", "org_users.json", "channels.json", "groups.json"];

#[derive(Debug, thiserror::Error)]
pub enum ExportError {
    #[error("cannot read the Slack export: {0}")]
    Unreadable(io::Error),
    #[error("not a Slack export: it has no users.json and no CHANNEL/YYYY-MM-DD.json")]
    NotAnExport,
    #[error("the Slack export holds more than {gibibytes} GiB; export fewer days")]
    TooLarge { gibibytes: u64 },
    #[error("{file}: {cause}")]
    BadFile { file: String, cause: io::Error },
    #[error("{file}, item {item}: {cause}")]
    BadMessage { file: String, item: usize, cause: PayloadError },
}

/// Hands over the messages in time order, a day at a time, and an error for each file or message that is unreadable.
pub fn read(path: &Path, each: &mut dyn FnMut(Result<Signal, ExportError>)) -> Result<(), ExportError> {
    let (mut export, entries) = Export::open(path).map_err(ExportError::Unreadable)?;
    let mut name_files = Vec::new();
    let mut days = BTreeMap::<Date, Vec<&Entry>>::new();
    for entry in &entries {
        if NAME_FILES.contains(&entry.file_name().as_str()) {
            name_files.push(entry);
        } else if let Some(day) = entry.day() {
            days.entry(day).or_default().push(entry);
        }
    }
    if days.is_empty() && name_files.is_empty() {
        return Err(ExportError::NotAnExport);
    }
    let sizes = days.values().flatten().chain(&name_files).map(|entry| entry.bytes);
    if sizes.filter(|&bytes| bytes <= MAX_FILE_BYTES).sum::<u64>() > MAX_TOTAL_BYTES {
        return Err(ExportError::TooLarge { gibibytes: MAX_TOTAL_BYTES >> 30 });
    }

    let mut names = Names::default();
    for entry in name_files {
        match export.list(entry) {
            Ok(items) => names.extend(items.iter().filter_map(id_and_name)),
            Err(cause) => each(Err(ExportError::BadFile { file: entry.name.clone(), cause })),
        }
    }
    // One channel's folder may be given alone.
    let root = path.file_stem().unwrap_or_default().to_string_lossy();
    for files in days.into_values() {
        let mut signals = Vec::new();
        for entry in files {
            let channel = entry.name.rsplit('/').nth(1).unwrap_or(&root);
            let messages = export.list(entry).unwrap_or_else(|cause| {
                each(Err(ExportError::BadFile { file: entry.name.clone(), cause }));
                Vec::new()
            });
            slack::learn_names(&messages, &mut names);
            for (index, message) in messages.iter().enumerate() {
                match slack::signal(message, &names) {
                    Ok(signal) => signals.extend(signal.map(|signal| signal.attribute("channel", channel))),
                    Err(cause) => {
                        each(Err(ExportError::BadMessage { file: entry.name.clone(), item: index + 1, cause }))
                    }
                }
            }
        }
        signals.sort_by_key(|signal| signal.time);
        for signal in signals {
            each(Ok(signal));
        }
    }
    Ok(())
}

fn id_and_name(item: &Json) -> Option<(String, String)> {
    let (id, name) = (item.text("/id"), item.first_text(&["/profile/display_name", "/profile/real_name", "/name"]));
    (!id.is_empty() && !name.is_empty()).then(|| (id.into(), name.into()))
}

/// A regular file. Symbolic links are never listed.
struct Entry {
    /// From the export's root, with `/` between the parts.
    name: String,
    bytes: u64,
    /// Its place in the zip, or among the folder's paths.
    index: usize,
}

impl Entry {
    fn file_name(&self) -> String {
        self.name.rsplit('/').next().unwrap_or_default().to_lowercase()
    }

    fn day(&self) -> Option<Date> {
        self.file_name().strip_suffix(".json")?.parse().ok()
    }
}

enum Export {
    Folder(Vec<PathBuf>),
    Zip(ZipArchive<BufReader<File>>),
}

impl Export {
    fn open(path: &Path) -> io::Result<(Export, Vec<Entry>)> {
        let (export, mut entries) = if path.is_dir() { Export::folder(path)? } else { Export::zip(path)? };
        entries.retain(|entry| !entry.name.split('/').any(|part| part == "__MACOSX"));
        entries.sort_by(|a, b| a.name.cmp(&b.name));
        Ok((export, entries))
    }

    fn folder(root: &Path) -> io::Result<(Export, Vec<Entry>)> {
        let mut paths = Vec::new();
        let mut entries = Vec::new();
        let mut seen = 0;
        let mut pending = vec![(root.to_path_buf(), String::new(), 1)];
        while let Some((folder, prefix, depth)) = pending.pop() {
            for child in fs::read_dir(folder)? {
                seen += 1;
                check_entries(seen)?;
                let child = child?;
                let name = format!("{prefix}{}", child.file_name().to_string_lossy());
                // This describes a link itself, not its target.
                let metadata = child.metadata()?;
                if metadata.is_file() {
                    entries.push(Entry { name, bytes: metadata.len(), index: paths.len() });
                    paths.push(child.path());
                } else if metadata.is_dir() && depth < MAX_DEPTH {
                    pending.push((child.path(), format!("{name}/"), depth + 1));
                }
            }
        }
        Ok((Export::Folder(paths), entries))
    }

    fn zip(path: &Path) -> io::Result<(Export, Vec<Entry>)> {
        let file = File::open(path)?;
        if file.metadata()?.len() > MAX_TOTAL_BYTES {
            return Err(io::Error::other(format!("it is over {} GiB; export fewer days", MAX_TOTAL_BYTES >> 30)));
        }
        let archive = ZipArchive::new(BufReader::new(file))?;
        check_entries(archive.len())?;
        let mut entries = Vec::new();
        for index in 0..archive.len() {
            let entry = archive.by_index_data(index)?;
            if entry.is_file() {
                entries.push(Entry { name: entry.name()?.replace('\\', "/"), bytes: entry.size(), index });
            }
        }
        Ok((Export::Zip(archive), entries))
    }

    /// The JSON array in a file. Reading stops at the listed size, so a zip that lies about it inflates no further.
    fn list(&mut self, entry: &Entry) -> io::Result<Vec<Json>> {
        if entry.bytes > MAX_FILE_BYTES {
            return Err(io::Error::other(format!("larger than the limit of {} MiB a file", MAX_FILE_BYTES >> 20)));
        }
        let mut bytes = Vec::new();
        let length = match self {
            Export::Folder(paths) => File::open(&paths[entry.index])?.take(entry.bytes + 1).read_to_end(&mut bytes)?,
            Export::Zip(archive) => archive.by_index(entry.index)?.take(entry.bytes + 1).read_to_end(&mut bytes)?,
        };
        if length as u64 > entry.bytes {
            return Err(io::Error::other("larger than its listed size"));
        }
        serde_json::from_str(&super::surrogates::mend(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}')))
            .map_err(|cause| io::Error::other(format!("not a JSON array: {cause}")))
    }
}

fn check_entries(count: usize) -> io::Result<()> {
    if count > MAX_ENTRIES {
        return Err(io::Error::other(format!("it has more than {MAX_ENTRIES} entries; export fewer days")));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use zip::ZipWriter;
    use zip::write::SimpleFileOptions;

    use super::*;

    const FILES: [(&str, &str); 6] = [
        ("users.json", "\u{feff}[{\"id\":\"U1\",\"name\":\"dev1\"}]"),
        ("dev/2023-11-15.json", r#"[{"user":"U1","ts":"1700050000.000000","text":"third"}]"#),
        ("dev/2023-11-14.json", r#"[{"user":"U2","ts":"1700000002.000000","text":"hi <@U1>"}]"#),
        ("ops/2023-11-14.json", r#"[{"user":"U1","ts":"1700000001.000000","text":"first"}]"#),
        ("ops/2023-11-15.json", "[{"),
        ("__MACOSX/ops/2023-11-14.json", "junk"),
    ];

    fn lines(path: &Path) -> Vec<String> {
        let mut lines = Vec::new();
        let mut each = |item: Result<Signal, ExportError>| {
            lines.push(match item {
                Ok(signal) => {
                    let attributes = serde_json::json!(signal.attributes);
                    format!("{} {} {}", attributes.text("/channel"), attributes.text("/author"), signal.body)
                }
                Err(cause) => cause.to_string().split(": ").take(2).collect::<Vec<_>>().join(": "),
            });
        };
        read(path, &mut each).unwrap();
        lines
    }

    #[test]
    fn a_folder_is_read_in_time_order_without_its_links() {
        let root = tempfile::tempdir().unwrap();
        for (name, content) in FILES {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, content).unwrap();
        }
        std::os::unix::fs::symlink(root.path().join("dev"), root.path().join("linked")).unwrap();
        assert_eq!(
            lines(root.path()),
            ["ops dev1 first", "dev U2 hi @dev1", "ops/2023-11-15.json: not a JSON array", "dev dev1 third"]
        );
    }

    #[test]
    fn a_zip_may_have_a_top_folder() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut writer = ZipWriter::new(file.reopen().unwrap());
        for (name, content) in FILES {
            writer.start_file(format!("top/{name}"), SimpleFileOptions::default()).unwrap();
            writer.write_all(content.as_bytes()).unwrap();
        }
        writer.finish().unwrap();
        assert_eq!(
            lines(file.path()),
            ["ops dev1 first", "dev U2 hi @dev1", "top/ops/2023-11-15.json: not a JSON array", "dev dev1 third"]
        );
    }

    #[test]
    fn what_is_no_export_or_too_large_is_refused() {
        let root = tempfile::tempdir().unwrap();
        let refusal = || read(root.path(), &mut |_| ()).unwrap_err().to_string();
        let sparse = |name: &str, bytes: u64| File::create(root.path().join(name)).unwrap().set_len(bytes).unwrap();
        assert_eq!(refusal(), "not a Slack export: it has no users.json and no CHANNEL/YYYY-MM-DD.json");
        sparse("2023-11-14.json", MAX_FILE_BYTES + 1);
        assert_eq!(lines(root.path()), ["2023-11-14.json: larger than the limit of 64 MiB a file"]);
        for year in 1990..2023 {
            sparse(&format!("{year}-01-01.json"), MAX_FILE_BYTES);
        }
        assert_eq!(refusal(), "the Slack export holds more than 2 GiB; export fewer days");
    }
}
