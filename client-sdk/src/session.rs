//! One user's open session.

use std::{slice, sync::Arc};

use stillme_events::{AppEvent, Events, Keystroke, PointerEvent};
use tokio::sync::broadcast::{self, error::RecvError};
use tokio::task::AbortHandle;
use tokio::time::{Instant, timeout};

use crate::delivery::Delivery;
use crate::retry::no_answer;
use crate::{ChallengeOutcome, Counts, Decision, Result};

/// An open session. Share it between tasks or threads in an `Arc`.
///
/// Dropping it discards unsent events and leaves the server's session to expire;
/// [`close`](Self::close) does neither.
#[derive(Debug)]
pub struct Session {
    delivery: Arc<Delivery>,
    task: AbortHandle,
}

impl Session {
    pub(crate) fn spawn(delivery: Delivery) -> Self {
        let delivery = Arc::new(delivery);
        let task = tokio::spawn(delivery.clone().run()).abort_handle();
        Self { delivery, task }
    }

    /// The id by which the server knows the session.
    pub fn id(&self) -> &str {
        &self.delivery.opening.session_id
    }

    /// Queues events without blocking. A full buffer drops its oldest: see [`Counts::dropped`].
    pub fn push(&self, events: Events<'_>) {
        if self.delivery.buffer.lock().push(events, Instant::now()) {
            self.delivery.wake.notify_one();
        }
    }

    /// Queues one pointer event, like [`push`](Self::push).
    pub fn push_pointer(&self, event: PointerEvent) {
        self.push(Events { pointer: &[event], ..Events::default() });
    }

    /// Queues one keystroke, like [`push`](Self::push).
    pub fn push_key(&self, key: Keystroke) {
        self.push(Events { keys: &[key], ..Events::default() });
    }

    /// Queues one application event, like [`push`](Self::push).
    pub fn push_app(&self, event: &AppEvent) {
        self.push(Events { app: slice::from_ref(event), ..Events::default() });
    }

    /// What became of the events pushed so far.
    pub fn counts(&self) -> Counts {
        self.delivery.buffer.lock().counts()
    }

    /// The latest decision received, and then each one that differs from the one before.
    pub fn decisions(&self) -> Decisions {
        let news = self.delivery.news.lock();
        Decisions { first: Some(news.latest.clone()), feed: news.feed.subscribe() }
    }

    /// The latest decision received. It is as old as the last answered batch.
    pub fn latest_decision(&self) -> Decision {
        self.delivery.news.lock().latest.clone()
    }

    /// Asks the server for the present decision. Do so before a sensitive action.
    pub async fn decision(&self) -> Result<Decision> {
        self.delivery.reopening(|| self.delivery.client.decision(self.id())).await
    }

    /// Sends what is queued, and returns the decision after it.
    ///
    /// Fails if a batch was refused since the last flush, or if none is answered for
    /// [`Settings::timeout`](crate::Settings::timeout). Unanswered events stay queued.
    pub async fn flush(&self) -> Result<Decision> {
        let Delivery { client, buffer, wake, progress, news, .. } = &*self.delivery;
        let last = buffer.lock().seal();
        wake.notify_one();
        loop {
            let settled_one = progress.notified();
            if buffer.lock().is_settled(last) {
                let mut news = news.lock();
                return news.refusal.take().map_or_else(|| Ok(news.latest.clone()), Err);
            }
            let patience = client.settings.timeout;
            timeout(patience, settled_one).await.map_err(|_| no_answer(patience))?;
        }
    }

    /// Reports how a challenge ended, and returns the decision after it.
    pub async fn report_challenge(
        &self,
        challenge_id: &str,
        outcome: ChallengeOutcome,
    ) -> Result<Decision> {
        let report = || self.delivery.client.report_challenge(self.id(), challenge_id, outcome);
        let decision = self.delivery.reopening(report).await?;
        let mut news = self.delivery.news.lock();
        news.publish(decision.clone());
        news.reported = Some(challenge_id.to_owned());
        Ok(decision)
    }

    /// Terminates the session for good.
    pub async fn terminate(&self) -> Result<Decision> {
        let decision =
            self.delivery.reopening(|| self.delivery.client.terminate(self.id())).await?;
        self.delivery.news.lock().publish(decision.clone());
        Ok(decision)
    }

    /// Flushes, frees the session on the server even if that fails, and returns the last decision.
    pub async fn close(self) -> Result<Decision> {
        let flushed = self.flush().await;
        self.task.abort();
        let closed = self.delivery.client.close_session(self.id()).await;
        flushed.and_then(|decision| closed.map(|()| decision))
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// A session's decisions, from [`Session::decisions`].
#[derive(Debug)]
pub struct Decisions {
    first: Option<Decision>,
    feed: broadcast::Receiver<Result<Decision>>,
}

impl Decisions {
    /// The next decision, an error for a refused batch, or `None` once the session is gone.
    ///
    /// A reader more than 16 behind skips the oldest. It is safe to use in `select!`.
    pub async fn next(&mut self) -> Option<Result<Decision>> {
        if let Some(first) = self.first.take() {
            return Some(Ok(first));
        }
        loop {
            match self.feed.recv().await {
                Ok(item) => return Some(item),
                Err(RecvError::Lagged(_)) => {}
                Err(RecvError::Closed) => return None,
            }
        }
    }
}
