//! Hears what replicas commit, through `LISTEN`.

use super::CHANNEL;
use crate::Result;
use deadpool_postgres::tokio_postgres::{AsyncMessage, Client, Config};
use futures_util::stream::{self, BoxStream, StreamExt};
use std::time::Duration;
use tokio::{sync::broadcast, task::AbortHandle};
use tokio_postgres_rustls::MakeRustlsConnect;

const BACKLOG: usize = 16_384;
/// Short, because a termination elsewhere goes unseen until the connection is back.
const RECONNECT_PAUSE: Duration = Duration::from_millis(100);

type Notices = broadcast::Sender<Option<Vec<u8>>>;
type Messages = BoxStream<'static, AsyncMessage>;

/// Returns once it is listening.
pub(super) async fn start(
    config: Config,
    tls: MakeRustlsConnect,
) -> Result<(Notices, AbortHandle)> {
    let notices = Notices::new(BACKLOG);
    let (mut listening, sender) = (listen(&config, &tls).await?, notices.clone());
    let task = tokio::spawn(async move {
        loop {
            while let Some(message) = listening.1.next().await {
                if let AsyncMessage::Notification(notification) = message {
                    sender.send(hex::decode(notification.payload()).ok()).ok();
                }
            }
            tracing::error!("lost the database; reconnecting");
            listening = loop {
                tokio::time::sleep(RECONNECT_PAUSE).await;
                if let Ok(listening) = listen(&config, &tls).await {
                    break listening;
                }
            };
            tracing::info!("the database is back");
            sender.send(None).ok();
        }
    });
    Ok((notices, task.abort_handle()))
}

/// The connection lasts as long as the client does.
async fn listen(config: &Config, tls: &MakeRustlsConnect) -> Result<(Client, Messages)> {
    let (client, mut connection) = config.connect(tls.clone()).await?;
    let mut messages =
        stream::poll_fn(move |cx| connection.poll_message(cx).map(|next| next?.ok())).boxed();
    let command = format!("LISTEN {CHANNEL}");
    // Polling the messages is what drives the connection. Any that this drops are from before the
    // caller knows that it is listening.
    tokio::select! {
        done = client.batch_execute(&command) => done?,
        _ = messages.by_ref().count() => return Err(crate::StoreError::Io("PostgreSQL hung up".into())),
    }
    Ok((client, messages))
}
