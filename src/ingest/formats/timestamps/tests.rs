use serde_json::json;

use super::*;

fn at(text: &str) -> Time {
    text.parse().unwrap()
}

#[test]
fn one_instant_has_many_spellings() {
    for text in [
        "2026-01-02T03:04:05Z",
        " 2026-01-02t03:04:05z\r\n",
        "2026-01-02 03:04:05",
        "2026-01-02T05:04:05+02:00",
        "2026-01-01T21:34:05-0530",
        "2026-01-02 05:04:05 +0200",
        "2026-01-02 05:04:05+02",
        "2026-01-02 03:04:05 utc",
        "2026-01-02 03:04:05 +0000 UTC",
        "2026-01-02 04:04:05 CET",
        "2026-01-02T04:04:05+01:00[Europe/Paris]",
        "20260102T030405Z",
        "2026/01/02 03:04:05",
        "02/Jan/2026:03:04:05 +0000",
        "Fri, 02 Jan 2026 03:04:05 GMT",
        "Thu, 1 Jan 2026 22:04:05 -0500 (EST)",
        "Fri Jan  2 03:04:05 2026",
        "Fri Jan  2 03:04:05 UTC 2026",
        "02-JAN-2026 03:04:05",
        "Jan 2, 2026 3:04:05 AM",
        "January 1, 2026 at 7:04:05\u{202f}PM PST",
        "02.01.2026 03:04:05",
        "1767323045",
        "1767323045000",
        "1767323045000000",
        "1767323045000000000",
    ] {
        assert_eq!(parse(text), Some(at("2026-01-02T03:04:05Z")), "{text}");
    }
}

#[test]
fn fractions_and_odd_dates_are_exact() {
    for (text, expected) in [
        ("2026-01-02 03:04:05,25", "2026-01-02T03:04:05.25Z"),
        ("2026-01-02T03:04:05.1234567891Z", "2026-01-02T03:04:05.123456789Z"),
        ("1767323045.000200", "2026-01-02T03:04:05.0002Z"),
        ("1767323045123.5", "2026-01-02T03:04:05.1235Z"),
        ("02-Jan-2026", "2026-01-02T00:00:00Z"),
        ("Jan 2, 2026 12:04 AM", "2026-01-02T00:04:00Z"),
        ("13/01/2026", "2026-01-13T00:00:00Z"),
        ("1/13/2026, 12:04 PM", "2026-01-13T12:04:00Z"),
        ("02/02/2026", "2026-02-02T00:00:00Z"),
        ("2016-12-31T23:59:60Z", "2016-12-31T23:59:59Z"),
    ] {
        assert_eq!(parse(text), Some(at(expected)), "{text}");
    }
}

#[test]
fn what_is_unclear_is_no_time() {
    for text in ["", "été", "01/02/2026", "2026-02-30", "2026-01-02 03:04:05 IST", "Jan 2 03:04:05", "1.2.3", "-5"] {
        assert_eq!(parse(text), None, "{text}");
    }
}

#[test]
fn json_gives_only_real_times() {
    assert_eq!(from_json(&json!(1767323045.123)), Some(at("2026-01-02T03:04:05.123Z")));
    assert_eq!(from_json(&json!(1767323045123_i64)), Some(at("2026-01-02T03:04:05.123Z")));
    for never in [json!("0001-01-01T00:00:00Z"), json!(0), json!(-1), json!(1e300), json!(null), json!([])] {
        assert_eq!(from_json(&never), None, "{never}");
    }
}

#[test]
fn a_missing_year_is_the_latest_that_fits() {
    for (text, now, expected) in [
        ("Dec 31 23:59:00 web1", "2026-01-01T00:01:00Z", "2025-12-31T23:59:00Z"),
        ("Jan  1 00:30:00 web1", "2025-12-31T23:30:00Z", "2026-01-01T00:30:00Z"),
        ("Feb 29 01:00:00 web1", "2026-06-01T00:00:00Z", "2024-02-29T01:00:00Z"),
    ] {
        assert_eq!(
            prefix(text, Calendar { now: at(now), zone: &TimeZone::UTC }),
            Some((at(expected), " web1")),
            "{text}"
        );
    }
    let now = at("2026-06-01T00:00:00Z");
    assert_eq!(
        klog_prefix("0102 03:04:05.5 7", Calendar { now, zone: &TimeZone::UTC }),
        Some((at("2026-01-02T03:04:05.5Z"), " 7"))
    );
}
