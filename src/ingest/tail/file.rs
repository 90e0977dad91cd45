//! One file that is being followed, and the place in it.

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::ingest::formats::logs::LogReader;
use crate::signal::{Signal, Time};

const HEAD_BYTES: usize = 1024;
const SEAM_BYTES: u64 = 64;
/// A stack trace is complete when nothing has followed it for this long.
const RECORD_ENDS_AFTER: Duration = Duration::from_millis(500);
/// So is a last line that has no newline.
const LINE_ENDS_AFTER: Duration = Duration::from_secs(5);

/// A file is known by its inode while that holds the same first bytes, and by those bytes once it is copied.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Place {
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

impl Place {
    pub fn start_of(metadata: &Metadata, at_its_end: bool) -> Place {
        Place { inode: metadata.ino(), offset: if at_its_end { metadata.len() } else { 0 }, ..Place::default() }
    }

    pub fn at_most(self, offset: u64) -> Place {
        Place { offset: self.offset.min(offset), ..self }
    }

    /// Whether the file begins with the bytes that this place's file began with. Never for an empty one.
    pub fn begins(&self, file: &File) -> bool {
        self.head_length > 0 && bytes_at(file, 0, self.head_length).is_some_and(|head| xxh3_64(&head) == self.head_hash)
    }
}

pub struct Followed {
    pub path: PathBuf,
    /// Since when no glob or rotation has led to it.
    pub gone_since: Option<Instant>,
    /// Its device and inode. Devices may be numbered anew at a boot, so a stored place has only the inode.
    pub identity: (u64, u64),
    file: File,
    /// Its offset is how far has been read.
    read: Place,
    /// The last bytes read. If they change, the file was cut and has grown back.
    seam: Vec<u8>,
    reader: LogReader,
    grew_at: Instant,
    /// What was there before we came is not news: a line of it that has no time takes this one.
    backlog: Option<(u64, Time)>,
}

pub enum Read {
    More,
    AtEnd,
    /// It no longer holds what was read. This is how far its old content had been taken.
    Truncated(Place),
}

impl Followed {
    pub fn new(path: PathBuf, file: File, place: Place, reader: LogReader) -> io::Result<Followed> {
        let metadata = file.metadata()?;
        let backlog =
            Some((metadata.len(), Time::from_secs(metadata.mtime()))).filter(|(length, _)| place.offset < *length);
        let read = Place { inode: metadata.ino(), ..place };
        let mut followed = Followed {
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

    /// Where to read again from, so that nothing is lost.
    pub fn place(&self) -> Place {
        Place { offset: self.read.offset.saturating_sub(self.reader.held_bytes()), ..self.read }
    }

    fn note_head(&mut self) {
        let length = self.read.offset.min(HEAD_BYTES as u64) as usize;
        if let Some(head) = (length > self.read.head_length).then(|| bytes_at(&self.file, 0, length)).flatten() {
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
    ) -> io::Result<Read> {
        let (length, now) = (self.file.read_at(buffer, self.read.offset)?, Time::now());
        // Checked after the read, so that bytes from a file cut meanwhile are never taken.
        if !self.is_intact()? {
            self.reader.flush_record(out);
            let old = self.place();
            (self.read, self.seam, self.reader, self.backlog) =
                (Place { inode: old.inode, ..Place::default() }, Vec::new(), fresh_reader(), None);
            return Ok(Read::Truncated(old));
        }
        let (chunk, before) = (&buffer[..length], out.len());
        let in_backlog = self.backlog.is_some_and(|(end, _)| self.read.offset + length as u64 <= end);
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
            (self.read.offset, self.grew_at) = (self.read.offset + length as u64, Instant::now());
            self.seam = chunk[length.saturating_sub(SEAM_BYTES as usize)..].into();
            self.note_head();
        }
        if let Some((_, last_time)) = self.backlog.as_mut().filter(|_| in_backlog) {
            for signal in &mut out[before..] {
                *last_time = if signal.time.is_unset() { *last_time } else { signal.time };
                signal.time = *last_time;
            }
        }
        Ok(if chunk.is_empty() { Read::AtEnd } else { Read::More })
    }

    /// Whether it has left for good, and all of it has been given out.
    pub fn is_finished(&self) -> bool {
        let long_ago = |instant: Instant| instant.elapsed() > LINE_ENDS_AFTER;
        self.gone_since.is_some_and(long_ago) && long_ago(self.grew_at) && self.reader.held_bytes() == 0
    }
}
