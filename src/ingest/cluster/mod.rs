//! Watches a Kubernetes cluster: the state of its objects, warnings, dying containers, new revisions and drift.

mod drift;
mod observer;
mod relay;
mod stream;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::Door;
use crate::clients::kubernetes::{Cluster, KubernetesSettings};
use crate::clock;
use crate::domain::{Catalog, ObjectKind};
use crate::system::cluster::{SYSTEM_NAMESPACE, Scope};
pub use observer::Observer;
use relay::Relay;
use stream::WatchEvent;

/// The watches wait while this many objects are unread.
const MAX_QUEUED: usize = 256;
const TICK: Duration = Duration::from_secs(1);

/// Dropping it ends them.
struct Watches {
    relay: Relay,
    events: mpsc::Receiver<(Scope, WatchEvent)>,
    /// Keeps the channel open even if nothing is watched.
    _sender: mpsc::Sender<(Scope, WatchEvent)>,
    _tasks: JoinSet<()>,
}

impl Watches {
    /// Each begins with a list.
    fn start(settings: &KubernetesSettings, cluster: &Cluster, observer: &mut Observer) -> Watches {
        let (sender, events) = mpsc::channel(MAX_QUEUED);
        let mut tasks = JoinSet::new();
        for scope in scopes(settings, observer) {
            observer.drift.blind.insert(scope.clone());
            tasks.spawn(stream::follow(scope, cluster.clone(), sender.clone()));
        }
        Watches { relay: Relay::new(settings), events, _sender: sender, _tasks: tasks }
    }
}

/// Returns at once if `watch` is off. `current` changes at each reload, and `catalog` finds the services in it.
pub async fn follow<S>(
    settings: KubernetesSettings,
    cluster: Cluster,
    mut current: watch::Receiver<Arc<S>>,
    catalog: fn(&S) -> &Catalog,
    door: Arc<Door>,
    stop: CancellationToken,
) {
    if !settings.watch {
        return;
    }
    let first = current.borrow_and_update().clone();
    let mut observer = match Observer::new(catalog(&first), settings.place()) {
        Ok(observer) => observer,
        Err(error) => {
            tracing::error!("Kubernetes is not watched: {error:#}");
            return;
        }
    };
    if !door.until_open(&stop).await {
        return;
    }
    let mut watches = Watches::start(&settings, &cluster, &mut observer);
    loop {
        let mut received = Vec::new();
        tokio::select! {
            () = stop.cancelled() => return,
            _ = watches.events.recv_many(&mut received, MAX_QUEUED) => {}
            Ok(()) = current.changed() => {
                let reloaded = current.borrow_and_update().clone();
                match observer.redeclare(catalog(&reloaded), clock::now()) {
                    Ok(()) => watches = Watches::start(&settings, &cluster, &mut observer),
                    Err(error) => tracing::error!("the Kubernetes watcher keeps the old services: {error:#}"),
                }
            }
            () = tokio::time::sleep(TICK) => {}
        }
        let batches = {
            let now = clock::now();
            let mut out = door.batcher();
            for (scope, event) in received {
                watches.relay.take(scope, event, &mut observer, now, &mut out);
            }
            watches.relay.vouch(&door.counters, now, &mut out);
            observer.report_drift(now, &mut out);
            out.finish()
        };
        if !door.store_patiently(&batches, &stop).await {
            return;
        }
    }
}

fn scopes(settings: &KubernetesSettings, observer: &Observer) -> BTreeSet<Scope> {
    use ObjectKind::*;
    let mut scopes = BTreeSet::new();
    for namespace in &settings.namespaces {
        let always = ObjectKind::WORKLOADS.into_iter().chain([Pod, Event, Hpa, Service, EndpointSlice, Quota, Claim]);
        // Most clusters have no Istio.
        let mesh = observer.drift.has_weights_in(namespace).then_some(VirtualService);
        scopes.extend(always.chain(mesh).map(|kind| Scope { namespace: namespace.clone(), kind }));
    }
    if settings.nodes {
        scopes.extend(
            [("", Node), (SYSTEM_NAMESPACE, Pod)].map(|(namespace, kind)| Scope { namespace: namespace.into(), kind }),
        );
    }
    scopes
}

#[cfg(test)]
mod tests;
