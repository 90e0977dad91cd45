//! What a span, a log line or a data point says of a request, read in one pass and with no copy.

use std::borrow::Cow;

use crate::signal::wire::{Field, Fields};
use crate::signal::{Record, clip};

/// The codes of gRPC that blame the server, by number and in the spellings of its libraries.
const GRPC_FAULTS: [(u64, &str); 6] = [
    (2, "unknown"),
    (4, "deadlineexceeded"),
    (12, "unimplemented"),
    (13, "internal"),
    (14, "unavailable"),
    (15, "dataloss"),
];
const FAILED_OUTCOMES: [&str; 8] =
    ["5xx", "error", "failure", "failed", "fail", "timeout", "server_error", "status_code_error"];
const MAX_NAME_BYTES: usize = 120;

/// An attribute's value, still encoded; empty if there is none.
#[derive(Debug, Clone, Copy, Default)]
pub struct Part<'a>(Fields<'a>);

impl<'a> Part<'a> {
    pub fn text(mut self) -> Option<&'a str> {
        match self.0.read() {
            Ok(Some((_, Field::Bytes(bytes)))) => {
                std::str::from_utf8(bytes).ok().filter(|text| !matches!(*text, "" | "-"))
            }
            _ => None,
        }
    }

    fn number(self) -> Option<f64> {
        let mut fields = self.0;
        match fields.read().ok()?? {
            (_, Field::Varint(number)) => Some(number as f64),
            (_, Field::Fixed64(bits)) => Some(f64::from_bits(bits)),
            _ => self.text()?.parse().ok(),
        }
    }

    fn is_given(self) -> bool {
        !self.0.0.is_empty()
    }
}

#[derive(Default)]
pub struct Parts<'a> {
    /// Of HTTP.
    pub status: Option<u16>,
    pub target: Part<'a>,
    pub path: Part<'a>,
    pub query: Part<'a>,
    pub url: Part<'a>,
    pub line: Part<'a>,
    pub client: Part<'a>,
    pub peer_address: Part<'a>,
    pub forwarded: Part<'a>,
    pub method: Part<'a>,
    pub user_agent: Part<'a>,
    /// A status that is no number of HTTP's.
    outcome: Part<'a>,
    grpc_status: Part<'a>,
    error_type: Part<'a>,
    route: Part<'a>,
    instance: Part<'a>,
    version: Part<'a>,
    service_version: Part<'a>,
    seconds: Part<'a>,
    millis: Part<'a>,
    peer_service: Part<'a>,
    host: Part<'a>,
    port: Part<'a>,
    system: Part<'a>,
    pub linked_trace: Part<'a>,
    pub linked_span: Part<'a>,
}

