//! Verifies the identity provider's ID, access and logout tokens.

use crate::{Oidc, fetch_json, http_client, settings::url_fault};
use anyhow::{bail, ensure};
use jsonwebtoken::jwk::{AlgorithmParameters, Jwk, PublicKeyUse};
use jsonwebtoken::{DecodingKey, Validation, errors::ErrorKind};
use parking_lot::RwLock;
use quick_cache::sync::Cache;
use serde::Deserialize;
use serde_json::Value;
use std::sync::Arc;
use std::time::{Duration, Instant};
use stillme_engine::Millis;

const LOGOUT_EVENT: &str = "http://schemas.openid.net/event/backchannel-logout";
const CLOCK_LEEWAY_SECONDS: u64 = 30;
const KEYS_LAST: Duration = Duration::from_secs(600);
/// Made-up key ids must not turn into a flood of requests to the provider.
const LEAST_BETWEEN_FETCHES: Duration = Duration::from_secs(5);
const TOKENS_REMEMBERED: usize = 100_000;
const MOST_TOKEN_BYTES: usize = 16 << 10;

/// What a valid token says about a login.
#[derive(Debug)]
pub struct Login {
    pub user: String,
    pub session: Option<String>,
    pub authenticated: Option<Millis>,
    pub second_factor: bool,
    pub roles: Vec<String>,
    expires: Millis,
}

/// Has a user, a session or both.
#[derive(Debug)]
pub struct Logout {
    pub user: Option<String>,
    pub session: Option<String>,
    pub issued: Millis,
}

#[derive(Debug, thiserror::Error)]
pub enum TokenError {
    #[error("the token is not valid: {0}")]
    Invalid(String),
    #[error("the identity provider's keys could not be fetched")]
    NoKeys,
}

pub struct Verifier {
    settings: Oidc,
    plaintext: bool,
    client: reqwest::Client,
    keys: RwLock<Keys>,
    /// When a fetch was last tried. Held during one.
    fetching: tokio::sync::Mutex<Option<Instant>>,
    /// A proxy shows the same token with every request, and a signature costs more than the rest.
    verified: Cache<[u8; 32], Arc<Login>>,
}

#[derive(Default)]
struct Keys {
    jwks: Vec<Jwk>,
    fetched: Option<Instant>,
}

impl Verifier {
    pub fn new(settings: Oidc, plaintext: bool) -> anyhow::Result<Self> {
        let (keys, fetching, verified) =
            (RwLock::default(), Default::default(), Cache::new(TOKENS_REMEMBERED));
        Ok(Self { settings, plaintext, client: http_client()?, keys, fetching, verified })
    }

    pub fn settings(&self) -> &Oidc {
        &self.settings
    }

    pub async fn login(&self, token: &str, now: Millis) -> Result<Arc<Login>, TokenError> {
        let hash = *blake3::hash(token.as_bytes()).as_bytes();
        if let Some(login) = self.verified.get(&hash).filter(|login| now < login.expires) {
            return Ok(login);
        }
        let claims = self.claims(token, &["exp", "iss", "aud", "sub"]).await?;
        if !claims["events"].is_null() {
            return Err(TokenError::Invalid("it is an event's token, not a login's".into()));
        }
        let roles = self.settings.roles_claim.as_ref().and_then(|name| {
            claims.get(name).or_else(|| name.split('.').try_fold(&claims, Value::get))?.as_array()
        });
        let login = Arc::new(Login {
            user: text(&claims["sub"]).unwrap_or_default(),
            session: text(&claims["sid"]),
            authenticated: time(&claims["auth_time"]),
            second_factor: self.settings.second_factor_acr.iter().any(|acr| claims["acr"] == **acr),
            roles: roles.into_iter().flatten().filter_map(text).collect(),
            // Checked again after a while, in case the provider has withdrawn the key.
            expires: time(&claims["exp"]).unwrap_or(0).min(now + stillme_engine::millis(KEYS_LAST)),
        });
        self.verified.insert(hash, login.clone());
        Ok(login)
    }

    /// By OpenID Connect Back-Channel Logout 1.0, section 2.6.
    pub async fn logout(&self, token: &str) -> Result<Logout, TokenError> {
        let claims = self.claims(token, &["iss", "aud"]).await?;
        let (user, session) = (text(&claims["sub"]), text(&claims["sid"]));
        let is_logout = claims["events"][LOGOUT_EVENT].is_object() && claims["nonce"].is_null();
        match time(&claims["iat"]) {
            Some(issued) if is_logout && (user.is_some() || session.is_some()) => {
                Ok(Logout { user, session, issued })
            }
            _ => Err(TokenError::Invalid(
                "it needs the logout event, `iat`, a `sub` or `sid`, and no `nonce`".into(),
            )),
        }
    }

