//! Sets up an authenticated channel.

use std::{net::IpAddr, time::Duration};

use stillme_proto::ApiKey;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};

use crate::{Error, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const KEEPALIVE: Duration = Duration::from_secs(20);
/// One stream carries the answers of thousands of sessions, and h2 ends a connection that holds
/// many small unread frames for the size of its window.
const STREAM_WINDOW: u32 = 4 << 20;
const CONNECTION_WINDOW: u32 = 16 << 20;

/// One HTTP/2 connection that adds the API key to each call, and reconnects when it is next used.
///
/// Clones share it. Any generated client takes one: `ProfileServiceClient::new(connection)`.
pub type Connection = InterceptedService<Channel, ApiKey>;

/// Where the server is, and how to trust it.
#[derive(Clone)]
pub struct ConnectOptions {
    /// `https://HOST:PORT`, or `http://` for a loopback address.
    pub url: String,
    /// White space around it is ignored.
    pub api_key: String,
    /// PEM certificates to trust instead of the system's.
    pub ca_pem: Option<Vec<u8>>,
    /// A PEM certificate and its private key, for a server that asks callers for one.
    pub identity_pem: Option<Vec<u8>>,
    /// Allows `http://` to any host. Whoever is on the way can then read the key and forge
    /// decisions.
    pub danger_allow_plaintext: bool,
}

impl ConnectOptions {
    /// Trusts the system's certificates.
    pub fn new(url: impl Into<String>, api_key: impl Into<String>) -> Self {
        Self {
            url: url.into(),
            api_key: api_key.into(),
            ca_pem: None,
            identity_pem: None,
            danger_allow_plaintext: false,
        }
    }

    /// Connects now, so that a wrong address or certificate shows at once.
    pub async fn connect(&self) -> Result<Connection> {
        let key = self.key()?;
        let channel = self.endpoint()?.connect().await.map_err(|error| {
            Error::Unavailable(format!("cannot connect to {}: {}", self.url, root_cause(&error)))
        })?;
        Ok(InterceptedService::new(channel, key))
    }

    pub(crate) fn connect_lazily(&self) -> Result<Connection> {
        Ok(InterceptedService::new(self.endpoint()?.connect_lazy(), self.key()?))
    }

    fn key(&self) -> Result<ApiKey> {
        let key = ApiKey::new(&self.api_key).ok().filter(|_| !self.api_key.trim().is_empty());
        key.ok_or_else(|| Error::Invalid("the API key must be one line of text".into()))
    }

    fn endpoint(&self) -> Result<Endpoint> {
        let invalid = |problem: &str| Error::Invalid(format!("{:?}: {problem}", self.url));
        let endpoint = Endpoint::from_shared(self.url.clone())
            .map_err(|_| invalid("not a URL"))?
            .connect_timeout(CONNECT_TIMEOUT)
            .http2_keep_alive_interval(KEEPALIVE)
            .keep_alive_timeout(KEEPALIVE)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW);
        let uri = endpoint.uri().clone();
        let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
        match uri.scheme_str().filter(|_| !self.url.starts_with("unix:")) {
            Some("https") => {
                let tls = ClientTlsConfig::new().domain_name(host).timeout(CONNECT_TIMEOUT);
                let tls = match &self.ca_pem {
                    Some(pem) => tls.ca_certificate(Certificate::from_pem(pem)),
                    None => tls.with_native_roots(),
                };
                let tls = self
                    .identity_pem
                    .iter()
                    .fold(tls, |tls, pem| tls.identity(Identity::from_pem(pem, pem)));
                endpoint.tls_config(tls).map_err(|error| invalid(&root_cause(&error)))
            }
            Some("http") if self.ca_pem.is_some() => Err(invalid("a CA needs an https:// URL")),
            Some("http") if is_loopback(host) || self.danger_allow_plaintext => Ok(endpoint),
            Some("http") => Err(invalid(
                "plain http would show the API key to the network; \
                 use https, or the option danger_allow_plaintext",
            )),
            _ => Err(invalid("the URL must begin with https:// or http://")),
        }
    }
}

fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

/// tonic's own message is just "transport error".
fn root_cause(mut error: &dyn std::error::Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Only builds the endpoint: nothing is dialled.
    fn problem(options: &ConnectOptions) -> Option<String> {
        options.endpoint().err().map(|error| error.to_string())
    }

    #[test]
    fn plain_http_is_for_loopback_unless_danger_is_accepted() {
        for url in ["http://127.0.0.1:1", "http://LOCALHOST:1", "http://[::1]:1"] {
            assert_eq!(problem(&ConnectOptions::new(url, "key")), None);
        }
        for url in ["http://192.0.2.1:1", "http://localhost.example", "http://127.0.0.1@a.example"]
        {
            let options = ConnectOptions::new(url, "key");
            assert!(problem(&options).unwrap().contains("danger_allow_plaintext"));
            assert_eq!(problem(&ConnectOptions { danger_allow_plaintext: true, ..options }), None);
        }
    }

    #[test]
    fn a_missing_scheme_and_an_unused_ca_are_named() {
        assert!(problem(&ConnectOptions::new("localhost:1", "key")).unwrap().contains("https://"));
        let options = ConnectOptions::new("http://localhost:1", "key");
        let with_ca = ConnectOptions { ca_pem: Some(Vec::new()), ..options };
        assert!(problem(&with_ca).unwrap().contains("a CA needs"));
    }
}
