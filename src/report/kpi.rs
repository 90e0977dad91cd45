//! How well it works, from the Events alone. `docs/reference/outputs.md` defines each figure.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;

use super::columns;
use crate::domain::{Cause, Event, EventData, IncidentId, VerifyResult, duration_text, number_text};
use crate::signal::Time;

/// Past this, the oldest resolved incident is let go. What it added to the figures stays.
const MAX_FOLLOWED: usize = 20_000;
const BANDS: usize = 10;
/// How the gate's reasons begin when a call is malformed, rather than unwise.
const INVALID: [&str; 2] = ["schema:", "allow-list:"];

#[derive(Debug, Clone, Copy, Default)]
struct Mean {
    sum: f64,
    n: u64,
}

impl Mean {
    fn add(&mut self, value: impl Into<f64>) {
        self.sum += value.into();
        self.n += 1;
    }

    fn value(self) -> Option<f64> {
        (self.n > 0).then(|| self.sum / self.n as f64)
    }
}

/// What an incident's later Events need to know of its earlier ones.
#[derive(Debug, Default)]
struct Followed {
    opened_at: Time,
    /// In seconds, until it is known to be drift.
    detection: Option<f64>,
    alarms: u64,
    /// In seconds, as last counted.
    recovery: Option<f64>,
    is_over: bool,
    attempt: Attempt,
}

/// Each part is taken when it is counted, so that nothing counts twice.
#[derive(Debug, Default)]
struct Attempt {
    awaits_gate: bool,
    confidence: Option<f64>,
    saves_monthly: Option<f64>,
    is_automatic: bool,
    counts_as_kept: bool,
}

/// Takes Events in the order of the log. An incident counts only if its opening was among them.
#[derive(Debug, Default)]
pub struct Kpis {
    followed: BTreeMap<IncidentId, Followed>,
    incidents: u64,
    /// Those that opened no incident of their own.
    merged_alarms: u64,
    /// The incidents that were taken for another's symptoms.
    followers: u64,
    recovery: Mean,
    detection: Mean,
    drift: Mean,
    kept: Mean,
    valid: Mean,
    contradicted: Mean,
    saved: Mean,
    calibration: Calibration,
}

#[derive(Debug, Default)]
struct Calibration {
    squared_error: Mean,
    /// The confidence, and how often it worked.
    bands: [(Mean, Mean); BANDS],
}

