//! Plans a pull request that changes what is declared of a service.

use super::proposal::{Base, FileEdit};
use super::{Forges, Situation, edit, repository, unfit};
use crate::domain::{Declared, NoPlan, Plan, is_plain_name};

/// Carries a change to the cluster into the file that declares the service.
pub async fn plan_declared(situation: &Situation<'_>, declared: &[Declared], forges: &Forges) -> Result<Plan, NoPlan> {
    let service = situation.service;
    let gitops = service.gitops.as_ref().ok_or_else(|| unfit("the service has no `gitops`"))?;
    let repository = repository(service, gitops.repository.as_ref().or(service.repository.as_ref()), forges)?;
    if declared.is_empty() {
        return Err(unfit("the change is not one that a repository declares"));
    }
    let environment = &situation.target.place.environment;
    if gitops.file.contains("{environment}") && !is_plain_name(environment) {
        return Err(unfit(format!("gitops.file needs the environment, and {environment:?} is not a plain name")));
    }
    let path = gitops.file.replace("{environment}", environment);

    let base = Base::of(repository, gitops.base.clone()).await?;
    let missing = || unfit(format!("{} has no {path} on {}", base.repository.name, base.branch));
    let before = base.text_at(&base.head, &path).await?.ok_or_else(missing)?;
    let after = edit::declare(&before, declared, gitops, service, &situation.target.name)
        .map_err(|why| unfit(format!("{path}: {why:#}")))?;
    if after == before {
        return Err(unfit(format!("{path} declares this already")));
    }
    let mut fields: Vec<&str> = declared.iter().map(field).collect();
    fields.dedup();
    let edit = FileEdit { path, before: Some(before), after: Some(after) };
    base.plan(situation, &format!("Set the {}", fields.join(" and ")), "", vec![edit])
}

fn field(declared: &Declared) -> &'static str {
    match declared {
        Declared::Replicas { .. } => "replicas",
        Declared::Image { .. } => "image",
        Declared::Requests { .. } => "requests",
        Declared::Capacity { .. } => "capacity",
        Declared::Weights { .. } => "weights",
    }
}
