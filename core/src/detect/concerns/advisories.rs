//! A grave vulnerability in a service.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Question;
use super::probes::Probes;
use super::raised::{ConcernReport, Raised};
use super::reviews::{self, Reviewer};
use crate::domain::{About, Attack, Catalog, Reading, Severity, Standing};
use crate::signal::{Batch, Record, ServiceId, Time, clip};

const MAX_ADVISORIES: usize = 2000;
/// With no known form, a forge must say that it is fixed, and takes a while to.
const CLEARING_DELAY: Duration = Duration::from_secs(600);

#[derive(Debug, Serialize, Deserialize)]
struct Advisory {
    place: ServiceId,
    attack: Option<Attack>,
    /// Of the event that opened or closed it.
    time: Time,
    /// When that was received, if it closed it.
    closed_at: Option<Time>,
    raised: Option<Raised>,
}

/// By service name and id.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Advisories(BTreeMap<(String, String), Advisory>);

impl Advisories {
    pub(super) fn observe(
        &mut self,
        batch: &Batch,
        record: &Record,
        may_open: bool,
        catalog: &Catalog,
        reviewer: &mut Reviewer,
    ) {
        let text = |key: &str| reviews::text(record, key);
        let id = text("advisory.id");
        let package = text("package");
        let is_alert = !text("repository").is_empty();
        // An alert that names no package is from code scanning.
        if id.is_empty() || (is_alert && package.is_empty()) {
            return;
        }
        let users = catalog.iter().filter(|(_, service)| !is_alert && service.packages.contains(&package));
        let own = Some(batch.service).filter(|name| catalog.contains_key(*name) || reviewer.has_heard(name));
        let names: BTreeSet<&str> = users.map(|(name, _)| name.as_str()).chain(own).collect();
        let time = record.time.min(reviewer.now);
        let severity = text("severity").parse::<Severity>().unwrap_or_default();
        let is_open = matches!(text("state").as_str(), "open" | "");
        for name in names {
            let key = (name.to_string(), id.clone());
            if !is_open {
                self.close(&key, time, reviewer);
                continue;
            }
            let is_news = self.0.get(&key).is_none_or(|old| old.closed_at.is_some() && is_alert && time > old.time);
            if may_open && is_news && severity >= Severity::High {
                let place = reviewer.place_of(name, batch.environment);
                let attack = Attack::of_advisory(&text("cwe"), record.body);
                let headline = clip(record.body.lines().next().unwrap_or_default(), 400);
                let summary = if headline.contains(&id) { headline.to_string() } else { format!("{id}: {headline}") };
                let about = About::Advisory { id: id.clone(), attack };
                let now = reviewer.now;
                let mut raised = None;
                let report = ConcernReport { about, summary, severity, since: now, seen_at: now };
                Raised::raise(&mut raised, report, &mut reviewer.reporter(&place));
                self.keep(key, Advisory { place, attack, time, closed_at: None, raised });
            }
        }
    }

    fn close(&mut self, key: &(String, String), time: Time, reviewer: &mut Reviewer) {
        if let Some(advisory) = self.0.get_mut(key).filter(|it| it.closed_at.is_none()) {
            advisory.time = time;
            advisory.closed_at = Some(reviewer.now);
            Raised::clear(&mut advisory.raised, &mut reviewer.reporter(&advisory.place));
        }
    }

    fn keep(&mut self, key: (String, String), advisory: Advisory) {
        self.0.insert(key, advisory);
        if self.0.len() > MAX_ADVISORIES {
            let stalest = self.0.iter().min_by_key(|(_, it)| (it.raised.is_some(), it.time));
            if let Some(key) = stalest.map(|(key, _)| key.clone()) {
                self.0.remove(&key);
            }
        }
    }

    pub fn raised(&self) -> impl Iterator<Item = (&ServiceId, &Raised)> {
        self.0.values().filter_map(|it| Some((&it.place, it.raised.as_ref()?)))
    }

    pub fn read(&self, question: &Question, probes: Option<&Probes>) -> Option<Reading> {
        let advisory = self.0.get(&(question.condition.service.name.clone(), question.condition.group.clone()))?;
        let (Some(attack), None) = (advisory.attack, advisory.closed_at) else {
            return Some(question.state(advisory.closed_at.is_none(), advisory.closed_at, CLEARING_DELAY));
        };
        let got_through_at = probes.map_or(Time::UNSET, |probes| probes.got_through_at(attack));
        Some(Reading { standing: Standing::Firing, ..question.absence(true, got_through_at, Duration::ZERO) })
    }
}
