//! The gRPC API. Requests are checked and converted here, and nowhere else.

mod batch;
mod profile_api;
mod session_api;
mod stream;
mod wire;

pub(crate) use wire::wire_source;

use crate::{auth::Gate, tenant::Tenant};
use std::sync::Arc;
use stillme_proto::transport::MAX_MESSAGE_BYTES;
use stillme_proto::v1::profile_service_server::ProfileServiceServer;
use stillme_proto::v1::session_service_server::SessionServiceServer;
use tokio::sync::Semaphore;
use tonic::service::{Routes, interceptor::InterceptedService};
use tonic_health::server::HealthReporter;

type Reply<T> = Result<tonic::Response<T>, tonic::Status>;

#[derive(Clone)]
pub(crate) struct Api {
    tenant: Arc<Tenant>,
    streams: Arc<Semaphore>,
}

/// Health and reflection need no key: probes cannot send one, and the schema is public.
pub(crate) async fn routes(
    tenant: Arc<Tenant>,
    gate: Gate,
) -> anyhow::Result<(Routes, HealthReporter)> {
    let streams = Arc::new(Semaphore::new(tenant.settings.load().config.limits.streams));
    let api = Api { tenant, streams };
    let sessions =
        SessionServiceServer::new(api.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES);
    let profiles = ProfileServiceServer::new(api).max_decoding_message_size(MAX_MESSAGE_BYTES);
    let (reporter, health) = tonic_health::server::health_reporter();
    reporter.set_serving::<SessionServiceServer<Api>>().await;
    reporter.set_serving::<ProfileServiceServer<Api>>().await;
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(stillme_proto::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let routes = Routes::new(InterceptedService::new(sessions, gate.clone()))
        .add_service(InterceptedService::new(profiles, gate))
        .add_service(health)
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?);
    Ok((routes, reporter))
}
