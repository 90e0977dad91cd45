//! What a replica uses, beside what it requests.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Question;
use super::raised::{ConcernReport, Raised};
use crate::detect::Pass;
use crate::detect::Reporter;
use crate::domain::{About, Reading, Severity, Standing, Usage, Use, number_text};
use crate::signal::{Record, Time};
use crate::system::Cadence;
use crate::system::{Sampler, View, series_id};

const FIRES_AT: f64 = 3.0;
const CLEARS_UNDER: f64 = 2.5;
const TIMES_CPU_PEAK: f64 = 1.5;
const LEAST_SPARE_CORES: f64 = 0.25;
const MIB: f64 = 1_048_576.0;
const LEAST_SPARE_BYTES: f64 = 256.0 * MIB;
const SLOT_SECONDS: i64 = 600;
const SLOTS_AN_HOUR: u32 = 6;
const DAY: Duration = Duration::from_secs(86_400);
const WEEK: Duration = Duration::from_secs(7 * 86_400);
const MAX_REPORTERS: usize = 256;
const FRESH_FOR: Duration = Duration::from_secs(300);
const KEEP_REPORTER: Duration = Duration::from_secs(1800);
const JUDGE_EVERY: Duration = Duration::from_secs(10);
const VERIFY_WITHIN: Duration = Duration::from_secs(300);
const SIDECARS: [&str; 3] = ["POD", "istio-proxy", "linkerd-proxy"];

/// What a metric measures.
#[derive(Clone, Copy)]
pub struct UsageMetric {
    is_cpu: bool,
    is_counter: bool,
    pub is_request: bool,
}

