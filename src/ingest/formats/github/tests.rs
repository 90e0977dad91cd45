use serde_json::json;

use super::*;

const NOON: &str = "2026-03-01T12:00:00Z";

fn in_shop(mut payload: Json) -> Json {
    payload["repository"] = json!({"full_name": "acme/shop", "default_branch": "main", "pushed_at": NOON});
    payload["sender"] = json!({"login": "dev1"});
    payload
}

fn read(event: &str, payload: Json, files: &[Json]) -> Vec<Signal> {
    let mut repositories = Repositories::default();
    repositories.add("cart", "acme/shop", &["cart".into()]);
    repositories.add("web", "acme/shop", &["web".into()]);
    signals(event, &in_shop(payload), files, &repositories).unwrap()
}

fn pull(action: &str, merged: bool) -> Json {
    json!({"action": action, "pull_request": {"number": 7, "title": "Shrink the pool", "merged": merged,
        "updated_at": NOON, "merge_commit_sha": "bbb", "user": {"login": "dev2"},
        "head": {"ref": "pool", "sha": "aaa"}, "base": {"ref": "main"}}})
}

#[test]
fn each_event_reads_as_one_headline() {
    let deployment = json!({"sha": "0123456789ab", "environment": "prod", "created_at": NOON});
    let commit = json!({"id": "aaa", "message": "Shrink the pool\n\nIt idles.", "modified": ["cart/db.go"]});
    let cases = [
        (
            "push",
            json!({"ref": "refs/heads/main", "after": "aaa", "commits": [commit]}),
            "cart info push: dev1 pushed 1 commit to main in acme/shop: Shrink the pool",
        ),
        (
            "push",
            json!({"ref": "refs/tags/v1", "after": "0000", "head_commit": null}),
            "cart,web info push: dev1 deleted tag v1 in acme/shop",
        ),
        (
            "pull_request",
            pull("synchronize", false),
            "cart,web info pull_request: dev1 updated #7 (pool into main) in acme/shop: Shrink the pool",
        ),
        (
            "deployment",
            json!({"deployment": deployment}),
            "cart,web info deploy: Deploy of 01234567 to prod is pending in acme/shop",
        ),
        (
            "deployment_status",
            json!({"deployment": deployment, "deployment_status": {"state": "error", "created_at": NOON}}),
            "cart,web error deploy: Deploy of 01234567 to prod failed in acme/shop",
        ),
        (
            "workflow_run",
            json!({"workflow_run": {"name": "CI", "head_branch": "main", "status": "completed",
                "conclusion": "timed_out", "updated_at": NOON}}),
            "cart,web error pipeline: Workflow CI on main failed in acme/shop",
        ),
        (
            "release",
            json!({"action": "published", "release": {"tag_name": "v2", "name": "v2", "published_at": NOON}}),
            "cart,web info release: Release v2 was published in acme/shop",
        ),
        (
            "security_advisory",
            json!({"security_advisory": {"ghsa_id": "GHSA-1", "severity": "critical", "summary": "Overflow",
                "updated_at": NOON, "vulnerabilities": [{"package": {"name": "pad"}, "vulnerable_version_range": "< 1"},
                {"package": {"name": "pad"}, "vulnerable_version_range": "= 2"}]}}),
            "pad critical advisory: GHSA-1 (critical) in pad: Overflow\nAffected: < 1 or = 2",
        ),
        (
            "dependabot_alert",
            json!({"alert": {"state": "fixed", "fixed_at": NOON,
                "dependency": {"package": {"name": "pad"}, "manifest_path": "web/package.json"},
                "security_advisory": {"cve_id": "CVE-2026-1", "severity": "high"}}}),
            "web info advisory: CVE-2026-1 (high, fixed) in pad",
        ),
        (
            "code_scanning_alert",
            json!({"alert": {"state": "open", "created_at": NOON, "rule": {"id": "go/sql", "severity": "warning"},
                "most_recent_instance": {"location": {"path": "cart/db.go"}}}}),
            "cart warn advisory: go/sql (medium) in cart/db.go",
        ),
        (
            "code_scanning_alert",
            json!({"alert": {"state": null, "created_at": NOON, "rule": {"id": "go/sql", "severity": "error"},
                "most_recent_instance": {"ref": "refs/pull/7/merge", "location": {"path": "cart/db.go"}}}}),
            "cart info advisory: go/sql (high, other_branch) in cart/db.go",
        ),
    ];
    for (event, payload, wanted) in cases {
        let found = read(event, payload, &[]);
        let services = found.iter().map(|signal| signal.service.as_str()).collect::<Vec<_>>().join(",");
        assert_eq!(format!("{services} {} {}: {}", found[0].level, found[0].name, found[0].body), wanted);
        assert_eq!(found[0].time.to_string(), NOON, "{event}");
    }
}

#[test]
fn a_merge_carries_its_files_and_diff() {
    let found = read("pull_request", pull("closed", true), &[json!({"filename": "cart/db.go", "patch": "-50\n+5"})]);
    let wanted = json!({"repository": "acme/shop", "ref": "main", "base": "main", "default_branch": true,
        "commit": "bbb", "author": "dev2", "action": "merged", "merged": true, "number": 7, "files": ["cart/db.go"],
        "diff": "--- a/cart/db.go\n+++ b/cart/db.go\n-50\n+5\n"});
    assert_eq!(found.iter().map(|signal| json!(signal.attributes)).collect::<Vec<_>>(), [wanted]);
}

#[test]
fn a_long_diff_keeps_small_patches_and_whole_lines() {
    let lock = "+pinned\n".repeat(5000);
    let text = diff(&[json!({"filename": "lock", "patch": lock}), json!({"filename": "db", "patch": "+5"})]);
    assert!(text.starts_with("--- a/db\n+++ b/db\n+5\n--- a/lock\n"));
    assert!(text.ends_with("\n+pinned\n[cut]\n"));
    assert!(text.len() <= MAX_DIFF_BYTES);
}

#[test]
fn only_a_plain_name_is_fetched() {
    let cases = [
        ("opened", "acme/shop", true),
        ("labeled", "acme/shop", false),
        ("closed", "acme/shop", false),
        ("opened", "acme/..", false),
        ("opened", "acme/shop/more", false),
        ("opened", "/shop", false),
    ];
    for (action, name, fetched) in cases {
        let mut payload = pull(action, false);
        payload["repository"] = json!({"full_name": name});
        assert_eq!(pull_to_fetch("pull_request", &payload), fetched.then(|| (name.to_owned(), 7)), "{action} {name}");
    }
}

#[test]
fn other_events_are_ignored_and_other_formats_refused() {
    let read = |event: &str, payload: Json| signals(event, &payload, &[], &Repositories::default());
    assert_eq!(read("ping", json!({})), Ok(Vec::new()));
    assert_eq!(read("push", json!({})).unwrap_err().to_string(), "this is not a GitHub push event: it has no `ref`");
    assert_eq!(
        read("push", json!([])).unwrap_err().to_string(),
        "a GitHub payload is a JSON object, and this is not one"
    );
}
