//! Answers a stream of batches.
//!
//! Batches are judged as the reply stream is polled, so there is no task or queue in between, and a
//! client that stops reading stops being read.

use super::batch;
use crate::error::{Error, Result};
use crate::{sessions::Ingested, tenant::Tenant};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use futures_util::stream::{FuturesOrdered, Stream, StreamExt};
use std::collections::{HashMap, VecDeque};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use stillme_proto::v1::{self, StreamEventsResponse, stream_events_response::Outcome};
use tokio::sync::OwnedSemaphorePermit;

use tonic::{Status, Streaming};

/// Replies that may wait for commits before the stream is no longer read.
const MOST_HELD: usize = 4096;
/// Events judged before other streams get their turn: a fraction of a millisecond.
const EVENTS_IN_A_TURN: usize = 4096;
/// Batches that are read together, so that one's session is fetched from memory while another's is
/// judged.
const GROUP: usize = 16;

pub(crate) struct Replies {
    tenant: Arc<Tenant>,
    /// `None` once nothing more will be read.
    batches: Option<Streaming<v1::StreamEventsRequest>>,
    /// What the stream ends with, after the held replies.
    failure: Option<Status>,
    ready: VecDeque<StreamEventsResponse>,
    /// Replies that wait for a commit, or behind one of their own session that does.
    held: FuturesOrdered<BoxFuture<'static, StreamEventsResponse>>,
    held_by_session: HashMap<String, usize>,
    events_in_turn: usize,
    /// Resolves when the caller's key is revoked or the server drains.
    ended: BoxFuture<'static, Error>,
    _permit: OwnedSemaphorePermit,
}

impl Replies {
    pub(super) fn new(
        tenant: Arc<Tenant>,
        batches: Streaming<v1::StreamEventsRequest>,
        ended: BoxFuture<'static, Error>,
        permit: OwnedSemaphorePermit,
    ) -> Self {
        Self {
            ended,
            tenant,
            batches: Some(batches),
            failure: None,
            ready: VecDeque::new(),
            held: FuturesOrdered::new(),
            held_by_session: HashMap::new(),
            events_in_turn: 0,
            _permit: permit,
        }
    }

    /// Answers a group of the batches that have arrived. Pending if there is none.
    fn answer_group(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let mut group = Vec::new();
        while let Some(batches) = &mut self.batches
            && group.len() < GROUP
            && self.events_in_turn < EVENTS_IN_A_TURN
        {
            match batches.poll_next_unpin(cx) {
                Poll::Ready(Some(Ok(request))) => {
                    let batch = request.batch.unwrap_or_default();
                    self.tenant.sessions.prefetch(&batch.session_id);
                    self.events_in_turn +=
                        batch.events.as_ref().map_or(0, v1::Events::count).max(1);
                    group.reserve_exact(GROUP - group.len());
                    group.push(batch);
                }
                Poll::Ready(end) => self.end(end.and_then(std::result::Result::err)),
                Poll::Pending if group.is_empty() => return Poll::Pending,
                Poll::Pending => break,
            }
        }
        let mut group = group.into_iter();
        while let Some(batch) = group.next() {
            if let Some(next) = group.as_slice().first() {
                self.tenant.sessions.prefetch_parts(&next.session_id);
            }
            self.answer(batch);
        }
        Poll::Ready(())
    }

    fn answer(&mut self, mut batch: v1::EventBatch) {
        let (result, commit) = match batch::take(&self.tenant, &mut batch) {
            Ok((session, ingested)) => {
                let commit = ingested.answer.unsettled.then(|| session.settle(&self.tenant));
                (Ok(ingested), commit)
            }
            Err(error) => (Err(error), None),
        };
        if commit.is_none()
            && (self.held.is_empty() || !self.held_by_session.contains_key(&batch.session_id))
        {
            return self.ready.push_back(reply(batch, result));
        }
        *self.held_by_session.entry(batch.session_id.clone()).or_default() += 1;
        self.held.push_back(Box::pin(async move {
            let instead = match commit {
                Some(commit) => commit.await,
                None => Ok(None),
            };
            reply(
                batch,
                instead.and_then(|instead| {
                    result.map(|ingested| Ingested {
                        answer: instead.unwrap_or(ingested.answer),
                        ..ingested
                    })
                }),
            )
        }));
    }

    fn release(&mut self, cx: &mut Context<'_>) -> Option<StreamEventsResponse> {
        if self.held.is_empty() {
            return None;
        }
        let Poll::Ready(Some(reply)) = self.held.poll_next_unpin(cx) else { return None };
        match self.held_by_session.get_mut(&reply.session_id) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(self.held_by_session.remove(&reply.session_id)),
        }
        Some(reply)
    }

    fn end(&mut self, failure: Option<Status>) {
        (self.batches, self.failure) = (None, failure);
    }
}

impl Stream for Replies {
    type Item = std::result::Result<StreamEventsResponse, Status>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let this = &mut *self;
        loop {
            if let Some(reply) = this.ready.pop_front().or_else(|| this.release(cx)) {
                return Poll::Ready(Some(Ok(reply)));
            }
            let answered = match this.batches {
                None if this.held.is_empty() => return Poll::Ready(this.failure.take().map(Err)),
                None => return Poll::Pending,
                Some(_) if this.held.len() >= MOST_HELD => return Poll::Pending,
                Some(_) if this.events_in_turn >= EVENTS_IN_A_TURN => {
                    cx.waker().wake_by_ref();
                    Poll::Pending
                }
                Some(_) => this.answer_group(cx),
            };
            if answered.is_pending() {
                this.events_in_turn = 0;
                let reason = ready!(this.ended.poll_unpin(cx));
                this.end(Some(reason.into()));
            }
        }
    }
}

fn reply(batch: v1::EventBatch, result: Result<Ingested>) -> StreamEventsResponse {
    let outcome = result.map_or_else(
        |error| {
            Outcome::Error(v1::BatchError {
                code: error.class().0.into(),
                message: error.to_string(),
            })
        },
        |ingested| Outcome::Result(ingested.into()),
    );
    let v1::EventBatch { session_id, collector_id, sequence, .. } = batch;
    StreamEventsResponse { session_id, collector_id, sequence, outcome: Some(outcome) }
}
