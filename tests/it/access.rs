//! Tokens, TLS, and requests from web pages.

use serde_json::{Value as Json, json};

use crate::closed_loop::column;
use crate::otlp::grpc;
use crate::support::telemetry::{FIX, level_settings, logs};
use crate::support::{Daemon, Nats, Process, eventually, http_builder};

/// Writes `cert.pem` and `key.pem` for loopback, and returns the certificate.
fn certificate(daemon: &Daemon) -> reqwest::Certificate {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_string()]).unwrap();
    std::fs::write(daemon.path("cert.pem"), made.cert.pem()).unwrap();
    std::fs::write(daemon.path("key.pem"), made.signing_key.serialize_pem()).unwrap();
    reqwest::Certificate::from_der(made.cert.der()).unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn senders_need_the_token_and_web_pages_are_refused() {
    let daemon = Daemon::start(None, "listen.token = 'let-me-in'").await;
    for path in ["/v1/logs", "/ingest/logs", "/webhooks/alertmanager", "/webhooks/kubernetes"] {
        assert_eq!(daemon.post(path).bearer_auth("wrong").send().await.unwrap().status(), 401, "{path}");
        let from_a_page = daemon.post(path).bearer_auth("let-me-in").header("origin", "https://example.com");
        assert_eq!(from_a_page.send().await.unwrap().status(), 403, "{path}");
    }
    assert_eq!(grpc(&daemon, "identity", b"").await.as_deref(), Some("16"));
    assert_eq!(daemon.post("/ingest/logs").bearer_auth("let-me-in").body("hello").send().await.unwrap().status(), 200);
    let pause = daemon.client.post(format!("{}/api/v1/pause", daemon.admin)).bearer_auth("let-me-in");
    assert_eq!(pause.send().await.unwrap().status(), 401);
    assert_eq!(daemon.api("/incidents").header("origin", "null").send().await.unwrap().status(), 403);
    assert_eq!(daemon.api_post("/incidents/inc-9/ack").send().await.unwrap().status(), 404);
    assert!(daemon.events().is_empty(), "a stranger gets no place in the audit log");
    assert_eq!(
        std::os::unix::fs::MetadataExt::mode(&daemon.path("data/admin.token").metadata().unwrap()) & 0o777,
        0o600
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn tls_and_credentials_hold_towards_senders_and_towards_nats() {
    let settings = "listen.tls = { cert = 'DIR/cert.pem', key = 'DIR/key.pem' }\nnats = { ca = 'DIR/cert.pem', user = 'sentinel', password = 'right-one' }";
    let mut daemon = Daemon::new(None, settings);
    daemon.client = http_builder().tls_certs_only([certificate(&daemon)]).build().unwrap();
    let [cert, key] = ["cert.pem", "key.pem"].map(|name| daemon.path(name).display().to_string());
    let nats =
        Nats::with(&["--tls", "--tlscert", &cert, "--tlskey", &key, "--user", "sentinel", "--pass", "right-one"]).await;
    daemon.nats_url = Some(nats.url.clone());
    daemon.cli(&["check", "--connect"]);
    daemon.restart().await;
    daemon.export(&logs("cart", ["over TLS"])).await;
    daemon.until_processed(1).await;
    assert!(
        daemon.http.starts_with("https://")
            && daemon.client.post(daemon.http.replace("https", "http")).send().await.is_err()
    );
    daemon.configure(&settings.replace("right-one", "wrong-one"));
    let (code, said) = daemon.try_cli(&["check", "--connect"]);
    assert!(code == 1 && said.contains("authorization"), "{said}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_named_token_does_what_its_role_allows_and_signs_with_its_name() {
    let tokens = "[token.wall]\ntoken = 'view-token'\n[token.oncall]\ntoken = 'approve-token'\nrole = 'approve'\n\
                  [token.owner]\ntoken = 'admin-token'\nrole = 'admin'";
    let daemon = Daemon::start(None, &(level_settings("collaborator", &[FIX]) + tokens)).await;
    let _cart = daemon.report_level("cart", Some(0.95));
    daemon.until(1, "approval.requested").await;
    let listing = daemon.client.get(format!("{}/api/v1/incidents", daemon.admin)).bearer_auth("view-token");
    assert_eq!(listing.send().await.unwrap().status(), 200);
    for (role, path, status, words) in [
        ("view", "/api/v1/incidents/inc-1/approve", 403_u16, "needs the role `approve`"),
        ("view", "/api/v1/silences", 403, "needs the role `approve`"),
        ("view", "/mcp", 403, "needs the role `admin`"),
        ("approve", "/mcp", 403, "needs the role `admin`"),
        ("approve", "/api/v1/incidents", 403, "needs the role `admin`"),
        ("approve", "/api/v1/audit/rotate-key", 403, "needs the role `admin`"),
        ("approve", "/api/v1/memory/inc-1/forget", 403, "needs the role `admin`"),
        ("unknown", "/api/v1/pause", 401, "wrong bearer token"),
        ("approve", "/api/v1/incidents/inc-1/approve", 200, "inc-1"),
        ("approve", "/api/v1/pause", 200, "ok"),
        ("approve", "/api/v1/resume", 403, "needs the role `admin`"),
        ("admin", "/api/v1/resume", 200, "ok"),
    ] {
        let request = daemon.client.post(format!("{}{path}", daemon.admin)).bearer_auth(format!("{role}-token"));
        let response = request.json(&json!({"by": "someone else"})).send().await.unwrap();
        let (got, said) = (response.status(), response.text().await.unwrap());
        assert!(got == status && said.contains(words), "{role} on {path}: {got} {said}");
    }
    let silence = json!({"until": "2200-01-01T00:00:00Z", "service": "web", "by": "someone else"});
    let silencing = daemon.client.post(format!("{}/api/v1/silences", daemon.admin)).bearer_auth("approve-token");
    assert_eq!(silencing.json(&silence).send().await.unwrap().status(), 200);
    let events = daemon.events();
    assert_eq!(
        ["approval.decided", "automation.paused", "silence.added", "automation.resumed"]
            .map(|it| column(&events, it, "by")),
        [json!(["oncall"]), json!(["oncall"]), json!(["oncall"]), json!(["owner"])]
    );

    daemon.configure(&tokens.replace("admin-token", "view-token"));
    let (code, said) = daemon.try_cli(&["check"]);
    assert!(code == 2 && said.contains("token.wall.token: is the same as token.owner"), "{said}");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_agents_token_opens_mcp_and_nothing_else() {
    let daemon = Daemon::start(None, "token.bot = { token = 'agent-token', role = 'agent' }").await;
    let url = |path: &str| format!("{}{path}", daemon.admin);
    let listing = daemon
        .client
        .post(url("/mcp"))
        .bearer_auth("agent-token")
        .header("accept", "application/json, text/event-stream")
        .json(&json!({"jsonrpc": "2.0", "id": 1, "method": "tools/list"}));
    let answer: Json = listing.send().await.unwrap().json().await.unwrap();
    assert_eq!(answer["result"]["tools"][0]["name"], "list_incidents", "{answer}");

    let description: Json = daemon.api("/openapi.json").send().await.unwrap().json().await.unwrap();
    let paths = description["paths"].as_object().unwrap();
    assert!(paths.contains_key("/api/v1/incidents/{id}/{verb}"));
    for (path, operations) in paths.iter().filter(|(path, _)| path.starts_with("/api/")) {
        let path = path.replace("{id}", "1").replace("{verb}", "approve");
        for method in operations.as_object().unwrap().keys() {
            let request = daemon.client.request(method.to_uppercase().parse().unwrap(), url(&path));
            assert_eq!(request.bearer_auth("agent-token").send().await.unwrap().status(), 403, "{method} {path}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_bad_query_or_path_is_refused_in_json() {
    let daemon = Daemon::start(None, "").await;
    for (request, cause) in
        [(daemon.api("/incidents?limit=x"), "limit"), (daemon.api_post("/silences/x/remove"), "`x`")]
    {
        let response = request.send().await.unwrap();
        assert_eq!(response.status(), 400);
        let refusal: Json = response.json().await.unwrap();
        assert!(refusal["error"].as_str().unwrap().contains(cause), "{refusal}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_log_names_the_token_behind_an_injection_and_a_call() {
    let tokens =
        "[token.bot]\ntoken = 'agent-token'\nrole = 'agent'\n[token.owner]\ntoken = 'admin-token'\nrole = 'admin'";
    let daemon = Daemon::start(None, &(level_settings("collaborator", &[FIX]) + tokens)).await;
    let post = |path: &str, token: &str| daemon.client.post(format!("{}{path}", daemon.admin)).bearer_auth(token);
    let report = json!({"service": "web", "summary": "slow"});
    assert_eq!(post("/api/v1/incidents", "admin-token").json(&report).send().await.unwrap().status(), 200);
    let forged = json!({"service": "web", "summary": "slow", "by": "bot"});
    assert_eq!(post("/api/v1/incidents", "admin-token").json(&forged).send().await.unwrap().status(), 400);
    let params = json!({"name": "step1", "arguments": {"target": "cart", "reason": "slow"}});
    let call = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params});
    let calling = post("/mcp", "agent-token").header("accept", "application/json, text/event-stream");
    assert!(calling.json(&call).send().await.unwrap().text().await.unwrap().contains("must approve"));
    let events = daemon.events();
    assert_eq!(column(&events, "incident.opened", "by"), json!(["owner", "bot"]));
    assert_eq!(column(&events, "incident.updated", "by"), json!(["bot"]));
}

#[tokio::test(flavor = "multi_thread")]
async fn commands_reach_a_daemon_whose_admin_port_has_tls() {
    let daemon = Daemon::new(None, "listen.tls = { cert = 'DIR/cert.pem', key = 'DIR/key.pem' }");
    certificate(&daemon);
    let mut run = daemon.command(&["run"]);
    let _running = Process::start(run.env("SENTINEL__LISTEN__ADMIN", "0.0.0.0:0"), &daemon.path("log"));
    eventually("the greeting", async || daemon.read("log").contains("https://0.0.0.0").then_some(())).await;
    assert!(daemon.read("data/admin.url").starts_with("http://127.0.0.1:"));
    daemon.cli(&["pause"]);
    assert_eq!(daemon.events().len(), 1);
}
