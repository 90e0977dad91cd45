//! The commands that need no daemon.

use crate::otlp::gzip;
use crate::support::Daemon;
use crate::webhooks::{SENDERS, delivery};

fn normalize(inputs: &[(&str, &[u8])]) -> (i32, String) {
    let scratch = Daemon::new(None, "");
    let mut arguments = vec!["normalize".to_string()];
    for (index, (format, bytes)) in inputs.iter().enumerate() {
        std::fs::write(scratch.path(&index.to_string()), bytes).unwrap();
        arguments.push(format!("{format}:{}", scratch.path(&index.to_string()).display()));
    }
    scratch.try_cli(&arguments.iter().map(String::as_str).collect::<Vec<_>>())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_file_as_people_save_it_gives_the_same_signals() {
    let mut files: Vec<(String, String)> = [
        ("log", "2026-01-01 01:00:00,5 ERROR запрос не удался\n\tat shop.Cart.add(Cart.java:12)\nts=2026-01-01T01:00:01Z level=warn msg=遅い\n"),
        ("signal", "{\"time\":\"2026-01-01T01:00:00Z\",\"kind\":\"log\",\"service\":\"a\"}\n{\"time\":\"2026-01-01 02:00:00+01:00\",\"kind\":\"Chat\",\"service\":\"b\"}\n"),
        ("prometheus", "# TYPE hits counter\nhits{job=\"a\"} 3 1767229200000\n"),
        ("transcript", "[2026-01-01 01:00] oncall: is it down?\n[2026-01-01 01:01] dev1: looking\n"),
    ]
    .map(|(format, text)| (format.into(), text.into()))
    .into();
    files.push(("otlp".into(), format!("{:#}\n", crate::support::telemetry::logs("cart", ["one"]))));
    files.extend(
        SENDERS.map(|sender| (sender.replace("github", "github.push"), format!("{:#}\n", delivery(sender, "text")))),
    );
    // What has no time of its own takes the time of reading.
    let this_minute = regex::Regex::new(&format!("{}T[0-9:.]+Z", jiff::Timestamp::now().strftime("%F"))).unwrap();
    let read = |format: &str, bytes: &[u8]| {
        let (code, printed) = normalize(&[(format, bytes)]);
        assert!(code == 0 && !printed.is_empty(), "{format}: {printed}");
        if format == "teams" || format == "kubernetes" {
            this_minute.replace(&printed, "").into_owned()
        } else {
            printed
        }
    };
    for (format, text) in files {
        let clean = read(&format, text.as_bytes());
        let messy = format!("\u{feff}\r\n{}", text.trim_end().replace('\n', "\r\n"));
        let utf16 = messy.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for saved in [messy.into_bytes(), utf16, gzip(format!("{text}\n\n").as_bytes())] {
            assert_eq!(read(&format, &saved), clean, "{format}");
        }
        if ["log", "transcript"].contains(&&*format) {
            let coloured = text.replace("2026-01-01 ", "\x1b[32m2026-01-01\x1b[0m ");
            assert_eq!(read(&format, coloured.as_bytes()), clean, "{format}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn log_records_read_the_same_in_an_array_as_one_a_line() {
    let record = serde_json::json!({"time": "2026-01-01T01:00:00Z", "level": "error", "msg": "no stock"});
    let (lines, array) = (format!("{record}\n{record}\n"), format!("{:#}", serde_json::json!([record, record])));
    let read = normalize(&[("log", array.as_bytes())]);
    assert_eq!((read.0, read.1.lines().count()), (0, 2));
    assert_eq!(read, normalize(&[("log", lines.as_bytes())]));
}

#[tokio::test(flavor = "multi_thread")]
async fn inputs_merge_by_time_and_a_bad_document_is_named_without_losing_the_rest() {
    let signal = |second: u8| {
        format!(
            "{{\"time\":\"2026-01-01T01:00:0{second}Z\",\"kind\":\"log\",\"service\":\"a\",\"body\":\"#{second}\"}}\n"
        )
    };
    let (code, printed) = normalize(&[
        ("signal", format!("{}{{\"kind\":7}}\n{}", signal(3), signal(1)).as_bytes()),
        ("log", b"2026-01-01T01:00:02Z #2\n"),
    ]);
    let order: String = printed.split('#').skip(1).map(|rest| &rest[..1]).collect();
    assert!(code == 1 && order == "123" && printed.contains("line 2: kind:"), "{printed}");
    let (_, printed) = normalize(&[("signal", format!("[{},7]", signal(1)).as_bytes())]);
    assert!(printed.contains("item 2 of its array: expected a JSON object"), "{printed}");
    assert_eq!(normalize(&[("otpl", b"")]).0, 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn init_writes_settings_that_check_accepts_and_never_overwrites() {
    let scratch = Daemon::new(None, "autonomy = 'reckless'\n[loop]\nmax_attempt = 1");
    let (code, said) = scratch.try_cli(&["check"]);
    assert!(code == 2 && said.contains("reckless") && said.contains("`max_attempts`"), "{said}");
    assert_eq!((scratch.try_cli(&["run"]).0, scratch.try_cli(&["init"]).0), (2, 1));
    std::fs::remove_file(scratch.path("sentinel.toml")).unwrap();
    scratch.cli(&["init"]);
    assert!(scratch.cli(&["check"]).contains("valid"));
}

#[tokio::test(flavor = "multi_thread")]
async fn replay_ends_an_incident_whose_instance_was_replaced_as_the_daemon_does() {
    let scratch = Daemon::new(None, "rule.full = { metric = 'disk', above = 0.9 }");
    let point = |second: u64| {
        let (pod, value) = if second < 120 { ("old", 0.95) } else { ("new", 0.1) };
        let mut request = crate::support::telemetry::gauge("cart", "disk", value);
        let sent = &mut request["resourceMetrics"][0];
        let pod = serde_json::json!({"key": "k8s.pod.name", "value": {"stringValue": pod}});
        sent["resource"]["attributes"].as_array_mut().unwrap().push(pod);
        sent["scopeMetrics"][0]["metrics"][0]["gauge"]["dataPoints"][0]["timeUnixNano"] =
            ((1_767_225_600 + second) * 1_000_000_000).into();
        format!("{request}\n")
    };
    std::fs::write(scratch.path("disk.jsonl"), (0..600).step_by(10).map(point).collect::<String>()).unwrap();
    let printed = scratch.cli(&["replay", "--json", scratch.path("disk.jsonl").to_str().unwrap()]);
    assert!(printed.lines().count() == 1 && printed.contains(r#""resolved_at":"2026-01-01T00:02:"#), "{printed}");
}
