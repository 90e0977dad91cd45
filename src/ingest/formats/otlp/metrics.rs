//! `Metric`, of every type. A distribution's value is its mean.

use super::{Error, Origin, Reader, attributes, subjects, text};
use crate::signal::wire::{Field, Fields, Malformed, packed_fixed64};
use crate::signal::{Attribute, Kind, MetricType, Record, Time, Value};

// The field of `Metric` that holds each type's data.
const GAUGE: u64 = 5;
const SUM: u64 = 7;
const HISTOGRAM: u64 = 9;
const EXPONENTIAL: u64 = 10;
const SUMMARY: u64 = 11;

const DELTA: u64 = 1;
const NO_RECORDED_VALUE: u64 = 1;
const MAX_BUCKETS: usize = 2048;

#[inline]
pub(super) fn read<'a>(
    reader: &mut Reader,
    origin: &Origin,
    message: &'a [u8],
    attributes: &mut Vec<Attribute<'a>>,
    buckets: &mut Vec<u8>,
) -> Result<(), Error> {
    let mut fields = Fields(message);
    let mut name = &[][..];
    let mut unit = &[][..];
    let mut data = (GAUGE, &[][..]);
    while let Some(field) = fields.read()? {
        match field {
            (1, Field::Bytes(bytes)) => name = bytes,
            (2, Field::Bytes(_description)) => {}
            (3, Field::Bytes(bytes)) => unit = bytes,
            (shape @ (GAUGE | SUM | HISTOGRAM | EXPONENTIAL | SUMMARY), Field::Bytes(bytes)) => data = (shape, bytes),
            (1 | 2 | 3 | GAUGE | SUM, _) => {
                return Err(Malformed("not a metric; was it sent to the right path?").into());
            }
            _ => {}
        }
    }
    let (name, unit) = (text(name), text(unit));
    let (shape, data) = data;
    let metric_type = metric_type(shape, data)?;
    let mut points = Fields(data);
    let subject_label = subjects::label_for(&name);
    let mut read_points = || {
        while let Some(point) = points.find(1)? {
            attributes.clear();
            buckets.clear();
            let mut record = Record { name: &name, unit: &unit, metric_type, ..Record::default() };
            if read_point(shape, point, &mut record, attributes)? {
                match shape {
                    HISTOGRAM => explicit_buckets(point, buckets)?,
                    EXPONENTIAL => exponential_buckets(point, buckets)?,
                    _ => {}
                }
                if let Some(label) = subject_label {
                    subjects::begin(reader.batcher, origin, label, attributes);
                }
                reader.batcher.push(&Record { buckets, ..record }, attributes);
                reader.check_size()?;
            } else {
                reader.valueless += 1;
            }
        }
        Ok(())
    };
    let read = read_points();
    // The next metric is the sender's own again, even after an error.
    if subject_label.is_some() {
        origin.begin(reader.batcher, Kind::Metric);
    }
    read
}

fn metric_type(shape: u64, data: &[u8]) -> Result<MetricType, Malformed> {
    let mut fields = Fields(if shape == GAUGE { &[] } else { data });
    let (mut is_delta, mut is_monotonic) = (false, false);
    while let Some(field) = fields.read()? {
        match field {
            (2, Field::Varint(temporality)) => is_delta = temporality == DELTA,
            (3, Field::Varint(flag)) => is_monotonic = flag != 0,
            _ => {}
        }
    }
    Ok(match (shape, is_delta) {
        (SUM, true) if is_monotonic => MetricType::DeltaCounter,
        (SUM, true) => MetricType::DeltaGauge,
        (SUM, false) if is_monotonic => MetricType::Counter,
        (HISTOGRAM | EXPONENTIAL, true) => MetricType::DeltaHistogram,
        (HISTOGRAM | EXPONENTIAL, false) => MetricType::Histogram,
        (SUMMARY, _) => MetricType::Summary,
        _ => MetricType::Gauge,
    })
}

