//! A rule that counts matching Signals in a sliding window, for one service and group.

use std::collections::VecDeque;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::rule::Rule;
use crate::domain::{Check, Condition, Finding, Reading, RuleState, RuleValue, Standing, duration_text};
use crate::signal::{Time, clip};
use crate::system::{Cadence, Firing};

/// Matches within this share of a window are kept as one entry, which bounds the window's memory.
const SLOTS: u32 = 512;

/// Counts by time of receipt.
#[derive(Debug, Default, Serialize, Deserialize)]
struct Tally {
    /// Each slot's first time, last time and count.
    slots: VecDeque<(Time, Time, u64)>,
    total: u64,
}

impl Tally {
    fn add(&mut self, at: Time, window: Duration) {
        while let Some((_, _, gone)) = self.slots.pop_front_if(|(_, last, _)| at.since(*last) >= window) {
            self.total -= gone;
        }
        match self.slots.back_mut() {
            Some((first, last, sum)) if at.since(*first) <= window / SLOTS => {
                *last = at.max(*last);
                *sum += 1;
            }
            _ => self.slots.push_back((at, at, 1)),
        }
        self.total += 1;
    }

    fn after(&self, from: Time) -> impl Iterator<Item = &(Time, Time, u64)> + Clone {
        self.slots.iter().filter(move |(_, last, _)| *last > from)
    }

    fn count_after(&self, from: Time) -> u64 {
        self.after(from).map(|slot| slot.2).sum()
    }

    /// When the newest match came that is not among the last `tolerated`.
    fn newest_beyond(&self, tolerated: u64) -> Option<Time> {
        let mut sum = 0;
        for (_, last, count) in self.slots.iter().rev() {
            sum += count;
            if sum > tolerated {
                return Some(*last);
            }
        }
        None
    }

