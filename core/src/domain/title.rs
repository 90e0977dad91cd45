//! An incident in one line, for a person who has just woken: who suffers, how much, since when, and why.

use super::{Cause, ConcernKind, Incident, Origin, Watched};

/// A lock screen shows about this many characters.
pub const MAX_TITLE_CHARS: usize = 99;
const MAX_NAME_CHARS: usize = 28;
/// A suspect is named once it is likelier to be the cause than not.
const LIKELY: f64 = 0.5;

/// One line of at most so many characters. It is cut after a clause or a word, if that loses less than half.
pub fn abridged(text: &str, max_chars: usize) -> String {
    let line = text.split_whitespace().collect::<Vec<_>>().join(" ");
    if line.chars().count() <= max_chars {
        return line;
    }
    let kept: String = line.chars().take(max_chars.saturating_sub(1)).collect();
    let end = [", ", " "].into_iter().find_map(|mark| kept.rfind(mark).filter(|end| *end > kept.len() / 2));
    format!("{}…", &kept[..end.unwrap_or(kept.len())])
}

impl Incident {
    /// Such as "checkout: 42% of requests fail since 03:12 UTC; likely cause redis".
    pub fn title(&self) -> String {
        let chief = match self.origin {
            Origin::Anomaly => self.chief_anomaly(),
            Origin::Rule => self.conditions.first(),
            _ => None,
        };
        let service = chief.map_or(&self.service, |chief| &chief.condition.service);
        let who = match service.place.environment.as_str() {
            "" => abridged(&service.name, MAX_NAME_CHARS),
            environment => format!("{} ({})", abridged(&service.name, MAX_NAME_CHARS), abridged(environment, 10)),
        };
        let what = match chief {
            Some(chief) if !chief.brief.is_empty() => &chief.brief,
            Some(chief) if self.origin == Origin::Anomaly => &chief.summary,
            _ => &self.summary,
        };
        let began_at = if self.began_at.is_unset() { self.opened_at } else { self.began_at };
        let since = began_at.timestamp().strftime(" since %H:%M UTC").to_string();
        let cause = self.likely_cause(&service.name).map(|cause| format!("; likely cause {cause}")).unwrap_or_default();
        let room = MAX_TITLE_CHARS
            .saturating_sub([&who, &since, &cause].iter().map(|it| it.chars().count()).sum::<usize>() + 2);
        abridged(&format!("{who}: {}{since}{cause}", abridged(what, room.max(MAX_NAME_CHARS))), MAX_TITLE_CHARS)
    }

    /// The one that says best who suffers.
    pub fn chief_anomaly(&self) -> Option<&Watched> {
        let anomalies = self.conditions.iter().filter(|watched| watched.condition.origin == Origin::Anomaly);
        anomalies.max_by_key(|it| {
            let concern = ConcernKind::of(&it.condition);
            let is_own = !it.is_harm && it.condition.service == self.service;
            let stands_alone = concern.is_some_and(|kind| !kind.explains_harm());
            (stands_alone, it.is_harm, concern.is_some(), is_own, (it.score * 1e3) as i64)
        })
    }

    fn likely_cause(&self, sufferer: &str) -> Option<String> {
        let (service, cause) = match self.diagnosis.as_ref().and_then(|diagnosis| diagnosis.suspects.first()) {
            Some(first) if first.confidence >= LIKELY => (&first.service, first.cause),
            Some(_) => return None,
            None => self.blame.as_ref().map(|blame| (&blame.service, blame.cause))?,
        };
        let name = abridged(service, MAX_NAME_CHARS);
        match (service == sufferer, cause) {
            (false, Cause::Change) => Some(format!("a change to {name}")),
            (false, _) => Some(name),
            (true, Cause::Change) => Some("its last change".into()),
            (true, Cause::Cpu | Cause::Memory | Cause::Disk | Cause::Network | Cause::Connections) => {
                Some(format!("its {cause}"))
            }
            (true, _) => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::Blame;
    use crate::signal::{Place, ServiceId, Time};

    #[test]
    fn however_long_its_parts_a_title_is_one_short_line_that_keeps_the_time() {
        let incident = |name: &str, summary: &str, blamed: &str| Incident {
            service: ServiceId::new(name, Place::environment("prod")),
            origin: Origin::Injection,
            summary: summary.into(),
            opened_at: Time::from_secs(86_400 + 3 * 3600 + 12 * 60),
            blame: Some(Blame { service: blamed.into(), ..Blame::default() }),
            ..Incident::default()
        };
        assert_eq!(
            incident("web", "it is\nslow", "db").title(),
            "web (prod): it is slow since 03:12 UTC; likely cause db"
        );
        let long = "é".repeat(300);
        assert!(incident("web", &long, "db").title().ends_with("… since 03:12 UTC; likely cause db"));
        let title = incident(&long, &long, &"x".repeat(300)).title();
        assert!(title.chars().count() < 100 && title.contains("since 03:12"), "{title}");
    }
}
