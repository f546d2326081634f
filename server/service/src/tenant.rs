//! Everything that the calls of one identity provider share.

use crate::auth::Keys;
use crate::pressure::Pressure;
use crate::profiles::{Pool, Populations, Trainer};
use crate::sessions::Sessions;
use crate::telemetry::Metrics;
use crate::{Config, recorder::Recorder, users::Users};
use arc_swap::ArcSwap;
use arc_swap::ArcSwapOption;
use std::sync::Arc;
use stillme_features::{FeatureSet, Source};
use stillme_identity::{Transmitter, Verifier};
use stillme_models::ModelKind;
use stillme_store::GroupRecord;
use stillme_store::Store;
use stillme_training::population::appetite;
use tokio_util::sync::CancellationToken;

pub(crate) struct Tenant {
    pub(crate) name: String,
    pub(crate) settings: ArcSwap<Settings>,
    pub(crate) store: Arc<Store>,
    pub(crate) keys: Keys,
    pub(crate) sessions: Sessions,
    pub(crate) users: Users,
    pub(crate) populations: Populations,
    pub(crate) groups: ArcSwapOption<GroupRecord>,
    pub(crate) trainer: Trainer,
    pub(crate) oidc: Option<Verifier>,
    pub(crate) transmitter: Transmitter,
    pub(crate) recorder: Recorder,
    pub(crate) metrics: Metrics,
    pub(crate) pressure: Arc<Pressure>,
    pub(crate) draining: CancellationToken,
}

impl Tenant {
    pub(crate) async fn load(
        name: &str,
        config: Config,
        store: Store,
        pool: Pool,
        pressure: Arc<Pressure>,
        draining: CancellationToken,
    ) -> anyhow::Result<Arc<Self>> {
        // Listening starts before anything is read, so that no change falls between the two.
        let (notices, store) = (store.notices(), Arc::new(store));
        let issuer =
            config.public_url.as_deref().unwrap_or_default().trim_end_matches('/').to_owned();
        let user_issuer = config.oidc.as_ref().map(|oidc| oidc.issuer.clone());
        let tenant = Arc::new(Self {
            name: name.into(),
            keys: Keys::default(),
            sessions: Sessions::new(&config.limits),
            users: Users::new(&config.limits),
            populations: Populations::default(),
            groups: ArcSwapOption::empty(),
            trainer: Trainer::new(pool),
            oidc: config
                .oidc
                .clone()
                .map(|oidc| Verifier::new(oidc, config.danger_allow_plaintext))
                .transpose()?,
            transmitter: Transmitter::new(&config.signals, issuer, user_issuer, store.clone())?,
            recorder: Recorder::start(config.data_dir.join("recordings"))?,
            metrics: Metrics::register(name),
            settings: ArcSwap::from_pointee(Settings::new(config)),
            store,
            pressure,
            draining,
        });
        tenant.reload_keys().await?;
        tenant.reload_populations().await?;
        tenant.reload_groups().await?;
        if let Some(notices) = notices {
            tokio::spawn(tenant.clone().follow(notices));
        }
        Ok(tenant)
    }
}

/// The configuration in force.
pub(crate) struct Settings {
    pub(crate) config: Config,
    pub(crate) policy_version: u32,
}

/// How many chunks a profile needs, and how many are kept for it.
#[derive(Clone, Copy)]
pub(crate) struct ChunkBounds {
    pub(crate) least: usize,
    pub(crate) most: usize,
}

impl Settings {
    pub(crate) fn new(config: Config) -> Self {
        let hash = blake3::hash(
            &postcard::to_stdvec(&(&config.policy, &config.enforcement)).unwrap_or_default(),
        );
        Self {
            policy_version: u32::from_be_bytes(std::array::from_fn(|at| hash.as_bytes()[at])),
            config,
        }
    }

    /// What a new profile of the source is made of, if the source is in use.
    pub(crate) fn recipe(
        &self,
        source: Source,
        pointer_kind: ModelKind,
    ) -> Option<(FeatureSet, ModelKind)> {
        match source {
            Source::Pointer => Some((self.config.model.features(pointer_kind), pointer_kind)),
            Source::Typing => Some((FeatureSet::Typing, ModelKind::Default)),
            Source::Context => {
                let application = self.config.context.as_ref()?;
                Some((FeatureSet::Context(application.fingerprint()), ModelKind::Default))
            }
        }
    }

    /// Whether sessions produce rows of these features. Context rows change with the declaration.
    pub(crate) fn produces(&self, features: FeatureSet) -> bool {
        features.source() != Source::Context
            || self
                .recipe(Source::Context, ModelKind::Default)
                .is_some_and(|(now, _)| now == features)
    }

    pub(crate) fn bounds(&self, features: FeatureSet) -> ChunkBounds {
        if let FeatureSet::Kinematic(_) = features {
            let model = &self.config.model;
            return ChunkBounds { least: model.least_chunks(), most: model.most_chunks() };
        }
        let appetite = appetite(features);
        ChunkBounds { least: appetite.least_chunks, most: appetite.most_chunks }
    }
}
