//! Opens and closes a planned pull request. Each step first looks whether an earlier try has done it.

use anyhow::{Context, Result};

use super::done;
use crate::clients::forge::{NewCommit, NewFile, PullRequest, PullState, Repository, RepositoryFile};
use crate::domain::{FileChange, PullBranch, ToolResult};

pub async fn open(
    repository: &Repository<'_>,
    at: &PullBranch,
    title: &str,
    body: &str,
    files: &[FileChange],
) -> Result<ToolResult> {
    if let Some(request) = repository.pull_request(&at.base, &at.branch).await? {
        return Ok(outcome(request));
    }
    let head = repository.head(&at.base).await?;
    let on_base = read(repository, &head, files).await?;
    if let Some(path) = changed_since_plan(files, &on_base) {
        return Ok(ToolResult::failed(format!("stood down: {path} has changed on {} since the plan", at.base)));
    }
    let (from, parent, found) = match repository.head_if_any(&at.branch).await? {
        Some(tip) => {
            let on_branch = read(repository, &tip, files).await?;
            (&at.branch, tip, on_branch)
        }
        None => (&at.base, head, on_base),
    };
    if !is_committed(files, &found) {
        if let Some(path) = changed_since_plan(files, &found) {
            return Ok(ToolResult::failed(format!("stood down: someone has changed {path} on {}", at.branch)));
        }
        let commit =
            NewCommit { branch: &at.branch, from, parent: &parent, message: title, files: new_files(files, found) };
        repository.push(&commit).await.with_context(|| format!("cannot commit to {}", at.branch))?;
    }
    match repository.open_pull_request(&at.base, &at.branch, title, body).await {
        Ok(request) => Ok(outcome(request)),
        // It may have been opened although the answer was lost.
        Err(error) => match repository.pull_request(&at.base, &at.branch).await {
            Ok(Some(request)) => Ok(outcome(request)),
            _ => Err(error.context("cannot open the pull request")),
        },
    }
}

/// The branch stays, so that a person can open it again.
pub async fn close(repository: &Repository<'_>, at: &PullBranch) -> Result<ToolResult> {
    let Some(request) = repository.pull_request(&at.base, &at.branch).await? else {
        return Ok(done("no pull request was opened".into()));
    };
    match request.state {
        PullState::Merged => return Ok(ToolResult::failed(format!("{} has been merged already", request.url))),
        PullState::Open => repository.close_pull_request(&request).await?,
        PullState::Closed => {}
    }
    Ok(done(format!("closed {}", request.url)))
}

fn outcome(request: PullRequest) -> ToolResult {
    match request.state {
        PullState::Open => done(format!("opened {}", request.url)),
        PullState::Closed => ToolResult::failed(format!("this change was proposed and closed: {}", request.url)),
        PullState::Merged => ToolResult::failed(format!("this change has been merged already: {}", request.url)),
    }
}

async fn read(repository: &Repository<'_>, commit: &str, files: &[FileChange]) -> Result<Vec<Option<RepositoryFile>>> {
    let mut found = Vec::new();
    for file in files {
        found.push(repository.file(commit, &file.path).await?);
    }
    Ok(found)
}

fn changed_since_plan<'a>(files: &'a [FileChange], found: &[Option<RepositoryFile>]) -> Option<&'a str> {
    let digest = |file: &RepositoryFile| file.text.as_deref().map(FileChange::digest).unwrap_or_default();
    let changed = files.iter().zip(found).find(|(planned, file)| file.as_ref().map(digest) != planned.before);
    changed.map(|(planned, _)| planned.path.as_str())
}

fn is_committed(files: &[FileChange], found: &[Option<RepositoryFile>]) -> bool {
    files.iter().zip(found).all(|(planned, file)| match file {
        Some(file) => planned.after.is_some() && file.text == planned.after,
        None => planned.after.is_none(),
    })
}

fn new_files(files: &[FileChange], found: Vec<Option<RepositoryFile>>) -> Vec<NewFile<'_>> {
    let pairs = files.iter().zip(found);
    pairs
        .map(|(planned, file)| NewFile {
            path: &planned.path,
            replaces: file.map(|file| file.blob),
            text: planned.after.as_deref(),
        })
        .collect()
}
