//! Asks a language model for one JSON object, within limits of time, size and cost.

mod chat;
mod embeddings;
mod limits;
mod pseudonyms;
mod reply;
mod schema;
mod server;
mod settings;

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use anyhow::{Result, bail};
use serde_json::Value as Json;

use crate::clock;
use crate::domain::{Exchange, Role};
use chat::{Prompt, Reply};
pub use embeddings::Embedder;
use limits::{Limits, estimated_tokens};
use pseudonyms::Pseudonyms;
use reply::ReplyError;
use server::{Delivery, Server};
pub use settings::{EmbeddingSettings, ModelSettings};

pub struct Model {
    settings: ModelSettings,
    server: Server,
    limits: Mutex<Limits>,
}

#[derive(Debug)]
pub struct AskOutcome {
    /// None if nothing was sent.
    pub exchange: Option<Exchange>,
    pub result: Result<Json, ModelError>,
}

#[derive(Debug, thiserror::Error)]
pub enum ModelError {
    /// Asking again now would not help.
    #[error("the model is unavailable: {0:#}")]
    Unavailable(anyhow::Error),
    /// The model may do better when it is told this.
    #[error("the reply is unreadable: {0}")]
    Unreadable(ReplyError),
}

impl Model {
    pub fn new(settings: &ModelSettings) -> Result<Model> {
        Ok(Model {
            settings: settings.clone(),
            server: Server::new(settings.base()?, settings.timeout)?,
            limits: Mutex::new(Limits::new(settings.daily_tokens)),
        })
    }

    pub fn settings(&self) -> &ModelSettings {
        &self.settings
    }

    /// What the system text, the user text and the schema as compact JSON may take together.
    pub fn prompt_bytes(&self) -> usize {
        limits::prompt_bytes(self.settings.context_tokens, self.settings.answer_tokens())
    }

    /// The UTC day, counted from the Unix epoch, and the tokens charged to it.
    pub fn spent(&self) -> (i64, u64) {
        let day = today();
        (day, self.limits().spent(day))
    }

    /// Takes back what `spent` gave before a restart. Another day's tokens do not count.
    pub fn restore_spent(&self, day: i64, tokens: u64) {
        if day == today() {
            self.limits().restore(day, tokens);
        }
    }

    pub async fn ask(&self, role: Role, system: &str, user: &str, schema: &Json) -> AskOutcome {
        let unsent = |why| AskOutcome { exchange: None, result: Err(ModelError::Unavailable(why)) };
        self.send(role, system, user, schema).await.unwrap_or_else(unsent)
    }

    /// An error says why nothing was sent.
    async fn send(&self, role: Role, system: &str, user: &str, schema: &Json) -> Result<AskOutcome> {
        let schema_text = schema.to_string();
        let bytes = system.len() + user.len() + schema_text.len();
        let room = self.prompt_bytes();
        if bytes > room {
            bail!("the prompt takes {bytes} bytes, and llm.context_tokens leaves room for {room}");
        }
        let validator = schema::validator(schema)?;
        let key = self.settings.key()?;
        let model = self.settings.roles.get(&role).unwrap_or(&self.settings.model).as_str();
        let mut pseudonyms = Pseudonyms::avoiding(&[system, user, &schema_text]);
        let system = pseudonyms.hide(system);
        let user = pseudonyms.hide(user);
        let prompt = Prompt::new(&self.settings, model, system, user, schema::hidden(schema, &mut pseudonyms));

        let prompt_tokens = estimated_tokens(bytes);
        let began = Instant::now();
        let reservation =
            self.limits().admit(today(), began, prompt_tokens + u64::from(self.settings.output_tokens()))?;
        let outcome = chat::send(&self.server, &self.settings, key.as_deref(), &prompt).await;
        let (tokens_in, tokens_out) = match &outcome {
            Ok(reply) => (
                reply.tokens_in.unwrap_or(prompt_tokens),
                reply.tokens_out.unwrap_or(estimated_tokens(reply.text.len())),
            ),
            Err(error) if error.delivery == Delivery::Lost => (prompt_tokens, 0),
            Err(_) => (0, 0),
        };
        self.limits().settle(reservation, Instant::now(), tokens_in.saturating_add(tokens_out), outcome.is_ok());

        let (result, text) = match outcome {
            Ok(Reply { text, finish_reason, .. }) => {
                (reply::read(&text, finish_reason, &pseudonyms, schema, &validator), text)
            }
            Err(error) if error.delivery == Delivery::Unsent => return Err(error.cause),
            Err(error) => (Err(ModelError::Unavailable(error.cause)), String::new()),
        };
        let exchange = Exchange {
            role,
            provider: self.settings.provider.to_string(),
            model: model.into(),
            system: prompt.system,
            user: prompt.user,
            reply: text,
            tokens_in,
            tokens_out,
            latency_ms: u64::try_from(began.elapsed().as_millis()).unwrap_or(u64::MAX),
        };
        Ok(AskOutcome { exchange: Some(exchange), result })
    }

    fn limits(&self) -> MutexGuard<'_, Limits> {
        self.limits.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn today() -> i64 {
    clock::now().secs().div_euclid(24 * 60 * 60)
}

#[cfg(test)]
mod tests;
