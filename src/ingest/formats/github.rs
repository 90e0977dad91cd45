//! GitHub's webhooks, and Gitea's, which have the same shape.

mod advisories;
#[cfg(test)]
mod tests;

use serde_json::Value as Json;

use super::PayloadError;
use super::change::{Change, Project, RunStatus};
use super::pick::Pick;
use super::repositories::Repositories;
use crate::signal::Signal;

const SOURCE: &str = "github";
const MAX_DIFF_BYTES: usize = 12 << 10;
const MAX_NAME_BYTES: usize = 100;
const CUT_MARK: &str = "[cut]\n";

/// `event` is the `X-GitHub-Event` header. `pull_files` is the API's list of a pull request's files, or empty.
pub fn signals(
    event: &str,
    payload: &Json,
    pull_files: &[Json],
    repositories: &Repositories,
) -> Result<Vec<Signal>, PayloadError> {
    if !payload.is_object() {
        return Err(PayloadError::NotGithub);
    }
    let required = |field: &'static str| match payload.get(field) {
        Some(value) if !value.is_null() => Ok(value),
        _ => Err(PayloadError::NoGithubField { event: event.into(), field }),
    };
    let change = match event {
        "push" => {
            required("ref")?;
            push(payload)
        }
        "pull_request" => pull_request(payload, required("pull_request")?, pull_files),
        "deployment" => deploy(required("deployment")?, &Json::Null),
        // An older deployment turns inactive when a newer one succeeds, which has its own event.
        "deployment_status" if payload.text("/deployment_status/state") == "inactive" => return Ok(Vec::new()),
        "deployment_status" => deploy(required("deployment")?, required("deployment_status")?),
        "workflow_run" => pipeline(payload, required("workflow_run")?),
        "workflow_job" => job(payload, required("workflow_job")?),
        // One release is also announced as created and as released.
        "release" if payload.text("/action") == "published" => release(required("release")?),
        "security_advisory" => return Ok(advisories::published(payload, required("security_advisory")?)),
        "dependabot_alert" | "code_scanning_alert" | "repository_vulnerability_alert" => {
            let alert = required("alert")?;
            return Ok(advisories::alerted(event, payload, alert, project(event, payload)?.repository, repositories));
        }
        _ => return Ok(Vec::new()),
    };
    Ok(change.signals(&project(event, payload)?, repositories))
}

/// The `owner/name` and number of a pull request whose files are worth fetching. The name is safe in a URL's path.
pub fn pull_to_fetch(event: &str, payload: &Json) -> Option<(String, u64)> {
    let is_name = |name: &str| {
        name.len() <= MAX_NAME_BYTES
            && name.bytes().any(|byte| byte != b'.')
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
    };
    let repository = payload.text("/repository/full_name");
    let (owner, name) = repository.split_once('/')?;
    let number = payload.at("/pull_request/number").as_u64()?;
    let matters = matches!(pull_action(payload), "opened" | "reopened" | "updated" | "ready_for_review" | "merged");
    (event == "pull_request" && matters && is_name(owner) && is_name(name)).then(|| (repository.to_owned(), number))
}

fn project<'a>(event: &str, payload: &'a Json) -> Result<Project<'a>, PayloadError> {
    let repository = payload.text("/repository/full_name");
    if repository.is_empty() {
        return Err(PayloadError::NoGithubField { event: event.into(), field: "repository.full_name" });
    }
    Ok(Project { source: SOURCE, repository, default_branch: payload.text("/repository/default_branch") })
}

fn push(payload: &Json) -> Change<'_> {
    let author = payload.first_text(&["/sender/login", "/pusher/login", "/pusher/name"]);
    let mut change = Change::push(payload, author, payload.at("/total_commits"));
    let pushed = payload.first_time(&["/repository/pushed_at"]);
    if !pushed.is_unset() {
        change.time = pushed;
    }
    let comparison = payload.first_text(&["/compare", "/compare_url"]);
    if !comparison.is_empty() {
        change.url = comparison.into();
    }
    change
}

fn pull_action(payload: &Json) -> &str {
    match payload.text("/action") {
        "closed" if payload.at("/pull_request/merged") == true => "merged",
        "synchronize" | "synchronized" => "updated",
        other => other,
    }
}

