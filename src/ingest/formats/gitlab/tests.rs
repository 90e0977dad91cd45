use serde_json::json;

use super::*;

const NOON: &str = "2026-03-01T12:00:00Z";

fn read(mut payload: Json) -> Vec<Signal> {
    payload["project"] = json!({"path_with_namespace": "acme/shop", "default_branch": "main",
        "web_url": "https://example.com/acme/shop"});
    payload["user"] = json!({"username": "dev1"});
    let mut repositories = Repositories::default();
    repositories.add("cart", "acme/shop", &["cart".into()]);
    repositories.add("web", "acme/shop", &["web".into()]);
    signals(&payload, &repositories).unwrap()
}

fn failed_pipeline() -> Json {
    json!({"object_kind": "pipeline",
        "object_attributes": {"id": 31, "ref": "main", "status": "failed", "finished_at": NOON, "coverage": "81.5"},
        "builds": [{"name": "unit", "status": "failed"}, {"name": "lint", "status": "failed", "allow_failure": true}]})
}

#[test]
fn each_event_reads_as_one_headline() {
    let push = |total: u64| {
        json!({"object_kind": "push", "ref": "refs/heads/main", "after": "bbb", "user_username": "dev2",
            "total_commits_count": total, "commits": [{"id": "aaa", "message": "First", "added": ["web/a"]},
            {"id": "bbb", "message": "Second\n", "timestamp": NOON}]})
    };
    let cases = [
        (push(2), "web info push: dev2 pushed 2 commits to main in acme/shop: Second\nbbb Second\naaa First"),
        (push(30), "cart,web info push: dev2 pushed 30 commits to main in acme/shop: Second\nbbb Second\naaa First"),
        (
            json!({"object_kind": "merge_request", "object_attributes": {"iid": 4, "action": "merge", "title": "Retry",
                "source_branch": "retry", "target_branch": "main", "updated_at": "2026-03-01 12:00:00 UTC"}}),
            "cart,web info pull_request: dev1 merged #4 (retry into main) in acme/shop: Retry",
        ),
        (failed_pipeline(), "cart,web error pipeline: Pipeline 31 on main failed in acme/shop\nFailed jobs: unit"),
        (
            json!({"object_kind": "build", "build_name": "lint", "ref": "main", "build_status": "failed",
                "build_allow_failure": true, "build_failure_reason": "script_failure", "build_finished_at": NOON}),
            "cart,web warn job: Job lint on main failed in acme/shop\nReason: script failure",
        ),
        (
            json!({"object_kind": "deployment", "status": "canceled", "environment": "prod", "short_sha": "abc",
                "status_changed_at": "2026-03-01 14:00:00 +0200"}),
            "cart,web info deploy: Deploy of abc to prod was cancelled in acme/shop",
        ),
        (
            json!({"object_kind": "release", "action": "create", "tag": "v2", "name": "Spring", "created_at": NOON}),
            "cart,web info release: Release v2 was published in acme/shop: Spring",
        ),
    ];
    for (payload, wanted) in cases {
        let found = read(payload);
        let services = found.iter().map(|signal| signal.service.as_str()).collect::<Vec<_>>().join(",");
        assert_eq!(format!("{services} {} {}: {}", found[0].level, found[0].name, found[0].body), wanted);
        assert_eq!(found[0].time.to_string(), NOON, "{wanted}");
    }
}

#[test]
fn a_pipeline_names_the_jobs_that_failed_it() {
    let wanted = json!({"repository": "acme/shop", "ref": "main", "default_branch": true, "author": "dev1",
        "status": "failure", "url": "https://example.com/acme/shop/-/pipelines/31", "pipeline.id": 31,
        "failed_jobs": ["unit"], "coverage": 81.5});
    assert_eq!(json!(read(failed_pipeline())[0].attributes), wanted);
}

#[test]
fn an_older_job_names_its_project_only_by_address() {
    let payload = json!({"object_kind": "build", "repository": {"homepage": "https://example.com/acme/team/shop"}});
    assert_eq!(repository(&payload), Some("acme/team/shop"));
}

#[test]
fn other_events_are_ignored_and_other_formats_refused() {
    assert!(read(json!({"object_kind": "wiki_page"})).is_empty());
    let error = signals(&json!({"alerts": []}), &Repositories::default()).unwrap_err().to_string();
    assert_eq!(error, "this is not a GitLab event: it has neither `object_kind` nor `event_name`");
}
