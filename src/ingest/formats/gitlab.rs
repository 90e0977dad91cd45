//! GitLab's project, group and system hooks.

#[cfg(test)]
mod tests;

use serde_json::Value as Json;

use super::PayloadError;
use super::change::{Change, Project, RunStatus, bounded_list};
use super::pick::Pick;
use super::repositories::Repositories;
use crate::signal::Signal;

pub fn signals(payload: &Json, repositories: &Repositories) -> Result<Vec<Signal>, PayloadError> {
    let kind = payload.first_text(&["/object_kind", "/event_name"]);
    let change = match kind {
        "" => return Err(PayloadError::NotGitlab),
        "push" | "tag_push" => {
            Change::push(payload, payload.text("/user_username"), payload.at("/total_commits_count"))
        }
        "merge_request" => merge_request(payload),
        "pipeline" => pipeline(payload),
        "build" => job(payload),
        "deployment" => deploy(payload),
        "release" if payload.text("/action") == "create" => release(payload),
        "feature_flag" => feature_flag(payload),
        _ => return Ok(Vec::new()),
    };
    let Some(repository) = repository(payload) else {
        return Err(PayloadError::NoGitlabProject { kind: kind.into() });
    };
    let project = Project { source: "gitlab", repository, default_branch: payload.text("/project/default_branch") };
    Ok(change.signals(&project, repositories))
}

/// An older job event has no `project`, and its `project_name` is for display, so the path comes from an address.
fn repository(payload: &Json) -> Option<&str> {
    let path = match payload.text("/project/path_with_namespace") {
        "" => payload.text("/repository/homepage").splitn(4, '/').nth(3)?,
        path => path,
    };
    (!path.is_empty()).then_some(path)
}

/// The address of a numbered thing in the project, or "".
fn link(payload: &Json, section: &str, id: &Json) -> String {
    match (payload.first_text(&["/project/web_url", "/repository/homepage"]), id.as_u64()) {
        ("", _) | (_, None) => String::new(),
        (home, Some(id)) => format!("{home}/-/{section}/{id}"),
    }
}

fn merge_request(payload: &Json) -> Change<'_> {
    let request = payload.at("/object_attributes");
    let actor = payload.text("/user/username");
    let action = match request.first_text(&["/action", "/state"]) {
        "open" => "opened",
        "update" => "updated",
        "merge" => "merged",
        "close" => "closed",
        "reopen" => "reopened",
        other => other,
    };
    let number = request.at("/iid").as_u64().unwrap_or_default();
    let commits: &[&str] =
        if action == "merged" { &["/merge_commit_sha", "/last_commit/id"] } else { &["/last_commit/id"] };
    Change {
        time: request.first_time(&["/updated_at", "/created_at"]),
        title: request.text("/title"),
        detail: request.text("/description").into(),
        commit: request.first_text(commits),
        author: actor,
        url: request.text("/url").into(),
        ..Change::pull_request(number, action, actor, request.text("/source_branch"), request.text("/target_branch"))
    }
}

fn pipeline(payload: &Json) -> Change<'_> {
    let run = payload.at("/object_attributes");
    let (id, reference) = (run.at("/id"), run.text("/ref"));
    let is_failure = |job: &&Json| job.text("/status") == "failed" && job.at("/allow_failure") != true;
    let failed: Vec<&str> = payload.list("/builds").iter().filter(is_failure).map(|job| job.text("/name")).collect();
    let environments = payload.list("/builds").iter().map(|job| job.text("/environment/name"));
    let deploys_to: Vec<&str> = environments.filter(|name| !name.is_empty()).collect();
    let coverage = run.at("/coverage").as_f64().or_else(|| run.text("/coverage").parse().ok());
    Change {
        name: "pipeline",
        time: run.first_time(&["/finished_at", "/created_at"]),
        subject: format!("Pipeline {id} on {reference}"),
        title: payload.text("/commit/message"),
        detail: if failed.is_empty() { String::new() } else { format!("Failed jobs: {}", failed.join(", ")) },
        reference,
        proposed: run.text("/source") == "merge_request_event",
        commit: run.text("/sha"),
        author: payload.text("/user/username"),
        url: link(payload, "pipelines", id),
        status: Some(RunStatus::from_name(run.text("/status"))),
        attributes: vec![
            ("pipeline.id", id.clone()),
            ("number", payload.at("/merge_request/iid").clone()),
            ("failed_jobs", bounded_list(&failed)),
            ("deploys_to", bounded_list(&deploys_to)),
            ("tag", (run.at("/tag") == true).then_some(true).into()),
            ("coverage", coverage.into()),
        ],
        ..Change::default()
    }
}

fn job(payload: &Json) -> Change<'_> {
    let (name, reference) = (payload.text("/build_name"), payload.text("/ref"));
    let status = RunStatus::from_name(payload.text("/build_status"));
    // A reason is sent even for a job that did not fail.
    let reason = if status == RunStatus::Failure { payload.text("/build_failure_reason") } else { "" };
    Change {
        name: "job",
        time: payload.first_time(&["/build_finished_at", "/build_started_at", "/build_created_at"]),
        subject: format!("Job {name} on {reference}"),
        title: payload.text("/commit/message"),
        detail: if reason.is_empty() { String::new() } else { format!("Reason: {}", reason.replace('_', " ")) },
        environment: payload.text("/environment/name"),
        reference,
        commit: payload.text("/sha"),
        author: payload.text("/user/username"),
        url: link(payload, "jobs", payload.at("/build_id")),
        status: Some(status),
        may_fail: payload.at("/build_allow_failure") == true,
        attributes: vec![
            ("pipeline.id", payload.at("/pipeline_id").clone()),
            ("job", name.into()),
            ("stage", payload.text("/build_stage").into()),
        ],
        ..Change::default()
    }
}

fn deploy(payload: &Json) -> Change<'_> {
    // Only the address has the whole hash.
    let commit =
        payload.text("/commit_url").rsplit_once("/commit/").map_or(payload.text("/short_sha"), |(_, hash)| hash);
    Change {
        time: payload.first_time(&["/status_changed_at"]),
        title: payload.text("/commit_title"),
        reference: payload.text("/ref"),
        author: payload.text("/user/username"),
        url: payload.first_text(&["/deployable_url", "/commit_url"]).into(),
        ..Change::deploy(commit, payload.text("/environment"), payload.text("/status"))
    }
}

fn release(payload: &Json) -> Change<'_> {
    Change {
        time: payload.first_time(&["/created_at", "/released_at"]),
        commit: payload.text("/commit/id"),
        url: payload.text("/url").into(),
        ..Change::release(payload.text("/tag"), payload.text("/name"), payload.text("/description"))
    }
}

fn feature_flag(payload: &Json) -> Change<'_> {
    let flag = payload.at("/object_attributes");
    let action = if flag.at("/active") == true { "enabled" } else { "disabled" };
    Change {
        name: "config",
        subject: format!("Feature flag {} was {action}", flag.text("/name")),
        title: flag.text("/description"),
        author: payload.text("/user/username"),
        action,
        ..Change::default()
    }
}
