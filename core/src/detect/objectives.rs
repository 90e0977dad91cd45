//! `[slo.NAME]`: how fast a service spends its budget of bad requests, and how much is left.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Reporter;
use super::concerns::Question;
use crate::domain::{
    BUCKET, Bucket, Condition, Ending, Finding, ObjectiveStatus, Origin, Problems, Reading, Severity, Standing,
    bucket_of, bucket_start, duration_text, number_text,
};
use crate::signal::{Place, ServiceId, Time};
use crate::system::{Firing, Meter, Requests};

const HOUR: Duration = Duration::from_secs(3600);
/// So many times the budget's rate, over both windows. The gravest first.
const BURNS: [Burn; 2] = [
    Burn { severity: Severity::Critical, rate: 14.4, long: HOUR, short: Duration::from_secs(300) },
    Burn { severity: Severity::High, rate: 6.0, long: Duration::from_secs(6 * 3600), short: Duration::from_secs(1800) },
];
/// Where requests are few, one failure is a high rate and no trend.
const LEAST_BAD: f64 = 5.0;
/// A burn that fires goes on down to this share of its rate, so that nothing flaps at it.
const CLEAR: f64 = 0.75;
/// The windows remember a burn long after it has stopped. It is over once requests have been good for so long.
const OVER_AFTER: Duration = Duration::from_secs(180);
const INTERVAL: Duration = Duration::from_secs(20);
const BUCKETS_AN_HOUR: Bucket = (3600 / BUCKET) as Bucket;

struct Burn {
    severity: Severity,
    rate: f64,
    long: Duration,
    short: Duration,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ObjectiveSettings {
    service: String,
    objective: f64,
    #[serde(default, with = "humantime_serde")]
    latency: Option<Duration>,
    operation: Option<String>,
    #[serde(default = "thirty_days", with = "humantime_serde")]
    period: Duration,
    #[serde(default)]
    environment: String,
    #[serde(default)]
    cluster: String,
    #[serde(default)]
    namespace: String,
}

fn thirty_days() -> Duration {
    HOUR * 24 * 30
}

impl ObjectiveSettings {
    pub fn check(&self, name: &str, problems: &mut Problems) {
        let key = |field: &str| format!("slo.{name}.{field}");
        problems.require(!self.service.trim().is_empty(), key("service"), "must not be empty");
        let is_a_share = self.objective > 0.0 && self.objective < 1.0;
        problems.require(is_a_share, key("objective"), "must be a share between 0 and 1, such as 0.999 for 99.9%");
        problems.require(self.latency.is_none_or(|it| !it.is_zero()), key("latency"), "must be longer than zero");
        problems.require(
            (HOUR * 24..=HOUR * 24 * 366).contains(&self.period),
            key("period"),
            "must be from 1d to 366d",
        );
    }

    fn budget(&self) -> f64 {
        1.0 - self.objective
    }

    /// A service that does not say where it runs may be there.
    fn covers(&self, service: &ServiceId) -> bool {
        service.place.fits(&Place::new(&self.environment, &self.cluster, &self.namespace))
    }

    fn status(&self, name: &str, service: ServiceId) -> ObjectiveStatus {
        ObjectiveStatus {
            name: name.into(),
            service,
            objective: self.objective,
            period: self.period,
            ..ObjectiveStatus::default()
        }
    }
}

/// By service. The two lists are in one order.
#[derive(Debug, Default)]
pub struct Objectives(BTreeMap<String, (Vec<Meter>, Vec<ObjectiveSettings>)>);

impl Objectives {
    pub fn new(settings: &BTreeMap<String, ObjectiveSettings>) -> Objectives {
        let mut all = Objectives::default();
        for (name, objective) in settings {
            let (meters, objectives) = all.0.entry(objective.service.clone()).or_default();
            let slower_than = objective.latency.map(|latency| latency.as_secs_f64());
            meters.push(Meter { name: name.clone(), operation: objective.operation.clone(), slower_than });
            objectives.push(objective.clone());
        }
        all
    }

    #[inline]
    pub(super) fn meters(&self, service: &str) -> &[Meter] {
        self.0.get(service).map_or(&[], |(meters, _)| meters)
    }

    fn of(&self, service: &ServiceId) -> impl Iterator<Item = (&Meter, &ObjectiveSettings)> + Clone {
        let all = self.0.get(&service.name).into_iter().flat_map(|(meters, objectives)| meters.iter().zip(objectives));
        all.filter(|(_, objective)| objective.covers(service))
    }

