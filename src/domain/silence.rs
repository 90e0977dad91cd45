//! A time for which a person expects trouble.

use serde::{Deserialize, Serialize};

use crate::signal::Time;

/// While it lasts, what it covers opens no incident and gets no action. Its patterns take `*` and `?`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Silence {
    pub id: u64,
    pub service: String,
    pub environment: String,
    pub rule: String,
    pub from: Time,
    pub until: Time,
    pub by: String,
    pub note: String,
}

/// A request for a silence. An unknown field is refused, since a misspelt pattern would silence everything.
#[derive(Debug, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewSilence {
    #[serde(default = "everything")]
    pub service: String,
    #[serde(default = "everything")]
    pub environment: String,
    #[serde(default = "everything")]
    pub rule: String,
    /// By default, now.
    #[serde(default, skip_serializing_if = "Time::is_unset")]
    pub from: Time,
    pub until: Time,
    #[serde(default)]
    pub by: String,
    #[serde(default)]
    pub note: String,
}

fn everything() -> String {
    "*".into()
}

/// It gets its id when it is added.
impl From<NewSilence> for Silence {
    fn from(new: NewSilence) -> Silence {
        let NewSilence { service, environment, rule, from, until, by, note } = new;
        Silence { id: 0, service, environment, rule, from, until, by, note }
    }
}
