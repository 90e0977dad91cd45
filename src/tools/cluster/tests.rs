//! Plans, previews and undos, on a cluster in memory.

mod mesh;
mod right_size;

use serde_json::{Value as Json, json};
use tempfile::NamedTempFile;

use super::{SizingSettings, apply};
use crate::clients::kubernetes::Cluster;
use crate::domain::object::{RESTARTED_AT, REVISION, at, put};
use crate::domain::{Cause, Declared, Effect, Evidence, Incident, NoPlan, Plan, Service};
use crate::signal::{ServiceId, Time};
use crate::tools::{BuiltInTool, Situation, Systems};

const IMAGE: &str = "/spec/template/spec/containers/0/image";
const REPLICAS: &str = "/spec/replicas";

/// The service `cart`, with one object that tools work on.
struct Scene {
    cluster: Cluster,
    kind: Json,
    service: Service,
    evidence: Evidence,
    sizing: SizingSettings,
    cause: Cause,
}

fn object(kind: &str, name: &str, spec: Json) -> Json {
    json!({"kind": kind, "metadata": {"namespace": "shop", "name": name}, "spec": spec})
}

fn template(image: &str) -> Json {
    let container = json!({"name": "cart", "image": image, "resources": {"requests": {"cpu": "2", "memory": "4Gi"}}});
    json!({"spec": {"containers": [container]}})
}

fn workload(kind: &str, image: &str) -> Json {
    object(kind, "cart", json!({"replicas": 2, "template": template(image)}))
}

fn hpa(metrics: Json) -> Json {
    let target = json!({"kind": "Deployment", "name": "cart"});
    object("HorizontalPodAutoscaler", "auto", json!({"scaleTargetRef": target, "metrics": metrics}))
}

impl Scene {
    fn of(service: &str, subject: Json) -> Scene {
        Scene {
            kind: subject["kind"].clone(),
            cluster: Cluster::in_memory(vec!["shop".into()], vec![subject]),
            service: toml::from_str(service).unwrap(),
            evidence: Evidence::default(),
            sizing: SizingSettings::default(),
            cause: Cause::Unknown,
        }
    }

    /// A Deployment that has run each of these images in turn.
    fn deployed(images: &[&str]) -> Scene {
        let scene = Scene::of("workload = 'shop/cart'", workload("Deployment", images[0]));
        for image in &images[1..] {
            scene.edit(IMAGE, json!(image));
        }
        scene
    }

    fn subject(&self) -> Json {
        self.cluster.objects_in_memory().into_iter().find(|object| object["kind"] == self.kind).unwrap()
    }

    fn read(&self, pointer: &str) -> Json {
        at(&self.subject(), pointer).clone()
    }

    /// As a person would.
    fn edit(&self, pointer: &str, value: Json) {
        let mut subject = self.subject();
        put(&mut subject, pointer, value);
        self.cluster.upsert_in_memory(subject);
    }

    async fn try_plan(&self, tool: BuiltInTool, params: Json) -> Result<Plan, NoPlan> {
        assert!(jsonschema::validator_for(&tool.schema()).unwrap().is_valid(&params), "{params}");
        let situation = Situation {
            incident: &Incident::default(),
            target: &ServiceId::named("cart"),
            service: &self.service,
            params: params.as_object().unwrap(),
            evidence: &self.evidence,
            cause: self.cause,
            now: Time::from_secs(1_800_000_000),
        };
        let before = self.cluster.objects_in_memory();
        let systems =
            Systems { cluster: Some(self.cluster.clone()), sizing: self.sizing.clone(), ..Systems::default() };
        let planned = tool.plan(&situation, &systems).await;
        assert_eq!(self.cluster.objects_in_memory(), before, "planning changed the cluster");
        planned
    }

    async fn plan(&self, tool: BuiltInTool) -> Plan {
        self.try_plan(tool, json!({})).await.unwrap()
    }

    async fn assert_unfit(&self, tool: BuiltInTool, params: Json, because: &str) {
        let planned = self.try_plan(tool, params).await;
        assert!(matches!(&planned, Err(NoPlan::Unfit(why)) if why.contains(because)), "not `{because}`: {planned:?}");
    }

