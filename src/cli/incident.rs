//! `sentinel incident …`

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::client::{Client, Signed};
use super::{Options, output};
use crate::api::Run;
use crate::clock;
use crate::domain::{Event, Exchange, Exhibits, Incident, IncidentId, Injection, Rating, Severity, State};
use crate::report::{Format, IncidentReport, Tone, printable};
use crate::respond::Request;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the open incidents, then the resolved; newest first
    List {
        /// Only the open ones
        #[arg(long)]
        open: bool,
        /// How many at most
        #[arg(long, value_name = "N", default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..))]
        limit: u32,
    },
    /// Show one incident, and all that was decided about it
    Show {
        /// The incident, such as inc-12
        id: IncidentId,
        /// Print exactly what was sent to a model, and what it answered
        #[arg(long)]
        prompts: bool,
    },
    /// Print an incident's post-mortem, in Markdown
    Report {
        /// The incident, such as inc-12
        id: IncidentId,
        /// As one self-contained HTML file
        #[arg(long)]
        html: bool,
    },
    /// Tell Sentinel of an incident
    Inject(Inject),
    /// Allow the action that an incident asks for, once
    Approve {
        #[command(flatten)]
        on: On,
        /// Approve only if the action still has this hash, as `incident show` prints it
        #[arg(long, value_name = "HASH")]
        action: Option<String>,
    },
    /// Refuse the action that an incident asks for; the incident is escalated
    Deny(On),
    /// Take an incident over: automation leaves it alone
    Ack(On),
    /// Queue an escalated incident again, under today's settings, as if nothing had been tried
    Retry(On),
    /// Make a tool an incident's next attempt. It is gated and verified like any other
    Run {
        #[command(flatten)]
        on: On,
        /// The tool
        tool: String,
        /// The service to act on [default: the incident's]
        #[arg(long, value_name = "SERVICE")]
        target: Option<String>,
        /// The tool's parameters
        #[arg(value_name = "ARG=VALUE", value_parser = name_and_value)]
        params: Vec<(String, Json)>,
    },
    /// Resolve an incident by hand
    Close(On),
    /// Say whether an incident's last action was the right one; this moves that tool's confidence
    Rate {
        #[command(flatten)]
        on: On,
        /// correct, partial or incorrect
        rating: Rating,
    },
}

#[derive(clap::Args)]
pub struct On {
    /// The incident, such as inc-12
    id: IncidentId,
    #[command(flatten)]
    signed: Signed,
}

#[derive(clap::Args)]
pub struct Inject {
    /// The service in trouble
    #[arg(long)]
    service: String,
    /// What is wrong
    #[arg(long)]
    summary: String,
    /// The service's environment, if it runs in several
    #[arg(long)]
    environment: Option<String>,
    /// The service's cluster, if it runs in several
    #[arg(long)]
    cluster: Option<String>,
    /// The service's namespace, if it runs in several
    #[arg(long)]
    namespace: Option<String>,
    /// low, medium, high or critical [default: medium]
    #[arg(long)]
    severity: Option<Severity>,
    /// A rule whose runbook applies. It asks first, unless the rule or its check confirms the fault
    #[arg(long)]
    rule: Option<String>,
    /// An id of your own; a repeat of it is ignored
    #[arg(long)]
    id: Option<String>,
}

fn name_and_value(text: &str) -> Result<(String, Json)> {
    let (name, value) = text.split_once('=').context("expected ARG=VALUE")?;
    Ok((name.into(), value.into()))
}

pub async fn run(options: &Options, command: Command) -> Result<()> {
    let client = Client::new(options)?;
    let order = async |on: On, verb: &str, action_hash, rating| {
        client
            .post(&format!("/incidents/{}/{verb}", on.id), &Request { action_hash, rating, ..on.signed.request() })
            .await
    };
    let (done, answer) = match command {
        Command::List { open, limit } => {
            return list(options, open, client.get(&format!("/incidents?open={open}&limit={limit}")).await?);
        }
        Command::Show { id, prompts: true } => {
            return prompts(options, client.get(&format!("/incidents/{id}/exchanges")).await?);
        }
        Command::Show { id, .. } => return show(options, &client, id).await,
        Command::Report { id, html } => return report(options, &client, id, html).await,
        Command::Inject(Inject { service, summary, environment, cluster, namespace, severity, rule, id }) => {
            let injection =
                Injection { service, summary, environment, cluster, namespace, severity, rule, id, by: None };
            ("Injected", client.post("/incidents", &injection).await?)
        }
        Command::Approve { on, action } => ("Approved", order(on, "approve", action, None).await?),
        Command::Rate { on, rating } => ("Rated", order(on, "rate", None, Some(rating)).await?),
        Command::Deny(on) => ("Denied", order(on, "deny", None, None).await?),
        Command::Ack(on) => ("Taken over", order(on, "ack", None, None).await?),
        Command::Retry(on) => ("Queued again", order(on, "retry", None, None).await?),
        Command::Run { on, tool, target, params } => {
            let Request { by, note, .. } = on.signed.request();
            let run = Run { tool, target, params: params.into_iter().collect(), by, note };
            ("Asked for", client.post(&format!("/incidents/{}/run", on.id), &run).await?)
        }
        Command::Close(on) => ("Closed", order(on, "close", None, None).await?),
    };
    if options.json {
        return output::json(&answer);
    }
    output::line(format!("{done}. {}", headline(&Incident::deserialize(&answer)?)))
}

