//! The one thread that writes to sled. Jobs that arrive together share a flush.

use super::flush::Flusher;
use crate::{Result, StoreError};
use std::sync::mpsc;
use std::thread::JoinHandle;
use tokio::sync::oneshot;

const MOST_IN_A_FLUSH: usize = 256;

/// Does its work, and returns how to answer once the flush has succeeded or failed.
type Job = Box<dyn FnOnce() -> Box<dyn FnOnce(Result<()>)> + Send>;

pub(super) struct Writer {
    jobs: Option<mpsc::Sender<Job>>,
    thread: Option<JoinHandle<()>>,
}

impl Writer {
    pub(super) fn start(flusher: Flusher) -> Result<Self> {
        let (jobs, queue) = mpsc::channel();
        let thread = std::thread::Builder::new()
            .name("store".into())
            .spawn(move || serve(flusher, &queue))?;
        Ok(Self { jobs: Some(jobs), thread: Some(thread) })
    }

    /// Runs `work` while nothing else writes, and returns once what it wrote is on disk.
    pub(super) async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let stopped = || StoreError::Io("the store's writer has stopped".into());
        let (done, result) = oneshot::channel();
        let job: Job = Box::new(move || {
            let outcome = work();
            Box::new(move |flushed| drop(done.send(flushed.and(outcome))))
        });
        self.jobs.as_ref().and_then(|jobs| jobs.send(job).ok()).ok_or_else(stopped)?;
        result.await.map_err(|_| stopped())?
    }
}

impl Drop for Writer {
    /// Waits for the thread, which holds the directory's lock.
    fn drop(&mut self) {
        self.jobs = None;
        if let Some(thread) = self.thread.take() {
            thread.join().ok();
        }
    }
}

fn serve(mut flusher: Flusher, queue: &mpsc::Receiver<Job>) {
    while let Ok(first) = queue.recv() {
        let jobs = std::iter::once(first).chain(queue.try_iter()).take(MOST_IN_A_FLUSH);
        let answers: Vec<_> = jobs.map(|job| job()).collect();
        let flushed = flusher.flush();
        answers.into_iter().for_each(|answer| answer(flushed.clone()));
    }
}
