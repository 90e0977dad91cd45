//! Turns Kubernetes objects, as they are seen, into Signals. It reads no clock.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Result;
use serde_json::Value as Json;
use xxhash_rust::xxh3::xxh3_64;

use super::drift::DriftTracker;
use crate::domain::object::{at, images, list, template_digest, text};
use crate::domain::{Catalog, ObjectKind, ObjectRef, Workload};
use crate::ingest::formats::kubernetes::{self, SOURCE, owner_of};
use crate::signal::{Batcher, Kind, Level, Place, Signal, Time};

const MAX_WORKLOADS: usize = 50_000;
/// Between this many and twice as many happenings are remembered, so that none is told twice.
const MAX_TOLD: usize = 50_000;
/// What is older, as after a long outage, is history.
const NEWS_FOR: Duration = Duration::from_secs(15 * 60);

pub struct Observer {
    /// The cluster's.
    place: Place,
    /// By service, as far as its settings state it.
    declared_places: BTreeMap<String, Place>,
    /// By service.
    workloads: BTreeMap<String, Workload>,
    /// The digest of each workload's pod template.
    templates: BTreeMap<ObjectRef, String>,
    /// When it was first used. What happened before is history.
    started: Option<Time>,
    told: BTreeSet<u64>,
    told_earlier: BTreeSet<u64>,
    pub(super) drift: DriftTracker,
}

impl Observer {
    /// Reads the services' manifests.
    pub fn new(catalog: &Catalog, place: Place) -> Result<Observer> {
        Ok(Observer {
            place,
            declared_places: declared_places(catalog),
            workloads: workloads(catalog),
            templates: BTreeMap::new(),
            started: None,
            told: BTreeSet::new(),
            told_earlier: BTreeSet::new(),
            drift: DriftTracker::new(catalog)?,
        })
    }

    /// Takes reloaded services, or on an error keeps the old ones. What has been told stays told.
    pub(super) fn redeclare(&mut self, catalog: &Catalog, now: Time) -> Result<()> {
        self.drift.redeclare(catalog, now)?;
        self.workloads = workloads(catalog);
        self.declared_places = declared_places(catalog);
        Ok(())
    }

    /// Takes an object of any kind. Seeing it again unchanged gives nothing.
    pub fn see(&mut self, object: &Json, now: Time, out: &mut Batcher) {
        self.started.get_or_insert(now);
        let Some(id) = ObjectRef::of(object) else { return };
        self.drift.see(&id, object, now);
        let signals: Vec<Signal> = match id.kind {
            ObjectKind::Event => self.warning(&id, object, now).into_iter().collect(),
            ObjectKind::Pod => self.deaths(&id, object, now),
            kind if ObjectKind::WORKLOADS.contains(&kind) => self.deploy(&id, object, now).into_iter().collect(),
            _ => Vec::new(),
        };
        self.send(signals, now, out);
    }

    /// Sends `sentinel.drift` for each service whose drift has changed, or was last sent 10 s ago.
    pub fn report_drift(&mut self, now: Time, out: &mut Batcher) {
        self.started.get_or_insert(now);
        let gauges = self.drift.gauges(now);
        self.send(gauges, now, out);
    }

    pub(super) fn forget(&mut self, is_gone: impl Fn(&ObjectRef) -> bool) {
        self.templates.retain(|object, _| !is_gone(object));
        self.drift.forget(is_gone);
    }

    fn send(&self, signals: Vec<Signal>, now: Time, out: &mut Batcher) {
        for signal in signals {
            let time = if signal.time.is_unset() { now } else { signal.time.min(now) };
            let mut signal = Signal { time, ..signal }.located(&self.place);
            if let Some(workload) = self.workloads.get(&signal.service) {
                signal.namespace.clone_from(&workload.namespace);
                if let Some(place) = self.declared_places.get(&signal.service) {
                    signal.locate(place);
                }
            }
            out.push_signal(&signal);
        }
    }

    /// The service that names this workload, or else one called as it is, unless that one runs elsewhere.
    fn service_of(&self, namespace: &str, workload: &str) -> Option<String> {
        match self.workloads.iter().find(|(_, it)| it.namespace == namespace && it.name == workload) {
            Some((service, _)) => Some(service.clone()),
            None => (!self.workloads.contains_key(workload)).then(|| workload.to_string()),
        }
    }

    fn is_recent(&self, time: Time, now: Time) -> bool {
        // Kubernetes gives whole seconds.
        time.secs() >= self.started.unwrap_or(now).secs() && now.since(time) < NEWS_FOR
    }

