//! The tools that act on a forge: `open_pr` and `cancel_pipeline`.

mod code;
mod edit;
mod gitops;
pub(super) mod open_pr;
mod opening;
pub(super) mod pipeline;
mod proposal;

use std::collections::BTreeMap;

use anyhow::Context;

use super::done;
use super::situation::Situation;
use crate::clients::forge::{ForgeSettings, Repository};
use crate::domain::{ForgeChange, NoPlan, Service, ToolResult};
pub use gitops::plan_declared;

pub type Forges = BTreeMap<String, ForgeSettings>;

pub async fn apply(change: &ForgeChange, forges: &Forges) -> anyhow::Result<ToolResult> {
    let repository = |forge: &str, name: &str| {
        forges.get(forge).with_context(|| format!("forge.{forge} is no longer configured"))?.repository(forge, name)
    };
    match change {
        ForgeChange::OpenPullRequest { at, title, body, files } => {
            let repository = repository(&at.forge, &at.repository)?;
            opening::open(&repository, at, title, body, files).await
        }
        ForgeChange::ClosePullRequest { at } => {
            let repository = repository(&at.forge, &at.repository)?;
            opening::close(&repository, at).await
        }
        ForgeChange::CancelPipeline { forge, repository: name, id } => {
            let repository = repository(forge, name)?;
            pipeline::cancel(&repository, *id).await
        }
    }
}

/// One of a service's repositories, on its forge. It makes no call.
fn repository<'a>(service: &Service, name: Option<&String>, forges: &'a Forges) -> Result<Repository<'a>, NoPlan> {
    let mut named = forges.iter().filter(|(forge, _)| service.forge.as_ref().is_none_or(|wanted| wanted == *forge));
    let (forge, settings) = named.next().ok_or_else(|| unfit("no forge is configured for the service"))?;
    if named.next().is_some() {
        return Err(unfit("there are several forges, and the service has no `forge`"));
    }
    let name = name.ok_or_else(|| unfit("the service has no `repository`"))?;
    settings.repository(forge, name.trim_matches('/').trim_end_matches(".git")).map_err(unfit)
}

fn unfit(why: impl ToString) -> NoPlan {
    NoPlan::Unfit(why.to_string())
}

#[cfg(test)]
mod tests;
