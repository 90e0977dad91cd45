//! The gauge `sentinel.drift`: whether what runs is what is declared.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use serde_json::{Value as Json, json};

use crate::clients::kubernetes::{Declaration, Difference};
use crate::domain::object::{at, list, text};
use crate::domain::{Catalog, ObjectKind, ObjectRef, Service};
use crate::ingest::formats::kubernetes::SOURCE;
use crate::signal::{Kind, Signal, Time};
use crate::system::cluster::Scope;

/// A little under 10 s, so that a caller that ticks each second is not a tick late.
const REPEAT_AFTER: Duration = Duration::from_millis(9500);
const CHECK_FILES_AFTER: Duration = Duration::from_secs(1);

pub struct DriftTracker {
    services: BTreeMap<String, Tracked>,
    /// Only the objects that those services name.
    live: BTreeMap<ObjectRef, Option<LiveObject>>,
    /// Each HPA's reference to one of those.
    autoscalers: BTreeMap<ObjectRef, Json>,
    /// What is not being watched now. Old knowledge must not pass for a measurement.
    pub blind: BTreeSet<Scope>,
    files_checked: Time,
}

struct Tracked {
    service: Service,
    declaration: Declaration,
    /// The manifest's, when it was last read.
    stamp: Option<(SystemTime, u64)>,
    redeclared_at: Time,
    sent: Option<Sent>,
}

struct Sent {
    at: Time,
    differences: Vec<Difference>,
    changed_at: Time,
}

struct LiveObject {
    /// With only its spec.
    object: Json,
    /// The last write that its `managedFields` record.
    written_at: Time,
    changed_at: Time,
}

impl DriftTracker {
    pub fn new(catalog: &Catalog) -> Result<DriftTracker> {
        let mut services = BTreeMap::new();
        let mut live = BTreeMap::new();
        for (name, service) in catalog.iter().filter(|(_, it)| it.manifest.is_some() || !it.weights.is_empty()) {
            let stamp = stamp(service);
            let declaration = Declaration::read(service).with_context(|| format!("service.{name}"))?;
            let named = service.workload.iter().map(|it| it.object()).chain(declaration.virtual_service.clone());
            live.extend(named.map(|object| (object, None)));
            let tracked =
                Tracked { service: service.clone(), declaration, stamp, redeclared_at: Time::UNSET, sent: None };
            services.insert(name.clone(), tracked);
        }
        Ok(DriftTracker {
            services,
            live,
            autoscalers: BTreeMap::new(),
            blind: BTreeSet::new(),
            files_checked: Time::UNSET,
        })
    }

    /// Every object must be seen again. A drift that goes on keeps the time at which it began.
    pub fn redeclare(&mut self, catalog: &Catalog, now: Time) -> Result<()> {
        let mut new = DriftTracker::new(catalog)?;
        for (name, tracked) in &mut new.services {
            tracked.redeclared_at = now;
            tracked.sent = self.services.remove(name).and_then(|old| old.sent);
        }
        *self = new;
        Ok(())
    }

    pub fn has_weights_in(&self, namespace: &str) -> bool {
        self.live.keys().any(|object| object.kind == ObjectKind::VirtualService && object.namespace == namespace)
    }

    pub fn see(&mut self, id: &ObjectRef, object: &Json, now: Time) {
        if id.kind == ObjectKind::Hpa {
            let target = at(object, "/spec/scaleTargetRef");
            self.autoscalers.remove(id);
            if self.live.keys().any(|it| it.namespace == id.namespace && it.is_named_by(target)) {
                self.autoscalers.insert(id.clone(), target.clone());
            }
        }
        let Some(known) = self.live.get_mut(id) else { return };
        if known.as_ref().is_some_and(|known| known.object["spec"] == object["spec"]) {
            return;
        }
        let writes = list(object, "/metadata/managedFields").iter().filter(|it| it["subresource"] != "status");
        let written_at = writes.filter_map(|it| text(it, "/time").parse::<Time>().ok()).max().unwrap_or_default();
        // Not every write is recorded with its time.
        let is_recorded = written_at > known.as_ref().map_or(Time::UNSET, |known| known.written_at);
        let changed_at = if is_recorded { written_at.min(now) } else { now };
        *known = Some(LiveObject { object: json!({"spec": at(object, "/spec")}), written_at, changed_at });
    }

