//! From edited files to the plan of a pull request: its branch, its words and its diff.

use std::sync::LazyLock;

use diffy::DiffOptions;
use regex::{Captures, Regex};

use super::{Situation, unfit};
use crate::clients::forge::{MAX_FILE_BYTES, Repository};
use crate::domain::{Effect, FileChange, ForgeChange, NoPlan, Plan, PullBranch, is_plain_name};
use crate::signal::clip;

/// Of all files together. A plan is stored with its incident.
const MAX_TEXT_BYTES: usize = 512 << 10;
const MAX_QUOTE_BYTES: usize = 1000;

/// A repository's base branch as it is now.
pub struct Base<'a> {
    pub repository: Repository<'a>,
    pub branch: String,
    pub head: String,
}

/// None stands for no file.
pub struct FileEdit {
    pub path: String,
    pub before: Option<String>,
    pub after: Option<String>,
}

impl<'a> Base<'a> {
    /// `branch` is by default the repository's.
    pub async fn of(repository: Repository<'a>, branch: Option<String>) -> Result<Base<'a>, NoPlan> {
        let branch = match branch {
            Some(branch) => branch,
            None => repository.default_branch().await?,
        };
        let head = repository.head(&branch).await?;
        Ok(Base { repository, branch, head })
    }

    pub async fn text_at(&self, commit: &str, path: &str) -> Result<Option<String>, NoPlan> {
        let not_text = || unfit(format!("{path} is not a text file of at most {} KiB", MAX_FILE_BYTES >> 10));
        self.repository.file(commit, path).await?.map(|file| file.text.ok_or_else(not_text)).transpose()
    }

    /// `what` goes into the title, so it holds nothing from outside. `reason` may.
    pub fn plan(&self, situation: &Situation, what: &str, reason: &str, edits: Vec<FileEdit>) -> Result<Plan, NoPlan> {
        if edits.iter().flat_map(|edit| &edit.after).map(String::len).sum::<usize>() > MAX_TEXT_BYTES {
            return Err(unfit(format!("the changed files are over {} KiB together", MAX_TEXT_BYTES >> 10)));
        }
        let diffs: String = edits.iter().map(FileEdit::diff).collect();
        let files: Vec<FileChange> = edits.into_iter().map(FileEdit::into_change).collect();
        let incident = situation.incident;
        let content = FileChange::digest(&serde_json::json!([self.branch, files]).to_string());
        let at = PullBranch {
            forge: self.repository.forge.clone(),
            repository: self.repository.name.clone(),
            base: self.branch.clone(),
            branch: format!("sentinel/{}-{}", incident.id, clip(&content, 10)),
        };
        let service =
            if is_plain_name(&situation.target.name) { situation.target.name.as_str() } else { "the service" };
        let title = format!("{what} of {} ({})", clip(service, 100), incident.id);
        let mut body = format!("Sentinel proposes this for {}: {}\n", incident.id, as_text(&incident.summary));
        if !reason.is_empty() {
            body += &format!("\nWhy this change: {}\n", as_text(reason));
        }
        let undo = ForgeChange::ClosePullRequest { at: at.clone() };
        let change = ForgeChange::OpenPullRequest { at, title, body, files };
        let preview = format!("{}\n{diffs}", change.preview());
        Ok(Plan::new(Effect::Forge(Box::new(change)), Some(Effect::Forge(Box::new(undo))), preview))
    }
}

impl FileEdit {
    fn diff(&self) -> String {
        let name = |side: &str, text: &Option<String>| match text {
            Some(_) => format!("{side}/{}", self.path),
            None => "/dev/null".to_string(),
        };
        let mut options = DiffOptions::new();
        options.set_original_filename(name("a", &self.before)).set_modified_filename(name("b", &self.after));
        let before = self.before.as_deref().unwrap_or_default();
        options.create_patch(before, self.after.as_deref().unwrap_or_default()).to_string()
    }

    fn into_change(self) -> FileChange {
        FileChange { path: self.path, before: self.before.as_deref().map(FileChange::digest), after: self.after }
    }
}

/// One line of inline code, so that no markup or quick action is read. A squash may copy it into a commit message,
/// where code is not set apart, so a zero-width space also breaks each mention, reference and closing keyword.
fn as_text(text: &str) -> String {
    static LIVE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?i)[@#!\[]|\b(?:clos|fix|resolv|implement|reopen)").expect("a constant"));
    let line = clip(text, MAX_QUOTE_BYTES).replace(char::is_control, " ").replace('`', "'");
    let broken = LIVE.replace_all(&line, |found: &Captures| {
        let (first, rest) = found[0].split_at(found[0].ceil_char_boundary(1));
        format!("{first}\u{200b}{rest}")
    });
    format!("` {broken} `")
}
