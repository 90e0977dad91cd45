//! The Signal, its batch and redaction. No I/O.
//!
//! A Signal has two forms. [`Record`] borrows from a batch's bytes and serves the hot path;
//! [`Signal`] owns its text and is what people read and write as JSON. Both reach the bus only
//! through a [`Batcher`], which redacts.

mod batch;
mod batcher;
#[cfg(test)]
mod fuzzing;
#[cfg(any(test, feature = "testing"))]
#[allow(clippy::unwrap_used)]
pub mod mutate;
mod origin;
mod owned;
mod partition;
mod place;
mod record;
mod redact;
mod time;
#[cfg(any(test, feature = "testing"))]
pub mod trials;
pub mod wire;
mod words;

use anyhow::{anyhow, ensure};

pub use batch::Batch;
pub use batcher::{Batcher, Sealed, cut};
pub use origin::{ServiceId, UNKNOWN_SERVICE};
pub use owned::Signal;
pub use partition::{partition_of, partition_of_key};
pub use place::{Place, PlacePart, Tier};
pub use record::{Age, Attribute, Attributes, Kind, Level, MetricType, Record, SpanKind, Value};
pub use redact::{Redactor, is_secret_name};
pub use time::{ParseTimeError, Time, UnknownZone, Zone};
pub use words::{UnknownWord, Words};

pub use crate::words;

/// The start of `text`, at most `max_bytes` long.
pub fn clip(text: &str, max_bytes: usize) -> &str {
    &text[..text.floor_char_boundary(max_bytes)]
}

pub fn without_bom(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes)
}

/// Reads JSON that someone typed. An error names the field, and is redacted, since it may quote the input.
pub fn from_json<T: serde::de::DeserializeOwned>(bytes: &[u8], redactor: &Redactor) -> anyhow::Result<T> {
    let redacted = |error: String| anyhow!("{}", clip(&redactor.text(&error), 400));
    let json: serde_json::Value =
        serde_json::from_slice(without_bom(bytes)).map_err(|error| redacted(format!("not JSON: {error}")))?;
    ensure!(json.is_object(), "expected a JSON object");
    serde_path_to_error::deserialize(json).map_err(|error| redacted(error.to_string()))
}
