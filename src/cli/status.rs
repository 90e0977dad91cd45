//! `sentinel status`

use std::time::Duration;

use anyhow::Result;
use serde::Deserialize;

use super::client::Client;
use super::{Options, output};
use crate::domain::{ObjectiveStatus, RuleStatus, duration_text, number_text};
use crate::report::{Status, Tone, printable};
use crate::signal::Time;

/// Of each table. `--json` has the rest.
const MAX_ROWS: usize = 100;

pub async fn run(options: &Options) -> Result<()> {
    let answer = Client::new(options)?.get("/status").await?;
    if options.json {
        return output::json(&answer);
    }
    let status = Status::deserialize(answer)?;
    verdict(&status)?;
    arrivals(&status)?;
    let rules = status.detection.rules.iter().flat_map(|rule| rule_rows(&status, rule));
    section("Rules", ["RULE", "THRESHOLD", "STATE", "SERVICE", "VALUE", "HEARD", "NOTE"], rules)?;
    if !status.detection.objectives.is_empty() {
        let head = ["OBJECTIVE", "SERVICE", "GOOD", "BUDGET LEFT", "BURN IN 1H", "REQUESTS", "BAD", "COUNTED FOR"];
        section("Objectives", head, status.detection.objectives.iter().map(|it| objective_row(&status, it)))?;
    }
    response(&status)?;
    let connections = status
        .connections
        .iter()
        .map(|it| [it.name.clone(), if it.ok { "ok" } else { "FAILING" }.to_string(), it.detail.clone()]);
    section("Connections", ["NAME", "STATE", "DETAIL"], connections)
}

fn ago(status: &Status, time: Time) -> String {
    if time.is_unset() { "never".into() } else { format!("{} ago", duration_text(status.now.since(time))) }
}

fn section<const N: usize>(title: &str, head: [&str; N], rows: impl Iterator<Item = [String; N]>) -> Result<()> {
    let mut rows = rows.peekable();
    if rows.peek().is_none() {
        return output::heading(&format!("{title}: none"));
    }
    output::heading(title)?;
    output::table(head, rows.by_ref().take(MAX_ROWS))?;
    match rows.count() {
        0 => Ok(()),
        more => output::line(format!("and {more} more; --json has them")),
    }
}

/// What someone should know before reading any table.
fn verdict(status: &Status) -> Result<()> {
    let say = |tone: Tone, text: &str| output::line(output::paint(output::style(tone), text));
    match status.sources.values().map(|source| source.last).max().filter(|last| !last.is_unset()) {
        Some(last) => output::line(format!("The last Signal came {}.", ago(status, last)))?,
        None => say(Tone::Waiting, "No Signal has come.")?,
    }
    output::line(format!("Autonomy is {}.", status.autonomy))?;
    if status.paused {
        say(Tone::Waiting, "Automation is paused: no action starts until `sentinel resume`.")?;
    }
    for partition in &status.unanswered_partitions {
        say(Tone::Bad, &format!("Detection of partition {partition} did not answer, so its part is missing here."))?;
    }
    for budget in status.detection.budgets.iter().filter(|budget| budget.used >= budget.limit) {
        say(Tone::Bad, &format!("Detection is at its limit of {} for {}.", budget.limit, budget.name))?;
    }
    for it in &status.detection.services {
        if !it.ambiguous_between.is_empty() {
            let places: Vec<String> = it.ambiguous_between.iter().map(ToString::to_string).collect();
            let text = format!(
                "Some Signals of {} are ambiguous: they fit several places, and join none: {}.",
                it.service,
                places.join("; ")
            );
            say(Tone::Waiting, &printable(&text))?;
        }
        if let Some(seconds) = it.clock_offset {
            let apart = Duration::from_secs(seconds.unsigned_abs());
            let side = if seconds > 0 { "ahead" } else { "behind" };
            let text = format!(
                "The times of {} are {} {side}: check its clock and its `timezone`.",
                it.service,
                duration_text(apart)
            );
            say(Tone::Waiting, &printable(&text))?;
        }
    }
    for connection in status.connections.iter().filter(|connection| !connection.ok) {
        say(Tone::Bad, &printable(&format!("{}: {}", connection.name, connection.detail)))?;
    }
    Ok(())
}

