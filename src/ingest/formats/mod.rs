//! What each source's bytes mean, as Signals. Live receivers and file inputs share these.

pub mod alertmanager;
mod change;
pub mod documents;
mod error;
pub mod github;
pub mod gitlab;
pub mod kubernetes;
pub mod logs;
pub mod mentions;
pub mod otlp;
mod pick;
pub mod prometheus;
pub mod repositories;
pub mod slack;
pub mod slack_export;
mod subjects;
pub mod surrogates;
pub mod teams;
mod timestamps;
pub mod transcript;

pub use error::PayloadError;

#[cfg(test)]
mod fuzzing;
