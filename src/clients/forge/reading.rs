//! Reads a repository's branches, files and commits.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value as Json;

use super::ForgeKind::{Gitea, Github, Gitlab};
use super::Repository;
use super::api::{encoded, encoded_path, items, status_of, text};

pub const MAX_FILE_BYTES: usize = 256 << 10;

pub struct RepositoryFile {
    /// Git's name for its content.
    pub blob: String,
    /// None unless it is a regular file of UTF-8, of at most [`MAX_FILE_BYTES`].
    pub text: Option<String>,
}

pub struct Commit {
    pub id: String,
    pub first_parent: Option<String>,
    /// What differs from that parent, with both names of a renamed file. Only the first page, of 100 files, is read.
    pub paths: BTreeSet<String>,
}

impl Repository<'_> {
    pub async fn default_branch(&self) -> Result<String> {
        let found = self.api.get("").await.with_context(|| format!("cannot read {}", self.name))?;
        text(&found, "/default_branch")
    }

    /// The commit that a branch is at.
    pub async fn head(&self, branch: &str) -> Result<String> {
        self.head_if_any(branch).await?.with_context(|| format!("the token sees no branch {branch} in {}", self.name))
    }

    pub async fn head_if_any(&self, branch: &str) -> Result<Option<String>> {
        let (path, pointer) = match self.api.kind {
            Github => (format!("/git/ref/heads/{}", encoded_path(branch)?), "/object/sha"),
            Gitlab => (format!("/repository/branches/{}", encoded(branch)), "/commit/id"),
            Gitea => (format!("/branches/{}", encoded_path(branch)?), "/commit/id"),
        };
        self.api.find(&path).await?.map(|found| text(&found, pointer)).transpose()
    }

    pub async fn file(&self, commit: &str, path: &str) -> Result<Option<RepositoryFile>> {
        let segments = encoded_path(path)?;
        let (place, blob_key) = match self.api.kind {
            Github | Gitea => (format!("/contents/{segments}"), "sha"),
            Gitlab => (format!("/repository/files/{}", encoded(path)), "blob_id"),
        };
        let found = self.api.find(&format!("{place}?ref={}", encoded(commit))).await?;
        Ok(found.map(|found| RepositoryFile {
            blob: found[blob_key].as_str().unwrap_or_default().into(),
            text: content(&found),
        }))
    }

    /// `id` is hexadecimal, and may be abbreviated.
    pub async fn commit(&self, id: &str) -> Result<Option<Commit>> {
        let path = match self.api.kind {
            Github => format!("/commits/{}?per_page=100", encoded(id)),
            Gitlab => format!("/repository/commits/{}", encoded(id)),
            Gitea => format!("/git/commits/{}?verification=false", encoded(id)),
        };
        let found = match self.api.get(&path).await {
            // GitHub says 422 of a commit that it does not have.
            Err(error) if matches!(status_of(&error), Some(404 | 422)) => return Ok(None),
            other => other?,
        };
        Ok(Some(match self.api.kind {
            Github | Gitea => Commit {
                id: text(&found, "/sha")?,
                first_parent: text(&found, "/parents/0/sha").ok(),
                paths: paths(&found["files"], ["filename", "previous_filename"]),
            },
            Gitlab => Commit {
                id: text(&found, "/id")?,
                first_parent: text(&found, "/parent_ids/0").ok(),
                paths: paths(&self.api.get(&format!("{path}/diff?per_page=100")).await?, ["old_path", "new_path"]),
            },
        }))
    }
}

fn content(file: &Json) -> Option<String> {
    if file["encoding"] != "base64" || file.get("type").is_some_and(|kind| kind != "file") {
        return None;
    }
    let bytes = BASE64_STANDARD.decode(file["content"].as_str()?.replace('\n', "")).ok()?;
    String::from_utf8(bytes).ok().filter(|text| text.len() <= MAX_FILE_BYTES && !text.contains('\0'))
}

fn paths(files: &Json, keys: [&str; 2]) -> BTreeSet<String> {
    items(files).flat_map(|file| keys.map(|key| file[key].as_str())).flatten().map(String::from).collect()
}
