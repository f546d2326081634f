//! Sessions, the gRPC API, training jobs and telemetry.
