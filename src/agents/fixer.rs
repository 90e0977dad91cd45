//! From a stack trace to a patch for a person. The analyst reads the code and says what is wrong; the
//! fixer, which sees only that, drafts the edit. Neither can write to the source.

use std::sync::Arc;

use anyhow::{Result, bail};
use serde::Deserialize;
use serde_json::json;

use super::dossier::quoted;
use super::lookups::{EXCERPT_BYTES, error_examples};
use super::session::{Question, Session, choice_field, fraction_field, text_field};
use crate::domain::{Evidence, Incident, Patch, Role, Service};
use crate::signal::{Redactor, clip};
use crate::tools::source::{Frame, NO_PARSER, PatchDraft, Source, TextEdit};

const READ: &str = "You are the analyst. Read the error and the code. Fields: defect (what in the code is wrong, and how to mend it); \
path (the file to change); in_code (false if the log alone explains the fault, as when a dependency is down); confidence (0 to 1).";
const FIX: &str = "You are the fixer. Make the smallest edit that mends the defect. Do not remove behaviour or silence errors. Fields: \
explanation (one sentence); find (text that occurs exactly once in the code, copied exactly); replace (what goes in its place).";
const ROUNDS: usize = 3;
const ERRORS: usize = 10;
const FRAMES: usize = 2;

#[derive(Deserialize)]
struct AnalystAnswer {
    defect: String,
    path: String,
    in_code: bool,
    confidence: f64,
}

#[derive(Deserialize)]
struct FixerAnswer {
    explanation: String,
    find: String,
    replace: String,
}

/// An error whose stack trace leads into the service's own code.
struct TracedError {
    source: Source,
    error: String,
    /// Innermost first, each with the code around it.
    frames: Vec<(Frame, String)>,
}

fn trace_error(service: &Service, errors: Vec<String>, redactor: &Redactor) -> Option<TracedError> {
    let source = Source::open(service.source.as_ref()?).inspect_err(|error| tracing::warn!("{error:#}")).ok()?;
    let (frames, error) =
        errors.into_iter().map(|error| (source.frames(&error), error)).find(|(frames, _)| !frames.is_empty())?;
    let with_code =
        |frame: Frame| source.excerpt(&frame.path, frame.line, EXCERPT_BYTES, redactor).ok().map(|code| (frame, code));
    let frames: Vec<_> = frames.into_iter().filter_map(with_code).take(FRAMES).collect();
    (!frames.is_empty()).then_some(TracedError { source, error, frames })
}

pub async fn draft(session: &mut Session<'_>, incident: &Incident, evidence: &Evidence) -> Option<Patch> {
    let council = session.council;
    for (name, service) in incident.services.iter().filter_map(|name| council.catalog.get_key_value(name)) {
        let errors = error_examples(evidence, name, ERRORS);
        let settings = service.clone();
        let redactor = council.redactor.clone();
        if let Ok(Some(traced)) = tokio::task::spawn_blocking(move || trace_error(&settings, errors, &redactor)).await {
            return draft_for(session, Arc::new(traced), service).await;
        }
    }
    None
}

async fn draft_for(session: &mut Session<'_>, traced: Arc<TracedError>, service: &Service) -> Option<Patch> {
    // Every patch would be refused, so the model is not asked.
    if !cfg!(feature = "patches") {
        session.say(Role::Fixer, &format!("No patch was drafted: {NO_PARSER}."), 0.0, Vec::new());
        return None;
    }
    let cited: Vec<String> = traced.frames.iter().map(|(frame, _)| format!("{}:{}", frame.path, frame.line)).collect();
    let mut refusal = String::new();
    for _ in 0..ROUNDS {
        let facts = |room: usize| {
            let code = traced.frames.iter().map(|(_, code)| format!("Code: {}\n", quoted(code, room / 4)));
            clip(
                &format!("{refusal}The error: {}\n{}", quoted(&traced.error, room / 4), code.collect::<String>()),
                room,
            )
            .to_string()
        };
        let paths: std::collections::BTreeSet<_> = traced.frames.iter().map(|(frame, _)| &frame.path).collect();
        let fields = json!({"defect": text_field(), "path": choice_field(paths), "in_code": {"type": "boolean"}, "confidence": fraction_field()});
        let reading = session
            .ask(Question { role: Role::Analyst, task: READ, fields, facts: &facts }, anyhow::Ok::<AnalystAnswer>)
            .await;
        let statement = reading
            .as_ref()
            .map_or_else(|| format!("The error is raised at {}.", cited[0]), |reading| reading.defect.clone());
        session.say(
            Role::Analyst,
            &statement,
            reading.as_ref().map_or(0.0, |reading| reading.confidence),
            cited.clone(),
        );
        let AnalystAnswer { defect, path, .. } = reading.filter(|reading| reading.in_code)?;

        let code: Vec<&str> =
            traced.frames.iter().filter(|(frame, _)| frame.path == path).map(|(_, code)| code.as_str()).collect();
        let facts = |room: usize| {
            clip(
                &format!("{refusal}The defect: {}\nCode: {}", quoted(&defect, 500), quoted(&code.join("\n"), room / 2)),
                room,
            )
            .to_string()
        };
        let edit_field = json!({"type": "string", "maxLength": 600});
        let fields = json!({"explanation": text_field(), "find": edit_field, "replace": edit_field});
        let Some(FixerAnswer { explanation, find, replace }) = session
            .ask(Question { role: Role::Fixer, task: FIX, fields, facts: &facts }, anyhow::Ok::<FixerAnswer>)
            .await
        else {
            session.say(Role::Fixer, "No patch was drafted.", 0.0, Vec::new());
            return None;
        };
        match prove(session, &traced, TextEdit { path, find, replace }, service).await {
            Ok(PatchDraft { path, diff, .. }) => {
                session.say(Role::Fixer, &explanation, 1.0, cited);
                return Some(Patch {
                    path,
                    diff,
                    explanation: session.clean(&explanation),
                    checked: service.source_check.is_some(),
                });
            }
            Err(error) => {
                let why = format!("{error:#}");
                session.say(Role::Fixer, &format!("Its patch was refused: {why}"), 0.0, Vec::new());
                refusal = format!("The last patch was refused: {}\n", quoted(&why, 400));
            }
        }
    }
    None
}

/// A model's code is run only by the user's own check command, and only in a copy.
async fn prove(
    session: &Session<'_>,
    traced: &Arc<TracedError>,
    edit: TextEdit,
    service: &Service,
) -> Result<PatchDraft> {
    let traced = traced.clone();
    let redactor = session.council.redactor.clone();
    let needs_copy = service.source_check.is_some();
    let work = move || {
        let draft = traced.source.draft(&edit, &redactor)?;
        let copy = needs_copy.then(|| traced.source.scratch_copy(&draft)).transpose()?;
        anyhow::Ok((draft, copy))
    };
    let (draft, copy) = tokio::task::spawn_blocking(work).await??;
    if let (Some(argv), Some(copy)) = (&service.source_check, copy) {
        let result = session.council.tools.check_copy(argv, &copy).await;
        if !result.ok {
            let mut last_lines: Vec<_> = result.output.lines().rev().take(4).collect();
            last_lines.reverse();
            bail!("the check command failed ({}): {}", result.detail, last_lines.join(" "));
        }
    }
    Ok(draft)
}
