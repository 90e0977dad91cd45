//! The scenario's Kubernetes objects. The real tools change them, and the real watch turns them into Signals.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde_json::{Value as Json, json};

use super::pods::Pods;
use super::scenario::{Answer, Deployment, Happening, Scenario};
use super::traces::Routes;
use crate::clients::kubernetes::{Cluster, Declaration};
use crate::domain::object::{RESTARTED_AT, at, list, put, text};
use crate::domain::routes::{self, Weights};
use crate::domain::{ClusterChange, ObjectKind, ObjectRef, quantity};
use crate::ingest::cluster::Observer;
use crate::settings::Settings;
use crate::signal::{Batcher, Time};

/// For a service whose settings name no object.
const NAMESPACE: &str = "default";
/// Each resource, and what the OpenTelemetry Collector calls its request.
const REQUESTS: [(&str, &str); 2] = [("cpu", "k8s.container.cpu_request"), ("memory", "k8s.container.memory_request")];

/// A service's objects. They exist only if the scenario gives it a `deployment`, and `weights`.
struct Objects {
    workload: ObjectRef,
    virtual_service: ObjectRef,
}

pub struct Kubernetes<'s> {
    pub cluster: Cluster,
    pub routes: Routes,
    /// By service.
    pub pods: BTreeMap<&'s str, Pods>,
    /// By service: each request's metric, and its amount.
    pub requests: BTreeMap<String, Vec<(&'static str, f64)>>,
    places: BTreeMap<&'s str, Objects>,
    /// `None` if the settings turn the watch off.
    observer: Option<Observer>,
    has_changed: bool,
    restarts: u64,
}

impl<'s> Kubernetes<'s> {
    pub fn new(scenario: &'s Scenario, settings: &Settings) -> Result<Kubernetes<'s>> {
        let mut places = BTreeMap::new();
        let mut objects = Vec::new();
        for (name, service) in &scenario.service {
            let declared = settings.service.get(name).cloned().unwrap_or_default();
            let declaration = Declaration::read(&declared).with_context(|| format!("service.{name}"))?;
            let own = |kind: ObjectKind| ObjectRef { namespace: NAMESPACE.into(), kind, name: name.clone() };
            let place = Objects {
                workload: declared.workload.as_ref().map_or_else(|| own(ObjectKind::Deployment), |it| it.object()),
                virtual_service: declaration.virtual_service.unwrap_or_else(|| own(ObjectKind::VirtualService)),
            };
            if let Some(deployment) = &service.deployment {
                objects.push(workload(&place.workload, declaration.workload.map(|(_, manifest)| manifest), deployment));
            }
            if !service.weights.is_empty() {
                objects.push(virtual_service(&place.virtual_service, &service.weights));
            }
            places.insert(name.as_str(), place);
        }
        let namespaces = settings.kubernetes.as_ref().map(|it| it.namespaces.clone()).unwrap_or_default();
        let is_watched = settings.kubernetes.as_ref().is_none_or(|it| it.watch);
        Ok(Kubernetes {
            cluster: Cluster::in_memory(namespaces, objects),
            routes: Routes::new(),
            pods: BTreeMap::new(),
            requests: BTreeMap::new(),
            places,
            observer: is_watched.then(|| Observer::new(&settings.service, scenario.place())).transpose()?,
            has_changed: true,
            restarts: 0,
        })
    }

    pub fn write(&mut self, now: Time, out: &mut Batcher) {
        self.catch_up(now, out);
        for (service, pods) in &mut self.pods {
            pods.advance(service, now);
        }
        if let Some(observer) = &mut self.observer {
            observer.report_drift(now, out);
        }
    }

    /// Says what happened.
    pub fn happen(&mut self, event: &Happening, now: Time, out: &mut Batcher) -> Result<String> {
        // A change shows only against what was seen before it.
        self.catch_up(now, out);
        let service = &event.service;
        let place = self.places.get(service.as_str()).with_context(|| format!("there is no service {service}"))?;
        if let Some(warning) = &event.warning {
            self.restarts += 1;
            if let Some(observer) = &mut self.observer {
                observer.see(&pod_trouble(&place.workload, warning, self.restarts, now), now, out);
            }
            return Ok(format!("a pod of {service}: {warning}"));
        }
        let object = if event.weights.is_some() { &place.virtual_service } else { &place.workload };
        let objects = self.cluster.objects_in_memory();
        let mut live = find(&objects, object).with_context(|| format!("there is no {object}"))?.clone();
        let news = if let Some(weights) = &event.weights {
            routes::set_weights(&mut live, weights);
            format!("someone sets the weights of {service} to {}", routes::weights_text(weights))
        } else if let Some(tag) = &event.deploy {
            retag(object, &mut live, tag);
            format!("{service} {tag} is deployed")
        } else {
            let replicas = event.replicas.unwrap_or_default();
            put(&mut live, "/spec/replicas", replicas.into());
            format!("someone scales {service} to {replicas}")
        };
        self.cluster.upsert_in_memory(live);
        self.has_changed = true;
        Ok(news)
    }

    /// Does to a service's Deployment what an answer says that its tool does.
    pub fn roll_out(&mut self, service: &str, answer: &Answer, now: Time) -> Result<()> {
        if answer.deploys.is_none() && !answer.restarts {
            return Ok(());
        }
        let objects = self.cluster.objects_in_memory();
        let object = self.places.get(service).map(|place| &place.workload);
        let found = object.and_then(|object| Some((object, find(&objects, object)?.clone())));
        let (object, mut live) = found.with_context(|| format!("service.{service} has no `deployment`"))?;
        if let Some(tag) = &answer.deploys {
            retag(object, &mut live, tag);
        }
        if answer.restarts {
            put(&mut live, &format!("{}{RESTARTED_AT}", object.kind.template()), format!("{now:.0}").into());
        }
        self.cluster.upsert_in_memory(live);
        self.has_changed = true;
        Ok(())
    }

    pub async fn apply(&mut self, change: &ClusterChange) -> Result<()> {
        self.has_changed = true;
        let result = crate::tools::cluster::apply(change, &self.cluster).await?;
        ensure!(result.ok, "{}", result.detail);
        Ok(())
    }

    fn catch_up(&mut self, now: Time, out: &mut Batcher) {
        if !std::mem::take(&mut self.has_changed) {
            return;
        }
        let objects = self.cluster.objects_in_memory();
        if let Some(observer) = &mut self.observer {
            for object in &objects {
                observer.see(object, now, out);
            }
        }
        for (service, place) in &self.places {
            if let Some(weights) = find(&objects, &place.virtual_service).and_then(routes::weights) {
                self.routes.insert(service.to_string(), weights.into_iter().collect());
            }
            if let Some(live) = find(&objects, &place.workload) {
                let (_, version) = name_and_tag(text(live, &format!("{}/image", container(&place.workload, live))));
                let template =
                    xxhash_rust::xxh3::xxh3_64(at(live, place.workload.kind.template()).to_string().as_bytes());
                let replicas = at(live, "/spec/replicas").as_u64().unwrap_or(1) as usize;
                self.pods.entry(service).or_default().want(replicas, version, template);
                let requests = &at(live, &container(&place.workload, live))["resources"]["requests"];
                let amounts = REQUESTS
                    .into_iter()
                    .filter_map(|(resource, metric)| Some((metric, quantity::read(&requests[resource])?)));
                self.requests.insert(service.to_string(), amounts.collect());
            }
        }
    }
}

fn find<'j>(objects: &'j [Json], wanted: &ObjectRef) -> Option<&'j Json> {
    objects.iter().find(|object| ObjectRef::of(object).is_some_and(|it| it == *wanted))
}

