//! Where each declared value is in Helm values or Terraform variables.

use anyhow::{Context, Result, anyhow, bail};
use serde_json::Value as Json;

use super::manifest::selecting;
use super::{Path, Setting, get, join};
use crate::domain::{Declared, Gitops, GitopsKeys};

#[derive(Clone, Copy, PartialEq)]
enum Format {
    Helm,
    Tfvars,
    /// The defaults of `variable` blocks.
    Variables,
}

pub struct ValuesFile<'a> {
    format: Format,
    content: Json,
    keys: &'a GitopsKeys,
}

impl<'a> ValuesFile<'a> {
    pub fn helm(documents: Json, gitops: &'a Gitops) -> ValuesFile<'a> {
        ValuesFile { format: Format::Helm, content: documents, keys: &gitops.keys }
    }

    pub fn terraform(content: Json, gitops: &'a Gitops) -> ValuesFile<'a> {
        let format = if gitops.file.ends_with(".tf") { Format::Variables } else { Format::Tfvars };
        ValuesFile { format, content, keys: &gitops.keys }
    }

    pub fn settings(&self, declared: &Declared, workload: &str) -> Result<Vec<Setting>> {
        let keys = self.keys;
        let require_main = |container: &str, is_main: bool| {
            if is_main || container.is_empty() || container == workload {
                Ok(())
            } else {
                Err(anyhow!("it names no containers, and {container} is not known to be the main one of {workload}"))
            }
        };
        Ok(match declared {
            Declared::Replicas { count } => {
                vec![(self.key(&keys.replicas, "replicas", "replicaCount")?, Json::from(*count))]
            }
            Declared::Image { container, image, is_main } => {
                vec![self.image(image, require_main(container, *is_main))?]
            }
            Declared::Requests { container, cpu, memory, is_main } => {
                require_main(container, *is_main)?;
                let mut settings = Vec::new();
                for (given, name, amount) in [(&keys.cpu, "cpu", cpu), (&keys.memory, "memory", memory)] {
                    let Some(amount) = amount else { continue };
                    let path = self.key(given, name, &format!("resources.requests.{name}"))?;
                    settings.push((path, Json::from(amount.as_str())));
                }
                settings
            }
            Declared::Capacity { spot, node_selector, changes_tolerations, drops_label } => {
                match self.preferred(&keys.spot, "spot", &keys.node_selector) {
                    Some(path) => vec![(path, Json::from(*spot))],
                    None => {
                        let path = self.key(&keys.node_selector, "node_selector", "nodeSelector")?;
                        selecting(&path, node_selector, *changes_tolerations, *drops_label)?
                    }
                }
            }
            Declared::Weights { weights } => {
                let table = self.key(&keys.weights, "weights", "weights")?;
                weights.iter().map(|(subset, weight)| (join(&table, &[subset.as_str()]), Json::from(*weight))).collect()
            }
        })
    }

    /// The key that the user gave, or else the conventional one. Nothing would read a key that was only guessed,
    /// so the file must have the first part of that.
    fn key(&self, given: &Option<String>, name: &str, in_helm: &str) -> Result<Path> {
        if let Some(given) = given {
            return Ok(self.path(given));
        }
        let usual = if self.format == Format::Helm { in_helm } else { name };
        let first = usual.split('.').next().unwrap_or(usual);
        match get(&self.content, &self.path(first)) {
            Some(_) => Ok(self.path(usual)),
            None => bail!("it has no `{first}`; name the key in gitops.keys.{name}"),
        }
    }

    /// The first of two ways to say a thing, if the user names it, or names neither and Terraform has it.
    fn preferred(&self, given: &Option<String>, name: &str, other: &Option<String>) -> Option<Path> {
        let is_wanted = given.is_some() || (other.is_none() && self.format != Format::Helm);
        if is_wanted { self.key(given, name, name).ok() } else { None }
    }

    fn path(&self, dotted: &str) -> Path {
        let mut path: Path = dotted.split('.').map(String::from).collect();
        match self.format {
            Format::Helm => path.insert(0, "0".into()),
            Format::Tfvars => {}
            Format::Variables => {
                path.insert(1, "default".into());
                path.insert(0, "variable".into());
            }
        }
        path
    }

    /// Values do not say which container an image is for, so only the version of the same image is changed.
    /// Where they do not name the image either, `if_unnamed` decides.
    fn image(&self, image: &str, if_unnamed: Result<()>) -> Result<Setting> {
        let (name, tag) = split_image(image);
        let tag = || tag.map(Json::from).with_context(|| format!("it takes a tag, and {image} has none"));
        if let Some(path) = self.preferred(&self.keys.image_tag, "image_tag", &self.keys.image) {
            if_unnamed?;
            return Ok((path, tag()?));
        }
        let path = self.key(&self.keys.image, "image", "image")?;
        let old = get(&self.content, &path).unwrap_or(&Json::Null);
        let old_name = old["repository"].as_str().or(old.as_str()).map(|old| split_image(old).0).unwrap_or_default();
        if old_name.is_empty() {
            if_unnamed?;
        } else if name != old_name && !name.ends_with(&format!("/{old_name}")) {
            bail!("its image is not {name}");
        }
        if old["digest"].as_str().is_some_and(|digest| !digest.is_empty()) {
            bail!("a digest pins its image");
        }
        Ok(if old.is_object() { (join(&path, &["tag"]), tag()?) } else { (path, image.into()) })
    }
}

/// The name, and the tag with any digest. A colon before the last slash is a registry's port.
fn split_image(image: &str) -> (&str, Option<&str>) {
    let tagged = image.split('@').next().unwrap_or(image);
    match tagged.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')) {
        Some((name, _)) => (name, image.get(name.len() + 1..)),
        None => (tagged, None),
    }
}
