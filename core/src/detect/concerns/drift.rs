//! What runs is not what is declared.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Question;
use super::raised::{ConcernReport, Raised};
use crate::detect::Reporter;
use crate::domain::{About, Reading, Severity, Standing};
use crate::signal::{Record, Time, clip};

pub const GAUGE: &str = "sentinel.drift";
/// How often the gauge is sent. Drift must last as long, since a manifest and its object seldom change together.
const PACE: Duration = Duration::from_secs(10);
const SILENT_AFTER: Duration = Duration::from_secs(30);
/// With no gauge for this long, nothing is declared of the service any more.
const GONE_AFTER: Duration = Duration::from_secs(1800);

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Drift {
    heard: Time,
    is_adrift: bool,
    /// When the gauge took its value.
    from: Time,
    changed_at: Time,
    fields: String,
    differences: String,
    pub raised: Option<Raised>,
}

impl Drift {
    pub fn observe(&mut self, record: &Record, received: Time) {
        let Some(is_adrift) = record.value.map(|value| value > 0.0) else { return };
        if is_adrift != self.is_adrift || self.heard.is_unset() {
            self.is_adrift = is_adrift;
            self.from = received;
        }
        self.heard = received;
        if is_adrift {
            let text = |key: &str| clip(&record.attributes.text(key).unwrap_or_default(), 500).to_string();
            let changed_at = text("changed_at").parse::<Time>().ok().filter(|time| !time.is_unset());
            self.changed_at = changed_at.map_or(self.from, |time| time.min(self.from));
            self.fields = text("fields");
            self.differences = text("differences");
        }
    }

    pub fn judge(&mut self, reporter: &mut Reporter) {
        if !self.is_adrift {
            Raised::clear(&mut self.raised, reporter);
        } else if reporter.now.since(self.from) >= PACE {
            let fields = self.fields.split(',').map(str::trim).filter(|field| !field.is_empty()).map(String::from);
            let what = if self.differences.is_empty() { &self.fields } else { &self.differences };
            let report = ConcernReport {
                about: About::Drift { fields: fields.collect() },
                summary: format!("it is not as declared: {what}"),
                severity: Severity::High,
                since: self.changed_at,
                seen_at: self.heard,
            };
            Raised::raise(&mut self.raised, report, reporter);
        }
    }

    /// Returns whether it can be forgotten.
    pub fn expire(&mut self, reporter: &mut Reporter) -> bool {
        let is_gone = reporter.now.since(self.heard) > GONE_AFTER;
        if is_gone {
            Raised::clear(&mut self.raised, reporter);
        }
        is_gone
    }

    pub fn read(&self, question: &Question) -> Reading {
        let check = question.check;
        let silent = question.now.since(self.heard) > SILENT_AFTER;
        let last_sample = Some(self.heard).filter(|heard| *heard > check.since);
        let standing = if self.is_adrift && !silent {
            Standing::Firing
        } else if !self.is_adrift && self.heard > check.fault_at {
            Standing::Clear
        } else {
            Standing::Unknown
        };
        Reading {
            standing,
            value: Some(f64::from(u8::from(self.is_adrift))),
            last_sample,
            healthy_since: (last_sample.is_some() && !self.is_adrift).then(|| self.from.max(check.since)),
            silent,
            ..Reading::blank(question.condition, PACE)
        }
    }
}
