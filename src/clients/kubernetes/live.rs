//! Requests to a real API server.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::{Method, Request, Response, StatusCode};
use kube::client::Body;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use serde_json::{Value as Json, json};
use tokio::sync::Mutex;

use super::watch::{WATCH_FOR, Watch};
use super::{FIELD_MANAGER, KubernetesSettings, Page, StatusError, first_line};
use crate::clients::http::{asked_wait, install_tls_provider};
use crate::domain::object::{put, text};
use crate::domain::{ObjectKind, ObjectRef, duration_text, is_object_name};

const PAGE_SIZE: &str = "200";
/// Of one answer.
const MAX_BYTES: usize = 32 << 20;
/// The watcher gives a silent connection five seconds more than the server should take, and then tries again without
/// a word. Failing first lets that be told.
const WATCH_MARGIN: Duration = Duration::from_secs(4);
const MAX_RETRIES: usize = 5;
/// After a 429 that names no time.
const UNSTATED_WAIT: Duration = Duration::from_secs(1);

pub struct Live {
    pub(super) settings: KubernetesSettings,
    client: Mutex<Option<Client>>,
}

impl Live {
    pub(super) fn new(settings: KubernetesSettings) -> Live {
        Live { settings, client: Mutex::new(None) }
    }

    pub(super) async fn get(&self, object: &ObjectRef) -> Result<Json> {
        self.call(Method::GET, &object_path(object)?, Vec::new()).await
    }

    pub(super) async fn page(&self, kind: ObjectKind, namespace: &str, labels: &str, next: &str) -> Result<Page> {
        let url = list_url(kind, namespace, &[("limit", PAGE_SIZE), ("labelSelector", labels), ("continue", next)]);
        let mut list = self.call(Method::GET, &url, Vec::new()).await?;
        let mut items = list.get_mut("items").and_then(Json::as_array_mut).map(std::mem::take).unwrap_or_default();
        for item in &mut items {
            put(item, "/kind", kind.as_str().into());
        }
        Ok(Page { items, next: text(&list, "/metadata/continue").into() })
    }

    pub(super) async fn patch(&self, object: &ObjectRef, patch: &Json, dry_run: bool) -> Result<Json> {
        let dry_run = if dry_run { "&dryRun=All" } else { "" };
        let url = format!("{}?fieldManager={FIELD_MANAGER}{dry_run}", object_path(object)?);
        self.call(Method::PATCH, &url, patch.to_string().into_bytes()).await
    }

    pub(super) async fn delete(&self, object: &ObjectRef, uid: &str, dry_run: bool) -> Result<()> {
        let options = json!({"preconditions": {"uid": uid}, "dryRun": dry_run.then_some(["All"])});
        self.call(Method::DELETE, &object_path(object)?, options.to_string().into_bytes()).await.map(drop)
    }

    /// Each has a client of its own, so that it starts with the credentials as they are now.
    pub(super) async fn watch(&self, kind: ObjectKind, namespace: &str) -> Result<Watch> {
        let client = self.connect(Some((WATCH_FOR + WATCH_MARGIN).max(self.settings.timeout))).await?;
        Ok(Watch::start(client, kind, namespace, self.settings.timeout))
    }

    async fn call(&self, method: Method, url: &str, body: Vec<u8>) -> Result<Json> {
        let answer =
            within(self.settings.timeout, async { read_all(self.send(method, url, body).await?).await }).await?;
        serde_json::from_slice(&answer).context("the answer of Kubernetes is not JSON")
    }

    /// Sends again while the server says that it is busy, and the time-out leaves room to wait.
    async fn send(&self, method: Method, url: &str, body: Vec<u8>) -> Result<Body> {
        let began = Instant::now();
        let mut retries = 0;
        loop {
            let (head, answer) = self.send_once(method.clone(), url, body.clone()).await?.into_parts();
            if head.status.is_success() {
                return Ok(answer);
            }
            let message = error_message(&read_all(answer).await?);
            let wait = if head.status == StatusCode::TOO_MANY_REQUESTS {
                Some(asked_wait(&head.headers).unwrap_or(UNSTATED_WAIT))
            } else if head.status.is_server_error() && method == Method::GET {
                asked_wait(&head.headers)
            } else {
                // A patch may have been made in spite of a server error.
                None
            };
            let time_left = self.settings.timeout.saturating_sub(began.elapsed());
            let Some(wait) = wait.filter(|wait| *wait < time_left && retries < MAX_RETRIES) else {
                return Err(StatusError::new(head.status.as_u16().into(), &message).into());
            };
            tokio::time::sleep(wait).await;
            retries += 1;
        }
    }

