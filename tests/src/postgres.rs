//! PostgreSQL for the tests that ask for it.

use crate::succeed;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use tempfile::TempDir;

/// A new database on the server at `TEST_POSTGRES_URL`, which has no path. Without it, sled.
pub(crate) fn suite_store() -> String {
    static MADE: AtomicU32 = AtomicU32::new(0);
    let Ok(server) = std::env::var("TEST_POSTGRES_URL") else { return "sled".into() };
    let name = format!("stillme_{}_{}", std::process::id(), MADE.fetch_add(1, Relaxed));
    let (drop, create) =
        (format!("DROP DATABASE IF EXISTS {name}"), format!("CREATE DATABASE {name}"));
    succeed(
        Command::new("psql").arg(format!("{server}/postgres")).args(["-c", &drop, "-c", &create]),
    );
    format!("{server}/{name}")
}

/// A database server of the test's own, which it may stop. It needs `pg_config` on the path.
pub struct Cluster {
    pub url: String,
    port: u16,
    dir: TempDir,
}

impl Cluster {
    pub fn start() -> Self {
        let dir = tempfile::tempdir().unwrap();
        std::fs::set_permissions(&dir, PermissionsExt::from_mode(0o777)).unwrap();
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let cluster =
            Self { url: format!("postgres://postgres@127.0.0.1:{port}/postgres"), port, dir };
        succeed(cluster.tool("initdb").args(["--no-sync", "--auth=trust", "--username=postgres"]));
        cluster.resume();
        cluster
    }

    /// As in a crash: without a checkpoint.
    pub fn stop(&self) {
        succeed(self.tool("pg_ctl").args(["stop", "--mode=immediate"]));
    }

    pub fn resume(&self) {
        let options = format!("-h 127.0.0.1 -p {} -k ''", self.port);
        succeed(self.tool("pg_ctl").args(["start", "--log=log", "-o", &options]));
    }

    /// PostgreSQL refuses to run as root.
    fn tool(&self, name: &str) -> Command {
        let program =
            Path::new(succeed(Command::new("pg_config").arg("--bindir")).trim()).join(name);
        let mut command = Command::new(&program);
        if rustix::process::geteuid().is_root() {
            command = Command::new("runuser");
            command.args(["-u", "postgres", "--"]).arg(program);
        }
        command.current_dir(&self.dir).args(["-D", "data"]);
        command
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.tool("pg_ctl").args(["stop", "--mode=immediate"]).output().ok();
    }
}
