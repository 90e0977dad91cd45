//! The pods of a Deployment, which follow its replicas and its template as a rollout would.

use std::time::Duration;

use crate::signal::Time;

/// A rollout replaces one pod at a time.
const REPLACE_EVERY: Duration = Duration::from_secs(10);
const NODES: u32 = 3;
/// A scenario may ask for any number of replicas.
const MAX_PODS: usize = 1000;

#[derive(Debug, Clone)]
pub struct Pod {
    pub name: String,
    pub version: String,
    pub node: String,
    template: u64,
}

#[derive(Debug, Default)]
pub struct Pods {
    /// The oldest first.
    pub running: Vec<Pod>,
    /// What the Deployment asks for.
    pub version: String,
    template: u64,
    replicas: usize,
    made: u32,
    replaced_at: Time,
}

impl Pods {
    /// Any change to the template, even of an annotation, gives it another hash.
    pub fn want(&mut self, replicas: usize, version: &str, template: u64) {
        self.replicas = replicas.min(MAX_PODS);
        self.version = version.into();
        self.template = template;
    }

    pub fn advance(&mut self, service: &str, now: Time) {
        self.running.truncate(self.replicas);
        let outdated = self.running.iter().position(|pod| pod.template != self.template);
        if let Some(index) = outdated
            && now.since(self.replaced_at) >= REPLACE_EVERY
        {
            self.running.remove(index);
            self.replaced_at = now;
        }
        while self.running.len() < self.replicas {
            self.made += 1;
            let name = format!("{service}-{}", self.made);
            let node = format!("node-{}", self.made % NODES + 1);
            self.running.push(Pod { name, version: self.version.clone(), node, template: self.template });
        }
    }
}
