//! Holds what Sentinel makes of a case against its label, and says why each miss was missed.

use std::ops::AddAssign;
use std::path::Path;

use anyhow::{Result, ensure};
use serde::Serialize;

use super::case::{Case, Label, Window};
use crate::cli::diagnose::choose_place;
use crate::cli::playback::Playback;
use crate::detect::Detector;
use crate::diagnose::diagnose;
use crate::domain::{Evidence, Incident, MeasureOverview, MeasureState, Suspect, duration_text, number_text};
use crate::settings::{Settings, Sources};
use crate::signal::{Batch, Place, Time};

/// A suspect with this much confidence is a sure one.
pub const SURE: f64 = 0.8;
/// A right answer counts among so many.
const TOP: usize = 3;

#[derive(Debug, Clone, Copy, Default, Serialize)]
pub struct Counts {
    /// Cases of diagnosis; those with the cause first, and within three; those with a sure suspect, and with that right.
    pub diagnosed: u32,
    pub top1: u32,
    pub top3: u32,
    pub sure: u32,
    pub sure_and_right: u32,
    /// Cases of detection; their faults, and those caught; the incidents outside every window, and the hours outside.
    pub replayed: u32,
    pub faults: u32,
    pub caught: u32,
    pub unlabelled: u32,
    pub quiet_hours: f64,
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Counts) {
        self.diagnosed += other.diagnosed;
        self.top1 += other.top1;
        self.top3 += other.top3;
        self.sure += other.sure;
        self.sure_and_right += other.sure_and_right;
        self.replayed += other.replayed;
        self.faults += other.faults;
        self.caught += other.caught;
        self.unlabelled += other.unlabelled;
        self.quiet_hours += other.quiet_hours;
    }
}

#[derive(Default, Serialize)]
pub struct Scored {
    #[serde(flatten)]
    pub counts: Counts,
    /// Why each was missed.
    pub misses: Vec<String>,
    pub unlabelled_incidents: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    suspects: Vec<Suspect>,
}

pub fn score(case: &Case, sources: Sources, cache: Option<&Path>) -> Result<Scored> {
    let sources = case.sources(sources);
    let settings = Settings::load(&sources)?;
    let play = |each: &mut dyn FnMut(&Batch)| case.play(&sources, &settings, cache, each);
    match &case.label {
        Label::Cause { noticed, root_cause, place } => {
            let mut playback = Playback::for_a_diagnosis(&settings, *noticed)?;
            play(&mut |batch| playback.play(batch))?;
            playback.finish();
            score_diagnosis(&playback.detector, place, *noticed, root_cause)
        }
        Label::Faults { windows, hours, scored_from } => {
            let mut replay = Replay::new(Playback::opening_incidents(&settings)?, windows);
            play(&mut |batch| replay.play(batch))?;
            Ok(replay.score(*hours, *scored_from))
        }
    }
}

fn score_diagnosis(detector: &Detector, place: &Place, noticed: Time, truth: &str) -> Result<Scored> {
    let place = choose_place(place.clone(), detector, |part| format!("`{part}` in case.json"))?;
    let evidence = detector.evidence(&place, None);
    let diagnosis = diagnose(&evidence, noticed);
    ensure!(!diagnosis.failed, "the diagnosis broke off through an internal error");
    let suspects = diagnosis.suspects;
    let rank = suspects.iter().position(|suspect| suspect.service == truth);
    let is_sure = suspects.first().is_some_and(|first| first.confidence >= SURE);
    let counts = Counts {
        diagnosed: 1,
        top1: (rank == Some(0)).into(),
        top3: rank.is_some_and(|rank| rank < TOP).into(),
        sure: is_sure.into(),
        sure_and_right: (is_sure && rank == Some(0)).into(),
        ..Counts::default()
    };
    let misses = Vec::from_iter((rank != Some(0)).then(|| why_not_first(truth, rank, &suspects, &evidence)));
    Ok(Scored { counts, misses, suspects, ..Scored::default() })
}

fn why_not_first(truth: &str, rank: Option<usize>, suspects: &[Suspect], evidence: &Evidence) -> String {
    let case_against = |suspect: &Suspect| {
        let clue = suspect.evidence.first().map_or("", |clue| &clue.summary);
        format!("at {:.2}, since {clue}", suspect.confidence)
    };
    let is_known = evidence.places.contains_key(truth) || evidence.calls.iter().any(|call| call.joins(truth));
    let own = match rank {
        Some(rank) => format!("{truth} is number {}, {}", rank + 1, case_against(&suspects[rank])),
        None if is_known => format!("nothing of {truth} changed enough beyond its noise"),
        None => format!("the inputs show no service named {truth}"),
    };
    match suspects.first() {
        Some(first) => format!("{own}. First is {}, {}", first.service, case_against(first)),
        None => format!("{own}, and nothing else stands out"),
    }
}

