//! Kubernetes events and objects, which the Collector's `k8sobjects` and `k8s_events` receivers send as logs.

use serde_json::{Value as Json, json};

use super::attributes::{self, Any};
use crate::ingest::formats::kubernetes::{self, Sight};
use crate::ingest::formats::pick::Pick;
use crate::signal::{Attribute, Level, Record, Signal};

fn text(attributes: &[Attribute], wanted: &str) -> Option<String> {
    attributes.iter().find(|(key, _)| key == wanted).map(|(_, value)| value.clone().into_text().into_owned())
}

/// `body` is the record's, still encoded. `None` if the record is no such thing. An object is never kept whole, since
/// it may hold secrets.
#[inline]
pub fn signals(record: &Record, body: &[u8], own: &[Attribute], resource: &[Attribute]) -> Option<Vec<Signal>> {
    let (key, _) = own.iter().find(|(key, _)| key == "k8s.event.reason" || key == "k8s.resource.name")?;
    let document = match attributes::any(body).ok()? {
        _ if key == "k8s.event.reason" => event_of(record, own, resource)?,
        map @ Any::Map(_) => attributes::to_whole_json(map).ok()?,
        _ => serde_json::from_str(record.body).ok()?,
    };
    let (object, sight) = match document.text("/type") {
        "ADDED" | "MODIFIED" => (document.at("/object"), Sight::Changed),
        "DELETED" => (document.at("/object"), Sight::Deleted),
        "BOOKMARK" => return Some(Vec::new()),
        _ => (&document, Sight::Pulled),
    };
    // An event is deleted when it expires, long after it happened.
    let event = if sight == Sight::Deleted { None } else { kubernetes::event(object) };
    if event.is_none() && !object.at("/metadata").is_object() {
        return None;
    }
    let timed = |it: Signal| Signal { time: if it.time.is_unset() { record.time } else { it.time }, ..it };
    Some(event.into_iter().chain(kubernetes::object(object, sight)).map(timed).collect())
}

/// The `k8s_events` receiver spreads one over attributes.
fn event_of(record: &Record, own: &[Attribute], resource: &[Attribute]) -> Option<Json> {
    let either = |key: &str| text(own, key).or_else(|| text(resource, key));
    let (name, reason) = (either("k8s.object.name"), either("k8s.event.reason")?);
    Some(json!({
        "involvedObject": {"kind": either("k8s.object.kind")?, "name": name, "namespace": either("k8s.namespace.name")},
        "reason": reason,
        "message": record.body,
        "type": if record.level >= Level::Warn { "Warning" } else { "Normal" },
        "lastTimestamp": (!record.time.is_unset()).then_some(record.time),
        "source": {"host": either("k8s.node.name")},
        "count": either("k8s.event.count").and_then(|count| count.parse::<u64>().ok()),
    }))
}
