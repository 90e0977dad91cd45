//! The HTTP requests of one service, and a sample of them on which a firewall rule can be tried.

use std::collections::VecDeque;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::probes::Probes;
use super::raised::Raised;
use super::request::ServedRequest;
use super::surge::Surges;
use crate::detect::Reporter;
use crate::domain::{Attack, HttpRequest};
use crate::signal::Time;
use crate::system::Cadence;

const ORDINARY: usize = 96;
const ABUSIVE: usize = 16;
const KEEP_SAMPLE: Duration = Duration::from_secs(3600);
const KEEP_IDLE: Duration = Duration::from_secs(86_400);

#[derive(Debug, Default, Serialize, Deserialize)]
struct Sample(VecDeque<HttpRequest>);

impl Sample {
    /// It fills fast, then turns over slowly, so that few requests are ever copied.
    fn offer(&mut self, request: &ServedRequest, size: usize, turnover: Duration) {
        let pause = match self.0.len() {
            len if len < size / 4 => Duration::ZERO,
            len if len < size => Duration::from_secs(1),
            _ => turnover / size as u32,
        };
        if self.0.back().is_none_or(|last| request.time.since(last.time) >= pause) {
            if self.0.len() >= size {
                self.0.pop_front();
            }
            self.0.push_back(request.kept());
        }
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Traffic {
    heard: Time,
    pub surges: Surges,
    pub probes: Probes,
    ordinary: Sample,
    flooding: Sample,
    attacking: Sample,
}

impl Traffic {
    pub fn observe(&mut self, request: &ServedRequest, received: Time) {
        const RECENT: Duration = Duration::from_secs(60);
        self.heard = received;
        let is_flooding = self.surges.observe(request, received);
        if is_flooding {
            self.flooding.offer(request, ABUSIVE, RECENT);
        }
        if let Some(attack) = Attack::in_target(request.target) {
            self.probes.observe(attack, request, received);
            self.attacking.offer(request, ABUSIVE, RECENT);
        } else if !is_flooding && !request.is_blocked() {
            self.ordinary.offer(request, ORDINARY, KEEP_SAMPLE);
        }
    }

    pub fn judge(&mut self, heard: &Cadence, reporter: &mut Reporter) {
        self.surges.judge(heard, reporter);
        self.probes.judge(heard, reporter);
    }

    /// Returns whether it can be forgotten.
    pub fn expire(&mut self, reporter: &mut Reporter) -> bool {
        let now = reporter.now;
        for sample in [&mut self.ordinary, &mut self.flooding, &mut self.attacking] {
            sample.0.retain(|request| now.since(request.time) < KEEP_SAMPLE);
        }
        now.since(self.heard) > KEEP_IDLE && self.raised().next().is_none()
    }

    pub fn raised(&self) -> impl Iterator<Item = &Raised> {
        self.surges.raised().chain(self.probes.raised())
    }

    pub fn sample(&self, service: &str) -> impl Iterator<Item = HttpRequest> {
        let all = self.ordinary.0.iter().chain(&self.flooding.0).chain(&self.attacking.0);
        all.map(move |request| HttpRequest { service: service.into(), ..request.clone() })
    }
}