    async fn send_once(&self, method: Method, url: &str, body: Vec<u8>) -> Result<Response<Body>> {
        let client = self.client().await?;
        let content_type = if method == Method::PATCH { "application/json-patch+json" } else { "application/json" };
        let request = Request::builder()
            .method(method)
            .uri(url)
            .header("accept", "application/json")
            .header("content-type", content_type)
            .header("user-agent", concat!("sentinel/", env!("CARGO_PKG_VERSION")))
            .body(Body::from(body))?;
        let answer = client.send(request).await;
        if !answer.as_ref().is_ok_and(|response| response.status() != 401) {
            // The credentials may have been replaced.
            *self.client.lock().await = None;
        }
        answer.map_err(connection_error)
    }

    async fn client(&self) -> Result<Client> {
        let mut kept = self.client.lock().await;
        if let Some(client) = kept.as_ref() {
            return Ok(client.clone());
        }
        Ok(kept.insert(self.connect(None).await?).clone())
    }

    async fn connect(&self, read_timeout: Option<Duration>) -> Result<Client> {
        install_tls_provider();
        let mut config = self.config().await?;
        config.read_timeout = read_timeout;
        // Its retries would hide the server's own words behind a time-out.
        config.default_retry = false;
        // This may run a kubeconfig's credential plugin.
        let built = tokio::task::spawn_blocking(move || Client::try_from(config)).await?;
        built.map_err(|error| anyhow!("cannot set up the Kubernetes client: {error}"))
    }

    async fn config(&self) -> Result<Config> {
        let Some(path) = &self.settings.kubeconfig else {
            return Config::incluster()
                .map_err(|error| anyhow!("kubernetes.kubeconfig is not set, and this is no pod: {error}"));
        };
        let unusable = |error: kube::config::KubeconfigError| anyhow!("kubernetes.kubeconfig: {}", first_line(&error));
        let kubeconfig = Kubeconfig::read_from(path).map_err(unusable)?;
        let names_proxy = kubeconfig.clusters.iter().flat_map(|it| &it.cluster).any(|it| it.proxy_url.is_some());
        let options = KubeConfigOptions { context: self.settings.context.clone(), ..KubeConfigOptions::default() };
        let mut config = Config::from_custom_kubeconfig(kubeconfig, &options).await.map_err(unusable)?;
        if !names_proxy {
            // It came from HTTPS_PROXY, which is meant for the internet.
            config.proxy_url = None;
        }
        Ok(config)
    }
}

pub(super) async fn within<T>(limit: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(limit, work)
        .await
        .map_err(|_| anyhow!("Kubernetes timed out after {}", duration_text(limit)))?
}

async fn read_chunk(body: &mut Body) -> Result<Option<Bytes>> {
    let frame = body.frame().await.transpose().map_err(connection_error)?;
    Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
}

async fn read_all(mut body: Body) -> Result<Vec<u8>> {
    let mut all = Vec::new();
    while let Some(chunk) = read_chunk(&mut body).await? {
        all.extend_from_slice(&chunk);
        ensure!(all.len() <= MAX_BYTES, "the answer of Kubernetes is larger than {MAX_BYTES} bytes");
    }
    Ok(all)
}

pub(super) fn connection_error(error: kube::Error) -> anyhow::Error {
    anyhow!("cannot reach Kubernetes: {}", anyhow::Error::new(error).root_cause())
}

fn error_message(body: &[u8]) -> String {
    match serde_json::from_slice::<Json>(body) {
        Ok(json) if json["message"].is_string() => text(&json, "/message").to_string(),
        _ => String::from_utf8_lossy(body).into_owned(),
    }
}

/// The core group has no name.
pub(super) fn group_and_version(kind: ObjectKind) -> (&'static str, &'static str) {
    use ObjectKind::*;
    match kind {
        Pod | Event | Node | Service | Quota | Claim => ("", "v1"),
        Deployment | StatefulSet | DaemonSet | ReplicaSet | ControllerRevision => ("apps", "v1"),
        CronJob => ("batch", "v1"),
        EndpointSlice => ("discovery.k8s.io", "v1"),
        Hpa => ("autoscaling", "v2"),
        Vpa => ("autoscaling.k8s.io", "v1"),
        VirtualService | DestinationRule => ("networking.istio.io", "v1beta1"),
    }
}

fn collection_path(kind: ObjectKind, namespace: &str) -> String {
    let group = match group_and_version(kind) {
        ("", version) => format!("api/{version}"),
        (group, version) => format!("apis/{group}/{version}"),
    };
    format!("/{group}/namespaces/{namespace}/{}s", kind.as_str().to_lowercase())
}

fn object_path(object: &ObjectRef) -> Result<String> {
    ensure!(is_object_name(&object.name), "`{}` is no Kubernetes name", object.name);
    Ok(format!("{}/{}", collection_path(object.kind, &object.namespace), object.name))
}

fn list_url(kind: ObjectKind, namespace: &str, query: &[(&str, &str)]) -> String {
    let mut encoded = form_urlencoded::Serializer::new(String::new());
    for (key, value) in query.iter().filter(|(_, value)| !value.is_empty()) {
        encoded.append_pair(key, value);
    }
    format!("{}?{}", collection_path(kind, namespace), encoded.finish())
}
