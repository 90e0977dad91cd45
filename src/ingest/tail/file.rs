//! One file that is being followed, and the place in it.

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::clock;
use crate::ingest::formats::logs::LogReader;
use crate::signal::{Age, Signal, Time};

const HEAD_BYTES: usize = 1024;
const SEAM_BYTES: u64 = 64;
/// A stack trace is complete when nothing has followed it for this long.
const RECORD_ENDS_AFTER: Duration = Duration::from_millis(500);
/// So is a last line that has no newline.
const LINE_ENDS_AFTER: Duration = Duration::from_secs(5);

/// About a screenful: as far back as the time of a file's last change says anything of its lines.
const RECENT_BYTES: u64 = 2 << 10;

/// A file is known by its inode while that holds the same first bytes, and by those bytes once it is copied.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct FilePosition {
    pub inode: u64,
    head_length: usize,
    head_hash: u64,
    pub offset: u64,
}

fn bytes_at(file: &File, offset: u64, length: usize) -> Option<Vec<u8>> {
    let mut bytes = vec![0; length];
    file.read_exact_at(&mut bytes, offset).ok().map(|()| bytes)
}

/// Whether `copy` could be a copy of `original`, whole or in the making.
pub fn is_prefix(copy: &File, original: &File) -> bool {
    let length = copy.metadata().map_or(0, |metadata| metadata.len());
    let piece = length.min(HEAD_BYTES as u64);
    [0, length - piece]
        .into_iter()
        .all(|at| bytes_at(copy, at, piece as usize) == bytes_at(original, at, piece as usize))
}

impl FilePosition {
    pub fn start_of(metadata: &Metadata, at_its_end: bool) -> FilePosition {
        FilePosition {
            inode: metadata.ino(),
            offset: if at_its_end { metadata.len() } else { 0 },
            ..FilePosition::default()
        }
    }

    pub fn at_most(self, offset: u64) -> FilePosition {
        FilePosition { offset: self.offset.min(offset), ..self }
    }

    /// Whether the file begins with the bytes that this place's file began with. Never for an empty one.
    pub fn begins(&self, file: &File) -> bool {
        self.head_length > 0 && bytes_at(file, 0, self.head_length).is_some_and(|head| xxh3_64(&head) == self.head_hash)
    }
}

pub struct FollowedFile {
    pub path: PathBuf,
    /// Since when no glob or rotation has led to it.
    pub gone_since: Option<Instant>,
    /// Its device and inode. Devices may be numbered anew at a boot, so a stored place has only the inode.
    pub identity: (u64, u64),
    file: File,
    /// Its offset is how far has been read.
    read: FilePosition,
    /// The last bytes read. If they change, the file was cut and has grown back.
    seam: Vec<u8>,
    reader: LogReader,
    grew_at: Instant,
    backlog: Option<Backlog>,
}

/// What was in the file before we came.
struct Backlog {
    end: u64,
    /// Lines before this offset that have no time may be of any age.
    history_end: u64,
    modified: Time,
    /// That of the last line which had one. A line with none was written just after it.
    last_time: Time,
    /// Nobody watched the file for long, so its last change does not date the lines before the last.
    is_doubted: bool,
}

pub enum ReadOutcome {
    More,
    AtEnd,
    /// It no longer holds what was read. This is how far its old content had been taken.
    Truncated(FilePosition),
}

impl FollowedFile {
    pub fn new(path: PathBuf, file: File, place: FilePosition, reader: LogReader) -> io::Result<FollowedFile> {
        let metadata = file.metadata()?;
        let backlog = (place.offset < metadata.len()).then(|| Backlog {
            end: metadata.len(),
            history_end: 0,
            modified: Time::from_secs(metadata.mtime()),
            last_time: Time::UNSET,
            is_doubted: false,
        });
        let read = FilePosition { inode: metadata.ino(), ..place };
        let mut followed = FollowedFile {
            path,
            gone_since: None,
            identity: (metadata.dev(), metadata.ino()),
            file,
            read,
            seam: Vec::new(),
            reader,
            grew_at: Instant::now(),
            backlog,
        };
        followed.note_head();
        Ok(followed)
    }

    /// For a file that was written while nobody watched. At a first start, that may have gone on for years.
    pub fn doubt_backlog(&mut self, is_first_start: bool) {
        if let Some(backlog) = &mut self.backlog {
            backlog.is_doubted = true;
            backlog.history_end = if is_first_start { backlog.end.saturating_sub(RECENT_BYTES) } else { 0 };
        }
    }

