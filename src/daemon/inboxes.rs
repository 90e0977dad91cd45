//! Brings Findings and injections from the bus to the loop. Each leaves its queue only once committed.

use std::time::Instant;

use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::{Shared, cascades};
use crate::bus::{Inbox, Letter, Queue, Report, persist};
use crate::domain::{EventData, Injection};
use crate::respond::{Detection, Input, Mailbox};

const MAX_GATHERED: usize = 512;

pub struct Forwarder {
    pub inbox: Inbox,
    pub queue: Queue,
    pub shared: Shared,
    pub mailbox: Mailbox,
    pub detection: Detection,
}

/// What cannot be read is recorded and set aside: it would be no more readable the next time.
fn read(queue: Queue, letter: &Letter, shared: &Shared) -> Option<Input> {
    let input = if queue.holds_injections() {
        Injection::read(&letter.payload, &shared.redactor)
            .map(|injection| Input::Inject { injection, delivery: Some(letter.id.clone()) })
    } else {
        serde_json::from_slice(&letter.payload).map_err(anyhow::Error::from).map(|report| match report {
            Report::Findings(findings) => Input::Findings(findings),
            Report::Judged(deploy) => Input::Judged(deploy),
            Report::Rejected { source, reason, suppressed } => {
                Input::Record(EventData::InputRejected { source, reason, suppressed })
            }
            Report::Reloaded { ok, details } => Input::Record(EventData::SettingsReloaded { ok, details }),
        })
    };
    input.map_err(|error| shared.door.reject_unanswered(queue.name(), &error.to_string())).ok()
}

impl Forwarder {
    /// `caught_up` is dropped once all that waited at the start is in the loop's queue.
    pub async fn run(mut self, caught_up: oneshot::Sender<()>, stop: CancellationToken) {
        let mut caught_up = Some(caught_up);
        loop {
            let was_stopping = stop.is_cancelled();
            let letters = self.gather(&stop).await;
            let mut inputs: Vec<_> = letters.iter().filter_map(|it| read(self.queue, it, &self.shared)).collect();
            if self.queue == Queue::Anomalies && !inputs.is_empty() {
                inputs = self.as_cascades(inputs).await;
            }
            if !inputs.is_empty() && !persist(|| self.mailbox.send(Input::Together(inputs.clone())), &stop).await {
                return;
            }
            // JetStream keeps what is left; the embedded bus keeps only Signals.
            let is_done = was_stopping && (letters.is_empty() || self.shared.bus.nats().is_some());
            for letter in letters {
                self.inbox.done(letter).await;
            }
            if self.inbox.caught_up {
                drop(caught_up.take());
            }
            if is_done {
                return;
            }
        }
    }

    async fn gather(&mut self, stop: &CancellationToken) -> Vec<Letter> {
        let mut letters = self.inbox.next().await;
        let began = Instant::now();
        while self.queue == Queue::Anomalies
            && (1..MAX_GATHERED).contains(&letters.len())
            && began.elapsed() < cascades::GATHER_FOR
            && !stop.is_cancelled()
        {
            letters.extend(self.inbox.next().await);
        }
        letters
    }

    async fn as_cascades(&self, inputs: Vec<Input>) -> Vec<Input> {
        let findings =
            |input: &Input| if let Input::Findings(findings) = input { findings.clone() } else { Vec::new() };
        let settings = self.shared.current.borrow().clone();
        match cascades::arrange(inputs.iter().flat_map(findings).collect(), &self.detection, &settings).await {
            Ok(arranged) => vec![Input::Findings(arranged)],
            Err(error) => {
                tracing::warn!("anomalies are taken as they came: {error:#}");
                inputs
            }
        }
    }
}
