//! End-to-end tests: the real binary against real servers, each on free ports of loopback.
//! `SENTINEL_BINARY` names another binary to test, such as the release build.

#![allow(clippy::unwrap_used, clippy::panic)]

mod access;
mod agents;
mod anomalies;
mod approvals;
mod audit;
mod closed_loop;
mod cluster_state;
mod consent;
mod deploys;
mod files;
mod formats;
mod kubernetes;
mod layers;
mod manual;
mod mcp;
mod models;
mod nats_faults;
mod notify;
mod otlp;
mod own_telemetry;
mod peers;
mod prometheus;
mod pull_requests;
mod redaction;
mod reports;
mod restarts;
mod scenarios;
mod schemas;
mod scoring;
#[path = "../../examples/demo/shop.rs"]
mod shop;
mod steering;
mod support;
mod tailing;
mod waf;
mod webhooks;
