//! Teams: an Adaptive Card, posted to a Workflows webhook or to a legacy connector.

use reqwest::StatusCode;
use serde_json::{Value as Json, json};

use super::NotifySettings;
use super::call::{self, SendError};
use super::message::Message;
use super::settings::exposed;
use super::view::Topic;

/// A legacy connector answers 200 whatever happened, and tells the real status after these words.
const RELAYED_ERROR: &str = "endpoint returned HTTP error ";

pub async fn send(settings: &NotifySettings, message: &Message) -> Result<(), SendError> {
    let mut answer = call::send(call::post(exposed(&settings.url), render(message).to_string())?).await?;
    answer.status = relayed_status(&answer.body).unwrap_or(answer.status);
    // A workflow that is turned off, or a URL that lost part of its query, gets a 400 too.
    answer.accepted(&["workflowtriggerisnotenabled", "apiversion"]).map(drop)
}

fn relayed_status(body: &str) -> Option<StatusCode> {
    body.split_once(RELAYED_ERROR)?.1.get(..3)?.parse().ok()
}

/// A TextBlock or a FactSet would read Markdown; a TextRun does not.
pub fn render(message: &Message) -> Json {
    let block = |inlines: Vec<Json>| json!({"type": "RichTextBlock", "inlines": inlines});
    let label = |label: &str| json!({"type": "TextRun", "text": format!("{label}: "), "weight": "Bolder"});
    let code = |text: &str| block(vec![json!({"type": "TextRun", "text": text, "fontType": "Monospace"})]);
    let color = match message.topic {
        Topic::Resolved | Topic::AuditRecovered => "Good",
        Topic::ApprovalRequested => "Warning",
        Topic::Opened | Topic::Raised | Topic::Escalated | Topic::AuditFailed => "Attention",
        _ => "Default",
    };
    let title = json!({"type": "TextRun", "text": message.title, "size": "Medium", "weight": "Bolder", "color": color});

    let mut body = vec![block(vec![title])];
    for (name, fact) in &message.facts {
        body.push(block(vec![label(name), json!({"type": "TextRun", "text": fact})]));
    }
    if let Some((name, preview)) = &message.preview {
        body.extend([block(vec![label(name)]), code(preview)]);
    }
    body.extend(message.commands.iter().map(|command| code(command)));
    if !message.checkpoint.is_empty() {
        let checkpoint = json!({"type": "TextRun", "text": message.checkpoint, "size": "Small", "isSubtle": true});
        body.push(block(vec![checkpoint]));
    }
    let card = json!({
        "$schema": "http://adaptivecards.io/schemas/adaptive-card.json",
        "type": "AdaptiveCard",
        "version": "1.4",
        "msteams": {"width": "Full"},
        "body": body,
    });
    let attachment = json!({"contentType": "application/vnd.microsoft.card.adaptive", "content": card});
    json!({"type": "message", "attachments": [attachment]})
}
