//! `[kubernetes]`.

use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;

use super::NO_CLIENT;
use crate::domain::{Problems, is_object_name};
use crate::signal::Place;

/// Each takes up to twelve connections.
const MAX_NAMESPACES: usize = 64;

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct KubernetesSettings {
    /// Without one, the service account of the pod that Sentinel runs in.
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    /// Nothing outside them is changed, or read but for `nodes`.
    pub namespaces: Vec<String>,
    pub watch: bool,
    /// The watch takes in the nodes, and their system pods in `kube-system`.
    pub nodes: bool,
    /// What telemetry and alerts call the environment and the cluster. Watching gives its Signals the same.
    pub environment: String,
    pub cluster: String,
    /// For one request.
    #[serde(with = "humantime_serde")]
    pub timeout: Duration,
}

impl Default for KubernetesSettings {
    fn default() -> KubernetesSettings {
        KubernetesSettings {
            kubeconfig: None,
            context: None,
            namespaces: Vec::new(),
            watch: true,
            nodes: true,
            environment: String::new(),
            cluster: String::new(),
            timeout: Duration::from_secs(10),
        }
    }
}

impl KubernetesSettings {
    pub fn place(&self) -> Place {
        Place::new(&self.environment, &self.cluster, "")
    }

    pub fn check(&self, problems: &mut Problems) {
        problems.require(cfg!(feature = "kubernetes"), "kubernetes", NO_CLIENT);
        problems.require(
            (1..=MAX_NAMESPACES).contains(&self.namespaces.len()),
            "kubernetes.namespaces",
            format!("must name the namespaces that Sentinel may use, {MAX_NAMESPACES} at most"),
        );
        for namespace in self.namespaces.iter().filter(|namespace| !is_object_name(namespace)) {
            problems.add("kubernetes.namespaces", format!("`{namespace}` is no Kubernetes name"));
        }
        problems.require(
            self.context.is_none() || self.kubeconfig.is_some(),
            "kubernetes.context",
            "needs `kubeconfig`",
        );
        let is_sane = !self.timeout.is_zero() && self.timeout <= Duration::from_secs(600);
        problems.require(is_sane, "kubernetes.timeout", "must be longer than zero, and at most 10m");
    }
}
