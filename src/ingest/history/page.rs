//! Turns a page of series into batches, in order of time. A series' labels are redacted and encoded once for all its
//! samples, which is what makes a week quick.

use anyhow::{Context, Result};
use foldhash::HashMap;

use super::{Fetched, Metadata};
use crate::clients::prometheus::{NativeHistogram, Number};
use crate::ingest::formats::prometheus::series::{Native, Series};
use crate::signal::wire::{put_bytes, put_fixed64, put_message};
use crate::signal::{Batch, Batcher, Record, Redactor, Time};

/// A record, as the Batcher wrote it.
struct Encoded {
    bytes: Vec<u8>,
    /// Of a classic histogram's bucket.
    bound: Option<f64>,
}

struct Point {
    time: Time,
    header: u32,
    record: u32,
    /// In place of the record's own. A native histogram has a record for each point, and none here.
    value: Option<f64>,
}

#[derive(Default)]
pub struct Page {
    /// Those of the batches, with their numbers.
    headers: HashMap<Vec<u8>, u32>,
    records: Vec<Encoded>,
    points: Vec<Point>,
}

fn time_of(seconds: f64) -> Time {
    Time::from_nanos(((seconds * 1e3).round() as i64).saturating_mul(1_000_000))
}

fn native(histogram: &NativeHistogram) -> Native {
    let mut native = Native { count: histogram.count.0, sum: histogram.sum.0, ..Native::default() };
    for (_, lower, upper, count) in &histogram.buckets {
        native.add_bucket(lower.0, upper.0, count.0);
    }
    native
}

impl Page {
    pub fn new(fetched: &Fetched, metadata: &Metadata, redactor: &Redactor, service: &str) -> Result<Page> {
        let mut page = Page::default();
        for stored in &fetched.series {
            let external = metadata.external_labels.iter();
            let external = external.filter(|(key, _)| *key != "replica" && !stored.metric.contains_key(*key));
            let labels: Vec<_> = stored.metric.iter().chain(external).map(|(key, value)| (&**key, &**value)).collect();
            let Some(series) = Series::new(&labels, |name| metadata.types.get(name).copied(), service) else {
                continue;
            };
            if !stored.values.is_empty() {
                let (header, record) = page.encode(&series, redactor, |it| series.push_sample(it, fetched.to, 0.0))?;
                for (seconds, Number(value)) in stored.values.iter().filter(|(_, value)| value.0.is_finite()) {
                    page.points.push(Point { time: time_of(*seconds), header, record, value: Some(*value) });
                }
            }
            for (seconds, histogram) in &stored.histograms {
                let time = time_of(*seconds);
                let (header, record) =
                    page.encode(&series, redactor, |it| series.push_histogram(it, time, &native(histogram)))?;
                page.points.push(Point { time, header, record, value: None });
            }
        }
        page.points.retain(|point| point.time > fetched.from);
        page.points.sort_unstable_by_key(|point| (point.time, point.header, point.record));
        Ok(page)
    }

    /// Returns the numbers of the header and of the record.
    fn encode(&mut self, series: &Series, redactor: &Redactor, push: impl FnOnce(&mut Batcher)) -> Result<(u32, u32)> {
        let mut batcher = Batcher::new(redactor, Time::UNSET, Batcher::DEFAULT_MESSAGE_BYTES);
        series.begin(&mut batcher);
        push(&mut batcher);
        let sealed = batcher.finish().pop().context("a series gave no batch")?;
        let batch = Batch::read(&sealed.bytes)?;
        let record = batch.records().next().context("a series gave no record")??;
        self.records.push(Encoded { bytes: record.attributes.message().into(), bound: series.bound });
        let next = self.headers.len() as u32;
        Ok((*self.headers.entry(batch.header().into()).or_insert(next), self.records.len() as u32 - 1))
    }

    /// Each batch is as if received at the time of its points.
    pub fn play(self, each: &mut dyn FnMut(&Batch) -> Result<()>) -> Result<()> {
        let mut headers = Vec::from_iter(self.headers);
        headers.sort_unstable_by_key(|(_, number)| *number);
        let mut batch = Vec::new();
        let mut bucket = Vec::new();
        for points in self.points.chunk_by(|one, next| (one.time, one.header) == (next.time, next.header)) {
            let nanos = points[0].time.nanos() as u64;
            batch.clone_from(&headers[points[0].header as usize].0);
            // Of two values for one field, protobuf takes the later.
            put_fixed64(&mut batch, 6, nanos);
            for point in points {
                let Encoded { bytes, bound } = &self.records[point.record as usize];
                put_message(&mut batch, 8, |record| {
                    record.extend_from_slice(bytes);
                    let Some(value) = point.value else { return };
                    put_fixed64(record, 1, nanos);
                    put_fixed64(record, 5, value.to_bits());
                    if let Some(bound) = bound {
                        bucket.clear();
                        Record::pack_bucket(&mut bucket, *bound, value);
                        put_bytes(record, 15, &bucket);
                    }
                });
            }
            each(&Batch::read(&batch)?)?;
        }
        Ok(())
    }
}
