//! The command line. Results go to stdout; logs and progress go to stderr.

mod audit;
mod backup;
mod check;
mod client;
mod deploy;
mod diagnose;
mod generate;
mod health;
mod history;
mod incident;
mod init;
mod inputs;
mod kpi;
mod memory;
mod normalize;
mod output;
mod pause;
mod playback;
mod reference;
mod rehearse;
mod replay;
mod run;
mod score;
mod services;
mod silence;
mod status;
mod watch;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, CommandFactory, Parser, Subcommand};

use crate::settings::{BadSettings, DaemonLocation, Settings, Sources};

/// Turns telemetry into a few incidents, fixes those it may, proves each fix, and signs the record.
///
/// Exits 0 on success, 1 when the thing checked is wrong, and 2 for bad usage or settings.
#[derive(Parser)]
#[command(name = "sentinel", version, max_term_width = 110)]
struct Cli {
    #[command(flatten)]
    options: Options,
    #[command(subcommand)]
    command: Command,
}

#[derive(Args)]
#[command(next_help_heading = "Common options")]
struct Options {
    /// The settings [default: /etc/sentinel/sentinel.toml, if it exists]
    #[arg(long, global = true, env = "SENTINEL_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// Where the database and keys are [default: data_dir in the settings, or your state directory]
    #[arg(long, global = true, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// The daemon's admin address, for the commands that talk to it [default: the one that it wrote in the data
    /// directory]
    #[arg(long, global = true, value_name = "URL")]
    url: Option<String>,
    /// The token for that address [default: admin.token in the data directory]
    #[arg(long, global = true, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Print results as JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Run the daemon. It needs no settings
    ///
    /// SIGHUP makes it read its settings again; if they have a mistake, the old ones stay. SIGTERM or Ctrl-C stops it.
    Run(run::Arguments),
    /// Write starter settings. It never overwrites a file
    Init(init::Arguments),
    /// Report every mistake in the settings
    Check(check::Arguments),
    /// Print the Signals of files, redacted, one JSON object a line
    Normalize(inputs::Inputs),
    /// Show the incidents that files would have opened. It changes nothing
    Replay(replay::Arguments),
    /// Rank the root causes of trouble in files
    Diagnose(diagnose::Arguments),
    /// Score diagnosis and detection on a folder of labelled cases, and say why each miss was missed
    Score(score::Arguments),
    /// Run scenario files through the whole loop on a virtual clock, and check their expectations
    Rehearse(rehearse::Arguments),
    /// Show whether data is arriving, where each rule stands, and what is waiting
    Status,
    /// Show each service's requests, versions, instances and dependencies
    Services {
        /// Also show this one's measures, and why each does or does not fire
        service: Option<String>,
    },
    /// Exit 0 if the daemon is ready. It needs no token
    Health,
    /// Compute time to recovery, noise reduction and other figures from the audit log
    Kpi(kpi::Arguments),
    /// Copy the database, keys and state to a new folder, with the daemon running or stopped
    Backup(backup::Arguments),
    /// Follow the running daemon's decisions
    Watch(watch::Arguments),
    /// List, show, inject and answer incidents
    #[command(subcommand)]
    Incident(incident::Command),
    /// Announce a deploy, or wait for the verdict on one
    #[command(subcommand)]
    Deploy(deploy::Command),
    /// List silences, add one with --for or --until, or end one with --remove
    Silence(silence::Arguments),
    /// List, search and forget what is remembered of past incidents
    Memory(memory::Arguments),
    /// Start no new action until `resume`; detection and escalation go on
    Pause(client::Signed),
    /// Allow actions again, and take up the incidents that the pause held back
    Resume(client::Signed),
    /// Verify, export and prove the signed log of decisions
    #[command(subcommand)]
    Audit(audit::Command),
    /// Write man pages, shell completions, the reference pages, the OpenAPI description or the Events' JSON Schema
    Generate(generate::Arguments),
}

impl Command {
    /// Someone who names a daemon on another machine could take these commands' results for that daemon's.
    fn reads_only_local_data(&self) -> bool {
        match self {
            Command::Audit(command) => !matches!(command, audit::Command::RotateKey(_)),
            other => matches!(other, Command::Kpi(_) | Command::Backup(_)),
        }
    }
}

/// The command was given something that it cannot work with.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct BadUsage(String);

/// The thing checked is not known to be right, or to be wrong.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Undecided(String);

impl Options {
    fn sources(&self) -> Sources {
        let mut sources = Sources::of_this_process(self.config.clone());
        sources.flags.extend(self.data_dir.iter().map(|dir| ("data_dir", dir.display().to_string())));
        sources
    }

    fn settings(&self) -> Result<Settings> {
        Ok(Settings::load(&self.sources())?)
    }

    fn daemon_location(&self) -> Result<DaemonLocation> {
        Ok(DaemonLocation::load(&self.sources())?)
    }
}

fn block_on<T>(future: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build()?;
    runtime.block_on(future)
}

/// Runs the command that the process was started with.
pub fn main() -> ExitCode {
    let Cli { options, command } = Cli::parse();
    crate::clients::http::install_tls_provider();
    if options.url.is_some() && command.reads_only_local_data() {
        eprintln!("sentinel: --url is not used: this command reads the data directory on this machine");
    }
    let outcome = match command {
        Command::Run(arguments) => run::run(&options, arguments),
        Command::Init(arguments) => init::run(&options, arguments),
        Command::Check(arguments) => check::run(&options, arguments),
        Command::Normalize(inputs) => normalize::run(&options, &inputs),
        Command::Replay(arguments) => replay::run(&options, &arguments),
        Command::Deploy(command) => block_on(deploy::run(&options, command)),
        Command::Diagnose(arguments) => diagnose::run(&options, arguments),
        Command::Score(arguments) => score::run(&options, arguments),
        Command::Rehearse(arguments) => rehearse::run(&options, arguments),
        Command::Status => block_on(status::run(&options)),
        Command::Services { service } => block_on(services::run(&options, service)),
        Command::Health => block_on(health::run(&options)),
        Command::Kpi(arguments) => kpi::run(&options, arguments),
        Command::Backup(arguments) => backup::run(&options, arguments),
        Command::Silence(arguments) => block_on(silence::run(&options, arguments)),
        Command::Memory(arguments) => block_on(memory::run(&options, arguments)),
        Command::Watch(arguments) => block_on(watch::run(&options, arguments)),
        Command::Incident(command) => block_on(incident::run(&options, command)),
        Command::Pause(signed) => block_on(pause::run(&options, true, &signed)),
        Command::Resume(signed) => block_on(pause::run(&options, false, &signed)),
        Command::Generate(arguments) => generate::run(arguments, Cli::command()),
        Command::Audit(command) => audit::run(&options, command),
    };
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    // As when piped into `head`.
    if error
        .root_cause()
        .downcast_ref::<std::io::Error>()
        .is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe)
    {
        return ExitCode::SUCCESS;
    }
    eprintln!("sentinel: {error:#}");
    if error.is::<Undecided>() {
        return ExitCode::from(3);
    }
    ExitCode::from(if error.is::<BadSettings>() || error.is::<BadUsage>() { 2 } else { 1 })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn help_explains_every_command_and_argument() {
        Cli::command().debug_assert();
        let mut commands = vec![Cli::command()];
        while let Some(command) = commands.pop() {
            let name = command.get_name();
            assert!(command.get_about().is_some(), "{name}");
            for argument in command.get_arguments() {
                assert!(argument.get_help().is_some(), "{name} {}", argument.get_id());
            }
            commands.extend(command.get_subcommands().cloned());
        }
    }
}
