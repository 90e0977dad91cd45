//! Reads a request's body within its limit and the receiver's memory, and says why when it cannot.

use std::io::Read;
use std::task::Poll;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::http::header::{CONTENT_ENCODING, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use flate2::bufread::MultiGzDecoder;
use http_body_util::BodyExt;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::error::Elapsed;

use crate::bus::Unavailable;

const BODY_TIMEOUT: Duration = Duration::from_secs(30);
/// Memory is handed out in pieces of this size.
const PIECE: usize = 16 << 10;
/// A name that is sent once is stored with each point, so Signals take more than their body. No real one grows by
/// half as much as this.
const MAX_GROWTH: usize = 32;
/// The most memory that a zstd frame may ask for, as a power of two.
const MAX_ZSTD_WINDOW_LOG: u32 = 25;
/// How long a body waits for others to be parsed.
const TURN_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub struct Refusal {
    pub status: StatusCode,
    /// The label that counts it.
    pub reason: &'static str,
    pub message: String,
    /// The sender has not shown who it is.
    pub of_stranger: bool,
}

impl Refusal {
    pub fn new(status: StatusCode, reason: &'static str, message: impl ToString) -> Refusal {
        let of_stranger = matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN);
        Refusal { status, reason, message: message.to_string(), of_stranger }
    }

    pub fn malformed(message: impl ToString) -> Refusal {
        Refusal::new(StatusCode::BAD_REQUEST, "malformed", message)
    }

    pub fn too_large(message: impl ToString) -> Refusal {
        Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, "too_large", message)
    }

    pub fn unsupported(message: impl ToString) -> Refusal {
        Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "unsupported", message)
    }

    pub fn unauthorized(message: impl ToString) -> Refusal {
        Refusal::new(StatusCode::UNAUTHORIZED, "unauthorized", message)
    }

    fn later(reason: &'static str, message: impl ToString) -> Refusal {
        Refusal::new(StatusCode::SERVICE_UNAVAILABLE, reason, message)
    }

    /// The status, and the headers that go with it, around any body.
    pub fn with_body(&self, body: impl IntoResponse) -> Response {
        let mut response = (self.status, body).into_response();
        match self.status {
            StatusCode::SERVICE_UNAVAILABLE => {
                response.headers_mut().insert(RETRY_AFTER, HeaderValue::from_static("1"))
            }
            StatusCode::UNAUTHORIZED => {
                response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))
            }
            _ => None,
        };
        response
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        self.with_body(axum::Json(serde_json::json!({"error": self.message})))
    }
}

impl From<Unavailable> for Refusal {
    fn from(error: Unavailable) -> Refusal {
        Refusal::later(if matches!(error, Unavailable::Backlog) { "backlog" } else { "bus_down" }, error)
    }
}

/// Most requests never wait, and those are spared the making of a timer.
async fn timeout<T>(limit: Duration, work: impl Future<Output = T>) -> Result<T, Elapsed> {
    let mut work = std::pin::pin!(work);
    match std::future::poll_fn(|context| Poll::Ready(work.as_mut().poll(context))).await {
        Poll::Ready(done) => Ok(done),
        Poll::Pending => tokio::time::timeout(limit, work).await,
    }
}

pub fn header<'h>(headers: &'h HeaderMap, name: &str) -> &'h str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

/// The content type without its parameters, in lower case.
pub fn media_type(headers: &HeaderMap) -> String {
    header(headers, "content-type").split(';').next().unwrap_or_default().trim().to_ascii_lowercase()
}

/// The memory that all the requests in flight may take together.
pub struct Memory {
    bodies: Semaphore,
    /// For what the bodies become.
    signals: Semaphore,
    max_signal_bytes: usize,
}

/// Room for the Signals of one body, until it is dropped.
pub struct Room<'m> {
    pub max_bytes: usize,
    share: SemaphorePermit<'m>,
}

impl Room<'_> {
    /// Gives back what the Signals turned out not to need.
    pub fn shrink_to(&mut self, bytes: usize) {
        drop(self.share.split(self.share.num_permits().saturating_sub(bytes.div_ceil(PIECE))));
    }
}

/// A body, which holds its share of that memory until it is dropped.
pub struct Payload<'m> {
    pub bytes: Vec<u8>,
    limit: usize,
    memory: &'m Memory,
    share: Option<SemaphorePermit<'m>>,
}

impl Memory {
    /// The largest body fits, both compressed and inflated.
    pub fn new(max_body_bytes: usize) -> Memory {
        let room = || Semaphore::new((max_body_bytes * 2).max(32 << 20) / PIECE + 8);
        Memory { bodies: room(), signals: room(), max_signal_bytes: max_body_bytes * 2 }
    }

