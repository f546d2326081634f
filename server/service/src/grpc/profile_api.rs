//! `stillme.v1.ProfileService`.

use super::{Api, Reply};
use crate::error::{Error, Result, check_name};
use crate::{profiles::Enrolment, tenant::Tenant};
use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};
use hex::FromHex;
use std::{sync::Arc, time::Duration};
use stillme_proto::v1::{self, enroll_response::Update, profile_service_server::ProfileService};
use stillme_store::UserKey;
use tokio::sync::watch;
use tokio_stream::wrappers::WatchStream;
use tonic::{Request, Response, Status, Streaming};
use tracing::Instrument;

/// A sender that goes quiet for this long gives up its place among the enrolments.
const ENROLMENT_SILENCE: Duration = Duration::from_secs(120);
const PROGRESS_INTERVAL: Duration = Duration::from_millis(50);

#[tonic::async_trait]
impl ProfileService for Api {
    type EnrollStream = BoxStream<'static, std::result::Result<v1::EnrollResponse, Status>>;

    async fn enroll(
        &self,
        request: Request<Streaming<v1::EnrollRequest>>,
    ) -> Reply<Self::EnrollStream> {
        let (progress, shares) = watch::channel(0.0);
        let task = tokio::spawn(
            enrol(self.tenant.clone(), request.into_inner(), progress).in_current_span(),
        );
        let shares =
            tokio_stream::StreamExt::throttle(WatchStream::from_changes(shares), PROGRESS_INTERVAL);
        let statuses = stream::once(async move {
            let statuses = task.await.map_err(Error::from)??;
            Ok::<_, Status>(stream::iter(statuses).map(|status| Ok(Update::Status(status))))
        });
        let updates = shares.map(|share| Ok(Update::Progress(share))).chain(statuses.try_flatten());
        Ok(Response::new(
            updates.map_ok(|update| v1::EnrollResponse { update: Some(update) }).boxed(),
        ))
    }

    async fn get_profile(
        &self,
        request: Request<v1::GetProfileRequest>,
    ) -> Reply<v1::GetProfileResponse> {
        let user = request.into_inner().user_id;
        check_name("user_id", &user)?;
        Ok(Response::new(v1::GetProfileResponse { status: Some(self.tenant.status(&user).await?) }))
    }

    async fn list_profiles(
        &self,
        request: Request<v1::ListProfilesRequest>,
    ) -> Reply<v1::ListProfilesResponse> {
        let v1::ListProfilesRequest { page_size, page_token } = request.into_inner();
        let after = (!page_token.is_empty())
            .then(|| FromHex::from_hex(&page_token).map(UserKey))
            .transpose();
        let after =
            after.map_err(|_| Error::Invalid("page_token is not from an earlier page".into()))?;
        let size = if page_size == 0 { 100 } else { page_size.min(1000) };
        let (statuses, next) = self.tenant.statuses(after, size as usize).await?;
        let next_page_token = next.map(|key| hex::encode(key.0)).unwrap_or_default();
        Ok(Response::new(v1::ListProfilesResponse { statuses, next_page_token }))
    }

    async fn retrain_profile(
        &self,
        request: Request<v1::RetrainProfileRequest>,
    ) -> Reply<v1::RetrainProfileResponse> {
        let status =
            self.change_user("retrain", request.into_inner().user_id, |tenant, user| async move {
                tenant.retrain(&user).await
            });
        Ok(Response::new(v1::RetrainProfileResponse { status: Some(status.await?) }))
    }

    async fn reset_profile(
        &self,
        request: Request<v1::ResetProfileRequest>,
    ) -> Reply<v1::ResetProfileResponse> {
        let status =
            self.change_user("reset", request.into_inner().user_id, |tenant, user| async move {
                tenant.reset(&user).await
            });
        Ok(Response::new(v1::ResetProfileResponse { status: Some(status.await?) }))
    }

    async fn roll_back_profile(
        &self,
        request: Request<v1::RollBackProfileRequest>,
    ) -> Reply<v1::RollBackProfileResponse> {
        let v1::RollBackProfileRequest { user_id, version } = request.into_inner();
        let status = self.change_user("roll back", user_id, |tenant, user| async move {
            tenant.roll_back(&user, version).await
        });
        Ok(Response::new(v1::RollBackProfileResponse { status: Some(status.await?) }))
    }

    async fn erase_user(
        &self,
        request: Request<v1::EraseUserRequest>,
    ) -> Reply<v1::EraseUserResponse> {
        let existed =
            self.change_user("erase", request.into_inner().user_id, |tenant, user| async move {
                tenant.erase(&user).await
            });
        Ok(Response::new(v1::EraseUserResponse { existed: existed.await? }))
    }
}

impl Api {
    /// Runs on its own task, so that a caller who hangs up cannot leave a change half made.
    async fn change_user<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
        &self,
        action: &'static str,
        user: String,
        change: impl FnOnce(Arc<Tenant>, String) -> F,
    ) -> Result<T> {
        check_name("user_id", &user)?;
        let key = self.tenant.store.user_key(&user).short();
        let done = tokio::spawn(change(self.tenant.clone(), user).in_current_span()).await??;
        tracing::info!(action, user = %format_args!("{key:016x}"), "changed a profile");
        Ok(done)
    }
}

async fn enrol(
    tenant: Arc<Tenant>,
    mut pieces: Streaming<v1::EnrollRequest>,
    progress: watch::Sender<f32>,
) -> std::result::Result<Vec<v1::ProfileStatus>, Status> {
    let mut next = async || {
        let piece = tokio::time::timeout(ENROLMENT_SILENCE, pieces.message()).await;
        let piece = piece
            .map_err(|_| Status::deadline_exceeded("no recording arrived for two minutes"))??;
        // tonic shows a cancelled stream as one that ended, so the end alone proves nothing.
        piece.ok_or_else(|| {
            Status::invalid_argument("the stream ended without `commit`; nothing was stored")
        })
    };
    let mut piece = next().await?;
    let mut enrolment = Enrolment::begin(&tenant, &piece.model)?;
    while !piece.commit {
        enrolment.add(piece).await?;
        piece = next().await?;
    }
    if piece.events.is_some() {
        enrolment.add(piece).await?;
    }
    Ok(enrolment.finish(progress).await?)
}
