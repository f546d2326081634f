//! Simulated people who sort mail, each at their own pace and with their own care.

use rand::{Rng, SeedableRng};
use std::sync::Arc;
use stillme_events::{AppEvent, Recording};
use stillme_features::{FeatureSet, Samples, Source, context::Application};
use stillme_groups::Member;

pub fn application(window: usize) -> Result<Arc<Application>, toml::de::Error> {
    toml::from_str(&format!(
        r#"
        actions = ["open", "check", "rate", "file"]
        completed_by = "file"
        window = {window}
        features = [
            {{ name = "reading", kind = "duration", from = "open", to = "rate" }},
            {{ name = "filing", kind = "duration", from = "rate", to = "file" }},
            {{ name = "checking", kind = "happened", on = "check" }},
            {{ name = "rating", kind = "value", on = "rate" }},
        ]"#
    ))
}

/// The typical seconds of reading, and the chance of checking the sender.
pub type Style = (f64, f64);
pub const HASTY: Style = (4.0, 0.2);
pub const CAREFUL: Style = (14.0, 0.8);
pub const SLOW: Style = (45.0, 0.2);

pub fn work((seconds, care): Style, items: usize, seed: u64) -> Recording {
    let mut rng = rand_chacha::ChaCha8Rng::seed_from_u64(seed);
    let (mut app, mut time_ms) = (Vec::new(), 0);
    for item in 0..items {
        let steps = [
            Some((1.0, "open", None)),
            rng.random_bool(care).then_some((0.0, "check", None)),
            Some((seconds, "rate", Some(f64::from(rng.random_range(1..=10))))),
            Some((1.0, "file", None)),
        ];
        for (wait, action, value) in steps.into_iter().flatten() {
            time_ms += (1000.0 * wait * rng.random_range(-1.0..1.0f64).exp()) as i64;
            let (item, action) = (item.to_string(), action.into());
            app.push(AppEvent { time_ms, item, action, target: String::new(), value });
        }
    }
    Recording { app, ..Recording::default() }
}

/// The rows of one person for each style. Seeds count up from `seed`.
pub fn people(
    application: &Arc<Application>,
    styles: &[Style],
    items: usize,
    seed: u64,
) -> Vec<Samples> {
    let person = |(style, seed): (&Style, u64)| {
        let (work, pointer) = (work(*style, items, seed), FeatureSet::Distribution);
        let mut all = stillme_engine::offline::samples(work.events(), pointer, Some(application));
        std::mem::take(&mut all[Source::Context as usize])
    };
    styles.iter().zip(seed..).map(person).collect()
}

pub fn members(people: &[Samples], first_key: u64) -> Vec<Member<'_>> {
    people.iter().zip(first_key..).map(|(samples, key)| Member { key, samples }).collect()
}
