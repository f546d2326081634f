//! `stillme keys`.

use crate::output::{self, Output, timestamp};
use crate::place::{Place, Store};
use humantime_serde::re::humantime;
use serde_json::{Value, json};
use stillme_client::Connection;
use stillme_eval::{Report, Table};
use stillme_proto::v1::{self, admin_service_client::AdminServiceClient};
use stillme_service::json::word;

#[derive(clap::Subcommand)]
pub enum Keys {
    /// Make a key, and print it this once
    Create {
        #[command(flatten)]
        place: Place,
        /// Who it is for
        #[arg(long)]
        name: String,
        /// What it may do; may be repeated
        #[arg(long = "scope", value_name = "SCOPE", required = true, value_delimiter = ',', value_parser = ["ingest", "decide", "admin"])]
        scopes: Vec<String>,
    },
    /// Show the keys
    List(Place),
    /// Make a key like an old one, and let the old one expire
    Rotate {
        #[command(flatten)]
        place: Place,
        /// The old key's id
        id: String,
        /// How long the old key still works
        #[arg(long, value_name = "DURATION", default_value = "1h")]
        overlap: humantime::Duration,
    },
    /// Remove a key at once
    Revoke {
        #[command(flatten)]
        place: Place,
        /// The key's id
        id: String,
    },
}

impl Keys {
    pub async fn run(self, output: Output) -> anyhow::Result<()> {
        let (Self::Create { place, .. }
        | Self::List(place)
        | Self::Rotate { place, .. }
        | Self::Revoke { place, .. }) = &self;
        place
            .with(Store::MustExist, async |connection| {
                self.call(AdminServiceClient::new(connection), output).await
            })
            .await
    }

    async fn call(
        &self,
        mut client: AdminServiceClient<Connection>,
        output: Output,
    ) -> anyhow::Result<()> {
        let (key, secret) = match self {
            Self::Create { name, scopes, .. } => {
                let scope = |name: &String| {
                    v1::Scope::from_str_name(&format!("SCOPE_{}", name.to_uppercase()))
                        .map(i32::from)
                };
                let request = v1::CreateKeyRequest {
                    name: name.clone(),
                    scopes: scopes.iter().filter_map(scope).collect(),
                };
                let created = client.create_key(request).await?.into_inner();
                (created.key, created.secret)
            }
            Self::Rotate { id, overlap, .. } => {
                let overlap_seconds = overlap.as_secs().try_into().unwrap_or(u32::MAX);
                let rotated = client
                    .rotate_key(v1::RotateKeyRequest { id: id.clone(), overlap_seconds })
                    .await?
                    .into_inner();
                (rotated.key, rotated.secret)
            }
            Self::List(_) => {
                return output.report(&report(
                    &client.list_keys(v1::ListKeysRequest {}).await?.into_inner().keys,
                ));
            }
            Self::Revoke { id, .. } => {
                return Ok(client
                    .revoke_key(v1::RevokeKeyRequest { id: id.clone() })
                    .await
                    .map(drop)?);
            }
        };
        let id = key.unwrap_or_default().id;
        if output.json {
            return output::line(json!({ "id": id, "key": secret }));
        }
        // Only the key goes to the output, so that it can be sent to a file.
        eprintln!("key {id}, which is shown only this once:");
        output::line(secret)
    }
}

fn report(keys: &[v1::Key]) -> Report {
    let scopes =
        |key: &v1::Key| key.scopes().map(|scope| word(scope.as_str_name())).collect::<Vec<_>>();
    let expiry = |key: &v1::Key| Some(key.expire_time_ms).filter(|time| *time != 0);
    let mut table = Table::new("Keys", ["id", "name", "scopes", "created", "expires"]);
    for key in keys {
        let expires = expiry(key).map_or_else(|| "never".into(), timestamp);
        table.row([
            key.id.clone(),
            key.name.clone(),
            scopes(key).join(", "),
            timestamp(key.create_time_ms),
            expires,
        ]);
    }
    let json = |key: &v1::Key| json!({ "id": key.id, "name": key.name, "scopes": scopes(key), "create_time_ms": key.create_time_ms, "expire_time_ms": expiry(key) });
    Report { json: keys.iter().map(json).collect::<Value>(), tables: vec![table] }
}
