//! A forge as the user writes it, and a repository on it.

mod api;
mod pipelines;
mod pulls;
mod rate_limit;
mod reading;
mod writing;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use reqwest::header::HeaderValue;
use serde::Deserialize;

use super::http::parse_url;
use crate::domain::{Problems, Secret, is_repository};
use crate::signal::words;
pub(super) use api::Api;
use api::{encoded, encoded_path};
pub use pulls::{PullRequest, PullState};
pub use reading::{MAX_FILE_BYTES, RepositoryFile};
pub use writing::{NewCommit, NewFile};

words!(ForgeKind { #[default] Github = "github", Gitlab = "gitlab", Gitea = "gitea" });

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ForgeSettings {
    /// By default, the forge's name.
    kind: Option<ForgeKind>,
    api_url: Option<String>,
    token: Secret,
    /// Of one request.
    #[serde(default = "default_timeout", with = "humantime_serde")]
    timeout: Duration,
}

fn default_timeout() -> Duration {
    Duration::from_secs(20)
}

impl ForgeSettings {
    pub fn kind(&self, name: &str) -> Option<ForgeKind> {
        self.kind.or_else(|| name.parse().ok())
    }

    pub fn check(&self, name: &str, problems: &mut Problems) {
        let key = |field: &str| format!("forge.{name}.{field}");
        problems.require(self.kind(name).is_some(), key("kind"), "must be `github`, `gitlab` or `gitea`");
        match self.api_url.as_deref().map(parse_url) {
            Some(Ok(url)) => {
                let is_bare = url.username().is_empty() && url.password().is_none() && url.query().is_none();
                problems.require(is_bare, key("api_url"), "takes no credentials and no query; use `token`");
            }
            Some(Err(problem)) => problems.add(key("api_url"), problem),
            None => problems.require(
                self.kind(name) != Some(ForgeKind::Gitea),
                key("api_url"),
                "Gitea needs one, such as https://gitea.example.com/api/v1",
            ),
        }
        let token = self.token.expose();
        let is_sendable = !token.is_empty() && HeaderValue::try_from(token).is_ok();
        problems.require(is_sendable, key("token"), "must be one line of text");
        problems.require(!self.timeout.is_zero(), key("timeout"), "must be longer than zero");
    }

    fn api(&self, name: &str) -> Result<Api<'_>> {
        let kind = self.kind(name).with_context(|| format!("forge.{name} has no kind"))?;
        let hosted = match kind {
            ForgeKind::Github => Some("https://api.github.com"),
            ForgeKind::Gitlab => Some("https://gitlab.com/api/v4"),
            ForgeKind::Gitea => None,
        };
        let url = self.api_url.as_deref().or(hosted).with_context(|| format!("forge.{name} has no api_url"))?;
        Ok(Api::new(kind, url, &self.token, self.timeout))
    }

    /// Whether the forge answers and accepts the token. `name` is the forge's, which may give its kind.
    pub async fn ping(&self, name: &str) -> Result<()> {
        let api = self.api(name)?;
        // Each needs no permission beyond those that the tools need.
        let path = match api.kind {
            ForgeKind::Github => "",
            ForgeKind::Gitlab => "/user",
            ForgeKind::Gitea => "/repos/search?limit=1",
        };
        api.get(path).await.map(drop)
    }

    /// Makes no call.
    pub fn repository(&self, forge: &str, name: &str) -> Result<Repository<'_>> {
        let mut api = self.api(forge)?;
        let owners = name.matches('/').count();
        ensure!(is_repository(name) && (owners == 1 || api.kind == ForgeKind::Gitlab), "{name:?} is not OWNER/NAME");
        api.url += &match api.kind {
            ForgeKind::Gitlab => format!("/projects/{}", encoded(name)),
            ForgeKind::Github | ForgeKind::Gitea => format!("/repos/{}", encoded_path(name)?),
        };
        Ok(Repository { forge: forge.into(), name: name.into(), api })
    }
}

pub struct Repository<'a> {
    pub forge: String,
    pub name: String,
    api: Api<'a>,
}
