//! The paper's six ways to cut a session into chunks.

use serde::{Deserialize, Serialize};
use std::{fmt, str::FromStr};

/// Written as `100-events` or `2s`, in configuration and in the store alike.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Chunking {
    #[default]
    Events100,
    Events200,
    Events500,
    Seconds1,
    Seconds2,
    Seconds5,
}

impl Chunking {
    pub const ALL: [Chunking; 6] = [
        Self::Events100,
        Self::Events200,
        Self::Events500,
        Self::Seconds1,
        Self::Seconds2,
        Self::Seconds5,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Events100 => "100-events",
            Self::Events200 => "200-events",
            Self::Events500 => "500-events",
            Self::Seconds1 => "1s",
            Self::Seconds2 => "2s",
            Self::Seconds5 => "5s",
        }
    }

    /// A time chunk that reaches this many events ends early, so that a fast mouse or a stopped
    /// clock cannot make it grow without bound.
    pub fn most_events(self) -> usize {
        match self {
            Self::Events100 => 100,
            Self::Seconds1 => 125,
            Self::Events200 => 200,
            Self::Seconds2 => 250,
            Self::Events500 | Self::Seconds5 => 500,
        }
    }

    /// A shorter chunk has no row. Four positions are the fewest that have a jerk.
    pub(super) fn least_events(self) -> usize {
        if self.duration_ms().is_some() { 4 } else { 20 }
    }

    pub(super) fn duration_ms(self) -> Option<i64> {
        match self {
            Self::Events100 | Self::Events200 | Self::Events500 => None,
            Self::Seconds1 => Some(1000),
            Self::Seconds2 => Some(2000),
            Self::Seconds5 => Some(5000),
        }
    }
}

impl fmt::Display for Chunking {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Chunking {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let known = || Self::ALL.map(Self::name).join(", ");
        Self::ALL
            .into_iter()
            .find(|chunking| chunking.name().eq_ignore_ascii_case(name.trim()))
            .ok_or_else(|| format!("unknown chunking {name:?}; the chunkings are {}", known()))
    }
}

impl TryFrom<String> for Chunking {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        name.parse()
    }
}

impl From<Chunking> for String {
    fn from(chunking: Chunking) -> Self {
        chunking.name().into()
    }
}
