//! What a cluster's present state shows to be wrong. It needs no baseline.

mod faults;
mod nodes;
mod pods;
mod scheduling;
mod services;
mod survey;
mod workloads;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::concerns::{ConcernReport, Raised};
use super::{DetectSettings, Memory, Reporter};
use crate::domain::{
    About, Catalog, Check, ClusterEvidence, ClusterFault, Condition, Ending, Finding, Reading, Severity, Standing,
    SuspectKind,
};
use crate::signal::{Batch, Place, ServiceId, Time};
use crate::system::cluster::{CLUSTER_SERVICE, ClusterView, Scope, Update};
use faults::DetectedFault;
use survey::Survey;

pub const MAX_OBJECTS: usize = 200_000;
const MAX_CLUSTERS: usize = 100;
/// The objects of one moment come in several requests, so it is judged after a pause, or else this often.
const PAUSE: Duration = Duration::from_secs(1);
const JUDGE_EVERY: Duration = Duration::from_secs(3);
/// Its first objects would be judged without those that explain them.
const FIRST_SIGHT: Duration = Duration::from_secs(10);
/// With no news, only the end of a pull or of a fault is waited for.
const IDLE_EVERY: Duration = Duration::from_secs(10);
const WELL_FOR: Duration = Duration::from_secs(30);
const STALE_AFTER: Duration = Duration::from_secs(60);
/// A fix may be a rollout.
const VERIFY_WITHIN: Duration = Duration::from_secs(300);
/// A deploy may be heard of a little after its first pod is made.
const TOLD_WITHIN: Duration = Duration::from_secs(15);
const KEEP_ENDED: Duration = Duration::from_secs(3600);

/// A fault that has been told of.
#[derive(Debug, Serialize, Deserialize)]
struct ReportedFault {
    service: ServiceId,
    /// By namespace and name, as Kubernetes has them.
    culprit: (String, String),
    scope: Scope,
    /// If it is in the workload's own pods, and not in one alone: when the first of them was made, and what it is.
    of_template: Option<(Time, String)>,
    raised: Option<Raised>,
    /// Since when it has not been seen.
    well_since: Option<Time>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Cluster {
    view: ClusterView,
    /// By the subject of its condition.
    told: BTreeMap<String, ReportedFault>,
    /// Of an object.
    first_heard: Time,
    #[serde(skip)]
    last_heard: Time,
    #[serde(skip)]
    judged_at: Time,
    #[serde(skip)]
    evidence: ClusterEvidence,
}

/// What Kubernetes' names stand for.
struct Names<'a>(BTreeMap<(&'a str, &'a str), &'a str>);

impl<'a> Names<'a> {
    fn of(catalog: &'a Catalog) -> Names<'a> {
        let declared = catalog.iter().filter_map(|(name, service)| Some((service.workload.as_ref()?, name.as_str())));
        Names(declared.map(|(workload, name)| ((workload.namespace.as_str(), workload.name.as_str()), name)).collect())
    }

    fn service(&self, namespace: &str, workload: &str) -> String {
        self.0.get(&(namespace, workload)).unwrap_or(&workload).to_string()
    }

    fn shown(&self, fault: &DetectedFault) -> ClusterFault {
        let mut shown = fault.shown.clone();
        if shown.kind == SuspectKind::Service {
            shown.culprit = self.service(&shown.namespace, &shown.culprit);
        }
        shown.victims = fault.victims.iter().map(|(namespace, name)| self.service(namespace, name)).collect();
        shown
    }
}

impl Memory {
    /// With whether there is room for more objects.
    fn cluster_of(&mut self, batch: &Batch) -> Option<(&mut Cluster, bool)> {
        let place = Place::new(batch.environment, batch.cluster, "");
        let has_room = self.object_count() < MAX_OBJECTS;
        let is_admitted = self.clusters.len() < MAX_CLUSTERS || self.clusters.contains_key(&place);
        is_admitted.then(|| (self.clusters.entry(place).or_default(), has_room))
    }

    pub(super) fn overhear_events(&mut self, batch: &Batch) {
        if batch.source == CLUSTER_SERVICE
            && let Some((cluster, has_room)) = self.cluster_of(batch)
        {
            for event in batch.records().flatten() {
                cluster.view.hear_event(batch.namespace, &event, has_room);
            }
        }
    }

