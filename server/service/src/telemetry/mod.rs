//! Logs, traces and metrics. None of them names a user or a session.

mod alerts;
mod metrics;

pub(crate) use alerts::Alerts;
pub(crate) use metrics::Metrics;

use crate::config::{self, LogFormat};
use opentelemetry::propagation::{Extractor, TextMapPropagator};
use opentelemetry::trace::TracerProvider;
use opentelemetry_otlp::{MetricExporter, SpanExporter, WithExportConfig, WithTonicConfig};
use opentelemetry_sdk::trace::{Sampler, SdkTracerProvider};
use opentelemetry_sdk::{Resource, metrics::SdkMeterProvider, propagation::TraceContextPropagator};
use std::io::IsTerminal;
use tonic::codegen::http::{HeaderMap, Request};
use tonic::transport::ClientTlsConfig;
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::{
    EnvFilter, Layer, filter::Targets, layer::SubscriberExt, util::SubscriberInitExt,
};

/// The process's exporters.
pub struct Telemetry {
    meters: SdkMeterProvider,
    tracers: Option<SdkTracerProvider>,
}

impl Telemetry {
    /// Call it once, within a tokio runtime, before a server is started.
    pub fn install(config: &config::Telemetry) -> anyhow::Result<Self> {
        let resource = Resource::builder().with_service_name("stillme").build();
        let prometheus = opentelemetry_prometheus::exporter()
            .with_registry(prometheus::default_registry().clone());
        let mut meters = SdkMeterProvider::builder()
            .with_resource(resource.clone())
            .with_reader(prometheus.build()?);
        let mut tracers = None;
        if let Some(endpoint) = &config.otlp_endpoint {
            let metrics = aimed(MetricExporter::builder().with_tonic(), endpoint).build()?;
            let spans = aimed(SpanExporter::builder().with_tonic(), endpoint).build()?;
            let sampler =
                Sampler::ParentBased(Box::new(Sampler::TraceIdRatioBased(config.trace_share)));
            meters = meters.with_periodic_exporter(metrics);
            let provider =
                SdkTracerProvider::builder().with_resource(resource).with_sampler(sampler);
            tracers = Some(provider.with_batch_exporter(spans).build());
        }
        let meters = meters.build();
        opentelemetry::global::set_meter_provider(meters.clone());

        let log = tracing_subscriber::fmt::layer().with_writer(std::io::stderr);
        let log = match config.log_format {
            LogFormat::Json => log.json().flatten_event(true).with_span_list(false).boxed(),
            LogFormat::Text => log.with_ansi(std::io::stderr().is_terminal()).boxed(),
        };
        let traces = tracers.as_ref().map(|provider| {
            let ours = Targets::new().with_target("stillme", tracing::Level::INFO);
            tracing_opentelemetry::layer().with_tracer(provider.tracer("stillme")).with_filter(ours)
        });
        tracing_subscriber::registry()
            .with(log.with_filter(EnvFilter::try_new(&config.log)?))
            .with(traces)
            .try_init()?;
        Ok(Self { meters, tracers })
    }

    /// Sends what is left. It blocks, and needs the runtime to keep running meanwhile.
    pub fn flush(self) {
        let flushed =
            self.tracers.map_or(Ok(()), |tracers| tracers.shutdown()).and(self.meters.shutdown());
        if let Err(error) = flushed {
            tracing::warn!(%error, "the last telemetry was not sent");
        }
    }
}

/// A span for a gRPC call, within the caller's trace if it sent a `traceparent`.
pub(crate) fn call_span(request: &Request<()>) -> tracing::Span {
    let name = request.uri().path().trim_start_matches('/');
    let span =
        tracing::info_span!("call", otel.name = name, otel.kind = "server", rpc.system = "grpc");
    span.set_parent(TraceContextPropagator::new().extract(&Headers(request.headers()))).ok();
    span
}

fn aimed<B: WithExportConfig + WithTonicConfig>(builder: B, endpoint: &str) -> B {
    let builder = builder.with_endpoint(endpoint);
    if endpoint.starts_with("https:") {
        builder.with_tls_config(ClientTlsConfig::new().with_native_roots())
    } else {
        builder
    }
}

struct Headers<'a>(&'a HeaderMap);

impl Extractor for Headers<'_> {
    fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key)?.to_str().ok()
    }

    fn keys(&self) -> Vec<&str> {
        self.0.keys().map(|name| name.as_str()).collect()
    }
}
