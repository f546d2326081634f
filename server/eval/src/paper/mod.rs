//! The experiments of Garabato et al. (2022), and the search for their models' settings.

mod grid;
mod options;
mod people;
mod ranking;
mod rates;
mod rejection;
#[cfg(test)]
mod tests;
mod timings;
mod trace;
mod tune;
mod validation;

pub use tune::Tune;

use crate::Report;

#[derive(Debug, clap::Subcommand)]
pub enum Protocol {
    /// Cross-validates the SVM, MLP and CNN-LSTM as Garabato et al. do (their Table 4)
    Paper(validation::CrossValidation),
    /// Tries people whom the SVM, MLP and CNN-LSTM never saw against them (Table 5)
    Rejection(rejection::Rejection),
    /// Plots the scores of a session that a stranger takes over (Figures 2, 5 and 7)
    Trace(trace::Trace),
    /// Times the scoring of 3,600 and 10,000 chunks (Table 6)
    Timings(timings::Timings),
    /// Ranks the 31 features by recursive elimination with extra-trees
    Ranking(ranking::Ranking),
}

impl Protocol {
    pub fn run(self) -> anyhow::Result<Report> {
        match self {
            Protocol::Paper(protocol) => protocol.run(),
            Protocol::Rejection(protocol) => protocol.run(),
            Protocol::Trace(protocol) => protocol.run(),
            Protocol::Timings(protocol) => protocol.run(),
            Protocol::Ranking(protocol) => protocol.run(),
        }
    }
}