    /// Returns how many records could not be read, and how many found no room.
    pub(super) fn observe_objects(&mut self, batch: &Batch) -> (u64, u64) {
        let Some((cluster, has_room)) = self.cluster_of(batch) else { return (0, batch.len as u64) };
        let (mut unreadable, mut refused) = (0, 0);
        if cluster.first_heard.is_unset() {
            cluster.first_heard = batch.received;
        }
        cluster.last_heard = batch.received;
        for record in batch.records() {
            let Some((update, time)) = record.ok().and_then(|it| Some((Update::read(&it)?, it.time))) else {
                unreadable += 1;
                continue;
            };
            refused += u64::from(!cluster.view.update(update, time.min(batch.received), batch.received, has_room));
        }
        (unreadable, refused)
    }

    pub(super) fn object_count(&self) -> usize {
        self.clusters.values().map(|cluster| cluster.view.count()).sum()
    }

    /// With `is_last`, nothing more will come.
    pub(super) fn judge_clusters(&mut self, catalog: &Catalog, settings: &DetectSettings, is_last: bool) {
        let now = self.now;
        let mut clusters = std::mem::take(&mut self.clusters);
        let mut out = Vec::new();
        for (place, cluster) in clusters.iter_mut().filter(|(_, cluster)| is_last || cluster.is_due(now)) {
            cluster.judged_at = now;
            cluster.view.settle(if is_last { now + IDLE_EVERY } else { now });
            let names = Names::of(catalog);
            let survey = Survey::of(&cluster.view);
            let faults = faults::find(&survey);
            let is_whole = |group: &survey::WorkloadGroup| group.ready() > 0 && group.ready() >= group.wanted();
            let whole = survey.groups.iter().filter(|(_, group)| is_whole(group));
            let mut well: BTreeSet<_> = whole.map(|((namespace, name), _)| names.service(namespace, name)).collect();
            let shown: Vec<_> = faults.iter().map(|fault| names.shown(fault)).collect();
            for fault in &shown {
                well.remove(&fault.culprit);
            }
            for (fault, shown) in faults.iter().zip(&shown) {
                cluster.report(fault, shown, || self.service_of(shown, place, catalog), now, settings, &mut out);
            }
            cluster.resolve_ended(&faults, now, settings, &mut out);
            cluster.evidence = ClusterEvidence { faults: shown, well };
        }
        clusters.retain(|_, cluster| cluster.view.count() + cluster.told.len() > 0);
        self.clusters = clusters;
        self.gathering.append(&mut out);
    }

    /// A service's own telemetry may state more of its place than the cluster does, or less.
    fn service_of(&self, fault: &ClusterFault, cluster: &Place, catalog: &Catalog) -> ServiceId {
        let mut place = Place { namespace: fault.namespace.clone(), ..cluster.clone() };
        if fault.kind == SuspectKind::Service {
            let declared = catalog.get(&fault.culprit).filter(|service| service.workload.is_some());
            place = declared.map(|it| it.place()).filter(|it| it.fits(&place)).unwrap_or_default().or(&place);
        }
        let known = self.nearest(&fault.culprit, &place).filter(|known| known.place.fits(&place));
        known.cloned().unwrap_or_else(|| ServiceId::new(&fault.culprit, place))
    }

    /// Each namespace that a cluster has objects in.
    pub(super) fn cluster_places(&self) -> impl Iterator<Item = Place> {
        self.clusters.iter().flat_map(|(place, cluster)| {
            cluster.view.namespaces().map(|namespace| Place { namespace: namespace.into(), ..place.clone() })
        })
    }

    /// Of the clusters that a place could be in. A fault is wanted if its culprit or a victim is.
    pub(super) fn cluster_evidence(&self, place: &Place, is_wanted: impl Fn(&str) -> bool) -> ClusterEvidence {
        let mut all = ClusterEvidence::default();
        for (there, cluster) in self.clusters.iter().filter(|(there, _)| there.is_near(place)) {
            let is_in_view = |fault: &&ClusterFault| {
                let at = Place { namespace: fault.namespace.clone(), ..there.clone() };
                // One name stands for one service, and that may be another namespace's.
                let is_a_namesake = self.nearest(&fault.culprit, place).is_some_and(|known| !known.place.fits(&at));
                at.is_near(place) && !(fault.kind == SuspectKind::Service && is_a_namesake)
            };
            let concerns =
                |fault: &&ClusterFault| is_wanted(&fault.culprit) || fault.victims.iter().any(|it| is_wanted(it));
            all.faults.extend(cluster.evidence.faults.iter().filter(is_in_view).filter(concerns).cloned());
            all.well.extend(cluster.evidence.well.iter().filter(|name| is_wanted(name)).cloned());
        }
        all
    }

