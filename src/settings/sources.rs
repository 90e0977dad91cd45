//! Where settings come from. Each overrides those before it: the file, `conf.d/`, the environment, flags.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::anyhow;
use config::{Config, File, FileFormat, Value};

use super::{BadSettings, Tree};
use crate::store::files;

const DEFAULT_FILE: &str = "/etc/sentinel/sentinel.toml";
const PREFIX: &str = "SENTINEL__";

#[derive(Debug, Default)]
pub struct Sources {
    pub file: Option<PathBuf>,
    pub environment: Vec<(String, String)>,
    /// By dotted key.
    pub flags: Vec<(&'static str, String)>,
}

fn toml(text: &str) -> Result<Config, config::ConfigError> {
    Config::builder().add_source(File::from_str(text, FileFormat::Toml)).build()
}

/// The parser quotes the line, which may hold a secret.
fn without_quoted_line(error: &config::ConfigError) -> String {
    error.to_string().lines().filter(|line| !line.contains(" |") && !line.is_empty()).collect::<Vec<_>>().join(": ")
}

fn read_file(path: &Path) -> anyhow::Result<Config> {
    toml(&files::read_text(path)?).map_err(|error| anyhow!("{}: {}", path.display(), without_quoted_line(&error)))
}

fn folder_beside(file: &Path) -> PathBuf {
    file.parent().unwrap_or(Path::new("")).join("conf.d")
}

/// Settings that are one text, and nothing else.
pub(super) fn read_text(text: &str) -> Result<Tree, BadSettings> {
    let mut tree = Tree::default();
    tree.set(&["data_dir"], ".".into());
    tree.merge(toml(text).map_err(|error| BadSettings(vec![without_quoted_line(&error)]))?.cache);
    Ok(tree)
}

impl Sources {
    pub fn of_this_process(file: Option<PathBuf>) -> Sources {
        let text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        };
        let file = file.or_else(|| Some(PathBuf::from(DEFAULT_FILE)).filter(|path| path.exists()));
        Sources { file, environment: std::env::vars_os().filter_map(text).collect(), flags: Vec::new() }
    }

    pub fn files(&self) -> Vec<PathBuf> {
        let Some(file) = &self.file else { return Vec::new() };
        let folder = std::fs::read_dir(folder_beside(file)).into_iter().flatten().flatten();
        let is_toml = |path: &PathBuf| path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("toml"));
        let mut more: Vec<_> = folder
            .filter(|entry| !entry.file_name().to_string_lossy().starts_with('.'))
            .map(|entry| entry.path())
            .filter(is_toml)
            .collect();
        more.sort();
        [vec![file.clone()], more].concat()
    }

    fn variable(&self, wanted: &str) -> Option<&str> {
        self.environment
            .iter()
            .find(|(name, value)| name == wanted && !value.is_empty())
            .map(|(_, value)| value.as_str())
    }

    pub(super) fn read(&self) -> Result<Tree, BadSettings> {
        let mut tree = Tree::default();
        let mut problems = Vec::new();
        let state_dir =
            dirs::state_dir().or_else(dirs::data_local_dir).map(|dir| dir.join("sentinel").display().to_string());
        tree.set(
            &["data_dir"],
            self.variable("STATE_DIRECTORY").map(String::from).or(state_dir).unwrap_or_default().into(),
        );
        // To pass over it would drop its policies without a word.
        if let Some(folder) = self.file.as_deref().map(folder_beside)
            && let Err(error) = std::fs::read_dir(&folder)
            && error.kind() != ErrorKind::NotFound
        {
            problems.push(format!("cannot read {}: {error}", folder.display()));
        }
        for path in self.files() {
            match read_file(&path) {
                Ok(config) => tree.merge(config.cache),
                Err(error) => problems.push(format!("{error:#}")),
            }
        }
        if let Some(url) = self.variable("NATS_URL") {
            tree.set(&["nats", "url"], url.into());
        }
        for (name, text) in &self.environment {
            let Some(key) = name.strip_prefix(PREFIX).map(str::to_lowercase) else { continue };
            // A list or a table is written as in the file.
            let structured =
                text.starts_with(['[', '{']).then(|| toml(&format!("it = {text}")).ok()?.get::<Value>("it").ok());
            tree.set(
                &key.split("__").collect::<Vec<_>>(),
                structured.flatten().unwrap_or_else(|| text.as_str().into()),
            );
        }
        for (key, value) in &self.flags {
            tree.set(&key.split('.').collect::<Vec<_>>(), value.as_str().into());
        }
        if problems.is_empty() { Ok(tree) } else { Err(BadSettings(problems)) }
    }
}
