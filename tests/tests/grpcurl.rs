//! The API as grpcurl finds it through reflection. It needs `grpcurl` on the path.

#![cfg(test)]

use std::process::Command;
use stillme_tests::{Server, run, succeed};

#[test]
#[ignore = "needs grpcurl"]
fn grpcurl_opens_a_session_and_streams_a_batch() {
    let server = Server::start("");
    let call = |key: &str, method: &str, json: &str| {
        let mut command = Command::new("grpcurl");
        command.args(["-plaintext", "-H", &format!("authorization: Bearer {key}"), "-d", json]);
        command.args([server.url.trim_start_matches("http://"), method]);
        command
    };
    let (key, opening) = (server.key.trim(), r#"{"session_id": "s", "user_id": "u"}"#);
    let open = "stillme.v1.SessionService/OpenSession";
    assert!(run(&mut call("wrong", open, opening)).2.contains("Unauthenticated"));
    assert!(succeed(&mut call(key, open, opening)).contains("STATE_ENROLLING"));

    let batch = r#"{"batch": {"session_id": "s", "sequence": 1, "events": {"pointer": {
        "actions": ["POINTER_ACTION_MOVE"], "time_deltas_ms": [8], "x_deltas": [4], "y_deltas": [3]}}}}"#;
    let answer = succeed(&mut call(key, "stillme.v1.SessionService/StreamEvents", batch));
    assert!(answer.contains("DIRECTIVE_ALLOW"), "{answer}");
    assert!(succeed(&mut call("", "grpc.health.v1.Health/Check", "{}")).contains("\"SERVING\""));
}
