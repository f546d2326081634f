//! Notices when the threads that score are overloaded, so that work can be shed in order: training
//! first, then ingest, and never look-ups.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use tokio::runtime::Handle;
use tokio::time::{Instant, sleep};

const TICK: Duration = Duration::from_millis(100);
const TICKS_IN_A_READING: usize = 5;
const FULLY_BUSY: f64 = 0.95;
/// If every task waits this long for its turn, so does every look-up.
const LONGEST_WAIT: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(crate) struct Pressure {
    busy: AtomicBool,
    swamped: AtomicBool,
}

impl Pressure {
    /// The threads never rest. Nothing new is collected for training, and flow control holds
    /// streams back.
    pub(crate) fn is_busy(&self) -> bool {
        self.busy.load(Relaxed)
    }

    /// They also have a standing queue. Batches are refused.
    pub(crate) fn is_swamped(&self) -> bool {
        self.swamped.load(Relaxed)
    }

    pub(crate) async fn watch(self: Arc<Self>) {
        let runtime = Handle::current().metrics();
        let workers = runtime.num_workers();
        let worked = || (0..workers).map(|it| runtime.worker_total_busy_duration(it)).sum();
        loop {
            let (start, before): (_, Duration) = (Instant::now(), worked());
            // The shortest wait, so that one stall is not taken for a queue.
            let mut wait = Duration::MAX;
            for _ in 0..TICKS_IN_A_READING {
                let asleep = Instant::now();
                sleep(TICK).await;
                wait = wait.min(asleep.elapsed().saturating_sub(TICK));
            }
            self.note((worked() - before).div_duration_f64(start.elapsed()) / workers as f64, wait);
        }
    }

    fn note(&self, busy_share: f64, wait: Duration) {
        self.busy.store(busy_share >= FULLY_BUSY, Relaxed);
        self.swamped.store(busy_share >= FULLY_BUSY && wait >= LONGEST_WAIT, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_queue_on_busy_threads_refuses_batches() {
        let (pressure, long) = (Pressure::default(), Duration::from_secs(1));
        for (share, wait, expected) in [
            (1.0, long, (true, true)),
            (1.0, Duration::ZERO, (true, false)),
            (0.5, long, (false, false)),
        ] {
            pressure.note(share, wait);
            assert_eq!((pressure.is_busy(), pressure.is_swamped()), expected);
        }
    }
}
