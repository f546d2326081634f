//! The stillme.v1 gRPC API: generated bindings, and the coding of events on the wire.

mod api_key;
mod codec;
mod pointer_events;
pub mod transport;

pub use api_key::ApiKey;
pub use codec::{MAX_EVENTS, Malformed};

/// The generated messages, clients and servers.
pub mod v1 {
    #![expect(clippy::allow_attributes, reason = "generated code")]
    pub use crate::pointer_events::PointerEvents;
    tonic::include_proto!("stillme.v1");
}

/// The messages and servers just as tonic generates them, to measure and test [`v1`] against.
#[cfg(feature = "stock")]
pub mod stock {
    #![expect(clippy::allow_attributes, reason = "generated code")]
    tonic::include_proto!("stock/stillme.v1");
}

/// The encoded `FileDescriptorSet`, for reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.binpb"));
