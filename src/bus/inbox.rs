//! Reads a queue, whose messages each come again until they are marked done.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use async_nats::Subject;
use async_nats::jetstream::consumer::pull::Config;
use bytes::Bytes;
use tokio::time::timeout;

use super::Nats;
use super::embedded::Embedded;
use super::pull::{NO_ANSWER, PULL_MESSAGES, Pulled, Puller, Trouble};
use super::streams::Queue;

/// Injections sent in one go are taken in one go, so that the most severe of them goes first.
const LINGER: Duration = Duration::from_millis(25);

/// A message from a queue.
pub struct Letter {
    pub payload: Bytes,
    /// The same at each redelivery.
    pub id: String,
    receipt: Option<(Subject, u64)>,
}

pub struct Inbox {
    source: Source,
    /// Whether all that was waiting at the start has been handed out.
    pub caught_up: bool,
    /// When the letters that an earlier reader took and never finished will have come again.
    owed_until: Option<Instant>,
}

enum Source {
    Embedded(Arc<Embedded>),
    Nats { nats: Arc<Nats>, queue: Queue, puller: Option<Box<Puller>>, trouble: Trouble },
}

impl Inbox {
    pub(super) fn embedded(embedded: Arc<Embedded>) -> Inbox {
        Inbox { source: Source::Embedded(embedded), caught_up: true, owed_until: None }
    }

    pub fn nats(nats: Arc<Nats>, queue: Queue) -> Inbox {
        let source = Source::Nats { nats, queue, puller: None, trouble: Trouble::default() };
        Inbox { source, caught_up: false, owed_until: None }
    }

    /// What is waiting. Empty after a quiet moment or a failure.
    pub async fn next(&mut self) -> Vec<Letter> {
        let (nats, queue, puller, trouble) = match &mut self.source {
            Source::Nats { nats, queue, puller, trouble } => (nats, *queue, puller, trouble),
            Source::Embedded(embedded) => {
                let letter = |payload| Letter { payload, id: String::new(), receipt: None };
                return embedded.next_reports(PULL_MESSAGES).await.into_iter().map(letter).collect();
            }
        };
        let mut letters = Vec::new();
        let was_open = puller.is_some();
        let began = Instant::now();
        match gather(nats, queue, puller, &mut letters).await {
            Ok(drained) => {
                if was_open {
                    trouble.end();
                } else if puller.as_ref().is_some_and(|it| it.consumer.cached_info().num_ack_pending > 0) {
                    // After a crash the queue picks nothing until it has the unfinished Findings again.
                    self.owed_until = Some(Instant::now() + redelivery_after(queue));
                }
                self.caught_up |= drained && self.owed_until.is_none_or(|time| time < began);
            }
            Err(error) => {
                *puller = None;
                trouble.endure(&nats.subject(queue.name()), error).await;
            }
        }
        letters
    }

    /// Takes a letter off the queue. If this fails it comes again, and its id shows it for a repeat.
    pub async fn done(&self, letter: Letter) {
        if let Source::Embedded(embedded) = &self.source {
            return embedded.report_is_stored();
        }
        let (Source::Nats { nats, queue, puller, .. }, Some((reply, sequence))) = (&self.source, letter.receipt) else {
            return;
        };
        // An injection was never redacted. Deleting overwrites its bytes; acknowledging would not.
        if queue.holds_injections() {
            let Some(puller) = puller else { return };
            if let Err(error) = puller.stream.delete_message(sequence).await {
                tracing::warn!("an injection's text may stay on the NATS server's disk: {error}");
            }
        }
        let _ = timeout(NO_ANSWER, nats.client.publish(reply, Bytes::new())).await;
    }
}

/// Anomalies are held while the rest of their cascade comes.
fn redelivery_after(queue: Queue) -> Duration {
    Duration::from_secs(if queue == Queue::Anomalies { 20 } else { 5 })
}

/// Returns whether the queue is now empty.
async fn gather(
    nats: &Nats,
    queue: Queue,
    puller: &mut Option<Box<Puller>>,
    letters: &mut Vec<Letter>,
) -> Result<bool> {
    let Some(puller) = puller else {
        let durable_name = Some(queue.name().replace('.', "-"));
        let config = Config {
            durable_name,
            filter_subject: nats.subject(queue.name()),
            ack_wait: redelivery_after(queue),
            ..Config::default()
        };
        let opened = puller.insert(Box::new(Puller::new(nats, nats.stream(queue.store()).await?, config).await?));
        return Ok(opened.consumer.cached_info().num_pending == 0);
    };
    let mut drained = false;
    while letters.len() < PULL_MESSAGES {
        if drained && queue != Queue::InjectedIncidents {
            break;
        }
        let pulled = if drained { timeout(LINGER, puller.next()).await.ok() } else { Some(puller.next().await) };
        let Some(Pulled::Message(message)) = pulled.transpose()? else { return Ok(true) };
        drained = message.pending == 0;
        let id = format!("{}:{}:{}", queue.name(), message.stream_sequence, message.stored_at);
        letters.push(Letter { payload: message.payload, id, receipt: Some((message.reply, message.stream_sequence)) });
    }
    Ok(drained)
}
