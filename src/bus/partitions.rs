//! Publishes to the partitions' streams.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use async_nats::jetstream::message::PublishMessage;
use bytes::Bytes;
use futures_util::future::try_join_all;
use tokio::time::timeout;

use super::backlog::{Backlog, Load};
use super::nats::down;
use super::streams::{Lane, Store, signal_subject};
use super::{Nats, Unavailable, feed};
use crate::signal::{Batcher, Kind, Sealed, partition_of};
use crate::system::cluster::CLUSTER_SERVICE;
use crate::system::outlines;

/// Shorter than the ten seconds after which most senders give up.
const REFUSE_AFTER: Duration = Duration::from_secs(7);
const WAIT_FOR_CONSUMER: Duration = Duration::from_secs(1);
/// Senders that were refused are likely to hold back for this long.
const SENDERS_PAUSE: Duration = Duration::from_secs(10);

/// The part of a request that goes to one partition.
#[derive(Default)]
struct Share {
    messages: Vec<(String, PublishMessage)>,
    /// For each message, its number of Signals.
    signals: Vec<usize>,
    load: Load,
}

impl Share {
    fn add(&mut self, subject: String, id: Option<String>, payload: Bytes, signals: usize) {
        self.load = self.load.plus(Load { messages: 1, bytes: payload.len() as u64 });
        let mut message = PublishMessage::build().payload(payload);
        if let Some(id) = id {
            message = message.message_id(id);
        }
        self.messages.push((subject, message));
        self.signals.push(signals);
    }
}

/// The batches of a request that travel in one message.
struct Group<'a> {
    partition: u16,
    /// Where the first of them stands in the request.
    first: usize,
    batches: Vec<&'a Sealed>,
    bytes: usize,
}

/// Each partition's batches stay in their order.
fn group(batches: &[Sealed], partitions: u16, max_bytes: usize) -> Vec<Group<'_>> {
    let mut groups = Vec::<Group>::new();
    for (index, batch) in batches.iter().enumerate() {
        let partition = partition_of(&batch.service, partitions);
        let bytes = batch.joined_len();
        match groups.iter_mut().rfind(|group| group.partition == partition) {
            Some(open) if open.bytes + bytes <= max_bytes => {
                open.batches.push(batch);
                open.bytes += bytes;
            }
            _ => groups.push(Group { partition, first: index, batches: vec![batch], bytes }),
        }
    }
    groups
}

impl Nats {
    pub fn partitions(&self) -> u16 {
        self.settings.partitions
    }

    /// Whether NATS is there, and has as many partitions as the settings say.
    pub fn is_ready(&self) -> bool {
        self.is_connected() && self.agreed.load(Relaxed)
    }

    pub fn has_lately_refused(&self) -> bool {
        self.refused_at.lock().is_ok_and(|at| at.is_some_and(|at| at.elapsed() < SENDERS_PAUSE))
    }

    pub(super) async fn store(&self, id: Option<u128>, batches: &[Sealed]) -> Result<usize, Unavailable> {
        let stored = timeout(REFUSE_AFTER, self.try_store(id, batches)).await;
        let stored = stored.unwrap_or_else(|_| Err(down("NATS did not answer")));
        if stored.is_err() {
            *self.refused_at.lock().unwrap_or_else(PoisonError::into_inner) = Some(Instant::now());
        }
        stored
    }

    async fn try_store(&self, id: Option<u128>, batches: &[Sealed]) -> Result<usize, Unavailable> {
        if !self.is_ready() {
            self.check_partitions().await.map_err(down)?;
        }
        let mut shares = self.divide(id, batches);
        let unmeasured: Vec<u16> = shares.keys().copied().filter(|it| self.backlog(*it).take_turn()).collect();
        if !unmeasured.is_empty() {
            try_join_all(unmeasured.into_iter().map(|partition| self.measure_backlog(partition))).await?;
        }
        if !shares.iter().all(|(partition, share)| self.backlog(*partition).admit(share.load)) {
            return Err(Unavailable::Backlog);
        }
        // To join futures costs as much as a small request's publishing.
        if shares.len() == 1
            && let Some((partition, share)) = shares.pop_first()
        {
            return self.publish_share(partition, share).await;
        }
        let publishing = shares.into_iter().map(|(partition, share)| self.publish_share(partition, share));
        Ok(try_join_all(publishing).await?.into_iter().sum())
    }

    /// A request is divided in the same way on every node, so that its repeat is known for one.
    fn divide(&self, id: Option<u128>, batches: &[Sealed]) -> BTreeMap<u16, Share> {
        let mut shares = BTreeMap::<u16, Share>::new();
        let of_clusters = partition_of(CLUSTER_SERVICE, self.partitions());
        let max_bytes = self.max_message_bytes().min(Batcher::DEFAULT_MESSAGE_BYTES);
        for Group { partition, first, batches, .. } in group(batches, self.partitions(), max_bytes) {
            let signals = batches.iter().map(|batch| batch.signals).sum();
            let share = shares.entry(partition).or_default();
            if let [batch] = batches[..] {
                let subject = signal_subject(&self.settings.prefix, batch, partition);
                share.add(subject, id.map(|id| format!("{id:x}.{first}")), batch.bytes.clone(), signals);
            } else {
                let subject = self.subject(&Lane::Batches.name(partition));
                share.add(subject, id.map(|id| format!("{id:x}.b{first}")), Sealed::join(&batches), signals);
            }
        }
        for (index, batch) in batches.iter().enumerate() {
            if batch.kind == Kind::Event && partition_of(&batch.service, self.partitions()) != of_clusters {
                let subject = self.subject(&Lane::Events.name(of_clusters));
                let id = id.map(|id| format!("{id:x}.e{index}"));
                shares.entry(of_clusters).or_default().add(subject, id, batch.bytes.clone(), 0);
            }
        }
        for (index, (partition, payload)) in outlines(batches, self.partitions(), max_bytes).into_iter().enumerate() {
            let subject = self.subject(&Lane::Outlines.name(partition));
            shares.entry(partition).or_default().add(subject, id.map(|id| format!("{id:x}.o{index}")), payload, 0);
        }
        shares
    }

    /// Returns the number of Signals that were repeats.
    async fn publish_share(&self, partition: u16, share: Share) -> Result<usize, Unavailable> {
        let repeats = self.publish(Store::Signals(partition), share.messages).await?;
        Ok(share.signals.into_iter().zip(repeats).filter(|(_, repeat)| *repeat).map(|(signals, _)| signals).sum())
    }

    fn backlog(&self, partition: u16) -> MutexGuard<'_, Backlog> {
        self.backlogs[usize::from(partition)].lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn measure_backlog(&self, partition: u16) -> Result<(), Unavailable> {
        let stream = self.stream(Store::Signals(partition)).await.map_err(down)?;
        let consumer = timeout(WAIT_FOR_CONSUMER, stream.consumer_info(feed::detector_name(partition))).await;
        let pending = consumer.ok().and_then(Result::ok).map(|consumer| consumer.num_pending);
        let state = &stream.cached_info().state;
        let stored = Load { messages: state.messages, bytes: state.bytes };
        self.backlog(partition).measure(stored, state.last_sequence, pending);
        Ok(())
    }

    /// From a detector to a partition. No backlog refuses it, or two detectors could wait for each other.
    pub async fn send(&self, lane: Lane, partition: u16, payload: Bytes) -> Result<(), Unavailable> {
        let message = (self.subject(&lane.name(partition)), PublishMessage::build().payload(payload));
        self.publish(Store::Signals(partition), vec![message]).await.map(drop)
    }
}
