//! A verdict on each deploy of one service.

use std::collections::VecDeque;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Reporter;
use super::concerns::{ConcernReport, Question, Raised};
use crate::domain::{
    About, Bucket, Concern, Deploy, DeployVerdict, Mark, Reading, Scope, Severity, counted, duration_text, seconds_text,
};
use crate::signal::{Batch, Kind, Record, ServiceId, Time, clip};
use crate::system::{Cohort, Requests, ServiceModel, Source, Tally, Trial};

const KEPT: usize = 10;
const MAX_ALIASES: usize = 4;
/// It passes no sooner than this after its first request; or than the second, if nothing shows when it took over.
const OBSERVED: Duration = Duration::from_secs(90);
const OBSERVED_BLINDLY: Duration = Duration::from_secs(300);
/// From its announcement, and again from its first report.
const UNKNOWN_AFTER: Duration = Duration::from_secs(600);
/// Within this, a forge's word that a deploy has ended is of the one that was seen to begin.
const ONE_DEPLOY: Duration = Duration::from_secs(900);
/// Harm that comes only after it has served well for this long may be something else's.
const SERVED_WELL: Duration = Duration::from_secs(30);
/// As for any harm: spans are exported late, and a bucket must close.
const INTERVAL: Duration = Duration::from_secs(20);

#[derive(Debug, Serialize, Deserialize)]
struct Tracked {
    deploy: Deploy,
    /// It names its trials.
    began: Time,
    /// The sources that have announced it.
    announced_by: Vec<String>,
    /// When its version or its instances first reported.
    reports_since: Option<Time>,
    /// The onset of a harm that came with the failure of some calls, and which calls.
    excused: Option<(Bucket, String)>,
    raised: Option<Raised>,
    last_bad: Time,
}

/// The oldest first.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Deploys {
    all: VecDeque<Tracked>,
    /// Verdicts that have not been given out.
    untold: Vec<Deploy>,
}

impl Tracked {
    fn is_pending(&self) -> bool {
        self.deploy.verdict == DeployVerdict::Pending
    }

    fn also_call(&mut self, name: &str) {
        if !self.deploy.is_called(name) && self.deploy.aliases.len() < MAX_ALIASES {
            self.deploy.aliases.push(name.into());
        }
    }

    fn decide(&mut self, verdict: DeployVerdict, measured: String, now: Time) -> Deploy {
        self.deploy.verdict = verdict;
        self.deploy.measured = measured;
        self.deploy.judged_at = Some(now);
        self.deploy.clone()
    }

    /// Its requests are those of its version, or else of the instances that came after it.
    fn narrow(&mut self, source: &mut Source, now: Time) {
        let Source { trials, versions, instances, .. } = source;
        let Some(trial) = trials.get_mut(&self.began).filter(|it| !matches!(it.cohort, Cohort::Version(_))) else {
            return;
        };
        let own = versions.iter().find(|(name, _)| self.deploy.is_called(name) && !self.deploy.previous.is_empty());
        let mut new_instances = instances.values().filter(|it| it.first_heard >= self.began).peekable();
        match own {
            // A version that comes back is judged by what it does now.
            Some((name, track)) if track.first_heard < self.began => {
                trial.narrow(Cohort::Version(name.clone()), std::iter::empty());
            }
            Some((name, track)) => trial.narrow(Cohort::Version(name.clone()), std::iter::once(track)),
            None if trial.cohort == Cohort::All && new_instances.peek().is_some() => {
                let cohort = Cohort::InstancesSince(self.began);
                if versions.is_empty() {
                    trial.narrow(cohort, new_instances);
                } else {
                    // Nothing says which version an instance's earlier requests were of.
                    trial.narrow(cohort, std::iter::empty());
                }
            }
            None => return,
        }
        self.reports_since.get_or_insert(now);
    }

