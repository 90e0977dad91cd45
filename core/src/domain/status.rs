//! Whether data is arriving, and why a rule did or did not fire.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::signal::{Place, ServiceId, Time, words};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default)]
pub struct DetectorStatus {
    /// Detection has seen everything that was received before this.
    pub seen_until: Time,
    /// When each source was last heard.
    pub sources: BTreeMap<String, Time>,
    /// By name; past [`DetectorStatus::MAX_SERVICES`], those heard last.
    pub services: Vec<ServiceStatus>,
    pub services_left_out: usize,
    pub rules: Vec<RuleStatus>,
    pub budgets: Vec<BudgetStatus>,
    /// By name; one for each place in which its service runs.
    pub objectives: Vec<ObjectiveStatus>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct ObjectiveStatus {
    pub name: String,
    pub service: ServiceId,
    /// The share of requests that should be good.
    pub objective: f64,
    #[serde(with = "humantime_serde")]
    #[schemars(with = "String")]
    pub period: std::time::Duration,
    /// From when `requests` and `bad` count. Absent until a request has come.
    pub since: Option<Time>,
    pub requests: f64,
    pub bad: f64,
    /// 1 if none of the budget is spent, and negative once it is overspent.
    pub budget_left: Option<f64>,
    /// In the last hour, as a multiple of the rate that would just spend the budget.
    pub burn_rate: f64,
    pub is_burning: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct ServiceStatus {
    pub service: ServiceId,
    /// When each kind of Signal was last received.
    pub heard: BTreeMap<String, Time>,
    pub series: usize,
    /// The series that have too few samples to be judged.
    pub warming_up: usize,
    /// Its Signals leave out part of their place, and fit each of these, so they join none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ambiguous_between: Vec<Place>,
    /// How many seconds a steady sender's times are ahead of Sentinel's; negative if they are behind.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub clock_offset: Option<i64>,
}

words!(
    /// `Pending` is past the level, but not yet for long enough. `Silent` had data, and has none now.
    #[derive(PartialOrd, Ord)]
    RuleState {
        #[default]
        NoData = "no_data",
        Silent = "silent",
        Healthy = "healthy",
        Pending = "pending",
        Firing = "firing",
    }
);

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct RuleStatus {
    pub name: String,
    /// In words: `above 0.9 for 1m`, or `3 in 1m`.
    pub threshold: String,
    pub state: RuleState,
    /// The nearest to firing first, and at most [`RuleStatus::MAX_VALUES`]. Empty for a rule that counts and has
    /// had no match.
    pub values: Vec<RuleValue>,
    /// Set when the state is `NoData`.
    pub why_no_data: Option<NoData>,
}

/// Where a rule stands on one series or group.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct RuleValue {
    pub service: ServiceId,
    /// The series, or the group of a rule that counts.
    pub series: String,
    pub state: RuleState,
    /// The last sample, or the matches in the window.
    pub value: f64,
    /// How far past the threshold it is; negative on the healthy side.
    pub excess: f64,
    pub heard: Time,
}

/// From the furthest from having data to the nearest.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(tag = "reason", rename_all = "snake_case")]
pub enum NoData {
    /// `wanted` is the metric's name, or the kind of Signal.
    NeverSeen {
        wanted: String,
        nearest: Option<String>,
    },
    OtherServices {
        seen_on: String,
    },
    Filtered {
        seen_on: String,
    },
    OneSample,
}

impl fmt::Display for NoData {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            NoData::NeverSeen { wanted, nearest: None } => write!(f, "no {wanted} has been seen"),
            NoData::NeverSeen { wanted, nearest: Some(nearest) } => {
                write!(f, "no {wanted} has been seen; the nearest name is {nearest}")
            }
            NoData::OtherServices { seen_on } => write!(f, "{seen_on} sends it, but `services` leaves that out"),
            NoData::Filtered { seen_on } => {
                write!(f, "{seen_on} has sent it, but nothing recent passes `where` and `source`")
            }
            NoData::OneSample => f.write_str("a rate or a distribution needs a second sample"),
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct BudgetStatus {
    pub name: String,
    pub used: usize,
    pub limit: usize,
}

impl RuleStatus {
    pub const MAX_VALUES: usize = 5;

    /// Orders and bounds the values, and lets the gravest set the state.
    pub fn settle(&mut self) {
        self.values.sort_by(|a, b| b.state.cmp(&a.state).then(b.excess.total_cmp(&a.excess)));
        self.values.truncate(Self::MAX_VALUES);
        self.state = self.values.first().map_or(self.state, |first| first.state);
        if self.state != RuleState::NoData {
            self.why_no_data = None;
        }
    }
}

impl DetectorStatus {
    pub const MAX_SERVICES: usize = 500;

    /// Adds another partition's. The budgets and their limits add up.
    pub fn merge(&mut self, other: DetectorStatus) {
        let both = [self.seen_until, other.seen_until];
        self.seen_until = both.into_iter().filter(|time| !time.is_unset()).min().unwrap_or_default();
        keep_latest(&mut self.sources, other.sources);
        for service in other.services {
            let Some(known) = self.services.iter_mut().find(|known| known.service == service.service) else {
                self.services.push(service);
                continue;
            };
            keep_latest(&mut known.heard, service.heard);
            known.series += service.series;
            known.warming_up += service.warming_up;
        }
        self.services_left_out += other.services_left_out;
        self.bound_services();
        for rule in other.rules {
            let Some(known) = self.rules.iter_mut().find(|known| known.name == rule.name) else {
                self.rules.push(rule);
                continue;
            };
            known.state = known.state.max(rule.state);
            known.values.extend(rule.values);
            known.why_no_data = known.why_no_data.take().max(rule.why_no_data);
            known.settle();
        }
        self.add_objectives(other.objectives);
        for budget in other.budgets {
            let Some(known) = self.budgets.iter_mut().find(|known| known.name == budget.name) else {
                self.budgets.push(budget);
                continue;
            };
            known.used += budget.used;
            known.limit = known.limit.saturating_add(budget.limit);
        }
    }

    /// One that has counted nothing stands only for an objective of which nothing else is known.
    pub fn add_objectives(&mut self, more: impl IntoIterator<Item = ObjectiveStatus>) {
        self.objectives.extend(more);
        self.objectives.sort_by_cached_key(|it| (it.name.clone(), it.since.is_none(), it.service.clone()));
        self.objectives.dedup_by(|later, first| later.name == first.name && later.since.is_none());
    }

    pub fn bound_services(&mut self) {
        self.services.sort_by_cached_key(|status| Reverse(status.heard.values().max().copied()));
        self.services_left_out += self.services.len().saturating_sub(Self::MAX_SERVICES);
        self.services.truncate(Self::MAX_SERVICES);
        self.services.sort_by(|a, b| a.service.cmp(&b.service));
    }
}

fn keep_latest(times: &mut BTreeMap<String, Time>, others: BTreeMap<String, Time>) {
    for (name, time) in others {
        let known = times.entry(name).or_default();
        *known = time.max(*known);
    }
}
