//! Detects scripted and replayed input.