    /// Why it has failed, if it was taken back while its requests failed.
    fn bad_end(&self, requests: &Requests) -> Option<String> {
        if self.excused.is_some() {
            return None;
        }
        let (_, source) = requests.leading()?;
        let trial = source.trials.get(&self.began)?;
        let last = trial.last_failures(&source.whole)?;
        Some(format!("when it was taken back, {}; before it, {}", figures(&last, true), figures(&trial.before, false)))
    }

    /// `Pending` comes with why it is neither of the others. With `is_overdue`, it will not be weighed again.
    fn weigh(&mut self, requests: &Requests, is_overdue: bool) -> (DeployVerdict, String) {
        let waiting = |why: String| (DeployVerdict::Pending, why);
        let leading = requests.leading().filter(|(_, source)| source.shows_harm);
        let Some((source, trial)) = leading.and_then(|(_, source)| Some((source, source.trials.get(&self.began)?)))
        else {
            return waiting("no requests with an outcome were seen before it, to compare it with".into());
        };
        let Deploy { version, previous, .. } = &self.deploy;
        // The old version goes on reporting, so the new one has not taken over.
        if trial.cohort == Cohort::All && source.versions.contains_key(previous) {
            return waiting(format!("no request has been served by {version}, or by an instance that is new"));
        }
        if let Some(harm) = trial.harm().filter(|harm| harm.ended.is_none()) {
            let failing_calls = requests.harmed_calls().find(|(_, track)| track.is_harmed());
            let is_late = trial.age_at(harm.onset) >= SERVED_WELL && !trial.has_a_control(harm, &source.whole);
            if is_late && let Some((calls, _)) = failing_calls {
                self.excused = Some((harm.onset, calls.to_string()));
            }
            // The calls may be seen to recover a little sooner than the requests.
            return match self.excused.as_ref().filter(|(onset, _)| *onset == harm.onset) {
                Some((_, calls)) => waiting(format!("it served well until its {calls} began to fail")),
                None => {
                    (DeployVerdict::Fail, format!("{}; before it, {}", harm.brief(&Scope::Whole), harm.usual_text()))
                }
            };
        }
        if trial.has_left(&source.whole) {
            return self
                .bad_end(requests)
                .map_or(waiting("it has stopped serving".into()), |why| (DeployVerdict::Fail, why));
        }
        let served = trial.served();
        let observed = if trial.cohort == Cohort::All { OBSERVED_BLINDLY } else { OBSERVED };
        let compared = format!("{}; before it, {}", figures(&served, true), figures(&trial.before, false));
        match source.harmed().find(|(_, track)| track.is_harmed()) {
            Some((scope, _)) => waiting(format!("{scope} suffer, and nothing shows that it is why: {compared}")),
            None if !trial.has_a_reference() => {
                waiting("too few requests were seen before it, to compare it with".into())
            }
            // An autoscaler adds instances of the old version too.
            None if matches!(trial.cohort, Cohort::InstancesSince(_))
                && !previous.is_empty()
                && source.has_instances_from_before(self.began) =>
            {
                waiting(format!("its instances cannot be told from those of {previous}, which still serve"))
            }
            None if trial.age() >= observed && trial.is_sound() => (DeployVerdict::Pass, compared),
            None => {
                let not = if is_overdue { "not" } else { "not yet" };
                waiting(format!("its requests do {not} show that it is as good, or that it is worse: {compared}"))
            }
        }
    }

    /// A failed deploy is a concern for as long as it serves, and serves badly.
    fn follow_failure(&mut self, trial: Option<&Trial>, reporter: &mut Reporter) {
        let Some(harm) = trial.and_then(Trial::harm).filter(|harm| harm.ended.is_none()) else {
            return Raised::clear(&mut self.raised, reporter);
        };
        self.last_bad = harm.seen_at;
        let report = ConcernReport {
            about: self.about(),
            summary: format!("the deploy of {} has failed: {}", self.deploy.version, self.deploy.measured),
            severity: Severity::Medium,
            since: crate::domain::bucket_start(harm.onset).min(reporter.now),
            seen_at: harm.seen_at,
        };
        Raised::raise(&mut self.raised, report, reporter);
    }

