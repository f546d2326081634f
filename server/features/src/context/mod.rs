//! How a person works through an application's items, after Zhang et al. (2019).
//!
//! A row describes the last few completed items: first the mean of each declared feature, in the
//! order of declaration, then the standard deviation of each that is not a yes or no.

mod application;
mod declaration;
#[cfg(test)]
mod example_tests;
mod items;
#[cfg(test)]
mod tests;
mod window;

pub use application::{Application, Feature, Unit};
pub use declaration::{Declaration, FeatureDeclaration, Kind, Scale};
pub use window::ItemWindow;

/// The most numbers in a row.
pub const MOST_WIDTH: usize = 2 * declaration::MOST_FEATURES;
