//! The transport's speed limit: a server that decodes each batch, answers, and does nothing else.

use std::net::Ipv4Addr;

use futures_util::stream::{Empty, MapOk, TryStreamExt};
use stillme_proto::transport;
use stillme_proto::v1::session_service_server::{SessionService, SessionServiceServer};
use stillme_proto::v1::stream_events_response::Outcome;
use stillme_proto::v1::*;
use tonic::{Request, Response, Result, Streaming};

type Reply<T> = Result<Response<T>>;

/// With the real server's runtime and transport settings.
#[tokio::main]
pub async fn serve() -> anyhow::Result<()> {
    let incoming = transport::listen((Ipv4Addr::LOCALHOST, 0).into())?;
    println!("listening on http://{}", incoming.local_addr()?);
    let service =
        SessionServiceServer::new(Noop).max_decoding_message_size(transport::MAX_MESSAGE_BYTES);
    Ok(transport::server().add_service(service).serve_with_incoming(incoming).await?)
}

struct Noop;

fn answer(request: StreamEventsRequest) -> StreamEventsResponse {
    let EventBatch { session_id, collector_id, sequence, .. } = request.batch.unwrap_or_default();
    let decision = Decision { directive: Directive::Allow.into(), ..Decision::default() };
    let result = BatchResult { decision: Some(decision), ..BatchResult::default() };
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

    async fn open_session(&self, _: Request<OpenSessionRequest>) -> Reply<OpenSessionResponse> {
        empty()
    }

    async fn close_session(&self, _: Request<CloseSessionRequest>) -> Reply<CloseSessionResponse> {
        empty()
    }

    async fn submit_events(&self, _: Request<SubmitEventsRequest>) -> Reply<SubmitEventsResponse> {
        empty()
    }

    async fn get_decision(&self, _: Request<GetDecisionRequest>) -> Reply<GetDecisionResponse> {
        empty()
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
