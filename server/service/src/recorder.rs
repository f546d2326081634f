//! Writes sessions' raw events to files, where an operator has asked for that.

use std::fs::{self, DirBuilder, File};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use stillme_events::Recording;
use stillme_store::UserKey;
use tokio::sync::{mpsc, oneshot};

const BACKLOG: usize = 1024;
/// A session's file stops growing here.
const MOST_FILE_BYTES: u64 = 64 << 20;

type Job = Box<dyn FnOnce(&Path) + Send>;

/// It removes recordings even when recording is off, since it may have been on before.
pub(crate) struct Recorder(mpsc::Sender<Job>);

impl Recorder {
    pub(crate) fn start(dir: PathBuf) -> io::Result<Self> {
        let (jobs, mut queue) = mpsc::channel::<Job>(BACKLOG);
        let work = move || std::iter::from_fn(|| queue.blocking_recv()).for_each(|job| job(&dir));
        std::thread::Builder::new().name("recorder".into()).spawn(work)?;
        Ok(Self(jobs))
    }

    /// Returns whether there was room. A disk that cannot keep up never holds up scoring.
    pub(crate) fn record(&self, user: UserKey, session: u64, events: Recording) -> bool {
        let job = move |dir: &Path| {
            if let Err(error) = append(&dir.join(hex::encode(user.0)), session, &events) {
                tracing::error!(%error, "events were not recorded");
            }
        };
        self.0.try_send(Box::new(job)).is_ok()
    }

    pub(crate) async fn erase(&self, user: UserKey) -> io::Result<()> {
        self.run(move |dir| fs::remove_dir_all(dir.join(hex::encode(user.0)))).await
    }

    pub(crate) async fn prune(&self, age: Duration) -> io::Result<()> {
        self.run(move |dir| {
            for user in fs::read_dir(dir)? {
                for session in fs::read_dir(user?.path())? {
                    let session = session?;
                    if session.metadata()?.modified()?.elapsed().is_ok_and(|elapsed| elapsed > age)
                    {
                        fs::remove_file(session.path())?;
                    }
                }
            }
            Ok(())
        })
        .await
    }

    /// Runs after the writes that are waiting. A folder that is not there is no fault.
    async fn run(
        &self,
        work: impl FnOnce(&Path) -> io::Result<()> + Send + 'static,
    ) -> io::Result<()> {
        let (done, result) = oneshot::channel();
        self.0.send(Box::new(move |dir| drop(done.send(work(dir))))).await.ok();
        match result.await.map_err(io::Error::other)? {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            result => result,
        }
    }
}

fn append(folder: &Path, session: u64, events: &Recording) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let file = File::options()
        .create(true)
        .append(true)
        .open(folder.join(format!("{session:016x}.jsonl")))?;
    if file.metadata()?.len() < MOST_FILE_BYTES {
        let mut file = BufWriter::new(file);
        stillme_recordings::write_json_lines(events.events(), &mut file)?;
        file.flush()?;
    }
    Ok(())
}