impl UsageMetric {
    #[inline]
    pub fn of(record: &Record) -> Option<UsageMetric> {
        let (is_cpu, is_counter, is_request) = match record.name {
            "k8s.pod.cpu.usage" | "container.cpu.usage" | "k8s.pod.cpu.utilization" => (true, false, false),
            "container_cpu_usage_seconds_total" | "k8s.pod.cpu.time" | "container.cpu.time" => (true, true, false),
            "k8s.pod.memory.working_set" | "container.memory.working_set" => (false, false, false),
            "container_memory_working_set_bytes" => (false, false, false),
            "k8s.container.cpu_request" | "k8s.container.cpu.request" => (true, false, true),
            "k8s.container.memory_request" | "k8s.container.memory.request" => (false, false, true),
            "kube_pod_container_resource_requests" => match &*record.attributes.text("resource")? {
                "cpu" => (true, false, true),
                "memory" => (false, false, true),
                _ => return None,
            },
            _ => return None,
        };
        Some(UsageMetric { is_cpu, is_counter, is_request })
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
struct Metered {
    sampler: Sampler,
    value: f64,
    heard: Cadence,
}

/// The pods or containers that report one measure.
#[derive(Debug, Default, Serialize, Deserialize)]
struct Meters(BTreeMap<u64, Metered>);

/// The highest value among the reporters that are still there.
#[derive(Clone, Copy)]
struct Level {
    value: f64,
    heard: Time,
    gap: Duration,
}

impl Meters {
    fn level(&self, now: Time) -> Option<Level> {
        let newest = self.0.values().map(|reporter| reporter.heard).max_by_key(|heard| heard.last)?;
        let heard = newest.last;
        let gap = newest.gap_or_assumed();
        let is_there = |it: &&Metered| heard.since(it.heard.last) <= it.heard.gap_or_assumed() * 3 / 2;
        let value = self.0.values().filter(is_there).map(|reporter| reporter.value).fold(0.0, f64::max);
        (now.since(heard) <= FRESH_FOR.max(gap * 3)).then_some(Level { value, heard, gap })
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
struct Resource {
    /// The highest use in each slot, oldest first.
    peaks: VecDeque<(u32, f32)>,
    used: Meters,
    requested: Meters,
}

fn slot_of(time: Time) -> u32 {
    u32::try_from(time.secs() / SLOT_SECONDS).unwrap_or_default()
}

impl Resource {
    fn note_use(&mut self, slot: u32, value: f32) {
        match self.peaks.binary_search_by_key(&slot, |peak| peak.0) {
            Ok(index) => self.peaks[index].1 = self.peaks[index].1.max(value),
            Err(index) => self.peaks.insert(index, (slot, value)),
        }
    }

    /// Those that have a sample.
    fn hours(&self) -> Option<usize> {
        let hours = self.peaks.iter().map(|peak| peak.0 / SLOTS_AN_HOUR);
        let changes = hours.clone().zip(hours.skip(1)).filter(|(one, next)| one != next).count();
        (!self.peaks.is_empty()).then_some(changes + 1)
    }

    fn summary(&self, now: Time) -> Option<Use> {
        let mut peaks: Vec<f64> = self.peaks.iter().map(|peak| f64::from(peak.1)).collect();
        let rank = (peaks.len() * 95).div_ceil(100).checked_sub(1)?;
        let (_, &mut p95, above) = peaks.select_nth_unstable_by(rank, f64::total_cmp);
        let requested = self.requested.level(now).map(|level| level.value);
        Some(Use { requested, p95, peak: above.iter().copied().fold(p95, f64::max) })
    }

    /// Its use and its request, if both are fresh.
    fn levels(&self, now: Time) -> Option<[Level; 2]> {
        Some([self.used.level(now)?, self.requested.level(now)?])
    }

    fn prune(&mut self, oldest: u32, now: Time) {
        self.peaks.retain(|peak| peak.0 >= oldest);
        for reporters in [&mut self.used, &mut self.requested] {
            reporters.0.retain(|_, it| now.since(it.heard.last.max(it.sampler.time)) < KEEP_REPORTER);
        }
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Sizing {
    cpu: Resource,
    memory: Resource,
    judged_at: Time,
    /// Since when the requests have been neither wasteful nor too low.
    fits_from: Option<Time>,
    pub raised: Option<Raised>,
}

impl Sizing {
    pub(super) fn observe(&mut self, metric: UsageMetric, pass: &Pass, record: &Record, is_fresh: bool) {
        let label = |key: &str| record.attributes.text(key).or_else(|| pass.batch.resource.text(key));
        let container = ["container", "k8s.container.name"].into_iter().find_map(label);
        if container.is_some_and(|name| SIDECARS.contains(&&*name)) {
            return;
        }
        let resource = if metric.is_cpu { &mut self.cpu } else { &mut self.memory };
        let reporters = if metric.is_request { &mut resource.requested.0 } else { &mut resource.used.0 };
        let id = series_id(pass.resource_hash, record);
        let received = pass.batch.received;
        if reporters.len() >= MAX_REPORTERS && !reporters.contains_key(&id) {
            return;
        }
        let reporter = reporters.entry(id).or_default();
        let time = record.time.min(received);
        let value = if metric.is_counter {
            reporter.sampler.take(record, time, View { rate: true, quantile: None })
        } else {
            record.value
        };
        let Some(value) = value.filter(|value| (0.0..f64::from(f32::MAX)).contains(value)) else { return };
        if is_fresh {
            reporter.value = value;
            reporter.heard.hear(received);
        }
        if !metric.is_request && received.since(time) <= pass.usage_kept {
            resource.note_use(slot_of(time), value as f32);
        }
    }

    fn hours(&self) -> usize {
        self.cpu.hours().into_iter().chain(self.memory.hours()).min().unwrap_or_default()
    }

    pub fn usage(&self, service: &str, now: Time) -> Option<Usage> {
        let hours = self.hours() as f64;
        let cpu = self.cpu.summary(now);
        let memory = self.memory.summary(now);
        (hours > 0.0).then(|| Usage { service: service.into(), hours, cpu, memory })
    }

    fn levels(&self, now: Time) -> impl Iterator<Item = [Level; 2]> + Clone {
        self.cpu.levels(now).into_iter().chain(self.memory.levels(now))
    }

    /// When all of the fresh measures had last been reported.
    fn heard(&self, now: Time) -> Option<Time> {
        self.levels(now).flatten().map(|level| level.heard).min()
    }

    fn is_short(&self, now: Time) -> bool {
        self.levels(now).any(|[used, requested]| used.value > requested.value)
    }

    /// In words, each request that is `factor` times what is needed.
    fn excesses(&self, factor: f64, now: Time) -> Vec<String> {
        let known = |resource: &Resource| Some((resource.levels(now)?[1].value, resource.summary(now)?));
        let mut found = Vec::new();
        if let Some((cores, Use { p95, peak, .. })) = known(&self.cpu)
            && cores >= (factor * p95).max(TIMES_CPU_PEAK * peak).max(p95 + LEAST_SPARE_CORES)
        {
            found.push(format!("it requests {} cores and uses {}", number_text(cores), number_text(p95)));
        }
        if let Some((bytes, Use { peak, .. })) = known(&self.memory)
            && bytes >= (factor * peak).max(peak + LEAST_SPARE_BYTES)
        {
            found.push(format!("it requests {:.0} MiB and uses at most {:.0}", bytes / MIB, peak / MIB));
        }
        found
    }

    pub fn judge(&mut self, reporter: &mut Reporter) {
        let now = reporter.now;
        if now.since(self.judged_at) < JUDGE_EVERY {
            return;
        }
        self.judged_at = now;
        let Some(seen_at) = self.heard(now) else { return };
        let hours = self.hours();
        let loose = self.excesses(CLEARS_UNDER, now);
        self.fits_from = (loose.is_empty() && !self.is_short(now)).then(|| self.fits_from.unwrap_or(seen_at));
        let excesses = if self.raised.is_some() || loose.is_empty() { loose } else { self.excesses(FIRES_AT, now) };
        if excesses.is_empty() {
            Raised::clear(&mut self.raised, reporter);
        } else if hours as u64 * 3600 >= reporter.settings.anomalies.min_history.as_secs() {
            let summary = format!("over {hours} h, {}", excesses.join("; "));
            let report = ConcernReport { about: About::Waste, summary, severity: Severity::Low, since: now, seen_at };
            Raised::raise(&mut self.raised, report, reporter);
        }
    }

    /// Returns whether it can be forgotten.
    pub fn expire(&mut self, reporter: &mut Reporter) -> bool {
        let now = reporter.now;
        let kept = usage_kept(reporter.settings.anomalies.min_history);
        self.cpu.prune(slot_of(now - kept), now);
        self.memory.prune(slot_of(now - kept), now);
        let is_unheard = [&self.cpu, &self.memory].iter().all(|it| it.used.0.is_empty() && it.requested.0.is_empty());
        if is_unheard {
            Raised::clear(&mut self.raised, reporter);
        }
        is_unheard && self.hours() == 0
    }

    pub fn read(&self, question: &Question) -> Reading {
        let check = question.check;
        let now = question.now;
        let heard = self.heard(question.now);
        let gap = self.levels(now).flatten().map(|level| level.gap).max().unwrap_or_default();
        let last_sample = heard.filter(|heard| *heard > check.since);
        let standing = match heard {
            Some(_) if self.raised.is_some() => Standing::Firing,
            Some(heard) if heard > check.fault_at => Standing::Clear,
            _ => Standing::Unknown,
        };
        Reading {
            standing,
            last_sample,
            healthy_since: last_sample.and(self.fits_from).map(|from| from.max(check.since)),
            silent: heard.is_none(),
            worse: self.is_short(now),
            verify_within: VERIFY_WITHIN.max(gap * 5),
            // From one report to the next, which may come a little early.
            hold: gap * 9 / 10,
            ..Reading::blank(question.condition, gap)
        }
    }
}

/// How long usage is remembered.
pub fn usage_kept(min_history: Duration) -> Duration {
    WEEK.max(min_history.saturating_add(DAY))
}
