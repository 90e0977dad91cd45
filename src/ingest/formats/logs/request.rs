//! A line that tells of a request which its writer served. Whatever the format, it gets the same attributes.

use serde_json::Value as Json;

use super::entry::{Entry, Fields};
use crate::signal::Level;

const STATUS_KEYS: [&str; 12] = [
    "http.response.status_code",
    "http.status_code",
    "http.status",
    "httpRequest.status",
    "DownstreamStatus",
    "res.statusCode",
    "response.status",
    "response.statusCode",
    "response_code",
    "status_code",
    "status",
    "code",
];
/// An address with a host is taken only from the first, since a client's log has the others too.
const TARGET_KEYS: [&str; 14] = [
    "httpRequest.requestUrl",
    "url.path",
    "url.original",
    "http.target",
    "http.path",
    "http.uri",
    "request_uri",
    "RequestPath",
    "x-envoy-origin-path",
    "request.url",
    "req.url",
    "path",
    "uri",
    "url",
];
const METHOD_KEYS: [&str; 6] =
    ["http.request.method", "http.method", "httpRequest.requestMethod", "request_method", "req.method", "method"];
/// Where a number says how long it took: its key, the milliseconds of its unit, and a key that must stand beside it
/// where loggers disagree on the unit.
const DURATIONS: [(&str, f64, &str); 13] = [
    ("duration_ms", 1.0, ""),
    ("latency_ms", 1.0, ""),
    ("elapsed_ms", 1.0, ""),
    ("ElapsedMilliseconds", 1.0, ""),
    ("request_time", 1e3, ""),
    ("event.duration", 1e-6, ""),
    ("responseTime", 1.0, "res.statusCode"), // pino
    ("Elapsed", 1.0, "RequestPath"),         // Serilog
    ("duration", 1e-6, "DownstreamStatus"),  // Traefik
    ("duration", 1.0, "response_code"),      // Envoy
    ("duration", 1e3, "request.proto"),      // Caddy
    ("duration", 1.0, "controller"),         // Lograge
    ("latency", 1e-6, "latency_human"),      // Echo
];
/// Where text with a unit does.
const SPELLED_DURATIONS: [&str; 6] = ["httpRequest.latency", "duration", "latency", "elapsed", "took", "response_time"];

pub struct Request {
    pub status: u16,
    pub method: String,
    /// A path with its query, or a whole address.
    pub target: String,
    pub millis: Option<f64>,
}

/// The method and the target of `GET /path HTTP/1.1`.
pub fn split_line(line: &str) -> Option<(&str, &str)> {
    let (method, rest) = line.split_once(' ')?;
    Some((method, rest.rsplit_once(" HTTP/").map_or(rest, |(target, _)| target)))
}

/// Of text such as `1.25s`, `412µs` or `8.4 ms`.
pub fn millis_of(text: &str) -> Option<f64> {
    text.parse::<jiff::SignedDuration>().ok().map(|duration| duration.as_millis_f64())
}

fn number(value: &Json) -> Option<f64> {
    value.as_f64().or_else(|| value.as_str()?.parse().ok())
}

impl Request {
    /// From the fields of a JSON or logfmt line.
    pub fn among(fields: &mut Fields) -> Option<Request> {
        let status = fields.find(&STATUS_KEYS, |value| number(value).filter(|it| (100.0..600.0).contains(it)))? as u16;
        let line = fields.text("request").and_then(split_line).filter(|(_, target)| target.starts_with('/'));
        let path = fields.find(&TARGET_KEYS, |value| value.as_str().filter(|target| target.starts_with('/')));
        let target = line.map(|(_, target)| target).or(path).or_else(|| fields.text(TARGET_KEYS[0]))?.to_owned();
        let method = line.map(|(method, _)| method).or_else(|| fields.find(&METHOD_KEYS, Json::as_str));
        let method = method.unwrap_or_default().to_owned();
        let counted = DURATIONS.iter().filter(|(.., beside)| beside.is_empty() || fields.has(beside));
        let counted = counted.filter_map(|(key, millis, _)| Some(fields.find(&[key], number)? * millis)).next();
        let spelled = |value: &Json| millis_of(value.as_str()?);
        // Heroku's router calls it `service`, which must not be taken for a name.
        let millis =
            counted.or(fields.find(&SPELLED_DURATIONS, spelled)).or_else(|| fields.take(&["service"], spelled));
        Some(Request { status, method, target, millis })
    }

    pub fn describe(&self, entry: &mut Entry) {
        // Many servers write every request as `info`.
        entry.level = match self.status {
            500.. => entry.level.max(Some(Level::Error)),
            400..500 => entry.level.or(Some(Level::Warn)),
            _ => entry.level.or(Some(Level::Info)),
        };
        let after_host = if self.target.starts_with('/') { None } else { self.target.split_once("://") };
        let target = after_host.and_then(|(_, rest)| Some(&rest[rest.find('/')?..])).unwrap_or(&self.target);
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let fields = &mut entry.fields;
        fields.set("http.response.status_code", self.status);
        fields.set_given("http.request.method", &self.method);
        fields.set_given("url.path", path);
        fields.set_given("url.query", query);
        if let Some(millis) = self.millis.filter(|millis| *millis >= 0.0) {
            fields.set("duration_ms", millis);
        }
    }
}
