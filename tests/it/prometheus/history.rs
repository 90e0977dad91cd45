//! Three days of a small shop, with a daily cycle and one outage.

use std::fmt::Write;
use std::process::Command;

use jiff::Timestamp;
use serde_json::{Value as Json, json};

use super::{Server, json_lines};
use crate::support::{Daemon, eventually, serve};

const DAY: i64 = 86_400;
const OUTAGE: std::ops::Range<i64> = -8 * 3600..-8 * 3600 + 1200;

fn now() -> i64 {
    Timestamp::now().as_second() / 60 * 60
}

fn time(second: i64) -> String {
    Timestamp::from_second(second).unwrap().to_string()
}

/// As OpenMetrics. `cart` fails two requests in five and is slow with them, and `web`, which calls it, fails a few.
fn three_days(end: i64) -> String {
    let (mut text, mut random) = (String::new(), fastrand::Rng::with_seed(4));
    for (job, share_in_outage) in [("web", 0.1), ("cart", 0.4), ("search", 0.002)] {
        let (mut good, mut bad, mut slow, mut cpu) = (0.0, 0.0, 0.0, 0.0);
        for second in (end - 3 * DAY..=end).step_by(60) {
            let of_the_day = (second % DAY) as f64 / DAY as f64;
            let requests =
                (300.0 + 2700.0 * (of_the_day * std::f64::consts::PI).sin().powi(2)) * (0.9 + 0.2 * random.f64());
            let share = if OUTAGE.contains(&(second - end)) { share_in_outage } else { 0.004 * random.f64() };
            (good, bad) = (good + (requests * (1.0 - share)).round(), bad + (requests * share).round());
            (slow, cpu) = (slow + (requests * share).round(), cpu + requests * 0.004);
            let all = good + bad;
            for (name, labels, value) in [
                ("up", "", 1.0),
                ("http_requests_total", r#",code="200""#, good),
                ("http_requests_total", r#",code="500""#, bad),
                ("http_request_duration_seconds_bucket", r#",le="0.1""#, all - slow),
                ("http_request_duration_seconds_bucket", r#",le="1""#, all - slow),
                ("http_request_duration_seconds_bucket", r#",le="+Inf""#, all),
                ("http_request_duration_seconds_sum", "", 0.04 * all + 2.0 * slow),
                ("http_request_duration_seconds_count", "", all),
                ("process_cpu_seconds_total", "", cpu),
                ("process_resident_memory_bytes", "", 2e8 + 1e6 * random.f64()),
            ] {
                writeln!(text, r#"{name}{{job="{job}",instance="{job}:80"{labels}}} {value} {second}"#).unwrap();
            }
        }
    }
    text + "# EOF\n"
}

async fn backfilled(scratch: &Daemon, end: i64, config: &Json, flags: &[&str]) -> Server {
    std::fs::write(scratch.path("days.txt"), three_days(end)).unwrap();
    let mut promtool = Command::new("promtool");
    promtool.args(["tsdb", "create-blocks-from", "openmetrics", "--max-block-duration=54h", "days.txt", "tsdb"]);
    assert!(promtool.current_dir(scratch.dir.path()).output().unwrap().status.success());
    Server::prometheus(scratch.dir.path(), config, flags).await
}

const CALLS: &str = "service.web.depends_on = ['cart', 'search']\nservice.cart = {}\nservice.search = {}\n";

fn check_the_story(scratch: &Daemon, server: &Server, end: i64) {
    let found = json_lines(&scratch.cli(&["replay", "--json", "--prometheus", &server.url, "--since", "7d"]));
    assert_eq!((found.len(), &found[0]["service"]), (1, &json!("cart")), "{found:?}");
    for (key, second) in [("opened_at", OUTAGE.start), ("resolved_at", OUTAGE.end)] {
        let after = found[0][key].as_str().unwrap().parse::<Timestamp>().unwrap().as_second() - end - second;
        assert!((0..=420).contains(&after), "{key} {after} s late");
    }
    let noticed = time(end + OUTAGE.start + 180);
    let diagnosis = json_lines(&scratch.cli(&["diagnose", "--json", "--at", &noticed, "--prometheus", &server.url]));
    assert_eq!(diagnosis[0]["suspects"][0]["service"], "cart");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs tests/run --all"]
async fn three_days_in_prometheus_replay_as_one_incident_within_its_limits() {
    let (scratch, end) = (Daemon::new(None, CALLS), now());
    let server = backfilled(&scratch, end, &json!({}), &["--query.max-samples=3000"]).await;
    check_the_story(&scratch, &server, end);
    assert!(server.metric(r#"prometheus_http_requests_total{code="422""#).await > 0.0);

    // Each sample is read once, whether by steps or in full, and though two selectors match it.
    for (since, points) in [("5h", 300), ("1h", 60)] {
        let range = ["normalize", "--prometheus", &server.url, "--since", since, "--until", &time(end)];
        let signals = json_lines(&scratch.cli(&[&range[..], &["--match", "up{job='web'}", "--match", "up"]].concat()));
        assert_eq!(signals.len(), 3 * points);
    }
    let (code, said) = scratch.try_cli(&["replay", "--prometheus", &server.url, "--match", "absent_metric"]);
    assert!(code == 1 && said.contains("holds no series"), "{said}");
    let (code, said) = scratch.try_cli(&["replay", "--prometheus", &server.url, "--match", "up{job=~'('}"]);
    assert!(code == 1 && said.contains("parse error"), "{said}");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs tests/run --all"]
async fn victoria_metrics_tells_the_same_story() {
    let (scratch, end) = (Daemon::new(None, CALLS), now());
    let server = Server::victoria_metrics(scratch.dir.path()).await;
    let import = scratch.client.post(format!("{}/api/v1/import/prometheus", server.url)).body(three_days(end));
    import.send().await.unwrap().error_for_status().unwrap();
    eventually("the samples", async || {
        scratch.client.get(format!("{}/internal/force_flush", server.url)).send().await.unwrap();
        let (_, printed) = scratch.try_cli(&["normalize", "--prometheus", &server.url, "--match", "up{job='search'}"]);
        (printed.lines().count() > 4300).then_some(())
    })
    .await;
    check_the_story(&scratch, &server, end);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs tests/run --all"]
async fn history_gives_a_new_daemon_the_baselines_of_what_then_comes_live() {
    let exporter = serve(axum::Router::new().fallback(async || "process_resident_memory_bytes 9e8\n")).await;
    let mut daemon = Daemon::new(None, "");
    let port = crate::support::free_port();
    let relabel = json!([{"target_label": "instance", "replacement": "cart:80"}]);
    let config = json!({
        "global": {"scrape_interval": "1s", "external_labels": {"region": "eu", "prometheus_replica": "a"}},
        "scrape_configs": [{"job_name": "cart", "static_configs": [{"targets": [&exporter[7..]]}], "relabel_configs": relabel}],
        "remote_write": [{"url": format!("http://127.0.0.1:{port}/api/v1/write"), "queue_config": {"batch_send_deadline": "200ms"}}],
    });
    let server = backfilled(&daemon, now() - 120, &config, &[]).await;
    daemon.configure(&format!("history.prometheus.url = '{}'", server.url));
    daemon.http_port = port;
    assert!(daemon.cli(&["check", "--connect"]).contains("ok      history.prometheus"));
    daemon.restart().await;
    let memory = eventually("a baseline from history", async || {
        let services: Json = daemon.api("/services/cart").send().await.ok()?.json().await.ok()?;
        let is_memory = |it: &&Json| it["name"].as_str().is_some_and(|name| name.contains("resident_memory"));
        services[0]["measures"]
            .as_array()?
            .iter()
            .filter(is_memory)
            .find(|it| it["normal"][1].as_f64().is_some_and(|high| high < 3e8))
            .cloned()
    })
    .await;
    assert_eq!(memory["value"], 9e8);
    assert!(daemon.read("log").contains("learned the baselines of 3 services"));
    // The outage in history opened nothing, and the services that are only there are not known.
    assert!(!json!(daemon.events()).to_string().contains("requests"));
    assert!(!daemon.cli(&["services"]).contains("search"));
}
