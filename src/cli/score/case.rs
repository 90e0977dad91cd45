//! A labelled case: a folder with a `case.json`, which names its inputs and says what happened.

use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Deserialize;
use xxhash_rust::xxh3::Xxh3;

use crate::cli::inputs::Inputs;
use crate::ingest::input::Input;
use crate::settings::{Settings, Sources};
use crate::signal::{Batch, Place, Time};
use crate::store::files;

const LABEL_FILE: &str = "case.json";
const SETTINGS_FILE: &str = "sentinel.toml";
/// Of folders within the one that is named.
const MAX_DEPTH: usize = 4;

/// Other keys are the user's own notes.
#[derive(Deserialize)]
struct Written {
    #[serde(default)]
    set: String,
    inputs: Vec<String>,
    noticed: Option<Time>,
    root_cause: Option<String>,
    /// Where the trouble was, if the inputs hold several places.
    #[serde(flatten)]
    place: Place,
    windows: Option<Vec<Window>>,
    hours: Option<f64>,
    scored_from: Option<Time>,
}

/// A time in which an incident is right.
#[derive(Deserialize)]
pub struct Window {
    pub service: String,
    pub from: Time,
    pub to: Time,
    /// Unless it is false, the lack of an incident is a miss.
    pub must_catch: Option<bool>,
}

pub enum Label {
    Cause { noticed: Time, root_cause: String, place: Place },
    Faults { windows: Vec<Window>, hours: Option<f64>, scored_from: Time },
}

pub struct Case {
    pub name: String,
    pub set: String,
    pub label: Label,
    folder: PathBuf,
    inputs: Vec<Input>,
}

/// Every case in and under `folder`, in the order of their paths.
pub fn find(folder: &Path) -> Result<Vec<Case>> {
    let mut cases = Vec::new();
    let mut folders = vec![(folder.to_path_buf(), 0)];
    while let Some((next, depth)) = folders.pop() {
        let label_file = next.join(LABEL_FILE);
        if label_file.exists() {
            cases.push(Case::read(&next).with_context(|| label_file.display().to_string())?);
        } else if depth < MAX_DEPTH {
            let entries = fs::read_dir(&next).with_context(|| format!("cannot read {}", next.display()))?;
            folders.extend(entries.flatten().map(|entry| (entry.path(), depth + 1)).filter(|(path, _)| path.is_dir()));
        }
    }
    ensure!(!cases.is_empty(), "there is no {LABEL_FILE} in or under {}", folder.display());
    cases.sort_by(|a, b| a.folder.cmp(&b.folder));
    Ok(cases)
}

impl Case {
    fn read(folder: &Path) -> Result<Case> {
        let text = files::read_text(&folder.join(LABEL_FILE))?;
        let written: Written = serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(&text))?;
        let label = match (written.noticed, written.root_cause, written.windows) {
            (Some(noticed), Some(root_cause), None) => Label::Cause { noticed, root_cause, place: written.place },
            (None, None, Some(mut windows)) => {
                ensure!(windows.iter().all(|window| window.from <= window.to), "a window ends before it begins");
                let scored_from = written.scored_from.unwrap_or_default();
                windows.retain(|window| window.to >= scored_from);
                windows.sort_by_key(|window| window.from);
                Label::Faults { windows, hours: written.hours, scored_from }
            }
            _ => bail!("it needs either `noticed` and `root_cause`, or `windows`"),
        };
        ensure!(!written.inputs.is_empty(), "inputs: must name at least one file");
        let input = |text: &String| {
            let mut input: Input = text.parse().map_err(|error| anyhow!("inputs: {error:#}"))?;
            input.path = folder.join(&input.path);
            Ok(input)
        };
        let inputs = written.inputs.iter().map(input).collect::<Result<_>>()?;
        let name = fs::canonicalize(folder)?.file_name().unwrap_or_default().display().to_string();
        let set = if written.set.is_empty() { "cases".into() } else { written.set };
        Ok(Case { name, set, label, folder: folder.into(), inputs })
    }

    /// Its own settings file goes in place of the one that `sources` has.
    pub fn sources(&self, mut sources: Sources) -> Sources {
        sources.file = Some(self.folder.join(SETTINGS_FILE)).filter(|own| own.exists()).or(sources.file);
        sources
    }

    /// Gives its batches in order of time. With a `cache`, they are parsed only if the inputs or settings have changed.
    pub fn play(
        &self,
        sources: &Sources,
        settings: &Settings,
        cache: Option<&Path>,
        each: &mut dyn FnMut(&Batch),
    ) -> Result<()> {
        let parse = |each: &mut dyn FnMut(&Batch) -> Result<()>| {
            Inputs::of(self.inputs.clone()).in_order(settings, false, each)?.into_result()
        };
        let Some(cache) = cache else {
            return parse(&mut |batch| {
                each(batch);
                Ok(())
            });
        };
        let path = cache.join(format!("{:032x}.batches", self.digest(sources)?));
        if !path.exists() {
            let mut file = BufWriter::new(tempfile::NamedTempFile::new_in(cache)?);
            parse(&mut |batch| {
                file.write_all(&u32::try_from(batch.bytes().len())?.to_le_bytes())?;
                Ok(file.write_all(batch.bytes())?)
            })?;
            file.into_inner().map_err(io::IntoInnerError::into_error)?.persist(&path)?;
        }
        read_cached(&path, each).with_context(|| format!("cannot read {}; remove it", path.display()))
    }

    fn digest(&self, sources: &Sources) -> Result<u128> {
        let mut hasher = Xxh3::new();
        hasher.update(format!("{} {:?}", env!("CARGO_PKG_VERSION"), self.inputs).as_bytes());
        for path in self.inputs.iter().map(|input| input.path.clone()).chain(sources.files()) {
            let about = path.metadata().with_context(|| format!("cannot read {}", path.display()))?;
            hasher.update(format!("{path:?} {} {:?}", about.len(), about.modified()?).as_bytes());
        }
        Ok(hasher.digest128())
    }
}

fn read_cached(path: &Path, each: &mut dyn FnMut(&Batch)) -> Result<()> {
    let mut file = BufReader::new(File::open(path)?);
    let mut length = [0; 4];
    let mut bytes = Vec::new();
    while !io::BufRead::fill_buf(&mut file)?.is_empty() {
        file.read_exact(&mut length)?;
        let length = u32::from_le_bytes(length);
        bytes.clear();
        ensure!((&mut file).take(length.into()).read_to_end(&mut bytes)? == length as usize, "it is cut short");
        each(&Batch::read(&bytes)?);
    }
    Ok(())
}
