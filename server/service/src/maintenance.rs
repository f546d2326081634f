//! The chores of a running server.

use crate::error::Result;
use crate::telemetry::Alerts;
use crate::{now, tenant::Tenant};
use std::{sync::Arc, time::Duration};
use stillme_engine::millis;

/// Runs until the server drains.
pub(crate) async fn run(tenant: Arc<Tenant>) {
    let config = || tenant.settings.load_full();
    let (limits, training) = (config().config.limits.clone(), config().config.training.clone());
    let sweep = repeat(
        "expiring sessions",
        (limits.session_idle / 4).min(Duration::from_secs(30)),
        || async {
            tenant
                .expire_sessions(now().saturating_sub(millis(config().config.limits.session_idle)))
                .await?;
            tenant.release_users().await
        },
    );
    let renew = repeat(
        "renewing population models",
        training.refit_interval.min(Duration::from_secs(60)),
        || tenant.renew_populations(),
    );
    let prune = repeat("pruning challenges", Duration::from_secs(3600), || async {
        Ok(tenant
            .store
            .prune_holds(now().saturating_sub(millis(config().config.limits.hold_retention)))
            .await?)
    });
    let alert = async {
        let mut alerts = Alerts::default();
        loop {
            alerts.publish(&tenant.metrics, config().config.policy.false_challenges_per_day, now());
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    };
    tenant.draining.run_until_cancelled(async { tokio::join!(sweep, renew, prune, alert) }).await;
}

async fn repeat<F: Future<Output = Result<()>>>(
    chore: &str,
    pause: Duration,
    work: impl Fn() -> F,
) {
    loop {
        if let Err(error) = work().await {
            tracing::error!(%error, chore, "a chore failed and will be tried again");
        }
        tokio::time::sleep(pause).await;
    }
}
