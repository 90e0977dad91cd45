//! Puts rules into force, and takes them out.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::sync::Mutex;

use super::rules_file::{self, StoredRule};
use super::{WafSettings, probe};
use crate::clients::process;
use crate::domain::{Effect, EventData, FirewallChange, FirewallDialect, FirewallRule, ToolResult};
use crate::gate::Permit;
use crate::signal::{Time, clip};
use crate::tools::command::{self, Ended};
use crate::tools::done;

const MAX_RULES: usize = 100;
const RETRY_AFTER: Duration = Duration::from_secs(60);

/// Held for every change. It has the expiries that are failing, by rules file.
static LOCK: Mutex<BTreeMap<PathBuf, FailedExpiry>> = Mutex::const_new(BTreeMap::new());

struct FailedExpiry {
    rules: Vec<u32>,
    retry_at: Time,
}

pub async fn apply(change: &FirewallChange, settings: &WafSettings, now: Time) -> Result<ToolResult> {
    let (FirewallChange::Add { rule, .. } | FirewallChange::Remove { rule }) = change;
    ensure!(rule.dialect == settings.dialect, "the rule is for {}, which is no longer waf.dialect", rule.dialect);
    let _lock = LOCK.lock().await;
    let entries = rules_file::read(&settings.rules_file)?;
    match change {
        FirewallChange::Add { lasts, sample, .. } => {
            add(rule, now, now + *lasts, sample.as_deref(), &entries, settings).await
        }
        FirewallChange::Remove { .. } => undo(rule, entries, settings, now).await,
    }
}

async fn undo(
    rule: &FirewallRule,
    mut entries: Vec<StoredRule>,
    settings: &WafSettings,
    now: Time,
) -> Result<ToolResult> {
    let id = rule.id;
    let Some(held) = entries.iter_mut().find(|entry| entry.id == id && entry.summary == rule.summary) else {
        return Ok(done(format!("rule {id} was gone already")));
    };
    // An earlier incident still counts on the rule, so only the renewal is taken back.
    if let Some(earlier) = held.renewed_from.take().filter(|earlier| *earlier > now) {
        held.expires = earlier;
        rules_file::write(&settings.rules_file, &entries)?;
        return Ok(done(format!("rule {id} was there before, and stays until {earlier:.0}")));
    }
    let result = remove(&[id], settings).await?;
    Ok(if result.ok { ToolResult { detail: format!("rule {id} is removed"), ..result } } else { result })
}

/// The rules whose time is up, each with the Permit for its removal.
pub struct Expiry {
    permits: Vec<Permit>,
    /// Their removal has failed before, and that was told.
    pub is_retry: bool,
}

impl Expiry {
    /// A failure is tried again each minute. An error is the Event that tells of a file which cannot be read.
    pub async fn due(settings: &WafSettings, now: Time) -> Result<Option<Expiry>, Box<EventData>> {
        let mut failing = LOCK.lock().await;
        let file = &settings.rules_file;
        if failing.get(file).is_some_and(|it| now < it.retry_at) {
            return Ok(None);
        }
        let entries = match rules_file::read(file) {
            Ok(entries) => entries,
            Err(error) => {
                let before =
                    failing.insert(file.clone(), FailedExpiry { rules: Vec::new(), retry_at: now + RETRY_AFTER });
                let failure = EventData::WafExpired { rules: Vec::new(), ok: false, detail: format!("{error:#}") };
                return if before.is_some_and(|it| it.rules.is_empty()) { Ok(None) } else { Err(failure.into()) };
            }
        };
        let permit = |StoredRule { id, expires, summary, text, .. }| {
            Permit::for_expiry(FirewallRule { dialect: settings.dialect, id, summary, text }, expires, now)
        };
        let mut expiry = Expiry { permits: entries.into_iter().filter_map(permit).collect(), is_retry: false };
        expiry.is_retry = failing.get(file).is_some_and(|it| it.rules == expiry.rules());
        if expiry.permits.is_empty() {
            failing.remove(file);
            return Ok(None);
        }
        Ok(Some(expiry))
    }

    pub fn rules(&self) -> Vec<u32> {
        let id = |permit: &Permit| match &permit.action().effect {
            Effect::Firewall(change) if let FirewallChange::Remove { rule } = &**change => Some(rule.id),
            _ => None,
        };
        self.permits.iter().filter_map(id).collect()
    }

    /// A failure is told of only once for the same rules.
    pub async fn carry_out(self, settings: &WafSettings, now: Time) -> Option<EventData> {
        let mut failing = LOCK.lock().await;
        let file = &settings.rules_file;
        let mut rules = self.rules();
        // One may have been renewed since.
        let renewed = rules_file::read(file).unwrap_or_default();
        rules.retain(|id| renewed.iter().all(|entry| entry.id != *id || entry.expires <= now));
        let result = remove(&rules, settings).await.unwrap_or_else(|error| ToolResult::failed(format!("{error:#}")));
        if result.ok {
            failing.remove(file);
            return Some(EventData::WafExpired { rules, ok: true, detail: "removed".into() });
        }
        failing.insert(file.clone(), FailedExpiry { rules: rules.clone(), retry_at: now + RETRY_AFTER });
        (!self.is_retry).then(|| EventData::WafExpired { rules, ok: false, detail: with_output(&result) })
    }
}

