//! Encodes and encrypts records.

use crate::{Result, StoreError};
use chacha20poly1305::aead::{Aead, Payload};
use chacha20poly1305::{KeyInit, XChaCha20Poly1305};
use serde::{Serialize, de::DeserializeOwned};

const NONCE: usize = 24;

#[derive(Clone, Copy)]
pub(crate) struct SecretKey(pub [u8; 32]);

impl SecretKey {
    pub(crate) fn random() -> Self {
        Self(rand::random())
    }

    pub(crate) fn derive(&self, purpose: &str) -> Self {
        Self(blake3::derive_key(purpose, &self.0))
    }

    /// `place` is authenticated, so a record cannot be moved to another key.
    pub(crate) fn seal(&self, place: &[u8], record: &impl Serialize) -> Result<Vec<u8>> {
        let plain =
            postcard::to_stdvec(record).map_err(|error| StoreError::Io(error.to_string()))?;
        let nonce: [u8; NONCE] = rand::random();
        let sealed = XChaCha20Poly1305::new(&self.0.into())
            .encrypt(&nonce.into(), Payload { msg: &plain, aad: place })
            .map_err(|_| StoreError::Io("a record is too large to encrypt".into()))?;
        Ok([&nonce[..], &sealed].concat())
    }

    pub(crate) fn open<T: DeserializeOwned>(
        &self,
        place: &[u8],
        sealed: &[u8],
        what: &'static str,
    ) -> Result<T> {
        let decode = || {
            let (nonce, msg) = sealed.split_first_chunk::<NONCE>()?;
            let cipher = XChaCha20Poly1305::new(&self.0.into());
            postcard::from_bytes(&cipher.decrypt(nonce.into(), Payload { msg, aad: place }).ok()?)
                .ok()
        };
        decode().ok_or(StoreError::Damaged(what))
    }
}
