//! A concern that holds: how it is told, and the readings that several detectors share.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Question;
use crate::detect::Reporter;
use crate::domain::{About, Concern, ConcernKind, Finding, Origin, Reading, Severity, Standing};
use crate::signal::Time;

const COOLDOWN: Duration = Duration::from_secs(300);
/// Waste that a person has put aside is not worth telling again soon.
const WASTE_COOLDOWN: Duration = Duration::from_secs(86_400);
/// Above any departure's, so that a cascade is named after the concern in it.
const SCORE: f64 = 30.0;
/// Under that of harm and of a crash loop, whose rules runbooks go by.
const SCORE_OF_A_REASON: f64 = 7.0;
/// Requests come unevenly, so a shorter pause is no silence.
const LEAST_GAP: Duration = Duration::from_secs(15);

/// What a detector sees now.
pub struct ConcernReport {
    pub about: About,
    pub summary: String,
    pub severity: Severity,
    /// When it began.
    pub since: Time,
    /// When the newest Signal that shows it was received.
    pub seen_at: Time,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Raised {
    about: About,
    summary: String,
    since: Time,
    told: Time,
}

fn reminder_pause(kind: ConcernKind) -> Duration {
    match kind {
        ConcernKind::Advisory => Duration::MAX,
        ConcernKind::Waste => Duration::from_secs(3600),
        ConcernKind::Cluster | ConcernKind::Deploy => Duration::from_secs(60),
        _ => Duration::from_secs(15),
    }
}

impl Raised {
    /// It is told again only on new evidence, so that what a fix has stopped does not seem to come back.
    pub fn raise(slot: &mut Option<Raised>, report: ConcernReport, reporter: &mut Reporter) {
        let ConcernReport { about, summary, severity, since, seen_at } = report;
        if !reporter.settings.anomalies.looks_for(about.kind(), reporter.service) {
            return Raised::clear(slot, reporter);
        }
        let now = reporter.now;
        let known = slot.take();
        let is_due = |known: &Raised| seen_at > known.told && now.since(known.told) >= reminder_pause(about.kind());
        let is_news = known.as_ref().is_none_or(is_due);
        let (since, told) = known.as_ref().map_or((since, now), |it| (it.since, if is_news { now } else { it.told }));
        let raised = slot.insert(Raised { about, summary, since, told });
        if is_news {
            let is_new = known.is_none();
            let summary = raised.summary.clone();
            let since = if is_new { since } else { seen_at };
            let finding = Finding { since, severity, summary, is_new, ..raised.finding(true, reporter) };
            reporter.out.push(finding);
        }
    }

    pub fn clear(slot: &mut Option<Raised>, reporter: &mut Reporter) {
        if let Some(raised) = slot.take() {
            let finding = raised.finding(false, reporter);
            reporter.out.push(finding);
        }
    }

    fn finding(&self, firing: bool, reporter: &Reporter) -> Finding {
        let condition = self.about.condition(reporter.service);
        let cooldown = if self.about == About::Waste { WASTE_COOLDOWN } else { COOLDOWN };
        let score = if !firing || condition.origin != Origin::Anomaly {
            0.0
        } else if self.about.kind().explains_harm() {
            SCORE_OF_A_REASON
        } else {
            SCORE
        };
        let seen_cause = self.about.kind().explains_harm().then(|| self.about.cause());
        Finding {
            score,
            seen_cause,
            brief: self.about.brief(),
            ..Finding::new(condition, firing, reporter.now, cooldown)
        }
    }

    pub fn concern(&self, service: &str) -> Concern {
        Concern { service: service.into(), since: self.since, summary: self.summary.clone(), about: self.about.clone() }
    }
}

impl Question<'_> {
    pub fn is_about(&self, about: &About) -> bool {
        about.condition(&self.condition.service) == *self.condition
    }

    /// For bad requests that last got through at `last_bad`, having come `gap` apart. Their absence
    /// counts only while the service is heard.
    pub fn absence(&self, is_raised: bool, last_bad: Time, gap: Duration) -> Reading {
        let heard = self.heard;
        let check = self.check;
        let last_sample = Some(heard.last).filter(|last| *last > check.since);
        let standing = if is_raised && !heard.is_stale(self.now) {
            Standing::Firing
        } else if !is_raised && heard.last > check.fault_at {
            Standing::Clear
        } else {
            Standing::Unknown
        };
        Reading {
            standing,
            last_sample,
            healthy_since: last_sample.map(|_| last_bad.max(check.since)),
            silent: heard.is_silent(self.now) && self.now.since(heard.last) > LEAST_GAP,
            ..Reading::blank(self.condition, gap.max(heard.gap().unwrap_or_default()).max(LEAST_GAP))
        }
    }

    /// For what stands as it is until its sender says otherwise.
    pub fn state(&self, is_raised: bool, ended_at: Option<Time>, verify_within: Duration) -> Reading {
        Reading {
            standing: if is_raised { Standing::Firing } else { Standing::Clear },
            last_sample: Some(self.now),
            healthy_since: ended_at.map(|time| time.max(self.check.since)),
            verify_within,
            hold: Duration::ZERO,
            ..Reading::blank(self.condition, Duration::ZERO)
        }
    }
}
