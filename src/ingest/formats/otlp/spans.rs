//! `Span`.

use std::borrow::Cow;

use super::{attributes, text};
use crate::signal::wire::{Field, Fields, Malformed};
use crate::signal::{Attribute, Batcher, Level, Record, SpanKind, Time, Value, Words};

const STATUS_ERROR: u64 = 2;
/// A sampler's threshold has this many hex digits, of which the trailing zeros are left out.
const THRESHOLD_DIGITS: usize = 14;

/// How many spans one stands for, by the `ot=th:` in its `tracestate`. `None` if that says nothing, or 1.
#[cold]
fn adjusted_count(state: &str) -> Option<f64> {
    let own = state.split(',').find_map(|member| member.trim().strip_prefix("ot="))?;
    let digits = own.split(';').find_map(|pair| pair.strip_prefix("th:"))?;
    if digits.starts_with('+') {
        return None;
    }
    let missing = THRESHOLD_DIGITS.checked_sub(digits.len())?;
    let (all, dropped) = (1_u64 << (4 * THRESHOLD_DIGITS), u64::from_str_radix(digits, 16).ok()? << (4 * missing));
    (dropped > 0).then(|| all as f64 / (all - dropped) as f64)
}

#[inline]
pub fn read<'a>(
    batcher: &mut Batcher,
    message: &'a [u8],
    attributes: &mut Vec<Attribute<'a>>,
) -> Result<(), Malformed> {
    let mut fields = Fields(message);
    let mut record = Record::default();
    let mut end = Time::UNSET;
    let mut name = Cow::default();
    let mut body = Cow::default();
    let mut is_linked = false;
    while let Some(field) = fields.read()? {
        match field {
            (1, Field::Bytes(id)) => record.trace_id = id,
            (2, Field::Bytes(id)) => record.span_id = id,
            (3, Field::Bytes(state)) => record.count = adjusted_count(&text(state)).unwrap_or_default(),
            (4, Field::Bytes(id)) => record.parent_span_id = id,
            (5, Field::Bytes(bytes)) => name = text(bytes),
            (6, Field::Varint(kind)) => record.span_kind = SpanKind::from_wire(kind),
            (7, Field::Fixed64(nanos)) => record.time = Time::from_wire(nanos),
            (8, Field::Fixed64(nanos)) => end = Time::from_wire(nanos),
            (9, Field::Bytes(pair)) => attributes::read(pair, attributes)?,
            (11, Field::Bytes(event)) if Fields(event).find(2)? == Some(b"exception") => {
                let mut pairs = Fields(event);
                while let Some(pair) = pairs.find(3)? {
                    attributes::read(pair, attributes)?;
                }
            }
            (13, Field::Bytes(link)) if !is_linked => {
                is_linked = true;
                for (number, key) in [(1, "link.trace_id"), (2, "link.span_id")] {
                    attributes
                        .extend(Fields(link).find(number)?.map(|id| (key.into(), Value::Text(hex::encode(id).into()))));
                }
            }
            (15, Field::Bytes(status)) => {
                let mut fields = Fields(status);
                while let Some(field) = fields.read()? {
                    match field {
                        (2, Field::Bytes(bytes)) => body = text(bytes),
                        (3, Field::Varint(STATUS_ERROR)) => record.level = Level::Error,
                        _ => {}
                    }
                }
            }
            (1 | 2 | 5 | 6 | 7, _) => return Err(Malformed("not a span; was it sent to the right path?")),
            _ => {}
        }
    }
    let value = (!record.time.is_unset()).then(|| end.since(record.time).as_nanos() as f64 / 1e6);
    batcher.push(&Record { name: &name, body: &body, value, unit: "ms", ..record }, attributes);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_threshold_gives_the_adjusted_count() {
        for (state, expected) in [
            ("ot=th:8", Some(2.0)),
            ("vendor=x, ot=rv:0123456789abcd;th:c", Some(4.0)),
            ("ot=th:ffffffffffffff", Some(2.0_f64.powi(56))),
            ("ot=th:0", None),
            ("ot=th:", None),
            ("ot=th:800000000000000", None),
            ("not=th:8", None),
        ] {
            assert_eq!(adjusted_count(state), expected, "{state}");
        }
    }
}
