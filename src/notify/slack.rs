//! Slack: `chat.postMessage` with a bot token, or an incoming webhook.

use serde_json::{Value as Json, json};

use super::NotifySettings;
use super::call::{self, SendError};
use super::message::{Message, shorten};
use super::settings::exposed;
use super::view::Topic;
use crate::ingest::formats::slack::OWN_BLOCK_ID;

pub const APPROVE: &str = "approve";
pub const DENY: &str = "deny";

const API_URL: &str = "https://slack.com/api";
/// Escaping can make a text five times as long, and Slack asks for 4,000 characters at most.
const MAX_TEXT_BYTES: usize = 800;
/// Any other error is about the token, the channel or Slack itself, and can pass.
const BAD_MESSAGE: [&str; 6] =
    ["invalid_arguments", "invalid_blocks", "invalid_blocks_format", "msg_blocks_too_long", "msg_too_long", "no_text"];
const BAD_THREAD: [&str; 4] = [
    "cannot_reply_to_message",
    "restricted_action_non_threadable_channel",
    "restricted_action_thread_locked",
    "thread_not_found",
];

/// Returns the thread for the incident's next message.
pub async fn send(
    name: &str,
    settings: &NotifySettings,
    message: &Message,
    thread: Option<&str>,
) -> Result<Option<String>, SendError> {
    let mut body = render(name, settings, message);
    if let Some(url) = &settings.url {
        let answer = call::send(call::post(url.expose(), body.to_string())?).await?;
        return answer.accepted(&["token", "channel", "user_not_found"]).map(|_| None);
    }
    body["channel"] = json!(settings.channel);
    if let Some(thread) = thread {
        let mut reply = body.clone();
        reply["thread_ts"] = json!(thread);
        reply["reply_broadcast"] =
            json!(matches!(message.topic, Topic::ApprovalRequested | Topic::Escalated | Topic::Resolved));
        match call_method(settings, "chat.postMessage", reply).await {
            Err(SendError::Permanent(error)) if BAD_THREAD.contains(&error.as_str()) => {}
            result => return result.map(|_| Some(thread.to_string())),
        }
    }
    let posted = call_method(settings, "chat.postMessage", body).await?;
    Ok(posted["ts"].as_str().map(String::from))
}

pub async fn test_token(settings: &NotifySettings) -> Result<(), SendError> {
    call_method(settings, "auth.test", json!({})).await.map(drop)
}

/// The Web API tells of most failures under status 200.
async fn call_method(settings: &NotifySettings, method: &str, body: Json) -> Result<Json, SendError> {
    let request = call::post(&settings.api(API_URL, method), body.to_string())?.bearer_auth(exposed(&settings.token));
    let answer = call::send(request).await?.accepted(&[])?;
    let said: Json = serde_json::from_str(&answer.body).unwrap_or_default();
    if said["ok"] == true {
        return Ok(said);
    }
    let error = said["error"].as_str().unwrap_or("the answer is not Slack's");
    if BAD_MESSAGE.contains(&error) || BAD_THREAD.contains(&error) {
        return Err(SendError::Permanent(error.into()));
    }
    Err(SendError::Transient { why: error.into(), retry_after: answer.retry_after })
}

/// For a message's `text`, which Slack reads for `<!channel>` and the like.
pub fn message_text(text: &str) -> String {
    shorten(text, MAX_TEXT_BYTES).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

pub fn small_print(text: &str) -> Json {
    json!({"type": "context", "elements": [plain(text)]})
}

fn plain(text: &str) -> Json {
    json!({"type": "plain_text", "text": text, "emoji": false})
}

/// In rich text, mentions and links are elements of their own, so a text element is never more than text.
fn render(name: &str, settings: &NotifySettings, message: &Message) -> Json {
    let text = |text: &str| json!({"type": "text", "text": text});
    let bold = |text: &str| json!({"type": "text", "text": text, "style": {"bold": true}});
    let section = |elements: Vec<Json>| json!({"type": "rich_text_section", "elements": elements});
    let code = |lines: &str| json!({"type": "rich_text_preformatted", "elements": [text(lines)]});

    let mut parts = vec![section(vec![bold(&message.title)])];
    parts.extend(message.facts.iter().map(|(label, fact)| section(vec![bold(&format!("{label}: ")), text(fact)])));
    if let Some((label, preview)) = &message.preview {
        parts.extend([section(vec![bold(&format!("{label}:"))]), code(preview)]);
    }
    if !message.commands.is_empty() {
        parts.push(code(&message.commands.join("\n")));
    }
    let mut blocks = vec![json!({"type": "rich_text", "block_id": OWN_BLOCK_ID, "elements": parts})];
    if let (Some(id), Some(hash), Some(_)) = (message.incident, &message.asks, &settings.secret) {
        let value = format!("{name} {id} {hash}");
        let button = |action: &str, label: &str, style: &str| {
            let text = plain(label);
            json!({"type": "button", "action_id": action, "text": text, "style": style, "value": value})
        };
        let buttons = [button(APPROVE, "Approve", "primary"), button(DENY, "Deny", "danger")];
        blocks.push(json!({"type": "actions", "elements": buttons}));
    }
    if !message.checkpoint.is_empty() {
        blocks.push(small_print(&message.checkpoint));
    }
    json!({
        "text": message_text(&message.summary()),
        "blocks": blocks,
        "mrkdwn": false,
        "parse": "none",
        "unfurl_links": false,
        "unfurl_media": false,
    })
}