    /// For the lines just read that were left with no time: what is known of their age, and the latest that they
    /// can have been written.
    pub fn undated(&self) -> Option<(Age, Time)> {
        let backlog = self.backlog.as_ref()?;
        Some((if self.read.offset <= backlog.history_end { Age::History } else { Age::Unknown }, backlog.modified))
    }

    /// Where to read again from, so that nothing is lost.
    pub fn place(&self) -> FilePosition {
        FilePosition { offset: self.read.offset.saturating_sub(self.reader.held_bytes()), ..self.read }
    }

    fn note_head(&mut self) {
        let length = self.read.offset.min(HEAD_BYTES as u64) as usize;
        if length > self.read.head_length
            && let Some(head) = bytes_at(&self.file, 0, length)
        {
            (self.read.head_length, self.read.head_hash) = (length, xxh3_64(&head));
        }
    }

    fn is_intact(&self) -> io::Result<bool> {
        let seam_at = self.read.offset - self.seam.len() as u64;
        Ok(self.file.metadata()?.len() >= self.read.offset
            && (self.read.head_length == 0 || self.read.begins(&self.file))
            && bytes_at(&self.file, seam_at, self.seam.len()).as_ref() == Some(&self.seam))
    }

    /// `fresh_reader` is for when the file starts over.
    pub fn read(
        &mut self,
        buffer: &mut [u8],
        fresh_reader: impl Fn() -> LogReader,
        out: &mut Vec<Signal>,
    ) -> io::Result<ReadOutcome> {
        // One read is of one age.
        let borders = self.backlog.iter().flat_map(|backlog| [backlog.history_end, backlog.end]);
        let room = borders.filter_map(|border| border.checked_sub(self.read.offset)).find(|room| *room > 0);
        let room = room.map_or(buffer.len(), |room| buffer.len().min(room as usize));
        let length = self.file.read_at(&mut buffer[..room], self.read.offset)?;
        let now = clock::now();
        if length > 0 && bytes_at(&self.file, 0, 2).is_some_and(|mark| encoding_rs::Encoding::for_bom(&mark).is_some())
        {
            return Err(io::Error::other("it is UTF-16, and a tail reads only UTF-8"));
        }
        self.backlog.take_if(|backlog| length > 0 && backlog.end <= self.read.offset);
        // Checked after the read, so that bytes from a file cut meanwhile are never taken.
        if !self.is_intact()? {
            self.reader.flush_record(out);
            let old = self.place();
            self.read = FilePosition { inode: old.inode, ..FilePosition::default() };
            self.seam = Vec::new();
            self.reader = fresh_reader();
            self.backlog = None;
            return Ok(ReadOutcome::Truncated(old));
        }
        let chunk = &buffer[..length];
        let before = out.len();
        if chunk.is_empty() {
            match self.grew_at.elapsed() {
                quiet if quiet >= LINE_ENDS_AFTER => self.reader.finish(now, out),
                quiet if quiet >= RECORD_ENDS_AFTER => self.reader.flush_record(out),
                _ => {}
            }
        } else {
            if self.read.offset == 0 {
                let head = &chunk[..length.min(HEAD_BYTES)];
                (self.read.head_length, self.read.head_hash) = (head.len(), xxh3_64(head));
            }
            self.reader.feed(chunk, now, out);
            self.read.offset += length as u64;
            self.grew_at = Instant::now();
            self.seam = chunk[length.saturating_sub(SEAM_BYTES as usize)..].into();
            self.note_head();
        }
        if let Some(backlog) = &mut self.backlog {
            if backlog.is_doubted && self.read.offset >= backlog.end {
                self.reader.flush_record(out);
            }
            for signal in &mut out[before..] {
                if !signal.time.is_unset() {
                    backlog.last_time = signal.time;
                }
                let is_undated = backlog.last_time.is_unset() && !backlog.is_doubted;
                signal.time = if is_undated { backlog.modified } else { backlog.last_time };
            }
        }
        Ok(if chunk.is_empty() { ReadOutcome::AtEnd } else { ReadOutcome::More })
    }

    /// Whether it has left for good, and all of it has been given out.
    pub fn is_finished(&self) -> bool {
        let long_ago = |instant: Instant| instant.elapsed() > LINE_ENDS_AFTER;
        self.gone_since.is_some_and(long_ago) && long_ago(self.grew_at) && self.reader.held_bytes() == 0
    }
}
