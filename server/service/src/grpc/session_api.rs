//! `stillme.v1.SessionService`.

use super::wire::{announce_change, announce_hold};
use super::{Api, Reply, batch, stream::Replies};
use crate::error::{Error, Result, check_name, check_roles};
use crate::sessions::{LiveSession, Origin};
use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};
use std::{future::ready, sync::Arc};
use stillme_engine::{Outcome, Terms};
use stillme_proto::v1::{
    self, Authentication, ChallengeOutcome, session_service_server::SessionService,
};
use tokio::sync::OwnedSemaphorePermit;
use tokio_stream::wrappers::BroadcastStream;
use tonic::{Request, Response, Status, Streaming};

const HOLDS_IN_A_PAGE: usize = 256;

#[tonic::async_trait]
impl SessionService for Api {
    type StreamEventsStream = Replies;
    type WatchDirectivesStream =
        BoxStream<'static, std::result::Result<v1::WatchDirectivesResponse, Status>>;

    async fn open_session(
        &self,
        request: Request<v1::OpenSessionRequest>,
    ) -> Reply<v1::OpenSessionResponse> {
        let mut request = request.into_inner();
        if request.session_id.is_empty() {
            request.session_id = hex::encode(rand::random::<[u8; 16]>());
        }
        check_name("session_id", &request.session_id)?;
        check_name("user_id", &request.user_id)?;
        check_roles(&request.roles)?;
        let now = crate::now();
        let terms = Terms {
            dry_run: request.dry_run,
            exempt: request.exempt,
            simulated: request.simulated,
            authenticated: Some(request.authentication_time_ms)
                .filter(|time| *time > 0)
                .map_or(now, |time| time.min(now)),
            nonce: rand::random(),
            ..Terms::default()
        };
        let origin = Origin {
            strong_login: request.authentication() == Authentication::Strong,
            roles: request.roles,
        };
        let answer =
            self.tenant.open_session(&request.session_id, &request.user_id, terms, origin).await?;
        Ok(Response::new(v1::OpenSessionResponse {
            session_id: request.session_id,
            decision: Some(answer.into()),
        }))
    }

    async fn close_session(
        &self,
        request: Request<v1::CloseSessionRequest>,
    ) -> Reply<v1::CloseSessionResponse> {
        let id = request.into_inner().session_id;
        check_name("session_id", &id)?;
        self.tenant.close_session(&id).await?;
        Ok(Response::new(v1::CloseSessionResponse {}))
    }

    async fn stream_events(
        &self,
        request: Request<Streaming<v1::StreamEventsRequest>>,
    ) -> Reply<Replies> {
        Ok(Response::new(Replies::new(
            self.tenant.clone(),
            request.into_inner(),
            self.stream_permit()?,
        )))
    }

    async fn submit_events(
        &self,
        request: Request<v1::SubmitEventsRequest>,
    ) -> Reply<v1::SubmitEventsResponse> {
        let (session, ingested) =
            batch::take(&self.tenant, &mut request.into_inner().batch.unwrap_or_default())?;
        self.tenant.settled(&session, ingested.answer).await?;
        Ok(Response::new(v1::SubmitEventsResponse { result: Some(ingested.into()) }))
    }

    async fn get_decision(
        &self,
        request: Request<v1::GetDecisionRequest>,
    ) -> Reply<v1::GetDecisionResponse> {
        let session = self.session(&request.into_inner().session_id).await?;
        let answer = self.tenant.settled(&session, session.look_up(&self.tenant)).await?;
        Ok(Response::new(v1::GetDecisionResponse { decision: Some(answer.into()) }))
    }

    async fn watch_directives(
        &self,
        request: Request<v1::WatchDirectivesRequest>,
    ) -> Reply<Self::WatchDirectivesStream> {
        let v1::WatchDirectivesRequest { user_id, include_standing } = request.into_inner();
        let permit = self.stream_permit()?;
        let store = self.tenant.store.clone();
        // Subscribing before the records are read leaves no gap between the two.
        let changes = BroadcastStream::new(store.changes()).map_ok(announce_change).map_err(|_| {
            Status::data_loss("the reader fell behind; watch again with include_standing")
        });
        let pages = stream::try_unfold(include_standing.then_some(None), move |cursor| {
            let store = store.clone();
            async move {
                let Some(cursor) = cursor else { return Ok::<_, Status>(None) };
                let (holds, next) =
                    store.holds(cursor, HOLDS_IN_A_PAGE).await.map_err(Error::from)?;
                Ok(Some((stream::iter(holds).map(announce_hold).map(Ok), next.map(Some))))
            }
        });
        let feed = pages
            .try_flatten()
            .chain(changes)
            .try_filter(move |news| ready(user_id.is_empty() || news.user_id == user_id))
            .take_until(self.tenant.draining.clone().cancelled_owned())
            .chain(stream::once(async move {
                drop(permit);
                Err(Error::Draining.into())
            }));
        Ok(Response::new(feed.boxed()))
    }

    async fn report_challenge(
        &self,
        request: Request<v1::ReportChallengeRequest>,
    ) -> Reply<v1::ReportChallengeResponse> {
        let request = request.into_inner();
        let outcome = match request.outcome() {
            ChallengeOutcome::Passed => Outcome::Passed {
                second_factor: request.authentication() == Authentication::Strong,
            },
            ChallengeOutcome::Failed => Outcome::Failed,
            ChallengeOutcome::Cancelled => Outcome::Cancelled,
            ChallengeOutcome::Unspecified => {
                Err(Error::Invalid("outcome must be passed, failed or cancelled".into()))?
            }
        };
        let malformed = |_| Error::Invalid("challenge_id is not the id of a challenge".into());
        let id = request.challenge_id.parse().map_err(malformed)?;
        let session = self.session(&request.session_id).await?;
        let (answer, taken) = session.report(&self.tenant, id, outcome);
        let answer = self.tenant.settled(&session, answer).await?;
        taken?;
        Ok(Response::new(v1::ReportChallengeResponse { decision: Some(answer.into()) }))
    }

    async fn terminate_session(
        &self,
        request: Request<v1::TerminateSessionRequest>,
    ) -> Reply<v1::TerminateSessionResponse> {
        let session = self.session(&request.into_inner().session_id).await?;
        let answer = self.tenant.settled(&session, session.terminate(&self.tenant)).await?;
        Ok(Response::new(v1::TerminateSessionResponse { decision: Some(answer.into()) }))
    }
}

impl Api {
    async fn session(&self, id: &str) -> Result<Arc<LiveSession>> {
        check_name("session_id", id)?;
        self.tenant.find_session(id).await
    }

    fn stream_permit(&self) -> Result<OwnedSemaphorePermit> {
        let limit = || self.tenant.settings.load().config.limits.streams;
        let full =
            |_| Error::Limit(format!("{} streams are open, which is limits.streams", limit()));
        self.streams.clone().try_acquire_owned().map_err(full)
    }
}
