//! `sentinel audit …`

use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde_json::json;

use super::client::{Client, Signed};
use super::{BadUsage, Options, block_on, inputs, output};
use crate::clock;
use crate::settings::Settings;
use crate::store::audit::{Checkpoint, FIRST_KEY, PublicKey};
use crate::store::{Reader, Store, files};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Check every entry against the signatures, and name the first that is wrong
    Verify {
        /// The first public key, from a place that you trust [default: audit.pub in the data directory]
        #[arg(long, value_name = "FILE")]
        key: Option<PathBuf>,
        /// A checkpoint saved earlier. Without one, a cut tail does not show
        #[arg(long, value_name = "FILE")]
        checkpoint: Option<PathBuf>,
    },
    /// Print each entry's exact bytes, one a line
    Export {
        /// The first entry to print
        #[arg(long, default_value_t = 0, value_name = "SEQ")]
        from: u64,
    },
    /// Print the first public key, as a signed-note verifier key
    Key,
    /// Print the newest checkpoint, as a signed note
    Checkpoint,
    /// Print a proof that one entry is in the log, as a C2SP tlog-proof
    Prove {
        /// The entry, counted from 0
        seq: u64,
    },
    /// Sign with a new key from now on; the log records the change
    RotateKey(Signed),
}

pub fn run(options: &Options, command: Command) -> Result<()> {
    let data_dir = options.daemon_location()?.data_dir;
    let print = |json: serde_json::Value, text: &str| {
        if options.json { output::json(&json) } else { output::line(text.trim_end()) }
    };
    match command {
        Command::Verify { key, checkpoint } => verify(options, &data_dir, key, checkpoint),
        Command::Export { from } => export(&Reader::open(&data_dir)?, from),
        Command::Key => {
            let key = files::read_text(&data_dir.join(FIRST_KEY))?;
            print(json!({"key": key.trim()}), &key)
        }
        Command::Checkpoint => {
            let note = Reader::open(&data_dir)?.checkpoint()?;
            let Checkpoint { origin, size, .. } = Checkpoint::parse(&note)?;
            print(json!({"origin": origin, "size": size, "note": note}), &note)
        }
        Command::Prove { seq } => {
            let proof = Reader::open(&data_dir)?.prove(seq)?;
            print(json!(proof), &proof.to_text())
        }
        Command::RotateKey(signed) => {
            let key = rotate_key(options, &data_dir, &signed)?;
            print(json!({"key": key}), &key)
        }
    }
}

fn verify(options: &Options, data_dir: &Path, key: Option<PathBuf>, checkpoint: Option<PathBuf>) -> Result<()> {
    let bad = |path: &Path, error: anyhow::Error| BadUsage(format!("{}: {}", path.display(), error.root_cause()));
    let reader = Reader::open(data_dir)?;
    let key_path = key.unwrap_or_else(|| data_dir.join(FIRST_KEY));
    let key =
        files::read_text(&key_path).and_then(|text| PublicKey::parse(&text)).map_err(|error| bad(&key_path, error))?;
    let note = checkpoint
        .as_ref()
        .map(|path| files::read_text(path).map(|note| (path, note)).map_err(|error| bad(path, error)))
        .transpose()?;
    let saved =
        note.as_ref().map(|(path, note)| Checkpoint::parse(note).map_err(|error| bad(path, error))).transpose()?;
    let progress = output::progress("Verifying", reader.entry_count()?);
    let report =
        reader.verify(&key, saved.as_ref(), &|done| progress.set_position(done)).context("the database is damaged")?;
    drop(progress);
    let entries = report.entries;
    let verdict = match (&report.fault, report.proven) {
        (Some(fault), _) => format!("FAILED at {fault}"),
        (None, None) => format!(
            "ok: {entries} entries are as signed. The tail is unproven: without --checkpoint, a cut tail would not show."
        ),
        (None, Some(proven)) if proven == entries => {
            format!("ok: {entries} entries are as signed, and the saved checkpoint covers them all.")
        }
        (None, Some(proven)) => {
            format!("ok: {entries} entries are as signed, and the saved checkpoint covers the first {proven}.")
        }
    };
    let mut shown = json!(report);
    shown["summary"] = verdict.as_str().into();
    if options.json { output::json(&shown) } else { output::line(verdict) }?;
    if report.ok { Ok(()) } else { bail!("the audit log does not verify") }
}

fn export(reader: &Reader, mut from: u64) -> Result<()> {
    let mut out = BufWriter::new(std::io::stdout().lock());
    loop {
        let entries = reader.entries(from, 1000)?;
        entries.iter().try_for_each(|entry| out.write_all(&entry.body).and_then(|()| out.write_all(b"\n")))?;
        match entries.last() {
            Some(last) => from = last.seq + 1,
            None => return Ok(out.flush()?),
        }
    }
}

/// Through the daemon if it runs, since it is the one writer.
fn rotate_key(options: &Options, data_dir: &Path, signed: &Signed) -> Result<String> {
    if options.url.is_none() && Reader::open(data_dir).is_ok() && !Store::is_in_use(data_dir) {
        let mut store = Store::open(data_dir)?;
        let published = files::read_text_if_present(&data_dir.join(files::PUBLISHED_CHECKPOINT))?;
        if let Some(problem) = published.map(|note| store.conflict_with(&note)).transpose()?.flatten() {
            bail!("the audit log does not follow the last published checkpoint: {problem}");
        }
        // Only a note needs the settings, whose credentials may be there only while the service runs.
        let request = signed.request();
        let settings = if request.note.is_empty() { Settings::default() } else { options.settings()? };
        let request = request.fit_for_log(&*inputs::redactor(&settings)?);
        return store.rotate_key(&request.by, &request.note, clock::now());
    }
    let answer = block_on(async { Client::new(options)?.post("/audit/rotate-key", &signed.request()).await })?;
    answer["key"].as_str().map(String::from).context("the daemon gave no key")
}
