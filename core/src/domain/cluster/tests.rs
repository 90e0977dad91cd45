use serde_json::{Value as Json, json};

use super::*;

fn workload(text: &str) -> Result<Workload, ParseWorkloadError> {
    Workload::try_from(text.to_string())
}

#[test]
fn a_workload_is_named_in_two_or_three_parts_and_is_never_a_path() {
    assert_eq!(workload("shop/cart").unwrap().object().to_string(), "Deployment shop/cart");
    assert_eq!(workload("shop/statefulset/db").unwrap().kind, ObjectKind::StatefulSet);
    for bad in ["cart", "shop/pod/cart", "shop/..", "shop/cart?watch=1", "/cart", "a/deployment/b/c"] {
        assert!(workload(bad).is_err(), "{bad}");
    }
}

#[test]
fn quantities_are_read_in_any_form_and_written_rounded_up() {
    let equal = [(json!("500m"), json!(0.5)), (json!("1Gi"), json!("1024Mi")), (json!("1e3"), json!("1k"))];
    assert!(equal.iter().all(|(one, other)| quantity::same(one, other)));
    assert!(!quantity::same(&json!("1G"), &json!("1Gi")));
    assert!([json!("lots"), json!("NaN"), Json::Null].iter().all(|it| quantity::read(it).is_none()));
    assert_eq!([0.0, 0.2 * 1.5, 0.301, 2.0].map(quantity::of_cores), ["10m", "300m", "310m", "2"]);
    assert_eq!([300.0 * quantity::MIB, quantity::GIB].map(quantity::of_bytes), ["304Mi", "1Gi"]);
}

#[test]
fn a_change_names_its_fields_hides_secrets_and_notices_a_reordering() {
    let with = |containers: Json| json!({"spec": {"containers": containers}});
    let app = |image: &str, password: &str| json!({"name": "app", "image": image, "env": [{"name": "DB_PASSWORD", "value": password}]});
    let before = with(json!([app("a:1", "old-one"), {"name": "proxy"}]));
    let after =
        with(json!([app("a:2", "new-one"), {"name": "proxy", "env": [{"name": "API_TOKEN", "value": "new-one"}]}]));
    let change = ClusterChange::between(workload("shop/cart").unwrap().object(), &before, &after);
    let preview = change.preview();
    assert!(preview.contains("spec.containers[app].image: a:1 → a:2") && !preview.contains("-one"), "{preview}");

    let mut live = before.clone();
    change.apply_to(&mut live);
    assert_eq!(live, after);
    let undo = change.undo(&before, &after);
    assert_eq!(undo.moved_field(&live), None);
    object::put(&mut live, "/spec/containers/0/name", "other".into());
    assert!(undo.moved_field(&live).is_some());
}
