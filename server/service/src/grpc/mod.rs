//! The gRPC API. Requests are checked and converted here.

mod admin_api;
pub(crate) mod batch;
mod ext_authz;
mod group_api;
mod profile_api;
mod session_api;
mod stream;
mod wire;

pub(crate) use session_api::report;
pub(crate) use wire::{wire_audit_entry, wire_source};

use crate::auth::{Caller, Gate};
use crate::deployment::Deployment;
use crate::error::{Error, Result};
use crate::tenant::Tenant;
use envoy_types::ext_authz::v3::pb::AuthorizationServer;
use futures_util::stream::{BoxStream, StreamExt};
use std::sync::Arc;
use stillme_proto::transport::MAX_MESSAGE_BYTES;
use stillme_proto::v1::admin_service_server::AdminServiceServer;
use stillme_proto::v1::group_service_server::GroupServiceServer;
use stillme_proto::v1::profile_service_server::ProfileServiceServer;
use stillme_proto::v1::session_service_server::SessionServiceServer;
use stillme_store::Scope;
use tokio::sync::{Semaphore, mpsc};
use tokio_stream::wrappers::ReceiverStream;
use tonic::service::{Routes, interceptor::InterceptedService};
use tonic::{Request, Response, Status};
use tonic_health::server::HealthReporter;
use tracing::Instrument;

type Reply<T> = std::result::Result<Response<T>, Status>;
type Replies<T> = BoxStream<'static, std::result::Result<T, Status>>;

#[derive(Clone)]
pub(crate) struct Api {
    deployment: Arc<Deployment>,
    streams: Arc<Semaphore>,
}

/// Health and reflection need no key: probes cannot send one, and the schema is public.
pub(crate) async fn routes(
    deployment: Arc<Deployment>,
    streams: usize,
) -> anyhow::Result<(Routes, HealthReporter)> {
    let (gate, streams) = (Gate(deployment.clone()), Arc::new(Semaphore::new(streams)));
    let api = Api { deployment, streams };
    let (reporter, health) = tonic_health::server::health_reporter();
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(stillme_proto::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let mut routes = Routes::new(health)
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?);
    macro_rules! serve {
        ($($server:ident),*) => {$(
            let server = $server::new(api.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES);
            routes = routes.add_service(InterceptedService::new(server, gate.clone()));
            reporter.set_serving::<$server<Api>>().await;
        )*};
    }
    serve!(
        SessionServiceServer,
        ProfileServiceServer,
        GroupServiceServer,
        AdminServiceServer,
        AuthorizationServer
    );
    Ok((routes, reporter))
}

/// The caller, their tenant and their message, if they have the scope.
fn admit<T>(mut request: Request<T>, scope: Scope) -> Result<(Caller, Arc<Tenant>, T)> {
    let caller: Caller =
        request.extensions_mut().remove().ok_or(Error::Key("the call has no API key"))?;
    let tenant = caller.tenant(scope)?.clone();
    Ok((caller, tenant, request.into_inner()))
}

/// Runs on its own task, so that a caller who hangs up cannot leave a change half made.
async fn uninterrupted<T: Send + 'static>(
    change: impl Future<Output = Result<T>> + Send + 'static,
) -> Reply<T> {
    Ok(Response::new(tokio::spawn(change.in_current_span()).await.map_err(Error::from)??))
}

/// Streams what `produce` sends, and then its error if it has one.
fn produced<
    P: Send + 'static,
    T: Send + 'static,
    F: Future<Output = Result<()>> + Send + 'static,
>(
    produce: impl FnOnce(mpsc::Sender<P>) -> F,
    message: fn(P) -> T,
) -> Response<Replies<T>> {
    let (sender, pieces) = mpsc::channel(4);
    let task = tokio::spawn(produce(sender).in_current_span());
    let failure = futures_util::stream::once(task).filter_map(async |ended| {
        ended.map_err(Error::from).and_then(|outcome| outcome).err().map(|error| Err(error.into()))
    });
    Response::new(ReceiverStream::new(pieces).map(message).map(Ok).chain(failure).boxed())
}

/// A page's size, from what was asked for.
fn page_size(asked: u32) -> usize {
    if asked == 0 { 100 } else { asked.min(1000) as usize }
}

/// `None` for the first page.
pub(crate) fn page_token<T: hex::FromHex>(token: &str) -> Result<Option<T>> {
    let parsed = (!token.is_empty()).then(|| T::from_hex(token)).transpose();
    parsed.map_err(|_| Error::Invalid("page_token is not from an earlier page".into()))
}
