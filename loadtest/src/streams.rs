//! Event streams that send batches whose events are already encoded.

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use prost::bytes::Bytes;
use stillme_client::{ConnectOptions, Connection};
use stillme_proto::v1::StreamEventsResponse;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::task::JoinSet;
use tokio::time::{Duration, Instant, timeout, timeout_at};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::codegen::http::uri::PathAndQuery;
use tonic::{Request, Status, Streaming, client::Grpc};
use tonic_prost::ProstCodec;

use crate::tally::Tally;

/// How many streams the sessions share, unless each has its own.
pub const SHARED_STREAMS: usize = 4;
/// How long a server may answer nothing before what it owes counts as errors.
pub const SILENCE: Duration = Duration::from_secs(30);
const STREAMS_ON_A_CONNECTION: usize = 1_000;
/// Enough to keep a server busy while the generator has its turn.
const IN_FLIGHT: u64 = 4_096;
const METHOD: &str = "/stillme.v1.SessionService/StreamEvents";

/// `v1::EventBatch` on the wire, where a nested message and its bytes are the same.
#[derive(Clone, prost::Message)]
pub struct Batch {
    #[prost(bytes = "bytes", tag = "1")]
    pub session_id: Bytes,
    /// The session's index. It travels as the collector's id, which the answer repeats.
    #[prost(uint64, tag = "2")]
    pub session: u64,
    #[prost(uint64, tag = "3")]
    pub sequence: u64,
    #[prost(bytes = "bytes", tag = "4")]
    pub events: Bytes,
}

/// `v1::StreamEventsRequest` on the wire.
#[derive(prost::Message)]
struct Envelope {
    #[prost(message, required, tag = "1")]
    batch: Batch,
}

/// An answer, or why a stream ended.
pub type Arrival = Result<StreamEventsResponse, Status>;

/// Callers bound how much is unanswered, so the queues need no bounds.
pub struct Streams {
    outgoing: Vec<UnboundedSender<Envelope>>,
    arrivals: UnboundedReceiver<Arrival>,
    _readers: JoinSet<()>,
}

impl Streams {
    pub async fn open(address: &ConnectOptions, count: usize) -> Result<Self> {
        let (arrived, arrivals) = mpsc::unbounded_channel();
        let (mut outgoing, mut readers) = (Vec::new(), JoinSet::new());
        while outgoing.len() < count {
            let connection = address.connect().await?;
            let opening = (outgoing.len()..count).take(STREAMS_ON_A_CONNECTION);
            let opened = timeout(SILENCE, try_join_all(opening.map(|_| open(connection.clone()))));
            for (sender, answers) in opened.await?.context("cannot open a stream")? {
                outgoing.push(sender);
                readers.spawn(forward(answers, arrived.clone()));
            }
        }
        Ok(Self { outgoing, arrivals, _readers: readers })
    }

    /// A session always uses the same stream, which keeps its batches in order.
    pub fn send(&self, batch: Batch, tally: &mut Tally) {
        let stream = &self.outgoing[batch.session as usize % self.outgoing.len()];
        match stream.send(Envelope { batch }) {
            Ok(()) => tally.unanswered += 1,
            Err(_) => tally.fail(1, || "a stream has ended".into()),
        }
    }

    /// All that has arrived, once something has. Nothing at the deadline, or if all streams ended.
    pub async fn receive(&mut self, deadline: Instant) -> Vec<Arrival> {
        let mut arrivals = Vec::new();
        timeout_at(deadline, self.arrivals.recv_many(&mut arrivals, usize::MAX)).await.ok();
        arrivals
    }

    /// Sends batches as fast as they are answered, until all are.
    pub async fn exchange(&mut self, batches: impl IntoIterator<Item = Batch>, tally: &mut Tally) {
        let mut batches = batches.into_iter();
        loop {
            while tally.unanswered < IN_FLIGHT
                && let Some(batch) = batches.next()
            {
                self.send(batch, tally);
            }
            if tally.unanswered == 0 {
                return;
            }
            let arrivals = self.receive(Instant::now() + SILENCE).await;
            if arrivals.is_empty() {
                tally.unanswered += batches.count() as u64;
                return tally.give_up();
            }
            for arrival in arrivals {
                tally.count(arrival);
            }
        }
    }
}

async fn open(
    connection: Connection,
) -> Result<(UnboundedSender<Envelope>, Streaming<StreamEventsResponse>)> {
    let (sender, batches) = mpsc::unbounded_channel();
    let request = Request::new(UnboundedReceiverStream::new(batches));
    let mut grpc = Grpc::new(connection);
    grpc.ready().await?;
    let answers = grpc.streaming(request, PathAndQuery::from_static(METHOD), ProstCodec::default());
    Ok((sender, answers.await?.into_inner()))
}

async fn forward(mut answers: Streaming<StreamEventsResponse>, arrived: UnboundedSender<Arrival>) {
    loop {
        let next = answers.message().await.transpose();
        let arrival = next.unwrap_or_else(|| Err(Status::unavailable("the server ended it")));
        let is_last = arrival.is_err();
        if arrived.send(arrival).is_err() || is_last {
            return;
        }
    }
}

#[cfg(test)]
mod tests {
    use prost::Message;
    use stillme_proto::v1;
    use stillme_recordings::simulate::Person;

    use super::*;

    #[test]
    fn a_pre_encoded_batch_is_the_apis_request() {
        let events = v1::Events::encode_from(Person::new(1).session(1, 30).events());
        let encoded = events.encode_to_vec().into();
        let batch = Batch { session_id: "s".into(), session: 7, sequence: 2, events: encoded };
        let expected = v1::EventBatch {
            session_id: "s".into(),
            collector_id: 7,
            sequence: 2,
            events: Some(events),
            ..Default::default()
        };
        let expected = v1::StreamEventsRequest { batch: Some(expected) };
        assert_eq!(Envelope { batch }.encode_to_vec(), expected.encode_to_vec());
    }
}
