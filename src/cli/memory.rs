//! `sentinel memory …`

use anyhow::Result;
use serde::Deserialize;

use super::client::{Client, Signed};
use super::{Options, output};
use crate::domain::{Episode, IncidentId};
use crate::report::printable;
use crate::store::Passage;

const DEFAULT_LIMIT: u32 = 50;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(clap::Args)]
struct Limit {
    /// How many at most
    #[arg(long, value_name = "N", default_value_t = DEFAULT_LIMIT, value_parser = clap::value_parser!(u32).range(1..))]
    limit: u32,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the episodes, which are what it remembers of each incident; newest first. This is the default
    List(Limit),
    /// Find the episodes and library passages that hold any of these words, best first
    Search {
        /// What to look for
        #[arg(required = true)]
        words: Vec<String>,
        #[command(flatten)]
        limit: Limit,
    },
    /// Stop recalling an incident, and counting it in a tool's record. The audit log keeps it
    Forget {
        /// The incident, such as inc-12
        id: IncidentId,
        #[command(flatten)]
        signed: Signed,
    },
}

pub async fn run(options: &Options, arguments: Arguments) -> Result<()> {
    let client = Client::new(options)?;
    let query = match arguments.command.unwrap_or(Command::List(Limit { limit: DEFAULT_LIMIT })) {
        Command::List(Limit { limit }) => format!("/memory?limit={limit}"),
        Command::Search { words, limit: Limit { limit } } => {
            let words: String = form_urlencoded::byte_serialize(words.join(" ").as_bytes()).collect();
            format!("/memory?limit={limit}&q={words}")
        }
        Command::Forget { id, signed } => {
            let answer = client.post(&format!("/memory/{id}/forget"), &signed.request()).await?;
            return if options.json { output::json(&answer) } else { output::line(format!("{id} is forgotten.")) };
        }
    };
    let found = client.get(&query).await?;
    if options.json {
        return output::json(&found);
    }
    let episodes = Vec::<Episode>::deserialize(&found["episodes"])?;
    let passages = Vec::<Passage>::deserialize(&found["passages"])?;
    let row = |it: &Episode| {
        [
            it.id.to_string(),
            format!("{:.0}", it.opened_at),
            it.signature.service.clone(),
            it.signature.rule.clone(),
            it.ending(),
        ]
    };
    if episodes.is_empty() {
        output::line("No episodes.")?;
    } else {
        output::table(["ID", "OPENED", "SERVICE", "RULE", "OUTCOME"], episodes.iter().map(row))?;
    }
    for it in &passages {
        output::line(format!("\n{}\n  {}", printable(&format!("{} ({})", it.path, it.heading)), printable(&it.text)))?;
    }
    Ok(())
}
