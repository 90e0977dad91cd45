//! `[notify.NAME]`

use std::collections::BTreeMap;

use serde::Deserialize;

use super::view::Topic;
use super::{slack, webhook};
use crate::clients::http::parse_url;
use crate::domain::{Globs, Problems, Secret, Severity};
use crate::signal::words;

const MAX_APPROVER_BYTES: usize = 128;

words!(Kind { #[default] Slack = "slack", Teams = "teams", PagerDuty = "pagerduty", Webhook = "webhook" });

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct NotifySettings {
    kind: Option<Kind>,
    pub(super) url: Option<Secret>,
    /// Slack's bot token, or PagerDuty's routing key.
    pub(super) token: Option<Secret>,
    /// What Slack signs a button press with, or what a webhook is signed with.
    pub(super) secret: Option<Secret>,
    pub(super) channel: Option<String>,
    pub(super) api_url: Option<String>,
    /// By Slack user id, the name for the audit log.
    pub(super) approvers: BTreeMap<String, String>,
    pub(super) services: Globs,
    pub(super) environments: Globs,
    pub(super) clusters: Globs,
    pub(super) namespaces: Globs,
    pub(super) min_severity: Option<Severity>,
    pub(super) events: Option<Vec<Topic>>,
}

/// Empty if it is not set, which `check` reports where it matters.
pub fn exposed(secret: &Option<Secret>) -> &str {
    secret.as_ref().map_or("", Secret::expose)
}

impl NotifySettings {
    /// As given, or else the first word of the name, as in `slack-payments`.
    pub(super) fn kind(&self, name: &str) -> Option<Kind> {
        self.kind.or_else(|| name.split(['-', '_', '.']).next()?.parse().ok())
    }

    /// The address of one of the service's methods.
    pub(super) fn api(&self, default: &str, method: &str) -> String {
        format!("{}/{method}", self.api_url.as_deref().unwrap_or(default).trim_end_matches('/'))
    }

    pub fn check(&self, name: &str, problems: &mut Problems) {
        let table = format!("notify.{name}");
        let key = |field: &str| format!("{table}.{field}");
        let Some(kind) = self.kind(name) else {
            return problems.add(&table, "needs `kind`: slack, teams, pagerduty or webhook");
        };
        let (what, required, optional): (&str, &[&str], &[&str]) = match kind {
            Kind::Slack if self.url.is_some() => {
                ("a Slack incoming webhook", &["url"], &["secret", "approvers", "api_url"])
            }
            Kind::Slack => ("Slack without `url`", &["token", "channel"], &["secret", "approvers", "api_url"]),
            Kind::Teams => ("Teams", &["url"], &[]),
            Kind::PagerDuty => ("PagerDuty", &["token"], &["api_url"]),
            Kind::Webhook => ("a webhook", &["url", "secret"], &[]),
        };
        for (field, is_set) in [
            ("url", self.url.is_some()),
            ("token", self.token.is_some()),
            ("secret", self.secret.is_some()),
            ("channel", self.channel.as_ref().is_some_and(|channel| !channel.trim().is_empty())),
            ("api_url", self.api_url.is_some()),
            ("approvers", !self.approvers.is_empty()),
        ] {
            if required.contains(&field) {
                problems.require(is_set, &table, format!("{what} needs `{field}`"));
            } else if is_set && !optional.contains(&field) {
                problems.add(key(field), format!("means nothing to {what}"));
            }
        }
        for (field, url) in [("url", self.url.as_ref().map(Secret::expose)), ("api_url", self.api_url.as_deref())] {
            if let Some(Err(problem)) = url.map(parse_url) {
                problems.add(key(field), format!("{problem:#}"));
            }
        }
        problems.require_strong(self.secret.as_ref().map(Secret::expose), key("secret"));
        let is_one_word = exposed(&self.token).bytes().all(|byte| byte.is_ascii_graphic());
        problems.require(is_one_word, key("token"), "must be ASCII, without spaces");
        problems.require(self.events.as_ref().is_none_or(|it| !it.is_empty()), key("events"), "must not be empty");
        match kind {
            Kind::Slack => self.check_buttons(&table, problems),
            Kind::PagerDuty => {
                for topic in self.events.iter().flatten().filter(|topic| !topic.can_page()) {
                    problems.add(key("events"), format!("{topic} is about no incident, so its page would never end"));
                }
            }
            Kind::Webhook => {
                let is_key = self.secret.as_ref().is_none_or(|secret| webhook::key(secret.expose()).is_some());
                problems.require(is_key, key("secret"), "must be base64, such as `openssl rand -base64 32` prints");
            }
            Kind::Teams => {}
        }
    }

    fn check_buttons(&self, table: &str, problems: &mut Problems) {
        let is_whole = self.secret.is_some() != self.approvers.is_empty();
        problems.require(is_whole, table, "buttons need both `secret` and `approvers`");
        for (id, name) in &self.approvers {
            let key = format!("{table}.approvers.{id}");
            let is_id = id.starts_with(['U', 'W', 'u', 'w']) && id.bytes().all(|byte| byte.is_ascii_alphanumeric());
            problems.require(is_id, &key, "expected a Slack member id, such as U012AB3CD");
            let is_name = (1..=MAX_APPROVER_BYTES).contains(&name.trim().len());
            problems.require(is_name, &key, format!("expected a name of 1 to {MAX_APPROVER_BYTES} bytes"));
        }
    }

    /// Tries the credentials. `None` where the service has no call that does so without telling anyone.
    pub async fn ping(&self, name: &str) -> Option<anyhow::Result<()>> {
        if self.kind(name) != Some(Kind::Slack) || self.token.is_none() {
            return None;
        }
        Some(slack::test_token(self).await.map_err(anyhow::Error::from))
    }
}
