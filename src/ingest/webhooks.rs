//! `POST /webhooks/SENDER`. The proof is checked over the raw bytes before anything is parsed, and
//! a delivery counts as seen only once it is stored.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::door::delivery_id;
use super::formats::{PayloadError, alertmanager, github, gitlab, kubernetes, slack, surrogates, teams};
use super::request::{Refusal, header, limit_values, media_type, off_the_runtime};
use super::{Receiver, signatures};
use crate::clients;
use crate::clock;
use crate::domain::{Problems, Secret};
use crate::signal::{Kind, Signal, Time, Words, without_bom, words};

/// GitHub's own cap; the others send less.
const MAX_BODY_BYTES: usize = 25 << 20;
const MAX_VALUES: usize = 500_000;
/// GitHub waits ten seconds for its answer, and never retries.
const API_TIMEOUT: Duration = Duration::from_secs(4);

words!(Sender {
    #[default]
    Github = "github",
    Gitlab = "gitlab",
    Slack = "slack",
    Teams = "teams",
    Alertmanager = "alertmanager",
    Kubernetes = "kubernetes",
});

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct WebhookSettings {
    github: GithubHook,
    gitlab: Hook,
    slack: Hook,
    teams: Hook,
    alertmanager: Hook,
    kubernetes: Hook,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Hook {
    secret: Option<Secret>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct GithubHook {
    secret: Option<Secret>,
    /// Lets Sentinel read a pull request's files.
    token: Option<Secret>,
    api_url: Option<String>,
}

impl WebhookSettings {
    pub fn check(&self, problems: &mut Problems) {
        let is_base64 = self.teams.secret.as_ref().is_none_or(|secret| BASE64_STANDARD.decode(secret.expose()).is_ok());
        problems.require(is_base64, "webhooks.teams.secret", "must be the base64 security token that Teams shows");
        for sender in Sender::ALL {
            problems.require_strong(self.secret(*sender), format!("webhooks.{sender}.secret"));
        }
        if let Some(Err(problem)) = self.github.api_url.as_deref().map(clients::http::parse_url) {
            problems.add("webhooks.github.api_url", format!("{problem:#}"));
        }
    }

    fn secret(&self, sender: Sender) -> Option<&str> {
        let secret = match sender {
            Sender::Github => &self.github.secret,
            Sender::Gitlab => &self.gitlab.secret,
            Sender::Slack => &self.slack.secret,
            Sender::Teams => &self.teams.secret,
            Sender::Alertmanager => &self.alertmanager.secret,
            Sender::Kubernetes => &self.kubernetes.secret,
        };
        secret.as_ref().map(Secret::expose)
    }
}

pub async fn receive(
    State(receiver): State<Arc<Receiver>>,
    Path(sender): Path<String>,
    headers: HeaderMap,
    body: Body,
) -> Result<axum::Json<Json>, Refusal> {
    let sender: Sender = sender
        .parse()
        .map_err(|error| receiver.note("webhook", Refusal::new(StatusCode::NOT_FOUND, "not_found", error)))?;
    let receiving = async {
        let settings = (receiver.webhooks)();
        let secret = settings.secret(sender);
        receiver.admit_webhook(sender, secret, &headers)?;
        let payload = receiver.memory.read_raw(body, MAX_BODY_BYTES.min(receiver.max_body_bytes)).await;
        // A stranger's mistakes are counted, but get no place in the audit log.
        let payload = payload.map_err(|refusal| Refusal { of_stranger: true, ..refusal })?;
        let proof = match (sender, secret) {
            (Sender::Github, Some(secret)) => signatures::github(secret, &headers, &payload.bytes),
            (Sender::Gitlab, Some(secret)) if let Some(key) = gitlab_signing_key(secret, &headers) => {
                signatures::standard(&key, &headers, &payload.bytes, clock::now())
            }
            (Sender::Slack, Some(secret)) => signatures::slack(secret, &headers, &payload.bytes, clock::now()),
            (Sender::Teams, Some(secret)) => signatures::teams(secret, &headers, &payload.bytes),
            _ => Ok(()),
        };
        proof.map_err(Refusal::unauthorized)?;
        let payload = payload.decode(header(&headers, "content-encoding"), 0)?;
        let _room = receiver.room_for(&payload.bytes).await?;
        receiver.deliver(sender, &headers, &payload.bytes).await.map(axum::Json)
    };
    receiving.await.map_err(|refusal| receiver.note(sender.as_str(), refusal))
}

/// A delivery is proved by its signature if it has one and the secret is a signing token; else by the secret itself.
fn gitlab_signing_key(secret: &str, headers: &HeaderMap) -> Option<Vec<u8>> {
    if headers.contains_key("webhook-signature") { signatures::signing_key(secret) } else { None }
}

impl Receiver {
    /// Checks the proofs that need no body. Alertmanager and Kubernetes sign nothing: without a secret of
    /// their own they are let in as OTLP senders are, unless the webhooks face the internet.
    fn admit_webhook(&self, sender: Sender, secret: Option<&str>, headers: &HeaderMap) -> Result<(), Refusal> {
        Receiver::refuse_browsers(headers)?;
        let is_unsigned = matches!(sender, Sender::Alertmanager | Sender::Kubernetes);
        match secret {
            Some(secret) if is_unsigned => {
                signatures::bearer_or_basic(secret, headers).map_err(Refusal::unauthorized)?
            }
            Some(secret) if sender == Sender::Gitlab && gitlab_signing_key(secret, headers).is_none() => {
                signatures::gitlab(secret, headers).map_err(Refusal::unauthorized)?
            }
            Some(_) => {}
            None if is_unsigned && (self.token.is_some() || !self.webhooks_apart) => self.admit(headers)?,
            None => {
                return Err(Refusal::new(
                    StatusCode::NOT_FOUND,
                    "not_found",
                    format!("this route is off until webhooks.{sender}.secret is set"),
                ));
            }
        }
        Ok(())
    }

    async fn deliver(&self, sender: Sender, headers: &HeaderMap, body: &[u8]) -> Result<Json, Refusal> {
        let is_form = sender == Sender::Github && media_type(headers) == "application/x-www-form-urlencoded";
        let form = if is_form { form_urlencoded::parse(body).find(|(key, _)| key == "payload") } else { None };
        let text = form.map_or_else(|| String::from_utf8_lossy(without_bom(body)), |(_, payload)| payload);
        limit_values(text.as_bytes(), MAX_VALUES)?;
        let document: Json = off_the_runtime(text.len(), || serde_json::from_str(&surrogates::mend(&text)))
            .map_err(|error| Refusal::malformed(format!("not JSON: {error}")))?;
        if sender == Sender::Slack
            && let Some(challenge) = slack::challenge(&document)
        {
            return Ok(json!({"challenge": challenge}));
        }
        let mut signals = self.read(sender, headers, &document).await.map_err(Refusal::malformed)?;
        let named = |name: &str| Some(header(headers, name).to_string()).filter(|id| !id.is_empty());
        let delivery = match sender {
            Sender::Github => named("x-github-delivery"),
            Sender::Gitlab => named("webhook-id").or_else(|| named("idempotency-key")),
            Sender::Slack => slack::delivery_id(&document),
            Sender::Teams => teams::delivery_id(&document),
            Sender::Alertmanager | Sender::Kubernetes => None,
        };
        match sender {
            // Slack also sends Sentinel's own messages back, and gives those no id.
            Sender::Slack if delivery.is_none() => signals.clear(),
            Sender::Slack | Sender::Teams => self.door.link_chat(&mut signals),
            // A push carries only its commits' times, which may be weeks old.
            _ => {
                for push in signals.iter_mut().filter(|it| it.kind == Kind::Change && it.name == "push") {
                    push.time = Time::UNSET;
                }
            }
        }
        if sender == Sender::Alertmanager {
            self.store_alerts(&document, &signals).await?;
        } else {
            let id = delivery_id(&[sender.as_str().as_bytes(), delivery.as_ref().map_or(body, String::as_bytes)]);
            self.door.store(Some(id), &self.door.seal(&signals)).await?;
        }
        Ok(if sender == Sender::Teams {
            json!({"type": "message", "text": "Noted."})
        } else {
            json!({"accepted": signals.len()})
        })
    }

    async fn read(&self, sender: Sender, headers: &HeaderMap, document: &Json) -> Result<Vec<Signal>, PayloadError> {
        match sender {
            Sender::Github => {
                let event = header(headers, "x-github-event");
                if event.is_empty() {
                    return Err(PayloadError::NoGithubEvent);
                }
                github::signals(event, document, &self.pull_files(event, document).await, &(self.repositories)())
            }
            Sender::Gitlab => gitlab::signals(document, &(self.repositories)()),
            Sender::Slack => slack::signals(document),
            Sender::Teams => teams::signals(document),
            Sender::Alertmanager => alertmanager::signals(document),
            Sender::Kubernetes => kubernetes::signals(document),
        }
    }

    /// A change without its diff is still worth having.
    async fn pull_files(&self, event: &str, document: &Json) -> Vec<Json> {
        let GithubHook { token, api_url, .. } = &(self.webhooks)().github;
        let mut files = Vec::new();
        if let (Some(token), Some((repository, number))) = (token, github::pull_to_fetch(event, document)) {
            // A token of Gitea's or of GitHub Enterprise's is not for github.com to see.
            let home = document["repository"]["html_url"].as_str();
            let is_github = home.is_some_and(|url| url.starts_with("https://github.com/"));
            let Some(api_url) = api_url.as_deref().or(is_github.then_some("https://api.github.com")) else {
                tracing::warn!(
                    "{repository} is not on github.com, so its files are read only with webhooks.github.api_url"
                );
                return files;
            };
            let fetching = clients::github::pull_files(api_url, token, &repository, number, &mut files);
            if let Err(error) =
                tokio::time::timeout(API_TIMEOUT, fetching).await.unwrap_or_else(|elapsed| Err(elapsed.into()))
            {
                tracing::warn!("cannot read the files of {repository}#{number}: {error:#}");
            }
        }
        files
    }

    /// An alert is a state, so a repeat does no harm, and one that looks like a repeat may be the alert firing again.
    async fn store_alerts(&self, document: &Json, signals: &[Signal]) -> Result<(), Refusal> {
        self.door.store(None, &self.door.seal(signals)).await?;
        if document["alerts"].as_array().is_some_and(|alerts| alerts.len() > signals.len()) {
            self.door.reject_unanswered("alertmanager", "an alert has no labels");
        }
        if let Some(count @ 1..) = document["truncatedAlerts"].as_u64() {
            let reason = format!("the sender left out {count} of a group's alerts; set its max_alerts to 0");
            self.door.reject_unanswered("alertmanager", &reason);
        }
        Ok(())
    }
}
