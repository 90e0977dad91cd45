//! NATS away, and bad messages on it.

use serde_json::json;

use crate::closed_loop::column;
use crate::support::telemetry::logs;
use crate::support::{Daemon, Nats, eventually};

async fn post_until(daemon: &Daemon, body: &str, status: u16) -> reqwest::Response {
    let request = logs("cart", [body]);
    eventually("the status", async || {
        daemon.post("/v1/logs").json(&request).send().await.ok().filter(|it| it.status() == status)
    })
    .await
}

#[tokio::test(flavor = "multi_thread")]
async fn senders_retry_while_nats_is_down_and_all_resumes_even_with_an_empty_store() {
    let mut nats = Nats::start().await;
    nats.process = None;
    let mut daemon = Daemon::new(Some(&nats), "[rule.any]\nlog = 'boom'\nby = ['level']");
    daemon.launch(&[]).await;
    assert_eq!(post_until(&daemon, "refused", 503).await.headers()["retry-after"], "1");
    assert!(!daemon.is_ready().await);
    nats.restart().await;
    post_until(&daemon, "ERROR boom", 200).await;
    daemon.until(1, "incident.escalated").await;

    nats.process = None;
    post_until(&daemon, "refused", 503).await;
    daemon.cli(&["pause"]);
    std::fs::remove_dir_all(nats.dir.path().join("jetstream")).unwrap();
    nats.restart().await;
    post_until(&daemon, "WARN boom", 200).await;
    daemon.until(2, "incident.opened").await;
    let jetstream = async_nats::jetstream::new(nats.client().await);
    let waited = async || {
        jetstream
            .get_stream("SENTINEL_DECISIONS")
            .await
            .ok()?
            .get_last_raw_message_by_subject("sentinel.decisions.automation.paused")
            .await
            .ok()
    };
    eventually("the Event that waited", waited).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn what_cannot_be_read_is_recorded_and_set_aside() {
    let nats = Nats::start().await;
    let daemon = Daemon::start(Some(&nats), "[rule.full]\nmetric = 'disk'\nabove = 0.9").await;
    nats.publish(
        "sentinel.inject.incident",
        [r#"{"service":"a"}"#, r#"{"service":"a","summary":"b","severity":"dire"}"#, "{"],
    )
    .await;
    daemon.until(3, "input.rejected").await;
    nats.publish("sentinel.signals.log.a.0", ["junk"]).await;
    daemon.until(4, "input.rejected").await;
    let disk = |value| json!({"kind": "metric", "service": "a b.*", "name": "disk", "value": value});
    nats.publish("sentinel.inject.signal", [disk(json!("full")), disk(json!(0.95))]).await;
    daemon.until(5, "input.rejected").await;
    let reasons = column(&daemon.until(1, "incident.opened").await, "input.rejected", "reason").to_string();
    assert!(
        ["`summary`", "severity: ", "not JSON", "protobuf", "value: "].iter().all(|part| reasons.contains(part)),
        "{reasons}"
    );
    let jetstream = async_nats::jetstream::new(nats.client().await);
    eventually("an empty queue", async || {
        (jetstream.get_stream("SENTINEL_INJECT").await.ok()?.cached_info().state.messages == 0).then_some(())
    })
    .await;
    assert_eq!(daemon.metric("signals_dropped_total").await, 5);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_request_is_one_message_whatever_its_services_and_its_repeat_counts_once() {
    let nats = Nats::start().await;
    let daemon = Daemon::start(Some(&nats), "").await;
    let resources = ["cart", "mail", "web"].map(|service| logs(service, ["a", "b"])["resourceLogs"][0].take());
    let (several, one) = (json!({"resourceLogs": resources}), logs("cart", ["c"]));
    for request in [&several, &several, &one] {
        daemon.export(request).await;
    }
    daemon.until_processed(7).await;

    let stream = async_nats::jetstream::new(nats.client().await).get_stream("SENTINEL_SIGNALS").await.unwrap();
    assert_eq!(stream.cached_info().state.messages, 2);
    let (first, second) = (stream.get_raw_message(1).await.unwrap(), stream.get_raw_message(2).await.unwrap());
    assert_eq!(
        (first.subject.as_str(), second.subject.as_str()),
        ("sentinel.batches.0", "sentinel.signals.log.cart.0")
    );
    let batches = sentinel_core::signal::Batch::all_in(&first.payload).unwrap();
    assert_eq!(
        batches.iter().map(|it| (it.service, it.len)).collect::<Vec<_>>(),
        [("cart", 2), ("mail", 2), ("web", 2)]
    );
    assert_eq!(daemon.metric("signals_dropped_total{reason=\"duplicate").await, 6);
    assert_eq!(daemon.metric("signals_processed_total").await, 7);
}