/// A replay that notes, in each window, the measure that came nearest to firing.
struct Replay<'c> {
    playback: Playback,
    windows: &'c [Window],
    nearest: Vec<Option<MeasureOverview>>,
    first: Time,
    last: Time,
}

/// What left its normal comes first, and then what is furthest from it.
fn nearness(measure: &MeasureOverview) -> (bool, f64) {
    let away = measure
        .value
        .zip(measure.normal)
        .map(|(value, (low, high))| (value - high).max(low - value) / (high - low + high.abs() / 100.0 + 1e-9));
    (measure.state <= MeasureState::Odd, away.unwrap_or(f64::MIN))
}

impl<'c> Replay<'c> {
    fn new(playback: Playback, windows: &'c [Window]) -> Replay<'c> {
        Replay { playback, windows, nearest: vec![None; windows.len()], first: Time::UNSET, last: Time::UNSET }
    }

    fn play(&mut self, batch: &Batch) {
        if self.first.is_unset() {
            self.first = batch.received;
        }
        if batch.received.secs() > self.last.secs() {
            self.look();
        }
        self.last = batch.received;
        self.playback.play(batch);
    }

    fn look(&mut self) {
        let open = self.windows.iter().zip(&mut self.nearest).filter(|(it, _)| (it.from..=it.to).contains(&self.last));
        for (window, nearest) in open.filter(|(window, _)| window.must_catch != Some(false)) {
            let measures =
                self.playback.detector.overview(Some(&window.service)).into_iter().flat_map(|it| it.measures);
            let by_nearness = |a: &MeasureOverview, b: &MeasureOverview| {
                let (a, b) = (nearness(a), nearness(b));
                a.0.cmp(&b.0).then(a.1.total_cmp(&b.1))
            };
            *nearest = nearest.take().into_iter().chain(measures).max_by(by_nearness);
        }
    }

    fn score(mut self, hours: Option<f64>, scored_from: Time) -> Scored {
        self.look();
        self.playback.finish();
        let is_within = |incident: &Incident, window: &Window| (window.from..=window.to).contains(&incident.opened_at);
        let incidents: Vec<_> = self.playback.incidents.values().filter(|it| it.opened_at >= scored_from).collect();
        let mut scored = Scored::default();
        for (window, nearest) in self.windows.iter().zip(&self.nearest).filter(|(it, _)| it.must_catch != Some(false)) {
            let names_it = |incident: &Incident| incident.services.iter().take(TOP).any(|name| *name == window.service);
            scored.counts.faults += 1;
            if incidents.iter().any(|incident| is_within(incident, window) && names_it(incident)) {
                scored.counts.caught += 1;
                continue;
            }
            let was_open = |it: &&Incident| {
                it.opened_at < window.from
                    && it.state.resolution().is_none_or(|end| end.at >= window.from)
                    && names_it(it)
            };
            let why = if let Some(earlier) = self.playback.incidents.values().find(was_open) {
                format!(
                    "an incident had been open for {}: {}",
                    duration_text(window.from.since(earlier.opened_at)),
                    earlier.title()
                )
            } else if let Some(other) = incidents.iter().find(|incident| is_within(incident, window)) {
                format!("an incident opened, but named {}", other.services[..other.services.len().min(TOP)].join(", "))
            } else {
                why_nothing_opened(nearest.as_ref())
            };
            scored.misses.push(format!("{} at {:.0}: {why}", window.service, window.from));
        }
        let unlabelled =
            incidents.iter().filter(|incident| !self.windows.iter().any(|window| is_within(incident, window)));
        scored.unlabelled_incidents = unlabelled.map(|it| format!("{:.0} {}", it.opened_at, it.title())).collect();
        let mut labelled = 0.0;
        let mut covered_to = scored_from;
        for window in self.windows {
            labelled += window.to.since(window.from.max(covered_to)).as_secs_f64();
            covered_to = covered_to.max(window.to);
        }
        let hours = hours.unwrap_or(self.last.since(self.first.max(scored_from)).as_secs_f64() / 3600.0);
        scored.counts.replayed = 1;
        scored.counts.unlabelled = scored.unlabelled_incidents.len() as u32;
        scored.counts.quiet_hours = (hours - labelled / 3600.0).max(0.0);
        scored
    }
}

fn why_nothing_opened(nearest: Option<&MeasureOverview>) -> String {
    let Some(MeasureOverview { name, value, normal, state, .. }) = nearest else {
        return "it sent no metric or request then".into();
    };
    let (Some(value), Some((low, high))) = (value, normal) else {
        return "its normal was not known yet".into();
    };
    let seen = format!("{name} was {}, against {} to {}", number_text(*value), number_text(*low), number_text(*high));
    match state {
        MeasureState::Firing => format!("{seen}, and a cooldown held it back"),
        MeasureState::Odd => {
            format!("{seen}; it was kept as evidence, since no user suffered and too few measures agreed")
        }
        _ => format!("nothing went beyond its habits for long enough; at the furthest, {seen}"),
    }
}
