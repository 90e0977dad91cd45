//! The objects of one kind, and then each change to them.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client};

use super::live::{connection_error, group_and_version, within};
use super::{Sighting, StatusError};
use crate::domain::ObjectKind;
use crate::domain::object::put;

/// The server ends a watch after this, so a longer silence means a dead connection.
pub const WATCH_FOR: Duration = Duration::from_secs(60);
const PAGE_SIZE: u32 = 200;

pub struct Watch {
    kind: ObjectKind,
    events: BoxStream<'static, watcher::Result<Event<DynamicObject>>>,
    /// For each page of the list, while there is one.
    list_timeout: Option<Duration>,
}

impl Watch {
    /// With no namespace, it is of the whole cluster.
    pub(super) fn start(client: Client, kind: ObjectKind, namespace: &str, timeout: Duration) -> Watch {
        let (group, version) = group_and_version(kind);
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind.as_str()));
        let api = match namespace {
            "" => Api::all_with(client, &resource),
            _ => Api::namespaced_with(client, namespace, &resource),
        };
        let config = watcher::Config::default().page_size(PAGE_SIZE).timeout(WATCH_FOR.as_secs() as u32);
        let config = if kind == ObjectKind::Event { config.fields("type=Warning") } else { config };
        Watch { kind, events: watcher::watcher(api, config).boxed(), list_timeout: Some(timeout) }
    }

    pub async fn next(&mut self) -> Result<Sighting> {
        let next = async { self.events.next().await.context("the watch has ended")?.map_err(watch_error) };
        let event = match self.list_timeout {
            Some(limit) => within(limit, next).await?,
            None => next.await?,
        };
        // The items of a list do not say what they are.
        let json = |object: DynamicObject| {
            let mut json = serde_json::to_value(object)?;
            put(&mut json, "/kind", self.kind.as_str().into());
            anyhow::Ok(json)
        };
        Ok(match event {
            Event::Init => Sighting::Listing,
            Event::InitApply(object) | Event::Apply(object) => Sighting::Seen(json(object)?),
            Event::Delete(object) => Sighting::Gone(json(object)?),
            Event::InitDone => {
                self.list_timeout = None;
                Sighting::Listed
            }
        })
    }
}

fn watch_error(error: watcher::Error) -> anyhow::Error {
    use watcher::Error::*;
    match error {
        WatchError(status)
        | InitialListFailed(kube::Error::Api(status))
        | WatchStartFailed(kube::Error::Api(status))
        | WatchFailed(kube::Error::Api(status)) => {
            let asked_pause =
                Duration::from_secs(status.details.as_ref().map_or(0, |it| it.retry_after_seconds).into());
            StatusError { asked_pause, ..StatusError::new(status.code.into(), &status.message) }.into()
        }
        InitialListFailed(error) | WatchStartFailed(error) | WatchFailed(error) => connection_error(error),
        NoResourceVersion => anyhow!("the answer of Kubernetes has no resource version"),
    }
}
