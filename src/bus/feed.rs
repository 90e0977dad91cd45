//! Reads a partition's stream of Signals.

use std::sync::Arc;

use anyhow::{Result, ensure};
use async_nats::jetstream::consumer::pull::Config;
use async_nats::jetstream::consumer::{AckPolicy, DeliverPolicy};

use super::pull::{Delivered, Pulled, Puller, Trouble};
use super::streams::{Lane, Store};
use super::{Fed, Nats, Position};
use crate::signal::Time;

/// The name of a partition's consumer.
pub fn detector_name(partition: u16) -> String {
    format!("detect-{partition}")
}

/// A partition's stream in order, from a position. Nothing is acknowledged: the snapshot holds the position.
pub struct SignalFeed {
    nats: Arc<Nats>,
    partition: u16,
    pub position: Position,
    batches_subject: String,
    outlines_subject: String,
    deltas_subject: String,
    events_subject: String,
    puller: Option<Puller>,
    delivered: u64,
    after_gap: Option<Delivered>,
    trouble: Trouble,
}

impl SignalFeed {
    pub fn new(nats: Arc<Nats>, partition: u16, position: Position) -> SignalFeed {
        SignalFeed {
            batches_subject: nats.subject(&Lane::Batches.name(partition)),
            outlines_subject: nats.subject(&Lane::Outlines.name(partition)),
            deltas_subject: nats.subject(&Lane::Deltas.name(partition)),
            events_subject: nats.subject(&Lane::Events.name(partition)),
            nats,
            partition,
            position,
            puller: None,
            delivered: 0,
            after_gap: None,
            trouble: Trouble::default(),
        }
    }

    async fn open(&mut self) -> Result<Puller> {
        let stream = self.nats.stream(Store::Signals(self.partition)).await?;
        let info = stream.cached_info();
        let stream_created = Time::from_nanos(info.created.unix_timestamp_nanos() as i64);
        if stream_created != self.position.stream_created || info.state.last_sequence < self.position.sequence {
            let sequence = info.state.first_sequence.saturating_sub(1);
            self.position = Position { stream_created, sequence, rewound: true, ..self.position };
        }
        // An existing consumer cannot be moved; if there is none, there is nothing to delete.
        let name = detector_name(self.partition);
        let _ = stream.delete_consumer(&name).await;
        let deliver_policy = DeliverPolicy::ByStartSequence { start_sequence: self.position.sequence + 1 };
        let config =
            Config { durable_name: Some(name), ack_policy: AckPolicy::None, deliver_policy, ..Config::default() };
        self.delivered = 0;
        Puller::new(&self.nats, stream, config).await
    }

    pub async fn next(&mut self) -> Fed {
        match self.try_next().await {
            Ok(fed) => fed,
            Err(error) => {
                self.trouble.endure(&format!("the Signals of partition {}", self.partition), error).await;
                Fed::Interrupted
            }
        }
    }

    fn take(&mut self, message: Delivered) -> Fed {
        self.position.sequence = message.stream_sequence;
        if self.position.rewound && message.stored_at <= self.position.stored_at {
            return Fed::ReadBefore;
        }
        self.position.rewound = false;
        self.position.stored_at = message.stored_at;
        match message.subject.as_str() {
            subject if subject == self.batches_subject => Fed::Batches(message.payload),
            subject if subject == self.outlines_subject => Fed::Outlines(message.payload),
            subject if subject == self.deltas_subject => Fed::Delta(message.payload),
            subject if subject == self.events_subject => Fed::Events(message.payload),
            _ => Fed::Batch(message.payload),
        }
    }

    async fn try_next(&mut self) -> Result<Fed> {
        if let Some(message) = self.after_gap.take() {
            return Ok(self.take(message));
        }
        let mut puller = match self.puller.take() {
            Some(puller) => puller,
            None => self.open().await?,
        };
        let fed = match puller.next().await? {
            Pulled::Idle(time) => Fed::Idle(time),
            Pulled::Message(message) => {
                self.delivered += 1;
                let in_order =
                    message.consumer_sequence == self.delivered && message.stream_sequence > self.position.sequence;
                ensure!(in_order, "a message went missing on the way");
                match message.stream_sequence - self.position.sequence - 1 {
                    0 => self.take(message),
                    lost => {
                        self.after_gap = Some(message);
                        Fed::Lost(lost)
                    }
                }
            }
        };
        self.puller = Some(puller);
        self.trouble.end();
        Ok(fed)
    }
}
