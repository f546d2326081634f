//! Waits between attempts.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use tokio::time::{Instant, sleep, timeout};

use crate::{Error, Result};

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// Pauses that double. Each is stretched by up to as much again, at random, so that clients do not
/// all return to a restarted server at once.
pub(crate) struct Backoff(ExponentialBackoff);

impl Backoff {
    pub fn new() -> Self {
        let pauses = ExponentialBuilder::new()
            .with_min_delay(FIRST_PAUSE)
            .with_max_delay(LONGEST_PAUSE)
            .with_jitter()
            .without_max_times();
        Self(pauses.build())
    }

    pub fn next_pause(&mut self) -> Duration {
        self.0.next().unwrap_or(LONGEST_PAUSE)
    }
}

/// Repeats a call while the server is unavailable, for at most `timeout` in all. Each attempt is told
/// how long is left.
pub(crate) async fn call<T, F>(timeout: Duration, attempt: impl Fn(Duration) -> F) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    let deadline = Instant::now() + timeout;
    let mut backoff = Backoff::new();
    loop {
        let error = match attempt(deadline - Instant::now()).await {
            Ok(answer) => return Ok(answer),
            Err(error) => error,
        };
        let pause = backoff.next_pause();
        if !error.is_passing() || Instant::now() + pause >= deadline {
            return Err(error);
        }
        sleep(pause).await;
    }
}

pub(crate) async fn once<T>(
    patience: Duration,
    call: impl Future<Output = tonic::Result<tonic::Response<T>>>,
) -> Result<T> {
    Ok(timeout(patience, call).await.map_err(|_| no_answer(patience))??.into_inner())
}

pub(crate) fn no_answer(waited: Duration) -> Error {
    Error::Unavailable(format!("no answer for {waited:?}"))
}
