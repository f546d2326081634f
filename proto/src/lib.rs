//! The stillme.v1 gRPC API: generated bindings, and the coding of events on the wire.

mod api_key;
mod codec;
pub mod transport;

pub use api_key::ApiKey;
pub use codec::{MAX_EVENTS, Malformed};

/// The generated messages, clients and servers.
pub mod v1 {
    #![expect(clippy::allow_attributes, reason = "generated code")]
    tonic::include_proto!("stillme.v1");
}

/// The encoded `FileDescriptorSet`, for reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.binpb"));