fn headline(incident: &Incident) -> String {
    printable(&format!(
        "{} is {}: {}, {}: {}",
        incident.id,
        incident.phase(),
        incident.service,
        incident.severity,
        incident.summary
    ))
}

fn list(options: &Options, only_open: bool, answer: Json) -> Result<()> {
    if options.json {
        return output::json_lines(&answer);
    }
    let incidents = Vec::<Incident>::deserialize(answer)?;
    if incidents.is_empty() {
        return output::line(if only_open { "No open incidents." } else { "No incidents." });
    }
    let row = |it: Incident| {
        [
            it.id.to_string(),
            it.phase().to_string(),
            it.severity.to_string(),
            it.service.to_string(),
            it.rule,
            format!("{:.0}", it.opened_at),
            it.summary,
        ]
    };
    output::table(["ID", "STATE", "SEVERITY", "SERVICE", "RULE", "OPENED", "SUMMARY"], incidents.into_iter().map(row))
}

fn prompts(options: &Options, answer: Json) -> Result<()> {
    if options.json {
        return output::json_lines(&answer);
    }
    let exchanges = Vec::<Exchange>::deserialize(answer)?;
    if exchanges.is_empty() {
        return output::line("Nothing was sent to a model.");
    }
    exchanges.iter().try_for_each(|Exchange { role, provider, model, system, user, reply, .. }| {
        output::block(&format!(
            "== {role}, to {model} ({provider})\n-- system\n{system}\n-- user\n{user}\n-- reply\n{reply}\n"
        ))
    })
}

async fn show(options: &Options, client: &Client, id: IncidentId) -> Result<()> {
    let answer = client.get(&format!("/incidents/{id}")).await?;
    if options.json {
        return output::json(&answer);
    }
    let incident = Incident::deserialize(&answer)?;
    let events = answer["events"].as_array().into_iter().flatten().filter_map(|event| Event::deserialize(event).ok());
    let events: Vec<Event> = events.collect();
    let exhibits = Exhibits::deserialize(client.get(&format!("/incidents/{id}/exhibits")).await?)?;
    tell(&IncidentReport::new(&incident, &events, &exhibits, clock::now()))?;
    if let Some(patch) = &incident.patch {
        output::heading("A patch, for a person to review")?;
        output::block(&format!("{}\n{}", patch.explanation, patch.diff))?;
    }
    if let State::AwaitingApproval(approval) = &incident.state {
        output::heading("It asks to run")?;
        // Indented, so that no line of it can pass for one of the commands below.
        approval.preview.lines().try_for_each(|line| output::block(&format!("  | {line}")))?;
        output::line(format!("Because: {}", printable(&approval.reasons.join("; "))))?;
        output::line(format!(
            "  sentinel incident approve {id} --action {}\n  sentinel incident deny {id}",
            approval.action_hash
        ))?;
    }
    Ok(())
}

fn tell(report: &IncidentReport) -> Result<()> {
    let quiet = |text: &str| output::paint(output::style(Tone::Quiet), text);
    output::line(output::paint(output::style(report.tone).bold(), &headline(report.incident)))?;
    output::line(quiet(&format!("{}. Opened {}, by {}.", report.outcome, report.opened, report.incident.rule)))?;
    output::line("")?;
    let stages: Vec<_> = report.stages.iter().map(|spent| format!("{} {}", spent.stage, spent.took)).collect();
    for (label, text) in report.summary.iter().cloned().chain([("Time spent", stages.join(", "))]) {
        output::line(format!("{} {}", quiet(&format!("{label:<16}")), printable(&text)))?;
    }
    if !report.charts.is_empty() {
        output::heading("Evidence")?;
        for chart in &report.charts {
            output::line(printable(&format!("{}: {}", chart.service, chart.title)))?;
            let spark = output::paint(output::style(Tone::Busy), &chart.spark);
            output::line(format!("  {spark}  {}\n  {}", quiet(&chart.course), chart.ruler))?;
        }
        let marks: Vec<_> = report.marks.iter().map(|mark| format!("   {} {}", mark.badge, mark.label)).collect();
        output::line(quiet(&format!("! onset{}", marks.concat())))?;
    }
    if let Some(diagnosis) = report.incident.diagnosis.as_ref().filter(|diagnosis| !diagnosis.suspects.is_empty()) {
        output::heading("Suspects")?;
        super::diagnose::print(diagnosis)?;
    }
    output::heading("Timeline")?;
    for moment in &report.timeline {
        let when = quiet(&format!("{:>5}  {} {:>9}", moment.seq, moment.clock, moment.offset));
        output::line(format!("{when}  {}", output::news(moment.topic, moment.tone, &moment.text)))?;
    }
    if !report.rejected.is_empty() {
        output::heading("Rejected alternatives")?;
        output::table(["TOOL", "WHY"], report.rejected.iter().map(|it| [it.tool.clone(), it.why.clone()]))?;
    }
    Ok(())
}

async fn report(options: &Options, client: &Client, id: IncidentId, html: bool) -> Result<()> {
    let format = if html { Format::Html } else { Format::Markdown };
    let text = client.get_text(&format!("/incidents/{id}/report?format={format}")).await?;
    if options.json { output::json(&json!({"id": id, "format": format, "report": text})) } else { output::block(&text) }
}
