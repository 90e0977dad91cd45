//! The requests of remote write, 1.0 and 2.0, once they are inflated.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{PoisonError, RwLock};

use foldhash::HashMap;
use prost::Message;

use super::native::Histogram;
use super::series::Series;
use crate::signal::wire::{Field, Fields, Malformed};
use crate::signal::{Batcher, MetricType, Time};

/// The NaN with which Prometheus says that a series has ended.
const STALE_MARKER: u64 = 0x7ff0_0000_0000_0002;
const MAX_LABELS: usize = 128;
const MAX_SYMBOLS: usize = 1 << 20;
const MAX_HISTOGRAM_BYTES: usize = 64 << 10;
const MAX_TYPES: usize = 50_000;
const MAX_NAME_BYTES: usize = 256;
/// The usual name for a server of a pair, but some programs give their own series such a label.
const REPLICA: &str = "replica";

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Version {
    One,
    Two,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Protobuf(#[from] Malformed),
    #[error("malformed protobuf: {0}")]
    Message(#[from] prost::DecodeError),
    #[error("it has more than {limit} {of}")]
    TooLarge { limit: usize, of: &'static str },
}

#[derive(Debug, Default, PartialEq)]
pub struct Written {
    pub samples: u64,
    pub histograms: u64,
    /// Staleness markers and other values that are no number. They count among those above, but give no Signal.
    pub valueless: u64,
    /// Series that were left out, for want of a name.
    pub nameless: u64,
}

#[derive(prost::Message)]
pub(super) struct Sample {
    #[prost(double, tag = "1")]
    pub value: f64,
    #[prost(int64, tag = "2")]
    pub timestamp: i64,
}

enum Point<'a> {
    Sample(f64),
    /// Still encoded.
    Histogram(&'a [u8]),
}

/// What earlier requests have told.
#[derive(Default)]
pub struct Senders {
    /// Version 1.0 sends types in requests of their own, about once a minute.
    types: RwLock<HashMap<String, MetricType>>,
    /// A server gives its own labels to every series alike, so one that differed within a request is not its own.
    is_replica_of_series: AtomicBool,
}

fn text(bytes: &[u8]) -> Result<&str, Malformed> {
    std::str::from_utf8(bytes).map_err(|_| Malformed("a label is not UTF-8"))
}

fn all(message: &[u8], number: u64) -> impl Iterator<Item = Result<&[u8], Malformed>> {
    let mut fields = Fields(message);
    std::iter::from_fn(move || fields.find(number).transpose())
}

/// Both versions have it as the first field of their metadata.
fn type_in(metadata: &[u8]) -> Result<Option<MetricType>, Malformed> {
    let mut fields = Fields(metadata);
    while let Some(field) = fields.read()? {
        match field {
            (1, Field::Varint(1)) => return Ok(Some(MetricType::Counter)),
            (1, Field::Varint(2)) => return Ok(Some(MetricType::Gauge)),
            _ => {}
        }
    }
    Ok(None)
}

fn labels<'a>(version: Version, series: &'a [u8], symbols: &[&'a str]) -> Result<Vec<(&'a str, &'a str)>, Error> {
    let mut fields = Fields(series);
    let mut words = Vec::new();
    let symbol = |index: u64| symbols.get(index as usize).copied().ok_or(Malformed("a label refers to no symbol"));
    while let Some(field) = fields.read()?
        && words.len() <= 2 * MAX_LABELS
    {
        match (version, field) {
            (Version::One, (1, Field::Bytes(label))) => {
                for number in [1, 2] {
                    words.push(text(Fields(label).find(number)?.unwrap_or_default())?);
                }
            }
            (Version::Two, (1, Field::Varint(index))) => words.push(symbol(index)?),
            (Version::Two, (1, Field::Bytes(packed))) => {
                let mut packed = Fields(packed);
                while !packed.0.is_empty() && words.len() <= 2 * MAX_LABELS {
                    words.push(symbol(packed.varint()?)?);
                }
            }
            _ => {}
        }
    }
    match words.as_chunks() {
        _ if words.len() > 2 * MAX_LABELS => Err(Error::TooLarge { limit: MAX_LABELS, of: "labels on a series" }),
        (pairs, []) => Ok(pairs.iter().map(|[key, value]| (*key, *value)).collect()),
        _ => Err(Malformed("a label has a name and no value").into()),
    }
}

impl Senders {
    /// `max_bytes` bounds the Signals, since a name that is sent once is stored with each point.
    pub fn read(
        &self,
        version: Version,
        request: &[u8],
        batcher: &mut Batcher,
        max_bytes: usize,
    ) -> Result<Written, Error> {
        let (series_field, histogram_field, foreign_field) =
            if version == Version::One { (1, 4, 5) } else { (5, 3, 1) };
        if Fields(request).find(foreign_field)?.is_some() {
            return Err(Malformed("it is not of the version that its Content-Type names").into());
        }
        let symbols = all(request, 4).take(MAX_SYMBOLS + 1).map(|bytes| text(bytes?)).collect::<Result<Vec<_>, _>>()?;
        if symbols.len() > MAX_SYMBOLS {
            return Err(Error::TooLarge { limit: MAX_SYMBOLS, of: "symbols" });
        }
        self.note_types(request)?;
        let is_replica_a_servers = self.is_replica_a_servers(version, all(request, series_field), &symbols)?;

        let types = self.types.read().unwrap_or_else(PoisonError::into_inner);
        let mut written = Written::default();
        let mut messages = Vec::new();
        let mut points = Vec::new();
        for message in all(request, series_field) {
            let message = message?;
            let before = points.len();
            for sample in all(message, 2) {
                let Sample { value, timestamp } = Sample::decode(sample?)?;
                points.push((timestamp, messages.len(), Point::Sample(value)));
            }
            for histogram in all(message, histogram_field) {
                let histogram = histogram?;
                if histogram.len() > MAX_HISTOGRAM_BYTES {
                    return Err(Error::TooLarge { limit: MAX_HISTOGRAM_BYTES, of: "bytes in a histogram" });
                }
                points.push((Histogram::decode(histogram)?.timestamp, messages.len(), Point::Histogram(histogram)));
            }
            if points.len() > before {
                messages.push(message);
            }
        }
        // The parts of a histogram must come scrape by scrape, and not series by series.
        points.sort_by_key(|(timestamp, ..)| *timestamp);
        for run in points.chunk_by(|one, next| one.1 == next.1) {
            let message = messages[run[0].1];
            let mut labels = labels(version, message, &symbols)?;
            labels.retain(|(key, _)| *key != REPLICA || !is_replica_a_servers);
            let own_type = Fields(message).find(5)?.map(type_in).transpose()?.flatten();
            let Some(series) = Series::new(&labels, |name| own_type.or_else(|| types.get(name).copied()), "") else {
                written.nameless += 1;
                continue;
            };
            series.begin(batcher);
            for (timestamp, _, point) in run {
                write(&series, Time::from_nanos(timestamp.saturating_mul(1_000_000)), point, batcher, &mut written)?;
                if batcher.bytes_written() > max_bytes {
                    return Err(Error::TooLarge { limit: max_bytes, of: "bytes of Signals" });
                }
            }
        }
        Ok(written)
    }

    fn note_types(&self, request: &[u8]) -> Result<(), Malformed> {
        for metadata in all(request, 3) {
            let metadata = metadata?;
            let name = text(Fields(metadata).find(2)?.unwrap_or_default())?;
            let mut types = self.types.write().unwrap_or_else(PoisonError::into_inner);
            if let Some(declared) = type_in(metadata)?
                && types.len() < MAX_TYPES
                && name.len() <= MAX_NAME_BYTES
            {
                types.insert(name.into(), declared);
            }
        }
        Ok(())
    }

    fn is_replica_a_servers<'a>(
        &self,
        version: Version,
        series: impl Iterator<Item = Result<&'a [u8], Malformed>>,
        symbols: &[&'a str],
    ) -> Result<bool, Error> {
        let mut first = None;
        for message in series {
            let replica = labels(version, message?, symbols)?.into_iter().find(|(key, _)| *key == REPLICA);
            if *first.get_or_insert(replica) != replica {
                self.is_replica_of_series.store(true, Relaxed);
            }
        }
        Ok(!self.is_replica_of_series.load(Relaxed))
    }
}

fn write(
    series: &Series,
    time: Time,
    point: &Point,
    batcher: &mut Batcher,
    written: &mut Written,
) -> Result<(), Error> {
    match point {
        Point::Sample(value) => {
            written.samples += 1;
            if value.is_finite() {
                series.push_sample(batcher, time, *value);
            } else {
                written.valueless += 1;
            }
        }
        Point::Histogram(bytes) => {
            written.histograms += 1;
            let histogram = Histogram::decode(*bytes)?;
            if histogram.sum.to_bits() == STALE_MARKER {
                written.valueless += 1;
            } else {
                series.push_histogram(batcher, time, &histogram.read());
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests;
