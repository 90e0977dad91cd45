//! Adds leads up by service, and lets the call graph say which troubles explain which.

use std::collections::{BTreeMap, BTreeSet};

use super::notes::{self, Trouble};
use super::{LOOK_BACK, LOST, Lead, Window, cluster, missing, trouble};
use crate::domain::{Cause, Clue, Evidence, Graph, Suspect, SuspectKind};
use crate::signal::{Kind, Time};

/// The weight lost at the limit of looking back: an old change is likelier left by an earlier fault.
const STALE: f64 = 0.4;
/// The share of a symptom that is removed when a callee is at least as troubled.
const EXPLAINED: f64 = 0.6;
/// What is left of the leads of a service whose requests are seen to be well, while those of others suffer.
const UNHARMED: f64 = 0.5;
/// What is added for the service in which the harm begins. It outweighs any other evidence.
const ORIGIN: f64 = 2.0;
/// Each further lead counts this much of the last, since they overlap.
pub const FURTHER: f64 = 0.4;
/// The share of the strongest lead that has a say in the cause and the onset.
pub const NOTABLE: f64 = 0.4;
/// Below this nothing stands out. Once something does, weaker suspects are listed too.
const STANDS_OUT: f64 = 0.4;
const LISTED: f64 = 0.15;
/// A suspect's odds go with this power of its weight. A cause that no telemetry shows competes with a weight of its own,
/// and some chance always stays with it. They err low on the cases that `sentinel score` was run on, since new systems are harder.
const ODDS_POWER: f64 = 4.0;
const UNSEEN_CAUSE: f64 = 0.6;
pub const MOST_CONFIDENCE: f64 = 0.97;
/// A caller may make so many calls for one request, and so wait that many times as long.
const FAN_OUT: f64 = 10.0;
const MAX_SUSPECTS: usize = 10;
const MAX_CLUES: usize = 5;

/// The strongest lead of each source, strongest first.
#[derive(Default, Clone)]
struct Case(Vec<Lead>);

impl Case {
    fn add(&mut self, lead: Lead) {
        if self.0.iter().all(|known| known.source != lead.source || known.strength < lead.strength) {
            self.0.retain(|known| known.source != lead.source);
            self.0.insert(self.0.partition_point(|known| known.strength >= lead.strength), lead);
        }
    }

    fn total(&self) -> f64 {
        self.0.iter().rev().fold(0.0, |rest, lead| lead.strength + FURTHER * rest)
    }

    fn notable(&self) -> impl Iterator<Item = &Lead> + Clone {
        self.0.iter().filter(|lead| lead.strength >= NOTABLE * self.0[0].strength)
    }

    /// A change, and then a resource, names the cause even when its symptom is the stronger evidence.
    fn cause(&self) -> Option<Cause> {
        let among = |causes: &[Cause]| self.notable().find(|lead| causes.contains(&lead.clue.cause));
        let named = among(&[Cause::Change]).or(among(&[Cause::Cpu, Cause::Memory, Cause::Disk]));
        Some(named.or(self.0.first())?.clue.cause)
    }

    /// How strongly its own requests are seen to wait or to fail, or it to have died.
    fn suffering(&self) -> f64 {
        let is_a_symptom = |lead: &&Lead| matches!(lead.clue.cause, Cause::Latency | Cause::Errors | Cause::Silence);
        self.0.iter().find(is_a_symptom).map_or(0.0, |lead| lead.strength)
    }

    fn example(&self, kind: Kind, is_wanted: impl Fn(&Clue) -> bool) -> Option<String> {
        let mut clues = self.0.iter().map(|lead| &lead.clue);
        Some(clues.find(|clue| clue.kind == kind && !clue.example.is_empty() && is_wanted(clue))?.example.clone())
    }

    /// With no calls known: whether this service's trouble could be what makes the other wait or fail. It could if it is
    /// in its own resources; or if it is quicker and has slowed by a larger factor, since a caller's time includes its
    /// callee's; or if more of its requests fail, since a caller has other work too.
    fn may_explain(&self, other: &Case) -> bool {
        let both = |cause: Cause| {
            let levels = |case: &Case| {
                let clue =
                    case.notable().map(|lead| &lead.clue).find(|it| it.cause == cause && it.kind == Kind::Metric)?;
                clue.before.zip(clue.after)
            };
            levels(self).zip(levels(other))
        };
        let is_deeper = both(Cause::Latency).is_some_and(|((usual, now), (its_usual, its_now))| {
            usual < its_usual && now * its_usual > its_now * usual && FAN_OUT * (now - usual) >= its_now - its_usual
        });
        let fails_more = both(Cause::Errors)
            .is_some_and(|((usual, now), (its_usual, its_now))| (now - usual).abs() > (its_now - its_usual).abs());
        is_deeper || fails_more || self.notable().any(|lead| !lead.inherited)
    }

