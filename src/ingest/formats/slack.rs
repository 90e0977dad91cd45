//! Slack messages, from the Events API or from an export's day file.

#[cfg(test)]
mod tests;
mod text;

use serde_json::Value as Json;
use xxhash_rust::xxh3::xxh3_64;

use super::PayloadError;
use super::pick::Pick;
use crate::signal::{Kind, Signal, Time};

/// The names of users and channels, by id.
pub(super) type Names = foldhash::HashMap<String, String>;

/// The subtypes in which somebody says something. The rest are joins, deletions, topics and the like.
const SPOKEN: [&str; 7] =
    ["", "bot_message", "file_comment", "file_share", "me_message", "reply_broadcast", "thread_broadcast"];
/// Of the first block in Sentinel's own messages, whichever app posts them. Events and exports both keep it.
pub const OWN_BLOCK_ID: &str = "sentinel.message";

/// Reads an event, a bare message or a list of either. A list is refused only if nothing in it is Slack's.
pub fn signals(document: &Json) -> Result<Vec<Signal>, PayloadError> {
    let list = document.as_array().or(document.at("/messages").as_array());
    let items = list.map_or(std::slice::from_ref(document), Vec::as_slice);
    let mut names = Names::default();
    learn_names(items, &mut names);
    let read: Vec<_> = items.iter().map(|item| signal(item, &names)).collect();
    match read.first() {
        Some(Err(cause)) if read.iter().all(Result::is_err) => Err(cause.clone()),
        _ => Ok(read.into_iter().flatten().flatten().collect()),
    }
}

/// What to echo when Slack checks the address.
pub fn challenge(document: &Json) -> Option<&str> {
    if document.text("/type") == "url_verification" { document.at("/challenge").as_str() } else { None }
}

/// The same for every copy of one version of a message. `None` if there is nothing to store,
/// which includes whatever the receiving app's own bot said.
pub fn delivery_id(document: &Json) -> Option<String> {
    let signal = signal(document, &Names::default()).ok()??;
    let event = event_in(document);
    let message = message_in(event);
    if from_own_bot(document, message) {
        return None;
    }
    let id = format!("{}:{}", event.text("/channel"), message.text("/ts"));
    if !signal.attributes.contains_key("edited") {
        return Some(id);
    }
    // The time of an edit is given to the second, so it cannot tell two quick edits apart.
    Some(format!("{id}:{}:{:016x}", message.text("/edited/ts"), xxh3_64(signal.body.as_bytes())))
}

/// Adds the authors whose profiles come with their messages.
pub(super) fn learn_names(messages: &[Json], names: &mut Names) {
    for message in messages.iter().map(event_in) {
        let name = message.at("/user_profile").first_text(&["/display_name", "/real_name", "/name"]);
        if !name.is_empty() && !message.text("/user").is_empty() {
            names.entry(message.text("/user").into()).or_insert_with(|| name.into());
        }
    }
}

/// One event or message. `None` if it says nothing.
pub(super) fn signal(item: &Json, names: &Names) -> Result<Option<Signal>, PayloadError> {
    let event = event_in(item);
    if !matches!(event.text("/type"), "message" | "app_mention" | "") {
        let known = matches!(item.text("/type"), "event_callback" | "url_verification" | "app_rate_limited");
        if known || !event.at("/event_ts").is_null() {
            return Ok(None);
        }
    }
    let message = message_in(event);
    if !SPOKEN.contains(&message.text("/subtype")) || message.text("/blocks/0/block_id") == OWN_BLOCK_ID {
        return Ok(None);
    }
    let time = time_of(message.text("/ts"));
    if time.is_unset() {
        return Err(PayloadError::NotSlack);
    }
    let body = text::of(message, names);
    // A link's preview, or a new reply, is also announced as a change.
    if body.is_empty() || body == text::of(event.at("/previous_message"), names) {
        return Ok(None);
    }
    let author = message.first_text(&["/username", "/bot_profile/name", "/user", "/bot_id"]);
    let edited = event.text("/subtype") == "message_changed" || message.at("/edited").is_object();
    let signal = Signal { time, name: "message".into(), body, ..Signal::new(Kind::Chat, "slack") }
        .attribute("author", name_of(author, names))
        .attribute("channel", event.text("/channel"))
        .attribute("thread", message.first_text(&["/thread_ts", "/ts"]))
        .attribute("message.id", message.text("/ts"))
        .attribute("edited", edited.then_some(true));
    Ok(Some(signal))
}

/// Exact, since the microseconds order messages.
fn time_of(ts: &str) -> Time {
    let (seconds, fraction) = ts.split_once('.').unwrap_or((ts, ""));
    format!("{seconds}{fraction:0<9.9}").parse().map_or(Time::UNSET, Time::from_nanos)
}

fn name_of<'a>(id: &'a str, names: &'a Names) -> &'a str {
    names.get(id).map_or(id, String::as_str)
}

fn event_in(item: &Json) -> &Json {
    item.get("event").filter(|event| event.is_object()).unwrap_or(item)
}

fn message_in(event: &Json) -> &Json {
    if event.text("/subtype") == "message_changed" { event.get("message").unwrap_or(event) } else { event }
}

fn from_own_bot(envelope: &Json, message: &Json) -> bool {
    let app = message.first_text(&["/app_id", "/bot_profile/app_id"]);
    let user = message.text("/user");
    let is_sender = |grant: &Json| grant.at("/is_bot").as_bool() == Some(true) && grant.text("/user_id") == user;
    (!app.is_empty() && app == envelope.text("/api_app_id"))
        || (!user.is_empty() && envelope.list("/authorizations").iter().any(is_sender))
}
