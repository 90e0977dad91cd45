//! Files as `normalize`, `replay` and `diagnose` take them: `[FORMAT:]PATH`, gzip allowed.

mod merge;

use std::collections::BTreeSet;
use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Context, Result, anyhow, bail, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use serde_json::Value as Json;

use super::formats::documents::{Documents, MAX_DOCUMENT_BYTES};
use super::formats::logs::{LogReader, quote_non_finite};
use super::formats::{
    alertmanager, github, gitlab, kubernetes, mentions, otlp, prometheus, slack, slack_export, surrogates, teams,
    transcript,
};
use super::{Repositories, injected};
use crate::domain::did_you_mean;
use crate::signal::{Batch, Batcher, Kind, Redactor, Signal, Time, UNKNOWN_SERVICE, Words, Zone, words};
pub use merge::Merge;

words!(Format {
    #[default]
    Log = "log",
    Otlp = "otlp",
    Signal = "signal",
    Github = "github",
    Gitlab = "gitlab",
    Slack = "slack",
    Teams = "teams",
    Transcript = "transcript",
    Alertmanager = "alertmanager",
    Kubernetes = "kubernetes",
    Prometheus = "prometheus",
});

/// Chat is linked to services a whole export at a time, up to this many messages.
const CHAT_CHUNK: usize = 50_000;

#[derive(Debug, Clone)]
pub struct Input {
    format: Format,
    /// GitHub's event.
    event: String,
    pub path: PathBuf,
}

impl FromStr for Input {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Input> {
        let named =
            text.split_once(':').filter(|(format, _)| !format.contains('/') && !std::path::Path::new(text).exists());
        let Some((format, path)) = named else {
            let name = text.to_lowercase();
            let is_json = [".json", ".jsonl"].iter().any(|ending| name.trim_end_matches(".gz").ends_with(ending));
            return Ok(Input {
                format: if is_json { Format::Otlp } else { Format::Log },
                event: String::new(),
                path: text.into(),
            });
        };
        let (format, event) = format.split_once('.').unwrap_or((format, ""));
        let format = format.parse::<Format>().map_err(|error| {
            let hint = did_you_mean(format, Format::ALL.iter().map(|known| known.as_str()));
            anyhow!("{error:#}{hint}")
        })?;
        if (format == Format::Github) == event.is_empty() {
            bail!("GitHub, and GitHub alone, takes its event after a dot, as in github.push:FILE");
        }
        Ok(Input { format, event: event.to_lowercase(), path: path.into() })
    }
}

impl Input {
    pub fn is_chat(&self) -> bool {
        matches!(self.format, Format::Slack | Format::Teams | Format::Transcript)
    }

    fn open<'p>(&self, progress: &'p dyn Fn(u64)) -> io::Result<Box<dyn BufRead + 'p>> {
        struct Counted<'p>(Box<dyn Read>, &'p dyn Fn(u64));
        impl Read for Counted<'_> {
            fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
                self.0.read(buffer).inspect(|length| self.1(*length as u64))
            }
        }
        let source: Box<dyn Read> =
            if self.path == *"-" { Box::new(io::stdin()) } else { Box::new(File::open(&self.path)?) };
        let mut plain = BufReader::with_capacity(256 << 10, Counted(source, progress));
        let bytes: Box<dyn Read> = if plain.fill_buf()?.starts_with(&[0x1f, 0x8b]) {
            Box::new(flate2::bufread::MultiGzDecoder::new(plain))
        } else {
            Box::new(plain)
        };
        let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes);
        Ok(Box::new(BufReader::with_capacity(256 << 10, text)))
    }
}

/// Up to the third byte that is no space. One read may bring less than that.
fn read_start(source: &mut impl BufRead) -> io::Result<Vec<u8>> {
    let mut start = Vec::new();
    let mut printing = 0;
    for byte in source.bytes().take(4096) {
        let byte = byte?;
        start.push(byte);
        printing += usize::from(!byte.is_ascii_whitespace());
        if printing == 3 {
            break;
        }
    }
    Ok(start)
}

