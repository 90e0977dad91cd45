//! Follows log files through rename, copytruncate and restart.
//!
//! Besides what the glob matches, it reads what rotation leaves beside those files (`app.log.1`),
//! because lines written just before a rotation, or while Sentinel was stopped, are there.

mod file;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::Door;
use super::formats::logs::LogReader;
use crate::clock;
use crate::domain::Problems;
use crate::signal::{Age, Place, Signal, Time, Value, Zone, words};
use crate::store::files;
use file::{FilePosition, FollowedFile, ReadOutcome};

const POLL_EVERY: Duration = Duration::from_millis(100);
const SCAN_EVERY: Duration = Duration::from_millis(250);
const SAVE_EVERY: Duration = Duration::from_secs(1);
/// The state is saved this often even if nothing was read, so that its age tells how long a stop lasted.
const SAVE_ANYWAY_EVERY: Duration = Duration::from_secs(60);
/// What was written during a shorter stop is still news.
const SHORT_STOP: Duration = Duration::from_secs(600);
const CHUNK_BYTES: usize = 256 << 10;
const MAX_FILES: usize = 1000;
const COMPRESSED: [&str; 7] = ["gz", "xz", "bz2", "zst", "zip", "lz4", "Z"];

words!(Start { #[default] Beginning = "beginning", End = "end" });

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TailSettings {
    path: String,
    /// By default each line names its own, or else takes the table's name.
    #[serde(default)]
    service: String,
    #[serde(default)]
    environment: String,
    #[serde(default)]
    cluster: String,
    #[serde(default)]
    namespace: String,
    /// Where to begin in the files that are there at the very first start.
    #[serde(default)]
    from: Start,
    /// Of times that name none. By default, this machine's.
    timezone: Option<Zone>,
}

impl TailSettings {
    fn reader(&self) -> LogReader {
        let zone = self.timezone.clone().map_or_else(TimeZone::system, |zone| zone.0);
        LogReader::new("tail", &self.service).in_zone(&zone)
    }

    pub fn check(&self, name: &str, problems: &mut Problems) {
        if let Err(error) = glob::Pattern::new(&self.path) {
            problems.add(format!("tail.{name}.path"), format!("not a glob: {}", error.msg));
        }
    }

    pub fn matches(&self) -> Vec<PathBuf> {
        glob::glob(&self.path).into_iter().flatten().flatten().filter(|path| path.is_file()).collect()
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
struct Saved {
    /// What was rotated away before this is history.
    first_started: Time,
    places: Vec<FilePosition>,
}

pub struct Tail {
    name: String,
    settings: TailSettings,
    state_path: PathBuf,
    door: Arc<Door>,
    saved: Saved,
    followed: Vec<FollowedFile>,
    /// Places in files that are not open: cut since, or from before a restart.
    unclaimed: Vec<FilePosition>,
    complained_of: BTreeSet<PathBuf>,
}

/// Whether `path` is named as rotation names the leftovers of `live`.
fn is_rotation_of(path: &Path, live: &Path) -> bool {
    let suffix = path.as_os_str().as_encoded_bytes().strip_prefix(live.as_os_str().as_encoded_bytes());
    matches!(suffix, Some([b'.' | b'-' | b'_', b'0'..=b'9', ..] | b".old"))
}

impl Tail {
    pub fn open(name: &str, settings: &TailSettings, data_dir: &Path, door: Arc<Door>) -> Result<Tail> {
        let state_path = data_dir.join(format!("tail-{name}.state"));
        let stored: Option<Saved> = files::load_state(&state_path, |damage| door.reject_unanswered("state", damage))?;
        let is_first_start = stored.is_none();
        let saved_ago =
            fs::metadata(&state_path).and_then(|file| file.modified()).ok().and_then(|at| at.elapsed().ok());
        let was_just_stopped = !is_first_start && saved_ago.is_some_and(|ago| ago < SHORT_STOP);
        let saved = stored.unwrap_or_else(|| Saved { first_started: clock::now(), places: Vec::new() });
        let unclaimed = saved.places.clone();
        let settings = settings.clone();
        let mut tail = Tail {
            name: name.into(),
            settings,
            state_path,
            door,
            saved,
            followed: vec![],
            unclaimed,
            complained_of: BTreeSet::new(),
        };
        tail.scan(is_first_start && tail.settings.from == Start::End);
        if !was_just_stopped {
            for file in &mut tail.followed {
                file.doubt_backlog(is_first_start);
            }
        }
        if tail.followed.is_empty() {
            tracing::warn!("tail.{name}: no file matches {} yet", tail.settings.path);
        }
        tail.save(is_first_start)?;
        Ok(tail)
    }

    /// Blocks its thread until told to stop.
    pub fn follow(mut self, runtime: &Handle, stop: &CancellationToken) {
        if !runtime.block_on(self.door.until_open(stop)) {
            return;
        }
        let mut buffer = vec![0; CHUNK_BYTES];
        let mut signals = Vec::new();
        let [mut scanned_at, mut saved_at, mut saved_anyway_at] = [Instant::now(); 3];
        while !stop.is_cancelled() {
            let mut all_at_end = true;
            for index in 0..self.followed.len() {
                match self.followed[index].read(&mut buffer, || self.settings.reader(), &mut signals) {
                    Ok(ReadOutcome::AtEnd) => {}
                    Ok(ReadOutcome::More) => all_at_end = false,
                    Ok(ReadOutcome::Truncated(old)) => self.unclaimed.push(old),
                    Err(error) => self.complain(self.followed[index].path.clone(), &error),
                }
                // What was read and not stored is read again after the restart, from the last saved places.
                if !self.store(index, &mut signals, runtime, stop) {
                    return;
                }
            }
            if scanned_at.elapsed() >= SCAN_EVERY {
                self.scan(false);
                scanned_at = Instant::now();
            }
            if saved_at.elapsed() >= SAVE_EVERY {
                let anyway = saved_anyway_at.elapsed() >= SAVE_ANYWAY_EVERY;
                self.save_or_warn(anyway);
                saved_at = Instant::now();
                if anyway {
                    saved_anyway_at = saved_at;
                }
            }
            if all_at_end {
                std::thread::sleep(POLL_EVERY);
            }
        }
        self.save_or_warn(false);
    }

    fn store(&self, index: usize, signals: &mut Vec<Signal>, runtime: &Handle, stop: &CancellationToken) -> bool {
        let mut batcher = self.door.batcher();
        let mut begun = None;
        let TailSettings { environment, cluster, namespace, .. } = &self.settings;
        let file = &self.followed[index];
        let given = Place::new(environment, cluster, namespace);
        for signal in signals.iter_mut() {
            let mut resource = vec![("log.file.path".into(), Value::Text(file.path.to_string_lossy()))];
            let mut age = None;
            if signal.time.is_unset()
                && let Some((known_age, written_by)) = file.undated()
            {
                signal.time = written_by;
                resource.push((Age::KEY.into(), Value::Text(known_age.as_str().into())));
                age = Some(known_age);
            }
            let service = if signal.service.is_empty() { &self.name } else { &signal.service };
            let whose = (service.clone(), given.or(&signal.place()), age);
            if begun.as_ref() != Some(&whose) {
                batcher.begin(signal.kind, &signal.source, service, &whose.1, &resource);
                begun = Some(whose);
            }
            signal.with_record(|record, attributes| batcher.push(record, attributes));
        }
        let is_empty = signals.is_empty();
        signals.clear();
        is_empty || runtime.block_on(self.door.store_patiently(&batcher.finish(), stop))
    }

    /// The newest files worth reading, oldest first, and whether it is a leftover of rotation.
    fn candidates(&self) -> Vec<(PathBuf, Metadata, bool)> {
        let mut by_folder = BTreeMap::<PathBuf, Vec<PathBuf>>::new();
        let matches: BTreeSet<PathBuf> = self.settings.matches().into_iter().collect();
        for path in matches.iter().chain(self.followed.iter().map(|file| &file.path)) {
            by_folder.entry(path.parent().unwrap_or(Path::new("")).into()).or_default().push(path.clone());
        }
        let known: BTreeSet<u64> = self.places().map(|place| place.inode).collect();
        let mut found = Vec::new();
        for (folder, live) in by_folder {
            for entry in fs::read_dir(Path::new(".").join(&folder)).into_iter().flatten().flatten() {
                let path = folder.join(entry.file_name());
                let is_compressed =
                    path.extension().is_some_and(|ending| COMPRESSED.iter().any(|known| ending == *known));
                let is_leftover = live.iter().any(|live| is_rotation_of(&path, live));
                let is_known = known.contains(&std::os::unix::fs::DirEntryExt::ino(&entry));
                if !(matches.contains(&path) || is_leftover || is_known) {
                    continue;
                }
                let Ok(metadata) = fs::metadata(&path) else { continue };
                let is_recent = Time::from_secs(metadata.mtime() + 1) > self.saved.first_started;
                // A deleted file's inode may have gone to a stranger.
                let is_ours = || {
                    File::open(&path).is_ok_and(|file| {
                        self.places().any(|place| place.inode == metadata.ino() && place.begins(&file))
                    })
                };
                if metadata.is_file()
                    && !is_compressed
                    && (matches.contains(&path) || (is_leftover && is_recent) || (is_known && is_ours()))
                {
                    found.push((path, metadata, is_leftover));
                }
            }
        }
        found.sort_by_key(|(_, metadata, _)| (metadata.mtime(), metadata.mtime_nsec()));
        found.split_off(found.len().saturating_sub(MAX_FILES))
    }

    fn places(&self) -> impl Iterator<Item = FilePosition> {
        self.followed.iter().map(FollowedFile::place).chain(self.unclaimed.iter().copied())
    }

    fn scan(&mut self, skip_to_end: bool) {
        let candidates = self.candidates();
        for file in &mut self.followed {
            let is_there = candidates.iter().any(|(_, metadata, _)| (metadata.dev(), metadata.ino()) == file.identity);
            file.gone_since = if is_there { None } else { file.gone_since.or(Some(Instant::now())) };
        }
        self.unclaimed.extend(self.followed.extract_if(.., |file| file.is_finished()).map(|file| file.place()));
        for (path, metadata, is_leftover) in candidates {
            if self.followed.iter().all(|file| file.identity != (metadata.dev(), metadata.ino()))
                && let Err(error) = self.adopt(&path, &metadata, is_leftover, skip_to_end)
            {
                self.complain(path, &error);
            }
        }
        self.unclaimed.drain(..self.unclaimed.len().saturating_sub(MAX_FILES));
    }

    fn adopt(&mut self, path: &Path, metadata: &Metadata, is_leftover: bool, skip_to_end: bool) -> std::io::Result<()> {
        let file = File::open(path)?;
        let continues = |place: &FilePosition| place.begins(&file) && place.offset <= metadata.len();
        let same_file = self.unclaimed.iter().rposition(|place| place.inode == metadata.ino() && continues(place));
        let place = match same_file {
            Some(index) => self.unclaimed.remove(index),
            // A copy may still be being written, and its original is about to be cut.
            None if is_leftover && (metadata.len() == 0 || self.is_being_copied(&file, path)) => return Ok(()),
            None => match self.unclaimed.iter().rposition(|place| is_leftover && place.begins(&file)) {
                // The original may have grown, and been read, between the copy and the cut.
                Some(index) => self.unclaimed.remove(index).at_most(metadata.len()),
                None => FilePosition::start_of(metadata, skip_to_end),
            },
        };
        self.followed.push(FollowedFile::new(path.into(), file, place, self.settings.reader())?);
        Ok(())
    }

    /// Whether a live file begins as this leftover does, or did when it was last read.
    fn is_being_copied(&self, leftover: &File, path: &Path) -> bool {
        let originals = self.settings.matches().into_iter().filter(|live| is_rotation_of(path, live));
        self.followed.iter().any(|file| is_rotation_of(path, &file.path) && file.place().begins(leftover))
            || originals.filter_map(|live| File::open(live).ok()).any(|live| file::is_prefix(leftover, &live))
    }

    fn complain(&mut self, path: PathBuf, error: &std::io::Error) {
        if self.complained_of.len() < MAX_FILES && self.complained_of.insert(path.clone()) {
            self.door
                .reject_unanswered("tail", &format!("tail.{}: cannot read {}: {error}", self.name, path.display()));
        }
    }

    fn save(&mut self, even_if_unchanged: bool) -> Result<()> {
        let saved = Saved { first_started: self.saved.first_started, places: self.places().collect() };
        if even_if_unchanged || saved != self.saved {
            files::save_state(&self.state_path, &saved)?;
            self.saved = saved;
        }
        Ok(())
    }

    fn save_or_warn(&mut self, even_if_unchanged: bool) {
        if let Err(error) = self.save(even_if_unchanged) {
            tracing::warn!("tail.{}: {error:#}", self.name);
        }
    }
}
