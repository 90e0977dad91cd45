//! `right_size`: requests, and spot or on-demand, from what a workload uses.

use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::sizing::{Capacity, Headroom};
use super::{CurrentState, DesiredState, SizingSettings, plan_change, unfit};
use crate::domain::object::{at, child, list, put, text};
use crate::domain::{Cause, Declared, NoPlan, ObjectKind, Plan, Risk, Usage, duration_text, number_text, quantity};
use crate::tools::built_in::{Definition, schema_of};
use crate::tools::{Situation, Systems, unquoted};

const HOURS_A_MONTH: f64 = 730.0;

pub static TOOL: Definition = Definition {
    description: "Fits the workload's requests and capacity type to its usage",
    risk: Risk::Medium,
    fixes: &[Cause::Waste],
    needs: Some("kubernetes"),
    schema,
    plan: |situation, systems| Box::pin(plan(situation, systems)),
};

fn schema() -> Json {
    schema_of(json!({
        "container": {"type": "string", "description": "By default, the one named as the workload, or the first."},
    }))
}

#[derive(Deserialize)]
struct Params {
    container: Option<String>,
}

/// One way to run a replica.
struct Choice<'s> {
    is_spot: bool,
    capacity: &'s Capacity,
    extra: f64,
    /// `None` leaves a request as it is.
    cpu: Option<String>,
    memory: Option<String>,
    /// For a month.
    price: f64,
    risk: f64,
}

async fn plan(situation: &Situation<'_>, systems: &Systems) -> Result<Plan, NoPlan> {
    let cluster = systems.cluster()?;
    let current = CurrentState::of_workload(situation, cluster).await?;
    current.require_no_autoscaler(ObjectKind::Vpa, cluster).await?;
    let desired = desired_state(&current, situation, &systems.sizing)?;
    plan_change(&current, DesiredState { yields_to: Some(ObjectKind::Vpa), ..desired }, cluster).await
}

fn desired_state(
    current: &CurrentState,
    situation: &Situation<'_>,
    sizing: &SizingSettings,
) -> Result<DesiredState, NoPlan> {
    current.require_rollouts()?;
    let object = &current.object;
    let usage = usage(current, situation, sizing)?;
    let (index, container) = container(current, situation.params::<Params>()?.container)?;
    let selector = at(current.template(), "/spec/nodeSelector");
    let is_selected = |it: &&Capacity| it.node_selector.iter().all(|(key, value)| selector[key] == value.as_str());
    let spot_now = sizing.spot.as_ref().filter(is_selected);
    let capacity_now = spot_now.unwrap_or(&sizing.on_demand);
    let price_now = price(capacity_now, container, None, None);

    let mut choices = Vec::new();
    // A DaemonSet's selector says which nodes it serves.
    let may_use = |is_spot: bool| object.kind != ObjectKind::DaemonSet || is_spot == spot_now.is_some();
    for (is_spot, capacity) in sizing.capacities().filter(|(is_spot, _)| may_use(*is_spot)) {
        choices.extend(sizing.headroom.iter().map(|headroom| choice(is_spot, capacity, headroom, &usage, container)));
    }
    let front = pareto_front(choices);
    let tolerance = situation.service.eviction_tolerance;
    let Some(best) = front.iter().find(|choice| choice.risk <= tolerance + 1e-9) else {
        return unfit(format!("no choice is within an eviction_tolerance of {tolerance}"));
    };
    let saved = price_now - best.price;
    if saved.abs() <= price_now * sizing.min_change || (situation.cause == Cause::Waste && saved < 0.0) {
        return unfit(format!("{object} costs {price_now:.2} a replica, and the best choice {:.2}", best.price));
    }

    let mut wanted = current.live.clone();
    let pod = format!("{}/spec", object.kind.template());
    for (resource, request) in [("cpu", &best.cpu), ("memory", &best.memory)] {
        if let Some(request) = request {
            put(
                &mut wanted,
                &format!("{pod}/containers/{index}/resources/requests/{resource}"),
                request.as_str().into(),
            );
        }
    }
    let container = text(container, "/name").to_string();
    let is_main = container == current.main_container();
    let mut declares =
        vec![Declared::Requests { container, cpu: best.cpu.clone(), memory: best.memory.clone(), is_main }];
    if best.is_spot != spot_now.is_some() {
        relocate(&mut wanted, &pod, capacity_now, best.capacity);
        let pointer = format!("{pod}/tolerations");
        let (old, new) = (list(&current.live, &pointer), list(&wanted, &pointer));
        declares.push(Declared::Capacity {
            spot: best.is_spot,
            node_selector: best.capacity.node_selector.clone(),
            changes_tolerations: old.iter().chain(new).any(|it| old.contains(it) != new.contains(it)),
            drops_label: capacity_now
                .node_selector
                .keys()
                .any(|key| selector.get(key).is_some() && !best.capacity.node_selector.contains_key(key)),
        });
    }
    let summary = format!(
        "Size {object} from {} h of usage. A replica costs {price_now:.2} a month now.\n  chosen: {}\n  of: {}",
        number_text(usage.hours),
        best.text(),
        front.iter().map(Choice::text).collect::<Vec<_>>().join("; "),
    );
    let saves_monthly = current.replicas().map(|count| (saved * f64::from(count) * 100.0).round() / 100.0);
    Ok(DesiredState {
        saves_monthly: saves_monthly.filter(|saves| *saves > 0.0),
        ..DesiredState::new(wanted, summary, declares)
    })
}

