//! `stillme enroll`.

use crate::place::{Place, Store};
use crate::{output::Output, profiles};
use anyhow::ensure;
use indicatif::ProgressBar;
use std::path::PathBuf;
use stillme_client::Connection;
use stillme_eval::progress_bar;
use stillme_events::Recording;
use stillme_models::ModelKind;
use stillme_proto::MAX_EVENTS;
use stillme_proto::v1::{
    self, enroll_response::Update, profile_service_client::ProfileServiceClient,
};
use stillme_recordings::PersonFiles;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

const TRAINING_STEPS: usize = 1000;

#[derive(clap::Args)]
pub struct Enroll {
    #[command(flatten)]
    place: Place,
    /// The pointer model: default, svm, mlp or cnn-lstm [default: the configured one]
    #[arg(long, value_name = "NAME")]
    model: Option<ModelKind>,
    /// A role of all these users; may be repeated
    #[arg(long = "role", value_name = "NAME")]
    roles: Vec<String>,
    /// A folder for each user, with one session in each file
    dir: PathBuf,
}

impl Enroll {
    pub async fn run(self, output: Output) -> anyhow::Result<()> {
        let people = stillme_recordings::people(&self.dir)?;
        let template = v1::EnrollRequest {
            model: self.model.map(ModelKind::name).unwrap_or_default().to_owned(),
            roles: self.roles,
            ..Default::default()
        };
        // The server bounds the samples of one call, and the paper's models keep far more of them.
        let users_in_a_call =
            if self.model.is_some_and(|kind| kind != ModelKind::Default) { 50 } else { 1000 };
        let enrol_all = async |connection: Connection| {
            let mut statuses = Vec::new();
            for people in people.chunks(users_in_a_call) {
                let reading = progress_bar(
                    people.iter().map(|person| person.recordings.len()).sum(),
                    "reading",
                );
                statuses.extend(
                    enrol(&connection, template.clone(), recordings(people, reading)).await?,
                );
            }
            Ok(statuses)
        };
        let statuses = self.place.with(Store::MayBeNew, enrol_all).await?;
        output.report(&profiles::report(&statuses))?;

        let enrolled = |status: &&v1::ProfileStatus| {
            status.sources.iter().any(|source| source.ready && source.problem.is_empty())
        };
        let failed: Vec<_> = statuses.iter().filter(|status| !enrolled(status)).collect();
        let explain = |status: &&v1::ProfileStatus| {
            let problem = status
                .sources
                .iter()
                .map(|source| source.problem.as_str())
                .find(|problem| !problem.is_empty());
            format!(
                "\n  {:?}: {}",
                status.user_id,
                problem.unwrap_or("the recordings hold nothing to learn from")
            )
        };
        let (count, first) =
            (failed.len(), failed.iter().take(10).map(explain).collect::<String>());
        ensure!(count == 0, "{count} of {} users could not be enrolled:{first}", statuses.len());
        Ok(())
    }
}

/// Enrols from pairs of user and recording. If one of them is an error, nothing is stored.
pub async fn enrol(
    connection: &Connection,
    template: v1::EnrollRequest,
    recordings: impl Iterator<Item = anyhow::Result<(String, Recording)>> + Send + 'static,
) -> anyhow::Result<Vec<v1::ProfileStatus>> {
    let (pieces, outgoing) = mpsc::channel(8);
    let sender = tokio::task::spawn_blocking(move || send(&pieces, &template, recordings));
    let receive = async {
        let mut client = ProfileServiceClient::new(connection.clone());
        let mut updates = client.enroll(ReceiverStream::new(outgoing)).await?.into_inner();
        let (mut statuses, mut training) = (Vec::new(), None);
        while let Some(response) = updates.message().await? {
            match response.update {
                Some(Update::Progress(share)) => training
                    .get_or_insert_with(|| progress_bar(TRAINING_STEPS, "training"))
                    .set_position((share * TRAINING_STEPS as f32) as u64),
                Some(Update::Status(status)) => statuses.push(status),
                None => {}
            }
        }
        anyhow::Ok(statuses)
    };
    let statuses = receive.await;
    // A file that could not be read is why the server saw no commit.
    sender.await??;
    statuses
}

fn recordings(
    people: &[PersonFiles],
    bar: ProgressBar,
) -> impl Iterator<Item = anyhow::Result<(String, Recording)>> + use<> {
    let files = |person: &PersonFiles| {
        person.recordings.iter().map(|path| (person.name.clone(), path.clone())).collect::<Vec<_>>()
    };
    let files: Vec<_> = people.iter().flat_map(files).collect();
    bar.wrap_iter(files.into_iter()).map(|(user, path)| Ok((user, stillme_recordings::read(path)?)))
}

fn send(
    pieces: &mpsc::Sender<v1::EnrollRequest>,
    template: &v1::EnrollRequest,
    recordings: impl Iterator<Item = anyhow::Result<(String, Recording)>>,
) -> anyhow::Result<()> {
    for (recording, read) in (0..).zip(recordings) {
        let (user, whole) = read?;
        for events in pieces_of(&whole) {
            let piece = v1::EnrollRequest {
                user_id: user.clone(),
                recording,
                events: Some(events),
                ..template.clone()
            };
            if pieces.blocking_send(piece).is_err() {
                // The server has ended the call, and its status says why.
                return Ok(());
            }
        }
    }
    pieces.blocking_send(v1::EnrollRequest { commit: true, ..template.clone() }).ok();
    Ok(())
}

/// A recording as one message or more, each within the server's limits.
pub fn pieces_of(recording: &Recording) -> impl Iterator<Item = v1::Events> {
    // Application events are up to 400 bytes each, where the others are under 20.
    let size = if recording.app.is_empty() { MAX_EVENTS } else { MAX_EVENTS / 5 };
    let nothing = recording.events().is_empty().then(v1::Events::default);
    recording.events().batches(size).map(v1::Events::encode_from).chain(nothing)
}
