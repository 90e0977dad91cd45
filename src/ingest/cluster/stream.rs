//! Keeps one kind of object in one namespace watched, whatever goes wrong.

use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::sync::mpsc::Sender;

use crate::clients::kubernetes::{Cluster, Sighting, status_of};
use crate::system::cluster::Scope;

const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// Detection may have lost what it was told, as with a damaged snapshot.
const LIST_EVERY: Duration = Duration::from_secs(3600);

pub enum WatchEvent {
    Received(Sighting),
    /// With why, unless that is only that its place in the server's history has expired.
    Lost(Option<String>),
}

/// After any failure it lists again, with the credentials as they are then.
pub async fn follow(scope: Scope, cluster: Cluster, events: Sender<(Scope, WatchEvent)>) {
    let mut pause = FIRST_PAUSE;
    loop {
        let began = Instant::now();
        let watching =
            tokio::time::timeout(LIST_EVERY.mul_f64(1.0 + fastrand::f64() / 4.0), watch(&scope, &cluster, &events));
        let Ok(Err(error)) = watching.await else { continue };
        let why = (status_of(&error) != Some(410)).then(|| format!("{error:#}"));
        // The reader ends this task when it goes.
        let _ = events.send((scope.clone(), WatchEvent::Lost(why))).await;
        pause = if began.elapsed() > LONGEST_PAUSE { FIRST_PAUSE } else { (pause * 2).min(LONGEST_PAUSE) };
        let asked = crate::clients::kubernetes::asked_pause(&error).min(LONGEST_PAUSE * 10);
        tokio::time::sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0).max(asked)).await;
    }
}

async fn watch(scope: &Scope, cluster: &Cluster, events: &Sender<(Scope, WatchEvent)>) -> Result<()> {
    let mut watch = cluster.watch(scope.kind, &scope.namespace).await?;
    loop {
        let sighting = watch.next().await?;
        let _ = events.send((scope.clone(), WatchEvent::Received(sighting))).await;
    }
}

#[cfg(test)]
#[cfg(feature = "kubernetes")]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::clients::kubernetes::mock::{Mock, Step, page};
    use crate::domain::ObjectKind;

    /// What is told, up to the end of the second list.
    async fn told(script: Vec<Step>) -> (Vec<String>, Vec<String>) {
        let mock = Mock::start(script).await;
        let (sender, mut events) = tokio::sync::mpsc::channel(16);
        tokio::spawn(follow(Scope { namespace: "shop".into(), kind: ObjectKind::Pod }, mock.cluster.clone(), sender));
        let mut told: Vec<String> = Vec::new();
        while told.iter().filter(|it| *it == "listed").count() < 2 {
            match tokio::time::timeout(Duration::from_secs(60), events.recv()).await.unwrap().unwrap().1 {
                WatchEvent::Received(Sighting::Seen(pod)) => {
                    told.push(format!("{} {}", pod["kind"], pod["metadata"]["name"]).replace('"', ""))
                }
                WatchEvent::Received(Sighting::Listed) => told.push("listed".into()),
                WatchEvent::Received(_) => {}
                WatchEvent::Lost(why) => told.push(format!("lost: {}", why.unwrap_or_default())),
            }
        }
        (told, mock.queries())
    }

    #[tokio::test]
    async fn a_watch_resumes_at_its_bookmark_and_lists_again_when_that_has_expired() {
        let bookmark = json!({"kind": "Pod", "apiVersion": "v1", "metadata": {"resourceVersion": "5"}});
        let expired = json!({"type": "ERROR", "object": {"kind": "Status", "code": 410}});
        let bookmark = Step::Answer(json!({"type": "BOOKMARK", "object": bookmark}));
        let (told, queries) =
            told(vec![page(&["a"], "1", ""), bookmark, Step::Answer(expired), page(&["b"], "9", ""), Step::Hang]).await;
        assert_eq!(told, ["Pod a", "listed", "lost: ", "Pod b", "listed"]);
        assert!(queries[1].contains("resourceVersion=1") && queries[2].contains("resourceVersion=5"), "{queries:?}");
    }

    #[tokio::test]
    async fn a_watch_that_is_throttled_or_forbidden_says_so_and_recovers() {
        let script =
            vec![Step::Refuse(429, "1"), page(&["a"], "1", ""), Step::Refuse(403, ""), page(&[], "2", ""), Step::Hang];
        let (told, _) = told(script).await;
        let lost = |code: u16| format!("lost: Kubernetes answered {code}: not now");
        assert_eq!(told, [&lost(429), "Pod a", "listed", &lost(403), "listed"]);
    }
}
