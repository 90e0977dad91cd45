//! `sentinel check`

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use serde_json::json;

use super::{Options, block_on, output};
use crate::bus::Nats;
use crate::clients::model::{Embedder, Model};
use crate::domain::Role;
use crate::report::printable;
use crate::settings::Settings;

#[derive(clap::Args)]
pub struct Arguments {
    /// Also try each connection, each tail's files and each tool's program. No tool is run, and nobody is notified
    #[arg(long)]
    connect: bool,
}

pub fn run(options: &Options, arguments: Arguments) -> Result<()> {
    let settings = Settings::load(&options.sources());
    if options.json
        && let Err(bad) = &settings
    {
        output::json(&json!({"ok": false, "problems": bad.0}))?;
    }
    let settings = settings?;
    let tried = if arguments.connect { block_on(async { Ok(connect(&settings).await) })? } else { Vec::new() };
    let redactor = super::inputs::redactor(&settings)?;
    let tried: Vec<_> = tried
        .into_iter()
        .map(|(what, result)| (what, result.map_err(|error| redactor.text(&format!("{error:#}")).into_owned())))
        .collect();
    let failures: Vec<_> =
        tried.iter().filter_map(|(what, result)| Some(format!("{what}: {}", result.as_ref().err()?))).collect();
    if options.json {
        let warnings = Vec::from_iter(settings.listen.plain_admin_notice());
        output::json(&json!({"ok": failures.is_empty(), "problems": failures, "warnings": warnings}))?;
    } else {
        let Settings { rule, tool, runbook, policy, autonomy, .. } = &settings;
        let counts = format!(
            "rules: {}, tools: {}, runbooks: {}, policies: {}",
            rule.len(),
            tool.len(),
            runbook.len(),
            policy.len()
        );
        let verdict = match options.sources().file {
            Some(file) => format!("The settings are valid ({}).", file.display()),
            None => "The settings are valid, but no file was read: name one with --config.".into(),
        };
        output::line(format!("{verdict} Autonomy: {autonomy}; {counts}."))?;
        if let Some(notice) = settings.listen.plain_admin_notice() {
            output::line(format!("Warning: {notice}."))?;
        }
        for (what, result) in &tried {
            match result {
                Ok(()) => output::line(format!("  ok      {what}"))?,
                Err(problem) => output::line(format!("  failed  {what}: {}", printable(problem)))?,
            }
        }
    }
    ensure!(failures.is_empty(), "{} of {} checks failed", failures.len(), tried.len());
    Ok(())
}

async fn connect(settings: &Settings) -> Vec<(String, Result<()>)> {
    let mut tried = Vec::new();
    if settings.nats.url.is_some() {
        tried.push(("nats".into(), async { Nats::connect(&settings.nats, false).await?.try_out().await }.await));
    }
    if let Some(source) = &settings.history.prometheus {
        tried.push(("history.prometheus".into(), async { source.query(crate::clock::now())?.ping().await }.await));
    }
    for (poll, name, target) in settings.polls() {
        tried.push((format!("{}.{name}", poll.name()), target.ask(poll, name).await.map(drop)));
    }
    if let Some(llm) = &settings.llm {
        let schema = json!({"type": "object", "properties": {"ok": {"type": "boolean"}}, "required": ["ok"], "additionalProperties": false});
        let asking = async {
            Ok(Model::new(llm)?
                .ask(Role::Analyst, "Answer in JSON.", "Set ok to true.", &schema)
                .await
                .result
                .map(drop)?)
        };
        tried.push(("llm".into(), asking.await));
    }
    if let Some(embeddings) = &settings.embeddings {
        tried.push(("embeddings".into(), async { Embedder::new(embeddings)?.embed("a test").await.map(drop) }.await));
    }
    for (name, server) in &settings.mcp {
        let mut wanted =
            settings.tool.values().filter_map(|tool| tool.mcp.as_ref()).filter(|call| call.server == *name);
        let has_all = |offered: Vec<String>| {
            wanted
                .find(|call| !offered.contains(&call.tool))
                .map_or(Ok(()), |call| Err(anyhow!("it has no tool {}", call.tool)))
        };
        tried.push((
            format!("mcp.{name}"),
            server.tool_names(std::time::Duration::from_secs(30)).await.and_then(has_all),
        ));
    }
    if let Some(cluster) = settings.cluster() {
        tried.push(("kubernetes".into(), cluster.ping().await));
    }
    for (name, forge) in &settings.forge {
        tried.push((format!("forge.{name}"), forge.ping(name).await));
    }
    for (name, destination) in &settings.notify {
        tried.extend(destination.ping(name).await.map(|answer| (format!("notify.{name}"), answer)));
    }
    tried.extend(settings.waf.iter().flat_map(|waf| waf.programs()).map(|it| ("waf".into(), find_program(it))));
    for (name, tail) in &settings.tail {
        let first = tail.matches().pop().ok_or_else(|| anyhow!("no file matches its path"));
        tried.push((format!("tail.{name}"), first.and_then(|path| Ok(std::fs::File::open(path).map(drop)?))));
    }
    tried.extend(settings.journal.keys().map(|name| (format!("journal.{name}"), find_program("journalctl"))));
    for (name, tool) in &settings.tool {
        tried.extend(tool.programs().map(|program| (format!("tool.{name}"), find_program(program))));
    }
    tried
}

fn find_program(program: &str) -> Result<()> {
    let runs = |path: &Path| path.metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0);
    let on_path = || {
        std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).any(|folder| runs(&folder.join(program)))
    };
    ensure!(if program.contains('/') { runs(Path::new(program)) } else { on_path() }, "there is no program {program}");
    Ok(())
}
