//! Plays batches from files to a detector, and its Findings to triage, as the daemon would.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;

use crate::detect::{Clock, Detector};
use crate::diagnose::{LOOK_AHEAD, Naming};
use crate::domain::{Finding, Incident, IncidentId};
use crate::incident::{Board, Saved};
use crate::settings::Settings;
use crate::signal::{Batch, Time};

/// As often as the daemon looks at an incident that waits for a person.
const LOOK_EVERY: Duration = Duration::from_secs(5);

pub struct Playback {
    pub detector: Detector,
    findings: Vec<Finding>,
    /// With none, Findings are dropped.
    board: Option<Board>,
    /// What comes later is passed over.
    until: Option<Time>,
    ticked_at: Time,
    looked_at: Time,
    /// As each stands now.
    pub incidents: BTreeMap<IncidentId, Incident>,
}

impl Playback {
    fn new(settings: &Settings, board: Option<Board>, until: Option<Time>) -> Result<Playback> {
        let detector = settings.detector(Clock::Replay)?;
        Ok(Playback {
            detector,
            findings: Vec::new(),
            board,
            until,
            ticked_at: Time::UNSET,
            looked_at: Time::UNSET,
            incidents: BTreeMap::new(),
        })
    }

    /// It only learns, and only what a diagnosis of trouble that was `noticed` then may know.
    pub fn for_a_diagnosis(settings: &Settings, noticed: Time) -> Result<Playback> {
        Playback::new(settings, None, Some(noticed + LOOK_AHEAD))
    }

    pub fn opening_incidents(settings: &Settings) -> Result<Playback> {
        let mut board = Board::new(Saved::default(), &settings.limits, &settings.maintenance);
        board.know_runbooks(&settings.runbook);
        Playback::new(settings, Some(board), None)
    }

    /// Batches must come in order of time.
    pub fn play(&mut self, batch: &Batch) {
        if self.until.is_some_and(|until| batch.received > until) {
            return;
        }
        self.detector.observe(batch, &mut self.findings);
        if !self.findings.is_empty() || batch.received.since(self.looked_at) >= LOOK_EVERY {
            self.triage();
        }
    }

    pub fn finish(&mut self) {
        self.detector.finish(&mut self.findings);
        self.looked_at = Time::UNSET;
        self.triage();
    }

    fn triage(&mut self) {
        let mut findings = std::mem::take(&mut self.findings);
        let Some(board) = &mut self.board else { return };
        Naming::of(&self.detector, &findings).name(&mut findings);
        for finding in &findings {
            if std::mem::replace(&mut self.ticked_at, finding.time) != finding.time {
                board.tick(finding.time);
            }
            board.triage(finding, finding.time);
        }
        if self.detector.now() > self.ticked_at {
            self.ticked_at = self.detector.now();
            board.tick(self.ticked_at);
        }
        let now = self.detector.now();
        if now.since(self.looked_at) >= LOOK_EVERY {
            self.looked_at = now;
            for id in board.ids(Incident::is_firing) {
                let Some(check) = board.get(id).map(Incident::check_of_what_fires) else { continue };
                board.learn(id, self.detector.check(&check).readings.iter().collect(), now, now);
            }
        }
        self.incidents.extend(board.take_changes().incidents);
    }
}
