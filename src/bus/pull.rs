//! Reads from JetStream. Pulls are made here, and not by the client's own message stream, because
//! the server's answer to an expired pull is what proves a silence: it is alive, and has nothing.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use async_nats::jetstream::consumer::PullConsumer;
use async_nats::jetstream::consumer::pull::{BatchConfig, Config};
use async_nats::jetstream::stream::Stream;
use async_nats::{StatusCode, Subject, Subscriber};
use bytes::Bytes;
use futures_util::{FutureExt, StreamExt};
use tokio::time::{sleep, timeout};

use super::{Nats, RETRY_AFTER};
use crate::clock;
use crate::signal::Time;

pub const IDLE_AFTER: Duration = Duration::from_millis(200);
pub const NO_ANSWER: Duration = Duration::from_secs(3);
/// nats-server 2.9 may drop a pull without a word when a message comes just as it expires.
const ASK_AGAIN_AFTER: Duration = Duration::from_millis(30);
pub const PULL_MESSAGES: usize = 256;
const PULL_BYTES: usize = 8 << 20;

pub struct Delivered {
    pub subject: Subject,
    pub payload: Bytes,
    pub reply: Subject,
    pub stream_sequence: u64,
    pub consumer_sequence: u64,
    pub stored_at: u64,
    pub pending: u64,
}

pub struct Puller {
    pub stream: Stream,
    pub consumer: PullConsumer,
    inbox: Subject,
    subscriber: Subscriber,
    /// What the pull in flight may still bring, and when it expires.
    pull: Option<(usize, Time)>,
    /// Whether more was waiting behind the last message.
    has_more: bool,
    max_messages: usize,
    max_bytes: usize,
}

pub enum Pulled {
    Message(Delivered),
    Idle(Time),
}

impl Puller {
    pub async fn new(nats: &Nats, stream: Stream, config: Config) -> Result<Puller> {
        let consumer = stream.create_consumer(config).await?;
        let inbox = Subject::from(nats.client.new_inbox());
        let subscriber = nats.client.subscribe(inbox.clone()).await?;
        // A server's `max_request_batch` shows only here.
        let allowed = usize::try_from(consumer.cached_info().config.max_batch).ok().filter(|most| *most > 0);
        Ok(Puller {
            max_messages: allowed.unwrap_or(PULL_MESSAGES).min(PULL_MESSAGES),
            stream,
            consumer,
            inbox,
            subscriber,
            pull: None,
            has_more: false,
            max_bytes: PULL_BYTES.max(nats.client.max_payload() * 2),
        })
    }

    pub async fn next(&mut self) -> Result<Pulled> {
        // When a pull expired that got no answer. A late one would prove a silence only up to then.
        let mut unanswered: Option<Time> = None;
        loop {
            let (left, expires_at) = match self.pull {
                Some(pull) => pull,
                None => {
                    let request = BatchConfig {
                        batch: self.max_messages,
                        max_bytes: self.max_bytes,
                        expires: Some(IDLE_AFTER),
                        ..Default::default()
                    };
                    timeout(NO_ANSWER, self.consumer.request_batch(request, self.inbox.clone())).await??;
                    *self.pull.insert((self.max_messages, clock::now() + IDLE_AFTER))
                }
            };
            let answer = if let Some(waiting) = self.subscriber.next().now_or_never() {
                Ok(waiting)
            } else if unanswered.is_some() {
                timeout(NO_ANSWER, self.subscriber.next()).await
            } else {
                let patience = expires_at.since(clock::now()).min(IDLE_AFTER) + ASK_AGAIN_AFTER;
                timeout(patience, self.subscriber.next()).await
            };
            self.pull = None;
            if answer.is_err() && unanswered.replace(expires_at).is_none() {
                continue;
            }
            let message = answer.ok().flatten().context("NATS does not answer")?;
            let description = message.description.unwrap_or_default();
            match (message.status, message.reply) {
                (None, Some(reply)) => {
                    self.pull = (left > 1).then_some((left - 1, expires_at));
                    let next = delivered(message.subject, message.payload, reply)?;
                    self.has_more = next.pending > 0;
                    return Ok(Pulled::Message(next));
                }
                (Some(StatusCode::TIMEOUT), _) => {
                    // If that was the late answer, the second pull is still open.
                    self.pull = unanswered.map(|_| (left, expires_at)).filter(|_| expires_at > clock::now());
                    let silent_until = unanswered.take().unwrap_or(expires_at).min(clock::now());
                    // A slow server lets a pull expire in the middle of a backlog, which is no silence.
                    if !std::mem::take(&mut self.has_more) {
                        return Ok(Pulled::Idle(silent_until));
                    }
                }
                _ if description.contains("MaxBytes") || description.contains("Batch Completed") => {}
                (status, _) => bail!("the pull ended with {} {description}", status.unwrap_or_default()),
            }
        }
    }
}

/// The reply subject is `$JS.ACK.[domain.account.]stream.consumer.deliveries.stream_seq.consumer_seq.time.pending[.token]`.
fn delivered(subject: Subject, payload: Bytes, reply: Subject) -> Result<Delivered> {
    let skipped = if reply.bytes().filter(|byte| *byte == b'.').count() == 8 { 5 } else { 7 };
    // A set of one is searched byte by byte, which is quicker in so short a text.
    let mut numbers = reply.split(['.']).skip(skipped).map(|token| token.parse::<u64>().ok());
    let mut number = || numbers.next().flatten().ok_or_else(|| anyhow!("unexpected reply subject {reply}"));
    let (stream_sequence, consumer_sequence, stored_at, pending) = (number()?, number()?, number()?, number()?);
    Ok(Delivered { subject, payload, reply, stream_sequence, consumer_sequence, stored_at, pending })
}

/// Logs a failure once, until it changes or ends, and waits before the next try.
#[derive(Default)]
pub struct Trouble(String);

impl Trouble {
    pub fn end(&mut self) {
        self.0.clear();
    }

    pub async fn endure(&mut self, reading: &str, error: anyhow::Error) {
        let error = format!("{error:#}");
        if self.0 != error {
            tracing::warn!("cannot read {reading}, and will keep trying: {error}");
            self.0 = error;
        }
        sleep(RETRY_AFTER).await;
    }
}
