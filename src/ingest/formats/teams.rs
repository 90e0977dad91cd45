//! Microsoft Teams messages: a webhook's or a bot's Activity, and Graph's `chatMessage`.

mod text;

use serde_json::Value as Json;
use xxhash_rust::xxh3::xxh3_128;

use super::PayloadError;
use super::pick::Pick;
use crate::signal::{Kind, Signal, Time};

/// Reads one message or a list, oldest first. A list is refused only if nothing in it is Teams'.
pub fn signals(document: &Json) -> Result<Vec<Signal>, PayloadError> {
    let list = if is_activity(document) { None } else { document.as_array().or(document.at("/value").as_array()) };
    let items = list.map_or(std::slice::from_ref(document), Vec::as_slice);
    if !items.is_empty() && !items.iter().any(|item| is_activity(item) || is_chat_message(item)) {
        return Err(PayloadError::NotTeams);
    }
    let mut signals = Vec::new();
    for item in items {
        if is_activity(item) {
            signals.extend(activity(item));
        } else {
            signals.extend(chat_message(item, item));
            signals.extend(item.list("/replies").iter().filter_map(|reply| chat_message(reply, item)));
        }
    }
    signals.retain(|signal| !signal.body.is_empty());
    // Graph lists the newest first.
    signals.sort_by_key(|signal| signal.time);
    Ok(signals)
}

/// The same for a redelivery, and different after an edit. `None` if there is nothing to store.
pub fn delivery_id(document: &Json) -> Option<String> {
    let signals = signals(document).ok().filter(|signals| !signals.is_empty())?;
    let identities: Vec<_> = signals
        .iter()
        .map(|signal| (signal.attributes.get("channel"), signal.attributes.get("message.id"), &signal.body))
        .collect();
    Some(format!("{:032x}", xxh3_128(&serde_json::to_vec(&identities).ok()?)))
}

fn is_activity(item: &Json) -> bool {
    item.at("/type").is_string() && ["/conversation", "/channelId", "/from"].iter().any(|key| !item.at(key).is_null())
}

fn is_chat_message(item: &Json) -> bool {
    item.at("/body/content").is_string() || item.at("/messageType").is_string()
}

fn message(time: Time, id: &str, thread: &str) -> Signal {
    Signal { time, name: "message".into(), ..Signal::new(Kind::Chat, "teams") }
        .attribute("message.id", id)
        .attribute("thread", if thread.is_empty() { id } else { thread })
}

fn activity(item: &Json) -> Option<Signal> {
    let edited = match item.text("/type") {
        "message" => false,
        "messageUpdate" => true,
        _ => return None,
    };
    let conversation = item.text("/conversation/id");
    let (channel, thread) = conversation.split_once(";messageid=").unwrap_or((conversation, item.text("/replyToId")));
    let mut body = text::from_html(item.text("/text"));
    if body.is_empty() {
        body = text::from_attachments(item.list("/attachments"));
    }
    let signal = message(item.first_time(&["/timestamp", "/localTimestamp"]), item.text("/id"), thread)
        .body(body)
        .attribute("author", item.first_text(&["/from/name", "/from/id"]))
        .attribute("channel", channel)
        .attribute("edited", edited.then_some(true));
    Some(signal)
}