/// Returns whether the point has a value.
#[inline]
fn read_point<'a>(
    shape: u64,
    point: &'a [u8],
    record: &mut Record,
    attributes: &mut Vec<Attribute<'a>>,
) -> Result<bool, Malformed> {
    let (attributes_field, flags_field) = match shape {
        HISTOGRAM => (9, 10),
        EXPONENTIAL => (1, 10),
        _ => (7, 8),
    };
    let mut fields = Fields(point);
    let is_number = shape <= SUM;
    // A summary's sum is not optional, so a sum of zero is absent from the wire.
    let mut sum = (shape == SUMMARY).then_some(0.0);
    let mut recorded = true;
    while let Some(field) = fields.read()? {
        match field {
            (2, Field::Fixed64(nanos)) if record.metric_type != MetricType::Gauge => {
                record.start = Time::from_wire(nanos)
            }
            (3, Field::Fixed64(nanos)) => record.time = Time::from_wire(nanos),
            (4, Field::Fixed64(bits)) if is_number => record.value = Some(f64::from_bits(bits)),
            (6, Field::Fixed64(integer)) if is_number => record.value = Some(integer as i64 as f64),
            (4, Field::Fixed64(count)) => record.count = count as f64,
            (5, Field::Fixed64(bits)) => sum = Some(f64::from_bits(bits)),
            (6, Field::Bytes(quantile)) if shape == SUMMARY && attributes.len() < 256 => {
                attributes.push(quantile_value(quantile)?)
            }
            (number, Field::Bytes(pair)) if number == attributes_field => attributes::read(pair, attributes)?,
            (number, Field::Varint(flags)) if number == flags_field => recorded = flags & NO_RECORDED_VALUE == 0,
            _ => {}
        }
    }
    if !is_number {
        record.value = if record.count > 0.0 { sum.map(|sum| sum / record.count) } else { None };
    }
    Ok(recorded && (!is_number || record.value.is_some()))
}

fn quantile_value<'a>(message: &[u8]) -> Result<Attribute<'a>, Malformed> {
    let mut fields = Fields(message);
    let mut pair = [0.0; 2];
    while let Some(field) = fields.read()? {
        if let (number @ (1 | 2), Field::Fixed64(bits)) = field {
            pair[number as usize - 1] = f64::from_bits(bits);
        }
    }
    Ok((format!("{}{}", Record::QUANTILE_PREFIX, pair[0]).into(), Value::Number(pair[1])))
}

/// A repeated number may come packed or one by one.
fn repeated(message: &[u8], wanted: u64, are_varints: bool) -> Result<Vec<u64>, Malformed> {
    let mut fields = Fields(message);
    let mut values = Vec::new();
    while let Some((number, field)) = fields.read()?
        && values.len() < MAX_BUCKETS
    {
        match field {
            _ if number != wanted => {}
            Field::Varint(value) | Field::Fixed64(value) => values.push(value),
            Field::Bytes(packed) if are_varints => {
                let mut packed = Fields(packed);
                while !packed.0.is_empty() && values.len() < MAX_BUCKETS {
                    values.push(packed.varint()?);
                }
            }
            Field::Bytes(packed) => values.extend(packed_fixed64(packed).take(MAX_BUCKETS)),
            Field::Fixed32 => {}
        }
    }
    Ok(values)
}

fn explicit_buckets(point: &[u8], out: &mut Vec<u8>) -> Result<(), Malformed> {
    let bounds = repeated(point, 7, false)?.into_iter().map(f64::from_bits).chain([f64::INFINITY]);
    for (bound, count) in bounds.zip(repeated(point, 6, false)?) {
        Record::pack_bucket(out, bound, count as f64);
    }
    Ok(())
}

fn zigzag(message: &[u8], number: u64) -> Result<f64, Malformed> {
    let encoded = repeated(message, number, true)?.pop().unwrap_or_default() as u32;
    Ok(((encoded >> 1) as i32 ^ -((encoded & 1) as i32)).into())
}

/// Bucket `i` holds the sizes in `(base^i, base^(i+1)]`, where `base` is `2^(2^-scale)`.
fn exponential_buckets(point: &[u8], out: &mut Vec<u8>) -> Result<(), Malformed> {
    let step = (-zigzag(point, 6)?).exp2();
    let side = |number| {
        let message = Fields(point).find(number)?.unwrap_or_default();
        Ok::<_, Malformed>((zigzag(message, 1)?, repeated(message, 2, true)?))
    };
    let ((negative_offset, negative), (offset, positive)) = (side(9)?, side(8)?);
    for (index, count) in negative.iter().enumerate().rev() {
        Record::pack_bucket(out, -((negative_offset + index as f64) * step).exp2(), *count as f64);
    }
    Record::pack_bucket(out, 0.0, repeated(point, 7, false)?.pop().unwrap_or_default() as f64);
    // An empty bucket first marks where the lowest real one begins.
    for (index, count) in positive.first().map(|_| &0).into_iter().chain(&positive).enumerate() {
        Record::pack_bucket(out, ((offset + index as f64) * step).exp2(), *count as f64);
    }
    Ok(())
}
