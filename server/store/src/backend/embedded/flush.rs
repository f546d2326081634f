//! Gets what sled has written onto the disk.

use crate::Result;
use std::fs::{self, File};
use std::path::PathBuf;
use std::sync::mpsc;
use std::time::Duration;

pub(super) struct Flusher {
    db: sled::Db,
    dir: PathBuf,
    /// sled keeps large values in files, which it numbers in order. This is the last one synced.
    last_blob: Option<u64>,
}

impl Flusher {
    pub(super) fn new(db: sled::Db, dir: PathBuf) -> Self {
        Self { db, dir, last_blob: None }
    }

    /// sled's own flush neither empties the disk's cache nor syncs the files of large values.
    pub(super) fn flush(&mut self) -> Result<()> {
        self.write_out()?;
        let (blobs, mut last) = (self.dir.join("blobs"), self.last_blob);
        for entry in fs::read_dir(&blobs)? {
            let entry = entry?;
            let number = entry.file_name().to_str().and_then(|name| name.parse().ok());
            if number > self.last_blob {
                // One that has been replaced meanwhile is gone.
                super::blobs::if_there(File::open(entry.path()).and_then(|it| it.sync_all()))?;
                last = last.max(number);
            }
        }
        if last != self.last_blob {
            File::open(blobs)?.sync_all()?;
            self.last_blob = last;
        }
        Ok(File::open(self.dir.join("db"))?.sync_data()?)
    }

    /// When a write fails, sled 0.34 may never wake the flush that waits for it. The next flush
    /// sees the error and wakes the others, so another is started whenever one takes long.
    fn write_out(&self) -> Result<()> {
        let ((done, outcomes), mut patience) = (mpsc::channel(), Duration::from_millis(500));
        loop {
            let (db, done) = (self.db.clone(), done.clone());
            std::thread::Builder::new().spawn(move || {
                let outcome = db.flush();
                // The handle holds the directory's lock, so it goes before the answer.
                drop(db);
                done.send(outcome).ok();
            })?;
            match outcomes.recv_timeout(patience) {
                Ok(outcome) => return Ok(outcome.map(drop)?),
                Err(_) => patience *= 2,
            }
        }
    }
}