/// `parent` is the message that lists this one among its replies, or else the message itself.
fn chat_message(item: &Json, parent: &Json) -> Option<Signal> {
    if !matches!(item.text("/messageType"), "message" | "") || !item.text("/deletedDateTime").is_empty() {
        return None;
    }
    let content = item.text("/body/content");
    let format = item.first_text(&["/body/contentType", "/body/messageBodyContentType"]);
    let content = if format.eq_ignore_ascii_case("html") { text::from_html(content) } else { content.to_owned() };
    let cards = text::from_attachments(item.list("/attachments"));
    let author = ["/user/displayName", "/application/displayName", "/user/id", "/application/id"];
    let thread = parent.first_text(&["/replyToId", "/id"]);
    let signal = message(item.first_time(&["/createdDateTime"]), item.text("/id"), thread)
        .body(text::tidy(&format!("{}\n{content}\n{cards}", item.text("/subject"))))
        .attribute("author", item.at("/from").first_text(&author))
        .attribute("channel", parent.first_text(&["/channelIdentity/channelId", "/chatId"]))
        .attribute("edited", item.at("/lastEditedDateTime").is_string().then_some(true));
    Some(signal)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn posted(kind: &str, id: &str, text: &str) -> Json {
        json!({"type": kind, "id": id, "timestamp": "2023-11-14T22:13:20Z", "text": text,
               "from": {"name": "oncall"}, "conversation": {"id": "19:ops;messageid=1"}})
    }

    #[test]
    fn an_activity_keeps_its_thread() {
        let read = signals(&posted("message", "2", "<at>Sentinel</at>&nbsp;Vec<u8> leaks\n")).unwrap();
        assert_eq!((read[0].time, read[0].body.as_str()), (Time::from_secs(1_700_000_000), "@Sentinel Vec<u8> leaks"));
        assert_eq!(
            json!(read[0].attributes),
            json!({"author": "oncall", "channel": "19:ops", "thread": "1", "message.id": "2"})
        );
    }

    #[test]
    fn a_transcript_gives_what_was_said_oldest_first() {
        let card = json!({"body": [{"text": "Down"}, {"facts": [{"title": "Env", "value": "prod"}]}]}).to_string();
        let document = json!({"value": [
            {"id": "5", "messageType": "unknownFutureValue", "body": {"content": "<systemEventMessage/>"}},
            {"id": "4", "deletedDateTime": "2026-01-01T00:05:00Z", "body": {"content": "oops"}},
            {"id": "3", "createdDateTime": "2026-01-01T00:03:00Z", "from": null,
             "body": {"contentType": "html", "content": "<attachment id=\"a\"></attachment>"},
             "attachments": [{"contentType": "application/vnd.microsoft.card.adaptive", "content": card}]},
            7,
            {"id": "1", "createdDateTime": "2026-01-01T00:01:00Z", "subject": "Outage", "chatId": "c",
             "body": {"contentType": "text", "content": "a <b>"},
             "replies": [{"id": "2", "createdDateTime": "2026-01-01T00:02:00Z", "body": {"content": "on it"},
                          "lastEditedDateTime": "2026-01-01T00:04:00Z", "from": {"user": {"displayName": "dev1"}}}]},
        ]});
        let read = signals(&document).unwrap();
        let bodies: Vec<&str> = read.iter().map(|signal| signal.body.as_str()).collect();
        assert_eq!(bodies, ["Outage\na <b>", "on it", "Down\nEnv: prod"]);
        assert_eq!(
            json!(read[1].attributes),
            json!({"author": "dev1", "channel": "c", "thread": "1", "message.id": "2", "edited": true})
        );
    }

    #[test]
    fn html_is_made_plain() {
        for (html, expected) in [
            ("<P>a &lt;b&gt; &amp; <b>c</b></P><ul><li>one</li><li>two</li></ul>", "a <b> & c\n- one\n- two"),
            ("x<br/>y <emoji id=\"fire\" alt=\"🔥\"></emoji>", "x\ny 🔥"),
            ("<a href=\"https://example.com/g\" title=\"a>b\">graph</a>", "graph (https://example.com/g)"),
            ("<a href=\"https://example.com\">https://example.com</a>", "https://example.com"),
            ("<table><tr><td>cart</td><td>500</td></tr></table>", "cart 500"),
            ("1 < 2 > 0", "1 < 2 > 0"),
        ] {
            assert_eq!(text::from_html(html), expected);
        }
    }

    #[test]
    fn noise_gives_nothing_and_another_format_is_refused() {
        for document in [posted("messageReaction", "2", "a"), posted("message", "2", ""), json!({"value": []})] {
            assert_eq!((signals(&document), delivery_id(&document)), (Ok(Vec::new()), None));
        }
        for document in [json!({"type": "event_callback"}), json!([1]), json!("hi")] {
            assert!(signals(&document).unwrap_err().to_string().starts_with("not a Teams message"));
        }
    }

    #[test]
    fn only_a_redelivery_shares_an_id() {
        let first = delivery_id(&posted("message", "2", "a"));
        for (kind, id, text, same) in
            [("message", "2", "a", true), ("message", "3", "a", false), ("messageUpdate", "2", "b", false)]
        {
            assert_eq!(delivery_id(&posted(kind, id, text)) == first, same);
        }
    }
}
