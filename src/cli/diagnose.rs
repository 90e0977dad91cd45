//! `sentinel diagnose`

use std::collections::BTreeSet;

use anyhow::{Result, ensure};

use super::inputs::Inputs;
use super::playback::Playback;
use super::{BadUsage, Options, block_on, output};
use crate::detect::Detector;
use crate::diagnose::{LOOK_AHEAD, diagnose};
use crate::domain::{Diagnosis, EventData, Suspect};
use crate::report::{describe, printable};
use crate::signal::{Place, PlacePart, Time};

#[derive(clap::Args)]
pub struct Arguments {
    /// When the trouble was noticed, such as 2026-01-01T01:00:00Z. It may have begun up to ten minutes earlier
    #[arg(long, value_name = "TIME")]
    at: Time,
    /// Which environment, if the input holds several
    #[arg(long, value_name = "NAME")]
    environment: Option<String>,
    /// Which cluster, if the input holds several
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,
    /// Which namespace, if the input holds one service's name in several
    #[arg(long, value_name = "NAME")]
    namespace: Option<String>,
    /// Also ask the model of [llm], as analyst and as devil's advocate
    #[arg(long)]
    model: bool,
    /// With --model: the analyst alone
    #[arg(long, requires = "model")]
    no_debate: bool,
    #[command(flatten)]
    inputs: Inputs,
}

pub fn run(options: &Options, mut arguments: Arguments) -> Result<()> {
    arguments.inputs.history.noticed = Some(arguments.at);
    let mut settings = options.settings()?;
    if arguments.model {
        settings.llm.as_mut().ok_or_else(|| BadUsage("--model needs an [llm] table in the settings".into()))?.debate &=
            !arguments.no_debate;
    }
    let mut playback = Playback::for_a_diagnosis(&settings, arguments.at)?;
    let unread = arguments.inputs.in_order(&settings, true, &mut |batch| {
        playback.play(batch);
        Ok(())
    })?;
    playback.finish();
    let detector = playback.detector;
    let [environment, cluster, namespace] =
        [&arguments.environment, &arguments.cluster, &arguments.namespace].map(|it| it.as_deref().unwrap_or_default());
    let place = choose_place(Place::new(environment, cluster, namespace), &detector, |part| format!("--{part}"))?;
    if arguments.at.since(detector.now()) > LOOK_AHEAD * 5 {
        eprintln!("sentinel: the input has no Signals near {}", arguments.at);
    }
    let evidence = detector.evidence(&place, None);
    let mut diagnosis = diagnose(&evidence, arguments.at);
    let mut turns = Vec::new();
    ensure!(!diagnosis.failed, "the diagnosis broke off through an internal error");
    if arguments.model {
        // Files are no running system, so no tool is called for them.
        settings.tool.clear();
        let council = settings.council(super::inputs::redactor(&settings)?, None, None)?;
        turns = block_on(async { Ok(council.second_opinion(&evidence, &mut diagnosis).await.turns) })?;
    }
    if options.json {
        output::json(&serde_json::json!({"at": diagnosis.at, "suspects": diagnosis.suspects, "turns": turns}))?;
    } else {
        print(&diagnosis)?;
        turns.into_iter().try_for_each(|turn| output::line(printable(&describe(&EventData::AgentTurn(turn)))))?;
    }
    unread.into_result()
}

/// One in which each name stands for one service.
pub(super) fn choose_place(
    wanted: Place,
    detector: &Detector,
    how: fn(PlacePart) -> String,
) -> Result<Place, BadUsage> {
    let mut services = detector.heard_services();
    let places = detector.places();
    services.retain(|service| service.place.narrows(&wanted));
    let there: Vec<_> = places.iter().filter(|place| place.narrows(&wanted)).collect();
    for part in Place::PARTS {
        let is_mixed = match part {
            PlacePart::Namespace => services
                .chunk_by(|a, b| a.name == b.name)
                .any(|namesakes| values(namesakes.iter().map(|service| &service.place), part).len() > 1),
            _ => values(there.iter().copied(), part).len() > 1,
        };
        if is_mixed || (there.is_empty() && !wanted.get(part).is_empty()) {
            let known = Vec::from_iter(values(&places, part));
            return Err(BadUsage(format!("choose the {part} with {}; the input holds {known:?}", how(part))));
        }
    }
    Ok(wanted)
}

fn values<'p>(places: impl IntoIterator<Item = &'p Place>, part: PlacePart) -> BTreeSet<&'p str> {
    places.into_iter().map(|place| place.get(part)).filter(|value| !value.is_empty()).collect()
}

pub fn print(diagnosis: &Diagnosis) -> Result<()> {
    if diagnosis.suspects.is_empty() {
        return output::line("Nothing stands out.");
    }
    let rows =
        diagnosis.suspects.iter().flat_map(|Suspect { service, confidence, cause, onset, evidence, only, .. }| {
            let mut head = [service.clone(), format!("{confidence:.2}"), cause.to_string(), format!("{onset:.0}")];
            let only = (!only.is_empty()).then(|| format!("only {only}"));
            evidence.iter().map(|clue| clue.summary.clone()).chain(only).map(move |text| {
                let [service, confidence, cause, onset] = std::mem::take(&mut head);
                [service, confidence, cause, onset, text]
            })
        });
    output::table(["SUSPECT", "CONFIDENCE", "CAUSE", "ONSET", "EVIDENCE"], rows)
}
