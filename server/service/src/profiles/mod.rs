//! Makes and changes profiles and groups, away from the threads that score.

mod admin;
mod draft;
mod enrolment;
mod export;
mod fitting;
mod groups;
mod lessons;
mod populations;
mod status;
mod tidying;

pub(crate) use enrolment::Enrolment;
pub(crate) use populations::Populations;

use crate::error::{Error, Result};
use crate::{tenant::Tenant, users::User};
use std::sync::Arc;
use stillme_store::{Homework, Lock};
use tokio::sync::{Mutex, MutexGuard, RwLock, Semaphore, mpsc, oneshot};

/// Lessons beyond this are shed: under overload, training goes first.
const LESSON_BACKLOG: usize = 1024;
const CONCURRENT_ENROLMENTS: usize = 8;

/// The threads that train, for all tenants.
#[derive(Clone)]
pub(crate) struct Pool(Arc<rayon::ThreadPool>);

impl Pool {
    pub(crate) fn new(threads: usize) -> anyhow::Result<Self> {
        let pool = rayon::ThreadPoolBuilder::new()
            .num_threads(threads)
            .thread_name(|index| format!("training-{index}"))
            .start_handler(|_| yield_to_scoring())
            .panic_handler(|_| tracing::error!("a training job panicked"));
        Ok(Self(pool.build()?.into()))
    }
}

pub(crate) struct Trainer {
    pool: Pool,
    turn: Mutex<()>,
    /// Held to write while a user is erased.
    pub(crate) erasing: RwLock<()>,
    enrolments: Semaphore,
    homework: mpsc::Sender<(Arc<User>, Homework)>,
    backlog: Mutex<mpsc::Receiver<(Arc<User>, Homework)>>,
}

/// Proof that no other job, on any replica, is changing the tenant's profiles. So a population
/// model never changes under a job that fits against it.
pub(crate) struct Turn<'a> {
    _everywhere: Lock,
    _here: MutexGuard<'a, ()>,
}

impl Tenant {
    pub(crate) async fn turn(&self) -> Result<Turn<'_>> {
        let here = self.trainer.turn.lock().await;
        let turn = Turn { _everywhere: self.store.lock_training().await?, _here: here };
        if self.store.is_shared() {
            self.reload_populations().await?;
        }
        Ok(turn)
    }
}

impl Trainer {
    pub(crate) fn new(pool: Pool) -> Self {
        let (homework, backlog) = mpsc::channel(LESSON_BACKLOG);
        let enrolments = Semaphore::new(CONCURRENT_ENROLMENTS);
        Self {
            pool,
            turn: Mutex::default(),
            erasing: RwLock::default(),
            enrolments,
            homework,
            backlog: backlog.into(),
        }
    }

    /// Returns whether there was room.
    pub(crate) fn queue(&self, user: Arc<User>, homework: Homework) -> bool {
        self.homework.try_send((user, homework)).is_ok()
    }

    async fn run<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
        let (done, result) = oneshot::channel();
        self.pool.0.spawn(move || drop(done.send(work())));
        result.await.map_err(|_| Error::Task)
    }
}

/// Only Linux keeps a priority for each thread.
fn yield_to_scoring() {
    #[cfg(target_os = "linux")]
    rustix::process::setpriority_process(Some(rustix::thread::gettid()), 19).ok();
}
