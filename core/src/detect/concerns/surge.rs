//! A flood from one network.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Question;
use super::raised::{ConcernReport, Raised};
use super::rate::{MINUTE, Rate, weight_of};
use super::request::ServedRequest;
use crate::detect::Reporter;
use crate::domain::{About, Bucket, Reading, Severity, bucket_of, bucket_start, number_text};
use crate::signal::{Time, clip};
use crate::system::Cadence;

const MAX_NETWORKS: usize = 256;
const MAX_FLOODS: usize = 8;
const WARM_UP: Bucket = 4 * MINUTE;
const LEAST_A_MINUTE: f64 = 120.0;
const TIMES_ITS_USUAL: f64 = 5.0;
const SHARE_OF_SERVICE: f64 = 0.4;
const SERVICE_GROWTH: f64 = 1.3;
/// The usual share of a load balancer or a large customer.
const MAINSTAY: f64 = 0.2;
/// A flood goes on while this many buckets hold this many requests, and twice its network's usual number.
const GOES_ON: (Bucket, f64) = (2, 10.0);
const CLEAR_AFTER: Duration = Duration::from_secs(60);
const ACCEPT_AFTER: Duration = Duration::from_secs(6 * 3600);
/// From this many requests a minute, a network's paths are compared.
const BUSY: f64 = 20.0;

/// The first 48 bits of an IPv6 address, or the first 24 of an IPv4 one beside this mark.
type Prefix = u64;
const V4: Prefix = 1 << 48;

fn prefix_of(address: IpAddr) -> Prefix {
    match address {
        IpAddr::V4(v4) => V4 | Prefix::from(v4.to_bits() >> 8),
        IpAddr::V6(v6) => (v6.to_bits() >> 80) as Prefix,
    }
}

fn cidr(prefix: Prefix) -> String {
    match prefix & V4 {
        0 => format!("{}/48", Ipv6Addr::from_bits(u128::from(prefix) << 80)),
        _ => format!("{}/24", Ipv4Addr::from_bits((prefix as u32) << 8)),
    }
}

/// Boyer and Moore's vote for the commonest path.
#[derive(Debug, Default, Serialize, Deserialize)]
struct Vote {
    path: String,
    lead: u32,
    cast: u32,
}

impl Vote {
    /// Older votes fade, so that a network's past does not hide where it goes now.
    const HALVE_AT: u32 = 200;

    fn cast(&mut self, path: &str) {
        let path = clip(path, 200);
        if self.lead == 0 {
            path.clone_into(&mut self.path);
        }
        self.lead = if self.path == path { self.lead + 1 } else { self.lead - 1 };
        self.cast += 1;
        if self.cast >= Self::HALVE_AT {
            self.lead /= 2;
            self.cast /= 2;
        }
    }

