//! Who may do what: the daemon's own admin token, and the named tokens of `[token.NAME]`.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{HeaderMap, Method, StatusCode};
use axum::middleware::Next;
use axum::response::Response;
use serde::Deserialize;

use super::{Api, ApiError};
use crate::domain::{Problems, Secret};
use crate::ingest::bearer_or_basic;
use crate::ingest::listener::InPlainText;
use crate::signal::words;

words!(
    /// `Agent` may use MCP and nothing else, and `Deploy` only the routes of deploys. Each of the others may do all that those before it may.
    #[derive(PartialOrd, Ord)]
    TokenRole { Agent = "agent", Deploy = "deploy", #[default] View = "view", Approve = "approve", Admin = "admin" }
);

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TokenSettings {
    token: Secret,
    #[serde(default)]
    role: TokenRole,
}

impl TokenSettings {
    pub fn check(&self, name: &str, all: &BTreeMap<String, TokenSettings>, problems: &mut Problems) {
        let key = format!("token.{name}.token");
        let token = self.token.expose();
        problems.require_strong(Some(token), &key);
        problems.require(token.bytes().all(|byte| byte.is_ascii_graphic()), &key, "must be ASCII, without spaces");
        if let Some((twin, _)) = all.iter().find(|(other, it)| other.as_str() < name && it.token.expose() == token) {
            problems.add(&key, format!("is the same as token.{twin}, so the audit log could not tell them apart"));
        }
    }
}

pub struct Access {
    admin: Secret,
    /// As the settings have them now, so that a reload revokes one.
    named: Box<dyn Fn() -> BTreeMap<String, TokenSettings> + Send + Sync>,
    allows_plain_text: bool,
}

/// Whose token a request bears. The guard leaves it in the request's extensions.
#[derive(Debug, Clone)]
pub struct Caller {
    /// `None` for the daemon's own token, whose holder says who they are.
    pub name: Option<String>,
    role: TokenRole,
}

impl Access {
    pub fn new(
        admin: Secret,
        named: impl Fn() -> BTreeMap<String, TokenSettings> + Send + Sync + 'static,
        allows_plain_text: bool,
    ) -> Access {
        Access { admin, named: Box::new(named), allows_plain_text }
    }

    fn identify(&self, headers: &HeaderMap) -> Result<Caller, ApiError> {
        let named = (self.named)();
        if let Some((name, token)) = named.iter().find(|(_, it)| bearer_or_basic(it.token.expose(), headers).is_ok()) {
            return Ok(Caller { name: Some(name.clone()), role: token.role });
        }
        bearer_or_basic(self.admin.expose(), headers)
            .map_err(|error| ApiError(StatusCode::UNAUTHORIZED, format!("{error:#}")))?;
        Ok(Caller { name: None, role: TokenRole::Admin })
    }
}

/// Whatever is not listed needs `admin`.
pub(super) fn role_needed(method: &Method, path: &str) -> TokenRole {
    let Some(route) = path.strip_prefix("/api/v1/") else { return TokenRole::Admin };
    if route.split('/').next() == Some("deploys") {
        return TokenRole::Deploy;
    }
    if method == Method::GET || method == Method::HEAD {
        return TokenRole::View;
    }
    match route.split('/').collect::<Vec<_>>().as_slice() {
        ["incidents", _, "approve" | "deny" | "ack" | "close" | "rate" | "retry" | "run"]
        | ["pause" | "silences"]
        | ["silences", _, "remove"] => TokenRole::Approve,
        _ => TokenRole::Admin,
    }
}

pub(super) async fn guard(State(api): State<Arc<Api>>, mut request: Request, next: Next) -> Result<Response, ApiError> {
    if request.headers().contains_key("origin") {
        return Err(ApiError(StatusCode::FORBIDDEN, "a request from a web page (one with Origin) is refused".into()));
    }
    if request.extensions().get::<InPlainText>().is_some() && !api.access.allows_plain_text {
        let problem =
            "a token from another machine needs TLS: set listen.tls, or listen.allow_plain_admin behind a proxy";
        return Err(ApiError(StatusCode::FORBIDDEN, problem.into()));
    }
    let caller = api.access.identify(request.headers())?;
    let needed = role_needed(request.method(), request.uri().path());
    let is_agent_at_mcp = caller.role == TokenRole::Agent && request.uri().path().trim_end_matches('/') == "/mcp";
    // One who may only look does not announce.
    let is_a_viewers_mark = caller.role == TokenRole::View && request.method() == Method::POST;
    if (caller.role < needed || is_a_viewers_mark) && !is_agent_at_mcp {
        let problem = format!("this needs the role `{needed}`, and the token has `{}`", caller.role);
        return Err(ApiError(StatusCode::FORBIDDEN, problem));
    }
    request.extensions_mut().insert(caller);
    Ok(next.run(request).await)
}
