//! The connection to NATS, and everything that is published on it.

use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, anyhow};
use async_nats::connection::State;
use async_nats::jetstream::context::{ContextBuilder, PublishErrorKind};
use async_nats::jetstream::message::PublishMessage;
use async_nats::jetstream::stream::{LastRawMessageErrorKind, Stream};
use async_nats::{Client, ConnectOptions, Event, ServerAddr, jetstream};
use bytes::Bytes;
use serde::Deserialize;

use super::backlog::Backlog;
use super::streams::{self, Disagreement, Queue, Store, Update};
use super::{REPEAT_WINDOW, Unavailable};
use crate::domain::{Problems, Secret, is_plain_name};

/// Shorter than the ten seconds after which most senders give up.
const TIMEOUT: Duration = Duration::from_secs(3);
const HEADER_ROOM: usize = 512;
/// Of one request at a time: the client allows a bounded number in all.
const UNACKNOWLEDGED: usize = 64;

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct NatsSettings {
    /// Several, separated by commas, for a cluster. It may hold a user and a password.
    pub url: Option<Secret>,
    pub prefix: String,
    /// Of JetStream, where that runs across a leaf node's link.
    pub domain: Option<String>,
    pub replicas: usize,
    /// The same on every node.
    pub partitions: u16,
    /// For each partition.
    pub signals_max_bytes: i64,
    #[serde(with = "humantime_serde")]
    pub signals_max_age: Duration,
    pub user: Option<String>,
    pub password: Option<Secret>,
    pub token: Option<Secret>,
    /// A `.creds` file.
    pub credentials: Option<PathBuf>,
    pub ca: Option<PathBuf>,
    pub cert: Option<PathBuf>,
    pub key: Option<PathBuf>,
}

impl Default for NatsSettings {
    fn default() -> Self {
        NatsSettings {
            url: None,
            prefix: "sentinel".into(),
            domain: None,
            replicas: 1,
            partitions: 1,
            signals_max_bytes: 1 << 30,
            signals_max_age: Duration::from_secs(86_400),
            user: None,
            password: None,
            token: None,
            credentials: None,
            ca: None,
            cert: None,
            key: None,
        }
    }
}

impl NatsSettings {
    fn servers(&self) -> std::io::Result<Vec<ServerAddr>> {
        self.url.iter().flat_map(|url| url.expose().split(',')).map(|server| server.trim().parse()).collect()
    }

    pub fn url_password(&self) -> Option<Secret> {
        let server = self.servers().ok()?.into_iter().next()?;
        Some(Secret::new(server.password().or(server.username())?.into()))
    }

    /// The servers, without credentials.
    pub fn addresses(&self) -> String {
        let servers = self.servers().unwrap_or_default();
        servers
            .iter()
            .map(|server| format!("{}://{}:{}", server.scheme(), server.host(), server.port()))
            .collect::<Vec<_>>()
            .join(",")
    }

    pub fn check(&self, problems: &mut Problems) {
        problems.require(self.servers().is_ok(), "nats.url", "must look like nats://127.0.0.1:4222");
        let tokens_fit = self.prefix.split('.').all(is_plain_name);
        problems.require(tokens_fit, "nats.prefix", "must be made of letters, digits, `-`, `_` and inner dots");
        let is_one_token = self.domain.as_deref().is_none_or(|domain| is_plain_name(domain) && !domain.contains('.'));
        problems.require(is_one_token, "nats.domain", "must be made of letters, digits, `-` and `_`");
        problems.require((1..=5).contains(&self.replicas), "nats.replicas", "must be from 1 to 5");
        problems.require((1..=64).contains(&self.partitions), "nats.partitions", "must be from 1 to 64");
        problems.require(self.signals_max_bytes >= 8 << 20, "nats.signals_max_bytes", "must be at least 8388608");
        problems.require(self.signals_max_age >= REPEAT_WINDOW, "nats.signals_max_age", "must be at least 10m");
        problems.require(self.user.is_some() == self.password.is_some(), "nats.user", "goes with `password`");
        problems.require(self.cert.is_some() == self.key.is_some(), "nats.cert", "goes with `key`");
        for (key, path) in
            [("credentials", &self.credentials), ("ca", &self.ca), ("cert", &self.cert), ("key", &self.key)]
        {
            if let Some((path, Err(error))) = path.as_ref().map(|path| (path, std::fs::File::open(path))) {
                problems.add(format!("nats.{key}"), format!("cannot read {}: {error}", path.display()));
            }
        }
    }

