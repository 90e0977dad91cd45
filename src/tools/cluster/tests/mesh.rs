//! `mesh_weight`.

use serde_json::json;

use super::{Scene, object};
use crate::domain::{Declared, Version, routes};
use crate::tools::BuiltInTool::MeshWeight;

/// It is declared to send a tenth of its traffic to the canary.
fn split(stable: u32, canary: u32) -> Scene {
    let to = |subset: &str, weight: u32| json!({"destination": {"host": "cart", "subset": subset}, "weight": weight});
    let testers = json!({"match": [{"uri": {"prefix": "/beta"}}], "route": [to("canary", 100)]});
    let spec = json!({"http": [testers, {"route": [to("stable", stable), to("canary", canary)]}]});
    let service = "virtual_service = 'shop/cart'\nweights = { stable = 90, canary = 10 }";
    Scene::of(service, object("VirtualService", "cart", spec))
}

fn version(name: &str, errors: f64, typical_seconds: f64) -> Version {
    Version { service: "cart".into(), name: name.into(), requests: 100.0, errors, typical_seconds }
}

#[tokio::test]
async fn a_change_by_hand_is_put_back_as_declared_and_other_routes_are_left_alone() {
    let scene = split(40, 60);
    let plan = scene.plan(MeshWeight).await;
    let preview = [
        "Reweight VirtualService shop/cart from canary=60 stable=40 to canary=10 stable=90, as declared",
        "patch VirtualService shop/cart",
        "  spec.http[1].route[stable].weight: 40 → 90",
        "  spec.http[1].route[canary].weight: 60 → 10",
    ];
    assert_eq!(plan.preview, preview.join("\n"));
    assert!(plan.declares.is_empty());
    assert_eq!(scene.apply_and_undo(&plan).await["spec"], split(90, 10).read("/spec"));
}

#[tokio::test]
async fn a_failing_or_slow_subset_loses_its_traffic() {
    let cases = [
        (version("canary", 20.0, 0.01), "since canary fails 20% of its requests"),
        (version("canary", 0.0, 2.0), "since canary takes 2 s against 0.1 s"),
    ];
    for (canary, why) in cases {
        let mut scene = split(90, 10);
        scene.evidence.versions = vec![version("stable", 0.0, 0.1), canary];
        let plan = scene.plan(MeshWeight).await;
        assert!(plan.preview.contains(why), "{}", plan.preview);
        let weights = routes::weights(&scene.apply_and_undo(&plan).await).unwrap();
        assert_eq!(routes::weights_text(&weights), "canary=0 stable=100");
        assert_eq!(plan.declares, [Declared::Weights { weights }]);
        assert!(scene.read("/metadata/annotations").is_null());
    }
}

#[tokio::test]
async fn a_destination_rule_tells_which_version_a_subset_is() {
    let mut scene = split(90, 10);
    scene.evidence.versions = vec![version("v1", 50.0, 0.1), version("v2", 0.0, 0.1)];
    scene.assert_unfit(MeshWeight, json!({}), "no subset that gets traffic is failing").await;
    let subsets =
        [("stable", "v1"), ("canary", "v2")].map(|(name, it)| json!({"name": name, "labels": {"version": it}}));
    scene.cluster.upsert_in_memory(object(
        "DestinationRule",
        "cart",
        json!({"host": "cart.shop.svc", "subsets": subsets}),
    ));
    let preview = scene.plan(MeshWeight).await.preview;
    assert!(preview.contains("to canary=100 stable=0, since stable fails 50%"), "{preview}");
}

#[tokio::test]
async fn sentinels_own_shift_is_not_taken_back_as_drift() {
    let mut scene = split(90, 10);
    scene.evidence.versions = vec![version("stable", 0.0, 0.1), version("canary", 20.0, 0.1)];
    scene.apply(&scene.plan(MeshWeight).await.effect).await.unwrap();
    scene.evidence.versions.clear();
    scene.assert_unfit(MeshWeight, json!({}), "Sentinel set the weights of VirtualService shop/cart itself").await;
}

#[tokio::test]
async fn declared_weights_are_not_restored_onto_a_failing_subset() {
    let mut scene = split(95, 5);
    scene.evidence.versions = vec![version("stable", 0.0, 0.1), version("canary", 20.0, 0.1)];
    let preview = scene.plan(MeshWeight).await.preview;
    assert!(preview.contains("to canary=0 stable=100"), "{preview}");
}

#[tokio::test]
async fn traffic_goes_only_to_a_subset_that_exists_and_is_known_to_be_healthy() {
    let mut scene = split(90, 10);
    let seldom_asked = Version { requests: 9.0, ..version("stable", 0.0, 0.1) };
    scene.evidence.versions = vec![seldom_asked, version("canary", 20.0, 0.1)];
    scene.assert_unfit(MeshWeight, json!({}), "no subset is known to be healthy").await;
    scene.assert_unfit(MeshWeight, json!({"weights": {"stabel": 100}}), "has the subset stabel").await;
    for weights in [json!({"stable": 0}), json!({"stable": 9, "canary": 1})] {
        scene.assert_unfit(MeshWeight, json!({"weights": weights}), "would move no traffic").await;
    }
    let asked = scene.try_plan(MeshWeight, json!({"weights": {"stable": 100}})).await.unwrap();
    assert_eq!(scene.apply_and_undo(&asked).await["spec"], split(100, 0).read("/spec"));
}
