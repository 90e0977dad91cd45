//! A service's source folder: the code that a stack trace names, and patches drafted against it.
//! Nothing here writes to the folder. Every call blocks.
//!
//! Only `syntax` uses tree-sitter. Without the feature `patches`, `no_parser` stands in for it and for the review.

mod excerpt;
mod frames;
#[cfg(feature = "patches")]
mod hidden_errors;
mod language;
#[cfg(not(feature = "patches"))]
mod no_parser;
mod patch;
mod paths;
mod redacted;
#[cfg(feature = "patches")]
mod review;
mod scratch;
#[cfg(feature = "patches")]
mod syntax;

use std::collections::VecDeque;
use std::fs::{self, File, FileType};
use std::io::Read;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, ensure};

pub use frames::Frame;
#[cfg(not(feature = "patches"))]
use no_parser::{check_edit, enclosing_functions};
pub use patch::{PatchDraft, TextEdit};
#[cfg(feature = "patches")]
use review::check_edit;
#[cfg(feature = "patches")]
use syntax::enclosing_functions;

pub const NO_PARSER: &str = "this build cannot check a patch; build with --features patches";

const MAX_FILE_BYTES: usize = 512 << 10;
const MAX_WALKED_ENTRIES: usize = 50_000;

/// Each tells a model what to do instead.
#[derive(Debug, thiserror::Error)]
enum ReadError {
    #[error("the path leaves the source folder, so give a relative path that stays inside it")]
    Outside,
    #[error("hidden files and files of keys or credentials are never read, so choose a source file")]
    Private,
    #[error("there is no such file, so give a path exactly as it was shown")]
    NoSuchFile,
    #[error("the path is not a regular text file, so choose a source file")]
    NotText,
    #[error("the file is over {} KiB, so choose another", MAX_FILE_BYTES >> 10)]
    TooLarge,
    #[error("the file cannot be read ({0}), so choose another")]
    Io(std::io::Error),
}

#[derive(Debug, Clone)]
pub struct Source {
    /// Has no symlink in it.
    root: PathBuf,
}

struct SourceFile {
    /// Relative to the root, with symlinks followed.
    path: String,
    bytes: Vec<u8>,
}

struct Listing {
    /// Paths relative to the root, a folder before what it holds.
    entries: Vec<(String, FileType)>,
    complete: bool,
}

impl Source {
    pub fn open(root: &Path) -> anyhow::Result<Source> {
        let real = root.canonicalize().with_context(|| format!("cannot open the source folder {}", root.display()))?;
        ensure!(real.is_dir(), "{} is not a folder", root.display());
        Ok(Source { root: real })
    }

    /// Where `path` really leads, relative to the root. Both the name and its target must be allowed.
    fn confine(&self, path: &str) -> Result<String, ReadError> {
        let asked = allowed_path(Path::new(path))?;
        let real = self.root.join(asked).canonicalize().map_err(|_| ReadError::NoSuchFile)?;
        allowed_path(real.strip_prefix(&self.root).map_err(|_| ReadError::Outside)?)
    }

    fn read(&self, path: &str) -> Result<SourceFile, ReadError> {
        let path = self.confine(path)?;
        let full = self.root.join(&path);
        // Checked before opening, which would wait for ever on a pipe.
        if !full.symlink_metadata().is_ok_and(|metadata| metadata.is_file()) {
            return Err(ReadError::NotText);
        }
        let mut bytes = Vec::new();
        File::open(&full)
            .and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes))
            .map_err(ReadError::Io)?;
        if bytes.len() > MAX_FILE_BYTES {
            return Err(ReadError::TooLarge);
        }
        if bytes.contains(&0) {
            return Err(ReadError::NotText);
        }
        Ok(SourceFile { path, bytes })
    }

    /// Shallowest first, without hidden, secret and generated entries. No symlink is followed.
    fn walk(&self) -> Listing {
        let mut entries = Vec::new();
        let mut seen = 0;
        let mut folders = VecDeque::from([PathBuf::new()]);
        while let Some(folder) = folders.pop_front() {
            for entry in fs::read_dir(self.root.join(&folder)).into_iter().flatten().flatten() {
                seen += 1;
                if seen > MAX_WALKED_ENTRIES {
                    return Listing { entries, complete: false };
                }
                let relative = folder.join(entry.file_name());
                let (Some(path), Ok(kind)) = (relative.to_str(), entry.file_type()) else { continue };
                if !kind.is_dir() {
                    if !paths::is_hidden(path) && !paths::holds_secrets(path) {
                        entries.push((path.to_string(), kind));
                    }
                } else if !paths::is_hidden(path) && !paths::is_generated(&self.root.join(path)) {
                    entries.push((path.to_string(), kind));
                    folders.push_back(relative);
                }
            }
        }
        Listing { entries, complete: true }
    }
}

fn allowed_path(path: &Path) -> Result<String, ReadError> {
    let mut names = Vec::new();
    for component in path.components() {
        match component {
            Component::CurDir => {}
            Component::Normal(name) => names.push(name.to_str().ok_or(ReadError::NoSuchFile)?),
            _ => return Err(ReadError::Outside),
        }
    }
    let path = names.join("/");
    if paths::is_hidden(&path) || paths::holds_secrets(&path) {
        return Err(ReadError::Private);
    }
    Ok(path)
}

#[cfg(test)]
#[cfg(feature = "patches")]
mod fuzzing;
#[cfg(test)]
#[cfg(feature = "patches")]
mod tests;
