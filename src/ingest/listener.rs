//! Serves HTTP/1 and HTTP/2, with or without TLS, within stated limits.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result};
use axum::Router;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use hyper_util::server::graceful::{GracefulShutdown, Watcher};
use hyper_util::service::TowerToHyperService;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use serde::Deserialize;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use crate::domain::{Problems, Secret};

const MAX_CONNECTIONS: usize = 4096;
/// For a first byte, a TLS handshake, a request's head, or the answer to a ping.
const PATIENCE: Duration = Duration::from_secs(30);
/// Longer than clients keep an idle connection, so that it is they who close it.
const IDLE: Duration = Duration::from_secs(120);
const DRAIN: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ListenSettings {
    pub grpc: SocketAddr,
    pub http: SocketAddr,
    pub webhooks: Option<SocketAddr>,
    pub admin: SocketAddr,
    /// What senders of OTLP and logs must present.
    pub token: Option<Secret>,
    pub allow_unauthenticated: bool,
    /// Whether the admin port takes tokens from other machines though it has no TLS.
    pub allow_plain_admin: bool,
    /// After inflating.
    pub max_body_bytes: usize,
    pub tls: Option<TlsSettings>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TlsSettings {
    cert: PathBuf,
    key: PathBuf,
}

impl Default for ListenSettings {
    fn default() -> Self {
        let loopback = |port| SocketAddr::from(([127, 0, 0, 1], port));
        ListenSettings {
            grpc: loopback(4317),
            http: loopback(4318),
            webhooks: None,
            admin: loopback(8787),
            token: None,
            allow_unauthenticated: false,
            allow_plain_admin: false,
            max_body_bytes: 64 << 20,
            tls: None,
        }
    }
}

impl ListenSettings {
    pub fn check(&self, problems: &mut Problems) {
        for (key, address) in [("listen.grpc", self.grpc), ("listen.http", self.http)] {
            let guarded = address.ip().is_loopback() || self.token.is_some() || self.allow_unauthenticated;
            let problem =
                "reaches beyond loopback; set listen.token, or listen.allow_unauthenticated = true if that is meant";
            problems.require(guarded, key, problem);
        }
        problems.require(
            (1024..=1 << 30).contains(&self.max_body_bytes),
            "listen.max_body_bytes",
            "must be from 1024 to 1073741824",
        );
        problems.require_strong(self.token.as_ref().map(Secret::expose), "listen.token");
        if let Err(error) = self.acceptor() {
            problems.add("listen.tls", format!("{error:#}"));
        }
    }

    pub fn acceptor(&self) -> Result<Option<TlsAcceptor>> {
        let Some(TlsSettings { cert, key }) = &self.tls else { return Ok(None) };
        let chain = CertificateDer::pem_file_iter(cert)
            .and_then(Iterator::collect)
            .with_context(|| format!("cannot read {}", cert.display()))?;
        let key = PrivateKeyDer::from_pem_file(key).with_context(|| format!("cannot read {}", key.display()))?;
        let builder = rustls::ServerConfig::builder_with_provider(crate::clients::http::tls_provider().into());
        let mut config =
            builder.with_safe_default_protocol_versions()?.with_no_client_auth().with_single_cert(chain, key)?;
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        Ok(Some(Arc::new(config).into()))
    }

    /// What a person should know of an admin port that other machines reach in plain text.
    pub fn plain_admin_notice(&self) -> Option<&'static str> {
        if self.tls.is_some() || self.admin.ip().is_loopback() {
            return None;
        }
        Some(if self.allow_plain_admin {
            "listen.admin takes tokens from other machines in plain text; only a proxy or a mesh with TLS makes that safe"
        } else {
            "listen.admin reaches beyond loopback with no TLS, so other machines get only health and metrics there. \
             For the API, set listen.tls, or listen.allow_plain_admin = true if a proxy or a mesh encrypts the way"
        })
    }

    /// The admin API on loopback stays plain, so that the CLI beside it needs no certificate.
    pub fn admin_has_tls(&self) -> bool {
        self.tls.is_some() && !self.admin.ip().is_loopback()
    }
}

/// Among a request's extensions if it came from another machine with no TLS.
#[derive(Clone, Copy)]
pub struct InPlainText;

pub struct Listener {
    socket: TcpListener,
    tls: Option<TlsAcceptor>,
    pub url: String,
}

impl Listener {
    pub async fn bind(key: &str, address: SocketAddr, tls: Option<TlsAcceptor>) -> Result<Listener> {
        let socket = TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address} ({key})"))?;
        let url = format!("{}://{}", if tls.is_some() { "https" } else { "http" }, socket.local_addr()?);
        Ok(Listener { socket, tls, url })
    }

    /// Once told to stop, it lets the requests in flight finish.
    pub async fn serve(self, router: Router, stop: CancellationToken) {
        let graceful = GracefulShutdown::new();
        let room = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        let accept = || async { (room.clone().acquire_owned().await, self.socket.accept().await) };
        while let Some((place, accepted)) = stop.run_until_cancelled(accept()).await {
            match accepted {
                Ok((stream, peer)) => {
                    let (tls, router, watcher) = (self.tls.clone(), router.clone(), graceful.watcher());
                    let is_exposed = tls.is_none() && !peer.ip().to_canonical().is_loopback();
                    tokio::spawn(async move {
                        connection(stream, tls, router, watcher, is_exposed).await;
                        drop(place);
                    });
                }
                Err(error) => {
                    tracing::warn!("cannot accept a connection on {}: {error}", self.url);
                    tokio::time::sleep(Duration::from_secs(1)).await;
                }
            }
        }
        drop(self.socket);
        let _ = timeout(DRAIN, graceful.shutdown()).await;
    }
}

async fn connection(
    stream: TcpStream,
    tls: Option<TlsAcceptor>,
    router: Router,
    watcher: Watcher,
    is_exposed: bool,
) -> Option<()> {
    stream.set_nodelay(true).ok()?;
    timeout(PATIENCE, stream.peek(&mut [0])).await.ok()?.ok()?;
    match tls {
        Some(tls) => speak(timeout(PATIENCE, tls.accept(stream)).await.ok()?.ok()?, router, watcher, false).await,
        None => speak(stream, router, watcher, is_exposed).await,
    }
}

async fn speak(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    router: Router,
    watcher: Watcher,
    is_exposed: bool,
) -> Option<()> {
    let mut builder = Builder::new(TokioExecutor::new());
    builder.http1().timer(TokioTimer::new()).header_read_timeout(IDLE);
    builder
        .http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(IDLE)
        .keep_alive_timeout(PATIENCE)
        .max_frame_size(256 << 10);
    // hyper has no time limit of its own until it knows which HTTP is spoken.
    let service = TowerToHyperService::new(router);
    let has_asked = Arc::new(AtomicBool::new(false));
    let asking = has_asked.clone();
    let service = service_fn(move |mut request: hyper::Request<hyper::body::Incoming>| {
        if is_exposed {
            request.extensions_mut().insert(InPlainText);
        }
        asking.store(true, Relaxed);
        service.call(request)
    });
    let never_asks = async {
        tokio::time::sleep(IDLE).await;
        if has_asked.load(Relaxed) {
            std::future::pending().await
        }
    };
    tokio::select! {
        served = watcher.watch(builder.serve_connection(TokioIo::new(stream), service)) => served.ok(),
        () = never_asks => None,
    }
}
