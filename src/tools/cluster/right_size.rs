//! `right_size`: requests, and spot or on-demand, from what a workload uses.

use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::sizing::{Capacity, Headroom};
use super::{Situation, SizingSettings, Subject, Wish, unfit};
use crate::domain::object::{at, child, list, put, text};
use crate::domain::{Cause, Declared, NoPlan, ObjectKind, Usage, duration_text, number_text, quantity};

const HOURS_A_MONTH: f64 = 730.0;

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

pub(super) fn wish(subject: &Subject, situation: &Situation<'_>, sizing: &SizingSettings) -> Result<Wish, NoPlan> {
    subject.require_rollouts()?;
    let object = &subject.object;
    let usage = usage(subject, situation, sizing)?;
    let (index, container) = container(subject, situation.params::<Params>()?.container)?;
    let selector = at(subject.template(), "/spec/nodeSelector");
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

    let mut wanted = subject.live.clone();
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
    let is_main = container == subject.main_container();
    let mut declares =
        vec![Declared::Requests { container, cpu: best.cpu.clone(), memory: best.memory.clone(), is_main }];
    if best.is_spot != spot_now.is_some() {
        relocate(&mut wanted, &pod, capacity_now, best.capacity);
        let pointer = format!("{pod}/tolerations");
        let (old, new) = (list(&subject.live, &pointer), list(&wanted, &pointer));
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
    let saves_monthly = subject.replicas().map(|count| (saved * f64::from(count) * 100.0).round() / 100.0);
    Ok(Wish { wanted, summary, declares, saves_monthly: saves_monthly.filter(|saves| *saves > 0.0) })
}

/// Without the resources whose request an HPA measures against: a smaller request would only bring more replicas.
fn usage(subject: &Subject, situation: &Situation<'_>, sizing: &SizingSettings) -> Result<Usage, NoPlan> {
    let name = &situation.target.name;
    let Some(mut usage) = situation.evidence.usage.iter().find(|usage| usage.service == *name).cloned() else {
        return unfit(format!("nothing is known of the CPU and memory that {name} uses"));
    };
    if usage.hours * 3600.0 < sizing.min_history.as_secs_f64() {
        let needed = duration_text(sizing.min_history);
        return unfit(format!("{name} has {} h of usage history, and {needed} is needed", number_text(usage.hours)));
    }
    if let Some(hpa) = &subject.hpa {
        let sources = list(hpa, "/spec/metrics").iter().flat_map(|it| [&it["resource"], &it["containerResource"]]);
        let measured: Vec<_> =
            sources.filter(|it| text(it, "/target/type") == "Utilization").map(|it| text(it, "/name")).collect();
        usage.cpu = usage.cpu.filter(|_| !measured.contains(&"cpu"));
        usage.memory = usage.memory.filter(|_| !measured.contains(&"memory"));
    }
    if usage.cpu.is_none() && usage.memory.is_none() {
        return unfit(format!(
            "each request of {name} has no usage history, or is what an autoscaler measures against"
        ));
    }
    Ok(usage)
}

fn container(subject: &Subject, named: Option<String>) -> Result<(usize, &Json), NoPlan> {
    let containers = list(subject.template(), "/spec/containers");
    let name = named.as_deref().unwrap_or(&subject.object.name);
    let index = containers.iter().position(|it| it["name"] == name).or(named.is_none().then_some(0));
    let found = index.and_then(|index| Some((index, containers.get(index)?)));
    found.ok_or_else(|| NoPlan::Unfit(format!("{} has no container {name}", subject.object)))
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
        if is_over { limit.as_str().map_or_else(|| limit.to_string(), String::from) } else { request }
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
        let (extra, risk) = (100.0 * self.extra, 100.0 * self.risk);
        format!("{capacity} with {extra:.0}% headroom, {:.2} a month at {risk:.1}% risk", self.price)
    }
}
