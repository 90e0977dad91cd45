//! A scenario's webhook payloads, read by the parsers that read real ones.

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::Value as Json;

use crate::ingest::Repositories;
use crate::ingest::formats::{alertmanager, github, gitlab, kubernetes};
use crate::signal::{Signal, Time};

pub fn signals(sender: &str, payload: &Json, now: Time, repositories: &Repositories) -> Result<Vec<Signal>> {
    ensure!(!payload.is_null(), "a webhook needs a `payload`");
    let text = payload.as_str().map_or_else(|| payload.to_string(), String::from);
    let document: Json =
        serde_json::from_str(&text.replace("{time}", &format!("{now:.0}"))).context("the payload is not JSON")?;
    match (sender, sender.strip_prefix("github.")) {
        (_, Some(event)) => github::signals(event, &document, &[], repositories).map_err(|error| anyhow!("{error:#}")),
        ("gitlab", _) => gitlab::signals(&document, repositories).map_err(|error| anyhow!("{error:#}")),
        ("alertmanager", _) => alertmanager::signals(&document).map_err(|error| anyhow!("{error:#}")),
        ("kubernetes", _) => kubernetes::signals(&document).map_err(|error| anyhow!("{error:#}")),
        _ => bail!("`webhook` must be github.EVENT, gitlab, alertmanager or kubernetes"),
    }
}