    async fn options(&self) -> Result<ConnectOptions> {
        let mut options = ConnectOptions::new();
        let servers = self.servers()?;
        let in_url = servers.iter().find_map(|server| Some((server.username()?, server.password())));
        let decode = |text: &str| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
        options = match (&self.user, &self.password, &self.token, in_url) {
            (Some(user), Some(password), ..) => options.user_and_password(user.clone(), password.expose().into()),
            (_, _, Some(token), _) => options.token(token.expose().into()),
            (.., Some((user, Some(password)))) => options.user_and_password(decode(user), decode(password)),
            (.., Some((token, None))) => options.token(decode(token)),
            _ => options,
        };
        if let Some(path) = &self.credentials {
            options = options.credentials_file(path).await.context("nats.credentials")?;
        }
        if let Some(path) = &self.ca {
            options = options.add_root_certificates(path.clone()).require_tls(true);
        }
        if let (Some(cert), Some(key)) = (&self.cert, &self.key) {
            options = options.add_client_certificate(cert.clone(), key.clone()).require_tls(true);
        }
        Ok(options)
    }
}

pub struct Nats {
    pub(super) client: Client,
    pub(super) context: jetstream::Context,
    pub(super) settings: NatsSettings,
    /// Whether the server was last seen to record as many partitions as the settings say.
    pub(super) agreed: AtomicBool,
    /// By partition.
    pub(super) backlogs: Vec<Mutex<Backlog>>,
    pub(super) refused_at: Mutex<Option<Instant>>,
}

pub(super) fn down(error: impl std::fmt::Display) -> Unavailable {
    Unavailable::Down(format!("{error:#}"))
}

impl Nats {
    pub async fn connect(settings: &NatsSettings, keep_trying: bool) -> Result<Nats> {
        let mut options = settings.options().await?.name("sentinel").ping_interval(Duration::from_secs(10));
        if keep_trying {
            let last = Mutex::new(String::new());
            let log = move |event: Event| {
                // An outage is one line, and not one for each try.
                let is_news =
                    last.lock().is_ok_and(|mut last| std::mem::replace(&mut *last, event.to_string()) != *last);
                match event {
                    Event::Connected => tracing::info!("connected to NATS"),
                    Event::Closed => {}
                    other if is_news => tracing::warn!("NATS: {other}"),
                    _ => {}
                }
                async {}
            };
            let pause = |tries: usize| Duration::from_millis(100 * tries.saturating_sub(1).min(10) as u64);
            options = options.retry_on_initial_connect().reconnect_delay_callback(pause).event_callback(log);
        }
        let client = options
            .connect(settings.servers()?)
            .await
            .map_err(|error| anyhow!("cannot connect to {}: {error}", settings.addresses()))?;
        let api = settings.domain.as_ref().map_or("$JS.API".into(), |domain| format!("$JS.{domain}.API"));
        let context = ContextBuilder::new().api_prefix(api).timeout(TIMEOUT).ack_timeout(TIMEOUT).build(client.clone());
        Ok(Nats {
            client,
            context,
            settings: settings.clone(),
            agreed: false.into(),
            backlogs: (0..settings.partitions)
                .map(|_| Backlog::new(settings.signals_max_bytes as u64).into())
                .collect(),
            refused_at: Mutex::default(),
        })
    }

    pub fn is_connected(&self) -> bool {
        self.client.connection_state() == State::Connected
    }

    pub(super) fn max_message_bytes(&self) -> usize {
        self.client.max_payload().saturating_sub(HEADER_ROOM)
    }

    /// Leaves its limits alone, or nodes whose settings differ would change them back and forth.
    pub(super) async fn stream(&self, store: Store) -> Result<Stream> {
        // Boxed, or each request's future would carry room for this large and rare one.
        Box::pin(self.ensure(store, Update::Nothing)).await
    }

    async fn ensure(&self, store: Store, update: Update) -> Result<Stream> {
        anyhow::ensure!(self.is_connected(), "not connected to {}", self.settings.addresses());
        let stream = streams::ensure(&self.context, store, &self.settings, update).await;
        match (store, &stream) {
            (Store::Signals(0), Ok(_)) => self.agreed.store(true, Relaxed),
            (_, Err(error)) if error.is::<Disagreement>() => self.agreed.store(false, Relaxed),
            _ => {}
        }
        stream
    }