async fn add(
    rule: &FirewallRule,
    now: Time,
    expires: Time,
    sample: Option<&str>,
    old: &[StoredRule],
    settings: &WafSettings,
) -> Result<ToolResult> {
    let id = rule.id;
    let entry = StoredRule { id, expires, renewed_from: None, summary: rule.summary.clone(), text: rule.text.clone() };
    let mut new = old.to_vec();
    match new.iter_mut().find(|it| it.id == id) {
        Some(held) => {
            ensure!(held.summary == rule.summary, "the id {id} is taken by the rule that blocks {}", held.summary);
            *held = StoredRule { renewed_from: Some(held.expires), ..entry };
        }
        None => new.push(entry),
    }
    ensure!(new.len() <= MAX_RULES, "{MAX_RULES} rules are in force already");
    let is_renewal = new.len() == old.len();
    let result = match settings.dialect {
        FirewallDialect::ModSecurity => rewrite_and_reload(old, &new, settings).await?,
        FirewallDialect::CloudArmor => {
            // The rules file goes first, so that no crash leaves a rule that never expires.
            rules_file::write(&settings.rules_file, &new)?;
            let result = if is_renewal { done(String::new()) } else { create(rule, settings).await };
            if result.unanswered {
                // It may be there, so expiry must come back to it.
                for entry in new.iter_mut().filter(|entry| entry.id == id) {
                    entry.expires = now;
                }
                rules_file::write(&settings.rules_file, &new)?;
                return Ok(ToolResult { unanswered: false, ..result });
            }
            if !result.ok {
                rules_file::write(&settings.rules_file, old)?;
            }
            result
        }
    };
    if !result.ok {
        return Ok(result);
    }
    if let Some(url) = &settings.probe_url
        && let Err(seen) = probe::confirm(url, sample, settings.probe_within).await
    {
        // One that was in force before is not this call's to take away.
        if is_renewal {
            return Ok(ToolResult::failed(format!("{seen}; rule {id} was there before, and stays")));
        }
        let removal = remove(&[id], settings).await?;
        let outcome = if removal.ok { "was taken out again".into() } else { format!("stays: {}", removal.detail) };
        return Ok(ToolResult::new(false, format!("{seen}; rule {id} {outcome}"), removal.output));
    }
    Ok(ToolResult { detail: format!("rule {id} is in force until {expires:.0}"), ..result })
}

/// A command that times out may have made the rule, which nothing would then take away.
async fn create(rule: &FirewallRule, settings: &WafSettings) -> ToolResult {
    let id = rule.id;
    let Ended { mut result, has_timed_out } =
        run("waf.apply", &filled(&settings.apply, id, &rule.text), settings).await;
    if has_timed_out {
        let removal = run("waf.remove", &filled(&settings.remove, id, &rule.text), settings).await.result;
        let outcome = if removal.ok { "was taken out again" } else { "may exist, and its removal is tried again" };
        result.unanswered = !removal.ok;
        result.detail += &format!("; rule {id} {outcome}");
    }
    result
}

/// What cannot be removed stays in the file, so that expiry comes back to it.
async fn remove(ids: &[u32], settings: &WafSettings) -> Result<ToolResult> {
    let old = rules_file::read(&settings.rules_file)?;
    let mut new = old.clone();
    if settings.dialect == FirewallDialect::ModSecurity {
        new.retain(|entry| !ids.contains(&entry.id));
        return rewrite_and_reload(&old, &new, settings).await;
    }
    let mut outcome = done(String::new());
    for entry in &old {
        if !ids.contains(&entry.id) {
            continue;
        }
        let result = run("waf.remove", &filled(&settings.remove, entry.id, entry.text.trim()), settings).await.result;
        if result.ok {
            new.retain(|it| it.id != entry.id);
            rules_file::write(&settings.rules_file, &new)?;
        }
        if outcome.ok {
            outcome = result;
        }
    }
    Ok(outcome)
}

async fn rewrite_and_reload(old: &[StoredRule], new: &[StoredRule], settings: &WafSettings) -> Result<ToolResult> {
    rules_file::write(&settings.rules_file, new)?;
    let mut result = run("waf.reload", &settings.reload, settings).await.result;
    if !result.ok {
        rules_file::write(&settings.rules_file, old)?;
        let again = run("waf.reload", &settings.reload, settings).await.result;
        result.detail += if again.ok { "; the old rules are back" } else { "; the old file is back, but not reloaded" };
    }
    Ok(result)
}

async fn run(key: &str, argv: &[String], settings: &WafSettings) -> Ended {
    let running = async { command::run(process::command(argv, &BTreeMap::new())?, settings.timeout).await };
    let mut ended = match running.await {
        Ok(ended) => ended,
        Err(error) => Ended { result: ToolResult::failed(format!("{error:#}")), has_timed_out: false },
    };
    ended.result.detail = format!("{key}: {}", ended.result.detail);
    ended
}

fn filled(argv: &[String], priority: u32, expression: &str) -> Vec<String> {
    let fill = |word: &String| word.replace("{priority}", &priority.to_string()).replace("{expression}", expression);
    argv.iter().map(fill).collect()
}

fn with_output(result: &ToolResult) -> String {
    match result.output.trim() {
        "" => result.detail.clone(),
        output => format!("{}: {}", result.detail, clip(output, 1000)),
    }
}
