//! Opens sessions while the load goes on.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::Result;
use futures_util::{StreamExt, TryStreamExt};
use stillme_client::ConnectOptions;
use stillme_proto::v1::{self, session_service_client::SessionServiceClient};
use tokio::sync::mpsc::{self, UnboundedSender};
use tokio::time::Instant;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tokio_util::task::AbortOnDropHandle;

use crate::setup::CALLS_AT_ONCE;

/// A session waits here at most once at a time, which bounds the queue.
pub struct Lobby {
    waiting: Arc<[AtomicBool]>,
    queue: UnboundedSender<Login>,
    /// Ends with the time at which the last session was opened.
    task: AbortOnDropHandle<tonic::Result<Option<Instant>>>,
}

pub struct Login {
    pub session: usize,
    /// The id to close first.
    pub before: Option<String>,
    pub opening: v1::OpenSessionRequest,
}

impl Lobby {
    pub async fn new(address: &ConnectOptions, sessions: usize) -> Result<Self> {
        let client = SessionServiceClient::new(address.connect().await?);
        let waiting: Arc<[AtomicBool]> = (0..sessions).map(|_| false.into()).collect();
        let (queue, logins) = mpsc::unbounded_channel();
        let shared = waiting.clone();
        let log_in = move |Login { session, before, opening }| {
            let (mut client, waiting) = (client.clone(), shared.clone());
            async move {
                if let Some(session_id) = before {
                    client.close_session(v1::CloseSessionRequest { session_id }).await?;
                }
                client.open_session(opening).await?;
                waiting[session].store(false, Relaxed);
                Ok(())
            }
        };
        let opened =
            UnboundedReceiverStream::new(logins).map(log_in).buffer_unordered(CALLS_AT_ONCE);
        let last = opened.try_fold(None, async |_, ()| Ok(Some(Instant::now())));
        Ok(Self { waiting, queue, task: AbortOnDropHandle::new(tokio::spawn(last)) })
    }

    pub fn is_waiting(&self, session: usize) -> bool {
        self.waiting[session].load(Relaxed)
    }

    pub fn enter(&self, login: Login) {
        self.waiting[login.session].store(true, Relaxed);
        // If the task has failed, `finish` says why.
        self.queue.send(login).ok();
    }

    /// When the last session was opened, once all are.
    pub async fn finish(self) -> Result<Option<Instant>> {
        drop(self.queue);
        Ok(self.task.await??)
    }
}
