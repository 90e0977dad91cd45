//! Log lines and access logs, read by the parser that reads a tailed file.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use fastrand::Rng;
use ipnet::IpNet;

use super::STEP;
use super::faults::{Active, Strengths};
use super::randomness::Randomness;
use super::scenario::{Logs, Requests, Scenario};
use crate::ingest::formats::logs::LogReader;
use crate::signal::{Batcher, Time};

const SIZE_SPREAD: f64 = 0.2;
const BROWSER: &str = "Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0";

pub struct LogGenerator<'s> {
    scenario: &'s Scenario,
    /// Turns a rate a minute into the lines of one step.
    scale: f64,
}

impl<'s> LogGenerator<'s> {
    pub fn new(scenario: &'s Scenario, randomness: &mut Randomness) -> LogGenerator<'s> {
        LogGenerator { scenario, scale: randomness.size(SIZE_SPREAD) * scenario.sampling * STEP.as_secs_f64() / 60.0 }
    }

    pub fn write(&self, faults: &Strengths, now: Time, randomness: &mut Randomness, out: &mut Batcher) {
        let mut files = Files { scenario: self.scenario, now, randomness, texts: BTreeMap::new() };
        files.add(&self.scenario.log, &self.scenario.request, self.scale);
        for Active { fault, strength, .. } in faults {
            files.add(&fault.log, &fault.request, self.scale * strength);
        }
        for (service, text) in files.texts {
            let mut reader = LogReader::new("file", service);
            let mut signals = Vec::new();
            reader.feed(text.as_bytes(), now, &mut signals);
            reader.finish(now, &mut signals);
            for mut signal in signals {
                signal.locate(&self.scenario.place());
                out.push_signal(&signal);
            }
        }
    }
}

/// What each service adds to its log in one step.
struct Files<'a> {
    scenario: &'a Scenario,
    now: Time,
    randomness: &'a mut Randomness,
    texts: BTreeMap<&'a str, String>,
}

impl Files<'_> {
    fn add(&mut self, logs: &[Logs], requests: &[Requests], scale: f64) {
        let scenario = self.scenario;
        let now = self.now;
        for service in scenario.service.keys() {
            let mut lines = Vec::new();
            for stream in logs.iter().filter(|stream| stream.service.matches(service)) {
                let count = self.randomness.arrivals(stream.per_minute * scale);
                lines.extend((0..count).map(|_| one_of(&stream.lines, now, &mut self.randomness.rng)));
            }
            for stream in requests.iter().filter(|stream| stream.service.matches(service)) {
                let count = self.randomness.arrivals(stream.per_minute * scale);
                lines.extend((0..count).map(|_| access_line(stream, now, &mut self.randomness.rng)));
            }
            for line in lines {
                self.texts.entry(service.as_str()).or_default().extend([line.as_str(), "\n"]);
            }
        }
    }
}

fn one_of(lines: &[String], now: Time, rng: &mut Rng) -> String {
    let mut line = rng.choice(lines).cloned().unwrap_or_default();
    while line.contains("{n}") {
        line = line.replacen("{n}", &rng.u32(1..1000).to_string(), 1);
    }
    if line.contains("{time}") { line.replace("{time}", &format!("{now:.0}")) } else { line }
}

/// In the combined format of nginx and Apache.
fn access_line(stream: &Requests, now: Time, rng: &mut Rng) -> String {
    let client: IpAddr = match stream.from {
        IpNet::V4(network) => {
            Ipv4Addr::from(rng.u32(network.network().to_bits()..=network.broadcast().to_bits())).into()
        }
        IpNet::V6(network) => {
            Ipv6Addr::from(rng.u128(network.network().to_bits()..=network.broadcast().to_bits())).into()
        }
    };
    let time = now.timestamp().strftime("%d/%b/%Y:%H:%M:%S +0000");
    let request = one_of(&stream.lines, now, rng);
    let status = stream.status.unwrap_or(200);
    let user_agent = stream.user_agent.as_deref().unwrap_or(BROWSER);
    format!("{client} - - [{time}] \"{request} HTTP/1.1\" {status} {} \"-\" \"{user_agent}\"", rng.u32(200..9000))
}
