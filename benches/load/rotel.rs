//! rotel, forwarding to a sink that counts records. `ROTEL` names its program.

use std::io::Read;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use axum::body::Bytes;
use axum::extract::DefaultBodyLimit;
use flate2::read::GzDecoder;
use prost::encoding::{DecodeContext, decode_key, decode_varint, skip_field};

use crate::RUN;
use crate::measures::{Run, cpu_seconds, megabytes};
use crate::requests::{Kind, Load};
use crate::sending::{Transport, flood};
use crate::support::{Process, eventually, free_port, serve, wait_for_port};

/// How many messages lie at the end of this path. Each step is the field numbers that lead on.
fn count(mut message: &[u8], path: &[&[u32]]) -> u64 {
    let Some((wanted, deeper)) = path.split_first() else { return 1 };
    let mut found = 0;
    while !message.is_empty() {
        let (number, wire_type) = decode_key(&mut message).unwrap();
        if wanted.contains(&number) {
            let length = decode_varint(&mut message).unwrap() as usize;
            found += count(message.split_off(..length).unwrap(), deeper);
        } else {
            skip_field(wire_type, number, &mut message, DecodeContext::default()).unwrap();
        }
    }
    found
}

/// If it is not to `forward`, it decodes each request and throws it away.
pub async fn run(transport: Transport, load: &Load, forward: bool) -> Run {
    let forwarded = Arc::new(AtomicU64::new(0));
    let path: &[&[u32]] =
        if load.kind == Kind::Metrics { &[&[1], &[2], &[2], &[5, 7, 9], &[1]] } else { &[&[1], &[2], &[2]] };
    let counter = forwarded.clone();
    let take = async move |body: Bytes| {
        // This release gzips what it forwards, whatever its flags say.
        let mut inflated = Vec::new();
        GzDecoder::new(&body[..]).read_to_end(&mut inflated).unwrap();
        counter.fetch_add(count(&inflated, path), Relaxed);
        ([("content-type", "application/x-protobuf")], "")
    };
    let sink = serve(axum::Router::new().fallback(take).layer(DefaultBodyLimit::disable())).await;
    let (scratch, grpc, http) = (tempfile::tempdir().unwrap(), free_port(), free_port());
    let mut command = Command::new(std::env::var("ROTEL").expect("benches/run installs rotel, and sets ROTEL"));
    command
        .args([
            "start",
            "--exporter",
            if forward { "otlp" } else { "blackhole" },
            "--otlp-exporter-protocol",
            "http",
            "--otlp-exporter-compression",
            "none",
        ])
        .args(["--otlp-exporter-endpoint", &sink])
        .args(["--otlp-grpc-endpoint", &format!("127.0.0.1:{grpc}")])
        .args(["--otlp-http-endpoint", &format!("127.0.0.1:{http}")]);
    let process = Some(Process::start(&mut command, &scratch.path().join("log")));
    let port = if transport == Transport::Grpc { grpc } else { http };
    wait_for_port(port).await;
    let (began, cpu_before) = (Instant::now(), cpu_seconds(&process));
    let sent = flood(&format!("http://127.0.0.1:{port}"), transport, load, RUN, None).await;
    eventually("the sink", async || (!forward || forwarded.load(Relaxed) >= sent.records).then_some(())).await;
    Run {
        records: sent.records,
        seconds: began.elapsed().as_secs_f64(),
        own_cpu: cpu_seconds(&process) - cpu_before,
        nats_cpu: 0.0,
        peak_megabytes: megabytes(&process, "VmHWM:"),
        answer_millis: sent.answer_millis,
    }
}
