//! Rust client for the stillme authentication decision server.
//!
//! ```no_run
//! # async fn run(key: &str, event: stillme_client::PointerEvent) -> stillme_client::Result<()> {
//! use stillme_client::{Client, Directive, SessionOptions};
//!
//! let client = Client::connect("http://127.0.0.1:50051", key).await?;
//! let session = client.open(SessionOptions::new("alice")).await?;
//! session.push_pointer(event); // Never blocks.
//! let mut decisions = session.decisions();
//! while let Some(decision) = decisions.next().await {
//!     if let Directive::Challenge(challenge) = decision?.directive {
//!         println!("authenticate again, then report {}", challenge.id);
//!     }
//! }
//! # Ok(())
//! # }
//! ```
//!
//! A [`Client`]'s sessions share one stream. Their events are batched, numbered and sent again
//! until they are answered, across reconnects and server restarts.

#![warn(missing_docs)]

mod buffer;
mod client;
mod connection;
mod decision;
mod delivery;
mod directives;
mod error;
mod link;
mod options;
mod replicas;
mod retry;
mod session;

pub use buffer::Counts;
pub use client::Client;
pub use connection::{ConnectOptions, Connection};
pub use decision::{Challenge, ChallengeOutcome, Decision, Directive, State};
pub use directives::{DirectiveChange, Directives};
pub use error::{Error, Result};
pub use options::{Authentication, PointerType, SessionOptions, Settings};
pub use session::{Decisions, Session};
pub use stillme_events::{
    AppEvent, Events, KeyClass, Keystroke, Point, PointerAction, PointerEvent, Recording,
};
/// The generated messages and clients, for calls that [`Client`] does not wrap.
pub use stillme_proto::v1;
pub use tonic::Code;