impl<'a> Parts<'a> {
    #[inline(always)]
    pub fn of(record: &Record<'a>) -> Parts<'a> {
        let mut parts = Parts::default();
        for attribute in record.attributes.encoded() {
            let mut value = Fields(attribute);
            let Ok(Some(key)) = value.find(1) else { continue };
            let part = match key {
                b"http.response.status_code"
                | b"http.status_code"
                | b"http_response_status_code"
                | b"http_status_code" => {
                    parts.take_status(Part(value));
                    continue;
                }
                b"status" | b"status_code" | b"code" | b"response_code" | b"DownstreamStatus" | b"http_status" => {
                    parts.take_status(Part(value));
                    continue;
                }
                b"outcome" | b"result" | b"status.code" | b"status_class" => &mut parts.outcome,
                b"rpc.grpc.status_code" | b"rpc_grpc_status_code" | b"rpc.response.status_code" => {
                    &mut parts.grpc_status
                }
                b"grpc.status" | b"grpc_status" | b"grpc_code" | b"grpc_response_status" => &mut parts.grpc_status,
                b"error.type" | b"error_type" => &mut parts.error_type,
                b"http.route" | b"http_route" | b"route" | b"handler" | b"endpoint" => &mut parts.route,
                b"rpc.method" | b"rpc_method" | b"grpc.method" | b"grpc_method" => &mut parts.route,
                b"span.name" | b"span_name" => &mut parts.route,
                b"http.target" | b"url.original" | b"request_uri" | b"request.uri" | b"RequestPath" => {
                    &mut parts.target
                }
                b"url.path" | b"path" | b"uri" => &mut parts.path,
                b"url.query" => &mut parts.query,
                b"http.url" | b"url.full" => &mut parts.url,
                b"request" => &mut parts.line,
                b"client.address" | b"http.client_ip" | b"client_ip" | b"request.client_ip" | b"ClientHost" => {
                    &mut parts.client
                }
                b"network.peer.address" | b"net.sock.peer.addr" | b"net.peer.ip" | b"remote_addr" => {
                    &mut parts.peer_address
                }
                b"downstream_remote_address" => &mut parts.peer_address,
                b"http.request.header.x-forwarded-for" | b"http_x_forwarded_for" | b"x_forwarded_for" => {
                    &mut parts.forwarded
                }
                b"http.request.method" | b"http.method" | b"method" | b"request_method" => &mut parts.method,
                b"http_request_method" | b"request.method" | b"RequestMethod" => &mut parts.method,
                b"user_agent.original" | b"http.user_agent" | b"user_agent" | b"http_user_agent" => {
                    &mut parts.user_agent
                }
                b"k8s.pod.name" | b"service.instance.id" | b"pod" => &mut parts.instance,
                b"instance" if !parts.instance.is_given() => &mut parts.instance,
                b"version" | b"k8s.pod.label.version" | b"destination_version" => &mut parts.version,
                b"service.version" => &mut parts.service_version,
                b"request_time" => &mut parts.seconds,
                b"duration_ms" | b"responseTime" => &mut parts.millis,
                b"peer.service" | b"service.peer.name" => &mut parts.peer_service,
                b"server.address" | b"net.peer.name" => &mut parts.host,
                b"server.port" | b"net.peer.port" => &mut parts.port,
                b"db.system.name" | b"db.system" | b"messaging.system" => &mut parts.system,
                b"link.trace_id" => &mut parts.linked_trace,
                b"link.span_id" => &mut parts.linked_span,
                _ => continue,
            };
            *part = Part(value);
        }
        parts
    }

    fn take_status(&mut self, value: Part<'a>) {
        match value.number() {
            Some(number @ 100.0..600.0) => self.status = self.status.or(Some(number as u16)),
            _ => self.outcome = value,
        }
    }

    /// Whether it can tell a failure from a success.
    pub fn has_outcome(&self) -> bool {
        self.status.is_some() || self.outcome.is_given() || self.grpc_status.is_given()
    }

    /// Whether its attributes blame whoever served it.
    pub fn has_failed(&self) -> bool {
        if self.grpc_status.is_given() && self.is_grpc_fault() {
            return true;
        }
        if let Some(status) = self.status {
            return status >= 500;
        }
        let is_named = |outcome: &str| FAILED_OUTCOMES.iter().any(|known| known.eq_ignore_ascii_case(outcome));
        self.outcome.text().is_some_and(is_named) || (self.error_type.text().is_some() && !self.grpc_status.is_given())
    }

    fn is_grpc_fault(&self) -> bool {
        let name = self.grpc_status.text().unwrap_or_default().replace('_', "").to_ascii_lowercase();
        GRPC_FAULTS.iter().any(|(number, known)| self.grpc_status.number() == Some(*number as f64) || name == *known)
    }

    /// Whether the server answered that the request was wrong. A time-out or a rate limit is no such answer.
    pub fn is_refused(&self) -> bool {
        // Invalid argument, not found, already exists, denied, failed precondition, out of range, unauthenticated.
        let is_grpc_refusal = |code: f64| [3, 5, 6, 7, 9, 11, 16].contains(&(code as u8));
        self.status.is_some_and(|status| (400..500).contains(&status) && ![408, 429].contains(&status))
            || self.grpc_status.number().is_some_and(is_grpc_refusal)
    }

    pub fn version(&self) -> Option<&'a str> {
        self.version.text().or_else(|| self.service_version.text()).map(|name| clip(name, MAX_NAME_BYTES))
    }

