//! An API server that answers from a script.

use std::sync::{Arc, Mutex};

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use serde_json::{Value as Json, json};
use tempfile::NamedTempFile;

use super::{Cluster, KubernetesSettings};

#[derive(Clone)]
pub enum Step {
    /// One line: an object, a list or the only frame of a watch.
    Answer(Json),
    /// With its Retry-After, unless that is empty.
    Refuse(u16, &'static str),
    Hang,
}

/// A page of a list, with objects of these names.
pub fn page(names: &[&str], resource_version: &str, next: &str) -> Step {
    let items: Json = names.iter().map(|name| json!({"metadata": {"namespace": "shop", "name": name}})).collect();
    Step::Answer(json!({"metadata": {"resourceVersion": resource_version, "continue": next}, "items": items}))
}

struct Script {
    /// One for each request; the last is repeated.
    steps: Vec<Step>,
    queries: Mutex<Vec<String>>,
}

pub struct Mock {
    /// It may use the namespace `shop`.
    pub cluster: Cluster,
    script: Arc<Script>,
    _kubeconfig: NamedTempFile,
}

impl Mock {
    pub async fn start(steps: Vec<Step>) -> Mock {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let config = json!({
            "clusters": [{"name": "mock", "cluster": {"server": format!("http://{}", listener.local_addr().unwrap())}}],
            "users": [{"name": "mock", "user": {"token": "mock-token"}}],
            "contexts": [{"name": "mock", "context": {"cluster": "mock", "user": "mock"}}],
            "current-context": "mock",
        });
        let kubeconfig = NamedTempFile::new().unwrap();
        std::fs::write(kubeconfig.path(), config.to_string()).unwrap();
        let settings = KubernetesSettings {
            kubeconfig: Some(kubeconfig.path().to_path_buf()),
            namespaces: vec!["shop".into()],
            ..KubernetesSettings::default()
        };
        let script = Arc::new(Script { steps, queries: Mutex::default() });
        let router = Router::new().fallback(answer).with_state(script.clone());
        tokio::spawn(async move { axum::serve(listener, router).await.unwrap() });
        Mock { cluster: Cluster::live(&settings), script, _kubeconfig: kubeconfig }
    }

    /// Of each request so far.
    pub fn queries(&self) -> Vec<String> {
        self.script.queries.lock().unwrap().clone()
    }
}

async fn answer(State(script): State<Arc<Script>>, uri: Uri) -> Response {
    let step = {
        let mut queries = script.queries.lock().unwrap();
        queries.push(uri.query().unwrap_or_default().into());
        script.steps[queries.len().min(script.steps.len()) - 1].clone()
    };
    match step {
        Step::Answer(body) => format!("{body}\n").into_response(),
        Step::Refuse(code, retry_after) => {
            let status = axum::Json(json!({"kind": "Status", "code": code, "message": "not now"}));
            let mut response = (StatusCode::from_u16(code).unwrap(), status).into_response();
            if !retry_after.is_empty() {
                response.headers_mut().insert("retry-after", retry_after.parse().unwrap());
            }
            response
        }
        Step::Hang => std::future::pending().await,
    }
}
