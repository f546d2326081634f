//! `stillme backup`, `restore` and `rotate-master-key`.

use crate::output;
use crate::place::{Place, Store, check_exists, own_config};
use anyhow::{Context, ensure};
use std::{io::Write, path::PathBuf};
use stillme_proto::v1::{self, admin_service_client::AdminServiceClient};
use stillme_service::{Config, open_vault};
use stillme_store::Vault;

#[derive(clap::Args)]
pub struct Backup {
    #[command(flatten)]
    place: Place,
    /// Replaced only once the new backup is whole
    file: PathBuf,
}

#[derive(clap::Args)]
pub struct Restore {
    #[command(flatten)]
    store: OwnStore,
    /// What `stillme backup` wrote. It needs the master key of that time, in the configured place
    file: PathBuf,
}

#[derive(clap::Args)]
pub struct RotateMasterKey {
    #[command(flatten)]
    store: OwnStore,
    /// The new key's file, which is made if it is missing
    new_key_file: PathBuf,
}

#[derive(clap::Args)]
#[group(required = true, multiple = true)]
struct OwnStore {
    /// The data directory, with no server running on it
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// The TOML configuration
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

impl Backup {
    pub async fn run(self) -> anyhow::Result<()> {
        let (path, cannot_write) =
            (std::path::absolute(&self.file)?, || format!("cannot write {}", self.file.display()));
        let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))
            .with_context(cannot_write)?;
        let fetch = async |connection| {
            let mut pieces = AdminServiceClient::new(connection)
                .backup(v1::BackupRequest {})
                .await?
                .into_inner();
            while let Some(next) = pieces.message().await? {
                file.write_all(&next.piece).with_context(cannot_write)?;
            }
            Ok(())
        };
        self.place.with(Store::MustExist, fetch).await?;
        file.as_file().sync_all().with_context(cannot_write)?;
        let bytes = file.persist(&path).with_context(cannot_write)?.metadata()?.len();
        output::line(format_args!("wrote {bytes} bytes; keep the master key too, and elsewhere"))
    }
}

impl Restore {
    pub async fn run(self) -> anyhow::Result<()> {
        let config = self.store.config()?;
        let rows =
            Vault::restore(&config.location(), &config.master_key_path(), &self.file).await?;
        output::line(format_args!("restored {rows} records"))
    }
}

impl RotateMasterKey {
    pub async fn run(self) -> anyhow::Result<()> {
        let config = self.store.config()?;
        check_exists(&config)?;
        let (old, new) = (config.master_key_path(), self.new_key_file);
        ensure!(
            std::path::absolute(&old)? != std::path::absolute(&new)?,
            "the new key needs a file of its own"
        );
        open_vault(&config).await?.rotate_master_key(&new).await?;
        output::line(format_args!(
            "set master_key_file to {} before the next start; {} now only opens earlier backups",
            new.display(),
            old.display()
        ))
    }
}

impl OwnStore {
    fn config(&self) -> anyhow::Result<Config> {
        own_config(self.config.as_deref(), self.data_dir.as_deref())
    }
}
