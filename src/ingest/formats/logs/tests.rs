mod programs;

use serde_json::json;

use super::levels::level_in;
use super::*;
use crate::signal::Level::{Critical, Debug, Error, Info, Warn};

const STAMP: &str = "2026-01-02T03:04:05Z";

fn at(text: &str) -> Time {
    text.parse().unwrap()
}

fn now() -> Time {
    at("2026-06-01T00:00:00Z")
}

fn read_in_chunks(bytes: &[u8], chunk_bytes: usize) -> Vec<Signal> {
    let (mut reader, mut out) = (LogReader::new("test", ""), Vec::new());
    bytes.chunks(chunk_bytes).for_each(|chunk| reader.feed(chunk, now(), &mut out));
    reader.finish(now(), &mut out);
    assert_eq!(reader.held_bytes(), 0);
    out
}

fn read(text: &str) -> Vec<Signal> {
    read_in_chunks(text.as_bytes(), 4096)
}

fn one(text: &str) -> Signal {
    let mut signals = read(text);
    assert_eq!(signals.len(), 1, "{text}");
    signals.remove(0)
}

fn bodies(text: &str) -> Vec<String> {
    read(text).into_iter().map(|signal| signal.body).collect()
}

#[test]
fn structured_lines_give_time_service_level_and_message() {
    for line in [
        r#"{"level":50,"time":1767323045000,"pid":7,"hostname":"web1","name":"cart","msg":"no stock"}"#,
        r#"{"level":"error","ts":1767323045.0,"service":"cart","msg":"no stock"}"#,
        r#"{"@timestamp":"2026-01-02T03:04:05Z","log":{"level":"ERROR"},"service":{"name":"cart"},"message":"no stock"}"#,
        r#"{"event":"no stock","level":"error","timestamp":"2026-01-02 03:04:05","app":"cart"}"#,
        r#"{"@t":"2026-01-02T03:04:05Z","@l":"Error","@m":"no stock","application":"cart"}"#,
        r#"{"__REALTIME_TIMESTAMP":"1767323045000000","PRIORITY":"3","_SYSTEMD_UNIT":"cart.service","MESSAGE":"no stock"}"#,
        r#"{"__REALTIME_TIMESTAMP":"1767323045000000","PRIORITY":"3","SYSLOG_IDENTIFIER":"cart","MESSAGE":[110,111,32,115,116,111,99,107]}"#,
        r#"{"log":"level=error app=cart msg=\"no stock\"\n","stream":"stdout","time":"2026-01-02T03:04:05Z"}"#,
        r#"2026-01-02T04:04:05+01:00 stderr F {"level":"error","app":"cart","msg":"no stock"}"#,
        r#"ts=2026-01-02T03:04:05Z level=error app=cart msg="no stock""#,
        r#"<11>1 2026-01-02T03:04:05Z web1 cart 7 - [meta zone="a\]"] no stock"#,
        "<11>Jan  2 03:04:05 web1 cart[7]: no stock",
        "<11>Jan  2 03:04:05 cart: no stock",
        "2026-01-02T03:04:05.000000+00:00 web1 cart[7]: E0102 03:04:05.000000 7 main.go:9] no stock",
    ] {
        let signal = one(line);
        let read = (signal.time, signal.service.as_str(), signal.level, signal.body.as_str());
        assert_eq!(read, (at(STAMP), "cart", Error, "no stock"), "{line}");
    }
}

