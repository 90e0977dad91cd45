//! A Kubernetes cluster, real or in memory, within the allowed namespaces.
//!
//! Only `live` and `watch` use the crate `kube`. Without the feature `kubernetes`, `no_client` stands in for them.

mod declared;
mod in_memory;
#[cfg(feature = "kubernetes")]
mod live;
#[cfg(test)]
#[cfg(feature = "kubernetes")]
pub mod mock;
#[cfg(not(feature = "kubernetes"))]
mod no_client;
mod settings;
#[cfg(test)]
#[cfg(feature = "kubernetes")]
mod tests;
#[cfg(feature = "kubernetes")]
mod watch;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value as Json, json};

use crate::domain::{ClusterChange, ObjectKind, ObjectRef};
pub use declared::{Declaration, Difference, check_services};
use in_memory::InMemory;
#[cfg(feature = "kubernetes")]
use live::Live;
#[cfg(not(feature = "kubernetes"))]
use no_client::{Live, Watch};
pub use settings::KubernetesSettings;
#[cfg(feature = "kubernetes")]
use watch::Watch;

/// The name under which the API server notes the fields that Sentinel has set.
pub const FIELD_MANAGER: &str = "sentinel";
/// Of one list.
const MAX_PAGES: usize = 250;
const MAX_MESSAGE_BYTES: usize = 1000;
const NO_CLIENT: &str = "this build has no Kubernetes client; build with --features kubernetes";

#[derive(Clone)]
pub enum Cluster {
    Live(Arc<Live>),
    InMemory(Arc<InMemory>),
}

/// Part of a list. Each item has its `kind`.
#[derive(Default)]
pub struct Page {
    pub items: Vec<Json>,
    /// Empty on the last page.
    pub next: String,
}

/// What a watch reports.
#[cfg_attr(not(feature = "kubernetes"), allow(dead_code, reason = "only a real client makes one"))]
pub enum Sighting {
    /// What is seen from here to `Listed` is all that there is.
    Listing,
    Listed,
    Seen(Json),
    Gone(Json),
}

#[derive(Debug, thiserror::Error)]
#[error("Kubernetes answered {code}: {message}")]
struct StatusError {
    code: u64,
    message: String,
    asked_pause: Duration,
}

impl StatusError {
    fn new(code: u64, message: &str) -> StatusError {
        let message = crate::signal::clip(message.trim(), MAX_MESSAGE_BYTES).into();
        StatusError { code, message, asked_pause: Duration::ZERO }
    }
}

/// How long the API server has asked a watch to stay away.
pub fn asked_pause(error: &anyhow::Error) -> Duration {
    error.downcast_ref::<StatusError>().map_or(Duration::ZERO, |status| status.asked_pause)
}

/// The HTTP status, if the error is an answer of the API server.
pub fn status_of(error: &anyhow::Error) -> Option<u64> {
    error.downcast_ref::<StatusError>().map(|status| status.code)
}

/// The later lines of a YAML error quote the file, which may hold credentials.
fn first_line(error: &impl ToString) -> String {
    error.to_string().lines().next().unwrap_or_default().into()
}

impl Cluster {
    /// It connects at the first call.
    pub fn live(settings: &KubernetesSettings) -> Cluster {
        Cluster::Live(Arc::new(Live::new(settings.clone())))
    }

    /// In memory. Like a real one, it keeps a ReplicaSet for each pod template that a Deployment has had.
    pub fn in_memory(namespaces: Vec<String>, objects: Vec<Json>) -> Cluster {
        Cluster::InMemory(Arc::new(InMemory::new(namespaces, objects)))
    }

    /// By kind, namespace and name. A live cluster has none.
    pub fn objects_in_memory(&self) -> Vec<Json> {
        match self {
            Cluster::Live(_) => Vec::new(),
            Cluster::InMemory(in_memory) => in_memory.objects(),
        }
    }

    /// Adds or replaces an object. A live cluster is left alone.
    pub fn upsert_in_memory(&self, object: Json) {
        if let Cluster::InMemory(in_memory) = self {
            in_memory.upsert(object);
        }
    }

    /// Whether Deployments can be listed in each allowed namespace.
    pub async fn ping(&self) -> Result<()> {
        for namespace in self.namespaces() {
            self.page(ObjectKind::Deployment, namespace, "", "").await?;
        }
        Ok(())
    }

