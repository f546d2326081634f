//! Where a command finds its server.

use anyhow::{Context, ensure};
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use stillme_client::{ConnectOptions, Connection};
use stillme_service::{Config, Lifetime, Server};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("place").required(true).multiple(true).args(["data_dir", "config", "server"]))]
pub struct Place {
    /// Work on this data directory, with no server running
    #[arg(long, value_name = "DIR", conflicts_with = "server")]
    data_dir: Option<PathBuf>,
    /// The TOML configuration to work under, with no server running
    #[arg(long, value_name = "FILE", conflicts_with = "server")]
    config: Option<PathBuf>,
    /// Work through this running server, such as http://127.0.0.1:50051
    #[arg(long, value_name = "URL", requires = "api_key_file")]
    server: Option<String>,
    /// The file that holds the server's API key
    #[arg(long, value_name = "FILE", requires = "server")]
    api_key_file: Option<PathBuf>,
    /// Trust this PEM certificate authority for an https server
    #[arg(long, value_name = "FILE", requires = "server")]
    ca_file: Option<PathBuf>,
    /// Send the key unencrypted to a host that is not loopback
    #[arg(long, requires = "server")]
    danger_allow_plaintext: bool,
}

#[derive(PartialEq)]
pub enum Store {
    MayBeNew,
    MustExist,
}

impl Place {
    /// Without `--server`, the command starts a server of its own on a free loopback port. So both
    /// ways run the same code, and give the same answers.
    pub async fn with<T>(
        &self,
        store: Store,
        work: impl AsyncFnOnce(Connection) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        if let (Some(url), Some(key_file)) = (&self.server, &self.api_key_file) {
            let mut options = ConnectOptions::new(url, read(key_file)?);
            options.ca_pem = self.ca_file.as_deref().map(read).transpose()?.map(String::into_bytes);
            options.danger_allow_plaintext = self.danger_allow_plaintext;
            return work(options.connect().await?).await;
        }
        let config = self.config()?;
        let dir = config.data_dir.display();
        ensure!(
            store == Store::MayBeNew || config.data_dir.is_dir(),
            "the data directory {dir} does not exist"
        );
        with_own_server(config, async |options| work(options.connect().await?).await).await
    }

    /// The configuration of the command's own server. A running server's is not known.
    pub fn config(&self) -> anyhow::Result<Config> {
        Config::load(self.config.as_deref(), |config| {
            config.data_dir = self.data_dir.clone().unwrap_or_else(|| config.data_dir.clone());
            make_private(config);
        })
    }
}

pub fn make_private(config: &mut Config) {
    config.listen = (Ipv4Addr::LOCALHOST, 0).into();
    (config.http_listen, config.tls, config.telemetry.otlp_endpoint) = (None, None, None);
}

pub async fn with_own_server<T>(
    config: Config,
    work: impl AsyncFnOnce(ConnectOptions) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    let server = Server::start(config, Lifetime::Command).await?;
    let outcome = work(ConnectOptions::new(&server.url, &server.admin_key)).await;
    server.drain().await;
    outcome
}

fn read(path: &Path) -> anyhow::Result<String> {
    std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
}
