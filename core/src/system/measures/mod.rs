//! What a metric means: by the settings, else by the table, else by a guess from its name.

mod guess;
mod table;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::LazyLock;

use foldhash::HashMap;
use serde::Deserialize;
use wildmatch::WildMatch;

use super::{Parts, Sender};
use crate::domain::{Form, Means, Measure, Purpose};
use crate::signal::Record;
pub use guess::guess;
use table::{FAMILIES, OF_WORKLOADS, ROWS, Row};

/// What Prometheus adds to a name of OpenTelemetry's, with what each unit is in seconds, bytes or wholes.
const UNITS: [(&str, &str, f32); 8] = [
    ("_seconds", "s", 1.0),
    ("_milliseconds", "ms", 1e-3),
    ("_ms", "ms", 1e-3),
    ("_microseconds", "us", 1e-6),
    ("_nanoseconds", "ns", 1e-9),
    ("_bytes", "By", 1.0),
    ("_ratio", "1", 1.0),
    ("_percent", "%", 0.01),
];

/// A `[metric.GLOB]`.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct MetricSettings {
    means: Means,
}

#[derive(Debug, Default)]
pub struct Measures {
    /// The longest pattern first, since it says most.
    declared: Vec<(WildMatch, Means)>,
}

/// The same for a name as OpenTelemetry spells it, and as Prometheus does.
pub(super) fn plain_name(name: &str) -> String {
    let name = name.to_ascii_lowercase().replace(['.', '-'], "_");
    let name = name.strip_suffix("_total").unwrap_or(&name);
    UNITS.iter().find_map(|(suffix, ..)| name.strip_suffix(suffix)).unwrap_or(name).into()
}

fn scale_of(record: &Record) -> Option<f32> {
    let name = record.name.strip_suffix("_total").unwrap_or(record.name);
    let stated = UNITS.iter().find(|(_, unit, _)| *unit == record.unit);
    stated.or_else(|| UNITS.iter().find(|(suffix, ..)| name.ends_with(suffix))).map(|(.., scale)| *scale)
}

fn known(record: &Record, sender: &Sender) -> Option<Measure> {
    static BY_NAME: LazyLock<HashMap<String, Vec<&Row>>> = LazyLock::new(|| {
        let mut by_name = HashMap::<_, Vec<_>>::default();
        for row in ROWS {
            row.names.split_whitespace().for_each(|name| by_name.entry(plain_name(name)).or_default().push(row));
        }
        by_name
    });
    let name = plain_name(record.name);
    let row = BY_NAME.get(&name).and_then(|rows| rows.iter().find(|row| row.admits(record)));
    let Some(row) = row else {
        if OF_WORKLOADS.split(' ').any(|start| name.starts_with(start)) {
            return Some(Measure { purpose: Purpose::Evidence, ..guess::of_series(record) });
        }
        let (_, means) =
            FAMILIES.iter().find(|(starts, _)| starts.split_whitespace().any(|it| name.starts_with(it)))?;
        return Some(Measure { means: *means, purpose: Purpose::Evidence, ..Measure::default() });
    };
    // An SDK reports its whole machine, whose other tenants are no fault of this service.
    if row.is_of_the_host && sender.is_an_sdk {
        return Some(Measure { purpose: Purpose::Evidence, ..Measure::default() });
    }
    Some(row.measure)
}

impl Measures {
    pub fn new(settings: &BTreeMap<String, MetricSettings>) -> Measures {
        let mut declared: Vec<_> = settings.iter().collect();
        declared.sort_by_key(|(pattern, _)| std::cmp::Reverse(pattern.len()));
        Measures { declared: declared.into_iter().map(|(pattern, it)| (WildMatch::new(pattern), it.means)).collect() }
    }

    pub fn of(&self, record: &Record, sender: &Sender) -> Measure {
        let declared = self.declared.iter().find(|(pattern, _)| pattern.matches(record.name));
        let mut measure = match declared {
            Some((_, means)) => guess::around(*means, record),
            None => known(record, sender).unwrap_or_else(|| guess::of_series(record)),
        };
        measure.scale = scale_of(record).or(measure.scale);
        let is_distribution = record.metric_type.is_distribution();
        let is_counted = !record.metric_type.is_level() || measure.form == Form::Total;
        // The quantiles of a summary come as gauges under its name.
        if !is_counted && measure.means == Means::Requests && record.attributes.get("quantile").is_some() {
            measure.means = Means::Latency;
        }
        if measure.purpose == Purpose::Served && !is_counted {
            measure.purpose = Purpose::Judged;
        }
        if matches!(measure.purpose, Purpose::Served | Purpose::Calls) && is_counted {
            measure.means = match (is_distribution, Parts::of(record).has_failed()) {
                (true, _) => Means::Latency,
                (false, true) => Means::Failures,
                (false, false) => measure.means,
            };
        }
        measure
    }
}
