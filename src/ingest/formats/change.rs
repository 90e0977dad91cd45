//! A change in a forge, in the words that GitHub and GitLab share.

use serde_json::Value as Json;

use super::pick::Pick;
use super::repositories::Repositories;
use crate::signal::{Kind, Level, Signal, Time, clip};

/// Under the limit on a value, so that a list stays whole JSON.
const MAX_LIST_BYTES: usize = 12 << 10;
const MAX_COMMITS_LISTED: usize = 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RunStatus {
    Pending,
    Running,
    Success,
    Failure,
    Cancelled,
}

impl RunStatus {
    /// The forges have many words for waiting, so an unknown one is taken for another.
    pub fn from_name(name: &str) -> RunStatus {
        match name {
            "running" | "in_progress" => RunStatus::Running,
            "success" | "neutral" => RunStatus::Success,
            "failure" | "failed" | "error" | "timed_out" | "startup_failure" => RunStatus::Failure,
            "cancelled" | "canceled" | "canceling" | "skipped" | "stale" | "rejected" => RunStatus::Cancelled,
            _ => RunStatus::Pending,
        }
    }

    fn as_str(self) -> &'static str {
        match self {
            RunStatus::Pending => "pending",
            RunStatus::Running => "running",
            RunStatus::Success => "success",
            RunStatus::Failure => "failure",
            RunStatus::Cancelled => "cancelled",
        }
    }

    fn predicate(self) -> &'static str {
        match self {
            RunStatus::Pending => "is pending",
            RunStatus::Running => "is running",
            RunStatus::Success => "succeeded",
            RunStatus::Failure => "failed",
            RunStatus::Cancelled => "was cancelled",
        }
    }
}

pub struct Project<'a> {
    pub source: &'static str,
    pub repository: &'a str,
    pub default_branch: &'a str,
}

/// Its body reads "`subject` `status` in `repository`: `title`", with `detail` on the lines below.
#[derive(Default)]
pub struct Change<'a> {
    pub name: &'static str,
    pub time: Time,
    pub subject: String,
    pub title: &'a str,
    pub detail: String,
    pub environment: &'a str,
    pub reference: &'a str,
    /// Not merged: its branch may be a fork's, and only named like the default one.
    pub proposed: bool,
    pub commit: &'a str,
    pub author: &'a str,
    pub action: &'a str,
    pub url: String,
    pub status: Option<RunStatus>,
    pub may_fail: bool,
    pub files: Vec<&'a str>,
    /// The sender listed only some of the files, so they rule out no service.
    pub files_partial: bool,
    pub attributes: Vec<(&'static str, Json)>,
}

impl<'a> Change<'a> {
    /// Reads the part of a push that is the same in both forges. `total` counts unlisted commits too.
    pub fn push(payload: &'a Json, author: &'a str, total: &Json) -> Change<'a> {
        let (reference, after, commits) = (payload.text("/ref"), payload.text("/after"), payload.list("/commits"));
        let total = total.as_u64().unwrap_or_default().max(commits.len() as u64);
        let deleted = !after.is_empty() && after.bytes().all(|digit| digit == b'0');
        let forced = payload.at("/forced") == true;
        let listed_head = commits.iter().find(|commit| commit.text("/id") == after).or(commits.last());
        let head = listed_head.unwrap_or(payload.at("/head_commit"));

        let is_tag = reference.starts_with("refs/tags/");
        let noun = if is_tag { "tag" } else { "branch" };
        let target = short_reference(reference);
        let verb = if forced { "force-pushed" } else { "pushed" };
        let deed = match total {
            _ if deleted => format!("deleted {noun} {target}"),
            1 if !is_tag => format!("{verb} 1 commit to {target}"),
            2.. if !is_tag => format!("{verb} {total} commits to {target}"),
            _ => format!("{verb} {noun} {target}"),
        };
        let line =
            |commit: &Json| format!("{} {}", short_commit(commit.text("/id")), first_line(commit.text("/message")));
        let lines: Vec<String> = commits.iter().rev().take(MAX_COMMITS_LISTED).map(line).collect();

