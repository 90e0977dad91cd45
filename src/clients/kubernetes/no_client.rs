//! Stands in for `live` and `watch` in a build without the feature `kubernetes`. Every request fails.

use anyhow::{Result, bail};
use serde_json::Value as Json;

use super::{KubernetesSettings, NO_CLIENT, Page, Sighting};
use crate::domain::{ObjectKind, ObjectRef};

pub struct Live {
    pub(super) settings: KubernetesSettings,
}

pub struct Watch;

impl Live {
    pub(super) fn new(settings: KubernetesSettings) -> Live {
        Live { settings }
    }

    pub(super) async fn get(&self, _object: &ObjectRef) -> Result<Json> {
        bail!(NO_CLIENT)
    }

    pub(super) async fn page(&self, _kind: ObjectKind, _namespace: &str, _labels: &str, _next: &str) -> Result<Page> {
        bail!(NO_CLIENT)
    }

    pub(super) async fn patch(&self, _object: &ObjectRef, _patch: &Json, _dry_run: bool) -> Result<Json> {
        bail!(NO_CLIENT)
    }

    pub(super) async fn delete(&self, _object: &ObjectRef, _uid: &str, _dry_run: bool) -> Result<()> {
        bail!(NO_CLIENT)
    }

    pub(super) async fn watch(&self, _kind: ObjectKind, _namespace: &str) -> Result<Watch> {
        Ok(Watch)
    }
}

impl Watch {
    pub async fn next(&mut self) -> Result<Sighting> {
        bail!(NO_CLIENT)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::clients::kubernetes::Cluster;
    use crate::domain::Problems;

    #[tokio::test]
    async fn the_check_and_a_request_name_the_feature() {
        let settings = KubernetesSettings { namespaces: vec!["shop".into()], ..KubernetesSettings::default() };
        let mut problems = Problems::default();
        settings.check(&mut problems);
        assert_eq!(problems.0, [format!("kubernetes: {NO_CLIENT}")]);
        assert_eq!(Cluster::live(&settings).ping().await.unwrap_err().to_string(), NO_CLIENT);
    }
}
