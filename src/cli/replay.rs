//! `sentinel replay`

use anyhow::Result;
use serde::Serialize;

use super::inputs::Inputs;
use super::playback::Playback;
use super::{Options, output};
use crate::domain::{Deploy, Incident, Severity, duration_text};
use crate::signal::{Place, ServiceId, Time};

#[derive(Serialize)]
struct Row {
    opened_at: Time,
    resolved_at: Option<Time>,
    rule: String,
    service: String,
    #[serde(flatten)]
    place: Place,
    services: Vec<String>,
    severity: Severity,
    title: String,
    summary: String,
}

impl From<Incident> for Row {
    fn from(incident: Incident) -> Row {
        let title = incident.title();
        let resolved_at = incident.state.resolution().map(|resolution| resolution.at);
        let Incident { opened_at, rule, service, services, severity, summary, .. } = incident;
        Row {
            opened_at,
            resolved_at,
            rule,
            service: service.name,
            place: service.place,
            services,
            severity,
            title,
            summary,
        }
    }
}

#[derive(clap::Args)]
pub struct Arguments {
    /// Show the verdict on each deploy, and not the incidents
    #[arg(long)]
    deploys: bool,
    #[command(flatten)]
    inputs: Inputs,
}

fn print_deploys(options: &Options, deploys: Vec<Deploy>) -> Result<()> {
    if options.json {
        return deploys.iter().try_for_each(output::json);
    }
    if deploys.is_empty() {
        return output::line("No deploy shows in the input.");
    }
    let cells = |it: Deploy| {
        let judged = format!("{:.0}", it.judged_at.unwrap_or_default());
        [judged, it.service.to_string(), it.version, it.previous, it.verdict.to_string(), it.measured]
    };
    output::table(["JUDGED", "SERVICE", "VERSION", "PREVIOUS", "VERDICT", "MEASURED"], deploys.into_iter().map(cells))
}

pub fn run(options: &Options, Arguments { deploys, inputs }: &Arguments) -> Result<()> {
    let settings = options.settings()?;
    let mut playback = Playback::opening_incidents(&settings)?;
    let unread = inputs.in_order(&settings, true, &mut |batch| {
        playback.play(batch);
        Ok(())
    })?;
    playback.finish();
    let rows: Vec<Row> = playback.incidents.into_values().map(Row::from).collect();
    if *deploys {
        print_deploys(options, playback.detector.take_verdicts())?;
    } else if options.json {
        rows.iter().try_for_each(output::json)?;
    } else if rows.is_empty() {
        output::line("No incident would have opened.")?;
    } else {
        let cells = |row: Row| {
            let lasted = row.resolved_at.map_or("still open".into(), |end| duration_text(end.since(row.opened_at)));
            let more = if row.services.len() > 1 { format!(" (+{})", row.services.len() - 1) } else { String::new() };
            [
                format!("{:.0}", row.opened_at),
                lasted,
                row.severity.to_string(),
                ServiceId::new(&row.service, row.place).to_string() + &more,
                row.rule,
                row.summary,
            ]
        };
        output::table(["OPENED", "LASTED", "SEVERITY", "SERVICE", "RULE", "SUMMARY"], rows.into_iter().map(cells))?;
    }
    unread.into_result()
}
