//! Running the server: keys, TLS, configuration, telemetry and shutdown.

#![cfg(test)]

use opentelemetry_proto::tonic::collector::metrics::v1 as metrics;
use opentelemetry_proto::tonic::collector::trace::v1 as trace;
use std::os::unix::fs::PermissionsExt;
use std::sync::mpsc;
use stillme_client::ConnectOptions;
use stillme_proto::v1;
use stillme_tests::{Calls, PATIENCE, Server, pointer, run, stillme};
use tonic::{Code, Request, Response, Status, transport::Channel};
use tonic_health::pb::{
    HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient,
};
use tonic_reflection::pb::v1 as reflection;
use tonic_types::StatusExt;

#[tokio::test]
async fn calls_need_the_key_but_health_and_reflection_do_not() {
    let server = Server::start("");
    let mode = std::fs::metadata(server.data_dir().join("admin.key")).unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o600);
    let channel = Channel::from_shared(server.url.clone()).unwrap().connect().await.unwrap();

    let mut keyless = v1::session_service_client::SessionServiceClient::new(channel.clone());
    let refused = keyless.get_decision(v1::GetDecisionRequest::default()).await.unwrap_err();
    assert!(refused.code() == Code::Unauthenticated && refused.message().contains("Bearer"));
    let wrong = Calls(ConnectOptions::new(&server.url, "not the key").connect().await.unwrap());
    assert_eq!(wrong.decision("s").await.unwrap_err().code(), Code::Unauthenticated);
    assert_eq!(
        wrong.enrol(Default::default(), []).await.unwrap_err().code(),
        Code::Unauthenticated
    );
    let unknown = server.connect().await.decision("s").await.unwrap_err();
    assert_eq!(unknown.get_details_error_info().unwrap().reason, "UNKNOWN_SESSION");

    let check = HealthCheckRequest { service: "stillme.v1.SessionService".into() };
    let health = HealthClient::new(channel.clone()).check(check).await.unwrap().into_inner();
    assert_eq!(health.status(), ServingStatus::Serving);
    let list = reflection::server_reflection_request::MessageRequest::ListServices(String::new());
    let request =
        reflection::ServerReflectionRequest { message_request: Some(list), ..Default::default() };
    let mut client = reflection::server_reflection_client::ServerReflectionClient::new(channel);
    let mut replies =
        client.server_reflection_info(tokio_stream::iter([request])).await.unwrap().into_inner();
    assert!(
        format!("{:?}", replies.message().await.unwrap()).contains("stillme.v1.ProfileService")
    );
}

#[tokio::test]
async fn mutual_tls_checks_both_certificates() {
    let dir = tempfile::tempdir().unwrap();
    let issue = |name: &str| {
        let issued = rcgen::generate_simple_self_signed([name.to_owned()]).unwrap();
        let (path, both) =
            (dir.path().join(name), issued.cert.pem() + &issued.signing_key.serialize_pem());
        std::fs::write(&path, &both).unwrap();
        (path, Some(both.into_bytes()))
    };
    let ((own, ca_pem), (client_ca, known), (_, unknown)) =
        (issue("127.0.0.1"), issue("known"), issue("unknown"));
    let server = Server::start(&format!(
        "tls = {{ certificate = {own:?}, key = {own:?}, client_ca = {client_ca:?} }}"
    ));
    let admitted = async |ca_pem: &Option<Vec<u8>>, identity_pem| {
        let options = ConnectOptions {
            ca_pem: ca_pem.clone(),
            identity_pem,
            ..ConnectOptions::new(&server.url, &server.key)
        };
        let Ok(connection) = options.connect().await else { return false };
        Calls(connection).erase("nobody").await.is_ok()
    };
    assert!(server.url.starts_with("https://") && admitted(&ca_pem, known.clone()).await);
    assert!(
        !admitted(&None, known).await
            && !admitted(&ca_pem, None).await
            && !admitted(&ca_pem, unknown).await
    );
}

#[test]
fn a_bad_configuration_is_refused_with_the_place_of_each_fault() {
    let dir = tempfile::tempdir().unwrap();
    let refusal = |config: &str, variables: &[(&str, &str)]| {
        std::fs::write(dir.path().join("c.toml"), config).unwrap();
        let mut command = stillme();
        command
            .args(["serve", "--config", "c.toml"])
            .current_dir(&dir)
            .envs(variables.iter().copied());
        let (started, _, errors) = run(&mut command);
        assert!(!started);
        errors
    };
    // A later fault keeps the server from starting even if the address were let through.
    let all =
        refusal("listen = '0.0.0.0:0'\n[policy.window]\n\nsize = 0\n[limits]\nstreams = 0", &[]);
    for expected in
        ["c.toml:1: listen:", "danger_allow_plaintext", "c.toml:4: policy.window.size", "c.toml:6:"]
    {
        assert!(all.contains(expected), "{all}");
    }
    assert!(
        refusal("[policy]\ntreshold = 0.4", &[])
            .contains("c.toml:2: policy.treshold: unknown field")
    );
    assert!(refusal("[policy", &[]).contains("line 1"));
    assert!(
        refusal("", &[("STILLME_POLICY__TRESHOLD", "1")])
            .contains("STILLME_POLICY__TRESHOLD: unknown field")
    );
    let overridden = refusal("policy.threshold = 0.4", &[("STILLME_POLICY__THRESHOLD", "3")]);
    assert!(
        overridden.contains("STILLME_POLICY__THRESHOLD: must be 0 to 1, not 3"),
        "{overridden}"
    );
    assert!(!dir.path().join("stillme-data").exists());
}

