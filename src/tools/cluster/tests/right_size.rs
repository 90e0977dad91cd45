//! `right_size`.

use serde_json::json;

use super::{Scene, hpa, object};
use crate::domain::object::at;
use crate::domain::quantity::MIB;
use crate::domain::{Cause, Declared, Usage, Use};
use crate::tools::BuiltInTool::RightSize;

const RESOURCES: &str = "/spec/template/spec/containers/0/resources";
const SPOT: &str = "[spot]
    core_hour = 0.01
    gib_hour = 0.001
    eviction_risk = 0.1
    node_selector = { 'example.com/capacity' = 'spot' }
    tolerations = [{ key = 'spot', operator = 'Exists' }]";

/// Two replicas, each of which requests 2 cores and 4 GiB.
fn oversized(sizing: &str, tolerance: f64) -> Scene {
    let mut scene = Scene::deployed(&["cart:1"]);
    let cpu = Some(Use { requested: None, p95: 0.4, peak: 0.9 });
    let memory = Some(Use { requested: None, p95: 500.0 * MIB, peak: 640.0 * MIB });
    scene.evidence.usage = vec![Usage { service: "cart".into(), hours: 48.0, cpu, memory }];
    scene.sizing = toml::from_str(sizing).unwrap();
    scene.service.eviction_tolerance = tolerance;
    scene
}

#[tokio::test]
async fn the_cheapest_choice_within_the_tolerance_wins() {
    let cases = [
        (0.0, false, "600m", "960Mi"),
        (0.01, false, "500m", "800Mi"),
        (0.09, false, "440m", "704Mi"),
        (0.1, true, "600m", "960Mi"),
        (1.0, true, "440m", "704Mi"),
    ];
    for (tolerance, is_spot, cpu, memory) in cases {
        let scene = oversized(SPOT, tolerance);
        let changed = scene.apply_and_undo(&scene.plan(RightSize).await).await;
        assert_eq!(at(&changed, RESOURCES)["requests"], json!({"cpu": cpu, "memory": memory}), "at {tolerance}");
        let pod = at(&changed, "/spec/template/spec");
        assert_eq!(pod["nodeSelector"] == json!({"example.com/capacity": "spot"}), is_spot, "at {tolerance}");
        assert_eq!(pod["tolerations"] == json!([{"key": "spot", "operator": "Exists"}]), is_spot, "at {tolerance}");
    }
}

#[tokio::test]
async fn a_choice_that_is_both_dearer_and_riskier_is_not_on_the_front() {
    let plan = oversized(&SPOT.replace("core_hour = 0.01", "core_hour = 0.05"), 0.01).plan(RightSize).await;
    let preview = [
        "Size Deployment shop/cart from 48 h of usage. A replica costs 55.48 a month now.",
        "  chosen: on-demand with 25% headroom, 13.23 a month at 1.0% risk",
        "  of: on-demand with 10% headroom, 11.64 a month at 5.0% risk; \
         on-demand with 25% headroom, 13.23 a month at 1.0% risk; \
         on-demand with 50% headroom, 15.88 a month at 0.0% risk",
        "patch Deployment shop/cart",
        "  spec.template.spec.containers[cart].resources.requests.cpu: 2 → 500m",
        "  spec.template.spec.containers[cart].resources.requests.memory: 4Gi → 800Mi",
    ];
    assert_eq!(plan.preview, preview.join("\n"));
    assert_eq!(plan.saves_monthly, Some(84.5));
    let cpu = Some("500m".to_string());
    let memory = Some("800Mi".to_string());
    assert_eq!(plan.declares, [Declared::Requests { container: "cart".into(), cpu, memory, is_main: true }]);
}