#[test]
fn plain_lines_stay_whole() {
    for (line, time, level) in [
        ("2026-01-02 03:04:05,000 WARN pool: 9 of 10 in use", at(STAMP), Warn),
        ("2026-01-02T03:04:05+00:00 INFO cart: no error seen", at(STAMP), Info),
        ("2026/01/02 03:04:05 [crit] 7#7: out of files", at(STAMP), Critical),
        ("[ERROR] [2026-01-02 03:04:05] no stock", at(STAMP), Error),
        ("next run at 2026-01-02 03:04:05", Time::UNSET, Info),
        (r#"{"level":"warn","msg":"cut sho"#, Time::UNSET, Warn),
        (r#"{"time":12.5,"queue":"mail"}"#, Time::UNSET, Info),
        ("склад пуст", Time::UNSET, Info),
    ] {
        let signal = one(line);
        assert_eq!((signal.time, signal.level, signal.body.as_str()), (time, level, line));
    }
}

#[test]
fn a_level_is_stated_and_not_merely_mentioned() {
    for (text, level) in [
        ("03:04:05.678 INFO  c.Cart#9 error count is 0", Some(Info)),
        ("ERROR:root:no stock", Some(Error)),
        ("[Fri Jan 02 03:04:05 2026] [core:warn] slow", Some(Warn)),
        ("\x1b[31mERROR\x1b[0m no stock", Some(Error)),
        ("W0102 03:04:05.000000 7 main.go:9] slow", Some(Warn)),
        (r#"msg="level=error seen" level=debug"#, Some(Debug)),
        (r#"{"msg":"\"level\":\"error\"", "level": 40}"#, Some(Warn)),
        ("finished the job with no ERROR", None),
        ("retrying after error: timeout", None),
        ("GET /ERROR?level=error", None),
        ("Alert sent to oncall", None),
        ("", None),
    ] {
        assert_eq!(level_in(text), level, "{text}");
    }
}

#[test]
fn errors_join_the_body_and_ids_are_lifted() {
    let signal = one(concat!(
        r#"{"level":"warn","msg":"save failed","error":"disk full","stacktrace":"main.save\n\tsave.go:9","env":"prod","#,
        r#""trace_id":"01010101010101010101010101010101","span_id":"0202020202020202"}"#
    ));
    assert_eq!(signal.body, "save failed: disk full\nmain.save\n\tsave.go:9");
    assert_eq!((signal.level, signal.environment.as_str()), (Warn, "prod"));
    assert_eq!((signal.trace_id, signal.span_id), (vec![1; 16], vec![2; 8]));
    assert_eq!(json!(signal.attributes), json!({"error": "disk full", "env": "prod"}));
}

#[test]
fn an_access_log_gives_http_attributes() {
    let line = r#"192.0.2.7 - - [02/Jan/2026:03:04:05 +0000] "GET /cart?id=1 HTTP/1.1" 503 12 "-" "curl/8" 0.2"#;
    let signal = one(line);
    assert_eq!((signal.time, signal.level, signal.body.as_str()), (at(STAMP), Error, line));
    let expected = json!({
        "client.address": "192.0.2.7", "http.request.method": "GET", "url.path": "/cart", "url.query": "id=1",
        "http.response.status_code": 503, "http.response.body.size": 12, "user_agent.original": "curl/8",
    });
    assert_eq!(json!(signal.attributes), expected);
}

#[test]
fn a_stack_trace_is_one_signal_in_any_wrapper() {
    let wrappers: [fn(&str) -> String; 4] = [
        |line| format!("{line}\r\n"),
        |line| format!("{STAMP} stderr F {line}\n"),
        |line| format!("{}\n", json!({"log": format!("{line}\n"), "stream": "stderr", "time": STAMP})),
        |line| format!("Jan  2 03:04:05 web1 cart[7]: {line}\n"),
    ];
    for (trace, level) in [
        ("WARN retrying\njava.io.IOException: shut\n\tat a.B.c(B.java:1)\nCaused by: a.Gone\n\t... 2 more", Warn),
        (
            "Traceback (most recent call last):\n  File \"a.py\", line 1\nKeyError: 'id'\n\n\
             During handling of the above exception, another exception occurred:\n\n\
             Traceback (most recent call last):\n  File \"a.py\", line 3\nshop.Gone: cart",
            Error,
        ),
        ("panic: nil map\n\ngoroutine 1 [running]:\nmain.(*Cart).Add(0x1)\n\t/app/main.go:9 +0x1d", Critical),
        ("thread 'main' panicked at src/main.rs:2:5:\nno stock\nstack backtrace:\n   0: cart::main", Error),
        ("/app/a.js:1\nthrow gone;\n^\n\nError: gone\n    at add (/app/a.js:1:7) {\n  code: 1\n}", Error),
    ] {
        for wrap in wrappers {
            let signals = read(&format!("INFO up\n{trace}\nINFO up").lines().map(wrap).collect::<String>());
            let read: Vec<_> = signals.iter().map(|signal| (signal.level, signal.body.as_str())).collect();
            assert_eq!(read, [(Info, "INFO up"), (level, trace.replace("\n\n", "\n").as_str()), (Info, "INFO up")]);
        }
    }
}

#[test]
fn an_endless_trace_goes_on_in_another_signal() {
    let signals = read(&format!("FATAL overflow\n{}", "\tat a.B.c(B.java:1)\n".repeat(MAX_RECORD_LINES)));
    let read: Vec<_> = signals.iter().map(|signal| (signal.level, signal.body.lines().count())).collect();
    assert_eq!(read, [(Critical, MAX_RECORD_LINES), (Critical, 1)]);
}

#[test]
fn pieces_join_within_one_stream() {
    let cri = ["stdout P {\"msg\":\"no ", "stdout F stock\"}", "stderr P one", "stdout F two"];
    assert_eq!(bodies(&cri.map(|line| format!("{STAMP} {line}\n")).concat()), ["no stock", "one", "two"]);
    let piece = "x".repeat(16 << 10);
    let docker = [piece.as_str(), "y\n"].map(|log| format!("{}\n", json!({"log": log, "stream": "stdout"})));
    assert_eq!(bodies(&docker.concat()), [format!("{piece}y")]);
}

#[test]
fn chunks_and_the_way_a_file_was_saved_change_nothing() {
    let saved = "\u{feff}WARN köln\r\n\r\n\0\0\x1b[31mERROR\x1b[0m 東京\r\nlast";
    for chunk_bytes in 1..8 {
        assert_eq!(read_in_chunks(saved.as_bytes(), chunk_bytes), read("WARN köln\nERROR 東京\nlast\n"));
    }
    assert_eq!(read_in_chunks(b"a\xffb\n", 9)[0].body, "a\u{fffd}b");
    assert_eq!(bodies(&format!("{}kept\n", "\0".repeat(MAX_LINE_BYTES * 2))), ["kept"]);
}

#[test]
fn a_long_line_is_cut_and_marked() {
    let signals = read(&format!("{}\nnext\n", "x".repeat(MAX_LINE_BYTES + 1)));
    let read: Vec<_> = signals.iter().map(|signal| (signal.body.len(), json!(signal.attributes))).collect();
    assert_eq!(read, [(MAX_LINE_BYTES, json!({"log.truncated": true})), (4, json!({}))]);
}

#[test]
fn held_bytes_cover_what_has_not_been_given_out() {
    let (mut reader, mut out) = (LogReader::new("test", "cart"), Vec::new());
    reader.feed(b"one\ntwo\n\tat a\nthr", now(), &mut out);
    assert_eq!((out.len(), reader.held_bytes()), (1, 13));
    reader.flush_record(&mut out);
    assert_eq!((out.len(), reader.held_bytes()), (2, 3));
    reader.feed(b"ee\n{\"app\":\"other\"}\n", now(), &mut out);
    assert_eq!((out.len(), reader.held_bytes()), (4, 0));
    assert_eq!((out[2].body.as_str(), out[3].service.as_str()), ("three", "cart"));
}

#[test]
fn a_shipped_record_is_read_inside_and_out() {
    let line = "2026-01-02 03:04:05 ERROR no stock";
    for record in [
        json!({"message": line, "timestamp": "2026-01-02T09:00:00Z", "kubernetes": {"pod_labels": {"app": "cart"}}}),
        json!({"log": line, "date": 1767323045.0, "stream": "stdout", "kubernetes": {"labels": {"app": "cart"}}}),
    ] {
        let signal = LogReader::new("test", "").read_json(record, now());
        let read = (signal.time, signal.service.as_str(), signal.level, signal.body.as_str());
        assert_eq!(read, (at(STAMP), "cart", Error, line));
    }
}

#[test]
fn a_lone_carriage_return_ends_a_line_unless_newlines_do() {
    assert_eq!(bodies("WARN one\r\tat a.B.c(B.java:1)\rtwo\r"), ["WARN one\n\tat a.B.c(B.java:1)", "two"]);
    assert_eq!(bodies(&format!("{STAMP} stdout F pulling\n{STAMP} stdout F 10%\r20%\n")), ["pulling", "10%\r20%"]);
}

#[test]
fn a_message_cut_inside_a_surrogate_pair_keeps_its_fields() {
    let signal = one(r#"{"level":"error","service":"cart","msg":"cut \ud83d"}"#);
    assert_eq!((signal.service.as_str(), signal.body.as_str()), ("cart", "cut \u{fffd}"));
}

#[test]
fn a_time_that_names_no_zone_is_in_the_readers() {
    let zone = TimeZone::posix("EST5EDT,M3.2.0,M11.1.0").unwrap();
    for (line, expected) in [
        ("2026-01-01 22:04:05,000 ERROR no stock", STAMP),
        (r#"{"asctime":"2026-01-01 22:04:05","msg":"no stock"}"#, STAMP),
        (r#"time="2026-01-01 22:04:05" msg=gone"#, STAMP),
        ("Jan  1 22:04:05 web1 cart[7]: no stock", STAMP),
        ("E0101 22:04:05.000000 7 cart.go:12] no stock", STAMP),
        ("2026-01-02T03:04:05Z ERROR no stock", STAMP),
        ("2025-11-02 01:30:00 INFO the hour that comes twice", "2025-11-02T06:30:00Z"),
    ] {
        let signal = LogReader::new("test", "").in_zone(&zone).read_json(line.into(), now());
        assert_eq!(signal.time, at(expected), "{line}");
    }
}
