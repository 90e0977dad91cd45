//! Against a real Prometheus and a real VictoriaMetrics, which `tests/run --all` installs.

mod history;
mod remote_write;

use std::path::Path;
use std::process::Command;

use serde_json::Value as Json;

use crate::support::{Process, eventually, free_port, http};

struct Server {
    url: String,
    _process: Process,
}

impl Server {
    /// Its data is in `folder/tsdb`.
    async fn prometheus(folder: &Path, config: &Json, flags: &[&str]) -> Server {
        std::fs::create_dir_all(folder).unwrap();
        std::fs::write(folder.join("prometheus.yml"), config.to_string()).unwrap();
        let mut command = Command::new("prometheus");
        command.args(["--config.file=prometheus.yml", "--storage.tsdb.path=tsdb"]).args(flags);
        Server::start(&mut command, folder, "--web.listen-address", "/-/ready").await
    }

    async fn victoria_metrics(folder: &Path) -> Server {
        Server::start(
            Command::new("victoria-metrics").arg("-storageDataPath=victoria"),
            folder,
            "-httpListenAddr",
            "/health",
        )
        .await
    }

    async fn start(command: &mut Command, folder: &Path, listen_flag: &str, ready_path: &str) -> Server {
        let address = format!("127.0.0.1:{}", free_port());
        let _process = Process::start(
            command.current_dir(folder).arg(format!("{listen_flag}={address}")),
            &folder.join("server.log"),
        );
        let url = format!("http://{address}");
        eventually("the server", async || {
            http().get(format!("{url}{ready_path}")).send().await.ok()?.error_for_status().ok()
        })
        .await;
        Server { url, _process }
    }

    /// One of its own.
    async fn metric(&self, name: &str) -> f64 {
        let text = http().get(format!("{}/metrics", self.url)).send().await.unwrap().text().await.unwrap();
        text.lines()
            .filter(|line| line.starts_with(name))
            .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
            .sum()
    }
}

fn json_lines(printed: &str) -> Vec<Json> {
    printed.lines().map(|line| serde_json::from_str(line).unwrap_or_else(|_| panic!("{printed}"))).collect()
}
