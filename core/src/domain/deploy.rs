//! A deploy, and the verdict on it.

use anyhow::ensure;
use serde::{Deserialize, Serialize};

use super::incident::service_fields;
use super::{Draft, EventData, FieldError, one_line};
use crate::signal::{Kind, Place, Redactor, ServiceId, Signal, Time, words};

words!(DeployVerdict { #[default] Pending = "pending", Pass = "pass", Fail = "fail", Unknown = "unknown" });

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Deploy {
    #[serde(flatten, with = "service_fields")]
    #[schemars(with = "service_fields::Fields")]
    pub service: ServiceId,
    pub version: String,
    /// The version that it is compared with. Empty if that has no name.
    pub previous: String,
    pub verdict: DeployVerdict,
    /// What the verdict rests on, or what it waits for.
    pub measured: String,
    /// What else it was announced or seen as.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub aliases: Vec<String>,
    /// Absent while no such deploy is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub began_at: Option<Time>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub judged_at: Option<Time>,
}

impl Deploy {
    pub fn is_called(&self, name: &str) -> bool {
        self.version == name || self.aliases.iter().any(|alias| alias == name)
    }

    /// The same when the same Signals are read again.
    pub fn id(&self) -> String {
        format!("deploy:{}:{}:{}", self.service, self.version, self.began_at.unwrap_or_default().nanos())
    }

    pub fn judged(&self) -> Draft {
        let Deploy { service, version, previous, verdict, measured, .. } = self.clone();
        Draft { incident: None, service, data: EventData::DeployJudged { version, previous, verdict, measured } }
    }
}

/// A deploy that a pipeline announces.
#[derive(Debug, Clone, Default, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Mark {
    pub service: String,
    pub version: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub environment: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub cluster: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub namespace: String,
}

impl Mark {
    pub const SOURCE: &str = "mark";
    /// As long as a version that telemetry names may be.
    pub const MAX_VERSION_BYTES: usize = 80;
    const MAX_NAME_BYTES: usize = 256;

    /// Reads and redacts one. An error names the field at fault.
    pub fn read(bytes: &[u8], redactor: &Redactor) -> anyhow::Result<Mark> {
        let mut mark: Mark = crate::signal::from_json(bytes, redactor)?;
        for (field, text, most) in [
            ("service", &mut mark.service, Self::MAX_NAME_BYTES),
            ("version", &mut mark.version, Self::MAX_VERSION_BYTES),
            ("environment", &mut mark.environment, Self::MAX_NAME_BYTES),
            ("cluster", &mut mark.cluster, Self::MAX_NAME_BYTES),
            ("namespace", &mut mark.namespace, Self::MAX_NAME_BYTES),
        ] {
            let line = one_line(field, text, most)?;
            let is_required = matches!(field, "service" | "version");
            ensure!(!(is_required && line.is_empty()), FieldError::Empty { field });
            *text = if field == "version" { redactor.text(line) } else { redactor.identifier(line) }.into();
        }
        Ok(mark)
    }

    pub fn service_id(&self) -> ServiceId {
        ServiceId::new(&self.service, Place::new(&self.environment, &self.cluster, &self.namespace))
    }

    pub fn signal(&self, place: &Place) -> Signal {
        let signal = Signal::new(Kind::Change, Mark::SOURCE).body(format!("version {} is announced", self.version));
        let signal = signal.attribute("version", self.version.as_str()).located(place);
        Signal { service: self.service.clone(), name: "deploy".into(), ..signal }
    }
}