    fn about(&self) -> About {
        About::Deploy { version: self.deploy.version.clone() }
    }
}

fn figures(tally: &Tally, with_count: bool) -> String {
    let of = if with_count { format!(" of {}", counted(tally.count as u64, "request")) } else { String::new() };
    let failed = format!("{:.1}%{of} failed", 100.0 * tally.failed / tally.count.max(1.0));
    match tally.quantile(0.5).zip(tally.quantile(0.95)) {
        Some((median, tail)) => format!("{failed}, with p50 {} and p95 {}", seconds_text(median), seconds_text(tail)),
        None => failed,
    }
}

impl Deploys {
    /// A version has begun to report.
    pub fn see(&mut self, version: &str, previous: String, model: &mut ServiceModel, now: Time) {
        // One that serves seldom seems to go and come back.
        let is_the_same = |it: &Tracked| {
            it.deploy.is_called(version) && matches!(it.deploy.verdict, DeployVerdict::Pending | DeployVerdict::Unknown)
        };
        let awaits_a_version = |it: &Tracked| it.is_pending() && it.reports_since.is_none();
        let is_known = self.all.iter().any(|it| it.deploy.is_called(version) || it.deploy.previous == version);
        // A version of an earlier deploy, late or rolled back to, is not what was announced.
        if is_known
            && self.all.back().is_some_and(|it| it.is_pending() && !it.announced_by.is_empty() && !is_the_same(it))
        {
            return;
        }
        if !self.all.back().is_some_and(|latest| is_the_same(latest) || awaits_a_version(latest)) {
            self.begin(version, previous.clone(), model, now);
        }
        if let Some(latest) = self.all.back_mut().filter(|latest| latest.is_pending()) {
            latest.also_call(version);
            latest.reports_since.get_or_insert(now);
            latest.deploy.previous = previous;
        }
    }

    /// Takes a change, which may be a deploy: from a forge, from the cluster, or marked.
    pub fn hear(&mut self, batch: &Batch, record: &Record, model: &mut ServiceModel) {
        let attribute = |key| record.attributes.text(key);
        let status = attribute("status").unwrap_or_default();
        let now = batch.received;
        if batch.kind != Kind::Change || record.name != "deploy" || !["", "running", "success"].contains(&&*status) {
            return;
        }
        let name = ["version", "commit", "images"].into_iter().find_map(attribute).unwrap_or_default();
        let name = clip(&name, Mark::MAX_VERSION_BYTES);
        let is_the_same = |latest: &Tracked| {
            let is_recent = now.since(latest.began) < ONE_DEPLOY;
            let is_repeated = latest.announced_by.iter().any(|it| it == batch.source);
            if latest.deploy.is_called(name) {
                return latest.is_pending() || (is_recent && (!is_repeated || status == "success"));
            }
            // Whoever announces a deploy before it runs must not be given the verdict on an earlier one.
            !is_repeated
                && ((latest.is_pending() && latest.reports_since.is_none()) || (is_recent && status == "success"))
        };
        if !self.all.back().is_some_and(is_the_same) {
            let others = model.instances.versions.iter().filter(|(version, _)| *version != name);
            let previous = others.max_by_key(|(_, heard)| **heard).map(|(version, _)| version.clone());
            self.begin(name, previous.unwrap_or_default(), model, now);
        }
        if let Some(latest) = self.all.back_mut() {
            latest.also_call(name);
            if latest.announced_by.len() < MAX_ALIASES && latest.announced_by.iter().all(|it| it != batch.source) {
                latest.announced_by.push(batch.source.into());
            }
        }
    }

