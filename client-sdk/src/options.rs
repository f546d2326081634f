//! How a client batches, and what a session is opened with.

use std::time::{Duration, SystemTime};

use stillme_proto::v1;
pub use stillme_proto::v1::{Authentication, PointerType};

use crate::{Error, Result};

/// Keeps a batch of the longest application events well inside the server's limit for a message.
const MAX_BATCH_EVENTS: usize = 1_000;
const MAX_WAIT: Duration = Duration::from_secs(3_600);

/// How a client treats each of its sessions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Settings {
    /// A batch is sent when it has this many events: 1 to 1,000, by default 100.
    pub batch_events: usize,
    /// Or when its first event is this old: by default 500 ms.
    pub batch_delay: Duration,
    /// The most events that wait behind the batch being sent; beyond it the oldest are dropped.
    /// By default 10,000.
    pub buffer_events: usize,
    /// How long a call tries, and a flush waits without progress: by default 10 s.
    pub timeout: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            batch_events: 100,
            batch_delay: Duration::from_millis(500),
            buffer_events: 10_000,
            timeout: Duration::from_secs(10),
        }
    }
}

impl Settings {
    pub(crate) fn check(&self) -> Result<()> {
        let problem = if !(1..=MAX_BATCH_EVENTS).contains(&self.batch_events) {
            "batch_events must be from 1 to 1,000"
        } else if self.buffer_events < self.batch_events {
            "buffer_events must be at least batch_events"
        } else if self.timeout.is_zero() || self.timeout.max(self.batch_delay) > MAX_WAIT {
            "timeout must be above zero, and it and batch_delay at most an hour"
        } else {
            return Ok(());
        };
        Err(Error::Invalid(problem.into()))
    }
}

/// Who logged in, how, and on what.
#[derive(Clone, Debug, PartialEq)]
pub struct SessionOptions {
    /// The account, 1 to 256 bytes.
    pub user_id: String,
    /// The identity provider's id for the session. By default a random one.
    pub session_id: String,
    /// The first role that names a group is the session's group.
    pub roles: Vec<String>,
    /// How the user logged in. By default with a single factor.
    pub authentication: Authentication,
    /// When. By default when the session is opened.
    pub authenticated_at: Option<SystemTime>,
    /// Tells the user's machines apart; 0 if unknown.
    pub device_id: u64,
    /// Touch and pen events are accepted and not judged.
    pub pointer_type: PointerType,
    /// Screen pixels for each pixel of the events, such as a browser's `devicePixelRatio`.
    pub scale: f32,
    /// Keystrokes of a soft keyboard or an input method are accepted and not judged.
    pub soft_keyboard: bool,
    /// Behaviour never challenges the session; the user authenticates periodically instead.
    pub exempt: bool,
    /// For demos and load tests, with an admin key: scripted or replayed input is only reported.
    pub simulated: bool,
}

impl SessionOptions {
    /// A session of someone who has just given a password, and uses a mouse and a keyboard.
    pub fn new(user_id: impl Into<String>) -> Self {
        Self {
            user_id: user_id.into(),
            session_id: format!("{:032x}", rand::random::<u128>()),
            roles: Vec::new(),
            authentication: Authentication::SingleFactor,
            authenticated_at: None,
            device_id: 0,
            pointer_type: PointerType::Mouse,
            scale: 1.0,
            soft_keyboard: false,
            exempt: false,
            simulated: false,
        }
    }

    /// The time is fixed here, so that reopening never passes for a fresh login.
    pub(crate) fn request(&self) -> v1::OpenSessionRequest {
        let at = self.authenticated_at.unwrap_or_else(SystemTime::now);
        let since_epoch = at.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        v1::OpenSessionRequest {
            session_id: self.session_id.clone(),
            user_id: self.user_id.clone(),
            roles: self.roles.clone(),
            authentication: self.authentication.into(),
            // On the wire, 0 means now.
            authentication_time_ms: since_epoch.as_millis().clamp(1, i64::MAX as u128) as i64,
            exempt: self.exempt,
            dry_run: false,
            simulated: self.simulated,
        }
    }
}