    /// Nine votes in ten give a lead of eight.
    fn winner(&self) -> Option<String> {
        (self.lead > 0 && self.lead * 10 >= self.cast * 8).then(|| self.path.clone())
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
struct Network {
    rate: Rate,
    vote: Vote,
}

/// Its requests count here alone, so that they do not become the usual.
#[derive(Debug, Serialize, Deserialize)]
struct Flood {
    rate: Rate,
    /// Its network's requests a minute, before.
    usual: f64,
    path: Option<String>,
    since: Time,
    summary: String,
    /// When requests were received that showed it going on.
    seen: Cadence,
    raised: Option<Raised>,
}

impl Flood {
    fn about(&self, prefix: Prefix) -> About {
        About::Surge { network: cidr(prefix), path: self.path.clone() }
    }

    fn add(&mut self, bucket: Bucket, received: Time) {
        let (buckets, least) = GOES_ON;
        self.rate.add(bucket);
        if self.rate.last(buckets) >= least.max(2.0 * self.usual * f64::from(buckets) / f64::from(MINUTE)) {
            self.seen.hear(received);
        }
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Surges {
    first: Bucket,
    all: Rate,
    networks: BTreeMap<Prefix, Network>,
    floods: BTreeMap<Prefix, Flood>,
}

impl Surges {
    /// Returns whether the request is part of a flood.
    pub fn observe(&mut self, request: &ServedRequest, received: Time) -> bool {
        if request.is_blocked() || matches!(request.status, 301 | 308 | 404 | 405) {
            return false;
        }
        let bucket = bucket_of(request.time);
        let prefix = request.sender.map(prefix_of);
        if bucket > self.all.newest() {
            self.begin(bucket);
        }
        if let Some(flood) = prefix.and_then(|prefix| self.floods.get_mut(&prefix)) {
            flood.add(bucket, received);
            return true;
        }
        self.all.add(bucket);
        let Some(prefix) = prefix.filter(|it| self.networks.len() < MAX_NETWORKS || self.networks.contains_key(it))
        else {
            return false;
        };
        let Network { rate, vote } = self.networks.entry(prefix).or_default();
        rate.advance(self.all.newest());
        rate.add(bucket);
        let count = rate.last(MINUTE);
        if count >= BUSY {
            vote.cast(request.path());
        } else {
            (vote.lead, vote.cast) = (0, 0);
        }
        count >= LEAST_A_MINUTE && self.detect(prefix, request.time, received)
    }

    /// Room is made only as a bucket begins, which gives a new network ten seconds to prove itself busy.
    fn begin(&mut self, bucket: Bucket) {
        if self.first == 0 {
            self.first = bucket;
        }
        self.all.advance(bucket);
        if self.networks.len() >= MAX_NETWORKS {
            let weight = self.weight().max(1.0);
            let mut networks: Vec<_> = std::mem::take(&mut self.networks).into_iter().collect();
            for (_, network) in &mut networks {
                network.rate.advance(bucket);
            }
            let load = |network: &Network| network.rate.last(MINUTE) + network.rate.past / weight;
            networks.sort_by(|a, b| load(&b.1).total_cmp(&load(&a.1)));
            self.networks = networks.into_iter().take(MAX_NETWORKS / 2).collect();
        }
    }

    fn age(&self) -> Bucket {
        self.all.newest().saturating_sub(self.first)
    }

    /// Divides a `past` into requests a minute.
    fn weight(&self) -> f64 {
        weight_of((self.age() + 1).saturating_sub(MINUTE))
    }

    fn detect(&mut self, prefix: Prefix, time: Time, received: Time) -> bool {
        let Some(rate) = self.networks.get(&prefix).map(|network| network.rate) else { return false };
        let (count, total) = (rate.last(MINUTE), self.all.last(MINUTE));
        let is_mainstay = rate.past > 0.0 && rate.past >= MAINSTAY * self.all.past;
        if is_mainstay || count < SHARE_OF_SERVICE * total || self.age() < WARM_UP || self.floods.len() >= MAX_FLOODS {
            return false;
        }
        let weight = self.weight();
        let usual = rate.past / weight;
        let stands_out = count >= TIMES_ITS_USUAL * usual && total >= SERVICE_GROWTH * self.all.past / weight;
        if !stands_out {
            return false;
        }
        let Some(network) = self.networks.get_mut(&prefix) else { return false };
        let path = network.vote.winner();
        let place = path.as_ref().map(|path| format!(" to {path}")).unwrap_or_default();
        let from = cidr(prefix);
        let share = 100.0 * count / total;
        let before = number_text((usual * 10.0).round() / 10.0);
        let summary = format!("{from} sent {count} requests{place} in a minute, {share:.0}% of all; usually {before}");
        let buckets = (1..MINUTE).find(|buckets| rate.last(*buckets) >= 0.9 * count).unwrap_or(MINUTE);
        let since = bucket_start(rate.newest().saturating_sub(buckets - 1)).min(time);
        let rate = network.rate.split_off(&mut self.all);
        let mut seen = Cadence::default();
        seen.hear(received);
        self.floods.insert(prefix, Flood { rate, usual, path, since, summary, seen, raised: None });
        true
    }

    pub fn judge(&mut self, heard: &Cadence, reporter: &mut Reporter) {
        if self.floods.is_empty() {
            return;
        }
        let weight = self.weight();
        self.floods.retain(|prefix, flood| {
            let calm = CLEAR_AFTER.max(flood.seen.gap().unwrap_or_default() * 2);
            let is_accepted = flood.seen.last.since(flood.seen.first) >= ACCEPT_AFTER;
            if is_accepted {
                let network = self.networks.entry(*prefix).or_default();
                network.rate.advance(self.all.newest());
                network.rate.past += flood.rate.last(MINUTE) * weight;
                self.all.past += flood.rate.last(MINUTE) * weight;
            }
            if is_accepted || heard.last.since(flood.seen.last) >= calm {
                Raised::clear(&mut flood.raised, reporter);
                return false;
            }
            let report = ConcernReport {
                about: flood.about(*prefix),
                summary: flood.summary.clone(),
                severity: Severity::High,
                since: flood.since,
                seen_at: flood.seen.last,
            };
            Raised::raise(&mut flood.raised, report, reporter);
            true
        });
    }

    pub fn raised(&self) -> impl Iterator<Item = &Raised> {
        self.floods.values().flat_map(|flood| &flood.raised)
    }

    pub fn read(&self, question: &Question) -> Reading {
        match self.floods.iter().find(|(prefix, flood)| question.is_about(&flood.about(**prefix))) {
            Some((_, flood)) => question.absence(true, flood.seen.last, flood.seen.gap().unwrap_or_default()),
            None => question.absence(false, Time::UNSET, Duration::ZERO),
        }
    }
}
