//! Speaks to identity providers: verifies their tokens and sends them signals.

mod calls;
mod oidc;
mod settings;
mod shared_signals;
mod transmitter;

pub use oidc::{Login, Logout, TokenError, Verifier};
pub use settings::{Call, OAuth, Oidc, Receiver, Signals};
pub use transmitter::Transmitter;

use std::time::Duration;

/// Redirects are not followed: they would carry credentials to wherever they point.
#[expect(
    deprecated,
    reason = "tonic uses ring too, and a second provider would double the C to build"
)]
pub fn http_client() -> reqwest::Result<reqwest::Client> {
    // This fails if it has been done already, which is as good.
    rustls::crypto::ring::default_provider().install_default().ok();
    reqwest::Client::builder()
        .timeout(Duration::from_secs(10))
        .redirect(reqwest::redirect::Policy::none())
        .user_agent(concat!("stillme/", env!("CARGO_PKG_VERSION")))
        .build()
}

/// Sends a request whose answer must be a success and a small JSON document.
async fn fetch_json<T: serde::de::DeserializeOwned>(
    request: reqwest::RequestBuilder,
) -> anyhow::Result<T> {
    const MOST_BYTES: usize = 1 << 20;
    let (mut response, mut body) = (request.send().await?.error_for_status()?, Vec::new());
    while let Some(piece) = response.chunk().await? {
        body.extend(piece);
        anyhow::ensure!(body.len() <= MOST_BYTES, "the answer is larger than 1 MiB");
    }
    Ok(serde_json::from_slice(&body)?)
}
