use super::*;

/// A Tuesday.
const NOW: &str = "2026-03-10T12:00:00Z";

/// Each Signal as `MM-DDTHH:MM author|body`.
fn read(text: &str) -> Vec<String> {
    let show = |signal: Signal| {
        let author = signal.attributes.get("author").and_then(|author| author.as_str()).unwrap_or_default();
        format!("{} {author}|{}", &signal.time.to_string()[5..16], signal.body)
    };
    signals(text, NOW.parse().unwrap()).unwrap().into_iter().map(show).collect()
}

/// A file saved on Windows must read the same.
fn check(cases: &[(&str, &[&str])]) {
    for (text, expected) in cases {
        assert_eq!(read(text), *expected, "{text}");
        assert_eq!(read(&format!("\u{feff}{}\r\n\r\n", text.replace('\n', "\r\n"))), *expected, "{text}");
    }
}

#[test]
fn slack_copies() {
    check(&[
        (
            "dev1  10:42\u{202f}AM\ncart is down\nnote: since 10:30\n:eyes:\n2\n\n3 replies\ndev2  [10:44]\nlooking",
            &["03-10T10:42 dev1|cart is down\nnote: since 10:30", "03-10T10:44 dev2|looking"],
        ),
        (
            "Monday, March 2nd\ndev1\n  2:42 PM\nslow\n2:43\nvery\ndev2\n  2:50 PM\nyesterday",
            &["03-02T14:42 dev1|slow", "03-02T14:43 dev1|very", "03-02T14:50 dev2|yesterday"],
        ),
        (
            "pager APP  9:00 AM\n2026-01-01 08:59:00 db: timeout\n[08:59:01] ERROR pool\nsince 8:30\n[9:01 AM]still",
            &[
                "03-10T09:00 pager|2026-01-01 08:59:00 db: timeout\n[08:59:01] ERROR pool\nsince 8:30",
                "03-10T09:01 pager|still",
            ],
        ),
    ]);
}

#[test]
fn other_windows() {
    check(&[
        ("[10:42 AM] On Call\nrolling back", &["03-10T10:42 On Call|rolling back"]),
        ("[1/25/2026 10:42] dev1\na\n[2/3/2026 9:00] dev2\nb", &["01-25T10:42 dev1|a", "02-03T09:00 dev2|b"]),
        ("[10:42] dev1: a: b\n10:43 <@dev2> c", &["03-10T10:42 dev1|a: b", "03-10T10:43 dev2|c"]),
        ("[10:42] <dev1> a\n[10:43] *** dev2 has joined #ops", &["03-10T10:42 dev1|a"]),
        ("03/02/26, 09:00 - dev1: a\n25/02/26, 10:00 - dev2: б", &["02-03T09:00 dev1|a", "02-25T10:00 dev2|б"]),
        ("[2026-01-25T10:42:00+02:00] dev1: a", &["01-25T08:42 dev1|a"]),
        ("dev1: a\nmore\n<dev2> b", &["03-10T12:00 dev1|a\nmore", "03-10T12:00 dev2|b"]),
        ("one\ntwo\n\nthe cause was: dns", &["03-10T12:00 |one\ntwo", "03-10T12:00 |the cause was: dns"]),
        ("[10:42] dev1: a\n[10:43] restarted", &["03-10T10:42 dev1|a", "03-10T10:43 dev1|restarted"]),
        ("dev1: a\nDeploy 10:42\ndev2: b", &["03-10T12:00 dev1|a\nDeploy 10:42", "03-10T12:00 dev2|b"]),
        ("dev1:palm_tree:  10:42\na", &["03-10T10:42 dev1|a"]),
        ("", &[]),
    ]);
}

#[test]
fn missing_dates_are_worked_out() {
    check(&[
        ("[13:00] a: x", &["03-09T13:00 a|x"]),
        ("[23:58] a: x\n[00:03] b: y", &["03-09T23:58 a|x", "03-10T00:03 b|y"]),
        ("[10:05] a: x\n[10:04] b: y", &["03-10T10:05 a|x", "03-10T10:04 b|y"]),
        ("--- 25 Jan 2026 ---\n[23:58] a: x\n[00:03] b: y", &["01-25T23:58 a|x", "01-26T00:03 b|y"]),
        ("[11:00] a: x\nToday\n[09:00] b: y", &["03-09T11:00 a|x", "03-10T09:00 b|y"]),
        ("a  Friday at 9:00 AM\nx\nb  Yesterday at 12:05 AM\ny", &["03-06T09:00 a|x", "03-09T00:05 b|y"]),
        ("February 3, 2026\n[3/2/2026 9:00] a: x", &["02-03T09:00 a|x"]),
    ]);
}

#[test]
fn an_ambiguous_date_names_its_line_and_the_fix() {
    assert_eq!(
        signals("\n[3/2/2026 9:00] dev1: a", NOW.parse().unwrap()).unwrap_err().to_string(),
        "line 2: the date 3/2/2026 could be day/month or month/day, and the other dates do not settle it; \
         write it as 2026-02-03 or 2026-03-02"
    );
}

#[test]
fn a_message_has_its_year_its_line_and_its_edit_mark() {
    let read = signals("Dec 31\ndev1  9:00\nfixed (edited)", NOW.parse().unwrap()).unwrap();
    assert_eq!(
        serde_json::json!(read),
        serde_json::json!([{"time": "2025-12-31T09:00:00Z", "kind": "chat", "source": "transcript", "service": "",
            "level": "info", "name": "message", "body": "fixed",
            "attributes": {"author": "dev1", "thread": "1", "message.id": "1", "edited": true}}])
    );
}

#[test]
fn a_day_begins_after_a_message_that_is_only_an_emoji() {
    let text = "Monday, March 2nd\ndev1  10:42 AM\n:+1:\nTuesday, March 3rd\ndev2  11:00 AM\ncart is down";
    check(&[(text, &["03-03T11:00 dev2|cart is down"])]);
}
