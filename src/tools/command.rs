//! Runs a command to its end or its time-out, and keeps the start of its output.

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::Signal;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::Receiver;
use tokio::process::Command;
use tokio::time::timeout;

use super::{READ_OUTPUT_BYTES, timed_out};
use crate::clients::process::ProcessGroup;
use crate::domain::{Problems, ToolResult};

/// Between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(1);
/// A daemon that the tool started may hold its output open for ever.
const LAST_OUTPUT: Duration = Duration::from_millis(100);

pub struct Ended {
    pub result: ToolResult,
    /// It was killed, perhaps after it had its effect.
    pub has_timed_out: bool,
}

pub fn check_program(argv: &[String], key: &str, problems: &mut Problems) {
    let program = argv.first().map_or("", String::as_str);
    problems.require(!program.is_empty(), key, "must name a program");
    problems.require(!program.contains('{'), key, "the program itself cannot be a placeholder");
}

pub async fn run(mut command: Command, limit: Duration) -> Result<Ended> {
    let (reader, writer) = std::io::pipe()?;
    let spawned = command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer).spawn();
    let mut child = spawned.with_context(|| format!("cannot start {}", command.as_std().get_program().display()))?;
    // It holds the pipe's other end, which would keep the output from ever ending.
    drop(command);
    let group = ProcessGroup::of(&child);
    let mut pipe = Receiver::from_owned_fd(reader.into())?;
    let mut output = Vec::new();
    let status = {
        let mut reading = std::pin::pin!(futures_util::FutureExt::fuse(async {
            (&mut pipe).take(READ_OUTPUT_BYTES as u64).read_to_end(&mut output).await?;
            tokio::io::copy(&mut pipe, &mut tokio::io::sink()).await
        }));
        let mut waiting = std::pin::pin!(timeout(limit, child.wait()));
        tokio::select! {
            _ = &mut reading => waiting.await,
            status = &mut waiting => {
                let _ = timeout(LAST_OUTPUT, reading).await;
                status
            }
        }
    };
    let has_timed_out = status.is_err();
    let (ok, detail) = match status {
        Ok(status) => {
            group.release();
            status.map(|status| (status.success(), status.to_string()))?
        }
        Err(_) => {
            group.signal(Signal::TERM);
            let _ = timeout(GRACE, child.wait()).await;
            (false, timed_out(limit).detail)
        }
    };
    Ok(Ended { result: ToolResult::new(ok, detail, String::from_utf8_lossy(&output).into()), has_timed_out })
}