    /// By way of JSON, since a plan is stored while it waits. An error is the detail of a failed result.
    async fn apply(&self, effect: &Effect) -> anyhow::Result<()> {
        let Effect::Cluster(change) = serde_json::from_value::<Effect>(json!(effect)).unwrap() else {
            panic!("{effect:?}")
        };
        let result = apply(&change, &self.cluster).await.unwrap();
        if result.ok { Ok(()) } else { Err(anyhow::Error::msg(result.detail)) }
    }

    async fn failure_of(&self, effect: &Effect) -> String {
        self.apply(effect).await.unwrap_err().to_string()
    }

    /// Returns the object as the plan made it, having checked that the undo restores its spec.
    async fn apply_and_undo(&self, plan: &Plan) -> Json {
        let before = self.read("/spec");
        self.apply(&plan.effect).await.unwrap();
        let changed = self.subject();
        self.apply(plan.undo.as_ref().unwrap()).await.unwrap();
        assert_eq!(self.read("/spec"), before);
        changed
    }
}

#[tokio::test]
async fn rollback_returns_to_the_previous_revision_or_to_a_named_one() {
    let scene = Scene::deployed(&["cart:1", "cart:2", "cart:3"]);
    let named = scene.try_plan(BuiltInTool::Rollback, json!({"revision": 1})).await.unwrap();
    assert_eq!(named.declares, [Declared::Image { container: "cart".into(), image: "cart:1".into(), is_main: true }]);
    scene.assert_unfit(BuiltInTool::Rollback, json!({"revision": 9}), "has no revision 9").await;
    scene.assert_unfit(BuiltInTool::Rollback, json!({"revision": 3}), "is already as it would be made").await;

    let plan = scene.plan(BuiltInTool::Rollback).await;
    let preview = [
        "Roll Deployment shop/cart back to revision 2",
        "patch Deployment shop/cart",
        "  spec.template.spec.containers[cart].image: cart:3 → cart:2",
    ];
    assert_eq!(plan.preview, preview.join("\n"));
    assert_eq!(*at(&scene.apply_and_undo(&plan).await, IMAGE), "cart:2");
}

#[tokio::test]
async fn the_rollback_of_a_sidecar_is_not_declared_for_the_main_container() {
    let scene = Scene::deployed(&["cart:1"]);
    for proxy in ["envoy:1.29", "envoy:1.30"] {
        let containers = json!([{"name": "proxy", "image": proxy}, {"name": "cart", "image": "cart:1"}]);
        scene.edit("/spec/template/spec/containers", containers);
    }
    let declared = Declared::Image { container: "proxy".into(), image: "envoy:1.29".into(), is_main: false };
    assert_eq!(scene.plan(BuiltInTool::Rollback).await.declares, [declared]);
}

#[tokio::test]
async fn rollback_needs_an_earlier_revision_and_never_returns_to_the_one_that_it_left() {
    let scene = Scene::deployed(&["cart:1"]);
    scene.assert_unfit(BuiltInTool::Rollback, json!({}), "has no earlier revision").await;
    for (name, revision, image, created) in [("cart-r1", "3", "cart:1", 100), ("cart-r2", "2", "cart:2", 200)] {
        let mut replica_set = object("ReplicaSet", name, json!({"template": template(image)}));
        put(&mut replica_set, REVISION, revision.into());
        put(&mut replica_set, "/metadata/creationTimestamp", json!(Time::from_secs(created)));
        put(&mut replica_set, "/metadata/ownerReferences", json!([{"kind": "Deployment", "name": "cart"}]));
        scene.cluster.upsert_in_memory(replica_set);
    }
    scene.assert_unfit(BuiltInTool::Rollback, json!({}), "was already rolled back from revision 2").await;
}

#[tokio::test]
async fn rollback_finds_a_stateful_sets_own_controller_revisions() {
    let scene = Scene::of("workload = 'shop/statefulset/cart'", workload("StatefulSet", "cart:2"));
    for (owner, number, image) in [("cart", 1, "cart:1"), ("cart", 2, "cart:2"), ("other", 7, "other:7")] {
        let mut revision = object("ControllerRevision", &format!("{owner}-{number}"), Json::Null);
        put(&mut revision, "/revision", json!(number));
        put(&mut revision, "/data/spec/template", template(image));
        put(&mut revision, "/data/spec/template/$patch", "replace".into());
        put(&mut revision, "/metadata/ownerReferences", json!([{"kind": "StatefulSet", "name": owner}]));
        scene.cluster.upsert_in_memory(revision);
    }
    let plan = scene.plan(BuiltInTool::Rollback).await;
    assert_eq!(scene.apply_and_undo(&plan).await["spec"]["template"], template("cart:1"));
}

