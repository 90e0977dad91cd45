use serde_json::json;

use super::*;

const NOON: &str = "2026-03-01T12:00:00Z";

fn headlines(document: &Json) -> String {
    let found = signals(document).unwrap();
    assert!(found.iter().all(|signal| signal.time.to_string() == NOON));
    assert!(!json!(found).to_string().contains("planted"));
    let line = |signal: &Signal| {
        format!("{} {} {} {}: {}", signal.service, signal.kind, signal.level, signal.name, signal.body)
    };
    found.iter().map(line).collect::<Vec<_>>().join("\n")
}

/// `target` is `resource/name/subresource`.
fn audited(verb: &str, target: &str, overrides: Json) -> String {
    let parts: Vec<&str> = target.split('/').collect();
    let mut event = json!({"stage": "ResponseComplete", "verb": verb, "user": {"username": "dev1"},
        "objectRef": {"namespace": "shop", "resource": parts[0], "name": parts.get(1), "subresource": parts.get(2)},
        "responseStatus": {"code": 200}, "stageTimestamp": NOON});
    for (key, value) in overrides.as_object().unwrap() {
        event[key.as_str()] = value.clone();
    }
    headlines(&json!({"kind": "EventList", "items": [event]}))
}

#[test]
fn writes_that_matter_are_told_without_their_bodies() {
    let container = json!({"image": "cart:2", "env": [{"value": "planted"}]});
    let cases = [
        (
            "patch",
            "deployments/cart",
            json!({"requestObject": {"spec": {"template": {"spec": {"containers": [container]}}}}}),
            "cart change info deploy: dev1 patched deployments shop/cart: cart:2",
        ),
        (
            "patch",
            "deployments/cart",
            json!({"requestObject": {"spec": {"replicas": 0}}}),
            "cart change info scale: dev1 scaled deployments shop/cart to 0",
        ),
        (
            "update",
            "deployments/cart/scale",
            json!({"user": {"username": "system:kube-controller-manager"}}),
            "cart change info scale: system:kube-controller-manager scaled deployments shop/cart",
        ),
        (
            "update",
            "secrets/db",
            json!({"requestObject": {"metadata": {"labels": {"app": "cart"}}, "data": {"key": "planted"}}}),
            "cart change info config: dev1 updated secrets shop/db",
        ),
        ("deletecollection", "pods", json!({}), "shop change info config: dev1 deleted pods in shop"),
        (
            "get",
            "pods/db-0/exec",
            json!({"stage": "ResponseStarted", "responseStatus": {"code": 101}, "requestURI": "/exec?command=planted"}),
            "db event info exec: dev1 opened a session (exec) on pods shop/db-0",
        ),
        (
            "delete",
            "services/cart",
            json!({"responseStatus": {"code": 403, "reason": "Forbidden", "message": "planted"}}),
            "cart event warn refused: dev1 was refused delete on services shop/cart: 403 Forbidden",
        ),
    ];
    for (verb, target, overrides, wanted) in cases {
        assert_eq!(audited(verb, target, overrides), wanted);
    }
}

#[test]
fn a_json_patch_is_named_by_its_paths() {
    for (path, wanted) in [
        ("/spec/replicas", "cart change info scale: dev1 scaled deployments shop/cart to 3"),
        ("/metadata/labels/tier", "cart change info config: dev1 patched deployments shop/cart"),
        ("/spec/template/spec/priority", "cart change info deploy: dev1 patched deployments shop/cart"),
    ] {
        let patch = json!([{"op": "test", "path": "/spec/replicas", "value": 1},
            {"op": "replace", "path": path, "value": 3}]);
        assert_eq!(audited("patch", "deployments/cart", json!({"requestObject": patch})), wanted);
    }
}

#[test]
fn a_json_patch_gives_its_images() {
    let template = json!({"spec": {"containers": [{"image": "cart:2"}]}});
    for (path, value) in [("/spec/template/spec/containers/0/image", json!("cart:2")), ("/spec/template", template)] {
        let patch = json!({"requestObject": [{"op": "replace", "path": path, "value": value}]});
        assert!(audited("patch", "deployments/cart", patch).ends_with("shop/cart: cart:2"), "{path}");
    }
}

#[test]
fn other_requests_say_nothing() {
    let cases = [
        ("list", "pods", json!({"responseStatus": {"code": 403}})),
        ("update", "leases/cart", json!({})),
        ("update", "deployments/cart/status", json!({})),
        ("create", "tokenreviews", json!({})),
        ("patch", "deployments/cart", json!({"stage": "RequestReceived"})),
        ("patch", "deployments/cart", json!({"requestURI": "/cart?fieldManager=kubectl&dryRun=All"})),
        ("delete", "deployments/cart", json!({"requestObject": {"dryRun": ["All"]}})),
        ("update", "deployments/cart", json!({"responseStatus": {"code": 409}})),
        ("create", "pods", json!({"user": {"username": "system:serviceaccount:kube-system:replicaset-controller"}})),
    ];
    for (verb, target, overrides) in cases {
        assert_eq!(audited(verb, target, overrides), "", "{verb} {target}");
    }
}

#[test]
fn an_event_reads_the_same_in_every_wrapping() {
    let pod = json!({"kind": "Pod", "namespace": "shop", "name": "cart-7d9c6b5f4-x2kqz"});
    let core = json!({"involvedObject": pod, "reason": "BackOff", "message": "Restarting", "type": "Warning",
        "count": 3, "firstTimestamp": "2026-03-01T11:00:00Z", "lastTimestamp": NOON});
    let newer = json!({"regarding": pod, "reason": "BackOff", "note": "Restarting", "type": "Warning",
        "deprecatedLastTimestamp": null, "series": {"count": 3, "lastObservedTime": NOON}});
    let wrapped =
        [json!({"kind": "List", "items": [7, newer]}), json!({"type": "MODIFIED", "object": core}), json!([core])];
    for document in wrapped.iter().chain([&core, &newer]) {
        assert_eq!(
            headlines(document),
            "cart event warn BackOff: BackOff on Pod shop/cart-7d9c6b5f4-x2kqz (3 times): Restarting"
        );
    }
    assert_eq!(headlines(&json!({"type": "DELETED", "object": core})), "");
    assert_eq!(headlines(&json!({"kind": "EventList", "items": null})), "");
    let error = signals(&json!({"kind": "Pod"})).unwrap_err().to_string();
    assert_eq!(error, "this holds no Kubernetes event: nothing has `involvedObject`, `regarding` or an audit `stage`");
}

#[test]
fn generated_suffixes_are_stripped() {
    let cases = [
        ("Pod", "checkout-api-7d9c6b5f4-x2kqz", "checkout-api"),
        ("Pod", "node-agent-x2kqz", "node-agent"),
        ("Pod", "billing-db-12", "billing-db"),
        ("Pod", "backup-29530110-x2kqz", "backup"),
        ("Pod", "edge-proxy", "edge-proxy"),
        ("ReplicaSet", "cart-7d9c6b5f4", "cart"),
        ("Job", "backup-29530110", "backup"),
        ("Node", "worker-1", "worker-1"),
    ];
    for (kind, name, wanted) in cases {
        assert_eq!(workload_of(kind, name), wanted);
    }
}