#[tokio::test]
async fn a_directory_in_use_is_named_and_left_alone() {
    let server = Server::on("sled", "");
    let (listed, _, errors) =
        run(stillme().args(["profiles", "list", "--data-dir"]).arg(server.data_dir()));
    assert!(!listed && errors.contains("in use by another stillme process"), "{errors}");
    server.connect().await.open("s", "somebody").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn sigterm_drains_despite_a_stalled_client_and_keeps_what_was_learned() {
    let mut server = Server::on("sled", "drain_deadline = '3s'");
    let calls = server.connect().await;
    calls
        .open_as("s", "somebody", v1::Authentication::Strong)
        .await
        .play(&pointer(0, 1, 1000))
        .await;
    let mut polite =
        calls.sessions().stream_events(tokio_stream::pending()).await.unwrap().into_inner();
    let _stalled = calls.profiles().enroll(tokio_stream::pending()).await.unwrap();
    let _silent =
        std::net::TcpStream::connect(server.url.strip_prefix("http://").unwrap()).unwrap();

    assert!(tokio::task::block_in_place(|| server.terminate()).success());
    assert_eq!(polite.message().await.unwrap_err().message(), "the server is shutting down");
    assert!(
        server.log().lines().all(|line| serde_json::from_str::<serde_json::Value>(line).is_ok())
    );
    assert!(server.log().contains("the drain deadline passed"));
    server.restart();
    assert_eq!(server.connect().await.status("somebody").await.sources[0].chunks, 10);
}

#[derive(Clone)]
struct Collector(mpsc::Sender<String>);

#[tonic::async_trait]
impl trace::trace_service_server::TraceService for Collector {
    async fn export(
        &self,
        request: Request<trace::ExportTraceServiceRequest>,
    ) -> Result<Response<trace::ExportTraceServiceResponse>, Status> {
        let scopes = request
            .into_inner()
            .resource_spans
            .into_iter()
            .flat_map(|resource| resource.scope_spans);
        for span in scopes.flat_map(|scope| scope.spans) {
            self.0.send(format!("{} in {:x?}", span.name, &span.trace_id[..2])).ok();
        }
        Ok(Response::new(Default::default()))
    }
}

#[tonic::async_trait]
impl metrics::metrics_service_server::MetricsService for Collector {
    async fn export(
        &self,
        request: Request<metrics::ExportMetricsServiceRequest>,
    ) -> Result<Response<metrics::ExportMetricsServiceResponse>, Status> {
        let scopes = request
            .into_inner()
            .resource_metrics
            .into_iter()
            .flat_map(|resource| resource.scope_metrics);
        for metric in scopes.flat_map(|scope| scope.metrics) {
            self.0.send(metric.name).ok();
        }
        Ok(Response::new(Default::default()))
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn metrics_and_the_callers_trace_reach_an_otlp_collector() {
    let (seen, received) = mpsc::channel();
    let incoming = stillme_proto::transport::listen(([127, 0, 0, 1], 0).into()).unwrap();
    let endpoint = format!("telemetry.otlp_endpoint = 'http://{}'", incoming.local_addr().unwrap());
    let collector = tonic::transport::Server::builder()
        .add_service(trace::trace_service_server::TraceServiceServer::new(Collector(seen.clone())))
        .add_service(metrics::metrics_service_server::MetricsServiceServer::new(Collector(seen)));
    tokio::spawn(collector.serve_with_incoming(incoming));

    let mut server = Server::start(&endpoint);
    let mut request =
        Request::new(v1::OpenSessionRequest { user_id: "somebody".into(), ..Default::default() });
    let parent = "00-abcd0000000000000000000000000001-0000000000000001-01";
    request.metadata_mut().insert("traceparent", parent.parse().unwrap());
    server.connect().await.sessions().open_session(request).await.unwrap();
    tokio::task::block_in_place(|| {
        server.terminate();
        let mut awaited =
            vec!["stillme.v1.SessionService/OpenSession in [ab, cd]", "stillme.sessions"];
        while !awaited.is_empty() {
            let name =
                received.recv_timeout(PATIENCE).unwrap_or_else(|_| panic!("missing {awaited:?}"));
            awaited.retain(|awaited| *awaited != name);
        }
    });
}
