//! `sentinel backup`

use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;

use super::{Options, output};
use crate::store::audit::Checkpoint;
use crate::store::back_up;

#[derive(clap::Args)]
pub struct Arguments {
    /// A new folder. It will hold the signing key and the admin token, so keep it private
    to: PathBuf,
}

pub fn run(options: &Options, Arguments { to }: Arguments) -> Result<()> {
    let note = back_up(&options.daemon_location()?.data_dir, &to)?;
    let entries = Checkpoint::parse(&note)?.size;
    if options.json {
        return output::json(&json!({"path": to, "entries": entries, "checkpoint": note}));
    }
    output::line(format!("{} holds {entries} audit entries. To restore, use it as the data directory.", to.display()))
}
