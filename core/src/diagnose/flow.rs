//! Follows the harm where no spans show it: along the known calls, by each service's latency and failures.
//!
//! A service's trouble is an amount: the waiting or the failures that it has gained, over all its requests. What its
//! callees have gained too is theirs.

use std::collections::{BTreeMap, BTreeSet};

use super::origin::TROUBLED_BELOW;
use super::statistics::median;
use super::trouble::{self, Trouble, cause_of};
use super::{Lead, Window};
use crate::domain::{Cause, Clue, Evidence, Graph, SeriesEvidence, Symptom, number_text};

/// What is left of the trouble of a service whose callees explain it, and of trouble that reaches no user.
const EXPLAINED: f64 = 0.1;
const UNFELT: f64 = 0.25;
const STRENGTH: f64 = 0.8;
/// The weight of a symptom that series show, beside one that counted requests do.
const UNCOUNTED: f64 = 0.5;
/// From this strength on, a dependency's own lead is a reason for its callers' trouble.
const AILING: f64 = 0.6;
const SYMPTOMS: [(Symptom, &str); 2] = [(Symptom::Slowness, "added waiting"), (Symptom::Failures, "failures")];

type Troubles<'e> = BTreeMap<&'e str, Trouble>;

/// The services that send no spans.
struct Untraced<'e> {
    evidence: &'e Evidence,
    series: BTreeMap<&'e str, Vec<&'e SeriesEvidence>>,
    requests: BTreeMap<&'e str, f64>,
}

impl<'e> Untraced<'e> {
    fn of(evidence: &'e Evidence) -> Untraced<'e> {
        let names = evidence.places.keys().chain(evidence.calls.iter().map(|call| &call.callee));
        let mut series: BTreeMap<&str, Vec<&SeriesEvidence>> = names.map(|name| (name.as_str(), Vec::new())).collect();
        for one in &evidence.series {
            series.entry(&one.service).or_default().push(one);
        }
        for table in &evidence.spans {
            series.remove(table.service.as_str());
        }
        let rate = |(service, series): (&&'e str, &Vec<_>)| {
            Some((*service, evidence.request_rates.get(*service).copied().or_else(|| trouble::usual_requests(series))?))
        };
        Untraced { evidence, requests: series.iter().filter_map(rate).collect(), series }
    }

    fn troubles(&self, symptom: Symptom, window: &Window) -> Troubles<'e> {
        let typical = median(&self.requests.values().copied().collect::<Vec<_>>());
        let trouble = |(service, series): (&&'e str, &Vec<_>)| {
            let requests = self.requests.get(service).copied().unwrap_or(if typical > 0.0 { typical } else { 1.0 });
            let of_series = || Trouble::of_series(series, symptom, requests, window);
            Some((*service, Trouble::of_requests(service, symptom, window).or_else(of_series)?))
        };
        self.series.iter().filter_map(trouble).collect()
    }

    /// A database shows no requests, and nor does a service that has died. It takes on the trouble of its callers if it
    /// ails itself, or if it has several and all of them suffer.
    fn add_the_mute(&self, troubles: &mut Troubles<'e>, graph: &Graph, leads: &[Lead]) {
        let mut taken_on = Troubles::new();
        for (service, series) in self.series.iter().filter(|(service, _)| !troubles.contains_key(*service)) {
            let callers = graph.callers(service);
            let suffering: Vec<_> =
                callers.iter().filter_map(|caller| Some((*caller, troubles.get(caller)?))).collect();
            let Some((_, worst)) = suffering.iter().max_by(|a, b| a.1.gravity.total_cmp(&b.1.gravity)) else {
                continue;
            };
            let mut own = leads.iter().filter(|it| it.service == *service && !it.inherited && it.strength >= AILING);
            let is_to_blame = if self.evidence.request_rates.contains_key(*service) || trouble::is_measured(series) {
                own.any(|lead| lead.clue.cause == Cause::Silence)
            } else {
                own.next().is_some() || (callers.len() > 1 && suffering.len() == callers.len())
            };
            if is_to_blame {
                let names = Vec::from_iter(suffering.iter().map(|(caller, _)| *caller)).join(", ");
                let Clue { cause, kind, onset, is_guess, .. } = worst.clue;
                let clue = Clue {
                    summary: format!("its callers suffer: {names}"),
                    cause,
                    kind,
                    onset,
                    is_guess,
                    ..Clue::default()
                };
                let amount = suffering.iter().map(|(_, trouble)| trouble.amount).sum();
                taken_on.insert(service, Trouble { amount, gravity: worst.gravity, clue });
            }
        }
        troubles.append(&mut taken_on);
    }
}

