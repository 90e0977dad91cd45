//! What detection tells the responder.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Blame, Cause, Suspect};
use crate::signal::{Place, ServiceId, Time, words};

words!(
    #[derive(PartialOrd, Ord)]
    Severity { Low = "low", #[default] Medium = "medium", High = "high", Critical = "critical" }
);

words!(
    /// What raised the alarm.
    #[derive(PartialOrd, Ord)]
    Origin { #[default] Rule = "rule", Alert = "alert", Anomaly = "anomaly", Injection = "injection", Review = "review" }
);

impl Origin {
    /// A condition that nothing has told of for this long is gone with its series or its service. Rules and detectors
    /// tell again every minute, and a weekend should pass first. An alert's sender may repeat only every few days.
    pub fn unreported_after(self) -> Duration {
        Duration::from_secs(86_400 * if self == Origin::Alert { 7 } else { 3 })
    }
}

/// One thing that can be wrong, and that verification can look at again.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Condition {
    pub origin: Origin,
    /// The name of the rule, the alert or the built-in detector.
    pub rule: String,
    pub service: ServiceId,
    /// The values of the rule's `by`. Each group has its own incident.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub group: String,
    /// Which series, template or alert, within the group.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub series: String,
}

impl Condition {
    /// The rule of an objective that burns its budget.
    pub const BURN: &str = "slo-burn";

    /// A user's rule of that name has no group, or one of the form `key=value`.
    pub fn is_a_burn(&self) -> bool {
        self.origin == Origin::Rule && self.rule == Condition::BURN && super::is_plain_name(&self.group)
    }

    /// Whether the two would be in one incident.
    pub fn is_grouped_with(&self, other: &Condition) -> bool {
        (self.origin, &self.rule, &self.service, &self.group)
            == (other.origin, &other.rule, &other.service, &other.group)
    }
}

words!(
    /// Why a condition no longer fires.
    Ending {
        #[default]
        Recovered = "recovered",
        /// Nothing reports it any more, which shows no health.
        Unreported = "unreported",
    }
);

/// A condition began, still holds, or cleared.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub condition: Condition,
    pub firing: bool,
    pub time: Time,
    /// When the oldest Signal that it rests on was received.
    pub since: Time,
    pub severity: Severity,
    pub summary: String,
    /// The same in a few words, for a title. Empty if the summary is short.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub brief: String,
    #[serde(with = "humantime_serde")]
    pub cooldown: Duration,
    /// How far from normal an anomaly is; it orders the services of a cascade.
    #[serde(default)]
    pub score: f64,
    /// Services on the same call paths, whose anomalies belong to the same incident.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub related: Vec<String>,
    /// For an anomaly: this is the first word of it, and not a reminder.
    #[serde(default)]
    pub is_new: bool,
    /// For an anomaly: users suffer it, or will as soon as they come.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_harm: bool,
    /// For a fault of a cluster or a failed deploy, which is a cause itself and no symptom.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seen_cause: Option<Cause>,
    /// What diagnosis made of a new anomaly.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub suspect: Option<Box<Suspect>>,
    #[serde(default)]
    pub ending: Ending,
    /// When it clears: another series of its group that still fires. An incident lists only so many.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub still_firing: Option<String>,
    /// The vaguer places that mean this service, and no other.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub aliases: Vec<Place>,
    /// For a rule or an alert: the services that this one depends on, the nearest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub dependencies: Vec<ServiceId>,
}

impl Finding {
    pub fn new(condition: Condition, firing: bool, time: Time, cooldown: Duration) -> Finding {
        Finding {
            condition,
            firing,
            time,
            since: time,
            severity: Severity::default(),
            summary: String::new(),
            cooldown,
            score: 0.0,
            related: Vec::new(),
            is_new: false,
            is_harm: false,
            brief: String::new(),
            seen_cause: None,
            suspect: None,
            ending: Ending::Recovered,
            still_firing: None,
            aliases: Vec::new(),
            dependencies: Vec::new(),
        }
    }

    pub fn blame(&self) -> Option<Blame> {
        self.suspect.as_deref().map(Suspect::blame)
    }

    /// Word of the series that still fires, in place of this one.
    pub fn successor(&self) -> Option<Finding> {
        let series = self.still_firing.clone()?;
        let summary = format!("{series} still fires");
        let condition = Condition { series, ..self.condition.clone() };
        Some(Finding { condition, summary, firing: true, still_firing: None, ..self.clone() })
    }

    /// The same when the same Signals are read again.
    pub fn id(&self) -> String {
        let Condition { origin, rule, service, group, series } = &self.condition;
        let firing = self.firing;
        let time = self.time.nanos();
        let name = &service.name;
        let Place { environment, cluster, namespace } = &service.place;
        let identity =
            format!("{origin}\0{rule}\0{name}\0{environment}\0{group}\0{series}\0{firing}\0{time}{cluster}{namespace}");
        format!("{:032x}", xxhash_rust::xxh3::xxh3_128(identity.as_bytes()))
    }
}
