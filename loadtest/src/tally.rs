//! Counts what became of the batches.

use stillme_proto::v1::{Directive, stream_events_response::Outcome};

use crate::crowd::BATCH_EVENTS;
use crate::streams::Arrival;

#[derive(Debug, Default)]
pub struct Tally {
    pub unanswered: u64,
    /// Batches that the server counted.
    pub taken: u64,
    pub chunks_scored: u64,
    /// Batches that were refused, unsent or never answered, and streams that broke.
    pub errors: u64,
    pub first_error: Option<String>,
}

/// A batch that the server counted.
#[derive(Debug, PartialEq, Eq)]
pub struct Taken {
    pub session: usize,
    pub sequence: u64,
    pub is_allowed: bool,
}

impl Tally {
    pub fn count(&mut self, arrival: Arrival) -> Option<Taken> {
        self.unanswered = self.unanswered.saturating_sub(arrival.is_ok().into());
        let problem = match arrival {
            Ok(answer) => match answer.outcome {
                Some(Outcome::Result(result)) if !result.repeated => {
                    self.taken += 1;
                    self.chunks_scored += u64::from(result.chunks_scored);
                    let directive = result.decision.map(|decision| decision.directive());
                    return Some(Taken {
                        session: answer.collector_id as usize,
                        sequence: answer.sequence,
                        is_allowed: directive == Some(Directive::Allow),
                    });
                }
                Some(Outcome::Error(error)) => error.message,
                _ => "a batch was answered but not counted".into(),
            },
            Err(status) => format!("a stream broke: {}", status.message()),
        };
        self.fail(1, || problem);
        None
    }

    pub fn fail(&mut self, batches: u64, problem: impl FnOnce() -> String) {
        if batches > 0 {
            self.errors += batches;
            self.first_error.get_or_insert_with(problem);
        }
    }

    /// Stops waiting for what is unanswered.
    pub fn give_up(&mut self) {
        let unanswered = std::mem::take(&mut self.unanswered);
        self.fail(unanswered, || "the server did not answer".into());
    }

    /// Ends a warm-up. Its errors still count.
    pub fn start_measuring(&mut self) {
        (self.taken, self.chunks_scored) = (0, 0);
    }

    pub fn events(&self) -> u64 {
        self.taken * BATCH_EVENTS as u64
    }

    pub fn ns_per_event(&self, cpu_seconds: Option<f64>) -> Option<f64> {
        cpu_seconds.map(|seconds| seconds * 1e9 / self.events() as f64)
    }
}

#[cfg(test)]
mod tests {
    use stillme_proto::v1::{BatchError, BatchResult, StreamEventsResponse};

    use super::*;

    #[test]
    fn whatever_the_server_did_not_count_is_an_error() {
        let answer =
            |outcome| Ok(StreamEventsResponse { outcome: Some(outcome), ..Default::default() });
        let result = |repeated| BatchResult { repeated, chunks_scored: 1, ..Default::default() };
        let mut tally = Tally { unanswered: 5, ..Tally::default() };
        assert!(tally.count(answer(Outcome::Result(result(false)))).is_some());
        for arrival in [
            answer(Outcome::Error(BatchError { code: 8, message: "too fast".into() })),
            answer(Outcome::Result(result(true))),
            Err(tonic::Status::unavailable("gone")),
        ] {
            assert_eq!(tally.count(arrival), None);
        }
        tally.give_up();
        assert_eq!((tally.events(), tally.chunks_scored, tally.errors), (30, 1, 5));
        assert_eq!(tally.first_error.as_deref(), Some("too fast"));
    }
}
