//! Rust client for the stillme authentication decision server.