/// Those to which trouble leads without a break, from a service that nothing calls.
fn felt_by_users<'e>(troubles: &Troubles<'e>, graph: &Graph<'e>) -> BTreeSet<&'e str> {
    let mut next: Vec<&str> = troubles.keys().copied().filter(|service| graph.callers(service).is_empty()).collect();
    let mut felt = BTreeSet::new();
    while let Some(service) = next.pop() {
        if troubles.contains_key(service) && felt.insert(service) {
            next.extend(graph.callees(service));
        }
    }
    felt
}

/// Each service's share of the harm, from 0 to 1. `leads` has those of the metrics, and gains one for each share.
pub fn shares<'e>(
    evidence: &'e Evidence,
    window: &Window,
    graph: &Graph<'e>,
    leads: &mut Vec<Lead>,
) -> BTreeMap<String, f64> {
    let untraced = Untraced::of(evidence);
    let mut shares = BTreeMap::<String, f64>::new();
    let mut is_real = false;
    let mut found = Vec::new();
    for (symptom, what) in SYMPTOMS {
        let source = format!("metric {}", cause_of(symptom));
        let mut troubles = untraced.troubles(symptom, window);
        // With no calls to follow, it is a symptom like any other.
        for (service, Trouble { gravity, clue, .. }) in troubles.extract_if(.., |service, _| !graph.knows(service)) {
            let is_harmed = window.harms.iter().any(|harm| harm.service == service);
            let strength = gravity.ln_1p() * if is_harmed { 1.0 } else { UNCOUNTED };
            found.push(Lead { service: service.into(), source: source.clone(), strength, inherited: true, clue });
        }
        untraced.add_the_mute(&mut troubles, graph, leads);
        let felt = felt_by_users(&troubles, graph);
        is_real |= !felt.is_empty() || window.harms.iter().any(|harm| troubles.contains_key(harm.service.as_str()));
        let reach = |service: &str| if felt.contains(service) { 1.0 } else { UNFELT };
        let own = |service: &str, amount: f64| {
            let below: f64 = graph.callees(service).iter().filter_map(|it| troubles.get(it)).map(|it| it.amount).sum();
            reach(service) * if below >= TROUBLED_BELOW * amount { EXPLAINED * amount } else { amount - below }
        };
        let total: f64 = troubles.iter().map(|(service, trouble)| own(service, trouble.amount)).sum();
        for (service, Trouble { amount, gravity, clue }) in &troubles {
            let part = own(service, *amount) / total;
            let share = part * gravity * reach(service);
            *shares.entry(service.to_string()).or_default() += share;
            let summary =
                format!("{}% of the {what} begin here: {}", number_text((100.0 * part).round()), clue.summary);
            let service = service.to_string();
            let clue = Clue { summary, ..clue.clone() };
            found.push(Lead {
                service,
                source: source.clone(),
                strength: STRENGTH * share.min(1.0),
                inherited: false,
                clue,
            });
        }
    }
    leads.append(&mut found);
    // Trouble that users feel has its origin somewhere, however slight it is.
    let most = shares.values().copied().fold(if is_real { 1e-9 } else { 1.0 }, f64::max);
    for share in shares.values_mut() {
        *share /= most;
    }
    shares
}
