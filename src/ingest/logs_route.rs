//! `POST /ingest/logs`: lines, JSON lines, a JSON array, or JSON objects back to back.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::{RawQuery, State};
use axum::http::HeaderMap;
use serde_json::value::RawValue;
use serde_json::{Value as Json, json};

use super::Receiver;
use super::door::delivery_id;
use super::formats::logs::{LogReader, MAX_LINE_BYTES, quote_non_finite};
use super::formats::surrogates;
use super::request::{Refusal, header, limit_values, media_type, off_the_runtime};
use crate::clock;
use crate::signal::{Batcher, Place, Signal, Zone};

const MAX_VALUES: usize = 2_000_000;

pub async fn receive(
    State(receiver): State<Arc<Receiver>>,
    RawQuery(query): RawQuery,
    headers: HeaderMap,
    body: Body,
) -> Result<axum::Json<Json>, Refusal> {
    let query = query.unwrap_or_default();
    let parameter = |name| {
        form_urlencoded::parse(query.as_bytes())
            .find(|(key, _)| key == name)
            .map(|(_, value)| value)
            .unwrap_or_default()
    };
    let receiving = async {
        receiver.admit(&headers)?;
        if media_type(&headers).ends_with("msgpack") {
            return Err(Refusal::unsupported("MessagePack is not read; in Fluent Bit, set `format json_lines`"));
        }
        let zone = Some(parameter("timezone")).filter(|name| !name.is_empty()).map(|name| name.parse::<Zone>());
        let zone = zone.transpose().map_err(|error| Refusal::malformed(format!("timezone: {error:#}")))?;
        let payload = receiver.memory.read(&headers, body, receiver.max_body_bytes).await?;
        let mut room = receiver.room_for(&payload.bytes).await?;
        let reader = LogReader::new("http", &parameter("service")).in_zone(&zone.unwrap_or_default().0);
        let mut sink = Sink {
            batcher: receiver.door.batcher(),
            place: Place::new(&parameter("environment"), &parameter("cluster"), &parameter("namespace")),
            count: 0,
            max_bytes: room.max_bytes,
        };
        off_the_runtime(payload.bytes.len() * 4, || {
            read(&payload.bytes, media_type(&headers) == "application/json", reader, &mut sink)
        })?;
        room.shrink_to(sink.batcher.bytes_written());
        let key = header(&headers, "idempotency-key");
        let is_known_again = !key.is_empty() || (sink.batcher.all_timed() && !sink.batcher.is_of_one_second());
        let id = is_known_again.then(|| delivery_id(&[key.as_bytes(), query.as_bytes(), &payload.bytes]));
        receiver.door.store(id, &sink.batcher.finish()).await?;
        Ok(axum::Json(json!({"accepted": sink.count})))
    };
    receiving.await.map_err(|refusal| receiver.note("logs", refusal))
}

struct Sink<'a> {
    batcher: Batcher<'a>,
    place: Place,
    count: usize,
    max_bytes: usize,
}

impl Sink<'_> {
    fn take(&mut self, signals: &mut Vec<Signal>) -> Result<(), Refusal> {
        for signal in signals.drain(..) {
            self.batcher.push_signal(&signal.located(&self.place));
            self.count += 1;
        }
        if self.batcher.bytes_written() > self.max_bytes {
            return Err(Refusal::too_large(format!("it unfolds to more than {} bytes of Signals", self.max_bytes)));
        }
        Ok(())
    }
}

/// The records of a JSON array, or of JSON that is declared so and not one a line. `None` for what is read as
/// lines: `[main] started` begins like an array too.
fn records(text: &str, says_json: bool) -> Result<Option<Vec<&RawValue>>, Refusal> {
    let is_one_document = serde_json::from_str::<&RawValue>(text).is_ok();
    if is_one_document && text.trim_start().starts_with('[') {
        limit_values(text.as_bytes(), MAX_VALUES)?;
        return Ok(serde_json::from_str(text).ok());
    }
    if !says_json || (!is_one_document && text.trim().contains('\n')) {
        return Ok(None);
    }
    // Fluent Bit's `json_stream` puts its records back to back.
    let stream = serde_json::Deserializer::from_str(text).into_iter::<&RawValue>();
    match stream.take(MAX_VALUES + 1).collect::<Result<Vec<_>, _>>() {
        Ok(all) if all.len() > MAX_VALUES => {
            Err(Refusal::too_large(format!("the body has more than {MAX_VALUES} values")))
        }
        all => Ok(all.ok()),
    }
}

fn read(body: &[u8], says_json: bool, mut reader: LogReader, sink: &mut Sink) -> Result<(), Refusal> {
    let now = clock::now();
    let mut signals = Vec::new();
    let text = encoding_rs::UTF_8.decode(body).0;
    let json = quote_non_finite(&text);
    let Some(items) = records(&json, says_json)? else {
        for chunk in text.as_bytes().chunks(64 << 10) {
            reader.feed(chunk, now, &mut signals);
            sink.take(&mut signals)?;
        }
        reader.finish(now, &mut signals);
        return sink.take(&mut signals);
    };
    for item in items.into_iter().map(RawValue::get) {
        let fitting = Some(item).filter(|item| item.len() <= MAX_LINE_BYTES);
        match fitting.and_then(|item| serde_json::from_str::<Json>(&surrogates::mend(item)).ok()) {
            Some(record) => signals.push(reader.read_json(record, now)),
            None => {
                reader.feed(item.replace(['\r', '\n'], " ").as_bytes(), now, &mut signals);
                reader.finish(now, &mut signals);
            }
        }
        sink.take(&mut signals)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_is_split_into_records_unless_it_is_lines() {
        for (text, says_json, count) in [
            ("[{},\n{}]", false, Some(2)),
            (r#"{"log":"a"}{"log":"b"} {"log":"c"}"#, true, Some(3)),
            ("{\n\"log\": \"a\"\n}\n", true, Some(1)),
            ("{}\n{}\n", true, None),
            ("{}", false, None),
            ("[main] started", true, None),
        ] {
            assert_eq!(records(text, says_json).unwrap().map(|all| all.len()), count, "{text}");
        }
    }

    #[test]
    fn the_limit_on_values_spares_lines_that_begin_with_a_bracket() {
        let lines = format!("[main] {}", ",".repeat(MAX_VALUES + 1));
        assert!(records(&lines, false).unwrap().is_none());
    }
}