        let lists = commits.iter().flat_map(|commit| ["/added", "/modified", "/removed"].map(|list| commit.list(list)));
        let mut files: Vec<&str> = lists.flatten().filter_map(Json::as_str).collect();
        files.sort_unstable();
        files.dedup();
        Change {
            name: "push",
            time: head.first_time(&["/timestamp"]),
            subject: format!("{} {deed}", someone(author)),
            title: head.text("/message"),
            detail: if lines.len() > 1 { lines.join("\n") } else { String::new() },
            reference,
            commit: if deleted { "" } else { after },
            author,
            action: if deleted { "deleted" } else { verb },
            url: head.text("/url").into(),
            files,
            files_partial: total > commits.len() as u64,
            ..Change::default()
        }
    }

    /// Until it is merged, a request changes only its own branch.
    pub fn pull_request(number: u64, action: &'a str, actor: &str, source: &'a str, target: &'a str) -> Change<'a> {
        let merged = action == "merged";
        let verb = match action {
            "opened" | "updated" | "merged" | "closed" | "reopened" | "approved" | "labeled" | "assigned" => action,
            _ => "edited",
        };
        Change {
            name: "pull_request",
            subject: format!("{} {verb} #{number} ({source} into {target})", someone(actor)),
            action,
            reference: if merged { target } else { source },
            proposed: !merged,
            attributes: vec![("number", number.into()), ("merged", merged.into()), ("base", target.into())],
            ..Change::default()
        }
    }

    pub fn deploy(commit: &'a str, environment: &'a str, status: &str) -> Change<'a> {
        Change {
            name: "deploy",
            subject: match environment {
                "" => format!("Deploy of {}", short_commit(commit)),
                _ => format!("Deploy of {} to {environment}", short_commit(commit)),
            },
            commit,
            environment,
            status: Some(RunStatus::from_name(status)),
            ..Change::default()
        }
    }

    pub fn release(tag: &'a str, name: &'a str, notes: &str) -> Change<'a> {
        Change {
            name: "release",
            subject: format!("Release {tag} was published"),
            title: if name == tag { "" } else { name },
            detail: notes.into(),
            reference: tag,
            action: "published",
            ..Change::default()
        }
    }

    pub fn with(mut self, key: &'static str, value: impl Into<Json>) -> Change<'a> {
        self.attributes.push((key, value.into()));
        self
    }

    /// One Signal for each service that it concerns.
    pub fn signals(self, project: &Project, repositories: &Repositories) -> Vec<Signal> {
        let level = match self.status {
            Some(RunStatus::Failure) if self.may_fail => Level::Warn,
            Some(RunStatus::Failure) => Level::Error,
            _ => Level::Info,
        };
        let branch = self.reference.strip_prefix("refs/heads/").unwrap_or(self.reference);
        let known = !branch.is_empty() && !project.default_branch.is_empty();
        let mut signal = Signal::new(Kind::Change, project.source)
            .body(self.body(project.repository))
            .attribute("repository", project.repository)
            .attribute("ref", short_reference(self.reference))
            .attribute("default_branch", known.then_some(!self.proposed && branch == project.default_branch))
            .attribute("commit", self.commit)
            .attribute("author", self.author)
            .attribute("action", self.action)
            .attribute("status", self.status.map(RunStatus::as_str))
            .attribute("url", self.url)
            .attribute("files", bounded_list(&self.files));
        for (key, value) in self.attributes {
            signal = signal.attribute(key, value);
        }
        let signal =
            Signal { time: self.time, level, name: self.name.into(), environment: self.environment.into(), ..signal };
        let changed: &[&str] = if self.files_partial { &[] } else { &self.files };
        let services = repositories.services(project.repository, changed);
        services.into_iter().map(|service| Signal { service, ..signal.clone() }).collect()
    }

    fn body(&self, repository: &str) -> String {
        let headline = match self.status {
            Some(status) => format!("{} {} in {repository}", self.subject, status.predicate()),
            None => format!("{} in {repository}", self.subject),
        };
        let (title, detail) = (first_line(self.title), self.detail.trim());
        let headline = if title.is_empty() { headline } else { format!("{headline}: {title}") };
        if detail.is_empty() { headline } else { format!("{headline}\n{detail}") }
    }
}

/// The first names that fit, or null for none.
pub fn bounded_list(names: &[&str]) -> Json {
    let mut bytes = 0;
    let fits = |name: &&str| {
        bytes += name.len() + r#""","#.len();
        bytes <= MAX_LIST_BYTES
    };
    let kept: Vec<&str> = names.iter().copied().take_while(fits).collect();
    if kept.is_empty() { Json::Null } else { kept.into() }
}

fn short_reference(reference: &str) -> &str {
    ["refs/heads/", "refs/tags/"].into_iter().find_map(|prefix| reference.strip_prefix(prefix)).unwrap_or(reference)
}

fn short_commit(commit: &str) -> &str {
    clip(commit, 8)
}

fn first_line(text: &str) -> &str {
    text.trim_start().lines().next().unwrap_or_default().trim_end()
}

fn someone(handle: &str) -> &str {
    if handle.is_empty() { "Someone" } else { handle }
}
