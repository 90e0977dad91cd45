//! Lists one kind of object in one namespace, then watches it from there.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, bail};
use serde_json::Value as Json;
use tokio::sync::mpsc::Sender;

use crate::clients::kubernetes::{Cluster, MAX_PAGES, status_of};
use crate::domain::object::text;
use crate::domain::{ObjectKind, ObjectRef};

const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Scope {
    pub namespace: String,
    pub kind: ObjectKind,
}

impl Scope {
    pub fn holds(&self, object: &ObjectRef) -> bool {
        self.kind == object.kind && self.namespace == object.namespace
    }
}

pub enum Update {
    Seen(Json),
    Gone(ObjectRef),
    /// Only these names exist.
    Listed(Scope, BTreeSet<String>),
    Watching(Scope),
    Lost(Scope),
}

struct Stream {
    scope: Scope,
    cluster: Cluster,
    updates: Sender<Update>,
    /// Where to resume. Empty when a list is needed.
    resource_version: String,
}

pub async fn follow(scope: Scope, cluster: Cluster, updates: Sender<Update>) {
    let mut stream = Stream { scope, cluster, updates, resource_version: String::new() };
    let mut pause = FIRST_PAUSE;
    let mut last_problem = String::new();
    loop {
        match stream.watch().await {
            Ok(()) => {
                pause = FIRST_PAUSE;
                last_problem.clear();
            }
            Err(error) => {
                let problem = format!("{error:#}");
                // 410: the server no longer has the changes since then. 504: it has not reached them, as after a restore.
                if matches!(status_of(&error), Some(410 | 504)) {
                    stream.resource_version.clear();
                }
                if status_of(&error) != Some(410) && problem != last_problem {
                    tracing::warn!("cannot watch {}s in {}: {problem}", stream.scope.kind, stream.scope.namespace);
                }
                last_problem = problem;
                pause = (pause * 2).min(LONGEST_PAUSE);
                stream.tell(Update::Lost(stream.scope.clone())).await;
            }
        }
        tokio::time::sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
    }
}

impl Stream {
    async fn tell(&self, update: Update) {
        // The reader ends this task when it goes.
        let _ = self.updates.send(update).await;
    }

    /// Until the server ends the watch.
    async fn watch(&mut self) -> Result<()> {
        if self.resource_version.is_empty() {
            self.resource_version = self.list().await?;
        }
        let mut watch = self.cluster.watch(self.scope.kind, &self.scope.namespace, &self.resource_version).await?;
        self.tell(Update::Watching(self.scope.clone())).await;
        while let Some(mut frame) = watch.frame().await? {
            let object = frame.get_mut("object").map(Json::take).unwrap_or_default();
            self.resource_version = text(&object, "/metadata/resourceVersion").into();
            match (text(&frame, "/type"), ObjectRef::of(&object)) {
                ("ADDED" | "MODIFIED", _) => self.tell(Update::Seen(object)).await,
                ("DELETED", Some(gone)) => self.tell(Update::Gone(gone)).await,
                _ => {}
            }
        }
        Ok(())
    }

    async fn list(&self) -> Result<String> {
        let mut names = BTreeSet::new();
        let mut next = String::new();
        for _ in 0..MAX_PAGES {
            let page = self.cluster.page(self.scope.kind, &self.scope.namespace, "", &next).await?;
            for item in page.items {
                names.insert(text(&item, "/metadata/name").to_string());
                self.tell(Update::Seen(item)).await;
            }
            next = page.next;
            if next.is_empty() {
                self.tell(Update::Listed(self.scope.clone(), names)).await;
                return Ok(page.resource_version);
            }
        }
        bail!("there are more than {MAX_PAGES} pages of them")
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::clients::kubernetes::mock::{Mock, Step, page};

    #[tokio::test]
    async fn a_watch_resumes_at_its_bookmark_and_lists_again_when_that_has_expired() {
        let bookmark = json!({"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": "5"}}});
        let expired = json!({"type": "ERROR", "object": {"kind": "Status", "code": 410}});
        let script = vec![
            page(&["a"], "1", ""),
            Step::Answer(bookmark),
            Step::Answer(expired),
            page(&["b"], "9", ""),
            Step::Hang,
        ];
        let mock = Mock::start(script).await;
        let (sender, mut updates) = tokio::sync::mpsc::channel(16);
        tokio::spawn(follow(Scope { namespace: "shop".into(), kind: ObjectKind::Pod }, mock.cluster.clone(), sender));
        let mut lists: Vec<String> = Vec::new();
        while lists.len() < 2 {
            let update = tokio::time::timeout(Duration::from_secs(60), updates.recv()).await.unwrap();
            if let Update::Listed(_, names) = update.unwrap() {
                lists.extend(names);
            }
        }
        assert_eq!(lists, ["a", "b"]);
        let queries = mock.queries();
        assert!(queries[1].ends_with("resourceVersion=1") && queries[2].ends_with("resourceVersion=5"), "{queries:?}");
    }
}
