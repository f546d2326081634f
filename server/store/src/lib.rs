//! Durable profiles, models, challenges and keys.
