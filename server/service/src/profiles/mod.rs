//! Makes and changes profiles, away from the threads that score.

mod admin;
mod draft;
mod enrolment;
mod fitting;
mod lessons;
mod populations;
mod status;

pub(crate) use enrolment::Enrolment;
pub(crate) use lessons::Homework;
pub(crate) use populations::Populations;

use crate::error::{Error, Result};
use std::num::NonZero;
use tokio::sync::{Mutex, MutexGuard, RwLock, Semaphore, mpsc, oneshot};

/// Lessons beyond this are shed: under overload, training goes first.
const LESSON_BACKLOG: usize = 1024;
const CONCURRENT_ENROLMENTS: usize = 8;

pub(crate) struct Trainer {
    pool: rayon::ThreadPool,
    /// One job changes profiles at a time, so a population model never changes under another.
    turn: Mutex<()>,
    /// Held to write while a user is erased.
    pub(crate) erasing: RwLock<()>,
    enrolments: Semaphore,
    homework: mpsc::Sender<Homework>,
    backlog: Mutex<mpsc::Receiver<Homework>>,
}

/// Proof that no other job is changing profiles.
type Turn<'a> = MutexGuard<'a, ()>;

impl Trainer {
    pub(crate) fn new(threads: usize) -> anyhow::Result<Self> {
        let pool = rayon::ThreadPoolBuilder::new()
            .num_threads(threads)
            .thread_name(|index| format!("training-{index}"))
            .start_handler(|_| yield_to_scoring())
            .panic_handler(|_| tracing::error!("a training job panicked"))
            .build()?;
        let (homework, backlog) = mpsc::channel(LESSON_BACKLOG);
        Ok(Self {
            pool,
            turn: Mutex::default(),
            erasing: RwLock::default(),
            enrolments: Semaphore::new(CONCURRENT_ENROLMENTS),
            homework,
            backlog: backlog.into(),
        })
    }

    pub(crate) fn cores() -> usize {
        std::thread::available_parallelism().map_or(1, NonZero::get)
    }

    /// Returns whether there was room.
    pub(crate) fn queue(&self, homework: Homework) -> bool {
        self.homework.try_send(homework).is_ok()
    }

    async fn run<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
        let (done, result) = oneshot::channel();
        self.pool.spawn(move || drop(done.send(work())));
        result.await.map_err(|_| Error::Task)
    }
}

/// Only Linux keeps a priority for each thread.
fn yield_to_scoring() {
    #[cfg(target_os = "linux")]
    rustix::process::setpriority_process(Some(rustix::thread::gettid()), 19).ok();
}
