//! What happened in a rehearsal, and how it reads.

use std::path::Path;

use serde::Serialize;

use super::expect::Expectation;
use crate::domain::{Event, EventData};
use crate::report::{Kpis, event_text, printable};
use crate::signal::Time;

#[derive(Serialize)]
#[serde(untagged)]
enum Line {
    /// What the scenario did. Sentinel is not told.
    World {
        time: Time,
        world: String,
    },
    Event(Box<Event>),
}

#[derive(Default, Serialize)]
pub struct Transcript(Vec<Line>);

impl Transcript {
    pub fn tell(&mut self, time: Time, world: String) {
        self.0.push(Line::World { time, world });
    }

    pub fn add(&mut self, mut event: Event) {
        if let EventData::AgentTurn(turn) = &mut event.draft.data {
            // The one figure that comes from the real clock.
            turn.latency_ms = 0;
        }
        self.0.push(Line::Event(Box::new(event)));
    }

    pub fn events(&self) -> impl Iterator<Item = &Event> {
        self.0.iter().filter_map(|line| if let Line::Event(event) = line { Some(event.as_ref()) } else { None })
    }
}

impl Line {
    fn text(&self) -> String {
        let (time, text) = match self {
            Line::World { time, world } => (*time, format!("* {}", printable(world))),
            Line::Event(event) => (event.time, event_text(event)),
        };
        format!("{}  {}", time.timestamp().strftime("%a %H:%M:%S"), text.trim_end().replace('\n', "\n              "))
    }
}

#[derive(Serialize)]
pub struct Rehearsal {
    scenario: String,
    title: String,
    seed: u64,
    /// Null if nothing was expected.
    pub passed: Option<bool>,
    signals: usize,
    expectations: Vec<Expectation>,
    simulated_figures: serde_json::Value,
    #[serde(skip)]
    kpis: Kpis,
    transcript: Transcript,
}

impl Rehearsal {
    pub(super) fn new(
        path: &Path,
        title: &str,
        seed: u64,
        signals: usize,
        transcript: Transcript,
        expectations: Vec<Expectation>,
    ) -> Rehearsal {
        let mut kpis = Kpis::default();
        for event in transcript.events() {
            kpis.add(event);
        }
        Rehearsal {
            scenario: path.file_stem().unwrap_or_default().to_string_lossy().into(),
            title: title.into(),
            seed,
            passed: (!expectations.is_empty()).then(|| expectations.iter().all(|expectation| expectation.met)),
            signals,
            expectations,
            simulated_figures: serde_json::json!(kpis.summary()),
            kpis,
            transcript,
        }
    }

    /// One line, with each expectation that failed.
    pub fn summary(&self) -> String {
        let failures = self.expectations.iter().filter(|it| !it.met).map(|it| format!("; {}", judged(it)));
        let result = match self.passed {
            None => "nothing was checked, since it has no [expect]",
            Some(true) => "passed",
            Some(false) => "FAILED",
        };
        printable(&format!("{}, seed {}: {result}{}", self.scenario, self.seed, failures.collect::<String>()))
    }

    pub fn text(&self) -> String {
        let title = if self.title.is_empty() { &self.scenario } else { &self.title };
        let mut lines = vec![format!("{title} (seed {}, {} Signals)", self.seed, self.signals), String::new()];
        lines.extend(self.transcript.0.iter().map(Line::text));
        lines.push("\nExpectations".into());
        lines.extend(
            self.expectations.iter().map(|it| format!("  {:4}  {}", if it.met { "ok" } else { "FAIL" }, judged(it))),
        );
        lines.push(format!("\nSimulated figures\n{}", self.kpis.text()));
        lines.push(self.summary());
        lines.join("\n")
    }
}

fn judged(Expectation { what, expected, found, .. }: &Expectation) -> String {
    if expected == found { format!("{what}: {found}") } else { format!("{what}: {found} (expected {expected})") }
}
