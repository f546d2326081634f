//! Builds, starts and stops the binary.

use crate::{Calls, PATIENCE};
use escargot::CargoBuild;
use rustix::process::{Pid, Signal, kill_process};
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Output, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};
use stillme_client::ConnectOptions;
use tempfile::TempDir;

/// Built for the whole workspace, so that it shares its dependencies with the tests.
static BINARY: LazyLock<PathBuf> = LazyLock::new(|| {
    let build = CargoBuild::new().arg("--workspace").bin("stillme").current_release();
    // Cargo sets these for the test, and ring's build script would run again on seeing them.
    let ours =
        |name: &String| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
    let build =
        std::env::vars().map(|(name, _)| name).filter(ours).fold(build, CargoBuild::env_remove);
    build.run().unwrap().path().to_owned()
});

/// The `stillme` command, shielded from the developer's own settings.
pub fn stillme() -> Command {
    let mut command = Command::new(&*BINARY);
    for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("STILLME_")) {
        command.env_remove(name);
    }
    command
}

/// Runs a command to its end, and returns its success, output and errors.
pub fn run(command: &mut Command) -> (bool, String, String) {
    let Output { status, stdout, stderr } = command.output().unwrap();
    (status.success(), String::from_utf8(stdout).unwrap(), String::from_utf8(stderr).unwrap())
}

/// Runs a command that must succeed, and returns its output.
pub fn succeed(command: &mut Command) -> String {
    let (succeeded, output, errors) = run(command);
    assert!(succeeded, "{command:?} failed: {errors}");
    output
}

/// `stillme serve` on a temporary directory. It is killed when dropped.
pub struct Server {
    pub url: String,
    pub key: String,
    http_address: String,
    child: Child,
    dir: TempDir,
}

impl Server {
    /// `config` is TOML.
    pub fn start(config: &str) -> Self {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join("config.toml"), config).unwrap();
        let (child, url, http_address) = spawn(dir.path(), "127.0.0.1:0");
        let key = fs::read_to_string(dir.path().join("data/admin.key")).unwrap();
        Self { url, key, http_address, child, dir }
    }

    pub async fn connect(&self) -> Calls {
        Calls(ConnectOptions::new(&self.url, &self.key).connect().await.unwrap())
    }

    pub fn data_dir(&self) -> PathBuf {
        self.dir.path().join("data")
    }

    /// A subcommand that is aimed at this server.
    pub fn command(&self, words: &[&str]) -> Command {
        let mut command = stillme();
        command
            .args(words)
            .args(["--server", &self.url, "--api-key-file"])
            .arg(self.data_dir().join("admin.key"));
        command
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.dir.path().join("log")).unwrap()
    }

    /// The Prometheus page.
    pub fn metrics(&self) -> String {
        let mut stream = TcpStream::connect(&self.http_address).unwrap();
        stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
        let mut page = String::new();
        stream.read_to_string(&mut page).unwrap();
        page
    }

    /// The sum of a metric's series whose labels contain `label`.
    pub fn metric(&self, name: &str, label: &str) -> f64 {
        let page = self.metrics();
        let series = page
            .lines()
            .filter(|line| line.starts_with(&format!("{name}{{")) && line.contains(label));
        series.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    }

    /// Replaces the configuration file and sends SIGHUP.
    pub fn reload(&self, config: &str) {
        fs::write(self.dir.path().join("config.toml"), config).unwrap();
        kill_process(Pid::from_child(&self.child), Signal::HUP).unwrap();
    }

    /// SIGKILL.
    pub fn kill(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }

    /// SIGTERM, and waits for the end.
    pub fn terminate(&mut self) -> ExitStatus {
        kill_process(Pid::from_child(&self.child), Signal::TERM).unwrap();
        let start = Instant::now();
        while self.child.try_wait().unwrap().is_none() {
            assert!(start.elapsed() < PATIENCE, "the server did not stop");
            std::thread::sleep(Duration::from_millis(10));
        }
        self.child.wait().unwrap()
    }

    /// Kills the server if it runs, and starts it again on the same directory and address.
    pub fn restart(&mut self) {
        self.kill();
        let address = self.url.split_once("://").unwrap().1;
        (self.child, self.url, self.http_address) = spawn(self.dir.path(), address);
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            eprintln!("the server's log:\n{}", self.log());
        }
    }
}

fn spawn(dir: &Path, address: &str) -> (Child, String, String) {
    let log = File::options().create(true).append(true).open(dir.join("log")).unwrap();
    let mut command = stillme();
    command.args(["serve", "--config", "config.toml", "--data-dir", "data"]);
    command.args(["--listen", address, "--http-listen", "127.0.0.1:0"]);
    let mut child = command.current_dir(dir).stdout(Stdio::piped()).stderr(log).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    let mut announced = |prefix: &str| match lines.next() {
        Some(line) => line.unwrap().strip_prefix(prefix).unwrap().to_owned(),
        None => {
            panic!("the server did not start: {}", fs::read_to_string(dir.join("log")).unwrap())
        }
    };
    let url = announced("listening on ");
    let http_address = announced("metrics on http://").replace("/metrics", "");
    (child, url, http_address)
}
