//! Takes telemetry in, from the network and from files, and hands it to the bus.

pub mod cluster;
mod door;
pub mod formats;
pub mod history;
pub mod injected;
pub mod input;
pub mod journal;
pub mod listener;
mod logs_route;
mod otlp_routes;
pub mod poll;
mod remote_write_route;
mod request;
mod routes;
mod signatures;
pub mod tail;
mod throttle;
mod webhooks;

pub use door::Door;
pub use formats::otlp::OWN_MARK;
pub use formats::repositories::Repositories;
pub use routes::{Receiver, grpc_routes, http_routes, route_descriptions, webhook_routes};
pub use signatures::{bearer_or_basic, slack as slack_signature};
pub use webhooks::WebhookSettings;

use crate::domain::Catalog;

pub fn repositories(catalog: &Catalog) -> Repositories {
    let mut repositories = Repositories::default();
    for (name, service) in catalog {
        if let Some(repository) = &service.repository {
            repositories.add(name, repository, &service.paths);
        }
    }
    repositories
}