    /// Each as it stands before any request has been counted.
    pub(super) fn blanks(&self) -> impl Iterator<Item = ObjectiveStatus> {
        let all = self.0.values().flat_map(|(meters, objectives)| meters.iter().zip(objectives));
        all.map(|(meter, objective)| objective.status(&meter.name, ServiceId::named(&objective.service)))
    }
}

/// Requests, and the bad ones among them, in periods that are numbered. The oldest first.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
struct Counts(VecDeque<(u32, f64, f64)>);

impl Counts {
    fn add(&mut self, period: u32, (count, bad): (f64, f64), oldest: u32) {
        match self.0.back_mut() {
            Some(last) if last.0 >= period => {
                last.1 += count;
                last.2 += bad;
            }
            _ if count > 0.0 => self.0.push_back((period, count, bad)),
            _ => {}
        }
        self.0.drain(..self.0.partition_point(|(period, ..)| *period < oldest));
    }

    fn after(&self, period: u32) -> (f64, f64) {
        let later = self.0.iter().rev().take_while(|(other, ..)| *other > period);
        later.fold((0.0, 0.0), |(all, all_bad), (_, count, bad)| (all + count, all_bad + bad))
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
struct Ledger {
    /// The operation and the latency that its counts are of.
    counts_by: (Option<String>, Option<f64>),
    began: Time,
    buckets: Counts,
    hours: Counts,
    judged: Bucket,
    /// Up to when requests were bad more often than the objective allows, and whether enough have been good since.
    burned_until: Time,
    has_stopped: bool,
    firing: Option<Firing>,
}

/// Of one service, by objective.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Ledgers(BTreeMap<String, Ledger>);

fn condition(name: &str, service: &ServiceId) -> Condition {
    Condition {
        origin: Origin::Rule,
        rule: Condition::BURN.into(),
        service: service.clone(),
        group: name.into(),
        series: format!("the burn of the objective {name}"),
    }
}

impl Ledger {
    fn within(&self, window: Duration, now: Time) -> (f64, f64) {
        self.buckets.after(bucket_of(now - window))
    }

    /// How many times the budget's rate.
    fn burn(&self, window: Duration, objective: &ObjectiveSettings, now: Time) -> f64 {
        let (count, bad) = self.within(window, now);
        if count > 0.0 { bad / count / objective.budget() } else { 0.0 }
    }

    fn budget_left(&self, objective: &ObjectiveSettings) -> Option<f64> {
        let (count, bad) = self.hours.after(0);
        (count > 0.0).then(|| 1.0 - bad / count / objective.budget())
    }

    /// Finds the longest run of buckets up to now that is within the objective.
    fn find_the_end(&mut self, objective: &ObjectiveSettings, now: Time) {
        let (mut count, mut bad) = (0.0, 0.0);
        for (bucket, own_count, own_bad) in self.buckets.0.iter().rev() {
            if bad + own_bad > objective.budget() * (count + own_count) {
                self.burned_until = bucket_start(bucket + 1).min(now);
                break;
            }
            count += own_count;
            bad += own_bad;
        }
        let (all, all_bad) = self.within(BURNS[0].short * 2, now);
        self.has_stopped = count * all_bad >= LEAST_BAD * all && now.since(self.burned_until) >= INTERVAL;
    }

    fn judge(&mut self, name: &str, objective: &ObjectiveSettings, reporter: &mut Reporter) {
        let now = reporter.now;
        self.find_the_end(objective, now);
        let is_met = |burn: &&Burn| {
            let rate = burn.rate * if self.firing.is_some() && burn.severity == Severity::High { CLEAR } else { 1.0 };
            now.since(self.began) >= burn.short
                && self.within(burn.long, now).1 >= LEAST_BAD
                && [burn.long, burn.short].iter().all(|window| self.burn(*window, objective, now) >= rate)
        };
        let is_over = self.has_stopped && (self.firing.is_none() || now.since(self.burned_until) >= OVER_AFTER);
        // Until the longer windows have had their time, they cannot keep a burn that has eased off.
        let has_eased = self.firing.is_some() && self.burn(BURNS[0].short, objective, now) >= BURNS[1].rate;
        let burn = match BURNS.iter().find(is_met) {
            _ if is_over => None,
            None if has_eased => BURNS.last(),
            met => met,
        };
        let finding =
            |is_firing| Finding::new(condition(name, reporter.service), is_firing, now, reporter.settings.cooldown);
        let Some(burn) = burn else {
            let ending = if self.within(BURNS[1].short, now).0 > 0.0 { Ending::Recovered } else { Ending::Unreported };
            if self.firing.take().is_some() {
                reporter.out.push(Finding { ending, ..finding(false) });
            }
            return;
        };
        if self.firing.is_none_or(|firing| self.burned_until > firing.told) && Firing::raise(&mut self.firing, now) {
            let rate = self.burn(burn.long, objective, now);
            let window = burn.long.min(now.since(self.began));
            let brief = format!("the objective {name} burns its budget {rate:.0} times too fast");
            let summary = format!(
                "{brief}: {}% of requests were bad in the last {}, and {}% may be; {:.0}% of the budget is left",
                number_text(100.0 * rate * objective.budget()),
                duration_text(window),
                number_text(100.0 * objective.budget()),
                100.0 * self.budget_left(objective).unwrap_or_default().max(0.0)
            );
            let since = self.burned_until;
            reporter.out.push(Finding { severity: burn.severity, since, brief, summary, ..finding(true) });
        }
    }
}

impl Ledgers {
    pub fn judge(&mut self, objectives: &Objectives, requests: &mut Requests, reporter: &mut Reporter) {
        let now = reporter.now;
        let service = reporter.service;
        let is_counted = |name: &String, ledger: &Ledger| {
            objectives
                .of(service)
                .any(|(it, _)| it.name == *name && (it.operation.clone(), it.slower_than) == ledger.counts_by)
        };
        for (name, ledger) in self.0.extract_if(.., |name, ledger| !is_counted(name, ledger)) {
            if ledger.firing.is_some() {
                let ended = Finding::new(condition(&name, service), false, now, reporter.settings.cooldown);
                reporter.out.push(Finding { ending: Ending::Unreported, ..ended });
            }
        }
        for (meter, objective) in objectives.of(service) {
            let sums = requests.take_metered(meter);
            let bucket = bucket_of(now);
            if sums.0 > 0.0 && !self.0.contains_key(&meter.name) {
                let counts_by = (meter.operation.clone(), meter.slower_than);
                self.0.insert(meter.name.clone(), Ledger { counts_by, began: now, ..Ledger::default() });
            }
            let Some(ledger) = self.0.get_mut(&meter.name) else { continue };
            ledger.buckets.add(bucket, sums, bucket_of(now - BURNS[1].long));
            ledger.hours.add(bucket / BUCKETS_AN_HOUR, sums, bucket_of(now - objective.period) / BUCKETS_AN_HOUR);
            if std::mem::replace(&mut ledger.judged, bucket) != bucket {
                ledger.judge(&meter.name, objective, reporter);
            }
        }
    }

    /// A budget outlives a pause of its service.
    pub fn has_counts(&self) -> bool {
        self.0.values().any(|ledger| !ledger.hours.0.is_empty())
    }

    pub fn statuses(&self, objectives: &Objectives, service: &ServiceId, now: Time) -> Vec<ObjectiveStatus> {
        let status = |(meter, objective): (&Meter, &ObjectiveSettings)| {
            let ledger = self.0.get(&meter.name)?;
            let (requests, bad) = ledger.hours.after(0);
            Some(ObjectiveStatus {
                requests,
                bad,
                since: Some(ledger.began.max(now - objective.period)),
                budget_left: ledger.budget_left(objective),
                burn_rate: ledger.burn(HOUR, objective, now),
                is_burning: ledger.firing.is_some(),
                ..objective.status(&meter.name, service.clone())
            })
        };
        objectives.of(service).filter_map(status).collect()
    }

    pub fn read(&self, question: &Question) -> Option<Reading> {
        let ledger = self.0.get(&question.condition.group)?;
        let reading = question.absence(ledger.firing.is_some(), ledger.burned_until, INTERVAL);
        // What has stopped is no reason to act, though the windows still show it.
        let is_a_memory = ledger.has_stopped && reading.standing == Standing::Firing;
        Some(Reading {
            standing: if is_a_memory { Standing::Unknown } else { reading.standing },
            healthy_since: if ledger.has_stopped || ledger.firing.is_none() { reading.healthy_since } else { None },
            verify_within: BURNS[0].short,
            ..reading
        })
    }
}
