//! Which changes a destination hears of.

use super::NotifySettings;
use super::settings::Kind;
use super::story::{Stage, Story, Topic};
use crate::domain::Severity;

pub struct Route<'a> {
    pub kind: Kind,
    pub settings: &'a NotifySettings,
}

impl Route<'_> {
    /// What to tell of an incident's Event, if anything. `told` is whether the destination knows it to be open.
    pub fn news(&self, topic: Topic, before: &Story, after: &Story, told: bool) -> Option<Topic> {
        let topic = match topic {
            Topic::Raised if after.stage == Stage::Resolved => return None,
            // It grew, or spread, into this destination's concern.
            Topic::Raised if !told && !self.covers(before) && self.covers(after) => {
                let pending = after.pending.as_ref().and_then(Topic::of);
                pending.filter(|_| self.leaves_out(Topic::Opened)).unwrap_or(Topic::Opened)
            }
            Topic::Raised if after.severity <= before.severity => return None,
            // Only an escalation tells that a flapping incident is open again.
            Topic::Escalated if before.stage == Stage::Resolved && self.leaves_out(Topic::Escalated) => Topic::Opened,
            Topic::Acknowledged if before.stage == Stage::Acknowledged => return None,
            topic => topic,
        };
        let is_wanted = match (self.kind, topic) {
            (Kind::PagerDuty, Topic::Acknowledged | Topic::Resolved) => told,
            (Kind::PagerDuty, _) if after.stage == Stage::Resolved => false,
            (Kind::PagerDuty, Topic::Opened | Topic::Raised) if self.settings.events.is_none() => {
                after.severity == Severity::Critical || after.stage == Stage::NeedsPerson
            }
            _ => self.wants(topic),
        };
        (is_wanted && (told || self.covers(after))).then_some(topic)
    }

    pub fn wants(&self, topic: Topic) -> bool {
        let is_detail =
            matches!(topic, Topic::Diagnosed | Topic::ActionFinished | Topic::ActionUndone | Topic::VerifyFinished);
        match (&self.settings.events, self.kind) {
            (Some(events), _) => events.contains(&topic),
            (None, Kind::PagerDuty) => matches!(topic, Topic::ApprovalRequested | Topic::Escalated),
            // In a thread, the details disturb nobody.
            (None, Kind::Slack) if self.settings.token.is_some() => true,
            (None, _) => !is_detail,
        }
    }

    fn leaves_out(&self, topic: Topic) -> bool {
        self.settings.events.as_ref().is_some_and(|events| !events.contains(&topic))
    }

    fn covers(&self, story: &Story) -> bool {
        let NotifySettings { services, environments, min_severity, .. } = self.settings;
        story.services.iter().chain([&story.service.name]).any(|name| services.admits(name))
            && environments.admits(&story.service.environment)
            && min_severity.is_none_or(|least| story.severity >= least)
    }
}
