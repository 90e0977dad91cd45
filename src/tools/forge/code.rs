//! Plans the pull requests that change code: a revert, or the fixer's patch. A person approves each.

use super::proposal::{Base, FileEdit};
use super::{Forges, Situation, repository, unfit};
use crate::domain::{NoPlan, Patch, Plan, Service};
use crate::signal::clip;

const MAX_REVERTED_FILES: usize = 20;

/// A deploy's commit is in the service's repository, or in the one that declares it.
pub async fn plan_revert(situation: &Situation<'_>, id: &str, forges: &Forges) -> Result<Plan, NoPlan> {
    if !(7..=64).contains(&id.len()) || !id.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return Err(unfit(format!("{:?} is not the id of a commit", clip(id, 80))));
    }
    let service = situation.service;
    let declaring = service.gitops.as_ref().and_then(|gitops| gitops.repository.as_ref());
    let mut names: Vec<&String> = service.repository.iter().chain(declaring).collect();
    names.dedup();
    let short = clip(id, 10);
    for name in names {
        let base = base(service, Some(name), forges).await?;
        let Some(commit) = base.repository.commit(id).await? else { continue };
        let parent = commit.first_parent.ok_or_else(|| unfit(format!("{short} is the repository's first commit")))?;
        if commit.paths.len() > MAX_REVERTED_FILES {
            return Err(unfit(format!("{short} changes more than {MAX_REVERTED_FILES} files")));
        }
        let mut edits = Vec::new();
        for path in commit.paths {
            let now = base.text_at(&base.head, &path).await?;
            let bad = base.text_at(&commit.id, &path).await?;
            let good = base.text_at(&parent, &path).await?;
            let after = reverted(&now, bad, good)
                .map_err(|Conflict| unfit(format!("{short} cannot be reverted: {path} has changed since")))?;
            if after != now {
                edits.push(FileEdit { path, before: now, after });
            }
        }
        if edits.is_empty() {
            return Err(unfit(format!("{} has nothing of {short} to revert", base.branch)));
        }
        let plan = base.plan(situation, &format!("Revert commit {}", clip(&commit.id, 10)), "", edits)?;
        return Ok(Plan { always_asks: Some("a revert changes code".into()), ..plan });
    }
    Err(unfit(format!("the service names no repository that has commit {short}")))
}

struct Conflict;

/// A three-way merge, as `git revert` makes.
fn reverted(now: &Option<String>, bad: Option<String>, good: Option<String>) -> Result<Option<String>, Conflict> {
    if *now == bad || *now == good {
        return Ok(good);
    }
    match (now, bad, good) {
        (Some(now), Some(bad), Some(good)) => diffy::merge(&bad, now, &good).map(Some).map_err(|_| Conflict),
        _ => Err(Conflict),
    }
}

pub async fn plan_patch(situation: &Situation<'_>, patch: &Patch, forges: &Forges) -> Result<Plan, NoPlan> {
    let service = situation.service;
    let base = base(service, service.repository.as_ref(), forges).await?;
    let diff = diffy::Patch::from_str(&patch.diff).map_err(|error| unfit(format!("the patch is no diff: {error}")))?;
    // Its path starts at the checkout, which in a monorepo may be the service's folder.
    let mut paths: Vec<String> =
        service.paths.iter().map(|folder| format!("{}/{}", folder.trim_matches('/'), patch.path)).collect();
    paths.push(patch.path.clone());
    for path in paths {
        let Some(before) = base.text_at(&base.head, &path).await? else { continue };
        let Ok(after) = diffy::apply(&before, &diff) else { continue };
        let edit = FileEdit { path, before: Some(before), after: Some(after) };
        let plan = base.plan(situation, "Patch the code", &patch.explanation, vec![edit])?;
        return Ok(Plan { always_asks: Some("a model wrote this change to the code".into()), ..plan });
    }
    Err(unfit(format!("the patch does not apply to {} on {}", patch.path, base.branch)))
}

/// `gitops.base` holds only in the repository that `gitops` is about.
async fn base<'a>(service: &Service, name: Option<&String>, forges: &'a Forges) -> Result<Base<'a>, NoPlan> {
    let gitops =
        service.gitops.as_ref().filter(|gitops| gitops.repository.as_ref().or(service.repository.as_ref()) == name);
    Base::of(repository(service, name, forges)?, gitops.and_then(|gitops| gitops.base.clone())).await
}