/// As a log store exports them. A line of text may begin with a bracket, but hardly with `[{"`.
fn begins_array_of_records(start: &[u8]) -> bool {
    start.iter().filter(|byte| !byte.is_ascii_whitespace()).take(3).eq(br#"[{""#)
}

/// Reads inputs into redacted batches.
pub struct InputReader<'a> {
    pub redactor: &'a Redactor,
    pub repositories: Repositories,
    /// For input that does not name itself.
    pub service: &'a str,
    /// For log lines whose times name none.
    pub zone: &'a Zone,
    /// Declared, or met so far.
    pub known_services: BTreeSet<String>,
    pub now: Time,
    /// Told of the bytes read.
    pub progress: &'a dyn Fn(u64),
    /// Told of each part that cannot be read. The rest goes on.
    pub complain: &'a mut dyn FnMut(String),
    pub each: &'a mut dyn FnMut(&Batch) -> Result<()>,
}

impl<'a> InputReader<'a> {
    pub fn read(&mut self, input: &Input) -> Result<()> {
        let is_archive =
            input.path.is_dir() || input.path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("zip"));
        let outcome = match input.format {
            Format::Slack if is_archive => self.slack_export(input),
            Format::Log => self.log(input),
            Format::Transcript | Format::Prometheus => self.text(input),
            _ => {
                input.open(self.progress).map_err(anyhow::Error::from).and_then(|source| self.documents(input, source))
            }
        };
        outcome.with_context(|| format!("cannot read {}", input.path.display()))
    }

    fn problem(&mut self, input: &Input, problem: impl Display) {
        let problem = format!("{problem:#}");
        (self.complain)(format!("{}: {}", input.path.display(), self.redactor.text(&problem)));
    }

    fn log_reader(&self) -> LogReader {
        LogReader::new("log", "").or_service(self.service).in_zone(&self.zone.0)
    }

    fn batcher(&self) -> Batcher<'a> {
        Batcher::new(self.redactor, self.now, Batcher::DEFAULT_MESSAGE_BYTES)
    }

    fn give(&mut self, batcher: Batcher) -> Result<()> {
        for sealed in batcher.finish() {
            if self.known_services.len() < 10_000 && !self.known_services.contains(&*sealed.service) {
                self.known_services.insert(sealed.service.to_string());
            }
            (self.each)(&Batch::read(&sealed.bytes)?)?;
        }
        Ok(())
    }

    /// In their own order, which one Batcher for several services would not keep.
    fn give_signals(&mut self, mut signals: Vec<Signal>) -> Result<()> {
        if signals.first().is_some_and(|signal| signal.kind == Kind::Chat) {
            mentions::link(&mut signals, &self.known_services);
        }
        for signal in signals.iter_mut().filter(|signal| signal.service.is_empty() || signal.service == UNKNOWN_SERVICE)
        {
            signal.service = self.service.into();
        }
        for run in signals.chunk_by(|a, b| {
            (a.kind, &a.service, &a.source) == (b.kind, &b.service, &b.source) && a.place() == b.place()
        }) {
            let mut batcher = self.batcher();
            batcher.begin(run[0].kind, &run[0].source, &run[0].service, &run[0].place(), &[]);
            for signal in run {
                signal.with_record(|record, attributes| batcher.push(record, attributes));
            }
            self.give(batcher)?;
        }
        Ok(())
    }

    fn log(&mut self, input: &Input) -> Result<()> {
        let mut source = input.open(self.progress)?;
        let start = read_start(&mut source)?;
        let mut source = start.as_slice().chain(source);
        if begins_array_of_records(&start) {
            return self.documents(input, source);
        }
        let mut reader = self.log_reader();
        let mut last_time = Time::UNSET;
        loop {
            let chunk = source.fill_buf().map(|chunk| chunk.to_vec());
            let mut signals = Vec::new();
            match &chunk {
                Ok(chunk) if !chunk.is_empty() => reader.feed(chunk, self.now, &mut signals),
                _ => reader.finish(self.now, &mut signals),
            }
            // A line with no time was written just after the one before it.
            for signal in &mut signals {
                if signal.time.is_unset() {
                    signal.time = last_time;
                }
                last_time = signal.time;
            }
            self.give_signals(signals)?;
            match chunk?.len() {
                0 => return Ok(()),
                length => source.consume(length),
            }
        }
    }

    fn text(&mut self, input: &Input) -> Result<()> {
        let mut bytes = Vec::new();
        input.open(self.progress)?.take(MAX_DOCUMENT_BYTES as u64 + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() <= MAX_DOCUMENT_BYTES, "it is larger than {MAX_DOCUMENT_BYTES} bytes");
        let text = String::from_utf8_lossy(&bytes);
        if input.format == Format::Prometheus {
            let (signals, bad_lines) = prometheus::signals(&text, self.service);
            for bad_line in bad_lines {
                self.problem(input, bad_line);
            }
            return self.give_signals(signals);
        }
        match transcript::signals(&text, self.now) {
            Ok(signals) => self.give_signals(signals)?,
            Err(error) => self.problem(input, error),
        }
        Ok(())
    }

    fn slack_export(&mut self, input: &Input) -> Result<()> {
        let mut signals = Vec::new();
        let mut given = Ok(());
        let read = slack_export::read(&input.path, &mut |message| match message {
            Err(error) => self.problem(input, error),
            Ok(signal) if given.is_ok() => {
                signals.push(signal);
                if signals.len() == CHAT_CHUNK {
                    given = self.give_signals(std::mem::take(&mut signals));
                }
            }
            Ok(_) => {}
        });
        given?;
        self.give_signals(signals)?;
        Ok(read?)
    }

    fn documents(&mut self, input: &Input, source: impl BufRead) -> Result<()> {
        let mut documents = Documents::new(source);
        while let Some(document) = documents.read()? {
            let problem = match document.bytes {
                None => format!("it is larger than {MAX_DOCUMENT_BYTES} bytes"),
                Some(bytes) if input.format == Format::Otlp => match self.otlp(&bytes) {
                    Ok((batcher, rejected)) => {
                        self.give(batcher)?;
                        let Some(reason) = rejected else { continue };
                        reason
                    }
                    Err(error @ otlp::Error::Foreign) => format!("{error}; name its format, as in log:FILE"),
                    Err(error) => error.to_string(),
                },
                Some(bytes) => match self.signals_in(input, &bytes) {
                    Ok(signals) => {
                        self.give_signals(signals)?;
                        continue;
                    }
                    Err(error) => format!("{error:#}"),
                },
            };
            self.problem(input, format!("the document at line {}: {problem}", document.line));
        }
        Ok(())
    }

    /// With what is wrong with the records that were left out, if any were.
    fn otlp(&self, bytes: &[u8]) -> Result<(Batcher<'a>, Option<String>), otlp::Error> {
        let mut batcher = self.batcher();
        let mut reader = otlp::Reader::new(&mut batcher, self.service, MAX_DOCUMENT_BYTES * 2);
        reader.json(bytes)?;
        let rejected = reader.rejected.reason();
        Ok((batcher, rejected))
    }

    fn signals_in(&self, input: &Input, bytes: &[u8]) -> Result<Vec<Signal>> {
        let text = String::from_utf8_lossy(bytes);
        let document: Json = serde_json::from_str(&surrogates::mend(&quote_non_finite(&text))).context("not JSON")?;
        match &document {
            Json::Array(items) if !input.is_chat() => {
                let mut signals = Vec::new();
                for (index, item) in items.iter().enumerate() {
                    let of_item = self.signals_of(input, item);
                    signals.extend(of_item.with_context(|| format!("item {} of its array", index + 1))?);
                }
                Ok(signals)
            }
            _ => self.signals_of(input, &document),
        }
    }

    fn signals_of(&self, input: &Input, document: &Json) -> Result<Vec<Signal>> {
        Ok(match input.format {
            Format::Log => vec![self.log_reader().read_json(document.clone(), self.now)],
            Format::Github => github::signals(&input.event, document, &[], &self.repositories)?,
            Format::Gitlab => gitlab::signals(document, &self.repositories)?,
            Format::Slack => slack::signals(document)?,
            Format::Teams => teams::signals(document)?,
            Format::Alertmanager => alertmanager::signals(document)?,
            Format::Kubernetes => kubernetes::signals(document)?,
            _ => vec![injected::read(document.to_string().as_bytes(), self.service, self.redactor)?],
        })
    }
}
