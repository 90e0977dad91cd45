//! The last times that a series was away, to tell what comes every day from what is new. Times are seconds.

use serde::{Deserialize, Serialize};

const DAY: f64 = 86_400.0;
const KEPT: usize = 12;
/// Two spells begin at the same time of day within this, which allows for summer time.
const SAME_TIME: f64 = 3900.0;
/// It is a habit once so many days have had one that went half as far, and lasted half as long.
const DAYS: usize = 2;
const LEEWAY: f64 = 2.0;

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
struct Spell {
    began: f64,
    lasted: f32,
    peak: f32,
}

/// The oldest first.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Spells(Vec<Spell>);

impl Spells {
    /// Takes a sample of the spell that `began` then. Returns whether other days had one like it at that time.
    pub fn note(&mut self, began: f64, lasted: f64, value: f64) -> bool {
        // A spell is dated back once it turns out to be a level.
        let known = self.0.pop_if(|last| began <= last.began + f64::from(last.lasted));
        let peak = known.map_or(value, |known| value.max(known.peak.into()));
        let is_alike = |other: &&Spell| {
            let apart = began - other.began;
            apart > DAY / 2.0
                && (apart + SAME_TIME) % DAY <= 2.0 * SAME_TIME
                && peak <= LEEWAY * f64::from(other.peak)
                && lasted <= LEEWAY * f64::from(other.lasted) + SAME_TIME / 4.0
        };
        let is_daily = self.0.iter().filter(is_alike).count() >= DAYS;
        self.0.drain(..(self.0.len() + 1).saturating_sub(KEPT));
        self.0.push(Spell { began, lasted: lasted as f32, peak: peak as f32 });
        is_daily
    }
}
