//! Judges an action by the plain-language policies. It is shown no telemetry and no other role's
//! words, so nothing in a log can talk it round.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Mutex, MutexGuard, PoisonError};

use serde::Deserialize;
use serde_json::json;

use super::session::{Question, Session, choice_field, text_field};
use super::{Brief, critic};
use crate::domain::{Opinion, Proposal, Role, is_plain_name};

const TASK: &str = "You judge one action by one policy. Fields: reason (one sentence); verdict (violates, complies, or unsure if the \
facts do not settle it).";
const MAX_CACHED: usize = 1000;

/// By the very question asked. `None` is "unsure".
#[derive(Default)]
pub struct VerdictCache(Mutex<HashMap<String, Option<Opinion>>>);

impl VerdictCache {
    fn cache(&self) -> MutexGuard<'_, HashMap<String, Option<Opinion>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Deserialize)]
struct Answer {
    reason: String,
    verdict: String,
}

/// By policy. One that has no opinion here makes the gate ask.
pub async fn judge(session: &mut Session<'_>, brief: &Brief, proposal: &Proposal) -> BTreeMap<String, Opinion> {
    let council = session.council;
    let target = &proposal.target;
    let mut opinions = BTreeMap::new();
    let declared = council
        .catalog
        .get(&target.name)
        .map_or(json!("not declared"), |it| json!({"criticality": it.criticality, "labels": it.labels}));
    let risk = council.tools.spec(&proposal.tool).map(|spec| spec.risk).unwrap_or_default();
    let hour = brief.now.timestamp().strftime("%A %F, in the hour from %H:00 UTC");
    let facts = format!(
        "{}Its risk: {risk}\nThe target: {declared}, in the place {}\nThe incident's severity: {}\nThe time: {hour}\n",
        critic::describe(council, proposal),
        json!(target.place),
        brief.incident.severity_for_gate(),
    );
    // These come from outside, and a name with spaces could carry a sentence.
    let is_plain = |text: &str| text.is_empty() || is_plain_name(text);
    let can_judge = is_plain(&target.name) && target.place.values().into_iter().all(is_plain);
    if can_judge {
        for (name, policy) in &council.text_policies {
            if let Some(opinion) = opinion_on(session, policy, &facts).await {
                opinions.insert(name.clone(), opinion);
            }
        }
    }
    let finding = |name: &String| match opinions.get(name) {
        Some(Opinion { violates, reason, .. }) => {
            format!("{name} is {}: {reason}", if *violates { "violated" } else { "kept" })
        }
        None => format!("{name} needs a person to judge it"),
    };
    let findings: Vec<_> = council.text_policies.keys().map(finding).collect();
    let statement = if findings.is_empty() { "There is no plain-language policy.".into() } else { findings.join("; ") };
    let is_clear = opinions.len() == findings.len() && opinions.values().all(|opinion| !opinion.violates);
    session.say(Role::Safety, &statement, is_clear.into(), Vec::new());
    opinions
}

/// `None` if the model is unsure, or gave no answer. Only an answer is kept.
async fn opinion_on(session: &mut Session<'_>, policy: &str, facts: &str) -> Option<Opinion> {
    let asked = format!("The policy: {policy}\n{facts}");
    let cached = session.council.verdicts.cache().get(&asked).cloned();
    if let Some(opinion) = cached {
        return opinion;
    }
    let fields = json!({"reason": text_field(), "verdict": choice_field(["violates", "complies", "unsure"])});
    let question = Question { role: Role::Safety, task: TASK, fields, facts: &|_| asked.clone() };
    let answer = session.ask(question, anyhow::Ok::<Answer>).await?;
    let opinion = (answer.verdict != "unsure").then(|| Opinion {
        policy: policy.into(),
        violates: answer.verdict == "violates",
        reason: session.clean(&answer.reason),
    });
    let mut cache = session.council.verdicts.cache();
    if cache.len() >= MAX_CACHED {
        cache.clear();
    }
    cache.insert(asked, opinion.clone());
    opinion
}
