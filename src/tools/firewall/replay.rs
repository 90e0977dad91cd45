//! Tries a draft on the corpus and on recent requests.

use std::collections::BTreeMap;
use std::time::Duration;

use super::corpus::Example;
use super::draft::{Draft, parse_client, parse_network};
use crate::domain::{About, HttpRequest};
use crate::signal::{Time, clip};
use crate::tools::situation::Situation;

/// Abuse may have begun this long before it was noticed.
const UNNOTICED: Duration = Duration::from_secs(300);
/// An ordinary client sends this many other requests for each that has the form of an attack.
const ORDINARY_RATIO: usize = 4;

/// The counts in words, or the request that the draft gets wrong.
pub fn run(draft: &Draft, situation: &Situation<'_>, corpus: &[Example]) -> Result<String, String> {
    let (bad, good) = on_corpus(draft, corpus)?;
    let blocked = on_recent(draft, situation, corpus)?;
    let recent = situation.evidence.requests.len();
    Ok(format!(
        "Replayed: it blocks {blocked} of {recent} recent requests, none of them ordinary. \
         In the corpus it blocks {bad} of {bad} bad requests and 0 of {good} good ones."
    ))
}

/// How many bad examples are the draft's to block, and how many good ones there are.
fn on_corpus(draft: &Draft, corpus: &[Example]) -> Result<(usize, usize), String> {
    let (mut bad, mut good) = (0, 0);
    for Example { attack, client, target, place } in corpus {
        let blocks = draft.blocks(*client, target);
        if attack.is_none() {
            if blocks {
                return Err(format!("the rule would block the good request {} ({place})", quoted(target)));
            }
            good += 1;
        } else if *attack == draft.attack && draft.covers(*client, target) {
            if !blocks {
                return Err(format!("the rule would let through the bad request {} ({place})", quoted(target)));
            }
            bad += 1;
        }
    }
    Ok((bad, good))
}

#[derive(Default)]
struct Habits {
    passed: usize,
    blocked_before: usize,
    blocked_since: usize,
}

/// How many it blocks. A match alone cannot show that a request is bad, so one is taken as good if it succeeded,
/// came before the abuse, and is from a client that otherwise behaves.
fn on_recent(draft: &Draft, situation: &Situation<'_>, corpus: &[Example]) -> Result<usize, String> {
    let calm_until = calm_until(draft, situation);
    let mut clients: BTreeMap<&str, Habits> = BTreeMap::new();
    let mut blocked = Vec::new();
    for request in &situation.evidence.requests {
        let habits = clients.entry(&request.client).or_default();
        if !draft.blocks(parse_client(&request.client), &request.target) {
            habits.passed += 1;
            continue;
        }
        blocked.push(request);
        if request.time <= calm_until {
            habits.blocked_before += 1;
        } else {
            habits.blocked_since += 1;
        }
    }
    let behaves = |habits: &Habits| match draft.attack {
        Some(_) => habits.passed >= ORDINARY_RATIO * (habits.blocked_before + habits.blocked_since),
        None => habits.blocked_since <= habits.blocked_before,
    };
    let is_good = |request: &HttpRequest| {
        (200..400).contains(&request.status)
            && request.time <= calm_until
            && clients.get(request.client.as_str()).is_some_and(behaves)
            && !corpus
                .iter()
                .any(|example| example.attack.is_some() && example.target.eq_ignore_ascii_case(&request.target))
    };
    if let Some(HttpRequest { target, client, status, .. }) = blocked.iter().copied().find(|request| is_good(request)) {
        let (target, client) = (quoted(target), quoted(client));
        return Err(format!("the rule would block {target} from {client}, an ordinary request that got {status}"));
    }
    match draft.network {
        Some(network) if blocked.is_empty() => Err(format!("the rule would block no recent request from {network}")),
        _ => Ok(blocked.len()),
    }
}

fn calm_until(draft: &Draft, situation: &Situation<'_>) -> Time {
    let is_its_abuse = |about: &About| match about {
        About::Probes { attack } => draft.attack == Some(*attack),
        About::Surge { network, .. } => draft.network.is_some() && draft.network == parse_network(network).ok(),
        _ => false,
    };
    let abuses = situation.evidence.concerns.iter().filter(|concern| is_its_abuse(&concern.about));
    match abuses.map(|concern| concern.since).min() {
        Some(since) => since - UNNOTICED,
        None if draft.network.is_some() => situation.incident.opened_at - UNNOTICED,
        None => situation.now,
    }
}

fn quoted(text: &str) -> String {
    format!("{:?}", clip(text, 200))
}
