//! The population model's network.
