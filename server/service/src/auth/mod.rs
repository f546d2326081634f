//! Admits callers by their API key.

mod keys;

pub(crate) use keys::Keys;

use crate::deployment::{DEFAULT_TENANT, Deployment};
use crate::error::{Error, Result};
use crate::{now, tenant::Tenant};
use anyhow::{Context, ensure};
use std::{path::Path, sync::Arc};
use stillme_store::{AuditEntry, Scope};
use tokio_util::sync::CancellationToken;
use tonic::{Request, Status, service::Interceptor};

pub(crate) const KEY_HEADER: &str = "x-stillme-key";
const LEAST_KEY_BYTES: usize = 32;

#[derive(Clone)]
pub(crate) struct Caller {
    tenant: Arc<Tenant>,
    key: Arc<Key>,
}

pub(crate) struct Key {
    id: String,
    scopes: Vec<Scope>,
    /// Cancelled when the key is revoked or expires, or the server drains.
    ended: CancellationToken,
}

impl Caller {
    /// The caller's tenant, which is the only way to reach one.
    pub(crate) fn tenant(&self, scope: Scope) -> Result<&Arc<Tenant>> {
        let allowed = self.key.scopes.iter().any(|held| *held == scope || *held == Scope::Admin);
        if allowed { Ok(&self.tenant) } else { Err(Error::Scope(scope)) }
    }

    pub(crate) fn is_root(&self) -> bool {
        self.key.id == Key::ROOT
    }

    /// Resolves when the caller's streams must end, with the reason.
    pub(crate) fn ended(&self) -> impl Future<Output = Error> + Send + use<> {
        let (ended, draining) = (self.key.ended.clone(), self.tenant.draining.clone());
        async move {
            ended.cancelled().await;
            if draining.is_cancelled() {
                Error::Draining
            } else {
                Error::Key("the API key was revoked or has expired")
            }
        }
    }

    /// An audit entry for something that this caller does now.
    pub(crate) fn did(
        &self,
        action: &str,
        user: Option<&str>,
        detail: impl Into<String>,
    ) -> AuditEntry {
        let (actor, action, user) = (self.key.id.clone(), action.into(), user.map(str::to_owned));
        AuditEntry {
            time: now(),
            action,
            actor,
            user,
            detail: detail.into(),
            ..AuditEntry::default()
        }
    }
}

impl Key {
    const ROOT: &str = "admin.key";

    pub(crate) fn root(draining: &CancellationToken) -> Arc<Self> {
        Arc::new(Self {
            id: Self::ROOT.into(),
            scopes: vec![Scope::Admin],
            ended: draining.clone(),
        })
    }
}

impl Deployment {
    /// `own` is the value of [`KEY_HEADER`], which is for requests whose `Authorization` is the
    /// user's. The root key acts for another tenant when it is followed by `@` and that name.
    pub(crate) fn admit(&self, own: Option<&str>, authorization: Option<&str>) -> Result<Caller> {
        let missing =
            Error::Key("send the API key as `authorization: Bearer KEY` or `x-stillme-key: KEY`");
        let presented = own.or_else(|| bearer(authorization?)).ok_or(missing)?.trim();
        let (secret, tenant) = presented.split_once('@').unwrap_or((presented, DEFAULT_TENANT));
        // Hashes are compared, so the time taken tells nothing about a key.
        let hash = blake3::hash(secret.as_bytes());
        if hash == self.root_hash {
            let tenant =
                self.tenant(tenant).map_err(|_| Error::Key("the tenant is not configured"))?;
            return Ok(Caller { tenant: tenant.clone(), key: self.root_key.clone() });
        }
        let of = |tenant: &Arc<Tenant>| {
            Some(Caller { key: tenant.keys.find(hash.as_bytes())?, tenant: tenant.clone() })
        };
        self.tenants
            .values()
            .find_map(of)
            .filter(|_| secret == presented)
            .ok_or(Error::Key("the API key is not valid"))
    }
}

pub(crate) fn bearer(authorization: &str) -> Option<&str> {
    authorization
        .split_once(' ')
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        .map(|(_, token)| token.trim())
}

/// Refuses a gRPC call before its message is read, and gives the others their [`Caller`].
#[derive(Clone)]
pub(crate) struct Gate(pub(crate) Arc<Deployment>);

impl Interceptor for Gate {
    fn call(&mut self, mut request: Request<()>) -> std::result::Result<Request<()>, Status> {
        let header = |name| request.metadata().get(name).and_then(|value| value.to_str().ok());
        let caller = self.0.admit(header(KEY_HEADER), header("authorization"))?;
        request.extensions_mut().insert(caller);
        Ok(request)
    }
}

/// Reads `admin.key`, after making one if there is none.
pub(crate) fn admin_key(data_dir: &Path) -> anyhow::Result<String> {
    let path = data_dir.join("admin.key");
    if !path.exists() {
        let written = stillme_store::write_new(&path, format!("{}\n", new_secret()).as_bytes());
        written.with_context(|| format!("cannot write {}", path.display()))?;
    }
    let key = std::fs::read_to_string(&path)
        .with_context(|| format!("cannot read {}", path.display()))?;
    let key = key.trim();
    ensure!(
        key.len() >= LEAST_KEY_BYTES
            && key.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'@'),
        "{} must hold one key of {LEAST_KEY_BYTES} or more printable characters, without @; remove it to get a new one",
        path.display()
    );
    Ok(key.to_owned())
}

/// Short enough to be hashed in one block.
fn new_secret() -> String {
    format!("stillme_{}", hex::encode(rand::random::<[u8; 24]>()))
}
