//! The imagined system: the telemetry that it sends, and what tools do to it.

use std::time::Duration;

use anyhow::Result;

use super::cluster::Kubernetes;
use super::faults::Faults;
use super::logs::LogGenerator;
use super::metrics::MetricGenerator;
use super::randomness::{Pace, Randomness};
use super::scenario::{Answer, Happening, Scenario};
use super::traces::TraceGenerator;
use super::transcript::Transcript;
use super::webhooks;
use crate::clients::kubernetes::Cluster;
use crate::domain::{Action, Effect, ToolResult, duration_text};
use crate::ingest::Repositories;
use crate::settings::Settings;
use crate::signal::{Batcher, Time};

pub struct Simulator<'s> {
    scenario: &'s Scenario,
    randomness: Randomness,
    pace: Pace,
    faults: Faults<'s>,
    metrics: MetricGenerator<'s>,
    logs: LogGenerator<'s>,
    traffic: TraceGenerator<'s>,
    kubernetes: Kubernetes<'s>,
    repositories: Repositories,
    /// When the first fault began.
    pub onset: Option<Time>,
}

/// What will come of an action.
pub struct Reaction<'s> {
    pub takes: Duration,
    pub result: ToolResult,
    effect: Effect,
    target: String,
    answer: Option<&'s Answer>,
}

impl<'s> Simulator<'s> {
    pub fn new(scenario: &'s Scenario, settings: &Settings, mut randomness: Randomness) -> Result<Simulator<'s>> {
        Ok(Simulator {
            scenario,
            pace: randomness.pace(scenario.begins),
            faults: Faults::new(scenario),
            metrics: MetricGenerator::new(scenario, &mut randomness),
            logs: LogGenerator::new(scenario, &mut randomness),
            traffic: TraceGenerator::new(scenario, &mut randomness),
            kubernetes: Kubernetes::new(scenario, settings)?,
            repositories: crate::ingest::repositories(&settings.service),
            onset: None,
            randomness,
        })
    }

    pub fn cluster(&self) -> Cluster {
        self.kubernetes.cluster.clone()
    }

    pub fn is_over(&self, now: Time) -> bool {
        self.pace.moment(now) >= self.scenario.lasts.as_secs_f64()
    }

    /// Writes what the system sent in the step before `now`.
    pub fn step(&mut self, now: Time, out: &mut Batcher, transcript: &mut Transcript) -> Result<()> {
        let mut news = Vec::new();
        for event in self.faults.advance(self.pace.moment(now), &mut news) {
            news.push(self.happen(event, now, out)?);
        }
        self.kubernetes.write(now, out);
        self.faults.follow(&self.kubernetes.pods, &mut news);
        for text in news {
            transcript.tell(now, text);
        }
        self.onset = self.onset.or(self.faults.any_began().then_some(now));
        let faults = self.faults.strengths();
        self.metrics.write(&faults, &self.kubernetes, now, &mut self.randomness, out);
        self.logs.write(&faults, now, &mut self.randomness, out);
        self.traffic.write(&faults, &self.kubernetes, now, &mut self.randomness, out);
        Ok(())
    }

    fn happen(&mut self, event: &Happening, now: Time, out: &mut Batcher) -> Result<String> {
        let Some(sender) = &event.webhook else { return self.kubernetes.happen(event, now, out) };
        let signals = webhooks::signals(sender, &event.payload, now, &self.repositories)?;
        for signal in &signals {
            out.push_signal(signal);
        }
        let gist = signals.first().and_then(|first| first.body.lines().next());
        Ok(format!("{sender} sends: {}", gist.unwrap_or("nothing that Sentinel reads")))
    }

    /// An action that no answer fits succeeds, and cures only what its change to the cluster does.
    pub fn react(&self, action: &Action, is_undo: bool) -> Reaction<'s> {
        let scenario = self.scenario;
        let answer = scenario.answer.iter().find(|answer| {
            let is_due = answer.during.as_ref().is_none_or(|fault| self.faults.holds(fault));
            answer.tool == action.tool && answer.undo == is_undo && answer.target.admits(&action.target.name) && is_due
        });
        let takes = answer.map_or(Duration::ZERO, |answer| answer.takes);
        let effect = action.effect.clone();
        let target = action.target.name.clone();
        if takes > action.timeout {
            let result = ToolResult::failed(format!("timed out after {}", duration_text(action.timeout)));
            return Reaction { takes: action.timeout, result, effect, target, answer: None };
        }
        let result = match answer.and_then(|answer| answer.fails.as_deref()) {
            Some(cause) => ToolResult::failed(cause),
            None => ToolResult::new(true, "simulated", String::new()),
        };
        Reaction { takes, result, effect, target, answer }
    }

    pub async fn finish(&mut self, reaction: Reaction<'s>, now: Time, transcript: &mut Transcript) -> ToolResult {
        if reaction.result.ok
            && let Effect::Cluster(change) = &reaction.effect
            && let Err(error) = self.kubernetes.apply(change).await
        {
            return ToolResult::failed(format!("{error:#}"));
        }
        let mut news = Vec::new();
        if let Some(answer) = reaction.answer {
            if let Err(error) = self.kubernetes.roll_out(&reaction.target, answer, now) {
                return ToolResult::failed(format!("{error:#}"));
            }
            self.faults.take(answer, &mut news);
        }
        for text in news {
            transcript.tell(now, text);
        }
        reaction.result
    }
}