    fn is_news(&mut self, happening: &str, time: Time, now: Time) -> bool {
        if !time.is_unset() && !self.is_recent(time, now) {
            return false;
        }
        if self.told.len() >= MAX_TOLD {
            self.told_earlier = std::mem::take(&mut self.told);
        }
        let key = xxh3_64(happening.as_bytes());
        self.told.insert(key) && !self.told_earlier.contains(&key)
    }

    fn warning(&mut self, id: &ObjectRef, event: &Json, now: Time) -> Option<Signal> {
        if event["type"] != "Warning" {
            return None;
        }
        let signal = kubernetes::event(event)?;
        let service = self.service_of(&id.namespace, &signal.service)?;
        let is_news = self.is_news(&format!("{id} {} {}", signal.time, signal.body), signal.time, now);
        is_news.then_some(Signal { service, ..signal })
    }

    /// Kubernetes writes no Event for an OOM kill: it shows only in the pod's status.
    fn deaths(&mut self, id: &ObjectRef, pod: &Json, now: Time) -> Vec<Signal> {
        let Some(service) = self.service_of(&id.namespace, owner_of(pod).1) else { return Vec::new() };
        let mut signals = Vec::new();
        for status in list(pod, "/status/initContainerStatuses").iter().chain(list(pod, "/status/containerStatuses")) {
            let container = text(status, "/name");
            let restarts = status["restartCount"].as_u64().unwrap_or(0);
            let ended = status.pointer("/state/terminated").unwrap_or(at(status, "/lastState/terminated"));
            let ended_at: Time = text(ended, "/finishedAt").parse().unwrap_or_default();
            let which = if ended_at.is_unset() { restarts.to_string() } else { ended_at.to_string() };
            let mut tell = |name: &str, time: Time, what: &str| {
                if self.is_news(&format!("{id} {container} {name} {which}"), time, now) {
                    let signal = about(Kind::Event, id)
                        .body(format!("{name} on {id}: the container {container} {what} (restarts: {restarts})"))
                        .attribute("container", container)
                        .attribute("restarts", restarts)
                        .attribute("node", text(pod, "/spec/nodeName"));
                    signals.push(Signal {
                        time,
                        service: service.clone(),
                        level: Level::Error,
                        name: name.into(),
                        ..signal
                    });
                }
            };
            if ended["reason"] == "OOMKilled" {
                tell("OOMKilled", ended_at, "ran out of memory");
            }
            // A crash loop is a present state, however long ago it began.
            if text(status, "/state/waiting/reason") == "CrashLoopBackOff" {
                tell("CrashLoopBackOff", Time::UNSET, "keeps crashing");
            }
        }
        signals
    }

    /// A new pod template. Scaling and restarting are no deploys.
    fn deploy(&mut self, id: &ObjectRef, workload: &Json, now: Time) -> Option<Signal> {
        if self.templates.len() >= MAX_WORKLOADS && !self.templates.contains_key(id) {
            return None;
        }
        let template = at(workload, id.kind.template());
        let digest = template_digest(template);
        let created = text(workload, "/metadata/creationTimestamp").parse::<Time>();
        let is_new = match self.templates.insert(id.clone(), digest.clone()) {
            Some(known) => known != digest,
            None => created.is_ok_and(|created| Some(created) > self.started && self.is_recent(created, now)),
        };
        if !is_new {
            return None;
        }
        let service = self.service_of(&id.namespace, &id.name)?;
        let images = images(template).map(|(_, image)| image).collect::<Vec<_>>().join(", ");
        let signal =
            about(Kind::Change, id).body(format!("a new revision of {id}: {images}")).attribute("images", images);
        Some(Signal { service, name: "deploy".into(), ..signal })
    }
}

fn workloads(catalog: &Catalog) -> BTreeMap<String, Workload> {
    catalog.iter().filter_map(|(name, service)| Some((name.clone(), service.workload.clone()?))).collect()
}

fn declared_places(catalog: &Catalog) -> BTreeMap<String, Place> {
    catalog.iter().map(|(name, service)| (name.clone(), service.place())).collect()
}

fn about(kind: Kind, object: &ObjectRef) -> Signal {
    Signal { namespace: object.namespace.clone(), ..Signal::new(kind, SOURCE) }
        .attribute("namespace", object.namespace.as_str())
        .attribute("object.kind", object.kind.as_str())
        .attribute("object.name", object.name.as_str())
}
