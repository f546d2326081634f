//! Messages as JSON, the same on the command line, in the console and in exports.

use serde_json::{Value, json};
use stillme_proto::v1;

pub fn status(status: &v1::ProfileStatus) -> Value {
    let source = |source: &v1::SourceStatus| {
        json!({
            "source": word(source.source().as_str_name()),
            "ready": source.ready,
            "problem": source.problem,
            "model": source.model,
            "chunks": source.chunks,
            "chunks_needed": source.chunks_needed,
            "devices": source.devices,
            "population_version": source.population_version,
            "threshold": source.threshold,
            "holds_budget": source.holds_budget,
        })
    };
    json!({
        "user": status.user_id,
        "version": status.version,
        "earlier_versions": status.earlier_versions,
        "update_time_ms": status.update_time_ms,
        "group": status.group,
        "sources": status.sources.iter().map(source).collect::<Vec<_>>(),
    })
}

pub fn audit_entry(entry: &v1::AuditEntry) -> Value {
    json!({
        "time_ms": entry.time_ms,
        "action": entry.action,
        "actor": entry.actor,
        "user": entry.user_id,
        "session": entry.session_id,
        "reasons": entry.reasons,
        "score": entry.score,
        "model_version": entry.model_version,
        "policy_version": entry.policy_version,
        "detail": entry.detail,
    })
}

/// `STATE_MONITORING` as `monitoring`.
pub fn word(enum_name: &str) -> String {
    enum_name.split_once('_').map_or(enum_name, |(_, word)| word).to_lowercase()
}
