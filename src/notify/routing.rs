//! Which changes a destination hears of.

use super::NotifySettings;
use super::settings::Kind;
use super::view::{Handling, IncidentView, Topic};
use crate::domain::{EventData, Severity};

pub struct Route<'a> {
    pub kind: Kind,
    pub settings: &'a NotifySettings,
    /// Whether the incident that this one has followed is among the destination's.
    pub covers_leader: bool,
}

impl Route<'_> {
    /// What to tell of an incident's Event, if anything. `told` is whether the destination knows it to be open.
    pub fn news(&self, topic: Topic, before: &IncidentView, after: &IncidentView, told: bool) -> Option<Topic> {
        let topic = match topic {
            Topic::Raised if after.handling == Handling::Resolved => return None,
            // It grew, or spread, into this destination's concern.
            // Or it no longer follows another.
            Topic::Raised if !told && !self.is_concerned(before) && self.is_concerned(after) => {
                match after.pending.as_ref().and_then(Topic::of) {
                    Some(pending) if self.leaves_out(Topic::Opened) => pending,
                    _ => Topic::Opened,
                }
            }
            Topic::Raised if after.is_overdue && !before.is_overdue => Topic::Overdue,
            Topic::Raised if after.followers > before.followers => Topic::Spread,
            Topic::Raised if after.severity <= before.severity => return None,
            Topic::Diagnosed if told && before.blamed.is_some() && before.blamed != after.blamed => Topic::CauseChanged,
            // Only an escalation tells that a flapping incident is open again.
            Topic::Escalated if before.handling == Handling::Resolved && self.leaves_out(Topic::Escalated) => {
                Topic::Opened
            }
            Topic::Acknowledged if before.handling == Handling::Acknowledged => return None,
            topic => topic,
        };
        let is_graver = after.severity > before.severity;
        let pages = after.severity == Severity::Critical || after.handling == Handling::NeedsPerson || after.is_overdue;
        let is_wanted = match (self.kind, topic) {
            (Kind::PagerDuty, Topic::Acknowledged | Topic::Resolved) => told,
            (Kind::PagerDuty, _) if after.handling == Handling::Resolved => false,
            (Kind::PagerDuty, Topic::Opened | Topic::Raised) if self.settings.events.is_none() => pages,
            (Kind::PagerDuty, Topic::Spread) if self.settings.events.is_none() => pages && is_graver,
            // An alert of low urgency wakes nobody until a graver trigger comes for it.
            (Kind::PagerDuty, _) if told && is_graver => true,
            _ => self.wants(topic),
        };
        (is_wanted && (told || self.is_concerned(after))).then_some(topic)
    }

    pub fn wants(&self, topic: Topic) -> bool {
        let is_detail =
            matches!(topic, Topic::Diagnosed | Topic::ActionFinished | Topic::ActionUndone | Topic::VerifyFinished);
        match (&self.settings.events, self.kind) {
            // Who wants escalations wants to hear of an incident that waits in vain for one.
            (Some(events), _) if topic == Topic::Overdue => {
                events.contains(&topic) || events.contains(&Topic::Escalated)
            }
            (Some(events), _) if topic == Topic::CauseChanged => {
                events.contains(&topic) || events.contains(&Topic::Diagnosed)
            }
            (Some(events), _) => events.contains(&topic),
            (None, Kind::PagerDuty) => {
                matches!(topic, Topic::ApprovalRequested | Topic::Escalated | Topic::Overdue | Topic::CauseChanged)
            }
            // In a thread, the details disturb nobody.
            (None, Kind::Slack) if self.settings.token.is_some() => true,
            (None, _) => !is_detail,
        }
    }

    fn leaves_out(&self, topic: Topic) -> bool {
        self.settings.events.as_ref().is_some_and(|events| !events.contains(&topic))
    }

    /// A program is told of everything. People who hear of a cause are spared its symptoms, but not a question
    /// that waits for them in a chat.
    fn is_concerned(&self, view: &IncidentView) -> bool {
        let is_heard_anyway = match self.kind {
            Kind::Webhook => true,
            Kind::PagerDuty => false,
            _ => matches!(view.pending, Some(EventData::ApprovalRequested { .. })),
        };
        let is_spared = view.follows.is_some() && self.covers_leader && !is_heard_anyway;
        self.settings.covers(view) && !is_spared
    }
}

impl NotifySettings {
    pub(super) fn covers(&self, view: &IncidentView) -> bool {
        let place = &view.service.place;
        view.services.iter().chain([&view.service.name]).any(|name| self.services.admits(name))
            && self.environments.admits(&place.environment)
            && self.clusters.admits(&place.cluster)
            && self.namespaces.admits(&place.namespace)
            && self.min_severity.is_none_or(|least| view.severity >= least)
    }
}
