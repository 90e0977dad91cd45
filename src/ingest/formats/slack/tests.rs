use serde_json::json;

use super::*;

/// An envelope around a message by U1, with these fields laid over it.
fn event(fields: Json) -> Json {
    let mut event = json!({"type": "message", "channel": "C1", "user": "U1", "ts": "1700000000.500000"});
    event.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    json!({"type": "event_callback", "api_app_id": "A1", "event": event,
           "authorizations": [{"user_id": "U9", "is_bot": true}]})
}

fn edit(before: &str, after: &str) -> Json {
    event(json!({"subtype": "message_changed", "ts": "1700000060.000000", "previous_message": {"text": before},
        "message": {"user": "U1", "ts": "1700000000.500000", "text": after, "edited": {"ts": "1700000060.000000"}}}))
}

fn bodies(document: &Json) -> Vec<String> {
    signals(document).unwrap().into_iter().map(|signal| signal.body).collect()
}

#[test]
fn a_reply_keeps_its_thread() {
    let read = signals(&event(json!({"text": "on it", "thread_ts": "1699999999.000100"}))).unwrap();
    assert_eq!((read[0].time, read[0].name.as_str()), (Time::from_nanos(1_700_000_000_500_000_000), "message"));
    assert_eq!(
        json!(read[0].attributes),
        json!({"author": "U1", "channel": "C1", "thread": "1699999999.000100", "message.id": "1700000000.500000"})
    );
}

#[test]
fn text_is_made_plain() {
    let rich = json!({"type": "rich_text_section", "elements": [
        {"type": "user", "user_id": "U2"}, {"type": "text", "text": " a <b>"}]});
    for (fields, expected) in [
        (json!({"text": "<@U2> <#C2|ops> <!here> <!subteam^S1|@sre>"}), "@U2 #ops @here @sre"),
        (json!({"text": "p99 &gt; 2s &amp;&amp; &amp;lt;"}), "p99 > 2s && &lt;"),
        (json!({"text": "<https://example.com/?a&amp;b|graph>"}), "graph (https://example.com/?a&b)"),
        (json!({"text": "<http://db.example.com|db.example.com>"}), "db.example.com"),
        (json!({"text": "", "blocks": [{"type": "rich_text", "elements": [rich]}]}), "@U2 a <b>"),
        (json!({"blocks": [{"type": "section", "text": {"type": "mrkdwn", "text": "a &lt; b"}}]}), "a < b"),
        (json!({"attachments": [{"title": "Down", "fields": [{"title": "Env", "value": "prod"}]}]}), "Down\nEnv: prod"),
        (json!({"attachments": [{"fallback": "Down"}]}), "Down"),
        (json!({"subtype": "file_share", "files": [{"name": "heap.png"}]}), "heap.png"),
    ] {
        assert_eq!(bodies(&event(fields)), [expected]);
    }
}

#[test]
fn noise_gives_nothing() {
    for document in [
        event(json!({"subtype": "channel_join", "text": "joined"})),
        event(json!({"subtype": "message_deleted"})),
        event(json!({"type": "reaction_added"})),
        event(json!({"text": "fixed", "blocks": [{"type": "rich_text", "block_id": OWN_BLOCK_ID}]})),
        edit("same", "same"),
        json!({"type": "url_verification", "challenge": "abc"}),
        json!([]),
    ] {
        assert_eq!((signals(&document), delivery_id(&document)), (Ok(Vec::new()), None), "{document}");
    }
}

#[test]
fn another_format_is_refused() {
    for document in [json!({"alerts": []}), json!({"type": "message", "text": "hi"}), json!([1]), json!(null)] {
        let error = signals(&document).unwrap_err().to_string();
        assert!(error.starts_with("not a Slack event or message"), "{document}");
    }
}

#[test]
fn a_day_file_names_its_authors_and_survives_a_bad_item() {
    let day = json!([{"user": "U1", "ts": "1700000000.000000", "text": "<@U2> look"}, 7,
        {"user": "U2", "ts": "1700000001.000000", "text": "ok", "user_profile": {"display_name": "", "name": "dev2"}}]);
    assert_eq!(bodies(&day), ["@dev2 look", "ok"]);
    assert_eq!(signals(&day).unwrap()[1].attributes["author"], "dev2");
}

#[test]
fn copies_share_a_delivery_id_and_edits_do_not() {
    for kind in ["message", "app_mention"] {
        assert_eq!(delivery_id(&event(json!({"type": kind, "text": "a"}))).unwrap(), "C1:1700000000.500000");
    }
    let edited = delivery_id(&edit("a", "b")).unwrap();
    assert_eq!(edited, format!("C1:1700000000.500000:1700000060.000000:{:016x}", xxh3_64(b"b")));
    assert_ne!(delivery_id(&edit("b", "c")).unwrap(), edited);
    assert_eq!(signals(&edit("a", "b")).unwrap()[0].attributes["edited"], true);
}

#[test]
fn the_apps_own_bot_is_read_from_a_file_but_not_stored_live() {
    for fields in [json!({"text": "a", "user": "U9"}), json!({"text": "a", "app_id": "A1"})] {
        let document = event(fields);
        assert_eq!((bodies(&document).len(), delivery_id(&document)), (1, None));
    }
}

#[test]
fn only_a_verification_has_a_challenge() {
    assert_eq!(challenge(&json!({"type": "url_verification", "challenge": "abc"})), Some("abc"));
    assert_eq!(challenge(&json!({"type": "event_callback", "challenge": "abc"})), None);
}