impl Calibration {
    fn add(&mut self, confidence: Option<f64>, worked: bool) {
        let Some(confidence) = confidence.filter(|it| (0.0..=1.0).contains(it)) else { return };
        self.squared_error.add((confidence - f64::from(worked)).powi(2));
        let band = &mut self.bands[((confidence * BANDS as f64) as usize).min(BANDS - 1)];
        band.0.add(confidence);
        band.1.add(worked);
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    Seconds,
    Ratio,
    PerMonth,
    Score,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    Under(f64),
    Over(f64),
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Figure {
    pub name: &'static str,
    pub title: &'static str,
    pub value: Option<f64>,
    pub unit: Unit,
    /// The value in words, or "no data".
    pub text: String,
    /// How many cases it rests on.
    pub n: u64,
    pub target: Option<Target>,
    pub met: Option<bool>,
}

/// The attempts whose confidence lay in one tenth of the range.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Band {
    pub confidence: f64,
    pub worked: f64,
    pub n: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct KpiSummary {
    pub incidents: u64,
    pub unresolved: usize,
    pub figures: Vec<Figure>,
    pub calibration: Vec<Band>,
}

impl Unit {
    fn text(self, value: f64) -> String {
        match self {
            Unit::Seconds => duration_text(Duration::try_from_secs_f64(value).unwrap_or_default()),
            Unit::Ratio => format!("{}%", (value * 1e4).round() / 100.0),
            Unit::PerMonth => format!("{} a month", number_text(value)),
            Unit::Score => format!("{value:.3}"),
        }
    }
}

impl Figure {
    fn new(name: &'static str, title: &'static str, unit: Unit, mean: Mean, target: Option<Target>) -> Figure {
        let value = if unit == Unit::PerMonth { mean.value().map(|_| mean.sum) } else { mean.value() };
        let met = value.zip(target).map(|(value, target)| match target {
            Target::Under(limit) => value < limit,
            Target::Over(limit) => value > limit,
        });
        let text = value.map_or("no data".into(), |value| unit.text(value));
        Figure { name, title, value, unit, text, n: mean.n, target, met }
    }

    fn row(&self) -> [String; 5] {
        let target = match self.target {
            Some(Target::Under(limit)) => format!("under {}", self.unit.text(limit)),
            Some(Target::Over(limit)) => format!("over {}", self.unit.text(limit)),
            None => String::new(),
        };
        let met = self.met.map_or("", |met| if met { "yes" } else { "no" });
        [self.title.into(), self.text.clone(), self.n.to_string(), target, met.into()]
    }
}

impl Kpis {
    pub fn add(&mut self, event: &Event) {
        let Some(id) = event.draft.incident else { return };
        if let EventData::IncidentOpened { since, follows, .. } = &event.draft.data {
            self.followers += u64::from(follows.is_some());
            self.open(id, *since, event.time);
        }
        let Some(incident) = self.followed.get_mut(&id) else { return };
        let attempt = &mut incident.attempt;
        let mut is_drift = false;
        let mut needs_undo = false;
        let mut told_alarms = 0;
        match &event.draft.data {
            EventData::IncidentOpened { rule, .. } => is_drift = rule == Cause::Drift.as_str(),
            EventData::IncidentDiagnosed { suspects, .. } => {
                is_drift = suspects.first().is_some_and(|first| first.cause == Cause::Drift);
            }
            EventData::IncidentUpdated { alarms, .. } => told_alarms = *alarms,
            EventData::ActionProposed { saves_monthly, .. } => {
                *attempt = Attempt { awaits_gate: true, saves_monthly: *saves_monthly, ..Attempt::default() };
            }
            EventData::GateDecided { reasons, confidence, .. } => {
                attempt.confidence = Some(*confidence);
                if std::mem::take(&mut attempt.awaits_gate) {
                    self.valid.add(!reasons.iter().any(|reason| INVALID.iter().any(|word| reason.starts_with(word))));
                }
            }
            EventData::ActionStarted { approved_by, .. } => attempt.is_automatic = approved_by.is_none(),
            EventData::ActionFinished { result, .. } if !result.is_worth_verifying() => {
                self.calibration.add(attempt.confidence.take(), false);
            }
            EventData::ActionFinished { .. } if attempt.is_automatic => {
                attempt.counts_as_kept = true;
                self.kept.add(true);
            }
            EventData::ActionUndone { .. } => needs_undo = true,
            EventData::VerifyFinished { result, worse, prediction_held, .. } => {
                needs_undo = *worse;
                if let Some(held) = prediction_held {
                    self.contradicted.add(!*held);
                }
                if *result != VerifyResult::Unknown {
                    self.calibration.add(attempt.confidence.take(), *result == VerifyResult::Pass);
                }
                if let Some(saves) = attempt.saves_monthly.take()
                    && *result == VerifyResult::Pass
                {
                    self.saved.add(saves);
                }
            }
            // After a resolution, it tells that the incident is open again.
            EventData::IncidentEscalated { .. } => {
                incident.is_over = false;
                if let Some(counted) = incident.recovery.take() {
                    self.recovery.sum -= counted;
                    self.recovery.n -= 1;
                }
            }
            EventData::IncidentResolved { alarms, unreported, .. } => {
                told_alarms = *alarms;
                incident.is_over = true;
                let took = event.time.since(incident.opened_at).as_secs_f64();
                // One that was reopened counts once, up to its last resolution.
                if !unreported {
                    match incident.recovery.replace(took) {
                        Some(counted) => self.recovery.sum += took - counted,
                        None => self.recovery.add(took),
                    }
                }
            }
            _ => {}
        }
        if needs_undo && std::mem::take(&mut attempt.counts_as_kept) {
            self.kept.sum -= 1.0;
        }
        if is_drift && let Some(seconds) = incident.detection.take() {
            self.drift.add(seconds);
        }
        self.merged_alarms += told_alarms.saturating_sub(incident.alarms);
        incident.alarms = incident.alarms.max(told_alarms);
    }

    fn open(&mut self, id: IncidentId, since: Time, now: Time) {
        if self.followed.len() >= MAX_FOLLOWED {
            let resolved = self.followed.iter().find(|(_, incident)| incident.is_over);
            if let Some(oldest) = resolved.or(self.followed.first_key_value()).map(|(id, _)| *id) {
                self.followed.remove(&oldest);
            }
        }
        let detection = (!since.is_unset()).then(|| now.since(since).as_secs_f64());
        if let Some(seconds) = detection {
            self.detection.add(seconds);
        }
        self.incidents += 1;
        self.followed.insert(id, Followed { opened_at: now, detection, ..Followed::default() });
    }

    pub fn summary(&self) -> KpiSummary {
        use {Target::*, Unit::*};
        let merged = Mean { sum: (self.merged_alarms + self.followers) as f64, n: self.merged_alarms + self.incidents };
        let brier = self.calibration.squared_error;
        let figures = vec![
            Figure::new("time_to_recovery", "Time to recovery", Seconds, self.recovery, Some(Under(300.0))),
            Figure::new("time_to_detection", "Time to detection", Seconds, self.detection, None),
            Figure::new("noise_reduction", "Noise reduction", Ratio, merged, Some(Over(0.9))),
            Figure::new("drift_latency", "Drift latency", Seconds, self.drift, Some(Under(60.0))),
            Figure::new("changes_kept", "Automatic changes with no undo", Ratio, self.kept, Some(Over(0.999))),
            Figure::new("tool_call_validity", "Tool-call validity", Ratio, self.valid, Some(Over(0.99))),
            Figure::new("contradicted", "Predictions contradicted", Ratio, self.contradicted, Some(Under(0.01))),
            Figure::new("cost_saved", "Estimated cost saved", PerMonth, self.saved, None),
            Figure::new("calibration", "Calibration (Brier score)", Score, brier, None),
        ];
        let bands = self.calibration.bands.iter().filter_map(|(confidence, worked)| {
            Some(Band { confidence: confidence.value()?, worked: worked.value()?, n: worked.n })
        });
        let unresolved = self.followed.values().filter(|incident| !incident.is_over).count();
        KpiSummary { incidents: self.incidents, unresolved, figures, calibration: bands.collect() }
    }

    /// A figure with no data is left out.
    pub fn gauges(&self) -> Vec<(&'static str, f64)> {
        self.summary().figures.into_iter().filter_map(|figure| Some((figure.name, figure.value?))).collect()
    }

    /// Lines, each with its line break.
    pub fn text(&self) -> String {
        let KpiSummary { incidents, unresolved, figures, calibration } = self.summary();
        let mut text = format!("Incidents: {incidents}, of which {unresolved} unresolved\n\n");
        text += &columns(["FIGURE", "VALUE", "N", "TARGET", "MET"], figures.iter().map(Figure::row));
        text += "\nN is the number of cases behind a figure. A time is their mean.\n";
        if !calibration.is_empty() {
            let row =
                |band: &Band| [format!("{:.2}", band.confidence), Unit::Ratio.text(band.worked), band.n.to_string()];
            text += "\nHow often an action worked, by the confidence that it had at the gate:\n";
            text += &columns(["CONFIDENCE", "WORKED", "N"], calibration.iter().map(row));
        }
        text
    }
}
