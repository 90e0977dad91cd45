//! Follows the audit log for one destination, and sends its messages: the gravest incident's first, and each
//! incident's in order.

use std::ops::ControlFlow;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use tokio::time::sleep;

use super::Context;
use super::backlog::Backlog;
use super::cursor::{Cursor, Notified};
use super::destination::{Delivery, Destination};
use super::message::Message;
use super::routing::Route;
use super::view::{Handling, IncidentView, Topic};
use crate::domain::{Event, EventData, IncidentId, Severity};
use crate::store::Entry;

const PAGE: u32 = 256;
/// For the disk, when the log cannot be read or the place cannot be saved.
const RETRY_AFTER: Duration = Duration::from_secs(2);
/// After a stop, how long further messages are begun.
const STOP_GRACE: Duration = Duration::from_secs(2);

struct Follower<'a> {
    destination: &'a Destination,
    context: &'a Context,
    path: PathBuf,
    place: Cursor,
    backlog: Backlog,
    is_saved: bool,
    stopping_since: Option<Instant>,
}

pub async fn run(destination: &Destination, context: &Context) {
    let Destination { name, stop, .. } = destination;
    let path = context.data_dir.join(format!("notify-{name}.state"));
    let end = *context.log_size.borrow();
    let place = loop {
        let path = path.clone();
        match context.reader.read(move |reader| Cursor::find(&path, reader, end)).await {
            Ok(place) => break place,
            Err(error) => tracing::warn!("notify.{name} cannot read the audit log: {error:#}"),
        }
        if stop.run_until_cancelled(sleep(RETRY_AFTER)).await.is_none() {
            return;
        }
    };
    let backlog = Backlog::from(place.mark());
    Follower { destination, context, path, place, backlog, is_saved: false, stopping_since: None }.follow().await;
}

