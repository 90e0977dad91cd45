//! `sentinel run`

use anyhow::Result;

use super::{BadUsage, Options, block_on};
use crate::daemon::{self, Launch, Role, Roles};
use crate::settings::{BadSettings, Settings};

#[derive(clap::Args)]
pub struct Arguments {
    /// Use JetStream at this address (or set NATS_URL) [default: a bus within the process]
    #[arg(long, value_name = "URL")]
    nats: Option<String>,
    /// Do only this part of the work: ingest, detect or respond. It can be repeated [default: all]
    #[arg(long = "role", value_name = "ROLE", value_delimiter = ',')]
    roles: Vec<Role>,
    /// Detect only on this partition, from 0 to nats.partitions - 1. It can be repeated [default: all]
    #[arg(long = "partition", env = "SENTINEL_DETECT_PARTITIONS", value_name = "N", value_delimiter = ',')]
    partitions: Vec<u16>,
    /// Record a changed nats.partitions in NATS. Every other node must be stopped
    #[arg(long)]
    repartition: bool,
    /// Call no language model, whatever the settings say
    #[arg(long)]
    no_model: bool,
    /// Go on with an audit log that does not follow the last published checkpoint, and record that
    #[arg(long)]
    accept_log: bool,
}

pub fn run(options: &Options, arguments: Arguments) -> Result<()> {
    let Arguments { nats, roles, partitions, repartition, no_model, accept_log } = arguments;
    let mut sources = options.sources();
    sources.flags.extend(nats.map(|url| ("nats.url", url)));
    let load = Box::new(move || {
        let mut settings = Settings::load(&sources)?;
        if no_model {
            settings.llm = None;
            settings.embeddings = None;
        }
        Ok::<_, BadSettings>(settings)
    });
    let settings = load()?;
    let roles = Roles::new(&roles, &partitions, &settings).map_err(|error| BadUsage(error.to_string()))?;
    daemon::start_log();
    block_on(daemon::run(settings, Launch { roles, accept_log, repartition, load }))
}
