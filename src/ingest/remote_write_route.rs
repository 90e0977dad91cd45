//! `POST /api/v1/write`. Prometheus retries every 5xx, and by default nothing else.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};

use super::Receiver;
use super::door::delivery_id;
use super::formats::prometheus::remote_write::{Error, Version, Written};
use super::request::{Refusal, header, media_type, off_the_runtime};
use crate::domain::counted;

fn version(headers: &HeaderMap) -> Result<Version, Refusal> {
    let mut parameters = header(headers, "content-type").split(';').filter_map(|part| part.trim().split_once('='));
    let message = parameters.find(|(key, _)| key.eq_ignore_ascii_case("proto")).map(|(_, it)| it.trim_matches('"'));
    match (media_type(headers).as_str(), message) {
        ("application/x-protobuf" | "", None | Some("prometheus.WriteRequest")) => Ok(Version::One),
        ("application/x-protobuf", Some("io.prometheus.write.v2.Request")) => Ok(Version::Two),
        _ => Err(Refusal::unsupported("Content-Type must be that of remote write 1.0 or 2.0")),
    }
}

async fn store(receiver: &Receiver, headers: &HeaderMap, body: Body) -> Result<Written, Refusal> {
    receiver.admit(headers)?;
    let version = version(headers)?;
    let encoding = Some(header(headers, "content-encoding")).filter(|given| !given.is_empty()).unwrap_or("snappy");
    let payload = receiver.memory.read_raw(body, receiver.max_body_bytes).await?.decode(encoding, 0)?;
    let mut room = receiver.room_for(&payload.bytes).await?;
    let mut batcher = receiver.door.batcher();
    let reading = || receiver.remote_writers.read(version, &payload.bytes, &mut batcher, room.max_bytes);
    let written = off_the_runtime(payload.bytes.len() * 4, reading).map_err(|error| match error {
        Error::TooLarge { .. } => Refusal::too_large(error),
        _ => Refusal::malformed(error),
    })?;
    room.shrink_to(batcher.bytes_written());
    let id = batcher.all_timed().then(|| delivery_id(&[&payload.bytes]));
    receiver.door.store(id, &batcher.finish()).await?;
    if written.valueless > 0 {
        receiver.door.counters.dropped("no_value", written.valueless);
    }
    Ok(written)
}

pub async fn receive(State(receiver): State<Arc<Receiver>>, headers: HeaderMap, body: Body) -> Response {
    let (written, refusal) = match store(&receiver, &headers, body).await {
        Ok(written) => {
            let left_out = || format!("{} left out, of series with no __name__", counted(written.nameless, "sample"));
            let refusal = (written.nameless > 0).then(|| Refusal::malformed(left_out()));
            (written, refusal)
        }
        Err(refusal) => (Written::default(), Some(refusal)),
    };
    let counts = [
        ("x-prometheus-remote-write-samples-written", written.samples.to_string()),
        ("x-prometheus-remote-write-histograms-written", written.histograms.to_string()),
        ("x-prometheus-remote-write-exemplars-written", "0".into()),
    ];
    match refusal {
        Some(refusal) => (counts, receiver.note("prometheus", refusal)).into_response(),
        None => (StatusCode::NO_CONTENT, counts).into_response(),
    }
}
