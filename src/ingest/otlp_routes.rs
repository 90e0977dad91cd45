//! OTLP over HTTP and gRPC, with the answers that make exporters retry what can be retried, and only that.

use std::convert::Infallible;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::header::CONTENT_TYPE;
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use http_body_util::{BodyExt, BodyStream, Full, StreamBody};
use prost::Message;
use serde_json::{Value as Json, json};
use tonic::{Code, Status};

use super::Receiver;
use super::door::delivery_id;
use super::formats::otlp;
use super::request::{Refusal, header, media_type, off_the_runtime};
use crate::signal::Kind;

const PROTOBUF: &str = "application/x-protobuf";
const JSON: &str = "application/json";
/// A gRPC message begins with a byte that says whether it is compressed, and four of length.
const FRAME_HEAD: usize = 5;

/// `google.rpc.Status`.
#[derive(prost::Message, serde::Serialize)]
struct RpcStatus {
    #[prost(int32, tag = "1")]
    code: i32,
    #[prost(string, tag = "2")]
    message: String,
}

fn code(refusal: &Refusal) -> Code {
    match refusal.status {
        StatusCode::SERVICE_UNAVAILABLE => Code::Unavailable,
        StatusCode::PAYLOAD_TOO_LARGE => Code::ResourceExhausted,
        StatusCode::UNSUPPORTED_MEDIA_TYPE => Code::Unimplemented,
        StatusCode::UNAUTHORIZED => Code::Unauthenticated,
        StatusCode::FORBIDDEN => Code::PermissionDenied,
        _ => Code::InvalidArgument,
    }
}

/// The three kinds of export response have one layout.
#[derive(prost::Message)]
struct ExportResponse {
    #[prost(message, optional, tag = "1")]
    partial_success: Option<PartialSuccess>,
}

#[derive(prost::Message)]
struct PartialSuccess {
    #[prost(uint64, tag = "1")]
    rejected: u64,
    #[prost(string, tag = "2")]
    error_message: String,
}

impl ExportResponse {
    fn to_json(&self, kind: Kind) -> Json {
        let Some(PartialSuccess { rejected, error_message }) = &self.partial_success else { return json!({}) };
        let key = match kind {
            Kind::Metric => "rejectedDataPoints",
            Kind::Span => "rejectedSpans",
            _ => "rejectedLogRecords",
        };
        json!({"partialSuccess": {key: rejected.to_string(), "errorMessage": error_message}})
    }
}

fn with_type(media_type: &'static str, body: Body) -> Response {
    let mut response = Response::new(body);
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(media_type));
    response
}

/// All that can be read of a request is stored, or none of it.
async fn store(receiver: &Receiver, kind: Kind, is_json: bool, request: &[u8]) -> Result<ExportResponse, Refusal> {
    let mut room = receiver.room_for(request).await?;
    let mut batcher = receiver.door.batcher();
    let mut reader = otlp::Reader::new(&mut batcher, "", room.max_bytes);
    match off_the_runtime(request.len(), || if is_json { reader.json(request) } else { reader.protobuf(kind, request) })
    {
        Ok(()) => {}
        Err(error @ otlp::Error::TooLarge(_)) => return Err(Refusal::too_large(error)),
        Err(error) => return Err(Refusal::malformed(error)),
    }
    let left_out = [("no_value", reader.valueless), ("own_telemetry", reader.own)];
    let rejected = reader.rejected;
    room.shrink_to(batcher.bytes_written());
    let id = batcher.all_timed().then(|| delivery_id(&[request]));
    receiver.door.store(id, &batcher.finish()).await?;
    for (reason, count) in left_out.into_iter().filter(|(_, count)| *count > 0) {
        receiver.door.counters.dropped(reason, count);
    }
    let partial_success = rejected.reason().map(|reason| {
        receiver.door.counters.dropped("malformed", rejected.count - 1);
        PartialSuccess { rejected: rejected.count, error_message: receiver.door.reject("otlp", "malformed", &reason) }
    });
    Ok(ExportResponse { partial_success })
}

pub async fn http(kind: Kind, State(receiver): State<Arc<Receiver>>, request: Request) -> Response {
    let (Parts { headers, .. }, body) = request.into_parts();
    let media_type = media_type(&headers);
    let is_json = media_type == JSON;
    let receiving = async {
        receiver.admit(&headers)?;
        if !is_json && media_type != PROTOBUF && media_type != "application/protobuf" {
            return Err(Refusal::unsupported(format!("Content-Type must be {PROTOBUF} or {JSON}")));
        }
        let payload = receiver.memory.read(&headers, body, receiver.max_body_bytes).await?;
        store(&receiver, kind, is_json, &payload.bytes).await
    };
    match receiving.await.map_err(|refusal| receiver.note("otlp", refusal)) {
        Ok(response) if is_json => axum::Json(response.to_json(kind)).into_response(),
        Ok(response) => with_type(PROTOBUF, response.encode_to_vec().into()),
        Err(refusal) => {
            let status = RpcStatus { code: code(&refusal) as i32, message: refusal.message.clone() };
            if is_json {
                refusal.with_body(axum::Json(status))
            } else {
                refusal.with_body(([(CONTENT_TYPE, PROTOBUF)], status.encode_to_vec()))
            }
        }
    }
}

/// The frame is read here rather than by tonic's codec, so that gRPC shares HTTP's memory bound and
/// reads every gzip member.
pub async fn grpc(kind: Kind, State(receiver): State<Arc<Receiver>>, request: Request) -> Response {
    let (Parts { headers, .. }, body) = request.into_parts();
    let receiving = async {
        receiver.admit(&headers)?;
        let mut payload = receiver.memory.read_raw(body, receiver.max_body_bytes + FRAME_HEAD).await?;
        let is_whole = |head: &&[u8; FRAME_HEAD]| {
            u32::from_be_bytes([head[1], head[2], head[3], head[4]]) as usize == payload.bytes.len() - FRAME_HEAD
        };
        let head = payload
            .bytes
            .first_chunk()
            .filter(is_whole)
            .ok_or_else(|| Refusal::malformed("expected exactly one gRPC message"))?;
        if head[0] != 0 {
            payload = payload.decode(header(&headers, "grpc-encoding"), FRAME_HEAD)?;
        }
        store(&receiver, kind, false, &payload.bytes[FRAME_HEAD..]).await
    };
    let mut response = match receiving.await.map_err(|refusal| receiver.note("otlp", refusal)) {
        Ok(response) => {
            let trailers = HeaderMap::from_iter([(Status::GRPC_STATUS, HeaderValue::from_static("0"))]);
            let length = (response.encoded_len() as u32).to_be_bytes();
            let message = Full::new(Bytes::from([&[0], &length[..], &response.encode_to_vec()].concat()));
            // As a stream it has no Content-Length, which some gRPC clients take amiss.
            let body = message.with_trailers(std::future::ready(Some(Ok::<_, Infallible>(trailers))));
            with_type("application/grpc", Body::new(StreamBody::new(BodyStream::new(body))))
        }
        Err(refusal) => Status::new(code(&refusal), refusal.message).into_http(),
    };
    response.headers_mut().insert("grpc-accept-encoding", HeaderValue::from_static("gzip,zstd,identity"));
    response
}

pub async fn grpc_unknown(headers: HeaderMap) -> Response {
    if media_type(&headers).starts_with("application/grpc") {
        Status::unimplemented("only OTLP's logs, metrics and trace services are here").into_http()
    } else {
        Refusal::new(StatusCode::NOT_FOUND, "not_found", "this port speaks OTLP/gRPC; OTLP/HTTP is on listen.http")
            .into_response()
    }
}
