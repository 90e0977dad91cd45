//! PagerDuty's Events API v2: one alert an incident.

use serde_json::{Map, Value as Json, json};

use super::NotifySettings;
use super::call::{self, SendError};
use super::message::{Message, inert, shorten};
use super::settings::exposed;
use super::view::Topic;
use crate::domain::Severity;

const API_URL: &str = "https://events.pagerduty.com";
const MAX_SOURCE_BYTES: usize = 255;

pub async fn send(settings: &NotifySettings, message: &Message) -> Result<(), SendError> {
    let action = match message.topic {
        Topic::Resolved | Topic::AuditRecovered => "resolve",
        Topic::Acknowledged => "acknowledge",
        _ => "trigger",
    };
    let mut body = json!({"routing_key": exposed(&settings.token), "event_action": action, "dedup_key": message.key});
    if action == "trigger" {
        body["client"] = json!("Sentinel");
        body["payload"] = payload(message);
    }
    let answer = call::send(call::post(&settings.api(API_URL, "v2/enqueue"), body.to_string())?).await?;
    answer.accepted(&["routing key", "routing_key"]).map(drop)
}

fn payload(message: &Message) -> Json {
    let mut details: Map<String, Json> =
        message.facts.iter().map(|(label, fact)| (label.to_string(), json!(fact))).collect();
    // PagerDuty makes links of what it shows, and passes it on to chats.
    details.extend(message.preview.iter().map(|(label, preview)| (label.to_string(), json!(inert(preview)))));
    details.insert("Answer with".into(), json!(message.commands));
    details.insert("Audit checkpoint".into(), json!(message.checkpoint));
    // PagerDuty can give `warning` and `info` a low urgency, which wakes nobody.
    let severity = match message.severity {
        Severity::Critical => "critical",
        Severity::High => "error",
        Severity::Medium => "warning",
        Severity::Low => "info",
    };
    json!({
        "summary": message.page(),
        "source": shorten(&inert(&message.service.to_string()), MAX_SOURCE_BYTES),
        "severity": severity,
        "timestamp": format!("{:.3}", message.time),
        "class": message.topic,
        "custom_details": details,
    })
}