#[tokio::test]
async fn a_restart_stamps_the_template_has_no_undo_and_is_no_revision_to_return_to() {
    let scene = Scene::deployed(&["cart:1", "cart:2"]);
    let plan = scene.plan(BuiltInTool::RestartPods).await;
    assert!(plan.preview.starts_with("Replace the pods of Deployment shop/cart"), "{}", plan.preview);
    assert!(plan.undo.is_none() && plan.declares.is_empty());
    scene.apply(&plan.effect).await.unwrap();
    assert_eq!(scene.read(&format!("/spec/template{RESTARTED_AT}")), "2027-01-15T08:00:00Z");
    scene.apply(&scene.plan(BuiltInTool::Rollback).await.effect).await.unwrap();
    assert_eq!(scene.read(IMAGE), "cart:1");
}

#[tokio::test]
async fn a_change_that_would_replace_no_pod_is_not_offered() {
    let cases = [
        (BuiltInTool::Rollback, "/spec/paused", json!(true), "are paused"),
        (BuiltInTool::RightSize, "/spec/paused", json!(true), "are paused"),
        (BuiltInTool::RestartPods, "/spec/updateStrategy/type", json!("OnDelete"), "only when they are deleted"),
        (BuiltInTool::RestartPods, REPLICAS, json!(0), "has no lasting pods"),
        (BuiltInTool::Scale, REPLICAS, json!(0), "was scaled to zero"),
        (BuiltInTool::Scale, REPLICAS, json!(1000), "has 1000 replicas already"),
    ];
    for (tool, pointer, value, because) in cases {
        let scene = Scene::deployed(&["cart:1", "cart:2"]);
        scene.edit(pointer, value);
        scene.assert_unfit(tool, json!({}), because).await;
    }
    let scene = Scene::of("workload = 'shop/cronjob/cart'", object("CronJob", "cart", json!({})));
    scene.assert_unfit(BuiltInTool::Rollback, json!({}), "keeps no revisions").await;
    scene.assert_unfit(BuiltInTool::RestartPods, json!({}), "has no lasting pods").await;
    scene.assert_unfit(BuiltInTool::Scale, json!({}), "has no replicas to set").await;
}

#[tokio::test]
async fn scale_adds_half_or_sets_what_is_asked() {
    let scene = Scene::deployed(&["cart:1"]);
    let plan = scene.plan(BuiltInTool::Scale).await;
    let preview = "Scale Deployment shop/cart from 2 to 3 replicas\npatch Deployment shop/cart\n  spec.replicas: 2 → 3";
    assert_eq!(plan.preview, preview);
    assert_eq!(plan.declares, [Declared::Replicas { count: 3 }]);
    assert_eq!(scene.apply_and_undo(&plan).await["spec"]["replicas"], 3);
    let asked = scene.try_plan(BuiltInTool::Scale, json!({"replicas": 1})).await.unwrap();
    assert_eq!(scene.apply_and_undo(&asked).await["spec"]["replicas"], 1);
}

#[tokio::test]
async fn drift_is_answered_only_by_a_change_towards_the_manifest() {
    let mut scene = Scene::deployed(&["cart:1", "cart:2"]);
    let manifest = NamedTempFile::new().unwrap();
    let declare = |image: &str, replicas: u32| {
        let declared = object("Deployment", "cart", json!({"replicas": replicas, "template": template(image)}));
        std::fs::write(manifest.path(), declared.to_string()).unwrap();
    };
    scene.cause = Cause::Drift;
    scene.service.manifest = Some(manifest.path().to_path_buf());
    declare("cart:0", 1);
    scene.assert_unfit(BuiltInTool::Rollback, json!({}), "would not end the drift").await;
    scene.assert_unfit(BuiltInTool::Scale, json!({}), "has no fewer replicas than are declared").await;

    declare("cart:1", 7);
    for tool in [BuiltInTool::Rollback, BuiltInTool::Scale] {
        scene.apply(&scene.plan(tool).await.effect).await.unwrap();
    }
    assert_eq!((scene.read(IMAGE), scene.read(REPLICAS)), (json!("cart:1"), json!(7)));
}

