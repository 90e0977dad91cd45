//! As much of a span as joining its trace needs.
//!
//! Every Signal goes to its service's partition. A span must also meet the rest of its trace, so with several
//! partitions its outline goes to the trace's.

use std::borrow::Cow;

use bytes::Bytes;

use super::Parts;
use crate::signal::wire::{put_bytes, put_fixed64, put_message, put_varint};
use crate::signal::{Batch, Kind, Level, Record, Sealed, SpanKind, Time, partition_of_key};

/// In an outline's `unit`.
const LINK: &str = "link";

#[derive(Debug, Clone)]
pub struct Outline<'a> {
    pub trace_id: [u8; 16],
    pub id: u64,
    pub parent: u64,
    pub name: &'a str,
    pub kind: SpanKind,
    pub start: Time,
    pub millis: f64,
    pub has_failed: bool,
    /// Whom a call went to, if its attributes say.
    pub peer: Cow<'a, str>,
    /// It stands for a consumer in the trace that the consumer links to, and is counted in its own.
    pub is_link: bool,
}

fn number(id: &[u8]) -> u64 {
    id.first_chunk().map_or(0, |bytes| u64::from_le_bytes(*bytes))
}

/// The trace and the span that it links to.
fn link_of(parts: &Parts) -> Option<([u8; 16], u64)> {
    let trace_id = hex::FromHex::from_hex(parts.linked_trace.text()?).ok()?;
    Some((trace_id, number(&hex::decode(parts.linked_span.text()?).ok()?)))
}

impl<'a> Outline<'a> {
    /// From a `SpanOutlines` message.
    #[inline]
    pub fn read(record: &Record<'a>) -> Option<Outline<'a>> {
        Some(Outline {
            trace_id: record.trace_id.try_into().ok()?,
            id: number(record.span_id),
            parent: number(record.parent_span_id),
            name: record.name,
            kind: record.span_kind,
            start: record.time,
            millis: record.value.filter(|millis| millis.is_finite())?.max(0.0),
            has_failed: record.level >= Level::Error,
            peer: record.body.into(),
            is_link: record.unit == LINK,
        })
    }

    /// A span's own, and one for its link if that is all that joins it to its producer.
    #[inline(always)]
    pub fn each_of(span: &Record<'a>, parts: &Parts<'a>, mut take: impl FnMut(&Outline<'a>)) {
        let Some(mut outline) = Outline::read(span) else { return };
        outline.peer = if span.span_kind.is_call() { parts.peer() } else { Cow::default() };
        outline.has_failed = has_failed(span, parts);
        outline.is_link = false;
        take(&outline);
        if outline.parent == 0
            && let Some((trace_id, parent)) = link_of(parts)
            && trace_id != outline.trace_id
        {
            take(&Outline { trace_id, parent, is_link: true, ..outline });
        }
    }

    fn write(&self, out: &mut Vec<u8>) {
        put_fixed64(out, 1, self.start.nanos() as u64);
        put_fixed64(out, 5, self.millis.to_bits());
        let level = if self.has_failed { Level::Error } else { Level::Info };
        for (number, value) in [(2, level as u64), (10, self.kind as u64)] {
            if value != 0 {
                put_varint(out, number, value);
            }
        }
        let (id, parent) = (self.id.to_le_bytes(), self.parent.to_le_bytes());
        let unit = if self.is_link { LINK } else { "" };
        let texts = [(3, self.name), (4, &self.peer), (12, unit)].map(|(number, text)| (number, text.as_bytes()));
        for (number, bytes) in texts.into_iter().chain([(7, &self.trace_id[..]), (8, &id), (9, &parent)]) {
            if !bytes.is_empty() {
                put_bytes(out, number, bytes);
            }
        }
    }
}

/// A 5xx is a failure even with no status set. An answer that the request was wrong is none, even with one.
pub fn has_failed(span: &Record, parts: &Parts) -> bool {
    !parts.is_refused() && (span.level >= Level::Error || parts.status.is_some_and(|status| status >= 500))
}

fn put_header(out: &mut Vec<u8>, of: &Batch) {
    put_varint(out, 1, Batch::VERSION);
    put_varint(out, 2, Kind::Span as u64);
    for (number, text) in [(4, of.service), (5, of.environment), (9, of.cluster), (10, of.namespace)] {
        put_bytes(out, number, text.as_bytes());
    }
    put_fixed64(out, 6, of.received.nanos() as u64);
}

/// `SpanOutlines` messages for the spans among the batches, each with its partition. One partition needs none.
pub fn outlines(batches: &[Sealed], partitions: u16, max_message_bytes: usize) -> Vec<(u16, Bytes)> {
    if partitions <= 1 {
        return Vec::new();
    }
    let mut open = vec![Vec::<u8>::new(); partitions.into()];
    let mut messages = Vec::new();
    for sealed in batches.iter().filter(|sealed| sealed.kind == Kind::Span) {
        let Ok(batch) = Batch::read(&sealed.bytes) else { continue };
        let mut parts = vec![Vec::<u8>::new(); partitions.into()];
        for span in batch.records().flatten() {
            Outline::each_of(&span, &Parts::of(&span), |outline| {
                let part = &mut parts[usize::from(partition_of_key(&outline.trace_id, partitions))];
                if part.is_empty() {
                    put_header(part, &batch);
                }
                put_message(part, 8, |out| outline.write(out));
            });
        }
        for ((partition, message), part) in (0..partitions).zip(&mut open).zip(parts) {
            if part.is_empty() {
                continue;
            }
            if !message.is_empty() && message.len() + part.len() > max_message_bytes {
                messages.push((partition, Bytes::from(std::mem::take(message))));
            }
            put_bytes(message, 1, &part);
        }
    }
    let rest = (0..partitions).zip(open).filter(|(_, message)| !message.is_empty());
    messages.extend(rest.map(|(partition, message)| (partition, Bytes::from(message))));
    messages
}

/// A `SpanOutlines` message that tells only the time.
pub fn no_outlines(now: Time) -> Bytes {
    let mut message = Vec::new();
    let mut nobodys = Batch::default();
    nobodys.received = now;
    put_message(&mut message, 1, |out| put_header(out, &nobodys));
    message.into()
}