/// The pointer to the container that is named as the workload, or else to the first.
fn container(object: &ObjectRef, workload: &Json) -> String {
    let containers = format!("{}/spec/containers", object.kind.template());
    let index = list(workload, &containers).iter().position(|it| text(it, "/name") == object.name);
    format!("{containers}/{}", index.unwrap_or(0))
}

/// A colon before the last slash is a registry's port.
fn name_and_tag(image: &str) -> (&str, &str) {
    image.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unwrap_or((image, ""))
}

fn retag(object: &ObjectRef, workload: &mut Json, tag: &str) {
    let pointer = format!("{}/image", container(object, workload));
    let image = format!("{}:{tag}", name_and_tag(text(workload, &pointer)).0);
    put(workload, &pointer, image.into());
}

fn named(object: &ObjectRef) -> Json {
    json!({"kind": object.kind.as_str(), "metadata": {"namespace": object.namespace, "name": object.name}})
}

/// It starts from the manifest, if there is one, so that only what the scenario says can be drift.
fn workload(object: &ObjectRef, manifest: Option<Json>, deployment: &Deployment) -> Json {
    let mut live = named(object);
    let containers = json!([{"name": object.name, "image": format!("{}:1.0.0", object.name)}]);
    put(&mut live, &format!("{}/spec/containers", object.kind.template()), containers);
    if let Some(manifest) = manifest {
        put(&mut live, "/spec", at(&manifest, "/spec").clone());
    }
    put(&mut live, "/spec/replicas", deployment.replicas.into());
    if let Some(tag) = &deployment.version {
        retag(object, &mut live, tag);
    }
    let pointer = format!("{}/resources/requests", container(object, &live));
    put(&mut live, &pointer, json!({"cpu": deployment.cpu, "memory": deployment.memory}));
    live
}

fn virtual_service(object: &ObjectRef, weights: &Weights) -> Json {
    let route: Vec<Json> = weights
        .iter()
        .map(|(subset, weight)| json!({"destination": {"host": object.name, "subset": subset}, "weight": weight}))
        .collect();
    let mut live = named(object);
    put(&mut live, "/spec", json!({"hosts": [object.name], "http": [{"route": route}]}));
    live
}

/// An Event; but an OOM kill shows only in a pod's status, as in a real cluster.
fn pod_trouble(workload: &ObjectRef, warning: &str, restarts: u64, now: Time) -> Json {
    let (reason, message) = warning.split_once(':').unwrap_or((warning, ""));
    let pod = format!("{}-7d9f8c6b5-x2kqp", workload.name);
    let time = format!("{now:.0}");
    let metadata = json!({"namespace": workload.namespace, "name": pod});
    if reason == "OOMKilled" {
        let ended = json!({"terminated": {"reason": reason, "finishedAt": time}});
        let status = json!({"name": workload.name, "restartCount": restarts, "lastState": ended});
        return json!({"kind": "Pod", "metadata": metadata, "status": {"containerStatuses": [status]}});
    }
    json!({
        "kind": "Event",
        "metadata": metadata,
        "involvedObject": {"kind": "Pod", "namespace": workload.namespace, "name": pod},
        "type": "Warning",
        "reason": reason,
        "message": message,
        "lastTimestamp": time,
    })
}
