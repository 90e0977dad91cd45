//! How other tasks reach the loop.

use std::time::Duration;

use tokio::sync::{mpsc, oneshot};

use super::{Input, Reply};

const CAPACITY: usize = 256;
const PATIENCE: Duration = Duration::from_secs(10);

/// An input, and where to say what came of it. If nobody listens any more, it is not taken.
pub type Envelope = (Input, oneshot::Sender<anyhow::Result<Reply>>);

#[derive(Debug, thiserror::Error)]
pub enum MailboxError {
    #[error("the responder is not running; it may be waiting for NATS, or stopping")]
    NotRunning,
    #[error("the audit log cannot be written: {0:#}")]
    NotCommitted(anyhow::Error),
}

#[derive(Clone)]
pub struct Mailbox(mpsc::Sender<Envelope>);

impl Mailbox {
    pub fn new() -> (Mailbox, mpsc::Receiver<Envelope>) {
        let (sender, receiver) = mpsc::channel(CAPACITY);
        (Mailbox(sender), receiver)
    }

    /// Success means committed.
    pub async fn send(&self, input: Input) -> Result<Reply, MailboxError> {
        let (answer, answered) = oneshot::channel();
        let exchange = async {
            self.0.send((input, answer)).await.ok()?;
            answered.await.ok()
        };
        let answer = tokio::time::timeout(PATIENCE, exchange).await.ok().flatten();
        answer.ok_or(MailboxError::NotRunning)?.map_err(MailboxError::NotCommitted)
    }
}