/// Without the resources whose request an HPA measures against: a smaller request would only bring more replicas.
fn usage(current: &CurrentState, situation: &Situation<'_>, sizing: &SizingSettings) -> Result<Usage, NoPlan> {
    let name = &situation.target.name;
    let Some(mut usage) = situation.evidence.usage.iter().find(|usage| usage.service == *name).cloned() else {
        return unfit(format!("nothing is known of the CPU and memory that {name} uses"));
    };
    if usage.hours * 3600.0 < sizing.min_history.as_secs_f64() {
        let needed = duration_text(sizing.min_history);
        return unfit(format!("{name} has {} h of usage history, and {needed} is needed", number_text(usage.hours)));
    }
    if let Some(hpa) = &current.hpa {
        let sources = list(hpa, "/spec/metrics").iter().flat_map(|it| [&it["resource"], &it["containerResource"]]);
        let measured: Vec<_> =
            sources.filter(|it| text(it, "/target/type") == "Utilization").map(|it| text(it, "/name")).collect();
        if measured.contains(&"cpu") {
            usage.cpu = None;
        }
        if measured.contains(&"memory") {
            usage.memory = None;
        }
    }
    if usage.cpu.is_none() && usage.memory.is_none() {
        return unfit(format!(
            "each request of {name} has no usage history, or is what an autoscaler measures against"
        ));
    }
    Ok(usage)
}

fn container(current: &CurrentState, named: Option<String>) -> Result<(usize, &Json), NoPlan> {
    let containers = list(current.template(), "/spec/containers");
    let name = named.as_deref().unwrap_or(&current.object.name);
    let index = containers.iter().position(|it| it["name"] == name).or(named.is_none().then_some(0));
    let found = index.and_then(|index| Some((index, containers.get(index)?)));
    found.ok_or_else(|| NoPlan::Unfit(format!("{} has no container {name}", current.object)))
}

/// CPU is only throttled when it runs short, so it is sized for its 95th percentile, and memory for its peak.
fn choice<'s>(
    is_spot: bool,
    capacity: &'s Capacity,
    headroom: &Headroom,
    usage: &Usage,
    container: &Json,
) -> Choice<'s> {
    let capped = |resource: &str, request: String| {
        let limit = &container["resources"]["limits"][resource];
        let is_over = quantity::read(limit).is_some_and(|limit| Some(limit) < quantity::read(&json!(request)));
        if is_over { unquoted(limit) } else { request }
    };
    let factor = 1.0 + headroom.extra;
    let cpu = usage.cpu.map(|used| capped("cpu", quantity::of_cores(used.p95 * factor)));
    let memory = usage.memory.map(|used| capped("memory", quantity::of_bytes(used.peak * factor)));
    let price = price(capacity, container, cpu.as_deref(), memory.as_deref());
    let risk = 1.0 - (1.0 - capacity.eviction_risk) * (1.0 - headroom.eviction_risk);
    Choice { is_spot, capacity, extra: headroom.extra, cpu, memory, price, risk }
}

/// Of a container for a month, with these requests in place of its own.
fn price(capacity: &Capacity, container: &Json, cpu: Option<&str>, memory: Option<&str>) -> f64 {
    let amount = |resource: &str, request: Option<&str>| {
        // Kubernetes takes the limit for a request that is not given.
        let own = |part: &str| quantity::read(&container["resources"][part][resource]);
        quantity::read(&json!(request)).or(own("requests")).or(own("limits")).unwrap_or(0.0)
    };
    let gibibytes = amount("memory", memory) / quantity::GIB;
    HOURS_A_MONTH * (amount("cpu", cpu) * capacity.core_hour + gibibytes * capacity.gib_hour)
}

/// The choices that no other beats on both price and risk, the cheapest first.
fn pareto_front(mut choices: Vec<Choice<'_>>) -> Vec<Choice<'_>> {
    choices.sort_by(|a, b| a.price.total_cmp(&b.price).then(a.risk.total_cmp(&b.risk)));
    let mut least_risk = f64::INFINITY;
    choices.retain(|choice| {
        let is_safer = choice.risk < least_risk;
        least_risk = least_risk.min(choice.risk);
        is_safer
    });
    choices
}

fn relocate(workload: &mut Json, pod: &str, from: &Capacity, to: &Capacity) {
    let selector = format!("{pod}/nodeSelector");
    for key in from.node_selector.keys() {
        put(workload, &child(&selector, key), Json::Null);
    }
    for (key, value) in &to.node_selector {
        put(workload, &child(&selector, key), value.as_str().into());
    }
    let pointer = format!("{pod}/tolerations");
    let mut tolerations = list(workload, &pointer).to_vec();
    tolerations.retain(|held| !from.tolerations.iter().chain(&to.tolerations).any(|it| json!(it) == *held));
    tolerations.extend(to.tolerations.iter().map(|it| json!(it)));
    put(workload, &pointer, if tolerations.is_empty() { Json::Null } else { tolerations.into() });
}

impl Choice<'_> {
    fn text(&self) -> String {
        let capacity = if self.is_spot { "spot" } else { "on-demand" };
        let extra = 100.0 * self.extra;
        let risk = 100.0 * self.risk;
        format!("{capacity} with {extra:.0}% headroom, {:.2} a month at {risk:.1}% risk", self.price)
    }
}
