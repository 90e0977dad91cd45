//! A cluster's objects as they were last seen, by a watch or in the Collector's pulls.

pub mod objects;

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::domain::{ObjectKind, ObjectRef};
use crate::signal::{Kind, Level, Record, Signal, Time};
use objects::{Object, Status, Warning};

/// The service of every Signal about an object, so that one partition sees the whole cluster.
pub const CLUSTER_SERVICE: &str = "kubernetes";
pub const SYSTEM_NAMESPACE: &str = "kube-system";
/// What the pods of a cluster's DNS have, whichever program they run.
pub const DNS_LABEL: (&str, &str) = ("k8s-app", "kube-dns");
const ATTRIBUTE: &str = "update";
const MAX_MESSAGE_BYTES: usize = 600;
/// A pull comes in several requests. It is over after this pause, and takes no longer than the second.
const PULL_PAUSE: Duration = Duration::from_secs(10);
const LONGEST_PULL: Duration = Duration::from_secs(120);
/// The Collector's default.
const ASSUMED_PULL_INTERVAL: Duration = Duration::from_secs(3600);
const FORGET_AFTER: Duration = Duration::from_secs(86_400);
/// Kubernetes keeps its Events as long.
const KEEP_WARNINGS: Duration = Duration::from_secs(3600);

/// The Deployment of a ReplicaSet.
pub fn of_replica_set(name: &str) -> &str {
    name.rsplit_once('-').map_or(name, |(deployment, _)| deployment)
}

/// One kind of object in one namespace. Nodes have none.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Scope {
    pub namespace: String,
    pub kind: ObjectKind,
}

impl Scope {
    pub fn of(object: &ObjectRef) -> Scope {
        Scope { namespace: object.namespace.clone(), kind: object.kind }
    }

