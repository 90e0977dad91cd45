//! Reads a `SignalBatch` without copying it.

use super::wire::{Field, Fields, Malformed};
use super::{Attributes, Kind, Level, MetricType, Place, Record, ServiceId, SpanKind, Time, Words};

pub(super) const VERSION: u64 = 1;

#[derive(Debug, Clone, Copy, Default)]
pub struct Batch<'a> {
    pub kind: Kind,
    pub source: &'a str,
    pub service: &'a str,
    pub environment: &'a str,
    pub cluster: &'a str,
    pub namespace: &'a str,
    pub received: Time,
    pub resource: Attributes<'a>,
    /// How many Signals it holds.
    pub len: usize,
    message: Fields<'a>,
}

fn text(bytes: &[u8]) -> Result<&str, Malformed> {
    std::str::from_utf8(bytes).map_err(|_| Malformed("text is not UTF-8"))
}

impl<'a> Batch<'a> {
    pub const VERSION: u64 = VERSION;

    /// What it was read from.
    pub fn bytes(&self) -> &'a [u8] {
        self.message.0
    }

    pub fn read(bytes: &'a [u8]) -> Result<Batch<'a>, Malformed> {
        let mut batch = Batch { message: Fields(bytes), ..Batch::default() };
        let (mut fields, mut version, mut resource_end) = (Fields(bytes), 0, 0);
        while let Some(field) = fields.read()? {
            match field {
                (8, Field::Bytes(_)) => batch.len += 1,
                (1, Field::Varint(number)) => version = number,
                (2, Field::Varint(number)) => batch.kind = Kind::from_wire(number),
                (3, Field::Bytes(bytes)) => batch.source = text(bytes)?,
                (4, Field::Bytes(bytes)) => batch.service = text(bytes)?,
                (5, Field::Bytes(bytes)) => batch.environment = text(bytes)?,
                (6, Field::Fixed64(nanos)) => batch.received = Time::from_wire(nanos),
                (7, Field::Bytes(_)) => resource_end = bytes.len() - fields.0.len(),
                (9, Field::Bytes(bytes)) => batch.cluster = text(bytes)?,
                (10, Field::Bytes(bytes)) => batch.namespace = text(bytes)?,
                _ => {}
            }
        }
        if version > VERSION {
            return Err(Malformed("a SignalBatch from a newer release; this one reads version 1"));
        }
        if version != VERSION {
            return Err(Malformed("not a SignalBatch of version 1"));
        }
        batch.resource = Attributes { message: Fields(&bytes[..resource_end]), number: 7 };
        Ok(batch)
    }

    /// Reads a `SignalBatches` or a `SpanOutlines`.
    pub fn all_in(message: &'a [u8]) -> Result<Vec<Batch<'a>>, Malformed> {
        let (mut fields, mut batches) = (Fields(message), Vec::new());
        while let Some(bytes) = fields.find(1)? {
            batches.push(Batch::read(bytes)?);
        }
        Ok(batches)
    }

    pub fn place(&self) -> Place {
        Place::new(self.environment, self.cluster, self.namespace)
    }

    /// As the batch states it. Detection may know more of its place.
    pub fn service_id(&self) -> ServiceId {
        ServiceId::new(self.service, self.place())
    }

    /// The encoded fields before the first Signal. With encoded Signals after them, they are a batch again.
    pub fn header(&self) -> &'a [u8] {
        let mut fields = self.message;
        let mut rest = fields.0.len();
        while let Ok(Some((1..=7 | 9 | 10, _))) = fields.read() {
            rest = fields.0.len();
        }
        &self.message.0[..self.message.0.len() - rest]
    }

    /// Reads each record into one place, since a record is large. Returns how many could not be read.
    #[inline(always)]
    pub fn each_record(&self, mut take: impl FnMut(&mut Record<'a>)) -> u64 {
        let (mut fields, mut unreadable) = (self.message, 0);
        while let Ok(Some(bytes)) = fields.find(8) {
            let mut record = Record::default();
            match read_into(bytes, &mut record) {
                Ok(()) => take(&mut record),
                Err(_) => unreadable += 1,
            }
        }
        unreadable
    }

    pub fn records(&self) -> impl Iterator<Item = Result<Record<'a>, Malformed>> + use<'a> {
        let mut fields = self.message;
        std::iter::from_fn(move || fields.find(8).ok().flatten().map(read_record))
    }
}

fn read_record(bytes: &[u8]) -> Result<Record<'_>, Malformed> {
    let mut record = Record::default();
    read_into(bytes, &mut record)?;
    Ok(record)
}

#[inline(always)]
fn read_into<'a>(bytes: &'a [u8], record: &mut Record<'a>) -> Result<(), Malformed> {
    record.attributes = Attributes { message: Fields(bytes), number: 6 };
    let mut fields = Fields(bytes);
    while let Some(field) = fields.read()? {
        match field {
            (1, Field::Fixed64(nanos)) => record.time = Time::from_wire(nanos),
            (2, Field::Varint(number)) => record.level = Level::from_wire(number),
            (3, Field::Bytes(bytes)) => record.name = text(bytes)?,
            (4, Field::Bytes(bytes)) => record.body = text(bytes)?,
            (5, Field::Fixed64(bits)) => record.value = Some(f64::from_bits(bits)),
            (7, Field::Bytes(id)) => record.trace_id = id,
            (8, Field::Bytes(id)) => record.span_id = id,
            (9, Field::Bytes(id)) => record.parent_span_id = id,
            (10, Field::Varint(number)) => record.span_kind = SpanKind::from_wire(number),
            (11, Field::Varint(number)) => record.metric_type = MetricType::from_wire(number),
            (12, Field::Bytes(bytes)) => record.unit = text(bytes)?,
            (13, Field::Fixed64(nanos)) => record.start = Time::from_wire(nanos),
            (14, Field::Fixed64(bits)) => record.count = f64::from_bits(bits),
            (15, Field::Bytes(packed)) => record.buckets = packed,
            _ => {}
        }
    }
    Ok(())
}