    pub fn forget(&mut self, is_gone: impl Fn(&ObjectRef) -> bool) {
        self.autoscalers.retain(|object, _| !is_gone(object));
        for (object, known) in &mut self.live {
            if is_gone(object) {
                *known = None;
            }
        }
    }

    /// Those that have changed, or are due again.
    pub fn gauges(&mut self, now: Time) -> Vec<Signal> {
        if now.since(self.files_checked) >= CHECK_FILES_AFTER {
            self.files_checked = now;
            for tracked in self.services.values_mut() {
                tracked.reread(now);
            }
        }
        let measured: Vec<_> = self.services.values().map(|tracked| self.measure(tracked)).collect();
        let mut gauges = Vec::new();
        for ((name, tracked), measured) in self.services.iter_mut().zip(measured) {
            let Some((differences, changed_at)) = measured else { continue };
            let changed_at = match tracked.sent.as_ref().filter(|sent| sent.differences == differences) {
                Some(sent) if now.since(sent.at) < REPEAT_AFTER => continue,
                Some(sent) => sent.changed_at,
                None => changed_at,
            };
            gauges.push(gauge(name, &differences, changed_at));
            tracked.sent = Some(Sent { at: now, differences, changed_at });
        }
        gauges
    }

    /// The differences, and when they came about. `None` unless all that is declared can be seen.
    fn measure(&self, tracked: &Tracked) -> Option<(Vec<Difference>, Time)> {
        let declaration = &tracked.declaration;
        let mut differences = Vec::new();
        let mut changed_at = tracked.redeclared_at;
        if let Some((id, _)) = &declaration.workload {
            let autoscalers = Scope { namespace: id.namespace.clone(), kind: ObjectKind::Hpa };
            if self.blind.contains(&autoscalers) {
                return None;
            }
            let seen = self.live_object(id)?;
            let is_autoscaled =
                self.autoscalers.iter().any(|(it, target)| autoscalers.holds(it) && id.is_named_by(target));
            differences = declaration.workload_differences(&seen.object, is_autoscaled);
            changed_at = changed_at.max(seen.changed_at);
        }
        if let (Some(id), Some(_)) = (&declaration.virtual_service, &declaration.weights) {
            let seen = self.live_object(id)?;
            differences.extend(declaration.weight_difference(&seen.object));
            changed_at = changed_at.max(seen.changed_at);
        }
        Some((differences, changed_at))
    }

    fn live_object(&self, id: &ObjectRef) -> Option<&LiveObject> {
        if self.blind.iter().any(|scope| scope.holds(id)) {
            return None;
        }
        self.live.get(id)?.as_ref()
    }
}

impl Tracked {
    fn reread(&mut self, now: Time) {
        let stamp = stamp(&self.service);
        if stamp == self.stamp {
            return;
        }
        self.stamp = stamp;
        match Declaration::read(&self.service) {
            Ok(declaration) => {
                self.declaration = declaration;
                self.redeclared_at = now;
            }
            Err(error) => tracing::warn!("{error:#}; what it last declared stays in force"),
        }
    }
}

fn stamp(service: &Service) -> Option<(SystemTime, u64)> {
    let metadata = std::fs::metadata(service.manifest.as_ref()?).ok()?;
    Some((metadata.modified().ok()?, metadata.len()))
}

fn gauge(service: &str, differences: &[Difference], changed_at: Time) -> Signal {
    let differs = |field: &&str| differences.iter().any(|difference| difference.field == *field);
    let fields: Vec<_> = ["replicas", "image", "requests", "weights"].into_iter().filter(differs).collect();
    let texts: Vec<_> = differences.iter().map(|difference| difference.text.as_str()).collect();
    let signal = Signal::new(Kind::Metric, SOURCE)
        .attribute("fields", fields.join(","))
        .attribute("differences", texts.join("; "))
        .attribute("changed_at", changed_at.to_string());
    let value = Some(if differences.is_empty() { 0.0 } else { 1.0 });
    Signal { service: service.into(), name: "sentinel.drift".into(), value, ..signal }
}
