//! How an Istio VirtualService splits traffic among subsets.

use std::collections::BTreeMap;

use serde_json::Value as Json;

use super::object::{list, put, text};

/// By subset.
pub type Weights = BTreeMap<String, u32>;

/// The pointer and weights of each route whose destinations are all different subsets.
fn subset_routes(virtual_service: &Json) -> Vec<(String, Weights)> {
    let mut routes = Vec::new();
    for protocol in ["tls", "tcp", "http"] {
        for (index, rule) in list(virtual_service, &format!("/spec/{protocol}")).iter().enumerate() {
            let destinations = list(rule, "/route");
            // Istio sends everything to a lone destination, whatever its weight.
            let weight =
                |it: &Json| if destinations.len() == 1 { 100 } else { it["weight"].as_u64().unwrap_or(0) as u32 };
            let weights: Weights = destinations.iter().map(|it| (subset(it).to_string(), weight(it))).collect();
            if !weights.is_empty() && weights.len() == destinations.len() && !weights.contains_key("") {
                routes.push((format!("/spec/{protocol}/{index}/route"), weights));
            }
        }
    }
    routes
}

fn subset(destination: &Json) -> &str {
    text(destination, "/destination/subset")
}

/// The last route that splits, or else the last of all: routes for special requests come before the default.
fn main_route(virtual_service: &Json) -> Option<(String, Weights)> {
    subset_routes(virtual_service).into_iter().max_by_key(|(_, weights)| weights.len() > 1)
}

pub fn weights(virtual_service: &Json) -> Option<Weights> {
    main_route(virtual_service).map(|(_, weights)| weights)
}

/// Where the main route leads.
pub fn host(virtual_service: &Json) -> &str {
    main_route(virtual_service).map_or("", |(route, _)| text(virtual_service, &format!("{route}/0/destination/host")))
}

/// The pointers of the main route, and of those to its host that split just as it does.
pub fn like_main(virtual_service: &Json) -> Vec<String> {
    let main_weights = weights(virtual_service);
    let main_host = host(virtual_service);
    let is_alike = |(route, split): &(String, Weights)| {
        main_weights.as_ref() == Some(split)
            && text(virtual_service, &format!("{route}/0/destination/host")) == main_host
    };
    subset_routes(virtual_service).into_iter().filter(is_alike).map(|(route, _)| route).collect()
}

/// Sets the weights of the routes that are [`like_main`].
pub fn set_weights(virtual_service: &mut Json, wanted: &Weights) {
    let Some(old) = weights(virtual_service) else { return };
    for route in like_main(virtual_service) {
        let mut destinations = list(virtual_service, &route).to_vec();
        let Some(first) = destinations.first().cloned() else {
            continue;
        };
        for (name, _) in wanted.iter().filter(|(name, weight)| **weight > 0 && !old.contains_key(*name)) {
            let mut added = first.clone();
            put(&mut added, "/destination/subset", name.as_str().into());
            destinations.push(added);
        }
        for destination in &mut destinations {
            let weight = wanted.get(subset(destination)).copied().unwrap_or(0);
            put(destination, "/weight", weight.into());
        }
        put(virtual_service, &route, destinations.into());
    }
}

/// A subset's part of the traffic, from 0 to 1.
pub fn share(weights: &Weights, subset: &str) -> f64 {
    let total: f64 = weights.values().copied().map(f64::from).sum();
    weights.get(subset).map_or(0.0, |weight| f64::from(*weight) / total.max(1.0))
}

/// Weights are relative: 9 to 1 is 90 to 10.
pub fn same_split(one: &Weights, other: &Weights) -> bool {
    one.keys().chain(other.keys()).all(|subset| (share(one, subset) - share(other, subset)).abs() < 1e-9)
}

pub fn weights_text(weights: &Weights) -> String {
    weights.iter().map(|(subset, weight)| format!("{subset}={weight}")).collect::<Vec<_>>().join(" ")
}
