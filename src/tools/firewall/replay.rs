//! Tries a draft on the corpus and on recent requests.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, bail};

use super::corpus::Example;
use super::draft::{RuleDraft, parse_client, parse_network};
use crate::domain::{About, HttpRequest};
use crate::signal::{Time, clip};
use crate::tools::situation::Situation;

/// Abuse may have begun this long before it was noticed.
const UNNOTICED: Duration = Duration::from_secs(300);
/// An ordinary client sends this many other requests for each that has the form of an attack.
const ORDINARY_RATIO: usize = 4;

/// The counts in words, or the request that the draft gets wrong.
pub fn run(draft: &RuleDraft, situation: &Situation<'_>, corpus: &[Example]) -> Result<String> {
    let (bad, good) = on_corpus(draft, corpus)?;
    let blocked = on_recent(draft, situation, corpus)?;
    let recent = situation.evidence.requests.len();
    Ok(format!(
        "Replayed: it blocks {blocked} of {recent} recent requests, none of them ordinary. \
         In the corpus it blocks {bad} of {bad} bad requests and 0 of {good} good ones."
    ))
}

/// How many bad examples are the draft's to block, and how many good ones there are.
fn on_corpus(draft: &RuleDraft, corpus: &[Example]) -> Result<(usize, usize)> {
    let (mut bad, mut good) = (0, 0);
    for Example { attack, client, target, place } in corpus {
        let blocks = draft.blocks(*client, target);
        if attack.is_none() {
            if blocks {
                bail!("the rule would block the good request {} ({place})", quoted(target));
            }
            good += 1;
        } else if *attack == draft.attack && draft.covers(*client, target) {
            if !blocks {
                bail!("the rule would let through the bad request {} ({place})", quoted(target));
            }
            bad += 1;
        }
    }
    Ok((bad, good))
}

#[derive(Default)]
struct ClientCounts {
    passed: usize,
    blocked_before: usize,
    blocked_since: usize,
}

/// How many it blocks. A match alone cannot show that a request is bad, so one is taken as good if it succeeded,
/// came before the abuse, and is from a client that otherwise behaves.
fn on_recent(draft: &RuleDraft, situation: &Situation<'_>, corpus: &[Example]) -> Result<usize> {
    let calm_until = calm_until(draft, situation);
    let mut clients: BTreeMap<&str, ClientCounts> = BTreeMap::new();
    let mut blocked = Vec::new();
    for request in &situation.evidence.requests {
        let counts = clients.entry(&request.client).or_default();
        if !draft.blocks(parse_client(&request.client), &request.target) {
            counts.passed += 1;
            continue;
        }
        blocked.push(request);
        if request.time <= calm_until {
            counts.blocked_before += 1;
        } else {
            counts.blocked_since += 1;
        }
    }
    let behaves = |counts: &ClientCounts| match draft.attack {
        Some(_) => counts.passed >= ORDINARY_RATIO * (counts.blocked_before + counts.blocked_since),
        None => counts.blocked_since <= counts.blocked_before,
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
        let target = quoted(target);
        let client = quoted(client);
        bail!("the rule would block {target} from {client}, an ordinary request that got {status}");
    }
    if let Some(network) = draft.network
        && blocked.is_empty()
    {
        bail!("the rule would block no recent request from {network}");
    }
    Ok(blocked.len())
}

fn calm_until(draft: &RuleDraft, situation: &Situation<'_>) -> Time {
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
