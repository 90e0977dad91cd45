//! Writes declared values into a file, and leaves every other byte as it is. No I/O.

mod hcl;
mod manifest;
mod values;
mod yaml;

use anyhow::{Result, bail};
use serde_json::Value as Json;

use crate::domain::{Declared, Gitops, Service};
use crate::tools::unquoted;

/// Keys and list positions, from the top.
type Path = Vec<String>;
type Setting = (Path, Json);

/// An error says why the file cannot take the change, and quotes no value of it.
pub fn declare(file: &str, declared: &[Declared], gitops: &Gitops, service: &Service, name: &str) -> Result<String> {
    let text = file.strip_prefix('\u{feff}').unwrap_or(file);
    let set = if gitops.is_terraform() { hcl::set } else { yaml::set };
    let mut edited = text.to_string();
    let mut written: Vec<Path> = Vec::new();
    for (path, value) in settings(text, declared, gitops, service, name)? {
        if written.contains(&path) {
            bail!("it has one key for what two containers need");
        }
        edited = set(&edited, &path, &value)?;
        written.push(path);
    }
    Ok(format!("{}{edited}", &file[..file.len() - text.len()]))
}

fn settings(text: &str, declared: &[Declared], gitops: &Gitops, service: &Service, name: &str) -> Result<Vec<Setting>> {
    let each = |settings: &dyn Fn(&Declared) -> Result<Vec<Setting>>| {
        declared.iter().map(settings).collect::<Result<Vec<_>, _>>().map(|lists| lists.concat())
    };
    let workload = service.workload.as_ref().map_or(name, |workload| workload.name.as_str());
    if gitops.is_terraform() {
        let file = values::ValuesFile::terraform(hcl::parse(text)?, gitops);
        return each(&|declared| file.settings(declared, workload));
    }
    let documents = yaml::parse(text)?;
    if manifest::is_one(&documents) {
        return each(&|declared| manifest::settings(&documents, declared, service, name));
    }
    let file = values::ValuesFile::helm(documents, gitops);
    each(&|declared| file.settings(declared, workload))
}

fn join(path: &[String], more: &[&str]) -> Path {
    path.iter().cloned().chain(more.iter().map(|key| key.to_string())).collect()
}

fn get<'a>(root: &'a Json, path: &[String]) -> Option<&'a Json> {
    path.iter().try_fold(root, |here, key| match here {
        Json::Array(items) => items.get(key.parse::<usize>().ok()?),
        _ => here.get(key),
    })
}

/// The new value in the type that the old one has; none if the two say the same.
fn replacement(old: &Json, new: &Json, name: &str) -> Result<Option<Json>> {
    let is_template = |text: &str| ["${", "%{", "{{"].iter().any(|mark| text.contains(mark));
    match old {
        Json::Array(_) | Json::Object(_) => bail!("`{name}` is not a plain value"),
        Json::String(text) if is_template(text) => bail!("`{name}` is filled in by a template"),
        _ if unquoted(old) == unquoted(new) => Ok(None),
        Json::String(_) => Ok(Some(unquoted(new).into())),
        _ => Ok(Some(new.clone())),
    }
}

#[cfg(test)]
mod fuzzing;
#[cfg(test)]
mod tests;
