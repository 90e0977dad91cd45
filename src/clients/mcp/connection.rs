//! One connection to an MCP server, with one time limit for all that is done on it.

use std::collections::HashMap;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use reqwest::header::{HeaderName, HeaderValue};
use rmcp::model::{ClientCapabilities, ClientConfig, Implementation, ProtocolVersion};
use rmcp::service::{ClientInitializeError, RunningService};
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::transport::streamable_http_client::{StreamableHttpClientTransportConfig, StreamableHttpError};
use rmcp::transport::{DynamicTransportError, IntoTransport, StreamableHttpClientTransport};
use rmcp::{ClientLifecycleMode, Peer, RoleClient, ServiceError, serve_client_with_lifecycle};
use rustix::process::Signal;
use tokio::io::AsyncReadExt;
use tokio::process::{Child, ChildStderr};
use tokio_util::task::AbortOnDropHandle;

use super::McpSettings;
use crate::clients::http::{client_for, plain_error};
use crate::clients::process::{self, ProcessGroup};
use crate::domain::duration_text;
use crate::signal::clip;

const MAX_MESSAGE_BYTES: usize = 4 << 20;
/// Of a server's own words in an error.
const MAX_QUOTED_BYTES: usize = 2 << 10;
/// For each step of a server's ending.
const GRACE: Duration = Duration::from_secs(1);

type Service = RunningService<RoleClient, ClientConfig>;

pub struct Connection {
    service: Service,
    began: Instant,
    timeout: Duration,
    server: Option<Server>,
}

/// A server that Sentinel started. Dropping it kills its process group.
struct Server {
    group: ProcessGroup,
    child: Child,
    _stderr: AbortOnDropHandle<String>,
}

impl Connection {
    pub async fn open(settings: &McpSettings, timeout: Duration) -> Result<Connection> {
        let began = Instant::now();
        // `initialize` goes first, since `server/discover` makes some older servers exit or fall silent.
        let (service, server) = match connect(settings, ClientLifecycleMode::Initialize, timeout).await {
            Ok(opened) => opened,
            Err(error) if began.elapsed() >= timeout => return Err(error),
            Err(error) => {
                let mode = ClientLifecycleMode::Discover { preferred_versions: vec![ProtocolVersion::V_2026_07_28] };
                connect(settings, mode, timeout.saturating_sub(began.elapsed())).await.map_err(|_| error)?
            }
        };
        Ok(Connection { service, began, timeout, server })
    }

    pub fn peer(&self) -> &Peer<RoleClient> {
        self.service.peer()
    }

    /// Whether the server may want some of a call's arguments in headers too, which only its list of tools tells.
    pub fn may_mirror_arguments(&self) -> bool {
        self.server.is_none() && self.peer().peer_info().is_some_and(|info| !info.protocol_version.has_initialize())
    }

    /// None if the time runs out first.
    pub async fn in_time<T>(&self, request: impl Future<Output = T>) -> Option<T> {
        let reply = tokio::time::timeout(self.timeout.saturating_sub(self.began.elapsed()), request).await;
        if reply.is_err() {
            // The dropped request has queued its cancellation, and closing at once may keep that from being sent.
            tokio::time::sleep(GRACE).await;
        }
        reply.ok()
    }

    /// A program gets the end of its input, then SIGTERM, then SIGKILL.
    pub async fn close(mut self) {
        // The reply stands, however the connection ends.
        let _ = self.service.close_with_timeout(GRACE).await;
        if let Some(server) = &mut self.server
            && !server.exits().await
        {
            server.group.signal(Signal::TERM);
            server.exits().await;
        }
    }
}

impl Server {
    async fn exits(&mut self) -> bool {
        tokio::time::timeout(GRACE, self.child.wait()).await.is_ok()
    }
}

async fn connect(
    settings: &McpSettings,
    mode: ClientLifecycleMode,
    timeout: Duration,
) -> Result<(Service, Option<Server>)> {
    match (&settings.command, &settings.url) {
        (Some(argv), _) => start(argv, settings, mode, timeout).await.map(|(service, server)| (service, Some(server))),
        (None, Some(url)) => Ok((connect_over_http(url, settings, mode, timeout).await?, None)),
        (None, None) => bail!("the MCP server has neither `command` nor `url`"),
    }
}

