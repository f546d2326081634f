//! The server: sessions, the gRPC API, training jobs and telemetry.

mod auth;
pub mod config;
mod error;
mod grpc;
mod http;
mod maintenance;
mod profiles;
mod server;
mod sessions;
pub mod telemetry;
mod tenant;
mod users;

pub use config::Config;
pub use server::{Lifetime, Server};

use std::time::{SystemTime, UNIX_EPOCH};
use stillme_engine::{Millis, millis};

fn now() -> Millis {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, millis)
}
