//! The figures of a set of verification trials.

use super::enrol::Method;
use crate::metrics::{Estimate, Trial, auc, eer, resample_users};
use crate::{Report, Table};
use anyhow::ensure;
use serde::Serialize;

#[derive(Serialize)]
pub(crate) struct Verification {
    pub(crate) auc: f64,
    pub(crate) eer: f64,
    auc_interval: [f64; 2],
    eer_interval: [f64; 2],
    owner_trials: usize,
    impostor_trials: usize,
    pub(crate) unscored_share: f64,
    /// With a threshold of their own.
    worst_user: Option<User>,
}

#[derive(Serialize)]
struct User {
    name: String,
    auc: f64,
    eer: f64,
}

impl Verification {
    /// `names` is indexed by [`Trial::user`].
    pub(crate) fn of(trials: &[Trial], names: &[&str]) -> anyhow::Result<Self> {
        let owner_trials = trials.iter().filter(|trial| trial.genuine).count();
        let impostor_trials = trials.len() - owner_trials;
        ensure!(
            owner_trials > 0 && impostor_trials > 0,
            "the data gives {owner_trials} trials of owners and {impostor_trials} of impostors"
        );
        let [pooled_auc, pooled_eer] =
            [auc, eer].map(|statistic| resample_users(trials, |trial| trial.user, statistic));
        let users = names.iter().enumerate().map(|(user, name)| {
            let own: Vec<Trial> = trials.iter().filter(|t| t.user == user).copied().collect();
            User { name: name.to_string(), auc: auc(&own), eer: eer(&own) }
        });
        let unscored = trials.iter().filter(|trial| trial.score.is_none()).count();
        Ok(Self {
            auc: pooled_auc.value,
            eer: pooled_eer.value,
            auc_interval: interval(pooled_auc),
            eer_interval: interval(pooled_eer),
            owner_trials,
            impostor_trials,
            unscored_share: unscored as f64 / trials.len() as f64,
            worst_user: users.filter(|u| !u.auc.is_nan()).min_by(|a, b| a.auc.total_cmp(&b.auc)),
        })
    }

    pub(crate) fn report(&self, title: &str, method: &Method) -> anyhow::Result<Report> {
        let mut table = Self::table(title, "model");
        table.row(self.cells(method.model.kind.name()));
        let mut json = serde_json::to_value(self)?;
        json["model"] = method.model.kind.name().into();
        Ok(Report { json, tables: vec![table] })
    }

    /// A table for [`Self::cells`]. `first` says what tells its rows apart.
    pub(crate) fn table(title: &str, first: &str) -> Table {
        let columns = ["AUC (95%)", "EER % (95%)", "worst user's AUC", "trials", "unscored"];
        Table::new(title, std::iter::once(first).chain(columns))
    }

    pub(crate) fn cells(&self, first: impl ToString) -> [String; 6] {
        let [auc_low, auc_high] = self.auc_interval;
        let [eer_low, eer_high] = self.eer_interval.map(|share| 100.0 * share);
        let worst = self.worst_user.as_ref().map(|user| format!("{:.3} {}", user.auc, user.name));
        [
            first.to_string(),
            format!("{:.4} ({auc_low:.3} to {auc_high:.3})", self.auc),
            format!("{:.1} ({eer_low:.1} to {eer_high:.1})", 100.0 * self.eer),
            worst.unwrap_or_default(),
            format!("{} + {}", self.owner_trials, self.impostor_trials),
            percent(self.unscored_share),
        ]
    }
}

pub(crate) fn interval(estimate: Estimate) -> [f64; 2] {
    [estimate.low, estimate.high]
}

pub(crate) fn percent(share: f64) -> String {
    format!("{:.1}%", 100.0 * share)
}
