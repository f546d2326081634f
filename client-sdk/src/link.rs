//! The one stream that a client's sessions share.

use std::{collections::HashMap, time::Duration};

use stillme_proto::v1::{self, stream_events_response::Outcome};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::Status;

use crate::client::Rpc;
use crate::retry::{Backoff, no_answer};
use crate::{Error, Result};

/// Keepalive finds a dead connection. This finds a live one whose stream is stuck.
const SILENCE: Duration = Duration::from_secs(30);

type Reply = oneshot::Sender<Result<v1::BatchResult>>;

/// A handle to the task that runs the stream. The task ends with the last handle.
///
/// Its queues need no bound of their own, since a session has one batch under way at most.
#[derive(Clone, Debug)]
pub(crate) struct Link(mpsc::UnboundedSender<(v1::EventBatch, Reply)>);

impl Link {
    pub fn spawn(rpc: Rpc) -> Self {
        let (sender, requests) = mpsc::unbounded_channel();
        tokio::spawn(
            Task { rpc, requests, waiting: HashMap::new(), backoff: Backoff::new() }.run(),
        );
        Self(sender)
    }

    /// Sends a batch once, and waits for its answer or for the stream to break.
    pub async fn exchange(&self, batch: v1::EventBatch) -> Result<v1::BatchResult> {
        let stopped = || Error::Invalid("the client's runtime has shut down".into());
        let (reply, answer) = oneshot::channel();
        self.0.send((batch, reply)).map_err(|_| stopped())?;
        answer.await.map_err(|_| stopped())?
    }
}

struct Task {
    rpc: Rpc,
    requests: mpsc::UnboundedReceiver<(v1::EventBatch, Reply)>,
    /// By collector and sequence number.
    waiting: HashMap<(u64, u64), Reply>,
    backoff: Backoff,
}

impl Task {
    async fn run(mut self) {
        while let Some(first) = self.requests.recv().await {
            let Err(error) = self.stream(first).await else { return };
            tracing::debug!(%error, "the event stream broke");
            // Queued batches fail too, or those of dropped sessions would pile up in an outage.
            let queued = std::iter::from_fn(|| self.requests.try_recv().ok());
            let waiting = self.waiting.drain().map(|(_, reply)| reply);
            for reply in waiting.chain(queued.map(|(_, reply)| reply)) {
                reply.send(Err(error.clone())).ok();
            }
            sleep(self.backoff.next_pause()).await;
        }
    }

    /// Runs one stream until it breaks, or until the client is gone.
    async fn stream(&mut self, first: (v1::EventBatch, Reply)) -> Result<()> {
        let (outgoing, batches) = mpsc::unbounded_channel();
        self.send(first, &outgoing);
        let opening = self.rpc.stream_events(UnboundedReceiverStream::new(batches));
        let opened = timeout(SILENCE, opening).await.map_err(|_| no_answer(SILENCE))?;
        let mut answers = opened?.into_inner();
        let mut heard = Instant::now();
        loop {
            tokio::select! {
                // Answers go first: h2 ends a connection that leaves many small frames unread.
                biased;
                answer = answers.message() => {
                    let ended = || Error::Unavailable("it ended the stream".into());
                    self.pass_on(answer?.ok_or_else(ended)?);
                    (heard, self.backoff) = (Instant::now(), Backoff::new());
                }
                request = self.requests.recv() => {
                    let Some(request) = request else { return Ok(()) };
                    if self.waiting.is_empty() {
                        heard = Instant::now();
                    }
                    self.send(request, &outgoing);
                }
                () = sleep_until(heard + SILENCE), if !self.waiting.is_empty() => {
                    return Err(no_answer(SILENCE));
                }
            }
        }
    }

    fn send(
        &mut self,
        (batch, reply): (v1::EventBatch, Reply),
        outgoing: &mpsc::UnboundedSender<v1::StreamEventsRequest>,
    ) {
        self.waiting.insert((batch.collector_id, batch.sequence), reply);
        // If the stream has broken, its answers say why.
        outgoing.send(v1::StreamEventsRequest { batch: Some(batch) }).ok();
    }

    fn pass_on(&mut self, answer: v1::StreamEventsResponse) {
        let Some(reply) = self.waiting.remove(&(answer.collector_id, answer.sequence)) else {
            return;
        };
        let outcome = match answer.outcome {
            Some(Outcome::Result(result)) => Ok(result),
            Some(Outcome::Error(error)) => {
                Err(Status::new(error.code.into(), error.message).into())
            }
            None => Err(Error::Unreadable("has no outcome")),
        };
        reply.send(outcome).ok();
    }
}
