//! The yardstick: a stock tonic server that decodes each batch, answers, and does nothing else.

use std::net::Ipv4Addr;

use axum::http::StatusCode;
use axum::routing::{any, post};
use axum::serve::ListenerExt;
use envoy_types::ext_authz::v3::CheckResponseExt;
use envoy_types::ext_authz::v3::pb::{
    Authorization, AuthorizationServer, CheckRequest, CheckResponse,
};
use futures_util::stream::{Empty, MapOk, TryStreamExt};
use stillme_proto::stock::session_service_server::{SessionService, SessionServiceServer};
use stillme_proto::stock::stream_events_response::Outcome;
use stillme_proto::stock::*;
use stillme_proto::transport;
use tonic::{Request, Response, Result, Streaming};

type Reply<T> = Result<Response<T>>;

/// With the real server's transport settings.
#[tokio::main]
pub async fn serve() -> anyhow::Result<()> {
    let incoming = transport::listen((Ipv4Addr::LOCALHOST, 0).into())?;
    println!("listening on http://{}", incoming.local_addr()?);
    let listener = tokio::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    println!("http on http://{}", listener.local_addr()?);
    let http = axum::Router::new()
        .route("/v1/authorize", any(async || StatusCode::NO_CONTENT))
        .route("/v1/events", post(async |_: axum::body::Bytes| r#"{"directive":"allow"}"#));
    tokio::spawn(
        axum::serve(listener.tap_io(|stream| drop(stream.set_nodelay(true))), http).into_future(),
    );
    let service =
        SessionServiceServer::new(Noop).max_decoding_message_size(transport::MAX_MESSAGE_BYTES);
    Ok(transport::server()
        .add_service(service)
        .add_service(AuthorizationServer::new(Noop))
        .serve_with_incoming(incoming)
        .await?)
}

struct Noop;

fn allow() -> Option<Decision> {
    Some(Decision { directive: Directive::Allow.into(), ..Decision::default() })
}

fn answer(request: StreamEventsRequest) -> StreamEventsResponse {
    let EventBatch { session_id, collector_id, sequence, .. } = request.batch.unwrap_or_default();
    let result = BatchResult { decision: allow(), ..BatchResult::default() };
    StreamEventsResponse {
        session_id,
        collector_id,
        sequence,
        outcome: Some(Outcome::Result(result)),
    }
}

fn empty<T: Default>() -> Reply<T> {
    Ok(Response::new(T::default()))
}

#[tonic::async_trait]
impl SessionService for Noop {
    type StreamEventsStream =
        MapOk<Streaming<StreamEventsRequest>, fn(StreamEventsRequest) -> StreamEventsResponse>;
    type WatchDirectivesStream = Empty<Result<WatchDirectivesResponse>>;

    async fn stream_events(
        &self,
        request: Request<Streaming<StreamEventsRequest>>,
    ) -> Reply<Self::StreamEventsStream> {
        Ok(Response::new(request.into_inner().map_ok(answer)))
    }

    async fn open_session(
        &self,
        request: Request<OpenSessionRequest>,
    ) -> Reply<OpenSessionResponse> {
        Ok(Response::new(OpenSessionResponse {
            session_id: request.into_inner().session_id,
            decision: allow(),
        }))
    }

    async fn close_session(&self, _: Request<CloseSessionRequest>) -> Reply<CloseSessionResponse> {
        empty()
    }

    async fn submit_events(&self, _: Request<SubmitEventsRequest>) -> Reply<SubmitEventsResponse> {
        empty()
    }

    async fn get_decision(&self, _: Request<GetDecisionRequest>) -> Reply<GetDecisionResponse> {
        Ok(Response::new(GetDecisionResponse { decision: allow() }))
    }

    async fn watch_directives(
        &self,
        _: Request<WatchDirectivesRequest>,
    ) -> Reply<Self::WatchDirectivesStream> {
        Ok(Response::new(futures_util::stream::empty()))
    }

    async fn report_challenge(
        &self,
        _: Request<ReportChallengeRequest>,
    ) -> Reply<ReportChallengeResponse> {
        empty()
    }

    async fn create_browser_token(
        &self,
        _: Request<CreateBrowserTokenRequest>,
    ) -> Reply<CreateBrowserTokenResponse> {
        empty()
    }

    async fn terminate_session(
        &self,
        _: Request<TerminateSessionRequest>,
    ) -> Reply<TerminateSessionResponse> {
        empty()
    }
}

#[tonic::async_trait]
impl Authorization for Noop {
    async fn check(&self, _: Request<CheckRequest>) -> Reply<CheckResponse> {
        Ok(Response::new(CheckResponse::with_status(tonic::Status::ok(""))))
    }
}
