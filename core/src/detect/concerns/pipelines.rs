//! A doubtful change on its way to production.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Question;
use super::raised::{ConcernReport, Raised};
use super::reviews::{Reviewer, is_production, text};
use crate::domain::{About, Reading, Severity, number_text};
use crate::signal::{Batch, Level, Record, ServiceId, Time, clip};

const MAX_PIPELINES: usize = 1000;
const MAX_FAILED_JOBS: usize = 10;
const FORGET_AFTER: Duration = Duration::from_secs(6 * 3600);
const ENDS_WITHIN: Duration = Duration::from_secs(300);
const LEAST_COVERAGE_DROP: f64 = 2.0;
const MOST_FOR_A_REASON: f64 = 60.0;
const HIGH_RISK: u8 = 70;

/// A service's name, a repository and a pipeline's id.
type Key = (String, String, u64);

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
struct Pipeline {
    place: ServiceId,
    source: String,
    /// The workflow, where a repository has several.
    name: String,
    commit: String,
    heard: Time,
    is_running: bool,
    ended_at: Option<Time>,
    is_for_production: bool,
    coverage: Option<f64>,
    failed_jobs: BTreeSet<String>,
    raised: Option<Raised>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Pipelines {
    all: BTreeMap<Key, Pipeline>,
    /// By repository and workflow: the id and coverage of the last success on the default branch.
    baselines: BTreeMap<(String, String), (u64, f64)>,
}

fn list(record: &Record, key: &str) -> Vec<String> {
    record.attributes.text(key).and_then(|json| serde_json::from_str(&json).ok()).unwrap_or_default()
}

impl Pipeline {
    fn take_status(&mut self, record: &Record, now: Time) {
        let status = text(record, "status");
        self.is_running = matches!(status.as_str(), "pending" | "running");
        self.ended_at = matches!(status.as_str(), "cancelled" | "success" | "failure").then_some(now);
        self.is_for_production |= ["default_branch", "tag"].into_iter().any(|key| text(record, key) == "true")
            || list(record, "deploys_to").iter().any(|environment| is_production(environment));
        self.coverage = text(record, "coverage").parse::<f64>().ok().filter(|it| it.is_finite()).or(self.coverage);
        self.name = text(record, "pipeline.name");
        for job in list(record, "failed_jobs") {
            self.fail(&job);
        }
    }

    fn take_job(&mut self, record: &Record) {
        let job = text(record, "job");
        if record.level >= Level::Error {
            self.fail(&job);
        } else if text(record, "status") == "success" {
            self.failed_jobs.remove(&job);
        }
    }

    fn fail(&mut self, job: &str) {
        if self.failed_jobs.len() < MAX_FAILED_JOBS {
            self.failed_jobs.insert(clip(job, 200).into());
        }
    }

    /// Each with the risk that it adds.
    fn reasons(&self, baseline: Option<f64>, is_troubled: bool) -> Vec<(f64, String)> {
        let mut reasons = Vec::new();
        if let Some((before, after)) = baseline.zip(self.coverage).filter(|it| it.0 - it.1 >= LEAST_COVERAGE_DROP) {
            let words = format!("coverage fell from {}% to {}%", number_text(before), number_text(after));
            reasons.push((20.0 + 4.0 * (before - after), words));
        }
        if !self.failed_jobs.is_empty() {
            let jobs: Vec<&str> = self.failed_jobs.iter().map(String::as_str).collect();
            reasons.push((30.0 + 10.0 * jobs.len() as f64, format!("jobs failed: {}", jobs.join(", "))));
        }
        if is_troubled {
            reasons.push((40.0, format!("{} is in trouble already", self.place.name)));
        }
        reasons
    }

