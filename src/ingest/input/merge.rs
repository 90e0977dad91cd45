//! Puts Signals from any number of unordered inputs in order of time, in bounded memory: sorted runs
//! go to temporary files and are merged.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};

use anyhow::{Context, Result};
use foldhash::HashMap;

use crate::signal::wire::{put_bytes, put_fixed64};
use crate::signal::{Batch, Record, Time};

const RUN_BYTES: usize = 32 << 20;
const MAX_BATCH_BYTES: usize = 256 << 10;

/// A Signal's time, its batch's header, and where its bytes are.
#[derive(Clone, Copy)]
struct Item {
    time: Time,
    header: u32,
    start: u32,
    length: u32,
}

pub struct Merge {
    time_of: fn(&Batch, &Record) -> Time,
    run_bytes: usize,
    /// One for each distinct resource.
    headers: Vec<Vec<u8>>,
    header_numbers: HashMap<Vec<u8>, u32>,
    items: Vec<Item>,
    bytes: Vec<u8>,
    runs: Vec<File>,
}

impl Merge {
    pub fn new(time_of: fn(&Batch, &Record) -> Time) -> Merge {
        Merge {
            time_of,
            run_bytes: RUN_BYTES,
            headers: vec![],
            header_numbers: HashMap::default(),
            items: vec![],
            bytes: vec![],
            runs: vec![],
        }
    }

    pub fn add(&mut self, batch: &Batch) -> Result<()> {
        let header = *self.header_numbers.entry(batch.header().into()).or_insert_with_key(|header| {
            self.headers.push(header.clone());
            self.headers.len() as u32 - 1
        });
        for record in batch.records() {
            let record = record?;
            let start = self.bytes.len() as u32;
            self.bytes.extend_from_slice(record.attributes.message());
            self.items.push(Item {
                time: (self.time_of)(batch, &record),
                header,
                start,
                length: self.bytes.len() as u32 - start,
            });
        }
        if self.bytes.len() + self.items.len() * size_of::<Item>() >= self.run_bytes {
            let mut file = tempfile::tempfile().context("cannot make a temporary file")?;
            self.write_run(&mut BufWriter::new(&file)).context("cannot write a temporary file")?;
            file.rewind()?;
            self.runs.push(file);
        }
        Ok(())
    }

    fn write_run(&mut self, out: &mut impl Write) -> io::Result<()> {
        self.items.sort_by_key(|item| item.time);
        for Item { time, header, start, length } in self.items.drain(..) {
            out.write_all(&time.nanos().to_le_bytes())?;
            out.write_all(&(u64::from(header) << 32 | u64::from(length)).to_le_bytes())?;
            out.write_all(&self.bytes[start as usize..][..length as usize])?;
        }
        self.bytes.clear();
        out.flush()
    }

    /// Gives batches in order, each as if received at the time of its Signals. Equal times keep their input order.
    pub fn finish(mut self, each: &mut dyn FnMut(&Batch) -> Result<()>) -> Result<()> {
        let mut last_run = Vec::new();
        self.write_run(&mut last_run)?;
        self.items = Vec::new();
        self.bytes = Vec::new();
        let files =
            self.runs.into_iter().map(|file| Box::new(BufReader::with_capacity(64 << 10, file)) as Box<dyn BufRead>);
        let mut runs: Vec<_> = files.chain([Box::new(io::Cursor::new(last_run)) as Box<dyn BufRead>]).collect();
        let mut heads = BinaryHeap::new();
        for (index, run) in runs.iter_mut().enumerate() {
            heads.extend(read_number(run)?.map(|time| Reverse((time as i64, index))));
        }
        let mut batch = Vec::new();
        let mut record = Vec::new();
        let mut current = None;
        while let Some(Reverse((time, index))) = heads.pop() {
            let packed = read_number(&mut runs[index])?.context("a temporary file is cut short")?;
            record.resize(packed as u32 as usize, 0);
            runs[index].read_exact(&mut record)?;
            heads.extend(read_number(&mut runs[index])?.map(|time| Reverse((time as i64, index))));
            if current.replace((time, packed >> 32)) != Some((time, packed >> 32)) || batch.len() > MAX_BATCH_BYTES {
                if !batch.is_empty() {
                    each(&Batch::read(&batch)?)?;
                }
                batch.clone_from(&self.headers[(packed >> 32) as usize]);
                // Of two values for one field, protobuf takes the later.
                put_fixed64(&mut batch, 6, time as u64);
            }
            put_bytes(&mut batch, 8, &record);
        }
        if batch.is_empty() { Ok(()) } else { each(&Batch::read(&batch)?) }
    }
}

fn read_number(run: &mut impl BufRead) -> io::Result<Option<u64>> {
    let mut bytes = [0; 8];
    if run.fill_buf()?.is_empty() {
        Ok(None)
    } else {
        run.read_exact(&mut bytes).map(|()| Some(u64::from_le_bytes(bytes)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::signal::{Batcher, Kind, Redactor, Signal};

    #[test]
    fn many_runs_merge_as_a_stable_sort_would() {
        let (redactor, mut random) = (Redactor::for_tests(), fastrand::Rng::with_seed(5));
        let (mut merge, mut expected, mut merged) =
            (Merge { run_bytes: 500, ..Merge::new(|_, record| record.time) }, vec![], vec![]);
        for n in 0..400 {
            let (time, service) = (Time::from_secs(random.i64(1..50)), format!("s{}", n % 3));
            expected.push(Signal { time, service, ..Signal::new(Kind::Log, "test").body(n.to_string()) });
            let mut batcher = Batcher::new(&redactor, Time::from_secs(99), 1 << 20);
            batcher.push_signal(&expected[n]);
            merge.add(&Batch::read(&batcher.finish()[0].bytes).unwrap()).unwrap();
        }
        assert!(merge.runs.len() > 10);
        let mut take = |batch: &Batch| {
            merged.extend(Signal::all_in(batch).into_iter().inspect(|signal| assert_eq!(signal.time, batch.received)));
            Ok(())
        };
        merge.finish(&mut take).unwrap();
        expected.sort_by_key(|signal| signal.time);
        assert_eq!(merged, expected);
    }
}