async fn start(
    argv: &[String],
    settings: &McpSettings,
    mode: ClientLifecycleMode,
    timeout: Duration,
) -> Result<(Service, Server)> {
    let program = argv.first().context("the command is empty")?;
    let mut child = process::command(argv, &settings.env)?
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .with_context(|| format!("cannot start {program}"))?;
    let group = ProcessGroup::of(&child);
    let (Some(stdin), Some(stdout), Some(stderr)) = (child.stdin.take(), child.stdout.take(), child.stderr.take())
    else {
        bail!("cannot open pipes to {program}");
    };
    let stderr = AbortOnDropHandle::new(tokio::spawn(drain(stderr)));
    let transport = AsyncRwTransport::<RoleClient, _, _>::new(stdout, stdin).with_max_line_length(MAX_MESSAGE_BYTES);
    match handshake(transport, mode, timeout).await {
        Ok(service) => Ok((service, Server { group, child, _stderr: stderr })),
        Err(error) => {
            drop(group);
            match tokio::time::timeout(GRACE, stderr).await {
                Ok(Ok(said)) if !said.is_empty() => Err(anyhow!("{error:#}; {program} said: {said}")),
                _ => Err(error),
            }
        }
    }
}

/// Reads to the end, so that the server never blocks, and keeps the start.
async fn drain(mut stderr: ChildStderr) -> String {
    let mut kept = Vec::new();
    let _ = (&mut stderr).take(MAX_QUOTED_BYTES as u64 + 1).read_to_end(&mut kept).await;
    let _ = tokio::io::copy(&mut stderr, &mut tokio::io::sink()).await;
    shorten(&String::from_utf8_lossy(&kept))
}

async fn connect_over_http(
    url: &str,
    settings: &McpSettings,
    mode: ClientLifecycleMode,
    timeout: Duration,
) -> Result<Service> {
    let mut headers = HashMap::new();
    for (name, value) in &settings.headers {
        headers.insert(HeaderName::try_from(name)?, HeaderValue::try_from(value.expose())?);
    }
    let mut config = StreamableHttpClientTransportConfig::with_uri(url)
        .custom_headers(headers)
        .max_sse_event_size(MAX_MESSAGE_BYTES)
        .max_json_response_size(MAX_MESSAGE_BYTES)
        // It would send the call a second time.
        .reinit_on_expired_session(false);
    config.auth_header = settings.token.as_ref().map(|token| token.expose().to_string());
    let transport = StreamableHttpClientTransport::with_client(client_for(url)?.clone(), config);
    handshake(transport, mode, timeout).await
}

async fn handshake<T, E, A>(transport: T, mode: ClientLifecycleMode, timeout: Duration) -> Result<Service>
where
    T: IntoTransport<RoleClient, E, A>,
    E: std::error::Error + Send + Sync + 'static,
{
    let sentinel = Implementation::new("sentinel", env!("CARGO_PKG_VERSION"));
    let config = ClientConfig::new(ClientCapabilities::default(), sentinel)
        .with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE);
    let problem = match tokio::time::timeout(timeout, serve_client_with_lifecycle(config, transport, mode)).await {
        Ok(Ok(service)) => return Ok(service),
        Ok(Err(ClientInitializeError::TransportError { error, .. })) => cause(error),
        Ok(Err(error)) => error.to_string(),
        Err(_) => format!("timed out after {}", duration_text(timeout)),
    };
    Err(anyhow!("cannot connect to the MCP server: {}", shorten(&problem)))
}

pub fn explain(error: ServiceError) -> anyhow::Error {
    let problem = match error {
        ServiceError::McpError(error) => format!("the MCP server answered error {}: {}", error.code.0, error.message),
        ServiceError::TransportSend(error) => format!("the request to the MCP server failed: {}", cause(error)),
        ServiceError::TransportClosed => "the MCP server closed the connection before it answered".to_string(),
        ServiceError::ResponseTooLarge { .. } => format!("the MCP server's answer is over {MAX_MESSAGE_BYTES} bytes"),
        other => format!("the MCP server's answer cannot be used: {other}"),
    };
    anyhow::Error::msg(shorten(&problem))
}

/// Without the URL, which may hold a secret.
fn cause(error: DynamicTransportError) -> String {
    match error.error.downcast::<StreamableHttpError<reqwest::Error>>().map(|error| *error) {
        Ok(StreamableHttpError::Client(error)) => plain_error(error).to_string(),
        Ok(other) => other.to_string(),
        Err(other) => other.to_string(),
    }
}

/// Cuts at a line end, or failing that between words, since half a secret would escape redaction.
pub fn shorten(text: &str) -> String {
    let head = clip(text, MAX_QUOTED_BYTES);
    if head.len() == text.len() {
        return text.trim().to_string();
    }
    let whole = head.rsplit_once('\n').or_else(|| head.rsplit_once(' ')).map_or("", |(whole, _)| whole);
    format!("{whole} [cut]").trim().to_string()
}
