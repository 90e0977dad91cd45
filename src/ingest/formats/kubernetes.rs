//! Kubernetes events, audit events and objects: alone, in lists or in watch frames.

mod audit;
mod objects;
mod pods;
#[cfg(test)]
mod tests;
mod workload;

use serde_json::Value as Json;

use super::PayloadError;
use super::pick::Pick;
use crate::signal::{Kind, Level, Signal};
pub use objects::{Sight, signal as object};
pub use pods::{is_part_of_node, owner_of};
pub use workload::workload_of;

pub const SOURCE: &str = "kubernetes";

/// The latest sighting first, since an event that repeats is updated in place.
const EVENT_TIMES: [&str; 6] = [
    "/series/lastObservedTime",
    "/lastTimestamp",
    "/deprecatedLastTimestamp",
    "/eventTime",
    "/firstTimestamp",
    "/metadata/creationTimestamp",
];

pub fn signals(document: &Json) -> Result<Vec<Signal>, PayloadError> {
    let items = match (document.text("/type"), document.text("/kind")) {
        ("ADDED" | "MODIFIED", _) => std::slice::from_ref(document.at("/object")),
        // An event is deleted when it expires, long after it happened.
        ("DELETED" | "BOOKMARK", _) => return Ok(Vec::new()),
        ("ERROR", _) => {
            return Err(PayloadError::KubernetesWatchFailed { message: document.text("/object/message").into() });
        }
        (_, "EventList" | "List") => document.list("/items"),
        _ => document.as_array().map_or(std::slice::from_ref(document), Vec::as_slice),
    };
    if document.at("/items").is_array() && items.iter().any(is_an_object) {
        return Ok(of_a_dump(items));
    }
    if !items.is_empty() && !items.iter().any(|item| is_audit(item) || subject(item).is_some()) {
        return Err(PayloadError::NotKubernetes);
    }
    Ok(items.iter().filter_map(|item| if is_audit(item) { audit::signal(item) } else { event(item) }).collect())
}

fn is_an_object(item: &Json) -> bool {
    item.at("/metadata/name").is_string() && item.at("/kind").is_string() && !is_audit(item) && subject(item).is_none()
}

/// As `kubectl get -o json` writes. It is as of the last time that any of its objects records.
fn of_a_dump(items: &[Json]) -> Vec<Signal> {
    let time = items.iter().map(objects::last_written).max().unwrap_or_default();
    let objects = items.iter().filter_map(|item| object(item, Sight::Pulled)).map(|signal| Signal { time, ..signal });
    objects.chain(items.iter().filter_map(event)).collect()
}

/// Both kinds of list are an `EventList` whose items need not say what they are, so the shape decides.
fn is_audit(item: &Json) -> bool {
    item.at("/stage").is_string() && item.at("/verb").is_string()
}

fn subject(event: &Json) -> Option<&Json> {
    event.get("involvedObject").or(event.get("regarding"))
}

pub fn event(event: &Json) -> Option<Signal> {
    let subject = subject(event)?;
    let (kind, name, reason) = (subject.text("/kind"), subject.text("/name"), event.text("/reason"));
    let namespace = event.first_text(&["/involvedObject/namespace", "/regarding/namespace", "/metadata/namespace"]);
    let count =
        ["/series/count", "/count", "/deprecatedCount"].into_iter().find_map(|pointer| event.at(pointer).as_u64());
    let repeats = count.filter(|count| *count > 1).map(|count| format!(" ({count} times)")).unwrap_or_default();
    let message = event.first_text(&["/message", "/note"]).trim();
    let signal = Signal::new(Kind::Event, SOURCE)
        .body(format!("{reason} on {kind} {}{repeats}: {message}", qualified(namespace, name)))
        .attribute("namespace", namespace)
        .attribute("object.kind", kind)
        .attribute("object.name", name)
        .attribute("count", count)
        .attribute("node", event.first_text(&["/source/host", "/deprecatedSource/host"]))
        .attribute("reporter", event.first_text(&["/reportingComponent", "/reportingController", "/source/component"]));
    Some(Signal {
        time: event.first_time(&EVENT_TIMES),
        service: workload_of(kind, name).into(),
        // A node's events are filed under `default`, which is not where it is.
        namespace: if kind == "Node" { String::new() } else { namespace.into() },
        level: Level::from_name(event.text("/type")).unwrap_or_default(),
        name: reason.into(),
        ..signal
    })
}

fn qualified(namespace: &str, name: &str) -> String {
    match (namespace, name) {
        ("", _) => name.into(),
        (_, "") => format!("in {namespace}"),
        _ => format!("{namespace}/{name}"),
    }
}
