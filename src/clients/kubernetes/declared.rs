//! What a service's settings and manifest declare, and how the cluster differs from that.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::Value as Json;

use super::first_line;
use crate::domain::object::{at, list, text};
use crate::domain::routes::{self, Weights};
use crate::domain::{Catalog, ObjectKind, ObjectRef, Problems, Service, Workload, is_object_name, quantity};

const MAX_MANIFEST_BYTES: usize = 4 << 20;

#[derive(Debug, Clone)]
pub struct Declaration {
    /// As the manifest has it.
    pub workload: Option<(ObjectRef, Json)>,
    pub virtual_service: Option<ObjectRef>,
    pub weights: Option<Weights>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Difference {
    /// `replicas`, `image`, `requests` or `weights`.
    pub field: &'static str,
    pub text: String,
}

pub fn check_services(catalog: &Catalog, problems: &mut Problems) {
    for (name, service) in catalog {
        let is_chance = (0.0..=1.0).contains(&service.eviction_tolerance);
        problems.require(is_chance, format!("service.{name}.eviction_tolerance"), "must be from 0 to 1");
        if let Err(error) = Declaration::read(service) {
            problems.add(format!("service.{name}"), format!("{error:#}"));
        }
    }
}

impl Declaration {
    pub fn read(service: &Service) -> Result<Declaration> {
        let virtual_service = virtual_service(service)?;
        let mut declaration = Declaration { workload: None, virtual_service, weights: None };
        if let Some(path) = &service.manifest {
            let documents = documents(path).with_context(|| format!("cannot read the manifest {}", path.display()))?;
            let find = |object: &ObjectRef| documents.iter().find(|document| declares(document, object));
            let workload = service.workload.as_ref().map(Workload::object);
            declaration.workload = workload.and_then(|object| find(&object).map(|found| (object, found.clone())));
            declaration.weights = declaration.virtual_service.as_ref().and_then(find).and_then(routes::weights);
            ensure!(
                declaration.workload.is_some() || declaration.weights.is_some(),
                "the manifest {} declares neither its `workload` nor the weights of its `virtual_service`",
                path.display()
            );
        }
        if !service.weights.is_empty() {
            ensure!(declaration.virtual_service.is_some(), "`weights` needs `virtual_service`");
            ensure!(service.weights.values().any(|weight| *weight > 0), "`weights` must give some subset traffic");
            declaration.weights = Some(service.weights.clone());
        }
        Ok(declaration)
    }

    /// Only what the manifest states counts: the cluster adds defaults, and an autoscaler sets the replicas.
    pub fn workload_differences(&self, live: &Json, is_autoscaled: bool) -> Vec<Difference> {
        let Some((object, declared)) = &self.workload else { return Vec::new() };
        let mut differences = Vec::new();
        let mut differs = |field: &'static str, what: &str, live: &Json, declared: &Json| {
            differences
                .push(Difference { field, text: format!("{what}: {}, declared {}", shown(live), shown(declared)) });
        };
        let replicas = at(live, "/spec/replicas");
        let declared_replicas = at(declared, "/spec/replicas");
        if !is_autoscaled && !declared_replicas.is_null() && replicas != declared_replicas {
            differs("replicas", "replicas", replicas, declared_replicas);
        }
        let containers = format!("{}/spec/containers", object.kind.template());
        for wanted in list(declared, &containers) {
            let name = text(wanted, "/name");
            let running = list(live, &containers).iter().find(|it| it["name"] == name).unwrap_or(&Json::Null);
            if wanted["image"].is_string() && running["image"] != wanted["image"] {
                differs("image", &format!("image of {name}"), &running["image"], &wanted["image"]);
            }
            for resource in ["cpu", "memory"] {
                let pointer = format!("/resources/requests/{resource}");
                let request = at(running, &pointer);
                let declared_request = at(wanted, &pointer);
                if !declared_request.is_null() && !quantity::same(request, declared_request) {
                    differs("requests", &format!("{resource} request of {name}"), request, declared_request);
                }
            }
        }
        differences
    }

    pub fn weight_difference(&self, live: &Json) -> Option<Difference> {
        let declared = self.weights.as_ref()?;
        let weights = routes::weights(live).unwrap_or_default();
        let now = if weights.is_empty() { "none".into() } else { routes::weights_text(&weights) };
        let text = format!("weights: {now}, declared {}", routes::weights_text(declared));
        (!routes::same_split(&weights, declared)).then_some(Difference { field: "weights", text })
    }
}

fn shown(value: &Json) -> String {
    match value {
        Json::Null => "none".into(),
        Json::String(text) => text.clone(),
        other => other.to_string(),
    }
}

fn virtual_service(service: &Service) -> Result<Option<ObjectRef>> {
    let Some(written) = &service.virtual_service else { return Ok(None) };
    let (namespace, name) = match (written.split_once('/'), &service.workload) {
        (Some(parts), _) => parts,
        (None, Some(workload)) => (workload.namespace.as_str(), written.as_str()),
        (None, None) => bail!("without a `workload`, `virtual_service` is written NAMESPACE/NAME"),
    };
    ensure!(is_object_name(namespace) && is_object_name(name), "`virtual_service` is no Kubernetes name: {written}");
    Ok(Some(ObjectRef { namespace: namespace.into(), kind: ObjectKind::VirtualService, name: name.into() }))
}

fn documents(path: &Path) -> Result<Vec<Json>> {
    let mut yaml = String::new();
    File::open(path)?.take(MAX_MANIFEST_BYTES as u64 + 1).read_to_string(&mut yaml)?;
    ensure!(yaml.len() <= MAX_MANIFEST_BYTES, "it is larger than {MAX_MANIFEST_BYTES} bytes");
    let documents: Vec<Json> = serde_saphyr::from_multiple(&yaml).map_err(|error| anyhow!(first_line(&error)))?;
    let unpacked = |it: Json| if it["kind"] == "List" { list(&it, "/items").to_vec() } else { vec![it] };
    Ok(documents.into_iter().flat_map(unpacked).collect())
}

/// A manifest may leave the namespace to whoever applies it.
fn declares(document: &Json, object: &ObjectRef) -> bool {
    ObjectRef::of(document).is_some_and(|it| {
        it.kind == object.kind
            && it.name == object.name
            && (it.namespace.is_empty() || it.namespace == object.namespace)
    })
}
