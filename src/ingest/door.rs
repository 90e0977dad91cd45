//! What every live source goes through: redaction, the bus, and the counts.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, PoisonError, RwLock};

use tokio_util::sync::CancellationToken;

use super::formats::mentions;
use super::throttle::Throttle;
use crate::bus::{Bus, Report, Unavailable, persist};
use crate::clock;
use crate::counters::Counters;
use crate::domain::Catalog;
use crate::signal::{Batcher, Redactor, Sealed, Signal, clip};

const MAX_KNOWN_SERVICES: usize = 10_000;

pub struct Door {
    bus: Bus,
    pub redactor: Arc<Redactor>,
    pub counters: Arc<Counters>,
    /// Declared or heard from, so that chat can be linked to them.
    services: RwLock<BTreeSet<String>>,
    throttle: Mutex<Throttle>,
}

/// The same parts give the same id, and the bus drops a batch whose id it has seen.
pub fn delivery_id(parts: &[&[u8]]) -> u128 {
    parts.iter().fold(0, |id: u128, part| id.rotate_left(29) ^ xxhash_rust::xxh3::xxh3_128(part))
}

impl Door {
    pub fn new(bus: Bus, redactor: Arc<Redactor>, counters: Arc<Counters>, catalog: &Catalog) -> Door {
        Door {
            bus,
            redactor,
            counters,
            services: RwLock::new(catalog.keys().cloned().collect()),
            throttle: Mutex::default(),
        }
    }

    /// For a source that stores patiently: until NATS has said how large a message may be, it could make a batch
    /// that no later try would get in. Returns false if told to stop first.
    pub async fn until_open(&self, stop: &CancellationToken) -> bool {
        persist(|| async { if self.bus.is_ready() { Ok(()) } else { Err(()) } }, stop).await
    }

    pub fn check_room(&self) -> Result<(), Unavailable> {
        self.bus.check_room()
    }

    pub fn batcher(&self) -> Batcher<'_> {
        Batcher::new(&self.redactor, clock::now(), self.bus.max_message_bytes())
    }

    pub fn seal(&self, signals: &[Signal]) -> Vec<Sealed> {
        let mut batcher = self.batcher();
        for signal in signals {
            batcher.push_signal(signal);
        }
        batcher.finish()
    }

    pub fn link_chat(&self, signals: &mut [Signal]) {
        mentions::link(signals, &self.services.read().unwrap_or_else(PoisonError::into_inner));
    }

    /// Success means stored.
    pub async fn store(&self, id: Option<u128>, batches: &[Sealed]) -> Result<(), Unavailable> {
        if batches.is_empty() {
            return Ok(());
        }
        let repeats = self.bus.store(id, batches).await?;
        self.counters.received.inc_by((batches.iter().map(|batch| batch.signals).sum::<usize>() - repeats) as u64);
        if repeats > 0 {
            self.counters.dropped("duplicate", repeats as u64);
        }
        for batch in batches {
            self.remember(&batch.service);
        }
        Ok(())
    }

    /// For a source that has no sender to retry for it. Returns false if told to stop before it could store.
    pub async fn store_patiently(&self, batches: &[Sealed], stop: &CancellationToken) -> bool {
        // A try that timed out may have been stored. The batches hold their time, so the id is theirs alone.
        let id = Some(delivery_id(&batches.iter().map(|batch| &batch.bytes[..]).collect::<Vec<_>>()));
        persist(|| self.store(id, batches), stop).await
    }

    /// Lets chat be linked to a service.
    pub fn remember(&self, service: &str) {
        let is_new =
            self.services.read().is_ok_and(|known| known.len() < MAX_KNOWN_SERVICES && !known.contains(service));
        if is_new {
            self.services.write().unwrap_or_else(PoisonError::into_inner).insert(service.into());
        }
    }

    /// For a message that has no sender to answer.
    pub fn reject_unanswered(&self, source: &'static str, reason: &str) {
        self.reject(source, "malformed", reason);
    }

    /// Counts input that cannot be read, and has it recorded. Returns the reason, fit to be shown.
    pub fn reject(&self, source: &'static str, kind: &'static str, reason: &str) -> String {
        self.counters.dropped(kind, 1);
        let reason = clip(&self.redactor.text(reason), 400).to_string();
        if let Some(suppressed) =
            self.throttle.lock().unwrap_or_else(PoisonError::into_inner).admit(source, clock::now())
        {
            tracing::warn!(source, "input rejected: {reason:?}");
            let bus = self.bus.clone();
            let report = Report::Rejected { source: source.into(), reason: reason.clone(), suppressed };
            tokio::spawn(async move { bus.report(&report).await });
        }
        reason
    }
}
