//! OTLP export requests. JSON is first rewritten as protobuf, so both encodings take one path and
//! give the same Signals.

mod attributes;
mod cluster;
mod json;
mod logs;
mod metrics;
mod spans;

use std::borrow::Cow;

use super::subjects::{self, Origin};
use crate::domain::counted;
use crate::signal::wire::{Field, Fields, Malformed};
use crate::signal::{Attribute, Batcher, Kind, ServiceId, Value};

/// The resource attribute on all that Sentinel exports. To detect on that would be a loop.
pub const OWN_MARK: &str = "sentinel.own_telemetry";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Protobuf(#[from] Malformed),
    #[error("not OTLP JSON: {0}")]
    Json(#[from] serde_json::Error),
    #[error("not OTLP JSON: it has none of resourceLogs, resourceMetrics and resourceSpans")]
    Foreign,
    #[error("it unfolds to more than {0} bytes of Signals")]
    TooLarge(usize),
}

/// The records that could not be read, among others that could.
#[derive(Debug, Default)]
pub struct Rejected {
    pub count: u64,
    first: Option<Error>,
}

impl Rejected {
    fn add(&mut self, error: Error) {
        self.count += 1;
        self.first.get_or_insert(error);
    }

    pub fn reason(&self) -> Option<String> {
        self.first.as_ref().map(|first| format!("{} left out; the first: {first}", counted(self.count, "record")))
    }
}

pub struct Reader<'b, 'r> {
    batcher: &'b mut Batcher<'r>,
    /// For a resource that does not name itself.
    service: &'b str,
    /// A name that is sent once is stored with each point, so a small request could grow without end.
    max_bytes: usize,
    /// Points that had no value, and were left out.
    pub valueless: u64,
    /// Spans, metrics and log records under [`OWN_MARK`], which were left out.
    pub own: u64,
    pub rejected: Rejected,
    has_read_any: bool,
}

impl<'b, 'r> Reader<'b, 'r> {
    pub fn new(batcher: &'b mut Batcher<'r>, service: &'b str, max_bytes: usize) -> Self {
        Reader { batcher, service, max_bytes, valueless: 0, own: 0, rejected: Rejected::default(), has_read_any: false }
    }

    /// A request with nothing but bad records is bad as a whole.
    fn finish(&mut self) -> Result<(), Error> {
        if self.has_read_any { Ok(()) } else { self.rejected.first.take().map_or(Ok(()), Err) }
    }

    pub fn protobuf(&mut self, kind: Kind, request: &[u8]) -> Result<(), Error> {
        let mut fields = Fields(request);
        while let Some(field) = fields.read()? {
            match field {
                (1, Field::Bytes(resource)) => self.resource(kind, resource)?,
                (1, _) => return Err(Malformed("not an export request").into()),
                _ => {}
            }
        }
        self.finish()
    }

    /// JSON names its own kind.
    pub fn json(&mut self, request: &[u8]) -> Result<(), Error> {
        let rewritten = json::to_protobuf(request, &mut self.rejected)?;
        let mut fields = Fields(&rewritten);
        while let Some((number, Field::Bytes(resource))) = fields.read()? {
            self.resource([Kind::Log, Kind::Metric, Kind::Span][number as usize % 3], resource)?;
        }
        self.finish()
    }

    /// `ResourceLogs`, `ResourceMetrics` and `ResourceSpans` have one layout.
    fn resource<'a>(&mut self, kind: Kind, message: &'a [u8]) -> Result<(), Error> {
        let mut attributes: Vec<Attribute<'a>> = Vec::new();
        let mut resource = Fields(Fields(message).find(1)?.unwrap_or_default());
        while let Some(pair) = resource.find(1)? {
            attributes::read(pair, &mut attributes)?;
        }
        if attributes.iter().any(|(key, _)| key == OWN_MARK) {
            return self.count_own(message);
        }
        let id = ServiceId::from_labels(|wanted| match attributes.iter().find(|(key, _)| key == wanted)? {
            (_, Value::Text(text)) => Some(text.as_ref()),
            _ => None,
        });
        let named_itself =
            attributes.iter().any(|(key, _)| key == "service.name") && !id.name.starts_with("unknown_service");
        let service = if named_itself || self.service.is_empty() { &id.name } else { self.service };
        let resource = attributes;
        let mut attributes = Vec::new();
        let origin = Origin { source: "otlp", service, place: &id.place, resource: &resource };
        origin.begin(self.batcher, kind);
        self.batcher.reserve(message.len());

        let mut scopes = Fields(message);
        let mut scratch = Vec::new();
        while let Some(scope) = scopes.find(2)? {
            let mut items = Fields(scope);
            while let Some(item) = items.find(2)? {
                attributes.clear();
                let written = self.batcher.bytes_written();
                let read = match kind {
                    Kind::Metric => metrics::read(self, &origin, item, &mut attributes, &mut scratch),
                    Kind::Span => spans::read(self.batcher, item, &mut attributes).map_err(Error::from),
                    _ => logs::read(self.batcher, &origin, item, &mut attributes).map_err(Error::from),
                };
                self.has_read_any |= self.batcher.bytes_written() > written;
                if let Err(error) = read {
                    self.rejected.add(error);
                }
                self.check_size()?;
            }
        }
        self.check_size()
    }

    #[cold]
    fn count_own(&mut self, message: &[u8]) -> Result<(), Error> {
        let mut scopes = Fields(message);
        while let Some(scope) = scopes.find(2)? {
            let mut items = Fields(scope);
            while items.find(2)?.is_some() {
                self.own += 1;
            }
        }
        Ok(())
    }

    #[inline]
    fn check_size(&self) -> Result<(), Error> {
        if self.batcher.bytes_written() > self.max_bytes { Err(Error::TooLarge(self.max_bytes)) } else { Ok(()) }
    }
}

#[inline]
fn text(bytes: &[u8]) -> Cow<'_, str> {
    if bytes.is_empty() {
        return Cow::Borrowed("");
    }
    // The strict check is several times faster, and nearly always passes.
    std::str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed)
}

#[cfg(test)]
mod fuzzing;
#[cfg(test)]
mod tests;