fn arrivals(status: &Status) -> Result<()> {
    let sources = status.sources.iter().map(|(name, source)| {
        [name.clone(), ago(status, source.last), source.signals.map(|count| count.to_string()).unwrap_or_default()]
    });
    section("Sources", ["SOURCE", "HEARD", "SIGNALS SINCE THE START"], sources)?;
    let drops = status.drops.iter().map(|(reason, count)| [reason.clone(), count.to_string()]);
    section("Refused or dropped", ["REASON", "COUNT"], drops)?;
    let services = status.detection.services.iter().map(|it| {
        let heard: Vec<_> = it.heard.iter().map(|(kind, time)| format!("{kind} {}", ago(status, *time))).collect();
        [it.service.to_string(), it.series.to_string(), it.warming_up.to_string(), heard.join(", ")]
    });
    section("Services", ["SERVICE", "SERIES", "WARMING UP", "HEARD"], services)?;
    match status.detection.services_left_out {
        0 => Ok(()),
        more => output::line(format!("{more} services that were heard longer ago are not listed")),
    }
}

fn rule_rows(status: &Status, rule: &RuleStatus) -> Vec<[String; 7]> {
    let name = &rule.name;
    let threshold = &rule.threshold;
    if rule.values.is_empty() {
        let why = rule.why_no_data.as_ref().map_or("nothing has matched".into(), ToString::to_string);
        let state = rule.state.as_str().replace('_', " ");
        return vec![[name.clone(), threshold.clone(), state, String::new(), String::new(), String::new(), why]];
    }
    let rows = rule.values.iter().map(|it| {
        let series = Some(it.series.clone()).filter(|series| !series.is_empty());
        let note: Vec<String> = status.where_findings_go(name, &it.service).into_iter().chain(series).collect();
        [
            name.clone(),
            threshold.clone(),
            it.state.as_str().replace('_', " "),
            it.service.to_string(),
            number_text(it.value),
            ago(status, it.heard),
            note.join("; "),
        ]
    });
    rows.collect()
}

fn objective_row(status: &Status, it: &ObjectiveStatus) -> [String; 8] {
    let counted = it.since.map_or("no request yet".into(), |since| duration_text(status.now.since(since)));
    [
        it.name.clone(),
        it.service.to_string(),
        format!("{}%", (it.objective * 1e8).round() / 1e6),
        it.budget_left.map(|left| format!("{:.1}%", 100.0 * left)).unwrap_or_default(),
        format!("{:.1}{}", it.burn_rate, if it.is_burning { ", burning" } else { "" }),
        format!("{:.0}", it.requests),
        format!("{:.0}", it.bad),
        format!("{counted} of {}", duration_text(it.period)),
    ]
}

fn response(status: &Status) -> Result<()> {
    let left = |until: Time| duration_text(until.since(status.now));
    let queue = status.queue.iter().map(|it| {
        [
            it.id.to_string(),
            it.state.to_string(),
            it.severity.to_string(),
            it.service.to_string(),
            it.rule.clone(),
            ago(status, it.opened_at),
            it.waits_for.clone(),
        ]
    });
    section("Open incidents", ["ID", "STATE", "SEVERITY", "SERVICE", "RULE", "OPENED", "WAITS FOR"], queue)?;
    let cooldowns = status.cooldowns.iter().map(|it| {
        [it.incident.to_string(), it.service.to_string(), it.rule.clone(), left(it.until), it.held.to_string()]
    });
    section("Cooldowns", ["AFTER", "SERVICE", "RULE", "ENDS IN", "HELD BACK"], cooldowns)?;
    let silences = status.silences.iter().map(|it| {
        let begins = if it.from > status.now { format!("in {}", left(it.from)) } else { ago(status, it.from) };
        let [service, rule, by, note] = [&it.service, &it.rule, &it.by, &it.note].map(String::clone);
        [it.id.to_string(), service, it.place_text(), rule, begins, left(it.until), by, note]
    });
    section("Silences", ["ID", "SERVICE", "PLACE", "RULE", "FROM", "ENDS IN", "BY", "NOTE"], silences)
}