    pub(super) fn read_cluster(&self, condition: &Condition, check: &Check) -> Reading {
        let mut near = self.clusters.iter().filter(|(place, _)| place.fits(&condition.service.place));
        let found = near.find_map(|(_, cluster)| Some((&cluster.view, cluster.told.get(&condition.series)?)));
        let Some((view, told)) = found else { return Reading::blank(condition, Duration::ZERO) };
        let known_until = view.known_until(&told.scope);
        let interval = view.pull_interval(&told.scope).unwrap_or_default();
        let silent = self.now.since(known_until) > STALE_AFTER.max(interval * 2);
        Reading {
            standing: match (&told.raised, told.well_since) {
                (_, None) if !silent => Standing::Firing,
                (None, Some(_)) if known_until > check.fault_at => Standing::Clear,
                _ => Standing::Unknown,
            },
            last_sample: Some(known_until).filter(|time| *time > check.since),
            healthy_since: told.well_since.map(|since| since.max(check.since)),
            silent,
            verify_within: VERIFY_WITHIN.max(interval * 3),
            hold: WELL_FOR,
            ..Reading::blank(condition, Duration::ZERO)
        }
    }
}

impl Cluster {
    /// What has kept a service's pods from running, if all that it ails came with a deploy at `began`.
    pub(super) fn obstacle(&self, service: &ServiceId, began: Time) -> Option<&str> {
        let own = self.told.values().filter(|told| told.well_since.is_none() && told.service.fits(service));
        let (_, summary) =
            own.filter_map(|told| told.of_template.as_ref()).find(|(since, _)| *since + TOLD_WITHIN >= began)?;
        Some(summary)
    }

    fn is_due(&self, now: Time) -> bool {
        if now.since(self.first_heard) < FIRST_SIGHT {
            return false;
        }
        let since_judged = now.since(self.judged_at);
        if self.last_heard >= self.judged_at {
            now.since(self.last_heard) >= PAUSE || since_judged >= JUDGE_EVERY
        } else {
            since_judged >= IDLE_EVERY
        }
    }

    fn report(
        &mut self,
        fault: &DetectedFault,
        shown: &ClusterFault,
        service: impl FnOnce() -> ServiceId,
        now: Time,
        settings: &DetectSettings,
        out: &mut Vec<Finding>,
    ) {
        let subject = shown.subject();
        let is_raised = self.told.get(&subject).is_some_and(|told| told.raised.is_some());
        let is_news = fault.is_due() && now.since(fault.as_of) <= settings.max_age;
        // The pod that comes in place of a failed one is young, and no cure.
        if !(is_news || (is_raised && fault.due.is_some())) {
            return;
        }
        let culprit = (fault.shown.namespace.clone(), fault.shown.culprit.clone());
        let new = || ReportedFault {
            service: service(),
            culprit,
            scope: Scope::default(),
            of_template: None,
            raised: None,
            well_since: None,
        };
        let told = self.told.entry(subject.clone()).or_insert_with(new);
        told.scope = fault.scope.clone();
        told.well_since = None;
        told.of_template =
            shown.is_of_template().then(|| (fault.oldest_pod.unwrap_or(shown.since), shown.summary.clone()));
        let is_grave = shown.is_outage || (shown.kind != SuspectKind::Service && shown.victims.len() > 1);
        let report = ConcernReport {
            about: About::Cluster { subject, brief: shown.brief.clone(), cause: shown.cause },
            summary: shown.summary.clone(),
            severity: if is_grave { Severity::High } else { Severity::Medium },
            since: shown.since.min(now),
            seen_at: fault.as_of,
        };
        Raised::raise(&mut told.raised, report, &mut Reporter { service: &told.service, now, settings, out });
    }

    fn resolve_ended(
        &mut self,
        faults: &[DetectedFault],
        now: Time,
        settings: &DetectSettings,
        out: &mut Vec<Finding>,
    ) {
        let lasting = faults.iter().filter(|fault| fault.due.is_some());
        let subjects: BTreeSet<_> = lasting.clone().map(|fault| fault.shown.subject()).collect();
        let victims: BTreeSet<_> = lasting.flat_map(|fault| &fault.victims).collect();
        for (subject, told) in &mut self.told {
            // One whose fault turns out to be another's is no better for that.
            if subjects.contains(subject) || victims.contains(&told.culprit) {
                continue;
            }
            if now.since(*told.well_since.get_or_insert(now)) >= WELL_FOR {
                let before = out.len();
                Raised::clear(&mut told.raised, &mut Reporter { service: &told.service, now, settings, out });
                if self.view.known_until(&told.scope).is_unset() {
                    for finding in &mut out[before..] {
                        finding.ending = Ending::Unreported;
                    }
                }
            }
        }
        self.told.retain(|_, told| told.well_since.is_none_or(|since| now.since(since) < KEEP_ENDED));
    }
}
