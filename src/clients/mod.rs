//! Connections to outside systems.

pub mod forge;
pub mod github;
pub mod http;
pub mod kubernetes;
pub mod mcp;
pub mod model;
pub mod process;
pub mod prometheus;
