//! `sentinel score`

mod case;
mod judge;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result};
use serde_json::json;

use super::{BadUsage, Options, output};
use crate::report::printable;
use crate::store::files;
use case::Case;
use judge::{Counts, SURE, Scored};

#[derive(clap::Args)]
pub struct Arguments {
    /// A folder of cases, each a folder with a case.json
    #[arg(value_name = "FOLDER")]
    folder: PathBuf,
    /// Only this set; may be repeated
    #[arg(long = "set", value_name = "NAME")]
    sets: Vec<String>,
    /// Keep the parsed input here, so that later runs need not parse it
    #[arg(long, value_name = "DIR")]
    cache: Option<PathBuf>,
    /// Also list each incident that opened outside every window
    #[arg(long)]
    unlabelled: bool,
}

pub fn run(options: &Options, arguments: Arguments) -> Result<()> {
    let mut cases = case::find(&arguments.folder).map_err(|error| BadUsage(format!("{error:#}")))?;
    if let Some(unknown) = arguments.sets.iter().find(|set| cases.iter().all(|case| case.set != **set)) {
        let known: std::collections::BTreeSet<_> = cases.iter().map(|case| case.set.as_str()).collect();
        return Err(
            BadUsage(format!("there is no set {unknown}; there are {}", Vec::from_iter(known).join(", "))).into()
        );
    }
    cases.retain(|case| arguments.sets.is_empty() || arguments.sets.contains(&case.set));
    if let Some(cache) = &arguments.cache {
        files::create_data_dir(cache)?;
    }

    let mut sets = BTreeMap::<&str, Counts>::new();
    for (case, scored) in cases.iter().zip(score_all(&cases, options, &arguments)) {
        let scored = scored.with_context(|| case.name.clone())?;
        *sets.entry(&case.set).or_default() += scored.counts;
        if options.json {
            output::json(&json!({"case": case.name, "set": case.set, "score": scored}))?;
            continue;
        }
        for miss in &scored.misses {
            output::line(printable(&format!("{} missed: {miss}", case.name)))?;
        }
        if arguments.unlabelled {
            for incident in &scored.unlabelled_incidents {
                output::line(printable(&format!("{} unlabelled: {incident}", case.name)))?;
            }
        }
    }
    for (set, counts) in &sets {
        if options.json {
            output::json(&json!({"set": set, "total": counts}))?;
        } else {
            output::line(printable(&format!("{set}: {}", describe(counts))))?;
        }
    }
    Ok(())
}

/// On every core, and in the order of the cases.
fn score_all(cases: &[Case], options: &Options, arguments: &Arguments) -> Vec<Result<Scored>> {
    let next = AtomicUsize::new(0);
    let progress = output::progress("Scoring", cases.len() as u64);
    let (sender, results) = std::sync::mpsc::channel();
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(|| {
                let indices = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
                for (index, case) in indices.map_while(|index| Some((index, cases.get(index)?))) {
                    let _ = sender.send((index, judge::score(case, options.sources(), arguments.cache.as_deref())));
                    progress.inc(1);
                }
            });
        }
    });
    results.try_iter().collect::<BTreeMap<_, _>>().into_values().collect()
}

fn describe(counts: &Counts) -> String {
    let Counts { diagnosed, top1, top3, sure, sure_and_right, replayed, faults, caught, unlabelled, quiet_hours } =
        *counts;
    let of_diagnosis = format!(
        "the cause is first in {top1} of {diagnosed}, and within three in {top3}; \
         {sure} have a suspect of {SURE} or more, and {sure_and_right} of those are right"
    );
    let a_day = if quiet_hours > 0.0 { 24.0 * f64::from(unlabelled) / quiet_hours } else { 0.0 };
    let of_detection =
        format!("caught {caught} of {faults}; {unlabelled} unlabelled in {quiet_hours:.0} hours, {a_day:.3} a day");
    let parts = [(diagnosed, of_diagnosis), (replayed, of_detection)];
    parts.into_iter().filter(|(cases, _)| *cases > 0).map(|(_, text)| text).collect::<Vec<_>>().join("; ")
}
