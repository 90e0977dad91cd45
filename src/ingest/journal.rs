//! Follows the systemd journal through `journalctl`, from a stored cursor.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use serde::Deserialize;
use tokio::io::AsyncReadExt;
use tokio::process::Command;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::Door;
use super::formats::logs::LogReader;
use crate::clock;
use crate::signal::{Place, Signal, Time};
use crate::store::files;

const QUIET: Duration = Duration::from_millis(500);
const SAVE_EVERY: Duration = Duration::from_secs(1);
const RESTART_AFTER: Duration = Duration::from_secs(5);
const CURSOR_KEY: &[u8] = b"\"__CURSOR\":\"";
/// Enough of the latest output to hold the cursor of the last entry that was given out.
const KEEP_BYTES: usize = 2 << 20;

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct JournalSettings {
    /// By default, all.
    units: Vec<String>,
    /// By default each entry is named after its unit.
    service: String,
    environment: String,
    cluster: String,
    namespace: String,
    /// Another journal than this host's.
    directory: Option<PathBuf>,
}

pub struct Journal {
    name: String,
    settings: JournalSettings,
    state_path: PathBuf,
    cursor: Option<String>,
    saved: Option<String>,
    saved_at: Instant,
}

impl Journal {
    pub fn open(name: &str, settings: &JournalSettings, data_dir: &Path) -> Result<Journal> {
        let state_path = data_dir.join(format!("journal-{name}.state"));
        let cursor: Option<String> = files::load_state(&state_path, |damage| tracing::error!("{damage}"))?.flatten();
        Ok(Journal {
            name: name.into(),
            settings: settings.clone(),
            state_path,
            saved: cursor.clone(),
            cursor,
            saved_at: Instant::now(),
        })
    }

    pub async fn follow(mut self, door: Arc<Door>, stop: CancellationToken) {
        let since = clock::now();
        while !stop.is_cancelled() && door.until_open(&stop).await {
            let ended = self.read(since, &door, &stop).await;
            if let Err(error) = self.save().and(ended) {
                tracing::warn!("journal.{}: {error:#}", self.name);
                stop.run_until_cancelled(sleep(RESTART_AFTER)).await;
            }
        }
    }

    fn save(&mut self) -> Result<()> {
        if self.saved != self.cursor {
            tokio::task::block_in_place(|| files::save_state(&self.state_path, &self.cursor))?;
            self.saved = self.cursor.clone();
            self.saved_at = Instant::now();
        }
        Ok(())
    }

    async fn read(&mut self, since: Time, door: &Door, stop: &CancellationToken) -> Result<()> {
        let JournalSettings { units, service, environment, cluster, namespace, directory } = self.settings.clone();
        let place = Place { environment, cluster, namespace };
        let start = self
            .cursor
            .as_ref()
            .map_or(format!("--since=@{}", since.secs()), |cursor| format!("--after-cursor={cursor}"));
        let mut child = Command::new("journalctl")
            .args(["--follow", "--no-tail", "--all", "--quiet", "--output=json", &start])
            .args(units.iter().map(|unit| format!("--unit={unit}")))
            .args(directory.iter().map(|directory| format!("--directory={}", directory.display())))
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .context("cannot start journalctl")?;
        let mut output = child.stdout.take().context("journalctl has no output")?;
        let mut reader = LogReader::new("journal", &service);
        let mut recent = Vec::new();
        let mut signals = Vec::new();
        loop {
            let known = recent.len();
            recent.reserve(256 << 10);
            match stop.run_until_cancelled(timeout(QUIET, output.read_buf(&mut recent))).await {
                None => return Ok(()),
                Some(Err(_)) => reader.flush_record(&mut signals),
                Some(Ok(Ok(0))) => bail!("journalctl ended with {}", child.wait().await?),
                Some(Ok(read)) => {
                    read?;
                    reader.feed(&recent[known..], clock::now(), &mut signals);
                }
            }
            signals.retain(|signal| !is_our_own(signal, std::process::id()));
            for signal in &mut signals {
                signal.locate(&place);
            }
            if !door.store_patiently(&door.seal(&std::mem::take(&mut signals)), stop).await {
                return Ok(());
            }
            let given_out = recent.len().saturating_sub(reader.held_bytes() as usize);
            self.cursor = last_cursor(&recent[..given_out]).or(self.cursor.take());
            recent.drain(..given_out.max(recent.len().saturating_sub(KEEP_BYTES)));
            if self.saved_at.elapsed() >= SAVE_EVERY {
                self.save()?;
            }
        }
    }
}

/// Sentinel's log quotes the errors that it reports, and would fire the same rules again.
/// In a container Sentinel may be process 1, which in the host's journal is systemd.
fn is_our_own(signal: &Signal, our_pid: u32) -> bool {
    let pid = signal.attributes.get("process.pid").map(|pid| pid.to_string());
    our_pid != 1 && pid.is_some_and(|pid| pid.trim_matches('"') == our_pid.to_string())
}

fn last_cursor(output: &[u8]) -> Option<String> {
    let rest = &output[memchr::memmem::rfind(output, CURSOR_KEY)? + CURSOR_KEY.len()..];
    String::from_utf8(rest[..memchr::memchr(b'"', rest)?].into()).ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::signal::Kind;

    #[test]
    fn systemds_entries_are_never_taken_for_our_own() {
        let from = |pid: &str| Signal::new(Kind::Log, "journal").attribute("process.pid", pid);
        assert!(is_our_own(&from("42"), 42) && !is_our_own(&from("43"), 42) && !is_our_own(&from("1"), 1));
    }
}
