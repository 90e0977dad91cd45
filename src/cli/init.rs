//! `sentinel init`

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use super::{Options, output};

const STARTER: &str = include_str!("../../config/starter.toml");

#[derive(clap::Args)]
pub struct Arguments {
    /// Where to write, or - for stdout [default: --config, or sentinel.toml here]
    file: Option<PathBuf>,
}

pub fn run(options: &Options, arguments: Arguments) -> Result<()> {
    let path = arguments.file.or(options.config.clone()).unwrap_or_else(|| "sentinel.toml".into());
    if path == *"-" {
        return output::line(STARTER.trim_end());
    }
    ensure!(!path.exists(), "{} exists already; name another file, or - to print the settings", path.display());
    let write = || {
        if let Some(parent) = path.parent() {
            std::fs::create_dir_all(parent)?;
        }
        std::fs::File::create_new(&path)?.write_all(STARTER.as_bytes())
    };
    write().with_context(|| format!("cannot write {}", path.display()))?;
    if options.json {
        return output::json(&serde_json::json!({"written": path}));
    }
    output::line(format!(
        "Wrote {0}. Edit it, then:\n  sentinel check --config {0}\n  sentinel run --config {0}",
        path.display()
    ))
}