    fn namespaces(&self) -> &[String] {
        match self {
            Cluster::Live(live) => &live.settings.namespaces,
            Cluster::InMemory(in_memory) => &in_memory.namespaces,
        }
    }

    pub fn admit(&self, namespace: &str) -> Result<()> {
        let is_allowed = self.namespaces().iter().any(|allowed| allowed == namespace);
        ensure!(is_allowed, "the namespace {namespace} is not among kubernetes.namespaces");
        Ok(())
    }

    pub async fn get(&self, object: &ObjectRef) -> Result<Json> {
        self.admit(&object.namespace)?;
        match self {
            Cluster::Live(live) => live.get(object).await,
            Cluster::InMemory(in_memory) => in_memory.get(object),
        }
    }

    /// `labels` is a label selector that only saves work: the caller still picks what it wants.
    pub async fn page(&self, kind: ObjectKind, namespace: &str, labels: &str, next: &str) -> Result<Page> {
        self.admit(namespace)?;
        match self {
            Cluster::Live(live) => live.page(kind, namespace, labels, next).await,
            Cluster::InMemory(in_memory) => Ok(Page { items: in_memory.list(kind, namespace), ..Page::default() }),
        }
    }

    /// A kind whose CRD is not installed has no objects.
    pub async fn list(&self, kind: ObjectKind, namespace: &str, labels: &str) -> Result<Vec<Json>> {
        let mut items = Vec::new();
        let mut next = String::new();
        let mut has_restarted = false;
        for _ in 0..MAX_PAGES {
            let page = match self.page(kind, namespace, labels, &next).await {
                Err(error) if status_of(&error) == Some(404) => Page::default(),
                // The list that `next` goes on with has expired.
                Err(error) if status_of(&error) == Some(410) && !has_restarted => {
                    items = Vec::new();
                    next = String::new();
                    has_restarted = true;
                    continue;
                }
                other => other?,
            };
            items.extend(page.items);
            next = page.next;
            if next.is_empty() {
                return Ok(items);
            }
        }
        bail!("{namespace} has more than {MAX_PAGES} pages of {kind}s")
    }

    /// Returns the patched object. It fails with 409 unless the object is still at `resource_version`.
    pub async fn patch(&self, change: &ClusterChange, resource_version: &str, dry_run: bool) -> Result<Json> {
        self.admit(&change.object.namespace)?;
        match self {
            Cluster::Live(live) => live.patch(&change.object, &change.patch(resource_version), dry_run).await,
            Cluster::InMemory(in_memory) => in_memory.patch(change, dry_run),
        }
        .with_context(|| format!("{} of {} failed", if dry_run { "the dry run" } else { "the patch" }, change.object))
    }

    /// Replaces the object's `managedFields`. It fails with 409 unless the object is still at `resource_version`.
    pub async fn set_managers(&self, object: &ObjectRef, managers: Vec<Json>, resource_version: &str) -> Result<()> {
        self.admit(&object.namespace)?;
        let Cluster::Live(live) = self else { return Ok(()) };
        let patch = json!([
            {"op": "replace", "path": "/metadata/managedFields", "value": managers},
            {"op": "replace", "path": "/metadata/resourceVersion", "value": resource_version},
        ]);
        live.patch(object, &patch, false).await.map(drop)
    }

    /// Deletes this very pod, and no later one of its name. One that has gone already is no error.
    pub async fn delete_pod(&self, pod: &ObjectRef, uid: &str, dry_run: bool) -> Result<()> {
        self.admit(&pod.namespace)?;
        let Cluster::Live(live) = self else { bail!("an imagined cluster has no pods") };
        match live.delete(pod, uid, dry_run).await {
            Err(error) if matches!(status_of(&error), Some(404 | 409)) => Ok(()),
            done => done,
        }
    }

    /// It only reads, so it may look outside the allowed namespaces.
    pub async fn watch(&self, kind: ObjectKind, namespace: &str) -> Result<Watch> {
        match self {
            Cluster::Live(live) => live.watch(kind, namespace).await,
            Cluster::InMemory(_) => bail!("an imagined cluster cannot be watched"),
        }
    }
}