    fn report(&self, repository: &str, id: u64, reasons: Vec<(f64, String)>, now: Time) -> ConcernReport {
        let risk = reasons.iter().map(|reason| reason.0.min(MOST_FOR_A_REASON)).sum::<f64>().min(100.0).round() as u8;
        let reasons: Vec<String> = reasons.into_iter().map(|reason| reason.1).collect();
        let why = reasons.join("; ");
        ConcernReport {
            about: About::Pipeline { source: self.source.clone(), repository: repository.into(), id, risk, reasons },
            summary: format!("pipeline {id} of {repository} is headed for production with risk {risk}: {why}"),
            severity: if risk >= HIGH_RISK { Severity::High } else { Severity::Medium },
            since: now,
            seen_at: now,
        }
    }
}

impl Pipelines {
    pub(super) fn observe(&mut self, batch: &Batch, record: &Record, reviewer: &mut Reviewer) {
        let repository = text(record, "repository");
        let commit = text(record, "commit");
        let now = reviewer.now;
        // A running pipeline's time is when it began, so only a far greater age than usual is too old.
        if repository.is_empty() || now.since(record.time) > FORGET_AFTER {
            return;
        }
        let deploys_to_production = record.name != "pipeline" && is_production(batch.environment);
        if record.name == "deploy" && deploys_to_production && !commit.is_empty() {
            for (_, pipeline) in self.all.iter_mut().filter(|(key, it)| key.1 == repository && it.commit == commit) {
                pipeline.is_for_production = true;
            }
        }
        let Ok(id) = text(record, "pipeline.id").parse::<u64>() else { return };
        let key = (batch.service.to_string(), repository.clone(), id);
        if !self.all.contains_key(&key) && !self.make_room() {
            return;
        }
        let pipeline = self.all.entry(key).or_default();
        // A job's environment is where it deploys, which may be one of many.
        if pipeline.raised.is_none() && (record.name == "pipeline" || pipeline.place.name.is_empty()) {
            let environment = if record.name == "pipeline" { batch.environment } else { "" };
            pipeline.place = reviewer.place_of(batch.service, environment);
        }
        pipeline.source = batch.source.into();
        pipeline.commit = commit;
        pipeline.heard = now;
        pipeline.is_for_production |= deploys_to_production;
        match record.name {
            "pipeline" => pipeline.take_status(record, now),
            "job" => pipeline.take_job(record),
            _ => {}
        }
        let is_standard = text(record, "status") == "success" && text(record, "default_branch") == "true";
        if is_standard
            && record.name == "pipeline"
            && let Some(coverage) = pipeline.coverage
        {
            let workflow = (repository, pipeline.name.clone());
            let has_room = self.baselines.len() < MAX_PIPELINES;
            if self.baselines.get(&workflow).map_or(has_room, |(known, _)| id >= *known) {
                self.baselines.insert(workflow, (id, coverage));
            }
        }
    }

    fn make_room(&mut self) -> bool {
        if self.all.len() < MAX_PIPELINES {
            return true;
        }
        let idle = self.all.iter().filter(|(_, it)| it.raised.is_none());
        let stalest = idle.min_by_key(|(_, it)| (it.is_running, it.heard)).map(|(key, _)| key.clone());
        stalest.is_some_and(|key| self.all.remove(&key).is_some())
    }

    pub(super) fn judge(&mut self, reviewer: &mut Reviewer) {
        self.all.retain(|(_, repository, id), pipeline| {
            let is_recent = reviewer.now.since(pipeline.heard) < FORGET_AFTER;
            let mut reasons = Vec::new();
            if is_recent && pipeline.is_running && pipeline.is_for_production {
                let baseline = self.baselines.get(&(repository.clone(), pipeline.name.clone())).map(|it| it.1);
                reasons = pipeline.reasons(baseline, reviewer.is_troubled(&pipeline.place));
            }
            if reasons.is_empty() {
                Raised::clear(&mut pipeline.raised, &mut reviewer.reporter(&pipeline.place));
            } else {
                let report = pipeline.report(repository, *id, reasons, reviewer.now);
                Raised::raise(&mut pipeline.raised, report, &mut reviewer.reporter(&pipeline.place));
            }
            is_recent
        });
    }

    pub fn raised(&self) -> impl Iterator<Item = (&ServiceId, &Raised)> {
        self.all.values().filter_map(|it| Some((&it.place, it.raised.as_ref()?)))
    }

    pub fn read(&self, question: &Question) -> Option<Reading> {
        let (repository, id) = question.condition.group.rsplit_once('#')?;
        let key: Key = (question.condition.service.name.clone(), repository.into(), id.parse().ok()?);
        let pipeline = self.all.get(&key)?;
        Some(question.state(pipeline.raised.is_some() && pipeline.is_running, pipeline.ended_at, ENDS_WITHIN))
    }
}
