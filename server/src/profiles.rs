//! `stillme profiles` and `stillme erase`.

use crate::output::{self, Output, two_places};
use crate::place::{Place, Store};
use serde_json::json;
use stillme_client::Connection;
use stillme_eval::{Report, Table};
use stillme_proto::v1::{self, ProfileStatus, profile_service_client::ProfileServiceClient};
use stillme_service::json::word;

type Client = ProfileServiceClient<Connection>;

#[derive(clap::Subcommand)]
pub enum Profiles {
    /// Show every user's status
    List(Place),
    /// Show one user's status
    Show(User),
    /// Fit a user's profiles again from their stored samples
    Retrain(User),
    /// Drop a user's profiles, so that enrolment starts over
    Reset(User),
    /// Restore an earlier version of a user's profiles
    Rollback {
        #[command(flatten)]
        user: User,
        /// One of the earlier versions that `show` lists [default: the latest]
        #[arg(long, value_name = "VERSION")]
        to: Option<u64>,
    },
}

#[derive(clap::Args)]
pub struct User {
    #[command(flatten)]
    pub place: Place,
    /// The account
    #[arg(long = "user", value_name = "NAME")]
    pub name: String,
}

impl Profiles {
    pub async fn run(self, output: Output) -> anyhow::Result<()> {
        let place = match &self {
            Self::List(place) => place,
            Self::Show(user)
            | Self::Retrain(user)
            | Self::Reset(user)
            | Self::Rollback { user, .. } => &user.place,
        };
        let statuses = place
            .with(Store::MustExist, async |connection| self.call(Client::new(connection)).await)
            .await?;
        output.report(&report(&statuses))
    }

    async fn call(&self, mut client: Client) -> anyhow::Result<Vec<ProfileStatus>> {
        let status = match self {
            Self::List(_) => return list(client).await,
            Self::Show(user) => {
                client
                    .get_profile(v1::GetProfileRequest { user_id: user.name.clone() })
                    .await?
                    .into_inner()
                    .status
            }
            Self::Retrain(user) => {
                client
                    .retrain_profile(v1::RetrainProfileRequest { user_id: user.name.clone() })
                    .await?
                    .into_inner()
                    .status
            }
            Self::Reset(user) => {
                client
                    .reset_profile(v1::ResetProfileRequest { user_id: user.name.clone() })
                    .await?
                    .into_inner()
                    .status
            }
            Self::Rollback { user, to } => {
                let request = v1::RollBackProfileRequest {
                    user_id: user.name.clone(),
                    version: to.unwrap_or(0),
                };
                client.roll_back_profile(request).await?.into_inner().status
            }
        };
        Ok(Vec::from_iter(status))
    }
}

impl User {
    pub async fn export(self) -> anyhow::Result<()> {
        let request = v1::ExportUserRequest { user_id: self.name };
        let export = async |connection| {
            let mut lines = Client::new(connection).export_user(request).await?.into_inner();
            while let Some(next) = lines.message().await? {
                output::line(next.line)?;
            }
            Ok(())
        };
        self.place.with(Store::MustExist, export).await
    }

    pub async fn erase(self, output: Output) -> anyhow::Result<()> {
        let request = v1::EraseUserRequest { user_id: self.name.clone() };
        let erase = async |connection| {
            Ok(Client::new(connection).erase_user(request).await?.into_inner().existed)
        };
        match self.place.with(Store::MustExist, erase).await? {
            existed if output.json => {
                output::line(json!({ "user": self.name, "existed": existed }))
            }
            true => output::line(format_args!("erased {:?}", self.name)),
            false => output::line(format_args!("nothing was stored about {:?}", self.name)),
        }
    }
}

async fn list(mut client: Client) -> anyhow::Result<Vec<ProfileStatus>> {
    let (mut statuses, mut page_token) = (Vec::new(), String::new());
    loop {
        let page = client
            .list_profiles(v1::ListProfilesRequest { page_size: 1000, page_token })
            .await?
            .into_inner();
        statuses.extend(page.statuses);
        page_token = page.next_page_token;
        if page_token.is_empty() {
            statuses.sort_by(|a, b| a.user_id.cmp(&b.user_id));
            return Ok(statuses);
        }
    }
}

pub fn report(statuses: &[ProfileStatus]) -> Report {
    let header = [
        "user",
        "version",
        "earlier",
        "source",
        "model",
        "chunks",
        "devices",
        "threshold",
        "status",
    ];
    let mut table = Table::new("Profiles", header);
    for status in statuses {
        let earlier: Vec<String> = status.earlier_versions.iter().map(u64::to_string).collect();
        let user = [status.user_id.clone(), status.version.to_string(), earlier.join(" ")];
        if status.sources.is_empty() {
            table.row(user.iter().map(String::as_str).chain([
                "-",
                "-",
                "0",
                "0",
                "-",
                "no samples",
            ]));
        }
        for source in &status.sources {
            let cells = [
                word(source.source().as_str_name()),
                source.model.clone(),
                source.chunks.to_string(),
                source.devices.to_string(),
                two_places(Some(source.threshold).filter(|_| source.ready)),
                summary(source).to_owned(),
            ];
            table.row(user.iter().chain(&cells));
        }
    }
    Report {
        json: statuses.iter().map(stillme_service::json::status).collect(),
        tables: vec![table],
    }
}

fn summary(source: &v1::SourceStatus) -> &str {
    match source.problem.as_str() {
        "" if source.holds_budget => "ready",
        "" => "ready; the budget is not assured",
        problem => problem,
    }
}
