//! The words that every later stage shares. No I/O, and no decisions.

mod action;
mod attack;
mod check;
mod cluster;
mod concern;
mod deploy;
mod diagnosis;
mod episode;
mod event;
mod evidence;
mod exhibit;
mod fault;
mod finding;
mod firewall;
mod forge;
mod format1;
mod graph;
mod harm;
mod incident;
mod measure;
mod objection;
mod overview;
mod plan;
mod reach;
mod reasoning;
mod runbook;
mod service;
mod silence;
mod state;
mod status;
mod text;
mod title;

pub use action::{Action, Basis, Effect, Guess, Proposal, Rejected, Risk, ToolResult, ToolSpec, Verdict};
pub use attack::Attack;
pub use check::{Check, CheckReply, Measured, Reading, Standing};
pub use cluster::*;
pub use concern::{About, Concern, ConcernKind, HttpRequest, Usage, Use, Version};
pub use deploy::{Deploy, DeployVerdict, Mark};
pub use diagnosis::{Blame, Cause, Clue, Diagnosis, Spans, Suspect, SuspectKind};
pub use episode::{Episode, EpisodeStep, Rating, Signature, TrackRecord, telling_words};
pub use event::{Draft, Event, EventData};
pub use evidence::{
    BUCKET, Bucket, Evidence, InstanceEvidence, LogEvidence, Note, SeriesEvidence, SpanEvidence, SpanRole, SpanSums,
    bucket_of, bucket_start,
};
pub use exhibit::{Exhibits, Plot};
pub use fault::{Certainty, ClusterEvidence, ClusterFault};
pub use finding::{Condition, Ending, Finding, Origin, Severity};
pub use firewall::*;
pub use forge::*;
pub use graph::Graph;
pub use harm::{HarmEvidence, Only, Scope, Symptom};
pub use incident::{
    Approval, Attempt, Incident, IncidentId, Injection, Observation, ParseIncidentIdError, Resolution, ResolvedBy,
    Verification, VerifyResult, Watched,
};
pub use measure::{Form, Labels, Means, Measure, Purpose, SeriesKey, Statistic};
pub use objection::Reason;
pub use overview::{InstanceOverview, MeasureOverview, MeasureState, RequestFigures, ServiceOverview};
pub use plan::{Declared, NoPlan, Plan};
pub use reach::Reach;
pub use reasoning::{Exchange, Opinion, Patch, Prediction, Role, ToolCall, Turn};
pub use runbook::Runbook;
pub use service::{Autonomy, Call, Catalog, Criticality, Service};
pub use silence::{NewSilence, Silence};
pub use state::{Pending, Phase, State};
pub use status::{
    BudgetStatus, DetectorStatus, NoData, ObjectiveStatus, RuleState, RuleStatus, RuleValue, ServiceStatus,
};
pub use text::{
    FieldError, Globs, Problems, Secret, counted, did_you_mean, duration_text, is_plain_name, nearest, number_text,
    one_line, seconds_text,
};
pub use title::{MAX_TITLE_CHARS, abridged};

use crate::signal::ServiceId;

/// The service that Events about Sentinel itself name.
pub fn own_service() -> ServiceId {
    ServiceId::named("sentinel")
}
