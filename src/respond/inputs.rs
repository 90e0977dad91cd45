//! What comes to the loop from outside it.

use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{PAUSED, Responder};
use crate::domain::{Deploy, Draft, EventData, Finding, IncidentId, Injection, Rating, Silence, ToolCall};
use crate::incident::{Case, Refusal};
use crate::signal::{Redactor, Time, clip};

/// As long as the bus could bring a message again.
const REMEMBER_DELIVERY: Duration = Duration::from_secs(86_400);
const REMEMBER_EXTERNAL_ID: Duration = Duration::from_secs(30 * 86_400);

#[derive(Debug, Clone)]
pub enum Input {
    Findings(Vec<Finding>),
    Judged(Deploy),
    /// `delivery` names the message that brought it, so that a redelivery is ignored.
    Inject {
        injection: Injection,
        delivery: Option<String>,
    },
    /// An Event that changes nothing else.
    Record(EventData),
    Order(Order, Request),
    Silence(Silence),
    Call(ToolCall),
    /// A follower's place in the log.
    Mark(&'static str, i64),
    /// Several, in one transaction, so that the queue sees them all before it picks.
    Together(Vec<Input>),
}

/// What a person asks for.
#[derive(Debug, Clone, Copy)]
pub enum Order {
    Approve(IncidentId),
    Deny(IncidentId),
    Acknowledge(IncidentId),
    Close(IncidentId),
    Retry(IncidentId),
    Pause,
    Resume,
    Rate(IncidentId, Rating),
    Forget(IncidentId),
    RotateKey,
    RemoveSilence(u64),
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Request {
    pub by: String,
    pub note: String,
    /// For an approval: the action that the person saw.
    pub action_hash: Option<String>,
    pub rating: Option<Rating>,
}

impl Request {
    const MAX_NAME_BYTES: usize = 128;
    const MAX_NOTE_BYTES: usize = 1000;

