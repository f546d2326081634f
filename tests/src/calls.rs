//! Short forms of the raw gRPC calls.

use crate::{pointer, user};
use stillme_client::Connection;
use stillme_events::{Events, Recording};
use stillme_proto::v1::admin_service_client::AdminServiceClient;
use stillme_proto::v1::profile_service_client::ProfileServiceClient;
use stillme_proto::v1::session_service_client::SessionServiceClient;
use stillme_proto::v1::{
    self, Authentication, ChallengeOutcome, Decision, enroll_response::Update,
};
use tonic::Status;

const ENROLMENT_EVENTS: usize = 6_000;
const BATCH_EVENTS: usize = 100;

#[derive(Clone)]
pub struct Calls(pub Connection);

impl Calls {
    pub fn sessions(&self) -> SessionServiceClient<Connection> {
        SessionServiceClient::new(self.0.clone())
    }

    pub fn profiles(&self) -> ProfileServiceClient<Connection> {
        ProfileServiceClient::new(self.0.clone())
    }

    pub fn admin(&self) -> AdminServiceClient<Connection> {
        AdminServiceClient::new(self.0.clone())
    }

    pub async fn terminate(&self, session_id: &str) -> Result<(), Status> {
        self.sessions()
            .terminate_session(v1::TerminateSessionRequest { session_id: session_id.into() })
            .await
            .map(drop)
    }

    pub async fn erase(&self, user_id: &str) -> Result<bool, Status> {
        Ok(self
            .profiles()
            .erase_user(v1::EraseUserRequest { user_id: user_id.into() })
            .await?
            .into_inner()
            .existed)
    }

    /// Enrols the simulated people with seeds below `count`, with the default model.
    pub async fn enrol_people(&self, count: u64) {
        let recordings =
            (0..count).map(|person| (user(person), pointer(person, 0, ENROLMENT_EVENTS)));
        let statuses = self.enrol(v1::EnrollRequest::default(), recordings).await.unwrap();
        assert!(statuses.iter().all(|status| status.sources[0].ready), "{statuses:?}");
    }

    pub async fn enrol(
        &self,
        template: v1::EnrollRequest,
        recordings: impl IntoIterator<Item = (String, Recording)>,
    ) -> Result<Vec<v1::ProfileStatus>, Status> {
        let mut pieces = Vec::new();
        for (recording, (user_id, whole)) in (0..).zip(recordings) {
            pieces.extend(whole.events().batches(2000).map(|events| v1::EnrollRequest {
                user_id: user_id.clone(),
                recording,
                events: Some(v1::Events::encode_from(events)),
                ..template.clone()
            }));
        }
        pieces.push(v1::EnrollRequest { commit: true, ..template });
        let mut updates = self.profiles().enroll(tokio_stream::iter(pieces)).await?.into_inner();
        let mut statuses = Vec::new();
        while let Some(response) = updates.message().await? {
            if let Some(Update::Status(status)) = response.update {
                statuses.push(status);
            }
        }
        Ok(statuses)
    }

    pub async fn status(&self, user_id: &str) -> v1::ProfileStatus {
        let request = v1::GetProfileRequest { user_id: user_id.into() };
        self.profiles().get_profile(request).await.unwrap().into_inner().status.unwrap()
    }

    /// A session of a simulated person who gave a password.
    pub async fn open(&self, session_id: &str, user_id: &str) -> Feed {
        self.open_as(session_id, user_id, Authentication::SingleFactor).await
    }

    pub async fn open_as(&self, session_id: &str, user_id: &str, how: Authentication) -> Feed {
        let (session_id, user_id, authentication) = (session_id.into(), user_id.into(), how.into());
        let request = v1::OpenSessionRequest {
            session_id,
            user_id,
            authentication,
            simulated: true,
            ..Default::default()
        };
        self.open_with(request).await.unwrap()
    }

    pub async fn open_with(&self, request: v1::OpenSessionRequest) -> Result<Feed, Status> {
        let opened = self.sessions().open_session(request).await?.into_inner();
        Ok(Feed {
            calls: self.clone(),
            id: opened.session_id,
            first: opened.decision.unwrap(),
            sequence: 0,
            device_id: 0,
        })
    }

    pub async fn decision(&self, session_id: &str) -> Result<Decision, Status> {
        let request = v1::GetDecisionRequest { session_id: session_id.into() };
        Ok(self.sessions().get_decision(request).await?.into_inner().decision.unwrap())
    }

    pub async fn submit(&self, batch: v1::EventBatch) -> Result<v1::BatchResult, Status> {
        let request = v1::SubmitEventsRequest { batch: Some(batch) };
        Ok(self.sessions().submit_events(request).await?.into_inner().result.unwrap())
    }

    /// Reports on the challenge in `decision`.
    pub async fn report(
        &self,
        session_id: &str,
        decision: &Decision,
        outcome: ChallengeOutcome,
        how: Authentication,
    ) -> Result<Decision, Status> {
        let request = v1::ReportChallengeRequest {
            session_id: session_id.into(),
            challenge_id: decision.challenge.clone().unwrap().id,
            outcome: outcome.into(),
            authentication: how.into(),
            id_token: String::new(),
        };
        Ok(self.sessions().report_challenge(request).await?.into_inner().decision.unwrap())
    }
}

/// An open session, with its one collector.
pub struct Feed {
    calls: Calls,
    pub id: String,
    /// The decision that the session opened with.
    pub first: Decision,
    pub device_id: u64,
    sequence: u64,
}

impl Feed {
    pub fn batch(&mut self, events: Events<'_>) -> v1::EventBatch {
        self.sequence += 1;
        let (session_id, events) = (self.id.clone(), Some(v1::Events::encode_from(events)));
        v1::EventBatch {
            session_id,
            sequence: self.sequence,
            device_id: self.device_id,
            events,
            ..Default::default()
        }
    }

    /// Sends the whole recording, and returns the last decision.
    pub async fn play(&mut self, recording: &Recording) -> Decision {
        let mut last = self.first.clone();
        for events in recording.events().batches(BATCH_EVENTS) {
            let batch = self.batch(events);
            last = self.calls.submit(batch).await.unwrap().decision.unwrap();
        }
        last
    }

    /// Plays a simulated stranger, who must be challenged.
    pub async fn lose_to_a_stranger(&mut self) -> Decision {
        const STRANGER: u64 = 100;
        let decision = self.play(&pointer(STRANGER, self.sequence + 1, 2000)).await;
        assert_eq!(decision.directive(), v1::Directive::Challenge, "{decision:?}");
        decision
    }

    pub async fn close(self) {
        self.calls
            .sessions()
            .close_session(v1::CloseSessionRequest { session_id: self.id })
            .await
            .unwrap();
    }
}
