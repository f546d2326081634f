//! A tenant's API keys.

use super::{Key, new_secret};
use crate::error::{Error, Result};
use crate::{now, tenant::Tenant};
use arc_swap::ArcSwap;
use std::{collections::HashMap, sync::Arc};
use stillme_engine::Millis;
use stillme_store::{ApiKeyRecord, Scope};

const MOST_KEYS: usize = 1000;

type KeyAndExpiry = (Arc<Key>, Option<Millis>);

#[derive(Default)]
pub(crate) struct Keys {
    /// By hash.
    known: ArcSwap<HashMap<[u8; 32], KeyAndExpiry>>,
    /// Keeps an older reading of the store from replacing a newer one.
    reading: tokio::sync::Mutex<()>,
}

impl Keys {
    pub(super) fn find(&self, hash: &[u8; 32]) -> Option<Arc<Key>> {
        let known = self.known.load();
        known.get(hash).filter(|(_, expires)| !has_passed(*expires)).map(|(key, _)| key.clone())
    }

    pub(crate) fn end_expired_streams(&self) {
        self.known
            .load()
            .values()
            .filter(|(_, expires)| has_passed(*expires))
            .for_each(|(key, _)| key.ended.cancel());
    }
}

impl Tenant {
    pub(crate) async fn reload_keys(&self) -> Result<()> {
        let _reading = self.keys.reading.lock().await;
        let (old, mut new) = (self.keys.known.load_full(), HashMap::new());
        for ApiKeyRecord { id, hash, scopes, expires, .. } in self.store.api_keys().await? {
            let create = || Arc::new(Key { id, scopes, ended: self.draining.child_token() });
            new.insert(hash, (old.get(&hash).map_or_else(create, |(key, _)| key.clone()), expires));
        }
        old.iter()
            .filter(|(hash, _)| !new.contains_key(*hash))
            .for_each(|(_, (key, _))| key.ended.cancel());
        self.keys.known.store(new.into());
        Ok(())
    }

    /// Returns the key with its secret. `replaced` is stored along with it.
    pub(crate) async fn create_key(
        &self,
        name: String,
        scopes: Vec<Scope>,
        replaced: Option<ApiKeyRecord>,
    ) -> Result<(ApiKeyRecord, String)> {
        if self.keys.known.load().len() >= MOST_KEYS {
            return Err(Error::Limit(format!("the tenant has {MOST_KEYS} keys; revoke some")));
        }
        let (id, secret) = (hex::encode(rand::random::<[u8; 6]>()), new_secret());
        let hash = *blake3::hash(secret.as_bytes()).as_bytes();
        let record = ApiKeyRecord { id, name, hash, scopes, created: now(), expires: None };
        self.store
            .put_api_keys(&Vec::from_iter(replaced.into_iter().chain([record.clone()])))
            .await?;
        self.reload_keys().await?;
        Ok((record, secret))
    }

    pub(crate) async fn rotate_key(
        &self,
        id: &str,
        overlap: Millis,
    ) -> Result<(ApiKeyRecord, String)> {
        let mut old = self.key(id).await?;
        old.expires = Some(old.expires.unwrap_or(Millis::MAX).min(now() + overlap));
        self.create_key(old.name.clone(), old.scopes.clone(), Some(old)).await
    }

    pub(crate) async fn revoke_key(&self, id: &str) -> Result<()> {
        self.store.remove_api_key(&self.key(id).await?.id).await?;
        self.reload_keys().await
    }

    async fn key(&self, id: &str) -> Result<ApiKeyRecord> {
        self.store
            .api_keys()
            .await?
            .into_iter()
            .find(|key| key.id == id)
            .ok_or(Error::Unknown("key"))
    }
}

fn has_passed(time: Option<Millis>) -> bool {
    time.is_some_and(|time| time <= now())
}
