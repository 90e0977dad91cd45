//! The manual's commands, run through a shell as they are written, against a daemon with seven incidents.

use std::io::Write;
use std::process::Command;

use crate::support::{Daemon, telemetry};

const SETTINGS: &str =
    "tool.scale = { targets = '*', command = ['true', '{replicas}'], params.replicas.type = 'integer' }";
/// These run for ever, or need a server or a file that is the reader's own. `cli::reference` still parses them.
const NOT_RUN: [&str; 8] =
    ["sentinel run", "sentinel watch", "deploy wait", "--prometheus", "--model", "slack:", "score", "sentinel init"];
/// No approval is waiting and no action has run. This is what a person is then told.
const REFUSED: [(&str, &str); 3] =
    [("incident approve", "approval"), ("incident deny", "approval"), ("incident rate", "no action to rate")];

fn pages() -> Vec<String> {
    let paths = glob::glob(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/*.md")).unwrap();
    paths.map(|path| std::fs::read_to_string(path.unwrap()).unwrap()).collect()
}

fn blocks<'a>(page: &'a str, fence: &'a str) -> impl Iterator<Item = &'a str> {
    page.split(fence).skip(1).map(|rest| rest.split("```").next().unwrap())
}

fn write_the_readers_files(daemon: &Daemon, pages: &[String]) {
    let write = |name: &str, bytes: &[u8]| std::fs::write(daemon.path(name), bytes).unwrap();
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    writeln!(gzip, "{}", telemetry::gauge("cart", "level", 1.0)).unwrap();
    let otlp = gzip.finish().unwrap();
    let scenario = pages.iter().flat_map(|page| blocks(page, "```toml scenario\n")).next().unwrap();
    for (names, bytes) in [
        (["metrics.jsonl.gz", "traces.jsonl.gz"], &otlp[..]),
        (["app.log", "cart.log"], b"2026-03-02T14:04:00Z ERROR no stock\n"),
        (["oncall.token", "pipeline.token"], daemon.read("data/admin.token").as_bytes()),
    ] {
        names.iter().for_each(|name| write(name, bytes));
    }
    write("new-rules.toml", b"");
    write("disk.toml", scenario.as_bytes());
    write("cluster.json", br#"{"kind":"List","items":[{"apiVersion":"v1","kind":"Node","metadata":{"name":"a"}}]}"#);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_manuals_commands_work_as_they_are_written() {
    let (daemon, pages) = (Daemon::start(None, SETTINGS).await, pages());
    daemon.export(&telemetry::gauge("cart", "level", 1.0)).await;
    for number in 1..=7 {
        daemon.cli(&["incident", "inject", "--service", &format!("service-{number}"), "--summary", "it hangs"]);
    }
    daemon.until(7, "incident.escalated").await;
    write_the_readers_files(&daemon, &pages);

    let (program, mut ran, mut failures) = (daemon.command(&[]).get_program().to_owned(), 0, Vec::new());
    let lines = pages.iter().flat_map(|page| blocks(page, "```sh\n")).flat_map(str::lines);
    for line in lines.filter(|line| line.starts_with("sentinel ") && !NOT_RUN.iter().any(|word| line.contains(word))) {
        let here =
            line.replace("https://sentinel.example.com:8787", &daemon.admin).replace("/var/backups/sentinel/", "");
        let mut shell = Command::new("sh");
        shell.arg("-c").arg(here.replacen("sentinel", "\"$0\"", 1)).arg(&program).current_dir(daemon.dir.path());
        shell
            .env_remove("NATS_URL")
            .env("SENTINEL_CONFIG", daemon.path("new-rules.toml"))
            .env("STATE_DIRECTORY", daemon.path("data"));
        let output = tokio::task::block_in_place(|| shell.output()).unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        let is_right = match REFUSED.iter().find(|(command, _)| line.contains(command)) {
            Some((_, reason)) => output.status.code() == Some(1) && said.contains(reason),
            None => output.status.success(),
        };
        if !is_right {
            failures.push(format!("{line}: {said}"));
        }
        ran += 1;
    }
    assert!(failures.is_empty() && ran >= 30, "{ran} ran: {failures:#?}");
}