#[tokio::test]
async fn a_workload_leaves_spot_when_it_can_no_longer_bear_it_but_not_to_cure_waste() {
    let mut scene = oversized(SPOT, 0.1);
    scene.apply(&scene.plan(RightSize).await.effect).await.unwrap();
    scene.assert_unfit(RightSize, json!({}), "costs 5.06 a replica, and the best choice 5.06").await;

    scene.service.eviction_tolerance = 0.0;
    let plan = scene.plan(RightSize).await;
    assert_eq!(plan.saves_monthly, None);
    let pod = at(&scene.apply_and_undo(&plan).await, "/spec/template/spec").to_string();
    assert!(!pod.contains("spot"), "{pod}");
    scene.cause = Cause::Waste;
    scene.assert_unfit(RightSize, json!({}), "costs 5.06 a replica, and the best choice 15.88").await;
}

#[tokio::test]
async fn it_needs_enough_history_a_bearable_choice_and_the_container() {
    let mut scene = oversized("headroom = [{ extra = 0.1, eviction_risk = 0.05 }]", 0.01);
    scene.assert_unfit(RightSize, json!({}), "no choice is within an eviction_tolerance of 0.01").await;
    scene.assert_unfit(RightSize, json!({"container": "proxy"}), "has no container proxy").await;
    scene.evidence.usage[0].hours = 23.0;
    scene.assert_unfit(RightSize, json!({}), "cart has 23 h of usage history").await;
    scene.evidence.usage.clear();
    scene.assert_unfit(RightSize, json!({}), "nothing is known of the CPU and memory that cart uses").await;
}

#[tokio::test]
async fn a_request_stays_within_its_limit_and_one_that_an_hpa_measures_against_is_kept() {
    let scene = oversized("", 0.0);
    scene.edit(RESOURCES, json!({"requests": {"cpu": "100m", "memory": "128Mi"}, "limits": {"memory": "900Mi"}}));
    scene.cluster.upsert_in_memory(hpa(json!([{"resource": {"name": "cpu", "target": {"type": "Utilization"}}}])));
    let changed = scene.apply_and_undo(&scene.plan(RightSize).await).await;
    assert_eq!(at(&changed, RESOURCES)["requests"], json!({"cpu": "100m", "memory": "900Mi"}));
}

#[tokio::test]
async fn a_vertical_autoscaler_owns_the_requests_unless_it_only_recommends() {
    let scene = oversized("", 0.0);
    let vpa = |mode: &str| {
        let spec = json!({"targetRef": {"kind": "Deployment", "name": "cart"}, "updatePolicy": {"updateMode": mode}});
        object("VerticalPodAutoscaler", "auto", spec)
    };
    scene.cluster.upsert_in_memory(vpa("Off"));
    let plan = scene.plan(RightSize).await;
    scene.cluster.upsert_in_memory(vpa("Recreate"));
    let owned = "the VerticalPodAutoscaler auto owns the requests of Deployment shop/cart";
    assert_eq!(scene.failure_of(&plan.effect).await, format!("stood down: {owned}"));
    scene.assert_unfit(RightSize, json!({}), owned).await;
}

#[tokio::test]
async fn a_move_declares_whether_it_changes_the_tolerations() {
    let scene = oversized(SPOT, 0.1);
    let plan = scene.plan(RightSize).await;
    assert!(matches!(plan.declares[1], Declared::Capacity { changes_tolerations: true, .. }));
    scene.edit("/spec/template/spec/tolerations", json!([{"key": "spot", "operator": "Exists"}, {"key": "gpu"}]));
    let plan = scene.plan(RightSize).await;
    assert!(matches!(plan.declares[1], Declared::Capacity { changes_tolerations: false, .. }));
}

#[tokio::test]
async fn a_move_declares_whether_it_drops_a_label_that_the_pods_have() {
    for (key, is_held, expected) in
        [("pool", true, true), ("pool", false, false), ("example.com/capacity", true, false)]
    {
        let mut scene = oversized(SPOT, 0.1);
        scene.sizing.on_demand.node_selector.insert(key.into(), "regular".into());
        if is_held {
            scene.edit("/spec/template/spec/nodeSelector", json!({key: "regular"}));
        }
        let plan = scene.plan(RightSize).await;
        assert!(matches!(plan.declares[1], Declared::Capacity { drops_label, .. } if drops_label == expected), "{key}");
    }
}
