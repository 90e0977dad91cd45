//! What the analyst may look at. All of it only reads.

use std::path::PathBuf;

use anyhow::Result;

use super::Council;
use super::dossier::Dossier;
use crate::domain::{Evidence, LogEvidence, SpanSums, number_text};
use crate::signal::clip;
use crate::tools::source::Source;

pub const PAST: &str = "past_incidents";
const SOURCE: &str = "source";
const ROWS: usize = 6;
pub const EXCERPT_BYTES: usize = 1800;

pub fn available(council: &Council) -> Vec<String> {
    let has_source = council.catalog.values().any(|service| service.source.is_some());
    let built_in = ["series", "logs", "traces", "changes", PAST].into_iter().chain(has_source.then_some(SOURCE));
    built_in
        .map(String::from)
        .chain(council.tools.specs().filter(|(_, spec)| spec.read_only).map(|(name, _)| name.clone()))
        .collect()
}

/// The first rows, and how many more there are.
fn listed(rows: impl Iterator<Item = String>) -> String {
    match rows.collect::<Vec<_>>() {
        rows if rows.is_empty() => "nothing found".into(),
        rows if rows.len() <= ROWS => rows.join("; "),
        rows => format!("{}; ({} more were left out)", rows[..ROWS].join("; "), rows.len() - ROWS),
    }
}

fn lines_of(table: &LogEvidence) -> u64 {
    table.buckets.iter().map(|(_, count)| u64::from(*count)).sum()
}

/// A service's log patterns: errors first, then the latest, then the most frequent.
fn patterns<'e>(evidence: &'e Evidence, service: &str) -> Vec<&'e LogEvidence> {
    let mut tables: Vec<_> = evidence.logs.iter().filter(|table| table.service == service).collect();
    tables.sort_by_key(|table| {
        std::cmp::Reverse((table.is_error, table.buckets.last().map(|(bucket, _)| bucket / 6), lines_of(table)))
    });
    tables
}

/// A line of each of a service's first error patterns.
pub fn error_examples(evidence: &Evidence, service: &str, most: usize) -> Vec<String> {
    let errors = patterns(evidence, service).into_iter().filter(|table| table.is_error);
    errors.take(most).map(|table| table.example.clone()).collect()
}

pub async fn look(council: &Council, dossier: &Dossier<'_>, what: &str, service: &str, filter: &str) -> String {
    let evidence = dossier.evidence;
    let wanted = filter.trim().to_lowercase();
    let fits = |text: &str| text.to_lowercase().contains(&wanted);
    match what {
        "series" => listed(
            evidence.series.iter().filter(|series| series.service == service && fits(&series.key.to_string())).map(
                |series| {
                    let step = series.points.len().div_ceil(8).max(1);
                    let values: Vec<_> = series
                        .points
                        .iter()
                        .rev()
                        .step_by(step)
                        .rev()
                        .map(|(_, value)| number_text((*value).into()))
                        .collect();
                    format!("{}, oldest first: {}", series.key, values.join(" "))
                },
            ),
        ),
        "logs" => listed(
            patterns(evidence, service)
                .into_iter()
                .filter(|table| fits(&table.example))
                .map(|table| format!("{} lines like: {}", lines_of(table), clip(&table.example, 200))),
        ),
        "traces" => listed(
            evidence.spans.iter().filter(|table| table.service == service && fits(&table.operation)).map(|table| {
                let mut sums = SpanSums::default();
                for (_, more) in &table.buckets {
                    sums += *more;
                }
                let millis = number_text(sums.typical_seconds() * 1e3);
                format!(
                    "{} {} {}: {} spans, {} failed, own time {millis} ms",
                    table.role, table.operation, table.callee, sums.count, sums.errors
                )
            }),
        ),
        "changes" => {
            let notes = evidence
                .notes
                .iter()
                .rev()
                .filter(|note| note.services.iter().any(|name| name == service) && fits(&note.text));
            listed(notes.map(|note| format!("{:.0} {} {}: {}", note.time, note.kind, note.name, clip(&note.text, 200))))
        }
        PAST => {
            let Some(memory) = &council.memory else { return "there is no memory here".into() };
            let query = format!("{service} {filter}");
            let found =
                memory.read(move |reader| reader.search_episodes(&query, ROWS as u32)).await.unwrap_or_default();
            listed(found.iter().map(|episode| {
                format!("{} ({}): {}", episode.id, episode.ending(), clip(&episode.signature.text, 120))
            }))
        }
        SOURCE => match council.catalog.get(service).and_then(|service| service.source.clone()) {
            Some(root) => read_source(council, root, filter, error_examples(evidence, service, ROWS))
                .await
                .unwrap_or_else(|error| format!("{error:#}")),
            None => "this service has no source folder".into(),
        },
        tool => run_probe(council, dossier, tool, service).await.unwrap_or_else(|error| format!("{error:#}")),
    }
}

async fn run_probe(council: &Council, dossier: &Dossier<'_>, tool: &str, service: &str) -> Result<String> {
    let probe = council.tools.probe(tool, &dossier.service_id(service), dossier.incident.id)?;
    let result = council.tools.run_probe(&probe).await?;
    Ok(format!("{}\n{}", result.detail, result.output))
}

/// The file named, as `path` or `path:line`; with none, the innermost frame of the latest stack trace.
async fn read_source(council: &Council, root: PathBuf, asked: &str, traces: Vec<String>) -> Result<String> {
    let redactor = council.redactor.clone();
    let asked = asked.trim().to_string();
    let read = move || {
        let source = Source::open(&root)?;
        let texts = if asked.is_empty() { traces } else { vec![asked.clone()] };
        let frame = texts.iter().find_map(|text| source.frames(text).into_iter().next());
        let (path, line) = frame.map_or((asked.clone(), 1), |frame| (frame.path, frame.line));
        source.excerpt(&path, line, EXCERPT_BYTES, &redactor)
    };
    tokio::task::spawn_blocking(read).await?
}
