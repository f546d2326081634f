//! `stillme groups`.

use crate::output::{self, Output, two_places};
use crate::place::{Place, Store};
use crate::profiles::User;
use anyhow::Context;
use serde_json::json;
use std::path::PathBuf;
use stillme_eval::{Report, Table, plot::Plot};
use stillme_proto::v1::{self, group_service_client::GroupServiceClient as Client};

#[derive(clap::Subcommand)]
pub enum Groups {
    /// Find the groups among the enrolled users, or fit them from their roles
    Discover(Show),
    /// Show the groups, and what sets each apart
    List(Show),
    /// Put a user in a group, whatever their behaviour suggests
    Assign {
        #[command(flatten)]
        user: User,
        /// Without it, an assignment is undone
        #[arg(long, value_name = "NAME")]
        group: Option<String>,
    },
}

#[derive(clap::Args)]
pub struct Show {
    #[command(flatten)]
    place: Place,
    /// Draw what sets the groups apart, as an SVG file
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
}

impl Groups {
    pub async fn run(self, output: Output) -> anyhow::Result<()> {
        let (show, discover) = match self {
            Self::Discover(show) => (show, true),
            Self::List(show) => (show, false),
            Self::Assign { user, group } => {
                let request =
                    v1::AssignGroupRequest { user_id: user.name, group: group.unwrap_or_default() };
                let assign = async |connection| {
                    Ok(Client::new(connection).assign_group(request).await.map(drop)?)
                };
                return user.place.with(Store::MustExist, assign).await;
            }
        };
        let fetch = async |connection| {
            let mut client = Client::new(connection);
            Ok(match discover {
                true => {
                    client.discover_groups(v1::DiscoverGroupsRequest {}).await?.into_inner().groups
                }
                false => client.list_groups(v1::ListGroupsRequest {}).await?.into_inner().groups,
            })
        };
        let groups = show.place.with(Store::MustExist, fetch).await?;
        let groups = groups.context("there are no groups yet; run `stillme groups discover`")?;
        if let Some(path) = &show.plot {
            let contrasts = groups.groups.iter().take(1).flat_map(|group| &group.contrasts);
            let features: Vec<String> =
                contrasts.map(|contrast| contrast.feature.clone()).collect();
            let effects = |group: &v1::Group| {
                (
                    group.name.clone(),
                    group.contrasts.iter().map(|contrast| contrast.effect).collect(),
                )
            };
            stillme_eval::groups::plot(
                &features,
                &groups.groups.iter().map(effects).collect::<Vec<_>>(),
            )
            .save(path)?;
        }
        output.report(&report(&groups))
    }
}

fn report(all: &v1::Groups) -> Report {
    let v1::Groups { classifier, accuracy, majority_share, silhouette, .. } = all;
    let title = format!(
        "Groups of {}: silhouette {silhouette:.2}; {classifier}, accuracy {accuracy:.2} where the largest group is {majority_share:.2}",
        output::timestamp(all.fit_time_ms)
    );
    let mut table = Table::new(title, ["group", "members", "AUC", "it", "its members"]);
    for group in &all.groups {
        table.row([
            &group.name,
            &group.members.to_string(),
            &two_places(group.auc),
            &group.verdict,
            &group.description,
        ]);
    }
    let contrast = |c: &v1::Contrast| json!({ "feature": c.feature, "own": c.own, "others": c.others, "effect": c.effect });
    let group = |group: &v1::Group| {
        json!({
            "name": group.name,
            "members": group.members,
            "distinct": group.distinct,
            "auc": group.auc,
            "description": group.description,
            "contrasts": group.contrasts.iter().map(contrast).collect::<Vec<_>>(),
        })
    };
    let json = json!({
        "classifier": classifier,
        "accuracy": accuracy,
        "majority_share": majority_share,
        "silhouette": silhouette,
        "groups": all.groups.iter().map(group).collect::<Vec<_>>(),
    });
    Report { json, tables: vec![table] }
}
