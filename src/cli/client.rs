//! Talks to the running daemon's admin API.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use reqwest::{Method, RequestBuilder, Response, StatusCode};
use serde::Serialize;
use serde_json::Value as Json;

use super::{BadUsage, Options};
use crate::clients::http;
use crate::ingest::listener::ListenSettings;
use crate::report::printable;
use crate::respond::Request;
use crate::settings::DaemonLocation;
use crate::store::files;

const TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NotAllowed(pub String);

/// Who asks and why, for the audit log.
#[derive(clap::Args)]
pub struct Signed {
    /// Your name, for the audit log [default: your login name]
    #[arg(long, value_name = "NAME")]
    by: Option<String>,
    /// Why, for the audit log
    #[arg(long, default_value = "", hide_default_value = true, value_name = "TEXT")]
    note: String,
}

impl Signed {
    pub fn request(&self) -> Request {
        let login = || ["SUDO_USER", "USER", "LOGNAME"].into_iter().find_map(|name| std::env::var(name).ok());
        let named = self.by.clone().or_else(login).filter(|name| !name.is_empty()).or_else(|| whoami::username().ok());
        // In a container, the user may have no name at all.
        let by = named.unwrap_or_else(|| format!("uid {}", rustix::process::getuid().as_raw()));
        Request { by, note: self.note.clone(), ..Request::default() }
    }
}

pub struct Client {
    url: String,
    token: String,
    token_file: PathBuf,
}

/// A half-edited settings file must not stand between a person and `pause`, so flags can take its place.
fn daemon_location(options: &Options) -> Result<DaemonLocation> {
    match (options.daemon_location(), &options.data_dir) {
        (Err(_), Some(data_dir)) => Ok(DaemonLocation { data_dir: data_dir.clone(), ..DaemonLocation::default() }),
        (found, _) => found.context("cannot find the daemon without --data-dir, or --url and --token-file"),
    }
}

pub fn daemon_url(options: &Options) -> Result<String> {
    let url = match &options.url {
        Some(url) => url.clone(),
        None => {
            let DaemonLocation { data_dir, listen } = daemon_location(options)?;
            let configured = format!("http://{}", listen.admin.unwrap_or(ListenSettings::default().admin));
            files::read_text(&data_dir.join(files::ADMIN_URL)).unwrap_or(configured)
        }
    };
    http::parse_url(&url).map_err(|_| BadUsage("--url: expected an address such as http://127.0.0.1:8787".into()))?;
    Ok(url.trim().trim_end_matches('/').into())
}

/// Any answer of the daemon at `url`, a refusal too.
pub async fn reach(url: &str, request: RequestBuilder) -> Result<Response> {
    let unreachable = |error| anyhow!("cannot reach the daemon at {url}: {}. Is it running?", http::plain_error(error));
    request.send().await.map_err(unreachable)
}

fn read_token(options: &Options) -> Result<(String, PathBuf)> {
    if let Some(path) = &options.token_file {
        let token = files::read_text(path).map_err(|error| BadUsage(format!("--token-file: {error:#}")))?;
        return Ok((token, path.clone()));
    }
    let path = daemon_location(options)?.data_dir.join(files::ADMIN_TOKEN);
    let token = files::read_text(&path).map_err(|error| {
        let advice = match error.root_cause().downcast_ref::<io::Error>().map(io::Error::kind) {
            Some(io::ErrorKind::PermissionDenied) => "Run this as the daemon's user, or give --token-file.",
            _ => "Start the daemon with `sentinel run`. If it runs already, give its --config or --data-dir.",
        };
        anyhow!("no admin token: {error:#}\n{advice}")
    })?;
    Ok((token, path))
}

impl Client {
    pub fn new(options: &Options) -> Result<Client> {
        let url = daemon_url(options)?;
        let (token, token_file) = read_token(options)?;
        Ok(Client { url, token: token.trim().into(), token_file })
    }

    pub fn request(&self, method: Method, path: &str) -> Result<RequestBuilder> {
        Ok(http::request(method, &format!("{}/api/v1{path}", self.url))?.bearer_auth(&self.token))
    }

    pub async fn send(&self, request: RequestBuilder) -> Result<Response> {
        let response = reach(&self.url, request).await?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let answer = response.json::<Json>().await.unwrap_or_default();
        let Some(said) = answer["error"].as_str().map(printable) else {
            bail!("{} answered HTTP {status}. Is that the daemon's admin address?", self.url);
        };
        match status {
            StatusCode::BAD_REQUEST => bail!(BadUsage(said)),
            StatusCode::UNAUTHORIZED => {
                let file = self.token_file.display();
                bail!(NotAllowed(format!("the daemon at {} refused the token in {file}: {said}", self.url)))
            }
            StatusCode::FORBIDDEN => bail!(NotAllowed(said)),
            _ => bail!(said),
        }
    }

    pub async fn get(&self, path: &str) -> Result<Json> {
        Ok(self.send(self.request(Method::GET, path)?.timeout(TIMEOUT)).await?.json().await?)
    }

    pub async fn get_text(&self, path: &str) -> Result<String> {
        Ok(self.send(self.request(Method::GET, path)?.timeout(TIMEOUT)).await?.text().await?)
    }

    pub async fn post(&self, path: &str, body: &impl Serialize) -> Result<Json> {
        Ok(self.send(self.request(Method::POST, path)?.timeout(TIMEOUT).json(body)).await?.json().await?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::BadSettings;

    #[test]
    fn flags_find_the_daemon_while_the_settings_are_broken() {
        let dir = tempfile::tempdir().unwrap();
        let path = |name: &str| dir.path().join(name);
        for (name, text) in [("s.toml", "[oops"), (files::ADMIN_URL, "http://127.0.0.1:1"), (files::ADMIN_TOKEN, "t")] {
            std::fs::write(path(name), text).unwrap();
        }
        let bare =
            || Options { config: Some(path("s.toml")), data_dir: None, url: None, token_file: None, json: false };
        assert!(Client::new(&bare()).is_err_and(|error| error.is::<BadSettings>()));

        let by_folder = Options { data_dir: Some(dir.path().into()), ..bare() };
        assert_eq!(Client::new(&by_folder).unwrap().url, "http://127.0.0.1:1");
        let url = Some("http://127.0.0.1:2/".into());
        let token_file = Some(path(files::ADMIN_TOKEN));
        assert_eq!(Client::new(&Options { url, token_file, ..bare() }).unwrap().url, "http://127.0.0.1:2");
    }
}
