//! Which stretch of time is the trouble, and which is the health that it is compared with.

use std::ops::Range;
use std::time::Duration;

use super::LOOK_BACK;
use crate::domain::{BUCKET, Evidence, HarmEvidence, Only, Scope};
use crate::signal::Time;

/// Harms that begin this close together are one trouble.
const TOGETHER: Duration = Duration::from_secs(120);
/// A harm that ended longer ago than this is not what was noticed.
const JUST_ENDED: Duration = Duration::from_secs(30);
/// What counts as the present, in a trouble that has lasted.
const PRESENT: Duration = Duration::from_secs(120);
/// Harm is placed to a bucket, and metrics show it an export later.
const MARGIN: Duration = Duration::from_secs(2 * BUCKET as u64);

pub struct Window<'e> {
    /// When the trouble was noticed.
    pub at: Time,
    /// When requests began to suffer, if they do.
    pub onset: Option<Time>,
    pub harms: Vec<&'e HarmEvidence>,
    /// Earlier troubles, which are no baseline, and what follows the end of this one.
    skipped: Vec<Range<Time>>,
}

impl<'e> Window<'e> {
    pub fn of(evidence: &'e Evidence, at: Time) -> Window<'e> {
        let lasts_past = |harm: &HarmEvidence, time: Time| harm.ended.is_none_or(|ended| ended > time);
        let is_recent = |harm: &&HarmEvidence| (at.secs() - LOOK_BACK..=at.secs()).contains(&harm.onset.secs());
        let noticed = evidence.harms.iter().filter(is_recent).filter(|harm| lasts_past(harm, at - JUST_ENDED));
        let Some(latest) = noticed.clone().map(|harm| harm.onset).max() else {
            return Window {
                at,
                onset: None,
                harms: Vec::new(),
                skipped: Window::ended_before(evidence, at - JUST_ENDED),
            };
        };
        let harms: Vec<_> =
            noticed.filter(|harm| latest.since(harm.onset) <= TOGETHER && lasts_past(harm, latest)).collect();
        let onset = harms.iter().map(|harm| harm.onset).fold(latest, Time::min);
        let mut skipped = Window::ended_before(evidence, onset);
        let ends: Option<Vec<Time>> = harms.iter().map(|harm| harm.ended).collect();
        skipped.extend(ends.and_then(|ends| ends.into_iter().max()).map(|end| end..Time::from_nanos(i64::MAX)));
        Window { at, onset: Some(onset), harms, skipped }
    }

    /// The last minutes of a trouble that has lasted, against the health before it.
    pub fn moved_to(mut self, now: Time) -> Option<Window<'e>> {
        let present = now - PRESENT;
        self.skipped.push(self.onset.filter(|onset| *onset < present)?..present);
        self.harms.retain(|harm| harm.ended.is_none());
        (!self.harms.is_empty()).then_some(Window { at: now, onset: Some(present), ..self })
    }

    fn ended_before(evidence: &Evidence, time: Time) -> Vec<Range<Time>> {
        let ended =
            evidence.harms.iter().filter_map(|harm| Some((harm.onset, harm.ended.filter(|ended| *ended <= time)?)));
        ended.map(|(onset, ended)| onset - MARGIN..(ended + MARGIN).min(time)).collect()
    }

    pub fn admits(&self, time: Time) -> bool {
        !self.skipped.iter().any(|skipped| skipped.contains(&time))
    }

    /// What the bad requests of a service share, if they are part of this trouble.
    pub fn only(&self, service: &str, evidence: &Evidence) -> Only {
        let is_harmed = self.harms.iter().any(|harm| harm.service == service && !matches!(harm.scope, Scope::Calls(_)));
        if is_harmed { evidence.only.get(service).cloned().unwrap_or_default() } else { Only::default() }
    }
}