    /// Taken before a body is parsed, for the most that it may become.
    pub async fn room_for(&self, body: &[u8]) -> Result<Room<'_>, Refusal> {
        let max_bytes = (body.len() * MAX_GROWTH + 4 * PIECE).min(self.max_signal_bytes);
        let share = timeout(TURN_TIMEOUT, self.signals.acquire_many(max_bytes.div_ceil(PIECE) as u32));
        let share = share.await.ok().and_then(Result::ok);
        Ok(Room { max_bytes, share: share.ok_or_else(|| Refusal::later("overload", "too much is in flight"))? })
    }

    /// The body as it was sent.
    pub async fn read_raw(&self, mut body: Body, limit: usize) -> Result<Payload<'_>, Refusal> {
        let mut payload = Payload { bytes: Vec::new(), limit, memory: self, share: None };
        let announced = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
        payload.check_limit(announced)?;
        payload.bytes.reserve(announced.min(1 << 20));
        let reading = async {
            while let Some(frame) = body.frame().await {
                let frame = frame.map_err(|error| Refusal::malformed(format!("the body is cut short: {error}")))?;
                frame.data_ref().map_or(Ok(()), |data| payload.extend(data))?;
            }
            Ok::<_, Refusal>(())
        };
        timeout(BODY_TIMEOUT, reading)
            .await
            .map_err(|_| Refusal::later("slow", "the body took more than 30s to arrive"))??;
        Ok(payload)
    }

    pub async fn read(&self, headers: &HeaderMap, body: Body, limit: usize) -> Result<Payload<'_>, Refusal> {
        self.read_raw(body, limit).await?.decode(header(headers, CONTENT_ENCODING.as_str()), 0)
    }
}

impl<'m> Payload<'m> {
    fn check_limit(&self, size: usize) -> Result<(), Refusal> {
        if size > self.limit {
            Err(Refusal::too_large(format!("the body is larger than {} bytes", self.limit)))
        } else {
            Ok(())
        }
    }

    fn extend(&mut self, data: &[u8]) -> Result<(), Refusal> {
        self.make_room(self.bytes.len() + data.len())?;
        self.bytes.extend_from_slice(data);
        Ok(())
    }

    fn make_room(&mut self, size: usize) -> Result<(), Refusal> {
        self.check_limit(size)?;
        let needed = size.div_ceil(PIECE).saturating_sub(self.share.as_ref().map_or(0, SemaphorePermit::num_permits));
        if needed > 0 {
            let more = self
                .memory
                .bodies
                .try_acquire_many(needed as u32)
                .map_err(|_| Refusal::later("overload", "too much is in flight"))?;
            match &mut self.share {
                Some(share) => share.merge(more),
                None => self.share = Some(more),
            }
        }
        Ok(())
    }

    /// Undoes the content encoding of what follows the first `skip` bytes, which stay as they are.
    pub fn decode(self, encoding: &str, skip: usize) -> Result<Payload<'m>, Refusal> {
        let encoding = encoding.trim().to_ascii_lowercase();
        if matches!(encoding.as_str(), "" | "identity") {
            return Ok(self);
        }
        let (kept, compressed) = self.bytes.split_at(skip.min(self.bytes.len()));
        let mut inflated = Payload { bytes: kept.into(), limit: self.limit, memory: self.memory, share: None };
        off_the_runtime(compressed.len() * 8, || match encoding.as_str() {
            "gzip" | "x-gzip" | "zstd" | "snappy" if compressed.is_empty() => Ok(()),
            "gzip" | "x-gzip" => inflated.inflate("gzip", MultiGzDecoder::new(compressed)),
            "zstd" => {
                let mut decoder = zstd::Decoder::with_buffer(compressed).map_err(Refusal::malformed)?;
                decoder.window_log_max(MAX_ZSTD_WINDOW_LOG).map_err(Refusal::malformed)?;
                inflated.inflate("zstd", decoder)
            }
            "snappy" => inflated.inflate_snappy(compressed),
            _ => Err(Refusal::unsupported("only gzip, zstd, snappy and identity encodings are read")),
        })?;
        Ok(inflated)
    }

    fn inflate(&mut self, encoding: &str, mut decoder: impl Read) -> Result<(), Refusal> {
        let mut chunk = vec![0; 64 << 10];
        loop {
            match decoder.read(&mut chunk).map_err(|error| Refusal::malformed(format!("not {encoding}: {error}")))? {
                0 => return Ok(()),
                length => self.extend(&chunk[..length])?,
            }
        }
    }

    /// One block, which says how large it will be.
    fn inflate_snappy(&mut self, compressed: &[u8]) -> Result<(), Refusal> {
        let malformed = |error| Refusal::malformed(format!("not a block of snappy: {error}"));
        let start = self.bytes.len();
        let size = start + snap::raw::decompress_len(compressed).map_err(malformed)?;
        self.make_room(size)?;
        self.bytes.resize(size, 0);
        snap::raw::Decoder::new().decompress(compressed, &mut self.bytes[start..]).map(drop).map_err(malformed)
    }
}

/// A parsed value takes many times the memory of its text, so their number has a limit of its own.
pub fn limit_values(json: &[u8], max_values: usize) -> Result<(), Refusal> {
    match memchr::memchr3_iter(b',', b'[', b'{', json).nth(max_values) {
        Some(_) => Err(Refusal::too_large(format!("the body has more than {max_values} values"))),
        None => Ok(()),
    }
}

/// Work on a large body moves aside, so that health checks and approvals still answer.
pub fn off_the_runtime<T>(bytes: usize, work: impl FnOnce() -> T) -> T {
    if bytes > 1 << 20 { tokio::task::block_in_place(work) } else { work() }
}