    pub fn instance(&self) -> Option<&'a str> {
        self.instance.text().map(|name| clip(name, MAX_NAME_BYTES))
    }

    /// How long an access log says that it took.
    pub fn seconds(&self) -> Option<f64> {
        self.seconds.number().or_else(|| Some(self.millis.number()? / 1e3))
    }

    /// The path that was asked for, with its query if the two came as one.
    pub fn target(&self) -> Option<&'a str> {
        let is_path = |target: &&str| target.starts_with('/');
        let of_url = || self.url.text()?.split_once("://").and_then(|(_, rest)| Some(&rest[rest.find('/')?..]));
        let of_line = || {
            let (_, rest) = self.line.text()?.split_once(' ')?;
            Some(rest.rsplit_once(" HTTP/").map_or(rest, |(target, _)| target))
        };
        let given = self.target.text().filter(is_path).or_else(|| self.path.text().filter(is_path));
        given.or_else(of_url).or_else(of_line).filter(is_path)
    }

    /// Writes the method and the route, such as `GET /items/*`, or nothing.
    pub fn write_operation(&self, out: &mut String) {
        let Some(route) = self.route.text().or_else(|| self.target()) else { return };
        if let Some(method) = self.method.text().filter(|_| route.starts_with('/')) {
            out.extend([method, " "]);
        }
        write_without_ids(route, out);
    }

    /// Whom a call went to: `peer.service`, else its host's name, else its system, else its address.
    pub fn peer(&self) -> Cow<'a, str> {
        if let Some(name) = self.peer_service.text() {
            return clip(name, MAX_NAME_BYTES).into();
        }
        let authority = self.url.text().and_then(|url| url.split_once("://")?.1.split(['/', '?']).next());
        let authority = authority.map(|it| it.rsplit('@').next().unwrap_or(it)).unwrap_or_default();
        let (host_of_url, port_of_url) = match authority.rsplit_once(':') {
            Some((host, port)) if port.parse::<u16>().is_ok() => (host, port.parse().ok()),
            _ => (authority, None),
        };
        let host = clip(self.host.text().unwrap_or(host_of_url), MAX_NAME_BYTES);
        let is_address = host.trim_matches(['[', ']']).parse::<std::net::IpAddr>().is_ok();
        if !(host.is_empty() || is_address || host == "localhost" || host.starts_with('/')) {
            // Within a cluster, `cart.shop.svc.cluster.local` is `cart`.
            let is_in_cluster = host.ends_with(".svc") || host.contains(".svc.");
            return if is_in_cluster { host.split('.').next().unwrap_or(host) } else { host }.into();
        }
        match (self.system.text(), self.port.number().or(port_of_url)) {
            (Some(system), _) => clip(system, MAX_NAME_BYTES).into(),
            (None, Some(port)) if !host.is_empty() => format!("{host}:{port}").into(),
            (None, _) => host.into(),
        }
    }
}

/// A name with an id in its path would be a new operation each time.
pub fn write_without_ids(name: &str, out: &mut String) {
    let is_id = |part: &str| part.bytes().filter(u8::is_ascii_digit).count() * 3 > part.len() && !part.starts_with('v');
    if !name.bytes().any(|byte| byte.is_ascii_digit() || byte == b'?') {
        return out.push_str(clip(name, MAX_NAME_BYTES));
    }
    let name = clip(name.split('?').next().unwrap_or_default(), MAX_NAME_BYTES);
    if !name.contains('/') {
        return out.push_str(name);
    }
    for (index, part) in name.split('/').enumerate() {
        out.extend([if index > 0 { "/" } else { "" }, if is_id(part) { "*" } else { part }]);
    }
}
