//! `sentinel silence`

use std::time::Duration;

use anyhow::Result;
use serde::Deserialize;
use wildmatch::WildMatch;

use super::client::{Client, Signed};
use super::{Options, output};
use crate::clock;
use crate::domain::{NewSilence, Silence, did_you_mean};
use crate::report::{Status, printable};
use crate::respond::Request;
use crate::signal::Time;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("end"))]
pub struct Arguments {
    /// Add a silence of this length, such as 2h
    #[arg(long = "for", value_name = "DURATION", value_parser = humantime::parse_duration, group = "end")]
    length: Option<Duration>,
    /// Add a silence that ends at this time, such as 2026-01-01T18:00:00+01:00
    #[arg(long, value_name = "TIME", group = "end")]
    until: Option<Time>,
    /// When it begins [default: now]
    #[arg(long, value_name = "TIME", requires = "end")]
    from: Option<Time>,
    /// The services that it covers; * is a wildcard [default: all]
    #[arg(long, requires = "end")]
    service: Option<String>,
    /// The environments that it covers [default: all]
    #[arg(long, requires = "end")]
    environment: Option<String>,
    /// The clusters that it covers [default: all]
    #[arg(long, requires = "end")]
    cluster: Option<String>,
    /// The namespaces that it covers [default: all]
    #[arg(long, requires = "end")]
    namespace: Option<String>,
    /// The rules, alerts or detectors that it covers [default: all]
    #[arg(long, requires = "end")]
    rule: Option<String>,
    /// End a silence now, by its number in the list
    #[arg(long, value_name = "ID", conflicts_with = "end")]
    remove: Option<u64>,
    #[command(flatten)]
    signed: Signed,
}

pub async fn run(options: &Options, arguments: Arguments) -> Result<()> {
    let client = Client::new(options)?;
    let from = arguments.from.unwrap_or_else(clock::now);
    let request = arguments.signed.request();
    let shown = match (arguments.until.or(arguments.length.map(|length| from + length)), arguments.remove) {
        (Some(until), _) => {
            let [service, environment, cluster, namespace, rule] =
                [arguments.service, arguments.environment, arguments.cluster, arguments.namespace, arguments.rule]
                    .map(|it| it.unwrap_or("*".into()));
            let Request { by, note, .. } = request;
            let wanted = NewSilence { service, environment, cluster, namespace, rule, from, until, by, note };
            let added = Silence::deserialize(client.post("/silences", &wanted).await?)?;
            if added.service != "*" && !options.json {
                warn_if_unheard(&client, &added.service).await;
            }
            vec![added]
        }
        (None, Some(id)) => {
            let removed = client.post(&format!("/silences/{id}/remove"), &request).await?;
            return if options.json {
                output::json(&removed)
            } else {
                output::line(format!("Silence {id} has ended."))
            };
        }
        (None, None) => Vec::deserialize(client.get("/silences").await?)?,
    };
    if options.json {
        return shown.iter().try_for_each(output::json);
    }
    if shown.is_empty() {
        return output::line("No silences.");
    }
    let row = |it: Silence| {
        [
            it.id.to_string(),
            it.service.clone(),
            it.place_text(),
            it.rule,
            format!("{:.0}", it.from),
            format!("{:.0}", it.until),
            it.by,
            it.note,
        ]
    };
    output::table(["ID", "SERVICE", "PLACE", "RULE", "FROM", "UNTIL", "BY", "NOTE"], shown.into_iter().map(row))
}

/// A misspelt service silences nothing, and its author would learn that from a page.
async fn warn_if_unheard(client: &Client, pattern: &str) {
    let Ok(Ok(status)) = client.get("/status").await.map(Status::deserialize) else { return };
    let heard: Vec<&str> = status.detection.services.iter().map(|it| it.service.name.as_str()).collect();
    let is_whole = status.detection.services_left_out == 0 && status.unanswered_partitions.is_empty();
    let covers = WildMatch::new(pattern);
    if is_whole && !heard.iter().any(|name| covers.matches(name)) {
        let hint = did_you_mean(pattern, heard);
        eprintln!("sentinel: {}", printable(&format!("no service like `{pattern}` has been heard from{hint}")));
    }
}
