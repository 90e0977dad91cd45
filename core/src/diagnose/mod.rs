//! From evidence to ranked suspects, with reasons. No I/O.
//!
//! Where requests suffer, the harm is followed to where it begins. Beside that, every series, span table and log
//! template finds its own change point and becomes a [`Lead`], whose strength is weight (cause or symptom?) ×
//! sureness (beyond its noise?) × size (by how much?).
//! Symptoms that a callee explains are discounted, and each service's strongest leads are added.

mod cluster;
mod connections;
mod flow;
mod focus;
mod leak;
mod logs;
mod metrics;
mod missing;
mod notes;
mod origin;
mod placement;
mod ranking;
mod spans;
mod statistics;
mod timeline;
mod trouble;
mod window;

use std::collections::BTreeMap;
use std::panic::{UnwindSafe, catch_unwind};
use std::time::Duration;

use crate::detect::Detector;
use crate::domain::{Clue, Diagnosis, Evidence, Finding, Graph, Origin, Spans, Suspect};
use crate::signal::{Place, Time};
pub use focus::focus;
use timeline::Timeline;
use window::Window;

/// The earliest onset considered, in seconds before the trouble was noticed.
const LOOK_BACK: i64 = 600;
/// Later data is used, if there is any: two points of a slow metric.
pub const LOOK_AHEAD: Duration = Duration::from_secs(120);
/// Fewer points or buckets than this say nothing of noise.
const MIN_BASELINE: usize = 3;
/// A share of a scale that is as good as nothing.
const ZERO: f64 = 0.02;
/// A count has fallen away once it has lost this share.
const LOST: f64 = 0.5;

#[derive(Debug, Clone)]
struct Lead {
    service: String,
    /// Leads of one source say the same thing, so only the strongest counts.
    source: String,
    strength: f64,
    /// Trouble in a callee could have caused it.
    inherited: bool,
    clue: Clue,
}

impl Lead {
    fn resting_on(mut self, sender: &str, spans: &Spans) -> Lead {
        self.clue.seen_in = if sender == self.service { String::new() } else { sender.into() };
        self.clue.spans = Some(spans.clone());
        self
    }
}

/// A bug here must neither stop detection and runbooks, nor pass for a finding that all is well.
pub fn diagnose(evidence: &Evidence, at: Time) -> Diagnosis {
    unless_it_breaks(at, || rank_suspects(evidence, &Window::of(evidence, at)).0)
}

/// For harm that has lasted since it was noticed `at`. It has suspects only if the harm has left the service that
/// was `blamed`, and begins elsewhere now.
pub fn diagnose_again(evidence: &Evidence, at: Time, blamed: &str, now: Time) -> Diagnosis {
    unless_it_breaks(at, || {
        let Some(window) = Window::of(evidence, at).moved_to(now) else { return Vec::new() };
        let (suspects, shares) = rank_suspects(evidence, &window);
        if shares.is_empty() || shares.contains_key(blamed) { Vec::new() } else { suspects }
    })
}

fn unless_it_breaks(at: Time, rank: impl FnOnce() -> Vec<Suspect> + UnwindSafe) -> Diagnosis {
    let suspects = catch_unwind(rank);
    Diagnosis { at, failed: suspects.is_err(), suspects: suspects.unwrap_or_default(), missing_partitions: Vec::new() }
}

/// With each service's share of the harm.
fn rank_suspects(evidence: &Evidence, window: &Window) -> (Vec<Suspect>, BTreeMap<String, f64>) {
    let timeline = Timeline::new(evidence, window);
    let mut leads = Vec::new();
    let graph = Graph::new(&evidence.calls);
    let mut shares = origin::shares(&timeline, window, &graph, &mut leads);
    metrics::leads(&evidence.series, window, &mut leads);
    if shares.is_empty() {
        shares = flow::shares(evidence, window, &graph, &mut leads);
    }
    spans::leads(&timeline, &mut leads);
    logs::leads(&timeline, &mut leads);
    missing::leads(&timeline, &mut leads);
    let mut suspects = ranking::rank(leads, &shares, evidence, window);
    leak::blame_changes(&mut suspects, evidence, window.at);
    connections::blame_hoarder(&mut suspects, evidence, window.at);
    place(&mut suspects, evidence, window);
    (suspects, shares)
}

/// Notes the node or the zone to which a service's harm is confined. A node that several share is the cause.
fn place(suspects: &mut Vec<Suspect>, evidence: &Evidence, window: &Window) {
    let node = placement::troubled_site(evidence, window, |instance| &instance.node);
    let zone =
        if node.is_none() { placement::troubled_site(evidence, window, |instance| &instance.zone) } else { None };
    for suspect in suspects.iter_mut() {
        let name = |site: &Option<placement::Site>| {
            site.as_ref().filter(|site| site.services.contains(suspect.service.as_str())).map(|site| site.name.into())
        };
        (suspect.only.node, suspect.only.zone) = (name(&node), name(&zone));
    }
    if let Some(suspect) = node.and_then(|node| placement::node_suspect(&node, window)) {
        focus::lead_with(suspects, suspect);
    }
}

/// Finds what new anomalies are likeliest due to, so that their incident is named after that. Only copying the
/// evidence needs the detector.
pub struct Naming(Vec<(Place, Time, Evidence)>);

fn needs_a_name(finding: &Finding) -> bool {
    finding.condition.origin == Origin::Anomaly && finding.is_new
}

impl Naming {
    /// Anomalies are given out together every few seconds, so a storm of them is no storm of diagnoses.
    pub fn of(detector: &Detector, findings: &[Finding]) -> Naming {
        let mut latest = BTreeMap::<&Place, Time>::new();
        for finding in findings.iter().filter(|finding| needs_a_name(finding)) {
            let time = latest.entry(&finding.condition.service.place).or_default();
            *time = finding.time.max(*time);
        }
        Naming(latest.into_iter().map(|(place, at)| (place.clone(), at, detector.evidence(place, None))).collect())
    }

    pub fn name(self, findings: &mut [Finding]) {
        for (place, at, evidence) in self.0 {
            let first = diagnose(&evidence, at).suspects.into_iter().next().map(Box::new);
            for finding in findings.iter_mut().filter(|it| needs_a_name(it) && it.condition.service.place == place) {
                finding.suspect.clone_from(&first);
            }
        }
    }
}

#[cfg(test)]
mod tests;
