//! `sentinel pause` and `sentinel resume`

use anyhow::Result;

use super::client::{Client, Signed};
use super::{Options, output};

pub async fn run(options: &Options, paused: bool, signed: &Signed) -> Result<()> {
    Client::new(options)?.post(if paused { "/pause" } else { "/resume" }, &signed.request()).await?;
    if options.json {
        output::json(&serde_json::json!({"paused": paused}))
    } else if paused {
        output::line("Paused: no action and no undo will start until `sentinel resume`.")
    } else {
        output::line("Resumed.")
    }
}