    fn onset(&self, at: Time) -> Time {
        self.notable().filter(|lead| lead.clue.cause != Cause::Change).map(|lead| lead.clue.onset).fold(at, Time::min)
    }
}

type Cases = BTreeMap<String, Case>;

/// `shares` says how much of the harm begins in each service.
pub fn rank(leads: Vec<Lead>, shares: &BTreeMap<String, f64>, evidence: &Evidence, window: &Window) -> Vec<Suspect> {
    let graph = Graph::new(&evidence.calls);
    let at = window.at;
    let mut cases = Cases::new();
    for mut lead in leads.into_iter().chain(notes::reports(evidence, at)).filter(|lead| lead.strength > 0.0) {
        let age = window.onset.unwrap_or(at).since(lead.clue.onset);
        lead.strength *= 1.0 - STALE * (age.as_secs_f64() / LOOK_BACK as f64).min(1.0);
        cases.entry(lead.service.clone()).or_default().add(lead);
    }
    if shares.is_empty() {
        blame_callers_of_the_idle(&mut cases, &graph);
    }
    add_changes(&mut cases, evidence, &graph, window);
    weaken_the_unharmed(&mut cases, evidence, window);
    let suspect = |(service, own): (&String, &Case)| {
        let case = without_what_is_explained(service, own, &cases, &graph);
        let total = case.total() + ORIGIN * shares.get(service).copied().unwrap_or_default();
        let cause = case.cause()?;
        let evidence_for = case.0.iter().take(MAX_CLUES).map(|lead| lead.clue.clone()).collect();
        let is_heard = evidence.places.is_empty() || evidence.places.contains_key(service);
        let kind = if is_heard { SuspectKind::Service } else { SuspectKind::Dependency };
        let only = window.only(service, evidence);
        let onset = case.onset(at);
        let path = if total >= LISTED { path_to(service, &cases, &graph, window) } else { return None };
        let on_the_path = path.iter().rev().filter_map(|name| cases.get(name));
        let log_line =
            [own].into_iter().chain(on_the_path).find_map(|it| it.example(Kind::Log, |it| it.cause == Cause::Errors));
        Some(Suspect {
            confidence: 0.0,
            trace_id: case.example(Kind::Span, |_| true).unwrap_or_default(),
            log_line: log_line.unwrap_or_default(),
            path,
            service: service.clone(),
            kind,
            only,
            score: total,
            cause,
            onset,
            evidence: evidence_for,
        })
    };
    let mut suspects: Vec<_> = cases.iter().filter_map(suspect).collect();
    cluster::weigh_in(&mut suspects, evidence, at);
    with_confidence(suspects)
}

/// Takes suspects whose scores are their weights.
fn with_confidence(mut suspects: Vec<Suspect>) -> Vec<Suspect> {
    suspects.retain(|suspect| suspect.score >= LISTED);
    suspects.sort_by(|a, b| b.score.total_cmp(&a.score));
    let odds = |weight: f64| weight.powf(ODDS_POWER);
    let all_odds = suspects.iter().map(|suspect| odds(suspect.score)).sum::<f64>() + odds(UNSEEN_CAUSE);
    suspects.truncate(if suspects.first().is_some_and(|first| first.score >= STANDS_OUT) { MAX_SUSPECTS } else { 0 });
    for suspect in &mut suspects {
        suspect.confidence = MOST_CONFIDENCE * odds(suspect.score) / all_odds;
        suspect.score = Suspect::score_of(suspect.score);
    }
    suspects
}

/// A service that serves its own requests well is seldom why those of others suffer, however busy it is.
fn weaken_the_unharmed(cases: &mut Cases, evidence: &Evidence, window: &Window) {
    if window.harms.is_empty() && cases.values().all(|case| case.suffering() < STANDS_OUT) {
        return;
    }
    let by_series = evidence.series.iter().filter(|series| trouble::is_measured(&[series])).map(|it| &it.service);
    let mut measured: BTreeSet<&String> = by_series.chain(evidence.request_rates.keys()).collect();
    // Spans show where the time goes, which says more.
    for table in &evidence.spans {
        measured.remove(&table.service);
    }
    for (service, case) in cases.iter_mut().filter(|(service, _)| measured.contains(service)) {
        if case.suffering() < LISTED && window.harms.iter().all(|harm| harm.service != *service) {
            for lead in &mut case.0 {
                lead.strength *= UNHARMED;
            }
        }
    }
}