    async fn claims(&self, token: &str, required: &[&str]) -> Result<Value, TokenError> {
        let invalid = |error: jsonwebtoken::errors::Error| {
            TokenError::Invalid(match error.kind() {
                ErrorKind::ExpiredSignature => "it has expired".into(),
                ErrorKind::InvalidIssuer => "its `iss` is not oidc.issuer".into(),
                ErrorKind::InvalidAudience => "its `aud` is not oidc.audience".into(),
                ErrorKind::MissingRequiredClaim(claim) => format!("it has no `{claim}`"),
                _ => "it is not a JWT that the provider signed".into(),
            })
        };
        if token.len() > MOST_TOKEN_BYTES {
            return Err(TokenError::Invalid("it is larger than 16 KiB".into()));
        }
        let header = jsonwebtoken::decode_header(token).map_err(invalid)?;
        // The algorithm must suit the key, and no shared-secret key is ever kept.
        let mut validation = Validation::new(header.alg);
        validation.set_required_spec_claims(required);
        validation.set_issuer(&[&self.settings.issuer]);
        validation.set_audience(&[&self.settings.audience]);
        (validation.leeway, validation.validate_nbf) = (CLOCK_LEEWAY_SECONDS, true);
        let key =
            DecodingKey::from_jwk(&self.key(header.kid.as_deref()).await?).map_err(invalid)?;
        Ok(jsonwebtoken::decode(token, &key, &validation).map_err(invalid)?.claims)
    }

    /// While the provider is down, the keys that were last fetched stay in use.
    async fn key(&self, id: Option<&str>) -> Result<Jwk, TokenError> {
        let find = || {
            self.keys
                .read()
                .jwks
                .iter()
                .find(|key| id.is_none() || key.common.key_id.as_deref() == id)
                .cloned()
        };
        let is_fresh = || self.keys.read().fetched.is_some_and(|time| time.elapsed() < KEYS_LAST);
        let turn = match find() {
            Some(key) if is_fresh() => return Ok(key),
            Some(_) => self.fetching.try_lock().ok(),
            None => Some(self.fetching.lock().await),
        };
        if let Some(mut tried) =
            turn.filter(|tried| tried.is_none_or(|time| time.elapsed() >= LEAST_BETWEEN_FETCHES))
        {
            match self.fetch_keys().await {
                Ok(jwks) => *self.keys.write() = Keys { jwks, fetched: Some(Instant::now()) },
                Err(error) => tracing::error!(
                    error = format!("{error:#}"),
                    "the provider's keys could not be fetched"
                ),
            }
            *tried = Some(Instant::now());
        }
        let unknown = || TokenError::Invalid("its key is not among the provider's".into());
        find().ok_or_else(|| if is_fresh() { unknown() } else { TokenError::NoKeys })
    }

    async fn fetch_keys(&self) -> anyhow::Result<Vec<Jwk>> {
        #[derive(Deserialize)]
        struct Discovery {
            issuer: String,
            jwks_uri: String,
        }
        #[derive(Deserialize)]
        struct Set {
            keys: Vec<Value>,
        }
        let url = match &self.settings.jwks_uri {
            Some(url) => url.clone(),
            None => {
                let url = format!(
                    "{}/.well-known/openid-configuration",
                    self.settings.issuer.trim_end_matches('/')
                );
                let found: Discovery = fetch_json(self.client.get(url)).await?;
                ensure!(
                    found.issuer == self.settings.issuer,
                    "discovery names the issuer {:?}",
                    found.issuer
                );
                found.jwks_uri
            }
        };
        if let Some(fault) = url_fault(&url, self.plaintext) {
            bail!("jwks_uri {fault}");
        }
        // One by one, since a set may also hold kinds of keys that are of no use here.
        let set: Set = fetch_json(self.client.get(url)).await?;
        let signs = |key: &Jwk| {
            key.common.public_key_use != Some(PublicKeyUse::Encryption)
                && !matches!(key.algorithm, AlgorithmParameters::OctetKey(_))
        };
        Ok(set
            .keys
            .into_iter()
            .filter_map(|key| serde_json::from_value(key).ok())
            .filter(signs)
            .collect())
    }
}

fn text(claim: &Value) -> Option<String> {
    claim.as_str().filter(|text| !text.is_empty()).map(str::to_owned)
}

fn time(claim: &Value) -> Option<Millis> {
    claim.as_f64().map(|seconds| (seconds * 1000.0) as Millis)
}
