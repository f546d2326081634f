//! What belongs to the tenant and to no one user: population and group models, and keys.

use crate::backend::{Scan, Table, Transaction};
use crate::{ApiKeyRecord, GroupRecord, Notice, PopulationRecord, Result, Store, StoreError};
use serde::{Serialize, de::DeserializeOwned};

const GROUPS: &[u8] = b"groups";
const SIGNING_KEY: &[u8] = b"signing key";
const PURGE: &[u8] = b"purge";

impl Store {
    pub async fn population_versions(&self) -> Result<Vec<u64>> {
        let rows = self.backend.scan(Scan::keys(Table::Populations, self.key(&[]))).await?;
        Ok(rows
            .iter()
            .filter_map(|(key, _)| key.last_chunk().copied().map(u64::from_be_bytes))
            .collect())
    }

    pub async fn population(&self, version: u64) -> Result<Option<PopulationRecord>> {
        self.get_shared(Table::Populations, &version.to_be_bytes(), "population model").await
    }

    pub async fn put_population(&self, record: &PopulationRecord) -> Result<()> {
        self.commit(
            self.plan_shared(Table::Populations, &record.version.to_be_bytes(), record)?,
            None,
        )
        .await
    }

    pub async fn remove_population(&self, version: u64) -> Result<()> {
        self.remove(Table::Populations, &version.to_be_bytes(), None).await
    }

    pub async fn groups(&self) -> Result<Option<GroupRecord>> {
        self.get_shared(Table::Singles, GROUPS, "group model").await
    }

    pub async fn put_groups(&self, record: Option<&GroupRecord>) -> Result<()> {
        match record {
            Some(record) => {
                self.commit(self.plan_shared(Table::Singles, GROUPS, record)?, Some(Notice::Groups))
                    .await
            }
            None => self.remove(Table::Singles, GROUPS, Some(Notice::Groups)).await,
        }
    }

    pub async fn api_keys(&self) -> Result<Vec<ApiKeyRecord>> {
        let rows = self.backend.scan(Scan::all(Table::ApiKeys, self.key(&[]))).await?;
        // A damaged key admits nobody, and must not lock out the others.
        Ok(rows
            .iter()
            .filter_map(|(key, sealed)| self.shared.open(key, sealed, "API key").ok())
            .collect())
    }

    pub async fn put_api_keys(&self, records: &[ApiKeyRecord]) -> Result<()> {
        let mut transaction = Transaction::default();
        for record in records {
            transaction
                .writes
                .extend(self.plan_shared(Table::ApiKeys, record.id.as_bytes(), record)?.writes);
        }
        self.commit(transaction, Some(Notice::Keys)).await
    }

    pub async fn remove_api_key(&self, id: &str) -> Result<()> {
        self.remove(Table::ApiKeys, id.as_bytes(), Some(Notice::Keys)).await
    }

    pub async fn signing_key(&self) -> Result<Option<Vec<u8>>> {
        self.get_shared(Table::Singles, SIGNING_KEY, "signing key").await
    }

    /// Returns the key that is stored, which is another replica's if that was first.
    pub async fn offer_signing_key(&self, key: Vec<u8>) -> Result<Vec<u8>> {
        let mut transaction = self.plan_shared(Table::Singles, SIGNING_KEY, &key)?;
        transaction.expect(Table::Singles, self.key(&[SIGNING_KEY]), None);
        match self.commit(transaction, None).await {
            Err(StoreError::Conflict) => self.signing_key().await?.ok_or(StoreError::Conflict),
            committed => committed.map(|()| key),
        }
    }

    /// A mark, if somebody was erased whose rows may still be inside other users' models.
    pub async fn purge_due(&self) -> Result<Option<Vec<u8>>> {
        self.backend.get(Table::Singles, &self.key(&[PURGE])).await
    }

    /// Clears the mark, unless there has been another erasure since.
    pub async fn purge_done(&self, mark: Vec<u8>) -> Result<()> {
        let mut transaction = Transaction::default();
        transaction.expect(Table::Singles, self.key(&[PURGE]), Some(mark));
        transaction.delete(Table::Singles, self.key(&[PURGE]));
        match self.commit(transaction, None).await {
            Err(StoreError::Conflict) => Ok(()),
            committed => committed,
        }
    }

    pub(crate) fn plan_purge(&self, transaction: &mut Transaction) {
        transaction.put(Table::Singles, self.key(&[PURGE]), self.order(crate::now()));
    }

    async fn get_shared<T: DeserializeOwned>(
        &self,
        table: Table,
        name: &[u8],
        what: &'static str,
    ) -> Result<Option<T>> {
        let key = self.key(&[name]);
        self.backend
            .get(table, &key)
            .await?
            .map(|sealed| self.shared.open(&key, &sealed, what))
            .transpose()
    }

    fn plan_shared(
        &self,
        table: Table,
        name: &[u8],
        record: &impl Serialize,
    ) -> Result<Transaction> {
        let (key, mut transaction) = (self.key(&[name]), Transaction::default());
        transaction.put(table, key.clone(), self.shared.seal(&key, record)?);
        Ok(transaction)
    }

    async fn remove(&self, table: Table, name: &[u8], notice: Option<Notice>) -> Result<()> {
        let mut transaction = Transaction::default();
        transaction.delete(table, self.key(&[name]));
        self.commit(transaction, notice).await
    }
}
