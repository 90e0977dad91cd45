//! Security advisories, and the alerts that Dependabot and code scanning raise on a repository.

use serde_json::Value as Json;

use super::SOURCE;
use crate::ingest::formats::pick::Pick;
use crate::ingest::formats::repositories::Repositories;
use crate::signal::{Kind, Level, Signal, Time};

const MAX_PACKAGES: usize = 50;
const ALERT_TIMES: [&str; 5] = ["/updated_at", "/fixed_at", "/dismissed_at", "/auto_dismissed_at", "/created_at"];

#[derive(Default)]
struct Advisory<'a> {
    time: Time,
    id: &'a str,
    cve: &'a str,
    cwe: String,
    severity: &'a str,
    summary: &'a str,
    description: &'a str,
    package: &'a str,
    affected: &'a str,
    fixed_in: &'a str,
    file: &'a str,
    url: &'a str,
    /// "open", "other_branch", or the word for how it ended.
    state: &'a str,
}

/// An advisory has no repository, so each affected package stands for a service.
pub fn published(payload: &Json, advisory: &Json) -> Vec<Signal> {
    let mut vulnerabilities: Vec<&Json> = advisory.list("/vulnerabilities").iter().collect();
    vulnerabilities.sort_by_key(|&range| range.text("/package/name"));
    let mut packages: Vec<&[&Json]> = vulnerabilities
        .chunk_by(|a, b| a.text("/package/name") == b.text("/package/name"))
        .take(MAX_PACKAGES)
        .collect();
    if packages.is_empty() {
        packages.push(&[]);
    }
    let state = if advisory.at("/withdrawn_at").is_null() { "open" } else { "withdrawn" };
    let signal = |ranges: &[&Json]| {
        let joined = |pointer: &str| {
            let texts: Vec<&str> =
                ranges.iter().map(|range| range.text(pointer)).filter(|text| !text.is_empty()).collect();
            texts.join(" or ")
        };
        let (affected, fixed_in) = (joined("/vulnerable_version_range"), joined("/first_patched_version/identifier"));
        let package = ranges.first().map_or("", |range| range.text("/package/name"));
        let found = Advisory { package, affected: &affected, fixed_in: &fixed_in, state, ..from_database(advisory) };
        found.signal(package, payload.text("/action"))
    };
    packages.into_iter().map(signal).collect()
}

pub fn alerted(
    event: &str,
    payload: &Json,
    alert: &Json,
    repository: &str,
    repositories: &Repositories,
) -> Vec<Signal> {
    let found = match event {
        "dependabot_alert" => from_dependabot(alert),
        "code_scanning_alert" => from_code_scanning(alert),
        _ => from_vulnerability_alert(alert),
    };
    let state = match alert.get("state") {
        // GitHub's way to say that the code is not on the default branch, as in a pull request.
        Some(Json::Null) if event == "code_scanning_alert" => "other_branch",
        state => state.and_then(Json::as_str).unwrap_or("open"),
    };
    let found = Advisory {
        time: alert.first_time(&ALERT_TIMES),
        url: alert.first_text(&["/html_url", "/external_reference"]),
        state,
        ..found
    };
    let files = if found.file.is_empty() { Vec::new() } else { vec![found.file] };
    let services = repositories.services(repository, &files);
    services
        .iter()
        .map(|service| found.signal(service, payload.text("/action")).attribute("repository", repository))
        .collect()
}

fn from_database(advisory: &Json) -> Advisory<'_> {
    let cve = advisory.list("/identifiers").iter().find(|identifier| identifier.text("/type") == "CVE");
    Advisory {
        time: advisory.first_time(&["/withdrawn_at", "/updated_at", "/published_at"]),
        id: advisory.text("/ghsa_id"),
        cve: cve.map_or(advisory.text("/cve_id"), |identifier| identifier.text("/value")),
        cwe: advisory.list("/cwes").iter().map(|cwe| cwe.text("/cwe_id")).collect::<Vec<_>>().join(","),
        severity: advisory.text("/severity"),
        summary: advisory.text("/summary"),
        description: advisory.text("/description"),
        url: advisory.first_text(&["/html_url", "/references/0/url"]),
        ..Advisory::default()
    }
}

fn from_dependabot(alert: &Json) -> Advisory<'_> {
    Advisory {
        package: alert.text("/dependency/package/name"),
        affected: alert.text("/security_vulnerability/vulnerable_version_range"),
        fixed_in: alert.text("/security_vulnerability/first_patched_version/identifier"),
        file: alert.text("/dependency/manifest_path"),
        ..from_database(alert.at("/security_advisory"))
    }
}

fn from_code_scanning(alert: &Json) -> Advisory<'_> {
    let numbers = alert.list("/rule/tags").iter().filter_map(|tag| tag.as_str()?.strip_prefix("external/cwe/cwe-"));
    Advisory {
        id: alert.text("/rule/id"),
        cwe: numbers.map(|number| format!("CWE-{}", number.trim_start_matches('0'))).collect::<Vec<_>>().join(","),
        severity: alert.first_text(&["/rule/security_severity_level", "/rule/severity"]),
        summary: alert.text("/rule/description"),
        description: alert.first_text(&["/most_recent_instance/message/text", "/rule/full_description"]),
        file: alert.first_text(&["/most_recent_instance/location/path", "/instances/0/location/path"]),
        ..Advisory::default()
    }
}

fn from_vulnerability_alert(alert: &Json) -> Advisory<'_> {
    let external = alert.text("/external_identifier");
    Advisory {
        id: alert.first_text(&["/ghsa_id", "/external_identifier"]),
        cve: if external.starts_with("CVE-") { external } else { "" },
        severity: alert.text("/severity"),
        package: alert.text("/affected_package_name"),
        affected: alert.text("/affected_range"),
        fixed_in: alert.text("/fixed_in"),
        ..Advisory::default()
    }
}

impl Advisory<'_> {
    fn signal(&self, service: &str, action: &str) -> Signal {
        let (severity, level) = match self.severity {
            "critical" => ("critical", Level::Critical),
            "high" | "error" => ("high", Level::Error),
            "medium" | "moderate" | "warning" => ("medium", Level::Warn),
            _ => ("low", Level::Info),
        };
        let open = self.state == "open";
        let grade = if open { severity.to_owned() } else { format!("{severity}, {}", self.state) };
        let place = if self.package.is_empty() { self.file } else { self.package };
        let mut body = format!("{} ({grade})", if self.cve.is_empty() { self.id } else { self.cve });
        let parts = [
            (" in ", place),
            (": ", self.summary),
            ("\nAffected: ", self.affected),
            ("\nFixed in: ", self.fixed_in),
            ("\n", self.description),
        ];
        for (lead, text) in parts.into_iter().filter(|(_, text)| !text.is_empty()) {
            body.push_str(lead);
            body.push_str(text);
        }
        let signal = Signal::new(Kind::Event, SOURCE)
            .body(body)
            .attribute("advisory.id", self.id)
            .attribute("cve", self.cve)
            .attribute("cwe", self.cwe.as_str())
            .attribute("package", self.package)
            .attribute("severity", severity)
            .attribute("fixed_in", self.fixed_in)
            .attribute("file", self.file)
            .attribute("state", self.state)
            .attribute("action", action)
            .attribute("url", self.url);
        let level = if open { level } else { Level::Info };
        Signal { time: self.time, service: service.into(), name: "advisory".into(), level, ..signal }
    }
}
