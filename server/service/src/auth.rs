//! Admits callers by their API key.

use anyhow::{Context, ensure};
use std::path::Path;
use tonic::{Request, Status, service::Interceptor};

const LEAST_KEY_BYTES: usize = 32;

/// Reads `admin.key`, after making one if there is none.
pub(crate) fn admin_key(data_dir: &Path) -> anyhow::Result<String> {
    let path = data_dir.join("admin.key");
    if !path.exists() {
        let key = format!("stillme_{}\n", hex::encode(rand::random::<[u8; 32]>()));
        stillme_store::write_new(&path, key.as_bytes())
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    let key = std::fs::read_to_string(&path)
        .with_context(|| format!("cannot read {}", path.display()))?;
    let key = key.trim();
    ensure!(
        key.len() >= LEAST_KEY_BYTES && key.bytes().all(|byte| byte.is_ascii_graphic()),
        "{} must hold one key of at least {LEAST_KEY_BYTES} printable characters; remove it to get a new one",
        path.display()
    );
    Ok(key.to_owned())
}

/// Compares hashes, whose equality takes constant time.
#[derive(Clone)]
pub(crate) struct Gate(blake3::Hash);

impl Gate {
    pub(crate) fn new(key: &str) -> Self {
        Self(blake3::hash(key.as_bytes()))
    }
}

impl Interceptor for Gate {
    fn call(&mut self, request: Request<()>) -> Result<Request<()>, Status> {
        let header = request.metadata().get("authorization").and_then(|value| value.to_str().ok());
        match header.and_then(|header| header.split_once(' ')) {
            Some((scheme, key)) if scheme.eq_ignore_ascii_case("bearer") => {
                if blake3::hash(key.trim().as_bytes()) == self.0 {
                    Ok(request)
                } else {
                    Err(Status::unauthenticated("the API key is not valid"))
                }
            }
            _ => {
                Err(Status::unauthenticated("send the metadata `authorization: Bearer <API key>`"))
            }
        }
    }
}
