//! What keeps a pod from every node.

use super::survey::{Observed, Survey, in_namespace};
use crate::system::cluster::objects::{Node, Pod, Requirement, Resources, SchedulingNeeds};

const MAX_NAMED: usize = 3;

impl Requirement {
    fn is_met_by(&self, node: &Observed<Node>) -> bool {
        let value = if self.label == Requirement::NAME { Some(&node.id.name) } else { node.labels.get(&self.label) };
        value.is_some_and(|value| self.one_of.is_empty() || self.one_of.contains(value)) != self.is_negated
    }

    fn text(&self) -> String {
        let not = if self.is_negated { "not " } else { "" };
        if self.one_of.is_empty() {
            format!("{not}{}", self.label)
        } else {
            format!("{not}{}={}", self.label, self.one_of.join("|"))
        }
    }
}

impl SchedulingNeeds {
    fn selects(&self, node: &Observed<Node>) -> bool {
        let is_met = |term: &Vec<Requirement>| term.iter().all(|requirement| requirement.is_met_by(node));
        self.node_terms.is_empty() || self.node_terms.iter().any(is_met)
    }

    fn fits_in(&self, room: Option<Resources>) -> bool {
        room.is_none_or(|room| self.requests.millicores <= room.millicores && self.requests.mebibytes <= room.mebibytes)
    }

    /// Whether the pod could run there, were the node well and empty.
    pub(super) fn could_use(&self, node: &Observed<Node>) -> bool {
        self.selects(node) && self.fits_in(node.allocatable)
    }
}

/// The first of its claims that cannot be mounted, with whether it exists.
pub fn lacking_claim<'v>(
    pod: &Observed<'v, Pod>,
    needs: &'v SchedulingNeeds,
    survey: &Survey<'v>,
) -> Option<(&'v str, bool)> {
    if !pod.message.to_lowercase().contains("persistentvolumeclaim") {
        return None;
    }
    let claim = |name: &'v String| survey.claims.get(&(pod.id.namespace.as_str(), name.as_str()));
    let are_known = in_namespace(&survey.claims, &pod.id.namespace).next().is_some();
    let name = needs.volumes.iter().find(|name| claim(name).is_none_or(|claim| !claim.is_bound))?;
    Some((name, claim(name).is_some() || !(are_known || pod.message.contains("not found"))))
}

/// Those that it could run on, if the scheduler passed them over for their cordon.
pub fn cordoned_nodes<'v>(pod: &Observed<Pod>, needs: &SchedulingNeeds, survey: &Survey<'v>) -> Vec<&'v str> {
    let is_passed_over = pod.message.contains("were unschedulable");
    let nodes = survey.nodes.iter().filter(|(_, node)| is_passed_over && node.is_cordoned && needs.could_use(node));
    nodes.map(|(name, _)| *name).collect()
}

/// The scheduler's own words, the field that they come down to, and what would fix it.
pub fn obstacle<'v>(pod: &Observed<'v, Pod>, needs: &'v SchedulingNeeds, survey: &Survey<'v>) -> String {
    if needs.unschedulable_since.is_none() {
        return match needs.scheduler.as_str() {
            "" => "no scheduler has looked at it. See that kube-scheduler runs".into(),
            name => format!("its `schedulerName` is {name}, which has not looked at it. Run that, or remove the field"),
        };
    }
    // What follows is about preemption, and says the same again.
    let said = pod.message.split(" preemption:").next().unwrap_or_default().trim_end_matches(['.', ',', ' ']);
    let said = if said.is_empty() { "it is Unschedulable" } else { said };
    format!("{said}. {}", advice(pod, needs, survey))
}

fn advice<'v>(pod: &Observed<'v, Pod>, needs: &'v SchedulingNeeds, survey: &Survey<'v>) -> String {
    if let Some((name, exists)) = lacking_claim(pod, needs, survey) {
        let key = (pod.id.namespace.as_str(), name);
        let class = survey.claims.get(&key).map(|claim| &claim.class).filter(|class| !class.is_empty());
        let class = class.map(|class| format!(" of the `storageClassName` {class}")).unwrap_or_default();
        let why = survey.warning(key, |_| true).map(|it| format!(" ({})", it.message)).unwrap_or_default();
        return if exists {
            format!("The claim {name}{class} is not bound{why}. Give it a class or a volume that exists")
        } else {
            format!("Create the claim {name}, or correct its `claimName`")
        };
    }
    let selected: Vec<_> = survey.nodes.values().filter(|node| needs.selects(node)).collect();
    let Resources { millicores, mebibytes } = needs.requests;
    let requests = format!("Its `resources.requests` are {millicores}m of CPU and {mebibytes}Mi of memory");
    let cordoned = cordoned_nodes(pod, needs, survey);
    let says = |words: &str| pod.message.contains(words);
    if selected.is_empty() && !survey.nodes.is_empty() {
        let terms = needs.node_terms.iter().map(|term| Vec::from_iter(term.iter().map(Requirement::text)).join(", "));
        let terms = terms.collect::<Vec<_>>().join(" or ");
        format!("No node has {terms}. Correct its `nodeSelector` or `nodeAffinity`, or label a node")
    } else if !selected.is_empty() && selected.iter().all(|node| !needs.fits_in(node.allocatable)) {
        format!("{requests}, more than any node has. Lower them")
    } else if !cordoned.is_empty() {
        format!("`kubectl uncordon {}` would make room", cordoned[..cordoned.len().min(MAX_NAMED)].join(" "))
    } else if says("Insufficient") || says("Too many pods") {
        format!("{requests}. Lower them, or add a node")
    } else if says("pod affinity") || says("anti-affinity") || says("topology spread") {
        "Loosen its `affinity` or `topologySpreadConstraints`, or add a node".into()
    } else if says("volume") {
        "Its volume is where it may not run. Move either".into()
    } else if says("free ports") {
        "Its `hostPort` is taken. Remove it, or add a node".into()
    } else if says("taint") {
        let mut taints: Vec<&str> = selected.iter().flat_map(|node| &node.taints).map(String::as_str).collect();
        taints.sort_unstable();
        taints.dedup();
        taints.truncate(MAX_NAMED);
        format!("Add to its `tolerations`, or remove the taint {}", taints.join(", ")).trim_end().into()
    } else {
        "Give it a node that it may run on".into()
    }
}
