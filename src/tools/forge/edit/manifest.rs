//! Where each declared value is in a Kubernetes manifest.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value as Json;

use super::{Path, Setting, get, join};
use crate::domain::{Declared, Service, routes};

const WORKLOADS: [&str; 3] = ["Deployment", "StatefulSet", "DaemonSet"];

pub fn is_one(documents: &Json) -> bool {
    let is_object = |document: &Json| ["apiVersion", "kind", "metadata"].iter().all(|key| document.get(key).is_some());
    documents.as_array().is_some_and(|documents| documents.iter().any(is_object))
}

pub fn settings(documents: &Json, declared: &Declared, service: &Service, name: &str) -> Result<Vec<Setting>> {
    let namespace = service.workload.as_ref().map(|workload| workload.namespace.as_str());
    let workload_name = service.workload.as_ref().map_or(name, |workload| workload.name.as_str());
    let spec = || spec_of(documents, &WORKLOADS, namespace, workload_name);
    let pod = || spec().map(|spec| join(&spec, &["template", "spec"]));
    Ok(match declared {
        Declared::Replicas { count } => {
            let path = join(&spec()?, &["replicas"]);
            // A manifest leaves it out so that an autoscaler can own it.
            get(documents, &path).context("it leaves `replicas` to something else")?;
            vec![(path, Json::from(*count))]
        }
        Declared::Image { container, image, .. } => {
            let container = container_of(documents, &pod()?, container, workload_name)?;
            vec![(join(&container, &["image"]), image.as_str().into())]
        }
        Declared::Requests { container, cpu, memory, .. } => {
            let container = container_of(documents, &pod()?, container, workload_name)?;
            let request = |(key, amount): (&str, &Option<String>)| {
                Some((join(&container, &["resources", "requests", key]), Json::from(amount.as_deref()?)))
            };
            [("cpu", cpu), ("memory", memory)].into_iter().filter_map(request).collect()
        }
        Declared::Capacity { node_selector, changes_tolerations, drops_label, .. } => {
            selecting(&join(&pod()?, &["nodeSelector"]), node_selector, *changes_tolerations, *drops_label)?
        }
        Declared::Weights { weights } => {
            let named = service.virtual_service.as_deref().unwrap_or(name);
            let (namespace, name) = named.split_once('/').map_or((namespace, named), |(it, name)| (Some(it), name));
            weighting(documents, &spec_of(documents, &["VirtualService"], namespace, name)?, weights)?
        }
    })
}

pub fn selecting(
    path: &[String],
    labels: &BTreeMap<String, String>,
    changes_tolerations: bool,
    drops_label: bool,
) -> Result<Vec<Setting>> {
    if changes_tolerations {
        bail!("the move changes the pods' tolerations, which a pull request does not write");
    }
    // With the labels of both capacities, no node might fit the pods.
    if drops_label {
        bail!("the move takes a label out of the node selector, which a pull request does not do");
    }
    if labels.is_empty() {
        bail!("the capacity has no node selector to write");
    }
    Ok(labels.iter().map(|(label, value)| (join(path, &[label.as_str()]), Json::from(value.as_str()))).collect())
}

/// The items of a list, each with its path.
fn list<'a>(documents: &'a Json, path: &[String]) -> Vec<(Path, &'a Json)> {
    let items = get(documents, path).and_then(Json::as_array).into_iter().flatten();
    items.enumerate().map(|(index, item)| (join(path, &[index.to_string().as_str()]), item)).collect()
}

fn spec_of(documents: &Json, kinds: &[&str], namespace: Option<&str>, name: &str) -> Result<Path> {
    let mut found = list(documents, &[]);
    found.retain(|(_, object)| {
        let stated = object["metadata"]["namespace"].as_str();
        kinds.iter().any(|kind| object["kind"] == *kind)
            && object["metadata"]["name"] == name
            && stated.zip(namespace).is_none_or(|(stated, wanted)| stated == wanted)
    });
    match &found[..] {
        [(path, _)] => Ok(join(path, &["spec"])),
        [] => bail!("it has no {} named {name}", kinds.join(" or ")),
        _ => bail!("it declares {name} more than once"),
    }
}

/// With no name given: the only one, or the one that is named after the workload.
fn container_of(documents: &Json, pod: &[String], name: &str, workload: &str) -> Result<Path> {
    let mut containers = list(documents, &join(pod, &["containers"]));
    let wanted = if name.is_empty() { workload } else { name };
    if !name.is_empty() || containers.len() > 1 {
        containers.extend(list(documents, &join(pod, &["initContainers"])));
        containers.retain(|(_, container)| container["name"] == wanted);
    }
    containers.pop().map(|(path, _)| path).with_context(|| format!("{workload} has no container named {wanted}"))
}

/// The routes that `mesh_weight` would change, if they split their traffic among these subsets and no others.
fn weighting(documents: &Json, spec: &[String], weights: &BTreeMap<String, u32>) -> Result<Vec<Setting>> {
    let mut settings = Vec::new();
    let document = spec.get(..1).unwrap_or_default();
    for pointer in get(documents, document).map(routes::like_main).unwrap_or_default() {
        let steps: Vec<&str> = pointer.split('/').skip(1).collect();
        let destinations = list(documents, &join(document, &steps));
        let weighted = destinations.iter().map(|(path, destination)| {
            Some((join(path, &["weight"]), *weights.get(destination["destination"]["subset"].as_str()?)?))
        });
        let Some(route) = weighted.collect::<Option<Vec<_>>>() else { continue };
        if route.len() > 1 && route.iter().map(|(_, weight)| weight).sum::<u32>() == weights.values().sum::<u32>() {
            settings.extend(route.into_iter().map(|(path, weight)| (path, Json::from(weight))));
        }
    }
    ensure!(!settings.is_empty(), "its main route does not split among these subsets");
    Ok(settings)
}
