//! With several partitions: joins the traces that fall to this one, and sends their sums to each service's own.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio_util::sync::CancellationToken;

use crate::bus::{Lane, Nats, persist};
use crate::clock;
use crate::signal::{Batch, Time};
use crate::system::{Joiner, no_outlines};

/// A joiner knows no time but that in its stream, so a quiet stream is sent the time.
const TELL_TIME_EVERY: Duration = Duration::from_secs(1);

pub struct Joining {
    nats: Arc<Nats>,
    partition: u16,
    pub joiner: Joiner,
    told_at: Instant,
}

impl Joining {
    pub fn new(nats: Arc<Nats>, partition: u16, joiner: Joiner) -> Joining {
        Joining { joiner: joiner.placed(partition, nats.partitions()), nats, partition, told_at: Instant::now() }
    }

    /// Returns when the outlines were received, or `None` if told to stop before their sums were stored.
    pub async fn take(&mut self, message: &[u8], stop: &CancellationToken) -> Result<Option<Time>> {
        let mut deltas = Vec::new();
        let mut received = Time::UNSET;
        for outlines in Batch::all_in(message)? {
            received = outlines.received;
            self.joiner.observe(&outlines, &mut deltas);
        }
        for (partition, delta) in deltas {
            let payload = bytes::Bytes::from(rmp_serde::to_vec_named(&delta)?);
            if !persist(|| self.nats.send(Lane::Deltas, partition, payload.clone()), stop).await {
                return Ok(None);
            }
        }
        Ok(Some(received))
    }

    pub async fn tell_time(&mut self) {
        if self.told_at.elapsed() >= TELL_TIME_EVERY {
            // The next one makes up for one that fails.
            let _ = self.nats.send(Lane::Outlines, self.partition, no_outlines(clock::now())).await;
            self.told_at = Instant::now();
        }
    }
}
