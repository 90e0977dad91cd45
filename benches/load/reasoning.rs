//! The time that diagnosis and the roles take.

use serde_json::{Value as Json, json};

use crate::measures::spread;
use crate::memory::{history, word};
use crate::requests::{Kind, Shape};
use crate::support::telemetry::logs;
use crate::support::{Daemon, Nats, eventually, of_type, pause};

const EPISODES: usize = 10_000;

/// 50 services with half an hour of 5,000 series, spans and some 9,000 log templates, and 10,000 episodes in memory.
pub async fn thinking() {
    let tool = "tool.fix = { targets = '*', risk = 'safe', command = ['true'] }\nrule.pool.log = 'pool'\nrunbook.r = { rule = 'pool', steps = ['fix'] }";
    let nats = Nats::start().await;
    let daemon = Daemon::start(Some(&nats), &format!("loop.max_open_incidents = 20000\n{tool}")).await;
    let summary = |n: usize| format!("connection pool exhausted while serving {} for {}", word(n % 100), word(n % 37));
    for n in 0..EPISODES {
        let injection = json!({"service": format!("service-{}", n % 50), "summary": format!("{} {n}", summary(n))});
        let opened: Json = daemon.api_post("/incidents").json(&injection).send().await.unwrap().json().await.unwrap();
        daemon
            .api_post(&format!("/incidents/{}/close", opened["id"].as_str().unwrap()))
            .send()
            .await
            .unwrap()
            .error_for_status()
            .unwrap();
    }
    let mut records =
        history(&daemon, &Kind::Metrics.load(Shape { series: 5000, varies: true, ..Shape::default() }), 120, 15).await;
    records += history(&daemon, &Kind::Logs.load(Shape::default()), 180, 10).await
        + history(&daemon, &Kind::Spans.load(Shape::default()), 180, 10).await;
    daemon.until_processed(records).await;
    pause(10_000).await;
    let (mut gathering, mut diagnosis, mut roles) = (Vec::new(), Vec::new(), Vec::new());
    for n in 0..20 {
        let before = daemon.metric("audit_entries").await;
        let spent = async |stage: &str| {
            daemon.metric(&format!("thinking_microseconds_total{{stage=\"{stage}")).await as f64 / 1e3
        };
        let (gathered, diagnosed, deliberated) =
            (spent("evidence").await, spent("diagnosis").await, spent("roles").await);
        daemon.export(&logs(&format!("service-{n}"), [summary(n)])).await;
        eventually("the roles", async || (spent("roles").await > deliberated).then_some(())).await;
        pause(1000).await;
        let printed = daemon.cli(&["audit", "export", "--from", &before.to_string()]);
        let events: Vec<Json> = printed.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        assert_eq!(of_type(&events, "agent.turn").len(), 6);
        gathering.push(spent("evidence").await - gathered);
        diagnosis.push(spent("diagnosis").await - diagnosed);
        roles.push(spent("roles").await - deliberated);
    }
    println!(
        "thinking: evidence {} ms; diagnosis {} ms; all the roles {} ms",
        spread(gathering),
        spread(diagnosis),
        spread(roles)
    );
}
