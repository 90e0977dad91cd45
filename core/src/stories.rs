//! Stories through the whole core: telemetry goes in, and incidents come out. Each fault has its healthy twin.

mod causes;
mod deploys;
mod habits;
mod history;
mod metrics;
mod objectives;
mod requests;
mod sampling;

use std::collections::BTreeMap;

use serde_json::json;

use crate::detect::tests::{Bench, at};
use crate::diagnose::Naming;
use crate::domain::{Incident, IncidentId};
use crate::incident::{Board, LoopSettings, Saved};
use crate::signal::Signal;

/// When the fault begins, in seconds.
const FAULT: i64 = 600;

struct Story {
    bench: Bench,
    board: Board,
    incidents: BTreeMap<IncidentId, Incident>,
}

impl Story {
    fn new() -> Story {
        let board = Board::new(Saved::default(), &LoopSettings::default(), &BTreeMap::new());
        Story { bench: Bench::with_rules(json!({})), board, incidents: BTreeMap::new() }
    }

    fn send(&mut self, second: i64, signals: Vec<Signal>) {
        self.bench.send_all(second, "", signals);
        self.bench.detector.tick(at(second), &mut self.bench.findings);
        let mut findings = std::mem::take(&mut self.bench.findings);
        Naming::of(&self.bench.detector, &findings).name(&mut findings);
        findings.iter().for_each(|finding| self.board.triage(finding, at(second)));
        self.board.tick(at(second));
        self.incidents.extend(self.board.take_changes().incidents);
    }
}

/// The incidents that open while `telemetry` is asked every `step` seconds, up to `end`.
fn incidents(
    end: i64,
    step: usize,
    mut telemetry: impl FnMut(i64, &mut fastrand::Rng) -> Vec<Signal>,
) -> Vec<Incident> {
    let (mut story, mut random) = (Story::new(), fastrand::Rng::with_seed(1));
    (0..end).step_by(step).for_each(|second| story.send(second, telemetry(second, &mut random)));
    story.incidents.into_values().collect()
}

fn titles(incidents: &[Incident]) -> Vec<String> {
    incidents.iter().map(|it| format!("{}: {}", it.service.name, it.summary)).collect()
}

fn opened_after(incident: &Incident, second: i64) -> i64 {
    incident.opened_at.secs() - at(second).secs()
}
