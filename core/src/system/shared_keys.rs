//! The parts of series' keys, each held once. A pod's labels come with every one of its metrics, and a metric's name
//! with every pod.

use std::hash::Hash;
use std::sync::Arc;

use foldhash::HashSet;

use crate::domain::{Labels, SeriesKey};

#[derive(Debug, Default)]
pub struct SharedKeys {
    names: HashSet<Arc<String>>,
    attributes: HashSet<Arc<Labels>>,
}

fn share<T: Hash + Eq>(known: &mut HashSet<Arc<T>>, part: &mut Arc<T>) {
    if let Some(shared) = known.get(&*part) {
        *part = shared.clone();
    } else {
        known.insert(part.clone());
    }
}

impl SharedKeys {
    pub fn share(&mut self, key: &mut SeriesKey) {
        share(&mut self.names, &mut key.metric);
        share(&mut self.names, &mut key.instance);
        share(&mut self.attributes, &mut key.attributes);
    }

    /// Forgets what no series has any longer.
    pub fn prune(&mut self) {
        self.names.retain(|name| Arc::strong_count(name) > 1);
        self.attributes.retain(|attributes| Arc::strong_count(attributes) > 1);
    }
}