    fn begin(&mut self, version: &str, previous: String, model: &mut ServiceModel, now: Time) {
        if let Some(latest) = self.all.back_mut().filter(|latest| latest.is_pending())
            && let Some(why) = latest.bad_end(&model.requests)
        {
            self.untold.push(latest.decide(DeployVerdict::Fail, why, now));
        }
        self.give_up(&format!("{version} replaced it first"), now);
        if self.all.len() >= KEPT {
            self.all.remove(self.all.iter().position(|old| old.raised.is_none()).unwrap_or(0));
        }
        // Two in one batch must differ.
        let began = self.all.back().map_or(now, |latest| now.max(latest.began + Duration::from_nanos(1)));
        for source in model.requests.sources_mut() {
            source.trials.insert(began, Trial::begin(source, &previous));
            source
                .trials
                .retain(|id, _| *id == began || self.all.iter().any(|it| it.began == *id && it.raised.is_some()));
        }
        let deploy = Deploy { version: version.into(), previous, began_at: Some(began), ..Deploy::default() };
        self.all.push_back(Tracked {
            deploy,
            began,
            announced_by: Vec::new(),
            reports_since: None,
            excused: None,
            raised: None,
            last_bad: Time::UNSET,
        });
    }

    /// Nothing more will be learned of the one that is pending.
    pub fn give_up(&mut self, why: &str, now: Time) {
        if let Some(latest) = self.all.back_mut().filter(|latest| latest.is_pending() && self.untold.len() < KEPT) {
            let measured = match latest.deploy.measured.as_str() {
                "" => why.to_string(),
                so_far => format!("{why}; {so_far}"),
            };
            self.untold.push(latest.decide(DeployVerdict::Unknown, measured, now));
        }
    }

    /// `obstacle` says what keeps the pods of a deploy that began then from running. A gap in our own ingest ended at
    /// `listening_since`.
    pub fn judge(
        &mut self,
        requests: &mut Requests,
        obstacle: impl Fn(Time) -> Option<String>,
        listening_since: Time,
        reporter: &mut Reporter,
    ) {
        let now = reporter.now;
        for tracked in self.all.iter_mut().filter(|it| it.is_pending() || it.raised.is_some()) {
            if tracked.is_pending() {
                for source in requests.sources_mut() {
                    tracked.narrow(source, now);
                }
                let waited = now.since(tracked.reports_since.unwrap_or(tracked.began).max(listening_since));
                let is_overdue = waited >= UNKNOWN_AFTER;
                let (verdict, measured) = match obstacle(tracked.began) {
                    Some(why) => (DeployVerdict::Fail, why),
                    None => tracked.weigh(requests, is_overdue),
                };
                if verdict != DeployVerdict::Pending {
                    self.untold.push(tracked.decide(verdict, measured, now));
                } else if is_overdue {
                    let measured = format!("after {}, {measured}", duration_text(UNKNOWN_AFTER));
                    self.untold.push(tracked.decide(DeployVerdict::Unknown, measured, now));
                } else {
                    tracked.deploy.measured = measured;
                }
            }
            if tracked.deploy.verdict == DeployVerdict::Fail {
                let trial = requests.leading().and_then(|(_, source)| source.trials.get(&tracked.began));
                tracked.follow_failure(trial, reporter);
            }
            if !tracked.is_pending() && tracked.raised.is_none() {
                for source in requests.sources_mut() {
                    source.trials.remove(&tracked.began);
                }
            }
        }
    }

    pub fn take_verdicts(&mut self, service: &ServiceId) -> impl Iterator<Item = Deploy> {
        self.untold.drain(..).map(|deploy| Deploy { service: service.clone(), ..deploy })
    }

    pub fn all(&self, service: &ServiceId) -> Vec<Deploy> {
        self.all.iter().map(|it| Deploy { service: service.clone(), ..it.deploy.clone() }).collect()
    }

    pub fn concerns(&self, service: &str) -> impl Iterator<Item = Concern> {
        self.all.iter().filter_map(|it| it.raised.as_ref()).map(|raised| raised.concern(service))
    }

    pub fn read(&self, question: &Question) -> Option<Reading> {
        let mut failed = self.all.iter().rev().filter(|it| it.deploy.verdict == DeployVerdict::Fail);
        let tracked = failed.find(|it| question.is_about(&it.about()))?;
        Some(question.absence(tracked.raised.is_some(), tracked.last_bad, INTERVAL))
    }
}
