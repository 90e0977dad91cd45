//! `mesh_weight`: the weights of a VirtualService.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::{CurrentState, DesiredState, plan_change, unfit};
use crate::clients::kubernetes::{Cluster, Declaration};
use crate::domain::object::{list, put, text};
use crate::domain::routes::{self, Weights, same_split, share, weights_text};
use crate::domain::{Cause, Declared, NoPlan, ObjectKind, Plan, Risk, Version, number_text};
use crate::tools::built_in::{Definition, schema_of};
use crate::tools::{Situation, Systems};

/// The weights that Sentinel chose itself. They are drift too, but restoring them would bring the fault back.
const OWN_WEIGHTS: &str = "/metadata/annotations/sentinel-weights";
/// With fewer, a version is neither failing nor healthy.
const MIN_REQUESTS: f64 = 10.0;
const FAILING_ERROR_SHARE: f64 = 0.05;
const SLOW_FACTOR: f64 = 3.0;
const SLOW_BY_SECONDS: f64 = 0.05;

pub static TOOL: Definition = Definition {
    description: "Shifts traffic off a failing subset, or back to what is declared",
    risk: Risk::Low,
    fixes: &[Cause::Drift, Cause::Latency, Cause::Errors],
    needs: Some("kubernetes"),
    schema,
    plan: |situation, systems| Box::pin(plan(situation, systems)),
};

fn schema() -> Json {
    schema_of(json!({
        "weights": {
            "type": "object",
            "minProperties": 1,
            "additionalProperties": {"type": "integer", "minimum": 0, "maximum": 100},
            "description": "By subset. By default, what is declared, or nothing for a failing subset.",
        },
    }))
}

#[derive(Deserialize)]
struct Params {
    weights: Option<Weights>,
}

/// The subsets that have answered enough requests to be judged.
#[derive(Default)]
struct Health {
    healthy: Vec<String>,
    /// Each with its symptom.
    failing: BTreeMap<String, String>,
}

async fn plan(situation: &Situation<'_>, systems: &Systems) -> Result<Plan, NoPlan> {
    let cluster = systems.cluster()?;
    let Some(object) = Declaration::read(situation.service)?.virtual_service else {
        return unfit(format!("{} names no `virtual_service`", situation.target.name));
    };
    let current = CurrentState::read(object, cluster).await?;
    let desired = desired_state(&current, situation, cluster).await?;
    plan_change(&current, desired, cluster).await
}

async fn desired_state(
    current: &CurrentState,
    situation: &Situation<'_>,
    cluster: &Cluster,
) -> Result<DesiredState, NoPlan> {
    let object = &current.object;
    let Some(live) = routes::weights(&current.live) else { return unfit(format!("{object} routes to no subsets")) };
    let labels = version_labels(current, cluster).await?;
    let health = Health::of(&live, &labels, situation);
    let is_own = text(&current.live, OWN_WEIGHTS) == weights_text(&live);
    let feeds_a_fault = |weights: &Weights| health.failing.keys().any(|it| share(weights, it) >= share(&live, it));
    let declared = Declaration::read(situation.service)?.weights.filter(|declared| !same_split(declared, &live));
    let (weights, why, is_declared) = match (situation.params::<Params>()?.weights, declared) {
        (Some(given), _) => (given, "as asked".to_string(), false),
        (None, Some(declared)) if !is_own && !feeds_a_fault(&declared) => (declared, "as declared".to_string(), true),
        (None, Some(_)) if is_own && health.failing.is_empty() => {
            return unfit(format!(
                "Sentinel set the weights of {object} itself; declare them, or restore them by hand"
            ));
        }
        (None, _) => (health.shifted(&live)?, format!("since {}", health.symptoms()), false),
    };
    let served: Vec<_> = weights.iter().filter(|(_, weight)| **weight > 0).map(|(subset, _)| subset).collect();
    if let Some(subset) = served.iter().find(|it| !live.contains_key(it.as_str()) && !labels.contains_key(it.as_str()))
    {
        return unfit(format!("neither {object} nor a DestinationRule has the subset {subset}"));
    }
    if served.is_empty() || same_split(&weights, &live) {
        return unfit(format!("the weights {} would move no traffic", weights_text(&weights)));
    }
    let mut wanted = current.live.clone();
    routes::set_weights(&mut wanted, &weights);
    let weights = routes::weights(&wanted).unwrap_or(weights);
    put(&mut wanted, OWN_WEIGHTS, (!is_declared).then(|| weights_text(&weights)).into());
    let summary = format!("Reweight {object} from {} to {}, {why}", weights_text(&live), weights_text(&weights));
    // The repository already has what is declared.
    let declares = if is_declared { Vec::new() } else { vec![Declared::Weights { weights }] };
    Ok(DesiredState::new(wanted, summary, declares))
}

