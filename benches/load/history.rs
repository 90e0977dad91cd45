//! `replay --prometheus` on a week of 10,000 series in a real Prometheus.

use std::process::Command;
use std::time::Instant;

use prost::encoding::{bytes, double, int64, string};

use crate::measures::megabytes_while_alive;
use crate::support::{Daemon, Process, eventually, free_port, http, pause};

const JOBS: usize = 50;
const SERIES_A_JOB: usize = 200;
const MINUTES: i64 = 7 * 24 * 60;
/// Prometheus refuses what is an hour older than its newest sample.
const MINUTES_A_REQUEST: i64 = 30;

/// Half are counters and half gauges, and all vary.
fn write_request(job: usize, first_minute: i64, random: &mut fastrand::Rng) -> Vec<u8> {
    let mut request = Vec::new();
    for number in 0..SERIES_A_JOB {
        let is_a_counter = number % 2 == 0;
        let name = format!("app_thing_{}{}", number / 20, if is_a_counter { "_total" } else { "" });
        let (mut series, mut field) = (Vec::new(), Vec::new());
        for (key, value) in [("__name__", name), ("job", format!("job-{job}")), ("shard", (number % 20).to_string())] {
            string::encode(1, &key.into(), &mut field);
            string::encode(2, &value, &mut field);
            bytes::encode(1, &std::mem::take(&mut field), &mut series);
        }
        for minute in first_minute..first_minute + MINUTES_A_REQUEST {
            let level = if is_a_counter { minute as f64 * 600.0 } else { 500.0 };
            double::encode(1, &(level + f64::from(random.u8(..50))), &mut field);
            int64::encode(2, &(minute * 60_000), &mut field);
            bytes::encode(2, &field, &mut series);
            field.clear();
        }
        bytes::encode(1, &series, &mut request);
    }
    snap::raw::Encoder::new().compress_vec(&request).unwrap()
}

pub async fn week() {
    let (scratch, address) = (Daemon::new(None, ""), format!("127.0.0.1:{}", free_port()));
    std::fs::write(scratch.path("prometheus.yml"), "{}").unwrap();
    let mut command = Command::new("prometheus");
    command.current_dir(scratch.dir.path()).arg(format!("--web.listen-address={address}"));
    command.args(["--config.file=prometheus.yml", "--storage.tsdb.path=tsdb", "--web.enable-remote-write-receiver"]);
    let _server = Process::start(&mut command, &scratch.path("prometheus.log"));
    let (client, url) = (http(), format!("http://{address}"));
    let is_ready = async || client.get(format!("{url}/-/ready")).send().await.ok()?.error_for_status().ok();
    eventually("Prometheus", is_ready).await;

    let (now, mut random) = (jiff::Timestamp::now().as_second() / 60, fastrand::Rng::with_seed(3));
    for first_minute in (now - MINUTES..now).step_by(MINUTES_A_REQUEST as usize) {
        for job in 0..JOBS {
            let request =
                client.post(format!("{url}/api/v1/write")).body(write_request(job, first_minute, &mut random));
            request.send().await.unwrap().error_for_status().unwrap();
        }
    }

    let mut command = scratch.command(&["replay", "--prometheus", &url, "--since", "7d"]);
    let (began, mut replay, mut peak) = (Instant::now(), Some(Process::start(&mut command, &scratch.path("log"))), 0.0);
    while let Some(so_far) = megabytes_while_alive(&replay, "VmHWM:") {
        peak = so_far;
        pause(100).await;
    }
    let seconds = began.elapsed().as_secs_f64();
    assert!(replay.as_mut().unwrap().wait().await.success(), "{}", scratch.read("log"));
    println!("history: {seconds:.0} s, peak {peak:.0} MB; it said: {}", scratch.read("log").trim_end());
}
