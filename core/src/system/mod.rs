//! The watched system, as its telemetry shows it: services, their instances, requests, series and calls, each with
//! what is usual for it. It notes what departs from that. Whether a departure is a fault is for `detect` to say.

mod buckets;
mod budget;
mod cadence;
pub mod cluster;
mod crashes;
mod format1;
mod histograms;
mod instances;
mod measures;
mod metrics;
mod notes;
mod outline;
mod parts;
mod past;
mod presence;
mod requests;
mod sampler;
mod season;
mod series;
mod service;
pub mod setback;
mod shared_keys;
mod templates;
mod throughput;
mod traces;

pub use buckets::Buckets;
pub use budget::Budget;
pub use cadence::{Cadence, Firing};
pub use crashes::Crashes;
pub use histograms::{ClassicHistogram, Whole};
pub use instances::{REPORTED_BY, Sender};
pub use measures::{Measures, MetricSettings, guess};
pub use metrics::{AllSeries, Intake};
pub use notes::MAX_SERVICES_A_NOTE;
pub use outline::{Outline, no_outlines, outlines};
pub use parts::Parts;
pub use past::Past;
pub use requests::{Channel, Cohort, Harm, Meter, Requests, Source, Tally, Track, Trial};
pub use sampler::{Sampler, View, hash_attributes, series_id, series_label};
pub use series::{Series, Side};
pub use service::{Arrival, ServiceModel};
pub use shared_keys::SharedKeys;
pub use templates::{Template, write_template};
pub use throughput::{Fall, Throughput};
pub use traces::{Delta, Joiner, Traces};
