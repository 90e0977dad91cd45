//! The files of a pull request that a webhook tells of, from GitHub or Gitea.

use std::time::Duration;

use anyhow::{Result, bail};
use serde_json::Value as Json;

use super::forge::{Api, ForgeKind};
use crate::domain::Secret;

const PAGE_SIZE: usize = 100;
const MAX_PAGES: usize = 5;
/// A sender of webhooks waits no longer than this.
const TIMEOUT: Duration = Duration::from_secs(10);

/// Adds a pull request's changed files to `files` page by page, so that a late failure keeps the first ones.
pub async fn pull_files(
    api_url: &str,
    token: &Secret,
    repository: &str,
    number: u64,
    files: &mut Vec<Json>,
) -> Result<()> {
    let api = Api::new(ForgeKind::Github, api_url, token, TIMEOUT);
    for page in 1..=MAX_PAGES {
        // Gitea's name for `per_page` is `limit`.
        let query = format!("per_page={PAGE_SIZE}&limit={PAGE_SIZE}&page={page}");
        let (found, has_next) = api.page(&format!("/repos/{repository}/pulls/{number}/files?{query}")).await?;
        files.extend(found);
        if !has_next {
            return Ok(());
        }
    }
    bail!("those after the first {} are left out", files.len())
}
