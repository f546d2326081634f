//! Starts, reloads and drains a server.

use crate::auth::{Gate, admin_key};
use crate::profiles::Trainer;
use crate::telemetry::{Metrics, call_span};
use crate::tenant::{Settings, Tenant};
use crate::{Config, config::Tls, grpc, http, maintenance};
use anyhow::Context;
use backon::{ConstantBuilder, Retryable};
use std::{net::SocketAddr, path::Path, sync::Arc, time::Duration};
use stillme_engine::Millis;
use stillme_proto::transport;
use stillme_store::{EmbeddedStore, StoreError};
use tokio::task::JoinHandle;
use tonic::transport::{Identity, ServerTlsConfig};
use tonic_health::{ServingStatus, server::HealthReporter};

/// Records are keyed by tenant, and there is one.
const TENANT: &str = "default";

pub struct Server {
    pub url: String,
    pub http_address: Option<SocketAddr>,
    pub admin_key: String,
    tenant: Arc<Tenant>,
    health: HealthReporter,
    serving: JoinHandle<Result<(), tonic::transport::Error>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lifetime {
    Service,
    /// Serves one command: it trains on every core, and changes nothing that it is not asked to.
    Command,
}

impl Server {
    /// Listens only once everything is ready.
    pub async fn start(config: Config, lifetime: Lifetime) -> anyhow::Result<Self> {
        let mut builder = transport::server();
        if let Some(tls) = &config.tls {
            builder = builder
                .tls_config(read_tls(tls)?)
                .context("the TLS certificate or key is not usable")?;
        }
        if config.telemetry.otlp_endpoint.is_some() {
            builder = builder.trace_fn(call_span);
        }
        let store = Arc::new(open_store(&config).await?);
        let admin_key = admin_key(&config.data_dir)?;
        let threads = match lifetime {
            Lifetime::Service => Trainer::cores().div_ceil(2),
            Lifetime::Command => Trainer::cores(),
        };
        let trainer = Trainer::new(config.training.threads.unwrap_or(threads))?;
        let tenant = Tenant::load(config.clone(), store, trainer).await?;
        let (routes, health) = grpc::routes(tenant.clone(), Gate::new(&admin_key)).await?;

        let drained = || tenant.draining.clone().cancelled_owned();
        let mut http_address = None;
        if let Some(address) = config.http_listen {
            let listener = tokio::net::TcpListener::bind(address)
                .await
                .with_context(|| cannot_listen(address))?;
            http_address = Some(listener.local_addr()?);
            tokio::spawn(
                axum::serve(listener, http::router())
                    .with_graceful_shutdown(drained())
                    .into_future(),
            );
        }
        let incoming =
            transport::listen(config.listen).with_context(|| cannot_listen(config.listen))?;
        let url = format!(
            "{}://{}",
            if config.tls.is_some() { "https" } else { "http" },
            incoming.local_addr()?
        );
        let serving = tokio::spawn(
            builder.add_routes(routes).serve_with_incoming_shutdown(incoming, drained()),
        );

        let (learner, observed) = (tenant.clone(), Arc::downgrade(&tenant));
        tokio::spawn(async move { learner.learn_continually().await });
        Metrics::observe_sessions(move || {
            observed.upgrade().map_or(0, |tenant| tenant.sessions.count())
        });
        if lifetime == Lifetime::Service {
            tokio::spawn(maintenance::run(tenant.clone()));
        }
        Ok(Self { url, http_address, admin_key, tenant, health, serving })
    }

    /// Takes over the `policy` and `learning` tables. Sessions go on.
    pub fn reload(&self, wanted: Config) {
        let running = self.tenant.settings.load().config.clone();
        let config =
            Config { policy: wanted.policy.clone(), learning: wanted.learning.clone(), ..running };
        if config != wanted {
            tracing::warn!(
                "only policy and learning are reloaded; the other changes need a restart"
            );
        }
        let settings = Settings::new(config);
        let policy_version = settings.policy_version;
        self.tenant.settings.store(settings.into());
        tracing::info!(policy_version, "reloaded the policy");
    }

    /// Answers the calls under way and stores what sessions have learned, until the deadline. All
    /// that was acknowledged is stored already, so missing the deadline loses none of it.
    pub async fn drain(self) {
        let Self { tenant, health, serving, .. } = self;
        health.set_service_status("", ServingStatus::NotServing).await;
        tenant.draining.cancel();
        let deadline = tenant.settings.load().config.drain_deadline;
        let tidy = async {
            tenant.expire_sessions(Millis::MAX).await?;
            tenant.finish_learning().await;
            tenant.release_users().await
        };
        match tokio::time::timeout(deadline, async { tokio::join!(serving, tidy) }).await {
            Ok((_, Ok(()))) => tracing::info!("drained"),
            Ok((_, Err(error))) => {
                tracing::error!(%error, "what sessions had learned was not all stored")
            }
            Err(_) => {
                tracing::warn!("the drain deadline passed; dropping the remaining connections")
            }
        }
    }
}

/// The lock of a process that has just ended can linger, and commands may take turns.
async fn open_store(config: &Config) -> Result<EmbeddedStore, StoreError> {
    let pauses = ConstantBuilder::new().with_delay(Duration::from_millis(50)).with_max_times(60);
    let open =
        || async { EmbeddedStore::open(&config.data_dir, &config.master_key_path(), TENANT) };
    open.retry(pauses).when(|error| matches!(error, StoreError::Locked(_))).await
}

fn read_tls(tls: &Tls) -> anyhow::Result<ServerTlsConfig> {
    let read = |path: &Path| {
        std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))
    };
    let identity = Identity::from_pem(read(&tls.certificate)?, read(&tls.key)?);
    Ok(ServerTlsConfig::new().identity(identity).timeout(Duration::from_secs(10)))
}

fn cannot_listen(address: SocketAddr) -> String {
    format!("cannot listen on {address}")
}
