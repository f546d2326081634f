//! The entry point, and the calls that need only a session's id.

use stillme_proto::v1::{self, session_service_client::SessionServiceClient};

use crate::delivery::Delivery;
use crate::replicas::Replicas;
use crate::{
    ChallengeOutcome, ConnectOptions, Connection, Decision, Directives, Result, Session,
    SessionOptions, Settings, retry,
};
use futures_util::future::select_ok;
use std::sync::Arc;

pub(crate) type Rpc = SessionServiceClient<Connection>;

/// A connection to a server, or to its replicas. Clones are cheap, and share the streams of events.
///
/// Every call is repeated while the server is unavailable, for at most [`Settings::timeout`].
#[derive(Clone, Debug)]
pub struct Client {
    replicas: Arc<Replicas>,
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
        let connections = vec![(options.url.clone(), options.connect().await?)];
        Ok(Self { replicas: Replicas::new(connections).into(), settings })
    }

    /// Connects to servers that share one database, of which one must be up. Each session stays on
    /// one of them, chosen by its id, and moves while that one does not answer.
    pub async fn connect_to_replicas(
        replicas: &[ConnectOptions],
        settings: Settings,
    ) -> Result<Self> {
        settings.check()?;
        if replicas.is_empty() {
            return Err(crate::Error::Invalid("no replica was given".into()));
        }
        let connections =
            replicas.iter().map(|options| Ok((options.url.clone(), options.connect_lazily()?)));
        let connections = connections.collect::<Result<_>>()?;
        select_ok(replicas.iter().map(|options| Box::pin(options.connect()))).await?;
        Ok(Self { replicas: Replicas::new(connections).into(), settings })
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
        Decision::from_field(self.call(session_id, &request, call).await?.decision)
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
        Decision::from_field(self.call(session_id, &request, call).await?.decision)
    }

    /// A short-lived token with which a page's collector may write to this open session.
    pub async fn browser_token(&self, session_id: &str) -> Result<String> {
        let request = v1::CreateBrowserTokenRequest { session_id: session_id.to_owned() };
        let call = |mut rpc: Rpc, request| async move { rpc.create_browser_token(request).await };
        Ok(self.call(session_id, &request, call).await?.token)
    }

    /// Terminates any session for good.
    pub async fn terminate(&self, session_id: &str) -> Result<Decision> {
        let request = v1::TerminateSessionRequest { session_id: session_id.to_owned() };
        let call = |mut rpc: Rpc, request| async move { rpc.terminate_session(request).await };
        Decision::from_field(self.call(session_id, &request, call).await?.decision)
    }

    pub(crate) async fn open_session(
        &self,
        request: &v1::OpenSessionRequest,
    ) -> Result<v1::OpenSessionResponse> {
        self.call(&request.session_id, request, |mut rpc, request| async move {
            rpc.open_session(request).await
        })
        .await
    }

    pub(crate) async fn close_session(&self, session_id: &str) -> Result<()> {
        let request = v1::CloseSessionRequest { session_id: session_id.to_owned() };
        let call = |mut rpc: Rpc, request| async move { rpc.close_session(request).await };
        self.call(session_id, &request, call).await.map(drop)
    }

    pub(crate) async fn call<Q: Clone, A, F>(
        &self,
        session_id: &str,
        request: &Q,
        method: impl Fn(Rpc, Q) -> F,
    ) -> Result<A>
    where
        F: Future<Output = tonic::Result<tonic::Response<A>>>,
    {
        let method = &method;
        let attempt = |left| {
            self.replicas.attempt(session_id, move |replica| {
                retry::once(left, method(replica.rpc.clone(), request.clone()))
            })
        };
        retry::call(self.settings.timeout, attempt).await
    }

    /// Sends a batch once.
    pub(crate) async fn exchange(&self, batch: &v1::EventBatch) -> Result<v1::BatchResult> {
        self.replicas
            .attempt(&batch.session_id, |replica| async move {
                replica.link.exchange(batch.clone()).await
            })
            .await
    }
}