#[tokio::test]
async fn a_plan_stands_down_if_the_spec_or_the_object_is_another_but_not_for_a_new_status() {
    for (pointer, value) in [(IMAGE, json!("cart:2")), ("/metadata/uid", json!("created-anew"))] {
        let scene = Scene::deployed(&["cart:1"]);
        let plan = scene.plan(BuiltInTool::Scale).await;
        scene.edit(pointer, value);
        let detail = scene.failure_of(&plan.effect).await;
        assert_eq!(detail, "stood down: Deployment shop/cart has changed since the plan");
        assert_eq!(scene.read(REPLICAS), 2);
    }
    let scene = Scene::deployed(&["cart:1"]);
    let plan = scene.plan(BuiltInTool::Scale).await;
    scene.edit("/status/readyReplicas", json!(1));
    scene.apply(&plan.effect).await.unwrap();
}

#[tokio::test]
async fn an_undo_keeps_what_others_changed_and_stands_down_if_that_was_its_own_field() {
    let scene = Scene::deployed(&["cart:1"]);
    let plan = scene.plan(BuiltInTool::Scale).await;
    let undo = plan.undo.as_ref().unwrap();
    scene.apply(&plan.effect).await.unwrap();
    scene.edit(REPLICAS, json!(8));
    let detail = scene.failure_of(undo).await;
    assert_eq!(detail, "stood down: spec.replicas of Deployment shop/cart has changed since the plan");

    scene.edit(REPLICAS, json!(3));
    scene.edit(IMAGE, json!("cart:2"));
    scene.apply(undo).await.unwrap();
    assert_eq!((scene.read(IMAGE), scene.read(REPLICAS)), (json!("cart:2"), json!(2)));
}

#[tokio::test]
async fn an_autoscaler_stops_scale_even_after_the_plan_and_its_scaling_stops_no_rollback() {
    let scene = Scene::deployed(&["cart:1", "cart:2"]);
    let owned = "the HorizontalPodAutoscaler auto owns the replicas of Deployment shop/cart";
    let scale = scene.plan(BuiltInTool::Scale).await;
    scene.cluster.upsert_in_memory(hpa(json!([])));
    assert_eq!(scene.failure_of(&scale.effect).await, format!("stood down: {owned}"));
    scene.assert_unfit(BuiltInTool::Scale, json!({}), owned).await;

    let rollback = scene.plan(BuiltInTool::Rollback).await;
    scene.edit(REPLICAS, json!(9));
    scene.apply(&rollback.effect).await.unwrap();
    assert_eq!((scene.read(IMAGE), scene.read(REPLICAS)), (json!("cart:1"), json!(9)));
}

#[tokio::test]
async fn a_namespace_that_is_not_allowed_gets_no_plan_and_no_change() {
    let mut scene = Scene::deployed(&["cart:1"]);
    let plan = scene.plan(BuiltInTool::Scale).await;
    scene.cluster = Cluster::in_memory(vec!["other".into()], scene.cluster.objects_in_memory());
    let refused = "the namespace shop is not among kubernetes.namespaces";
    scene.assert_unfit(BuiltInTool::Scale, json!({}), refused).await;
    assert_eq!(scene.failure_of(&plan.effect).await, format!("stood down: {refused}"));
    assert_eq!(scene.read(REPLICAS), 2);
}

#[tokio::test]
async fn a_missing_object_is_a_failure_and_one_that_is_not_named_is_no_option() {
    let scene = Scene::of("workload = 'shop/gone'", workload("Deployment", "cart:1"));
    let failure = NoPlan::Failed("Kubernetes answered 404: Deployment shop/gone not found".into());
    assert_eq!(scene.try_plan(BuiltInTool::Scale, json!({})).await, Err(failure));
    scene.assert_unfit(BuiltInTool::MeshWeight, json!({}), "cart names no `virtual_service`").await;
}