/// From the furthest caller that suffers, down to the service. Empty if none does.
fn path_to(service: &str, cases: &Cases, graph: &Graph, window: &Window) -> Vec<String> {
    let suffering = |name: &str| {
        let is_harmed = window.harms.iter().any(|harm| harm.service == name);
        f64::from(is_harmed) + cases.get(name).map_or(0.0, Case::total)
    };
    let mut path = vec![service.to_string()];
    loop {
        let callers =
            graph.callers(&path[0]).iter().filter(|it| suffering(it) >= LISTED && path.iter().all(|on| on != *it));
        match callers.max_by(|a, b| suffering(a).total_cmp(&suffering(b))) {
            Some(caller) => path.insert(0, caller.to_string()),
            None if path.len() == 1 => return Vec::new(),
            None => return path,
        }
    }
}

/// A service whose chief change is less work is a witness: its only caller, if busy, stopped calling.
fn blame_callers_of_the_idle(cases: &mut Cases, graph: &Graph) {
    let is_idle = |case: &Case| {
        let clue = case.0.first().map(|lead| &lead.clue).filter(|clue| clue.cause == Cause::Traffic);
        clue.and_then(|clue| clue.before.zip(clue.after)).is_some_and(|(before, after)| after < before * (1.0 - LOST))
    };
    let idle: Cases =
        cases.iter().filter(|(_, case)| is_idle(case)).map(|(service, case)| (service.clone(), case.clone())).collect();
    for (service, case) in &idle {
        if let ([caller], Some(lead)) = (graph.callers(service), case.0.first())
            && !idle.contains_key(*caller)
        {
            let strength = missing::WEIGHT * case.total();
            let source = format!("idle {service}");
            let mut clue = lead.clue.clone();
            clue.cause = Cause::Behaviour;
            clue.summary = format!("{service}, which it alone calls, went idle: {}", clue.summary);
            clue.seen_in.clone_from(service);
            cases.remove(service);
            cases.entry(caller.to_string()).or_default().add(Lead {
                service: caller.to_string(),
                source,
                strength,
                inherited: true,
                clue,
            });
        }
    }
}

fn add_changes(cases: &mut Cases, evidence: &Evidence, graph: &Graph, window: &Window) {
    let changes = evidence.notes.iter().filter_map(|note| {
        let service = note.services.first()?;
        // Trouble in a dependant may have another cause, so it counts for half.
        let troubled = graph
            .dependants(service)
            .into_iter()
            .map(|(name, depth)| (cases.get(name), if depth == 0 { 1.0 } else { 0.5 }));
        let troubled = troubled
            .filter_map(|(case, share)| case.filter(|case| case.total() >= STANDS_OUT).map(|case| (case, share)));
        let version = window.only(service, evidence).version;
        let leads = troubled.filter_map(|(case, share)| {
            let onset = window.onset.unwrap_or(case.onset(window.at));
            let weight = share * case.total().min(1.0);
            notes::change(
                note,
                &Trouble { onset, weight, is_sudden: window.onset.is_some(), version: version.as_deref() },
            )
        });
        leads.max_by(|a, b| a.strength.total_cmp(&b.strength))
    });
    for lead in changes.collect::<Vec<_>>() {
        cases.entry(lead.service.clone()).or_default().add(lead);
    }
}

fn without_what_is_explained(service: &str, own: &Case, cases: &Cases, graph: &Graph) -> Case {
    let below: Vec<&Case> = if graph.knows(service) {
        graph.dependencies(service).into_iter().skip(1).filter_map(|(name, _)| cases.get(name)).collect()
    } else {
        cases.iter().filter(|(name, it)| *name != service && it.may_explain(own)).map(|(_, it)| it).collect()
    };
    let worst_below = below.into_iter().map(Case::total).fold(0.0, f64::max);
    let kept = 1.0 - EXPLAINED * (worst_below / own.total()).min(1.0);
    let mut case = Case::default();
    for lead in &own.0 {
        case.add(Lead { strength: lead.strength * if lead.inherited { kept } else { 1.0 }, ..lead.clone() });
    }
    case
}
