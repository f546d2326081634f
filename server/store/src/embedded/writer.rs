//! The one thread that writes to sled. Writes that arrive together share a flush.

use crate::{Result, StoreError};
use std::sync::mpsc;
use std::thread::JoinHandle;
use tokio::sync::oneshot;

/// Reads what it must, and returns what to write. Nothing else writes in between.
type Plan = Box<dyn FnOnce() -> Result<sled::Batch> + Send>;
type Job = (Plan, oneshot::Sender<Result<()>>);

pub(super) struct Writer {
    jobs: Option<mpsc::Sender<Job>>,
    thread: Option<JoinHandle<()>>,
}

impl Writer {
    pub(super) fn start(db: sled::Db) -> Result<Self> {
        let (jobs, queue) = mpsc::channel();
        let thread =
            std::thread::Builder::new().name("store".into()).spawn(move || work(&db, &queue))?;
        Ok(Self { jobs: Some(jobs), thread: Some(thread) })
    }

    pub(super) async fn commit(
        &self,
        plan: impl FnOnce() -> Result<sled::Batch> + Send + 'static,
    ) -> Result<()> {
        let stopped = || StoreError::Io("the store's writer has stopped".into());
        let (done, result) = oneshot::channel();
        self.jobs
            .as_ref()
            .and_then(|jobs| jobs.send((Box::new(plan), done)).ok())
            .ok_or_else(stopped)?;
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

fn work(db: &sled::Db, queue: &mpsc::Receiver<Job>) {
    const MOST_IN_A_FLUSH: usize = 256;
    while let Ok(first) = queue.recv() {
        let applied: Vec<_> = std::iter::once(first)
            .chain(queue.try_iter())
            .take(MOST_IN_A_FLUSH)
            .map(|(plan, done)| (plan().and_then(|batch| Ok(db.apply_batch(batch)?)), done))
            .collect();
        let flushed = db.flush().map(drop).map_err(StoreError::from);
        for (result, done) in applied {
            done.send(result.and(flushed.clone())).ok();
        }
    }
}
