//! `KeyValue` and `AnyValue`. Maps are flattened to dotted keys; arrays become JSON text.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value as Json;

use super::text;
use crate::signal::wire::{Field, Fields, Malformed};
use crate::signal::{Attribute, Value, clip};

const MAX_DEPTH: usize = 32;
/// Past these, the rest is left out: the Batcher would cut it anyway.
const MAX_ATTRIBUTES: usize = 1024;
const MAX_JSON_VALUES: usize = 16 << 10;

pub enum Any<'a> {
    Empty,
    Scalar(Value<'a>),
    Array(&'a [u8]),
    Map(&'a [u8]),
}

#[inline]
pub fn any(message: &[u8]) -> Result<Any<'_>, Malformed> {
    let mut fields = Fields(message);
    let mut any = Any::Empty;
    while let Some(field) = fields.read()? {
        any = match field {
            (1, Field::Bytes(bytes)) => Any::Scalar(Value::Text(text(bytes))),
            (2, Field::Varint(flag)) => Any::Scalar(Value::Flag(flag != 0)),
            (3, Field::Varint(integer)) => Any::Scalar(Value::Integer(integer as i64)),
            (4, Field::Fixed64(bits)) => Any::Scalar(Value::Number(f64::from_bits(bits))),
            (5, Field::Bytes(array)) => Any::Array(array),
            (6, Field::Bytes(map)) => Any::Map(map),
            // Bytes that are text stay readable, and so within the redactor's reach.
            (7, Field::Bytes(bytes)) => Any::Scalar(Value::Text(
                std::str::from_utf8(bytes).map_or_else(|_| BASE64_STANDARD.encode(bytes).into(), Cow::from),
            )),
            _ => continue,
        };
    }
    Ok(any)
}

#[inline]
fn pair(message: &[u8]) -> Result<(Cow<'_, str>, Any<'_>), Malformed> {
    let mut fields = Fields(message);
    let (mut key, mut value) = (&[][..], &[][..]);
    while let Some(field) = fields.read()? {
        match field {
            (1, Field::Bytes(bytes)) => key = bytes,
            (2, Field::Bytes(bytes)) => value = bytes,
            _ => {}
        }
    }
    Ok((text(key), any(value)?))
}

#[inline]
pub fn read<'a>(message: &'a [u8], out: &mut Vec<Attribute<'a>>) -> Result<(), Malformed> {
    match pair(message)? {
        (key, Any::Scalar(value)) if out.len() < MAX_ATTRIBUTES => out.push((key, value)),
        (key, value) => flatten(key, value, 0, out)?,
    }
    Ok(())
}

fn deeper(depth: usize) -> Result<usize, Malformed> {
    if depth < MAX_DEPTH { Ok(depth + 1) } else { Err(Malformed("values are nested more than 32 deep")) }
}

fn flatten<'a>(key: Cow<'a, str>, value: Any<'a>, depth: usize, out: &mut Vec<Attribute<'a>>) -> Result<(), Malformed> {
    match value {
        _ if out.len() >= MAX_ATTRIBUTES => {}
        Any::Empty => {}
        Any::Scalar(value) => out.push((key, value)),
        Any::Array(_) => out.push((key, Value::Text(to_json_text(value)?.into()))),
        Any::Map(map) => {
            let mut pairs = Fields(map);
            while let Some((name, inner)) = pairs.find(1)?.map(pair).transpose()? {
                flatten(format!("{}.{name}", clip(&key, 256)).into(), inner, deeper(depth)?, out)?;
            }
        }
    }
    Ok(())
}

pub fn to_json_text(value: Any) -> Result<String, Malformed> {
    let mut room = MAX_JSON_VALUES;
    to_json(value, 0, &mut room).map(|json| json.to_string())
}

/// With room for the largest object that Kubernetes stores.
pub fn to_whole_json(value: Any) -> Result<Json, Malformed> {
    to_json(value, 0, &mut (16 * MAX_JSON_VALUES))
}

fn to_json(value: Any, depth: usize, room: &mut usize) -> Result<Json, Malformed> {
    *room = room.saturating_sub(1);
    Ok(match value {
        Any::Empty => Json::Null,
        Any::Scalar(value) => value.into(),
        Any::Array(array) => {
            let mut items = Fields(array);
            let mut json = Vec::new();
            while let Some(item) = items.find(1)?
                && *room > 0
            {
                json.push(to_json(any(item)?, deeper(depth)?, room)?);
            }
            json.into()
        }
        Any::Map(map) => {
            let mut pairs = Fields(map);
            let mut json = serde_json::Map::new();
            while let Some(message) = pairs.find(1)?
                && *room > 0
            {
                let (key, inner) = pair(message)?;
                json.insert(key.into(), to_json(inner, deeper(depth)?, room)?);
            }
            json.into()
        }
    })
}
