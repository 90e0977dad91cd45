//! The `INPUT…` arguments that several commands share.

use std::time::Duration;

use anyhow::{Result, ensure};
use tokio_util::sync::CancellationToken;

use super::history::HistoryArguments;
use super::{BadUsage, output};
use crate::clock;
use crate::domain::counted;
use crate::ingest::history::HistorySink;
use crate::ingest::input::{Input, InputReader, Merge};
use crate::settings::Settings;
use crate::signal::{Batch, Kind, Zone};
use crate::store::files;

const MAX_COMPLAINTS: usize = 20;

#[derive(clap::Args)]
pub struct Inputs {
    /// [FORMAT:]PATH, or - for stdin; gzip is read too
    ///
    /// Formats: otlp (the default for .json and .jsonl), log (the default otherwise), signal, github.EVENT,
    /// gitlab, slack, teams, transcript, alertmanager, kubernetes, prometheus.
    #[arg(required_unless_present = "prometheus", value_name = "INPUT")]
    pub inputs: Vec<Input>,
    /// The service of input that does not name one
    #[arg(long, value_name = "NAME", default_value = "", hide_default_value = true)]
    service: String,
    /// The time zone of log lines that name none, such as Europe/Berlin [default: UTC]
    #[arg(long, value_name = "ZONE")]
    timezone: Option<Zone>,
    #[command(flatten)]
    pub history: HistoryArguments,
}

/// How many parts of the input could not be read. The rest was.
#[must_use]
pub struct Unread(usize);

impl Unread {
    pub fn into_result(self) -> Result<()> {
        ensure!(self.0 == 0, "{} of the input could not be read", counted(self.0 as u64, "part"));
        Ok(())
    }
}

/// With the daemon's key, tokens match those in its log. Nothing is created here.
pub fn redactor(settings: &Settings) -> Result<std::sync::Arc<crate::signal::Redactor>> {
    let daemons_key = files::read_text(&settings.data_dir.join(files::REDACTION_KEY)).unwrap_or_default();
    settings.redactor(settings.redact.key.as_ref().map_or(daemons_key.trim(), |key| key.expose()), &[])
}

impl Inputs {
    pub fn of(inputs: Vec<Input>) -> Inputs {
        Inputs { inputs, service: String::new(), timezone: None, history: HistoryArguments::default() }
    }

    /// Gives every batch, in order of time.
    pub fn in_order(
        &self,
        settings: &Settings,
        show_progress: bool,
        each: &mut dyn FnMut(&Batch) -> Result<()>,
    ) -> Result<Unread> {
        // History comes in order already, and may be too much to sort.
        if self.inputs.is_empty() {
            return self.read(settings, show_progress, each);
        }
        // A span is exported when it ends.
        let mut merge = Merge::new(|batch, record| match (batch.kind, record.value) {
            (Kind::Span, Some(millis)) => record.time + Duration::try_from_secs_f64(millis / 1e3).unwrap_or_default(),
            _ => record.time,
        });
        let mut signals = 0;
        let unread =
            self.read(settings, show_progress, &mut |batch| merge.add(batch).map(|()| signals += batch.len as u64))?;
        let progress =
            if show_progress { output::progress("Detecting", signals) } else { indicatif::ProgressBar::hidden() };
        merge.finish(&mut |batch| {
            progress.inc(batch.len as u64);
            each(batch)
        })?;
        Ok(unread)
    }

    /// Gives every batch, input by input.
    pub fn read(
        &self,
        settings: &Settings,
        show_progress: bool,
        each: &mut dyn FnMut(&Batch) -> Result<()>,
    ) -> Result<Unread> {
        let mut total_bytes = 0;
        for path in self.inputs.iter().map(|input| &input.path).filter(|path| **path != *"-") {
            total_bytes +=
                path.metadata().map_err(|error| BadUsage(format!("cannot read {}: {error}", path.display())))?.len();
        }
        let redactor = redactor(settings)?;
        if let Some(query) = self.history.query(settings)? {
            let progress = output::progress("Reading history", query.seconds());
            let reader = HistorySink {
                redactor: &redactor,
                service: &self.service,
                progress: &|seconds| progress.inc(seconds),
                each,
            };
            query.read(tokio::runtime::Runtime::new()?.handle(), &CancellationToken::new(), reader)?;
        }
        let progress =
            if show_progress { output::progress("Reading", total_bytes) } else { indicatif::ProgressBar::hidden() };
        let mut unread = 0;
        let mut reading = InputReader {
            redactor: &redactor,
            repositories: crate::ingest::repositories(&settings.service),
            service: &self.service,
            zone: &self.timezone.clone().unwrap_or_default(),
            known_services: settings.service.keys().cloned().collect(),
            now: clock::now(),
            progress: &|bytes| progress.inc(bytes),
            complain: &mut |problem| {
                unread += 1;
                if unread <= MAX_COMPLAINTS {
                    progress.suspend(|| eprintln!("sentinel: {}", crate::report::printable(&problem)));
                }
            },
            each,
        };
        // Chat goes last, so that it can be linked to the services that the rest names.
        let (chat, rest): (Vec<_>, Vec<_>) = self.inputs.iter().partition(|input| input.is_chat());
        rest.into_iter().chain(chat).try_for_each(|input| reading.read(input))?;
        Ok(Unread(unread))
    }
}