    pub fn holds(&self, object: &ObjectRef) -> bool {
        self.kind == object.kind && self.namespace == object.namespace
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Update {
    /// One of all that exist. What a later pull lacks has gone.
    Pulled(Object),
    Changed(Object),
    Deleted(ObjectRef),
    /// What has not been told since the list `began` has gone.
    Listed {
        scope: Scope,
        began: Time,
    },
    /// Every change to these, up to now, has been told.
    Watching {
        namespace: String,
        kinds: Vec<ObjectKind>,
    },
    /// An object of a kind that says nothing of health.
    Other,
}

impl Update {
    /// A message travels as the body, so that it is redacted as the text that it is.
    pub fn into_signal(mut self, name: &str) -> Signal {
        let body = match &mut self {
            Update::Pulled(object) | Update::Changed(object) => std::mem::take(&mut object.message),
            _ => String::new(),
        };
        let signal = Signal::new(Kind::Object, CLUSTER_SERVICE).body(body);
        let update = serde_json::to_string(&self).unwrap_or_default();
        Signal { service: CLUSTER_SERVICE.into(), name: name.into(), ..signal.attribute(ATTRIBUTE, update) }
    }

    pub fn read(record: &Record) -> Option<Update> {
        let mut update = serde_json::from_str(&record.attributes.text(ATTRIBUTE)?).ok()?;
        if let Update::Pulled(object) | Update::Changed(object) = &mut update {
            object.message = crate::signal::clip(record.body, MAX_MESSAGE_BYTES).into();
        }
        Some(update)
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct StoredObject {
    pub object: Object,
    seen: Time,
    /// When it was first seen as it is now.
    pub changed: Time,
    /// It was seen otherwise before that.
    pub was_altered: bool,
}

/// How the objects of a scope come.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
struct Feed {
    heard: Time,
    /// Up to here, a watch vouches for all of them.
    vouched_for: Time,
    /// By a watch that tells only of changes, and not that it goes on.
    has_changes: bool,
    /// When the latest pull began, and when its last object was received while its end is not yet dealt with.
    pull_began: Time,
    pull_received: Option<Time>,
    pull_interval: Option<Duration>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ClusterView {
    entries: BTreeMap<ObjectRef, StoredObject>,
    feeds: BTreeMap<Scope, Feed>,
    /// When a watch last told of any change.
    changed: Time,
    heard: Time,
}

impl ClusterView {
    pub fn count(&self) -> usize {
        self.entries.len() + self.feeds.len()
    }

    pub fn namespaces(&self) -> impl Iterator<Item = &str> {
        self.feeds.keys().map(|scope| scope.namespace.as_str())
    }

    /// `time` is when it was so. Returns false if it was new, and there was no room.
    pub fn update(&mut self, update: Update, time: Time, received: Time, has_room: bool) -> bool {
        self.heard = self.heard.max(time);
        if let Update::Pulled(object) | Update::Changed(object) = &update
            && !has_room
            && !self.entries.contains_key(&object.id)
        {
            return false;
        }
        match update {
            Update::Pulled(object) => {
                self.hear_pull(Scope::of(&object.id), time, received);
                self.keep(object, time);
            }
            Update::Changed(object) => {
                let feed = self.feeds.entry(Scope::of(&object.id)).or_default();
                feed.heard = time;
                feed.has_changes = true;
                self.changed = self.changed.max(time);
                self.keep(object, time);
            }
            Update::Deleted(id) => {
                self.entries.remove(&id);
            }
            Update::Listed { scope, began } => {
                self.drop_unseen(&scope, began);
                self.vouch_for(scope, time, has_room);
            }
            Update::Watching { namespace, kinds } => {
                for kind in kinds {
                    self.vouch_for(Scope { namespace: namespace.clone(), kind }, time, has_room);
                }
            }
            Update::Other => {}
        }
        true
    }

    /// Takes the Signal of a Kubernetes Event, which may say why an object is as it is.
    pub fn hear_event(&mut self, namespace: &str, event: &Record, has_room: bool) {
        let attribute = |key| event.attributes.text(key).unwrap_or_default();
        let (kind, name) = (attribute("object.kind"), attribute("object.name"));
        if event.level < Level::Warn {
            return;
        }
        let Some((_, message)) = event.body.split_once(": ") else { return };
        let about = if kind == "ReplicaSet" { of_replica_set(&name) } else { &name };
        // One reason may stand for several things, as `Unhealthy` does for each kind of probe.
        let name = format!("{about} {} {}", event.name, message.split(' ').next().unwrap_or_default());
        let id = ObjectRef { namespace: namespace.into(), kind: ObjectKind::Event, name };
        if has_room || self.entries.contains_key(&id) {
            let status = Status::Warning(Warning { about: about.into(), reason: event.name.into(), last: event.time });
            let message = crate::signal::clip(message, MAX_MESSAGE_BYTES).into();
            self.keep(Object { id, created: event.time, message, status }, event.time);
        }
    }

    fn vouch_for(&mut self, scope: Scope, time: Time, has_room: bool) {
        if has_room || self.feeds.contains_key(&scope) {
            let feed = self.feeds.entry(scope).or_default();
            feed.heard = time;
            feed.vouched_for = time;
        }
    }

    fn keep(&mut self, object: Object, time: Time) {
        match self.entries.get_mut(&object.id) {
            // A sender's retry may come after what it sent next.
            Some(known) if time < known.seen => {}
            Some(known) if known.object == object => known.seen = time,
            known => {
                let was_altered = known.is_some();
                self.entries.insert(object.id.clone(), StoredObject { object, seen: time, changed: time, was_altered });
            }
        }
    }

    fn hear_pull(&mut self, scope: Scope, time: Time, received: Time) {
        let feed = self.feeds.entry(scope.clone()).or_default();
        let began = feed.pull_began;
        let is_next = time.since(feed.heard) > PULL_PAUSE || time.since(began) > LONGEST_PULL;
        let was_open = feed.pull_received.replace(received).is_some();
        feed.heard = feed.heard.max(time);
        if is_next {
            feed.pull_began = time;
            feed.pull_interval = (!began.is_unset()).then(|| time.since(began));
            if was_open {
                self.drop_unseen(&scope, began);
            }
        }
    }

    fn drop_unseen(&mut self, scope: &Scope, since: Time) {
        let first = ObjectRef { namespace: scope.namespace.clone(), kind: scope.kind, name: String::new() };
        let held = self.entries.range(first..).take_while(|(id, _)| scope.holds(id));
        let gone: Vec<_> = held.filter(|(_, entry)| entry.seen < since).map(|(id, _)| id.clone()).collect();
        for id in gone {
            self.entries.remove(&id);
        }
    }

    /// Drops what the pulls that are over by `now` have lacked, and what nothing has told of for long.
    pub fn settle(&mut self, now: Time) {
        let usual_interval = self.feeds.values().filter_map(|feed| feed.pull_interval).max();
        let mut ended = Vec::new();
        for (scope, feed) in &mut self.feeds {
            if feed.pull_received.take_if(|received| now.since(*received) >= PULL_PAUSE).is_some() {
                ended.push((scope.clone(), feed.pull_began));
            }
            // A pull that finds nothing sends nothing.
            let interval = feed.pull_interval.or(usual_interval).unwrap_or(ASSUMED_PULL_INTERVAL);
            if !feed.pull_began.is_unset() && self.heard.since(feed.heard) > (interval * 5 / 2).max(LONGEST_PULL) {
                feed.pull_began = Time::UNSET;
                ended.push((scope.clone(), self.heard));
            }
        }
        let is_forgotten = |(scope, _): &(&Scope, &Feed)| now.since(self.known_until(scope)) > FORGET_AFTER;
        let forgotten: Vec<_> = self.feeds.iter().filter(is_forgotten).map(|(scope, _)| scope.clone()).collect();
        for scope in forgotten {
            self.feeds.remove(&scope);
            ended.push((scope, now));
        }
        for (scope, since) in ended {
            self.drop_unseen(&scope, since);
        }
        self.entries.retain(|_, entry| match &entry.object.status {
            Status::Warning(warning) => now.since(warning.last) < KEEP_WARNINGS,
            _ => true,
        });
    }

    /// Up to when a watch shows that nothing in the scope has changed untold.
    fn watched_until(&self, scope: &Scope) -> Time {
        match self.feeds.get(scope) {
            Some(feed) if feed.vouched_for.is_unset() && feed.has_changes => self.changed,
            Some(feed) => feed.vouched_for,
            None => Time::UNSET,
        }
    }

    /// Unset if nothing tells of the scope.
    pub fn known_until(&self, scope: &Scope) -> Time {
        self.watched_until(scope).max(self.feeds.get(scope).map_or(Time::UNSET, |feed| feed.heard))
    }

    pub fn pull_interval(&self, scope: &Scope) -> Option<Duration> {
        self.feeds.get(scope).filter(|feed| !feed.has_changes)?.pull_interval
    }

    /// Each with the time up to which it is known to be so. A gap in what we see makes nothing older.
    pub fn entries(&self) -> impl Iterator<Item = (&StoredObject, Time)> {
        let mut current: Option<(Scope, Time)> = None;
        self.entries.iter().map(move |(id, entry)| {
            current.take_if(|(scope, _)| !scope.holds(id));
            let (_, watched_until) = current.get_or_insert_with(|| (Scope::of(id), self.watched_until(&Scope::of(id))));
            (entry, entry.seen.max(*watched_until))
        })
    }
}
