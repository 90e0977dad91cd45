//! `sentinel kpi`

use anyhow::{Result, anyhow};

use super::{Options, output};
use crate::clock;
use crate::domain::Event;
use crate::report::Kpis;
use crate::signal::Time;
use crate::store::Reader;

const PAGE: u32 = 1000;

#[derive(clap::Args)]
pub struct Arguments {
    /// Count only incidents opened since this time, or in this last while, such as 7d [default: all]
    #[arg(long, value_name = "TIME|DURATION", value_parser = time_or_ago)]
    since: Option<Time>,
}

fn time_or_ago(text: &str) -> Result<Time> {
    match humantime::parse_duration(text) {
        Ok(ago) => Ok(clock::now() - ago),
        Err(_) => text.parse::<Time>().map_err(|problem| anyhow!("{problem}, or a duration such as 7d")),
    }
}

pub fn run(options: &Options, arguments: Arguments) -> Result<()> {
    let reader = Reader::open(&options.daemon_location()?.data_dir)?;
    let progress = output::progress("Reading", reader.entry_count()?);
    let mut kpis = Kpis::default();
    let mut from = 0;
    let mut unreadable = 0;
    loop {
        let entries = reader.entries(from, PAGE)?;
        let Some(last) = entries.last() else { break };
        from = last.seq + 1;
        for entry in &entries {
            match serde_json::from_slice::<Event>(&entry.body) {
                Ok(event) if arguments.since.is_some_and(|since| event.time < since) => {}
                Ok(event) => kpis.add(&event),
                Err(_) => unreadable += 1,
            }
        }
        progress.set_position(from);
    }
    drop(progress);
    if unreadable > 0 {
        eprintln!("sentinel: {unreadable} entries cannot be read, and are not counted; run `sentinel audit verify`");
    }
    if options.json { output::json(&kpis.summary()) } else { output::block(&kpis.text()) }
}
