use serde_json::json;

use super::mock::Step::{Answer, Refuse};
use super::mock::{Mock, page};
use super::status_of;
use crate::domain::{ClusterChange, ObjectKind, ObjectRef};

fn cart() -> ObjectRef {
    ObjectRef { namespace: "shop".into(), kind: ObjectKind::Deployment, name: "cart".into() }
}

#[tokio::test]
async fn a_busy_server_is_asked_again_within_the_time_out() {
    for (script, refusal, requests) in [
        (vec![Refuse(429, "0"), Refuse(503, "0"), Answer(json!({}))], None, 3),
        (vec![Refuse(429, "0")], Some(429), 6),
        (vec![Refuse(429, "3600")], Some(429), 1),
        (vec![Refuse(500, "")], Some(500), 1),
        (vec![Refuse(403, "0")], Some(403), 1),
    ] {
        let mock = Mock::start(script).await;
        let error = mock.cluster.get(&cart()).await.err().map(|error| error.to_string());
        let expected = refusal.map(|code: u16| format!("Kubernetes answered {code}: not now"));
        assert_eq!((error, mock.queries().len()), (expected, requests));
    }
}

#[tokio::test]
async fn a_patch_is_sent_again_only_if_it_cannot_have_been_made() {
    let mock = Mock::start(vec![Refuse(429, "0"), Refuse(504, "0")]).await;
    let change = ClusterChange::between(cart(), &json!({"spec": {"replicas": 2}}), &json!({"spec": {"replicas": 3}}));
    let error = mock.cluster.patch(&change, "7", false).await.unwrap_err();
    assert_eq!((status_of(&error), mock.queries().len()), (Some(504), 2));
}

#[tokio::test]
async fn a_list_that_expires_between_its_pages_is_begun_again_once() {
    let script = vec![page(&["old"], "1", "x"), Refuse(410, ""), page(&["a"], "2", "y"), page(&["b"], "2", "")];
    let mock = Mock::start(script).await;
    let pods = mock.cluster.list(ObjectKind::Pod, "shop", "").await.unwrap();
    assert_eq!(pods.iter().map(|pod| &pod["metadata"]["name"]).collect::<Vec<_>>(), ["a", "b"]);
    assert_eq!(mock.queries(), ["limit=200", "limit=200&continue=x", "limit=200", "limit=200&continue=y"]);

    let mock = Mock::start(vec![Refuse(410, "")]).await;
    let error = mock.cluster.list(ObjectKind::Pod, "shop", "").await.unwrap_err();
    assert_eq!((status_of(&error), mock.queries().len()), (Some(410), 2));
}
