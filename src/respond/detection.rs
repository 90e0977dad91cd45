//! The loop's view of detection: it asks each partition, here or over NATS, and merges the answers.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use crate::bus::{Bus, Nats, Party};
use crate::detect::Detector;
use crate::domain::{
    Call, Check, CheckReply, ConcernKind, Condition, DetectorStatus, Evidence, Reading, ServiceOverview,
};
use crate::signal::{Place, Time, partition_of};
use crate::system::cluster::CLUSTER_SERVICE;

const PATIENCE: Duration = Duration::from_secs(5);

pub type SharedDetector = Arc<Mutex<Detector>>;

#[derive(Clone)]
pub struct Detection {
    local: BTreeMap<u16, SharedDetector>,
    nats: Option<Arc<Nats>>,
    partitions: u16,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Question {
    Check(Check),
    Calls { place: Place },
    Evidence { place: Place, around: Option<String>, learned: Vec<Call> },
    Status,
    Overview { name: Option<String> },
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Answer {
    Checked(CheckReply),
    Evidence(Box<Evidence>),
    Status(DetectorStatus),
    Overview(Vec<ServiceOverview>),
}

async fn answer(detector: &SharedDetector, question: &Question) -> Answer {
    let mut detector = detector.lock().await;
    match question {
        Question::Check(check) => Answer::Checked(detector.check(check)),
        Question::Calls { place } => Answer::Checked(detector.check_nothing(place)),
        Question::Evidence { place, around, learned } => {
            Answer::Evidence(Box::new(detector.share_of_evidence(place, around.as_deref(), learned)))
        }
        Question::Status => Answer::Status(detector.status()),
        Question::Overview { name } => Answer::Overview(detector.overview(name.as_deref())),
    }
}

fn without_repeats(calls: impl IntoIterator<Item = Call>) -> Vec<Call> {
    calls.into_iter().collect::<BTreeSet<_>>().into_iter().collect()
}

impl Detection {
    /// The partitions that are not among `local` are asked over the bus.
    pub fn new(local: BTreeMap<u16, SharedDetector>, bus: &Bus) -> Detection {
        Detection { local, nats: bus.nats().cloned(), partitions: bus.partitions() }
    }

    pub fn local(detector: SharedDetector) -> Detection {
        Detection { local: [(0, detector)].into(), nats: None, partitions: 1 }
    }

    /// Answers a responder on another node, until it is dropped.
    pub async fn serve(nats: &Nats, partition: u16, detector: &SharedDetector) -> Result<()> {
        let reply = |question: Bytes| async move {
            let question = rmp_serde::from_slice(&question).ok()?;
            rmp_serde::to_vec_named(&answer(detector, &question).await).ok()
        };
        nats.serve(Party::Detector(partition), reply).await
    }

    async fn ask(&self, partition: u16, question: &Question) -> Option<Answer> {
        if let Some(detector) = self.local.get(&partition) {
            return Some(answer(detector, question).await);
        }
        let asking = async {
            let nats = self.nats.as_ref().context("there is no NATS")?;
            let bytes = nats.ask(Party::Detector(partition), rmp_serde::to_vec_named(question)?.into(), PATIENCE);
            anyhow::Ok(rmp_serde::from_slice(&bytes.await?)?)
        };
        asking.await.inspect_err(|error| tracing::debug!("partition {partition}: {error:#}")).ok()
    }

    async fn ask_all(&self, question: &Question) -> Vec<Option<Answer>> {
        join_all((0..self.partitions).map(|partition| self.ask(partition, question))).await
    }

    /// A partition that does not answer has seen nothing, so nothing on it is confirmed or proved.
    pub async fn check(&self, check: &Check) -> CheckReply {
        let place = |service: &str| partition_of(service, self.partitions);
        let holder = |condition: &Condition| match ConcernKind::of(condition) {
            Some(ConcernKind::Cluster) => place(CLUSTER_SERVICE),
            _ => place(&condition.service.name),
        };
        let questions: Vec<_> = (0..self.partitions)
            .map(|partition| {
                let mut conditions = check.conditions.clone();
                conditions.retain(|(condition, _)| holder(condition) == partition);
                let wants_any = check.conditions.is_empty() && place(&check.service.name) == partition;
                if wants_any || !conditions.is_empty() {
                    Question::Check(Check { conditions, ..check.clone() })
                } else {
                    Question::Calls { place: check.service.place.clone() }
                }
            })
            .collect();
        let answers = join_all((0..).zip(&questions).map(|(partition, question)| self.ask(partition, question))).await;
        let mut merged = CheckReply::default();
        let mut seen = Vec::new();
        for (question, answer) in questions.iter().zip(answers) {
            let reply = if let Some(Answer::Checked(reply)) = answer { Some(reply) } else { None };
            if let Question::Check(share) = question {
                seen.push(reply.as_ref().map_or(Time::UNSET, |reply| reply.seen_until));
                if reply.is_none() {
                    for (condition, _) in &share.conditions {
                        merged.readings.push(Reading::blank(condition, Duration::ZERO));
                    }
                }
            }
            merged.is_partial |= reply.is_none();
            let reply = reply.unwrap_or_default();
            merged.readings.extend(reply.readings);
            merged.calls.extend(reply.calls);
            merged.namesakes.extend(reply.namesakes);
            merged.place = merged.place.or(reply.place);
            merged.doubt = merged.doubt.or(reply.doubt);
        }
        let seen_until = seen.into_iter().min().unwrap_or_default();
        CheckReply { seen_until, calls: without_repeats(merged.calls), ..merged }
    }

    /// The calls that the partitions have learned.
    pub async fn calls(&self, place: &Place) -> Vec<Call> {
        let answers = self.ask_all(&Question::Calls { place: place.clone() }).await;
        without_repeats(answers.into_iter().flat_map(|answer| match answer {
            Some(Answer::Checked(reply)) => reply.calls,
            _ => Vec::new(),
        }))
    }

    /// With the partitions that did not answer.
    pub async fn evidence(&self, place: &Place, around: Option<&str>) -> (Evidence, Vec<u16>) {
        if self.partitions == 1
            && let Some(only) = self.local.get(&0)
        {
            return (only.lock().await.evidence(place, around), Vec::new());
        }
        let learned = self.calls(place).await;
        let place = place.clone();
        let around = around.map(String::from);
        let answers = self.ask_all(&Question::Evidence { place, around, learned: learned.clone() }).await;
        let mut all = Evidence { calls: learned, ..Evidence::default() };
        let mut missing = Vec::new();
        for (partition, answer) in (0..).zip(answers) {
            match answer {
                Some(Answer::Evidence(share)) => all.merge(*share),
                _ => missing.push(partition),
            }
        }
        (Evidence { calls: without_repeats(all.calls), ..all }, missing)
    }

    /// An error is a partition that did not answer.
    pub async fn overview(&self, name: Option<&str>) -> Result<Vec<ServiceOverview>, u16> {
        let mut all = Vec::new();
        for (partition, answer) in (0..).zip(self.ask_all(&Question::Overview { name: name.map(String::from) }).await) {
            let Some(Answer::Overview(share)) = answer else { return Err(partition) };
            all.extend(share);
        }
        all.sort_by(|a, b| a.service.cmp(&b.service));
        if self.partitions <= 1 {
            return Ok(all);
        }
        // A call is learned on its callee's partition.
        let mut calls = BTreeMap::new();
        for it in &mut all {
            if !calls.contains_key(&it.service.place) {
                calls.insert(it.service.place.clone(), self.calls(&it.service.place).await);
            }
            let own = calls[&it.service.place].iter().filter(|call| call.caller == it.service.name);
            let callees: BTreeSet<String> =
                own.map(|call| call.callee.clone()).chain(it.dependencies.drain(..)).collect();
            it.dependencies = callees.into_iter().collect();
        }
        Ok(all)
    }

    /// With the partitions that did not answer.
    pub async fn status(&self) -> (DetectorStatus, Vec<u16>) {
        let mut all = DetectorStatus::default();
        let mut missing = Vec::new();
        for (partition, answer) in (0..).zip(self.ask_all(&Question::Status).await) {
            match answer {
                Some(Answer::Status(status)) => all.merge(status),
                _ => missing.push(partition),
            }
        }
        (all, missing)
    }
}