impl Follower<'_> {
    /// Once told to stop, it makes one last pass.
    async fn follow(mut self) {
        let Destination { name, stop, .. } = self.destination;
        let mut log_size = self.context.log_size.clone();
        let mut was_failing = false;
        // Before the first message, which may wait for long: a kill must not make the destination new again.
        self.save();
        loop {
            let was_stopping = stop.is_cancelled();
            log_size.mark_unchanged();
            let passed = self.pass().await;
            self.save();
            self.show_lag();
            if was_stopping || matches!(passed, Ok(ControlFlow::Break(()))) {
                return;
            }
            if !was_failing && let Err(error) = &passed {
                tracing::warn!("notify.{name} cannot read the audit log: {error:#}");
            }
            was_failing = passed.is_err();
            tokio::select! {
                () = stop.cancelled() => {}
                () = sleep(RETRY_AFTER), if was_failing || !self.is_saved => {}
                Ok(()) = log_size.changed() => {}
            }
        }
    }

    /// It breaks off only for a stop.
    async fn pass(&mut self) -> Result<ControlFlow<()>> {
        loop {
            self.read_ahead().await?;
            self.is_saved &= self.place.cursor == self.backlog.oldest().cursor;
            self.place.move_to(self.backlog.oldest());
            let Some((incident, seq)) = self.backlog.next() else { return Ok(ControlFlow::Continue(())) };
            if self.is_out_of_time() {
                return Ok(ControlFlow::Break(()));
            }
            let (entries, checkpoint) =
                self.context.reader.read(move |reader| Ok((reader.entries(seq, 1)?, reader.checkpoint()?))).await?;
            let event =
                serde_json::from_slice(&entries.first().with_context(|| format!("entry {seq} is missing"))?.body)?;
            let delivery = self.tell(&event, &checkpoint).await?;
            if matches!(delivery, Some(Delivery::Stopped)) {
                return Ok(ControlFlow::Break(()));
            }
            self.backlog.remove(seq);
            self.place.ahead.insert(incident, seq);
            self.place.move_to(self.backlog.oldest());
            self.is_saved = false;
            if delivery.is_some() {
                self.save();
            }
        }
    }

    /// Takes what is new in the log into the backlog, so that a grave incident need not wait to be read.
    async fn read_ahead(&mut self) -> Result<()> {
        while self.backlog.unread().cursor < *self.context.log_size.borrow() && !self.backlog.is_full() {
            let from = self.backlog.unread().cursor;
            let entries = self.context.reader.read(move |reader| reader.entries(from, PAGE)).await?;
            ensure!(!entries.is_empty(), "entry {from} is missing");
            for entry in entries {
                match serde_json::from_slice::<Event>(&entry.body) {
                    Ok(event) if Topic::of(&event.draft.data).is_some() => {
                        let incident = event.draft.incident.unwrap_or_default();
                        if self.place.ahead.get(&incident).is_none_or(|last| *last < entry.seq) {
                            self.backlog.add(incident, self.severity_of(&event).await?);
                        }
                    }
                    Ok(_) => {}
                    Err(error) => {
                        tracing::error!("notify.{} passes over entry {}: {error}", self.destination.name, entry.seq)
                    }
                }
                self.backlog.pass(entry.seq, &entry.body);
            }
        }
        Ok(())
    }

    async fn severity_of(&self, event: &Event) -> Result<Severity> {
        let Some(id) = event.draft.incident else { return Ok(Severity::High) };
        match (&event.draft.data, self.backlog.severity_of(id)) {
            (EventData::IncidentOpened { severity, .. } | EventData::IncidentUpdated { severity, .. }, _) => {
                Ok(*severity)
            }
            (_, Some(known)) => Ok(known),
            (_, None) => Ok(self.view_before(id, event.seq).await?.severity),
        }
    }

    /// `None` if the Event is no news to this destination.
    async fn tell(&mut self, event: &Event, checkpoint: &str) -> Result<Option<Delivery>> {
        let Some(topic) = Topic::of(&event.draft.data) else { return Ok(None) };
        let destination = self.destination;
        let mut route = Route { kind: destination.kind, settings: &destination.settings, covers_leader: false };
        let Some(id) = event.draft.incident else {
            if !route.wants(topic) {
                return Ok(None);
            }
            let message = Message::general(topic, event, &self.place.origin, checkpoint);
            return Ok(Some(self.deliver(&message, None).await));
        };
        let before = self.view_before(id, event.seq).await?;
        let view = before.clone().after(event);
        if let Some(leader) = view.follows.or(before.follows) {
            route.covers_leader = destination.settings.covers(&self.view_before(leader, event.seq).await?);
        }
        let told = self.place.told.get(&id).filter(|told| told.opened_at == view.opened_at).cloned();
        let was_open = told.as_ref().is_some_and(|told| told.is_open);
        let thread = told.and_then(|told| told.thread);
        let mut delivery = None;
        if let Some(topic) = route.news(topic, &before, &view, was_open) {
            let message = Message::about(id, topic, event, &view, &self.place.origin, checkpoint);
            delivery = Some(self.deliver(&message, thread.as_deref()).await);
        }
        let is_open = view.handling != Handling::Resolved;
        let thread = match &delivery {
            Some(Delivery::Sent(thread)) => thread.clone(),
            None | Some(Delivery::Skipped) if was_open && !is_open => thread,
            _ => return Ok(delivery),
        };
        self.place.remember(id, Notified { opened_at: view.opened_at, is_open, thread });
        Ok(delivery)
    }

    async fn view_before(&self, id: IncidentId, seq: u64) -> Result<IncidentView> {
        let entries = self.context.reader.read(move |reader| reader.entries_of(id)).await?;
        let earlier = entries.iter().take_while(|entry| entry.seq < seq);
        let events = earlier.filter_map(Entry::event);
        Ok(events.fold(IncidentView::default(), |view, event| view.after(&event)))
    }

    /// Keeps the lag true for as long as the message waits.
    async fn deliver(&self, message: &Message, thread: Option<&str>) -> Delivery {
        let mut log_size = self.context.log_size.clone();
        let mut delivery = std::pin::pin!(self.destination.deliver(message, thread));
        loop {
            self.show_lag();
            tokio::select! {
                delivery = &mut delivery => return delivery,
                Ok(()) = log_size.changed() => {}
            }
        }
    }

    fn is_out_of_time(&mut self) -> bool {
        self.destination.stop.is_cancelled()
            && self.stopping_since.get_or_insert_with(Instant::now).elapsed() > STOP_GRACE
    }

    fn save(&mut self) {
        if !self.is_saved {
            self.is_saved = tokio::task::block_in_place(|| self.place.save(&self.path));
        }
    }

    fn show_lag(&self) {
        let size = *self.context.log_size.borrow();
        self.context.counters.set_notify_lag(&self.destination.name, size.saturating_sub(self.place.cursor));
    }
}