fn pull_request<'a>(payload: &'a Json, pull: &'a Json, files: &'a [Json]) -> Change<'a> {
    let action = pull_action(payload);
    let actor = payload.text("/sender/login");
    let number = pull.at("/number").as_u64().unwrap_or_default();
    let merged = action == "merged";
    let names = files.iter().flat_map(|file| [file.text("/filename"), file.text("/previous_filename")]);
    let change = Change {
        time: pull.first_time(if merged { &["/merged_at", "/updated_at"] } else { &["/updated_at", "/created_at"] }),
        title: pull.text("/title"),
        detail: pull.text("/body").into(),
        commit: if merged { pull.first_text(&["/merge_commit_sha", "/head/sha"]) } else { pull.text("/head/sha") },
        author: pull.text("/user/login"),
        url: pull.text("/html_url").into(),
        files: names.filter(|name| !name.is_empty()).collect(),
        files_partial: pull.at("/changed_files").as_u64().is_some_and(|changed| changed > files.len() as u64),
        ..Change::pull_request(number, action, actor, pull.text("/head/ref"), pull.text("/base/ref"))
    };
    change.with("diff", diff(files))
}

/// Smallest patch first, so that a lock file cannot crowd out the one line that matters.
fn diff(files: &[Json]) -> String {
    let mut patches: Vec<(&str, &str)> =
        files.iter().map(|file| (file.text("/filename"), file.text("/patch"))).collect();
    patches.retain(|(_, patch)| !patch.is_empty());
    patches.sort_by_key(|(_, patch)| patch.len());
    let mut diff = String::new();
    for (name, patch) in patches {
        let header = format!("--- a/{name}\n+++ b/{name}");
        for line in header.lines().chain(patch.lines()) {
            if diff.len() + line.len() + CUT_MARK.len() >= MAX_DIFF_BYTES {
                diff.push_str(CUT_MARK);
                return diff;
            }
            diff.push_str(line);
            diff.push('\n');
        }
    }
    diff
}

/// `status` is null for a deployment that has only been asked for.
fn deploy<'a>(deployment: &'a Json, status: &'a Json) -> Change<'a> {
    let either =
        |pointer: &str| if status.text(pointer).is_empty() { deployment.text(pointer) } else { status.text(pointer) };
    let latest = if status.is_null() { deployment } else { status };
    Change {
        time: latest.first_time(&["/created_at", "/updated_at"]),
        title: either("/description"),
        reference: deployment.text("/ref"),
        author: deployment.text("/creator/login"),
        url: status.first_text(&["/log_url", "/target_url", "/environment_url"]).into(),
        ..Change::deploy(deployment.text("/sha"), either("/environment"), status.text("/state"))
    }
}

/// Of a workflow run or a job.
fn status_of(run: &Json) -> RunStatus {
    let status = run.text("/status");
    RunStatus::from_name(if status == "completed" { run.text("/conclusion") } else { status })
}

fn pipeline<'a>(payload: &'a Json, run: &'a Json) -> Change<'a> {
    let workflow = payload.first_text(&["/workflow/name", "/workflow_run/name", "/workflow_run/path"]);
    let branch = run.text("/head_branch");
    Change {
        name: "pipeline",
        time: run.first_time(&["/updated_at", "/completed_at", "/started_at", "/created_at"]),
        subject: format!("Workflow {workflow} on {branch}"),
        title: run.first_text(&["/head_commit/message", "/display_title"]),
        reference: branch,
        proposed: run.text("/event").starts_with("pull_request"),
        commit: run.text("/head_sha"),
        author: payload.first_text(&["/workflow_run/actor/login", "/sender/login"]),
        action: payload.text("/action"),
        url: run.text("/html_url").into(),
        status: Some(status_of(run)),
        attributes: vec![("pipeline.id", run.at("/id").clone()), ("pipeline.name", workflow.into())],
        ..Change::default()
    }
}

fn job<'a>(payload: &'a Json, job: &'a Json) -> Change<'a> {
    let (name, branch) = (job.text("/name"), job.text("/head_branch"));
    Change {
        name: "job",
        time: job.first_time(&["/completed_at", "/started_at", "/created_at"]),
        subject: format!("Job {name} on {branch}"),
        environment: payload.text("/deployment/environment"),
        reference: branch,
        commit: job.text("/head_sha"),
        author: payload.text("/sender/login"),
        url: job.text("/html_url").into(),
        status: Some(status_of(job)),
        attributes: vec![("pipeline.id", job.at("/run_id").clone()), ("job", name.into())],
        ..Change::default()
    }
}

fn release(release: &Json) -> Change<'_> {
    Change {
        time: release.first_time(&["/published_at", "/created_at"]),
        author: release.text("/author/login"),
        url: release.text("/html_url").into(),
        ..Change::release(release.text("/tag_name"), release.text("/name"), release.text("/body"))
    }
}