/// The version label of each subset that a DestinationRule defines for the route's host.
async fn version_labels(current: &CurrentState, cluster: &Cluster) -> Result<BTreeMap<String, String>, NoPlan> {
    let rules = cluster.list(ObjectKind::DestinationRule, &current.object.namespace, "").await?;
    let short_host = routes::host(&current.live).split('.').next();
    let mut labels = BTreeMap::new();
    for rule in rules.iter().filter(|rule| text(rule, "/spec/host").split('.').next() == short_host) {
        for subset in list(rule, "/spec/subsets") {
            let version =
                subset["labels"]["version"].as_str().or(subset["labels"]["app.kubernetes.io/version"].as_str());
            labels.insert(text(subset, "/name").to_string(), version.unwrap_or_default().to_string());
        }
    }
    Ok(labels)
}

impl Health {
    fn of(live: &Weights, labels: &BTreeMap<String, String>, situation: &Situation<'_>) -> Health {
        let named = |name: &String| {
            let mut versions = situation.evidence.versions.iter();
            versions.find(|it| it.service == situation.target.name && it.name == *name && it.requests >= MIN_REQUESTS)
        };
        let judged: Vec<(&String, &Version)> = live
            .keys()
            .filter_map(|subset| Some((subset, labels.get(subset).and_then(named).or_else(|| named(subset))?)))
            .collect();
        let error_share = |version: &Version| version.errors / version.requests;
        // Failing fast sets no standard for speed.
        let sound = judged.iter().filter(|(_, version)| error_share(version) < FAILING_ERROR_SHARE);
        let fastest = sound.map(|(_, version)| version.typical_seconds).fold(f64::INFINITY, f64::min);
        let mut health = Health::default();
        for (subset, version) in judged {
            let symptom = if error_share(version) >= FAILING_ERROR_SHARE {
                format!("fails {:.0}% of its requests", 100.0 * error_share(version))
            } else if version.typical_seconds > (fastest * SLOW_FACTOR).max(fastest + SLOW_BY_SECONDS) {
                format!("takes {} s against {} s", number_text(version.typical_seconds), number_text(fastest))
            } else {
                health.healthy.push(subset.clone());
                continue;
            };
            health.failing.insert(subset.clone(), symptom);
        }
        health
    }

    fn symptoms(&self) -> String {
        self.failing.iter().map(|(subset, symptom)| format!("{subset} {symptom}")).collect::<Vec<_>>().join(" and ")
    }

    /// The failing subsets' traffic goes to the healthy ones, in proportion to what they have.
    fn shifted(&self, live: &Weights) -> Result<Weights, NoPlan> {
        let weight = |subset: &String| u64::from(live.get(subset).copied().unwrap_or(0));
        let mut freed: u64 = self.failing.keys().map(weight).sum();
        if freed == 0 {
            return unfit("no subset that gets traffic is failing");
        }
        if self.healthy.is_empty() {
            return unfit(format!("no subset is known to be healthy: {}", self.symptoms()));
        }
        let mut weights = live.clone();
        weights.extend(self.failing.keys().map(|subset| (subset.clone(), 0)));
        let mut claims: u64 = self.healthy.iter().map(|subset| weight(subset).max(1)).sum();
        for subset in &self.healthy {
            let claim = weight(subset).max(1);
            let part = freed.saturating_mul(claim) / claims;
            weights.insert(subset.clone(), u32::try_from(weight(subset) + part).unwrap_or(u32::MAX));
            freed -= part;
            claims -= claim;
        }
        Ok(weights)
    }
}
