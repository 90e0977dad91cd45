//! A cluster's objects, arranged so that each can be held against the others.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;

use crate::domain::{ObjectRef, quantity};
use crate::signal::Time;
use crate::system::cluster::objects::{
    Claim, Node, Pod, PodPhase, QuotaLine, Service, Status, Warning, Wiring, Workload,
};
use crate::system::cluster::{ClusterView, StoredObject};

/// A namespace and a name.
pub type Key<'v> = (&'v str, &'v str);

pub struct Observed<'v, T: ?Sized> {
    pub id: &'v ObjectRef,
    pub created: Time,
    pub message: &'v str,
    /// Since when, and up to when, it is known to be as it is.
    pub changed: Time,
    pub as_of: Time,
    pub was_altered: bool,
    status: &'v T,
}

impl<'v, T: ?Sized> Deref for Observed<'v, T> {
    type Target = &'v T;
    fn deref(&self) -> &&'v T {
        &self.status
    }
}

impl<'v, T: ?Sized> Observed<'v, T> {
    fn new(entry: &'v StoredObject, as_of: Time, status: &'v T) -> Observed<'v, T> {
        let StoredObject { object, changed, was_altered, .. } = entry;
        Observed {
            id: &object.id,
            created: object.created,
            message: &object.message,
            changed: *changed,
            as_of,
            was_altered: *was_altered,
            status,
        }
    }
}

/// A workload and its pods. Either may be all that is known of it.
#[derive(Default)]
pub struct WorkloadGroup<'v> {
    pub workload: Option<Observed<'v, Workload>>,
    /// Those that are meant to run.
    pub pods: Vec<Observed<'v, Pod>>,
    /// The nodes of those that are being deleted, or have ended.
    pub left_nodes: Vec<&'v str>,
}

impl<'v> WorkloadGroup<'v> {
    /// That of its template, and those of its pods.
    pub fn wirings(&self) -> impl Iterator<Item = &'v Wiring> + Clone + use<'_, 'v> {
        let template = self.workload.iter().map(|workload| &workload.status.template);
        template.chain(self.pods.iter().map(|pod| &pod.status.wiring))
    }

    pub fn ready(&self) -> u32 {
        match &self.workload {
            Some(workload) if self.pods.is_empty() => workload.ready,
            _ => self.pods.iter().filter(|pod| pod.is_ready).count() as u32,
        }
    }

    pub fn wanted(&self) -> u32 {
        self.workload.as_ref().map_or(self.pods.len() as u32, |workload| workload.wanted)
    }

    pub fn as_of(&self) -> Time {
        let of_pods = self.pods.iter().map(|pod| pod.as_of).max();
        of_pods.or(self.workload.as_ref().map(|workload| workload.as_of)).unwrap_or_default()
    }

    /// Such as "Deployment shop/cart".
    pub fn title(&self, (namespace, name): Key) -> String {
        self.workload.as_ref().map_or_else(|| format!("{namespace}/{name}"), |workload| workload.id.to_string())
    }
}

#[derive(Default)]
pub struct Survey<'v> {
    pub nodes: BTreeMap<&'v str, Observed<'v, Node>>,
    pub groups: BTreeMap<Key<'v>, WorkloadGroup<'v>>,
    pub services: BTreeMap<Key<'v>, Observed<'v, Service>>,
    /// The Services that have an endpoint which is ready.
    pub served: BTreeSet<Key<'v>>,
    pub quotas: Vec<Observed<'v, [QuotaLine]>>,
    pub claims: BTreeMap<Key<'v>, Observed<'v, Claim>>,
    warnings: BTreeMap<Key<'v>, Vec<Observed<'v, Warning>>>,
}

pub fn in_namespace<'m, 'v, T>(
    all: &'m BTreeMap<Key<'v>, T>,
    namespace: &'v str,
) -> impl Iterator<Item = (Key<'v>, &'m T)> + Clone {
    all.range((namespace, "")..).take_while(move |(key, _)| key.0 == namespace).map(|(key, value)| (*key, value))
}

impl<'v> Survey<'v> {
    pub fn of(view: &'v ClusterView) -> Survey<'v> {
        let mut survey = Survey::default();
        for (entry, as_of) in view.entries() {
            let (namespace, name) = (entry.object.id.namespace.as_str(), entry.object.id.name.as_str());
            match &entry.object.status {
                Status::Workload(it) => {
                    survey.groups.entry((namespace, name)).or_default().workload =
                        Some(Observed::new(entry, as_of, it));
                }
                Status::Pod(it) => {
                    let group = survey.groups.entry((namespace, &it.workload)).or_default();
                    match it.phase {
                        PodPhase::Pending | PodPhase::Running => group.pods.push(Observed::new(entry, as_of, it)),
                        PodPhase::Ended => group.left_nodes.push(&it.node),
                        PodPhase::Gated => {}
                    }
                }
                Status::Node(it) => _ = survey.nodes.insert(name, Observed::new(entry, as_of, it)),
                Status::Service(it) => _ = survey.services.insert((namespace, name), Observed::new(entry, as_of, it)),
                Status::Endpoints { service, ready: 1.. } => _ = survey.served.insert((namespace, service)),
                Status::Endpoints { .. } => {}
                Status::Quota(it) => survey.quotas.push(Observed::new(entry, as_of, it)),
                Status::Claim(it) => _ = survey.claims.insert((namespace, name), Observed::new(entry, as_of, it)),
                Status::Warning(it) => {
                    survey.warnings.entry((namespace, &it.about)).or_default().push(Observed::new(entry, as_of, it));
                }
            }
        }
        survey
    }

    /// The latest about an object that is wanted.
    pub fn warning(
        &self,
        about: Key<'v>,
        is_wanted: impl Fn(&Observed<Warning>) -> bool,
    ) -> Option<&Observed<'v, Warning>> {
        self.warnings.get(&about)?.iter().filter(|warning| is_wanted(warning)).max_by_key(|warning| warning.last)
    }

    /// A quota that allows no more of a resource whose name has one of these endings.
    pub fn full_quota(&self, namespace: &str, endings: &[&str]) -> Option<(&Observed<'v, [QuotaLine]>, &'v QuotaLine)> {
        let is_full = |line: &&QuotaLine| {
            endings.iter().any(|ending| line.resource.ends_with(ending)) && excess(line).is_some_and(|it| it >= 0.0)
        };
        let mut quotas = self.quotas.iter().filter(|quota| quota.id.namespace == namespace);
        quotas.find_map(|quota| Some((quota, quota.status.iter().find(is_full)?)))
    }
}

/// By how much more is used than is allowed.
pub fn excess(line: &QuotaLine) -> Option<f64> {
    let amount = |text: &str| quantity::read(&text.into());
    Some(amount(&line.used)? - amount(&line.hard)?)
}
