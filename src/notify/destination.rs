//! Sends one message to one destination, for as long as that takes.

use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::call::SendError;
use super::message::{Message, shorten};
use super::settings::{Kind, exposed};
use super::{NotifySettings, pagerduty, slack, teams, webhook};
use crate::counters::Counters;
use crate::report::printable;

const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const MAX_BACKOFF: Duration = Duration::from_secs(60);
const MAX_RETRY_AFTER: Duration = Duration::from_secs(3600);
const MAX_REASON_BYTES: usize = 300;

pub struct Destination {
    pub name: String,
    pub kind: Kind,
    pub settings: NotifySettings,
    pub counters: Arc<Counters>,
    pub stop: CancellationToken,
}

pub enum Delivery {
    /// With the Slack thread that it is in, or begins.
    Sent(Option<String>),
    Skipped,
    Stopped,
}

impl Destination {
    /// A stop ends the retries, but not a call under way: its answer decides whether the message is sent again.
    pub async fn deliver(&self, message: &Message, thread: Option<&str>) -> Delivery {
        let name = &self.name;
        let mut backoff = FIRST_BACKOFF;
        loop {
            let (why, retry_after) = match self.attempt(message, thread).await {
                Ok(thread) => {
                    if backoff > FIRST_BACKOFF {
                        tracing::info!("notify.{name} takes messages again");
                    }
                    self.counters.notified(name, "sent");
                    return Delivery::Sent(thread);
                }
                Err(SendError::Permanent(why)) => {
                    let why = self.fit_to_log(&why);
                    tracing::error!("notify.{name} refuses the message \"{}\", which is skipped: {why}", message.title);
                    self.counters.notified(name, "skipped");
                    return Delivery::Skipped;
                }
                Err(SendError::Transient { why, retry_after }) => (why, retry_after),
            };
            self.counters.notified(name, "retried");
            if backoff == FIRST_BACKOFF || backoff == MAX_BACKOFF {
                tracing::warn!("messages wait for notify.{name}: {}", self.fit_to_log(&why));
            }
            let asked = retry_after.unwrap_or_default().min(MAX_RETRY_AFTER);
            let wait = backoff.mul_f64(0.75 + fastrand::f64() / 4.0).max(asked);
            if self.stop.run_until_cancelled(tokio::time::sleep(wait)).await.is_none() {
                return Delivery::Stopped;
            }
            backoff = (backoff * 2).min(MAX_BACKOFF);
        }
    }

    async fn attempt(&self, message: &Message, thread: Option<&str>) -> Result<Option<String>, SendError> {
        match self.kind {
            Kind::Slack => slack::send(&self.name, &self.settings, message, thread).await,
            Kind::Teams => teams::send(&self.settings, message).await.map(|()| None),
            Kind::PagerDuty => pagerduty::send(&self.settings, message).await.map(|()| None),
            Kind::Webhook => webhook::send(&self.settings, message).await.map(|()| None),
        }
    }

    /// An error page may quote the request, and with it the token or the secret part of the URL.
    fn fit_to_log(&self, why: &str) -> String {
        let url_parts = exposed(&self.settings.url).split(['/', '?', '&', '=']).skip(3);
        let secrets = url_parts.chain([exposed(&self.settings.token)]).filter(|secret| secret.len() >= 8);
        let hidden = secrets.fold(why.to_string(), |text, secret| text.replace(secret, "[secret]"));
        printable(&shorten(&hidden, MAX_REASON_BYTES))
    }
}
