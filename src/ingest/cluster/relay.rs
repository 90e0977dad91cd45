//! Hands what the watches see on to detection, and says how far it can be relied on.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde_json::Value as Json;

use super::Observer;
use super::stream::WatchEvent;
use crate::clients::kubernetes::{KubernetesSettings, Sighting};
use crate::counters::Counters;
use crate::domain::{ObjectKind, ObjectRef};
use crate::ingest::formats::kubernetes::{self, Sight};
use crate::signal::{Batcher, Place, Signal, Time};
use crate::system::cluster::{DNS_LABEL, Scope, Update};

const VOUCH_EVERY: Duration = Duration::from_secs(5);
/// They are watched for warnings, drift and deploys, and have no state that shows health.
const OF_NO_STATE: [ObjectKind; 4] =
    [ObjectKind::Event, ObjectKind::CronJob, ObjectKind::Hpa, ObjectKind::VirtualService];

pub struct Relay {
    place: Place,
    namespaces: Vec<String>,
    /// Those whose every change is being seen.
    watching: BTreeSet<Scope>,
    /// When each list that is under way began, and the names in it so far.
    listing: BTreeMap<Scope, (Time, BTreeSet<String>)>,
    problems: BTreeMap<Scope, String>,
    vouched_at: Time,
}

fn described(scope: &Scope) -> String {
    match scope.namespace.as_str() {
        "" => format!("{}s", scope.kind),
        namespace => format!("{}s in {namespace}", scope.kind),
    }
}

impl Relay {
    pub fn new(settings: &KubernetesSettings) -> Relay {
        Relay {
            place: settings.place(),
            namespaces: settings.namespaces.clone(),
            watching: BTreeSet::new(),
            listing: BTreeMap::new(),
            problems: BTreeMap::new(),
            vouched_at: Time::UNSET,
        }
    }

    pub fn take(&mut self, scope: Scope, event: WatchEvent, observer: &mut Observer, now: Time, out: &mut Batcher) {
        match event {
            WatchEvent::Received(Sighting::Listing) => {
                self.listing.insert(scope, (now, BTreeSet::new()));
            }
            WatchEvent::Received(Sighting::Seen(object)) => {
                if let Some((_, names)) = self.listing.get_mut(&scope) {
                    names.extend(object["metadata"]["name"].as_str().map(String::from));
                }
                if self.namespaces.contains(&scope.namespace) {
                    observer.see(&object, now, out);
                }
                self.pass_on(&scope, &object, Sight::Changed, now, out);
            }
            WatchEvent::Received(Sighting::Gone(object)) => {
                let gone = ObjectRef::of(&object);
                observer.forget(|known| Some(known) == gone.as_ref());
                self.pass_on(&scope, &object, Sight::Deleted, now, out);
            }
            WatchEvent::Received(Sighting::Listed) => {
                let Some((began, names)) = self.listing.remove(&scope) else { return };
                observer.forget(|known| scope.holds(known) && !names.contains(&known.name));
                observer.drift.blind.remove(&scope);
                self.problems.remove(&scope);
                if !OF_NO_STATE.contains(&scope.kind) {
                    self.send(Update::Listed { scope: scope.clone(), began }.into_signal(&described(&scope)), now, out);
                    self.watching.insert(scope);
                }
            }
            WatchEvent::Lost(why) => {
                self.watching.remove(&scope);
                observer.drift.blind.insert(scope.clone());
                if let Some(why) = why.filter(|why| self.problems.get(&scope) != Some(why)) {
                    tracing::warn!("cannot watch {}: {why}", described(&scope));
                    self.problems.insert(scope, why);
                }
            }
        }
    }

    /// Outside its own namespaces, Sentinel looks only at nodes, at the pods that they are made of, and at DNS.
    fn pass_on(&self, scope: &Scope, object: &Json, sight: Sight, now: Time, out: &mut Batcher) {
        let is_ours = self.namespaces.contains(&scope.namespace) || scope.kind == ObjectKind::Node;
        let is_dns = object["metadata"]["labels"][DNS_LABEL.0] == DNS_LABEL.1;
        let is_wanted = is_ours || is_dns || kubernetes::is_part_of_node(object);
        if is_wanted
            && !OF_NO_STATE.contains(&scope.kind)
            && let Some(signal) = kubernetes::object(object, sight)
        {
            self.send(signal, now, out);
        }
    }

    fn send(&self, signal: Signal, now: Time, out: &mut Batcher) {
        out.push_signal(&Signal { time: now, ..signal }.located(&self.place));
    }

    /// Tells detection which watches go on, and `status` which do not.
    pub fn vouch(&mut self, counters: &Counters, now: Time, out: &mut Batcher) {
        let more = match self.problems.len() {
            0 | 1 => String::new(),
            count => format!("; nor {} other kinds or namespaces, which the log names", count - 1),
        };
        let first = self.problems.first_key_value();
        counters.set_watch(
            first.map_or(Ok(()), |(scope, why)| Err(format!("cannot watch {}: {why}{more}", described(scope)))),
        );
        if (self.vouched_at..self.vouched_at + VOUCH_EVERY).contains(&now) {
            return;
        }
        self.vouched_at = now;
        let mut by_namespace = BTreeMap::<&String, Vec<ObjectKind>>::new();
        for scope in &self.watching {
            by_namespace.entry(&scope.namespace).or_default().push(scope.kind);
        }
        for (namespace, kinds) in by_namespace {
            self.send(Update::Watching { namespace: namespace.clone(), kinds }.into_signal("watching"), now, out);
        }
    }
}
