//! The audit log. An entry about a user is sealed by their key, and is erased with them.

use crate::backend::{Row, Scan, Table, Transaction};
use crate::store::{NOBODY, ORDER_BYTES, enclose, leading_time};
use crate::{AuditEntry, Result, Store, UserKey, seal::SecretKey};
use std::ops::Range;
use stillme_engine::Millis;

pub struct AuditQuery {
    pub user: Option<UserKey>,
    pub times: Range<Millis>,
    /// From the page before.
    pub cursor: Option<Vec<u8>>,
    pub limit: usize,
}

impl Store {
    pub async fn audit(&self, entries: &[AuditEntry]) -> Result<()> {
        let mut transaction = Transaction::default();
        for entry in entries {
            let user = entry.user.as_deref().map_or(NOBODY, |name| self.user_key(name));
            let secret = if user == NOBODY { self.shared } else { self.provide_key(user).await? };
            self.plan_audit(&mut transaction, user, &secret, entry)?;
        }
        self.commit(transaction, None).await
    }

    /// A page of entries, oldest first, and the cursor of the next.
    pub async fn audit_entries(
        &self,
        query: AuditQuery,
    ) -> Result<(Vec<AuditEntry>, Option<Vec<u8>>)> {
        let (table, prefix) = match query.user {
            Some(user) => (Table::AuditByUser, self.key(&[&user.0])),
            None => (Table::Audit, self.key(&[])),
        };
        let start = query.cursor.unwrap_or_else(|| query.times.start.max(0).to_be_bytes().into());
        let after = Some([&prefix[..], &start].concat());
        let rows = self
            .backend
            .scan(Scan { after, limit: query.limit, ..Scan::all(table, prefix) })
            .await?;
        let mut entries = Vec::new();
        for (key, value) in &rows {
            if leading_time(order_of(key))? >= query.times.end {
                return Ok((entries, None));
            }
            let key = self.key(&[order_of(key)]);
            let value = if table == Table::Audit {
                Some(value.clone())
            } else {
                self.backend.get(Table::Audit, &key).await?
            };
            entries.extend(self.open_enclosed(&key, &value.unwrap_or_default()).await?);
        }
        Ok((
            entries,
            rows.last().filter(|_| rows.len() == query.limit).map(|(key, _)| order_of(key).into()),
        ))
    }

    /// Drops the entries from before `before`, and the oldest beyond `most`.
    pub async fn prune_audit(&self, before: Millis, most: usize) -> Result<()> {
        let mut left = 0;
        let count = |_: &mut Transaction, _| {
            left += 1;
            Ok(())
        };
        self.sweep(Scan::keys(Table::Audit, self.key(&[])), count).await?;
        let plan = |transaction: &mut Transaction, (key, value): Row| {
            if left > most || leading_time(order_of(&key))? < before {
                left = left.saturating_sub(1);
                transaction.delete(
                    Table::AuditByUser,
                    self.key(&[value.get(..16).unwrap_or_default(), order_of(&key)]),
                );
                transaction.delete(Table::Audit, key);
            }
            Ok(())
        };
        self.sweep(Scan::all(Table::Audit, self.key(&[])), plan).await
    }

    pub(crate) fn plan_audit(
        &self,
        transaction: &mut Transaction,
        user: UserKey,
        secret: &SecretKey,
        entry: &AuditEntry,
    ) -> Result<()> {
        let order = self.order(entry.time);
        let key = self.key(&[&order]);
        transaction.put(Table::Audit, key.clone(), enclose(user, secret, &key, entry)?);
        if user != NOBODY {
            transaction.put(Table::AuditByUser, self.key(&[&user.0, &order]), Vec::new());
        }
        Ok(())
    }
}

fn order_of(key: &[u8]) -> &[u8] {
    &key[key.len().saturating_sub(ORDER_BYTES)..]
}
