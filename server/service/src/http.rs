//! The HTTP side: metrics for Prometheus, and a health check.

use axum::http::{StatusCode, header::CONTENT_TYPE};
use axum::response::IntoResponse;
use axum::{Router, routing::get};
use prometheus::{TEXT_FORMAT, TextEncoder};

pub(crate) fn router() -> Router {
    Router::new().route("/metrics", get(metrics)).route("/healthz", get(async || "serving\n"))
}

async fn metrics() -> impl IntoResponse {
    let text = TextEncoder::new().encode_to_string(&prometheus::gather());
    text.map(|text| ([(CONTENT_TYPE, TEXT_FORMAT)], text))
        .map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))
}
