//! How a person works through an application's items, after Zhang et al. (2019).

use crate::{Abstention, Extractor};
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use stillme_events::AppEvent;

/// The `[context]` table of the configuration.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Application {}

impl Application {
    /// Changes whenever the meaning of a row does. Stored, so it is the same on every build.
    pub fn fingerprint(&self) -> u64 {
        0
    }

    /// Each fault, as the path of its key below `context` and what is wrong there.
    pub fn problems(&self) -> Vec<(String, String)> {
        Vec::new()
    }

    /// Whether any feature reads this action. Others are counted and ignored.
    pub fn knows(&self, _action: &str) -> bool {
        false
    }
}

pub struct ItemWindow {}

impl ItemWindow {
    pub fn new(_application: Arc<Application>) -> Self {
        Self {}
    }
}

impl Extractor for ItemWindow {
    type Event = AppEvent;

    fn feed(&mut self, _events: &[AppEvent]) -> Option<usize> {
        None
    }

    fn finish(&mut self, _row: &mut Vec<f32>) -> Result<(), Abstention> {
        Err(Abstention::Empty)
    }

    fn interrupt(&mut self) {}
}
