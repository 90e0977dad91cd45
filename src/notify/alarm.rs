//! Tells a destination that the audit log cannot be written, and when it can again. Nothing here writes to the disk.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::sync::watch;

use super::Context;
use super::destination::{Delivery, Destination};
use super::message::Message;
use super::view::Topic;
use crate::signal::Time;

/// The checkpoint is left out if a failing disk takes longer.
const READ_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, PartialEq)]
struct Alarm {
    origin: String,
    reason: String,
    since: Time,
}

#[derive(Default)]
struct State {
    latest: Option<Alarm>,
    stands: bool,
    /// The last that each destination was told.
    told: BTreeMap<String, Option<(Topic, Alarm)>>,
}

/// It outlives the relays, so that a reload neither loses an alarm nor repeats it.
#[derive(Clone)]
pub struct AuditAlarms(watch::Sender<State>);

impl Default for AuditAlarms {
    fn default() -> AuditAlarms {
        AuditAlarms(watch::Sender::new(State::default()))
    }
}

impl AuditAlarms {
    /// `origin` names the audit log.
    pub fn raise(&self, origin: &str, reason: &str, since: Time) {
        self.0.send_modify(|state| {
            state.latest = Some(Alarm { origin: origin.into(), reason: reason.into(), since });
            state.stands = true;
        });
    }

    pub fn end(&self) {
        self.0.send_modify(|state| state.stands = false);
    }

    /// A new destination does not hear of an alarm that is over.
    fn join(&self, name: &str) {
        self.0.send_modify(|state| {
            let over = if state.stands { None } else { state.latest.clone() };
            state.told.entry(name.into()).or_insert(over.map(|alarm| (Topic::AuditRecovered, alarm)));
        });
    }

    fn due(&self, name: &str) -> Option<(Topic, Alarm)> {
        let state = self.0.borrow();
        let latest = state.latest.as_ref()?;
        match state.told.get(name)? {
            Some((Topic::AuditFailed, told)) => {
                (told != latest || !state.stands).then(|| (Topic::AuditRecovered, told.clone()))
            }
            Some((_, told)) if told == latest => None,
            _ => Some((Topic::AuditFailed, latest.clone())),
        }
    }

    fn mark_told(&self, name: &str, topic: Topic, alarm: Alarm) {
        self.0.send_modify(|state| {
            state.told.insert(name.into(), Some((topic, alarm)));
        });
    }
}

pub async fn relay(destination: &Destination, context: &Context) {
    let Destination { name, stop, .. } = destination;
    let mut changes = context.alarms.0.subscribe();
    context.alarms.join(name);
    while !stop.is_cancelled() {
        let Some((topic, alarm)) = context.alarms.due(name) else {
            let _ = stop.run_until_cancelled(changes.changed()).await;
            continue;
        };
        let reading = tokio::time::timeout(READ_TIMEOUT, context.reader.read(|reader| reader.checkpoint())).await;
        let note = reading.ok().and_then(Result::ok).unwrap_or_default();
        let message = Message::alarm(topic, &alarm.reason, alarm.since, &alarm.origin, &note);
        if !matches!(destination.deliver(&message, None).await, Delivery::Stopped) {
            context.alarms.mark_told(name, topic, alarm);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What a relay that starts now delivers.
    fn relayed(alarms: &AuditAlarms, name: &str) -> String {
        alarms.join(name);
        let mut sent = Vec::new();
        while let Some((topic, alarm)) = alarms.due(name) {
            sent.push(format!("{topic} {}", alarm.since.secs()));
            alarms.mark_told(name, topic, alarm);
        }
        sent.join(", ")
    }

    #[test]
    fn a_relay_that_starts_again_sends_what_is_owed_and_no_more() {
        let alarms = AuditAlarms::default();
        assert_eq!(relayed(&alarms, "down"), "");
        alarms.raise("log", "full", Time::from_secs(1));
        assert_eq!(relayed(&alarms, "up"), "audit.failed 1");
        assert_eq!(relayed(&alarms, "up"), "");
        alarms.end();
        assert_eq!(relayed(&alarms, "down"), "audit.failed 1, audit.recovered 1");
        assert_eq!(relayed(&alarms, "new"), "");
        alarms.raise("log", "full", Time::from_secs(2));
        assert_eq!(relayed(&alarms, "up"), "audit.recovered 1, audit.failed 2");
    }
}
