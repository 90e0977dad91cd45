//! Which series it is, and what it measures.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::{number_text, seconds_text};
use crate::signal::{clip, words};

words!(Means {
    #[default]
    Unknown = "unknown",
    Requests = "requests",
    Failures = "failures",
    Latency = "latency",
    Availability = "availability",
    Cpu = "cpu",
    Memory = "memory",
    Disk = "disk",
    Connections = "connections",
    Queue = "queue",
    Restarts = "restarts",
    /// Threads, goroutines and open files.
    Handles = "handles",
    /// Lost packets and round trips.
    Network = "network",
    /// Bytes and packets moved.
    Traffic = "traffic",
    /// A timestamp, a setting or an exporter's account of itself.
    Nothing = "nothing",
});

impl Means {
    /// Whether it can fill up and run out.
    pub fn is_store(self) -> bool {
        matches!(self, Means::Memory | Means::Disk | Means::Connections | Means::Queue | Means::Handles)
    }

    /// Whether users meet it.
    pub fn is_symptom(self) -> bool {
        matches!(self, Means::Failures | Means::Latency | Means::Availability)
    }
}

words!(Form {
    #[default]
    Amount = "amount",
    /// Of a limit, which is 1 or 100.
    Share = "share",
    /// A running total, even if it is sent as a gauge.
    Total = "total",
    /// How much passes, as through a disk. It cannot run out.
    Flow = "flow",
    /// What an amount may or should reach.
    Limit = "limit",
});

words!(
    /// What a series is good for.
    Purpose {
        #[default]
        Judged = "judged",
        /// A runtime's or a server's internals, which explain a fault and never are one.
        Evidence = "evidence",
        /// It counts the requests that its service serves, and is judged with those.
        Served = "served",
        /// It is of the calls that its service makes, so it tells of others.
        Calls = "calls",
    }
);

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Measure {
    pub means: Means,
    pub form: Form,
    pub purpose: Purpose,
    /// Less of it is worse, as with free memory.
    pub falls: bool,
    /// Only the words of its name say so.
    pub is_guess: bool,
    /// A prober measures it from outside, so it shows that something is wrong and not where.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_probed: bool,
    /// One of its units in seconds, bytes, cores or wholes, if that is known.
    pub scale: Option<f32>,
}

impl Measure {
    /// No user feels a smaller rise, in seconds.
    pub const LEAST_DELAY: f64 = 0.1;

    /// Slowness can become how a service is, but not at five times the usual, or a second more.
    pub fn is_lasting_harm(times_usual: f64, added_seconds: f64) -> bool {
        times_usual >= 5.0 || added_seconds >= 1.0
    }

    /// Whether a rise is what users suffer.
    pub fn is_harm(&self) -> bool {
        matches!(self.means, Means::Failures | Means::Latency)
    }

    pub fn can_run_out(&self) -> bool {
        self.means.is_store() && self.form != Form::Flow
    }

    /// Whether it says that something is up, or how many are.
    pub fn is_a_flag(&self) -> bool {
        self.means == Means::Availability && self.form == Form::Amount
    }

    /// A value for people: with its unit, where that is known.
    pub fn text(&self, value: f64) -> String {
        match (self.means, self.form, self.scale.map(|scale| value * f64::from(scale))) {
            (_, Form::Share, Some(share)) => format!("{}%", number_text(100.0 * share)),
            (Means::Latency, _, Some(seconds)) => seconds_text(seconds),
            _ => number_text(value),
        }
    }

    /// The least change that is worth anyone's attention, in its own units.
    pub fn least_change(&self) -> Option<f64> {
        let least = match (self.means, self.form) {
            (Means::Failures | Means::Availability, Form::Share) => 0.02,
            (_, Form::Share) => 0.2,
            (Means::Latency, _) => Measure::LEAST_DELAY,
            (Means::Cpu, _) => 0.25,
            (Means::Memory | Means::Disk, _) => 128.0 * 1024.0 * 1024.0,
            (Means::Connections | Means::Queue | Means::Handles, _) => 100.0,
            _ => return None,
        };
        Some(least / f64::from(self.scale?))
    }
}

words!(
    /// How a series' points become one number each.
    #[derive(PartialOrd, Ord)]
    Statistic { #[default] Level = "level", Rate = "rate", Mean = "mean", P95 = "p95" }
);

/// In order of their keys.
pub type Labels = Box<[(Box<str>, Box<str>)]>;

/// It is shown as `name{key=value} a second on INSTANCE`. That text is for people, and is never read back.
///
/// Its parts are shared among series, each behind a pointer of one word.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct SeriesKey {
    pub metric: Arc<String>,
    pub attributes: Arc<Labels>,
    pub statistic: Statistic,
    /// Empty unless the service names its instances.
    pub instance: Arc<String>,
}

impl SeriesKey {
    /// With no attributes and no instance, and read as a level.
    pub fn of(metric: &str) -> SeriesKey {
        SeriesKey { metric: Arc::new(metric.into()), ..SeriesKey::default() }
    }

    /// As a rule names it: whichever instance reports it, and however it is read.
    pub fn name(&self) -> String {
        let mut pairs: Vec<String> = self.attributes.iter().map(|(key, value)| format!("{key}={value}")).collect();
        pairs.sort();
        match pairs.join(",") {
            all if all.is_empty() => self.metric.to_string(),
            all if all.len() <= 200 => format!("{}{{{all}}}", self.metric),
            all => format!("{}{{{}…{:08x}}}", self.metric, clip(&all, 190), xxh3_64(all.as_bytes()) as u32),
        }
    }
}

impl fmt::Display for SeriesKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let statistic = match self.statistic {
            Statistic::Level => "",
            Statistic::Rate => " a second",
            Statistic::Mean => " (mean)",
            Statistic::P95 => " (p95)",
        };
        let on = if self.instance.is_empty() { "" } else { " on " };
        write!(f, "{}{statistic}{on}{}", self.name(), self.instance)
    }
}
