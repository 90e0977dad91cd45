//! Reads a scenario's files, and makes of them the scenario and the settings for one seed.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use toml::{Table, Value};

use super::scenario::Scenario;
use super::{check, rename};
use crate::settings::{Settings, Sources};
use crate::store::files;

const MAX_FILE_BYTES: u64 = 1 << 20;
const MAX_INCLUDE_DEPTH: usize = 4;
/// The lists that a file adds to. Any other value takes the place of the included one.
const LISTS: [&str; 6] = ["metric", "log", "request", "event", "answer", "record"];
/// Sections that only reach outside.
const UNUSED_SETTINGS: [&str; 4] = ["llm", "embeddings", "nats", "notify"];

/// A scenario file, with all that it includes and all its settings.
pub struct Script {
    pub path: PathBuf,
    pub own_seed: u64,
    keep_names: bool,
    tree: Table,
}

impl Script {
    /// `config` takes the place of the scenario's `settings_file`. Inline settings go over either.
    pub fn read(path: &Path, config: Option<&Path>) -> Result<Script> {
        let (mut tree, settings_file) = read_including(path, 0)?;
        let mut settings = Table::new();
        let sources = Sources { file: config.map(PathBuf::from).or(settings_file), ..Sources::default() };
        for file in sources.files() {
            merge(&mut settings, read_table(&file)?);
        }
        match tree.remove("settings") {
            Some(Value::Table(inline)) => merge(&mut settings, inline),
            Some(_) => bail!("{}: `settings` must be a table; a path goes in `settings_file`", path.display()),
            None => {}
        }
        for section in UNUSED_SETTINGS {
            settings.remove(section);
        }
        tree.insert("settings".into(), Value::Table(settings));
        let (scenario, _) = parse(tree.clone()).with_context(|| path.display().to_string())?;
        Ok(Script { path: path.into(), own_seed: scenario.seed, keep_names: scenario.keep_names, tree })
    }

    pub(super) fn for_seed(&self, seed: u64) -> Result<(Scenario, Settings)> {
        let is_renamed = seed != self.own_seed && !self.keep_names;
        let tree = if is_renamed { rename::services(self.tree.clone(), seed) } else { self.tree.clone() };
        parse(tree).context("its services cannot be renamed; set `keep_names = true`")
    }
}

fn parse(mut tree: Table) -> Result<(Scenario, Settings)> {
    let settings = tree.remove("settings").as_ref().map(toml::to_string).transpose()?.unwrap_or_default();
    let scenario: Scenario = serde_path_to_error::deserialize(Value::Table(tree))
        .map_err(|error| anyhow!("{}: {}", error.path(), error.inner().message()))?;
    // As text: settings that only a renaming has broken are not the user's mistake, and must not exit as one.
    let mut settings = Settings::from_toml(&settings).map_err(|error| anyhow!("{error}"))?;
    for service in settings.service.values_mut() {
        // A pull request is planned from what the forge holds.
        service.gitops = None;
    }
    let problems = check::check(&scenario, &settings).0;
    ensure!(problems.is_empty(), "the scenario is wrong:\n  {}", problems.join("\n  "));
    Ok((scenario, settings))
}

/// Also returns the settings file. Paths count from the file that names them.
fn read_including(path: &Path, depth: usize) -> Result<(Table, Option<PathBuf>)> {
    ensure!(depth <= MAX_INCLUDE_DEPTH, "{}: includes may be {MAX_INCLUDE_DEPTH} deep at most", path.display());
    let mut own = read_table(path)?;
    let mut take_path = |key: &str| match own.remove(key) {
        Some(Value::String(named)) => Ok(Some(path.parent().unwrap_or(Path::new("")).join(named))),
        Some(_) => Err(anyhow!("{}: `{key}` must be a path", path.display())),
        None => Ok(None),
    };
    let include = take_path("include")?;
    let settings_file = take_path("settings_file")?;
    let Some(include) = include else { return Ok((own, settings_file)) };
    let (mut tree, included_settings) = read_including(&include, depth + 1)?;
    for key in LISTS {
        // The file's own entries come first, since the first answer that fits is the one given.
        if let (Some(Value::Array(list)), Some(Value::Array(included))) = (own.get_mut(key), tree.get_mut(key)) {
            list.append(included);
        }
    }
    merge(&mut tree, own);
    Ok((tree, settings_file.or(included_settings)))
}

fn read_table(path: &Path) -> Result<Table> {
    let about = std::fs::metadata(path).with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(about.is_file(), "cannot read {}: it is not a file", path.display());
    ensure!(about.len() <= MAX_FILE_BYTES, "{} is larger than 1 MiB", path.display());
    let text = files::read_text(path)?;
    // The parser's own report quotes the line, which may hold a secret.
    text.parse().map_err(|error: toml::de::Error| {
        let before = text.bytes().take(error.span().map_or(0, |span| span.start));
        let line = before.filter(|byte| *byte == b'\n').count() + 1;
        anyhow!("{}, line {line}: {}", path.display(), error.message())
    })
}

fn merge(into: &mut Table, from: Table) {
    for (key, value) in from {
        match (into.get_mut(&key), value) {
            (Some(Value::Table(inner)), Value::Table(more)) => merge(inner, more),
            (_, value) => {
                into.insert(key, value);
            }
        }
    }
}