    /// The name is kept even if it is an address: naming who decided is the log's purpose.
    pub fn fit_for_log(self, redactor: &Redactor) -> Request {
        let by = Some(clip(self.by.trim(), Self::MAX_NAME_BYTES)).filter(|by| !by.is_empty()).unwrap_or("admin").into();
        let note = clip(&redactor.text(&self.note), Self::MAX_NOTE_BYTES).into();
        Request { by, note, ..self }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum Reply {
    Done,
    Incident(IncidentId),
    Key(String),
    Silence(Silence),
    NotOpen(IncidentId),
    NoSilence(u64),
    Refused(Refusal),
}

impl Responder {
    pub(super) fn take(&mut self, input: &Input, now: Time) -> Result<Reply> {
        match input {
            Input::Findings(findings) => {
                for finding in findings {
                    let id = finding.id();
                    if self.seen(&id)?.is_none() {
                        self.notes.seen.insert(id, (now + REMEMBER_DELIVERY, None));
                        self.board.triage(finding, now);
                    }
                }
            }
            Input::Judged(deploy) => {
                if self.seen(&deploy.id())?.is_none() {
                    self.notes.seen.insert(deploy.id(), (now + REMEMBER_DELIVERY, None));
                    self.board.tell(deploy.judged());
                }
            }
            Input::Inject { injection, delivery } => return self.inject(injection, delivery.as_ref(), now),
            Input::Record(data) => self.board.tell(Draft::general(data.clone())),
            Input::Order(order, request) => return self.take_order(*order, request, now),
            Input::Silence(silence) => {
                let too_many = || Reply::Refused(Refusal::TooManySilences);
                return Ok(self.board.add_silence(silence, now).map_or_else(too_many, Reply::Silence));
            }
            Input::Call(call) => {
                let id = call.incident.unwrap_or_else(|| self.board.inject(&call.as_injection(), now));
                return Ok(self.on_open(id, now, |case| case.take_call(call)));
            }
            Input::Mark(name, value) => self.notes.marks.push((name.to_string(), *value)),
            Input::Together(inputs) => {
                for input in inputs {
                    self.take(input, now)?;
                }
            }
        }
        Ok(Reply::Done)
    }

    fn seen(&self, id: &str) -> Result<Option<Option<IncidentId>>> {
        match self.notes.seen.get(id) {
            Some((_, incident)) => Ok(Some(*incident)),
            None => self.store.seen(id),
        }
    }

    fn inject(&mut self, injection: &Injection, delivery: Option<&String>, now: Time) -> Result<Reply> {
        let external = injection.id.as_ref().map(|id| (format!("id:{id}"), now + REMEMBER_EXTERNAL_ID));
        let name = external.or_else(|| delivery.map(|delivery| (delivery.clone(), now + REMEMBER_DELIVERY)));
        if let Some((name, _)) = &name
            && let Some(Some(earlier)) = self.seen(name)?
        {
            return Ok(Reply::Incident(earlier));
        }
        let id = self.board.inject(injection, now);
        self.notes.seen.extend(name.map(|(name, forget_at)| (name, (forget_at, Some(id)))));
        Ok(Reply::Incident(id))
    }

    fn take_order(&mut self, order: Order, request: &Request, now: Time) -> Result<Reply> {
        let Request { by, note, action_hash, .. } = request;
        Ok(match order {
            Order::Approve(id) => self.on_open(id, now, |case| case.answer(true, by, note, action_hash.as_deref())),
            Order::Deny(id) => self.on_open(id, now, |case| case.answer(false, by, note, action_hash.as_deref())),
            Order::Acknowledge(id) => self.on_open(id, now, |case| {
                case.acknowledge(by, note);
                Ok(())
            }),
            Order::Close(id) => self.on_open(id, now, |case| case.close(by, note)),
            Order::Retry(id) => self.on_open(id, now, |case| case.retry(by, note)),
            Order::Rate(id, _) if self.store.incident(id)?.is_some_and(|it| it.attempts.is_empty()) => {
                Reply::Refused(Refusal::NothingToRate(id))
            }
            Order::Rate(id, rating) => self.on_any(id, now, |case| {
                case.rating = Some(rating);
                case.tell(EventData::IncidentRated { rating, by: by.clone(), note: note.clone() });
            })?,
            Order::Forget(id) => self.on_any(id, now, |case| {
                case.forgotten = true;
                case.tell(EventData::IncidentForgotten { by: by.clone(), note: note.clone() });
            })?,
            Order::Pause => self.set_paused(true, EventData::Paused { by: by.clone(), note: note.clone() }, now),
            Order::Resume => self.set_paused(false, EventData::Resumed { by: by.clone(), note: note.clone() }, now),
            Order::RemoveSilence(id) => {
                self.board.remove_silence(id, by, note).map_or(Reply::NoSilence(id), Reply::Silence)
            }
            Order::RotateKey => Reply::Key(self.store.rotate_key(by, note, now)?),
        })
    }

    fn on_open(&mut self, id: IncidentId, now: Time, change: impl FnOnce(&mut Case) -> Result<(), Refusal>) -> Reply {
        let _span = self.span_of(id).entered();
        self.board
            .update(id, now, change)
            .map_or(Reply::NotOpen(id), |done| done.map_or_else(Reply::Refused, |()| Reply::Incident(id)))
    }

    fn on_any(&mut self, id: IncidentId, now: Time, change: impl Fn(&mut Case)) -> Result<Reply> {
        Ok(if self.amend(id, now, change)? { Reply::Incident(id) } else { Reply::NotOpen(id) })
    }

    fn set_paused(&mut self, paused: bool, event: EventData, now: Time) -> Reply {
        if std::mem::replace(&mut self.paused, paused) != paused {
            self.notes.marks.push((PAUSED.into(), paused.into()));
            self.board.tell(Draft::general(event));
        }
        for id in self.board.ids(|incident| incident.state.is_held_by_pause() && !paused) {
            self.board.update(id, now, |case| {
                case.queue_again();
                case.tell_change("queued again after the pause".into());
            });
        }
        Reply::Done
    }
}