    /// Fails with a [`Disagreement`] if NATS records another number of partitions, unless told to `repartition`.
    pub async fn ensure_streams(&self, repartition: bool) -> Result<()> {
        let update = if repartition { Update::LimitsAndPartitions } else { Update::Limits };
        for store in Store::all(self.settings.partitions) {
            self.ensure(store, update).await?;
        }
        if let Err(error) = self.check_replication() {
            tracing::warn!("{error}");
        }
        Ok(())
    }

    pub async fn check_partitions(&self) -> Result<()> {
        self.stream(Store::Signals(0)).await.map(drop)
    }

    /// Sends all the messages, then awaits each acknowledgement. Says of each whether it was a repeat.
    pub(super) async fn publish(
        &self,
        store: Store,
        messages: Vec<(String, PublishMessage)>,
    ) -> Result<Vec<bool>, Unavailable> {
        if !self.is_connected() {
            return Err(down("not connected to NATS"));
        }
        let attempt = async {
            let mut repeats = Vec::with_capacity(messages.len());
            let mut messages = messages.into_iter();
            while messages.len() > 0 {
                let mut pending = Vec::with_capacity(messages.len().min(UNACKNOWLEDGED));
                for (subject, message) in messages.by_ref().take(UNACKNOWLEDGED) {
                    pending.push(self.context.send_publish(subject, message).await?);
                }
                for acknowledgement in pending {
                    let acknowledgement = acknowledgement.await?;
                    // A leader of 2.10 knows an id as soon as it proposes the message, which may never be stored.
                    if acknowledgement.sequence == 0 {
                        return Err(PublishErrorKind::TimedOut.into());
                    }
                    repeats.push(acknowledgement.duplicate);
                }
            }
            Ok::<_, jetstream::context::PublishError>(repeats)
        };
        // The client gives up on each sending and each acknowledgement after `TIMEOUT`.
        match attempt.await {
            // The stream has no leader, or the server came back with an empty store: mend it for the next try.
            Err(error) if error.kind() == PublishErrorKind::StreamNotFound => {
                Err(self.stream(store).await.map_or_else(down, |_| down(error)))
            }
            other => other.map_err(down),
        }
    }

    pub(super) fn subject(&self, name: &str) -> String {
        format!("{}.{name}", self.settings.prefix)
    }

    pub(super) async fn report(&self, queue: Queue, payload: Bytes) -> Result<(), Unavailable> {
        let message = (self.subject(queue.name()), PublishMessage::build().payload(payload));
        self.publish(Store::Findings, vec![message]).await.map(drop)
    }

    /// `id` makes the stream drop a second copy. Without it, the message is not from the log.
    pub async fn publish_event(&self, event_type: &str, id: Option<String>, body: Bytes) -> Result<(), Unavailable> {
        let mut message = PublishMessage::build().payload(body);
        if let Some(id) = id {
            message = message.message_id(id);
        }
        self.publish(Store::Decisions, vec![(self.subject(&format!("decisions.{event_type}")), message)])
            .await
            .map(drop)
    }

    pub fn fits(&self, body: &[u8]) -> bool {
        body.len() <= self.max_message_bytes()
    }

    /// The newest checkpoint, and the stream's last sequence.
    pub async fn last_checkpoint(&self) -> Result<(Option<String>, u64)> {
        let stream = self.stream(Store::Audit).await?;
        match stream.get_last_raw_message_by_subject(&self.subject("audit.checkpoint")).await {
            Ok(message) => Ok((Some(String::from_utf8_lossy(&message.payload).into()), message.sequence)),
            Err(error) if error.kind() == LastRawMessageErrorKind::NoMessageFound => {
                Ok((None, stream.cached_info().state.last_sequence))
            }
            Err(error) => Err(error.into()),
        }
    }

    /// With `after`, it fails if another responder has published since that sequence.
    pub async fn publish_checkpoint(&self, note: &str, after: Option<u64>) -> Result<(), Unavailable> {
        let mut message = PublishMessage::build().payload(note.to_string().into());
        if let Some(sequence) = after {
            message = message.expected_last_sequence(sequence);
        }
        self.publish(Store::Audit, vec![(self.subject("audit.checkpoint"), message)]).await.map(drop)
    }
}