    /// Matches a second, when there are enough of them to say.
    fn rate_after(&self, from: Time) -> Option<f64> {
        let slots = self.after(from);
        let (first, last) = (slots.clone().next()?, slots.clone().last()?);
        let count = self.count_after(from) - first.2;
        (slots.count() >= 3).then(|| count as f64 / last.1.since(first.1).as_secs_f64())
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct CountWatch {
    pub condition: Condition,
    pub matched: Cadence,
    pub firing: Option<Firing>,
    in_window: Tally,
    /// Matches that no Finding has rested on yet. Old errors must not help to reopen a fixed incident.
    unspent: Tally,
    /// When the window last held enough to fire.
    full_at: Time,
    /// The last match beyond half the count, as of when a slot last left the window. A hold may outlast the window.
    #[serde(default, skip_serializing_if = "Time::is_unset")]
    crowded_at: Time,
}

impl CountWatch {
    pub fn new(condition: Condition) -> CountWatch {
        CountWatch {
            condition,
            matched: Cadence::default(),
            in_window: Tally::default(),
            unspent: Tally::default(),
            firing: None,
            full_at: Time::UNSET,
            crowded_at: Time::UNSET,
        }
    }

    pub fn observe(&mut self, rule: &Rule, example: &str, received: Time) -> Option<Finding> {
        let count = u64::from(rule.settings.count());
        let window = rule.settings.window();
        self.matched.hear(received);
        if self.in_window.slots.front().is_some_and(|oldest| received.since(oldest.1) >= window) {
            self.crowded_at = self.in_window.newest_beyond(count / 2).unwrap_or(self.crowded_at);
        }
        self.in_window.add(received, window);
        self.unspent.add(received, window);
        if self.in_window.total >= count {
            self.full_at = received;
        }
        if self.unspent.total < count {
            return None;
        }
        let since = self.unspent.slots.front().map_or(received, |slot| slot.0);
        self.unspent.slots.clear();
        self.unspent.total = 0;
        Firing::raise(&mut self.firing, received).then(|| {
            let example = clip(example.lines().next().unwrap_or_default(), 300);
            let group =
                if self.condition.group.is_empty() { String::new() } else { format!(" ({})", self.condition.group) };
            let summary = match self.in_window.total {
                1 => format!("{example}{group}"),
                total => format!("{total} matches in {}{group}: {example}", duration_text(window)),
            };
            rule.finding(&self.condition, true, received, since, summary)
        })
    }

    /// Called when the service is heard from, since a dead service logs no errors either.
    pub fn settle(&mut self, rule: &Rule, heard: Time) -> Option<Finding> {
        let window = rule.settings.window();
        if self.firing.is_none() || heard.since(self.full_at) < window {
            return None;
        }
        self.firing = None;
        let summary = format!("quiet for {}", duration_text(window));
        Some(rule.finding(&self.condition, false, heard, heard, summary))
    }

    pub fn status(&self, rule: &Rule, now: Time) -> RuleValue {
        let value = self.in_window.count_after(now - rule.settings.window()) as f64;
        RuleValue {
            service: self.condition.service.clone(),
            series: self.condition.group.clone(),
            state: if self.firing.is_some() { RuleState::Firing } else { RuleState::Healthy },
            value,
            excess: value - f64::from(rule.settings.count()),
            heard: self.matched.last,
        }
    }

    pub fn read(
        watch: Option<&CountWatch>,
        rule: &Rule,
        (condition, before): &(Condition, Option<f64>),
        service: &Cadence,
        check: &Check,
        now: Time,
    ) -> Reading {
        let window = rule.settings.window();
        let since = check.since;
        let hold = check.hold;
        // Errors that came a minute apart are not shown gone by ten quiet seconds.
        let match_gap = watch.and_then(|watch| watch.matched.gap()).unwrap_or_default().min(window);
        let mut reading = Reading::blank(condition, service.gap().unwrap_or_default().max(match_gap));
        reading.last_sample = Some(service.last).filter(|last| *last > since);
        reading.silent = service.is_silent(now);
        reading.standing = match watch.filter(|watch| watch.firing.is_some()) {
            Some(watch) if now.since(watch.full_at) < window.max(Duration::from_secs(60)) => Standing::Firing,
            None if service.last.since(service.first.max(check.fault_at)) >= window => Standing::Clear,
            _ => Standing::Unknown,
        };
        reading.healthy_since = reading.last_sample.map(|_| since);
        let Some(watch) = watch else { return reading };
        reading.value = watch.in_window.rate_after(since.max(now - window));
        reading.worse = reading.value.zip(*before).is_some_and(|(rate, before)| rate > before * 2.0);
        if watch.matched.last > since {
            // A trickle far under the rule's own rate is health: a rule for 100 a minute tolerates a few.
            let span = hold.unwrap_or(reading.hold).min(window);
            let tolerated = (f64::from(rule.settings.count()) * span.div_duration_f64(window) / 2.0) as u64;
            let from = watch.in_window.newest_beyond(tolerated).unwrap_or(since).max(watch.crowded_at).max(since);
            reading.healthy_since = Some(from).filter(|from| service.last > *from);
        }
        reading
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::detect::RuleSettings;
    use crate::domain::Origin;
    use crate::signal::ServiceId;
    use crate::signal::trials::{self, quick_and_long};

    #[test]
    fn the_window_agrees_with_a_naive_count_to_within_one_slot() {
        let window = Duration::from_secs(10);
        for seed in 0..50 {
            let (mut random, mut tally, mut times) = (fastrand::Rng::with_seed(seed), Tally::default(), Vec::new());
            let mut now = Time::from_secs(1);
            for _ in 0..400 {
                now = now + Duration::from_millis(random.u64(..10_u64.pow(1 + seed as u32 % 4)));
                times.push(now);
                tally.add(now, window);
                let within = |span| times.iter().filter(|time| now.since(**time) < span).count() as u64;
                assert!((within(window)..=within(window + window / SLOTS)).contains(&tally.total), "seed {seed}");
                assert!(tally.slots.len() <= SLOTS as usize + 2, "seed {seed}");
            }
        }
    }

    /// At some match within the last window, the window before that match held enough.
    fn is_firing(matches: &[Time], count: u32, window: Duration, now: Time) -> bool {
        let held = |last: usize| matches[..=last].iter().filter(|time| matches[last].since(**time) < window).count();
        (0..matches.len()).any(|last| now.since(matches[last]) < window && held(last) >= count as usize)
    }

    quick_and_long!(it_fires_and_clears_as_the_whole_history_says, 300, 10_000);
    fn it_fires_and_clears_as_the_whole_history_says(runs: u64) {
        trials::run(runs, |random| {
            // A slot of these windows is under a second, so whole seconds are counted exactly.
            let (count, window) = (random.u32(1..7), Duration::from_secs(random.u64(5..60)));
            let settings = RuleSettings { count: Some(count), window: Some(window), ..RuleSettings::default() };
            let rule = Rule { name: "r".into(), id: 1, settings, cooldown: Duration::ZERO };
            let (service, group, series) = (ServiceId::named("cart"), String::new(), String::new());
            let mut watch =
                CountWatch::new(Condition { origin: Origin::Rule, rule: "r".into(), service, group, series });
            let (mut matches, mut now, mut told, mut has_cleared) = (Vec::new(), Time::from_secs(1000), false, false);
            for _ in 0..80 {
                now = now + Duration::from_secs(random.u64(..10));
                let mut findings = Vec::from_iter(watch.settle(&rule, now));
                if random.bool() {
                    matches.push(now);
                    findings.extend(watch.observe(&rule, "no", now));
                }
                for finding in findings {
                    assert!(finding.firing || told, "it cleared without having fired");
                    (told, has_cleared) = (finding.firing, has_cleared || !finding.firing);
                }
                assert_eq!(told, is_firing(&matches, count, window, now), "at {now}, after {matches:?}");
            }
            has_cleared
        });
    }
}
