//! The configuration. docs/configuration.md lists every key, with the reason for its default.

mod load;

use serde::{Deserialize, Serialize};
use std::net::{Ipv4Addr, SocketAddr};
use std::{path::PathBuf, sync::Arc, time::Duration};
use stillme_engine::{LearningPolicy, Policy, out_of_range};
use stillme_features::context::Application;
use stillme_training::paper::ModelSettings;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub data_dir: PathBuf,
    /// `master.key` in the data directory if unset.
    pub master_key_file: Option<PathBuf>,
    pub listen: SocketAddr,
    pub http_listen: Option<SocketAddr>,
    pub tls: Option<Tls>,
    pub danger_allow_plaintext: bool,
    #[serde(with = "humantime_serde")]
    pub drain_deadline: Duration,
    pub policy: Policy,
    pub learning: LearningPolicy,
    pub model: ModelSettings,
    pub context: Option<Arc<Application>>,
    pub limits: Limits,
    pub training: Training,
    pub telemetry: Telemetry,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            data_dir: "stillme-data".into(),
            master_key_file: None,
            listen: (Ipv4Addr::LOCALHOST, 50051).into(),
            http_listen: None,
            tls: None,
            danger_allow_plaintext: false,
            drain_deadline: Duration::from_secs(5),
            policy: Policy::default(),
            learning: LearningPolicy::default(),
            model: ModelSettings::default(),
            context: None,
            limits: Limits::default(),
            training: Training::default(),
            telemetry: Telemetry::default(),
        }
    }
}

/// PEM files.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tls {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    pub sessions: usize,
    pub streams: usize,
    /// For each session. It may save up ten seconds' worth.
    pub events_per_second: u32,
    #[serde(with = "humantime_serde")]
    pub session_idle: Duration,
    /// How long a challenge or termination stays on record.
    #[serde(with = "humantime_serde")]
    pub hold_retention: Duration,
    /// For the profiles of users who have no session.
    pub profile_cache_mib: u64,
    /// Sessions that may hold rows for learning at one time.
    pub learning_sessions: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            sessions: 250_000,
            streams: 20_000,
            events_per_second: 2_000,
            session_idle: Duration::from_secs(30 * 60),
            hold_retention: Duration::from_secs(90 * 24 * 3600),
            profile_cache_mib: 256,
            learning_sessions: 4_096,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Training {
    /// Half the cores if unset.
    pub threads: Option<usize>,
    #[serde(with = "humantime_serde")]
    pub refit_interval: Duration,
}

impl Default for Training {
    fn default() -> Self {
        Self { threads: None, refit_interval: Duration::from_secs(7 * 24 * 3600) }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Telemetry {
    /// A `tracing` filter.
    pub log: String,
    pub log_format: LogFormat,
    /// An OTLP collector's gRPC address.
    pub otlp_endpoint: Option<String>,
    /// The share of calls that are traced, where the caller has not decided.
    pub trace_share: f64,
}

impl Default for Telemetry {
    fn default() -> Self {
        Self {
            log: "info".into(),
            log_format: LogFormat::Json,
            otlp_endpoint: None,
            trace_share: 0.01,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LogFormat {
    Json,
    Text,
}

type Problems = Vec<(String, String)>;

impl Config {
    pub(crate) fn master_key_path(&self) -> PathBuf {
        self.master_key_file.clone().unwrap_or_else(|| self.data_dir.join("master.key"))
    }

    /// Each fault, as the path of its key and what is wrong there.
    fn problems(&self) -> Problems {
        let tables = [
            ("", self.exposure_problems()),
            ("policy.", self.policy.problems()),
            ("learning.", self.learning.problems()),
            ("model.", self.model.problems()),
            (
                "context.",
                self.context.as_ref().map(|context| context.problems()).unwrap_or_default(),
            ),
            ("limits.", self.limits.problems()),
            ("training.", self.training.problems()),
            ("telemetry.", self.telemetry.problems()),
        ];
        let in_table = |(table, problems): (&'static str, Problems)| {
            problems.into_iter().map(move |(key, fault)| (format!("{table}{key}"), fault))
        };
        tables.into_iter().flat_map(in_table).collect()
    }

    fn exposure_problems(&self) -> Problems {
        let listeners = [
            ("listen", Some(self.listen).filter(|_| self.tls.is_none()), "needs a [tls] table, or"),
            ("http_listen", self.http_listen, "serves plain HTTP, so it needs"),
        ];
        let exposed = |(key, address, remedy): (&str, Option<SocketAddr>, &str)| {
            let address = address.filter(|address| !address.ip().is_loopback())?;
            let fault =
                format!("{address} is not a loopback address and {remedy} danger_allow_plaintext");
            (!self.danger_allow_plaintext).then(|| (key.to_owned(), fault))
        };
        listeners.into_iter().filter_map(exposed).collect()
    }
}

impl Limits {
    fn problems(&self) -> Problems {
        const MANY: u64 = 100_000_000;
        out_of_range([
            ("sessions", self.sessions as u64, 1, MANY),
            ("streams", self.streams as u64, 1, MANY),
            ("events_per_second", self.events_per_second.into(), 1, 1_000_000_000),
            ("session_idle", self.session_idle.as_secs(), 1, MANY),
            ("hold_retention", self.hold_retention.as_secs(), 3600, 10 * MANY),
            ("profile_cache_mib", self.profile_cache_mib, 0, 1 << 20),
            ("learning_sessions", self.learning_sessions as u64, 0, MANY),
        ])
    }
}

impl Training {
    fn problems(&self) -> Problems {
        out_of_range([
            ("threads", self.threads.unwrap_or(1) as u64, 1, 256),
            ("refit_interval", self.refit_interval.as_secs(), 1, 1_000_000_000),
        ])
    }
}

impl Telemetry {
    fn problems(&self) -> Problems {
        let mut problems = out_of_range([("trace_share", self.trace_share, 0.0, 1.0)]);
        if let Err(error) = tracing_subscriber::EnvFilter::try_new(&self.log) {
            problems.push(("log".into(), error.to_string()));
        }
        if self
            .otlp_endpoint
            .as_ref()
            .is_some_and(|url| !url.starts_with("http://") && !url.starts_with("https://"))
        {
            problems.push(("otlp_endpoint".into(), "must start with http:// or https://".into()));
        }
        problems
    }
}
