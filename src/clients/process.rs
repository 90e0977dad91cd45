//! Other programs, each in a process group of its own and with none of the daemon's secrets.

use std::collections::BTreeMap;
use std::io::{PipeWriter, Write};
use std::process::Stdio;

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::{Child, Command};

use crate::domain::Secret;

/// All that a program inherits. The daemon's secrets may be in any other variable.
const INHERITED: [&str; 6] = ["PATH", "HOME", "LANG", "LC_ALL", "TZ", "TMPDIR"];

/// No shell is involved.
pub fn command(argv: &[String], env: &BTreeMap<String, Secret>) -> Result<Command> {
    let (program, arguments) = argv.split_first().context("the command is empty")?;
    let mut command = Command::new(program);
    command.args(arguments).env_clear().envs(INHERITED.iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
    command.envs(env.iter().map(|(name, value)| (name, value.expose()))).process_group(0);
    Ok(command)
}

/// Ends the group `$1` if its input ends without a line, which is when Sentinel has died. It is no copy of Sentinel,
/// so that what kills that by name leaves it alone.
const GUARD: &str = r#"read -r _ || { kill -s TERM -- "-$1"; sleep 0.5; kill -s KILL -- "-$1"; }"#;

/// Kills the group when dropped, as when Sentinel stops before the program does, and even if Sentinel is killed.
pub struct ProcessGroup {
    id: Option<Pid>,
    guard: Option<PipeWriter>,
}

/// An image with no shell has none, but there Sentinel is process 1, and takes all others with it.
fn start_guard(group: Pid) -> Result<PipeWriter> {
    let (reader, writer) = std::io::pipe()?;
    let argv = ["/bin/sh", "-c", GUARD, "guard", &group.to_string()].map(String::from);
    command(&argv, &BTreeMap::new())?.stdin(reader).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
    Ok(writer)
}

impl ProcessGroup {
    pub fn of(child: &Child) -> ProcessGroup {
        let id = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
        let guard = id.map(start_guard).transpose();
        let guard = guard.inspect_err(|error| tracing::debug!("a program runs unguarded: {error:#}"));
        ProcessGroup { id, guard: guard.ok().flatten() }
    }

    pub fn signal(&self, signal: Signal) {
        if let Some(group) = self.id {
            // A group that has gone already is what we wanted.
            let _ = kill_process_group(group, signal);
        }
    }

    /// Lets whatever is left of it run on.
    pub fn release(mut self) {
        self.id = None;
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
        if let Some(mut guard) = self.guard.take() {
            // A guard that has gone already needs no dismissal.
            let _ = guard.write_all(b"\n");
        }
    }
}
