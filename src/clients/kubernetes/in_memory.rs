//! A cluster in memory, for rehearsals.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use serde_json::{Value as Json, json};

use super::StatusError;
use crate::domain::object::{REVISION, at, list, put, template_digest, text};
use crate::domain::{ClusterChange, ObjectKind, ObjectRef};

/// By kind, namespace and name.
type Objects = BTreeMap<[String; 3], Json>;

pub struct InMemory {
    pub(super) namespaces: Vec<String>,
    objects: Mutex<Objects>,
}

impl InMemory {
    pub(super) fn new(namespaces: Vec<String>, mut objects: Vec<Json>) -> InMemory {
        let in_memory = InMemory { namespaces, objects: Mutex::default() };
        // The ReplicaSets that are given come before those that are made.
        objects.sort_by_key(|object| object["kind"] == "Deployment");
        for object in objects {
            in_memory.upsert(object);
        }
        in_memory
    }

    fn lock(&self) -> MutexGuard<'_, Objects> {
        self.objects.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn objects(&self) -> Vec<Json> {
        self.lock().values().cloned().collect()
    }

    pub(super) fn list(&self, kind: ObjectKind, namespace: &str) -> Vec<Json> {
        let is_wanted = |it: &&Json| it["kind"] == kind.as_str() && text(it, "/metadata/namespace") == namespace;
        self.lock().values().filter(is_wanted).cloned().collect()
    }

    pub(super) fn get(&self, object: &ObjectRef) -> Result<Json> {
        let key = [object.kind.to_string(), object.namespace.clone(), object.name.clone()];
        let found = self.lock().get(&key).cloned();
        Ok(found.ok_or_else(|| StatusError::new(404, &format!("{object} not found")))?)
    }

    pub(super) fn patch(&self, change: &ClusterChange, dry_run: bool) -> Result<Json> {
        let mut object = self.get(&change.object)?;
        change.apply_to(&mut object);
        if !dry_run {
            self.upsert(object.clone());
        }
        Ok(object)
    }

    pub(super) fn upsert(&self, mut object: Json) {
        if object["kind"] == "Deployment" {
            self.keep_revision(&mut object);
        }
        let key = ["/kind", "/metadata/namespace", "/metadata/name"].map(|pointer| text(&object, pointer).to_string());
        let mut objects = self.lock();
        let generation = objects.get(&key).and_then(|old| at(old, "/metadata/generation").as_u64()).unwrap_or(0);
        put(&mut object, "/metadata/generation", (generation + 1).into());
        objects.insert(key, object);
    }

    /// As the Deployment controller does: the ReplicaSet that has the template, old or new, gets the last number.
    fn keep_revision(&self, deployment: &mut Json) {
        let Some(owner) = ObjectRef::of(deployment) else { return };
        let mut owned = self.list(ObjectKind::ReplicaSet, &owner.namespace);
        owned.retain(|it| list(it, "/metadata/ownerReferences").iter().any(|reference| owner.is_named_by(reference)));
        let number = |replica_set: &Json| text(replica_set, REVISION).parse::<u64>().unwrap_or(0);
        let last = owned.iter().map(number).max().unwrap_or(0);
        let template = at(deployment, "/spec/template").clone();
        let digest = template_digest(&template);
        let same =
            owned.into_iter().filter(|it| template_digest(at(it, "/spec/template")) == digest).max_by_key(number);
        let is_last = same.as_ref().is_some_and(|it| number(it) == last);
        let revision = if is_last { last } else { last.saturating_add(1) }.to_string();
        put(deployment, REVISION, revision.as_str().into());
        if !is_last {
            let metadata = json!({
                "namespace": owner.namespace,
                "name": format!("{}-r{revision}", owner.name),
                "ownerReferences": [{"kind": "Deployment", "name": owner.name, "controller": true}],
            });
            let mut replica_set = same
                .unwrap_or_else(|| json!({"kind": "ReplicaSet", "metadata": metadata, "spec": {"template": template}}));
            put(&mut replica_set, REVISION, revision.into());
            self.upsert(replica_set);
        }
    }
}
