//! A running Sentinel, as its users see it.

use std::path::PathBuf;
use std::process::Command;

use rustix::process::Signal;
use serde_json::Value as Json;
use tempfile::TempDir;

use super::{Nats, Process, eventually, http};

fn sentinel() -> Command {
    let mut command = Command::new(std::env::var("SENTINEL_BINARY").unwrap_or(env!("CARGO_BIN_EXE_sentinel").into()));
    command.env_remove("NATS_URL").env("SENTINEL_CONFIG", "/dev/null");
    command
}

pub fn of_type<'e>(events: &'e [Json], wanted: &str) -> Vec<&'e Json> {
    events.iter().filter(|event| event["type"] == wanted).collect()
}

pub struct Daemon {
    pub process: Option<Process>,
    pub dir: TempDir,
    pub nats_url: Option<String>,
    pub grpc: String,
    pub http: String,
    /// For a sender that must know it before the start. With 0, any.
    pub http_port: u16,
    pub admin: String,
    pub client: reqwest::Client,
}

impl Daemon {
    /// Not yet started. In the settings, `DIR` stands for its scratch folder.
    pub fn new(nats: Option<&Nats>, settings: &str) -> Daemon {
        let (grpc, http_url, admin) = Default::default();
        let (dir, nats_url) = (TempDir::new().unwrap(), nats.map(|nats| nats.url.clone()));
        let daemon = Daemon { process: None, dir, nats_url, grpc, http: http_url, http_port: 0, admin, client: http() };
        daemon.configure(settings);
        daemon
    }

    pub async fn start(nats: Option<&Nats>, settings: &str) -> Daemon {
        let mut daemon = Daemon::new(nats, settings);
        daemon.restart().await;
        daemon
    }

    pub fn configure(&self, settings: &str) {
        std::fs::write(self.path("sentinel.toml"), settings.replace("DIR", self.dir.path().to_str().unwrap())).unwrap();
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = sentinel();
        command
            .args(arguments)
            .env("SENTINEL_CONFIG", self.path("sentinel.toml"))
            .arg("--data-dir")
            .arg(self.path("data"));
        for (name, port) in [("GRPC", 0), ("HTTP", self.http_port), ("ADMIN", 0)] {
            command.env(format!("SENTINEL__LISTEN__{name}"), format!("127.0.0.1:{port}"));
        }
        command.envs(self.nats_url.iter().map(|url| ("NATS_URL", url)));
        command
    }

    /// Kills it, if it runs, and starts it without waiting for it to be ready.
    pub async fn launch(&mut self, flags: &[&str]) {
        self.process = None;
        let before = self.read("log").len();
        let mut process = Process::start(&mut self.command(&[&["run"], flags].concat()), &self.path("log"));
        let greeting = eventually("the greeting", async || {
            let (status, log) = (process.status(), self.read("log").split_off(before));
            assert!(status.is_none(), "it ended: {log}");
            log.contains("Autonomy").then_some(log)
        });
        let greeting = greeting.await;
        let url =
            |label: &str| greeting.split_whitespace().skip_while(|word| *word != label).nth(1).unwrap().to_string();
        (self.grpc, self.http, self.admin, self.process) =
            (url("OTLP/gRPC"), url("OTLP/HTTP"), url("Admin"), Some(process));
    }

    pub async fn restart(&mut self) {
        self.launch(&[]).await;
        eventually("readiness", async || self.is_ready().await.then_some(())).await;
    }

    pub async fn is_ready(&self) -> bool {
        self.client.get(format!("{}/readyz", self.admin)).send().await.unwrap().status() == 200
    }

    pub async fn stop(&mut self) {
        let mut process = self.process.take().unwrap();
        process.signal(Signal::TERM);
        assert_eq!(process.wait().await.code(), Some(0));
    }

    /// Runs a command, and returns its exit code and all that it printed.
    pub fn try_cli(&self, arguments: &[&str]) -> (i32, String) {
        let output = tokio::task::block_in_place(|| self.command(arguments).output()).unwrap();
        (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    }

    pub fn cli(&self, arguments: &[&str]) -> String {
        let (code, printed) = self.try_cli(arguments);
        assert_eq!(code, 0, "{arguments:?}: {printed}");
        printed
    }

    pub fn events(&self) -> Vec<Json> {
        self.cli(&["audit", "export"]).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Waits until the log has this many Events of a type, and returns the whole log.
    pub async fn until(&self, count: usize, wanted: &str) -> Vec<Json> {
        eventually(wanted, async || Some(self.events()).filter(|events| of_type(events, wanted).len() >= count)).await
    }

    /// The sum of the series whose name and labels begin so, after `sentinel_`.
    pub async fn metric(&self, name: &str) -> u64 {
        let text = self.client.get(format!("{}/metrics", self.admin)).send().await.unwrap().text().await.unwrap();
        let lines = text.lines().filter(|line| line.starts_with(&format!("sentinel_{name}")));
        lines.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum()
    }

    pub async fn until_processed(&self, count: u64) {
        eventually("detection", async || (self.metric("signals_processed_total").await >= count).then_some(())).await;
    }

    pub fn post(&self, path: &str) -> reqwest::RequestBuilder {
        self.client.post(format!("{}{path}", self.http))
    }

    pub fn api(&self, path: &str) -> reqwest::RequestBuilder {
        self.client.get(format!("{}/api/v1{path}", self.admin)).bearer_auth(self.read("data/admin.token").trim())
    }

    pub fn api_post(&self, path: &str) -> reqwest::RequestBuilder {
        self.client.post(format!("{}/api/v1{path}", self.admin)).bearer_auth(self.read("data/admin.token").trim())
    }

    /// Starts to collect the Signals that reach detection, and returns a way to get those so far.
    pub async fn tap(&self) -> impl Fn() -> Vec<Json> + use<> {
        let mut response = self.api("/signals").send().await.unwrap();
        let received = std::sync::Arc::new(std::sync::Mutex::new(Vec::new()));
        let shared = received.clone();
        tokio::spawn(async move {
            while let Ok(Some(chunk)) = response.chunk().await {
                shared.lock().unwrap().extend_from_slice(&chunk);
            }
        });
        move || {
            let text = String::from_utf8_lossy(&received.lock().unwrap()).into_owned();
            text.lines().filter_map(|line| serde_json::from_str(line.strip_prefix("data: ")?).ok()).collect()
        }
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("The daemon's log:\n{}", self.read("log"));
        }
    }
}
