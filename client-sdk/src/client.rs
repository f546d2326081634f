//! The entry point, and the calls that need only a session's id.

use stillme_proto::v1::{self, session_service_client::SessionServiceClient};

use crate::delivery::Delivery;
use crate::link::Link;
use crate::{
    ChallengeOutcome, ConnectOptions, Connection, Decision, Directives, Result, Session,
    SessionOptions, Settings, retry,
};

pub(crate) type Rpc = SessionServiceClient<Connection>;

/// A connection to one server. Clones are cheap, and share it and its stream of events.
///
/// Every call is repeated while the server is unavailable, for at most [`Settings::timeout`].
#[derive(Clone, Debug)]
pub struct Client {
    rpc: Rpc,
    pub(crate) link: Link,
    pub(crate) settings: Settings,
}

impl Client {
    /// Connects with the default options and settings. The key is checked by the first call.
    pub async fn connect(url: &str, api_key: &str) -> Result<Self> {
        Self::connect_with(&ConnectOptions::new(url, api_key), Settings::default()).await
    }

    /// Connects with a private CA or other settings.
    pub async fn connect_with(options: &ConnectOptions, settings: Settings) -> Result<Self> {
        settings.check()?;
        let rpc = Rpc::new(options.connect().await?);
        Ok(Self { link: Link::spawn(rpc.clone()), rpc, settings })
    }

    /// Opens a session. It can start challenged: see [`Session::latest_decision`].
    pub async fn open(&self, options: SessionOptions) -> Result<Session> {
        Ok(Session::spawn(Delivery::open(self.clone(), options).await?))
    }

    /// Every standing challenge and termination, then each change; of one user or of all.
    pub async fn watch_directives(&self, user_id: Option<&str>) -> Result<Directives> {
        Directives::start(self.clone(), user_id.unwrap_or_default().to_owned()).await
    }

    /// The present decision of any session.
    pub async fn decision(&self, session_id: &str) -> Result<Decision> {
        let request = v1::GetDecisionRequest { session_id: session_id.to_owned() };
        let call = |mut rpc: Rpc, request| async move { rpc.get_decision(request).await };
        Decision::from_field(self.call(&request, call).await?.decision)
    }

    /// Reports how any session's challenge ended, and returns the decision after it.
    pub async fn report_challenge(
        &self,
        session_id: &str,
        challenge_id: &str,
        outcome: ChallengeOutcome,
    ) -> Result<Decision> {
        let request = outcome.request(session_id, challenge_id);
        let call = |mut rpc: Rpc, request| async move { rpc.report_challenge(request).await };
        Decision::from_field(self.call(&request, call).await?.decision)
    }

    /// Terminates any session for good.
    pub async fn terminate(&self, session_id: &str) -> Result<Decision> {
        let request = v1::TerminateSessionRequest { session_id: session_id.to_owned() };
        let call = |mut rpc: Rpc, request| async move { rpc.terminate_session(request).await };
        Decision::from_field(self.call(&request, call).await?.decision)
    }

    pub(crate) async fn open_session(
        &self,
        request: &v1::OpenSessionRequest,
    ) -> Result<v1::OpenSessionResponse> {
        self.call(request, |mut rpc, request| async move { rpc.open_session(request).await }).await
    }

    pub(crate) async fn close_session(&self, session_id: &str) -> Result<()> {
        let request = v1::CloseSessionRequest { session_id: session_id.to_owned() };
        let call = |mut rpc: Rpc, request| async move { rpc.close_session(request).await };
        self.call(&request, call).await.map(drop)
    }

    pub(crate) async fn call<Q: Clone, A, F>(
        &self,
        request: &Q,
        method: impl Fn(Rpc, Q) -> F,
    ) -> Result<A>
    where
        F: Future<Output = tonic::Result<tonic::Response<A>>>,
    {
        retry::call(self.settings.timeout, || method(self.rpc.clone(), request.clone())).await
    }
}
