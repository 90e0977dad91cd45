//! Requests in the form of an attack are answered.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Question;
use super::raised::{ConcernReport, Raised};
use super::request::ServedRequest;
use crate::detect::Reporter;
use crate::domain::{About, Attack, Reading, Severity};
use crate::signal::{Time, clip};
use crate::system::Cadence;

const COUNT: usize = 10;
const WINDOW: Duration = Duration::from_secs(300);

/// Of one form of attack.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
struct Probing {
    /// The latest that were answered, by their own time.
    answered: VecDeque<Time>,
    /// When the last of them was received, and the last that nothing refused.
    answered_at: Time,
    got_through_at: Time,
    /// The target of the one that made them enough, until that is told.
    example: Option<String>,
    summary: String,
    raised: Option<Raised>,
}

impl Probing {
    fn span(&self) -> Duration {
        let (first, last) = (self.answered.iter().min(), self.answered.iter().max());
        first.zip(last).map_or(Duration::ZERO, |(first, last)| last.since(*first))
    }

    fn gap(&self) -> Duration {
        self.span().min(WINDOW) / (COUNT as u32 - 1)
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Probes(BTreeMap<Attack, Probing>);

impl Probes {
    pub fn observe(&mut self, attack: Attack, request: &ServedRequest, received: Time) {
        let probing = self.0.entry(attack).or_default();
        if !request.is_blocked() && request.status != 400 {
            probing.got_through_at = received;
        }
        if !matches!(request.status, 200..300 | 500..) {
            return;
        }
        if probing.answered.len() >= COUNT {
            probing.answered.pop_front();
        }
        probing.answered.push_back(request.time);
        probing.answered_at = received;
        if probing.raised.is_none() && probing.answered.len() >= COUNT && probing.span() <= WINDOW {
            probing.example.get_or_insert_with(|| clip(request.target, 200).into());
        }
    }

    pub fn judge(&mut self, heard: &Cadence, reporter: &mut Reporter) {
        for (attack, probing) in &mut self.0 {
            if let Some(example) = probing.example.take() {
                probing.summary = format!("requests in the form of {attack} are answered, such as {example}");
            } else if probing.raised.is_none() || heard.last.since(probing.answered_at) >= WINDOW {
                Raised::clear(&mut probing.raised, reporter);
                continue;
            }
            let report = ConcernReport {
                about: About::Probes { attack: *attack },
                summary: probing.summary.clone(),
                severity: Severity::High,
                since: probing.answered.front().copied().unwrap_or(probing.answered_at),
                seen_at: probing.answered_at,
            };
            Raised::raise(&mut probing.raised, report, reporter);
        }
    }

    pub fn raised(&self) -> impl Iterator<Item = &Raised> {
        self.0.values().flat_map(|probing| &probing.raised)
    }

    /// When a request of this form was last neither blocked nor refused as malformed.
    pub fn got_through_at(&self, attack: Attack) -> Time {
        self.0.get(&attack).map_or(Time::UNSET, |probing| probing.got_through_at)
    }

    pub fn read(&self, question: &Question) -> Option<Reading> {
        let (_, probing) = self.0.iter().find(|(attack, _)| question.is_about(&About::Probes { attack: **attack }))?;
        Some(question.absence(probing.raised.is_some(), probing.answered_at, probing.gap()))
    }
}
