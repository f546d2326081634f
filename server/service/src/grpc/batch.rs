//! Takes one batch, from a stream, a unary call or a browser.

use crate::error::{Error, Result, check_name};
use crate::sessions::{Ingested, LiveSession};
use crate::tenant::Tenant;
use std::cell::{Cell, RefCell};
use std::{sync::Arc, time::Instant};
use stillme_engine::Batch;
use stillme_events::Recording;
use stillme_proto::v1;

/// Timing every batch would cost a tenth of what it measures.
const TIMED_ONE_IN: u32 = 64;

thread_local! {
    static DECODED: RefCell<Recording> = RefCell::default();
    static BATCHES: Cell<u32> = const { Cell::new(0) };
}

/// For callers that can wait: it also finds a session that another replica opened.
pub(crate) async fn submit(tenant: &Arc<Tenant>, mut batch: v1::EventBatch) -> Result<Ingested> {
    if tenant.store.is_shared() && check_name("session_id", &batch.session_id).is_ok() {
        tenant.find_session(&batch.session_id).await?;
    }
    let (session, ingested) = take(tenant, &mut batch)?;
    Ok(Ingested { answer: tenant.settled(&session, ingested.answer).await?, ..ingested })
}

/// Takes the events out of `batch` and leaves the rest, which the reply repeats.
pub(super) fn take(
    tenant: &Tenant,
    batch: &mut v1::EventBatch,
) -> Result<(Arc<LiveSession>, Ingested)> {
    let started = BATCHES
        .replace(BATCHES.get().wrapping_add(1))
        .is_multiple_of(TIMED_ONE_IN)
        .then(Instant::now);
    let taken = ingest(tenant, batch).inspect_err(|error| tenant.metrics.refusal(error.class().1));
    if let Some(started) = started {
        tenant.metrics.batch_took(started.elapsed());
    }
    taken
}

fn ingest(tenant: &Tenant, batch: &mut v1::EventBatch) -> Result<(Arc<LiveSession>, Ingested)> {
    check_name("session_id", &batch.session_id)?;
    if tenant.pressure.is_swamped() {
        return Err(Error::Overloaded);
    } else if batch.sequence == 0 {
        return Err(Error::Invalid("sequence is 0; number each collector's batches from 1".into()));
    }
    let session = tenant.sessions.get(&batch.session_id).ok_or(Error::UnknownSession)?;
    let events = batch.events.take().unwrap_or_default();
    let sent = events.count();
    let ingested = DECODED.with_borrow_mut(|decoded| {
        events.decode_into(decoded)?;
        let (collector, sequence, device) = (batch.collector_id, batch.sequence, batch.device_id);
        session.ingest(
            tenant,
            &Batch { collector, sequence, device, events: decoded.events() },
            sent,
            batch.flush,
        )
    })?;
    Ok((session, ingested))
}
